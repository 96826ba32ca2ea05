/* trained.h: what the hosts of trained drafters share. Such a drafter is a stage of its target's
 * graph. It borrows the pages that the step has taken, which the main stage then writes properly.
 * Threads: the scheduler's only. */
#ifndef ZN_SPECULATIVE_TRAINED_H
#define ZN_SPECULATIVE_TRAINED_H

#include "graph/lm.h"
#include "speculative/drafter.h"

/* Each trained drafter's own struct starts with this. */
typedef struct {
    zn_drafter base;
    const zn_lm_io *io;
    const zn_draft_form *form;
    uint32_t stage, drafted, logits; /* a stage and two ports */
    uint32_t n_logits;               /* in a row */
    zn_span *spans;                  /* of one run */
    const bool *is_spoiled;

    zn_drafter_terms short_terms;
    uint32_t most_rare;   /* of a text's recent tokens that the short head may lack */
    bool uses_short_head; /* in the present step */

    zn_draft_watcher *watcher;
    void *watcher_user;
} zn_trained_drafter;

/* Returns a zeroed struct of that size with this part filled in, or NULL when out of memory. */
void *zn_trained_create(size_t size, const zn_drafter_ops *ops, const zn_lm_io *io,
                        const zn_store_shape *shape, zn_drafter_terms terms,
                        const bool *is_spoiled);
void zn_trained_destroy(zn_drafter *self);
bool zn_trained_follow(zn_drafter *self, const zn_sequence *sequence);

const zn_drafter_terms *zn_trained_terms(const zn_drafter *self, const zn_sequence *sequence);
/* Chooses the head for the step's drafts: the short one, if that suits every sequence. */
void zn_trained_choose_head(zn_trained_drafter *d, const zn_batch *batch);
/* Returns the token that a column of that head's logits stands for. It must have no d2t. */
uint32_t zn_trained_token(const zn_trained_drafter *d, uint32_t column);

/* Has an output row sampled with the noise that will verify the sequence's draft of that depth, so
 * that like logits give like tokens. */
void zn_share_noise(const zn_lm_io *io, uint32_t row, const zn_sequence *sequence, uint32_t depth);
/* Queues a stage for the batch. Either head uses the usual ports' memory. The logits come to the
 * host only for a watcher. */
bool zn_trained_submit(const zn_trained_drafter *d, uint32_t stage, zn_batch *run,
                       zn_port_set wanted);
bool zn_trained_wait(const zn_trained_drafter *d, const zn_batch *run);
/* Makes a valid token the sequence's draft of that depth. It came from that row of the logits. */
void zn_take_draft(const zn_trained_drafter *d, const zn_sequence *sequence, uint32_t depth,
                   int32_t token, uint32_t row);

#endif
