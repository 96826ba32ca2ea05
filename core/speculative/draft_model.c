/* Speculative decoding with a draft model: a smaller model, with a scheduler and a KV pool of its
 * own, continues each sequence in every step. */
#include <stdlib.h>

#include "speculative/drafter.h"

typedef struct {
    zn_drafter base;
    zn_scheduler *model;
    uint32_t context;    /* the draft model's */
    uint32_t vocab_size; /* the target model's, which may be smaller */
    bool has_warned, is_broken;
} model_drafter;

static void destroy(zn_drafter *self) {
    free(self);
}

static bool follow(zn_drafter *self, const zn_sequence *q) {
    const model_drafter *d = (model_drafter *)self;
    return !d->is_broken && q->n_queued + ZN_MAX_DRAFTS < d->context;
}

/* One failure may be an accident. After a second, its drafts are no longer worth their rows. */
static void note_failure(model_drafter *d, const zn_error *cause) {
    d->is_broken = d->has_warned;
    if (!d->has_warned)
        zn_log(ZN_LOG_WARNING, "speculation",
               "the draft model failed, so answers are the same but may be slower: %s",
               cause->message);
    d->has_warned = true;
}

static void take_drafts(const model_drafter *d, const zn_span *span) {
    const zn_sequence *q = span->sequence, *own = zn_scheduler_sequence(d->model, q->slot);
    for (uint32_t at = q->n_tokens; at < own->n_tokens && at < q->n_tokens + span->n_drafts; at++)
        if ((uint32_t)own->tokens[at] < d->vocab_size) q->tokens[at] = own->tokens[at];
}

static void write_drafts(zn_drafter *self, const zn_batch *batch) {
    model_drafter *d = (model_drafter *)self;
    const zn_span *end = batch->spans + batch->n_spans;
    zn_error err;
    zn_status st = ZN_OK;
    for (const zn_span *span = batch->spans; span < end && st == ZN_OK; span++)
        if (zn_drafts_for(self, span))
            st = zn_scheduler_start_drafts(d->model, span->sequence, span->n_drafts, &err);
    /* A step fails only when the device is lost, which every request's result then says. */
    while (zn_scheduler_busy(d->model)) zn_scheduler_step(d->model, NULL);
    const zn_error *failure = st == ZN_OK ? NULL : &err;
    for (const zn_span *span = batch->spans; span < end && !failure; span++) {
        if (!zn_drafts_for(self, span)) continue;
        const zn_result *result = zn_scheduler_result(d->model, span->sequence->slot);
        if (result->finish == ZN_FINISH_FAILED) failure = &result->error;
        take_drafts(d, span);
    }
    if (failure) note_failure(d, failure);
}

zn_drafter *zn_model_drafter_create(zn_scheduler *model, uint32_t context, uint32_t vocab_size,
                                    zn_drafter_terms terms) {
    static const zn_drafter_ops ops = {.destroy = destroy, .follow = follow, .write = write_drafts};
    model_drafter *d = malloc(sizeof *d);
    if (!d) return NULL;
    *d = (model_drafter){.base = {&ops, ZN_DRAFTER_MODEL, terms, true},
                         .model = model,
                         .context = context,
                         .vocab_size = vocab_size};
    return &d->base;
}
