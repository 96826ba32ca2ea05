/* lower_mixture.c: launches a mixture of experts (MoE) for a few tokens as two matvecs. The first
 * routes, and takes gate and up. The second takes down, the weighted sum and the residual. Both
 * take in the shared expert. */
#include <assert.h>

#include "lower.h"

enum { ROUTED, SHARED, SIDES };

/* A matrix is absent if it has no op. */
typedef struct matrix {
    const zn_gpu_projection *op;
    const zn_gpu_slab *slab;
    uint32_t type, rows, columns, units, tiles; /* of one expert */
} matrix;

typedef struct half {
    matrix sides[SIDES];
    uint32_t units, blocks;
    zn_gpu_spec spec;
} half;

static matrix matrix_of(const zn_gpu_lowering *l, const zn_gpu_op *op) {
    zn_gpu_copy copy = zn_gpu_part_copy(&op->projection, 0);
    const zn_value_desc *w = zn_gpu_value(l, copy.value);
    uint32_t rows = zn_gpu_copy_rows(l->program->graph, copy);
    return (matrix){.op = &op->projection,
                    .slab = zn_gpu_weights_find(&l->program->weights, copy),
                    .type = w->type,
                    .rows = rows,
                    .columns = w->columns,
                    .units = (uint32_t)zn_ceil_div(w->columns, ZN_GPU_UNIT_COLUMNS),
                    .tiles = (uint32_t)zn_ceil_div(rows, ZN_GPU_TILE_ROWS)};
}

/* Returns false if the half does not fit the kernel, or has a matrix that is in slabs. */
static bool fit(const zn_gpu_lowering *l, half *h, uint32_t extra_bytes,
                const zn_gpu_spec *previous) {
    const zn_device *device = l->program->device;
    zn_gpu_matvec_problem asked = {.tokens = 1,
                                   .units = h->units,
                                   .phases = 1,
                                   .extra_bytes = extra_bytes,
                                   .block_types = true,
                                   .previous = previous};
    for (const matrix *m = h->sides; m < h->sides + SIDES && m->op; m++) {
        if (m->slab->rows != m->slab->whole_rows) return false;
        asked.footprint = (uint32_t)zn_max(asked.footprint, zn_gpu_unit_footprint(m->type));
        asked.types |= zn_type_bit(m->type);
        asked.block_types &= zn_type_size_of(m->type)->block_weights > 1;
    }
    h->blocks = device->driver->geometry->matvec(device->target, &asked, &h->spec);
    return h->blocks > 0;
}

static zn_gpu_launch *emit(zn_gpu_lowering *l, const zn_gpu_op *op, const half *h,
                           uint32_t choices) {
    static const struct {
        const char *type, *weights, *scale, *up_scale;
    } names[SIDES] = {{"TYPE_0", "weights_0", "scale_0", "up_scale_0"},
                      {"TYPE_1", "weights_1", "scale_1", "up_scale_1"}};
    zn_gpu_launch *launch = zn_gpu_emit(l, op, &h->spec);
    const zn_gpu_projection *routed = h->sides[ROUTED].op;
    assert(routed);
    uint64_t tokens = zn_gpu_rows(l, op->dim);
    bool scaled = false;
    for (uint32_t i = 0; i < SIDES; i++) {
        const matrix *m = &h->sides[i];
        zn_gpu_constant_add(launch, names[i].type, h->sides[m->op ? i : ROUTED].type);
        if (!m->op) continue;
        zn_gpu_address_argument(launch, names[i].weights,
                                zn_gpu_slab_address(&l->program->weights, m->slab));
        zn_gpu_value_argument(l, launch, names[i].scale, m->op->parts[0].scale);
        zn_gpu_value_argument(l, launch, names[i].up_scale, m->op->up_scale);
        scaled |= m->op->parts[0].scale != ZN_NONE || m->op->up_scale != ZN_NONE;
        launch->operations += 2 * tokens * (i == ROUTED ? choices : 1) * m->rows * m->columns;
    }
    zn_gpu_address_argument(launch, "grids", zn_gpu_grids_address(&l->program->weights));
    zn_gpu_value_argument(l, launch, "bias_0", routed->parts[0].bias);
    zn_gpu_value_argument(l, launch, "up_bias_0", routed->up_bias);
    zn_gpu_constant_add(launch, "BIAS",
                        routed->parts[0].bias != ZN_NONE || routed->up_bias != ZN_NONE);
    zn_gpu_constant_add(launch, "SCALED", scaled);
    zn_gpu_constant_add(launch, "ROWS_0", h->sides[ROUTED].rows);
    zn_gpu_constant_add(launch, "NORM", routed->norm.present);
    zn_gpu_constant_add(launch, "NORM_WEIGHT", routed->norm.weight != ZN_NONE);
    zn_gpu_constant_add(launch, "INPUT_GLU", 0);
    zn_gpu_constant_add(launch, "INPUT_HEAD", 0);
    zn_gpu_constant_add(launch, "TOKENS", 1);
    zn_gpu_grid(launch, zn_max(h->blocks, SIDES * tokens), 1, 1);
    return launch;
}

/* This is in proportion to the bytes of one expert. */
static uint64_t size_of(const matrix *m) {
    return m->op ? (uint64_t)m->tiles * m->units * zn_gpu_unit_footprint(m->type) : 0;
}

static void lower_up(zn_gpu_lowering *l, const zn_gpu_op *ops, const half *h, uint32_t choices) {
    const matrix *routed = &h->sides[ROUTED], *shared = &h->sides[SHARED];
    const zn_gpu_projection *p = routed->op;
    zn_gpu_launch *launch = emit(l, ops, h, choices);
    launch->more_ops = 1U << ZN_GPU_ROUTED_UP | (shared->op ? 1U << ZN_GPU_SHARED_UP : 0);
    zn_gpu_describe_route(l, launch, ops->node);
    uint64_t blocks = launch->grid[0] / zn_gpu_rows(l, ops->dim);
    uint64_t tiles = zn_ceil_div(choices * routed->tiles + shared->tiles, blocks);
    zn_gpu_constant_add(launch, "SPLIT",
                        zn_gpu_matvec_split(tiles, h->units, 1, 1, h->spec.threads / 32));
    zn_gpu_constant_add(launch, "COLUMNS", routed->columns);
    zn_gpu_constant_add(launch, "ROWS_1", shared->rows);
    zn_gpu_constant_add(
        launch, "SHARED_PART",
        (uint32_t)(256 * size_of(shared) / (choices * size_of(routed) + size_of(shared))));
    zn_gpu_constant_add(launch, "GLU", p->glu ? 1 + zn_gpu_describe_glu(launch, p->glu) : 0);
    zn_gpu_value_argument(l, launch, "x", p->x);
    zn_gpu_value_argument(l, launch, "norm_weight", p->norm.weight);
    zn_gpu_float_argument(launch, "epsilon", p->norm.epsilon);
    zn_gpu_value_argument(l, launch, "result_0", p->parts[0].out);
    zn_gpu_value_argument(l, launch, "result_1", shared->op ? shared->op->parts[0].out : ZN_NONE);
}

/* Returns the warps of the shared expert that leave the busiest warp the fewest units. */
static uint32_t share_warps(uint32_t warps, uint32_t routed_units, uint32_t shared_units) {
    uint32_t best = 0;
    uint64_t fewest = UINT64_MAX;
    for (uint32_t own = 1; shared_units > 0 && own < warps; own++) {
        uint64_t most =
            zn_max(zn_ceil_div(shared_units, own), zn_ceil_div(routed_units, warps - own));
        if (most < fewest) fewest = most, best = own;
    }
    return best;
}

static void lower_down(zn_gpu_lowering *l, const zn_gpu_op *ops, const half *h, uint32_t choices) {
    const matrix *routed = &h->sides[ROUTED], *shared = &h->sides[SHARED];
    const zn_gpu_op *sum = &ops[ops->mixture_ops - 1];
    uint32_t warps = h->spec.threads / 32;
    zn_gpu_launch *launch = emit(l, &ops[ZN_GPU_ROUTED_DOWN], h, choices);
    launch->more_ops = shared->op ? 1U << 2 | 1U << 3 : 1U << 1;
    zn_gpu_constant_add(launch, "SPLIT", warps);
    zn_gpu_constant_add(launch, "SHARED_WARPS",
                        share_warps(warps, choices * routed->units, shared->units));
    zn_gpu_constant_add(launch, "COLUMNS", h->units * ZN_GPU_UNIT_COLUMNS);
    zn_gpu_constant_add(launch, "COLUMNS_0", routed->columns);
    zn_gpu_constant_add(launch, "COLUMNS_1", shared->columns);
    zn_gpu_constant_add(launch, "CHOICES", choices);
    zn_gpu_constant_add(launch, "UNGATED", zn_node_input(sum->node, 3) == ZN_NONE);
    zn_gpu_value_argument(l, launch, "ids", ops->node->outputs[0]);
    zn_gpu_value_argument(l, launch, "shares", ops->node->outputs[1]);
    zn_gpu_value_argument(l, launch, "x_0", routed->op->x);
    zn_gpu_value_argument(l, launch, "x_1", shared->op ? shared->op->x : ZN_NONE);
    zn_gpu_value_argument(l, launch, "gate", zn_node_input(sum->node, 3));
    zn_gpu_describe_fused_tail(l, launch, sum);
}

bool zn_gpu_lower_mixture(zn_gpu_lowering *l, const zn_gpu_op *ops) {
    const zn_gpu_tuning *tuning = &l->program->device->target->tuning;
    uint32_t experts = ops[ZN_GPU_ROUTED_UP].projection.experts;
    uint32_t choices = zn_gpu_value(l, ops->node->outputs[0])->columns;
    if (zn_gpu_rows(l, ops->dim) >
        zn_min(tuning->mixture_tokens, zn_gpu_most_routed_tokens(tuning, experts, choices)))
        return false;
    half up = {.sides = {matrix_of(l, &ops[ZN_GPU_ROUTED_UP])}, .spec.id = ZN_GPU_MIXTURE_UP};
    half down = {.sides = {matrix_of(l, &ops[ZN_GPU_ROUTED_DOWN])}, .spec.id = ZN_GPU_MIXTURE_DOWN};
    if (ops->mixture_ops > ZN_GPU_SHARED_DOWN) {
        up.sides[SHARED] = matrix_of(l, &ops[ZN_GPU_SHARED_UP]);
        down.sides[SHARED] = matrix_of(l, &ops[ZN_GPU_SHARED_DOWN]);
    }
    up.units = up.sides[ROUTED].units;
    down.units =
        (uint32_t)zn_round_up(choices * down.sides[ROUTED].units, 2) + down.sides[SHARED].units;

    /* The first kernel needs shared memory to route, and the second may for the choices. */
    uint32_t groups = (uint32_t)zn_node_attr(ops->node, ZN_ATTR_GROUPS, 1);
    uint32_t routing_bytes = 16 * experts + 4 * groups + 8 * choices + 160;
    if (!fit(l, &up, routing_bytes, l->n_launches ? &l->launches[l->n_launches - 1].spec : NULL) ||
        !fit(l, &down, 12 * choices, &up.spec))
        return false;
    lower_up(l, ops, &up, choices);
    lower_down(l, ops, &down, choices);
    return true;
}
