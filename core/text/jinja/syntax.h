/* syntax.h: the syntax tree of a Jinja template. Private. */
#ifndef ZN_JINJA_SYNTAX_H
#define ZN_JINJA_SYNTAX_H

#include "text/jinja/value.h"

/* Each comment shows which fields a kind uses. */
typedef enum jj_node_kind {
    JJ_NODE_LITERAL,   /* literal */
    JJ_NODE_NAME,      /* name; as a macro's parameter, name=operand */
    JJ_NODE_LIST,      /* [items] */
    JJ_NODE_TUPLE,     /* (items) */
    JJ_NODE_DICT,      /* {items}, keys and values by turns */
    JJ_NODE_ATTRIBUTE, /* subject.name */
    JJ_NODE_ITEM,      /* subject[operand] */
    JJ_NODE_SLICE,     /* subject[items], always three */
    JJ_NODE_CALL,      /* subject(items) */
    JJ_NODE_FILTER,    /* subject | name(items), by function */
    JJ_NODE_TEST,      /* subject is name(items), by function */
    JJ_NODE_NOT,       /* not subject */
    JJ_NODE_AND,       /* subject and operand */
    JJ_NODE_OR,        /* subject or operand */
    JJ_NODE_BINARY,    /* subject op operand */
    JJ_NODE_CHOICE,    /* subject if condition else otherwise */
    JJ_NODE_CAPTURE,   /* the text that body prints */

    JJ_NODE_PRINT, /* {{ subject }} */
    JJ_NODE_IF,    /* if condition: body, else: otherwise */
    JJ_NODE_FOR,   /* for operand in subject if condition: body, else: otherwise */
    JJ_NODE_SET,   /* set operand = subject */
    JJ_NODE_MACRO, /* macro name(items): body */
    JJ_NODE_BREAK,
    JJ_NODE_CONTINUE,
} jj_node_kind;

typedef struct jj_node {
    jj_node_kind kind;
    uint32_t line;
    jj_operator op;
    zn_str name;
    zn_str keyword; /* of an argument that is given by name */
    jj_value literal;
    jj_function function; /* NULL if unknown, which is an error only once it is reached */
    struct jj_node *subject, *operand, *condition;
    struct jj_node *items, *body, *otherwise; /* the first of a list */
    struct jj_node *next;
} jj_node;

/* Returns the first statement. The nodes are the context's, and are not to be used if it has
 * failed. */
const jj_node *jj_parse(jj_context *cx, zn_str source);

/* `variables` has names and values by turns; a later one wins. */
void jj_run(jj_context *cx, const jj_node *statements, jj_list variables, jj_builder *out);

#endif
