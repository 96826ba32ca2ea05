/* ngram_index.h: the index behind n-gram (prompt lookup) drafting. It finds where a text's last
 * tokens occurred before, and scores its guesses whether or not they are used. Threads: one. */
#ifndef ZN_SPECULATIVE_NGRAM_INDEX_H
#define ZN_SPECULATIVE_NGRAM_INDEX_H

#include <stdbool.h>
#include <stdint.h>

#define ZN_MATCH_CLASSES 6

typedef struct zn_ngram_index {
    /* These chain the positions that follow the same three tokens, latest first. 0 ends one. */
    uint32_t *latest, *earlier;
    uint32_t n_buckets, n_seen;
    uint32_t source, length; /* the `length` tokens before `source` are the text's last */
    float tries[ZN_MATCH_CLASSES], hits[ZN_MATCH_CLASSES];
} zn_ngram_index;

/* Returns false when out of memory. It needs freeing either way. */
bool zn_ngram_index_init(zn_ngram_index *index, uint32_t context);
void zn_ngram_index_free(zn_ngram_index *index);
/* Prepares for a new text. */
void zn_ngram_index_reset(zn_ngram_index *index);
/* Takes in the tokens that are new. The first n_prompt were not generated, so they are not scored.
 */
void zn_ngram_index_follow(zn_ngram_index *index, const int32_t *tokens, uint32_t n_tokens,
                           uint32_t n_prompt);
/* Returns the chance that a guess is right if those before it are; 0 if there is no guess. */
double zn_ngram_index_chance(const zn_ngram_index *index, uint32_t guess);
/* Writes guesses after the tokens that it has followed. */
void zn_ngram_index_guess(const zn_ngram_index *index, int32_t *tokens, uint32_t count);

#endif
