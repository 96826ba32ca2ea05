/* plan.h: cuts the graph into segments, to match the place where each node runs. It calls no
 * module. Threads: any one at a time. */
#ifndef ZN_RUNTIME_PLAN_H
#define ZN_RUNTIME_PLAN_H

#include "graph/graph.h"
#include "zinc_settings.h"

/* The chosen device, any others of its module, and the built-in CPU for what they decline or have
 * no room for. */
enum { ZN_PLACE_CHOSEN, ZN_PLACE_FALLBACK = ZN_MAX_LIST, ZN_PLACE_COUNT };

/* Consecutive nodes of one stage on one device. */
typedef struct {
    uint32_t place;
    uint32_t number; /* among that device's segments */
    zn_segment segment;
} zn_placed_segment;

typedef struct zn_plan {
    zn_placed_segment *pieces; /* in the order that they run */
    uint32_t n_pieces;
    uint32_t stage_end[ZN_STAGE_COUNT]; /* one past each stage's last piece */
    /* Any pieces after the last stage's are a second route through the forward stage, for steps of
     * at least this many tokens; else it is 0. */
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

/* Whether a step runs in any place but the chosen one. */
static inline bool zn_plan_is_split(const zn_plan *plan) {
    return plan->programs[ZN_PLACE_CHOSEN].n_segments < plan->n_pieces;
}

#endif
