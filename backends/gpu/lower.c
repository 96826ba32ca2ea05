/* lower.c: lowers fused ops to kernel launches, and finds the launches that need no barrier. */
#include "lower.h"

#include "experts/cache.h"

uint32_t zn_gpu_rows(const zn_gpu_lowering *l, uint32_t dim) {
    return (uint32_t)zn_min(zn_gpu_row_bucket(l->dims[dim]), l->program->graph->dim_max[dim]);
}

zn_gpu_address zn_gpu_dim_address(const zn_gpu_lowering *l, uint32_t dim) {
    return l->program->scratch + dim * sizeof(uint32_t);
}

zn_gpu_launch *zn_gpu_emit(zn_gpu_lowering *l, const zn_gpu_op *op, const zn_gpu_spec *spec) {
    zn_gpu_launch *launch = &l->launches[l->n_launches];
    *launch = (zn_gpu_launch){
        .spec = *spec, .op = (uint32_t)(op - l->segment->ops), .may_overlap = l->n_launches > 0};
    l->n_launches++;
    zn_gpu_address_argument(launch, "n_rows", zn_gpu_dim_address(l, op->dim));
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
        return zn_gpu_slab_address(
            &p->weights, zn_gpu_weights_find(&p->weights, zn_gpu_simple_copy(value, false)));
    case ZN_VALUE_STATE: return zn_gpu_heap_address(&p->state_heap, p->states[value].place);
    default: return l->program->scratch + l->segment->offsets[value];
    }
}

void zn_gpu_value_argument(const zn_gpu_lowering *l, zn_gpu_launch *launch, const char *name,
                           uint32_t value) {
    zn_gpu_address_argument(launch, name, zn_gpu_address_of(l, value));
}

void zn_gpu_early_argument(const zn_gpu_lowering *l, zn_gpu_launch *launch, const char *name,
                           uint32_t value) {
    if (value != ZN_NONE && l->segment->produces[value]) launch->may_overlap = false;
    zn_gpu_value_argument(l, launch, name, value);
}

void zn_gpu_input_arguments(const zn_gpu_lowering *l, zn_gpu_launch *launch, const zn_node *node,
                            const char *const *names) {
    for (uint32_t i = 0; names[i]; i++)
        zn_gpu_value_argument(l, launch, names[i], zn_node_input(node, i));
}

zn_gpu_address zn_gpu_workspace(zn_gpu_lowering *l, uint64_t bytes) {
    uint64_t offset = zn_gpu_reserve(&l->workspace_used, bytes);
    l->workspace_bytes = zn_max(l->workspace_bytes, l->workspace_used);
    return l->program->scratch + l->program->workspace_offset + offset;
}

zn_gpu_address zn_gpu_counters(const zn_gpu_lowering *l) {
    return l->program->scratch + l->program->counters_offset;
}

zn_gpu_launch *zn_gpu_emit_kernel(zn_gpu_lowering *l, const zn_gpu_op *op, zn_gpu_kernel_id id,
                                  uint32_t threads) {
    return zn_gpu_emit(l, op, &(zn_gpu_spec){.id = id, .threads = threads});
}

/* Returns whether either op writes bytes that the other uses. */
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
    l->packed.op = NULL;
    l->grouped.block_tokens = 0;
    l->summed.value = ZN_NONE;
    const zn_gpu_op *unordered = l->segment->ops; /* the first that no barrier has followed */
    bool workspace_busy = false, collects = false;
    bool polls = zn_gpu_run_polls(l->program, l->segment, l->dims);
    for (const zn_gpu_op *op = l->segment->ops; op < l->segment->ops + l->segment->n_ops; op++) {
        uint32_t index = (uint32_t)(op - l->segment->ops);
        collects |= polls && zn_gpu_lower_collect(l, index);
        bool posts = polls && zn_gpu_lower_post(l, index);
        if (l->dims[op->dim] == 0) continue;
        size_t first = l->n_launches;
        l->workspace_used = 0;
        /* An expert cache may have a step of its own between any two ops. */
        bool is_mixture = op->mixture_ops && l->segment->n_mixtures == 0;
        if (is_mixture) {
            l->summed.value = op[ZN_GPU_ROUTED_DOWN].projection.parts[0].out;
            l->summed.is_compact = false;
        }
        if (is_mixture && zn_gpu_lower_mixture(l, op)) {
            unordered = op + ZN_GPU_ROUTED_DOWN, workspace_busy = false;
            op += op->mixture_ops - 1;
            continue;
        }
        if (op->kind == ZN_GPU_OP_NODE)
            (zn_gpu_is_recurrent(op->node) ? zn_gpu_lower_recurrent : zn_gpu_lower_rows)(l, op);
        if (op->kind == ZN_GPU_OP_PROJECTION) zn_gpu_lower_projection(l, op);
        if (op->kind == ZN_GPU_OP_ATTENTION) zn_gpu_lower_attention(l, op);

        bool single = l->n_launches == first + 1, uses_workspace = !single || l->workspace_used > 0;
        bool independent = first > 0 && !collects && !(workspace_busy && uses_workspace);
        for (const zn_gpu_op *other = unordered; independent && other < op; other++)
            independent = !conflict(l, other, op);
        l->launches[first].independent = independent || posts;
        if (!independent || !single || posts) unordered = op, workspace_busy = false;
        collects = false;
        workspace_busy |= uses_workspace;
    }
    if (polls) zn_gpu_lower_collect(l, l->segment->n_ops);
}
