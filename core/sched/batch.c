/* Lays out a ragged batch: token ids, positions, KV cells, block tables and sampling parameters. */
#include "sched/batch.h"

#include <assert.h>
#include <string.h>

#include "sample/xtc.h"
#include "state/page_pool.h"

void zn_batch_clear(zn_batch *batch) {
    *batch = (zn_batch){.spans = batch->spans};
}

static uint32_t cell_of(zn_page *const *pages, uint32_t page_length, uint32_t position) {
    return pages[position / page_length]->number * page_length + position % page_length;
}

/* A recurrent state is stored after a span's last row, and before each of its drafts. */
static uint32_t state_after(const zn_span *span, uint32_t row) {
    if (row + 1 == span->n_rows) return span->table.state_out;
    return span->n_drafts > 0 ? span->table.draft_pages[row] : ZN_NONE;
}

/* With replay, it is stored only before the first draft, and each draft has a record. */
static void write_record(const zn_span *span, uint32_t row, uint32_t *state, uint32_t *record) {
    uint32_t n_certain = span->n_rows - span->n_drafts;
    *state = row + 1 == n_certain ? span->table.state_out : ZN_NONE;
    *record = row < n_certain ? ZN_NONE : span->table.draft_pages[row - n_certain];
}

static void write_replays(zn_batch *batch, const zn_block_table *table, uint32_t *list) {
    list[ZN_REPLAY_FIRST_ROW] = batch->counts.replayed;
    list[ZN_REPLAY_ROWS] = table->n_replayed;
    memcpy(list + ZN_REPLAY_SLOTS, table->replayed, table->n_replayed * sizeof *list);
    batch->counts.replayed += table->n_replayed;
}

static void write_rows(zn_batch *batch, const zn_span *span, const zn_lm_io *io) {
    const zn_block_table *table = &span->table;
    const zn_sequence *sequence = span->sequence;
    uint32_t last = span->position + span->n_rows - 1;
    for (uint32_t i = 0; i < span->n_rows; i++) {
        uint32_t row = batch->counts.tokens++, at = span->position + i;
        /* A token that is still on the device is named by its row there; FEED fetches it. */
        bool known = i > 0 || !span->feeds;
        io->tokens[row] = known ? sequence->tokens[at] : -1 - (int32_t)sequence->sample_row;
        if (io->positions) io->positions[row] = at;
        if (io->cells) io->cells[row] = cell_of(table->pages, io->page_length, at);
        if (io->window_cells)
            io->window_cells[row] = cell_of(table->window_pages, io->page_length, at);
        if (io->replays)
            write_record(span, i, &io->state_out[row], &io->records_out[row]);
        else if (io->state_out)
            io->state_out[row] = state_after(span, i);
        if (io->next_positions) io->next_positions[row] = at + 1;
        if (io->ends) io->ends[row] = last;
        /* Nothing is before position 0, so its row goes to a cell that the next step fills. */
        if (io->previous_cells)
            io->previous_cells[row] = cell_of(table->pages, io->page_length, at ? at - 1 : last);
        if (io->block_starts) io->block_starts[row] = at - at % io->graph->block_length;
        for (uint32_t head = 0; head < io->n_heads; head++)
            io->heads[row * io->n_heads + head] = head;
    }
}

/* Writes those of the rows that write_rows will add next. */
static void write_ngrams(const zn_batch *batch, const zn_span *span, const zn_lm_io *io) {
    const zn_ngram_table *table = &io->graph->ngrams;
    size_t width = (size_t)zn_ngram_heads(&table->hash) * table->width;
    assert(!span->feeds);
    zn_ngram_look_up(table, span->sequence->tokens, span->position, span->n_rows,
                     io->ngrams + batch->counts.tokens * width);
}

/* Returns how far M-RoPE's counter moves over an embedding span. */
static uint32_t rope_length(const zn_embedding_span *e) {
    if (!e->grid_width) return e->n_rows;
    uint32_t height = e->n_rows / e->grid_width;
    return height > e->grid_width ? height : e->grid_width;
}

/* Writes the embeddings, ends and M-RoPE turns of the rows that write_rows will add next. */
static void write_embeddings(zn_batch *batch, const zn_span *span, const zn_lm_io *io) {
    const zn_request *request = &span->sequence->request;
    const zn_embedding_span *e = request->embeddings;
    uint32_t n_left = request->n_embeddings;
    uint32_t lag = 0; /* of M-RoPE behind the positions, from the embedding spans that are past */
    for (uint32_t i = 0; i < span->n_rows; i++) {
        size_t row = batch->counts.tokens + i, width = io->embedding_width;
        uint32_t at = span->position + i;
        for (; n_left > 0 && e->position + e->n_rows <= at; e++, n_left--)
            lag += e->n_rows - rope_length(e);
        bool is_inside = n_left > 0 && at >= e->position, on_grid = is_inside && e->grid_width;
        uint32_t own = is_inside ? at - e->position : 0, time = at - lag - (on_grid ? own : 0);
        const uint32_t position[ZN_AXES] = {time, time + (on_grid ? own / e->grid_width : 0),
                                            time + (on_grid ? own % e->grid_width : 0)};
        if (io->turns)
            zn_mrope_write(&io->mrope, position, io->turns + row * 2 * io->mrope.n_pairs);
        uint32_t end = is_inside && e->is_bidirectional ? e->position + e->n_rows - 1 : at;
        assert(end < span->position + span->n_rows);
        if (io->embedding_ends) io->embedding_ends[row] = end;
        io->embedding_sources[row] = is_inside ? batch->counts.embeddings : ZN_NONE;
        if (is_inside)
            memcpy(io->embeddings + batch->counts.embeddings++ * width, e->rows + own * width,
                   width * sizeof *e->rows);
    }
}

static void write_span(zn_batch *batch, const zn_span *span, const zn_lm_io *io) {
    const zn_block_table *table = &span->table;
    if (io->state_in) io->state_in[batch->counts.spans] = table->state_in;
    if (io->replays) write_replays(batch, table, io->replays[batch->counts.spans]);
    uint32_t *row = io->spans[batch->counts.spans++], first_page = batch->counts.pages;
    row[ZN_SPAN_FIRST_ROW] = batch->counts.tokens;
    row[ZN_SPAN_ROWS] = span->n_rows;
    row[ZN_SPAN_FIRST_PAGE] = first_page;

    uint32_t n_pages = zn_pages_for(span->position + span->n_rows, io->page_length);
    for (uint32_t i = 0; io->pages && i < n_pages; i++)
        io->pages[first_page + i] = table->pages[i]->number;
    /* A page that was given away is never read, but its number must be in range. */
    for (uint32_t i = 0; io->window_pages && i < n_pages; i++) {
        const zn_page *page = table->window_pages[i];
        io->window_pages[first_page + i] = page ? page->number : 0;
    }
    batch->counts.pages += n_pages;
}

void zn_batch_add(zn_batch *batch, zn_sequence *sequence, uint32_t n_rows, uint32_t n_drafts,
                  const zn_block_table *table) {
    bool caught_up = sequence->n_queued + n_rows >= sequence->n_tokens;
    bool samples = caught_up && sequence->request.max_tokens > 0;
    bool all_logits = sequence->request.on_logits || zn_sequence_is_scoring(sequence);
    batch->spans[batch->n_spans++] =
        (zn_span){.sequence = sequence,
                  .position = sequence->n_queued,
                  .n_rows = n_rows,
                  .n_drafts = n_drafts,
                  .n_outputs = all_logits ? n_rows : samples + n_drafts,
                  .samples = samples,
                  .feeds = sequence->n_queued == sequence->n_tokens,
                  .table = *table};
    sequence->n_queued += n_rows;
    batch->samples |= samples;
    batch->has_drafts |= n_drafts > 0;
    batch->wants_logits |=
        all_logits ||
        (samples && (sequence->request.on_logprobs || zn_uses_xtc(&sequence->request.sampling)));
}

void zn_batch_write(zn_batch *batch, const zn_lm_io *io) {
    for (zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        if (!span->sequence) continue;
        write_span(batch, span, io);
        if (io->embeddings) write_embeddings(batch, span, io);
        if (io->ngrams) write_ngrams(batch, span, io);
        write_rows(batch, span, io);
        span->first_output = batch->counts.outputs;
        for (uint32_t left = span->n_outputs; left > 0; left--)
            io->output_rows[batch->counts.outputs++] = batch->counts.tokens - left;
        if (span->samples) span->sequence->sample_row = batch->counts.outputs - 1;
    }
}

/* Tallies the answer and so many drafts, if a penalty needs that. */
static void tally_answer(zn_sequence *q, uint32_t n_drafts) {
    const zn_sampling *sampling = &q->request.sampling;
    if (sampling->presence_penalty != 0 || sampling->frequency_penalty != 0)
        zn_tally_follow(&q->tally, q->tokens + q->result.n_prompt,
                        q->result.n_generated + n_drafts);
}

uint32_t zn_write_edits(zn_sequence *q, uint32_t n_drafts, const zn_banned *banned, int32_t *ids,
                        zn_logit_edit *edits) {
    const zn_sampling *sampling = &q->request.sampling;
    uint32_t n = zn_sampler_repeat(sampling, q->tokens, q->n_tokens + n_drafts, ids, edits);
    tally_answer(q, n_drafts);
    n = zn_sampler_penalize(sampling, &q->tally, ids, edits, n);
    if (sampling->dry.multiplier > 0) {
        uint32_t count =
            zn_sampler_dry(&sampling->dry, q->tokens, q->n_tokens + n_drafts, q->repeats);
        n = zn_sampler_bias(q->repeats, count, ids, edits, n);
    }
    n = zn_sampler_bias(q->biases, q->n_biases, ids, edits, n);
    return zn_sampler_ban(banned, ids, edits, n);
}

void zn_batch_prepare_sampling(zn_batch *batch, const zn_banned *banned, const zn_lm_io *io) {
    /* SAMPLE covers every output. Rows whose result nobody reads get the cheapest choice. */
    memset(io->controls, 0, batch->counts.outputs * sizeof *io->controls);
    uint32_t n_edits = 0, row = 0;
    for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        zn_sequence *q = span->sequence;
        if (!q || !span->samples) continue;
        while (row < zn_span_next_output(span)) io->edit_ends[row++] = n_edits;
        for (uint32_t i = 0; i <= span->n_drafts; i++) {
            zn_sampler_controls(&q->request.sampling, zn_next_sample(q) + i, io->controls[row]);
            n_edits += zn_write_edits(q, i, banned, io->edit_ids + n_edits, io->edits + n_edits);
            io->edit_ends[row++] = n_edits;
        }
        tally_answer(q, 0); /* The drafts may yet be rejected. */
    }
    while (row < batch->counts.outputs) io->edit_ends[row++] = n_edits;
    batch->counts.edits = n_edits;
    zn_batch_clear_masks(batch, io);
}

void zn_batch_clear_masks(zn_batch *batch, const zn_lm_io *io) {
    for (uint32_t row = 0; row < batch->counts.outputs; row++) io->mask_rows[row] = -1;
    batch->counts.masks = 0;
}

bool zn_batch_add_mask(zn_batch *batch, zn_span *span, const zn_lm_io *io) {
    const zn_request *request = &span->sequence->request;
    const uint32_t *mask = request->on_mask ? request->on_mask(request->user) : NULL;
    span->mask = mask;
    if (!mask) return false;
    size_t n_words = (io->vocab_size + 31) / 32;
    uint32_t row = batch->counts.masks++;
    memcpy(io->masks + row * n_words, mask, n_words * sizeof *mask);
    io->mask_rows[zn_span_next_output(span)] = (int32_t)row;
    return true;
}
