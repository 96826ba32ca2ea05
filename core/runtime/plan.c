#include "runtime/plan.h"

#include <stdlib.h>

#include "base/error.h"

/* A node's inputs, then its outputs. */
static uint32_t operand(const zn_node *node, uint32_t i) {
    return i < node->n_inputs ? node->inputs[i] : node->outputs[i - node->n_inputs];
}

static bool outlives_step(const zn_model_graph *graph, uint32_t value) {
    if (value == ZN_NONE) return false;
    return graph->values[value]->kind == ZN_VALUE_STATE || value == graph->ports[ZN_PORT_SAMPLED];
}

/* Passes a fall-back between a node and its lasting values. Returns true if either moved. */
static bool spread(const zn_model_graph *graph, const zn_node *node, uint8_t *place,
                   uint8_t *value_places) {
    bool moved = false;
    for (uint32_t i = 0; i < node->n_inputs + node->n_outputs; i++) {
        uint32_t value = operand(node, i);
        if (!outlives_step(graph, value) || value_places[value] == *place) continue;
        value_places[value] = *place = ZN_PLACE_FALLBACK;
        moved = true;
    }
    return moved;
}

zn_status zn_place_nodes(const zn_model_graph *graph, const zn_verdict *verdicts, uint8_t *places,
                         zn_error *err) {
    uint8_t *value_places = calloc(graph->abi.n_values, 1);
    if (!value_places) return zn_out_of_memory(err);
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++)
        places[n] = verdicts[n].claimed ? ZN_PLACE_CHOSEN : ZN_PLACE_FALLBACK;
    for (bool moved = true; moved;) {
        moved = false;
        for (uint32_t n = 0; n < graph->abi.n_nodes; n++)
            moved |= spread(graph, graph->nodes[n], &places[n], value_places);
    }
    free(value_places);
    return ZN_OK;
}

typedef struct {
    uint32_t producer; /* a node, or ZN_NONE */
    bool leaves;       /* the host or another device reads it */
} value_route;

static void find_routes(const zn_model_graph *graph, const uint8_t *places, value_route *routes) {
    for (uint32_t v = 0; v < graph->abi.n_values; v++) routes[v].producer = ZN_NONE;
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        const zn_node *node = graph->nodes[n];
        for (uint32_t i = 0; i < node->n_inputs; i++) {
            if (node->inputs[i] == ZN_NONE) continue;
            value_route *route = &routes[node->inputs[i]];
            if (route->producer != ZN_NONE && places[route->producer] != places[n])
                route->leaves = true;
        }
        for (uint32_t i = 0; i < node->n_outputs; i++) routes[node->outputs[i]].producer = n;
    }
    for (zn_port port = ZN_PORT_LOGITS; port < ZN_PORT_COUNT; port++)
        routes[graph->ports[port]].leaves = true;
}

static uint32_t list_inputs(const zn_model_graph *graph, const uint8_t *places,
                            const value_route *routes, const zn_segment *segment, uint32_t *list) {
    uint32_t count = 0;
    for (uint32_t n = 0; n < segment->n_nodes; n++) {
        const zn_node *node = graph->nodes[segment->nodes[n]];
        for (uint32_t i = 0; i < node->n_inputs; i++) {
            uint32_t value = node->inputs[i];
            if (value == ZN_NONE || graph->values[value]->kind != ZN_VALUE_ACTIVATION) continue;
            uint32_t producer = routes[value].producer;
            if (producer != ZN_NONE && places[producer] == places[segment->nodes[n]]) continue;
            uint32_t at = 0;
            while (at < count && list[at] != value) at++;
            if (at == count) list[count++] = value;
        }
    }
    return count;
}

static uint32_t list_outputs(const zn_model_graph *graph, const value_route *routes,
                             const zn_segment *segment, uint32_t *list) {
    uint32_t count = 0;
    for (uint32_t n = 0; n < segment->n_nodes; n++) {
        const zn_node *node = graph->nodes[segment->nodes[n]];
        for (uint32_t i = 0; i < node->n_outputs; i++)
            if (routes[node->outputs[i]].leaves) list[count++] = node->outputs[i];
    }
    return count;
}

static void cut(zn_plan *plan, const zn_model_graph *graph, const uint8_t *places,
                const value_route *routes) {
    uint32_t *next = plan->indices;
    uint32_t node = 0;
    for (zn_stage stage = 0; stage < ZN_STAGE_COUNT; stage++) {
        while (node < graph->stage_end[stage]) {
            zn_piece *piece = &plan->pieces[plan->n_pieces++];
            zn_segment *segment = &piece->segment;
            piece->place = places[node];
            *segment = (zn_segment){.size = ZN_SEGMENT_SIZE, .nodes = next};
            while (node < graph->stage_end[stage] && places[node] == piece->place)
                next[segment->n_nodes++] = node++;
            segment->inputs = next += segment->n_nodes;
            segment->n_inputs = list_inputs(graph, places, routes, segment, next);
            segment->outputs = next += segment->n_inputs;
            segment->n_outputs = list_outputs(graph, routes, segment, next);
            next += segment->n_outputs;
        }
        plan->stage_end[stage] = plan->n_pieces;
    }
}

static void describe_programs(zn_plan *plan, const zn_model_graph *graph) {
    const zn_segment **next = plan->segments;
    for (uint32_t place = 0; place < ZN_PLACE_COUNT; place++) {
        zn_program_desc *program = &plan->programs[place];
        *program = (zn_program_desc){ZN_PROGRAM_DESC_SIZE, 0, &graph->abi, next};
        for (uint32_t i = 0; i < plan->n_pieces; i++) {
            if (plan->pieces[i].place != place) continue;
            plan->pieces[i].number = program->n_segments++;
            *next++ = &plan->pieces[i].segment;
        }
    }
}

zn_status zn_plan_create(const zn_model_graph *graph, const uint8_t *places, zn_plan **out,
                         zn_error *err) {
    zn_plan *plan = *out = calloc(1, sizeof *plan);
    if (!plan) return zn_out_of_memory(err);
    size_t n_nodes = graph->abi.n_nodes;
    plan->pieces = calloc(n_nodes, sizeof *plan->pieces);
    plan->segments = calloc(n_nodes, sizeof(const zn_segment *));
    plan->indices =
        calloc(n_nodes * (1 + ZN_MAX_NODE_INPUTS + ZN_MAX_NODE_OUTPUTS), sizeof *plan->indices);
    value_route *routes = calloc(graph->abi.n_values, sizeof *routes);
    if (!plan->pieces || !plan->segments || !plan->indices || !routes) {
        free(routes);
        zn_plan_destroy(plan);
        *out = NULL;
        return zn_out_of_memory(err);
    }
    find_routes(graph, places, routes);
    cut(plan, graph, places, routes);
    describe_programs(plan, graph);
    free(routes);
    return ZN_OK;
}

void zn_plan_destroy(zn_plan *plan) {
    if (!plan) return;
    free(plan->pieces);
    free(plan->segments);
    free(plan->indices);
    free(plan);
}
