/* Evaluates Jinja's expressions, from left to right (a tree-walking interpreter). */
#include "text/jinja/builtins.h"
#include "text/jinja/machine.h"

/* With `prints`, the caller is about to print the value. A macro or a sum of strings then writes
 * its own text to the output, rather than copy a long message once for each level of the template.
 */
static jj_value evaluate(jj_machine *m, const jj_node *expression, bool prints);

static jj_list evaluate_all(jj_machine *m, const jj_node *items) {
    jj_list list = {0};
    for (; items; items = items->next) jj_push(m->cx, &list, jj_evaluate(m, items));
    return list;
}

static jj_value evaluate_dict(jj_machine *m, const jj_node *node) {
    jj_list pairs = {0};
    for (const jj_node *item = node->items; item; item = item->next->next) {
        jj_value key = jj_evaluate(m, item);
        jj_pairs_set(m->cx, &pairs, key, jj_evaluate(m, item->next));
    }
    return jj_mapping(m->cx, JJ_DICT, pairs);
}

static void evaluate_args(jj_machine *m, const jj_node *items, jj_args *args) {
    args->count = args->n_positional = 0;
    for (; items; items = items->next) {
        args->values[args->count] = jj_evaluate(m, items);
        args->names[args->count++] = items->keyword;
        args->n_positional += items->keyword.size == 0;
    }
}

static jj_value call_macro(jj_machine *m, jj_value macro, const jj_args *args, bool prints) {
    const jj_node *definition = macro.macro.node;
    jj_scope scope;
    jj_push_scope(m, &scope, jj_find_scope(m, macro.macro.scope));
    size_t position = 0, used = 0;
    for (const jj_node *parameter = definition->items; parameter; parameter = parameter->next) {
        const jj_value *given = jj_find_arg(args, position++, parameter->name);
        jj_value value = {.kind = JJ_UNDEFINED, .missing = parameter->name};
        if (given)
            value = *given;
        else if (parameter->operand)
            value = jj_evaluate(m, parameter->operand);
        jj_bind(m, parameter->name, value);
        used += given != NULL;
    }
    if (used != args->count)
        jj_report(m->cx, "the macro '%.*s' does not take these arguments",
                  ZN_STR_ARG(definition->name));
    if (prints) jj_execute(m, definition->body);
    jj_value text = prints ? jj_text("") : jj_capture(m, definition->body);
    jj_pop_scope(m);
    return text;
}

/* A method is bound to *self here, without allocating. */
static jj_value evaluate_callee(jj_machine *m, const jj_node *node, jj_value *self) {
    if (node->kind != JJ_NODE_ATTRIBUTE) return jj_evaluate(m, node);
    *self = jj_evaluate(m, node->subject);
    jj_function method = jj_find_method(*self, node->name);
    if (method) return (jj_value){.kind = JJ_FUNCTION, .function = {method, self}};
    jj_value callee = jj_attribute(m->cx, *self, node->name);
    if (callee.kind != JJ_UNDEFINED) return callee;
    return jj_fail(m->cx, "the method '%.*s' of %s is not supported", ZN_STR_ARG(node->name),
                   jj_type_name(*self));
}

static jj_value evaluate_call(jj_machine *m, const jj_node *node, bool prints) {
    jj_value self = jj_undefined();
    jj_value callee = evaluate_callee(m, node->subject, &self);
    jj_args args;
    evaluate_args(m, node->items, &args);
    if (!jj_ok(m->cx)) return jj_undefined();
    if (callee.kind == JJ_MACRO) return call_macro(m, callee, &args, prints);
    if (callee.kind != JJ_FUNCTION) return jj_cannot(m->cx, "call", callee);
    return callee.function.call(m->cx, callee.function.self ? *callee.function.self : self, &args);
}

static jj_value evaluate_builtin(jj_machine *m, const jj_node *node, jj_value subject) {
    jj_args args;
    evaluate_args(m, node->items, &args);
    const char *kind = node->kind == JJ_NODE_TEST ? "test" : "filter";
    return jj_call_builtin(m->cx, node->function, kind, node->name, subject, &args);
}

static jj_value evaluate_slice(jj_machine *m, const jj_node *node, jj_value subject) {
    jj_value start = jj_evaluate(m, node->items);
    jj_value stop = jj_evaluate(m, node->items->next);
    return jj_slice(m->cx, subject, start, stop, jj_evaluate(m, node->items->next->next));
}

static jj_value evaluate_capture(jj_machine *m, const jj_node *node) {
    jj_scope scope;
    jj_push_scope(m, &scope, m->scope);
    jj_value text = jj_capture(m, node->body);
    jj_pop_scope(m);
    return text;
}

/* Evaluates the kinds of node that start by evaluating their subject. */
static jj_value apply(jj_machine *m, const jj_node *node, jj_value subject) {
    switch (node->kind) {
    case JJ_NODE_ATTRIBUTE: return jj_attribute(m->cx, subject, node->name);
    case JJ_NODE_ITEM: return jj_item(m->cx, subject, jj_evaluate(m, node->operand));
    case JJ_NODE_SLICE: return evaluate_slice(m, node, subject);
    case JJ_NODE_NOT: return jj_bool(!jj_truth(subject));
    case JJ_NODE_AND: return jj_truth(subject) ? jj_evaluate(m, node->operand) : subject;
    case JJ_NODE_OR: return jj_truth(subject) ? subject : jj_evaluate(m, node->operand);
    case JJ_NODE_BINARY: return jj_operate(m->cx, node->op, subject, jj_evaluate(m, node->operand));
    default: return evaluate_builtin(m, node, subject);
    }
}

/* Prints the left side of a sum of strings, and gives what is left to print. */
static jj_value print_sum(jj_machine *m, const jj_node *node) {
    jj_value left = evaluate(m, node->subject, true);
    if (left.kind != JJ_STRING) return apply(m, node, left);
    jj_print(m->cx, m->out, left);
    return jj_operate(m->cx, JJ_ADD, jj_text(""), evaluate(m, node->operand, true));
}

static jj_value evaluate_kind(jj_machine *m, const jj_node *node, bool prints) {
    if (prints && node->kind == JJ_NODE_BINARY && node->op == JJ_ADD) return print_sum(m, node);
    switch (node->kind) {
    case JJ_NODE_LITERAL: return node->literal;
    case JJ_NODE_NAME: return jj_look_up(m, node->name);
    case JJ_NODE_LIST: return jj_sequence(JJ_LIST, evaluate_all(m, node->items));
    case JJ_NODE_TUPLE: return jj_sequence(JJ_TUPLE, evaluate_all(m, node->items));
    case JJ_NODE_DICT: return evaluate_dict(m, node);
    case JJ_NODE_CALL: return evaluate_call(m, node, prints);
    case JJ_NODE_CAPTURE: return evaluate_capture(m, node);
    case JJ_NODE_CHOICE: {
        bool chosen = jj_truth(jj_evaluate(m, node->condition));
        return jj_evaluate(m, chosen ? node->subject : node->otherwise);
    }
    default: return apply(m, node, jj_evaluate(m, node->subject));
    }
}

static jj_value evaluate(jj_machine *m, const jj_node *expression, bool prints) {
    m->cx->line = expression->line;
    if (!jj_enter(m->cx)) return jj_undefined();
    jj_value value = evaluate_kind(m, expression, prints);
    jj_leave(m->cx);
    return jj_ok(m->cx) ? value : jj_undefined();
}

jj_value jj_evaluate(jj_machine *m, const jj_node *expression) {
    return evaluate(m, expression, false);
}

void jj_print_expression(jj_machine *m, const jj_node *expression) {
    jj_print(m->cx, m->out, evaluate(m, expression, true));
}
