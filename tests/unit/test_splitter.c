/* What a model writes, and the parts that it must become however it is divided or cut off. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>
#include <jansson.h>

#include "chat/reply/splitter.h"
#include "zinc_error.h"

/* Enough of each template to be known by. */
#define HERMES "<tool_call>"
#define TAGS "<parameter="
#define GEMMA "<|channel><|tool_call>"
#define LLAMA "ipython"
#define HARMONY "<|channel|><|call|>"
#define MISTRAL "[THINK][ARGS]"
#define NEMO "[TOOL_CALLS]"

#define Q "<|\"|>"
#define CALL(inside) "<tool_call>\n" inside "\n</tool_call>"
#define F(arguments) CALL("{\"name\": \"f\", \"arguments\": " arguments "}")
#define BARE "{\"name\": \"f\", \"arguments\": {}}"
#define P(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define TAGGED(parameters) CALL("<function=f>\n" parameters "</function>")
#define G(arguments) "<|tool_call>call:f{" arguments "}<tool_call|>"
#define THOUGHT "<|channel|>analysis<|message|>hm<|end|><|start|>assistant"
#define X50 "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"
#define X300 X50 X50 X50 X50 X50 X50

static const char schema_text[] =
    "{\"$defs\": {\"N\": {\"type\": \"integer\"}}, \"properties\": {\"s\": {\"type\": \"string\"},"
    "\"n\": {\"$ref\": \"#/$defs/N\"}, \"b\": {\"type\": \"boolean\"}, \"l\": {\"type\": "
    "\"array\"},"
    "\"o\": {\"anyOf\": [{\"type\": \"string\"}, {\"type\": \"null\"}]},"
    "\"i\": {\"type\": [\"string\", \"integer\"]}}}";

/* In `parts`, each begins with «r» for reasoning, «t» for text or «NAME» for a call. */
static const struct row {
    const char *name, *source, *text, *parts;
} rows[] = {
    {"everything", HERMES, "<think>\nhm\n</think>\n\nok é\n" F("{\"s\": \"é\"}") "\n" F("{}"),
     "«r»hm«t»ok é«f»{\"s\": \"é\"}«f»{}"},
    {"a closer in a string", HERMES, F("{\"s\": \"a\\n</tool_call>\\\"}\"}"),
     "«f»{\"s\": \"a\\n</tool_call>\\\"}\"}"},
    {"text after", HERMES, F("{}") "\ndone\n", "«f»{}«t»\ndone\n"},
    {"no closer", HERMES, "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": 1}}",
     "«f»{\"n\": 1}"},
    {"no braces", HERMES, CALL("{\"name\": \"f\", \"arguments\": {\"n\": 1"), "«f»{\"n\": 1\n}"},
    {"name last", HERMES, CALL("{\"arguments\": {\"n\":1}, \"name\": \"f\"}"), "«f»{\"n\": 1}"},
    {"arguments in a string", HERMES, F("\"{\\\"n\\\":1}\""), "«f»{\"n\": 1}"},
    {"no arguments", HERMES, CALL("{\"name\": \"g\"}"), "«g»{}"},
    {"slips", HERMES, F("{\"s\": \"a\n\\d\\ud83d \\ud83d\\ude42\", \"l\": [True, None,],}"),
     "«f»{\"s\": \"a\\n\\\\d\\ufffd \\ud83d\\ude42\", \"l\": [true, null]}"},
    {"prose", HERMES, "use\n<tool_call> so: " F("{}"), "«t»use\n<tool_call> so: «f»{}"},
    {"not offered", HERMES, CALL("{\"name\": \"h\"}"), "«t»" CALL("{\"name\": \"h\"}")},
    {"Python", HERMES, CALL("{'name': 'functions.F', args: {'s': 'it's \\'\"x', n=1 \"b\": 2},}"),
     "«f»{\"s\": \"it's '\\\"x\", \"n\":1 ,\"b\": 2}"},
    {"beside the name", HERMES, CALL("{\"name\": \"f\", \"n\": 1}"), "«f»{\"n\": 1}"},
    {"a fenced list", HERMES, CALL("```json\n[{\"name\": \"f\"}, {{\"name\": \"g\"}}]\n```"),
     "«f»{}«g»{}"},
    {"bare", HERMES, "<think>a</think>\n" BARE "\n" BARE, "«r»a«f»{}«f»{}"},
    {"bare in a fence", HERMES, "```json\n" BARE "\n```\n", "«f»{}"},
    {"bare, and more", HERMES, BARE " x", "«t»" BARE " x"},
    {"in a span", HERMES, "x `" F("{}") "` " F("{}"), "«t»x `" F("{}") "` «f»{}"},
    {"in a fence", HERMES, "x:\n~~~\n" F("{}") "\nx\n~~~\n", "«t»x:\n~~~\n" F("{}") "\nx\n~~~\n"},
    {"a stray backtick", HERMES, "x ` x\n" F("{\"s\": \"`\"}") "\nx",
     "«t»x ` x«f»{\"s\": \"`\"}«t»\nx"},
    {"a quoted end", HERMES, "<think>`</think>` x\n```\n</think>\n\n```\n</think>x",
     "«r»`</think>` x\n```\n</think>\n\n```«t»x"},
    {"an open fence", HERMES, "<think>```\nx\n</think>x\n```\nx\n```",
     "«r»```\nx«t»x\n```\nx\n```"},
    {"not JSON", HERMES, CALL("{name: f}"), "«t»" CALL("{name: f}")},
    {"stray members", HERMES, CALL("{\"name\": \"f\", \"arguments\": {}, \"n\": 1}"),
     "«f»{}«t», \"n\": 1}\n</tool_call>"},
    {"a stray quote", HERMES, F("{\"s\": \"a \"b\"}"),
     "«f»{\"s\": \"a \",\"s\":null,\"_raw\":\"{\\\"s\\\": \\\"a \\\"b\\\"}}\\n\"}"},
    {"ended in a string", HERMES, "<tool_call>{\"name\":\"f\",\"arguments\":{\"l\":[\"a",
     "«f»{\"l\":[\"a\"],\"l\":null,\"_raw\":\"{\\\"l\\\":[\\\"a\"}"},
    {"within reasoning", HERMES, "<think>try " F("{}") "\n</think>ok", "«r»try " F("{}") "«t»ok"},
    {"before more reasoning", HERMES, "<think>" F("{}") " no", "«r»" F("{}") " no"},
    {"at reasoning's tail", HERMES, "<think>a <tool_call> b\n" F("{}") "\n" F("{\"n\":1}") "\n",
     "«r»a <tool_call> b«f»{}«f»{\"n\":1}"},

    {"strings", TAGS,
     "ok\n\n" TAGGED(P("s", "007") P("s", "\n  a\n\n  a\n") P("s", "{\"a\":1}") P("s", "")),
     "«t»ok«f»{\"s\":\"007\",\"s\":\"\\n  a\\n\\n  a\\n\",\"s\":\"{\\\"a\\\":1}\",\"s\":\"\"}"},
    {"types", TAGS,
     TAGGED(P("n", "-7") P("b", "True") P("l", "[1, \"é\"]") P("o", "None") P("o", "None yet")
                P("i", "1") P("i", "1.5") P("z", "2")),
     "«f»{\"n\":-7,\"b\":true,\"l\":[1, \"é\"],\"o\":null,\"o\":\"None "
     "yet\",\"i\":1,\"i\":\"1.5\",\"z\":2}"},
    {"wrong types", TAGS, TAGGED(P("n", "007") P("l", "[1,") P("b", "")),
     "«f»{\"n\":\"007\",\"l\":\"[1,\",\"b\":\"\"}"},
    {"a long wrong type", TAGS, TAGGED(P("l", "[\"" X300 "\"!")),
     "«f»{\"l\":[\"" X300 "\"],\"l\":\"[\\\"" X300 "\\\"!\"}"},
    {"tags in a value", TAGS, TAGGED(P("s", "a</parameter> b\n</function>\n</tool_call> c")),
     "«f»{\"s\":\"a</parameter> b\\n</function>\\n</tool_call> c\"}"},
    {"two, one bare", TAGS, TAGGED("") "\n<function=g>\n</function>\n</tool_call>", "«f»{}«g»{}"},
    {"no </function>", TAGS, CALL("<function=f>\n" P("n", "1")), "«f»{\"n\":1}"},
    {"no </parameter>", TAGS, TAGGED("<parameter=s>\na\n"), "«f»{\"s\":\"a\"}"},
    {"no tag between", TAGS, TAGGED("<parameter=s>\nx\n" P("n", "1")), "«f»{\"s\":\"x\",\"n\":1}"},
    {"as XML", TAGS,
     CALL("<function name=\"f\">\n<parameter name='l'>['x']</parameter></function>"),
     "«f»{\"l\":[\"x\"]}"},
    {"JSON in tags", TAGS, TAGGED("{\"n\": 1}"), "«f»{\"n\": 1}"},
    {"a call in a value", TAGS,
     TAGGED(P("s", "<function=g>\n" P("a", "x") "</function>") P("n", "1")),
     "«f»{\"s\":\"<function=g>\\n<parameter=a>\\nx\\n</parameter>\\n</function>\",\"n\":1}"},
    {"half a quoted call", TAGS, "`<function=f><parameter=s>` x\n" TAGGED(P("n", "1")),
     "«t»`<function=f><parameter=s>` x«f»{\"n\":1}"},
    {"ended in a value", TAGS, "<tool_call>\n<function=f>\n<parameter=s>\na",
     "«f»{\"s\":\"a\",\"s\":null,\"_raw\":\"\\n<parameter=s>\\na\"}"},

    {"gemma", GEMMA,
     "<|channel>thought\nhm\n<channel|>ok" G("n:40,b:true,s:" Q "a\"\\\n" Q ",l:[1,None],o:{k y:1}")
         G(""),
     "«r»hm«t»ok«f»{\"n\":40,\"b\":true,\"s\":\"a\\\"\\\\\\n\",\"l\":[1,null],\"o\":{\"k "
     "y\":1}}«f»{}"},
    {"a quote in a string", GEMMA, G("s:" Q "a" Q " b}<tool_call|>" Q),
     "«f»{\"s\":\"a<|\\\"|> b}<tool_call|>\"}"},
    {"stray channels", GEMMA, "<|channel>thought\n<channel|><channel|>" G(""), "«f»{}"},
    {"no name", GEMMA, "<|tool_call>()<tool_call|>", "«t»<|tool_call>()<tool_call|>"},
    {"other quotes", GEMMA, G("s:'a, x.txt',o:x.txt,i:x" Q),
     "«f»{\"s\":\"a, x.txt\",\"o\":\"x.txt\",\"i\":\"x\"}"},
    {"no comma after a string", GEMMA, G("s:" Q "x" Q " n:1"), "«f»{\"s\":\"x\" ,\"n\":1}"},
    {"comments and loose numbers", "<tool_call>",
     "<tool_call>{\"name\":\"f\",\"arguments\":{/* a */\"n\":+5,// b\n\"x\":.25}}</tool_call>",
     "«f»{\"n\":5,\"x\":0.25}"},
    {"parentheses", GEMMA, "<|tool_call>f(s=\"x\", n=1)<tool_call|>", "«f»{\"s\":\"x\", \"n\":1}"},
    {"a call in a string", GEMMA, G("s:" Q G("a:" Q "x" Q) Q),
     "«f»{\"s\":\"<|tool_call>call:f{a:<|\\\"|>x<|\\\"|>}<tool_call|>\"}"},

    {"llama", LLAMA, "{\"name\": \"f\", \"parameters\": {\"n\": 1}}", "«f»{\"n\": 1}"},
    {"looser", LLAMA, "<|python_tag|>{\"type\": \"function\", \"name\": \"f\", \"arguments\": {}}",
     "«f»{}"},
    {"not declared", LLAMA, "{\"name\": \"h\", \"parameters\": {}}",
     "«t»{\"name\": \"h\", \"parameters\": {}}"},
    {"other JSON", LLAMA, " {\"name\": \"f\", \"age\": 1}", "«t» {\"name\": \"f\", \"age\": 1}"},
    {"two", LLAMA, BARE "; " BARE, "«f»{}«f»{}"},
    {"not first", LLAMA, "so {\"name\": \"f\"}", "«t»so {\"name\": \"f\"}"},

    {"harmony", HARMONY,
     THOUGHT "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"s\":\"<|end|>\"}",
     "«r»hm«f»{\"s\":\"<|end|>\"}"},
    {"recipient first", HARMONY, " to=functions.f<|channel|>commentary json<|message|>{}", "«f»{}"},
    {"any channel", HARMONY, "<|channel|>analysis to=functions.f<|constrain|>json<|message|>",
     "«f»{}"},
    {"a tool from training", HARMONY,
     THOUGHT "<|channel|>analysis to=container.exec code<|message|>{\"cmd\":[]}",
     "«r»hm«container.exec»{\"cmd\":[]}"},
    {"python", HARMONY, "<|channel|>analysis to=python code<|message|>1+1",
     "«python»{\"_raw\":\"1+1\"}"},
    {"no tool", HARMONY, "<|channel|>commentary to=user<|message|>ok", "«t»ok"},
    {"a preamble", HARMONY,
     "<|channel|>commentary<|message|>ok<|end|><|start|>assistant "
     "to=functions.f<|message|>ls<|end|>"
     "<|start|>assistant<|channel|>final<|message|>done",
     "«t»ok«f»{\"_raw\":\"ls\"}«t»done"},
    {"no <|message|>", HARMONY, THOUGHT "<|channel|>final ok", "«r»hm«t»ok"},

    {"mistral", MISTRAL, "ok[TOOL_CALLS]f[ARGS]{\"n\": 1}[TOOL_CALLS]g[ARGS]{}",
     "«t»ok«f»{\"n\": 1}«g»{}"},
    {"an id, no [ARGS]", MISTRAL, "[TOOL_CALLS]f[CALL_ID]a1[ARGS]{}[TOOL_CALLS]g{}", "«f»{}«g»{}"},
    {"nemo", NEMO,
     "[TOOL_CALLS][{\"name\": \"f\", \"arguments\": {}, \"id\": \"a\"}, {\"name\": \"g\", "
     "\"arguments\": {}}]",
     "«f»{}«g»{}"},
};

typedef struct {
    zn_buffer parts;
    zn_buffer arguments; /* of the last call */
    int last;
    bool is_open;
} record;

static void check_arguments(record *r) {
    if (r->last < ZN_PART_CALL) return;
    json_t *parsed = json_loads(zn_buffer_str(&r->arguments).data,
                                JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    if (json_is_object(parsed) == r->is_open) fail_msg("arguments: %s", r->parts.data);
    json_decref(parsed);
    zn_buffer_truncate(&r->arguments, 0);
}

static void take_part(void *user, zn_part part, const char *text, size_t size) {
    record *r = user;
    json_t *valid = json_stringn(text, size);
    assert_true(valid && size > 0);
    json_decref(valid);
    if (part == ZN_PART_ARGUMENTS)
        zn_buffer_append(&r->arguments, text, size);
    else
        check_arguments(r);
    if (part == ZN_PART_CALL) zn_buffer_printf(&r->parts, "«%.*s»", (int)size, text);
    if (part < ZN_PART_CALL && (int)part != r->last)
        zn_buffer_puts(&r->parts, part == ZN_PART_TEXT ? "«t»" : "«r»");
    if (part != ZN_PART_CALL) zn_buffer_append(&r->parts, text, size);
    r->last = part;
}

static zn_tool tools[] = {{.name = "f"}, {.name = "g"}};

/* Feeds `first` bytes, and then `step` at a time. The caller frees the result. */
static zn_buffer split(const char *source, zn_str text, size_t first, size_t step,
                       zn_ending ending) {
    record r = {.last = -1};
    const zn_reply_options options = {.tools = tools, .n_tools = ZN_COUNT(tools)};
    zn_splitter splitter;
    zn_splitter_init(&splitter, zn_markup_of(zn_str_of(source)),
                     zn_call_format_of(zn_str_of(source)), ZN_REPLY_AT_START,
                     (zn_listener){&options, take_part, .user = &r});
    for (size_t at = 0, size = first; at < text.size; at += size, size = step) {
        if (size > text.size - at) size = text.size - at;
        zn_splitter_push(&splitter, (zn_str){text.data + at, size});
    }
    zn_splitter_finish(&splitter, ending);
    r.is_open = splitter.cut_in_call;
    assert_true(ending == ZN_CUT_OFF || !r.is_open);
    check_arguments(&r);
    zn_splitter_free(&splitter);
    zn_buffer_free(&r.arguments);
    return r.parts;
}

static void expect(const char *name, zn_buffer got, zn_str want, zn_str text) {
    if (!zn_str_equal(zn_buffer_str(&got), want))
        fail_msg("%s: %.*s\ngave %s\nnot  %s", name, (int)text.size, text.data, got.data,
                 want.data);
    zn_buffer_free(&got);
}

static void test_any_division_gives_the_same_parts(void **state) {
    (void)state;
    for (const struct row *row = rows; row < rows + ZN_COUNT(rows); row++) {
        const zn_str text = zn_str_of(row->text), want = zn_str_of(row->parts);
        expect(row->name, split(row->source, text, 1, 1, ZN_TURN_OVER), want, text);
        for (size_t first = 0; first <= text.size; first++)
            expect(row->name, split(row->source, text, first, text.size, ZN_TURN_OVER), want, text);
    }
}

static size_t count_of(zn_str text, char byte) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) count += text.data[i] == byte;
    return count;
}

static void check_endings(const struct row *row, zn_str text, size_t step) {
    for (zn_ending ending = ZN_CUT_OFF; ending <= ZN_TURN_OVER; ending++) {
        zn_buffer whole = split(row->source, text, text.size, 1, ending);
        expect(row->name, split(row->source, text, step, step, ending), zn_buffer_str(&whole),
               text);
        /* No markup has this letter, but a Harmony header or an id may hold anything. */
        if (strcmp(row->source, HARMONY) != 0 && !zn_str_find(text, "\"id\"") &&
            !zn_str_find(text, "[CALL_ID]") &&
            count_of(zn_buffer_str(&whole), 'x') < count_of(text, 'x'))
            fail_msg("%s: %.*s\nlost text: %s", row->name, (int)text.size, text.data, whole.data);
        zn_buffer_free(&whole);
    }
}

static void test_any_length(void **state) {
    (void)state;
    for (const struct row *row = rows; row < rows + ZN_COUNT(rows); row++)
        for (size_t size = 0; size <= strlen(row->text); size++)
            check_endings(row, (zn_str){row->text, size}, 1);
}

/* Pieces of one text are cut out, or put into another. */
static void test_mangled_texts(void **state) {
    (void)state;
    const uint64_t n_rounds = getenv("ZINC_TEST_EXHAUSTIVE") ? 1000000 : 20000;
    for (uint64_t seed = 0; seed < n_rounds; seed++) {
        const struct row *row = &rows[seed % ZN_COUNT(rows)];
        const char *other = rows[zn_random(seed, 0) % ZN_COUNT(rows)].text;
        size_t at = zn_random(seed, 1) % strlen(row->text),
               from = zn_random(seed, 2) % strlen(other);
        size_t gap = zn_random(seed, 3) % 3 ? 0 : zn_random(seed, 4) % (strlen(row->text) - at);
        zn_buffer text = {0};
        zn_buffer_printf(&text, "%.*s%.*s%s", (int)at, row->text, (int)(zn_random(seed, 5) % 24),
                         other + from, row->text + at + gap);
        check_endings(row, zn_buffer_str(&text), 1 + zn_random(seed, 6) % 5);
        zn_buffer_free(&text);
    }
}

/* A model in a loop, until its limit. To read on from each opener, or a header again at each token,
 * would take many minutes. */
static void test_loops(void **state) {
    (void)state;
    static const struct {
        const char *source, *markup, *kind, *start, *repeated;
    } loops[] = {
        {HERMES, "<think>", "«r»", "", F("{}")},
        {GEMMA, "<|channel>thought", "«r»", "", "<|tool_call>call:f{s:" Q "a"},
        {TAGS, "", "«t»", "x `", "<function=f>\n<parameter=s"},
        {HARMONY, "<|channel|>", "«t»", "", "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"},
    };
    for (size_t i = 0; i < ZN_COUNT(loops); i++) {
        zn_buffer text = {0}, want = {0};
        zn_buffer_printf(&text, "%s%s", loops[i].markup, loops[i].start);
        zn_buffer_printf(&want, "%s%s", loops[i].kind, loops[i].start);
        for (int k = 0; k < 30000; k++) {
            zn_buffer_puts(&text, loops[i].repeated);
            zn_buffer_puts(&want, loops[i].repeated);
        }
        zn_buffer got = split(loops[i].source, zn_buffer_str(&text), 4, 4, ZN_CUT_OFF);
        if (!zn_str_equal(zn_buffer_str(&got), zn_buffer_str(&want)))
            fail_msg("%s gave %.200s", loops[i].repeated, got.data);
        zn_buffer_free(&got);
        zn_buffer_free(&text);
        zn_buffer_free(&want);
    }
}

int main(void) {
    json_t *schema = json_loads(schema_text, 0, NULL);
    tools[0].parameters = schema;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_division_gives_the_same_parts), cmocka_unit_test(test_any_length),
        cmocka_unit_test(test_mangled_texts), cmocka_unit_test(test_loops)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    json_decref(schema);
    return failed;
}
