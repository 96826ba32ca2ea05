/* lower_encoder.c: launches the ops that encoders and images add: LayerNorm, plain activations,
 * attention over packed texts, mean pooling, RoPE by given angles, and the placing of rows. */
#include "lower.h"

enum { BLOCK_THREADS = 128, POOL_COLUMNS = 128, POOL_THREADS = 256 };
/* A block of attention makes at most so much of a head's result. With many rows and narrow heads
 * it is twice as large, so that keys are loaded half as often. */
enum { MAX_VALUE_DIM = 128, TILE = 16, MANY_ROWS = 256, NARROW_HEAD = 96 };

/* The kernel gets the node's result, and its width as COLUMNS. */
static zn_gpu_launch *emit_rows(zn_gpu_lowering *l, const zn_gpu_op *op, zn_gpu_kernel_id id,
                                uint64_t threads, uint32_t block_columns) {
    uint32_t columns = zn_gpu_value(l, op->node->outputs[0])->columns;
    zn_gpu_launch *launch = zn_gpu_emit_kernel(
        l, op, id, (uint32_t)zn_min(threads, l->program->device->target->max_threads));
    zn_gpu_constant_add(launch, "COLUMNS", columns);
    zn_gpu_value_argument(l, launch, "result", op->node->outputs[0]);
    zn_gpu_grid(launch, zn_gpu_rows(l, op->dim), zn_ceil_div(columns, block_columns), 1);
    return launch;
}

static void lower_layer_norm(zn_gpu_lowering *l, const zn_gpu_op *op) {
    uint32_t columns = zn_gpu_value(l, op->node->inputs[0])->columns;
    zn_gpu_launch *launch = emit_rows(l, op, ZN_GPU_LAYER_NORM,
                                      zn_max(zn_gpu_bucket(columns) / 8, BLOCK_THREADS), columns);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, op->node, "x", "norm_weight", "bias");
    zn_gpu_float_argument(launch, "epsilon", (float)zn_node_attr(op->node, ZN_ATTR_EPSILON, 1e-6));
}

static void lower_activate(zn_gpu_lowering *l, const zn_gpu_op *op) {
    zn_gpu_launch *launch = emit_rows(l, op, ZN_GPU_ACTIVATE, BLOCK_THREADS, 4 * BLOCK_THREADS);
    const zn_node *node = op->node;
    uint32_t activation = (uint32_t)zn_node_attr(node, ZN_ATTR_ACTIVATION, ZN_ACT_GELU_ERF);
    zn_gpu_constant_add(launch, "FUNCTION", node->op == ZN_OP_CLAMP ? 0 : activation);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "x");
    zn_gpu_float_argument(launch, "low", (float)zn_node_attr(node, ZN_ATTR_MIN, 0));
    zn_gpu_float_argument(launch, "high", (float)zn_node_attr(node, ZN_ATTR_MAX, 0));
}

static void lower_place_rows(zn_gpu_lowering *l, const zn_gpu_op *op) {
    zn_gpu_launch *launch = emit_rows(l, op, ZN_GPU_PLACE_ROWS, BLOCK_THREADS, 4 * BLOCK_THREADS);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, op->node, "x", "rows", "sources");
}

/* A block that normalizes takes one head. */
static void lower_rotate(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_node *node = op->node;
    uint32_t d =
        (uint32_t)zn_node_attr(node, ZN_ATTR_HEAD_DIM, zn_gpu_value(l, node->inputs[0])->columns);
    uint32_t rotated = zn_gpu_value(l, node->inputs[1])->columns, pairs = rotated / 2;
    uint32_t heads = op->lead ? 1 : (uint32_t)zn_ceil_div(UINT64_C(4) * BLOCK_THREADS, d);
    zn_gpu_launch *launch = emit_rows(l, op, ZN_GPU_ROTATE, BLOCK_THREADS, heads * d);
    zn_gpu_constant_add(launch, "HEAD_DIM", d);
    zn_gpu_constant_add(launch, "BATCH", heads);
    zn_gpu_constant_add(launch, "ROTATED", rotated);
    zn_gpu_constant_add(launch, "DISTANCE", (uint32_t)zn_node_attr(node, ZN_ATTR_DISTANCE, pairs));
    zn_gpu_constant_add(launch, "NORM", op->lead != NULL);
    zn_gpu_value_argument(l, launch, "x", (op->lead ? op->lead : node)->inputs[0]);
    zn_gpu_value_argument(l, launch, "norm_weight", op->lead ? op->lead->inputs[1] : ZN_NONE);
    zn_gpu_float_argument(launch, "epsilon",
                          op->lead ? (float)zn_node_attr(op->lead, ZN_ATTR_EPSILON, 1e-6) : 0);
    zn_gpu_value_argument(l, launch, "turns", node->inputs[1]);
}

static void lower_pool(zn_gpu_lowering *l, const zn_gpu_op *op) {
    zn_gpu_launch *launch = emit_rows(l, op, ZN_GPU_POOL, POOL_THREADS, POOL_COLUMNS);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, op->node, "x", "spans");
}

static void lower_span_attention(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_node *node = op->node;
    uint32_t columns = zn_gpu_value(l, node->inputs[0])->columns;
    uint32_t d = (uint32_t)zn_node_attr(node, ZN_ATTR_HEAD_DIM, columns);
    uint32_t heads = columns / d, kv_heads = zn_gpu_value(l, node->inputs[1])->columns / d;
    uint32_t padded = (uint32_t)zn_round_up(d, d > MAX_VALUE_DIM ? MAX_VALUE_DIM : TILE);
    uint32_t value_dim = (uint32_t)zn_min(padded, MAX_VALUE_DIM);
    uint64_t rows = zn_gpu_rows(l, op->dim);
    uint64_t radius = zn_min((uint64_t)zn_node_attr(node, ZN_ATTR_RADIUS, 0),
                             l->program->graph->dim_max[op->dim]);
    uint32_t threads =
        rows >= MANY_ROWS && padded <= NARROW_HEAD ? 2 * BLOCK_THREADS : BLOCK_THREADS;
    threads = (uint32_t)zn_min(threads, l->program->device->target->max_threads);
    uint32_t queries = threads / 32 * TILE;
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, ZN_GPU_SPAN_ATTENTION, threads);
    zn_gpu_constant_add(launch, "HEAD_DIM", d);
    zn_gpu_constant_add(launch, "PADDED_DIM", padded);
    zn_gpu_constant_add(launch, "VALUE_DIM", value_dim);
    zn_gpu_constant_add(launch, "Q_HEADS", heads);
    zn_gpu_constant_add(launch, "KV_HEADS", kv_heads);
    zn_gpu_constant_add(launch, "QUERIES", queries);
    zn_gpu_constant_add(launch, "RADIUS", (uint32_t)radius);
    zn_gpu_constant_add(launch, "CAUSAL", zn_node_attr(node, ZN_ATTR_CAUSAL, 0) != 0);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "q", "k", "v", "spans");
    zn_gpu_address_argument(launch, "n_spans",
                            zn_gpu_dim_address(l, zn_gpu_value(l, node->inputs[3])->dim));
    zn_gpu_value_argument(l, launch, "result", node->outputs[0]);
    zn_gpu_float_argument(launch, "scale", (float)zn_node_attr(node, ZN_ATTR_SCALE, 1));
    zn_gpu_grid(launch, kv_heads, zn_ceil_div(rows * (heads / kv_heads), queries),
                padded / value_dim);
    /* The rows may be one text. */
    launch->operations = 4 * rows * (radius ? zn_min(rows, 2 * radius + 1) : rows) * columns;
}

void zn_gpu_lower_encoder(zn_gpu_lowering *l, const zn_gpu_op *op) {
    switch (op->node->op) {
    case ZN_OP_LAYER_NORM: lower_layer_norm(l, op); break;
    case ZN_OP_CLAMP:
    case ZN_OP_ACTIVATE: lower_activate(l, op); break;
    case ZN_OP_PLACE_ROWS: lower_place_rows(l, op); break;
    case ZN_OP_ROTATE: lower_rotate(l, op); break;
    case ZN_OP_POOL: lower_pool(l, op); break;
    default: lower_span_attention(l, op); break;
    }
}
