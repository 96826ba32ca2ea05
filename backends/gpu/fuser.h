/* fuser.h: what the matching of fusions knows of a segment. Only the fuse*.c files include it. */
#ifndef ZN_GPU_FUSER_H
#define ZN_GPU_FUSER_H

#include "fuse.h"

/* This records how the segment uses a value. Nodes are counted by their place in the segment. */
typedef struct use {
    uint32_t producer, last_reader, n_readers;
    bool escapes; /* is read outside this run of the segment */
    bool loops;   /* is read before it is produced, so neither node may move */
} use;

typedef struct fuser {
    const zn_graph *graph;
    const zn_segment *segment;
    const zn_gpu_geometry *geometry;
    const zn_gpu_target *target;
    bool fuse;
    use *uses;
    bool *taken;
    zn_gpu_op *ops; /* by the place where each will run */
} fuser;

static const zn_gpu_norm no_norm = {.weight = ZN_NONE};

static inline const zn_node *node_at(const fuser *f, uint32_t place) {
    return f->graph->nodes[f->segment->nodes[place]];
}

static inline const zn_value_desc *value_of(const fuser *f, uint32_t value) {
    return f->graph->values[value];
}

static inline bool movable(const fuser *f, uint32_t place) {
    const zn_node *node = node_at(f, place);
    for (uint32_t i = 0; i < node->n_inputs; i++)
        if (node->inputs[i] != ZN_NONE && f->uses[node->inputs[i]].loops) return false;
    return f->fuse && !f->uses[node->outputs[0]].loops;
}

/* Returns whether the node is of that op, and may still become part of another. */
static inline bool available(const fuser *f, uint32_t place, uint32_t op) {
    return place != ZN_NONE && !f->taken[place] && node_at(f, place)->op == op && movable(f, place);
}

/* Returns the place of the op that makes a value which only one operand reads, or ZN_NONE. */
static inline uint32_t private_producer(const fuser *f, uint32_t value, uint32_t op) {
    const use *u = &f->uses[value];
    bool fits = !u->escapes && u->n_readers == 1 && available(f, u->producer, op);
    return fits ? u->producer : ZN_NONE;
}

static inline uint32_t only_reader(const fuser *f, uint32_t value, uint32_t op) {
    const use *u = &f->uses[value];
    bool fits = !u->escapes && u->n_readers == 1 && available(f, u->last_reader, op);
    return fits ? u->last_reader : ZN_NONE;
}

static inline uint32_t head_dim_of(const fuser *f, const zn_node *node) {
    return (uint32_t)zn_node_attr(node, ZN_ATTR_HEAD_DIM, value_of(f, node->inputs[0])->columns);
}

/* Returns the place of a private NORM over runs of `width` that share a weight, or ZN_NONE. */
static inline uint32_t find_norm(const fuser *f, uint32_t value, uint32_t width) {
    uint32_t place = private_producer(f, value, ZN_OP_NORM);
    if (place == ZN_NONE || zn_node_attr(node_at(f, place), ZN_ATTR_PER_COLUMN, 0)) return ZN_NONE;
    return head_dim_of(f, node_at(f, place)) == width ? place : ZN_NONE;
}

static inline float epsilon_at(const fuser *f, uint32_t place) {
    return (float)zn_node_attr(node_at(f, place), ZN_ATTR_EPSILON, 1e-6);
}

/* Takes the NORM, if there is one, and moves *value back to its input. */
static inline zn_gpu_norm take_norm(fuser *f, uint32_t place, uint32_t *value) {
    if (place == ZN_NONE) return no_norm;
    const zn_node *node = node_at(f, place);
    f->taken[place] = true;
    *value = node->inputs[0];
    return (zn_gpu_norm){true, zn_node_input(node, 1), epsilon_at(f, place)};
}

/* Each makes an op of the node at `place` and of whatever can join it. */
void zn_gpu_fuse_projection(fuser *f, uint32_t place);
void zn_gpu_fuse_heads(fuser *f, uint32_t place);

/* Marks the mixtures of experts among the finished ops. */
void zn_gpu_join_mixtures(fuser *f, uint32_t n_ops);

#endif
