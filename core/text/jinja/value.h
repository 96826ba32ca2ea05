/* value.h: a Jinja template's values, which behave as Python's do. Private. They are passed by
 * copy, and what they point to lives as long as their context. */
#ifndef ZN_JINJA_VALUE_H
#define ZN_JINJA_VALUE_H

#include "text/jinja/strings.h"

typedef enum jj_kind {
    JJ_UNDEFINED,
    JJ_NONE,
    JJ_BOOL,
    JJ_INT,
    JJ_FLOAT,
    JJ_STRING,
    JJ_LIST,
    JJ_TUPLE,
    JJ_DICT,
    JJ_NAMESPACE,
    JJ_LOOP,
    JJ_MACRO,
    JJ_FUNCTION,
} jj_kind;

typedef struct jj_value jj_value;
typedef struct jj_args jj_args;

/* This is a filter, test or method of `self`, or a global function. */
typedef jj_value (*jj_function)(jj_context *cx, jj_value self, const jj_args *args);

/* {0} is empty. */
typedef struct jj_list {
    jj_value *items;
    size_t count, capacity;
} jj_list;

typedef struct jj_loop {
    jj_list list;
    size_t index;
} jj_loop;

struct jj_value {
    jj_kind kind;
    union {
        zn_str missing;  /* undefined: the name that was looked for, if any */
        int64_t integer; /* a bool too */
        double real;
        jj_string string;
        jj_list list;   /* a tuple too */
        jj_list *pairs; /* dict or namespace: keys and values by turns, in order of insertion */
        const jj_loop *loop;
        struct {
            const struct jj_node *node;
            uint64_t scope; /* the serial number of the one that defined it */
        } macro;
        struct {
            jj_function call;
            const jj_value *self; /* NULL unless it is a method */
        } function;
    };
};

/* Positional arguments come first, with empty names. */
struct jj_args {
    jj_value values[JJ_MAX_ARGS];
    zn_str names[JJ_MAX_ARGS];
    size_t count, n_positional;
};

static inline jj_value jj_undefined(void) {
    return (jj_value){.kind = JJ_UNDEFINED};
}

static inline jj_value jj_none(void) {
    return (jj_value){.kind = JJ_NONE};
}

static inline jj_value jj_bool(bool truth) {
    return (jj_value){.kind = JJ_BOOL, .integer = truth};
}

static inline jj_value jj_int(int64_t integer) {
    return (jj_value){.kind = JJ_INT, .integer = integer};
}

static inline jj_value jj_float(double real) {
    return (jj_value){.kind = JJ_FLOAT, .real = real};
}

static inline jj_value jj_str(jj_string string) {
    return (jj_value){.kind = JJ_STRING, .string = string};
}

static inline jj_value jj_text(const char *text) {
    return jj_str(jj_trusted(zn_str_of(text)));
}

static inline jj_value jj_sequence(jj_kind kind, jj_list list) {
    return (jj_value){.kind = kind, .list = list};
}

static inline bool jj_is_integer(jj_value value) {
    return value.kind == JJ_INT || value.kind == JJ_BOOL;
}

static inline bool jj_is_number(jj_value value) {
    return jj_is_integer(value) || value.kind == JJ_FLOAT;
}

static inline bool jj_is_list(jj_value value) {
    return value.kind == JJ_LIST || value.kind == JJ_TUPLE;
}

/* The value must be a number. */
static inline double jj_real(jj_value value) {
    return value.kind == JJ_FLOAT ? value.real : (double)value.integer;
}

/* Reports a failure and evaluates to undefined. */
#define jj_fail(cx, ...) (jj_report((cx), __VA_ARGS__), jj_undefined())

/* ---- value.c ---- */

/* Returns Python's name for its type. */
const char *jj_type_name(jj_value value);
/* Fails with "cannot ACTION TYPE", or by naming what is undefined. */
jj_value jj_cannot(jj_context *cx, const char *action, jj_value value);

void jj_push(jj_context *cx, jj_list *list, jj_value item);
/* kind is JJ_DICT or JJ_NAMESPACE. */
jj_value jj_mapping(jj_context *cx, jj_kind kind, jj_list pairs);
/* Returns the key's value, or NULL. */
jj_value *jj_pairs_find(jj_context *cx, const jj_list *pairs, jj_value key);
void jj_pairs_set(jj_context *cx, jj_list *pairs, jj_value key, jj_value value);

bool jj_truth(jj_value value);
bool jj_equal(jj_context *cx, jj_value a, jj_value b);
/* Returns a negative number, zero or a positive one. It fails for values that Python cannot
 * order. */
int jj_order(jj_context *cx, jj_value a, jj_value b);
/* Returns what a loop over it visits. The items may be shared: copy them before any change. */
jj_list jj_iterate(jj_context *cx, jj_value value);

/* Finds an argument by position or name, and returns NULL when it was not given. */
const jj_value *jj_find_arg(const jj_args *args, size_t position, zn_str name);
jj_value jj_arg(const jj_args *args, size_t position, const char *name, jj_value fallback);
/* These fail on another type. The integer's fallback also stands for none. */
int64_t jj_int_arg(jj_context *cx, const jj_args *args, size_t position, const char *name,
                   int64_t fallback);
jj_string jj_expect_string(jj_context *cx, jj_value value);

/* ---- access.c: a.b, a[b] and a[b:c:d] ---- */

jj_value jj_attribute(jj_context *cx, jj_value object, zn_str name);
jj_value jj_item(jj_context *cx, jj_value object, jj_value key);
jj_value jj_slice(jj_context *cx, jj_value object, jj_value start, jj_value stop, jj_value step);

/* ---- print.c ---- */

/* These are Python's str, repr and json.dumps. */
void jj_print(jj_context *cx, jj_builder *out, jj_value value);
void jj_print_repr(jj_context *cx, jj_builder *out, jj_value value);
jj_string jj_to_string(jj_context *cx, jj_value value);

typedef struct jj_json_style {
    const jj_string *indent; /* NULL for one line */
    jj_string item_separator, key_separator;
    bool sort_keys, ascii;
} jj_json_style;

void jj_print_json(jj_context *cx, jj_builder *out, jj_value value, const jj_json_style *style);

/* ---- operators.c ---- */

typedef enum jj_operator {
    JJ_ADD,
    JJ_SUBTRACT,
    JJ_MULTIPLY,
    JJ_DIVIDE,
    JJ_FLOOR_DIVIDE,
    JJ_MODULO,
    JJ_POWER,
    JJ_JOIN,
    JJ_EQUAL,
    JJ_NOT_EQUAL,
    JJ_LESS,
    JJ_LESS_EQUAL,
    JJ_GREATER,
    JJ_GREATER_EQUAL,
    JJ_IN,
    JJ_NOT_IN,
} jj_operator;

jj_value jj_operate(jj_context *cx, jj_operator op, jj_value left, jj_value right);

#endif
