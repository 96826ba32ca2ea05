#include "fuse.h"

#include <stdlib.h>

/* How the segment uses a value. Nodes are counted by their place in the segment. */
typedef struct use {
    uint32_t producer, last_reader, n_readers;
    bool escapes; /* is read outside this run of the segment */
    bool loops;   /* is read before it is produced, so neither node may move */
} use;

typedef struct fuser {
    const zn_graph *graph;
    const zn_segment *segment;
    bool fuse;
    use *uses;
    bool *taken;
    zn_gpu_op *ops; /* by the place where each will run */
} fuser;

static const zn_gpu_norm no_norm = {.weight = ZN_NONE};

static const zn_node *node_at(const fuser *f, uint32_t place) {
    return f->graph->nodes[f->segment->nodes[place]];
}

static const zn_value_desc *value_of(const fuser *f, uint32_t value) {
    return f->graph->values[value];
}

uint32_t zn_gpu_row_value(const zn_graph *graph, const zn_node *node) {
    bool stores = graph->values[node->outputs[0]]->kind == ZN_VALUE_STATE;
    return stores ? node->inputs[0] : node->outputs[0];
}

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

/* Whether the node is of that op, and may still become part of another. */
static bool available(const fuser *f, uint32_t place, uint32_t op) {
    if (!f->fuse || place == ZN_NONE || f->taken[place]) return false;
    const zn_node *node = node_at(f, place);
    for (uint32_t i = 0; i < node->n_inputs; i++)
        if (node->inputs[i] != ZN_NONE && f->uses[node->inputs[i]].loops) return false;
    return node->op == op && !f->uses[node->outputs[0]].loops;
}

/* The place of the op that makes a value which only `n_readers` operands read, or ZN_NONE. */
static uint32_t private_producer(const fuser *f, uint32_t value, uint32_t op, uint32_t n_readers) {
    const use *u = &f->uses[value];
    bool fits = !u->escapes && u->n_readers == n_readers && available(f, u->producer, op);
    return fits ? u->producer : ZN_NONE;
}

static uint32_t only_reader(const fuser *f, uint32_t value, uint32_t op) {
    const use *u = &f->uses[value];
    bool fits = !u->escapes && u->n_readers == 1 && available(f, u->last_reader, op);
    return fits ? u->last_reader : ZN_NONE;
}

static uint32_t head_dim_of(const fuser *f, const zn_node *node) {
    return (uint32_t)zn_node_attr(node, ZN_ATTR_HEAD_DIM, value_of(f, node->inputs[0])->columns);
}

/* The place of a private NORM over runs of `width`, or ZN_NONE. */
static uint32_t find_norm(const fuser *f, uint32_t value, uint32_t n_readers, uint32_t width) {
    uint32_t place = private_producer(f, value, ZN_OP_NORM, n_readers);
    return place != ZN_NONE && head_dim_of(f, node_at(f, place)) == width ? place : ZN_NONE;
}

static float epsilon_at(const fuser *f, uint32_t place) {
    return (float)zn_node_attr(node_at(f, place), ZN_ATTR_EPSILON, 1e-6);
}

/* Takes the NORM, if there is one, and moves *value back to its input. */
static zn_gpu_norm take_norm(fuser *f, uint32_t place, uint32_t *value) {
    if (place == ZN_NONE) return no_norm;
    const zn_node *node = node_at(f, place);
    f->taken[place] = true;
    *value = node->inputs[0];
    return (zn_gpu_norm){true, zn_node_input(node, 1), epsilon_at(f, place)};
}

/* ---- Projections ---- */

static void take_part(fuser *f, uint32_t place, zn_gpu_projection *p) {
    const zn_node *node = node_at(f, place);
    f->taken[place] = true;
    p->parts[p->n_parts].weight = node->inputs[1];
    p->parts[p->n_parts].bias = zn_node_input(node, 2);
    p->parts[p->n_parts++].out = node->outputs[0];
}

/* Gate and up become one matrix, so they need one type. */
static bool take_glu(fuser *f, uint32_t place, zn_gpu_projection *p) {
    uint32_t glu = only_reader(f, node_at(f, place)->outputs[0], ZN_OP_GLU);
    if (glu == ZN_NONE) return false;
    uint32_t gate = private_producer(f, node_at(f, glu)->inputs[0], ZN_OP_MATMUL, 1);
    uint32_t up = private_producer(f, node_at(f, glu)->inputs[1], ZN_OP_MATMUL, 1);
    if (gate == ZN_NONE || up == ZN_NONE) return false;
    const zn_node *a = node_at(f, gate), *b = node_at(f, up);
    if (a->inputs[0] != b->inputs[0] ||
        value_of(f, a->inputs[1])->type != value_of(f, b->inputs[1])->type)
        return false;
    take_part(f, gate, p);
    f->taken[up] = f->taken[glu] = true;
    p->up_weight = b->inputs[1];
    p->up_bias = zn_node_input(b, 2);
    p->parts[0].out = node_at(f, glu)->outputs[0];
    return true;
}

/* Moves *place to the ADD's, since its other operand may come later than the MATMUL. */
static bool take_residual(fuser *f, uint32_t *place, zn_gpu_projection *p) {
    uint32_t product = node_at(f, *place)->outputs[0], add = only_reader(f, product, ZN_OP_ADD);
    if (add == ZN_NONE) return false;
    const zn_node *node = node_at(f, add);
    take_part(f, *place, p);
    f->taken[add] = true;
    p->residual = node->inputs[node->inputs[0] == product];
    p->parts[0].out = node->outputs[0];
    *place = add;
    return true;
}

static void fuse_projection(fuser *f, uint32_t place) {
    zn_gpu_projection p = {.x = node_at(f, place)->inputs[0],
                           .norm = no_norm,
                           .up_weight = ZN_NONE,
                           .up_bias = ZN_NONE,
                           .residual = ZN_NONE};
    uint32_t dim = value_of(f, p.x)->dim;
    if (!available(f, place, ZN_OP_MATMUL)) {
        take_part(f, place, &p);
    } else {
        if (!take_glu(f, place, &p) && !take_residual(f, &place, &p)) {
            for (uint32_t i = place; i <= f->uses[p.x].last_reader; i++)
                if (p.n_parts < ZN_GPU_MAX_PARTS && available(f, i, ZN_OP_MATMUL) &&
                    node_at(f, i)->inputs[0] == p.x)
                    take_part(f, i, &p);
        }
        uint32_t n_readers = p.n_parts + (p.up_weight != ZN_NONE);
        p.norm = take_norm(f, find_norm(f, p.x, n_readers, value_of(f, p.x)->columns), &p.x);
    }
    f->ops[place] = (zn_gpu_op){.kind = ZN_GPU_OP_PROJECTION, .dim = dim, .projection = p};
}

/* ---- Attention ---- */

static void take_write(fuser *f, uint32_t place, zn_gpu_attention *a) {
    const zn_node *node = node_at(f, place);
    f->taken[place] = true;
    a->k = node->inputs[0];
    a->v = node->inputs[1];
    a->slots = node->inputs[2];
    a->k_cache = node->outputs[0];
    a->v_cache = node->outputs[1];
    a->head_dim = value_of(f, a->k_cache)->columns;
}

/* Returns the ROPE's input. */
static uint32_t take_rope(fuser *f, uint32_t place, zn_gpu_attention *a) {
    const zn_node *node = node_at(f, place);
    f->taken[place] = true;
    a->head_dim = head_dim_of(f, node);
    a->positions = node->inputs[1];
    a->frequencies = node->inputs[2];
    a->pairing = (uint32_t)zn_node_attr(node, ZN_ATTR_PAIRING, ZN_PAIR_HALVES);
    a->magnitude = (float)zn_node_attr(node, ZN_ATTR_SCALE, 1);
    return node->inputs[0];
}

static bool touches(const zn_node *node, uint32_t value) {
    for (uint32_t i = 0; i < node->n_inputs + node->n_outputs; i++)
        if ((i < node->n_inputs ? node->inputs[i] : node->outputs[i - node->n_inputs]) == value)
            return true;
    return false;
}

/* The KV_WRITE of these rows, if nothing else uses the caches between it and the ATTENTION. */
static uint32_t find_write(const fuser *f, uint32_t place, const zn_gpu_attention *a) {
    while (place-- > 0) {
        const zn_node *node = node_at(f, place);
        if (!touches(node, a->k_cache) && !touches(node, a->v_cache)) continue;
        bool fits = available(f, place, ZN_OP_KV_WRITE) && node->outputs[0] == a->k_cache &&
                    node->outputs[1] == a->v_cache &&
                    value_of(f, node->inputs[0])->dim == value_of(f, a->q)->dim;
        return fits ? place : ZN_NONE;
    }
    return ZN_NONE;
}

static bool same_attr(const zn_node *a, const zn_node *b, uint32_t key, double fallback) {
    return zn_node_attr(a, key, fallback) == zn_node_attr(b, key, fallback);
}

/* The kernels apply one rotation and one epsilon to both q and k. */
static void take_head_transforms(fuser *f, zn_gpu_attention *a) {
    uint32_t q = private_producer(f, a->q, ZN_OP_ROPE, 1),
             k = private_producer(f, a->k, ZN_OP_ROPE, 1);
    if (q == ZN_NONE || k == ZN_NONE) return;
    const zn_node *x = node_at(f, q), *y = node_at(f, k);
    if (x->inputs[1] != a->positions || y->inputs[1] != a->positions ||
        x->inputs[2] != y->inputs[2] || head_dim_of(f, x) != a->head_dim ||
        head_dim_of(f, y) != a->head_dim || !same_attr(x, y, ZN_ATTR_PAIRING, ZN_PAIR_HALVES) ||
        !same_attr(x, y, ZN_ATTR_SCALE, 1))
        return;
    a->q = take_rope(f, q, a);
    a->k = take_rope(f, k, a);

    q = find_norm(f, a->q, 1, a->head_dim);
    k = find_norm(f, a->k, 1, a->head_dim);
    if (q != ZN_NONE && k != ZN_NONE && epsilon_at(f, q) != epsilon_at(f, k)) k = ZN_NONE;
    a->q_norm = take_norm(f, q, &a->q);
    a->k_norm = take_norm(f, k, &a->k);
}

static void take_attention(fuser *f, uint32_t place, zn_gpu_attention *a) {
    const zn_node *node = node_at(f, place);
    a->q = node->inputs[0];
    a->k_cache = node->inputs[1];
    a->v_cache = node->inputs[2];
    a->positions = node->inputs[3];
    a->spans = node->inputs[4];
    a->pages = node->inputs[5];
    a->head_dim = value_of(f, a->k_cache)->columns;
    a->scale = (float)zn_node_attr(node, ZN_ATTR_SCALE, 1);
    uint32_t write = find_write(f, place, a);
    if (write == ZN_NONE) return;
    take_write(f, write, a);
    take_head_transforms(f, a);
}

static void fuse_heads(fuser *f, uint32_t place) {
    const zn_node *node = node_at(f, place);
    zn_gpu_attention a = {.q = ZN_NONE,
                          .k = ZN_NONE,
                          .v = ZN_NONE,
                          .q_norm = no_norm,
                          .k_norm = no_norm,
                          .frequencies = ZN_NONE,
                          .positions = ZN_NONE,
                          .slots = ZN_NONE,
                          .k_cache = ZN_NONE,
                          .v_cache = ZN_NONE,
                          .spans = ZN_NONE,
                          .pages = ZN_NONE,
                          .out = node->op == ZN_OP_KV_WRITE ? ZN_NONE : node->outputs[0]};
    if (node->op == ZN_OP_ATTENTION) take_attention(f, place, &a);
    if (node->op == ZN_OP_KV_WRITE) take_write(f, place, &a);
    if (node->op == ZN_OP_ROPE) a.q = take_rope(f, place, &a);
    f->taken[place] = true;
    f->ops[place] = (zn_gpu_op){
        .kind = ZN_GPU_OP_ATTENTION, .dim = value_of(f, node->inputs[0])->dim, .attention = a};
}

/* ---- Segments ---- */

static uint32_t fuse_nodes(fuser *f) {
    uint32_t n = f->segment->n_nodes, n_ops = 0;
    for (uint32_t place = 0; place < n; place++) f->ops[place] = (zn_gpu_op){0};
    for (uint32_t place = 0; place < n; place++) {
        if (f->taken[place]) continue;
        if (node_at(f, place)->op == ZN_OP_MATMUL) fuse_projection(f, place);
        if (node_at(f, place)->op == ZN_OP_ATTENTION) fuse_heads(f, place);
    }
    for (uint32_t place = 0; place < n; place++) {
        const zn_node *node = node_at(f, place);
        if (!f->taken[place] && (node->op == ZN_OP_ROPE || node->op == ZN_OP_KV_WRITE))
            fuse_heads(f, place);
        if (!f->taken[place]) {
            uint32_t dim = value_of(f, zn_gpu_row_value(f->graph, node))->dim;
            f->ops[place] = (zn_gpu_op){.kind = ZN_GPU_OP_NODE, .dim = dim, .node = node};
        }
        if (f->ops[place].kind) f->ops[n_ops++] = f->ops[place];
    }
    return n_ops;
}

zn_status zn_gpu_fuse(const zn_graph *graph, const zn_segment *segment, const bool *carried,
                      bool fuse, zn_gpu_op *ops, uint32_t *n_ops, zn_error *err) {
    fuser f = {.graph = graph, .segment = segment, .fuse = fuse, .ops = ops};
    f.uses = calloc(graph->n_values + 1, sizeof *f.uses);
    f.taken = calloc(segment->n_nodes + 1, sizeof *f.taken);
    zn_status st = f.uses && f.taken ? ZN_OK : zn_module_out_of_memory(err);
    if (st == ZN_OK) {
        find_uses(&f, carried);
        *n_ops = fuse_nodes(&f);
    }
    free(f.uses);
    free(f.taken);
    return st;
}

static uint32_t append(uint32_t *operands, uint32_t n, const uint32_t *values, size_t n_values) {
    for (size_t i = 0; i < n_values; i++)
        if (values[i] != ZN_NONE) operands[n++] = values[i];
    return n;
}

uint32_t zn_gpu_op_operands(const zn_gpu_op *op, uint32_t operands[ZN_GPU_MAX_OPERANDS]) {
    if (op->kind == ZN_GPU_OP_NODE) {
        uint32_t skip = op->node->op == ZN_OP_EMBED;
        uint32_t n = append(operands, 0, op->node->inputs + skip, op->node->n_inputs - skip);
        return append(operands, n, op->node->outputs, op->node->n_outputs);
    }
    if (op->kind == ZN_GPU_OP_PROJECTION) {
        const zn_gpu_projection *p = &op->projection;
        uint32_t n =
            append(operands, 0, (uint32_t[]){p->x, p->norm.weight, p->up_bias, p->residual}, 4);
        for (uint32_t i = 0; i < p->n_parts; i++)
            n = append(operands, n, (uint32_t[]){p->parts[i].bias, p->parts[i].out}, 2);
        return n;
    }
    const zn_gpu_attention *a = &op->attention;
    const uint32_t all[] = {
        a->q,           a->k,         a->v,     a->q_norm.weight, a->k_norm.weight,
        a->frequencies, a->positions, a->slots, a->k_cache,       a->v_cache,
        a->spans,       a->pages,     a->out};
    return append(operands, 0, all, sizeof all / sizeof all[0]);
}

bool zn_gpu_op_writes(const zn_gpu_op *op, uint32_t value) {
    if (op->kind == ZN_GPU_OP_NODE) return value == op->node->outputs[0];
    if (op->kind == ZN_GPU_OP_ATTENTION) {
        const zn_gpu_attention *a = &op->attention;
        return value == a->out || (a->k != ZN_NONE && (value == a->k_cache || value == a->v_cache));
    }
    for (uint32_t i = 0; i < op->projection.n_parts; i++)
        if (value == op->projection.parts[i].out) return true;
    return false;
}
