/* drafter.h: decides which sequences have drafts in a step, how many and from where, and writes
 * them after each one's tokens. It weighs the chance of each against a model of its cost, never a
 * clock, so the same requests give the same steps. Threads: the scheduler's only. */
#ifndef ZN_SCHED_DRAFTER_H
#define ZN_SCHED_DRAFTER_H

#include "sched/batch.h"

typedef struct zn_drafter zn_drafter;

typedef struct zn_drafting {
    bool lookup;
    uint32_t max_model_tokens; /* for one sequence in a step, from the MTP layer or a draft model */
    /* As shares of a step of one row: one more row's arithmetic, and one token of a model's draft.
     */
    double row_cost, token_cost;
    struct zn_scheduler *model; /* the draft model's, with as many slots; or NULL */
    uint32_t model_context;
} zn_drafting;

/* The MTP layer is used if the graph has one. The caller owns *out, which is NULL on failure and
 * borrows the graph, the runner and the draft model. */
zn_status zn_drafter_create(const zn_model_graph *graph, zn_runner *runner,
                            const zn_store_shape *shape, const zn_drafting *drafting,
                            zn_drafter **out, zn_error *err);
/* Accepts NULL. */
void zn_drafter_destroy(zn_drafter *drafter);

void zn_drafter_begin(zn_drafter *drafter, const zn_sequence *sequence);
/* For sequences that each want one row, with `spare` rows left in the step: sets their n_drafts and
 * drafter. False if that needs a token which is still being sampled. */
bool zn_drafter_plan(zn_drafter *drafter, zn_sequence *const *sequences, uint32_t count,
                     uint32_t spare);
/* Once the spans have their places, and before the step's inputs are written. A drafter that fails
 * leaves poor drafts, which is no error. */
void zn_drafter_write(zn_drafter *drafter, const zn_batch *batch);
/* So many of a span's drafts were right. */
void zn_drafter_learn(zn_drafter *drafter, const zn_span *span, uint32_t n_accepted);

/* ---- The drafters that run a model ---- */

void zn_draft_with_mtp(zn_runner *runner, const zn_batch *batch, uint32_t vocab_size,
                       uint32_t page_length, zn_span *scratch);
void zn_draft_with_model(struct zn_scheduler *model, const zn_batch *batch, uint32_t vocab_size);

#endif
