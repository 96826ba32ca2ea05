/* ngram_matcher.h: guesses how one text goes on. Its longest matches, in itself and in earlier
 * answers, vote on each next token. Guesses are scored whether or not they are used. Each token
 * takes constant time. Threads: one. */
#ifndef ZN_SPECULATIVE_NGRAM_MATCHER_H
#define ZN_SPECULATIVE_NGRAM_MATCHER_H

#include "speculative/ngram_index.h"
#include "state/store.h"

#define ZN_MATCH_CLASSES 6

/* Set the first two fields, and then call zn_ngram_matcher_begin. */
typedef struct zn_ngram_matcher {
    zn_ngram_index *own;           /* it has room for the whole text, and holds no other */
    const zn_ngram_index *history; /* or NULL */
    zn_content_hash salt;
    uint32_t n_seen, n_matches, n_guesses;
    zn_ngram_match matches[ZN_MAX_MATCHES];
    float tries[ZN_MATCH_CLASSES], hits[ZN_MATCH_CLASSES];

    /* The first guess may be for a token that is still being sampled. A chance is that of being
     * right if the guesses before it are. */
    int32_t guesses[ZN_MAX_DRAFTS + 1];
    float chances[ZN_MAX_DRAFTS + 1];
} zn_ngram_matcher;

/* Prepares for a new text, which sees only the history of its salt. */
void zn_ngram_matcher_begin(zn_ngram_matcher *matcher, const zn_content_hash *salt);
/* Takes in the tokens that are new, and makes the guesses. The first n_prompt tokens were not
 * generated, so they are not scored. */
void zn_ngram_matcher_follow(zn_ngram_matcher *matcher, const int32_t *tokens, uint32_t n_tokens,
                             uint32_t n_prompt);
/* Guesses again, along another drafter's drafts, each of which has that chance. It leaves them at
 * the first that the matches have a likelier token for, and returns how many came before. */
uint32_t zn_ngram_matcher_merge(zn_ngram_matcher *matcher, const int32_t *drafts, uint32_t n_drafts,
                                float chance);

#endif
