/* The host of a block drafter: DFlash, DFlash2 or DSpark. One pass over the last token and a run of
 * masks gives logits for all of a sequence's drafts, and the host waits once. */
#include <math.h>

#include "quant/quant.h"
#include "speculative/trained.h"
#include "zinc_gumbel.h"

typedef struct {
    zn_trained_drafter base;
    uint32_t markov_stage; /* or ZN_NONE */
    int32_t *predecessors;

    /* The rest is for a selector. */
    uint32_t candidates, candidate_logits, selector_rows; /* ports, or ZN_NONE */
    uint32_t n_candidates, rank;
    float rows[]; /* room for one of each table */
} block_drafter;

/* Each output is a draft. A block has no recurrent state. */
static void write_blocks(const block_drafter *d, const zn_batch *batch, zn_batch *run) {
    const zn_lm_io *io = d->base.io;
    for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        if (!zn_drafts_for(&d->base.base, span)) continue;
        zn_span *block = &run->spans[run->n_spans++];
        *block = (zn_span){.sequence = span->sequence,
                           .position = span->position,
                           .n_rows = span->n_drafts + !d->base.form->first_row_drafts,
                           .n_outputs = span->n_drafts,
                           .table = span->table};
        block->table.state_in = block->table.state_out = ZN_NONE;
    }
    zn_batch_write(run, io);
    for (uint32_t s = 0; s < run->n_spans; s++) {
        const zn_span *block = &run->spans[s];
        for (uint32_t i = 1; i < block->n_rows; i++)
            io->tokens[io->spans[s][ZN_SPAN_FIRST_ROW] + i] = d->base.form->mask_token;
        for (uint32_t i = 0; i < block->n_outputs; i++)
            zn_share_noise(io, block->first_output + i, block->sequence, i);
    }
}

/* A run settles the drafts of one depth, and draws the earlier ones again alike. */
static bool queue_markov_head(const block_drafter *d, zn_batch *run) {
    for (uint32_t depth = 0;; depth++) {
        bool is_last = true;
        for (const zn_span *block = run->spans; block < run->spans + run->n_spans; block++) {
            int32_t *own = d->predecessors + block->first_output;
            own[0] = block->sequence->tokens[block->position];
            for (uint32_t i = 1; i < block->n_outputs; i++)
                own[i] = i <= depth ? -(int32_t)(block->first_output + i) : 0;
            is_last &= block->n_outputs <= depth + 1;
        }
        zn_port_set wanted = is_last ? zn_port_bit(d->base.drafted) : 0;
        if (!zn_trained_submit(&d->base, d->markov_stage, run, wanted)) return false;
        if (is_last) return true;
    }
}

static void read_row(const zn_token_table *table, int32_t token, float *out, uint32_t width) {
    zn_dequantize(table->type, table->data + token * table->row_bytes, out, width);
}

/* Several sums let the compiler use vectors. */
static float dot(const float *a, const float *b, size_t count) {
    enum { LANES = 16 };
    float sums[LANES] = {0}, sum = 0;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) sums[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++) sum += a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++) sum += sums[lane];
    return sum;
}

/* Turns the candidates' columns into tokens, and -1 where they are invalid. The device is idle
 * until the drafts are chosen, so their rows of the tables are all asked for at once. */
static void look_up_candidates(const block_drafter *d, size_t n_outputs) {
    enum { CACHE_LINE = 64 };
    const zn_token_table *table = &d->base.form->successors;
    int32_t *ids = zn_runner_port(d->base.io->runner, d->candidates);
    for (int32_t *id = ids; id < ids + n_outputs * d->n_candidates; id++) {
        uint32_t token = zn_trained_token(&d->base, *id);
        *id = *id >= 0 && token < d->base.io->vocab_size ? (int32_t)token : -1;
        for (size_t at = 0; *id >= 0 && at < table->row_bytes; at += CACHE_LINE)
            __builtin_prefetch(table->data + token * table->row_bytes + at);
    }
}

/* Scores an output's candidates after that token, and draws one with the shared noise. */
static int32_t select_draft(block_drafter *d, size_t row, int32_t previous) {
    const zn_lm_io *io = d->base.io;
    const int32_t *ids = zn_runner_port(io->runner, d->candidates);
    const float *logits = zn_runner_port(io->runner, d->candidate_logits);
    const float *hidden = zn_runner_port(io->runner, d->selector_rows),
                *controls = io->controls[row];
    float *before = d->rows, *after = d->rows + d->rank;
    read_row(&d->base.form->predecessors, previous, before, d->rank);
    for (size_t r = 0; r < d->rank; r++) before[r] *= hidden[row * d->rank + r];
    int32_t best = -1;
    double top = -INFINITY;
    for (size_t i = row * d->n_candidates; i < (row + 1) * d->n_candidates; i++) {
        if (ids[i] < 0) continue;
        read_row(&d->base.form->successors, ids[i], after, d->rank);
        double score =
            logits[i] + dot(before, after, d->rank) +
            controls[ZN_SAMPLE_TEMPERATURE] * zn_gumbel_noise(controls[ZN_SAMPLE_UNIFORM], ids[i]);
        if (score > top) top = score, best = ids[i];
    }
    return best;
}

static void write_drafts(zn_drafter *self, const zn_batch *batch) {
    block_drafter *d = (block_drafter *)self;
    zn_trained_choose_head(&d->base, batch);
    zn_batch run = {.spans = d->base.spans};
    write_blocks(d, batch, &run);
    zn_port_set wanted = zn_port_bit(d->base.drafted) | zn_port_bit(d->candidates) |
                         zn_port_bit(d->candidate_logits) | zn_port_bit(d->selector_rows);
    if (run.n_spans == 0 || !zn_trained_submit(&d->base, d->base.stage, &run, wanted) ||
        (d->markov_stage != ZN_NONE && !queue_markov_head(d, &run)) ||
        !zn_trained_wait(&d->base, &run))
        return;
    const int32_t *drafted = zn_runner_port(d->base.io->runner, d->base.drafted);
    if (!drafted) look_up_candidates(d, run.counts.outputs);
    for (const zn_span *block = run.spans; block < run.spans + run.n_spans; block++) {
        const int32_t *tokens = block->sequence->tokens + block->position;
        for (uint32_t i = 0, row = block->first_output; i < block->n_outputs; i++, row++)
            zn_take_draft(&d->base, block->sequence, i,
                          drafted ? drafted[row] : select_draft(d, row, tokens[i]), row);
    }
}

zn_drafter *zn_block_drafter_create(const zn_lm_io *io, const zn_store_shape *shape,
                                    zn_drafter_terms terms, const bool *is_spoiled) {
    static const zn_drafter_ops ops = {.destroy = zn_trained_destroy,
                                       .follow = zn_trained_follow,
                                       .terms = zn_trained_terms,
                                       .write = write_drafts};
    const zn_model_graph *graph = io->graph;
    bool selects = graph->drafter.successors.data;
    uint32_t rank = selects ? zn_lm_port_width(graph, ZN_PORT_SELECTOR_ROWS) : 0;
    block_drafter *d =
        zn_trained_create(sizeof *d + 2 * sizeof(float) * rank, &ops, io, shape, terms, is_spoiled);
    if (!d) return NULL;
    d->markov_stage = zn_graph_stage(graph, ZN_STAGE_MARKOV);
    d->predecessors = zn_runner_port(io->runner, zn_graph_port(graph, ZN_PORT_PREDECESSORS));
    d->candidates = zn_graph_port(graph, ZN_PORT_CANDIDATES);
    d->candidate_logits = zn_graph_port(graph, ZN_PORT_CANDIDATE_LOGITS);
    d->selector_rows = zn_graph_port(graph, ZN_PORT_SELECTOR_ROWS);
    d->n_candidates = selects ? zn_lm_port_width(graph, ZN_PORT_CANDIDATES) : 0;
    d->rank = rank;
    return &d->base.base;
}
