/* Chooses the offloaded matrices that the CPU reads from the mapped file, for want of RAM. */
#include "placement/mapped.h"

#include <math.h>

#include "placement/fit.h"
#include "zinc_platform.h"

/* The file's pages pass through this much of the RAM. */
#define PAGE_CACHE_BYTES (UINT64_C(2) << 30)

static double shortfall(const zn_deployment *d, const zn_model_graph *graph,
                        const zn_demand *demand, uint32_t context) {
    return zn_fit_need(d, graph, demand, ZN_PLACE_FALLBACK, context) -
           fmin((double)d->free_bytes[ZN_PLACE_FALLBACK], (double)zn_room_under_ulimit());
}

/* Flags the host's experts, or else its other matrices, until so many bytes are mapped. */
static void map_matrices(zn_deployment *d, zn_model_graph *graph, bool experts, double bytes) {
    for (uint32_t n = 0; n < graph->abi.n_nodes && (double)d->mapped_bytes < bytes; n++) {
        const zn_node *node = graph->nodes[n];
        if (d->places[n] != ZN_PLACE_FALLBACK || zn_graph_is_routed(graph, node) != experts ||
            (node->op != ZN_OP_MATMUL && node->op != ZN_OP_MOE_MATMUL))
            continue;
        zn_value_desc *v = graph->values[node->inputs[1]];
        if (v->flags & ZN_VALUE_MAPPED) continue;
        v->flags |= ZN_VALUE_MAPPED;
        d->mapped_bytes += v->rows * v->row_bytes;
    }
}

/* All the experts go first, since the system then keeps the ones that are used most. Every token
 * reads all the other matrices, so as few of those go as can. */
zn_status zn_map_overflow(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                          uint32_t context, zn_error *err) {
    if (demand->is_auxiliary || !d->plan->programs[ZN_PLACE_FALLBACK].n_segments ||
        shortfall(d, graph, demand, demand->min_context) <= 0)
        return ZN_OK;
    map_matrices(d, graph, true, INFINITY);
    map_matrices(d, graph, false, shortfall(d, graph, demand, context) + (double)PAGE_CACHE_BYTES);
    bool fits;
    return zn_fit_try(d, graph, demand, context, &fits, err);
}

void zn_log_mapped(const zn_deployment *d) {
    if (!d->mapped_bytes) return;
    zn_log(
        ZN_LOG_WARNING, "memory",
        "the RAM cannot hold all that is offloaded, so %.1f GiB of it is read from the file, and "
        "steps will wait for the disk. Close other programs, or use a smaller model or "
        "quantisation",
        (double)d->mapped_bytes / (1 << 30));
}
