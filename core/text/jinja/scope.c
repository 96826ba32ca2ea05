/* Jinja's variable scopes, as one stack of bindings. */
#include "text/jinja/builtins.h"
#include "text/jinja/machine.h"

enum { NAMES_PER_STEP = 16 };

typedef struct binding {
    zn_str name;
    jj_value value;
} binding;

void jj_push_scope(jj_machine *m, jj_scope *scope, const jj_scope *parent) {
    *scope = (jj_scope){.parent = parent,
                        .caller = m->scope,
                        .serial = m->n_scopes++,
                        .first = m->bindings.size / sizeof(binding)};
    m->scope = scope;
}

void jj_pop_scope(jj_machine *m) {
    zn_buffer_truncate(&m->bindings, m->scope->first * sizeof(binding));
    m->scope = m->scope->caller;
}

const jj_scope *jj_find_scope(const jj_machine *m, uint64_t serial) {
    const jj_scope *scope = m->scope;
    while (scope->serial != serial && scope->caller) scope = scope->caller;
    return scope;
}

static binding *find_in(jj_machine *m, const jj_scope *scope, zn_str name) {
    m->n_compared += 1 + scope->count * (1 + name.size / 64);
    if (m->n_compared >= 16 * NAMES_PER_STEP) {
        jj_spend_steps(m->cx, m->n_compared / NAMES_PER_STEP);
        m->n_compared = 0;
    }
    binding *bindings = (binding *)m->bindings.data;
    for (size_t i = scope->first; i < scope->first + scope->count; i++)
        if (zn_str_equal(bindings[i].name, name)) return &bindings[i];
    return NULL;
}

void jj_bind(jj_machine *m, zn_str name, jj_value value) {
    binding *found = find_in(m, m->scope, name);
    if (!found) {
        found = zn_buffer_extend(&m->bindings, sizeof *found);
        m->scope->count += found != NULL;
    }
    if (found)
        *found = (binding){name, value};
    else
        jj_out_of_memory(m->cx);
}

jj_value jj_look_up(jj_machine *m, zn_str name) {
    for (const jj_scope *scope = m->scope; scope; scope = scope->parent) {
        const binding *found = find_in(m, scope, name);
        if (found) return found->value;
    }
    jj_function global = jj_find_builtin(jj_globals, name);
    if (global) return (jj_value){.kind = JJ_FUNCTION, .function = {global, NULL}};
    return (jj_value){.kind = JJ_UNDEFINED, .missing = name};
}
