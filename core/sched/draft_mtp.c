/* Drafts from the model's own multi-token-prediction layer, one token of every sequence at a time.
 *
 * The layer borrows the places that the step has taken: its cache's rows, which the forward stage
 * then writes properly, and the first draft's recurrent slot, for the hidden row that it passes to
 * its next round. */
#include <string.h>

#include "sched/drafter.h"

static void add_row(zn_batch *round, const zn_span *span, uint32_t depth, zn_runner *runner) {
    zn_span *row = &round->spans[round->n_spans];
    *row = (zn_span){.sequence = span->sequence,
                     .position = span->position + depth,
                     .n_rows = 1,
                     .n_outputs = 1,
                     .placement = span->placement};
    row->placement.slot_out = span->placement.draft_slots[0];
    if (depth > 0) row->placement.slot_in = row->placement.slot_out;

    /* The draw that will verify it has the same uniform number, so like logits give like tokens. */
    const zn_sequence *q = span->sequence;
    uint32_t i = round->n_spans++;
    float(*controls)[ZN_SAMPLE_COLUMNS] = zn_runner_port(runner, ZN_PORT_CONTROLS);
    zn_sampler_controls(&q->request.sampling, zn_next_draw(q) + depth, controls[i]);
    ((uint32_t *)zn_runner_port(runner, ZN_PORT_EDIT_ENDS))[i] = 0;
    ((uint32_t *)zn_runner_port(runner, ZN_PORT_MASK_ROWS))[i] = ZN_NONE;
    ((uint32_t *)zn_runner_port(runner, ZN_PORT_NO_STATE))[i] = ZN_NONE;
    round->wants_logits |= q->request.on_draft != NULL;
}

static void take_drafts(const zn_batch *round, uint32_t vocab_size, const zn_runner *runner) {
    const int32_t *drafted = zn_runner_port(runner, ZN_PORT_DRAFTED);
    const float *logits = zn_runner_port(runner, ZN_PORT_DRAFT_LOGITS);
    for (uint32_t i = 0; i < round->n_spans; i++) {
        const zn_sequence *q = round->spans[i].sequence;
        uint32_t position = round->spans[i].position;
        if ((uint32_t)drafted[i] < vocab_size) q->tokens[position + 1] = drafted[i];
        if (q->request.on_draft)
            q->request.on_draft(q->request.user, position, q->tokens[position + 1],
                                logits + (size_t)i * vocab_size);
    }
}

void zn_draft_with_mtp(zn_runner *runner, const zn_batch *batch, uint32_t vocab_size,
                       uint32_t page_length, zn_span *scratch) {
    for (uint32_t depth = 0;; depth++) {
        zn_batch round = {.spans = scratch};
        for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++)
            if (span->sequence && depth < span->n_drafts &&
                span->sequence->drafter == ZN_DRAFTER_MTP)
                add_row(&round, span, depth, runner);
        if (round.n_spans == 0) return;
        zn_batch_write(&round, page_length, runner);
        zn_error err = {0};
        if (zn_runner_submit(runner, ZN_STAGE_DRAFT, round.dims, round.wants_logits, &round.fence,
                             &err) != ZN_OK ||
            zn_runner_wait(runner, round.fence, &err) != ZN_OK)
            return;
        take_drafts(&round, vocab_size, runner);
    }
}
