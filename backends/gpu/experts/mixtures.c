/* mixtures.c: plans an expert cache. It finds the experts that can be cached, by dataflow, and
 * shares the budget among their pools. It touches no device. */
#include <stdlib.h>

#include "mailbox.def"
#include "parts.h"

enum { ROUND_CHOICES = 512 };

/* ---- Finding ---- */

/* The CPU and the bus both take an expert's rows as one run of bytes. */
static bool suits_cache(const zn_graph *graph, uint32_t value, uint32_t experts) {
    const zn_value_desc *v = graph->values[value];
    uint32_t rows = v->rows / experts;
    return zn_value_has(v, ZN_VALUE_CACHED) && rows % ZN_EXPERT_ROW_MULTIPLE == 0 &&
           v->row_bytes == zn_gpu_row_bytes(v, true) && v->band_rows % rows == 0;
}

static bool uses_value(const zn_gpu_op *op, uint32_t value) {
    uint32_t operands[ZN_GPU_MAX_OPERANDS], n = zn_gpu_op_operands(op, operands);
    while (n > 0 && operands[n - 1] != value) n--;
    return n > 0;
}

/* Returns the first op after that one to use the value, or the number of ops. */
static uint32_t next_reader(const zn_gpu_segment *s, uint32_t op, uint32_t value) {
    while (++op < s->n_ops && !uses_value(&s->ops[op], value)) continue;
    return op;
}

static bool is_output(const zn_segment *segment, uint32_t value) {
    for (uint32_t i = 0; i < segment->n_outputs; i++)
        if (segment->outputs[i] == value) return true;
    return false;
}

/* Returns the op of down, if that op is the gate and up of a mixture, or else ZN_NONE. A miss
 * leaves no result between the two, so nothing else may read that. */
static uint32_t find_down(const zn_graph *graph, const zn_gpu_segment *s, uint32_t op,
                          const bool *carried) {
    const zn_gpu_projection *up = &s->ops[op].projection;
    if (s->ops[op].kind != ZN_GPU_OP_PROJECTION || !up->experts || !(up->glu || up->squares))
        return ZN_NONE;
    uint32_t hidden = up->parts[0].out, reader = next_reader(s, op, hidden);
    if (reader == s->n_ops || s->ops[reader].kind != ZN_GPU_OP_PROJECTION ||
        next_reader(s, reader, hidden) < s->n_ops || carried[hidden] || is_output(s->desc, hidden))
        return ZN_NONE;
    const zn_gpu_projection *down = &s->ops[reader].projection;
    const zn_value_desc *first = graph->values[up->parts[0].weight];
    bool follows = down->experts == up->experts && down->ids == up->ids && !down->glu &&
                   !down->squares && !down->norm.present &&
                   graph->values[up->x]->columns == first->columns &&
                   graph->values[down->parts[0].weight]->columns == first->rows / up->experts;
    bool suits = follows && suits_cache(graph, up->parts[0].weight, up->experts) &&
                 (!up->glu || suits_cache(graph, up->up_weight, up->experts)) &&
                 suits_cache(graph, down->parts[0].weight, up->experts);
    return suits ? reader : ZN_NONE;
}

static zn_gpu_mixture describe(const zn_graph *graph, zn_gpu_segment *s, uint32_t up_op,
                               uint32_t down_op) {
    zn_gpu_projection *up = &s->ops[up_op].projection, *down = &s->ops[down_op].projection;
    up->is_cached = down->is_cached = true;
    zn_gpu_mixture m = {.up = up,
                        .down = down,
                        .up_op = up_op,
                        .down_op = down_op,
                        .resume_op = next_reader(s, down_op, down->parts[0].out),
                        .dim = s->ops[up_op].dim,
                        .choices = graph->values[up->ids]->columns};
    if (up->glu) m.matrices[ZN_GATE] = *graph->values[up->parts[0].weight];
    m.matrices[ZN_UP] = *graph->values[up->glu ? up->up_weight : up->parts[0].weight];
    m.matrices[ZN_DOWN] = *graph->values[down->parts[0].weight];
    return m;
}

/* With both ups before both downs, each pair runs between two barriers. Returns the op of down. */
static uint32_t pair_with_shared_expert(zn_gpu_segment *s, uint32_t up, uint32_t down) {
    if (up == 0 || s->ops[up - 1].mixture_ops <= ZN_GPU_SHARED_DOWN) return down;
    const zn_gpu_op routed_down = s->ops[down];
    s->ops[down] = s->ops[down + 1];
    s->ops[down + 1] = routed_down;
    return down + 1;
}

zn_status zn_gpu_find_mixtures(zn_program *p, const zn_expert_cache_desc *desc, zn_gpu_segment *s,
                               const bool *carried, zn_error *err) {
    if (!desc || !p->device->driver->select_queue || !p->device->driver->allocate_mapped)
        return ZN_OK;
    s->first_mixture = p->cache ? p->cache->n_mixtures : 0;
    for (uint32_t op = 0; op < s->n_ops; op++) {
        uint32_t down = find_down(p->graph, s, op, carried);
        if (down == ZN_NONE) continue;
        if (!p->cache && !(p->cache = calloc(1, sizeof *p->cache)))
            return zn_module_out_of_memory(err);
        zn_gpu_cache *c = p->cache;
        zn_gpu_mixture *grown = realloc(c->mixtures, (c->n_mixtures + 1) * sizeof *grown);
        if (!grown) return zn_module_out_of_memory(err);
        c->desc = desc;
        c->mixtures = grown;
        /* The host has one mixture in hand at a time. */
        zn_gpu_mixture *last = c->n_mixtures > s->first_mixture ? &grown[c->n_mixtures - 1] : NULL;
        if (last && last->resume_op > op) last->resume_op = op;
        s->n_mixtures++;
        down = pair_with_shared_expert(s, op, down);
        grown[c->n_mixtures++] = describe(p->graph, s, op, down);
        op = down;
    }
    return ZN_OK;
}

/* ---- Pools ---- */

static bool are_alike(const zn_gpu_mixture *a, const zn_gpu_mixture *b) {
    for (uint32_t i = 0; i < ZN_EXPERT_MATRICES; i++) {
        const zn_value_desc *x = &a->matrices[i], *y = &b->matrices[i];
        if (x->type != y->type || x->rows != y->rows || x->columns != y->columns) return false;
    }
    return a->up->experts == b->up->experts;
}

static bool open_pool(zn_gpu_cache *c, const zn_gpu_mixture *m) {
    zn_gpu_pool *pool = &c->pools[c->n_pools++];
    pool->policy.n_experts = m->up->experts;
    for (uint32_t i = 0; i < ZN_EXPERT_MATRICES; i++) {
        const zn_value_desc *v = &m->matrices[i];
        uint32_t rows = v->rows / m->up->experts;
        pool->matrix_bytes[i] = rows * v->row_bytes;
        pool->expert_bytes += pool->matrix_bytes[i];
        if (rows) pool->slot_bytes += zn_gpu_device_bytes(v, true, rows);
    }
    pool->mixtures = calloc(c->n_mixtures, sizeof *pool->mixtures);
    return pool->mixtures != NULL;
}

static bool form_pools(zn_gpu_cache *c) {
    c->pools = calloc(c->n_mixtures, sizeof *c->pools);
    if (!c->pools) return false;
    c->n_pools = 0;
    for (uint32_t i = 0; i < c->n_mixtures; i++) {
        zn_gpu_mixture *m = &c->mixtures[i];
        m->pool = 0;
        while (m->pool < c->n_pools && !are_alike(m, &c->mixtures[c->pools[m->pool].mixtures[0]]))
            m->pool++;
        if (m->pool == c->n_pools && !open_pool(c, m)) return false;
        m->layer = c->pools[m->pool].policy.n_layers++;
        c->pools[m->pool].mixtures[m->layer] = i;
    }
    return true;
}

/* Every pool gets the same share of its experts. A long prompt needs room for a whole layer, so a
 * pool of few layers gets that instead, if the budget has it for all. Returns the bytes. */
static uint64_t deal_slots(zn_gpu_cache *c, double share, bool holds_a_layer) {
    uint64_t bytes = 0;
    for (zn_gpu_pool *pool = c->pools; pool < c->pools + c->n_pools; pool++) {
        zn_gpu_policy *policy = &pool->policy;
        uint64_t slots = (uint64_t)(share * policy->n_layers * policy->n_experts);
        policy->n_slots = (uint32_t)zn_max(slots, holds_a_layer ? policy->n_experts : 1);
        bytes += policy->n_slots * pool->slot_bytes;
    }
    return bytes;
}

static void share_budget(zn_gpu_cache *c) {
    enum { ROUNDS = 32 };
    bool holds_a_layer = deal_slots(c, 0, true) <= c->desc->bytes;
    if (deal_slots(c, 1, holds_a_layer) <= c->desc->bytes) return;
    double low = 0, high = 1;
    for (int round = 0; round < ROUNDS; round++) {
        double middle = (low + high) / 2;
        if (deal_slots(c, middle, holds_a_layer) <= c->desc->bytes)
            low = middle;
        else
            high = middle;
    }
    deal_slots(c, low, holds_a_layer);
}

static zn_status place_projection(zn_program *p, const zn_gpu_mixture *m, zn_gpu_projection *own,
                                  const zn_gpu_projection *first, zn_error *err) {
    own->slots_offset = p->cache->table_offset + zn_gpu_first_entry(p->cache, m) * sizeof(int32_t);
    if (own != first)
        return zn_gpu_weights_share(&p->weights, zn_gpu_part_copy(own, 0),
                                    zn_gpu_part_copy(first, 0), err);
    return zn_gpu_weights_add_pool(&p->weights, p->device, p->graph, zn_gpu_part_copy(own, 0),
                                   p->cache->pools[m->pool].policy.n_slots, err);
}

static void find_maxima(const zn_program *p, zn_gpu_cache *c) {
    for (const zn_gpu_mixture *m = c->mixtures; m < c->mixtures + c->n_mixtures; m++) {
        c->most_rows = (uint32_t)zn_max(c->most_rows, p->graph->dim_max[m->dim]);
        c->most_choices = (uint32_t)zn_max(c->most_choices, m->choices);
        c->most_experts = (uint32_t)zn_max(c->most_experts, m->up->experts);
        c->most_inputs = (uint32_t)zn_max(c->most_inputs, m->matrices[ZN_UP].columns);
        c->most_results = (uint32_t)zn_max(c->most_results, zn_gpu_result_columns(m));
    }
    c->few_rows = (uint32_t)zn_min(p->device->target->tuning.experts_few_rows, c->most_rows);
    c->round_choices = (uint32_t)zn_min(ROUND_CHOICES, (uint64_t)c->most_rows * c->most_choices);
}

/* A side queue has two buffers, for a chunk as it arrives and for its plain rows. Together they
 * take what the setting gives a chunk. */
static void place_in_scratch(zn_program *p, zn_gpu_cache *c) {
    const zn_gpu_target *target = p->device->target;
    uint64_t *end = &p->scratch_bytes, asked = (uint64_t)target->tuning.stream_chunk_kib << 9;
    for (zn_gpu_pool *pool = c->pools; pool < c->pools + c->n_pools; pool++) {
        pool->first_entry = c->n_entries;
        c->n_entries += pool->policy.n_layers * pool->policy.n_experts;
        assert(pool->expert_bytes > 0);
        uint64_t most = zn_min(ZN_GPU_CHUNK_EXPERTS, pool->policy.n_experts / 2);
        uint64_t experts = zn_max(1, zn_min(asked / pool->expert_bytes, most));
        c->chunk_bytes = zn_max(c->chunk_bytes, experts * pool->expert_bytes);
    }
    c->chunk_bytes = zn_round_up(ZN_GPU_CHUNK_LIST_BYTES + c->chunk_bytes, ZN_GPU_ALIGNMENT);
    c->table_offset = zn_gpu_reserve(end, c->n_entries * sizeof(int32_t));
    c->log_offset = zn_gpu_reserve(end, sizeof(int32_t) * c->few_rows * zn_gpu_log_stride(c));
    c->progress_offset = zn_gpu_reserve(end, ZN_PROGRESS_WORDS * sizeof(uint32_t));
    c->chunks_offset = zn_gpu_reserve(end, 2 * c->chunk_bytes * ZN_GPU_SIDE_QUEUES);
}

zn_status zn_gpu_lay_out_cache(zn_program *p, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    if (!c) return ZN_OK;
    if (!form_pools(c)) return zn_module_out_of_memory(err);
    /* Experts that may have to come from the disk could not be held to a deadline. */
    c->polls = c->desc->may_copy && p->device->target->tuning.experts_polled;
    share_budget(c);
    find_maxima(p, c);
    place_in_scratch(p, c);
    zn_status st = ZN_OK;
    for (zn_gpu_mixture *m = c->mixtures; st == ZN_OK && m < c->mixtures + c->n_mixtures; m++) {
        const zn_gpu_mixture *first = &c->mixtures[c->pools[m->pool].mixtures[0]];
        st = place_projection(p, m, m->up, first->up, err);
        if (st == ZN_OK) st = place_projection(p, m, m->down, first->down, err);
    }
    return st;
}

uint64_t zn_gpu_cached_bytes(const zn_program *p) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; p->cache && i < p->cache->n_pools; i++) {
        const zn_gpu_pool *pool = &p->cache->pools[i];
        bytes += pool->slot_bytes * pool->policy.n_layers * pool->policy.n_experts;
    }
    return bytes;
}

/* ---- Kinds of run ---- */

bool zn_gpu_has_few_rows(const zn_program *p, const zn_gpu_segment *s, const uint32_t *dims) {
    for (uint32_t i = 0; i < s->n_mixtures; i++) {
        uint32_t dim = zn_gpu_mixtures_of(p, s)[i].dim;
        if (zn_min(zn_gpu_row_bucket(dims[dim]), p->graph->dim_max[dim]) > p->cache->few_rows)
            return false;
    }
    return true;
}

bool zn_gpu_run_polls(const zn_program *p, const zn_gpu_segment *s, const uint32_t *dims) {
    return s->n_mixtures > 0 && p->cache->polls && zn_gpu_has_few_rows(p, s, dims);
}

uint32_t zn_gpu_piece_end(const zn_program *p, const zn_gpu_segment *s, uint32_t piece) {
    const zn_gpu_mixture *m = &zn_gpu_mixtures_of(p, s)[piece / 2];
    return piece % 2 ? m->resume_op : m->up_op;
}
