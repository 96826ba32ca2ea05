/* The methods of strings and dicts in Jinja. Nothing here changes its object. */
#include <ctype.h>
#include <wctype.h>

#include "text/jinja/builtins.h"
#include "zinc_utf8.h"

/* Beyond ASCII this needs a UTF-8 locale, and maps one character to one. */
static uint32_t with_case(jj_context *cx, uint32_t code, bool upper) {
    if (code < 0x80) return (uint32_t)(upper ? toupper((int)code) : tolower((int)code));
    if (!cx->unicode) cx->unicode = newlocale(LC_CTYPE_MASK, ZN_UTF8_LOCALE, (locale_t)0);
    if (!cx->unicode || code == ZN_UTF8_INVALID) return code;
    return (uint32_t)(upper ? towupper_l(code, cx->unicode) : towlower_l(code, cx->unicode));
}

typedef enum { RAISE_NONE, RAISE_FIRST, RAISE_WORDS, RAISE_ALL } case_rule;

static jj_value change_case(jj_context *cx, jj_value self, case_rule rule) {
    jj_string string = jj_to_string(cx, self);
    jj_builder out = {0};
    bool upper = rule != RAISE_NONE;
    for (size_t at = 0; at < string.size && jj_ok(cx);) {
        uint32_t code;
        jj_string character = jj_char_at(string, at, &code);
        uint32_t changed = with_case(cx, code, upper);
        char bytes[4];
        zn_str text = jj_bytes(character);
        if (changed != code) text = (zn_str){bytes, zn_utf8_encode(changed, bytes)};
        jj_append_as(cx, &out, text, jj_mark_at(character, 0));
        bool ends_word = jj_is_space(code) || (code && code < 0x80 && strchr("-({[<", (int)code));
        upper = rule == RAISE_ALL || (rule == RAISE_WORDS && ends_word);
        at += character.size;
    }
    return jj_str(jj_finish(cx, &out));
}

jj_value jj_upper(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    return change_case(cx, self, RAISE_ALL);
}

jj_value jj_lower(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    return change_case(cx, self, RAISE_NONE);
}

jj_value jj_title(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    return change_case(cx, self, RAISE_WORDS);
}

jj_value jj_capitalize(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    return change_case(cx, self, RAISE_FIRST);
}

static jj_value strip(jj_context *cx, jj_value self, const jj_args *args, int sides) {
    jj_string string = jj_to_string(cx, self);
    jj_value given = jj_arg(args, 0, "chars", jj_none());
    if (given.kind == JJ_NONE) return jj_str(jj_strip(cx, string, NULL, sides));
    jj_string set = jj_expect_string(cx, given);
    return jj_str(jj_strip(cx, string, &set, sides));
}

jj_value jj_trim(jj_context *cx, jj_value self, const jj_args *args) {
    return strip(cx, self, args, JJ_LEFT | JJ_RIGHT);
}

static jj_value method_lstrip(jj_context *cx, jj_value self, const jj_args *args) {
    return strip(cx, self, args, JJ_LEFT);
}

static jj_value method_rstrip(jj_context *cx, jj_value self, const jj_args *args) {
    return strip(cx, self, args, JJ_RIGHT);
}

/* Makes at most `limit` cuts, or any number if it is negative. An empty separator cuts before each
 * character and at the end. */
static jj_list split_at(jj_context *cx, jj_string string, zn_str separator, int64_t limit) {
    jj_list parts = {0};
    size_t start = 0;
    for (size_t from = 0; (int64_t)parts.count != limit && from <= string.size && jj_ok(cx);) {
        size_t found = jj_find(cx, string, from, separator);
        if (found == JJ_NOT_FOUND) break;
        jj_push(cx, &parts, jj_str(jj_substring(string, start, found)));
        from = start = found + separator.size;
        if (separator.size == 0)
            from += from < string.size ? jj_char_at(string, from, NULL).size : 1;
    }
    jj_push(cx, &parts, jj_str(jj_substring(string, start, string.size)));
    return parts;
}

static size_t word_end(jj_string string) {
    size_t at = 0;
    for (uint32_t code; at < string.size;) {
        size_t length = jj_char_at(string, at, &code).size;
        if (jj_is_space(code)) break;
        at += length;
    }
    return at;
}

static jj_list split_words(jj_context *cx, jj_string rest, int64_t limit) {
    jj_list words = {0};
    while ((rest = jj_strip(cx, rest, NULL, JJ_LEFT)).size && jj_ok(cx)) {
        size_t end = (int64_t)words.count == limit ? rest.size : word_end(rest);
        jj_spend_steps(cx, end / 4);
        jj_push(cx, &words, jj_str(jj_substring(rest, 0, end)));
        rest = jj_substring(rest, end, rest.size);
    }
    return words;
}

static jj_value method_split(jj_context *cx, jj_value self, const jj_args *args) {
    jj_value given = jj_arg(args, 0, "sep", jj_none());
    int64_t limit = jj_int_arg(cx, args, 1, "maxsplit", -1);
    if (given.kind == JJ_NONE) return jj_sequence(JJ_LIST, split_words(cx, self.string, limit));
    jj_string separator = jj_expect_string(cx, given);
    if (separator.size == 0) return jj_fail(cx, "cannot split at an empty string");
    return jj_sequence(JJ_LIST, split_at(cx, self.string, jj_bytes(separator), limit));
}

static bool ends_line(uint32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

jj_list jj_lines(jj_context *cx, jj_string string) {
    jj_list lines = {0};
    size_t start = 0;
    jj_spend_steps(cx, string.size / 4);
    for (size_t at = 0, length; at < string.size && jj_ok(cx); at += length) {
        uint32_t code;
        length = jj_char_at(string, at, &code).size;
        if (!ends_line(code)) continue;
        if (code == '\r' && at + 1 < string.size && string.data[at + 1] == '\n') length++;
        jj_push(cx, &lines, jj_str(jj_substring(string, start, at)));
        start = at + length;
    }
    if (start < string.size) jj_push(cx, &lines, jj_str(jj_substring(string, start, string.size)));
    return lines;
}

static jj_value method_splitlines(jj_context *cx, jj_value self, const jj_args *args) {
    if (args->count) return jj_fail(cx, "splitlines with an argument is not supported");
    return jj_sequence(JJ_LIST, jj_lines(cx, self.string));
}

jj_value jj_join(jj_context *cx, jj_list list, jj_string separator) {
    jj_builder out = {0};
    for (size_t i = 0; i < list.count && jj_ok(cx); i++) {
        if (i) jj_append(cx, &out, separator);
        jj_print(cx, &out, list.items[i]);
    }
    return jj_str(jj_finish(cx, &out));
}

static jj_value method_join(jj_context *cx, jj_value self, const jj_args *args) {
    return jj_join(cx, jj_iterate(cx, jj_arg(args, 0, "", jj_none())), self.string);
}

jj_value jj_replace(jj_context *cx, jj_value self, const jj_args *args) {
    if (args->count < 2) return jj_fail(cx, "replace needs the old text and the new");
    jj_string string = jj_to_string(cx, self);
    jj_string from = jj_to_string(cx, jj_arg(args, 0, "old", jj_undefined()));
    jj_string to = jj_to_string(cx, jj_arg(args, 1, "new", jj_undefined()));
    int64_t limit = jj_int_arg(cx, args, 2, "count", -1);
    return jj_join(cx, split_at(cx, string, jj_bytes(from), limit), to);
}

static zn_str only_string_arg(jj_context *cx, const jj_args *args) {
    if (args->count != 1) jj_report(cx, "this method takes one argument here");
    return jj_bytes(jj_expect_string(cx, jj_arg(args, 0, "", jj_none())));
}

static jj_value method_find(jj_context *cx, jj_value self, const jj_args *args) {
    size_t found = jj_find(cx, self.string, 0, only_string_arg(cx, args));
    if (found == JJ_NOT_FOUND) return jj_int(-1);
    return jj_int((int64_t)jj_char_count(cx, jj_substring(self.string, 0, found)));
}

static jj_value method_count(jj_context *cx, jj_value self, const jj_args *args) {
    return jj_int((int64_t)split_at(cx, self.string, only_string_arg(cx, args), -1).count - 1);
}

/* The argument is one string or a tuple of them. */
static jj_value has_affix(jj_context *cx, jj_string string, const jj_args *args, int side) {
    if (args->count != 1) return jj_fail(cx, "this method takes one argument here");
    jj_value given = args->values[0];
    jj_list affixes = given.kind == JJ_TUPLE ? jj_iterate(cx, given) : (jj_list){&given, 1, 1};
    for (size_t i = 0; i < affixes.count; i++) {
        jj_string affix = jj_expect_string(cx, affixes.items[i]);
        if (affix.size > string.size) continue;
        size_t start = side == JJ_LEFT ? 0 : string.size - affix.size;
        if (jj_equal(cx, jj_str(jj_substring(string, start, start + affix.size)), jj_str(affix)))
            return jj_bool(true);
    }
    return jj_bool(false);
}

static jj_value method_startswith(jj_context *cx, jj_value self, const jj_args *args) {
    return has_affix(cx, self.string, args, JJ_LEFT);
}

static jj_value method_endswith(jj_context *cx, jj_value self, const jj_args *args) {
    return has_affix(cx, self.string, args, JJ_RIGHT);
}

const jj_builtin jj_string_methods[] = {
    {"capitalize", jj_capitalize},
    {"count", method_count},
    {"endswith", method_endswith},
    {"find", method_find},
    {"format", jj_format_braces},
    {"join", method_join},
    {"lower", jj_lower},
    {"lstrip", method_lstrip},
    {"replace", jj_replace},
    {"rstrip", method_rstrip},
    {"split", method_split},
    {"splitlines", method_splitlines},
    {"startswith", method_startswith},
    {"strip", jj_trim},
    {"title", jj_title},
    {"upper", jj_upper},
    {0},
};

static jj_value method_get(jj_context *cx, jj_value self, const jj_args *args) {
    const jj_value *found = jj_pairs_find(cx, self.pairs, jj_arg(args, 0, "", jj_none()));
    return found ? *found : jj_arg(args, 1, "", jj_none());
}

jj_value jj_items(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    jj_list items = {0};
    if (self.kind != JJ_DICT && self.kind != JJ_UNDEFINED) jj_cannot(cx, "take the items of", self);
    for (size_t i = 0; self.kind == JJ_DICT && i + 1 < self.pairs->count; i += 2)
        jj_push(cx, &items, jj_sequence(JJ_TUPLE, (jj_list){self.pairs->items + i, 2, 2}));
    return jj_sequence(JJ_LIST, items);
}

static jj_value method_keys(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    return jj_sequence(JJ_LIST, jj_iterate(cx, self));
}

static jj_value method_values(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    jj_list values = {0};
    for (size_t i = 1; i < self.pairs->count; i += 2) jj_push(cx, &values, self.pairs->items[i]);
    return jj_sequence(JJ_LIST, values);
}

const jj_builtin jj_dict_methods[] = {
    {"get", method_get}, {"items", jj_items}, {"keys", method_keys}, {"values", method_values}, {0},
};
