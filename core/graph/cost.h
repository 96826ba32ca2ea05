/* cost.h: the least that nodes must read, write and compute in one step. Threads: any. */
#ifndef ZN_GRAPH_COST_H
#define ZN_GRAPH_COST_H

#include "graph/graph.h"

/* A step's dimensions, and the ports that say how much its rows attend to. */
typedef struct zn_step_shape {
    const uint32_t *dims;
    const int32_t *spans, *positions;
} zn_step_shape;

/* The first three are apart, and sum to all the bytes. */
typedef struct zn_cost {
    uint64_t read_bytes, write_bytes, weight_bytes;
    uint64_t flops; /* of products, attention and recurrent ops alone */
} zn_cost;

/* For nodes that run as one kernel, so that what passes between them is free. Weights count at
 * their size in the file, and experts as the mean for a random choice. */
zn_cost zn_cost_of(const zn_model_graph *graph, const zn_step_shape *step, const uint32_t *nodes,
                   uint32_t n_nodes);

static inline uint64_t zn_cost_bytes(zn_cost cost) {
    return cost.read_bytes + cost.write_bytes + cost.weight_bytes;
}

/* The matrix that a node multiplies by or looks up. */
typedef struct zn_matrix_shape {
    const char *type;       /* NULL if it has none */
    uint32_t rows, columns; /* of one expert, if it has them */
    uint32_t n_experts, n_used;
} zn_matrix_shape;

zn_matrix_shape zn_matrix_of(const zn_model_graph *graph, const zn_node *node);

#endif
