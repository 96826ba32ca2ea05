/* Counts the memory traffic of a stage, which bounds the speed of decoding. */
#include "graph/traffic.h"

#include <math.h>

#include "graph/lm.h"
#include "zinc_kv.h"

zn_traffic zn_graph_traffic(const zn_model_graph *graph, uint32_t stage) {
    zn_traffic t = {.window = graph->window};
    uint32_t short_outputs = zn_graph_dim(graph, ZN_DIM_SHORT_OUTPUTS);
    for (uint32_t n = graph->stages[stage].first; n < graph->stages[stage].end; n++) {
        const zn_node *node = graph->nodes[n];
        if (node->op == ZN_OP_EMBED || zn_graph_row_dim(graph, n) == short_outputs) continue;
        if (node->op == ZN_OP_MOE_ROUTE)
            t.expert_share = (double)graph->values[node->outputs[0]]->columns /
                             graph->values[node->inputs[0]]->columns;
        for (uint32_t i = 0; i < node->n_inputs; i++) {
            if (node->inputs[i] == ZN_NONE) continue;
            const zn_value_desc *v = graph->values[node->inputs[i]];
            if (v->kind == ZN_VALUE_WEIGHT)
                *(zn_graph_is_routed(graph, node) ? &t.experts : &t.weights) +=
                    v->rows * v->row_bytes;
            if (v->kind == ZN_VALUE_STATE && !zn_graph_lies_in_keys(node, i))
                t.state[v->group] += v->rows * zn_state_row_bytes(v->type, v->columns);
        }
    }
    return t;
}

uint64_t zn_traffic_of_weights(const zn_traffic *t, uint32_t n_rows) {
    return t->weights + (uint64_t)((double)t->experts * (1 - pow(1 - t->expert_share, n_rows)));
}

uint64_t zn_traffic_of_state(const zn_traffic *t, uint32_t length) {
    return t->state[ZN_GROUP_FULL] * length + t->state[ZN_GROUP_RECURRENT] +
           t->state[ZN_GROUP_WINDOW] * (length < t->window ? length : t->window);
}
