/* machine.h: the state of one Jinja render, shared by expressions and statements. Private. */
#ifndef ZN_JINJA_MACHINE_H
#define ZN_JINJA_MACHINE_H

#include "text/jinja/syntax.h"

/* This is a run of the machine's bindings. Only the innermost scope gains any, so they form a
 * stack, and the passes of a loop allocate nothing. */
typedef struct jj_scope {
    const struct jj_scope *parent; /* where names are looked for next */
    struct jj_scope *caller;       /* what becomes current again */
    uint64_t serial;
    size_t first, count;
} jj_scope;

typedef struct jj_machine {
    jj_context *cx;
    jj_builder *out;
    jj_scope *scope;
    zn_buffer bindings;
    uint64_t n_scopes;
    uint64_t n_compared; /* names, that are yet to be counted as steps */
} jj_machine;

/* `scope` is the caller's, until it pops. */
void jj_push_scope(jj_machine *m, jj_scope *scope, const jj_scope *parent);
void jj_pop_scope(jj_machine *m);
/* Returns the open scope with this serial number, or else the outermost. */
const jj_scope *jj_find_scope(const jj_machine *m, uint64_t serial);
void jj_bind(jj_machine *m, zn_str name, jj_value value);
jj_value jj_look_up(jj_machine *m, zn_str name);

jj_value jj_evaluate(jj_machine *m, const jj_node *expression);
void jj_print_expression(jj_machine *m, const jj_node *expression);
/* Runs statements in the current scope. */
void jj_execute(jj_machine *m, const jj_node *statements);
/* Does the same, but gives what they print as a string. */
jj_value jj_capture(jj_machine *m, const jj_node *statements);

#endif
