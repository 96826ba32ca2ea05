/* nfa.h: a regular expression, parsed into a nondeterministic automaton (NFA).
 * Threads: no shared state. */
#ifndef ZN_GRAMMAR_NFA_H
#define ZN_GRAMMAR_NFA_H

#include "grammar/pool.h"

typedef enum {
    ZN_NFA_FORK,     /* to `next` and `other`, each if it is not 0 */
    ZN_NFA_SET,      /* to `next` by a character of its spans */
    ZN_NFA_AT_START, /* ^ */
    ZN_NFA_AT_END,   /* $ */
    ZN_NFA_MATCH,
} zn_nfa_kind;

typedef struct zn_code_span {
    uint32_t first, end; /* end is one past the last */
} zn_code_span;

typedef struct zn_nfa_state {
    zn_nfa_kind kind;
    uint32_t next, other;
    uint32_t first_span, n_spans;
} zn_nfa_state;

/* It starts in state 0. The owner frees both buffers, and checks them for failure. */
typedef struct zn_nfa {
    zn_buffer states, spans;
    bool has_choice; /* outside any group */
} zn_nfa;

/* Reads *pattern up to its end or to a ')' that closes nothing, and leaves the rest there. Returns
 * NULL, or words that say what it cannot take. */
const char *zn_nfa_parse(zn_str *pattern, zn_nfa *nfa);

#endif
