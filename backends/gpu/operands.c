/* operands.c: what a fused op reads and writes. */
#include "fuse.h"

uint32_t zn_gpu_row_value(const zn_graph *graph, const zn_node *node) {
    bool stores = graph->values[node->outputs[0]]->kind == ZN_VALUE_STATE;
    return stores ? node->inputs[0] : node->outputs[0];
}

static uint32_t append(uint32_t *operands, uint32_t n, const uint32_t *values, size_t n_values) {
    for (size_t i = 0; i < n_values; i++)
        if (values[i] != ZN_NONE) operands[n++] = values[i];
    return n;
}

uint32_t zn_gpu_tail_operand(const zn_gpu_op *op) {
    return op->tail->inputs[op->tail->inputs[0] == op->node->outputs[0]];
}

uint32_t zn_gpu_op_operands(const zn_gpu_op *op, uint32_t operands[ZN_GPU_MAX_OPERANDS]) {
    if (op->kind == ZN_GPU_OP_NODE) {
        uint32_t skip = op->node->op == ZN_OP_EMBED || op->lead;
        uint32_t n = append(operands, 0, op->node->inputs + skip, op->node->n_inputs - skip);
        if (op->node->op == ZN_OP_TOP_BLOCKS) operands[2] = operands[1]; /* V lies in K */
        if (op->lead) n = append(operands, n, op->lead->inputs, op->lead->n_inputs);
        if (!op->tail) return append(operands, n, op->node->outputs, op->node->n_outputs);
        n = append(operands, n, (uint32_t[]){zn_gpu_tail_operand(op), op->tail->outputs[0]}, 2);
        return append(operands, n, op->node->outputs + 1, op->node->n_outputs - 1);
    }
    if (op->kind == ZN_GPU_OP_PROJECTION) {
        const zn_gpu_projection *p = &op->projection;
        uint32_t n = append(operands, 0,
                            (uint32_t[]){p->x, p->norm.weight, p->up_bias, p->up_scale, p->residual,
                                         p->ids, p->gating.gates, p->gating.norm.weight},
                            8);
        for (uint32_t i = 0; i < p->n_parts; i++)
            n = append(operands, n,
                       (uint32_t[]){p->parts[i].bias, p->parts[i].scale, p->parts[i].out}, 3);
        return n;
    }
    const zn_gpu_attention *a = &op->attention;
    const uint32_t all[] = {
        a->q,         a->k,     a->v,        a->q_norm.weight, a->k_norm.weight, a->frequencies,
        a->positions, a->cells, a->k_cache,  a->v_cache,       a->spans,         a->pages,
        a->sinks,     a->out,   a->relative, a->distances,     a->mask,          a->ends};
    return append(operands, 0, all, ZN_COUNT(all));
}

bool zn_gpu_op_writes(const zn_gpu_op *op, uint32_t value) {
    if (op->kind == ZN_GPU_OP_NODE) {
        for (uint32_t i = 1; i < op->node->n_outputs; i++)
            if (value == op->node->outputs[i]) return true;
        return value == (op->tail ? op->tail : op->node)->outputs[0];
    }
    if (op->kind == ZN_GPU_OP_ATTENTION) {
        const zn_gpu_attention *a = &op->attention;
        return value == a->out || (a->k != ZN_NONE && (value == a->k_cache || value == a->v_cache));
    }
    for (uint32_t i = 0; i < op->projection.n_parts; i++)
        if (value == op->projection.parts[i].out) return true;
    return false;
}
