/* The terminal chat (REPL), on libedit. Each turn sends the whole conversation, and the prefix
 * cache skips what the engine has seen. */
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "answer.h"
#include "zinc_platform.h"

#define HISTORY_LINES 1000

static volatile sig_atomic_t interrupted;

static void note_interrupt(int signal_number) {
    (void)signal_number;
    interrupted = 1;
}

/* SA_RESTART keeps an answer's writes whole; without it, Ctrl-C ends the editor's read. */
static void catch_interrupt(int flags) {
    interrupted = 0;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note_interrupt, .sa_flags = flags}, NULL);
}

/* ---- Reading ---- */

typedef struct {
    EditLine *line_editor;
    History *history;
    bool continuing; /* the last line ended in a backslash */
} editor;

static const char *prompt_for(EditLine *line_editor) {
    void *data;
    el_get(line_editor, EL_CLIENTDATA, &data);
    return ((const editor *)data)->continuing ? ". " : "> ";
}

static zn_status open_editor(editor *e, zn_error *err) {
    /* In the C locale libedit would drop every character outside ASCII. */
    setlocale(LC_CTYPE, "");
    if (strcmp(nl_langinfo(CODESET), "UTF-8") != 0) setlocale(LC_CTYPE, ZN_UTF8_LOCALE);
    e->line_editor = el_init("zinc", stdin, stderr, stderr);
    e->history = history_init();
    if (!e->line_editor || !e->history) return zn_out_of_memory(err);
    history(e->history, &(HistEvent){0}, H_SETSIZE, HISTORY_LINES);
    el_set(e->line_editor, EL_CLIENTDATA, e);
    el_set(e->line_editor, EL_PROMPT, prompt_for);
    el_set(e->line_editor, EL_EDITOR, "emacs");
    el_set(e->line_editor, EL_HIST, history, e->history);
    el_set(e->line_editor, EL_SIGNAL, 1);
    el_source(e->line_editor, NULL);
    return ZN_OK;
}

static void close_editor(editor *e) {
    if (e->line_editor) el_end(e->line_editor);
    if (e->history) history_end(e->history);
}

static zn_status append_line(editor *e, const char *line, zn_buffer *text, zn_error *err) {
    size_t length = strcspn(line, "\n");
    zn_buffer_append(text, line, length);
    if (text->failed) return zn_out_of_memory(err);
    if (length > 0) history(e->history, &(HistEvent){0}, H_ENTER, text->data + text->size - length);
    e->continuing = length > 0 && line[length - 1] == '\\';
    if (e->continuing) text->data[text->size - 1] = '\n';
    return ZN_OK;
}

/* Ctrl-C gives an empty message; the end of input sets *ended. */
static zn_status read_message(editor *e, zn_buffer *text, bool *ended, zn_error *err) {
    catch_interrupt(0);
    zn_status st = ZN_OK;
    do {
        int count;
        const char *line = el_gets(e->line_editor, &count);
        if (!line) {
            fputc('\n', stderr);
            *ended = !interrupted;
            text->size = 0;
            e->continuing = false;
            return ZN_OK;
        }
        st = append_line(e, line, text, err);
    } while (st == ZN_OK && e->continuing);
    return st;
}

/* ---- Answering ---- */

/* Forgets the oldest exchanges until the answer has some room. n_fixed messages are never lost. */
static zn_status open_to_fit(const cli_speaker *speaker, json_t *messages, size_t n_fixed,
                             zn_chat **chat, zn_error *err) {
    uint32_t context = zn_engine_describe(speaker->engine).context;
    const zn_conversation conversation = {.messages = messages};
    for (size_t n_dropped = 0;; n_dropped++) {
        zn_status st =
            zn_chat_open(speaker->template, &conversation, &(zn_reply_options){0}, chat, err);
        if (st != ZN_OK) return st;
        const zn_tokens *prompt = &zn_chat_prompt(*chat)->tokens;
        /* Once the KV is lost anyway, make room for several turns rather than for one. */
        uint32_t room = n_dropped == 0 ? context / 8 : context / 2;
        if (prompt->count + room <= context || json_array_size(messages) == n_fixed + 1) {
            if (n_dropped > 0 && prompt->count <= context)
                zn_log(ZN_LOG_WARNING, "chat",
                       "forgot the oldest %zu exchange%s; raise -c to keep more", n_dropped,
                       n_dropped == 1 ? "" : "s");
            return ZN_OK;
        }
        zn_chat_close(*chat);
        json_array_remove(messages, n_fixed);
        json_array_remove(messages, n_fixed);
    }
}

/* A turn that fails leaves the conversation as it was. */
static zn_status take_turn(const cli_speaker *speaker, json_t *messages, size_t n_fixed,
                           const zn_buffer *text, zn_error *err) {
    json_t *draft = zn_json_copy(messages);
    zn_chat *chat = NULL;
    catch_interrupt(SA_RESTART);
    zn_status st = cli_add_message(draft, "user", text->data, text->size, err);
    if (st == ZN_OK) st = open_to_fit(speaker, draft, n_fixed, &chat, err);
    if (st == ZN_OK) st = cli_answer(speaker, chat, draft, err);
    if (st == ZN_OK) {
        json_array_clear(messages);
        if (json_array_extend(messages, draft) != 0) st = zn_out_of_memory(err);
    }
    json_decref(draft);
    zn_chat_close(chat);
    if (st == ZN_OK || st == ZN_DEVICE_LOST || st == ZN_NO_MEMORY) return st;
    zn_log(ZN_LOG_ERROR, "chat", "%s", err->message);
    return ZN_OK;
}

zn_status cli_chat(cli_speaker speaker, json_t *messages, zn_error *err) {
    size_t n_fixed = json_array_size(messages);
    speaker.stop = &interrupted;
    editor e = {0};
    zn_buffer text = {0};
    zn_status st = open_editor(&e, err);
    fputs("Ctrl-C stops an answer, /clear starts over, and Ctrl-D or /exit leaves. End a line with "
          "\\ to continue it.\n",
          stderr);
    for (bool ended = false; st == ZN_OK && !ended && !ferror(stdout);) {
        text.size = 0;
        st = read_message(&e, &text, &ended, err);
        if (st != ZN_OK || text.size == 0) continue;
        if (strcmp(text.data, "/exit") == 0) {
            ended = true;
        } else if (strcmp(text.data, "/clear") == 0) {
            while (json_array_size(messages) > n_fixed) json_array_remove(messages, n_fixed);
        } else {
            st = take_turn(&speaker, messages, n_fixed, &text, err);
            speaker.sampling.seed++;
        }
    }
    zn_buffer_free(&text);
    close_editor(&e);
    signal(SIGINT, SIG_DFL);
    return st;
}
