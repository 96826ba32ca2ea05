/* Stores a compute graph in the form that the module ABI gives to a backend. */
#include "graph/graph.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "zinc_error.h"

/* Each record is one allocation that starts with the struct a module sees. */
typedef struct {
    zn_value_desc desc;
    char name[96];
    float data[];
} value_record;

typedef struct {
    zn_node node;
    uint32_t inputs[ZN_MAX_NODE_INPUTS];
    uint32_t outputs[ZN_MAX_NODE_OUTPUTS];
    zn_attr attrs[ZN_MAX_NODE_ATTRS];
    uint32_t layer;
} node_record;

zn_model_graph *zn_graph_create(void) {
    zn_model_graph *graph = calloc(1, sizeof *graph);
    if (!graph) return NULL;
    for (uint32_t i = 0; i < ZN_MAX_DIMS; i++) graph->dim_max[i] = 1;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        uint32_t kind = g >= ZN_GROUP_RECURRENT ? ZN_STATE_RECURRENT : ZN_STATE_PAGED;
        graph->groups[g] = (zn_state_group){ZN_STATE_GROUP_SIZE, kind, .page_length = 1};
        graph->group_list[g] = &graph->groups[g];
    }
    graph->abi = (zn_graph){.size = ZN_GRAPH_SIZE,
                            .n_groups = ZN_GROUP_COUNT,
                            .dim_max = graph->dim_max,
                            .groups = graph->group_list};
    return graph;
}

void zn_graph_destroy(zn_model_graph *graph) {
    if (!graph) return;
    for (uint32_t i = 0; i < graph->abi.n_values; i++) free(graph->values[i]);
    for (uint32_t i = 0; i < graph->abi.n_nodes; i++) free(graph->nodes[i]);
    free(graph->values);
    free(graph->nodes);
    free(graph);
}

/* Returns the array with room for one more pointer, or NULL with the array untouched. */
static void *with_room(void *array, uint32_t count, uint32_t *capacity) {
    if (count < *capacity) return array;
    uint32_t wanted = 2 * *capacity + 64;
    void *grown = realloc(array, wanted * sizeof(void *));
    if (grown) *capacity = wanted;
    return grown;
}

uint32_t zn_graph_add_value(zn_model_graph *graph, const zn_value_desc *value, bool copy_data) {
    zn_value_desc **values = with_room(graph->values, graph->abi.n_values, &graph->value_capacity);
    if (!values) return ZN_NONE;
    graph->values = values;
    graph->abi.values = (const zn_value_desc *const *)values;

    size_t data_bytes = copy_data ? value->rows * value->row_bytes : 0;
    value_record *record = malloc(sizeof *record + data_bytes);
    if (!record) return ZN_NONE;
    record->desc = *value;
    record->desc.size = ZN_VALUE_DESC_SIZE;
    snprintf(record->name, sizeof record->name, "%s", value->name);
    record->desc.name = record->name;
    if (copy_data) record->desc.data = memcpy(record->data, value->data, data_bytes);
    values[graph->abi.n_values] = &record->desc;
    return graph->abi.n_values++;
}

uint32_t zn_graph_add_node(zn_model_graph *graph, const zn_node *node) {
    assert(node->n_inputs <= ZN_MAX_NODE_INPUTS && node->n_outputs <= ZN_MAX_NODE_OUTPUTS &&
           node->n_attrs <= ZN_MAX_NODE_ATTRS && graph->n_stages > 0);
    zn_node **nodes = with_room(graph->nodes, graph->abi.n_nodes, &graph->node_capacity);
    if (!nodes) return ZN_NONE;
    graph->nodes = nodes;
    graph->abi.nodes = (const zn_node *const *)nodes;

    node_record *record = calloc(1, sizeof *record);
    if (!record) return ZN_NONE;
    for (uint32_t i = 0; i < node->n_inputs; i++) record->inputs[i] = node->inputs[i];
    for (uint32_t i = 0; i < node->n_outputs; i++) record->outputs[i] = node->outputs[i];
    for (uint32_t i = 0; i < node->n_attrs; i++) record->attrs[i] = node->attrs[i];
    record->layer = graph->layer;
    record->node = *node;
    record->node.size = ZN_NODE_SIZE;
    record->node.inputs = record->inputs;
    record->node.outputs = record->outputs;
    record->node.attrs = record->attrs;
    nodes[graph->abi.n_nodes] = &record->node;
    graph->stages[graph->n_stages - 1].end = graph->abi.n_nodes + 1;
    return graph->abi.n_nodes++;
}

void zn_graph_add_input(zn_model_graph *graph, uint32_t node, uint32_t place, uint32_t value) {
    node_record *record = (node_record *)graph->nodes[node];
    assert(record->node.n_inputs <= place && place < ZN_MAX_NODE_INPUTS);
    while (record->node.n_inputs < place) record->inputs[record->node.n_inputs++] = ZN_NONE;
    record->inputs[record->node.n_inputs++] = value;
}

void zn_graph_add_output(zn_model_graph *graph, uint32_t node, uint32_t value) {
    node_record *record = (node_record *)graph->nodes[node];
    assert(record->node.n_outputs < ZN_MAX_NODE_OUTPUTS);
    record->outputs[record->node.n_outputs++] = value;
}

uint32_t zn_graph_layer_of(const zn_model_graph *graph, uint32_t node) {
    uint32_t layer = ((const node_record *)graph->nodes[node])->layer;
    return layer < graph->n_layers ? layer : graph->n_layers;
}

bool zn_graph_is_routed(const zn_model_graph *graph, const zn_node *node) {
    return node->op == ZN_OP_MOE_MATMUL && zn_graph_port_of(graph, node->inputs[2]) == ZN_NONE;
}

uint32_t zn_graph_row_dim(const zn_model_graph *graph, uint32_t node) {
    const zn_node *n = graph->nodes[node];
    const zn_value_desc *output = graph->values[n->outputs[0]];
    return output->kind == ZN_VALUE_ACTIVATION ? output->dim : graph->values[n->inputs[0]]->dim;
}

uint32_t zn_graph_dim(const zn_model_graph *graph, const char *name) {
    for (uint32_t i = 0; i < graph->abi.n_dims; i++)
        if (strcmp(graph->dim_names[i], name) == 0) return i;
    return ZN_NONE;
}

uint32_t zn_graph_port(const zn_model_graph *graph, const char *name) {
    for (uint32_t i = 0; i < graph->n_ports; i++)
        if (strcmp(graph->ports[i].name, name) == 0) return i;
    return ZN_NONE;
}

uint32_t zn_graph_stage(const zn_model_graph *graph, const char *name) {
    for (uint32_t i = 0; i < graph->n_stages; i++)
        if (strcmp(graph->stages[i].name, name) == 0) return i;
    return ZN_NONE;
}

uint32_t zn_graph_port_of(const zn_model_graph *graph, uint32_t value) {
    for (uint32_t i = 0; i < graph->n_ports; i++)
        if (graph->ports[i].value == value) return i;
    return ZN_NONE;
}

void zn_graph_set_limits(zn_model_graph *graph, const zn_dim_limit *limits, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t dim = zn_graph_dim(graph, limits[i].name);
        if (dim != ZN_NONE) graph->dim_max[dim] = limits[i].max;
    }
    for (uint32_t i = 0; i < graph->abi.n_values; i++) {
        zn_value_desc *value = graph->values[i];
        if (value->kind == ZN_VALUE_ACTIVATION) value->rows = graph->dim_max[value->dim];
    }
}

void zn_graph_set_page_length(zn_model_graph *graph, uint32_t page_length) {
    graph->groups[ZN_GROUP_FULL].page_length = page_length;
    graph->groups[ZN_GROUP_WINDOW].page_length = page_length;
}

const char *zn_graph_op_name(uint32_t op) {
    static const char *const names[] = {
        [ZN_OP_EMBED] = "EMBED",
        [ZN_OP_GATHER_ROWS] = "GATHER_ROWS",
        [ZN_OP_PLACE_ROWS] = "PLACE_ROWS",
        [ZN_OP_FEED] = "FEED",
        [ZN_OP_ADD] = "ADD",
        [ZN_OP_GLU] = "GLU",
        [ZN_OP_NORM] = "NORM",
        [ZN_OP_ROPE] = "ROPE",
        [ZN_OP_MATMUL] = "MATMUL",
        [ZN_OP_KV_WRITE] = "KV_WRITE",
        [ZN_OP_ATTENTION] = "ATTENTION",
        [ZN_OP_SAMPLE] = "SAMPLE",
        [ZN_OP_SLICE] = "SLICE",
        [ZN_OP_SOFTCAP] = "SOFTCAP",
        [ZN_OP_MOE_ROUTE] = "MOE_ROUTE",
        [ZN_OP_MOE_MATMUL] = "MOE_MATMUL",
        [ZN_OP_MOE_COMBINE] = "MOE_COMBINE",
        [ZN_OP_CAUSAL_CONV] = "CAUSAL_CONV",
        [ZN_OP_DELTA_RULE] = "DELTA_RULE",
        [ZN_OP_SELECTIVE_SCAN] = "SELECTIVE_SCAN",
        [ZN_OP_LAYER_NORM] = "LAYER_NORM",
        [ZN_OP_ACTIVATE] = "ACTIVATE",
        [ZN_OP_SPAN_ATTENTION] = "SPAN_ATTENTION",
        [ZN_OP_POOL] = "POOL",
        [ZN_OP_ROTATE] = "ROTATE",
        [ZN_OP_CLAMP] = "CLAMP",
        [ZN_OP_LOG_SCALE] = "LOG_SCALE",
        [ZN_OP_JOIN] = "JOIN",
        [ZN_OP_HADAMARD] = "HADAMARD",
        [ZN_OP_CLIP] = "CLIP",
        [ZN_OP_GATED_SUM] = "GATED_SUM",
        [ZN_OP_MIX_STREAMS] = "MIX_STREAMS",
        [ZN_OP_READ_STREAMS] = "READ_STREAMS",
        [ZN_OP_WRITE_STREAMS] = "WRITE_STREAMS",
        [ZN_OP_MATCH_STREAMS] = "MATCH_STREAMS",
        [ZN_OP_TOP_K] = "TOP_K",
        [ZN_OP_TOP_BLOCKS] = "TOP_BLOCKS",
    };
    assert(op < ZN_COUNT(names) && names[op]);
    return names[op];
}
