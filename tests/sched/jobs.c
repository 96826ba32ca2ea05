#include "jobs.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

small_kind kind;
char model_paths[3][32];
zn_engine *alone;
static zn_model *model;

void check(zn_status st, const zn_error *err) {
    if (st != ZN_OK) fail_msg("%s", err->message);
}

static void set_all(zn_settings *settings, const char *const *pairs) {
    zn_error err;
    for (; pairs && pairs[0]; pairs += 2)
        check(zn_settings_set(settings, pairs[0], pairs[1], ZN_FROM_FLAG, &err), &err);
}

zn_settings *settings_for(const char *backend, const char *const *more) {
    zn_settings *settings;
    zn_error err;
    check(zn_settings_create(&settings, &err), &err);
    set_all(settings, SETTINGS("backend.name", backend, "backend.probe", "0"));
    set_all(settings, SETTINGS("backend.threads", "1", "cpu.reference", "1"));
    set_all(settings, more);
    return settings;
}

zn_status try_open(const char *backend, zn_engine_options options, const char *const *more,
                   zn_engine **out, zn_error *err) {
    zn_settings *settings = settings_for(backend, more);
    if (!options.context) options.context = CONTEXT;
    zn_status st = zn_engine_open(model, settings, &options, out, err);
    zn_settings_destroy(settings);
    return st;
}

zn_engine *open_engine(const char *backend, zn_engine_options options, const char *const *more) {
    zn_error err;
    zn_engine *engine;
    check(try_open(backend, options, more, &engine, &err), &err);
    return engine;
}

job make_job(uint64_t seed, uint32_t n_prompt, uint32_t max_tokens) {
    job j = {.n_prompt = n_prompt,
             .max_tokens = max_tokens,
             .sampling = {.top_p = 1, .repeat_penalty = 1, .seed = seed}};
    for (uint32_t i = 0; i < n_prompt; i++) j.tokens[i] = zn_random(seed, i) % SMALL_VOCAB;
    return j;
}

static const uint32_t *give_mask(void *user) {
    job *j = user;
    uint32_t n_generated = j->n_tokens - j->n_prompt, last = j->tokens[j->n_tokens - 1];
    assert_int_equal(j->n_masks++, n_generated);
    assert_true(n_generated < j->max_tokens && (!j->stop_after || n_generated < j->stop_after));
    bool all = n_generated % 4 == 3;
    memset(j->mask, all ? 0xff : 0, sizeof j->mask);
    for (uint32_t i = 0; i < 3; i++) {
        uint32_t token = zn_random(last, i) % SMALL_VOCAB;
        j->mask[token / 32] |= 1U << token % 32;
    }
    return all ? NULL : j->mask;
}

static bool collect(void *user, int32_t token) {
    job *j = user;
    if (j->masked) {
        assert_int_equal(j->n_masks, j->n_tokens - j->n_prompt + 1);
        assert_true(j->mask[token / 32] >> token % 32 & 1);
    }
    j->tokens[j->n_tokens++] = token;
    return j->n_tokens - j->n_prompt != j->stop_after;
}

zn_request request_for(job *j) {
    static const zn_logit_bias biases[] = {{0, 1e4f}, {1, 1e4f}};
    j->n_tokens = j->n_prompt;
    j->n_masks = 0;
    return (zn_request){.tokens = j->tokens,
                        .n_tokens = j->n_prompt,
                        .embeddings = j->embeddings,
                        .n_embeddings = j->n_embeddings,
                        .salt = j->salt,
                        .max_tokens = j->max_tokens,
                        .checkpoints = j->checkpoints,
                        .n_checkpoints = ZN_COUNT(j->checkpoints),
                        .sampling = j->sampling,
                        .biases = biases,
                        .n_biases = j->narrow ? ZN_COUNT(biases) : 0,
                        .on_token = collect,
                        .on_mask = j->masked ? give_mask : NULL,
                        .user = j};
}

zn_status try_start(zn_engine *engine, uint32_t slot, job *j, zn_error *err) {
    const zn_request request = request_for(j);
    zn_engine_force_drafts(engine, slot, j->forced_drafts);
    return zn_engine_start(engine, slot, &request, err);
}

void start(zn_engine *engine, uint32_t slot, job *j) {
    zn_error err;
    check(try_start(engine, slot, j, &err), &err);
}

void step(zn_engine *engine) {
    zn_error err;
    check(zn_engine_step(engine, &err), &err);
}

void finish_all(zn_engine *engine) {
    while (zn_engine_busy(engine)) step(engine);
}

zn_finish finish_of(const zn_engine *engine, uint32_t slot) {
    return zn_engine_result(engine, slot)->finish;
}

void assert_as_alone(const job *j, zn_finish finish) {
    job want = *j;
    zn_engine_forget(alone);
    start(alone, 0, &want);
    finish_all(alone);
    if (finish != ZN_FINISH_CANCELLED && finish != ZN_FINISH_FAILED) {
        assert_int_equal(finish, finish_of(alone, 0));
        assert_int_equal(j->n_tokens, want.n_tokens);
    }
    assert_true(j->n_tokens <= want.n_tokens);
    assert_memory_equal(j->tokens, want.tokens, j->n_tokens * sizeof *j->tokens);
}

static int set_up(void **state) {
    (void)state;
    zn_log_set_level(ZN_LOG_ERROR);
    zn_error err;
    check(zn_model_open(model_paths[kind], &model, &err), &err);
    alone = open_engine("cpu", (zn_engine_options){0}, NULL);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    zn_engine_close(alone);
    zn_model_close(model);
    return 0;
}

int run_on_each_kind(const struct CMUnitTest *tests, size_t count) {
    static const char *const names[] = {"full", "windowed", "hybrid"};
    int failures = 0;
    for (kind = SMALL_FULL; kind <= SMALL_HYBRID; kind++) {
        snprintf(model_paths[kind], sizeof *model_paths, "small-model-XXXXXX");
        int fd = mkstemp(model_paths[kind]);
        failures +=
            fd < 0 || close(fd) != 0 || write_small_model(kind, model_paths[kind], NULL) != ZN_OK;
    }
    for (kind = SMALL_FULL; kind <= SMALL_HYBRID; kind++)
        failures += _cmocka_run_group_tests(names[kind], tests, count, set_up, tear_down);
    for (size_t i = 0; i < ZN_COUNT(model_paths); i++) unlink(model_paths[i]);
    return failures;
}
