/* A lenient streaming JSON parser, which repairs a tool call's arguments as they arrive. */
#include "chat/reply/scanner.h"

#include <ctype.h>
#include <stdlib.h>

#include "grammar/grammar.h"
#include "zinc_error.h"

#define DIGITS "0123456789"
#define QUOTE_SIZE (sizeof ZN_GEMMA_QUOTE - 1)

enum { ESCAPE_SIZE = 6, MAX_KEY = 256 };

void zn_json_escape(zn_str text, zn_buffer *out) {
    static const char plain[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    for (const char *c = text.data; c < text.data + text.size; c++) {
        const char *known = *c ? strchr(plain, *c) : NULL;
        if (known)
            zn_buffer_printf(out, "\\%c", letters[known - plain]);
        else if ((uint8_t)*c < ' ')
            zn_buffer_printf(out, "\\u%04x", *c);
        else
            zn_buffer_putc(out, *c);
    }
}

static size_t copy(zn_ahead text, size_t size, zn_buffer *out) {
    zn_buffer_append(out, text.data, size);
    return size;
}

static size_t escape(zn_ahead text, size_t size, zn_buffer *out) {
    zn_json_escape((zn_str){text.data, size}, out);
    return size;
}

/* ---- Strings ---- */

static size_t open_string(zn_scanner *s, bool raw, zn_buffer *out) {
    zn_buffer_putc(out, '"');
    s->in_key = s->state == ZN_AT_KEY;
    if (s->in_key) s->key_start = out->size;
    s->state = raw ? ZN_IN_RAW_STRING : ZN_IN_STRING;
    return raw ? QUOTE_SIZE : 1;
}

static void close_string(zn_scanner *s, zn_buffer *out) {
    if (s->in_key) s->key_end = out->size;
    zn_buffer_putc(out, '"');
    s->state = s->in_key ? ZN_AT_COLON : ZN_AFTER_VALUE;
}

static zn_verdict_so_far unit_at(zn_ahead text, size_t at, unsigned *unit) {
    zn_verdict_so_far seen = zn_glimpse(text, at, "\\u");
    if (seen != ZN_YES) return seen;
    char digits[5] = "";
    for (size_t i = 0; i < 4; i++) {
        if (at + 2 + i == text.size) return ZN_MAYBE;
        digits[i] = text.data[at + 2 + i];
        if (!isxdigit((uint8_t)digits[i])) return ZN_NO;
    }
    *unit = strtoul(digits, NULL, 16);
    return ZN_YES;
}

/* Some parsers refuse half a surrogate pair, so it becomes U+FFFD. */
static size_t read_escape(zn_ahead text, zn_buffer *out) {
    if (text.data[1] && strchr("\"\\/bfnrt", text.data[1])) return copy(text, 2, out);
    unsigned first = 0, second = 0;
    zn_verdict_so_far seen = unit_at(text, 0, &first);
    if (seen == ZN_NO) return escape(text, 1, out);
    if (seen == ZN_YES && first >> 10 == 0x36) seen = unit_at(text, ESCAPE_SIZE, &second);
    if (seen == ZN_MAYBE) return text.ending == ZN_CUT_OFF ? copy(text, text.size, out) : ZN_WAITS;
    if (second >> 10 == 0x37) return copy(text, 2 * (size_t)ESCAPE_SIZE, out);
    if (first >> 11 != 0x1b) return copy(text, ESCAPE_SIZE, out);
    zn_buffer_puts(out, "\\ufffd");
    return ESCAPE_SIZE;
}

static size_t read_string(zn_scanner *s, zn_ahead text, zn_buffer *out) {
    if (*text.data == '\\') return read_escape(text, out);
    if (*text.data != '"') return escape(text, 1 + strcspn(text.data + 1, "\"\\"), out);
    close_string(s, out);
    return 1;
}

/* Gemma's strings have no escapes, so a quote ends one only where the string can end. */
static size_t read_raw_string(zn_scanner *s, zn_ahead text, zn_buffer *out) {
    zn_verdict_so_far seen = zn_glimpse(text, 0, ZN_GEMMA_QUOTE);
    if (seen == ZN_YES) {
        size_t next = zn_past_space(text, QUOTE_SIZE);
        if (next == text.size)
            seen = text.ending == ZN_MORE_TO_COME ? ZN_MAYBE : ZN_YES;
        else if (!strchr(s->in_key ? ":" : ",]}", text.data[next]))
            seen = zn_look(text, next, "<tool_call|>");
        if (seen == ZN_MAYBE && text.ending == ZN_CUT_OFF) seen = ZN_YES;
    }
    if (seen == ZN_MAYBE && text.ending == ZN_MORE_TO_COME) return ZN_WAITS;
    if (seen != ZN_YES) return escape(text, 1 + strcspn(text.data + 1, "<"), out);
    close_string(s, out);
    return QUOTE_SIZE;
}

static size_t read_bare_key(zn_scanner *s, zn_ahead text, zn_buffer *out) {
    size_t size = strcspn(text.data, ":,{}[]<\n");
    if (size == 0 || size > MAX_KEY) return ZN_BREAKS;
    if (size == text.size && text.ending != ZN_CUT_OFF) return ZN_WAITS;
    if (size < text.size && text.data[size] != ':') return ZN_BREAKS;
    open_string(s, false, out);
    escape(text, size, out);
    if (size < text.size) close_string(s, out);
    return size;
}

/* ---- Words ---- */

/* Returns the size of the longest beginning of a number, and whether that is a whole one. */
static size_t measure_number(const char *text, bool *whole) {
    const char *at = text + (*text == '-');
    size_t digits = *at == '0' ? 1 : strspn(at, DIGITS);
    at += digits;
    if (digits && *at == '.') {
        digits = strspn(++at, DIGITS);
        at += digits;
    }
    if (digits && (*at == 'e' || *at == 'E')) {
        at += 1 + (at[1] == '+' || at[1] == '-');
        digits = strspn(at, DIGITS);
        at += digits;
    }
    *whole = digits > 0;
    return at - text;
}

static size_t read_word(zn_scanner *s, zn_ahead text, zn_buffer *out) {
    static const char *const words[][2] = {{"true", "true"}, {"false", "false"}, {"null", "null"},
                                           {"True", "true"}, {"False", "false"}, {"None", "null"}};
    bool whole;
    size_t size = measure_number(text.data, &whole);
    const char *spelling = text.data;
    for (size_t i = 0; i < ZN_COUNT(words); i++) {
        zn_verdict_so_far seen = zn_glimpse(text, 0, words[i][0]);
        if (seen == ZN_NO) continue;
        whole = seen == ZN_YES;
        size = whole ? strlen(words[i][0]) : text.size;
        spelling = words[i][1];
    }
    if (size == text.size && text.ending == ZN_MORE_TO_COME) return ZN_WAITS;
    if (!whole && (size < text.size || text.ending != ZN_CUT_OFF)) return ZN_BREAKS;
    zn_buffer_append(out, spelling, size);
    s->state = ZN_AFTER_VALUE;
    return size;
}

/* ---- Structure ---- */

static bool closes(const zn_scanner *s, char byte) {
    return s->depth > 0 && byte == s->closers[s->depth - 1];
}

static void expect_member(zn_scanner *s) {
    s->state = closes(s, '}') ? ZN_AT_KEY : ZN_AT_VALUE;
}

static size_t read_comma(zn_scanner *s, zn_ahead text, zn_buffer *out) {
    size_t next = zn_past_space(text, 1);
    if (next == text.size && text.ending != ZN_CUT_OFF) return ZN_WAITS;
    if (closes(s, text.data[next])) return 1;
    expect_member(s);
    return copy(text, 1, out);
}

static size_t read_item(zn_scanner *s, zn_ahead text, zn_buffer *out) {
    char byte = *text.data;
    zn_verdict_so_far quote = s->gemma ? zn_look(text, 0, ZN_GEMMA_QUOTE) : ZN_NO;
    if (quote == ZN_MAYBE) return ZN_WAITS;
    if (quote == ZN_YES || byte == '"') return open_string(s, quote == ZN_YES, out);
    if (s->state == ZN_AT_KEY) return s->gemma ? read_bare_key(s, text, out) : ZN_BREAKS;
    if (byte != '{' && byte != '[') return read_word(s, text, out);
    if (s->depth == ZN_MAX_VALUE_DEPTH) return ZN_BREAKS;
    s->closers[s->depth++] = byte == '{' ? '}' : ']';
    expect_member(s);
    return copy(text, 1, out);
}

size_t zn_scanner_step(zn_scanner *s, zn_ahead text, zn_buffer *out) {
    if (s->state == ZN_IN_STRING) return read_string(s, text, out);
    if (s->state == ZN_IN_RAW_STRING) return read_raw_string(s, text, out);
    size_t size = zn_past_space(text, 0);
    if (size > 0) return copy(text, size, out);
    char byte = *text.data;
    if ((s->just_opened || s->state == ZN_AFTER_VALUE) && closes(s, byte)) {
        s->depth--;
        s->state = ZN_AFTER_VALUE;
        s->just_opened = false;
        return copy(text, 1, out);
    }
    if (s->state == ZN_AFTER_VALUE)
        return byte == ',' && s->depth > 0 ? read_comma(s, text, out) : ZN_BREAKS;
    if (s->state == ZN_AT_COLON) {
        if (byte != ':') return ZN_BREAKS;
        s->state = ZN_AT_VALUE;
        return copy(text, 1, out);
    }
    uint32_t depth = s->depth;
    size = read_item(s, text, out);
    if (size < ZN_BREAKS) s->just_opened = s->depth > depth;
    return size;
}

bool zn_scanner_is_after(const zn_scanner *s, uint32_t depth) {
    return s->state == ZN_AFTER_VALUE && s->depth == depth;
}

void zn_scanner_close(zn_scanner *s, uint32_t depth, zn_buffer *out) {
    if (s->state == ZN_IN_STRING || s->state == ZN_IN_RAW_STRING) close_string(s, out);
    if (s->state == ZN_AT_KEY && !s->just_opened) zn_buffer_puts(out, "\"\":null");
    if (s->state == ZN_AT_COLON) zn_buffer_puts(out, ":null");
    if (s->state == ZN_AT_VALUE && !s->just_opened) zn_buffer_puts(out, "null");
    for (; s->depth > depth; s->just_opened = false) zn_buffer_putc(out, s->closers[--s->depth]);
    s->state = ZN_AFTER_VALUE;
}
