/* layout.c: static memory planning. It decides where a program's weights, activations and state
 * lie. It touches no device. */
#include <stdlib.h>

#include "experts/cache.h"
#include "lower.h"
#include "zinc_kv.h"

static uint64_t state_page_bytes(const zn_graph *graph, const zn_gpu_op *op,
                                 const zn_value_desc *v) {
    if (graph->groups[v->group]->kind == ZN_STATE_RECURRENT)
        return v->rows * zn_round_up(v->columns, ZN_GPU_STATE_COLUMNS) * sizeof(float);
    uint32_t latent = op->kind == ZN_GPU_OP_ATTENTION ? op->attention.latent : 0;
    return (uint64_t)graph->groups[v->group]->page_length * v->rows *
           zn_state_row_bytes(v->type, zn_gpu_padded_key(v->columns, latent));
}

static zn_status place_matrices(zn_program *p, const zn_gpu_op *op, zn_error *err) {
    if (op->kind == ZN_GPU_OP_NODE && op->node->op == ZN_OP_EMBED)
        return zn_gpu_weights_add(&p->weights, p->device, p->graph,
                                  zn_gpu_simple_copy(op->node->inputs[0], true), err);
    zn_status st = ZN_OK;
    const zn_gpu_projection *projection = &op->projection;
    if (op->kind != ZN_GPU_OP_PROJECTION || projection->is_cached) return ZN_OK;
    for (uint32_t i = 0; st == ZN_OK && i < projection->n_parts; i++)
        st = zn_gpu_weights_add(&p->weights, p->device, p->graph, zn_gpu_part_copy(projection, i),
                                err);
    return st;
}

/* Places the op's weights and state, and extends the lives of its activations to `step`. */
static zn_status place_operands(zn_program *p, const zn_gpu_op *op, uint32_t step,
                                zn_arena_item *lives, zn_error *err) {
    uint32_t operands[ZN_GPU_MAX_OPERANDS], n = zn_gpu_op_operands(op, operands);
    zn_status st = place_matrices(p, op, err);
    for (uint32_t i = 0; st == ZN_OK && i < n; i++) {
        uint32_t value = operands[i];
        const zn_value_desc *v = p->graph->values[value];
        if (v->kind == ZN_VALUE_WEIGHT) {
            st = zn_gpu_weights_add(&p->weights, p->device, p->graph,
                                    zn_gpu_simple_copy(value, false), err);
        } else if (v->kind == ZN_VALUE_ACTIVATION) {
            if (!lives[value].bytes)
                lives[value] =
                    (zn_arena_item){.bytes = zn_gpu_activation_bytes(v), .first_step = step};
            lives[value].last_step = step;
        } else {
            p->has_state = true;
            p->states[value].page_bytes = state_page_bytes(p->graph, op, v);
        }
    }
    return st;
}

/* The smallest come first, so that one short copy usually carries them all. Returns their end. */
static uint64_t place_inputs(const zn_graph *graph, zn_gpu_segment *s) {
    const uint32_t *inputs = s->desc->inputs;
    uint32_t *order = s->inputs_by_offset;
    for (uint32_t i = 0; i < s->desc->n_inputs; i++) {
        uint64_t bytes = zn_gpu_activation_bytes(graph->values[inputs[i]]);
        uint32_t at = i;
        for (; at > 0 && zn_gpu_activation_bytes(graph->values[inputs[order[at - 1]]]) > bytes;
             at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
    uint64_t end = 0;
    zn_gpu_reserve(&end, graph->n_dims * sizeof(uint32_t));
    for (uint32_t i = 0; i < s->desc->n_inputs; i++) {
        uint32_t value = inputs[order[i]];
        s->offsets[value] = zn_gpu_reserve(&end, zn_gpu_activation_bytes(graph->values[value]));
    }
    return end;
}

/* Temporaries share memory by their lives. Afterwards only carried values have offset 0. */
static zn_status place_activations(zn_program *p, zn_gpu_segment *s, const bool *carried,
                                   zn_arena_item *lives, zn_error *err) {
    for (uint32_t i = 0; i < s->desc->n_outputs; i++)
        lives[s->desc->outputs[i]].last_step = s->n_ops;
    uint64_t inputs_end = place_inputs(p->graph, s), arena_bytes = 0;
    for (uint32_t v = 0; v < p->graph->n_values; v++)
        if (carried[v] || s->offsets[v]) lives[v].bytes = 0;
    zn_status st = zn_arena_plan(lives, p->graph->n_values, ZN_GPU_ALIGNMENT, &arena_bytes, err);
    for (uint32_t v = 0; v < p->graph->n_values; v++)
        if (lives[v].bytes) s->offsets[v] = inputs_end + lives[v].offset;
    p->scratch_bytes =
        zn_max(p->scratch_bytes, zn_round_up(inputs_end + arena_bytes, ZN_GPU_ALIGNMENT));
    return st;
}

static void describe_segment(const zn_graph *graph, zn_gpu_segment *s) {
    for (uint32_t i = 0; i < s->desc->n_nodes; i++) {
        const zn_node *node = graph->nodes[s->desc->nodes[i]];
        for (uint32_t j = 0; j < node->n_outputs; j++) s->produces[node->outputs[j]] = true;
    }
    for (uint32_t dim = 0; dim < graph->n_dims; dim++) s->keyed_with[dim] = ZN_NONE;
    for (const zn_gpu_op *op = s->ops; op < s->ops + s->n_ops; op++) {
        if (s->keyed_with[op->dim] == ZN_NONE) s->keyed_with[op->dim] = op->dim;
        uint32_t spans = op->kind == ZN_GPU_OP_ATTENTION ? op->attention.spans : ZN_NONE;
        if (op->kind == ZN_GPU_OP_NODE &&
            (zn_gpu_is_recurrent(op->node) || op->node->op == ZN_OP_SPAN_ATTENTION))
            spans = op->node->inputs[3];
        if (spans != ZN_NONE) s->keyed_with[graph->values[spans]->dim] = op->dim;
        bool feeds = op->kind == ZN_GPU_OP_NODE && op->node->op == ZN_OP_FEED;
        uint32_t other = feeds ? zn_node_input(op->node, 2) : ZN_NONE;
        uint32_t dim = other == ZN_NONE ? op->dim : graph->values[other]->dim;
        if (s->keyed_with[dim] == ZN_NONE) s->keyed_with[dim] = dim;
    }
}

static zn_status lay_out_segment(zn_program *p, const zn_expert_cache_desc *cache,
                                 zn_gpu_segment *s, const bool *carried, zn_error *err) {
    const zn_graph *graph = p->graph;
    s->ops = calloc(s->desc->n_nodes + 1, sizeof *s->ops);
    s->offsets = calloc(graph->n_values + 1, sizeof *s->offsets);
    s->inputs_by_offset = calloc(s->desc->n_inputs + 1, sizeof *s->inputs_by_offset);
    s->produces = calloc(graph->n_values + 1, sizeof *s->produces);
    s->keyed_with = calloc(graph->n_dims + 1, sizeof *s->keyed_with);
    zn_arena_item *lives = calloc(graph->n_values + 1, sizeof *lives);
    bool allocated =
        s->ops && s->offsets && s->inputs_by_offset && s->produces && s->keyed_with && lives;

    zn_status st = allocated ? ZN_OK : zn_module_out_of_memory(err);
    if (st == ZN_OK) st = zn_gpu_fuse(p->device, graph, s->desc, carried, s->ops, &s->n_ops, err);
    if (st == ZN_OK) st = zn_gpu_find_mixtures(p, cache, s, carried, err);
    s->first_slab = p->weights.count;
    for (uint32_t i = 0, step = 0; st == ZN_OK && i < s->n_ops; i++) {
        if (i == step + zn_gpu_joined_ops(&s->ops[step])) step = i;
        if (p->weights.pending.count == 0) s->first_streaming_op = step;
        st = place_operands(p, &s->ops[i], step, lives, err);
    }
    s->end_slab = p->weights.count;
    s->streams = p->weights.pending.count > 0;
    if (st == ZN_OK) st = zn_gpu_weights_end_segment(&p->weights, p->device, err);
    if (st == ZN_OK) st = place_activations(p, s, carried, lives, err);
    if (st == ZN_OK) describe_segment(graph, s);
    free(lives);
    return st;
}

/* Lives are counted in the graph's nodes. Fusion moves work about, so a life takes in whole
 * segments. */
static void extend_lives(const zn_graph *graph, const zn_segment *segment, zn_arena_item *lives) {
    uint32_t first = UINT32_MAX, last = 0;
    for (uint32_t i = 0; i < segment->n_nodes; i++) {
        first = (uint32_t)zn_min(first, segment->nodes[i]);
        last = (uint32_t)zn_max(last, segment->nodes[i]);
    }
    for (uint32_t n = 0; n < segment->n_nodes; n++) {
        const zn_node *node = graph->nodes[segment->nodes[n]];
        for (uint32_t i = 0; i < node->n_inputs + node->n_outputs; i++) {
            uint32_t v = i < node->n_inputs ? node->inputs[i] : node->outputs[i - node->n_inputs];
            if (v == ZN_NONE) continue;
            lives[v].first_step = (uint32_t)zn_min(lives[v].first_step, first);
            lives[v].last_step = (uint32_t)zn_max(lives[v].last_step, last);
        }
    }
}

/* Passing values share memory; the others live for ever. */
static zn_status place_carried(zn_program *p, const zn_program_desc *desc, const bool *carried,
                               zn_error *err) {
    const zn_graph *graph = p->graph;
    zn_arena_item *lives = calloc(graph->n_values + 1, sizeof *lives);
    if (!lives) return zn_module_out_of_memory(err);
    for (uint32_t v = 0; v < graph->n_values; v++) {
        bool passing = zn_value_has(graph->values[v], ZN_VALUE_PASSING);
        if (carried[v])
            lives[v] = (zn_arena_item){.bytes = zn_gpu_activation_bytes(graph->values[v]),
                                       .first_step = passing ? graph->n_nodes : 0,
                                       .last_step = passing ? 0 : graph->n_nodes};
    }
    for (uint32_t i = 0; i < desc->n_segments; i++) extend_lives(graph, desc->segments[i], lives);
    uint64_t bytes = 0;
    zn_status st = zn_arena_plan(lives, graph->n_values, ZN_GPU_ALIGNMENT, &bytes, err);
    uint64_t start = zn_gpu_reserve(&p->scratch_bytes, bytes);
    for (zn_gpu_segment *s = p->segments; s < p->segments + p->n_segments; s++)
        for (uint32_t v = 0; s->offsets && v < graph->n_values; v++)
            if (carried[v] && !s->offsets[v]) s->offsets[v] = start + lives[v].offset;
    free(lives);
    return st;
}

zn_status zn_gpu_lay_out(zn_program *p, const zn_program_desc *desc, zn_error *err) {
    const zn_graph *graph = p->graph = desc->graph;
    p->segments = calloc(desc->n_segments + 1, sizeof *p->segments);
    p->page_counts = calloc(graph->n_groups + 1, sizeof *p->page_counts);
    p->states = calloc(graph->n_values + 1, sizeof *p->states);
    bool *carried = calloc(graph->n_values + 1, sizeof *carried);
    zn_status st = p->segments && p->page_counts && p->states && carried
                       ? zn_find_carried(desc, carried, err)
                       : zn_module_out_of_memory(err);
    /* NOLINTNEXTLINE(bugprone-sizeof-expression) */
    bool has_cache = ZN_HAS(zn_program_desc, desc, expert_cache);
    const zn_expert_cache_desc *cache = has_cache ? desc->expert_cache : NULL;

    while (st == ZN_OK && p->n_segments < desc->n_segments) {
        zn_gpu_segment *s = &p->segments[p->n_segments];
        s->desc = desc->segments[p->n_segments++];
        st = lay_out_segment(p, cache, s, carried, err);
    }
    if (st == ZN_OK) st = place_carried(p, desc, carried, err);
    if (st == ZN_OK) st = zn_gpu_lay_out_cache(p, err);
    if (st == ZN_OK) {
        p->counters_offset = zn_gpu_reserve(&p->scratch_bytes, ZN_GPU_COUNTERS * sizeof(uint32_t));
        p->workspace_offset = p->scratch_bytes;
    }
    free(carried);
    return st;
}
