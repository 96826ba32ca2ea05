/* Executes Jinja's statements: conditions, loops, assignments and macros' definitions. */
#include "text/jinja/machine.h"

typedef enum { GO_ON, BREAK, CONTINUE } flow;

static flow run_all(jj_machine *m, const jj_node *statements);
static void assign(jj_machine *m, const jj_node *target, jj_value value);

static void unpack(jj_machine *m, const jj_node *targets, jj_value value) {
    jj_list list = jj_iterate(m->cx, value);
    size_t i = 0;
    for (; targets && i < list.count; targets = targets->next) assign(m, targets, list.items[i++]);
    if (targets || i < list.count) jj_report(m->cx, "cannot unpack %zu values here", list.count);
}

static void assign(jj_machine *m, const jj_node *target, jj_value value) {
    if (target->kind == JJ_NODE_NAME) {
        jj_bind(m, target->name, value);
    } else if (target->kind == JJ_NODE_TUPLE) {
        unpack(m, target->items, value);
    } else {
        jj_value object = jj_evaluate(m, target->subject);
        if (object.kind == JJ_NAMESPACE)
            jj_pairs_set(m->cx, object.pairs, jj_str(jj_trusted(target->name)), value);
        else
            jj_cannot(m->cx, "set an attribute of", object);
    }
}

/* The condition goes first, so that loop.last and its like count only what passes. */
static jj_list loop_items(jj_machine *m, const jj_node *node) {
    jj_value subject = jj_evaluate(m, node->subject);
    /* Each pass counts for itself, so a loop that breaks early is cheap. */
    jj_list all = jj_is_list(subject) ? subject.list : jj_iterate(m->cx, subject), kept = {0};
    if (!node->condition) return all;
    jj_scope scope;
    jj_push_scope(m, &scope, m->scope);
    for (size_t i = 0; i < all.count && jj_ok(m->cx); i++) {
        assign(m, node->operand, all.items[i]);
        if (jj_truth(jj_evaluate(m, node->condition))) jj_push(m->cx, &kept, all.items[i]);
    }
    jj_pop_scope(m);
    return kept;
}

/* Each pass has a scope of its own: what it sets is gone in the next. */
static flow run_pass(jj_machine *m, const jj_node *node, const jj_loop *loop) {
    jj_scope scope;
    jj_push_scope(m, &scope, m->scope);
    if (loop) {
        jj_bind(m, zn_str_of("loop"), (jj_value){.kind = JJ_LOOP, .loop = loop});
        assign(m, node->operand, loop->list.items[loop->index]);
    }
    flow next = run_all(m, loop ? node->body : node->otherwise);
    jj_pop_scope(m);
    return next;
}

static flow run_for(jj_machine *m, const jj_node *node) {
    jj_list list = loop_items(m, node);
    if (list.count == 0) return run_pass(m, node, NULL);
    /* The loop is not on the stack, since a namespace may keep it. */
    jj_loop *loop = jj_alloc(m->cx, sizeof *loop);
    for (size_t i = 0; loop && i < list.count && jj_ok(m->cx); i++) {
        *loop = (jj_loop){list, i};
        if (run_pass(m, node, loop) == BREAK) break;
    }
    return GO_ON;
}

static flow run(jj_machine *m, const jj_node *node) {
    switch (node->kind) {
    case JJ_NODE_IF:
        return run_all(m, jj_truth(jj_evaluate(m, node->condition)) ? node->body : node->otherwise);
    case JJ_NODE_FOR: return run_for(m, node);
    case JJ_NODE_BREAK: return BREAK;
    case JJ_NODE_CONTINUE: return CONTINUE;
    case JJ_NODE_SET: assign(m, node->operand, jj_evaluate(m, node->subject)); return GO_ON;
    case JJ_NODE_MACRO:
        jj_bind(m, node->name, (jj_value){.kind = JJ_MACRO, .macro = {node, m->scope->serial}});
        return GO_ON;
    default: jj_print_expression(m, node->subject); return GO_ON;
    }
}

static flow run_all(jj_machine *m, const jj_node *statements) {
    if (!jj_enter(m->cx)) return GO_ON;
    flow next = GO_ON;
    for (; statements && next == GO_ON && jj_spend_steps(m->cx, 1); statements = statements->next)
        next = run(m, statements);
    jj_leave(m->cx);
    return next;
}

void jj_execute(jj_machine *m, const jj_node *statements) {
    run_all(m, statements);
}

jj_value jj_capture(jj_machine *m, const jj_node *statements) {
    jj_builder captured = {0}, *outer = m->out;
    m->out = &captured;
    run_all(m, statements);
    m->out = outer;
    return jj_str(jj_finish(m->cx, &captured));
}

void jj_run(jj_context *cx, const jj_node *statements, jj_list variables, jj_builder *out) {
    jj_machine m = {.cx = cx, .out = out};
    jj_scope globals;
    jj_push_scope(&m, &globals, NULL);
    for (size_t i = 0; i + 1 < variables.count && jj_ok(cx); i += 2)
        jj_bind(&m, jj_bytes(variables.items[i].string), variables.items[i + 1]);
    run_all(&m, statements);
    zn_buffer_free(&m.bindings);
}
