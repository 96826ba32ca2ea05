/* Parses Jinja's expressions by recursive descent, with the tightest binding first in the file. */
#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

enum { COMPARISON, SUM, JOIN, PRODUCT, POWER, N_LEVELS };

static const struct {
    const char *symbol;
    jj_operator op;
    int level;
} operators[] = {
    {"==", JJ_EQUAL, COMPARISON},     {"!=", JJ_NOT_EQUAL, COMPARISON},
    {"<", JJ_LESS, COMPARISON},       {"<=", JJ_LESS_EQUAL, COMPARISON},
    {">", JJ_GREATER, COMPARISON},    {">=", JJ_GREATER_EQUAL, COMPARISON},
    {"in", JJ_IN, COMPARISON},        {"+", JJ_ADD, SUM},
    {"-", JJ_SUBTRACT, SUM},          {"~", JJ_JOIN, JOIN},
    {"*", JJ_MULTIPLY, PRODUCT},      {"/", JJ_DIVIDE, PRODUCT},
    {"//", JJ_FLOOR_DIVIDE, PRODUCT}, {"%", JJ_MODULO, PRODUCT},
    {"**", JJ_POWER, POWER},
};

/* Every recursion passes through here, which bounds the stack. */
static jj_node *nested(jj_parser *p, jj_node *(*parse)(jj_parser *)) {
    if (!jj_enter(p->cx)) return p->spare;
    jj_node *node = parse(p);
    jj_leave(p->cx);
    return node;
}

static jj_node *parse_collection(jj_parser *p, jj_node_kind kind, const char *closer) {
    jj_node *node = jj_new_node(p, kind, NULL);
    for (jj_node **link = &node->items; jj_more_items(p, link == &node->items, closer);) {
        *link = jj_parse_expression(p);
        link = &(*link)->next;
        if (kind != JJ_NODE_DICT) continue;
        jj_expect(p, ":");
        *link = jj_parse_expression(p);
        link = &(*link)->next;
    }
    return node;
}

static bool is_string(const jj_token *token) {
    return token->kind == JJ_TOKEN_LITERAL && token->literal.kind == JJ_STRING;
}

/* Neighbouring strings are one. */
static jj_node *parse_literal(jj_parser *p) {
    jj_value value = p->token++->literal;
    if (value.kind != JJ_STRING) return jj_new_literal(p, value);
    while (is_string(p->token))
        value.string = jj_concat(p->cx, value.string, p->token++->literal.string);
    /* Renders share the literal, so none may grow it in place. */
    return jj_new_literal(p, jj_str(jj_trusted(jj_bytes(value.string))));
}

static jj_node *parse_primary(jj_parser *p) {
    if (p->token->kind == JJ_TOKEN_LITERAL) return parse_literal(p);
    if (jj_accept(p, "true") || jj_accept(p, "True")) return jj_new_literal(p, jj_bool(true));
    if (jj_accept(p, "false") || jj_accept(p, "False")) return jj_new_literal(p, jj_bool(false));
    if (jj_accept(p, "none") || jj_accept(p, "None")) return jj_new_literal(p, jj_none());
    if (jj_accept(p, "[")) return parse_collection(p, JJ_NODE_LIST, "]");
    if (jj_accept(p, "{")) return parse_collection(p, JJ_NODE_DICT, "}");
    if (jj_accept(p, "(")) {
        if (jj_accept(p, ")")) return jj_new_node(p, JJ_NODE_TUPLE, NULL);
        jj_node *inner = jj_parse_tuple(p, jj_parse_expression);
        jj_expect(p, ")");
        return inner;
    }
    if (p->token->kind != JJ_TOKEN_NAME) jj_unexpected(p, "a value");
    jj_node *node = jj_new_node(p, JJ_NODE_NAME, NULL);
    node->name = jj_expect_name(p);
    return node;
}

/* This starts after the opening parenthesis. */
static jj_node *parse_arguments(jj_parser *p) {
    jj_node *first = NULL, **link = &first;
    zn_str keyword = {0};
    for (size_t count = 0; jj_more_items(p, count == 0, ")"); count++) {
        if (count == JJ_MAX_ARGS) jj_report(p->cx, "a call has over %d arguments", JJ_MAX_ARGS);
        if (p->token->kind == JJ_TOKEN_NAME && jj_token_is(p->token + 1, "=")) {
            keyword = jj_expect_name(p);
            jj_expect(p, "=");
        } else if (keyword.size) {
            jj_report(p->cx, "a positional argument follows a named one");
        }
        *link = jj_parse_expression(p);
        (*link)->keyword = keyword;
        link = &(*link)->next;
    }
    return first;
}

static jj_node *parse_bound(jj_parser *p) {
    if (jj_token_is(p->token, ":") || jj_token_is(p->token, "]"))
        return jj_new_literal(p, jj_none());
    return jj_parse_expression(p);
}

/* This starts after the opening bracket. */
static jj_node *parse_subscript(jj_parser *p, jj_node *subject) {
    jj_node *first = jj_token_is(p->token, ":") ? parse_bound(p) : jj_parse_expression(p);
    jj_node *node = jj_new_node(p, jj_accept(p, ":") ? JJ_NODE_SLICE : JJ_NODE_ITEM, subject);
    if (node->kind == JJ_NODE_ITEM) {
        node->operand = first;
    } else {
        jj_node *stop = parse_bound(p);
        stop->next = jj_accept(p, ":") ? parse_bound(p) : jj_new_literal(p, jj_none());
        first->next = stop;
        node->items = first;
    }
    jj_expect(p, "]");
    return node;
}

/* This starts after the dot. */
static jj_node *parse_attribute(jj_parser *p, jj_node *subject) {
    bool is_index = p->token->kind == JJ_TOKEN_LITERAL && p->token->literal.kind == JJ_INT;
    jj_node *node = jj_new_node(p, is_index ? JJ_NODE_ITEM : JJ_NODE_ATTRIBUTE, subject);
    if (is_index)
        node->operand = parse_literal(p);
    else
        node->name = jj_expect_name(p);
    return node;
}

static jj_node *parse_postfix(jj_parser *p) {
    for (jj_node *node = parse_primary(p);;) {
        if (jj_accept(p, ".")) {
            node = parse_attribute(p, node);
        } else if (jj_accept(p, "[")) {
            node = parse_subscript(p, node);
        } else if (jj_accept(p, "(")) {
            node = jj_new_node(p, JJ_NODE_CALL, node);
            node->items = parse_arguments(p);
        } else {
            return node;
        }
    }
}

static jj_node *new_binary(jj_parser *p, jj_operator op, jj_node *left, jj_node *right) {
    jj_node *node = jj_new_node(p, JJ_NODE_BINARY, left);
    node->op = op;
    node->operand = right;
    return node;
}

static jj_node *parse_signed(jj_parser *p) {
    bool negative = jj_accept(p, "-");
    if (!negative && !jj_accept(p, "+")) return parse_postfix(p);
    jj_node *zero = jj_new_literal(p, jj_int(0));
    return new_binary(p, negative ? JJ_SUBTRACT : JJ_ADD, zero, nested(p, parse_signed));
}

jj_node *jj_parse_filter(jj_parser *p, jj_node *subject) {
    jj_node *node = jj_new_node(p, JJ_NODE_FILTER, subject);
    node->name = jj_expect_name(p);
    node->function = jj_find_filter(node->name);
    if (jj_accept(p, "(")) node->items = parse_arguments(p);
    return node;
}

/* A test may take one argument without parentheses: `x is divisibleby 3`. */
static bool starts_test_argument(const jj_token *token) {
    static const char *const keywords[] = {"else", "or", "and", "if", "in", "is", "not"};
    for (size_t i = 0; i < ZN_COUNT(keywords); i++)
        if (jj_token_is(token, keywords[i])) return false;
    return token->kind == JJ_TOKEN_NAME || token->kind == JJ_TOKEN_LITERAL ||
           jj_token_is(token, "[") || jj_token_is(token, "{");
}

static jj_node *parse_test(jj_parser *p, jj_node *subject) {
    bool negated = jj_accept(p, "not");
    jj_node *node = jj_new_node(p, JJ_NODE_TEST, subject);
    node->name = jj_expect_name(p);
    node->function = jj_find_builtin(jj_tests, node->name);
    if (jj_accept(p, "("))
        node->items = parse_arguments(p);
    else if (starts_test_argument(p->token))
        node->items = parse_postfix(p);
    return negated ? jj_new_node(p, JJ_NODE_NOT, node) : node;
}

static jj_node *parse_filtered(jj_parser *p) {
    for (jj_node *node = parse_signed(p);;) {
        if (jj_accept(p, "|"))
            node = jj_parse_filter(p, node);
        else if (jj_accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

static bool accept_operator(jj_parser *p, int level, jj_operator *op) {
    if (level == COMPARISON && jj_accept(p, "not")) {
        jj_expect(p, "in");
        *op = JJ_NOT_IN;
        return true;
    }
    for (size_t i = 0; i < ZN_COUNT(operators); i++) {
        *op = operators[i].op;
        if (operators[i].level == level && jj_accept(p, operators[i].symbol)) return true;
    }
    return false;
}

static jj_node *parse_arithmetic(jj_parser *p, int level) {
    if (level == N_LEVELS) return parse_filtered(p);
    jj_node *node = parse_arithmetic(p, level + 1);
    for (jj_operator op; accept_operator(p, level, &op);)
        node = new_binary(p, op, node, parse_arithmetic(p, level + 1));
    return node;
}

static jj_node *new_logical(jj_parser *p, jj_node_kind kind, jj_node *left, jj_node *right) {
    jj_node *node = jj_new_node(p, kind, left);
    node->operand = right;
    return node;
}

/* a < b < c is a < b and b < c. */
static jj_node *parse_comparison(jj_parser *p) {
    jj_node *left = parse_arithmetic(p, SUM), *all = NULL;
    for (jj_operator op; accept_operator(p, COMPARISON, &op);) {
        jj_node *right = parse_arithmetic(p, SUM);
        jj_node *comparison = new_binary(p, op, left, right);
        all = all ? new_logical(p, JJ_NODE_AND, all, comparison) : comparison;
        left = right;
    }
    return all ? all : left;
}

static jj_node *parse_not(jj_parser *p) {
    if (!jj_accept(p, "not")) return parse_comparison(p);
    return jj_new_node(p, JJ_NODE_NOT, nested(p, parse_not));
}

static jj_node *parse_and(jj_parser *p) {
    jj_node *node = parse_not(p);
    while (jj_accept(p, "and")) node = new_logical(p, JJ_NODE_AND, node, parse_not(p));
    return node;
}

jj_node *jj_parse_or(jj_parser *p) {
    jj_node *node = parse_and(p);
    while (jj_accept(p, "or")) node = new_logical(p, JJ_NODE_OR, node, parse_and(p));
    return node;
}

static jj_node *parse_choice(jj_parser *p) {
    jj_node *node = jj_parse_or(p);
    while (jj_accept(p, "if")) {
        node = jj_new_node(p, JJ_NODE_CHOICE, node);
        node->condition = jj_parse_or(p);
        node->otherwise =
            jj_accept(p, "else") ? jj_parse_expression(p) : jj_new_literal(p, jj_undefined());
    }
    return node;
}

jj_node *jj_parse_expression(jj_parser *p) {
    return nested(p, parse_choice);
}

static bool ends_tuple(const jj_token *token) {
    return jj_token_is(token, ")") || jj_token_is(token, "}}") || jj_token_is(token, "%}");
}

jj_node *jj_parse_tuple(jj_parser *p, jj_node *(*parse)(jj_parser *)) {
    jj_node *last = nested(p, parse);
    if (!jj_token_is(p->token, ",")) return last;
    jj_node *tuple = jj_new_node(p, JJ_NODE_TUPLE, NULL);
    tuple->items = last;
    while (jj_accept(p, ",") && !ends_tuple(p->token)) {
        jj_node *item = nested(p, parse);
        last->next = item;
        last = item;
    }
    return tuple;
}
