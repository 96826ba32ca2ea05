/* analysis.h: one decode step of a deployed graph: each node's cost, kernel and place in the
 * dataflow. Threads: the engine's. */
#ifndef ZN_REPORT_ANALYSIS_H
#define ZN_REPORT_ANALYSIS_H

#include "graph/cost.h"
#include "placement/deploy.h"
#include "zinc_profile.h"

typedef struct zn_node_analysis {
    zn_cost cost; /* as if it ran alone */
    uint32_t dependencies[ZN_MAX_NODE_INPUTS], n_dependencies, n_dependents;
    uint32_t depth; /* the most edges from a root */
    bool critical;  /* on the one longest path that is reported */
    bool syncs;     /* the host waits for its result */

    /* These describe the first launch that computes it; ZN_NONE if its module does not say. */
    uint32_t launch;
    uint32_t n_fused; /* nodes in that launch */
    char kernel[32];
    uint32_t grid[3], threads;
} zn_node_analysis;

typedef struct zn_analysis {
    const zn_model_graph *graph;
    const zn_deployment *deployment;
    zn_hardware hardware;
    zn_node_analysis *nodes;
    uint32_t n_nodes, n_edges, max_depth;
    uint32_t n_launches;
    bool all_launches; /* every module listed its own */
    zn_cost total;
} zn_analysis;

/* Analyses one sequence, at the last position of the context. The deployment need not have a
 * runner. The caller frees a->nodes, after a failure too. */
zn_status zn_analyse(const zn_model_graph *graph, const zn_deployment *deployment, zn_analysis *a,
                     zn_error *err);

#endif
