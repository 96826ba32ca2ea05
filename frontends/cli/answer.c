#include "answer.h"

typedef struct {
    const cli_speaker *speaker;
    zn_decoder *decoder;
    size_t n_printed; /* bytes */
    uint32_t n_tokens;
} stream;

zn_status cli_add_message(json_t *messages, const char *role, const char *content, size_t size,
                          zn_error *err) {
    json_t *message =
        json_pack("{s:s, s:o}", "role", role, "content", json_stringn_nocheck(content, size));
    return json_array_append_new(messages, message) == 0 ? ZN_OK : zn_out_of_memory(err);
}

/* False once nobody is reading. */
static bool print_new_text(stream *s) {
    size_t size;
    const char *text = zn_decoder_text(s->decoder, &size);
    fwrite(text + s->n_printed, 1, size - s->n_printed, stdout);
    s->n_printed = size;
    return fflush(stdout) == 0 && !ferror(stdout);
}

static bool print_token(void *user, int32_t token) {
    stream *s = user;
    zn_progress_clear();
    if (zn_codec_is_end(s->speaker->codec, token, s->speaker->in_chat)) return false;
    s->n_tokens++;
    zn_decoder_push(s->decoder, token);
    return print_new_text(s);
}

static zn_status generate(stream *s, const zn_tokens *prompt, zn_error *err) {
    const cli_speaker *speaker = s->speaker;
    const zn_request request = {.tokens = prompt->ids,
                                .n_tokens = prompt->count,
                                .max_tokens = speaker->max_tokens,
                                .sampling = speaker->sampling,
                                .on_token = print_token,
                                .user = s};
    zn_status st = zn_engine_start(speaker->engine, 0, &request, err);
    while (st == ZN_OK && zn_engine_busy(speaker->engine)) {
        st = cli_step(speaker->engine, 1, err);
        if (speaker->stop && *speaker->stop) zn_engine_cancel(speaker->engine, 0);
        const zn_result *result = zn_engine_result(speaker->engine, 0);
        if (result->n_generated == 0)
            zn_progress("Reading the prompt", result->n_read, result->n_prompt);
    }
    zn_progress_clear();
    return st;
}

/* Scripts parse the two timing lines. The first token comes from the prompt's last step. */
static void log_outcome(const stream *s) {
    const zn_result *r = zn_engine_result(s->speaker->engine, 0);
    uint32_t n_new = r->n_read - r->n_reused;
    zn_log(ZN_LOG_INFO, "forward", "Prefill: %u tokens in %.1f ms (%.2f tok/s)", n_new,
           1e3 * r->prompt_seconds, n_new / r->prompt_seconds);
    double seconds = r->total_seconds - r->prompt_seconds;
    double each = r->n_generated > 1 ? seconds / (r->n_generated - 1) : 0;
    zn_log(ZN_LOG_INFO, "forward", "Generated %u tokens in %.1f ms — %.2f tok/s (%.2f ms/tok)",
           s->n_tokens, 1e3 * seconds, each > 0 ? 1 / each : 0, 1e3 * each);
    uint64_t drafted = 0, accepted = 0;
    for (size_t i = 0; i < ZN_DRAFTER_COUNT; i++) {
        drafted += r->drafts[i].drafted;
        accepted += r->drafts[i].accepted;
    }
    if (drafted > 0)
        zn_log(ZN_LOG_INFO, "speculation", "%u of %u drafts were right", (unsigned)accepted,
               (unsigned)drafted);
    if (r->finish == ZN_FINISH_CONTEXT)
        zn_log(ZN_LOG_WARNING, "zinc", "the answer filled the context of %u tokens; raise -c",
               zn_engine_describe(s->speaker->engine).context);
}

zn_status cli_answer(const cli_speaker *speaker, const zn_tokens *prompt, json_t *messages,
                     zn_error *err) {
    stream s = {.speaker = speaker};
    zn_status st = zn_decoder_create(speaker->codec, &s.decoder, err);
    if (st != ZN_OK) return st;
    st = generate(&s, prompt, err);
    if (st == ZN_OK) st = zn_decoder_finish(s.decoder, err);
    print_new_text(&s);
    size_t size;
    const char *text = zn_decoder_text(s.decoder, &size);
    if (size > 0 && text[size - 1] != '\n') putchar('\n');
    fflush(stdout);
    if (st == ZN_OK) log_outcome(&s);
    if (st == ZN_OK && speaker->logs_text)
        zn_log(ZN_LOG_INFO, "zinc", "Output text: %.*s", (int)size, text);
    if (st == ZN_OK && messages) st = cli_add_message(messages, "assistant", text, size, err);
    zn_decoder_destroy(s.decoder);
    return st;
}
