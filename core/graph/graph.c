#include "graph/graph.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "zinc_error.h"
#include "zinc_kv.h"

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
    for (uint32_t i = 0; i < ZN_DIM_COUNT; i++) graph->dim_max[i] = 1;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        uint32_t kind = g == ZN_GROUP_RECURRENT ? ZN_STATE_RECURRENT : ZN_STATE_PAGED;
        graph->groups[g] = (zn_state_group){ZN_STATE_GROUP_SIZE, kind, .page_length = 1};
        graph->group_list[g] = &graph->groups[g];
    }
    graph->abi = (zn_graph){.size = ZN_GRAPH_SIZE,
                            .n_dims = ZN_DIM_COUNT,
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
           node->n_attrs <= ZN_MAX_NODE_ATTRS);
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
    return graph->abi.n_nodes++;
}

uint32_t zn_graph_layer_of(const zn_model_graph *graph, uint32_t node) {
    uint32_t layer = ((const node_record *)graph->nodes[node])->layer;
    return layer < graph->n_layers ? layer : graph->n_layers;
}

void zn_graph_set_limits(zn_model_graph *graph, const uint32_t dim_max[ZN_DIM_COUNT],
                         uint32_t page_length) {
    memcpy(graph->dim_max, dim_max, sizeof graph->dim_max);
    graph->groups[ZN_GROUP_FULL].page_length = page_length;
    graph->groups[ZN_GROUP_WINDOW].page_length = page_length;
    for (uint32_t i = 0; i < graph->abi.n_values; i++) {
        zn_value_desc *value = graph->values[i];
        if (value->kind == ZN_VALUE_ACTIVATION) value->rows = dim_max[value->dim];
    }
}

zn_traffic zn_graph_traffic(const zn_model_graph *graph, zn_stage stage) {
    zn_traffic t = {.window = graph->window};
    for (uint32_t n = stage ? graph->stage_end[stage - 1] : 0; n < graph->stage_end[stage]; n++) {
        const zn_node *node = graph->nodes[n];
        if (node->op == ZN_OP_EMBED) continue;
        if (node->op == ZN_OP_MOE_ROUTE)
            t.expert_share = (double)graph->values[node->outputs[0]]->columns /
                             graph->values[node->inputs[0]]->columns;
        for (uint32_t i = 0; i < node->n_inputs; i++) {
            if (node->inputs[i] == ZN_NONE) continue;
            const zn_value_desc *v = graph->values[node->inputs[i]];
            if (v->kind == ZN_VALUE_WEIGHT)
                *(node->op == ZN_OP_MOE_MATMUL ? &t.experts : &t.weights) += v->rows * v->row_bytes;
            if (v->kind == ZN_VALUE_STATE)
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

const char *zn_graph_op_name(uint32_t op) {
    static const char *const names[] = {
        [ZN_OP_EMBED] = "EMBED",
        [ZN_OP_GATHER_ROWS] = "GATHER_ROWS",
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
    };
    assert(op < ZN_COUNT(names) && names[op]);
    return names[op];
}
