/* Plans speculative decoding greedily: it adds the drafts that give the most tokens a second. */
#include "speculative/planner.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "graph/traffic.h"
#include "zinc_error.h"

/* A draft must be expected to gain this many times its cost, since neither is known well. */
#define MARGIN 1.2
/* An acceptance rate is a mean at first, in which its prior counts as some drafts, and then an
 * exponential moving average. */
#define PRIOR_RATE 0.7
#define PRIOR_TRIES 3
#define LEARNING_RATE 0.08
/* Tokens without drafts move the rate back to its prior, so that drafts are tried now and then. The
 * pauses grow while all are wrong: exponential backoff. */
#define FORGETTING_RATE 0.004
#define MISSES_TO_HALVE 4
#define MOST_MISSES 12

typedef struct {
    double rate;
    uint32_t length;            /* that the sequence had when the rate last moved */
    uint32_t n_tries, n_misses; /* the latter since the last draft that was right */
} acceptance;

typedef struct {
    acceptance accepted[ZN_DRAFTER_COUNT];
    uint32_t forced;

    /* These serve while a step is planned. */
    const zn_drafter *drafter; /* NULL if none is of use */
    const zn_drafter_terms *terms;
    uint32_t room;
    double reach; /* the chance that all its drafts so far are right */
    bool merges;  /* look-up has a match, and another drafter drafts */

    /* These say whose drafts the step has. */
    uint32_t n_own;    /* the first so many are the drafter's */
    bool is_overruled; /* the next is look-up's, in place of another of the drafter's */
} slot_state;

/* An estimate is a step's rows, the tokens that they should give, and its cost. */
typedef struct {
    uint32_t n_rows;
    double tokens, cost;
} estimate;

struct zn_planner {
    zn_speculator speculator;
    zn_drafter *drafters[ZN_DRAFTER_COUNT]; /* by kind, or NULL */
    zn_store_shape shape;
    zn_traffic traffic;
    double step_bytes;  /* of one row at the start of a text, which is the unit of costs */
    double *step_costs; /* by rows, without state */
    uint32_t vocab_size;

    estimate step;                  /* that is being planned */
    zn_sequence **order, **merging; /* scratch: one for each draft */
    slot_state slots[];
};

/* ---- Chances ---- */

static void begin(zn_speculator *self, const zn_sequence *q) {
    zn_planner *p = (zn_planner *)self;
    for (size_t kind = 0; kind < ZN_DRAFTER_COUNT; kind++) {
        zn_drafter *d = p->drafters[kind];
        p->slots[q->slot].accepted[kind] = (acceptance){PRIOR_RATE, .length = q->n_tokens};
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
    double step = FORGETTING_RATE * exp2(-fmin(a->n_misses, MOST_MISSES) / MISSES_TO_HALVE);
    for (; a->length < length; a->length++) a->rate += step * (PRIOR_RATE - a->rate);
}

static void score(acceptance *a, bool is_right) {
    a->rate += fmax(LEARNING_RATE, 1.0 / (++a->n_tries + PRIOR_TRIES)) * (is_right - a->rate);
    a->n_misses = is_right ? 0 : a->n_misses + 1;
}

static void learn(zn_speculator *self, const zn_span *span, uint32_t n_accepted) {
    const zn_sequence *q = span->sequence;
    slot_state *s = &((zn_planner *)self)->slots[q->slot];
    acceptance *a = &s->accepted[q->drafter];
    for (uint32_t i = 0; i <= n_accepted && i < s->n_own; i++) score(a, i < n_accepted);
    if (s->is_overruled && n_accepted > s->n_own) score(a, false);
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

static const zn_drafter_terms *terms_of(const zn_drafter *d, const zn_sequence *q) {
    return d->ops->terms ? d->ops->terms(d, q) : &d->terms;
}

/* Returns the chance that the token which a drafter starts from is the true one. */
static double first_reach(const zn_planner *p, const zn_drafter *d, const zn_sequence *q) {
    return !d->needs_last_token && n_unknown(q) ? chance_of(p, d, q, 0) : 1;
}

/* Returns the tokens for its cost of the drafter's best chain, if the sequence ran alone. */
static double best_rate_of(const zn_planner *p, const zn_drafter *d, const zn_sequence *q) {
    const zn_drafter_terms *terms = terms_of(d, q);
    double reach = first_reach(p, d, q), tokens = 1, best = 0;
    for (uint32_t n = 1; n <= smaller(terms->max_drafts, p->shape.n_draft_rows); n++) {
        reach *= chance_of(p, d, q, n_unknown(q) + n - 1);
        tokens += reach;
        best =
            fmax(best, tokens / (p->step_costs[n + 1] + terms->start_cost + n * terms->round_cost));
    }
    return best;
}

/* Forced drafts come from the last drafter that can make any. */
static void find_best_drafter(zn_planner *p, const zn_sequence *q) {
    slot_state *s = &p->slots[q->slot];
    double best_rate = 0;
    bool has_match = false;
    s->drafter = NULL;
    for (size_t kind = 0; kind < ZN_DRAFTER_COUNT; kind++) {
        zn_drafter *d = p->drafters[kind];
        if (!d || !d->ops->follow(d, q)) continue;
        forget(&s->accepted[kind], q->n_tokens);
        has_match |= kind == ZN_DRAFTER_NGRAM;
        double rate = best_rate_of(p, d, q);
        if (rate <= best_rate && !s->forced) continue;
        s->drafter = d;
        best_rate = rate;
    }
    s->merges = has_match && !s->forced && s->drafter && s->drafter->kind != ZN_DRAFTER_NGRAM;
}

/* Random drafts, which only a benchmark forces, are counted as n-gram ones. */
static void choose_drafter(zn_planner *p, zn_sequence *q) {
    slot_state *s = &p->slots[q->slot];
    find_best_drafter(p, q);
    const zn_drafter *d = s->drafter;
    q->drafter = d ? d->kind : ZN_DRAFTER_NGRAM;
    s->terms = d ? terms_of(d, q) : NULL;
    s->room = smaller(room_for(p, q), d ? s->terms->max_drafts : s->forced);
    s->reach = d ? first_reach(p, d, q) : 1;
}

/* Returns the tokens that one more draft is expected to add. */
static double next_gain(const zn_planner *p, const zn_sequence *q) {
    const slot_state *s = &p->slots[q->slot];
    return s->reach * chance_of(p, s->drafter, q, n_unknown(q) + q->n_drafts);
}

static double cost_of_state(const zn_planner *p, const zn_sequence *q) {
    return (double)zn_traffic_of_state(&p->traffic, q->n_queued) / p->step_bytes;
}

/* A row reads its sequence's KV again, partly from a cache. `rounds` has the most drafts that each
 * drafter makes for any one sequence so far. */
static double next_cost(const zn_planner *p, const zn_sequence *q, uint32_t n_rows,
                        const uint32_t *rounds) {
    double read_once =
        p->shape.replays ? (double)p->traffic.state[ZN_GROUP_RECURRENT] / p->step_bytes : 0;
    const zn_drafter_terms *terms = p->slots[q->slot].terms;
    return p->step_costs[n_rows + 1] - p->step_costs[n_rows] +
           (cost_of_state(p, q) - read_once) / 2 +
           (q->n_drafts == rounds[q->drafter] ? terms->round_cost : 0) +
           (rounds[q->drafter] == 0 ? terms->start_cost : 0);
}

/* Returns the sequence whose next draft gains most for its cost, or NULL. */
static zn_sequence *best_sequence(const zn_planner *p, zn_sequence *const *sequences,
                                  uint32_t count, uint32_t n_rows, const uint32_t *rounds) {
    zn_sequence *best = NULL;
    double best_rate = 0;
    for (uint32_t i = 0; i < count; i++) {
        const slot_state *s = &p->slots[sequences[i]->slot];
        if (s->forced || sequences[i]->n_drafts >= s->room) continue;
        double rate = next_gain(p, sequences[i]) / next_cost(p, sequences[i], n_rows, rounds);
        if (rate <= best_rate) continue;
        best = sequences[i];
        best_rate = rate;
    }
    return best;
}

/* Adds drafts, the best first, and keeps those up to the step's highest rate. Costs rise in steps,
 * so a draft that does not pay by itself may open the way for cheap ones. Returns how many it kept.
 */
static uint32_t share_rows(zn_planner *p, zn_sequence *const *sequences, uint32_t count,
                           uint32_t spare) {
    estimate e = p->step;
    uint32_t rounds[ZN_DRAFTER_COUNT] = {0}, n_added = 0, n_kept = 0;
    for (zn_sequence *q;
         n_added < spare && (q = best_sequence(p, sequences, count, e.n_rows, rounds));) {
        e.cost += MARGIN * next_cost(p, q, e.n_rows++, rounds);
        e.tokens += p->slots[q->slot].reach = next_gain(p, q);
        q->n_drafts++;
        if (rounds[q->drafter] < q->n_drafts) rounds[q->drafter] = q->n_drafts;
        p->order[n_added++] = q;
        if (e.tokens / e.cost <= p->step.tokens / p->step.cost) continue;
        p->step = e;
        n_kept = n_added;
    }
    while (n_added > n_kept) p->order[--n_added]->n_drafts--;
    return n_kept;
}

static bool plan(zn_speculator *self, zn_sequence *const *sequences, uint32_t count,
                 uint32_t spare) {
    zn_planner *p = (zn_planner *)self;
    spare = smaller(spare, p->shape.n_draft_rows);
    p->step = (estimate){count, count, p->step_costs[count]};
    for (uint32_t i = 0; i < count; i++) {
        zn_sequence *q = sequences[i];
        choose_drafter(p, q);
        q->n_drafts = smaller(smaller(p->slots[q->slot].forced, p->slots[q->slot].room), spare);
        spare -= q->n_drafts;
        p->step.cost += cost_of_state(p, q);
    }
    spare -= share_rows(p, sequences, count, spare);
    for (uint32_t i = 0; i < count; i++) {
        zn_sequence *q = sequences[i];
        const slot_state *s = &p->slots[q->slot];
        if (q->n_drafts == 0 || !s->drafter) continue;
        if (s->drafter->needs_last_token && n_unknown(q)) return false;
        q->n_spare_drafts = s->merges ? smaller(room_for(p, q) - q->n_drafts, spare) : 0;
        spare -= q->n_spare_drafts;
    }
    return true;
}

/* ---- Drafting ---- */

/* From here on, the sequence's drafts are planned as look-up's. */
static void merge_look_up(zn_planner *p, const zn_sequence *q) {
    slot_state *s = &p->slots[q->slot];
    zn_drafter *ngram = p->drafters[ZN_DRAFTER_NGRAM];
    assert(ngram);
    s->n_own = zn_ngram_drafter_merge(ngram, q, q->n_drafts, s->accepted[q->drafter].rate);
    s->is_overruled = s->n_own < q->n_drafts;
    s->drafter = ngram;
    s->terms = &ngram->terms;
    s->room = q->n_drafts + q->n_spare_drafts;
    s->reach = 1;
    for (uint32_t i = 0; i < q->n_drafts; i++) s->reach *= chance_of(p, ngram, q, i);
}

/* Look-up may replace another drafter's later drafts, and go on past its last. */
static void merge_drafts(zn_planner *p, const zn_batch *batch) {
    uint32_t count = 0, spare = 0;
    for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        zn_sequence *q = span->sequence;
        if (!q || span->n_drafts == 0) continue;
        p->slots[q->slot].n_own = q->n_drafts;
        p->slots[q->slot].is_overruled = false;
        if (!p->slots[q->slot].merges) continue;
        merge_look_up(p, q);
        p->merging[count++] = q;
        spare += q->n_spare_drafts;
    }
    share_rows(p, p->merging, count, spare);
    for (zn_sequence **q = p->merging; q < p->merging + count; q++)
        (*q)->n_spare_drafts = p->slots[(*q)->slot].room - (*q)->n_drafts;
}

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
    merge_drafts(p, batch);
}

/* ---- Set-up ---- */

/* More rows take more arithmetic, and may choose other experts. */
static double step_cost(const zn_planner *p, const zn_row_costs *costs, uint32_t n_rows) {
    uint32_t few = smaller(n_rows, ZN_COUNT(costs->extra) - 1);
    return (double)zn_traffic_of_weights(&p->traffic, n_rows) / p->step_bytes + costs->extra[few] +
           (n_rows - few) * costs->beyond;
}

zn_status zn_planner_create(const zn_lm_io *io, const zn_store_shape *shape,
                            const zn_row_costs *costs, zn_planner **out, zn_error *err) {
    *out = NULL;
    zn_planner *p = calloc(1, sizeof *p + shape->n_sequences * sizeof(slot_state));
    if (!p) return zn_out_of_memory(err);
    uint32_t most_rows = shape->n_sequences + shape->n_draft_rows;
    *p = (zn_planner){.speculator = {begin, plan, write_drafts, learn, .remember = remember},
                      .shape = *shape,
                      .traffic = zn_graph_traffic(io->graph, ZN_MAIN_STAGE),
                      .step_costs = calloc(most_rows + 1, sizeof(double)),
                      .vocab_size = io->vocab_size,
                      .order = calloc(shape->n_draft_rows, sizeof(zn_sequence *)),
                      .merging = calloc(shape->n_draft_rows, sizeof(zn_sequence *))};
    if (!p->step_costs || !p->order || !p->merging) {
        zn_planner_destroy(p);
        return zn_out_of_memory(err);
    }
    p->traffic.experts = (uint64_t)((double)p->traffic.experts * costs->expert_byte);
    p->step_bytes = (double)zn_traffic_of_weights(&p->traffic, 1);
    for (uint32_t n = 1; n <= most_rows; n++) p->step_costs[n] = step_cost(p, costs, n);
    *out = p;
    return ZN_OK;
}

void zn_planner_destroy(zn_planner *p) {
    if (!p) return;
    for (size_t kind = 0; kind < ZN_DRAFTER_COUNT; kind++)
        if (p->drafters[kind]) p->drafters[kind]->ops->destroy(p->drafters[kind]);
    free(p->step_costs);
    free(p->order);
    free(p->merging);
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
