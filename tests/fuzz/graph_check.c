#include "graph_check.h"

#include <math.h>

#include "graph/traffic.h"
#include "quant/quant.h"
#include "support.h"

static void check_weight(const zn_value_desc *weight, const zn_gguf *file) {
    static volatile uint8_t sink;
    const uint8_t *first = zn_weight_row(weight, 0);
    const uint8_t *last =
        zn_weight_row(weight, weight->rows - 1) + zn_type_bytes(weight->type, weight->columns) - 1;
    sink = *first;
    sink = *last;
    (void)sink;
    const zn_gguf_tensor *t = zn_gguf_find_tensor(file, weight->name);
    if (t && (uintptr_t)first - (uintptr_t)t->data < t->bytes)
        REQUIRE((uintptr_t)last - (uintptr_t)t->data < t->bytes);
}

void fuzz_check_graph(const zn_model_graph *graph, const zn_gguf *file) {
    const zn_graph *g = &graph->abi;
    for (uint32_t i = 0; i < g->n_values; i++) {
        REQUIRE(g->values[i]->rows > 0 && g->values[i]->columns > 0);
        if (g->values[i]->kind == ZN_VALUE_WEIGHT) check_weight(g->values[i], file);
    }
    for (uint32_t i = 0; i < g->n_nodes; i++) {
        const zn_node *node = g->nodes[i];
        for (uint32_t k = 0; k < node->n_inputs; k++)
            REQUIRE(node->inputs[k] < g->n_values || node->inputs[k] == ZN_NONE);
        for (uint32_t k = 0; k < node->n_outputs; k++) REQUIRE(node->outputs[k] < g->n_values);
        for (uint32_t k = 0; k < node->n_attrs; k++) REQUIRE(isfinite(node->attrs[k].value));
        REQUIRE(zn_graph_layer_of(graph, i) <= graph->n_layers);
    }
    for (uint32_t stage = 0; stage < graph->n_stages; stage++) {
        zn_traffic traffic = zn_graph_traffic(graph, stage);
        REQUIRE(zn_traffic_of_weights(&traffic, 1) <= zn_traffic_of_weights(&traffic, 64));
    }
}

uint32_t fuzz_port_width(const zn_model_graph *graph, const char *port) {
    uint32_t index = zn_graph_port(graph, port);
    return index == ZN_NONE ? 0 : graph->values[graph->ports[index].value]->columns;
}
