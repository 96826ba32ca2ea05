/* lookup.h: guesses how a text goes on from where its last tokens occurred before, and keeps score
 * of such guesses whether or not they are used. Threads: one. */
#ifndef ZN_SCHED_LOOKUP_H
#define ZN_SCHED_LOOKUP_H

#include <stdbool.h>
#include <stdint.h>

#define ZN_MATCH_CLASSES 6

typedef struct zn_lookup {
    /* Chains of the positions that follow the same three tokens, latest first. 0 ends one. */
    uint32_t *latest, *earlier;
    uint32_t n_buckets, n_seen;
    uint32_t source, length; /* the `length` tokens before `source` are the text's last */
    float tries[ZN_MATCH_CLASSES], hits[ZN_MATCH_CLASSES];
} zn_lookup;

/* False when out of memory. It needs freeing either way. */
bool zn_lookup_init(zn_lookup *lookup, uint32_t context);
void zn_lookup_free(zn_lookup *lookup);
/* For a new text. */
void zn_lookup_reset(zn_lookup *lookup);
/* Takes in the tokens that are new. The first n_prompt were not generated, so they are not scored.
 */
void zn_lookup_follow(zn_lookup *lookup, const int32_t *tokens, uint32_t n_tokens,
                      uint32_t n_prompt);
/* The chance that guess `index` is right if those before it are; 0 if there is no guess. */
double zn_lookup_chance(const zn_lookup *lookup, uint32_t index);
/* Writes guesses after the tokens that it has followed. */
void zn_lookup_guess(const zn_lookup *lookup, int32_t *tokens, uint32_t count);

#endif
