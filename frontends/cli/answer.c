/* Streams a reply to the terminal or a pipe, with the reasoning apart from the answer. */
#include "answer.h"

#include <unistd.h>

#include "zinc_utf8.h"

#define DIM "\033[2m"
#define PLAIN "\033[0m"

typedef struct {
    bool dims;          /* the reasoning */
    bool shares_screen; /* stdout and stderr are both terminals */
    zn_part last;
    zn_buffer answer, reasoning;
} printer;

zn_status cli_add_message(json_t *messages, const char *role, const char *content, size_t size,
                          zn_error *err) {
    size_t valid = zn_utf8_valid_size((zn_str){content, size});
    if (valid < size)
        return zn_fail(
            err, ZN_BAD_ARGUMENT,
            "the %s message is not UTF-8 at byte %zu; use a UTF-8 locale, or convert the "
            "text with iconv",
            role, valid + 1);
    json_t *message =
        json_pack("{s:s, s:o}", "role", role, "content", json_stringn_nocheck(content, size));
    return json_array_append_new(messages, message) == 0 ? ZN_OK : zn_out_of_memory(err);
}

/* ---- Printing ---- */

static void end_line(const zn_buffer *printed, FILE *stream) {
    if (printed->size > 0 && printed->data[printed->size - 1] != '\n') fputc('\n', stream);
}

/* Each part turns the dimming off again, so that no signal can leave the terminal dim. */
static void print_reasoning(printer *p, const char *text, size_t size) {
    if (p->last == ZN_PART_TEXT && p->shares_screen) end_line(&p->answer, stderr);
    if (p->dims) fputs(DIM, stderr);
    cli_print_text((zn_str){text, size}, stderr);
    if (p->dims) fputs(PLAIN, stderr);
    zn_buffer_append(&p->reasoning, text, size);
}

static void print_answer(printer *p, const char *text, size_t size) {
    if (p->last == ZN_PART_REASONING) end_line(&p->reasoning, stderr);
    if (p->last == ZN_PART_REASONING && p->shares_screen) fputc('\n', stderr);
    cli_print_text((zn_str){text, size}, stdout);
    zn_buffer_append(&p->answer, text, size);
}

/* No tools are offered, so no part is a call. It returns false once nobody is reading. */
static bool print_part(void *user, zn_part part, const char *text, size_t size) {
    printer *p = user;
    zn_progress_clear();
    if (part == ZN_PART_REASONING)
        print_reasoning(p, text, size);
    else
        print_answer(p, text, size);
    p->last = part;
    return fflush(stdout) == 0 && !ferror(stdout);
}

static void end_lines(const printer *p) {
    if (p->last == ZN_PART_REASONING) end_line(&p->reasoning, stderr);
    end_line(&p->answer, stdout);
    fflush(stdout);
}

/* ---- Generating ---- */

static zn_status generate(const cli_speaker *speaker, zn_chat *chat, zn_error *err) {
    zn_request request = {.max_tokens = speaker->max_tokens, .sampling = speaker->sampling};
    zn_chat_attach(chat, &request);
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
static void log_outcome(const zn_engine *engine, const zn_reply_summary *summary, bool has_answer) {
    const zn_result *r = zn_engine_result(engine, 0);
    uint32_t n_new = r->n_read - r->n_reused;
    zn_log(ZN_LOG_INFO, "forward", "Prefill: %u tokens in %.1f ms (%.2f tok/s)", n_new,
           1e3 * r->prompt_seconds, n_new / r->prompt_seconds);
    double seconds = r->total_seconds - r->prompt_seconds;
    double each = r->n_generated > 1 ? seconds / (r->n_generated - 1) : 0;
    zn_log(ZN_LOG_INFO, "forward", "Generated %u tokens in %.1f ms — %.2f tok/s (%.2f ms/tok)",
           summary->n_tokens, 1e3 * seconds, each > 0 ? 1 / each : 0, 1e3 * each);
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
               zn_engine_describe(engine).context);
    if (r->finish == ZN_FINISH_LENGTH && summary->n_reasoning > 0 && !has_answer)
        zn_log(ZN_LOG_WARNING, "zinc",
               "the reasoning took all %u tokens, so there is no answer; raise -n",
               summary->n_tokens);
    if (r->finish == ZN_FINISH_STOPPED && summary->n_reasoning > 0 && !has_answer)
        zn_log(ZN_LOG_WARNING, "zinc",
               "the model ended its turn within its reasoning, so there is no answer; ask again");
}

/* The history keeps the reasoning as a client of the server would, and the template decides whether
 * the model sees it again. */
static zn_status remember(const printer *p, json_t *messages, zn_error *err) {
    zn_status st =
        cli_add_message(messages, "assistant", zn_buffer_str(&p->answer).data, p->answer.size, err);
    if (st != ZN_OK || p->reasoning.size == 0) return st;
    json_t *message = json_array_get(messages, json_array_size(messages) - 1);
    json_t *reasoning = json_stringn_nocheck(p->reasoning.data, p->reasoning.size);
    return json_object_set_new(message, "reasoning_content", reasoning) == 0
               ? ZN_OK
               : zn_out_of_memory(err);
}

zn_status cli_answer(const cli_speaker *speaker, zn_chat *chat, json_t *messages, zn_error *err) {
    printer p = {.dims = cli_wants_colour(STDERR_FILENO),
                 .shares_screen = isatty(STDOUT_FILENO) && isatty(STDERR_FILENO),
                 .last = ZN_PART_TEXT};
    zn_reply_summary summary;
    zn_status st = zn_chat_listen(chat, (zn_chat_listener){.on_part = print_part, .user = &p}, err);
    if (st == ZN_OK) st = generate(speaker, chat, err);
    if (st == ZN_OK)
        st = zn_chat_finish(chat, zn_engine_result(speaker->engine, 0)->finish, &summary, err);
    if (st == ZN_OK && (p.answer.failed || p.reasoning.failed)) st = zn_out_of_memory(err);
    end_lines(&p);
    if (st == ZN_OK) log_outcome(speaker->engine, &summary, p.answer.size > 0);
    if (st == ZN_OK && speaker->logs_text)
        zn_log_text(ZN_LOG_INFO, "zinc", "Output text: ", zn_buffer_str(&p.answer));
    if (st == ZN_OK && messages) st = remember(&p, messages, err);
    zn_buffer_free(&p.answer);
    zn_buffer_free(&p.reasoning);
    return st;
}
