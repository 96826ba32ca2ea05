/* The streaming tool-call parser, as a state machine over a call's name and arguments. */
#include "chat/reply/call.h"
#include "zinc_json.h"

#include <jansson.h>
#include <stdlib.h>

#define NOT_IN_NAMES " \t\r\n\"\\<>{}[]"

enum { MAX_TRAILER = 128 };

bool zn_is_tool_name(const char *name) {
    size_t size = strlen(name);
    for (size_t i = 0; i < size; i++)
        if ((uint8_t)name[i] < ' ') return false;
    return size > 0 && size <= ZN_MAX_NAME && strcspn(name, NOT_IN_NAMES) == size;
}

const zn_tool *zn_find_tool(const zn_reply_options *options, zn_str name) {
    for (size_t i = 0; i < options->n_tools; i++)
        if (zn_str_is(name, options->tools[i].name)) return &options->tools[i];
    return NULL;
}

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
    *call = (zn_call){.format = format, .listener = listener, .silent = silent};
}

static void give(const zn_call *call, zn_part part, const char *text, size_t size) {
    if (!call->silent && size > 0) call->listener->on_part(call->listener->user, part, text, size);
}

/* ---- The name ---- */

/* Returns false if the name cannot be a call's. */
static bool set_name(zn_call *call, zn_str name) {
    if (name.size == 0 || name.size > ZN_MAX_NAME) return false;
    call->tool = zn_find_tool(call->listener->options, name);
    if (!call->tool && call->format->place == ZN_CALL_AS_REPLY) return false;
    memcpy(call->name, name.data, name.size);
    call->name[name.size] = '\0';
    return true;
}

static void turn_to_arguments(const zn_call *call, zn_ahead rest) {
    const zn_listener *l = call->listener;
    if (call->tool && l->on_turn && !call->silent)
        l->on_turn(l->user, ZN_TURNS_TO_ARGUMENTS, call->tool - l->options->tools,
                   (zn_str){rest.data, rest.size});
}

static void announce(zn_call *call, zn_call_state state) {
    call->announced = true;
    call->state = state;
    zn_buffer_truncate(&call->json, 0);
    give(call, ZN_PART_CALL, call->name, strlen(call->name));
}

void zn_call_take_name(zn_call *call, zn_str name, zn_ahead rest) {
    set_name(call, name);
    call->scanner.gemma = call->format->syntax == ZN_SYNTAX_GEMMA;
    bool has_tags = call->format->syntax == ZN_SYNTAX_PARAMETERS;
    announce(call, has_tags ? ZN_CALL_AT_PARAMETER : ZN_CALL_AT_OBJECT);
    if (has_tags) zn_buffer_putc(&call->json, '{');
    turn_to_arguments(call, rest);
}

static size_t read_start(zn_call *call, zn_ahead text) {
    const zn_call_format *format = call->format;
    size_t at = zn_past_space(text, 0);
    if (at > 0) return at;
    if (*text.data == '[' && format->closer && *format->closer == ']') return 1;
    if (*text.data == '{') {
        call->state = ZN_CALL_IN_ENVELOPE;
        return 0;
    }
    zn_verdict_so_far seen = zn_look(text, 0, format->name_prefix);
    if (seen != ZN_YES) return seen == ZN_MAYBE ? ZN_WAITS : ZN_BREAKS;
    at = strlen(format->name_prefix);
    zn_str name = {text.data + at, strcspn(text.data + at, NOT_IN_NAMES)};
    if (name.size > ZN_MAX_NAME) return ZN_BREAKS;
    at += name.size;
    seen = zn_look(text, at, format->name_suffix);
    if (seen == ZN_MAYBE) return ZN_WAITS;
    if (seen == ZN_NO || name.size == 0) return ZN_BREAKS;
    if (*format->name_suffix != '{') at += strlen(format->name_suffix);
    zn_call_take_name(call, name, zn_from(text, at));
    return at;
}

/* ---- An envelope ---- */

static json_t *parse(zn_str text, size_t flags) {
    return zn_json_parsed(text.data, text.size, JSON_ALLOW_NUL | flags);
}

static bool set_name_from(zn_call *call, const json_t *envelope) {
    const json_t *name = json_object_get(envelope, "name");
    const json_t *type = json_object_get(envelope, "type");
    if (type && !(json_is_string(type) && strcmp(json_string_value(type), "function") == 0))
        return false;
    return json_is_string(name) && zn_is_tool_name(json_string_value(name)) &&
           set_name(call, zn_str_of(json_string_value(name)));
}

static bool key_is(const zn_call *call, const char *key) {
    const zn_scanner *s = &call->scanner;
    return s->key_end <= call->json.size &&
           zn_str_is((zn_str){call->json.data + s->key_start, s->key_end - s->key_start}, key);
}

static bool key_is_arguments(const zn_call *call) {
    return key_is(call, "arguments") || key_is(call, "parameters");
}

/* The arguments are next, so they can stream if the name came before them. */
static bool look_for_name(zn_call *call, zn_ahead rest) {
    size_t size = call->json.size;
    call->tried_name = true;
    zn_buffer_puts(&call->json, "0}");
    json_t *envelope = parse(zn_buffer_str(&call->json), JSON_REJECT_DUPLICATES);
    zn_buffer_truncate(&call->json, size);
    bool usable = !json_object_get(envelope, "name") || set_name_from(call, envelope);
    json_decref(envelope);
    turn_to_arguments(call, rest);
    return usable;
}

/* Reads an envelope that could not stream: its name came last, or its arguments are a string or
 * absent. */
static bool read_whole_envelope(zn_call *call) {
    json_t *envelope = parse(zn_buffer_str(&call->json), JSON_REJECT_DUPLICATES);
    const json_t *given = json_object_get(envelope, "arguments");
    if (!given) given = json_object_get(envelope, "parameters");
    size_t n_known = 1 + (given != NULL) + (json_object_get(envelope, "type") != NULL) +
                     (json_object_get(envelope, "id") != NULL);
    json_t *arguments =
        json_is_string(given)
            ? parse((zn_str){json_string_value(given), json_string_length(given)}, 0)
        : given && !json_is_null(given) ? json_incref((json_t *)given)
                                        : json_object();
    bool is_call = json_is_object(arguments) && json_object_size(envelope) == n_known &&
                   set_name_from(call, envelope);
    if (is_call) {
        char *text = zn_json_dumped(arguments, 0);
        announce(call, ZN_CALL_AT_CLOSER);
        zn_buffer_puts(&call->json, text ? text : "");
        call->json.failed |= !text;
        call->is_whole = true;
        free(text);
    }
    json_decref(arguments);
    json_decref(envelope);
    return is_call;
}

static size_t read_envelope(zn_call *call, zn_ahead text) {
    zn_scanner *s = &call->scanner;
    if (*call->name && s->depth == 1 && s->state == ZN_AT_VALUE && *text.data == '{' &&
        key_is_arguments(call)) {
        call->base = 1;
        announce(call, ZN_CALL_IN_OBJECT);
        return 0;
    }
    bool at_colon = s->depth == 1 && s->state == ZN_AT_COLON && *text.data == ':';
    size_t size = zn_scanner_step(s, text, &call->json);
    if (size >= ZN_BREAKS) return size;
    if (zn_scanner_is_after(s, 0)) return read_whole_envelope(call) ? size : ZN_BREAKS;
    if (!at_colon) return size;
    if (key_is_arguments(call))
        return call->tried_name || look_for_name(call, zn_from(text, size)) ? size : ZN_BREAKS;
    return key_is(call, "name") || key_is(call, "type") || key_is(call, "id") ? size : ZN_BREAKS;
}

/* Members such as Mistral's "id" may follow the arguments. Any others are returned as text. */
static size_t read_envelope_end(zn_call *call, zn_ahead text) {
    size_t at = zn_past_space(text, 0), end = strcspn(text.data, "}");
    zn_verdict_so_far seen = zn_look(text, at, "}");
    if (text.data[at] == ',' && end <= MAX_TRAILER) {
        at = zn_past_space(text, at + 1);
        seen = zn_either(zn_look(text, at, "\"id\""), zn_look(text, at, "\"type\""));
        if (seen == ZN_YES) seen = zn_look(text, end, "}");
    }
    if (seen == ZN_MAYBE) return ZN_WAITS;
    call->state = ZN_CALL_AT_CLOSER;
    return seen == ZN_YES ? end + 1 : 0;
}

/* ---- The arguments ---- */

/* Tells whether the model has left the call. */
static zn_verdict_so_far leaves(const zn_call *call, zn_ahead text) {
    if (text.size == 0) return text.ending == ZN_TURN_OVER ? ZN_YES : ZN_MAYBE;
    return zn_look(text, 0, call->format->closer);
}

static void close_arguments(zn_call *call, const char *last) {
    zn_buffer_puts(&call->json, last);
    call->is_whole = true;
    call->state = call->base ? ZN_CALL_AFTER_OBJECT : ZN_CALL_AT_CLOSER;
}

static size_t read_object_start(zn_call *call, zn_ahead text) {
    size_t at = zn_past_space(text, 0);
    if (at > 0) return at;
    zn_verdict_so_far seen = leaves(call, text);
    if (seen == ZN_MAYBE) return ZN_WAITS;
    if (seen == ZN_NO && *text.data != '{') return ZN_BREAKS;
    call->state = ZN_CALL_IN_OBJECT;
    if (seen == ZN_YES) close_arguments(call, "{}");
    return 0;
}

static size_t read_object(zn_call *call, zn_ahead text) {
    zn_scanner *s = &call->scanner;
    /* After a whole argument, a missing brace leaves no doubt. */
    zn_verdict_so_far seen = zn_scanner_is_after(s, call->base + 1) ? leaves(call, text) : ZN_NO;
    if (seen == ZN_YES) {
        close_arguments(call, "}");
        return 0;
    }
    if (seen == ZN_MAYBE || text.size == 0) return ZN_WAITS;
    size_t size = zn_scanner_step(s, text, &call->json);
    if (zn_scanner_is_after(s, call->base)) close_arguments(call, "");
    return size;
}

static size_t read_closer(zn_call *call, zn_ahead text) {
    const char *closer = call->format->closer;
    size_t at = strspn(text.data, " \t\r\n}");
    zn_verdict_so_far seen = closer ? zn_glimpse(text, at, closer) : ZN_NO;
    if (seen == ZN_MAYBE && text.ending == ZN_MORE_TO_COME) return ZN_WAITS;
    call->state = ZN_CALL_DONE;
    call->has_closer = seen == ZN_YES;
    call->has_next = closer && *closer == ']' && text.data[at] == ',';
    if (call->has_next) return at + 1;
    if (seen == ZN_NO) return 0;
    return seen == ZN_YES ? at + strlen(closer) : text.size;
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
    json_t *sent = parse(zn_buffer_str(json), JSON_DECODE_INT_AS_REAL), *value;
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
        close_arguments(call, "\"}");
        return 0;
    }
    size_t size = 1 + strcspn(text.data + 1, "<");
    zn_json_escape((zn_str){text.data, size}, &call->json);
    return size;
}

/* ---- Reading ---- */

static size_t step(zn_call *call, zn_ahead text) {
    switch (call->state) {
    case ZN_CALL_AT_START: return text.size ? read_start(call, text) : ZN_WAITS;
    case ZN_CALL_IN_ENVELOPE: return text.size ? read_envelope(call, text) : ZN_WAITS;
    case ZN_CALL_AT_OBJECT: return read_object_start(call, text);
    case ZN_CALL_IN_OBJECT: return read_object(call, text);
    case ZN_CALL_AFTER_OBJECT: return read_envelope_end(call, text);
    case ZN_CALL_AT_CLOSER: return read_closer(call, text);
    case ZN_CALL_IN_RAW: return read_raw(call, text);
    default: return zn_parameters_step(call, text);
    }
}

/* A call that a limit cut off stays open: closed, it would write half a file. */
static size_t cut_off(zn_call *call, zn_ahead rest) {
    if (call->state == ZN_CALL_IN_VALUE) zn_parameters_cut(call, rest);
    call->state = ZN_CALL_DONE;
    return rest.size;
}

size_t zn_call_read(zn_call *call, zn_ahead text) {
    size_t taken = 0;
    while (call->state < ZN_CALL_DONE) {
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
