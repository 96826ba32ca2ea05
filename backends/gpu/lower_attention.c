/* lower_attention.c: launches paged attention, as flash-decoding for single rows and FlashAttention
 * for prefill, with the QK-norm, RoPE and KV write that precede it. */
#include <assert.h>

#include "lower.h"
#include "zinc_kv.h"

enum {
    HEADS_JOBS = 4, /* in a block; each is a batch of heads for 32 threads */
    HEADS_BATCH = 4,
    DECODE_ROWS = 4,     /* above this, rows of one span should share their reads of the cache */
    DECODE_SLOWNESS = 8, /* an operation of that kernel, against one in a GEMM */
    NARROW_HEAD = 128,
    MAX_DECODE_SPLITS = 32,
    MAX_PREFILL_SPLITS = 16,
    BIAS_THREADS = 128,
    INDEXER_THREADS = 256,
};

enum { ALONE_WAVES = 4 }; /* the most that splits may make of blocks that run alone */

typedef struct problem {
    const zn_gpu_op *op;
    uint32_t rows, q_heads, kv_heads;
    zn_gpu_cache_shape cache;
    uint32_t blocks; /* how many it takes to fill the chip */
    uint32_t extent; /* of the relative biases, or 0 */
    zn_gpu_address biases;
} problem;

/* Without `transforms`, q is ready to use. */
static void head_constants(const zn_gpu_lowering *l, zn_gpu_launch *launch, const problem *p,
                           bool transforms) {
    const zn_gpu_attention *a = &p->op->attention;
    const zn_graph *graph = l->program->graph;
    bool rotates = transforms && a->frequencies != ZN_NONE;
    uint32_t group = a->k_cache == ZN_NONE ? ZN_NONE : zn_gpu_value(l, a->k_cache)->group;
    zn_gpu_constant_add(launch, "HEAD_DIM", a->head_dim);
    zn_gpu_constant_add(launch, "PADDED_DIM", p->cache.padded);
    zn_gpu_constant_add(launch, "VALUE_BITS", p->cache.value_bits);
    zn_gpu_constant_add(launch, "LATENT", a->latent);
    zn_gpu_constant_add(launch, "Q_HEADS", p->q_heads);
    zn_gpu_constant_add(launch, "KV_HEADS", p->kv_heads);
    zn_gpu_constant_add(launch, "PAGE_LENGTH",
                        group == ZN_NONE ? 1 : graph->groups[group]->page_length);
    zn_gpu_constant_add(launch, "Q_NORM", transforms && a->q_norm.present);
    zn_gpu_constant_add(launch, "K_NORM", transforms && a->k_norm.present);
    zn_gpu_constant_add(launch, "V_NORM", transforms && a->v_norm.present);
    uint32_t angles = rotates ? zn_gpu_value(l, a->frequencies)->columns : 0;
    zn_gpu_constant_add(launch, "ROTATED", a->has_turns ? angles : 2 * angles);
    zn_gpu_constant_add(launch, "TURNS", rotates && a->has_turns);
    zn_gpu_constant_add(launch, "ADJACENT", rotates && a->pairing == ZN_PAIR_ADJACENT);
    zn_gpu_float_constant(launch, "EPSILON_BITS",
                          a->q_norm.present ? a->q_norm.epsilon : a->k_norm.epsilon);
    zn_gpu_float_constant(launch, "MAGNITUDE_BITS", a->magnitude);
    zn_gpu_float_constant(launch, "SCALE_BITS", a->scale);
}

/* Sets the arguments that all three kernels take. */
static void cache_arguments(const zn_gpu_lowering *l, zn_gpu_launch *launch,
                            const zn_gpu_attention *a, zn_gpu_address q) {
    zn_gpu_address_argument(launch, "q", q);
    zn_gpu_early_argument(l, launch, "positions", a->positions);
    zn_gpu_value_argument(l, launch, "k_cache", a->k_cache);
    uint64_t skipped = a->latent ? (a->head_dim - a->latent) * sizeof(uint16_t) : 0;
    zn_gpu_address_argument(launch, "v_cache", zn_gpu_address_of(l, a->v_cache) + skipped);
}

/* Returns how many blocks share a head's result. */
static uint32_t count_slices(const problem *p, uint32_t value_dim) {
    uint32_t latent = p->op->attention.latent;
    return latent ? (uint32_t)zn_ceil_div(latent, value_dim) : p->cache.padded / value_dim;
}

static void adjustment_arguments(const zn_gpu_lowering *l, zn_gpu_launch *launch,
                                 const problem *p) {
    const zn_gpu_attention *a = &p->op->attention;
    bool by_row = a->sinks != ZN_NONE && zn_gpu_value(l, a->sinks)->kind == ZN_VALUE_ACTIVATION;
    zn_gpu_constant_add(launch, "SINKS", (a->sinks != ZN_NONE) + by_row);
    zn_gpu_float_constant(launch, "LIMIT_BITS", a->limit);
    zn_gpu_constant_add(launch, "EXTENT", p->extent);
    zn_gpu_constant_add(launch, "MASK_BLOCK", a->mask_block);
    zn_gpu_constant_add(launch, "MASK_WORDS",
                        a->mask_block ? zn_gpu_value(l, a->mask)->columns : 1);
    zn_gpu_value_argument(l, launch, "sinks", a->sinks);
    zn_gpu_address_argument(launch, "biases", p->biases);
    zn_gpu_value_argument(l, launch, "masks", a->mask);
    zn_gpu_constant_add(launch, "ENDS", a->ends != ZN_NONE);
    zn_gpu_early_argument(l, launch, "ends", a->ends);
}

static void transform_arguments(const zn_gpu_lowering *l, zn_gpu_launch *launch,
                                const zn_gpu_attention *a) {
    zn_gpu_value_argument(l, launch, "k", a->k);
    zn_gpu_value_argument(l, launch, "v", a->v);
    zn_gpu_value_argument(l, launch, "q_norm", a->q_norm.weight);
    zn_gpu_value_argument(l, launch, "k_norm", a->k_norm.weight);
    zn_gpu_early_argument(l, launch, "frequencies", a->frequencies);
}

/* The workspace is the same for any rows and spans, since blocks split the KV range only while they
 * do not fill the chip. A block's partial result has its values and up to 16 more floats for each
 * query. */
static void attention_arguments(zn_gpu_lowering *l, zn_gpu_launch *launch, const problem *p,
                                uint64_t queries, uint32_t value_dim) {
    const zn_gpu_attention *a = &p->op->attention;
    zn_gpu_constant_add(launch, "VALUE_DIM", value_dim);
    zn_gpu_constant_add(launch, "WINDOW", a->window);
    adjustment_arguments(l, launch, p);
    zn_gpu_early_argument(l, launch, "spans", a->spans);
    zn_gpu_early_argument(l, launch, "pages", a->pages);
    zn_gpu_value_argument(l, launch, "result", a->out);
    zn_gpu_address_argument(
        launch, "partials",
        zn_gpu_workspace(l, p->blocks * queries * (value_dim + 16) * sizeof(float)));
    zn_gpu_address_argument(launch, "counters", zn_gpu_counters(l));
    /* A recording serves contexts of any length, so take the longest. */
    const zn_graph *graph = l->program->graph;
    uint64_t positions = (uint64_t)zn_gpu_value(l, a->pages)->rows *
                         graph->groups[zn_gpu_value(l, a->k_cache)->group]->page_length;
    if (a->window) positions = zn_min(positions, a->window);
    launch->operations = 2 * (uint64_t)p->rows * p->q_heads * positions *
                         (p->cache.padded_values + count_slices(p, value_dim) * p->cache.padded);
}

static void lower_heads(zn_gpu_lowering *l, problem p, zn_gpu_address q_out) {
    const zn_gpu_attention *a = &p.op->attention;
    if (a->frequencies == ZN_NONE) p.q_heads = 0;
    zn_gpu_launch *launch =
        zn_gpu_emit(l, p.op, &(zn_gpu_spec){.id = ZN_GPU_HEADS, .threads = 32 * HEADS_JOBS});
    head_constants(l, launch, &p, true);
    zn_gpu_constant_add(launch, "BATCH", HEADS_BATCH);
    cache_arguments(l, launch, a, zn_gpu_address_of(l, a->q));
    transform_arguments(l, launch, a);
    zn_gpu_value_argument(l, launch, "cells", a->cells);
    zn_gpu_address_argument(launch, "q_out", q_out);
    uint64_t jobs = zn_ceil_div(p.q_heads, HEADS_BATCH) +
                    (a->latent ? 1 : 2) * zn_ceil_div(p.kv_heads, HEADS_BATCH);
    zn_gpu_grid(launch, p.rows, zn_ceil_div(jobs, HEADS_JOBS), 1);
}

static uint32_t choose_splits(const problem *p, uint64_t jobs, uint32_t most) {
    return (uint32_t)zn_max(1, zn_min(p->blocks / jobs, most));
}

/* A block for wide heads has a processor to itself, so a thin last wave is best left out. */
static uint32_t fill_waves(uint32_t splits, uint64_t jobs, uint32_t processors) {
    uint64_t waves = zn_ceil_div(jobs * splits, processors),
             fewer = (waves - 1) * processors / jobs;
    return (waves - 1) * splits < waves * fewer ? (uint32_t)fewer : splits;
}

static void lower_decode(zn_gpu_lowering *l, const problem *p, bool fused, zn_gpu_address q) {
    const zn_device *device = l->program->device;
    zn_gpu_spec spec = {.id = ZN_GPU_ATTENTION_DECODE};
    uint32_t group = p->q_heads / p->kv_heads;
    uint32_t heads = device->driver->geometry->decode(device->target, group, p->cache, &spec);
    uint32_t value_dim = (uint32_t)zn_min(p->cache.padded_values, ZN_GPU_DECODE_VALUE_DIM);
    uint64_t jobs_a_row = p->kv_heads * zn_ceil_div(group, heads) * count_slices(p, value_dim);
    zn_gpu_launch *launch = zn_gpu_emit(l, p->op, &spec);
    head_constants(l, launch, p, fused);
    zn_gpu_constant_add(launch, "HEADS", heads);
    zn_gpu_constant_add(launch, "FUSED", fused);
    cache_arguments(l, launch, &p->op->attention, q);
    transform_arguments(l, launch, &p->op->attention);
    attention_arguments(l, launch, p, heads, value_dim);
    launch->cuts_along_z = true;
    if (!fused) launch->operations *= DECODE_SLOWNESS;
    uint32_t splits = choose_splits(p, jobs_a_row * p->rows, MAX_DECODE_SPLITS);
    if (p->cache.padded > NARROW_HEAD)
        splits = fill_waves(splits, jobs_a_row * p->rows, device->target->processors);
    zn_gpu_grid(launch, splits, jobs_a_row, p->rows);
}

/* Wave quantization: blocks that run alone take whole waves, so more splits can end sooner. Each
 * must save a tenth, to pay for its merge. */
static uint32_t even_out_waves(const problem *p, uint32_t splits, uint64_t jobs,
                               uint32_t processors) {
    for (uint32_t more = splits + 1; more <= choose_splits(p, jobs, MAX_PREFILL_SPLITS); more++) {
        uint64_t waves = zn_ceil_div(jobs * splits, processors);
        if (10 * zn_ceil_div(jobs * more, processors) * splits < 9 * waves * more) splits = more;
    }
    return splits;
}

/* Returns false if the device has no such kernel. */
static bool lower_prefill(zn_gpu_lowering *l, const problem *given, uint32_t span_dim,
                          zn_gpu_address q) {
    problem own = *given, *p = &own;
    const zn_device *device = l->program->device;
    zn_gpu_spec spec = {.id = ZN_GPU_ATTENTION_PREFILL};
    zn_gpu_prefill_shape shape = device->driver->geometry->prefill(device->target, p->cache, &spec);
    if (shape.queries == 0) return false;
    uint64_t queries = (uint64_t)p->rows * (p->q_heads / p->kv_heads);
    uint64_t runs =
        (queries + (uint64_t)zn_gpu_rows(l, span_dim) * (shape.queries - 1)) / shape.queries;
    uint32_t slices = p->kv_heads * count_slices(p, shape.value_dim);
    uint32_t splits = choose_splits(p, runs * slices, shape.can_split ? MAX_PREFILL_SPLITS : 1);
    if (shape.runs_alone) {
        p->blocks = (uint32_t)zn_max(p->blocks, ALONE_WAVES * device->target->processors);
        splits = even_out_waves(p, splits, runs * slices, device->target->processors);
    }
    zn_gpu_launch *launch = zn_gpu_emit(l, p->op, &spec);
    head_constants(l, launch, p, false);
    zn_gpu_constant_add(launch, "SPLIT_KV", splits > 1);
    cache_arguments(l, launch, &p->op->attention, q);
    attention_arguments(l, launch, p, shape.queries, shape.value_dim);
    zn_gpu_address_argument(launch, "n_spans", zn_gpu_dim_address(l, span_dim));
    zn_gpu_grid(launch, slices, runs, splits);
    return true;
}

static void lower_biases(zn_gpu_lowering *l, problem *p) {
    const zn_gpu_attention *a = &p->op->attention;
    uint32_t width = zn_gpu_value(l, a->relative)->columns / p->q_heads;
    p->extent = zn_gpu_value(l, a->distances)->columns / width;
    p->biases = zn_gpu_workspace(l, (uint64_t)p->rows * p->q_heads * p->extent * sizeof(float));
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, p->op, ZN_GPU_RELATIVE_BIASES, BIAS_THREADS);
    zn_gpu_constant_add(launch, "Q_HEADS", p->q_heads);
    zn_gpu_constant_add(launch, "HEAD_DIM", width);
    zn_gpu_constant_add(launch, "EXTENT", p->extent);
    zn_gpu_value_argument(l, launch, "x", a->relative);
    zn_gpu_value_argument(l, launch, "table", a->distances);
    zn_gpu_address_argument(launch, "result", p->biases);
    zn_gpu_grid(launch, p->rows, zn_ceil_div(p->extent, BIAS_THREADS), 1);
}

void zn_gpu_lower_top_blocks(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_node *node = op->node;
    const zn_gpu_target *target = l->program->device->target;
    const zn_value_desc *keys = zn_gpu_value(l, node->inputs[1]);
    uint32_t columns = zn_gpu_value(l, node->inputs[0])->columns;
    uint64_t words = zn_gpu_value(l, node->outputs[0])->columns, rows = zn_gpu_rows(l, op->dim);
    uint64_t blocks = zn_min((uint64_t)2 * target->processors, ZN_GPU_COUNTERS);
    uint64_t at_once = zn_min(rows, blocks), threads = zn_min(INDEXER_THREADS, target->max_threads);
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, ZN_GPU_TOP_BLOCKS, (uint32_t)threads);
    zn_gpu_constant_add(launch, "Q_HEADS", columns / keys->columns);
    zn_gpu_constant_add(launch, "HEAD_DIM", keys->columns);
    zn_gpu_constant_add(launch, "PADDED_DIM", zn_gpu_padded_head(keys->columns));
    zn_gpu_constant_add(launch, "PAGE_LENGTH", l->program->graph->groups[keys->group]->page_length);
    zn_gpu_constant_add(launch, "MASK_BLOCK", (uint32_t)zn_node_attr(node, ZN_ATTR_BLOCK, 1));
    zn_gpu_constant_add(launch, "MASK_WORDS", (uint32_t)words);
    zn_gpu_constant_add(launch, "CHOICES", (uint32_t)zn_node_attr(node, ZN_ATTR_COUNT, 1));
    ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "q", "k_cache");
    zn_gpu_early_argument(l, launch, "positions", node->inputs[3]);
    zn_gpu_early_argument(l, launch, "spans", node->inputs[4]);
    zn_gpu_early_argument(l, launch, "pages", node->inputs[5]);
    zn_gpu_value_argument(l, launch, "result", node->outputs[0]);
    zn_gpu_address_argument(launch, "scores",
                            zn_gpu_workspace(l, at_once * words * 32 * sizeof(float)));
    zn_gpu_address_argument(launch, "counters", zn_gpu_counters(l));
    zn_gpu_grid(launch, zn_min(blocks / at_once, zn_ceil_div(8 * words, threads)), at_once, 1);
}

void zn_gpu_lower_attention(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_gpu_attention *a = &op->attention;
    const zn_device *device = l->program->device;
    problem p = {
        .op = op,
        .rows = zn_gpu_rows(l, op->dim),
        .q_heads = a->q == ZN_NONE ? 0 : zn_gpu_value(l, a->q)->columns / a->head_dim,
        .kv_heads = a->k_cache == ZN_NONE ? 0 : zn_gpu_value(l, a->k_cache)->rows,
        .cache = {.width = a->head_dim,
                  .is_adjusted = a->relative != ZN_NONE || a->mask != ZN_NONE,
                  .is_latent = a->latent > 0,
                  .rows = zn_gpu_rows(l, op->dim),
                  .window = a->window,
                  .padded = zn_gpu_padded_key(a->head_dim, a->latent),
                  .padded_values = zn_gpu_padded_head(a->latent ? a->latent : a->head_dim)},
        .blocks = device->target->processors * device->target->tuning.attention_blocks};
    if (a->v_cache != ZN_NONE) p.cache.value_bits = zn_kv_bits(zn_gpu_value(l, a->v_cache)->type);
    if (a->spans == ZN_NONE) {
        lower_heads(l, p, zn_gpu_address_of(l, a->out));
        return;
    }
    assert(p.kv_heads > 0);
    uint32_t span_dim = zn_gpu_value(l, a->spans)->dim;
    bool single_rows = l->dims[span_dim] == l->dims[op->dim], writes = a->k != ZN_NONE;
    zn_gpu_address q = zn_gpu_address_of(l, a->q);
    if (a->relative != ZN_NONE) lower_biases(l, &p);
    bool fused = writes && single_rows && !a->latent && p.cache.padded <= ZN_GPU_DECODE_VALUE_DIM;
    if (writes && !fused) {
        if (a->frequencies != ZN_NONE)
            q = zn_gpu_workspace(l, (uint64_t)p.rows * p.q_heads * a->head_dim * sizeof(float));
        lower_heads(l, p, q);
    }
    if (single_rows || l->dims[op->dim] <= DECODE_ROWS || !lower_prefill(l, &p, span_dim, q))
        lower_decode(l, &p, fused, q);
}
