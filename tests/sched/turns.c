/* turns MODEL BACKEND MODULES LENGTH: on a serving engine, answers a random prompt of that length,
 * and then a second turn that rewrites the prompt's last tokens and drops the answer, as templates
 * do. It asks that turn again after side requests have pushed part of the conversation into RAM.
 * Each time it prints a line of JSON. MODULES is the folder of backends. */
#include <inttypes.h>
#include <stdlib.h>

#include "zinc.h"
#include "zinc_error.h"

enum { MAX_LENGTH = 4000, REWRITTEN = 5, ADDED = 12, ANSWER = 4, SIDE = 40, N_SIDES = 4 };

typedef struct {
    zn_engine *engine;
    uint32_t vocab_size, length;
    float logprobs[ANSWER];
    uint32_t n_logprobs;
} talk;

static void keep_logprob(void *user, zn_logprob chosen, const zn_logprob *top, uint32_t n_top) {
    (void)top, (void)n_top;
    talk *t = user;
    t->logprobs[t->n_logprobs++] = chosen.logprob;
}

/* The first n_kept tokens are the first turn's, and the seed gives the rest. */
static zn_status ask(talk *t, uint32_t n_kept, uint32_t n_tokens, uint64_t seed, bool transient,
                     zn_error *err) {
    int32_t prompt[MAX_LENGTH + ADDED];
    for (uint32_t i = 0; i < n_tokens; i++)
        prompt[i] = (int32_t)(zn_random(i < n_kept ? 0 : seed, i) % t->vocab_size);
    const zn_request request = {.tokens = prompt,
                                .n_tokens = n_tokens,
                                .max_tokens = ANSWER,
                                .transient = transient,
                                .sampling = {.top_p = 1, .repeat_penalty = 1},
                                .on_logprobs = keep_logprob,
                                .user = t};
    t->n_logprobs = 0;
    zn_status st = zn_engine_start(t->engine, 0, &request, err);
    while (st == ZN_OK && zn_engine_busy(t->engine)) st = zn_engine_step(t->engine, err);
    const zn_result *result = zn_engine_result(t->engine, 0);
    if (st != ZN_OK || result->finish == ZN_FINISH_LENGTH) return st;
    return zn_fail(err, ZN_FAILED, "%s", result->error.message);
}

static zn_status ask_second_turn(talk *t, zn_error *err) {
    zn_status st = ask(t, t->length - REWRITTEN, t->length + ADDED, 1, true, err);
    if (st != ZN_OK) return st;
    printf("{\"reused\": %u, \"restored_bytes\": %" PRIu64 ", \"logprobs\": [",
           zn_engine_result(t->engine, 0)->n_reused,
           zn_engine_statistics(t->engine).restored_bytes);
    for (uint32_t i = 0; i < t->n_logprobs; i++) printf("%s%.9g", i ? ", " : "", t->logprobs[i]);
    puts("]}");
    return ZN_OK;
}

static zn_status converse(talk *t, zn_error *err) {
    zn_status st = ask(t, t->length, t->length, 0, false, err);
    if (st == ZN_OK) st = ask_second_turn(t, err);
    for (uint32_t i = 0; i < N_SIDES && st == ZN_OK; i++) st = ask(t, 0, SIDE, 2 + i, false, err);
    return st == ZN_OK ? ask_second_turn(t, err) : st;
}

int main(int argc, char **argv) {
    talk t = {.length = argc == 5 ? strtoul(argv[4], NULL, 10) : 0};
    if (t.length < SIDE || t.length > MAX_LENGTH) {
        fputs("usage: turns MODEL BACKEND MODULES LENGTH\n", stderr);
        return 2;
    }
    char context[16];
    snprintf(context, sizeof context, "%u", t.length + 3 * SIDE);
    const char *const choices[][2] = {{"backend.name", argv[2]},
                                      {"backend.backend_path", argv[3]},
                                      {"backend.probe", "0"},
                                      {"model.context", context},
                                      {"scheduler.kv_tokens", context}};
    zn_error err;
    zn_settings *settings = NULL;
    zn_model *model = NULL;
    zn_status st = zn_settings_create(&settings, &err);
    for (size_t i = 0; i < ZN_COUNT(choices) && st == ZN_OK; i++)
        st = zn_settings_set(settings, choices[i][0], choices[i][1], ZN_FROM_FLAG, &err);
    if (st == ZN_OK) st = zn_model_open(argv[1], &model, &err);
    if (st == ZN_OK) {
        t.vocab_size = zn_model_vocab_size(model);
        st =
            zn_engine_open(model, settings, &(zn_engine_options){.serving = true}, &t.engine, &err);
    }
    if (st == ZN_OK) st = converse(&t, &err);
    if (st != ZN_OK) fprintf(stderr, "%s\n", err.message);
    zn_engine_close(t.engine);
    zn_model_close(model);
    zn_settings_destroy(settings);
    return st != ZN_OK;
}
