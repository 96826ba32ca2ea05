/* Prints Jinja's values (str, repr and tojson) byte for byte as Python does, since models were
 * trained on that. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "text/jinja/builtins.h"
#include "zinc_utf8.h"

enum { ESCAPE_SIZE = 16 };

/* Prints the fewest digits that read back as the same number. */
static void print_finite(jj_context *cx, jj_builder *out, double real) {
    char text[48];
    int decimals = -1;
    do snprintf(text, sizeof text, "%.*e", ++decimals, real);
    while (decimals < 16 && strtod(text, NULL) != real);
    jj_spend_steps(cx, 32 * (decimals + 1));
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
    jj_append_text(cx, out, text);
}

static void print_number(jj_context *cx, jj_builder *out, jj_value number, const char *nan,
                         const char *infinity) {
    if (number.kind == JJ_INT) {
        char text[24];
        snprintf(text, sizeof text, "%" PRId64, number.integer);
        jj_append_text(cx, out, text);
    } else if (isfinite(number.real)) {
        print_finite(cx, out, number.real);
    } else {
        if (number.real < 0) jj_append_text(cx, out, "-");
        jj_append_text(cx, out, isnan(number.real) ? nan : infinity);
    }
}

/* Both fill `escape` unless the character stands for itself. `option` is the quote in use, or
 * whether to keep to ASCII. */
typedef void (*escaper)(uint32_t code, int option, char escape[ESCAPE_SIZE]);

static bool short_escape(uint32_t code, const char *codes, const char *letters, char *escape) {
    const char *found = code && code < 0x80 ? strchr(codes, (int)code) : NULL;
    if (found) memcpy(escape, (char[]){'\\', letters[found - codes], '\0'}, 3);
    return found != NULL;
}

static void escape_repr(uint32_t code, int quote, char escape[ESCAPE_SIZE]) {
    if (short_escape(code, "\\\n\r\t", "\\nrt", escape)) return;
    if (code == (uint32_t)quote)
        snprintf(escape, ESCAPE_SIZE, "\\%c", quote);
    else if (code > 0xFFFF && code != ZN_UTF8_INVALID && !zn_unicode_is_printable(code))
        snprintf(escape, ESCAPE_SIZE, "\\U%08x", code);
    else if (code <= 0xFFFF && !zn_unicode_is_printable(code))
        snprintf(escape, ESCAPE_SIZE, code < 0x100 ? "\\x%02x" : "\\u%04x", code);
}

static void escape_json(uint32_t code, int ascii, char escape[ESCAPE_SIZE]) {
    if (code == ZN_UTF8_INVALID || short_escape(code, "\"\\\n\r\t\b\f", "\"\\nrtbf", escape))
        return;
    if (ascii && code > 0xFFFF)
        snprintf(escape, ESCAPE_SIZE, "\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10 & 0x3FF),
                 0xDC00 + (code & 0x3FF));
    else if (code < ' ' || (ascii && code >= 0x7F))
        snprintf(escape, ESCAPE_SIZE, "\\u%04x", code);
}

/* No style escapes these, and they are nearly all of a long text. */
static bool is_plain(char byte) {
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\'' && byte != '\\';
}

static void print_quoted(jj_context *cx, jj_builder *out, jj_string string, const char *quote,
                         escaper escape_of, int option) {
    jj_append_text(cx, out, quote);
    size_t written = 0;
    for (size_t at = 0, length; at < string.size && jj_ok(cx); at += length) {
        length = 1;
        if (is_plain(string.data[at])) continue;
        uint32_t code;
        length = jj_char_at(string, at, &code).size;
        char escape[ESCAPE_SIZE] = "";
        escape_of(code, option, escape);
        if (!*escape) continue;
        jj_append(cx, out, jj_substring(string, written, at));
        jj_append_as(cx, out, zn_str_of(escape), jj_mark_at(string, at));
        written = at + length;
    }
    jj_append(cx, out, jj_substring(string, written, string.size));
    jj_append_text(cx, out, quote);
}

static void print_items(jj_context *cx, jj_builder *out, jj_list list, const char *open,
                        const char *close) {
    if (!jj_enter(cx)) return;
    jj_append_text(cx, out, open);
    for (size_t i = 0; i < list.count && jj_ok(cx); i++) {
        if (i) jj_append_text(cx, out, *open == '{' && i % 2 ? ": " : ", ");
        jj_print_repr(cx, out, list.items[i]);
    }
    jj_append_text(cx, out, close);
    jj_leave(cx);
}

void jj_print_repr(jj_context *cx, jj_builder *out, jj_value value) {
    switch (value.kind) {
    case JJ_UNDEFINED: jj_append_text(cx, out, "Undefined"); break;
    case JJ_NONE: jj_append_text(cx, out, "None"); break;
    case JJ_BOOL: jj_append_text(cx, out, value.integer ? "True" : "False"); break;
    case JJ_INT:
    case JJ_FLOAT: print_number(cx, out, value, "nan", "inf"); break;
    case JJ_STRING: {
        jj_string s = value.string;
        const char *quote =
            memchr(s.data, '\'', s.size) && !memchr(s.data, '"', s.size) ? "\"" : "'";
        print_quoted(cx, out, s, quote, escape_repr, *quote);
        break;
    }
    case JJ_LIST: print_items(cx, out, value.list, "[", "]"); break;
    case JJ_TUPLE: print_items(cx, out, value.list, "(", value.list.count == 1 ? ",)" : ")"); break;
    case JJ_DICT: print_items(cx, out, *value.pairs, "{", "}"); break;
    default:
        jj_append_text(cx, out, "<");
        jj_append_text(cx, out, jj_type_name(value));
        jj_append_text(cx, out, ">");
    }
}

void jj_print(jj_context *cx, jj_builder *out, jj_value value) {
    if (value.kind == JJ_STRING)
        jj_append(cx, out, value.string);
    else if (value.kind != JJ_UNDEFINED)
        jj_print_repr(cx, out, value);
}

jj_string jj_to_string(jj_context *cx, jj_value value) {
    if (value.kind == JJ_STRING) return value.string;
    jj_builder out = {0};
    jj_print(cx, &out, value);
    return jj_finish(cx, &out);
}

typedef struct json_printer {
    jj_context *cx;
    jj_builder *out;
    const jj_json_style *style;
    size_t level;
} json_printer;

static void json_value(json_printer *p, jj_value value);

static void json_new_line(json_printer *p) {
    if (!p->style->indent) return;
    jj_append_text(p->cx, p->out, "\n");
    for (size_t i = 0; i < p->level; i++) jj_append(p->cx, p->out, *p->style->indent);
}

static void json_member(json_printer *p, jj_value pair) {
    jj_value key = pair.list.items[0];
    const char *quote = key.kind == JJ_STRING ? "" : "\"";
    jj_append_text(p->cx, p->out, quote);
    json_value(p, key);
    jj_append_text(p->cx, p->out, quote);
    jj_append(p->cx, p->out, p->style->key_separator);
    json_value(p, pair.list.items[1]);
}

static void json_container(json_printer *p, jj_list list, const char *open, const char *close,
                           void (*print)(json_printer *, jj_value)) {
    if (!jj_enter(p->cx)) return;
    jj_append_text(p->cx, p->out, open);
    p->level++;
    for (size_t i = 0; i < list.count && jj_ok(p->cx); i++) {
        if (i) jj_append(p->cx, p->out, p->style->item_separator);
        json_new_line(p);
        print(p, list.items[i]);
    }
    p->level--;
    if (list.count) json_new_line(p);
    jj_append_text(p->cx, p->out, close);
    jj_leave(p->cx);
}

static void json_value(json_printer *p, jj_value value) {
    jj_context *cx = p->cx;
    switch (value.kind) {
    case JJ_NONE: jj_append_text(cx, p->out, "null"); break;
    case JJ_BOOL: jj_append_text(cx, p->out, value.integer ? "true" : "false"); break;
    case JJ_INT:
    case JJ_FLOAT: print_number(cx, p->out, value, "NaN", "Infinity"); break;
    case JJ_STRING:
        print_quoted(cx, p->out, value.string, "\"", escape_json, p->style->ascii);
        break;
    case JJ_LIST:
    case JJ_TUPLE: json_container(p, value.list, "[", "]", json_value); break;
    case JJ_DICT: {
        jj_list pairs =
            p->style->sort_keys ? jj_sorted_items(cx, value) : jj_items(cx, value, NULL).list;
        json_container(p, pairs, "{", "}", json_member);
        break;
    }
    default: jj_cannot(cx, "make JSON of", value);
    }
}

void jj_print_json(jj_context *cx, jj_builder *out, jj_value value, const jj_json_style *style) {
    json_value(&(json_printer){.cx = cx, .out = out, .style = style}, value);
}
