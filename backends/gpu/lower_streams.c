/* lower_streams.c: launches the ops on a token's residual streams, with JOIN, CLIP and GATED_SUM,
 * which share their kernels. */
#include "lower.h"

enum { THREADS = 128, MIX_THREADS = 256, FEW_ROWS = 16 };

#define EPSILON 1e-6f

static uint32_t columns_of(const zn_gpu_lowering *l, uint32_t value) {
    return zn_gpu_value(l, value)->columns;
}

static zn_gpu_launch *emit(zn_gpu_lowering *l, const zn_gpu_op *op, zn_gpu_kernel_id id,
                           uint32_t threads) {
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, id, threads);
    zn_gpu_value_argument(l, launch, "result", op->node->outputs[0]);
    return launch;
}

static void lower_merge(zn_gpu_lowering *l, const zn_gpu_op *op) {
    enum { JOIN, READ, WRITE, GATED_SUM } function = GATED_SUM;
    const zn_node *node = op->node;
    uint32_t first = columns_of(l, node->inputs[0]), second = columns_of(l, node->inputs[1]);
    uint32_t columns = columns_of(l, node->outputs[0]), streams = 1;
    uint32_t width = (uint32_t)zn_node_attr(node, ZN_ATTR_HEAD_DIM, first);
    zn_gpu_launch *launch = emit(l, op, ZN_GPU_MERGE_ROWS, THREADS);
    if (node->op == ZN_OP_READ_STREAMS) {
        function = READ;
        streams = first / columns;
        ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "x", "gates");
    } else if (node->op == ZN_OP_WRITE_STREAMS) {
        function = WRITE;
        streams = second;
        ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "other", "gates", "x");
    } else {
        if (node->op == ZN_OP_JOIN) function = JOIN;
        ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "x", "other", "gates", "other_gates");
    }
    zn_gpu_constant_add(launch, "FUNCTION", function);
    zn_gpu_constant_add(launch, "COLUMNS", columns);
    zn_gpu_constant_add(launch, "HEAD_DIM", width);
    zn_gpu_constant_add(launch, "OTHER_DIM", second / (first / width));
    zn_gpu_constant_add(launch, "STREAMS", streams);
    zn_gpu_constant_add(launch, "RESIDUAL", zn_node_input(node, 2) != ZN_NONE);
    zn_gpu_float_argument(launch, "scale", (float)zn_node_attr(node, ZN_ATTR_SCALE, 1));
    uint32_t rows = zn_gpu_rows(l, op->dim), batch = rows > FEW_ROWS ? 8 : 1;
    zn_gpu_constant_add(launch, "BATCH", batch);
    zn_gpu_grid(launch, rows, zn_ceil_div(columns, (uint64_t)batch * THREADS), 1);
}

static void lower_measure(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_node *node = op->node;
    bool matches = node->op == ZN_OP_MATCH_STREAMS;
    uint32_t columns = columns_of(l, node->inputs[0]);
    uint32_t width = matches ? columns / columns_of(l, node->outputs[0])
                             : (uint32_t)zn_node_attr(node, ZN_ATTR_HEAD_DIM, columns);
    zn_gpu_launch *launch = emit(l, op, ZN_GPU_MEASURE_RUNS, THREADS);
    zn_gpu_constant_add(launch, "FUNCTION", matches);
    zn_gpu_constant_add(launch, "COLUMNS", columns);
    zn_gpu_constant_add(launch, "HEAD_DIM", width);
    zn_gpu_constant_add(launch, "NORM_WEIGHT", !matches && zn_node_input(node, 1) != ZN_NONE);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "x", "other");
    zn_gpu_float_argument(launch, "limit", (float)zn_node_attr(node, ZN_ATTR_LIMIT, 1));
    zn_gpu_float_argument(launch, "epsilon", EPSILON);
    zn_gpu_grid(launch, zn_gpu_rows(l, op->dim), zn_ceil_div(columns / width, THREADS / 32), 1);
}

static void lower_mix(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_node *node = op->node;
    uint32_t columns = columns_of(l, node->inputs[0]);
    zn_gpu_launch *launch =
        emit(l, op, ZN_GPU_MIX_STREAMS,
             (uint32_t)zn_min(MIX_THREADS, l->program->device->target->max_threads));
    zn_gpu_constant_add(launch, "COLUMNS", columns);
    uint32_t streams = zn_node_input(node, 2);
    zn_gpu_constant_add(launch, "STREAMS",
                        1 + (streams == ZN_NONE ? 0 : columns_of(l, streams) / columns));
    ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "x", "query", "streams");
    zn_gpu_float_argument(launch, "epsilon", EPSILON);
    zn_gpu_grid(launch, zn_gpu_rows(l, op->dim), 1, 1);
}

void zn_gpu_lower_streams(zn_gpu_lowering *l, const zn_gpu_op *op) {
    switch (op->node->op) {
    case ZN_OP_CLIP:
    case ZN_OP_MATCH_STREAMS: lower_measure(l, op); break;
    case ZN_OP_MIX_STREAMS: lower_mix(l, op); break;
    default: lower_merge(l, op); break;
    }
}
