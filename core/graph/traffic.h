/* traffic.h: a roofline model of the bytes that a stage must read. Threads: any. */
#ifndef ZN_GRAPH_TRAFFIC_H
#define ZN_GRAPH_TRAFFIC_H

#include "graph/graph.h"

/* The figures are bytes. An embedding table counts for nothing, nor does a short head. */
typedef struct zn_traffic {
    uint64_t weights, experts;
    double expert_share;            /* the fraction of the experts that one token chooses */
    uint64_t state[ZN_GROUP_COUNT]; /* for each position attended to, or each recurrent page */
    uint32_t window;
} zn_traffic;

zn_traffic zn_graph_traffic(const zn_model_graph *graph, uint32_t stage);
/* Returns the bytes of a step with that many rows, if each row chooses its experts at random. */
uint64_t zn_traffic_of_weights(const zn_traffic *traffic, uint32_t n_rows);
/* Returns the bytes of one sequence that has reached that length. */
uint64_t zn_traffic_of_state(const zn_traffic *traffic, uint32_t length);

#endif
