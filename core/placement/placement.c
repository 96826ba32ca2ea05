/* Device placement: CPU offload of experts and layers, and the layer split over several GPUs. */
#include "placement/placement.h"

#include <stdlib.h>
#include <string.h>

#include "zinc_error.h"
#include "zinc_kv.h"

/* ---- Experts ---- */

/* Counts the MoE layers whose numbers are below `end`. One that is run again counts once. */
static uint32_t expert_layers_below(const zn_model_graph *graph, uint32_t end) {
    uint32_t count = 0, next = 0;
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        uint32_t layer = zn_graph_layer_of(graph, n);
        if (layer < next || layer >= end || !zn_graph_is_routed(graph, graph->nodes[n])) continue;
        count++;
        next = layer + 1;
    }
    return count;
}

uint32_t zn_count_expert_layers(const zn_model_graph *graph) {
    return expert_layers_below(graph, graph->n_layers + 1);
}

uint32_t zn_count_cachable_layers(const zn_model_graph *graph) {
    return expert_layers_below(graph, graph->n_layers);
}

static bool was_multiplied(const zn_model_graph *graph, uint32_t n) {
    const zn_node *node = graph->nodes[n];
    if (node->op != ZN_OP_MATMUL && node->op != ZN_OP_MOE_MATMUL) return false;
    while (n-- > 0)
        if (graph->nodes[n]->op == node->op && graph->nodes[n]->inputs[1] == node->inputs[1])
            return true;
    return false;
}

bool zn_repeats_experts(const zn_model_graph *graph) {
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++)
        if (zn_graph_is_routed(graph, graph->nodes[n]) && was_multiplied(graph, n)) return true;
    return false;
}

bool zn_repeats_matrices(const zn_model_graph *graph) {
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++)
        if (zn_graph_layer_of(graph, n) < graph->n_layers && was_multiplied(graph, n)) return true;
    return false;
}

/* The layers that move are spread evenly, so that the CPU's threads never wait long enough to
 * sleep, and can copy ahead while the device computes. An MTP layer, which comes after, moves
 * last. */
static bool moves(uint32_t index, uint32_t n_forward, uint32_t n_moved) {
    return index < n_forward ? index * n_moved % n_forward < n_moved : index < n_moved;
}

static bool joins_experts(const zn_model_graph *graph, uint32_t n) {
    const zn_node *node = graph->nodes[n], *before = graph->nodes[n - (n > 0)];
    return (node->op == ZN_OP_GLU || node->op == ZN_OP_ACTIVATE) &&
           before->op == ZN_OP_MOE_MATMUL &&
           (node->inputs[0] == before->outputs[0] || zn_node_input(node, 1) == before->outputs[0]);
}

/* Moves experts to the host, among the nodes from `first` on. */
static void move_experts(const zn_model_graph *graph, uint32_t n_moved, uint32_t first,
                         uint8_t *places) {
    uint32_t n_forward = expert_layers_below(graph, graph->n_layers);
    for (uint32_t n = first; n_moved > 0 && n < graph->abi.n_nodes; n++) {
        if (!zn_graph_is_routed(graph, graph->nodes[n]) && !joins_experts(graph, n)) continue;
        uint32_t index = expert_layers_below(graph, zn_graph_layer_of(graph, n));
        if (moves(index, n_forward, n_moved)) places[n] = ZN_PLACE_FALLBACK;
    }
}

void zn_flag_cached_experts(zn_model_graph *graph, const uint8_t *places, uint32_t n_layers) {
    uint32_t n_forward = zn_count_cachable_layers(graph);
    for (uint32_t n = 0; n < graph->stages[ZN_MAIN_STAGE].end; n++) {
        const zn_node *node = graph->nodes[n];
        if (places[n] != ZN_PLACE_CHOSEN || !zn_graph_is_routed(graph, node)) continue;
        if (moves(expert_layers_below(graph, zn_graph_layer_of(graph, n)), n_forward, n_layers))
            graph->values[node->inputs[1]]->flags |= ZN_VALUE_CACHED;
    }
}

/* ---- Feed-forward blocks ---- */

/* Returns the number of nodes in the block whose down projection is node n, or 0. */
static uint32_t ffn_ending_at(const zn_model_graph *graph, uint32_t n) {
    if (n < 3 || zn_graph_layer_of(graph, n) >= graph->n_layers) return 0;
    const zn_node *down = graph->nodes[n], *joint = graph->nodes[n - 1];
    if (down->op != ZN_OP_MATMUL || down->inputs[0] != joint->outputs[0] ||
        (joint->op != ZN_OP_GLU && joint->op != ZN_OP_ACTIVATE))
        return 0;
    for (uint32_t i = 0; i < joint->n_inputs; i++) {
        const zn_node *part = graph->nodes[n - 1 - joint->n_inputs + i];
        if (part->op != ZN_OP_MATMUL || part->outputs[0] != joint->inputs[i]) return 0;
    }
    return 2 + joint->n_inputs;
}

uint32_t zn_count_ffn_layers(const zn_model_graph *graph) {
    uint32_t count = 0;
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) count += ffn_ending_at(graph, n) > 0;
    return count;
}

static void move_ffns(const zn_model_graph *graph, uint32_t n_moved, uint8_t *places) {
    uint32_t count = zn_count_ffn_layers(graph);
    for (uint32_t n = 0, index = 0; n < graph->abi.n_nodes; n++) {
        uint32_t size = ffn_ending_at(graph, n);
        if (size && moves(index++, count, n_moved))
            memset(places + n + 1 - size, ZN_PLACE_FALLBACK, size);
    }
}

/* ---- Nodes ---- */

static bool is_multiplied(const zn_model_graph *graph, uint32_t weight) {
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++)
        if (graph->nodes[n]->op == ZN_OP_MATMUL && graph->nodes[n]->inputs[1] == weight)
            return true;
    return false;
}

static uint8_t home_of(const zn_model_graph *graph, const zn_placement *placement, uint32_t n) {
    const zn_node *node = graph->nodes[n];
    uint32_t layer = zn_graph_layer_of(graph, n);
    if (node->op == ZN_OP_EMBED && placement->host_embedding &&
        !is_multiplied(graph, node->inputs[0]))
        return ZN_PLACE_FALLBACK;
    if (node->op == ZN_OP_EMBED || node->op == ZN_OP_FEED || layer == graph->n_layers)
        return ZN_PLACE_CHOSEN;
    if (layer < placement->n_host_layers) return ZN_PLACE_FALLBACK;
    uint8_t place = ZN_PLACE_CHOSEN;
    while (place + 1U < placement->n_devices && layer >= placement->first_layer[place + 1]) place++;
    return place;
}

/* The index runs over a node's inputs, then its outputs. */
static uint32_t operand(const zn_node *node, uint32_t i) {
    return i < node->n_inputs ? node->inputs[i] : node->outputs[i - node->n_inputs];
}

static bool outlives_step(const zn_model_graph *graph, uint32_t value) {
    if (value == ZN_NONE) return false;
    if (graph->values[value]->kind == ZN_VALUE_STATE) return true;
    uint32_t port = zn_graph_port_of(graph, value);
    return port != ZN_NONE && graph->ports[port].is_feedback;
}

/* Gives a node and its lasting values the last of their places. Returns true if any moved. */
static bool spread(const zn_model_graph *graph, const zn_node *node, uint8_t *place,
                   uint8_t *value_places) {
    bool moved = false;
    for (uint32_t i = 0; i < node->n_inputs + node->n_outputs; i++) {
        uint32_t value = operand(node, i);
        if (!outlives_step(graph, value) || value_places[value] == *place) continue;
        if (*place < value_places[value]) *place = value_places[value];
        value_places[value] = *place;
        moved = true;
    }
    return moved;
}

/* While a whole layer of the host's streams, only what uses its state stays there. */
static bool streams_from_host_layer(const zn_model_graph *graph, const zn_placement *placement,
                                    uint32_t n) {
    const zn_node *node = graph->nodes[n];
    for (uint32_t i = 0; i < node->n_inputs + node->n_outputs; i++)
        if (outlives_step(graph, operand(node, i))) return false;
    return node->op != ZN_OP_EMBED && n < graph->stages[ZN_MAIN_STAGE].end &&
           zn_graph_layer_of(graph, n) < placement->n_host_layers;
}

zn_status zn_place_nodes(const zn_model_graph *graph, const zn_verdict *verdicts,
                         const zn_placement *placement, bool streaming, uint8_t *places,
                         zn_error *err) {
    uint8_t *value_places = calloc(graph->abi.n_values, 1);
    if (!value_places) return zn_out_of_memory(err);
    bool streams_matmuls = streaming && placement->streams_matmuls;
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        places[n] = home_of(graph, placement, n);
        if (streams_matmuls && streams_from_host_layer(graph, placement, n))
            places[n] = ZN_PLACE_CHOSEN;
        if (!verdicts[n].claimed) places[n] = ZN_PLACE_FALLBACK;
    }
    if (!streams_matmuls) move_ffns(graph, placement->n_ffn_layers, places);
    move_experts(graph, placement->n_expert_layers,
                 streaming ? graph->stages[ZN_MAIN_STAGE].end : 0, places);
    for (bool moved = true; moved;) {
        moved = false;
        for (uint32_t n = 0; n < graph->abi.n_nodes; n++)
            moved |= spread(graph, graph->nodes[n], &places[n], value_places);
    }
    free(value_places);
    return ZN_OK;
}

uint64_t zn_host_weight_bytes(const zn_model_graph *graph, const uint8_t *places) {
    uint64_t bytes = 0;
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        const zn_node *node = graph->nodes[n];
        if (places[n] != ZN_PLACE_FALLBACK || was_multiplied(graph, n)) continue;
        for (uint32_t i = 0; i < node->n_inputs; i++) {
            const zn_value_desc *v =
                node->inputs[i] == ZN_NONE ? NULL : graph->values[node->inputs[i]];
            if (v && v->kind == ZN_VALUE_WEIGHT) bytes += v->rows * v->row_bytes;
        }
    }
    return bytes;
}

/* ---- Several devices ---- */

static double value_bytes(const zn_model_graph *graph, const zn_value_desc *v,
                          const uint32_t *pages) {
    if (v->kind == ZN_VALUE_WEIGHT) return (double)(v->rows * v->row_bytes);
    if (v->kind != ZN_VALUE_STATE) return 0;
    return (double)(v->rows * zn_state_row_bytes(v->type, v->columns)) *
           graph->groups[v->group].page_length * pages[v->group];
}

/* Totals what each layer puts on a device, and after them the LM head. */
static void weigh_layers(const zn_model_graph *graph, const uint8_t *places, const uint32_t *pages,
                         bool *counted, double *bytes) {
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        const zn_node *node = graph->nodes[n];
        uint32_t layer = node->op == ZN_OP_EMBED ? graph->n_layers : zn_graph_layer_of(graph, n);
        for (uint32_t i = 0; places[n] != ZN_PLACE_FALLBACK && i < node->n_inputs; i++) {
            if (node->inputs[i] == ZN_NONE || counted[node->inputs[i]] ||
                zn_graph_lies_in_keys(node, i))
                continue;
            counted[node->inputs[i]] = true;
            bytes[layer] += value_bytes(graph, graph->values[node->inputs[i]], pages);
        }
    }
}

/* Fills each device in turn to that share of its room. Returns whether every layer found one. */
static bool deal(const double *bytes, uint32_t n_layers, const double *room, double share,
                 zn_placement *placement) {
    uint32_t layer = placement->n_host_layers;
    for (uint32_t i = 0; i < placement->n_devices; i++) {
        double left = share * room[i] - (i == ZN_PLACE_CHOSEN ? bytes[n_layers] : 0);
        placement->first_layer[i] = layer;
        while (layer < n_layers && bytes[layer] <= left) left -= bytes[layer++];
    }
    return layer == n_layers;
}

zn_status zn_share_layers(const zn_model_graph *graph, const uint8_t *places, const uint32_t *pages,
                          const double *room, zn_placement *placement, zn_error *err) {
    enum { ROUNDS = 48 };
    double *bytes = calloc(graph->n_layers + 1, sizeof *bytes);
    bool *counted = calloc(graph->abi.n_values, sizeof *counted);
    zn_status st = bytes && counted ? ZN_OK : zn_out_of_memory(err);
    if (bytes && counted) {
        weigh_layers(graph, places, pages, counted, bytes);
        double low = 0, high = 1024;
        for (int round = 0; round < ROUNDS; round++) {
            double middle = (low + high) / 2;
            if (deal(bytes, graph->n_layers, room, middle, placement))
                high = middle;
            else
                low = middle;
        }
        deal(bytes, graph->n_layers, room, high, placement);
    }
    free(bytes);
    free(counted);
    return st;
}
