/* Parses Jinja's tags. Blocks that capture text become expressions. */
#include "text/jinja/parser.h"

static jj_node *parse_body(jj_parser *p);

/* Takes "{% word" if it is next. */
static bool accept_tag(jj_parser *p, const char *word) {
    if (!jj_token_is(p->token, "{%") || !jj_token_is(p->token + 1, word)) return false;
    return jj_accept(p, "{%") && jj_accept(p, word);
}

static void expect_end(jj_parser *p, const char *word) {
    jj_accept(p, "{%");
    jj_expect(p, word);
}

/* Parses the end of an opening tag, and the statements after it. */
static jj_node *parse_block(jj_parser *p, bool in_loop) {
    jj_expect(p, "%}");
    bool outer = p->in_loop;
    p->in_loop = in_loop;
    jj_node *body = parse_body(p);
    p->in_loop = outer;
    return body;
}

static jj_node *parse_if(jj_parser *p) {
    jj_node *first = NULL, **link = &first;
    do {
        jj_node *node = *link = jj_new_node(p, JJ_NODE_IF, NULL);
        node->condition = jj_parse_tuple(p, jj_parse_expression);
        node->body = parse_block(p, p->in_loop);
        link = &node->otherwise;
    } while (accept_tag(p, "elif"));
    if (accept_tag(p, "else")) *link = parse_block(p, p->in_loop);
    expect_end(p, "endif");
    return first;
}

/* Parses what is assigned to: a name, a namespace's attribute, or a tuple of targets. */
static jj_node *parse_target(jj_parser *p) {
    if (jj_accept(p, "(")) {
        jj_node *tuple = jj_parse_tuple(p, parse_target);
        jj_expect(p, ")");
        return tuple;
    }
    jj_node *node = jj_new_node(p, JJ_NODE_NAME, NULL);
    node->name = jj_expect_name(p);
    if (!jj_accept(p, ".")) return node;
    node = jj_new_node(p, JJ_NODE_ATTRIBUTE, node);
    node->name = jj_expect_name(p);
    return node;
}

static jj_node *parse_for(jj_parser *p) {
    jj_node *node = jj_new_node(p, JJ_NODE_FOR, NULL);
    node->operand = jj_parse_tuple(p, parse_target);
    jj_expect(p, "in");
    node->subject = jj_parse_tuple(p, jj_parse_or);
    if (jj_accept(p, "if")) node->condition = jj_parse_expression(p);
    node->body = parse_block(p, true);
    if (accept_tag(p, "else")) node->otherwise = parse_block(p, p->in_loop);
    expect_end(p, "endfor");
    return node;
}

/* Parses a block's text, through the filters of its opening tag. */
static jj_node *parse_capture(jj_parser *p, bool starts_with_filter, const char *end) {
    jj_node *capture = jj_new_node(p, JJ_NODE_CAPTURE, NULL);
    jj_node *node = starts_with_filter ? jj_parse_filter(p, capture) : capture;
    while (jj_accept(p, "|")) node = jj_parse_filter(p, node);
    capture->body = parse_block(p, false);
    expect_end(p, end);
    return node;
}

static jj_node *parse_set(jj_parser *p) {
    jj_node *node = jj_new_node(p, JJ_NODE_SET, NULL);
    node->operand = jj_parse_tuple(p, parse_target);
    node->subject = jj_accept(p, "=") ? jj_parse_tuple(p, jj_parse_expression)
                                      : parse_capture(p, false, "endset");
    return node;
}

static jj_node *parse_macro(jj_parser *p) {
    jj_node *node = jj_new_node(p, JJ_NODE_MACRO, NULL);
    node->name = jj_expect_name(p);
    jj_expect(p, "(");
    for (jj_node **link = &node->items; jj_more_items(p, link == &node->items, ")");) {
        jj_node *parameter = *link = jj_new_node(p, JJ_NODE_NAME, NULL);
        parameter->name = jj_expect_name(p);
        if (jj_accept(p, "=")) parameter->operand = jj_parse_expression(p);
        link = &parameter->next;
    }
    node->body = parse_block(p, false);
    expect_end(p, "endmacro");
    return node;
}

static jj_node *parse_jump(jj_parser *p, jj_node_kind kind) {
    if (!p->in_loop) jj_report(p->cx, "'break' or 'continue' is outside a loop");
    return jj_new_node(p, kind, NULL);
}

/* Parses from after the first {% to before the last %}. */
static jj_node *parse_tag(jj_parser *p) {
    if (jj_accept(p, "if")) return parse_if(p);
    if (jj_accept(p, "for")) return parse_for(p);
    if (jj_accept(p, "set")) return parse_set(p);
    if (jj_accept(p, "macro")) return parse_macro(p);
    if (jj_accept(p, "break")) return parse_jump(p, JJ_NODE_BREAK);
    if (jj_accept(p, "continue")) return parse_jump(p, JJ_NODE_CONTINUE);
    if (jj_accept(p, "filter"))
        return jj_new_node(p, JJ_NODE_PRINT, parse_capture(p, true, "endfilter"));
    if (jj_accept(p, "generation"))
        return jj_new_node(p, JJ_NODE_PRINT, parse_capture(p, false, "endgeneration"));
    zn_str name = jj_expect_name(p);
    jj_report(p->cx, "the tag '%.*s' is not supported", ZN_STR_ARG(name));
    return p->spare;
}

static jj_node *parse_statement(jj_parser *p) {
    if (p->token->kind == JJ_TOKEN_TEXT) {
        jj_node *text = jj_new_literal(p, jj_str(jj_trusted(p->token->text)));
        jj_node *node = jj_new_node(p, JJ_NODE_PRINT, text);
        p->token++;
        return node;
    }
    bool prints = jj_accept(p, "{{");
    if (!prints) jj_expect(p, "{%");
    jj_node *node = prints ? jj_new_node(p, JJ_NODE_PRINT, jj_parse_tuple(p, jj_parse_expression))
                           : parse_tag(p);
    jj_expect(p, prints ? "}}" : "%}");
    return node;
}

static bool ends_body(const jj_token *token) {
    if (!jj_token_is(token, "{%")) return token->kind == JJ_TOKEN_END;
    zn_str word = token[1].text;
    return zn_str_is(word, "else") || zn_str_is(word, "elif") ||
           (word.size >= 3 && memcmp(word.data, "end", 3) == 0);
}

static jj_node *parse_body(jj_parser *p) {
    jj_node *first = NULL;
    if (!jj_enter(p->cx)) return NULL;
    for (jj_node **link = &first; jj_ok(p->cx) && !ends_body(p->token); link = &(*link)->next)
        *link = parse_statement(p);
    jj_leave(p->cx);
    return first;
}

const jj_node *jj_parse(jj_context *cx, zn_str source) {
    jj_node *spare = jj_alloc(cx, sizeof *spare);
    if (!spare) return NULL;
    zn_buffer tokens = {0};
    jj_lex(cx, source, &tokens);
    jj_parser p = {.cx = cx, .token = (const jj_token *)tokens.data, .spare = spare};
    const jj_node *statements = parse_body(&p);
    if (jj_accept(&p, "{%")) jj_report(cx, "'%.*s' closes nothing", ZN_STR_ARG(p.token->text));
    zn_buffer_free(&tokens);
    return jj_ok(cx) ? statements : NULL;
}
