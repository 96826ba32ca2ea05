/* Drafts from a smaller model, which has a scheduler of its own. Each step asks it to continue the
 * text so far. Its prefix cache keeps that text and not the drafts, so nothing is rolled back. */
#include "sched/drafter.h"
#include "sched/scheduler.h"

static bool wants_model(const zn_span *span) {
    return span->sequence && span->n_drafts > 0 && span->sequence->drafter == ZN_DRAFTER_MODEL;
}

void zn_draft_with_model(zn_scheduler *model, const zn_batch *batch, uint32_t vocab_size) {
    const zn_span *end = batch->spans + batch->n_spans;
    for (const zn_span *span = batch->spans; span < end; span++) {
        if (!wants_model(span)) continue;
        const zn_sequence *q = span->sequence;
        const zn_request request = {.tokens = q->tokens,
                                    .n_tokens = q->n_tokens,
                                    .max_tokens = span->n_drafts,
                                    .checkpoints = &q->n_tokens,
                                    .n_checkpoints = 1,
                                    .forgets_answer = true,
                                    .sampling = q->request.sampling,
                                    .first_draw = zn_next_draw(q)};
        zn_scheduler_start(model, q->slot, &request, NULL);
    }
    zn_error err = {0};
    while (zn_scheduler_busy(model) && zn_scheduler_step(model, &err) == ZN_OK) continue;
    for (const zn_span *span = batch->spans; span < end; span++) {
        if (!wants_model(span)) continue;
        const zn_sequence *q = span->sequence, *own = zn_scheduler_sequence(model, q->slot);
        for (uint32_t at = q->n_tokens; at < own->n_tokens && at < q->n_tokens + span->n_drafts;
             at++)
            if ((uint32_t)own->tokens[at] < vocab_size) q->tokens[at] = own->tokens[at];
    }
}
