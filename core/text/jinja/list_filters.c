/* Jinja's filters of sequences. Where Jinja gives a generator, these give a list. */
#include <ctype.h>

#include "text/jinja/builtins.h"

/* Follows a path such as "function.name" or "calls.0". A path of none is the item itself. */
static jj_value follow(jj_context *cx, jj_value item, jj_value path) {
    if (path.kind == JJ_NONE) return item;
    if (path.kind != JJ_STRING) return jj_item(cx, item, path);
    for (size_t at = 0, end; at <= path.string.size && jj_ok(cx); at = end + 1) {
        end = jj_find(cx, path.string, at, zn_str_of("."));
        if (end == JJ_NOT_FOUND) end = path.string.size;
        jj_string part = jj_substring(path.string, at, end);
        bool is_index = part.size == 1 && isdigit((uint8_t)*part.data);
        item = jj_item(cx, item, is_index ? jj_int(*part.data - '0') : jj_str(part));
    }
    return item;
}

static jj_list follow_all(jj_context *cx, jj_list list, jj_value path) {
    jj_list found = {0};
    for (size_t i = 0; i < list.count; i++) jj_push(cx, &found, follow(cx, list.items[i], path));
    return found;
}

/* Returns what the items are compared by. After a failure there may be fewer keys than items. */
static jj_list keys_of(jj_context *cx, jj_list list, jj_value path, bool with_case) {
    jj_list keys = follow_all(cx, list, path);
    for (size_t i = 0; !with_case && i < keys.count; i++)
        if (keys.items[i].kind == JJ_STRING) keys.items[i] = jj_lower(cx, keys.items[i], NULL);
    return keys;
}

static bool flag(const jj_args *args, size_t position, const char *name) {
    return jj_truth(jj_arg(args, position, name, jj_bool(false)));
}

/* Several filters take case_sensitive and then attribute. */
static jj_list keys_from_args(jj_context *cx, jj_list list, const jj_args *args, size_t position) {
    return keys_of(cx, list, jj_arg(args, position + 1, "attribute", jj_none()),
                   flag(args, position, "case_sensitive"));
}

/* This is a merge sort of indices, since Python's is stable. */
static void sort_indices(jj_context *cx, const jj_value *keys, int direction, size_t *order,
                         size_t *scratch, size_t count) {
    if (count < 2 || !jj_spend_steps(cx, count)) return;
    size_t half = count / 2;
    sort_indices(cx, keys, direction, order, scratch, half);
    sort_indices(cx, keys, direction, order + half, scratch, count - half);
    memcpy(scratch, order, half * sizeof *order);
    for (size_t left = 0, right = half, out = 0; left < half; out++) {
        bool right_first =
            right < count && direction * jj_order(cx, keys[order[right]], keys[scratch[left]]) < 0;
        order[out] = right_first ? order[right++] : scratch[left++];
    }
}

static jj_list sorted(jj_context *cx, jj_list list, jj_list keys, bool reverse) {
    jj_list result = {0};
    size_t *order = jj_alloc(cx, 2 * keys.count * sizeof *order);
    if (!order) return result;
    for (size_t i = 0; i < keys.count; i++) order[i] = i;
    sort_indices(cx, keys.items, reverse ? -1 : 1, order, order + keys.count, keys.count);
    for (size_t i = 0; i < keys.count; i++) jj_push(cx, &result, list.items[order[i]]);
    return result;
}

jj_list jj_sorted_items(jj_context *cx, jj_value dict) {
    jj_list items = jj_items(cx, dict, NULL).list;
    return sorted(cx, items, keys_of(cx, items, jj_int(0), true), false);
}

static jj_value filter_sort(jj_context *cx, jj_value self, const jj_args *args) {
    jj_list list = jj_iterate(cx, self);
    jj_list keys = keys_from_args(cx, list, args, 1);
    return jj_sequence(JJ_LIST, sorted(cx, list, keys, flag(args, 0, "reverse")));
}

static jj_value filter_dictsort(jj_context *cx, jj_value self, const jj_args *args) {
    if (self.kind != JJ_DICT) return jj_cannot(cx, "take the items of", self);
    jj_list items = jj_items(cx, self, NULL).list;
    bool by_value = jj_equal(cx, jj_arg(args, 1, "by", jj_none()), jj_text("value"));
    jj_list keys = keys_of(cx, items, jj_int(by_value), flag(args, 0, "case_sensitive"));
    return jj_sequence(JJ_LIST, sorted(cx, items, keys, flag(args, 2, "reverse")));
}

static jj_value filter_unique(jj_context *cx, jj_value self, const jj_args *args) {
    jj_list list = jj_iterate(cx, self), seen = {0}, kept = {0};
    jj_list keys = keys_from_args(cx, list, args, 0);
    for (size_t i = 0; i < keys.count && jj_ok(cx); i++) {
        if (jj_truth(jj_operate(cx, JJ_IN, keys.items[i], jj_sequence(JJ_LIST, seen)))) continue;
        jj_push(cx, &seen, keys.items[i]);
        jj_push(cx, &kept, list.items[i]);
    }
    return jj_sequence(JJ_LIST, kept);
}

static jj_value extreme(jj_context *cx, jj_value self, const jj_args *args, int direction) {
    jj_list list = jj_iterate(cx, self);
    jj_list keys = keys_from_args(cx, list, args, 0);
    size_t best = 0;
    for (size_t i = 1; i < keys.count; i++)
        if (direction * jj_order(cx, keys.items[i], keys.items[best]) > 0) best = i;
    return list.count ? list.items[best] : jj_undefined();
}

static jj_value filter_min(jj_context *cx, jj_value self, const jj_args *args) {
    return extreme(cx, self, args, -1);
}

static jj_value filter_max(jj_context *cx, jj_value self, const jj_args *args) {
    return extreme(cx, self, args, 1);
}

static jj_value filter_sum(jj_context *cx, jj_value self, const jj_args *args) {
    jj_list terms = follow_all(cx, jj_iterate(cx, self), jj_arg(args, 0, "attribute", jj_none()));
    jj_value sum = jj_arg(args, 1, "start", jj_int(0));
    for (size_t i = 0; i < terms.count; i++) sum = jj_operate(cx, JJ_ADD, sum, terms.items[i]);
    return sum;
}

static jj_value filter_length(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    if (self.kind == JJ_UNDEFINED) return jj_int(0);
    if (self.kind == JJ_STRING) return jj_int((int64_t)jj_char_count(cx, self.string));
    if (self.kind == JJ_DICT) return jj_int((int64_t)self.pairs->count / 2);
    return jj_is_list(self) ? jj_int((int64_t)self.list.count) : jj_cannot(cx, "count", self);
}

static jj_value filter_list(jj_context *cx, jj_value self, const jj_args *args) {
    (void)args;
    return jj_sequence(JJ_LIST, jj_iterate(cx, self));
}

static jj_value filter_first(jj_context *cx, jj_value self, const jj_args *args) {
    return jj_item(cx, filter_list(cx, self, args), jj_int(0));
}

static jj_value filter_last(jj_context *cx, jj_value self, const jj_args *args) {
    return jj_item(cx, filter_list(cx, self, args), jj_int(-1));
}

static jj_value filter_reverse(jj_context *cx, jj_value self, const jj_args *args) {
    if (self.kind != JJ_STRING) self = filter_list(cx, self, args);
    return jj_slice(cx, self, jj_none(), jj_none(), jj_int(-1));
}

static jj_value filter_join(jj_context *cx, jj_value self, const jj_args *args) {
    jj_list parts = follow_all(cx, jj_iterate(cx, self), jj_arg(args, 1, "attribute", jj_none()));
    return jj_join(cx, parts, jj_to_string(cx, jj_arg(args, 0, "d", jj_text(""))));
}

/* Returns the arguments that a filter passes on: all but its own first `own` positional ones. */
static jj_args passed_on(const jj_args *args, size_t own) {
    jj_args rest = {.count = args->count - own, .n_positional = args->n_positional - own};
    memcpy(rest.values, args->values + own, rest.count * sizeof *rest.values);
    memcpy(rest.names, args->names + own, rest.count * sizeof *rest.names);
    return rest;
}

/* Unlike a loop, these filters take none for empty. */
static jj_list iterate_if_true(jj_context *cx, jj_value value) {
    return jj_truth(value) ? jj_iterate(cx, value) : (jj_list){0};
}

static jj_value map_attribute(jj_context *cx, jj_list list, const jj_args *args) {
    jj_value path = jj_arg(args, 0, "attribute", jj_none());
    jj_value fallback = jj_arg(args, 0, "default", jj_none());
    if (path.kind == JJ_NONE) return jj_fail(cx, "map needs a filter or an attribute");
    jj_list mapped = follow_all(cx, list, path);
    for (size_t i = 0; fallback.kind != JJ_NONE && i < mapped.count; i++)
        if (mapped.items[i].kind == JJ_UNDEFINED) mapped.items[i] = fallback;
    return jj_sequence(JJ_LIST, mapped);
}

static jj_value filter_map(jj_context *cx, jj_value self, const jj_args *args) {
    jj_list list = iterate_if_true(cx, self), mapped = {0};
    if (args->n_positional == 0) return map_attribute(cx, list, args);
    zn_str name = jj_bytes(jj_expect_string(cx, args->values[0]));
    jj_function filter = jj_find_filter(name);
    jj_args rest = passed_on(args, 1);
    for (size_t i = 0; i < list.count && jj_ok(cx); i++)
        jj_push(cx, &mapped, jj_call_builtin(cx, filter, "filter", name, list.items[i], &rest));
    return jj_sequence(JJ_LIST, mapped);
}

/* The arguments are an attribute if by_attribute, then optionally a test and its own. */
static jj_value keep_where(jj_context *cx, jj_value self, const jj_args *args, bool by_attribute,
                           bool wanted) {
    if (by_attribute && args->n_positional == 0) return jj_fail(cx, "an attribute is missing");
    jj_value path = by_attribute ? args->values[0] : jj_none();
    size_t test_at = by_attribute ? 1 : 0;
    bool has_test = args->n_positional > test_at;
    zn_str name = jj_bytes(jj_expect_string(cx, has_test ? args->values[test_at] : jj_text("")));
    jj_function test = jj_find_builtin(jj_tests, name);
    jj_args rest = passed_on(args, test_at + has_test);
    jj_list list = iterate_if_true(cx, self), kept = {0};
    for (size_t i = 0; i < list.count && jj_ok(cx); i++) {
        jj_value verdict = follow(cx, list.items[i], path);
        if (has_test) verdict = jj_call_builtin(cx, test, "test", name, verdict, &rest);
        if (jj_truth(verdict) == wanted) jj_push(cx, &kept, list.items[i]);
    }
    return jj_sequence(JJ_LIST, kept);
}

static jj_value filter_select(jj_context *cx, jj_value self, const jj_args *args) {
    return keep_where(cx, self, args, false, true);
}

static jj_value filter_reject(jj_context *cx, jj_value self, const jj_args *args) {
    return keep_where(cx, self, args, false, false);
}

static jj_value filter_selectattr(jj_context *cx, jj_value self, const jj_args *args) {
    return keep_where(cx, self, args, true, true);
}

static jj_value filter_rejectattr(jj_context *cx, jj_value self, const jj_args *args) {
    return keep_where(cx, self, args, true, false);
}

const jj_builtin jj_list_filters[] = {
    {"count", filter_length},
    {"dictsort", filter_dictsort},
    {"first", filter_first},
    {"items", jj_items},
    {"join", filter_join},
    {"last", filter_last},
    {"length", filter_length},
    {"list", filter_list},
    {"map", filter_map},
    {"max", filter_max},
    {"min", filter_min},
    {"reject", filter_reject},
    {"rejectattr", filter_rejectattr},
    {"reverse", filter_reverse},
    {"select", filter_select},
    {"selectattr", filter_selectattr},
    {"sort", filter_sort},
    {"sum", filter_sum},
    {"unique", filter_unique},
    {0},
};
