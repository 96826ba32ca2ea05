/* The streaming tool-call parser, as a state machine over a call's name and arguments. */
#include "chat/reply/call.h"
#include "zinc_json.h"

#include <stdio.h>

enum { MAX_GAP = 64 }; /* between two envelopes */

void zn_call_free(zn_call *call) {
    zn_buffer_free(&call->json);
    zn_buffer_free(&call->raw);
    zn_buffer_free(&call->parameter.key);
    zn_buffer_free(&call->parameter.text);
}

bool zn_call_out_of_memory(const zn_call *call) {
    return call->json.failed || call->raw.failed || call->parameter.key.failed ||
           call->parameter.text.failed;
}

void zn_call_begin(zn_call *call, const zn_call_format *format, const zn_listener *listener,
                   bool silent) {
    zn_call_free(call);
    *call = (zn_call){.format = format,
                      .listener = listener,
                      .silent = silent,
                      .unmarked = format->place == ZN_CALL_AS_REPLY};
}

void zn_call_begin_next(zn_call *call) {
    bool unmarked = call->unmarked, wrapped = call->wrapped;
    zn_call_begin(call, call->format, call->listener, call->silent);
    call->unmarked = unmarked;
    call->wrapped = wrapped;
}

static void give(const zn_call *call, zn_part part, const char *text, size_t size) {
    if (!call->silent && size > 0) call->listener->on_part(call->listener->user, part, text, size);
}

/* ---- The name ---- */

void zn_call_turn_to_arguments(zn_call *call, zn_ahead rest) {
    const zn_listener *l = call->listener;
    if (!call->tool || !l->on_turn) return;
    bool is_guided =
        !call->silent && l->on_turn(l->user, ZN_TURNS_TO_ARGUMENTS, call->tool - l->options->tools,
                                    (zn_str){rest.data, rest.size});
    call->unguided = call->tool->strict && !is_guided;
    call->scanner.exact = call->tool->strict && is_guided;
}

void zn_call_announce(zn_call *call, zn_call_state state) {
    if (call->tool) snprintf(call->name, sizeof call->name, "%s", call->tool->name);
    call->announced = true;
    call->state = state;
    zn_buffer_truncate(&call->json, 0);
    give(call, ZN_PART_CALL, call->name, strlen(call->name));
}

void zn_call_take_name(zn_call *call, zn_str name, zn_ahead rest) {
    call->tool = zn_find_tool(call->listener->options, name);
    snprintf(call->name, sizeof call->name, "%.*s", (int)name.size, name.data);
    call->scanner.gemma = call->format->syntax == ZN_SYNTAX_GEMMA;
    call->scanner.python = call->format->syntax == ZN_SYNTAX_PYTHON;
    zn_call_announce(call, call->tags ? ZN_CALL_AT_PARAMETER : ZN_CALL_AT_OBJECT);
    if (call->tags) zn_buffer_putc(&call->json, '{');
    zn_call_turn_to_arguments(call, rest);
}

/* ---- The arguments ---- */

/* Tells whether the model has left the call. */
static zn_verdict_so_far leaves(const zn_call *call, zn_ahead text) {
    if (text.size == 0) return text.ending == ZN_TURN_OVER ? ZN_YES : ZN_MAYBE;
    return zn_look(text, 0, call->format->closer);
}

bool zn_call_close_arguments(zn_call *call, const char *last) {
    const zn_listener *l = call->listener;
    zn_buffer_puts(&call->json, last);
    if (call->unguided && !call->withdrawn && l->admits && !call->json.failed &&
        !l->admits(l->user, call->tool, zn_buffer_str(&call->json))) {
        zn_buffer_truncate(&call->json, call->json.size - 1);
        return false;
    }
    call->is_whole = true;
    call->state = call->base ? ZN_CALL_AFTER_OBJECT : ZN_CALL_AT_CLOSER;
    return true;
}

static size_t read_object_start(zn_call *call, zn_ahead text) {
    size_t at = zn_past_space(text, 0);
    if (at > 0) return at;
    zn_verdict_so_far seen = leaves(call, text);
    if (seen == ZN_MAYBE) return ZN_WAITS;
    if (seen == ZN_NO && *text.data != '{' &&
        (*text.data != '(' || !zn_scanner_takes_parentheses(&call->scanner)))
        return ZN_BREAKS;
    if (seen == ZN_NO) {
        call->state = ZN_CALL_IN_OBJECT;
        return 0;
    }
    call->state = ZN_CALL_AT_PARAMETER;
    return zn_call_close_arguments(call, "{}") ? 0 : ZN_BREAKS;
}

static size_t read_object(zn_call *call, zn_ahead text) {
    zn_scanner *s = &call->scanner;
    /* After a whole argument, a missing brace leaves no doubt. */
    zn_verdict_so_far seen = zn_scanner_is_after(s, call->base + 1) ? leaves(call, text) : ZN_NO;
    if (seen == ZN_YES) return zn_call_close_arguments(call, "}") ? 0 : ZN_BREAKS;
    if (seen == ZN_MAYBE || text.size == 0) return ZN_WAITS;
    size_t size = zn_scanner_step(s, text, &call->json);
    return !zn_scanner_is_after(s, call->base) || zn_call_close_arguments(call, "") ? size
                                                                                    : ZN_BREAKS;
}

/* Tells whether another call of the same list starts at `next`, after the gap that starts the text.
 */
static zn_verdict_so_far list_goes_on(const zn_call *call, zn_ahead text, size_t next) {
    const zn_tags *tags = call->tags;
    bool has_functions = tags && tags->function && call->format->syntax != ZN_SYNTAX_PARAMETERS &&
                         tags == zn_tags_of(call->format->syntax);
    bool has_names = call->scanner.python && !memchr(text.data, ']', next);
    if (next > MAX_GAP) return ZN_NO;
    if (call->has_envelope) return zn_glimpse(text, next, "{");
    if (has_functions) return zn_glimpse(text, next, tags->function);
    if (has_names && next == text.size) return ZN_MAYBE;
    return has_names && memchr(text.data, ',', next) && text.data[next] != '<' ? ZN_YES : ZN_NO;
}

/* Another call may follow in place of the closer. */
static size_t read_closer(zn_call *call, zn_ahead text) {
    const char *closer = call->format->closer;
    bool is_bracket = closer && *closer == ']';
    const char *layout = call->wrapped && !is_bracket ? " \t\r\n}]`" : " \t\r\n}";
    size_t at = strspn(text.data, call->scanner.python ? " \t\r\n,]" : layout);
    const char *end = call->tags && call->tags->function ? call->tags->function_end : NULL;
    zn_verdict_so_far seen = end ? zn_glimpse(text, at, end) : ZN_NO;
    if (seen == ZN_YES) return at + strlen(end);
    if (closer) seen = zn_either(seen, zn_glimpse(text, at, closer));
    size_t next = at + strspn(text.data + at, " \t\r\n,;");
    zn_verdict_so_far goes_on = list_goes_on(call, text, next);
    if (text.ending == ZN_MORE_TO_COME && (seen == ZN_MAYBE || goes_on == ZN_MAYBE))
        return ZN_WAITS;
    call->state = ZN_CALL_DONE;
    call->has_closer = seen == ZN_YES;
    call->has_next = goes_on == ZN_YES;
    if (call->has_next) return next;
    if (seen == ZN_NO) return 0;
    return closer && seen == ZN_YES ? at + strlen(closer) : text.size;
}

/* ---- Withdrawing ---- */

static void withdraw(zn_call *call) {
    zn_buffer *json = &call->json;
    if (call->state == ZN_CALL_AT_OBJECT) zn_buffer_putc(json, '{');
    if (call->state == ZN_CALL_IN_OBJECT) zn_scanner_close(&call->scanner, call->base + 1, json);
    if (call->state == ZN_CALL_AT_VALUE) zn_buffer_puts(json, "null");
    if (call->state == ZN_CALL_IN_VALUE && call->parameter.is_string) zn_buffer_putc(json, '"');
    if (call->state == ZN_CALL_IN_VALUE && !call->parameter.is_string)
        zn_scanner_close(&call->scanner, 0, json);
    size_t size = json->size, key_size;
    zn_buffer_putc(json, '}');
    json_t *value, *sent = zn_json_parsed(zn_buffer_str(json).data, json->size,
                                          JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL);
    zn_buffer_truncate(json, size);
    const char *key;
    json_object_keylen_foreach(sent, key, key_size, value) {
        zn_buffer_puts(json, ",\"");
        zn_json_escape((zn_str){key, key_size}, json);
        zn_buffer_puts(json, "\":null");
    }
    zn_buffer_puts(json, sent && json_object_size(sent) == 0 ? "\"_raw\":\"" : ",\"_raw\":\"");
    json_decref(sent);
    zn_json_escape(zn_buffer_str(&call->raw), json);
    call->withdrawn = true;
    call->state = ZN_CALL_IN_RAW;
}

static size_t read_raw(zn_call *call, zn_ahead text) {
    const char *closer = call->format->closer;
    bool is_tag = closer && *closer == '<';
    zn_verdict_so_far seen = is_tag || text.size == 0 ? leaves(call, text) : ZN_NO;
    if (seen == ZN_MAYBE && (text.size == 0 || text.ending != ZN_CUT_OFF)) return ZN_WAITS;
    if (seen == ZN_YES) {
        zn_call_close_arguments(call, "\"}");
        return 0;
    }
    size_t size = 1 + strcspn(text.data + 1, "<");
    zn_json_escape((zn_str){text.data, size}, &call->json);
    return size;
}

/* ---- Reading ---- */

static size_t step(zn_call *call, zn_ahead text) {
    switch (call->state) {
    case ZN_CALL_AT_START: return text.size ? zn_call_read_start(call, text) : ZN_WAITS;
    case ZN_CALL_IN_ENVELOPE: return text.size ? zn_envelope_step(call, text) : ZN_WAITS;
    case ZN_CALL_AT_OBJECT: return read_object_start(call, text);
    case ZN_CALL_IN_OBJECT: return read_object(call, text);
    case ZN_CALL_AFTER_OBJECT: return zn_envelope_read_end(call, text);
    case ZN_CALL_AT_CLOSER: return read_closer(call, text);
    case ZN_CALL_IN_RAW: return read_raw(call, text);
    default: return zn_parameters_step(call, text);
    }
}

/* A call that a limit cut off stays open: closed, it would write half a file. */
static size_t cut_off(zn_call *call, zn_ahead rest) {
    if (call->tags) zn_parameters_cut(call, rest);
    call->state = ZN_CALL_DONE;
    return rest.size;
}

size_t zn_call_read(zn_call *call, zn_ahead text) {
    size_t taken = 0;
    while (call->state < ZN_CALL_DONE && !(call->silent && call->withdrawn)) {
        zn_ahead rest = zn_from(text, taken);
        bool was_announced = call->announced;
        size_t size = step(call, rest);
        if (size == ZN_WAITS && text.ending == ZN_MORE_TO_COME) break;
        if (size < ZN_BREAKS) {
            if (was_announced) zn_buffer_append(&call->raw, rest.data, size);
            taken += size;
        } else if (!call->announced) {
            call->state = ZN_CALL_IS_NONE;
        } else if (size == ZN_WAITS && text.ending == ZN_CUT_OFF) {
            taken += cut_off(call, rest);
        } else {
            withdraw(call);
        }
    }
    if (call->announced) {
        size_t ready = zn_parameters_hold(call) ? call->parameter.start : call->json.size;
        if (ready > call->json.size || ready < call->n_sent) return taken; /* out of memory */
        give(call, ZN_PART_ARGUMENTS, zn_buffer_str(&call->json).data + call->n_sent,
             ready - call->n_sent);
        call->n_sent = ready;
    }
    return taken;
}
