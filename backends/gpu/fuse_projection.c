/* fuse_projection.c: fuses matmuls (QKV, gate and up) with the RMSNorm before them, and the GLU
 * (SwiGLU, GeGLU) or the residual add after. */
#include "fuser.h"

static bool is_precise(const zn_node *node) {
    return zn_node_attr(node, ZN_ATTR_PRECISE, 0) != 0;
}

static uint32_t bias_of(const zn_node *node) {
    return zn_node_input(node, node->op == ZN_OP_MOE_MATMUL ? 3 : 2);
}

static uint32_t scale_of(const zn_node *node) {
    return zn_node_input(node, node->op == ZN_OP_MOE_MATMUL ? 4 : 3);
}

static void take_part(fuser *f, uint32_t place, zn_gpu_projection *p) {
    const zn_node *node = node_at(f, place);
    f->taken[place] = true;
    p->parts[p->n_parts].weight = node->inputs[1];
    p->parts[p->n_parts].bias = bias_of(node);
    p->parts[p->n_parts].scale = scale_of(node);
    p->parts[p->n_parts++].out = node->outputs[0];
}

/* Gate and up become one matrix, so they need one type. */
static bool take_glu(fuser *f, uint32_t place, zn_gpu_projection *p) {
    uint32_t op = node_at(f, place)->op;
    uint32_t glu = only_reader(f, node_at(f, place)->outputs[0], ZN_OP_GLU);
    if (glu == ZN_NONE) return false;
    uint32_t gate = private_producer(f, node_at(f, glu)->inputs[0], op);
    uint32_t up = private_producer(f, node_at(f, glu)->inputs[1], op);
    if (gate == ZN_NONE || up == ZN_NONE) return false;
    const zn_node *a = node_at(f, gate), *b = node_at(f, up);
    if (a->inputs[0] != b->inputs[0] || is_precise(a) || is_precise(b) ||
        (op == ZN_OP_MOE_MATMUL && a->inputs[2] != b->inputs[2]) ||
        value_of(f, a->inputs[1])->rows != value_of(f, b->inputs[1])->rows ||
        value_of(f, a->inputs[1])->columns != value_of(f, b->inputs[1])->columns ||
        value_of(f, a->inputs[1])->type != value_of(f, b->inputs[1])->type)
        return false;
    take_part(f, gate, p);
    f->taken[up] = f->taken[glu] = true;
    p->up_weight = b->inputs[1];
    p->up_bias = bias_of(b);
    p->up_scale = scale_of(b);
    p->glu = node_at(f, glu);
    p->parts[0].out = node_at(f, glu)->outputs[0];
    return true;
}

static bool take_squared_relu(fuser *f, uint32_t place, zn_gpu_projection *p) {
    uint32_t reader = only_reader(f, node_at(f, place)->outputs[0], ZN_OP_ACTIVATE);
    if (reader == ZN_NONE || zn_node_attr(node_at(f, reader), ZN_ATTR_ACTIVATION,
                                          ZN_ACT_GELU_ERF) != ZN_ACT_RELU_SQUARED)
        return false;
    take_part(f, place, p);
    f->taken[reader] = p->squares = true;
    p->parts[0].out = node_at(f, reader)->outputs[0];
    return true;
}

/* Moves *place to the ADD's, since its other operand may come later than the MATMUL. */
static bool take_residual(fuser *f, uint32_t *place, zn_gpu_projection *p) {
    uint32_t result = node_at(f, *place)->outputs[0], add = only_reader(f, result, ZN_OP_ADD);
    if (add == ZN_NONE || zn_node_attr(node_at(f, add), ZN_ATTR_SCALE, 1) != 1) return false;
    const zn_node *node = node_at(f, add);
    take_part(f, *place, p);
    f->taken[add] = true;
    p->residual = node->inputs[node->inputs[0] == result];
    p->parts[0].out = node->outputs[0];
    *place = add;
    return true;
}

static void take_siblings(fuser *f, uint32_t place, zn_gpu_projection *p) {
    for (uint32_t i = place; i <= f->uses[p->x].last_reader; i++)
        if (p->n_parts < ZN_GPU_MAX_PARTS && available(f, i, ZN_OP_MATMUL) &&
            node_at(f, i)->inputs[0] == p->x && !is_precise(node_at(f, i)))
            take_part(f, i, p);
}

static void take_precise_row(fuser *f, uint32_t place, zn_gpu_projection *p) {
    for (uint32_t i = place; p->n_parts == 1 && i <= f->uses[p->x].last_reader; i++) {
        const zn_node *node = node_at(f, i);
        if (available(f, i, ZN_OP_MATMUL) && node->inputs[0] == p->x && is_precise(node) &&
            value_of(f, node->inputs[1])->rows == 1 && bias_of(node) == ZN_NONE &&
            scale_of(node) == ZN_NONE)
            take_part(f, i, p);
    }
}

static bool multiplies_whole_rows(const fuser *f, const zn_node *node, uint32_t value) {
    return (node->op == ZN_OP_MATMUL || node->op == ZN_OP_MOE_MATMUL) && node->inputs[0] == value &&
           value_of(f, node->inputs[1])->columns == value_of(f, value)->columns;
}

/* Returns the place of a NORM that only matmuls read, or ZN_NONE. Each of their launches repeats
 * it, which costs less than a launch of its own. */
static uint32_t find_input_norm(const fuser *f, uint32_t value) {
    const use *u = &f->uses[value];
    if (u->escapes || u->producer == ZN_NONE || !movable(f, u->producer)) return ZN_NONE;
    const zn_node *norm = node_at(f, u->producer);
    if (norm->op != ZN_OP_NORM || head_dim_of(f, norm) != value_of(f, value)->columns)
        return ZN_NONE;
    uint32_t n_matmuls = 0;
    for (uint32_t i = u->producer + 1; i <= u->last_reader; i++)
        n_matmuls += multiplies_whole_rows(f, node_at(f, i), value) && movable(f, i);
    return n_matmuls == u->n_readers ? u->producer : ZN_NONE;
}

/* Takes the GLU that makes a matmul's input, where that saves a launch. Every block of a matvec
 * repeats it, so the input must be short. */
static void take_gating(fuser *f, zn_gpu_projection *p) {
    enum { MOST_COLUMNS = 8192 };
    uint32_t place = private_producer(f, p->x, ZN_OP_GLU);
    if (place == ZN_NONE || value_of(f, p->x)->columns > MOST_COLUMNS) return;
    const zn_node *glu = node_at(f, place);
    uint32_t activation = (uint32_t)zn_node_attr(glu, ZN_ATTR_ACTIVATION, ZN_ACT_SILU);
    if (activation == ZN_ACT_SITU || zn_node_attr(glu, ZN_ATTR_HEAD_DIM, 1) != 1) return;
    uint32_t up = glu->inputs[1], producer = f->uses[up].producer, norm = ZN_NONE, head_dim = 0;
    uint32_t op = producer == ZN_NONE ? ZN_OP_GLU : node_at(f, producer)->op;
    if (op == ZN_OP_CAUSAL_CONV || op == ZN_OP_SELECTIVE_SCAN || op == ZN_OP_MOE_COMBINE) return;
    if (op == ZN_OP_NORM) {
        head_dim = head_dim_of(f, node_at(f, producer));
        norm = find_norm(f, up, head_dim);
        if (norm == ZN_NONE || zn_node_input(node_at(f, norm), 1) == ZN_NONE) return;
    }
    if (!f->geometry->gates_input(f->target, value_of(f, p->parts[0].weight)->type, head_dim))
        return;
    f->taken[place] = true;
    p->x = up;
    p->gating = (zn_gpu_gating){glu->inputs[0], activation, head_dim, take_norm(f, norm, &p->x)};
}

void zn_gpu_fuse_projection(fuser *f, uint32_t place) {
    const zn_node *node = node_at(f, place);
    zn_gpu_projection p = {.x = node->inputs[0],
                           .gating = {.gates = ZN_NONE, .norm = no_norm},
                           .up_weight = ZN_NONE,
                           .up_bias = ZN_NONE,
                           .up_scale = ZN_NONE,
                           .residual = ZN_NONE,
                           .precise = is_precise(node),
                           .ids = ZN_NONE};
    if (node->op == ZN_OP_MOE_MATMUL) {
        p.ids = node->inputs[2];
        uint32_t rows = value_of(f, node->outputs[0])->columns / value_of(f, p.ids)->columns;
        p.experts = value_of(f, node->inputs[1])->rows / rows;
    }
    bool joins = movable(f, place) && !p.precise;
    if (!(joins && (take_glu(f, place, &p) || take_squared_relu(f, place, &p)))) {
        if (!joins || p.experts)
            take_part(f, place, &p);
        else if (!take_residual(f, &place, &p))
            take_siblings(f, place, &p);
    }
    if (p.precise && movable(f, place)) take_precise_row(f, place, &p);
    uint32_t dim = value_of(f, p.x)->dim;
    p.norm = take_norm(f, find_input_norm(f, p.x), &p.x);
    if (f->geometry->gates_input && joins && !p.experts && !p.norm.present) take_gating(f, &p);
    f->ops[place] = (zn_gpu_op){.kind = ZN_GPU_OP_PROJECTION, .dim = dim, .projection = p};
}
