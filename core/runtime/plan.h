/* plan.h: graph partitioning. It cuts each stage into segments, to match the place where each node
 * runs, and calls no module. Threads: any one at a time. */
#ifndef ZN_RUNTIME_PLAN_H
#define ZN_RUNTIME_PLAN_H

#include "graph/graph.h"
#include "zinc_settings.h"

/* The places are the chosen device, any others of its module, and the built-in CPU for what they
 * decline or have no room for. */
enum { ZN_PLACE_CHOSEN, ZN_PLACE_FALLBACK = ZN_MAX_LIST, ZN_PLACE_COUNT };

/* These are consecutive nodes of one stage on one device. */
typedef struct {
    uint32_t stage, place;
    uint32_t number; /* among that device's segments */
    zn_segment segment;
} zn_placed_segment;

/* A route through a stage is the plan's segments from `first` up to `end`. */
typedef struct {
    uint32_t first, end;
} zn_route_range;

typedef struct zn_plan {
    zn_placed_segment *placed;
    uint32_t n_placed;
    zn_route_range routes[ZN_MAX_STAGES];
    /* Runs of at least stream_tokens rows take this route through the main stage, which streams
     * offloaded weights to the device. With no such route, stream_tokens is 0. */
    zn_route_range streaming_route;
    uint32_t stream_tokens;
    zn_program_desc programs[ZN_PLACE_COUNT];

    uint32_t *indices; /* storage for the segments' lists */
    const zn_segment **segments;
} zn_plan;

/* Both lists have a place for each node; the second is read only if stream_tokens is not 0. It sets
 * the values' flags to match. The caller owns *out, which is NULL on failure and borrows the graph.
 */
zn_status zn_plan_create(zn_model_graph *graph, const uint8_t *places,
                         const uint8_t *streaming_places, uint32_t stream_tokens, zn_plan **out,
                         zn_error *err);
/* Accepts NULL. */
void zn_plan_destroy(zn_plan *plan);

/* Says whether any node runs outside the chosen place. */
static inline bool zn_plan_is_split(const zn_plan *plan) {
    return plan->programs[ZN_PLACE_CHOSEN].n_segments < plan->n_placed;
}

#endif
