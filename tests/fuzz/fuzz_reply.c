/* The input is a byte for the format, a byte of options, and what a model wrote. Its parts must be
 * the same however it is divided, and each closed call's arguments a JSON object. */
#include "chat/reply/splitter.h"
#include "support.h"

enum { START_BITS = 3, CUT_OFF = 4, ONE_CALL = 8, HAS_STOPS = 16, WANTS_JSON = 32, NO_TOOLS = 64 };

typedef struct {
    zn_buffer parts; /* each after a byte that UTF-8 lacks, which tells its kind */
    zn_buffer arguments;
    int last;
    uint32_t n_calls;
} record;

static void check_arguments(record *r) {
    json_error_t error;
    json_t *parsed = json_loadb(zn_buffer_str(&r->arguments).data, r->arguments.size,
                                JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    /* These two are JSON, though not for jansson. */
    REQUIRE(json_is_object(parsed) ||
            (!parsed && (json_error_code(&error) == json_error_numeric_overflow ||
                         json_error_code(&error) == json_error_null_byte_in_key)));
    json_decref(parsed);
    zn_buffer_truncate(&r->arguments, 0);
}

static void take_part(void *user, zn_part part, const char *text, size_t size) {
    record *r = user;
    REQUIRE(size > 0 && fuzz_is_utf8((zn_str){text, size}));
    REQUIRE(part != ZN_PART_ARGUMENTS || r->last == ZN_PART_CALL || r->last == ZN_PART_ARGUMENTS);
    if (part == ZN_PART_CALL && r->n_calls++ > 0) check_arguments(r);
    if (part == ZN_PART_ARGUMENTS) zn_buffer_append(&r->arguments, text, size);
    if (part == ZN_PART_CALL || (int)part != r->last)
        zn_buffer_putc(&r->parts, (char)(0xF8 + part));
    zn_buffer_append(&r->parts, text, size);
    r->last = part;
}

static zn_reply_options options_for(uint8_t flags) {
    static const char *const stops[] = {"STOP", "\n\né", "<tool_x"};
    static zn_tool tools[] = {{.name = "f"}, {.name = "g.h"}};
    if (!tools[0].parameters) tools[0].parameters = json_load_file(fuzz_path("f.json"), 0, NULL);
    REQUIRE(tools[0].parameters);
    return (zn_reply_options){.stops = stops,
                              .n_stops = flags & HAS_STOPS ? ZN_COUNT(stops) : 0,
                              .tools = tools,
                              .n_tools = flags & NO_TOOLS ? 0 : ZN_COUNT(tools),
                              .one_call = flags & ONE_CALL,
                              .constrained = flags & WANTS_JSON};
}

static zn_buffer split(zn_str sign, uint8_t flags, zn_str text, uint32_t longest_chunk) {
    record r = {.last = -1};
    const zn_reply_options options = options_for(flags);
    zn_splitter s;
    zn_splitter_init(&s, zn_markup_of(sign), zn_call_format_of(sign), flags & START_BITS,
                     (zn_listener){&options, take_part, .user = &r});
    uint64_t state = text.size;
    for (size_t at = 0, size; at < text.size && !s.is_over; at += size) {
        size = 1 + fuzz_draw(&state, longest_chunk);
        if (size > text.size - at) size = text.size - at;
        zn_splitter_push(&s, (zn_str){text.data + at, size});
    }
    zn_splitter_finish(&s, flags & CUT_OFF ? ZN_CUT_OFF : ZN_TURN_OVER);
    REQUIRE(!s.out_of_memory && s.n_calls == r.n_calls && (!s.cut_in_call || flags & CUT_OFF));
    if (r.n_calls > 0 && !s.cut_in_call) check_arguments(&r);
    zn_buffer_printf(&r.parts, "\xff%s %d", s.stop ? s.stop : "", s.cut_in_call);
    zn_splitter_free(&s);
    zn_buffer_free(&r.arguments);
    return r.parts;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const signs[] = {"<tool_call>",
                                        "<parameter=",
                                        "<|channel><|tool_call>",
                                        "ipython",
                                        "<|channel|><|call|>",
                                        "<arg_key>",
                                        "<minimax:tool_call>",
                                        "<|tool_call_start|>",
                                        "to=self<|message|><atem:function_calls>",
                                        "<|content_thinking|><|content_invoke_tool_json|>",
                                        "[THINK][ARGS]",
                                        "[TOOL_CALLS]",
                                        "<TOOLCALL>",
                                        "</arg_key>\n",
                                        "<tool_calls>",
                                        "<|tool_call|>",
                                        "<|function_call|>",
                                        "[CALL_ID]"};
    if (size < 2) return 0;
    const zn_str sign = zn_str_of(signs[data[0] % ZN_COUNT(signs)]);
    const zn_str text = {(const char *)data + 2, size - 2};
    zn_buffer whole = split(sign, data[1], text, INT32_MAX);
    for (uint32_t longest = 1; longest < 20; longest += 11) {
        zn_buffer divided = split(sign, data[1], text, longest);
        bool same = zn_str_equal(zn_buffer_str(&whole), zn_buffer_str(&divided));
        if (!same) fprintf(stderr, "whole:   %s\ndivided: %s\n", whole.data, divided.data);
        REQUIRE(same);
        zn_buffer_free(&divided);
    }
    zn_buffer_free(&whole);
    return 0;
}
