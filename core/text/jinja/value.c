/* Jinja's values: truth, equality, order and iteration, as in Python. */
#include "text/jinja/value.h"

const char *jj_type_name(jj_value value) {
    static const char *const names[] = {
        [JJ_UNDEFINED] = "undefined", [JJ_NONE] = "none",
        [JJ_BOOL] = "bool",           [JJ_INT] = "int",
        [JJ_FLOAT] = "float",         [JJ_STRING] = "str",
        [JJ_LIST] = "list",           [JJ_TUPLE] = "tuple",
        [JJ_DICT] = "dict",           [JJ_NAMESPACE] = "namespace",
        [JJ_LOOP] = "loop",           [JJ_MACRO] = "macro",
        [JJ_FUNCTION] = "function",
    };
    return names[value.kind];
}

jj_value jj_cannot(jj_context *cx, const char *action, jj_value value) {
    if (value.kind == JJ_UNDEFINED && value.missing.size)
        return jj_fail(cx, "'%.*s' is undefined", ZN_STR_ARG(value.missing));
    return jj_fail(cx, "cannot %s %s", action, jj_type_name(value));
}

void jj_push(jj_context *cx, jj_list *list, jj_value item) {
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 4;
        jj_value *items = jj_alloc(cx, capacity * sizeof *items);
        if (!items) return;
        if (list->count) memcpy(items, list->items, list->count * sizeof *items);
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = item;
}

jj_value jj_mapping(jj_context *cx, jj_kind kind, jj_list pairs) {
    jj_list *kept = jj_alloc(cx, sizeof *kept);
    if (!kept) return jj_undefined();
    *kept = pairs;
    return (jj_value){.kind = kind, .pairs = kept};
}

jj_value *jj_pairs_find(jj_context *cx, const jj_list *pairs, jj_value key) {
    if (!jj_spend_steps(cx, pairs->count / 8)) return NULL;
    for (size_t i = 0; i + 1 < pairs->count; i += 2)
        if (jj_equal(cx, pairs->items[i], key)) return &pairs->items[i + 1];
    return NULL;
}

void jj_pairs_set(jj_context *cx, jj_list *pairs, jj_value key, jj_value value) {
    jj_value *existing = jj_pairs_find(cx, pairs, key);
    if (existing) {
        *existing = value;
        return;
    }
    jj_push(cx, pairs, key);
    jj_push(cx, pairs, value);
}

bool jj_truth(jj_value value) {
    switch (value.kind) {
    case JJ_UNDEFINED:
    case JJ_NONE: return false;
    case JJ_BOOL:
    case JJ_INT: return value.integer != 0;
    case JJ_FLOAT: return value.real != 0;
    case JJ_STRING: return value.string.size != 0;
    case JJ_LIST:
    case JJ_TUPLE: return value.list.count != 0;
    case JJ_DICT: return value.pairs->count != 0;
    default: return true;
    }
}

/* Returns the index of the first items that differ, or the shorter length. */
static size_t first_difference(jj_context *cx, jj_list a, jj_list b) {
    size_t i = 0;
    if (!jj_enter(cx)) return 0;
    while (i < a.count && i < b.count && jj_spend_steps(cx, 1) &&
           jj_equal(cx, a.items[i], b.items[i]))
        i++;
    jj_leave(cx);
    return i;
}

static bool equal_dicts(jj_context *cx, const jj_list *a, const jj_list *b) {
    if (a->count != b->count || !jj_enter(cx)) return false;
    bool equal = true;
    for (size_t i = 0; equal && i + 1 < a->count; i += 2) {
        const jj_value *other = jj_pairs_find(cx, b, a->items[i]);
        equal = other && jj_equal(cx, a->items[i + 1], *other);
    }
    jj_leave(cx);
    return equal;
}

static int order_strings(jj_context *cx, jj_string a, jj_string b) {
    size_t common = a.size < b.size ? a.size : b.size;
    if (common >= 64 && !jj_spend_steps(cx, common / 64)) return 1;
    return zn_str_compare(jj_bytes(a), jj_bytes(b));
}

bool jj_equal(jj_context *cx, jj_value a, jj_value b) {
    if (jj_is_integer(a) && jj_is_integer(b)) return a.integer == b.integer;
    if (jj_is_number(a) && jj_is_number(b)) return jj_real(a) == jj_real(b);
    if (a.kind != b.kind) return false;
    switch (a.kind) {
    case JJ_STRING:
        return a.string.size == b.string.size && order_strings(cx, a.string, b.string) == 0;
    case JJ_LIST:
    case JJ_TUPLE:
        return a.list.count == b.list.count && first_difference(cx, a.list, b.list) == a.list.count;
    case JJ_DICT: return equal_dicts(cx, a.pairs, b.pairs);
    case JJ_NAMESPACE: return a.pairs == b.pairs;
    case JJ_LOOP: return a.loop == b.loop;
    case JJ_MACRO: return a.macro.node == b.macro.node;
    case JJ_FUNCTION: return a.function.call == b.function.call;
    default: return true;
    }
}

int jj_order(jj_context *cx, jj_value a, jj_value b) {
    /* Lists are ordered by their first items that differ. */
    while (jj_is_list(a) && a.kind == b.kind && jj_ok(cx)) {
        size_t i = first_difference(cx, a.list, b.list);
        if (i == a.list.count || i == b.list.count)
            return (a.list.count > b.list.count) - (a.list.count < b.list.count);
        a = a.list.items[i];
        b = b.list.items[i];
    }
    if (jj_is_integer(a) && jj_is_integer(b))
        return (a.integer > b.integer) - (a.integer < b.integer);
    if (jj_is_number(a) && jj_is_number(b))
        return (jj_real(a) > jj_real(b)) - (jj_real(a) < jj_real(b));
    if (a.kind == JJ_STRING && b.kind == JJ_STRING) return order_strings(cx, a.string, b.string);
    jj_report(cx, "cannot compare %s with %s", jj_type_name(a), jj_type_name(b));
    return 0;
}

jj_list jj_iterate(jj_context *cx, jj_value value) {
    jj_list list = {0};
    if (jj_is_list(value)) {
        if (jj_spend_steps(cx, value.list.count / 4)) list = value.list;
    } else if (value.kind == JJ_DICT) {
        for (size_t i = 0; i < value.pairs->count; i += 2)
            jj_push(cx, &list, value.pairs->items[i]);
    } else if (value.kind == JJ_STRING) {
        for (size_t at = 0; at < value.string.size && jj_ok(cx);) {
            jj_string character = jj_char_at(value.string, at, NULL);
            jj_push(cx, &list, jj_str(character));
            at += character.size;
        }
    } else if (value.kind != JJ_UNDEFINED) {
        jj_cannot(cx, "loop over", value);
    }
    return list;
}

const jj_value *jj_find_arg(const jj_args *args, size_t position, zn_str name) {
    if (position < args->n_positional) return &args->values[position];
    for (size_t i = args->n_positional; i < args->count; i++)
        if (zn_str_equal(args->names[i], name)) return &args->values[i];
    return NULL;
}

jj_value jj_arg(const jj_args *args, size_t position, const char *name, jj_value fallback) {
    const jj_value *given = jj_find_arg(args, position, zn_str_of(name));
    return given ? *given : fallback;
}

int64_t jj_int_arg(jj_context *cx, const jj_args *args, size_t position, const char *name,
                   int64_t fallback) {
    jj_value value = jj_arg(args, position, name, jj_none());
    if (jj_is_integer(value)) return value.integer;
    if (value.kind != JJ_NONE) jj_cannot(cx, "use as an integer", value);
    return fallback;
}

jj_string jj_expect_string(jj_context *cx, jj_value value) {
    if (value.kind == JJ_STRING) return value.string;
    jj_cannot(cx, "use as a string", value);
    return jj_trusted(zn_str_of(""));
}
