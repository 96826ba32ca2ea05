#include "sched/drafter.h"

#include <stdlib.h>

#include "sched/lookup.h"
#include "zinc_error.h"

/* A draft must be expected to gain this many times its cost, since neither is known well. */
#define MARGIN 1.2
/* A model's drafts are right this often, until a request has shown otherwise. */
#define PRIOR_CHANCE 0.7
#define LEARNING_RATE 0.08
/* In each step without them, so that they are tried again now and then. */
#define FORGETTING_RATE 0.004

typedef struct {
    zn_lookup lookup;
    double model_chance;
    uint32_t last_forgotten; /* the length at which that last moved towards the prior */

    /* While a step is planned. */
    uint32_t room;
    double reach; /* the chance that all its drafts so far are right */
} slot_state;

struct zn_drafter {
    zn_drafting how;
    zn_runner *runner;
    zn_store_shape shape;
    zn_traffic traffic;
    uint32_t vocab_size;
    bool has_mtp;
    zn_span *scratch;
    slot_state slots[];
};

zn_status zn_drafter_create(const zn_model_graph *graph, zn_runner *runner,
                            const zn_store_shape *shape, const zn_drafting *drafting,
                            zn_drafter **out, zn_error *err) {
    zn_drafter *d = *out = calloc(1, sizeof *d + shape->n_sequences * sizeof(slot_state));
    if (!d) return zn_out_of_memory(err);
    *d = (zn_drafter){.how = *drafting,
                      .runner = runner,
                      .shape = *shape,
                      .traffic = zn_graph_traffic(graph, ZN_STAGE_FORWARD),
                      .vocab_size = graph->values[graph->ports[ZN_PORT_LOGITS]]->columns,
                      .has_mtp = zn_graph_has_draft_layer(graph),
                      .scratch = calloc(shape->n_sequences, sizeof(zn_span))};
    bool whole = d->scratch != NULL;
    for (uint32_t i = 0; whole && drafting->lookup && i < shape->n_sequences; i++)
        whole = zn_lookup_init(&d->slots[i].lookup, shape->context);
    if (whole) return ZN_OK;
    zn_drafter_destroy(d);
    *out = NULL;
    return zn_out_of_memory(err);
}

void zn_drafter_destroy(zn_drafter *d) {
    if (!d) return;
    for (uint32_t i = 0; i < d->shape.n_sequences; i++) zn_lookup_free(&d->slots[i].lookup);
    free(d->scratch);
    free(d);
}

void zn_drafter_begin(zn_drafter *d, const zn_sequence *q) {
    slot_state *s = &d->slots[q->slot];
    zn_lookup_reset(&s->lookup);
    s->model_chance = PRIOR_CHANCE;
    s->last_forgotten = q->n_tokens;
}

/* ---- Planning ---- */

static uint32_t smaller(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

/* 1 if its next row's token is still being sampled. */
static uint32_t n_unknown(const zn_sequence *q) {
    return q->n_queued == q->n_tokens;
}

/* The most drafts that could become part of the answer. */
static uint32_t room_for(const zn_drafter *d, const zn_sequence *q) {
    uint32_t owed = q->request.max_tokens - q->result.n_generated - n_unknown(q);
    if (owed == 0 || q->next_checkpoint < q->n_checkpoints) return 0;
    return smaller(smaller(owed - 1, d->shape.context - q->n_queued - 1), ZN_MAX_DRAFTS);
}

/* ZN_DRAFTER_COUNT if there is none for it. */
static zn_drafter_kind model_for(const zn_drafter *d, const zn_sequence *q) {
    if (d->how.model && q->n_queued + ZN_MAX_DRAFTS < d->how.model_context) return ZN_DRAFTER_MODEL;
    return d->has_mtp && !q->request.without_mtp ? ZN_DRAFTER_MTP : ZN_DRAFTER_COUNT;
}

static void choose_drafter(zn_drafter *d, zn_sequence *q) {
    slot_state *s = &d->slots[q->slot];
    if (d->how.lookup) zn_lookup_follow(&s->lookup, q->tokens, q->n_tokens, q->result.n_prompt);
    for (; s->last_forgotten < q->n_tokens; s->last_forgotten++)
        s->model_chance += FORGETTING_RATE * (PRIOR_CHANCE - s->model_chance);
    zn_drafter_kind model = model_for(d, q);
    bool by_model = model != ZN_DRAFTER_COUNT &&
                    (q->request.forced_drafts ||
                     zn_lookup_chance(&s->lookup, 0) < s->model_chance - d->how.token_cost);
    q->drafter = by_model ? model : ZN_DRAFTER_NGRAM;
    q->n_drafts = 0;
    s->room = room_for(d, q);
    if (by_model) s->room = smaller(s->room, d->how.max_model_tokens);
    s->reach = !by_model && n_unknown(q) ? zn_lookup_chance(&s->lookup, 0) : 1;
}

/* The tokens that one more draft is expected to add. */
static double next_gain(const zn_drafter *d, const zn_sequence *q) {
    const slot_state *s = &d->slots[q->slot];
    if (q->n_drafts >= s->room) return 0;
    if (q->drafter != ZN_DRAFTER_NGRAM) return s->reach * s->model_chance;
    return s->reach * zn_lookup_chance(&s->lookup, n_unknown(q) + q->n_drafts);
}

/* Costs are in steps of one row at the start of a text. */
static double cost_of_bytes(const zn_drafter *d, uint64_t bytes) {
    return (double)bytes / (double)zn_traffic_of_weights(&d->traffic, 1);
}

/* A row reads its sequence's state again, partly from a cache, and may choose other experts. */
static double next_cost(const zn_drafter *d, const zn_sequence *q, uint32_t n_rows,
                        uint32_t model_rounds) {
    uint64_t bytes = zn_traffic_of_weights(&d->traffic, n_rows + 1) -
                     zn_traffic_of_weights(&d->traffic, n_rows) +
                     zn_traffic_of_state(&d->traffic, q->n_queued) / 2;
    bool adds_round = q->drafter != ZN_DRAFTER_NGRAM && q->n_drafts == model_rounds;
    return d->how.row_cost + cost_of_bytes(d, bytes) + (adds_round ? d->how.token_cost : 0);
}

/* Adds the draft that gains most for its cost, while that raises the step's tokens a second. */
static void share_rows(zn_drafter *d, zn_sequence *const *sequences, uint32_t count,
                       uint32_t spare) {
    uint64_t bytes = zn_traffic_of_weights(&d->traffic, count);
    for (uint32_t i = 0; i < count; i++)
        bytes += zn_traffic_of_state(&d->traffic, sequences[i]->n_queued);
    double tokens = count, cost = cost_of_bytes(d, bytes) + d->how.row_cost * (count - 1);
    for (uint32_t n_rows = count, rounds = 0; n_rows < count + spare; n_rows++) {
        zn_sequence *best = NULL;
        double best_rate = MARGIN * tokens / cost;
        for (uint32_t i = 0; i < count; i++) {
            if (sequences[i]->request.forced_drafts) continue;
            double rate = next_gain(d, sequences[i]) / next_cost(d, sequences[i], n_rows, rounds);
            if (rate <= best_rate) continue;
            best = sequences[i];
            best_rate = rate;
        }
        if (!best) return;
        cost += next_cost(d, best, n_rows, rounds);
        tokens += d->slots[best->slot].reach = next_gain(d, best);
        best->n_drafts++;
        if (best->drafter != ZN_DRAFTER_NGRAM && rounds < best->n_drafts) rounds = best->n_drafts;
    }
}

bool zn_drafter_plan(zn_drafter *d, zn_sequence *const *sequences, uint32_t count, uint32_t spare) {
    spare = smaller(spare, d->shape.n_draft_rows);
    for (uint32_t i = 0; i < count; i++) {
        zn_sequence *q = sequences[i];
        choose_drafter(d, q);
        q->n_drafts = smaller(smaller(q->request.forced_drafts, d->slots[q->slot].room), spare);
        spare -= q->n_drafts;
    }
    share_rows(d, sequences, count, spare);
    for (uint32_t i = 0; i < count; i++) {
        const zn_sequence *q = sequences[i];
        if (q->n_drafts > 0 && q->drafter != ZN_DRAFTER_NGRAM && n_unknown(q)) return false;
    }
    return true;
}

/* ---- Drafting ---- */

void zn_drafter_write(zn_drafter *d, const zn_batch *batch) {
    for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        const zn_sequence *q = span->sequence;
        if (!q || span->n_drafts == 0) continue;
        const zn_lookup *lookup = &d->slots[q->slot].lookup;
        uint32_t end = span->position + span->n_rows;
        for (uint32_t at = q->n_tokens; at < end; at++)
            q->tokens[at] = (int32_t)(zn_random(q->request.sampling.seed, ~at) % d->vocab_size);
        if (q->drafter == ZN_DRAFTER_NGRAM && lookup->length > 0)
            zn_lookup_guess(lookup, q->tokens, end - q->n_tokens);
    }
    if (d->has_mtp)
        zn_draft_with_mtp(d->runner, batch, d->vocab_size, d->shape.page_length, d->scratch);
    if (d->how.model) zn_draft_with_model(d->how.model, batch, d->vocab_size);
}

void zn_drafter_learn(zn_drafter *d, const zn_span *span, uint32_t n_accepted) {
    const zn_sequence *q = span->sequence;
    slot_state *s = &d->slots[q->slot];
    if (q->drafter == ZN_DRAFTER_NGRAM) return;
    for (uint32_t i = 0; i <= n_accepted && i < span->n_drafts; i++)
        s->model_chance += LEARNING_RATE * ((i < n_accepted) - s->model_chance);
    s->last_forgotten = q->n_tokens + 1;
}
