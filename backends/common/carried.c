/* carried.c: liveness analysis, which finds the activations that must outlive a run. */
#include <stdlib.h>
#include <string.h>

#include "backend_common.h"

static void mark_segment(const zn_graph *graph, const zn_segment *segment, bool *defined,
                         bool *carried) {
    memset(defined, 0, graph->n_values * sizeof *defined);
    for (uint32_t i = 0; i < segment->n_inputs; i++) defined[segment->inputs[i]] = true;
    for (uint32_t n = 0; n < segment->n_nodes; n++) {
        const zn_node *node = graph->nodes[segment->nodes[n]];
        for (uint32_t i = 0; i < node->n_inputs; i++) {
            uint32_t value = node->inputs[i];
            if (value == ZN_NONE || defined[value]) continue;
            if (graph->values[value]->kind == ZN_VALUE_ACTIVATION) carried[value] = true;
        }
        for (uint32_t i = 0; i < node->n_outputs; i++) defined[node->outputs[i]] = true;
    }
}

zn_status zn_find_carried(const zn_program_desc *desc, bool *carried, zn_error *err) {
    const zn_graph *graph = desc->graph;
    bool *defined = calloc(graph->n_values + 1, sizeof *defined);
    if (!defined) return zn_module_out_of_memory(err);
    memset(carried, 0, graph->n_values * sizeof *carried);
    for (uint32_t s = 0; s < desc->n_segments; s++)
        mark_segment(graph, desc->segments[s], defined, carried);
    free(defined);
    return ZN_OK;
}
