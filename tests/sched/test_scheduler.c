/* The scheduler through zinc.h. The scalar path gives a row the same bits in any batch, so every
 * answer must equal the one that its request gets alone. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/error.h"
#include "small_model.h"
#include "zinc.h"

enum { CONTEXT = 300, N_SLOTS = 4, BUDGET = 24 };

static small_kind kind;
static zn_model *model;
static zn_engine *alone; /* one slot, on the CPU */

typedef struct {
    int32_t tokens[CONTEXT + 1]; /* the prompt, then the answer */
    uint32_t n_prompt, n_tokens;
    uint32_t max_tokens, stop_after; /* on_token says stop at this token; 0 never */
    uint32_t checkpoint;
    zn_sampling sampling;
} job;

static void check(zn_status st, const zn_error *err) {
    if (st != ZN_OK) fail_msg("%s", err->message);
}

/* key and value are one further setting, or NULL. */
static zn_engine *open_engine(const char *backend, zn_engine_options options, const char *key,
                              const char *value) {
    const char *const choices[][2] = {{"backend.name", backend},
                                      {"backend.probe", "0"},
                                      {"backend.threads", "1"},
                                      {"cpu.reference", "1"},
                                      {key, value}};
    zn_error err;
    zn_settings *settings;
    check(zn_settings_create(&settings, &err), &err);
    for (size_t i = 0; i < ZN_COUNT(choices) && choices[i][0]; i++)
        check(zn_settings_set(settings, choices[i][0], choices[i][1], ZN_FROM_FLAG, &err), &err);
    zn_engine *engine;
    options.context = CONTEXT;
    check(zn_engine_open(model, settings, &options, &engine, &err), &err);
    zn_settings_destroy(settings);
    return engine;
}

static zn_engine *open_mock(const char *key, const char *value) {
    return open_engine(
        MOCK_MODULE,
        (zn_engine_options){.n_slots = N_SLOTS, .step_tokens = BUDGET, .checkpoints = 2}, key,
        value);
}

/* Greedy. */
static job make_job(uint64_t seed, uint32_t n_prompt, uint32_t max_tokens) {
    job j = {.n_prompt = n_prompt,
             .max_tokens = max_tokens,
             .sampling = {.top_p = 1, .repeat_penalty = 1, .seed = seed}};
    for (uint32_t i = 0; i < n_prompt; i++) j.tokens[i] = zn_random(seed, i) % SMALL_VOCAB;
    return j;
}

static bool collect(void *user, int32_t token) {
    job *j = user;
    j->tokens[j->n_tokens++] = token;
    return j->n_tokens - j->n_prompt != j->stop_after;
}

static zn_status try_start(zn_engine *engine, uint32_t slot, job *j, zn_error *err) {
    j->n_tokens = j->n_prompt;
    const zn_request request = {.tokens = j->tokens,
                                .n_tokens = j->n_prompt,
                                .max_tokens = j->max_tokens,
                                .checkpoint = j->checkpoint,
                                .sampling = j->sampling,
                                .on_token = collect,
                                .user = j};
    return zn_engine_start(engine, slot, &request, err);
}

static void start(zn_engine *engine, uint32_t slot, job *j) {
    zn_error err;
    check(try_start(engine, slot, j, &err), &err);
}

static void step(zn_engine *engine) {
    zn_error err;
    check(zn_engine_step(engine, &err), &err);
}

static void finish_all(zn_engine *engine) {
    while (zn_engine_busy(engine)) step(engine);
}

static zn_finish finish_of(const zn_engine *engine, uint32_t slot) {
    return zn_engine_result(engine, slot)->finish;
}

/* A request that was cut short has the start of that answer. */
static void assert_as_alone(const job *j, zn_finish finish) {
    job want = *j;
    zn_engine_forget(alone, 0, 0);
    start(alone, 0, &want);
    finish_all(alone);
    if (finish != ZN_FINISH_CANCELLED && finish != ZN_FINISH_FAILED) {
        assert_int_equal(finish, finish_of(alone, 0));
        assert_int_equal(j->n_tokens, want.n_tokens);
    }
    assert_true(j->n_tokens <= want.n_tokens);
    assert_memory_equal(j->tokens, want.tokens, j->n_tokens * sizeof *j->tokens);
}

static void keep_best(void *user, uint32_t position, uint32_t n_rows, const float *logits) {
    int32_t *best = user;
    for (uint32_t row = 0; row < n_rows; row++, logits += SMALL_VOCAB) {
        best[position + row] = 0;
        for (int32_t id = 1; id < SMALL_VOCAB; id++)
            if (logits[id] > logits[best[position + row]]) best[position + row] = id;
    }
}

/* Anchors generation to the logits, which other tests hold to llama.cpp's. */
static void test_greedy_follows_the_logits_in_a_ragged_batch(void **state) {
    (void)state;
    job jobs[N_SLOTS];
    int32_t best[N_SLOTS][CONTEXT];
    zn_engine *generator = open_mock(NULL, NULL);
    for (uint32_t s = 0; s < N_SLOTS; s++) {
        jobs[s] = make_job(s, 1 + 41 * s, 60);
        start(generator, s, &jobs[s]);
    }
    finish_all(generator);
    zn_engine_close(generator);

    const zn_engine_options options = {.n_slots = N_SLOTS, .step_tokens = 50, .all_logits = true};
    zn_engine *reader = open_engine("cpu", options, NULL, NULL);
    for (uint32_t s = 0; s < N_SLOTS; s++) {
        const zn_request request = {.tokens = jobs[s].tokens,
                                    .n_tokens = jobs[s].n_tokens,
                                    .on_logits = keep_best,
                                    .user = best[s]};
        zn_error err;
        check(zn_engine_start(reader, s, &request, &err), &err);
    }
    finish_all(reader);
    zn_engine_close(reader);
    for (uint32_t s = 0; s < N_SLOTS; s++) {
        assert_int_equal(jobs[s].n_tokens, jobs[s].n_prompt + 60);
        assert_memory_equal(jobs[s].tokens + jobs[s].n_prompt, best[s] + jobs[s].n_prompt - 1,
                            60 * sizeof(int32_t));
    }
}

static uint32_t draw(uint64_t *stream, uint32_t below) {
    return zn_random(12345, (*stream)++) % below;
}

/* Often starts with part of the slot's last text, so that KV is reused. */
static void redraw(job *j, uint64_t *stream) {
    uint32_t n_prompt = 1 + draw(stream, CONTEXT);
    job next = make_job(*stream, n_prompt, draw(stream, 40));
    uint32_t n_kept = draw(stream, 2) ? j->n_tokens : draw(stream, j->n_tokens + 1);
    memcpy(next.tokens, j->tokens, n_kept * sizeof *j->tokens);
    next.stop_after = draw(stream, 40);
    next.checkpoint = draw(stream, n_prompt + 5);
    if (draw(stream, 2)) next.sampling.temperature = 1.5f;
    if (draw(stream, 2)) {
        next.sampling.repeat_penalty = 1.5f;
        next.sampling.frequency_penalty = 0.5f;
        next.sampling.penalty_window = 20;
    }
    *j = next;
}

/* The pool has no spare page, so a leak soon trips an assertion. */
static void run_random_arrivals(zn_engine *engine) {
    job jobs[N_SLOTS] = {0};
    uint32_t seen[ZN_FINISH_FAILED + 1] = {0}, n_reused = 0;
    uint64_t stream = 0;
    for (uint32_t round = 0; round < (kind == SMALL_FULL ? 1500 : 700); round++) {
        uint32_t slot = draw(&stream, N_SLOTS);
        zn_finish finish = finish_of(engine, slot);
        if (finish != ZN_FINISH_NOT_YET) {
            if (finish != ZN_FINISH_NO_REQUEST) assert_as_alone(&jobs[slot], finish);
            seen[finish]++;
            redraw(&jobs[slot], &stream);
            start(engine, slot, &jobs[slot]);
            n_reused += zn_engine_result(engine, slot)->n_reused;
        } else if (draw(&stream, 16) == 0) {
            zn_engine_cancel(engine, slot);
        }
        if (draw(&stream, 8) > 0) step(engine);
    }
    for (zn_finish f = ZN_FINISH_STOPPED; f <= ZN_FINISH_CANCELLED; f++) assert_true(seen[f] > 0);
    assert_int_equal(seen[ZN_FINISH_FAILED], 0);
    assert_true(n_reused > 1000);
    zn_engine_close(engine);
}

static void test_random_arrivals_running_ahead(void **state) {
    (void)state;
    run_random_arrivals(open_mock(NULL, NULL));
}

static void test_random_arrivals_with_a_cpu_segment(void **state) {
    (void)state;
    run_random_arrivals(open_mock("mock.decline_op", "11")); /* SAMPLE */
}

static void test_a_long_prompt_does_not_stall_an_answer(void **state) {
    (void)state;
    zn_engine *engine = open_mock("mock.delay_ms", "1");
    job talker = make_job(1, 1, 100), reader = make_job(2, 10 * (BUDGET - 1), 1);
    start(engine, 1, &talker);
    start(engine, 0, &reader);
    for (uint32_t n = 1; n <= 10; n++) {
        step(engine);
        assert_int_equal(zn_engine_result(engine, 1)->n_generated, n);
        assert_int_equal(zn_engine_result(engine, 0)->n_read, n * (BUDGET - 1));
    }
    assert_int_equal(finish_of(engine, 0), ZN_FINISH_LENGTH);
    zn_engine_close(engine); /* with a step still queued */
}

static void test_the_next_turn_reuses_the_answer(void **state) {
    (void)state;
    zn_engine *engine = open_mock(NULL, NULL);
    job j = make_job(3, 100, 50);
    j.stop_after = 30;
    start(engine, 0, &j);
    finish_all(engine);
    j.n_prompt = j.n_tokens + 5;
    start(engine, 0, &j);
    assert_int_equal(zn_engine_result(engine, 0)->n_reused, 130);
    finish_all(engine);
    assert_as_alone(&j, finish_of(engine, 0));
    zn_engine_close(engine);
}

/* As when a template drops the end of a prompt, and the answer, from the history. */
static void test_a_rewritten_turn_goes_back_to_its_checkpoint(void **state) {
    (void)state;
    zn_engine *engine = open_mock(NULL, NULL);
    job first = make_job(9, 110, 150);
    first.checkpoint = 100;
    start(engine, 0, &first);
    finish_all(engine);
    assert_as_alone(&first, ZN_FINISH_LENGTH);
    /* Twice, because going on from a checkpoint must leave it as it was. */
    for (uint64_t seed = 10; seed < 12; seed++) {
        job next = make_job(seed, 120, 150);
        memcpy(next.tokens, first.tokens, 100 * sizeof *next.tokens);
        start(engine, 0, &next);
        assert_int_equal(zn_engine_result(engine, 0)->n_reused, 100);
        finish_all(engine);
        assert_as_alone(&next, ZN_FINISH_LENGTH);
    }
    /* The window's page is still there for the checkpoint, but no recurrent state is. */
    first.n_prompt = 51;
    start(engine, 0, &first);
    assert_int_equal(zn_engine_result(engine, 0)->n_reused, kind == SMALL_HYBRID ? 0 : 50);
    finish_all(engine);
    assert_as_alone(&first, ZN_FINISH_LENGTH);
    zn_engine_close(engine);
}

/* Runs alternate: forward, sample. Each fault fails the requests that it touches, and no others. */
static void test_faults_are_contained(void **state) {
    (void)state;
    static const struct {
        const char *key, *run, *says;
        bool second_fails;
    } cases[] = {
        {"mock.refuse_run", "1", "told to refuse", true},
        {"mock.refuse_run", "5", "told to refuse", true},
        {"mock.refuse_run", "6", "told to refuse", true},
        {"mock.spoil_run", "6", "not finite", false},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        zn_engine *engine = open_mock(cases[i].key, cases[i].run);
        job first = make_job(4, 5, 20), second = make_job(5, 7, 20);
        start(engine, 0, &first);
        start(engine, 1, &second);
        finish_all(engine);
        if (!strstr(zn_engine_result(engine, 0)->error.message, cases[i].says) ||
            (finish_of(engine, 1) == ZN_FINISH_FAILED) != cases[i].second_fails)
            fail_msg("%s=%s", cases[i].key, cases[i].run);
        assert_int_equal(finish_of(engine, 0), ZN_FINISH_FAILED);
        assert_as_alone(&second, finish_of(engine, 1));

        start(engine, 0, &first);
        assert_int_equal(zn_engine_result(engine, 0)->n_reused, 0);
        finish_all(engine);
        assert_int_equal(finish_of(engine, 0), ZN_FINISH_LENGTH);
        assert_as_alone(&first, ZN_FINISH_LENGTH);
        zn_engine_close(engine);
    }
}

static void test_a_lost_device_fails_everything_for_good(void **state) {
    (void)state;
    zn_engine *engine = open_mock("mock.lose_run", "2");
    job jobs[2] = {make_job(6, 200, 5), make_job(7, 9, 5)}; /* the second is still waiting */
    start(engine, 0, &jobs[0]);
    start(engine, 1, &jobs[1]);
    zn_error err;
    step(engine);
    assert_int_equal(zn_engine_step(engine, &err), ZN_DEVICE_LOST);
    assert_non_null(strstr(err.message, "told to lose the device"));
    assert_false(zn_engine_busy(engine));
    assert_int_equal(finish_of(engine, 0), ZN_FINISH_FAILED);
    assert_int_equal(finish_of(engine, 1), ZN_FINISH_FAILED);
    assert_int_equal(try_start(engine, 0, &jobs[0], &err), ZN_DEVICE_LOST);
    assert_int_equal(zn_engine_step(engine, &err), ZN_DEVICE_LOST);
    zn_engine_close(engine);
}

static void test_bad_requests_are_refused(void **state) {
    (void)state;
    static const struct {
        uint32_t n_prompt;
        int32_t first;
        const char *says;
    } cases[] = {{0, 0, "no tokens"},
                 {CONTEXT + 1, 0, "301 tokens but the context holds 300"},
                 {1, SMALL_VOCAB, "token id 96"},
                 {1, -1, "token id -1"}};
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        job j = make_job(8, cases[i].n_prompt, 1);
        j.tokens[0] = cases[i].first;
        zn_error err = {0};
        if (try_start(alone, 0, &j, &err) == ZN_OK || !strstr(err.message, cases[i].says))
            fail_msg("wanted '%s', not '%s'", cases[i].says, err.message);
        assert_false(zn_engine_busy(alone));
    }
}

static int set_up(void **state) {
    (void)state;
    zn_log_set_level(ZN_LOG_ERROR);
    char model_path[] = "small-model-XXXXXX";
    int fd = mkstemp(model_path);
    if (fd < 0) return -1;
    close(fd);
    zn_error err;
    check(write_small_model(kind, model_path, &err), &err);
    check(zn_model_open(model_path, &model, &err), &err);
    unlink(model_path);
    alone = open_engine("cpu", (zn_engine_options){0}, NULL, NULL);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    zn_engine_close(alone);
    zn_model_close(model);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_greedy_follows_the_logits_in_a_ragged_batch),
        cmocka_unit_test(test_random_arrivals_running_ahead),
        cmocka_unit_test(test_random_arrivals_with_a_cpu_segment),
        cmocka_unit_test(test_a_long_prompt_does_not_stall_an_answer),
        cmocka_unit_test(test_the_next_turn_reuses_the_answer),
        cmocka_unit_test(test_a_rewritten_turn_goes_back_to_its_checkpoint),
        cmocka_unit_test(test_faults_are_contained),
        cmocka_unit_test(test_a_lost_device_fails_everything_for_good),
        cmocka_unit_test(test_bad_requests_are_refused),
    };
    static const char *const names[] = {"full", "windowed", "hybrid"};
    int failures = 0;
    for (kind = SMALL_FULL; kind <= SMALL_HYBRID; kind++)
        failures += cmocka_run_group_tests_name(names[kind], tests, set_up, tear_down);
    return failures;
}
