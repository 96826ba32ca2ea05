/* The Jinja parser's cursor over tokens, and its constructors of nodes. */
#include "text/jinja/parser.h"

bool jj_token_is(const jj_token *token, const char *text) {
    return (token->kind == JJ_TOKEN_NAME || token->kind == JJ_TOKEN_SYMBOL) &&
           zn_str_is(token->text, text);
}

bool jj_accept(jj_parser *p, const char *text) {
    if (!jj_ok(p->cx) || !jj_token_is(p->token, text)) return false;
    p->cx->line = p->token++->line;
    return true;
}

void jj_unexpected(jj_parser *p, const char *wanted) {
    p->cx->line = p->token->line;
    if (p->token->kind == JJ_TOKEN_END)
        jj_report(p->cx, "expected %s before the end of the template", wanted);
    else if (p->token->kind == JJ_TOKEN_LITERAL)
        jj_report(p->cx, "expected %s, not a literal", wanted);
    else
        jj_report(p->cx, "expected %s, not '%.*s'", wanted, ZN_STR_ARG(p->token->text));
}

void jj_expect(jj_parser *p, const char *text) {
    if (jj_accept(p, text)) return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", text);
    jj_unexpected(p, quoted);
}

zn_str jj_expect_name(jj_parser *p) {
    if (p->token->kind == JJ_TOKEN_NAME) return p->token++->text;
    jj_unexpected(p, "a name");
    return zn_str_of("");
}

jj_node *jj_new_node(jj_parser *p, jj_node_kind kind, jj_node *subject) {
    jj_node *node = jj_alloc(p->cx, sizeof *node);
    if (!node) node = p->spare;
    *node = (jj_node){.kind = kind, .line = p->token->line, .subject = subject};
    return node;
}

jj_node *jj_new_literal(jj_parser *p, jj_value value) {
    jj_node *node = jj_new_node(p, JJ_NODE_LITERAL, NULL);
    node->literal = value;
    return node;
}

bool jj_more_items(jj_parser *p, bool is_first, const char *closer) {
    if (is_first || jj_accept(p, ",")) return !jj_accept(p, closer) && jj_ok(p->cx);
    jj_expect(p, closer);
    return false;
}
