/* lexer.h: cuts a Jinja template into tokens, applying all whitespace control. Private. */
#ifndef ZN_JINJA_LEXER_H
#define ZN_JINJA_LEXER_H

#include "text/jinja/value.h"

typedef enum jj_token_kind {
    JJ_TOKEN_END,
    JJ_TOKEN_TEXT, /* outside any tag */
    JJ_TOKEN_NAME,
    JJ_TOKEN_LITERAL, /* a string or a number */
    JJ_TOKEN_SYMBOL,  /* an operator, a bracket, or one of {{ }} {% %} */
} jj_token_kind;

typedef struct jj_token {
    jj_token_kind kind;
    uint32_t line;
    zn_str text;
    jj_value literal;
} jj_token;

/* Appends jj_token values, the last of them JJ_TOKEN_END. What they point to is the context's. */
void jj_lex(jj_context *cx, zn_str source, zn_buffer *tokens);

#endif
