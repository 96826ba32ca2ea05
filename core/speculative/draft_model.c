/* Speculative decoding with a draft model: a smaller model, with a scheduler and a KV pool of its
 * own, continues each sequence in every step. */
#include <stdlib.h>

#include "speculative/drafter.h"

typedef struct {
    zn_drafter base;
    zn_scheduler *model;
    uint32_t context;    /* the draft model's */
    uint32_t vocab_size; /* the target model's, which may be smaller */
} model_drafter;

static void destroy(zn_drafter *self) {
    free(self);
}

static bool follow(zn_drafter *self, const zn_sequence *q) {
    return q->n_queued + ZN_MAX_DRAFTS < ((model_drafter *)self)->context;
}

static void take_drafts(const model_drafter *d, const zn_span *span) {
    const zn_sequence *q = span->sequence, *own = zn_scheduler_sequence(d->model, q->slot);
    for (uint32_t at = q->n_tokens; at < own->n_tokens && at < q->n_tokens + span->n_drafts; at++)
        if ((uint32_t)own->tokens[at] < d->vocab_size) q->tokens[at] = own->tokens[at];
}

static void write_drafts(zn_drafter *self, const zn_batch *batch) {
    const model_drafter *d = (model_drafter *)self;
    const zn_span *end = batch->spans + batch->n_spans;
    for (const zn_span *span = batch->spans; span < end; span++)
        if (zn_drafts_for(self, span))
            zn_scheduler_start_drafts(d->model, span->sequence, span->n_drafts, NULL);
    zn_error err = {0};
    while (zn_scheduler_busy(d->model) && zn_scheduler_step(d->model, &err) == ZN_OK) continue;
    for (const zn_span *span = batch->spans; span < end; span++)
        if (zn_drafts_for(self, span)) take_drafts(d, span);
}

zn_drafter *zn_model_drafter_create(zn_scheduler *model, uint32_t context, uint32_t vocab_size,
                                    zn_drafter_terms terms) {
    static const zn_drafter_ops ops = {.destroy = destroy, .follow = follow, .write = write_drafts};
    model_drafter *d = malloc(sizeof *d);
    if (!d) return NULL;
    *d = (model_drafter){{&ops, ZN_DRAFTER_MODEL, terms, true}, model, context, vocab_size};
    return &d->base;
}
