/* The host of a chain drafter: MTP, Gemma 4's assistant or EAGLE-3. Each round drafts one token for
 * every sequence. A round takes its tokens from the last on the device, so the host waits once.
 *
 * The hidden row that a round passes to the next lies in the first draft's recurrent page or, in
 * a graph that replays, in the record of the round's own draft. */
#include "speculative/trained.h"

typedef struct {
    zn_trained_drafter base;
    uint32_t *no_state;
    uint32_t n_sequences;
    int32_t drafted[]; /* for each round, a token for each of its spans */
} chain_drafter;

static bool is_in_round(const chain_drafter *d, const zn_span *span, uint32_t depth) {
    return zn_drafts_for(&d->base.base, span) && depth < span->n_drafts;
}

static zn_span row_of(const zn_model_graph *graph, const zn_span *span, uint32_t depth) {
    const zn_draft_form *form = &graph->drafter;
    zn_span row = {.sequence = span->sequence,
                   .position = span->position - form->lag + (form->stays ? 0 : depth),
                   .n_rows = 1,
                   .n_outputs = 1,
                   .table = span->table};
    const uint32_t *pages = span->table.draft_pages;
    if (graph->replays) {
        row.n_drafts = 1;
        row.table.draft_pages[0] = pages[depth];
        if (depth > 0) row.table.n_replayed = 1;
        if (depth > 0) row.table.replayed[0] = pages[depth - 1];
    } else {
        row.table.state_out = pages[0];
        if (depth > 0) row.table.state_in = pages[0];
    }
    return row;
}

static void write_round(const chain_drafter *d, const zn_batch *batch, uint32_t depth,
                        zn_batch *round) {
    const zn_lm_io *io = d->base.io;
    const zn_span *end = batch->spans + batch->n_spans;
    *round = (zn_batch){.spans = d->base.spans, .fence = round->fence};
    for (const zn_span *span = batch->spans; span < end; span++)
        if (is_in_round(d, span, depth))
            round->spans[round->n_spans++] = row_of(io->graph, span, depth);
    zn_batch_write(round, io);

    int32_t row = 0, earlier_row = 0;
    for (const zn_span *span = batch->spans; span < end; span++) {
        if (is_in_round(d, span, depth)) {
            io->tokens[row] = depth ? -1 - earlier_row : span->sequence->tokens[span->position];
            d->no_state[row] = ZN_NONE;
            zn_share_noise(io, row++, span->sequence, depth);
        }
        earlier_row += depth > 0 && is_in_round(d, span, depth - 1);
    }
}

static bool queue_round(chain_drafter *d, zn_batch *round, uint32_t depth) {
    zn_runner *runner = d->base.io->runner;
    uint32_t port = d->base.drafted;
    void *usual = zn_runner_redirect(runner, port, d->drafted + (size_t)depth * d->n_sequences);
    bool is_queued = zn_trained_submit(&d->base, d->base.stage, round, zn_port_bit(port));
    zn_runner_redirect(runner, port, usual);
    return is_queued;
}

static void take_round(const chain_drafter *d, const zn_batch *batch, uint32_t depth) {
    uint32_t row = 0;
    for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        if (!is_in_round(d, span, depth)) continue;
        zn_take_draft(&d->base, span->sequence, depth, d->drafted[depth * d->n_sequences + row],
                      row);
        row++;
    }
}

static void write_drafts(zn_drafter *self, const zn_batch *batch) {
    chain_drafter *d = (chain_drafter *)self;
    zn_trained_choose_head(&d->base, batch);
    zn_batch round = {0};
    uint32_t n_queued = 0, n_taken = 0;
    for (bool goes_on = true; goes_on;) {
        write_round(d, batch, n_queued, &round);
        goes_on = round.n_spans > 0 && queue_round(d, &round, n_queued);
        n_queued += goes_on;
        if (goes_on && !d->base.watcher) continue; /* The next round would overwrite its logits. */
        if (!zn_trained_wait(&d->base, &round)) return;
        while (n_taken < n_queued) take_round(d, batch, n_taken++);
    }
}

zn_drafter *zn_chain_drafter_create(const zn_lm_io *io, const zn_store_shape *shape,
                                    zn_drafter_terms terms, const bool *is_spoiled) {
    static const zn_drafter_ops ops = {.destroy = zn_trained_destroy,
                                       .follow = zn_trained_follow,
                                       .terms = zn_trained_terms,
                                       .write = write_drafts};
    size_t size = sizeof(chain_drafter) + sizeof(int32_t) * ZN_MAX_DRAFTS * shape->n_sequences;
    chain_drafter *d = zn_trained_create(size, &ops, io, shape, terms, is_spoiled);
    if (!d) return NULL;
    d->no_state = zn_runner_port(io->runner, zn_graph_port(io->graph, ZN_PORT_NO_STATE));
    d->n_sequences = shape->n_sequences;
    return &d->base.base;
}
