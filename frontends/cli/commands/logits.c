/* zinc logits: dumps every position's logits, for comparison with another engine. */
#include <stdlib.h>

#include "commands.h"
#include "common.h"
#include "output.h"

typedef struct {
    FILE *stream;
    uint32_t vocab_size, n_tokens;
} sink;

static void write_rows(void *user, uint32_t position, uint32_t n_rows, const float *logits) {
    const sink *out = user;
    fwrite(logits, out->vocab_size * sizeof *logits, n_rows, out->stream);
    zn_progress("Computing logits", position + n_rows, out->n_tokens);
}

/* A failure to write shows when the stream is closed. */
static zn_status write_logits(zn_engine *engine, const zn_tokens *tokens, uint32_t vocab_size,
                              FILE *stream, zn_error *err) {
    sink out = {stream, vocab_size, tokens->count};
    const zn_request request = {
        .tokens = tokens->ids, .n_tokens = tokens->count, .on_logits = write_rows, .user = &out};
    zn_status st = zn_engine_start(engine, 0, &request, err);
    while (st == ZN_OK && zn_engine_busy(engine) && !ferror(stream)) st = cli_step(engine, 1, err);
    return st;
}

static zn_status run_logits(const cli_args *args, zn_error *err) {
    const char *ids_path, *out_path;
    zn_engine_options options = {.all_logits = true, .step_tokens = CLI_DEFAULT_CHUNK};
    zn_model *model = NULL;
    zn_engine *engine = NULL;
    zn_tokens tokens = {0};
    cli_output out = {0};
    zn_status st = cli_require(args, "--tokens", &ids_path, err);
    if (st == ZN_OK) st = cli_require(args, "--out", &out_path, err);
    if (st == ZN_OK) st = cli_number(args, "--chunk", 1, CLI_MAX_CHUNK, &options.step_tokens, err);
    if (st == ZN_OK) st = cli_open_model(args, &model, err);
    if (st == ZN_OK) st = cli_read_token_ids(ids_path, zn_model_vocab_size(model), &tokens, err);
    if (st == ZN_OK) st = cli_output_open(args, "--out", "--tokens", &out, err);
    options.min_context = options.context = tokens.count;
    if (st == ZN_OK) st = zn_engine_open(model, args->settings, &options, &engine, err);
    if (st == ZN_OK)
        st = write_logits(engine, &tokens, zn_model_vocab_size(model), out.stream, err);
    st = cli_output_close(&out, st, err);
    zn_engine_close(engine);
    zn_model_close(model);
    free(tokens.ids);
    return st;
}

const cli_command cli_logits = {
    .name = "logits",
    .operands = "[MODEL]",
    .max_operands = 1,
    .summary = "Write every position's logits as little-endian f32",
    .options = (const cli_option[]){{"--tokens", "FILE", "Token ids, separated by spaces"},
                                    {"--out", "FILE", "Where the logits go"},
                                    CLI_CHUNK_OPTION,
                                    {0}},
    .run = run_logits,
};
