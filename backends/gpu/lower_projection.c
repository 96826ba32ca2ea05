/* lower_projection.c: chooses between the matrix-vector kernel and the GEMM, and their geometry. */
#include "lower.h"

/* Sizes that the kernels' shared memory and workspace are made of. */
enum {
    TOKEN_UNIT_BYTES = 256, /* one token's unit, as f16 */
    GROUP_TOKENS = 8,       /* the columns of one matrix instruction */
    FRAGMENT_BYTES = 512,   /* the f32 sums of a tile and a group */
    STATIC_SHARED_BYTES = 128,
};

typedef struct problem {
    const zn_gpu_projection *op;
    uint32_t tokens, columns, units, n_parts;
    uint32_t window; /* the largest part's bytes for a unit of a tile */
    struct {
        uint32_t type, rows, tiles, window, blocks;
    } parts[ZN_GPU_MAX_PARTS];
} problem;

static problem describe(const zn_gpu_lowering *l, const zn_gpu_op *op) {
    problem p = {.op = &op->projection,
                 .tokens = zn_gpu_rows(l, op->dim),
                 .n_parts = op->projection.n_parts};
    p.columns = zn_gpu_value(l, p.op->x)->columns;
    p.units = (uint32_t)zn_ceil_div(p.columns, ZN_GPU_UNIT_COLUMNS);
    for (uint32_t i = 0; i < p.n_parts; i++) {
        const zn_value_desc *w = zn_gpu_value(l, p.op->parts[i].weight);
        const zn_gpu_format *format = zn_gpu_format_of(w->type);
        p.parts[i].type = w->type;
        p.parts[i].rows = w->rows * (p.op->up_weight == ZN_NONE ? 1 : 2);
        p.parts[i].tiles = (uint32_t)zn_ceil_div(p.parts[i].rows, ZN_GPU_TILE_ROWS);
        p.parts[i].window = format->body_bytes + format->head_bytes;
        p.window = (uint32_t)zn_max(p.window, p.parts[i].window);
    }
    return p;
}

static uint32_t total_blocks(const problem *p) {
    return p->parts[0].blocks + p->parts[1].blocks + p->parts[2].blocks;
}

static void input_constants(zn_gpu_launch *launch, const problem *p, bool normalises) {
    zn_gpu_constant_add(launch, "COLUMNS", p->columns);
    zn_gpu_constant_add(launch, "NORM", normalises && p->op->norm.present);
    zn_gpu_constant_add(launch, "NORM_WEIGHT", normalises && p->op->norm.weight != ZN_NONE);
}

static void input_arguments(const zn_gpu_lowering *l, zn_gpu_launch *launch, const problem *p) {
    zn_gpu_value_argument(l, launch, p->op->x);
    zn_gpu_value_argument(l, launch, p->op->norm.weight);
    zn_gpu_float_argument(launch, p->op->norm.epsilon);
}

/* The constants and parameters of projection.cuh. */
static void describe_parts(const zn_gpu_lowering *l, zn_gpu_launch *launch, const problem *p) {
    static const char *const names[ZN_GPU_MAX_PARTS][3] = {{"TYPE_0", "ROWS_0", "BLOCKS_0"},
                                                           {"TYPE_1", "ROWS_1", "BLOCKS_1"},
                                                           {"TYPE_2", "ROWS_2", "BLOCKS_2"}};
    const zn_gpu_projection *op = p->op;
    bool bias = op->up_bias != ZN_NONE;
    for (uint32_t i = 0; i < ZN_GPU_MAX_PARTS; i++) {
        uint32_t like = i < p->n_parts ? i : 0; /* an absent part has no blocks, so any will do */
        zn_gpu_constant_add(launch, names[i][0], p->parts[like].type);
        zn_gpu_constant_add(launch, names[i][1], p->parts[i].rows);
        zn_gpu_constant_add(launch, names[i][2], p->parts[i].blocks);
        zn_gpu_argument(launch, zn_gpu_weights_address(&l->program->weights, op->parts[like].weight,
                                                       op->up_weight, true));
        zn_gpu_value_argument(l, launch, op->parts[like].bias);
        zn_gpu_value_argument(l, launch, op->parts[like].out);
        bias |= op->parts[like].bias != ZN_NONE;
    }
    zn_gpu_constant_add(launch, "BIAS", bias);
    zn_gpu_constant_add(launch, "GLU", op->up_weight != ZN_NONE);
    zn_gpu_constant_add(launch, "RESIDUAL", op->residual != ZN_NONE);
    zn_gpu_value_argument(l, launch, op->up_bias);
    zn_gpu_value_argument(l, launch, op->residual);
}

/* ---- The matrix-vector kernel ---- */

typedef struct matvec_shape {
    uint32_t tokens, warps, ring_bytes, shared_bytes;
} matvec_shape;

/* Tries fewer warps until each has a ring of two windows, and the block `least_ring` bytes. */
static bool fit_matvec(const problem *p, const zn_gpu_tuning *tuning, uint32_t budget,
                       uint32_t least_ring, matvec_shape *s) {
    s->tokens = zn_gpu_bucket(p->tokens);
    for (s->warps = zn_gpu_bucket(tuning->matvec_warps); s->warps >= 4; s->warps /= 2) {
        uint32_t fixed =
            s->tokens * (p->units * (TOKEN_UNIT_BYTES + 4) + s->warps * (2 * 64 + 4)) + 16;
        if (fixed + least_ring > budget) continue;
        uint32_t windows =
            (uint32_t)zn_min(budget - fixed, tuning->matvec_ring_kib << 10) / s->warps / p->window;
        s->ring_bytes = windows * p->window;
        s->shared_bytes = fixed + s->warps * s->ring_bytes;
        if (windows >= 2) return true;
    }
    return false;
}

static bool choose_matvec(const zn_device *device, const problem *p, matvec_shape *s) {
    const zn_gpu_limits *limits = &device->limits;
    if (p->tokens > device->tuning.matvec_tokens) return false;
    /* Leaving room for the next kernel pays only while enough of this one's loads stay in flight.
     */
    if (limits->overlaps && fit_matvec(p, &device->tuning, limits->half_shared_bytes, 32 << 10, s))
        return true;
    return fit_matvec(p, &device->tuning, limits->block_shared_bytes, 0, s);
}

static uint64_t busiest_block_bytes(const problem *p, uint32_t part) {
    return zn_ceil_div(p->parts[part].tiles, p->parts[part].blocks) * p->parts[part].window;
}

/* Gives each processor to the part whose blocks have the most to read. */
static void share_processors(problem *p, uint32_t processors) {
    for (uint32_t i = 0; i < p->n_parts; i++) p->parts[i].blocks = 1;
    while (total_blocks(p) < processors) {
        uint32_t neediest = ZN_NONE;
        for (uint32_t i = 0; i < p->n_parts; i++)
            if (p->parts[i].blocks < p->parts[i].tiles &&
                (neediest == ZN_NONE ||
                 busiest_block_bytes(p, i) > busiest_block_bytes(p, neediest)))
                neediest = i;
        if (neediest == ZN_NONE) return;
        p->parts[neediest].blocks++;
    }
}

/* How many warps share a tile. A round's barrier costs about half a unit. */
static uint32_t choose_split(const problem *p, uint32_t warps) {
    uint64_t tiles = 0, best_cost = UINT64_MAX;
    for (uint32_t i = 0; i < p->n_parts; i++)
        tiles = zn_max(tiles, zn_ceil_div(p->parts[i].tiles, p->parts[i].blocks));
    uint32_t best = 1;
    for (uint32_t split = 1; split <= warps && split <= p->units; split *= 2) {
        uint64_t cost = zn_ceil_div(tiles, warps / split) * (2 * zn_ceil_div(p->units, split) + 1);
        if (cost < best_cost) best_cost = cost, best = split;
    }
    return best;
}

static void lower_matvec(zn_gpu_lowering *l, const zn_gpu_op *op, problem *p,
                         const matvec_shape *s) {
    share_processors(p, l->program->device->limits.processors);
    zn_gpu_launch *launch = zn_gpu_emit(l, op, ZN_GPU_MATVEC, 32 * s->warps);
    launch->spec.shared_bytes = s->shared_bytes;
    describe_parts(l, launch, p);
    input_constants(launch, p, true);
    input_arguments(l, launch, p);
    zn_gpu_constant_add(launch, "TOKENS", s->tokens);
    zn_gpu_constant_add(launch, "SPLIT", choose_split(p, s->warps));
    zn_gpu_constant_add(launch, "RING_BYTES", s->ring_bytes);
    zn_gpu_grid(launch, total_blocks(p), 1, 1);
}

/* ---- The GEMM ---- */

/* A warp takes `tiles` by `groups`; a block is `warps_down` by `warps_across` of them. */
typedef struct gemm_shape {
    uint32_t tiles, groups, warps_down, warps_across;
} gemm_shape;

/* The last fits any device with any type. */
static const gemm_shape gemm_shapes[] = {
    {2, 16, 8, 1}, {4, 8, 4, 2}, {2, 8, 4, 2}, {2, 8, 8, 1}, {2, 4, 4, 2}, {1, 8, 8, 1},
    {1, 4, 8, 1},  {1, 2, 8, 1}, {1, 1, 8, 1}, {1, 4, 4, 2}, {1, 2, 4, 2}, {1, 1, 4, 1},
};

typedef struct gemm_plan {
    gemm_shape shape;
    uint32_t tiles, groups; /* of a block */
    uint32_t stages, stage_bytes, split, blocks_across, blocks_down;
    uint64_t cost;
} gemm_plan;

/* Clock cycles, roughly: a unit takes as long as the slowest of its matrix instructions, its
 * dequantisation and its loads. Only the order of the estimates matters. */
static uint64_t estimate(const problem *p, const gemm_plan *g, uint32_t processors) {
    uint64_t fragments = (uint64_t)g->tiles * g->groups;
    uint64_t unit =
        zn_max(fragments * 14 + g->tiles * g->shape.warps_across * 24, g->stage_bytes / 24) + 150;
    uint64_t join = g->split > 1 ? 2000 + (g->split + 1) * fragments * 16 : 0;
    uint64_t waves =
        zn_ceil_div((uint64_t)g->blocks_across * g->blocks_down * g->split, processors);
    return waves * (zn_ceil_div(p->units, g->split) * unit + 2000 + fragments * 16) + join;
}

static bool fit_gemm(const zn_device *device, const problem *p, gemm_shape shape, gemm_plan *g) {
    *g = (gemm_plan){.shape = shape,
                     .tiles = shape.tiles * shape.warps_down,
                     .groups = shape.groups * shape.warps_across};
    g->stage_bytes = g->groups * GROUP_TOKENS * TOKEN_UNIT_BYTES + g->tiles * p->window;
    uint32_t room = (device->limits.block_shared_bytes - STATIC_SHARED_BYTES) / g->stage_bytes;
    g->stages = (uint32_t)zn_min(room, device->tuning.gemm_stages);
    g->blocks_across = (uint32_t)zn_ceil_div(p->tokens, g->groups * GROUP_TOKENS);
    for (uint32_t i = 0; i < p->n_parts; i++)
        g->blocks_down += zn_ceil_div(p->parts[i].tiles, g->tiles);
    return g->stages >= 2;
}

static gemm_plan choose_gemm(const zn_device *device, const problem *p) {
    uint32_t processors = device->limits.processors, forced = device->tuning.gemm_shape;
    gemm_plan best = {.cost = UINT64_MAX}, g;
    if (forced > ZN_COUNT(gemm_shapes) ||
        (forced && !fit_gemm(device, p, gemm_shapes[forced - 1], &g)))
        forced = 0;
    for (uint32_t i = 0; i < ZN_COUNT(gemm_shapes); i++) {
        if ((forced && i + 1 != forced) || !fit_gemm(device, p, gemm_shapes[i], &g)) continue;
        /* Splitting is for filling the chip; the limit also bounds its workspace and counters. */
        uint64_t most =
            zn_min(3 * processors / ((uint64_t)g.blocks_across * g.blocks_down), p->units);
        for (g.split = 1; g.split == 1 || g.split <= zn_min(most, 8); g.split++) {
            g.cost = estimate(p, &g, processors);
            if (g.cost < best.cost) best = g;
        }
    }
    return best;
}

static void lower_gemm(zn_gpu_lowering *l, const zn_gpu_op *op, problem *p) {
    gemm_plan g = choose_gemm(l->program->device, p);
    uint64_t blocks = (uint64_t)g.blocks_across * g.blocks_down;
    uint64_t padded_tokens = (uint64_t)g.blocks_across * g.groups * GROUP_TOKENS;
    zn_gpu_address packed = zn_gpu_workspace(l, padded_tokens * p->units * TOKEN_UNIT_BYTES);
    zn_gpu_address factors = zn_gpu_workspace(l, p->tokens * sizeof(float));
    zn_gpu_address partials = zn_gpu_workspace(
        l, g.split > 1 ? blocks * g.split * g.tiles * g.groups * FRAGMENT_BYTES : 0);

    /* A thread of the packer holds up to 16 values, where a block is large enough for that. */
    uint32_t threads = zn_gpu_bucket((uint32_t)zn_ceil_div(p->columns, 16));
    zn_gpu_launch *pack =
        zn_gpu_emit(l, op, ZN_GPU_PACK, (uint32_t)zn_min(zn_max(threads, 64), 512));
    input_constants(pack, p, true);
    input_arguments(l, pack, p);
    zn_gpu_argument(pack, packed);
    zn_gpu_argument(pack, factors);
    zn_gpu_grid(pack, p->tokens, 1, 1);

    for (uint32_t i = 0; i < p->n_parts; i++)
        p->parts[i].blocks = (uint32_t)zn_ceil_div(p->parts[i].tiles, g.tiles);
    zn_gpu_launch *gemm =
        zn_gpu_emit(l, op, ZN_GPU_GEMM, 32 * g.shape.warps_down * g.shape.warps_across);
    gemm->spec.shared_bytes = g.stages * g.stage_bytes;
    describe_parts(l, gemm, p);
    input_constants(gemm, p, false);
    zn_gpu_constant_add(gemm, "TILES", g.shape.tiles);
    zn_gpu_constant_add(gemm, "GROUPS", g.shape.groups);
    zn_gpu_constant_add(gemm, "WARPS_ACROSS", g.shape.warps_across);
    zn_gpu_constant_add(gemm, "STAGES", g.stages);
    zn_gpu_constant_add(gemm, "WINDOW_BYTES", p->window);
    zn_gpu_constant_add(gemm, "SPLIT", g.split);
    zn_gpu_argument(gemm, packed);
    zn_gpu_argument(gemm, factors);
    zn_gpu_argument(gemm, partials);
    zn_gpu_argument(gemm, zn_gpu_counters(l));
    zn_gpu_grid(gemm, g.blocks_across, g.blocks_down, g.split);
}

void zn_gpu_lower_projection(zn_gpu_lowering *l, const zn_gpu_op *op) {
    problem p = describe(l, op);
    matvec_shape shape;
    if (choose_matvec(l->program->device, &p, &shape))
        lower_matvec(l, op, &p, &shape);
    else
        lower_gemm(l, op, &p);
}
