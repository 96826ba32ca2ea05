/* lower_projection.c: chooses between the matrix-vector kernel and the GEMM, and shares the work
 * among blocks. */
#include <assert.h>

#include "lower.h"

enum { TOKEN_UNIT_BYTES = 2 * ZN_GPU_UNIT_COLUMNS, MAX_GEMM_SPLIT = 8 };

/* Rows of one of the op's matrices. */
typedef struct part {
    uint32_t index; /* in the op */
    const zn_gpu_piece *piece;
    uint32_t type, tiles, window, blocks;
} part;

/* What one launch multiplies. */
typedef struct problem {
    const zn_gpu_op *op;
    uint32_t tokens, columns, units, n_parts;
    uint32_t window; /* the largest of the parts' */
    part parts[ZN_GPU_MAX_PARTS];
} problem;

static const zn_gpu_piece *first_piece(const zn_gpu_lowering *l, const zn_gpu_projection *op,
                                       uint32_t index) {
    return zn_gpu_weights_find(&l->program->weights, op->parts[index].weight, op->up_weight, true);
}

static void add_part(const zn_gpu_lowering *l, problem *p, uint32_t index,
                     const zn_gpu_piece *piece) {
    const zn_gpu_format *format = zn_gpu_format_of(zn_gpu_value(l, piece->value)->type);
    part *added = &p->parts[p->n_parts++];
    *added = (part){.index = index,
                    .piece = piece,
                    .type = format->type,
                    .tiles = (uint32_t)zn_ceil_div(piece->rows, ZN_GPU_TILE_ROWS),
                    .window = format->body_bytes + format->head_bytes};
    p->window = (uint32_t)zn_max(p->window, added->window);
}

static uint32_t total_blocks(const problem *p) {
    return p->parts[0].blocks + p->parts[1].blocks + p->parts[2].blocks;
}

static void input_constants(zn_gpu_launch *launch, const problem *p, bool normalises) {
    const zn_gpu_norm *norm = &p->op->projection.norm;
    zn_gpu_constant_add(launch, "COLUMNS", p->columns);
    zn_gpu_constant_add(launch, "NORM", normalises && norm->present);
    zn_gpu_constant_add(launch, "NORM_WEIGHT", normalises && norm->weight != ZN_NONE);
}

static void input_arguments(const zn_gpu_lowering *l, zn_gpu_launch *launch, const problem *p) {
    const zn_gpu_projection *op = &p->op->projection;
    zn_gpu_value_argument(l, launch, op->x);
    zn_gpu_value_argument(l, launch, op->norm.weight);
    zn_gpu_float_argument(launch, op->norm.epsilon);
}

/* A value with an element for each of the matrix's outputs, from the piece's first on. */
static void output_argument(const zn_gpu_lowering *l, zn_gpu_launch *launch,
                            const zn_gpu_piece *piece, uint32_t value) {
    uint64_t skipped = piece->first_row / (piece->partner == ZN_NONE ? 1 : 2);
    zn_gpu_argument(launch,
                    value == ZN_NONE ? 0 : zn_gpu_address_of(l, value) + skipped * sizeof(float));
}

/* The constants and parameters that both kernels share. */
static void describe_parts(const zn_gpu_lowering *l, zn_gpu_launch *launch, const problem *p) {
    static const char *const names[ZN_GPU_MAX_PARTS][3] = {{"TYPE_0", "ROWS_0", "BLOCKS_0"},
                                                           {"TYPE_1", "ROWS_1", "BLOCKS_1"},
                                                           {"TYPE_2", "ROWS_2", "BLOCKS_2"}};
    const zn_gpu_projection *op = &p->op->projection;
    bool bias = op->up_bias != ZN_NONE;
    for (uint32_t i = 0; i < ZN_GPU_MAX_PARTS; i++) {
        bool present = i < p->n_parts;
        const part *like = &p->parts[present ? i : 0]; /* an absent one has no blocks */
        zn_gpu_constant_add(launch, names[i][0], like->type);
        zn_gpu_constant_add(launch, names[i][1], present ? like->piece->rows : 0);
        zn_gpu_constant_add(launch, names[i][2], p->parts[i].blocks);
        zn_gpu_argument(launch, zn_gpu_piece_address(&l->program->weights, like->piece));
        output_argument(l, launch, like->piece, op->parts[like->index].bias);
        output_argument(l, launch, like->piece, op->parts[like->index].out);
        bias |= op->parts[like->index].bias != ZN_NONE;
    }
    const zn_gpu_piece *piece = p->parts[0].piece;
    zn_gpu_constant_add(launch, "WHOLE_ROWS",
                        piece->rows < piece->whole_rows ? piece->whole_rows : 0);
    zn_gpu_constant_add(launch, "BIAS", bias);
    zn_gpu_constant_add(launch, "GLU", op->up_weight != ZN_NONE);
    zn_gpu_constant_add(launch, "RESIDUAL", op->residual != ZN_NONE);
    output_argument(l, launch, piece, op->up_bias);
    output_argument(l, launch, piece, op->residual);
    for (uint32_t i = 0; i < p->n_parts; i++)
        launch->operations += 2 * (uint64_t)p->tokens * p->columns * p->parts[i].piece->rows;
}

/* ---- The matrix-vector kernel ---- */

static uint64_t busiest_block_bytes(const part *p) {
    return zn_ceil_div(p->tiles, p->blocks) * p->window;
}

/* Gives each block to the part whose blocks have the most to read. */
static void share_blocks(problem *p, uint32_t blocks) {
    for (uint32_t i = 0; i < p->n_parts; i++) p->parts[i].blocks = 1;
    while (total_blocks(p) < blocks) {
        part *neediest = NULL;
        for (part *next = p->parts; next < p->parts + p->n_parts; next++)
            if (next->blocks < next->tiles &&
                (!neediest || busiest_block_bytes(next) > busiest_block_bytes(neediest)))
                neediest = next;
        if (!neediest) return;
        neediest->blocks++;
    }
}

/* How many groups of 32 threads share a tile. A round's barrier costs about half a unit. */
static uint32_t choose_split(const problem *p, uint32_t groups) {
    uint64_t tiles = 0, best_cost = UINT64_MAX;
    for (uint32_t i = 0; i < p->n_parts; i++)
        tiles = zn_max(tiles, zn_ceil_div(p->parts[i].tiles, p->parts[i].blocks));
    uint32_t best = 1;
    for (uint32_t split = 1; split <= groups && split <= p->units; split *= 2) {
        uint64_t cost = zn_ceil_div(tiles, groups / split) * (2 * zn_ceil_div(p->units, split) + 1);
        if (cost < best_cost) best_cost = cost, best = split;
    }
    return best;
}

static bool lower_matvec(zn_gpu_lowering *l, problem *p) {
    const zn_device *device = l->program->device;
    if (p->tokens > device->target->tuning.matvec_tokens) return false;
    zn_gpu_matvec_problem asked = {.tokens = zn_gpu_bucket(p->tokens),
                                   .units = p->units,
                                   .window = p->window,
                                   .block_types = true,
                                   .previous =
                                       l->n_launches ? &l->launches[l->n_launches - 1].spec : NULL};
    for (uint32_t i = 0; i < p->n_parts; i++)
        asked.block_types &= zn_gpu_format_of(p->parts[i].type)->has_blocks;
    zn_gpu_spec spec = {.id = ZN_GPU_MATVEC};
    uint32_t blocks = device->driver->geometry->matvec(device->target, &asked, &spec);
    if (blocks == 0) return false;
    share_blocks(p, blocks);

    zn_gpu_launch *launch = zn_gpu_emit(l, p->op, &spec);
    describe_parts(l, launch, p);
    input_constants(launch, p, true);
    input_arguments(l, launch, p);
    zn_gpu_constant_add(launch, "TOKENS", asked.tokens);
    zn_gpu_constant_add(launch, "SPLIT", choose_split(p, spec.threads / 32));
    zn_gpu_grid(launch, total_blocks(p), 1, 1);
    return true;
}

/* ---- The GEMM ---- */

typedef struct gemm_plan {
    zn_gpu_gemm_shape shape;
    uint32_t split, blocks_across, blocks_down;
    uint64_t cost;
} gemm_plan;

/* Clock cycles, roughly. Only the order of the estimates matters. */
static uint64_t estimate(const problem *p, const gemm_plan *g, uint32_t processors) {
    uint64_t store = (uint64_t)g->shape.tiles * ZN_GPU_TILE_ROWS * g->shape.tokens / 8;
    uint64_t join = g->split > 1 ? 2000 + (g->split + 1) * store : 0;
    uint64_t waves = zn_ceil_div((uint64_t)g->blocks_across * g->blocks_down * g->split,
                                 processors * g->shape.resident);
    return waves * (zn_ceil_div(p->units, g->split) * g->shape.unit_cycles + 2000 + store) + join;
}

static gemm_plan choose_gemm(const zn_device *device, const problem *p) {
    const zn_gpu_target *target = device->target;
    zn_gpu_gemm_shape shapes[ZN_GPU_MAX_GEMM_SHAPES];
    uint32_t n = device->driver->geometry->gemm(target, p->window, shapes);
    uint32_t forced = target->tuning.gemm_shape <= n ? target->tuning.gemm_shape : 0;
    gemm_plan best = {.cost = UINT64_MAX};
    for (uint32_t i = forced ? forced - 1 : 0; i < (forced ? forced : n); i++) {
        gemm_plan g = {.shape = shapes[i],
                       .blocks_across = (uint32_t)zn_ceil_div(p->tokens, shapes[i].tokens)};
        for (uint32_t j = 0; j < p->n_parts; j++)
            g.blocks_down += zn_ceil_div(p->parts[j].tiles, g.shape.tiles);
        /* Splitting is for filling the chip; the limit also bounds its workspace and counters. */
        uint64_t most = zn_min((2 + g.shape.resident) * target->processors /
                                   zn_max(1, (uint64_t)g.blocks_across * g.blocks_down),
                               p->units);
        for (g.split = 1; g.split == 1 || g.split <= zn_min(most, MAX_GEMM_SPLIT); g.split++) {
            g.cost = estimate(p, &g, target->processors);
            if (g.cost < best.cost) best = g;
        }
    }
    assert(best.shape.tiles > 0);
    return best;
}

static void lower_gemm(zn_gpu_lowering *l, problem *p) {
    const zn_device *device = l->program->device;
    gemm_plan g = choose_gemm(device, p);
    uint64_t sums = (uint64_t)g.blocks_across * g.shape.tokens * g.blocks_down * g.shape.tiles *
                    ZN_GPU_TILE_ROWS;
    zn_gpu_address packed = zn_gpu_workspace(l, (uint64_t)g.blocks_across * g.shape.tokens *
                                                    p->units * TOKEN_UNIT_BYTES);
    zn_gpu_address factors = zn_gpu_workspace(l, p->tokens * sizeof(float));
    zn_gpu_address partials = zn_gpu_workspace(l, g.split > 1 ? sums * g.split * sizeof(float) : 0);

    /* A thread of the packer holds up to 16 values, where a block is large enough for that. */
    uint32_t threads = zn_gpu_bucket((uint32_t)zn_ceil_div(p->columns, 16));
    threads = (uint32_t)zn_min(zn_max(threads, 64), zn_min(512, device->target->max_threads));
    zn_gpu_launch *pack =
        zn_gpu_emit(l, p->op, &(zn_gpu_spec){.id = ZN_GPU_PACK, .threads = threads});
    input_constants(pack, p, true);
    input_arguments(l, pack, p);
    zn_gpu_argument(pack, packed);
    zn_gpu_argument(pack, factors);
    zn_gpu_grid(pack, p->tokens, 1, 1);

    for (uint32_t i = 0; i < p->n_parts; i++)
        p->parts[i].blocks = (uint32_t)zn_ceil_div(p->parts[i].tiles, g.shape.tiles);
    zn_gpu_launch *gemm = zn_gpu_emit(l, p->op, &g.shape.spec);
    describe_parts(l, gemm, p);
    input_constants(gemm, p, false);
    zn_gpu_constant_add(gemm, "SHARED_OUT", g.split > 1);
    zn_gpu_argument(gemm, packed);
    zn_gpu_argument(gemm, factors);
    zn_gpu_argument(gemm, partials);
    zn_gpu_argument(gemm, zn_gpu_counters(l));
    zn_gpu_grid(gemm, g.blocks_across, g.blocks_down, g.split);
}

static void lower_problem(zn_gpu_lowering *l, problem *p) {
    l->workspace_used = 0;
    if (!lower_matvec(l, p)) lower_gemm(l, p);
}

void zn_gpu_lower_projection(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_gpu_projection *projection = &op->projection;
    problem empty = {.op = op,
                     .tokens = zn_gpu_rows(l, op->dim),
                     .columns = zn_gpu_value(l, projection->x)->columns};
    empty.units = (uint32_t)zn_ceil_div(empty.columns, ZN_GPU_UNIT_COLUMNS);
    /* Whole matrices share a launch. One that is in pieces takes a launch for each. */
    problem together = empty;
    for (uint32_t i = 0; i < projection->n_parts; i++) {
        const zn_gpu_piece *piece = first_piece(l, projection, i);
        if (piece->rows == piece->whole_rows) {
            add_part(l, &together, i, piece);
            continue;
        }
        for (; piece; piece = zn_gpu_next_piece(piece)) {
            problem alone = empty;
            add_part(l, &alone, i, piece);
            lower_problem(l, &alone);
        }
    }
    if (together.n_parts > 0) lower_problem(l, &together);
}
