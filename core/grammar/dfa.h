/* dfa.h: sets of strings, as deterministic automata (DFAs) over code points. They hold no NUL and
 * no surrogate. Each lasts as long as its grammar, and a function gives NULL if the result would be
 * too large, or if it was given NULL.
 * Threads: as its grammar. */
#ifndef ZN_GRAMMAR_DFA_H
#define ZN_GRAMMAR_DFA_H

#include "grammar/grammar.h"
#include "grammar/pool.h"

enum { ZN_LAST_CODE = 0x10FFFF, ZN_DFA_MAX_STATES = 4096 };

/* State 0 is dead, and from any other that a character leads to some string is accepted. */
typedef struct zn_dfa {
    uint32_t n_states, n_classes, start;
    const uint32_t *cuts; /* class c is the code points from cuts[c] up to cuts[c + 1] */
    const uint16_t *next; /* [n_states][n_classes] */
    /* For each state these hold the fewest characters to acceptance, or UINT32_MAX; and whether it
     * accepts every string of plain characters. */
    const uint32_t *distance;
    const bool *open;
} zn_dfa;

/* Plain characters need no escape and end no string in any syntax. Most tokens hold only these. */
bool zn_is_plain(uint32_t code);

uint32_t zn_dfa_class(const zn_dfa *dfa, uint32_t code);
/* Returns the length of valid UTF-8 in characters if it is accepted, or else -1. */
int64_t zn_dfa_match(const zn_dfa *dfa, zn_str text);

/* A source is an automaton whose states are runs of bytes. The empty run is dead. */
typedef struct zn_dfa_source {
    zn_str start;
    const uint32_t *cuts; /* code points that may act unlike the one before, in any order */
    size_t n_cuts;
    /* Appends the next state to `out`, and returns the work that it took. */
    size_t (*next)(void *user, zn_str state, uint32_t code, zn_buffer *out);
    bool (*accepts)(void *user, zn_str state);
    void *user;
} zn_dfa_source;

const zn_dfa *zn_dfa_explore(zn_grammar *g, const zn_dfa_source *source);
const zn_dfa *zn_dfa_both(zn_grammar *g, const zn_dfa *a, const zn_dfa *b);
const zn_dfa *zn_dfa_without(zn_grammar *g, const zn_dfa *a, const zn_dfa *b);

/* Returns a table of [min + 1][n_states]. Row r has the fewest characters to acceptance that are at
 * least r. */
const uint32_t *zn_dfa_distances(zn_grammar *g, const zn_dfa *dfa, uint32_t min);

/* Returns the strings in which an ECMA-262 pattern finds a match. With NULL, *why says what is
 * wrong. */
const zn_dfa *zn_dfa_of_pattern(zn_grammar *g, zn_str pattern, const char **why);
/* Does the same for a pattern of zinc's own. */
const zn_dfa *zn_dfa_of(zn_grammar *g, const char *pattern);
/* Returns the pattern of a format, or NULL if it is not known. */
const char *zn_format_pattern(const char *format);

/* Both ends are included. They hold any int64_t, except on Apple's chips. */
typedef struct zn_range {
    long double low, high;
} zn_range;

/* Returns JSON numbers that are read back as an int64_t or a finite double in the range. */
const zn_dfa *zn_dfa_of_numbers(zn_grammar *g, zn_range range, bool integers_only);

#endif
