/* A graph pass that adds the operands of replay to the recurrent ops. */
#include "graph/replay.h"

#include "graph/lm.h"
#include "graph/nodes.h"

/* These are places among a recurrent node's operands. */
enum { STATE = 2, SLOTS_OUT = 5, ROW_TAPS = 7, USUAL_OUTPUTS = 2 };

static bool is_recurrent(const zn_node *node) {
    return node->op == ZN_OP_CAUSAL_CONV || node->op == ZN_OP_DELTA_RULE ||
           node->op == ZN_OP_SELECTIVE_SCAN;
}

/* Returns the first node that has the value as its output of that place. */
static uint32_t first_writer(const zn_model_graph *graph, uint32_t value, uint32_t place) {
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++)
        if (graph->nodes[n]->n_outputs > place && graph->nodes[n]->outputs[place] == value)
            return n;
    return ZN_NONE;
}

/* The delta rule and the scan get their replayed rows from the convolution before them. */
static bool can_replay(const zn_model_graph *graph, const zn_node *node) {
    if (node->op == ZN_OP_CAUSAL_CONV) return true;
    uint32_t n = first_writer(graph, node->inputs[0], 0);
    return n != ZN_NONE && graph->nodes[n]->op == ZN_OP_CAUSAL_CONV &&
           zn_node_input(graph->nodes[n], ROW_TAPS) == ZN_NONE;
}

/* A drafter's own state is as small as a record, so it is no reason to replay. */
static bool all_can_replay(const zn_model_graph *graph) {
    bool has_layers = false;
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        if (!is_recurrent(graph->nodes[n])) continue;
        if (!can_replay(graph, graph->nodes[n])) return false;
        has_layers |= zn_graph_layer_of(graph, n) < graph->n_layers;
    }
    return has_layers;
}

/* Nodes that share a state share its records. `first` is the first of them. */
static zn_value records_for(zn_builder *b, uint32_t n, uint32_t first) {
    const zn_node *node = b->graph->nodes[n];
    if (first < n) return zn_node_input(b->graph->nodes[first], ZN_REPLAY_RECORDS);
    /* A convolution keeps its row. The others keep a number or two for each of their rates. */
    uint32_t columns = desc_of(b, node->inputs[node->op != ZN_OP_CAUSAL_CONV])->columns;
    if (node->op == ZN_OP_DELTA_RULE) columns *= 2;
    snprintf(b->prefix, sizeof b->prefix, "%s", b->graph->values[node->inputs[STATE]]->name);
    return state(b, ".records", ZN_GROUP_RECORDS, ZN_F32, 1, columns);
}

static void add_replayed_rows(zn_builder *b, uint32_t n) {
    zn_model_graph *graph = b->graph;
    zn_value input = graph->nodes[n]->inputs[0];
    snprintf(b->prefix, sizeof b->prefix, "%s", graph->values[input]->name);
    zn_value rows = activation(b, ".replayed", ZN_F32, zn_builder_dim(b, ZN_DIM_REPLAYED),
                               desc_of(b, input)->columns);
    zn_graph_add_output(graph, first_writer(graph, input, 0), rows);
    zn_graph_add_input(graph, n, ZN_REPLAY_INPUTS, rows);
}

/* A state that only a drafter's stage uses never lasts from one step to the next. */
static void add_operands(zn_builder *b, uint32_t n) {
    zn_model_graph *graph = b->graph;
    const zn_node *node = graph->nodes[n];
    uint32_t first = first_writer(graph, node->inputs[STATE], 1);
    if (first >= graph->stages[ZN_MAIN_STAGE].end) return;
    zn_value records = records_for(b, n, first), slots = node->inputs[SLOTS_OUT];
    if (zn_graph_port_of(graph, slots) == zn_graph_port(graph, ZN_PORT_STATE_OUT))
        slots = indices(b, ZN_PORT_RECORDS_OUT, ZN_DIM_TOKENS);
    zn_graph_add_input(graph, n, ZN_REPLAY_RECORDS, records);
    zn_graph_add_input(graph, n, ZN_REPLAY_RECORDS_OUT, slots);
    zn_graph_add_input(graph, n, ZN_REPLAY_LISTS,
                       zn_input(b, ZN_PORT_REPLAYS, ZN_I32, ZN_DIM_SPANS, ZN_REPLAY_COLUMNS));
    zn_graph_add_output(graph, n, records);
    if (node->op != ZN_OP_CAUSAL_CONV) add_replayed_rows(b, n);
}

/* The values and ports stay in the graph, where nothing uses them. */
static void remove_operands(zn_node *node) {
    if (node->n_inputs > ZN_REPLAY_RECORDS) node->n_inputs = ZN_REPLAY_RECORDS;
    while (node->inputs[node->n_inputs - 1] == ZN_NONE) node->n_inputs--;
    node->n_outputs = USUAL_OUTPUTS;
}

zn_status zn_graph_set_replay(zn_model_graph *graph, bool is_wanted, zn_error *err) {
    bool replays = is_wanted && all_can_replay(graph);
    if (replays == graph->replays) return ZN_OK;
    zn_builder b = {.graph = graph, .err = err};
    for (uint32_t n = 0; replays && n < graph->abi.n_nodes; n++)
        if (is_recurrent(graph->nodes[n])) add_operands(&b, n);
    graph->replays = replays && b.status == ZN_OK;
    for (uint32_t n = 0; !graph->replays && n < graph->abi.n_nodes; n++)
        if (is_recurrent(graph->nodes[n])) remove_operands(graph->nodes[n]);
    return b.status;
}
