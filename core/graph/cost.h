/* cost.h: a roofline model of the least that nodes must read, write and compute in one run.
 * Threads: any. */
#ifndef ZN_GRAPH_COST_H
#define ZN_GRAPH_COST_H

#include "graph/graph.h"

/* A run's dimensions, and the host's data for each port. Only attention's spans and positions are
 * read, which say how much each row attends to. */
typedef struct zn_step_shape {
    const uint32_t *dims;
    void *const *ports;
} zn_step_shape;

/* The three counts of bytes do not overlap. */
typedef struct zn_cost {
    uint64_t read_bytes, write_bytes, weight_bytes;
    uint64_t flops; /* of matmuls, attention and recurrent ops alone */
} zn_cost;

/* The nodes run as one fused kernel, so what passes between them is free. Weights count at
 * their size in the file, and experts as the mean for a random choice. */
zn_cost zn_cost_of(const zn_model_graph *graph, const zn_step_shape *step, const uint32_t *nodes,
                   uint32_t n_nodes);

static inline uint64_t zn_cost_bytes(zn_cost cost) {
    return cost.read_bytes + cost.write_bytes + cost.weight_bytes;
}

/* This describes the matrix that a node multiplies by or looks up. */
typedef struct zn_matrix_shape {
    const char *type;       /* NULL if it has none */
    uint32_t rows, columns; /* of one expert, if it has them */
    uint32_t n_experts, n_used;
} zn_matrix_shape;

zn_matrix_shape zn_matrix_of(const zn_model_graph *graph, const zn_node *node);

#endif
