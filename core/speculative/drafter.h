/* drafter.h: the interface of a drafter for speculative decoding, and the drafters that there are.
 * A drafter proposes tokens and says how likely they are. The planner decides how many it makes,
 * and the scheduler verifies them. Threads: the scheduler's only. */
#ifndef ZN_SPECULATIVE_DRAFTER_H
#define ZN_SPECULATIVE_DRAFTER_H

#include "sched/scheduler.h"

typedef struct zn_drafter zn_drafter;

/* The terms say what a drafter costs and how far it may go. */
typedef struct zn_drafter_terms {
    uint32_t max_drafts; /* for one sequence in a step */
    double round_cost;   /* of one more draft for every sequence, as a share of a step of one row */
    double start_cost;   /* likewise, of drafting at all */
} zn_drafter_terms;

typedef struct zn_drafter_ops {
    void (*destroy)(zn_drafter *self);
    /* The sequence has a new request. It may be NULL. */
    void (*begin)(zn_drafter *self, const zn_sequence *sequence);
    /* As zn_speculator's. It may be NULL. */
    void (*remember)(zn_drafter *self, const zn_sequence *sequence);
    /* Takes in the sequence's new tokens, before each step in which it could have drafts. Returns
     * false if it can make none for it. */
    bool (*follow)(zn_drafter *self, const zn_sequence *sequence);
    /* Returns the chance of guessing the token at n_tokens + ahead, if the earlier guesses hold.
     * If it is NULL, the planner goes by the request's acceptance rate so far. */
    double (*chance)(const zn_drafter *self, const zn_sequence *sequence, uint32_t ahead);
    /* Returns its terms for that sequence. If it is NULL, they are always its usual ones. */
    const zn_drafter_terms *(*terms)(const zn_drafter *self, const zn_sequence *sequence);
    /* Writes drafts after the tokens of each span for which zn_drafts_for holds. Valid tokens are
     * there already, so a drafter that fails leaves poor drafts, which is no error. */
    void (*write)(zn_drafter *self, const zn_batch *batch);
} zn_drafter_ops;

/* Each drafter's own struct starts with this. */
struct zn_drafter {
    const zn_drafter_ops *ops;
    zn_drafter_kind kind;
    zn_drafter_terms terms;
    bool needs_last_token; /* it cannot start while that is being sampled */
};

static inline bool zn_drafts_for(const zn_drafter *drafter, const zn_span *span) {
    return span->sequence && span->n_drafts > 0 && span->sequence->drafter == drafter->kind;
}

/* ---- The drafters. The caller owns each result, which is NULL when out of memory. ---- */

/* It remembers so many tokens of earlier answers, which may be none. */
zn_drafter *zn_ngram_drafter_create(const zn_store_shape *shape, uint32_t history_tokens);
/* Merges look-up into another drafter's n_drafts drafts for a sequence that it has followed, each
 * of which has that chance. It replaces them from the first that it has a likelier guess for, and
 * its guesses and chances are then those of the whole chain. Returns how many drafts it left. */
uint32_t zn_ngram_drafter_merge(zn_drafter *ngram, const zn_sequence *sequence, uint32_t n_drafts,
                                double chance);
/* These two borrow `io`, whose graph must have a ZN_STAGE_DRAFT of their form. They draft no more
 * once *is_spoiled. */
zn_drafter *zn_chain_drafter_create(const zn_lm_io *io, const zn_store_shape *shape,
                                    zn_drafter_terms terms, const bool *is_spoiled);
zn_drafter *zn_block_drafter_create(const zn_lm_io *io, const zn_store_shape *shape,
                                    zn_drafter_terms terms, const bool *is_spoiled);
/* It borrows the draft model's scheduler, which has a slot for each of the model's, and that
 * context. */
zn_drafter *zn_model_drafter_create(zn_scheduler *model, uint32_t context, uint32_t vocab_size,
                                    zn_drafter_terms terms);

/* A watcher gets each draft, for the token after that position, and its logits. */
typedef void zn_draft_watcher(void *user, uint32_t slot, uint32_t position, int32_t token,
                              const float *logits, uint32_t n_logits);
/* Lets a test compare a chain or block drafter with a reference. */
void zn_trained_drafter_watch(zn_drafter *drafter, zn_draft_watcher *watcher, void *user);

#endif
