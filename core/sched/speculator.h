/* speculator.h: what the scheduler asks of speculative decoding. The scheduler finds room for
 * drafts, and drafts.h checks them; speculative/planner.h decides on them. Threads: the
 * scheduler's only.
 */
#ifndef ZN_SCHED_SPECULATOR_H
#define ZN_SCHED_SPECULATOR_H

#include "sched/batch.h"

typedef struct zn_speculator zn_speculator;

struct zn_speculator {
    /* The sequence has a new request. */
    void (*begin)(zn_speculator *self, const zn_sequence *sequence);
    /* Sets n_drafts, n_spare_drafts and drafter in sequences that each want one row, with `spare`
     * rows left in the step. Returns false if drafting needs a token that is still being sampled.
     */
    bool (*plan)(zn_speculator *self, zn_sequence *const *sequences, uint32_t count,
                 uint32_t spare);
    /* Writes the drafts after each sequence's tokens. It is called once the spans have their pages,
     * and before the step's inputs are written. It may move spare drafts to a sequence's n_drafts.
     */
    void (*write)(zn_speculator *self, const zn_batch *batch);
    /* So many of a span's drafts were accepted. */
    void (*learn)(zn_speculator *self, const zn_span *span, uint32_t n_accepted);
    /* The sequence's answer has ended, and later requests with its salt may draft from it. */
    void (*remember)(zn_speculator *self, const zn_sequence *sequence);
    /* This serves timing, and makes answers meaningless. If it is not 0, drafts are accepted in a
     * fixed pattern, so that a step with drafts gives this many tokens on average. */
    double forced_acceptance;
};

#endif
