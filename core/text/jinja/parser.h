/* parser.h: what the Jinja parsers of expressions and of statements share. Private. After a failure
 * nothing is accepted any more, and nodes are still never NULL. */
#ifndef ZN_JINJA_PARSER_H
#define ZN_JINJA_PARSER_H

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct jj_parser {
    jj_context *cx;
    const jj_token *token;
    bool in_loop;
    jj_node *spare; /* stands in for nodes after a failure */
} jj_parser;

/* `text` is a name or a symbol. */
bool jj_token_is(const jj_token *token, const char *text);
bool jj_accept(jj_parser *p, const char *text);
void jj_expect(jj_parser *p, const char *text);
zn_str jj_expect_name(jj_parser *p);
/* Reports that the current token is not `wanted`. */
void jj_unexpected(jj_parser *p, const char *wanted);
jj_node *jj_new_node(jj_parser *p, jj_node_kind kind, jj_node *subject);
jj_node *jj_new_literal(jj_parser *p, jj_value value);
/* Tells whether a list that ends with `closer` has another item; takes the comma or the closer. */
bool jj_more_items(jj_parser *p, bool is_first, const char *closer);

jj_node *jj_parse_expression(jj_parser *p);
/* Parses an expression without `a if b else c`, for where an `if` may follow. */
jj_node *jj_parse_or(jj_parser *p);
/* Parses one item by `parse`, or several with commas as a tuple. */
jj_node *jj_parse_tuple(jj_parser *p, jj_node *(*parse)(jj_parser *));
/* Parses what follows a |. */
jj_node *jj_parse_filter(jj_parser *p, jj_node *subject);

#endif
