/* Plans speculative decoding greedily: it adds drafts while they raise the tokens a second. */
#include "speculative/planner.h"

#include <assert.h>
#include <stdlib.h>

#include "graph/traffic.h"
#include "zinc_error.h"

/* A draft must be expected to gain this many times its cost, since neither is known well. */
#define MARGIN 1.2
/* An acceptance rate is an exponential moving average, which starts here for each request. */
#define PRIOR_RATE 0.7
#define LEARNING_RATE 0.08
/* Tokens without drafts move the rate back to its prior, so that drafts are tried now and then. */
#define FORGETTING_RATE 0.004

typedef struct {
    double rate;
    uint32_t length; /* that the sequence had when the rate last moved */
} acceptance;

typedef struct {
    acceptance accepted[ZN_DRAFTER_COUNT];
    uint32_t forced;

    /* These serve while a step is planned. */
    const zn_drafter *drafter; /* NULL if none is of use */
    uint32_t room;
    double reach; /* the chance that all its drafts so far are right */
} slot_state;

struct zn_planner {
    zn_speculator speculator;
    zn_drafter *drafters[ZN_DRAFTER_COUNT]; /* by kind, or NULL */
    zn_store_shape shape;
    zn_traffic traffic;
    double row_cost;
    uint32_t vocab_size;
    slot_state slots[];
};

/* ---- Chances ---- */

static void begin(zn_speculator *self, const zn_sequence *q) {
    zn_planner *p = (zn_planner *)self;
    for (size_t kind = 0; kind < ZN_DRAFTER_COUNT; kind++) {
        zn_drafter *d = p->drafters[kind];
        p->slots[q->slot].accepted[kind] = (acceptance){PRIOR_RATE, q->n_tokens};
        if (d && d->ops->begin) d->ops->begin(d, q);
    }
}

static void remember(zn_speculator *self, const zn_sequence *q) {
    for (size_t kind = 0; kind < ZN_DRAFTER_COUNT; kind++) {
        zn_drafter *d = ((zn_planner *)self)->drafters[kind];
        if (d && d->ops->remember) d->ops->remember(d, q);
    }
}

static void forget(acceptance *a, uint32_t length) {
    for (; a->length < length; a->length++) a->rate += FORGETTING_RATE * (PRIOR_RATE - a->rate);
}

static void learn(zn_speculator *self, const zn_span *span, uint32_t n_accepted) {
    const zn_sequence *q = span->sequence;
    acceptance *a = &((zn_planner *)self)->slots[q->slot].accepted[q->drafter];
    for (uint32_t i = 0; i <= n_accepted && i < span->n_drafts; i++)
        a->rate += LEARNING_RATE * ((i < n_accepted) - a->rate);
    a->length = q->n_tokens + 1;
}

static double chance_of(const zn_planner *p, const zn_drafter *d, const zn_sequence *q,
                        uint32_t ahead) {
    return d->ops->chance ? d->ops->chance(d, q, ahead) : p->slots[q->slot].accepted[d->kind].rate;
}

/* ---- Planning ---- */

static uint32_t smaller(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

/* Returns 1 if the token of the sequence's next row is still being sampled. */
static uint32_t n_unknown(const zn_sequence *q) {
    return q->n_queued == q->n_tokens;
}

/* Returns the most drafts that could become part of the answer. */
static uint32_t room_for(const zn_planner *p, const zn_sequence *q) {
    uint32_t owed = q->request.max_tokens - q->result.n_generated - n_unknown(q);
    if (owed == 0 || q->next_checkpoint < q->n_checkpoints) return 0;
    /* The picture after this row may not be encoded yet, and a cached one before it never is. */
    if (q->request.n_embeddings > 0 && q->n_queued < q->result.n_prompt) return 0;
    return smaller(smaller(owed - 1, p->shape.context - q->n_queued - 1), ZN_MAX_DRAFTS);
}

/* Returns the drafter whose first draft gains most. Forced drafts come from the last that can. */
static const zn_drafter *best_drafter(zn_planner *p, const zn_sequence *q) {
    slot_state *s = &p->slots[q->slot];
    const zn_drafter *best = NULL;
    double best_gain = 0;
    for (size_t kind = 0; kind < ZN_DRAFTER_COUNT; kind++) {
        zn_drafter *d = p->drafters[kind];
        if (!d || !d->ops->follow(d, q)) continue;
        forget(&s->accepted[kind], q->n_tokens);
        double gain = chance_of(p, d, q, 0) - d->terms.round_cost - d->terms.start_cost;
        if (gain <= best_gain && !s->forced) continue;
        best = d;
        best_gain = gain;
    }
    return best;
}

/* Random drafts, which only a benchmark forces, are counted as n-gram ones. */
static void choose_drafter(zn_planner *p, zn_sequence *q) {
    slot_state *s = &p->slots[q->slot];
    const zn_drafter *d = s->drafter = best_drafter(p, q);
    q->drafter = d ? d->kind : ZN_DRAFTER_NGRAM;
    s->room = smaller(room_for(p, q), d ? d->terms.max_drafts : s->forced);
    s->reach = d && !d->needs_last_token && n_unknown(q) ? chance_of(p, d, q, 0) : 1;
}

/* Returns the tokens that one more draft is expected to add. */
static double next_gain(const zn_planner *p, const zn_sequence *q) {
    const slot_state *s = &p->slots[q->slot];
    return s->reach * chance_of(p, s->drafter, q, n_unknown(q) + q->n_drafts);
}

/* Costs are in steps of one row at the start of a text. */
static double cost_of_bytes(const zn_planner *p, uint64_t bytes) {
    return (double)bytes / (double)zn_traffic_of_weights(&p->traffic, 1);
}

/* A row reads its sequence's state again, partly from a cache, and may choose other experts.
 * `rounds` has the most drafts that each drafter makes for any one sequence so far. */
static double next_cost(const zn_planner *p, const zn_sequence *q, uint32_t n_rows,
                        const uint32_t *rounds) {
    uint64_t bytes = zn_traffic_of_weights(&p->traffic, n_rows + 1) -
                     zn_traffic_of_weights(&p->traffic, n_rows) +
                     zn_traffic_of_state(&p->traffic, q->n_queued) / 2;
    const zn_drafter_terms *terms = &p->slots[q->slot].drafter->terms;
    return p->row_cost + cost_of_bytes(p, bytes) +
           (q->n_drafts == rounds[q->drafter] ? terms->round_cost : 0) +
           (rounds[q->drafter] == 0 ? terms->start_cost : 0);
}

/* Adds the draft that gains most for its cost, while that raises the step's tokens a second. */
static void share_rows(zn_planner *p, zn_sequence *const *sequences, uint32_t count,
                       uint32_t spare) {
    uint64_t bytes = zn_traffic_of_weights(&p->traffic, count);
    for (uint32_t i = 0; i < count; i++)
        bytes += zn_traffic_of_state(&p->traffic, sequences[i]->n_queued);
    double tokens = count, cost = cost_of_bytes(p, bytes) + p->row_cost * (count - 1);
    uint32_t rounds[ZN_DRAFTER_COUNT] = {0};
    for (uint32_t n_rows = count; n_rows < count + spare; n_rows++) {
        zn_sequence *best = NULL;
        double best_rate = MARGIN * tokens / cost;
        for (uint32_t i = 0; i < count; i++) {
            const slot_state *s = &p->slots[sequences[i]->slot];
            if (s->forced || sequences[i]->n_drafts >= s->room) continue;
            double rate = next_gain(p, sequences[i]) / next_cost(p, sequences[i], n_rows, rounds);
            if (rate <= best_rate) continue;
            best = sequences[i];
            best_rate = rate;
        }
        if (!best) return;
        cost += next_cost(p, best, n_rows, rounds);
        tokens += p->slots[best->slot].reach = next_gain(p, best);
        best->n_drafts++;
        if (rounds[best->drafter] < best->n_drafts) rounds[best->drafter] = best->n_drafts;
    }
}

static bool plan(zn_speculator *self, zn_sequence *const *sequences, uint32_t count,
                 uint32_t spare) {
    zn_planner *p = (zn_planner *)self;
    spare = smaller(spare, p->shape.n_draft_rows);
    for (uint32_t i = 0; i < count; i++) {
        zn_sequence *q = sequences[i];
        choose_drafter(p, q);
        q->n_drafts = smaller(smaller(p->slots[q->slot].forced, p->slots[q->slot].room), spare);
        spare -= q->n_drafts;
    }
    share_rows(p, sequences, count, spare);
    for (uint32_t i = 0; i < count; i++) {
        const zn_sequence *q = sequences[i];
        const zn_drafter *d = p->slots[q->slot].drafter;
        if (q->n_drafts > 0 && d && d->needs_last_token && n_unknown(q)) return false;
    }
    return true;
}

/* ---- Drafting ---- */

static void write_drafts(zn_speculator *self, const zn_batch *batch) {
    zn_planner *p = (zn_planner *)self;
    for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        const zn_sequence *q = span->sequence;
        if (!q || span->n_drafts == 0) continue;
        for (uint32_t at = q->n_tokens; at < span->position + span->n_rows; at++)
            q->tokens[at] = (int32_t)(zn_random(q->request.sampling.seed, ~at) % p->vocab_size);
    }
    for (size_t kind = 0; kind < ZN_DRAFTER_COUNT; kind++)
        if (p->drafters[kind]) p->drafters[kind]->ops->write(p->drafters[kind], batch);
}

/* ---- Set-up ---- */

zn_status zn_planner_create(const zn_lm_io *io, const zn_store_shape *shape, double row_cost,
                            zn_planner **out, zn_error *err) {
    zn_planner *p = *out = calloc(1, sizeof *p + shape->n_sequences * sizeof(slot_state));
    if (!p) return zn_out_of_memory(err);
    *p = (zn_planner){.speculator = {begin, plan, write_drafts, learn, .remember = remember},
                      .shape = *shape,
                      .traffic = zn_graph_traffic(io->graph, ZN_MAIN_STAGE),
                      .row_cost = row_cost,
                      .vocab_size = io->vocab_size};
    return ZN_OK;
}

void zn_planner_destroy(zn_planner *p) {
    for (size_t kind = 0; p && kind < ZN_DRAFTER_COUNT; kind++)
        if (p->drafters[kind]) p->drafters[kind]->ops->destroy(p->drafters[kind]);
    free(p);
}

zn_status zn_planner_add(zn_planner *p, zn_drafter *drafter, zn_error *err) {
    if (!drafter) return zn_out_of_memory(err);
    assert(!p->drafters[drafter->kind]);
    p->drafters[drafter->kind] = drafter;
    return ZN_OK;
}

zn_drafter *zn_planner_drafter(const zn_planner *p, zn_drafter_kind kind) {
    return p->drafters[kind];
}

zn_speculator *zn_planner_speculator(zn_planner *p) {
    return &p->speculator;
}

void zn_planner_force(zn_planner *p, uint32_t slot, uint32_t n_drafts) {
    p->slots[slot].forced = n_drafts;
}
