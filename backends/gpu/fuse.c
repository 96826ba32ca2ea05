/* fuse.c: operator fusion (kernel fusion). It finds each value's uses, and fuses the nodes one by
 * one. */
#include <stdlib.h>

#include "device.h"
#include "fuser.h"

static void find_uses(fuser *f, const bool *carried) {
    for (uint32_t v = 0; v < f->graph->n_values; v++)
        f->uses[v] = (use){.producer = ZN_NONE, .escapes = carried[v]};
    for (uint32_t i = 0; i < f->segment->n_outputs; i++)
        f->uses[f->segment->outputs[i]].escapes = true;
    for (uint32_t place = 0; place < f->segment->n_nodes; place++) {
        const zn_node *node = node_at(f, place);
        for (uint32_t i = 0; i < node->n_inputs; i++) {
            if (node->inputs[i] == ZN_NONE) continue;
            f->uses[node->inputs[i]].last_reader = place;
            f->uses[node->inputs[i]].n_readers++;
        }
        for (uint32_t i = 0; i < node->n_outputs; i++) {
            use *u = &f->uses[node->outputs[i]];
            u->producer = place;
            u->loops = u->n_readers > 0;
        }
    }
}

/* Returns the place of the GLU that alone reads the value, as its `up` with a gate for each column,
 * or ZN_NONE. */
static uint32_t find_gate(const fuser *f, uint32_t value) {
    uint32_t place = only_reader(f, value, ZN_OP_GLU);
    if (place == ZN_NONE || node_at(f, place)->inputs[1] != value) return ZN_NONE;
    return zn_node_attr(node_at(f, place), ZN_ATTR_HEAD_DIM, 1) == 1 ? place : ZN_NONE;
}

/* An op with state stays in its place, so it takes in a GLU only if the gate is ready by then. */
static const zn_node *take_ready_gate(fuser *f, uint32_t place) {
    uint32_t glu = find_gate(f, node_at(f, place)->outputs[0]);
    if (glu == ZN_NONE) return NULL;
    uint32_t producer = f->uses[node_at(f, glu)->inputs[0]].producer;
    if (producer != ZN_NONE && producer > place) return NULL;
    f->taken[glu] = true;
    return node_at(f, glu);
}

/* It takes in a plain ADD likewise. */
static const zn_node *take_ready_sum(fuser *f, uint32_t place) {
    uint32_t result = node_at(f, place)->outputs[0], add = only_reader(f, result, ZN_OP_ADD);
    if (add == ZN_NONE || zn_node_attr(node_at(f, add), ZN_ATTR_SCALE, 1) != 1) return NULL;
    const zn_node *node = node_at(f, add);
    uint32_t producer = f->uses[node->inputs[node->inputs[0] == result]].producer;
    if (producer != ZN_NONE && producer > place) return NULL;
    f->taken[add] = true;
    return node;
}

/* A NORM or a MOE_COMBINE can finish with the ADD that reads it, or the GLU whose `up` it is. The
 * op then runs in that node's place, since the other operand may come later. */
static void fuse_node(fuser *f, uint32_t place) {
    const zn_node *node = node_at(f, place);
    zn_gpu_op op = {.kind = ZN_GPU_OP_NODE,
                    .dim = value_of(f, zn_gpu_row_value(f->graph, node))->dim,
                    .node = node};
    if (node->op == ZN_OP_CAUSAL_CONV || node->op == ZN_OP_SELECTIVE_SCAN)
        op.tail = take_ready_gate(f, place);
    if (node->op == ZN_OP_CAUSAL_CONV && !op.tail) op.tail = take_ready_sum(f, place);
    if (available(f, place, ZN_OP_NORM) || available(f, place, ZN_OP_MOE_COMBINE)) {
        uint32_t result = node->outputs[0], tail = find_gate(f, result);
        if (tail == ZN_NONE) tail = only_reader(f, result, ZN_OP_ADD);
        if (tail != ZN_NONE) {
            f->taken[tail] = true;
            op.tail = node_at(f, tail);
            place = tail;
        }
    }
    f->ops[place] = op;
}

static void fuse_rotation(fuser *f, uint32_t place) {
    const zn_node *node = node_at(f, place);
    uint32_t width =
        node->op == ZN_OP_ROTATE ? head_dim_of(f, node) : value_of(f, node->inputs[0])->columns;
    uint32_t norm = find_norm(f, node->inputs[0], width);
    if (norm == ZN_NONE || zn_node_input(node_at(f, norm), 1) == ZN_NONE) return;
    f->taken[norm] = f->taken[place] = true;
    f->ops[place] = (zn_gpu_op){.kind = ZN_GPU_OP_NODE,
                                .dim = value_of(f, node->inputs[0])->dim,
                                .lead = node_at(f, norm),
                                .node = node};
}

static uint32_t fuse_nodes(fuser *f) {
    uint32_t n = f->segment->n_nodes, n_ops = 0;
    for (uint32_t place = 0; place < n; place++) f->ops[place] = (zn_gpu_op){0};
    for (uint32_t place = 0; place < n; place++) {
        if (f->taken[place]) continue;
        uint32_t op = node_at(f, place)->op;
        if (op == ZN_OP_MATMUL || op == ZN_OP_MOE_MATMUL) zn_gpu_fuse_projection(f, place);
        if (op == ZN_OP_ATTENTION) zn_gpu_fuse_heads(f, place);
    }
    for (uint32_t place = 0; place < n; place++)
        if (!f->taken[place] && node_at(f, place)->op == ZN_OP_KV_WRITE)
            zn_gpu_fuse_heads(f, place);
    for (uint32_t place = 0; place < n; place++) {
        uint32_t op = node_at(f, place)->op;
        if (!f->taken[place] && (op == ZN_OP_ROTATE || op == ZN_OP_HADAMARD))
            fuse_rotation(f, place);
    }
    for (uint32_t place = 0; place < n; place++) {
        const zn_node *node = node_at(f, place);
        if (!f->taken[place] && node->op == ZN_OP_ROPE) zn_gpu_fuse_heads(f, place);
        if (!f->taken[place]) fuse_node(f, place);
        if (f->ops[place].kind) f->ops[n_ops++] = f->ops[place];
    }
    return n_ops;
}

zn_status zn_gpu_fuse(const zn_device *device, const zn_graph *graph, const zn_segment *segment,
                      const bool *carried, zn_gpu_op *ops, uint32_t *n_ops, zn_error *err) {
    fuser f = {.graph = graph,
               .segment = segment,
               .geometry = device->driver->geometry,
               .target = device->target,
               .fuse = device->target->tuning.fuse,
               .ops = ops};
    f.uses = calloc(graph->n_values + 1, sizeof *f.uses);
    f.taken = calloc(segment->n_nodes + 1, sizeof *f.taken);
    zn_status st = f.uses && f.taken ? ZN_OK : zn_module_out_of_memory(err);
    if (st == ZN_OK) {
        find_uses(&f, carried);
        *n_ops = fuse_nodes(&f);
        zn_gpu_join_mixtures(&f, *n_ops);
    }
    free(f.uses);
    free(f.taken);
    return st;
}
