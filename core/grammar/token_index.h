/* token_index.h: the inside of grammar.h's zn_token_index, the token tries from which masks are
 * built.
 * Threads: any; the tables are built under a lock, and then never change. */
#ifndef ZN_GRAMMAR_TOKEN_INDEX_H
#define ZN_GRAMMAR_TOKEN_INDEX_H

#include "grammar/grammar.h"
#include "grammar/pool.h"

/* No mask allows a longer token. */
enum { ZN_MAX_TOKEN_BYTES = 1024 };

/* A trie is an array of these, each before its children. */
typedef struct zn_trie_node {
    uint32_t skip; /* the node after its last descendant */
    int32_t token; /* that ends here, or -1 */
    uint16_t depth;
    uint8_t byte;
} zn_trie_node;

typedef struct zn_token_tables {
    uint32_t n_words; /* in a mask */
    /* These are tries. Plain tokens are whole plain characters: inside a string only their length
     * matters. */
    zn_buffer plain, other, control;
    zn_buffer short_masks; /* of the plain tokens with at most 1, 2, ... characters, then of all */
    zn_buffer long_tokens; /* the plain ones that are longer than that */
    zn_buffer twins;       /* tokens spelled like one in a trie */
    zn_buffer ends;
} zn_token_tables;

/* Builds the tables if no one has. It returns NULL when out of memory. */
const zn_token_tables *zn_token_index_tables(const zn_token_index *index);

static inline void zn_mask_set(uint32_t *mask, int32_t token) {
    mask[(uint32_t)token / 32] |= 1U << (uint32_t)token % 32;
}

/* Writes a mask of just the plain tokens with at most that many characters. */
void zn_mask_plain(const zn_token_tables *tables, uint32_t length, uint32_t *mask);
/* Adds the control tokens whose names start the text. */
void zn_mask_controls(const zn_token_tables *tables, zn_str text, uint32_t *mask);
/* Adds the twins of the tokens that it has, and perhaps those that end a turn. */
void zn_mask_complete(const zn_token_tables *tables, bool can_end, uint32_t *mask);

#endif
