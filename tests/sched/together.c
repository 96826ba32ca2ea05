/* together MODEL BACKEND MODULES OUT LENGTH...: decodes sequences with random prompts of those
 * lengths in one batch, and writes each one's ids to OUT/N.txt and its logits to OUT/N.f32. MODULES
 * is the folder of backends. No command of zinc's shows the logits of a batch. */
#include <stdlib.h>

#include "zinc.h"
#include "zinc_error.h"

enum { MAX_SEQUENCES = 8, CONTEXT = 512, ANSWER = 40, STEP_TOKENS = 50, FIRST_LENGTH = 5 };

typedef struct {
    FILE *ids, *logits;
    uint32_t vocab_size;
} sink;

static bool write_id(void *user, int32_t token) {
    return fprintf(((sink *)user)->ids, "%d ", token) > 0;
}

static void write_logits(void *user, uint32_t position, uint32_t n_rows, const float *logits) {
    (void)position;
    const sink *out = user;
    fwrite(logits, out->vocab_size * sizeof *logits, n_rows, out->logits);
}

static FILE *create(const char *folder, uint32_t slot, const char *extension) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%u.%s", folder, slot, extension);
    return fopen(path, "wb");
}

static zn_status start(zn_engine *engine, uint32_t slot, uint32_t length, sink *out,
                       zn_error *err) {
    if (!out->ids || !out->logits || length + ANSWER > CONTEXT)
        return zn_fail(err, ZN_FAILED, "cannot create the files, or the prompt is too long");
    int32_t prompt[CONTEXT];
    for (uint32_t i = 0; i < length; i++) {
        prompt[i] = (int32_t)(zn_random(slot, i) % out->vocab_size);
        write_id(out, prompt[i]);
    }
    const zn_request request = {
        .tokens = prompt,
        .n_tokens = length,
        .max_tokens = ANSWER,
        .sampling = {.temperature = 1, .top_p = 1, .repeat_penalty = 1, .seed = slot},
        .on_token = write_id,
        .on_logits = write_logits,
        .user = out};
    return zn_engine_start(engine, slot, &request, err);
}

static zn_status decode(zn_engine *engine, uint32_t vocab_size, const char *folder, char **lengths,
                        uint32_t count, zn_error *err) {
    sink sinks[MAX_SEQUENCES] = {0};
    zn_status st = ZN_OK;
    for (uint32_t s = 0; s < count && st == ZN_OK; s++) {
        sinks[s] = (sink){create(folder, s, "txt"), create(folder, s, "f32"), vocab_size};
        st = start(engine, s, strtoul(lengths[s], NULL, 10), &sinks[s], err);
    }
    while (st == ZN_OK && zn_engine_busy(engine)) st = zn_engine_step(engine, err);
    for (uint32_t s = 0; s < count; s++) {
        const zn_result *result = zn_engine_result(engine, s);
        if (st == ZN_OK && result->finish != ZN_FINISH_LENGTH)
            st = zn_fail(err, ZN_FAILED, "%s", result->error.message);
        if (sinks[s].ids) fclose(sinks[s].ids);
        if (sinks[s].logits) fclose(sinks[s].logits);
    }
    return st;
}

int main(int argc, char **argv) {
    if (argc <= FIRST_LENGTH || argc > FIRST_LENGTH + MAX_SEQUENCES) {
        fputs("usage: together MODEL BACKEND MODULES OUT LENGTH...\n", stderr);
        return 2;
    }
    const char *const choices[][2] = {
        {"backend.name", argv[2]}, {"backend.backend_path", argv[3]}, {"backend.probe", "0"}};
    const zn_engine_options options = {.n_slots = argc - FIRST_LENGTH,
                                       .step_tokens = STEP_TOKENS,
                                       .context = CONTEXT,
                                       .all_logits = true};
    zn_error err;
    zn_settings *settings = NULL;
    zn_model *model = NULL;
    zn_engine *engine = NULL;
    zn_status st = zn_settings_create(&settings, &err);
    for (size_t i = 0; i < ZN_COUNT(choices) && st == ZN_OK; i++)
        st = zn_settings_set(settings, choices[i][0], choices[i][1], ZN_FROM_FLAG, &err);
    if (st == ZN_OK) st = zn_model_open(argv[1], &model, &err);
    if (st == ZN_OK) st = zn_engine_open(model, settings, &options, &engine, &err);
    if (st == ZN_OK)
        st = decode(engine, zn_model_vocab_size(model), argv[4], argv + FIRST_LENGTH,
                    options.n_slots, &err);
    if (st != ZN_OK) fprintf(stderr, "%s\n", err.message);
    zn_engine_close(engine);
    zn_model_close(model);
    zn_settings_destroy(settings);
    return st != ZN_OK;
}
