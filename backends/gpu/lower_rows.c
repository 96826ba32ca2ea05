/* lower_rows.c: launches the ops that take each row by itself: embedding lookup, RMSNorm,
 * elementwise ops, MoE routing and combining, and sampling. */
#include <assert.h>

#include "lower.h"

enum { BLOCK_THREADS = 128, BLOCK_WARPS = BLOCK_THREADS / 32 };
enum { SAMPLE_CHUNK = 128, SAMPLE_SUMMARY_BYTES = 16, SAMPLE_THREADS = 1024 };

enum { NO_TAIL, ADD_TAIL, FIRST_GLU_TAIL }; /* a GLU's activation is added to the last */

uint32_t zn_gpu_describe_glu(zn_gpu_launch *launch, const zn_node *glu) {
    uint32_t activation = (uint32_t)zn_node_attr(glu, ZN_ATTR_ACTIVATION, ZN_ACT_SILU);
    if (activation == ZN_ACT_SITU) {
        zn_gpu_float_constant(launch, "GATE_LIMIT_BITS",
                              (float)zn_node_attr(glu, ZN_ATTR_LIMIT, 1));
        zn_gpu_float_constant(launch, "UP_LIMIT_BITS",
                              (float)zn_node_attr(glu, ZN_ATTR_UP_LIMIT, 1));
    }
    return activation;
}

/* Describes how a kernel finishes a value: it stores it, adds `other` to it, or gates it by
 * `other`. */
static void describe_tail(const zn_gpu_lowering *l, zn_gpu_launch *launch, const zn_node *last,
                          uint32_t other) {
    uint32_t glu = FIRST_GLU_TAIL + zn_gpu_describe_glu(launch, last);
    zn_gpu_constant_add(launch, "TAIL",
                        other == ZN_NONE        ? NO_TAIL
                        : last->op == ZN_OP_ADD ? ADD_TAIL
                                                : glu);
    zn_gpu_value_argument(l, launch, "result", last->outputs[0]);
    zn_gpu_value_argument(l, launch, "other", other);
    zn_gpu_float_argument(launch, "scale", (float)zn_node_attr(last, ZN_ATTR_SCALE, 1));
}

void zn_gpu_describe_fused_tail(const zn_gpu_lowering *l, zn_gpu_launch *launch,
                                const zn_gpu_op *op) {
    describe_tail(l, launch, op->tail ? op->tail : op->node,
                  op->tail ? zn_gpu_tail_operand(op) : ZN_NONE);
}

static void lower_embed(zn_gpu_lowering *l, const zn_gpu_op *op) {
    uint32_t table = op->node->inputs[0], columns = zn_gpu_value(l, table)->columns;
    const zn_gpu_weights *weights = &l->program->weights;
    for (const zn_gpu_slab *slab = zn_gpu_weights_find(weights, zn_gpu_simple_copy(table, true));
         slab; slab = zn_gpu_next_slab(slab)) {
        zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, ZN_GPU_EMBED, BLOCK_THREADS);
        zn_gpu_constant_add(launch, "TYPE", zn_gpu_value(l, table)->type);
        zn_gpu_constant_add(launch, "COLUMNS", columns);
        zn_gpu_address_argument(launch, "table", zn_gpu_slab_address(weights, slab));
        zn_gpu_address_argument(launch, "grids", zn_gpu_grids_address(weights));
        zn_gpu_value_argument(l, launch, "ids", op->node->inputs[1]);
        zn_gpu_value_argument(l, launch, "result", op->node->outputs[0]);
        zn_gpu_int_argument(launch, "first_id", slab->first_row);
        zn_gpu_int_argument(launch, "n_ids", slab->rows);
        zn_gpu_float_argument(launch, "scale", (float)zn_node_attr(op->node, ZN_ATTR_SCALE, 1));
        zn_gpu_grid(launch, zn_gpu_rows(l, op->dim),
                    zn_ceil_div(columns, (uint64_t)ZN_GPU_UNIT_COLUMNS * BLOCK_WARPS), 1);
    }
}

static void lower_feed(zn_gpu_lowering *l, const zn_gpu_op *op) {
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, ZN_GPU_FEED, BLOCK_THREADS);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, op->node, "tokens");
    uint32_t other = zn_node_input(op->node, 2);
    bool has_other = other != ZN_NONE && l->dims[zn_gpu_value(l, other)->dim] > 0;
    zn_gpu_value_argument(l, launch, "sampled", has_other ? other : op->node->inputs[1]);
    zn_gpu_value_argument(l, launch, "result", op->node->outputs[0]);
    zn_gpu_grid(launch, zn_ceil_div(zn_gpu_rows(l, op->dim), BLOCK_THREADS), 1, 1);
}

static void lower_elementwise(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_node *node = op->node;
    bool pairs = node->op == ZN_OP_ADD || node->op == ZN_OP_GLU,
         gathers = node->op == ZN_OP_GATHER_ROWS;
    uint32_t x = node->inputs[pairs], columns = zn_gpu_value(l, node->outputs[0])->columns;
    uint64_t skipped = (uint64_t)zn_node_attr(node, ZN_ATTR_FIRST_COLUMN, 0);
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, ZN_GPU_ELEMENTWISE, BLOCK_THREADS);
    zn_gpu_constant_add(launch, "IS_GATHER", gathers);
    zn_gpu_constant_add(launch, "IS_SOFTCAP", node->op == ZN_OP_SOFTCAP);
    zn_gpu_constant_add(launch, "IS_LOG_SCALE", node->op == ZN_OP_LOG_SCALE);
    zn_gpu_constant_add(launch, "STEPPED", zn_node_attr(node, ZN_ATTR_STEPPED, 0) != 0);
    zn_gpu_constant_add(launch, "DISTANCE", (uint32_t)zn_node_attr(node, ZN_ATTR_DISTANCE, 1));
    zn_gpu_constant_add(launch, "HEAD_DIM", (uint32_t)zn_node_attr(node, ZN_ATTR_HEAD_DIM, 1));
    zn_gpu_address_argument(launch, "x", zn_gpu_address_of(l, x) + skipped * sizeof(float));
    zn_gpu_value_argument(l, launch, "rows", pairs ? ZN_NONE : zn_node_input(node, 1));
    zn_gpu_int_argument(launch, "x_columns", zn_gpu_value(l, x)->columns);
    zn_gpu_int_argument(launch, "columns", columns);
    zn_gpu_float_argument(launch, "limit", (float)zn_node_attr(node, ZN_ATTR_LIMIT, 1));
    describe_tail(l, launch, node, pairs ? node->inputs[0] : ZN_NONE);
    zn_gpu_grid(launch, zn_gpu_rows(l, op->dim), zn_ceil_div(columns, (uint64_t)4 * BLOCK_THREADS),
                1);
}

void zn_gpu_describe_route(const zn_gpu_lowering *l, zn_gpu_launch *launch, const zn_node *node) {
    zn_gpu_constant_add(launch, "EXPERTS", zn_gpu_value(l, node->inputs[0])->columns);
    zn_gpu_constant_add(launch, "ROUTE_SCALED", zn_node_input(node, 1) != ZN_NONE);
    zn_gpu_constant_add(launch, "CHOICES", zn_gpu_value(l, node->outputs[0])->columns);
    zn_gpu_constant_add(launch, "ROUTE_BIAS", zn_node_input(node, 2) != ZN_NONE);
    zn_gpu_constant_add(launch, "IS_SIGMOID", zn_node_attr(node, ZN_ATTR_SIGMOID, 0) != 0);
    zn_gpu_constant_add(launch, "UNNORMALIZED", zn_node_attr(node, ZN_ATTR_UNNORMALIZED, 0) != 0);
    zn_gpu_constant_add(launch, "EXPERT_GROUPS", (uint32_t)zn_node_attr(node, ZN_ATTR_GROUPS, 1));
    zn_gpu_constant_add(launch, "USED_GROUPS",
                        (uint32_t)zn_node_attr(node, ZN_ATTR_USED_GROUPS, 1));
    ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "logits", "route_scales", "route_bias");
    zn_gpu_value_argument(l, launch, "ids", node->outputs[0]);
    zn_gpu_value_argument(l, launch, "shares", node->outputs[1]);
}

static void lower_route(zn_gpu_lowering *l, const zn_gpu_op *op) {
    uint32_t experts = zn_gpu_value(l, op->node->inputs[0])->columns;
    zn_gpu_launch *launch =
        zn_gpu_emit_kernel(l, op, ZN_GPU_ROUTE, experts > BLOCK_THREADS ? 256 : BLOCK_THREADS);
    zn_gpu_describe_route(l, launch, op->node);
    zn_gpu_grid(launch, zn_gpu_rows(l, op->dim), 1, 1);
}

static void lower_combine(zn_gpu_lowering *l, const zn_gpu_op *op) {
    uint32_t columns = zn_gpu_value(l, op->node->outputs[0])->columns;
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, ZN_GPU_COMBINE, BLOCK_THREADS);
    zn_gpu_constant_add(launch, "COLUMNS", columns);
    zn_gpu_constant_add(launch, "CHOICES", zn_gpu_value(l, op->node->inputs[1])->columns);
    zn_gpu_constant_add(launch, "SHARED_EXPERT", zn_node_input(op->node, 2) != ZN_NONE);
    zn_gpu_constant_add(launch, "UNGATED", zn_node_attr(op->node, ZN_ATTR_UNGATED, 0) != 0);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, op->node, "x", "shares", "shared_result", "gate");
    zn_gpu_describe_fused_tail(l, launch, op);
    bool is_compact = op->node->inputs[0] == l->summed.value && l->summed.is_compact;
    if (is_compact) zn_gpu_constant_add(launch, "COMPACT", 1);
    uint64_t block_columns = (is_compact ? 8 : 4) * (uint64_t)BLOCK_THREADS;
    zn_gpu_grid(launch, zn_gpu_rows(l, op->dim), zn_ceil_div(columns, block_columns), 1);
}

static void lower_norm(zn_gpu_lowering *l, const zn_gpu_op *op) {
    uint32_t columns = zn_gpu_value(l, op->node->inputs[0])->columns;
    uint32_t width = (uint32_t)zn_node_attr(op->node, ZN_ATTR_HEAD_DIM, columns);
    /* A short run takes 32 threads, and a long one a block. */
    uint32_t threads = (uint32_t)zn_min(zn_max(zn_gpu_bucket(width) / 8, BLOCK_THREADS),
                                        l->program->device->target->max_threads);
    uint32_t runs = width <= 512 ? BLOCK_WARPS : 1;
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, ZN_GPU_NORM, threads);
    zn_gpu_constant_add(launch, "COLUMNS", columns);
    zn_gpu_constant_add(launch, "HEAD_DIM", width);
    zn_gpu_constant_add(launch, "BATCH", runs);
    zn_gpu_constant_add(launch, "PER_COLUMN", zn_node_attr(op->node, ZN_ATTR_PER_COLUMN, 0) != 0);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, op->node, "x", "norm_weight");
    zn_gpu_float_argument(launch, "epsilon", (float)zn_node_attr(op->node, ZN_ATTR_EPSILON, 1e-6));
    zn_gpu_describe_fused_tail(l, launch, op);
    zn_gpu_grid(launch, zn_gpu_rows(l, op->dim), zn_ceil_div(columns / width, runs), 1);
}

uint32_t zn_gpu_sample_shared_bytes(uint32_t vocabulary) {
    return (uint32_t)(zn_ceil_div(vocabulary, SAMPLE_CHUNK) + SAMPLE_THREADS + 2) * sizeof(float);
}

static void lower_sample(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_node *node = op->node;
    uint32_t vocabulary = zn_gpu_value(l, node->inputs[0])->columns;
    uint64_t rows = zn_gpu_rows(l, op->dim), chunks = zn_ceil_div(vocabulary, SAMPLE_CHUNK);
    zn_gpu_address edited = zn_gpu_workspace(l, rows * chunks * SAMPLE_CHUNK * sizeof(float));
    zn_gpu_address summaries = zn_gpu_workspace(l, rows * chunks * SAMPLE_SUMMARY_BYTES);

    zn_gpu_launch *scan = zn_gpu_emit_kernel(l, op, ZN_GPU_SAMPLE_SCAN, BLOCK_THREADS);
    zn_gpu_constant_add(scan, "VOCABULARY", vocabulary);
    ZN_GPU_INPUT_ARGUMENTS(l, scan, node, "logits", "controls", "edit_ends", "edit_ids", "edits",
                           "mask_rows", "masks", "ids");
    zn_gpu_constant_add(scan, "RENUMBERS", zn_node_input(node, 7) != ZN_NONE);
    zn_gpu_address_argument(scan, "edited", edited);
    zn_gpu_address_argument(scan, "summaries", summaries);
    zn_gpu_grid(scan, rows, zn_ceil_div(chunks, BLOCK_WARPS), 1);

    uint32_t threads = (uint32_t)zn_min(SAMPLE_THREADS, l->program->device->target->max_threads);
    zn_gpu_launch *sampler = zn_gpu_emit_kernel(l, op, ZN_GPU_SAMPLE_DRAW, threads);
    sampler->spec.shared_bytes = zn_gpu_sample_shared_bytes(vocabulary);
    zn_gpu_constant_add(sampler, "VOCABULARY", vocabulary);
    zn_gpu_constant_add(sampler, "RENUMBERS", zn_node_input(node, 7) != ZN_NONE);
    zn_gpu_value_argument(l, sampler, "ids", zn_node_input(node, 7));
    zn_gpu_value_argument(l, sampler, "controls", node->inputs[1]);
    zn_gpu_address_argument(sampler, "edited", edited);
    zn_gpu_address_argument(sampler, "summaries", summaries);
    zn_gpu_value_argument(l, sampler, "result", node->outputs[0]);
    zn_gpu_grid(sampler, rows, 1, 1);
}

static void lower_top_k(zn_gpu_lowering *l, const zn_gpu_op *op) {
    enum { BATCH = 16, PARTIAL_BYTES = 16 };
    const zn_node *node = op->node;
    uint32_t columns = zn_gpu_value(l, node->inputs[0])->columns;
    uint32_t k = zn_gpu_value(l, node->outputs[0])->columns;
    uint32_t threads = (uint32_t)zn_min(256, l->program->device->target->max_threads);
    uint64_t rows = zn_gpu_rows(l, op->dim),
             parts = zn_ceil_div(columns, (uint64_t)BATCH * threads);
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, ZN_GPU_TOP_K, threads);
    zn_gpu_constant_add(launch, "COLUMNS", columns);
    zn_gpu_constant_add(launch, "CHOICES", k);
    zn_gpu_constant_add(launch, "BATCH", BATCH);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "x");
    zn_gpu_value_argument(l, launch, "ids", node->outputs[0]);
    zn_gpu_value_argument(l, launch, "values", node->outputs[1]);
    zn_gpu_address_argument(launch, "partials",
                            zn_gpu_workspace(l, rows * parts * k * PARTIAL_BYTES));
    zn_gpu_address_argument(launch, "counters", zn_gpu_counters(l));
    zn_gpu_grid(launch, parts, rows, 1);
}

void zn_gpu_lower_rows(zn_gpu_lowering *l, const zn_gpu_op *op) {
    switch (op->node->op) {
    case ZN_OP_EMBED: lower_embed(l, op); break;
    case ZN_OP_FEED: lower_feed(l, op); break;
    case ZN_OP_NORM: lower_norm(l, op); break;
    case ZN_OP_SAMPLE: lower_sample(l, op); break;
    case ZN_OP_TOP_K: lower_top_k(l, op); break;
    case ZN_OP_MOE_ROUTE: lower_route(l, op); break;
    case ZN_OP_MOE_COMBINE: lower_combine(l, op); break;
    case ZN_OP_TOP_BLOCKS: zn_gpu_lower_top_blocks(l, op); break;
    case ZN_OP_HADAMARD: zn_gpu_lower_hadamard(l, op); break;
    case ZN_OP_JOIN:
    case ZN_OP_CLIP:
    case ZN_OP_GATED_SUM:
    case ZN_OP_MIX_STREAMS:
    case ZN_OP_READ_STREAMS:
    case ZN_OP_WRITE_STREAMS:
    case ZN_OP_MATCH_STREAMS: zn_gpu_lower_streams(l, op); break;
    case ZN_OP_LAYER_NORM:
    case ZN_OP_ACTIVATE:
    case ZN_OP_ROTATE:
    case ZN_OP_CLAMP:
    case ZN_OP_PLACE_ROWS:
    case ZN_OP_SPAN_ATTENTION:
    case ZN_OP_POOL: zn_gpu_lower_encoder(l, op); break;
    case ZN_OP_SLICE:
    case ZN_OP_SOFTCAP:
    case ZN_OP_LOG_SCALE:
    case ZN_OP_ADD:
    case ZN_OP_GLU:
    case ZN_OP_GATHER_ROWS: lower_elementwise(l, op); break;
    default: assert(!"a claimed op has no lowering");
    }
}
