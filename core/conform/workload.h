/* workload.h: a program for timing one device against another: a chain of matmuls with made-up Q4_K
 * weights, which take more room than a desktop's caches have. Threads: any. */
#ifndef ZN_CONFORM_WORKLOAD_H
#define ZN_CONFORM_WORKLOAD_H

#include "zinc_module.h"

enum { ZN_WORKLOAD_MATRICES = 24, ZN_WORKLOAD_ROWS = 128 };

/* Its one segment reads `input` and writes `output`. Value 2i is the input of node i, and value
 * 2i + 1 its matrix. */
typedef struct zn_workload {
    uint8_t *weights;
    float *input, *output;
    uint32_t most_rows, indices[ZN_WORKLOAD_MATRICES], operands[2 * ZN_WORKLOAD_MATRICES + 1];
    zn_value_desc values[2 * ZN_WORKLOAD_MATRICES + 1];
    zn_node nodes[ZN_WORKLOAD_MATRICES];
    const zn_value_desc *value_list[2 * ZN_WORKLOAD_MATRICES + 1];
    const zn_node *node_list[ZN_WORKLOAD_MATRICES];
    zn_graph graph;
    zn_segment segment;
    const zn_segment *segment_list[1];
    zn_program_desc desc;
} zn_workload;

/* The caller owns the result, which is NULL without memory. */
zn_workload *zn_workload_create(void);
/* Accepts NULL. */
void zn_workload_destroy(zn_workload *w);

#endif
