/* fuse_mixture.c: finds the ops of a mixture of experts (MoE) that decoding can take in two
 * launches, from the routing to the weighted sum. */
#include "fuser.h"

static bool is_node(const zn_gpu_op *op, uint32_t node_op) {
    return op->kind == ZN_GPU_OP_NODE && op->node->op == node_op;
}

static bool is_one_matrix(const zn_gpu_op *op, uint32_t ids) {
    const zn_gpu_projection *p = &op->projection;
    return op->kind == ZN_GPU_OP_PROJECTION && p->n_parts == 1 && !p->precise && p->ids == ids &&
           p->residual == ZN_NONE && p->gating.gates == ZN_NONE;
}

/* Tells whether two ops are a feed-forward block whose result is only that input of the sum. */
static bool is_block(const fuser *f, const zn_gpu_op *ops, uint32_t ids, uint32_t summed) {
    if (!is_one_matrix(&ops[0], ids) || !is_one_matrix(&ops[1], ids)) return false;
    const zn_gpu_projection *up = &ops[0].projection, *down = &ops[1].projection;
    uint32_t choices = ids == ZN_NONE ? 1 : value_of(f, ids)->columns;
    return (up->glu || up->squares) && !down->glu && !down->squares && !down->norm.present &&
           down->x == up->parts[0].out && down->parts[0].out == summed &&
           f->uses[summed].n_readers == 1 && !f->uses[summed].escapes &&
           value_of(f, up->x)->columns == value_of(f, up->parts[0].weight)->columns &&
           value_of(f, down->x)->columns == choices * value_of(f, down->parts[0].weight)->columns;
}

static bool same_activation(const zn_node *a, const zn_node *b) {
    if (!a || !b) return a == b;
    return zn_node_attr(a, ZN_ATTR_ACTIVATION, ZN_ACT_SILU) ==
               zn_node_attr(b, ZN_ATTR_ACTIVATION, ZN_ACT_SILU) &&
           zn_node_attr(a, ZN_ATTR_LIMIT, 1) == zn_node_attr(b, ZN_ATTR_LIMIT, 1) &&
           zn_node_attr(a, ZN_ATTR_UP_LIMIT, 1) == zn_node_attr(b, ZN_ATTR_UP_LIMIT, 1);
}

/* A block has room for one codebook of vectors. */
static bool can_share_a_block(const fuser *f, const zn_gpu_projection *a,
                              const zn_gpu_projection *b) {
    uint32_t first = value_of(f, a->parts[0].weight)->type,
             second = value_of(f, b->parts[0].weight)->type;
    return first == second || !zn_gpu_grid_bytes(zn_type_bit(first)) ||
           !zn_gpu_grid_bytes(zn_type_bit(second));
}

static bool is_shared_expert(const fuser *f, const zn_gpu_op *ops, uint32_t summed) {
    if (!is_block(f, &ops[ZN_GPU_SHARED_UP], ZN_NONE, summed)) return false;
    const zn_gpu_projection *routed = &ops[ZN_GPU_ROUTED_UP].projection,
                            *up = &ops[ZN_GPU_SHARED_UP].projection,
                            *down = &ops[ZN_GPU_SHARED_DOWN].projection;
    return up->x == routed->x && up->norm.present == routed->norm.present &&
           up->norm.weight == routed->norm.weight && up->norm.epsilon == routed->norm.epsilon &&
           same_activation(up->glu, routed->glu) && up->parts[0].bias == ZN_NONE &&
           up->up_bias == ZN_NONE && down->parts[0].bias == ZN_NONE &&
           can_share_a_block(f, down, &ops[ZN_GPU_ROUTED_DOWN].projection);
}

static bool is_mixture(const fuser *f, const zn_gpu_op *ops, uint32_t n) {
    if (!is_node(&ops[0], ZN_OP_MOE_ROUTE) || !is_node(&ops[n - 1], ZN_OP_MOE_COMBINE))
        return false;
    const zn_node *route = ops[0].node, *sum = ops[n - 1].node;
    uint32_t shared = zn_node_input(sum, 2);
    if (sum->inputs[1] != route->outputs[1] ||
        !is_block(f, &ops[ZN_GPU_ROUTED_UP], route->outputs[0], sum->inputs[0]) ||
        ops[ZN_GPU_ROUTED_UP].projection.x == route->outputs[1])
        return false;
    if (n == ZN_GPU_ROUTED_DOWN + 2) return shared == ZN_NONE;
    return shared != ZN_NONE && is_shared_expert(f, ops, shared);
}

void zn_gpu_join_mixtures(fuser *f, uint32_t n_ops) {
    if (!f->fuse || !f->geometry->has_mixtures) return;
    for (uint32_t i = 0; i < n_ops; i++)
        for (uint32_t n = ZN_GPU_ROUTED_DOWN + 2; n <= ZN_GPU_SHARED_DOWN + 2; n += 2)
            if (i + n <= n_ops && is_mixture(f, &f->ops[i], n)) f->ops[i].mixture_ops = n;
}
