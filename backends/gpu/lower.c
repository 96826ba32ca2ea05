#include "lower.h"

#include <assert.h>

enum { BLOCK_THREADS = 128, BLOCK_WARPS = BLOCK_THREADS / 32 };
enum { SAMPLE_CHUNK = 128, SAMPLE_SUMMARY_BYTES = 16, SAMPLE_THREADS = 1024 };

uint32_t zn_gpu_rows(const zn_gpu_lowering *l, uint32_t dim) {
    return (uint32_t)zn_min(zn_gpu_bucket(l->dims[dim]), l->program->graph->dim_max[dim]);
}

zn_gpu_address zn_gpu_dim_address(const zn_gpu_lowering *l, uint32_t dim) {
    return l->program->scratch + dim * sizeof(uint32_t);
}

zn_gpu_launch *zn_gpu_emit(zn_gpu_lowering *l, const zn_gpu_op *op, const zn_gpu_spec *spec) {
    zn_gpu_launch *launch = &l->launches[l->n_launches];
    *launch = (zn_gpu_launch){.spec = *spec, .may_overlap = l->n_launches > 0};
    l->n_launches++;
    zn_gpu_argument(launch, zn_gpu_dim_address(l, op->dim));
    return launch;
}

void zn_gpu_grid(zn_gpu_launch *launch, uint64_t x, uint64_t y, uint64_t z) {
    launch->grid[0] = (uint32_t)x;
    launch->grid[1] = (uint32_t)y;
    launch->grid[2] = (uint32_t)z;
}

zn_gpu_address zn_gpu_address_of(const zn_gpu_lowering *l, uint32_t value) {
    if (value == ZN_NONE) return 0;
    const zn_program *p = l->program;
    switch (zn_gpu_value(l, value)->kind) {
    case ZN_VALUE_WEIGHT:
        return zn_gpu_piece_address(&p->weights,
                                    zn_gpu_weights_find(&p->weights, value, ZN_NONE, false));
    case ZN_VALUE_STATE: return zn_gpu_heap_address(&p->state_heap, p->states[value].place);
    default: return l->program->scratch + l->segment->offsets[value];
    }
}

void zn_gpu_value_argument(const zn_gpu_lowering *l, zn_gpu_launch *launch, uint32_t value) {
    zn_gpu_argument(launch, zn_gpu_address_of(l, value));
}

void zn_gpu_early_argument(const zn_gpu_lowering *l, zn_gpu_launch *launch, uint32_t value) {
    if (value != ZN_NONE && l->segment->produces[value]) launch->may_overlap = false;
    zn_gpu_value_argument(l, launch, value);
}

zn_gpu_address zn_gpu_workspace(zn_gpu_lowering *l, uint64_t bytes) {
    uint64_t offset = zn_gpu_reserve(&l->workspace_used, bytes);
    l->workspace_bytes = zn_max(l->workspace_bytes, l->workspace_used);
    return l->program->scratch + l->program->workspace_offset + offset;
}

zn_gpu_address zn_gpu_counters(const zn_gpu_lowering *l) {
    return l->program->scratch + l->program->counters_offset;
}

static zn_gpu_launch *emit(zn_gpu_lowering *l, const zn_gpu_op *op, zn_gpu_kernel_id id,
                           uint32_t threads) {
    return zn_gpu_emit(l, op, &(zn_gpu_spec){.id = id, .threads = threads});
}

/* The node's two inputs, then its output. */
static void operand_arguments(const zn_gpu_lowering *l, zn_gpu_launch *launch,
                              const zn_node *node) {
    zn_gpu_value_argument(l, launch, node->inputs[0]);
    zn_gpu_value_argument(l, launch, zn_node_input(node, 1));
    zn_gpu_value_argument(l, launch, node->outputs[0]);
}

static void lower_embed(zn_gpu_lowering *l, const zn_gpu_op *op) {
    uint32_t table = op->node->inputs[0], columns = zn_gpu_value(l, table)->columns;
    const zn_gpu_weights *weights = &l->program->weights;
    for (const zn_gpu_piece *piece = zn_gpu_weights_find(weights, table, ZN_NONE, true); piece;
         piece = zn_gpu_next_piece(piece)) {
        zn_gpu_launch *launch = emit(l, op, ZN_GPU_EMBED, BLOCK_THREADS);
        zn_gpu_constant_add(launch, "TYPE", zn_gpu_value(l, table)->type);
        zn_gpu_constant_add(launch, "COLUMNS", columns);
        zn_gpu_argument(launch, zn_gpu_piece_address(weights, piece));
        zn_gpu_value_argument(l, launch, op->node->inputs[1]);
        zn_gpu_value_argument(l, launch, op->node->outputs[0]);
        zn_gpu_argument(launch, piece->first_row);
        zn_gpu_argument(launch, piece->rows);
        zn_gpu_grid(launch, zn_gpu_rows(l, op->dim),
                    zn_ceil_div(columns, (uint64_t)ZN_GPU_UNIT_COLUMNS * BLOCK_WARPS), 1);
    }
}

static void lower_feed(zn_gpu_lowering *l, const zn_gpu_op *op) {
    zn_gpu_launch *launch = emit(l, op, ZN_GPU_FEED, BLOCK_THREADS);
    operand_arguments(l, launch, op->node);
    zn_gpu_grid(launch, zn_ceil_div(zn_gpu_rows(l, op->dim), BLOCK_THREADS), 1, 1);
}

static void lower_elementwise(zn_gpu_lowering *l, const zn_gpu_op *op) {
    uint32_t columns = zn_gpu_value(l, op->node->inputs[0])->columns;
    zn_gpu_launch *launch = emit(l, op, ZN_GPU_ELEMENTWISE, BLOCK_THREADS);
    zn_gpu_constant_add(launch, "IS_ADD", op->node->op == ZN_OP_ADD);
    zn_gpu_constant_add(launch, "IS_GATHER", op->node->op == ZN_OP_GATHER_ROWS);
    operand_arguments(l, launch, op->node);
    zn_gpu_argument(launch, columns);
    zn_gpu_grid(launch, zn_gpu_rows(l, op->dim), zn_ceil_div(columns, BLOCK_THREADS), 1);
}

static void lower_norm(zn_gpu_lowering *l, const zn_gpu_op *op) {
    uint32_t columns = zn_gpu_value(l, op->node->inputs[0])->columns;
    uint32_t width = (uint32_t)zn_node_attr(op->node, ZN_ATTR_HEAD_DIM, columns);
    zn_gpu_launch *launch = emit(l, op, ZN_GPU_NORM, width > 256 ? BLOCK_THREADS : 64);
    operand_arguments(l, launch, op->node);
    zn_gpu_argument(launch, width);
    zn_gpu_float_argument(launch, (float)zn_node_attr(op->node, ZN_ATTR_EPSILON, 1e-6));
    zn_gpu_grid(launch, zn_gpu_rows(l, op->dim), columns / width, 1);
}

uint32_t zn_gpu_sample_shared_bytes(uint32_t vocabulary) {
    return (uint32_t)(2 * zn_ceil_div(vocabulary, SAMPLE_CHUNK) + SAMPLE_THREADS + 2) *
           sizeof(float);
}

static void lower_sample(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_node *node = op->node;
    uint32_t vocabulary = zn_gpu_value(l, node->inputs[0])->columns;
    uint64_t rows = zn_gpu_rows(l, op->dim), chunks = zn_ceil_div(vocabulary, SAMPLE_CHUNK);
    zn_gpu_address edited = zn_gpu_workspace(l, rows * chunks * SAMPLE_CHUNK * sizeof(float));
    zn_gpu_address summaries = zn_gpu_workspace(l, rows * chunks * SAMPLE_SUMMARY_BYTES);

    zn_gpu_launch *scan = emit(l, op, ZN_GPU_SAMPLE_SCAN, BLOCK_THREADS);
    zn_gpu_constant_add(scan, "VOCABULARY", vocabulary);
    for (uint32_t i = 0; i < node->n_inputs; i++) zn_gpu_value_argument(l, scan, node->inputs[i]);
    zn_gpu_argument(scan, edited);
    zn_gpu_argument(scan, summaries);
    zn_gpu_grid(scan, rows, zn_ceil_div(chunks, BLOCK_WARPS), 1);

    uint32_t threads = (uint32_t)zn_min(SAMPLE_THREADS, l->program->device->target->max_threads);
    zn_gpu_launch *draw = emit(l, op, ZN_GPU_SAMPLE_DRAW, threads);
    draw->spec.shared_bytes = zn_gpu_sample_shared_bytes(vocabulary);
    zn_gpu_constant_add(draw, "VOCABULARY", vocabulary);
    zn_gpu_value_argument(l, draw, node->inputs[1]);
    zn_gpu_argument(draw, edited);
    zn_gpu_argument(draw, summaries);
    zn_gpu_value_argument(l, draw, node->outputs[0]);
    zn_gpu_grid(draw, rows, 1, 1);
}

static void lower_node(zn_gpu_lowering *l, const zn_gpu_op *op) {
    switch (op->node->op) {
    case ZN_OP_EMBED: lower_embed(l, op); break;
    case ZN_OP_FEED: lower_feed(l, op); break;
    case ZN_OP_NORM: lower_norm(l, op); break;
    case ZN_OP_SAMPLE: lower_sample(l, op); break;
    case ZN_OP_ADD:
    case ZN_OP_GLU:
    case ZN_OP_GATHER_ROWS: lower_elementwise(l, op); break;
    default: assert(!"a claimed op has no lowering");
    }
}

/* Whether either op writes bytes that the other uses. */
static bool conflict(const zn_gpu_lowering *l, const zn_gpu_op *a, const zn_gpu_op *b) {
    uint32_t first[ZN_GPU_MAX_OPERANDS], n_first = zn_gpu_op_operands(a, first);
    uint32_t second[ZN_GPU_MAX_OPERANDS], n_second = zn_gpu_op_operands(b, second);
    for (uint32_t i = 0; i < n_first * n_second; i++) {
        uint32_t u = first[i / n_second], v = second[i % n_second];
        if (!zn_gpu_op_writes(a, u) && !zn_gpu_op_writes(b, v)) continue;
        const zn_value_desc *x = zn_gpu_value(l, u), *y = zn_gpu_value(l, v);
        const uint64_t *offsets = l->segment->offsets;
        if (u == v || (x->kind == ZN_VALUE_ACTIVATION && y->kind == ZN_VALUE_ACTIVATION &&
                       offsets[u] < offsets[v] + zn_gpu_activation_bytes(y) &&
                       offsets[v] < offsets[u] + zn_gpu_activation_bytes(x)))
            return true;
    }
    return false;
}

void zn_gpu_lower(zn_gpu_lowering *l) {
    l->n_launches = 0;
    l->workspace_bytes = 0;
    const zn_gpu_op *unordered = l->segment->ops; /* the first that no barrier has followed */
    bool workspace_busy = false;
    for (const zn_gpu_op *op = l->segment->ops; op < l->segment->ops + l->segment->n_ops; op++) {
        if (l->dims[op->dim] == 0) continue;
        size_t first = l->n_launches;
        l->workspace_used = 0;
        if (op->kind == ZN_GPU_OP_NODE) lower_node(l, op);
        if (op->kind == ZN_GPU_OP_PROJECTION) zn_gpu_lower_projection(l, op);
        if (op->kind == ZN_GPU_OP_ATTENTION) zn_gpu_lower_attention(l, op);

        bool single = l->n_launches == first + 1, uses_workspace = !single || l->workspace_used > 0;
        bool independent = first > 0 && !(workspace_busy && uses_workspace);
        for (const zn_gpu_op *other = unordered; independent && other < op; other++)
            independent = !conflict(l, other, op);
        l->launches[first].independent = independent;
        if (!independent || !single) unordered = op, workspace_busy = false;
        workspace_busy |= uses_workspace;
    }
}
