/* A property of the reply parser. Each format's markup is put in each kind of Markdown code, in
 * reasoning and in answers, and the reply is split at every byte: nothing quoted acts, and nothing
 * real is lost. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "chat/reply/splitter.h"
#include "zinc_error.h"

/* The real call's argument has a backtick, which must close no code. */
static const struct format {
    const char *sign;
    const char *think, *answer; /* what comes before the reasoning, and between it and the answer */
    const char *quoted_call, *call, *arguments;
} formats[] = {
    {"<tool_call>", "<think>\n", "\n</think>\n\n",
     "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"no\"}}\n</tool_call>",
     "\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\":\"a ` b\"}}\n</tool_call>",
     "{\"s\":\"a ` b\"}"},
    {"<parameter=", "<think>\n", "\n</think>\n\n",
     "<tool_call>\n<function=f>\n<parameter=s>\nno\n</parameter>\n</function>\n</tool_call>",
     "\n\n<tool_call>\n<function=f>\n<parameter=s>\na ` "
     "b\n```\n</parameter>\n</function>\n</tool_call>",
     "{\"s\":\"a ` b\\n```\"}"},
    {"<|channel><|tool_call>", "<|channel>thought\n", "\n<channel|>",
     "<|tool_call>call:f{s:<|\"|>no<|\"|>}<tool_call|>",
     "<|tool_call>call:f{s:<|\"|>a ` b<|\"|>}<tool_call|>", "{\"s\":\"a ` b\"}"},
    {"<|channel|><|call|>", "<|channel|>analysis<|message|>",
     "<|end|><|start|>assistant<|channel|>commentary<|message|>",
     "<|end|><|start|>assistant<|channel|>commentary to=functions.f<|message|>{\"s\":\"no\"}",
     "<|end|><|start|>assistant<|channel|>commentary to=functions.f<|message|>{\"s\":\"a `b`\"}",
     "{\"s\":\"a `b`\"}"},
    {"[THINK][ARGS]", "[THINK]", "[/THINK]", "[TOOL_CALLS]f[ARGS]{\"s\": \"no\"}",
     "[TOOL_CALLS]f[ARGS]{\"s\":\"a ` b\"}", "{\"s\":\"a ` b\"}"},
    {"[TOOL_CALLS]", "<think>", "</think>",
     "[TOOL_CALLS][{\"name\": \"f\", \"arguments\": {\"s\": \"no\"}}]",
     "[TOOL_CALLS][{\"name\": \"f\", \"arguments\": {\"s\":\"a ` b\"}}]", "{\"s\":\"a ` b\"}"},
    /* Llama's call is a whole reply, so none follows text. */
    {"ipython", "<think>", "</think>", "{\"name\": \"f\", \"parameters\": {}}", NULL, NULL},
};

static const char *const quotes[][2] = {
    {"Never `", "`."},
    {"Never ``", "``"},
    {"It`s `", "` again"},
    {"So:\n```\n", "\n```"},
    {"So:\n\n```xml\n", "\n```\n\nAnd `x`."},
    {"So:\n~~~\n", "\n~~~"},
    {"So ```", "``` it is"},
    {"1. So:\n   ```\n   ", "\n   ```\n2. Then"},
    {"So:\n````md\n```\n", "\n```\n````"},
    {"So:\n```\nbefore\n\n", "\n\nafter\n```"},
};

/* The markup after each of these is real. */
static const char *const unclosed[] = {"It`s so",           "A ` alone",   "See `x",
                                       "So:\n```py\nx = 1", "So:\n~~~\nx", "`x` and ``y"};

static void take_part(void *user, zn_part part, const char *text, size_t size) {
    zn_buffer *parts = user;
    zn_buffer_append(&parts[part], text, size);
}

/* Checks each division in two, and then one byte at a time. */
static void check(const struct format *f, const char *reasoning, const char *text, bool calls) {
    static const zn_tool tool = {.name = "f"};
    const zn_reply_options options = {.tools = &tool, .n_tools = 1};
    const char *want[] = {reasoning, text, calls ? "f" : "", calls ? f->arguments : ""};
    const zn_str sign = zn_str_of(f->sign);
    zn_buffer reply = {0};
    zn_buffer_printf(&reply, "%s%s%s%s%s", f->think, reasoning, f->answer, text,
                     calls ? f->call : "");
    for (size_t first = 0; first <= reply.size; first++) {
        zn_buffer parts[ZN_COUNT(want)] = {0};
        zn_splitter s;
        zn_splitter_init(&s, zn_markup_of(sign), zn_call_format_of(sign), ZN_REPLY_AT_START,
                         (zn_listener){&options, take_part, .user = parts});
        for (size_t at = 0, size = first; at < reply.size; at += size) {
            if (at > 0 || first == 0) size = first ? reply.size - first : 1;
            zn_splitter_push(&s, (zn_str){reply.data + at, size});
        }
        zn_splitter_finish(&s, ZN_TURN_OVER);
        zn_splitter_free(&s);
        for (size_t i = 0; i < ZN_COUNT(want); i++) {
            if (!zn_str_is(zn_buffer_str(&parts[i]), want[i]))
                fail_msg("%s\nsplit at %zu gave part %zu as\n%s", reply.data, first, i,
                         zn_buffer_str(&parts[i]).data);
            zn_buffer_free(&parts[i]);
        }
    }
    zn_buffer_free(&reply);
}

static void check_endings(const struct format *f, const char *reasoning, const char *text) {
    check(f, reasoning, text, false);
    if (f->call) check(f, reasoning, text, true);
}

static void check_quoted(const struct format *f, const char *markup) {
    for (size_t i = 0; i < ZN_COUNT(quotes); i++) {
        zn_buffer quoted = {0};
        zn_buffer_printf(&quoted, "%s%s%s", quotes[i][0], markup, quotes[i][1]);
        check_endings(f, quoted.data, "ok");
        check_endings(f, "hm", quoted.data);
        check_endings(f, quoted.data, quoted.data);
        zn_buffer_free(&quoted);
    }
}

static void test_quoted_markup_is_text(void **state) {
    (void)state;
    for (const struct format *f = formats; f < formats + ZN_COUNT(formats); f++) {
        zn_buffer whole = {0}, closing = {0};
        zn_buffer_printf(&whole, "%shm%s%s", f->think, f->answer, f->quoted_call);
        const char *marker = f->answer + (*f->answer == '\n');
        zn_buffer_append(&closing, marker, strcspn(marker, ">]") + 1);
        check_quoted(f, f->quoted_call);
        check_quoted(f, closing.data);
        check_quoted(f, whole.data);
        zn_buffer_free(&whole);
        zn_buffer_free(&closing);
    }
}

/* The prefix begins each line of the markup. */
static void check_set_off(const struct format *f, const char *prefix) {
    zn_buffer text = {0};
    zn_buffer_printf(&text, "Never:\n\n%s", prefix);
    for (const char *c = f->quoted_call; *c; c++)
        zn_buffer_printf(&text, "%c%s", *c, *c == '\n' ? prefix : "");
    check(f, "hm", text.data, false);
    zn_buffer_puts(&text, "\n\nSo");
    check_endings(f, "hm", text.data);
    zn_buffer_free(&text);
}

static void test_quotation_marks_and_blocks_quote_too(void **state) {
    (void)state;
    for (const struct format *f = formats; f < formats + ZN_COUNT(formats); f++) {
        zn_buffer text = {0};
        const char *marker = f->answer + (*f->answer == '\n');
        int size = (int)strcspn(marker, ">]") + 1;
        zn_buffer_printf(&text, "Not \"%.*s\" or ('%.*s'), but \"so\"", size, marker, size, marker);
        check_endings(f, text.data, text.data);
        /* A Harmony call is several markers in a row, of which only code quotes all. */
        if (!strstr(f->sign, "<|call|>")) {
            zn_buffer_truncate(&text, 0);
            zn_buffer_printf(&text, "Never \"%s\".", f->quoted_call);
            check_endings(f, "hm", text.data);
            check_set_off(f, "> ");
            check_set_off(f, "    ");
        }
        zn_buffer_free(&text);
        if (f->call && *f->call == '\n') check_endings(f, "hm", "So:\n\n    code\n\n> quote");
    }
}

static void test_markup_after_unclosed_code_is_real(void **state) {
    (void)state;
    static const char *const answers[] = {"ok", "Use `x`.", "So:\n```\nx\n```",
                                          "So:\n```c\nx\n```"};
    for (const struct format *f = formats; f < formats + ZN_COUNT(formats); f++) {
        for (size_t i = 0; i < ZN_COUNT(unclosed); i++) {
            check_endings(f, "hm", unclosed[i]);
            for (size_t k = 0; k < ZN_COUNT(answers); k++) check(f, unclosed[i], answers[k], false);
            check_endings(f, unclosed[i], "ok");
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_quoted_markup_is_text),
                                       cmocka_unit_test(test_quotation_marks_and_blocks_quote_too),
                                       cmocka_unit_test(test_markup_after_unclosed_code_is_real)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
