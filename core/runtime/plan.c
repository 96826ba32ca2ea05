/* Partitions a graph into segments, and finds the values that cross between devices. */
#include "runtime/plan.h"

#include <stdlib.h>

#include "zinc_error.h"

typedef struct {
    uint32_t producer; /* a node, or ZN_NONE */
    bool leaves;       /* the host or another device reads it */
} value_flow;

static void find_flows(const zn_model_graph *graph, const uint8_t *places, value_flow *flows) {
    for (uint32_t v = 0; v < graph->abi.n_values; v++) flows[v] = (value_flow){ZN_NONE, false};
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        const zn_node *node = graph->nodes[n];
        for (uint32_t i = 0; i < node->n_inputs; i++) {
            if (node->inputs[i] == ZN_NONE) continue;
            value_flow *flow = &flows[node->inputs[i]];
            if (flow->producer != ZN_NONE && places[flow->producer] != places[n])
                flow->leaves = true;
        }
        for (uint32_t i = 0; i < node->n_outputs; i++) flows[node->outputs[i]].producer = n;
    }
    for (uint32_t p = 0; p < graph->n_ports; p++) flows[graph->ports[p].value].leaves = true;
}

static uint32_t list_inputs(const zn_model_graph *graph, const uint8_t *places,
                            const value_flow *flows, const zn_segment *segment, uint32_t *list) {
    uint32_t count = 0;
    for (uint32_t n = 0; n < segment->n_nodes; n++) {
        const zn_node *node = graph->nodes[segment->nodes[n]];
        for (uint32_t i = 0; i < node->n_inputs; i++) {
            uint32_t value = node->inputs[i];
            if (value == ZN_NONE || graph->values[value]->kind != ZN_VALUE_ACTIVATION) continue;
            uint32_t producer = flows[value].producer;
            if (producer != ZN_NONE && places[producer] == places[segment->nodes[n]]) continue;
            uint32_t at = 0;
            while (at < count && list[at] != value) at++;
            if (at == count) list[count++] = value;
        }
    }
    return count;
}

static uint32_t list_outputs(const zn_model_graph *graph, const value_flow *flows,
                             const zn_segment *segment, uint32_t *list) {
    uint32_t count = 0;
    for (uint32_t n = 0; n < segment->n_nodes; n++) {
        const zn_node *node = graph->nodes[segment->nodes[n]];
        for (uint32_t i = 0; i < node->n_outputs; i++)
            if (flows[node->outputs[i]].leaves) list[count++] = node->outputs[i];
    }
    return count;
}

/* A router is small, and is no matrix of tiles. */
static bool can_stream(const zn_node *n) {
    return n->op == ZN_OP_MOE_MATMUL ||
           (n->op == ZN_OP_MATMUL && !zn_node_attr(n, ZN_ATTR_PRECISE, 0));
}

static bool streams(const zn_model_graph *graph, uint32_t node) {
    const zn_node *n = graph->nodes[node];
    return can_stream(n) && graph->values[n->inputs[1]]->flags & ZN_VALUE_STREAMED;
}

/* A device needs room for all that a segment streams, so one ends with the layer that does. */
static uint32_t segment_end(const zn_model_graph *graph, const uint8_t *places, uint32_t first,
                            uint32_t end) {
    uint32_t node = first, last_layer = UINT32_MAX;
    for (; node < end && places[node] == places[first]; node++) {
        if (zn_graph_layer_of(graph, node) > last_layer) break;
        if (places[node] != ZN_PLACE_FALLBACK && streams(graph, node))
            last_layer = zn_graph_layer_of(graph, node);
    }
    return node;
}

/* Adds a route through the stage. Its segments' lists are stored at *storage, which moves on. */
static zn_route_range cut(zn_plan *plan, const zn_model_graph *graph, const uint8_t *places,
                          const value_flow *flows, uint32_t stage, uint32_t **storage) {
    uint32_t first = plan->n_placed, *next = *storage;
    for (uint32_t node = graph->stages[stage].first; node < graph->stages[stage].end;) {
        zn_placed_segment *placed = &plan->placed[plan->n_placed++];
        *placed = (zn_placed_segment){.stage = stage,
                                      .place = places[node],
                                      .segment = {.size = ZN_SEGMENT_SIZE, .nodes = next}};
        zn_segment *segment = &placed->segment;
        for (uint32_t end = segment_end(graph, places, node, graph->stages[stage].end); node < end;)
            next[segment->n_nodes++] = node++;
        segment->inputs = next += segment->n_nodes;
        segment->n_inputs = list_inputs(graph, places, flows, segment, next);
        segment->outputs = next += segment->n_inputs;
        segment->n_outputs = list_outputs(graph, flows, segment, next);
        next += segment->n_outputs;
    }
    *storage = next;
    return (zn_route_range){first, plan->n_placed};
}

static uint32_t stage_of(const zn_model_graph *graph, uint32_t node) {
    uint32_t stage = 0;
    while (node >= graph->stages[stage].end) stage++;
    return stage;
}

static void set_flags(zn_model_graph *graph, const value_flow *flows, const uint8_t *places,
                      const uint8_t *streaming_places) {
    for (uint32_t v = 0; v < graph->abi.n_values; v++)
        graph->values[v]->flags =
            graph->values[v]->kind == ZN_VALUE_ACTIVATION ? ZN_VALUE_PASSING : 0;
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        const zn_node *node = graph->nodes[n];
        if (can_stream(node) && streaming_places[n] != places[n])
            graph->values[node->inputs[1]]->flags = ZN_VALUE_STREAMED;
        for (uint32_t i = 0; i < node->n_inputs; i++) {
            uint32_t producer =
                node->inputs[i] == ZN_NONE ? ZN_NONE : flows[node->inputs[i]].producer;
            if (producer != ZN_NONE &&
                (producer > n || stage_of(graph, producer) != stage_of(graph, n)))
                graph->values[node->inputs[i]]->flags = 0;
        }
    }
}

static void describe_programs(zn_plan *plan, const zn_model_graph *graph) {
    const zn_segment **next = plan->segments;
    for (uint32_t place = 0; place < ZN_PLACE_COUNT; place++) {
        zn_program_desc *program = &plan->programs[place];
        *program = (zn_program_desc){ZN_PROGRAM_DESC_SIZE, 0, &graph->abi, next, NULL, NULL};
        for (uint32_t i = 0; i < plan->n_placed; i++) {
            if (plan->placed[i].place != place) continue;
            plan->placed[i].number = program->n_segments++;
            *next++ = &plan->placed[i].segment;
        }
    }
}

zn_status zn_plan_create(zn_model_graph *graph, const uint8_t *places,
                         const uint8_t *streaming_places, uint32_t stream_tokens, zn_plan **out,
                         zn_error *err) {
    zn_plan *plan = *out = calloc(1, sizeof *plan);
    if (!plan) return zn_out_of_memory(err);
    size_t n_nodes = graph->abi.n_nodes + (stream_tokens ? graph->stages[ZN_MAIN_STAGE].end : 0);
    plan->placed = calloc(n_nodes, sizeof *plan->placed);
    plan->segments = calloc(n_nodes, sizeof(const zn_segment *));
    plan->indices =
        calloc(n_nodes * (1 + ZN_MAX_NODE_INPUTS + ZN_MAX_NODE_OUTPUTS), sizeof *plan->indices);
    value_flow *flows = calloc(graph->abi.n_values, sizeof *flows);
    if (!plan->placed || !plan->segments || !plan->indices || !flows) {
        free(flows);
        zn_plan_destroy(plan);
        *out = NULL;
        return zn_out_of_memory(err);
    }
    find_flows(graph, places, flows);
    set_flags(graph, flows, places, stream_tokens ? streaming_places : places);
    uint32_t *next = plan->indices;
    for (uint32_t stage = 0; stage < graph->n_stages; stage++)
        plan->routes[stage] = cut(plan, graph, places, flows, stage, &next);
    plan->stream_tokens = stream_tokens;
    if (stream_tokens) {
        find_flows(graph, streaming_places, flows);
        plan->streaming_route = cut(plan, graph, streaming_places, flows, ZN_MAIN_STAGE, &next);
    }
    describe_programs(plan, graph);
    free(flows);
    return ZN_OK;
}

void zn_plan_destroy(zn_plan *plan) {
    if (!plan) return;
    free(plan->placed);
    free(plan->segments);
    free(plan->indices);
    free(plan);
}
