/* drafts MODEL BACKEND MODULES OUT [KEY VALUE]...: runs two sequences together, with three drafts
 * of a trained drafter for each in every step. It prints a line of JSON for each draft, whose
 * logits go to OUT in that order, and one for each token. With an OUT of - it watches no drafts.
 * The last line counts them. MODULES is the folder of backends. The prompts keep to the tokens of a
 * short head, if one is asked for. The graph then takes embeddings too, which tests M-RoPE. */
#include <stdlib.h>

#include "engine/engine.h"
#include "zinc_error.h"

enum { N_SEQUENCES = 2, MAX_PROMPT = 70, ANSWER = 9, DRAFTS = 3 };

typedef struct {
    uint32_t slot, vocab_size;
    FILE *out;
} sequence;

static bool print_token(void *user, int32_t token) {
    printf("{\"slot\": %u, \"token\": %d}\n", ((sequence *)user)->slot, token);
    return true;
}

static void print_draft(void *user, uint32_t slot, uint32_t position, int32_t token,
                        const float *logits, uint32_t n_logits) {
    const sequence *s = (sequence *)user + slot;
    printf("{\"slot\": %u, \"position\": %u, \"draft\": %d, \"first\": %zu, \"count\": %u}\n",
           s->slot, position, token, ftell(s->out) / sizeof *logits, n_logits);
    fwrite(logits, sizeof *logits, n_logits, s->out);
}

/* The second is so hot that its tokens hardly depend on the logits, so its drafts are accepted. */
static zn_status start(zn_engine *engine, sequence *s, zn_error *err) {
    int32_t prompt[MAX_PROMPT];
    uint32_t length = s->slot ? MAX_PROMPT - 10 : MAX_PROMPT;
    for (uint32_t i = 0; i < length; i++) {
        prompt[i] = (int32_t)(zn_random(s->slot, i) % s->vocab_size);
        print_token(s, prompt[i]);
    }
    const zn_request request = {
        .tokens = prompt,
        .n_tokens = length,
        .max_tokens = ANSWER,
        .sampling = {.temperature = s->slot ? 1e4f : 0, .top_p = 1, .repeat_penalty = 1},
        .on_token = print_token,
        .user = s};
    zn_engine_force_drafts(engine, s->slot, DRAFTS);
    return zn_engine_start(engine, s->slot, &request, err);
}

static zn_status run(const zn_model *model, const zn_settings *settings, FILE *out, zn_error *err) {
    bool is_short = zn_settings_given(settings, ZN_SET_DRAFT_VOCABULARY) &&
                    zn_settings_integer(settings, ZN_SET_DRAFT_VOCABULARY) > 0;
    const zn_engine_options options = {
        .n_slots = N_SEQUENCES, .context = 128, .speculates = true, .takes_embeddings = is_short};
    sequence sequences[N_SEQUENCES];
    zn_engine *engine;
    zn_status st = zn_engine_open(model, settings, &options, &engine, err);
    if (st != ZN_OK) return st;
    zn_drafter_kind kind = engine->target.graph->drafter.is_mtp ? ZN_DRAFTER_MTP : ZN_DRAFTER_MODEL;
    uint32_t n_common = engine->target.graph->drafter.short_head.n_first;
    if (out != stdout)
        zn_trained_drafter_watch(zn_planner_drafter(engine->speculation.planner, kind), print_draft,
                                 sequences);
    for (uint32_t i = 0; i < N_SEQUENCES && st == ZN_OK; i++) {
        sequences[i] = (sequence){i, n_common ? n_common : zn_model_vocab_size(model), out};
        st = start(engine, &sequences[i], err);
    }
    while (st == ZN_OK && zn_engine_busy(engine)) st = zn_engine_step(engine, err);
    const zn_draft_counts counts = zn_engine_statistics(engine).drafts[kind];
    printf("{\"drafted\": %u, \"accepted\": %u}\n", (unsigned)counts.drafted,
           (unsigned)counts.accepted);
    zn_engine_close(engine);
    return st;
}

int main(int argc, char **argv) {
    FILE *out = NULL;
    if (argc >= 5 && argc % 2) out = strcmp(argv[4], "-") ? fopen(argv[4], "wb") : stdout;
    if (!out) {
        fputs("usage: drafts MODEL BACKEND MODULES OUT [KEY VALUE]...\n", stderr);
        return 2;
    }
    const char *const choices[][2] = {{"backend.name", argv[2]},
                                      {"backend.backend_path", argv[3]},
                                      {"backend.probe", "0"},
                                      {"speculation.step_drafts", "6"}};
    zn_error err;
    zn_settings *settings = NULL;
    zn_model *model = NULL;
    zn_status st = zn_settings_create(&settings, &err);
    for (size_t i = 0; i < ZN_COUNT(choices) && st == ZN_OK; i++)
        st = zn_settings_set(settings, choices[i][0], choices[i][1], ZN_FROM_FLAG, &err);
    for (int i = 5; i < argc && st == ZN_OK; i += 2)
        st = zn_settings_set(settings, argv[i], argv[i + 1], ZN_FROM_FLAG, &err);
    if (st == ZN_OK) st = zn_model_open(argv[1], &model, &err);
    if (st == ZN_OK) st = run(model, settings, out, &err);
    if (st != ZN_OK) fprintf(stderr, "%s\n", err.message);
    zn_model_close(model);
    zn_settings_destroy(settings);
    return fclose(out) != 0 || st != ZN_OK;
}
