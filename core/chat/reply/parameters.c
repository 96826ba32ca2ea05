/* The tool-call parser for Qwen's XML format, whose arguments are written as
 * <parameter=KEY>\nVALUE\n</parameter>. A value has no quotes and no escapes, so its type comes
 * from the tool's schema: it is read as JSON where the schema admits more than a string, and is a
 * string if that fails. */
#include "chat/reply/call.h"
#include "grammar/tool_schema.h"

#define OPEN_PARAMETER "<parameter="
#define CLOSE_PARAMETER "</parameter>"
#define CLOSE_FUNCTION "</function>"

/* A longer value streams before it is known to be JSON. If it is not, its key is repeated. */
enum { MAX_HELD = 256 };

bool zn_parameters_hold(const zn_call *call) {
    const zn_parameter *p = &call->parameter;
    return call->state == ZN_CALL_IN_VALUE && !p->is_string && p->text.size <= MAX_HELD;
}

static void write_key(zn_call *call) {
    zn_buffer_puts(&call->json, call->json.size > 1 ? ",\"" : "\"");
    zn_json_escape(zn_buffer_str(&call->parameter.key), &call->json);
    zn_buffer_puts(&call->json, "\":");
}

static void become_string(zn_call *call) {
    zn_parameter *p = &call->parameter;
    if (zn_parameters_hold(call)) {
        zn_buffer_truncate(&call->json, p->start);
    } else {
        zn_scanner_close(&call->scanner, 0, &call->json);
        write_key(call);
    }
    p->is_string = true;
    zn_buffer_putc(&call->json, '"');
    zn_json_escape(zn_buffer_str(&p->text), &call->json);
}

/* Returns the type of the JSON that starts so. */
static unsigned type_of(const char *text) {
    switch (*text) {
    case '{': return ZN_IS_OBJECT;
    case '[': return ZN_IS_ARRAY;
    case 'n':
    case 'N': return ZN_IS_NULL;
    case 't':
    case 'T':
    case 'f':
    case 'F': return ZN_IS_BOOLEAN;
    default: return *text && strchr("-0123456789", *text) ? ZN_IS_NUMBER : 0;
    }
}

/* Tells whether the value may still be JSON or, if it has ended, is. */
static bool scan(zn_call *call, zn_ending ending) {
    zn_parameter *p = &call->parameter;
    const zn_str value = zn_buffer_str(&p->text);
    bool may_be_string = p->types & ZN_IS_STRING;
    unsigned type = type_of(value.data) & p->types;
    if (may_be_string && (!type || (type == ZN_IS_INTEGER && strpbrk(value.data, ".eE"))))
        return false;
    while (p->n_scanned < value.size) {
        zn_ahead rest = {value.data + p->n_scanned, value.size - p->n_scanned, ending};
        if (may_be_string && zn_scanner_is_after(&call->scanner, 0)) return false;
        size_t size = zn_scanner_step(&call->scanner, rest, &call->json);
        if (size == ZN_BREAKS) return false;
        if (size == ZN_WAITS) break;
        p->n_scanned += size;
    }
    return ending != ZN_TURN_OVER ||
           (p->n_scanned == value.size && zn_scanner_is_after(&call->scanner, 0));
}

static void add_to_value(zn_call *call, zn_str more) {
    zn_parameter *p = &call->parameter;
    size_t i = 0;
    /* This goes a byte at a time, so that the value turns into a string at one place for any
     * tokens. */
    for (; i < more.size && !p->is_string; i++) {
        zn_buffer_putc(&p->text, more.data[i]);
        if (!scan(call, ZN_MORE_TO_COME)) become_string(call);
    }
    zn_json_escape((zn_str){more.data + i, more.size - i}, &call->json);
}

void zn_parameters_cut(zn_call *call, zn_ahead rest) {
    /* A whole closing tag is markup, and less may be anything. */
    if (zn_glimpse(rest, *rest.data == '\n', CLOSE_PARAMETER) != ZN_YES)
        add_to_value(call, (zn_str){rest.data, rest.size});
    if (!call->parameter.is_string && !scan(call, ZN_CUT_OFF)) become_string(call);
}

/* Tells whether nothing but these tags, either of which may be missing, is left of the turn. */
static zn_verdict_so_far only_closers(const zn_call *call, zn_ahead text, size_t at) {
    const char *const tags[] = {CLOSE_FUNCTION, call->format->closer};
    for (size_t i = 0; i < 2; i++) {
        at = zn_past_space(text, at);
        zn_verdict_so_far seen = zn_look(text, at, tags[i]);
        if (seen == ZN_MAYBE) return ZN_MAYBE;
        if (seen == ZN_YES) at += strlen(tags[i]);
    }
    if (zn_past_space(text, at) < text.size) return ZN_NO;
    return text.ending == ZN_TURN_OVER ? ZN_YES : ZN_MAYBE;
}

/* Tells whether the value ends here, and then where its closing tag does. */
static zn_verdict_so_far ends_here(const zn_call *call, zn_ahead text, size_t *end) {
    size_t at = *end = *text.data == '\n';
    zn_verdict_so_far seen = zn_look(text, at, CLOSE_PARAMETER);
    if (seen == ZN_MAYBE) return ZN_MAYBE;
    if (seen == ZN_NO) {
        seen = zn_look(text, at, CLOSE_FUNCTION);
        return seen == ZN_YES ? only_closers(call, text, at) : seen;
    }
    at = *end = zn_past_space(text, at + strlen(CLOSE_PARAMETER));
    seen = zn_either(zn_look(text, at, OPEN_PARAMETER), zn_look(text, at, CLOSE_FUNCTION));
    return zn_either(seen, only_closers(call, text, at));
}

static size_t read_value(zn_call *call, zn_ahead text) {
    if (text.size == 0) return ZN_WAITS;
    size_t size;
    zn_verdict_so_far seen = ends_here(call, text, &size);
    if (seen == ZN_MAYBE) return ZN_WAITS;
    if (seen == ZN_NO) {
        size = 1 + strcspn(text.data + 1, "<\n");
        add_to_value(call, (zn_str){text.data, size});
        return size;
    }
    if (!call->parameter.is_string && !scan(call, ZN_TURN_OVER)) become_string(call);
    if (call->parameter.is_string) zn_buffer_putc(&call->json, '"');
    call->state = ZN_CALL_AT_PARAMETER;
    return size;
}

static size_t read_value_start(zn_call *call, zn_ahead text) {
    if (text.size == 0) return ZN_WAITS;
    zn_parameter *p = &call->parameter;
    p->types =
        zn_schema_member_types(call->tool ? call->tool->parameters : NULL, zn_buffer_str(&p->key));
    p->is_string = false;
    p->n_scanned = 0;
    p->start = call->json.size;
    zn_buffer_truncate(&p->text, 0);
    call->scanner = (zn_scanner){0};
    call->state = ZN_CALL_IN_VALUE;
    return *text.data == '\n';
}

static size_t read_key(zn_call *call, zn_ahead text) {
    size_t at = strlen(OPEN_PARAMETER), size = strcspn(text.data + at, ">\n");
    if (size > ZN_MAX_NAME) return ZN_BREAKS;
    if (at + size == text.size) return ZN_WAITS;
    if (text.data[at + size] != '>') return ZN_BREAKS;
    zn_buffer_truncate(&call->parameter.key, 0);
    zn_buffer_append(&call->parameter.key, text.data + at, size);
    write_key(call);
    call->state = ZN_CALL_AT_VALUE;
    return at + size + 1;
}

static size_t read_between(zn_call *call, zn_ahead text) {
    size_t at = zn_past_space(text, 0);
    if (at > 0) return at;
    zn_verdict_so_far opens = zn_look(text, 0, OPEN_PARAMETER);
    if (opens == ZN_YES) return read_key(call, text);
    zn_verdict_so_far closes = zn_look(text, 0, CLOSE_FUNCTION);
    zn_verdict_so_far ends = zn_either(closes, zn_look(text, 0, call->format->closer));
    if (text.size == 0 && text.ending == ZN_TURN_OVER) ends = ZN_YES;
    if (ends != ZN_YES) return zn_either(opens, ends) == ZN_MAYBE ? ZN_WAITS : ZN_BREAKS;
    zn_buffer_putc(&call->json, '}');
    call->is_whole = true;
    call->state = ZN_CALL_AT_CLOSER;
    return closes == ZN_YES ? strlen(CLOSE_FUNCTION) : 0;
}

size_t zn_parameters_step(zn_call *call, zn_ahead text) {
    if (call->state == ZN_CALL_AT_PARAMETER) return read_between(call, text);
    return call->state == ZN_CALL_AT_VALUE ? read_value_start(call, text) : read_value(call, text);
}
