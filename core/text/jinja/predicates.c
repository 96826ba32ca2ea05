/* Jinja's tests, as in `x is defined`. */
#include "text/jinja/builtins.h"

#define PROPERTY(name, condition)                                              \
    static jj_value name(jj_context *cx, jj_value self, const jj_args *args) { \
        (void)cx;                                                              \
        (void)args;                                                            \
        return jj_bool(condition);                                             \
    }

#define COMPARISON(name, op)                                                   \
    static jj_value name(jj_context *cx, jj_value self, const jj_args *args) { \
        return jj_operate(cx, op, self, operand(cx, args));                    \
    }

static jj_value operand(jj_context *cx, const jj_args *args) {
    return args->count == 1 ? args->values[0] : jj_fail(cx, "this test takes one argument");
}

/* In Jinja an undefined value has items too. */
static bool has_items(jj_value value) {
    return jj_is_list(value) || value.kind == JJ_STRING || value.kind == JJ_DICT ||
           value.kind == JJ_UNDEFINED;
}

static bool divides(jj_context *cx, jj_value divisor, jj_value value) {
    return !jj_truth(jj_operate(cx, JJ_MODULO, value, divisor));
}

static bool is_same(jj_context *cx, jj_value a, jj_value b) {
    if (a.kind != b.kind) return false;
    return a.kind == JJ_DICT ? a.pairs == b.pairs : jj_equal(cx, a, b);
}

PROPERTY(is_boolean, self.kind == JJ_BOOL)
PROPERTY(is_callable, self.kind == JJ_MACRO || self.kind == JJ_FUNCTION)
PROPERTY(is_defined, self.kind != JJ_UNDEFINED)
PROPERTY(is_divisible_by, divides(cx, operand(cx, args), self))
PROPERTY(is_even, divides(cx, jj_int(2), self))
PROPERTY(is_false, self.kind == JJ_BOOL && !self.integer)
PROPERTY(is_float, self.kind == JJ_FLOAT)
PROPERTY(is_integer, self.kind == JJ_INT)
PROPERTY(is_iterable, has_items(self))
PROPERTY(is_mapping, self.kind == JJ_DICT)
PROPERTY(is_none, self.kind == JJ_NONE)
PROPERTY(is_number, jj_is_number(self))
PROPERTY(is_odd, !divides(cx, jj_int(2), self))
PROPERTY(is_same_as, is_same(cx, self, operand(cx, args)))
PROPERTY(is_string, self.kind == JJ_STRING)
PROPERTY(is_true, self.kind == JJ_BOOL && self.integer)
PROPERTY(is_undefined, self.kind == JJ_UNDEFINED)
COMPARISON(is_eq, JJ_EQUAL)
COMPARISON(is_ne, JJ_NOT_EQUAL)
COMPARISON(is_lt, JJ_LESS)
COMPARISON(is_le, JJ_LESS_EQUAL)
COMPARISON(is_gt, JJ_GREATER)
COMPARISON(is_ge, JJ_GREATER_EQUAL)
COMPARISON(is_in, JJ_IN)

const jj_builtin jj_tests[] = {
    {"boolean", is_boolean},
    {"callable", is_callable},
    {"defined", is_defined},
    {"divisibleby", is_divisible_by},
    {"even", is_even},
    {"false", is_false},
    {"float", is_float},
    {"in", is_in},
    {"integer", is_integer},
    {"iterable", is_iterable},
    {"mapping", is_mapping},
    {"none", is_none},
    {"number", is_number},
    {"odd", is_odd},
    {"sameas", is_same_as},
    {"sequence", is_iterable},
    {"string", is_string},
    {"true", is_true},
    {"undefined", is_undefined},
    {"==", is_eq},
    {"eq", is_eq},
    {"equalto", is_eq},
    {"!=", is_ne},
    {"ne", is_ne},
    {"<", is_lt},
    {"lt", is_lt},
    {"lessthan", is_lt},
    {"<=", is_le},
    {"le", is_le},
    {">", is_gt},
    {"gt", is_gt},
    {"greaterthan", is_gt},
    {">=", is_ge},
    {"ge", is_ge},
    {0},
};
