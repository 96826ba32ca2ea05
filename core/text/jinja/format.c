/* Python's two kinds of format string for Jinja, without widths or precisions. */
#include <ctype.h>

#include "text/jinja/builtins.h"

static void print_field(jj_context *cx, jj_builder *out, zn_str field, size_t *next,
                        const jj_args *args) {
    size_t position = field.size ? SIZE_MAX : (*next)++;
    if (field.size == 1 && isdigit((uint8_t)*field.data)) position = (size_t)(*field.data - '0');
    const jj_value *value = jj_find_arg(args, position, field);
    if (value)
        jj_print(cx, out, *value);
    else
        jj_report(cx, "the format field {%.*s} has no value or is not supported",
                  ZN_STR_ARG(field));
}

jj_value jj_format_braces(jj_context *cx, jj_value self, const jj_args *args) {
    jj_string format = self.string;
    jj_builder out = {0};
    size_t next = 0;
    for (size_t at = 0; at < format.size && jj_ok(cx); at++) {
        char c = format.data[at];
        bool doubled = (c == '{' || c == '}') && at + 1 < format.size && format.data[at + 1] == c;
        if (c != '{' || doubled) {
            jj_append(cx, &out, jj_substring(format, at, at + 1));
            at += doubled;
            continue;
        }
        size_t end = jj_find(cx, format, at, zn_str_of("}"));
        if (end == JJ_NOT_FOUND)
            jj_report(cx, "a format field is not closed");
        else
            print_field(cx, &out, jj_bytes(jj_substring(format, at + 1, end)), &next, args);
        at = end;
    }
    return jj_str(jj_finish(cx, &out));
}

static void print_conversion(jj_context *cx, jj_builder *out, char letter, jj_value value) {
    if (letter == 's')
        jj_print(cx, out, value);
    else if (letter == 'r')
        jj_print_repr(cx, out, value);
    else if (letter == 'd' && jj_is_integer(value))
        jj_print(cx, out, jj_int(value.integer));
    else
        jj_report(cx, "the format %%%c of %s is not supported", letter, jj_type_name(value));
}

jj_value jj_format_percent(jj_context *cx, jj_string format, const jj_value *values, size_t count) {
    jj_builder out = {0};
    size_t used = 0;
    for (size_t at = 0; at < format.size && jj_ok(cx); at++) {
        bool converts = format.data[at] == '%' && at + 1 < format.size && format.data[++at] != '%';
        if (!converts)
            jj_append(cx, &out, jj_substring(format, at, at + 1));
        else if (used++ < count)
            print_conversion(cx, &out, format.data[at], values[used - 1]);
    }
    if (used != count) jj_report(cx, "a format takes %zu values, not %zu", used, count);
    return jj_str(jj_finish(cx, &out));
}
