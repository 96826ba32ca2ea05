/* Python's binary operators for Jinja, with 64-bit integers that fail rather than wrap. */
#include <math.h>

#include "text/jinja/builtins.h"

static jj_value mismatch(jj_context *cx, jj_operator op, jj_value left, jj_value right) {
    static const char *const signs[] = {
        [JJ_ADD] = "+",           [JJ_SUBTRACT] = "-", [JJ_MULTIPLY] = "*", [JJ_DIVIDE] = "/",
        [JJ_FLOOR_DIVIDE] = "//", [JJ_MODULO] = "%",   [JJ_POWER] = "**"};
    if (left.kind == JJ_UNDEFINED) return jj_cannot(cx, "calculate with", left);
    if (right.kind == JJ_UNDEFINED) return jj_cannot(cx, "calculate with", right);
    return jj_fail(cx, "cannot work out %s %s %s", jj_type_name(left), signs[op],
                   jj_type_name(right));
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    *result = 1;
    for (; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

/* Python rounds a quotient down, where C rounds it towards zero. */
static bool division_overflows(jj_operator op, int64_t a, int64_t b, int64_t *result) {
    if (a == INT64_MIN && b == -1) return true;
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = op == JJ_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

static jj_value on_integers(jj_context *cx, jj_operator op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflows;
    switch (op) {
    case JJ_ADD: overflows = __builtin_add_overflow(a, b, &result); break;
    case JJ_SUBTRACT: overflows = __builtin_sub_overflow(a, b, &result); break;
    case JJ_MULTIPLY: overflows = __builtin_mul_overflow(a, b, &result); break;
    case JJ_POWER: overflows = power_overflows(a, b, &result); break;
    default: overflows = division_overflows(op, a, b, &result);
    }
    return overflows ? jj_fail(cx, "an integer does not fit in 64 bits") : jj_int(result);
}

static double on_reals(jj_operator op, double a, double b) {
    switch (op) {
    case JJ_ADD: return a + b;
    case JJ_SUBTRACT: return a - b;
    case JJ_MULTIPLY: return a * b;
    case JJ_DIVIDE: return a / b;
    case JJ_POWER: return pow(a, b);
    default: {
        double rest = fmod(a, b);
        if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
        return op == JJ_MODULO ? rest : round((a - rest) / b);
    }
    }
}

static jj_value on_numbers(jj_context *cx, jj_operator op, jj_value left, jj_value right) {
    bool divides = op == JJ_DIVIDE || op == JJ_FLOOR_DIVIDE || op == JJ_MODULO;
    if (divides && !jj_truth(right)) return jj_fail(cx, "division by zero");
    bool leaves_integers = op == JJ_DIVIDE || (op == JJ_POWER && jj_real(right) < 0);
    if (jj_is_integer(left) && jj_is_integer(right) && !leaves_integers)
        return on_integers(cx, op, left.integer, right.integer);
    return jj_float(on_reals(op, jj_real(left), jj_real(right)));
}

static void push_all(jj_context *cx, jj_list *list, jj_list more) {
    for (size_t i = 0; i < more.count; i++) jj_push(cx, list, more.items[i]);
}

static jj_value repeat(jj_context *cx, jj_value sequence, int64_t times) {
    if (!jj_truth(sequence)) return sequence;
    if (sequence.kind == JJ_STRING) {
        jj_builder out = {0};
        for (int64_t i = 0; i < times && jj_ok(cx); i++) jj_append(cx, &out, sequence.string);
        return jj_str(jj_finish(cx, &out));
    }
    jj_list list = {0};
    for (int64_t i = 0; i < times && jj_ok(cx); i++) push_all(cx, &list, sequence.list);
    return jj_sequence(sequence.kind, list);
}

static bool is_sequence(jj_value value) {
    return value.kind == JJ_STRING || jj_is_list(value);
}

static jj_value arithmetic(jj_context *cx, jj_operator op, jj_value left, jj_value right) {
    if (jj_is_number(left) && jj_is_number(right)) return on_numbers(cx, op, left, right);
    if (op == JJ_ADD && left.kind == JJ_STRING && right.kind == JJ_STRING)
        return jj_str(jj_concat(cx, left.string, right.string));
    if (op == JJ_ADD && jj_is_list(left) && left.kind == right.kind) {
        jj_list list = {0};
        push_all(cx, &list, left.list);
        push_all(cx, &list, right.list);
        return jj_sequence(left.kind, list);
    }
    if (op == JJ_MULTIPLY && is_sequence(left) && jj_is_integer(right))
        return repeat(cx, left, right.integer);
    if (op == JJ_MULTIPLY && jj_is_integer(left) && is_sequence(right))
        return repeat(cx, right, left.integer);
    if (op == JJ_MODULO && left.kind == JJ_STRING && right.kind == JJ_TUPLE)
        return jj_format_percent(cx, left.string, right.list.items, right.list.count);
    if (op == JJ_MODULO && left.kind == JJ_STRING)
        return jj_format_percent(cx, left.string, &right, 1);
    return mismatch(cx, op, left, right);
}

static bool contains(jj_context *cx, jj_value container, jj_value item) {
    if (container.kind == JJ_DICT) return jj_pairs_find(cx, container.pairs, item) != NULL;
    if (container.kind == JJ_STRING)
        return jj_find(cx, container.string, 0, jj_bytes(jj_expect_string(cx, item))) !=
               JJ_NOT_FOUND;
    jj_list list = jj_iterate(cx, container);
    for (size_t i = 0; i < list.count; i++)
        if (jj_equal(cx, list.items[i], item)) return true;
    return false;
}

jj_value jj_operate(jj_context *cx, jj_operator op, jj_value left, jj_value right) {
    switch (op) {
    case JJ_JOIN: {
        jj_string first = jj_to_string(cx, left);
        return jj_str(jj_concat(cx, first, jj_to_string(cx, right)));
    }
    case JJ_EQUAL: return jj_bool(jj_equal(cx, left, right));
    case JJ_NOT_EQUAL: return jj_bool(!jj_equal(cx, left, right));
    case JJ_LESS: return jj_bool(jj_order(cx, left, right) < 0);
    case JJ_LESS_EQUAL: return jj_bool(jj_order(cx, left, right) <= 0);
    case JJ_GREATER: return jj_bool(jj_order(cx, left, right) > 0);
    case JJ_GREATER_EQUAL: return jj_bool(jj_order(cx, left, right) >= 0);
    case JJ_IN: return jj_bool(contains(cx, right, left));
    case JJ_NOT_IN: return jj_bool(!contains(cx, right, left));
    default: return arithmetic(cx, op, left, right);
    }
}
