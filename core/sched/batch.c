#include "sched/batch.h"

#include <string.h>

#include "state/page_pool.h"

void zn_batch_clear(zn_batch *batch) {
    *batch = (zn_batch){.spans = batch->spans};
}

static uint32_t slot_of(zn_page *const *pages, uint32_t page_length, uint32_t position) {
    return pages[position / page_length]->number * page_length + position % page_length;
}

static void write_rows(zn_batch *batch, const zn_span *span, uint32_t page_length,
                       zn_runner *runner) {
    const zn_block_table *placement = &span->placement;
    const zn_sequence *sequence = span->sequence;
    int32_t *tokens = zn_runner_port(runner, ZN_PORT_TOKENS);
    uint32_t *positions = zn_runner_port(runner, ZN_PORT_POSITIONS);
    uint32_t *slots = zn_runner_port(runner, ZN_PORT_SLOTS);
    uint32_t *window_slots = zn_runner_port(runner, ZN_PORT_WINDOW_SLOTS);
    uint32_t *state_out = zn_runner_port(runner, ZN_PORT_STATE_OUT);
    uint32_t end = span->position + span->n_rows;
    for (uint32_t at = span->position; at < end; at++) {
        uint32_t row = batch->dims[ZN_DIM_TOKENS]++;
        /* A token that is still on the device is named by its row there; FEED fetches it. */
        bool known = at > span->position || !span->feeds;
        tokens[row] = known ? sequence->tokens[at] : -1 - (int32_t)sequence->sample_row;
        positions[row] = at;
        slots[row] = slot_of(placement->pages, page_length, at);
        if (placement->window_pages)
            window_slots[row] = slot_of(placement->window_pages, page_length, at);
        state_out[row] = at + 1 == end ? placement->slot_out : ZN_NONE;
        if (at + 1 < end && span->n_drafts > 0)
            state_out[row] = placement->draft_slots[at - span->position];
    }
}

static void write_span(zn_batch *batch, const zn_span *span, uint32_t page_length,
                       zn_runner *runner) {
    const zn_block_table *placement = &span->placement;
    uint32_t(*spans)[ZN_SPAN_COLUMNS] = zn_runner_port(runner, ZN_PORT_SPANS);
    uint32_t *state_in = zn_runner_port(runner, ZN_PORT_STATE_IN);
    state_in[batch->dims[ZN_DIM_SPANS]] = placement->slot_in;
    uint32_t *row = spans[batch->dims[ZN_DIM_SPANS]++];
    row[ZN_SPAN_FIRST_ROW] = batch->dims[ZN_DIM_TOKENS];
    row[ZN_SPAN_ROWS] = span->n_rows;
    row[ZN_SPAN_FIRST_PAGE] = batch->dims[ZN_DIM_PAGES];

    uint32_t *pages = zn_runner_port(runner, ZN_PORT_PAGES);
    uint32_t n_pages = zn_pages_for(span->position + span->n_rows, page_length);
    for (uint32_t i = 0; i < n_pages; i++)
        pages[batch->dims[ZN_DIM_PAGES] + i] = placement->pages[i]->number;
    /* A page that was given away is never read, but its number must be in range. */
    uint32_t *window_pages = zn_runner_port(runner, ZN_PORT_WINDOW_PAGES);
    for (uint32_t i = 0; placement->window_pages && i < n_pages; i++) {
        const zn_page *page = placement->window_pages[i];
        window_pages[batch->dims[ZN_DIM_PAGES] + i] = page ? page->number : 0;
    }
    batch->dims[ZN_DIM_PAGES] += n_pages;
}

void zn_batch_add(zn_batch *batch, zn_sequence *sequence, uint32_t n_rows, uint32_t n_drafts,
                  const zn_block_table *placement) {
    bool caught_up = sequence->n_queued + n_rows >= sequence->n_tokens;
    bool samples = caught_up && sequence->request.max_tokens > 0;
    bool all_logits = sequence->request.on_logits != NULL;
    batch->spans[batch->n_spans++] =
        (zn_span){.sequence = sequence,
                  .position = sequence->n_queued,
                  .n_rows = n_rows,
                  .n_drafts = n_drafts,
                  .n_outputs = all_logits ? n_rows : samples + n_drafts,
                  .samples = samples,
                  .feeds = sequence->n_queued == sequence->n_tokens,
                  .placement = *placement};
    sequence->n_queued += n_rows;
    batch->samples |= samples;
    batch->has_drafts |= n_drafts > 0;
    batch->wants_logits |= all_logits || (samples && sequence->request.on_logprobs);
}

void zn_batch_write(zn_batch *batch, uint32_t page_length, zn_runner *runner) {
    uint32_t *output_rows = zn_runner_port(runner, ZN_PORT_OUTPUT_ROWS);
    for (zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        if (!span->sequence) continue;
        write_span(batch, span, page_length, runner);
        write_rows(batch, span, page_length, runner);
        span->first_output = batch->dims[ZN_DIM_OUTPUTS];
        for (uint32_t left = span->n_outputs; left > 0; left--)
            output_rows[batch->dims[ZN_DIM_OUTPUTS]++] = batch->dims[ZN_DIM_TOKENS] - left;
        if (span->samples) span->sequence->sample_row = batch->dims[ZN_DIM_OUTPUTS] - 1;
    }
}

/* For the draw that follows n_drafts drafts, which count as generated. Returns how many edits. */
static uint32_t write_edits(const zn_sequence *q, uint32_t n_drafts, const zn_banned *banned,
                            int32_t *ids, zn_logit_edit *edits) {
    uint32_t n = zn_sampler_edits(&q->request.sampling, q->tokens, q->n_tokens + n_drafts,
                                  q->result.n_prompt, ids, edits);
    n = zn_sampler_bias(q->biases, q->n_biases, ids, edits, n);
    return zn_sampler_ban(banned, ids, edits, n);
}

void zn_batch_prepare_sampling(zn_batch *batch, const zn_banned *banned, zn_runner *runner) {
    float(*controls)[ZN_SAMPLE_COLUMNS] = zn_runner_port(runner, ZN_PORT_CONTROLS);
    uint32_t *edit_ends = zn_runner_port(runner, ZN_PORT_EDIT_ENDS);
    int32_t *edit_ids = zn_runner_port(runner, ZN_PORT_EDIT_IDS);
    zn_logit_edit *edits = zn_runner_port(runner, ZN_PORT_EDITS);
    /* SAMPLE covers every output. Rows whose result nobody reads get the cheapest choice. */
    memset(controls, 0, batch->dims[ZN_DIM_OUTPUTS] * sizeof *controls);
    uint32_t n_edits = 0, row = 0;
    for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        const zn_sequence *q = span->sequence;
        if (!q || !span->samples) continue;
        while (row < zn_span_next_output(span)) edit_ends[row++] = n_edits;
        for (uint32_t i = 0; i <= span->n_drafts; i++) {
            zn_sampler_controls(&q->request.sampling, zn_next_draw(q) + i, controls[row]);
            n_edits += write_edits(q, i, banned, edit_ids + n_edits, edits + n_edits);
            edit_ends[row++] = n_edits;
        }
    }
    while (row < batch->dims[ZN_DIM_OUTPUTS]) edit_ends[row++] = n_edits;
    batch->dims[ZN_DIM_EDITS] = n_edits;
    zn_batch_clear_masks(batch, runner);
}

void zn_batch_clear_masks(zn_batch *batch, zn_runner *runner) {
    int32_t *mask_rows = zn_runner_port(runner, ZN_PORT_MASK_ROWS);
    for (uint32_t row = 0; row < batch->dims[ZN_DIM_OUTPUTS]; row++) mask_rows[row] = -1;
    batch->dims[ZN_DIM_MASKS] = 0;
}

bool zn_batch_add_mask(zn_batch *batch, zn_span *span, uint32_t vocab_size, zn_runner *runner) {
    const zn_request *request = &span->sequence->request;
    const uint32_t *mask = request->on_mask ? request->on_mask(request->user) : NULL;
    span->masked = mask != NULL;
    if (!mask) return false;
    int32_t *mask_rows = zn_runner_port(runner, ZN_PORT_MASK_ROWS);
    uint32_t *masks = zn_runner_port(runner, ZN_PORT_MASKS);
    size_t n_words = (vocab_size + 31) / 32;
    uint32_t row = batch->dims[ZN_DIM_MASKS]++;
    memcpy(masks + row * n_words, mask, n_words * sizeof *mask);
    mask_rows[zn_span_next_output(span)] = (int32_t)row;
    return true;
}
