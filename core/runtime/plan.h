/* plan.h: decides which device runs each node, and cuts the graph into segments to match. It
 * calls no module. Threads: any one at a time. */
#ifndef ZN_RUNTIME_PLAN_H
#define ZN_RUNTIME_PLAN_H

#include "graph/graph.h"

/* The chosen device, and the built-in CPU for what that one declines. */
enum { ZN_PLACE_CHOSEN, ZN_PLACE_FALLBACK, ZN_PLACE_COUNT };

/* Consecutive nodes of one stage on one device. */
typedef struct {
    uint32_t place;
    uint32_t number; /* among that device's segments */
    zn_segment segment;
} zn_piece;

typedef struct zn_plan {
    zn_piece *pieces; /* in the order that they run */
    uint32_t n_pieces;
    uint32_t stage_end[ZN_STAGE_COUNT]; /* one past each stage's last piece */
    zn_program_desc programs[ZN_PLACE_COUNT];

    uint32_t *indices; /* storage for the segments' lists */
    const zn_segment **segments;
} zn_plan;

/* Fills places[node] from the chosen device's verdicts. Nodes that share something which outlives
 * a step, such as a KV cache, fall back together: the host never carries that across. */
zn_status zn_place_nodes(const zn_model_graph *graph, const zn_verdict *verdicts, uint8_t *places,
                         zn_error *err);

/* The caller owns *out, which is NULL on failure and borrows the graph. */
zn_status zn_plan_create(const zn_model_graph *graph, const uint8_t *places, zn_plan **out,
                         zn_error *err);
/* Accepts NULL. */
void zn_plan_destroy(zn_plan *plan);

#endif
