/* Jinja's filters of single values, numbers and text. */
#include <math.h>
#include <stdlib.h>

#include "text/jinja/builtins.h"

static jj_value filter_default(jj_context *cx, jj_value self, const jj_args *args) {
    (void)cx;
    bool when_false = jj_truth(jj_arg(args, 1, "boolean", jj_bool(false)));
    if (self.kind != JJ_UNDEFINED && (!when_false || jj_truth(self))) return self;
    return jj_arg(args, 0, "default_value", jj_text(""));
}

static jj_value filter_string(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    return jj_str(jj_to_string(cx, self));
}

/* Returns a number as it is, a string that spells one as that number, and anything else as none. */
static jj_value as_number(jj_context *cx, jj_value value) {
    if (jj_is_number(value)) return value;
    if (value.kind == JJ_UNDEFINED) return jj_cannot(cx, "make a number of", value);
    if (value.kind != JJ_STRING) return jj_none();
    jj_string digits = jj_strip(cx, value.string, NULL, JJ_LEFT | JJ_RIGHT);
    char text[64], *end;
    if (digits.size == 0 || digits.size >= sizeof text) return jj_none();
    snprintf(text, sizeof text, "%.*s", (int)digits.size, digits.data);
    int64_t integer = strtoll(text, &end, 10);
    if (end == text + digits.size && integer != INT64_MAX && integer != INT64_MIN)
        return jj_int(integer);
    double real = strtod(text, &end);
    return end == text + digits.size && !strpbrk(text, "xX") ? jj_float(real) : jj_none();
}

static jj_value filter_int(jj_context *cx, jj_value self, const jj_args *args) {
    jj_value number = as_number(cx, self);
    if (jj_is_integer(number)) return jj_int(number.integer);
    if (number.kind == JJ_FLOAT && fabs(number.real) < 0x1p63) return jj_int((int64_t)number.real);
    return jj_arg(args, 0, "default", jj_int(0));
}

static jj_value filter_float(jj_context *cx, jj_value self, const jj_args *args) {
    jj_value number = as_number(cx, self);
    return jj_is_number(number) ? jj_float(jj_real(number))
                                : jj_arg(args, 0, "default", jj_float(0));
}

static jj_value filter_abs(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    if (!jj_is_number(self)) return jj_cannot(cx, "take the magnitude of", self);
    return jj_operate(cx, JJ_MULTIPLY, self, jj_int(jj_real(self) < 0 ? -1 : 1));
}

static jj_value filter_format(jj_context *cx, jj_value self, const jj_args *args) {
    return jj_format_percent(cx, jj_to_string(cx, self), args->values, args->count);
}

/* Reads an indentation that is given as a string or as a number of spaces. */
static jj_string indentation(jj_context *cx, jj_value width) {
    if (width.kind == JJ_STRING) return width.string;
    return jj_expect_string(cx, jj_operate(cx, JJ_MULTIPLY, jj_text(" "), width));
}

static jj_value filter_indent(jj_context *cx, jj_value self, const jj_args *args) {
    jj_string indent = indentation(cx, jj_arg(args, 0, "width", jj_int(4)));
    bool first = jj_truth(jj_arg(args, 1, "first", jj_bool(false)));
    bool blank = jj_truth(jj_arg(args, 2, "blank", jj_bool(false)));
    jj_string text = jj_expect_string(cx, self);
    /* The added line end keeps one that the text already ends with. */
    jj_list lines = jj_lines(cx, jj_concat(cx, text, jj_text("\n").string));
    jj_builder out = {0};
    for (size_t i = 0; i < lines.count && jj_ok(cx); i++) {
        if (i) jj_append_text(cx, &out, "\n");
        if (i ? blank || jj_truth(lines.items[i]) : first) jj_append(cx, &out, indent);
        jj_print(cx, &out, lines.items[i]);
    }
    return jj_str(jj_finish(cx, &out));
}

static const char *entity_of(char c) {
    switch (c) {
    case '&': return "&amp;";
    case '<': return "&lt;";
    case '>': return "&gt;";
    case '"': return "&#34;";
    case '\'': return "&#39;";
    default: return NULL;
    }
}

static jj_value filter_escape(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    jj_string text = jj_to_string(cx, self);
    jj_builder out = {0};
    for (size_t at = 0; at < text.size && jj_ok(cx); at++) {
        const char *entity = entity_of(text.data[at]);
        zn_str bytes = entity ? zn_str_of(entity) : (zn_str){text.data + at, 1};
        jj_append_as(cx, &out, bytes, jj_mark_at(text, at));
    }
    return jj_str(jj_finish(cx, &out));
}

/* The arguments are those of Transformers' filter, not Jinja's own. */
static jj_value filter_tojson(jj_context *cx, jj_value self, const jj_args *args) {
    jj_json_style style = {.ascii = jj_truth(jj_arg(args, 0, "ensure_ascii", jj_bool(false))),
                           .sort_keys = jj_truth(jj_arg(args, 3, "sort_keys", jj_bool(false))),
                           .item_separator = jj_text(", ").string,
                           .key_separator = jj_text(": ").string};
    jj_value width = jj_arg(args, 1, "indent", jj_none());
    jj_string indent;
    if (width.kind != JJ_NONE) {
        indent = indentation(cx, width);
        style.indent = &indent;
        style.item_separator = jj_text(",").string;
    }
    jj_value separators = jj_arg(args, 2, "separators", jj_none());
    if (separators.kind != JJ_NONE) {
        style.item_separator = jj_expect_string(cx, jj_item(cx, separators, jj_int(0)));
        style.key_separator = jj_expect_string(cx, jj_item(cx, separators, jj_int(1)));
    }
    jj_builder out = {0};
    jj_print_json(cx, &out, self, &style);
    return jj_str(jj_finish(cx, &out));
}

const jj_builtin jj_scalar_filters[] = {
    {"abs", filter_abs},
    {"capitalize", jj_capitalize},
    {"d", filter_default},
    {"default", filter_default},
    {"e", filter_escape},
    {"escape", filter_escape},
    {"float", filter_float},
    {"format", filter_format},
    {"indent", filter_indent},
    {"int", filter_int},
    {"lower", jj_lower},
    {"replace", jj_replace},
    {"safe", filter_string},
    {"string", filter_string},
    {"title", jj_title},
    {"tojson", filter_tojson},
    {"trim", jj_trim},
    {"upper", jj_upper},
    {0},
};
