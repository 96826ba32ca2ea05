/* fuse_attention.c: fuses QK-norm, RoPE and the KV cache write into attention. */
#include "fuser.h"

static void take_write(fuser *f, uint32_t place, zn_gpu_attention *a) {
    const zn_node *node = node_at(f, place);
    f->taken[place] = true;
    a->k = node->inputs[0];
    a->v = node->inputs[1];
    a->cells = node->inputs[2];
    a->k_cache = node->outputs[0];
    a->v_cache = node->outputs[1];
    a->head_dim = value_of(f, a->k_cache)->columns;
}

/* A latent cache's values are never stored. */
static void share_cache(const fuser *f, zn_gpu_attention *a) {
    a->latent = value_of(f, a->v_cache)->columns;
    a->v_cache = a->k_cache;
    a->v = a->k;
}

/* Returns how a ROPE or a ROTATE pairs a head's elements, or ZN_NONE if no ROPE could. */
static uint32_t pairing_of(const fuser *f, const zn_node *node) {
    if (node->op == ZN_OP_ROPE)
        return (uint32_t)zn_node_attr(node, ZN_ATTR_PAIRING, ZN_PAIR_HALVES);
    uint32_t pairs = value_of(f, node->inputs[1])->columns / 2;
    uint32_t distance = (uint32_t)zn_node_attr(node, ZN_ATTR_DISTANCE, pairs);
    return distance == pairs ? ZN_PAIR_HALVES : distance == 1 ? ZN_PAIR_ADJACENT : ZN_NONE;
}

/* Returns the rotation's input. */
static uint32_t take_rope(fuser *f, uint32_t place, zn_gpu_attention *a) {
    const zn_node *node = node_at(f, place);
    f->taken[place] = true;
    a->head_dim = head_dim_of(f, node);
    a->has_turns = node->op == ZN_OP_ROTATE;
    if (!a->has_turns) a->positions = node->inputs[1];
    a->frequencies = node->inputs[a->has_turns ? 1 : 2];
    a->pairing = pairing_of(f, node);
    a->magnitude = (float)zn_node_attr(node, ZN_ATTR_SCALE, 1);
    return node->inputs[0];
}

static bool touches(const zn_node *node, uint32_t value) {
    for (uint32_t i = 0; i < node->n_inputs + node->n_outputs; i++)
        if ((i < node->n_inputs ? node->inputs[i] : node->outputs[i - node->n_inputs]) == value)
            return true;
    return false;
}

/* Finds the KV_WRITE of these rows, if nothing else uses the caches between it and the
 * ATTENTION. */
static uint32_t find_write(const fuser *f, uint32_t place, const zn_gpu_attention *a) {
    while (place-- > 0) {
        const zn_node *node = node_at(f, place);
        if (!touches(node, a->k_cache) && !touches(node, a->v_cache)) continue;
        bool fits = available(f, place, ZN_OP_KV_WRITE) && node->outputs[0] == a->k_cache &&
                    node->outputs[1] == a->v_cache &&
                    value_of(f, node->inputs[0])->dim == value_of(f, a->q)->dim;
        return fits ? place : ZN_NONE;
    }
    return ZN_NONE;
}

static bool rotate_alike(const fuser *f, const zn_node *x, const zn_node *y,
                         const zn_gpu_attention *a) {
    bool same_angles =
        x->inputs[1] == y->inputs[1] &&
        (x->op == ZN_OP_ROTATE || (x->inputs[1] == a->positions && x->inputs[2] == y->inputs[2]));
    return same_angles && head_dim_of(f, x) == a->head_dim && head_dim_of(f, y) == a->head_dim &&
           pairing_of(f, x) == pairing_of(f, y) && pairing_of(f, x) != ZN_NONE &&
           zn_node_attr(x, ZN_ATTR_SCALE, 1) == zn_node_attr(y, ZN_ATTR_SCALE, 1);
}

/* The kernels apply one rotation and one epsilon to both q and k. */
static void take_head_transforms(fuser *f, zn_gpu_attention *a) {
    uint32_t op = private_producer(f, a->q, ZN_OP_ROPE) != ZN_NONE ? ZN_OP_ROPE : ZN_OP_ROTATE;
    uint32_t q = private_producer(f, a->q, op), k = private_producer(f, a->k, op);
    if (q == ZN_NONE || k == ZN_NONE || !rotate_alike(f, node_at(f, q), node_at(f, k), a)) return;
    a->q = take_rope(f, q, a);
    a->k = take_rope(f, k, a);

    q = find_norm(f, a->q, a->head_dim);
    k = find_norm(f, a->k, a->head_dim);
    if (q != ZN_NONE && k != ZN_NONE && epsilon_at(f, q) != epsilon_at(f, k)) k = ZN_NONE;
    a->q_norm = take_norm(f, q, &a->q);
    a->k_norm = take_norm(f, k, &a->k);

    uint32_t v = a->v == ZN_NONE ? ZN_NONE : find_norm(f, a->v, a->head_dim);
    if (v != ZN_NONE && k != ZN_NONE && zn_node_input(node_at(f, v), 1) == ZN_NONE &&
        epsilon_at(f, v) == epsilon_at(f, k))
        a->v_norm = take_norm(f, v, &a->v);
}

/* A drafter's cache is filled by a KV_WRITE with no ATTENTION. */
static void take_key_transforms(fuser *f, zn_gpu_attention *a) {
    uint32_t op = private_producer(f, a->k, ZN_OP_ROPE) != ZN_NONE ? ZN_OP_ROPE : ZN_OP_ROTATE;
    uint32_t rope = private_producer(f, a->k, op);
    if (rope == ZN_NONE || head_dim_of(f, node_at(f, rope)) != a->head_dim ||
        pairing_of(f, node_at(f, rope)) == ZN_NONE)
        return;
    a->positions = a->cells; /* which the kernel loads, though with turns it does not use them */
    a->k = take_rope(f, rope, a);
    a->k_norm = take_norm(f, find_norm(f, a->k, a->head_dim), &a->k);
}

static void take_attention(fuser *f, uint32_t place, zn_gpu_attention *a) {
    const zn_node *node = node_at(f, place);
    a->q = node->inputs[0];
    a->k_cache = node->inputs[1];
    a->v_cache = node->inputs[2];
    a->positions = node->inputs[3];
    a->spans = node->inputs[4];
    a->pages = node->inputs[5];
    a->sinks = zn_node_input(node, ZN_ATTENTION_SINKS);
    if (a->sinks == ZN_NONE) a->sinks = zn_node_input(node, ZN_ATTENTION_ROW_SINKS);
    a->relative = zn_node_input(node, ZN_ATTENTION_RELATIVE);
    a->distances = zn_node_input(node, ZN_ATTENTION_DISTANCES);
    a->mask = zn_node_input(node, ZN_ATTENTION_MASK);
    a->mask_block = a->mask == ZN_NONE ? 0 : (uint32_t)zn_node_attr(node, ZN_ATTR_BLOCK, 1);
    a->ends = zn_node_input(node, ZN_ATTENTION_ENDS);
    a->limit = (float)zn_node_attr(node, ZN_ATTR_LIMIT, 0);
    a->window = (uint32_t)zn_node_attr(node, ZN_ATTR_WINDOW, 0);
    a->head_dim = value_of(f, a->k_cache)->columns;
    a->scale = (float)zn_node_attr(node, ZN_ATTR_SCALE, 1);
    uint32_t write = find_write(f, place, a);
    if (write == ZN_NONE) return;
    take_write(f, write, a);
    take_head_transforms(f, a);
}

void zn_gpu_fuse_heads(fuser *f, uint32_t place) {
    const zn_node *node = node_at(f, place);
    zn_gpu_attention a = {.q = ZN_NONE,
                          .k = ZN_NONE,
                          .v = ZN_NONE,
                          .q_norm = no_norm,
                          .k_norm = no_norm,
                          .v_norm = no_norm,
                          .sinks = ZN_NONE,
                          .relative = ZN_NONE,
                          .distances = ZN_NONE,
                          .mask = ZN_NONE,
                          .ends = ZN_NONE,
                          .frequencies = ZN_NONE,
                          .positions = ZN_NONE,
                          .cells = ZN_NONE,
                          .k_cache = ZN_NONE,
                          .v_cache = ZN_NONE,
                          .spans = ZN_NONE,
                          .pages = ZN_NONE,
                          .out = node->op == ZN_OP_KV_WRITE ? ZN_NONE : node->outputs[0]};
    if (node->op == ZN_OP_ATTENTION) take_attention(f, place, &a);
    if (node->op == ZN_OP_KV_WRITE) take_write(f, place, &a);
    if (node->op == ZN_OP_ROPE) a.q = take_rope(f, place, &a);
    if (zn_node_attr(node, ZN_ATTR_LATENT, 0))
        share_cache(f, &a);
    else if (node->op == ZN_OP_KV_WRITE)
        take_key_transforms(f, &a);
    f->taken[place] = true;
    f->ops[place] = (zn_gpu_op){
        .kind = ZN_GPU_OP_ATTENTION, .dim = value_of(f, node->inputs[0])->dim, .attention = a};
}
