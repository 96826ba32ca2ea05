/* builtins.h: Jinja's filters, tests, methods and global functions, by name. Private. */
#ifndef ZN_JINJA_BUILTINS_H
#define ZN_JINJA_BUILTINS_H

#include "text/jinja/value.h"

/* A table ends with a NULL name. */
typedef struct jj_builtin {
    const char *name;
    jj_function call;
} jj_builtin;

extern const jj_builtin jj_scalar_filters[], jj_list_filters[], jj_tests[], jj_globals[];
extern const jj_builtin jj_string_methods[], jj_dict_methods[];

/* These give NULL for an unknown name. */
jj_function jj_find_builtin(const jj_builtin *table, zn_str name);
jj_function jj_find_filter(zn_str name);
jj_function jj_find_method(jj_value object, zn_str name);
/* Calls what one of them found, or reports that there is no such `kind`. */
jj_value jj_call_builtin(jj_context *cx, jj_function call, const char *kind, zn_str name,
                         jj_value self, const jj_args *args);

/* These methods are filters too. They turn self into a string first. */
jj_value jj_upper(jj_context *cx, jj_value self, const jj_args *args);
jj_value jj_lower(jj_context *cx, jj_value self, const jj_args *args);
jj_value jj_title(jj_context *cx, jj_value self, const jj_args *args);
jj_value jj_capitalize(jj_context *cx, jj_value self, const jj_args *args);
jj_value jj_trim(jj_context *cx, jj_value self, const jj_args *args);
jj_value jj_replace(jj_context *cx, jj_value self, const jj_args *args);

/* Returns a dict's items as tuples; none for undefined. */
jj_value jj_items(jj_context *cx, jj_value self, const jj_args *args);
/* Returns a dict's items in the order of their keys, with case. */
jj_list jj_sorted_items(jj_context *cx, jj_value dict);
jj_value jj_join(jj_context *cx, jj_list list, jj_string separator);
/* Returns a string's lines, without their line ends. */
jj_list jj_lines(jj_context *cx, jj_string string);

/* These are str.format and the % operator. */
jj_value jj_format_braces(jj_context *cx, jj_value self, const jj_args *args);
jj_value jj_format_percent(jj_context *cx, jj_string format, const jj_value *values, size_t count);

#endif
