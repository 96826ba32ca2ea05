/* lower_projection.c: launches matmuls. It chooses between the matvec (GEMV) and the GEMM, picks
 * tile sizes and split-K, and groups tokens by expert for a mixture of experts. */
#include <assert.h>

#include "lower.h"
#include "type_sizes.h"

/* A part is some rows of one of the op's matrices. */
typedef struct part {
    uint32_t index; /* in the op */
    const zn_gpu_slab *slab;
    uint32_t type, rows, tiles, footprint, blocks; /* of one expert, if it has them */
} part;

/* A problem is what one launch multiplies. */
typedef struct problem {
    const zn_gpu_op *op;
    uint32_t tokens, columns, units, n_parts;
    uint32_t choices;   /* the experts that a token goes through, or 1 */
    uint32_t footprint; /* the largest of the parts' */
    uint64_t types;     /* a bit for each part's */
    bool has_floats;
    part parts[ZN_GPU_MAX_PARTS];
} problem;

static const zn_gpu_slab *first_slab(const zn_gpu_lowering *l, const zn_gpu_projection *op,
                                     uint32_t index) {
    return zn_gpu_weights_find(&l->program->weights, zn_gpu_part_copy(op, index));
}

static void add_part(const zn_gpu_lowering *l, problem *p, uint32_t index,
                     const zn_gpu_slab *slab) {
    uint32_t type = zn_gpu_value(l, slab->copy.value)->type;
    uint32_t rows =
        slab->copy.experts ? zn_gpu_copy_rows(l->program->graph, slab->copy) : slab->rows;
    part *added = &p->parts[p->n_parts++];
    *added = (part){.index = index,
                    .slab = slab,
                    .type = type,
                    .rows = rows,
                    .tiles = (uint32_t)zn_ceil_div(rows, ZN_GPU_TILE_ROWS),
                    .footprint = zn_gpu_unit_footprint(type)};
    p->footprint = (uint32_t)zn_max(p->footprint, added->footprint);
    p->types |= zn_type_bit(type);
    p->has_floats |= zn_type_size_of(type)->block_weights == 1;
}

static uint32_t total_blocks(const problem *p) {
    uint32_t blocks = 0;
    for (uint32_t i = 0; i < p->n_parts; i++) blocks += p->parts[i].blocks;
    return blocks;
}

static uint32_t total_tiles(const problem *p) {
    uint32_t tiles = 0;
    for (uint32_t i = 0; i < p->n_parts; i++) tiles += p->parts[i].tiles;
    return tiles;
}

static void input_constants(const zn_gpu_lowering *l, zn_gpu_launch *launch, const problem *p,
                            bool normalises) {
    const zn_gpu_projection *op = &p->op->projection;
    const zn_gpu_norm *norm = &op->norm;
    zn_gpu_constant_add(launch, "CHOICES", op->experts ? p->choices : 0);
    zn_gpu_constant_add(launch, "CHOICE_INPUTS", zn_gpu_value(l, op->x)->columns != p->columns);
    zn_gpu_constant_add(launch, "COLUMNS", p->columns);
    zn_gpu_constant_add(launch, "NORM", normalises && norm->present);
    zn_gpu_constant_add(launch, "NORM_WEIGHT", normalises && norm->weight != ZN_NONE);
    bool gates = normalises && op->gating.gates != ZN_NONE;
    zn_gpu_constant_add(launch, "INPUT_GLU", gates ? 1 + op->gating.activation : 0);
    zn_gpu_constant_add(launch, "INPUT_HEAD", gates ? op->gating.head_dim : 0);
}

static void input_arguments(const zn_gpu_lowering *l, zn_gpu_launch *launch, const problem *p) {
    const zn_gpu_projection *op = &p->op->projection;
    zn_gpu_value_argument(l, launch, "x", op->x);
    const zn_gpu_norm *norm = op->gating.norm.present ? &op->gating.norm : &op->norm;
    zn_gpu_value_argument(l, launch, "norm_weight", norm->weight);
    zn_gpu_float_argument(launch, "epsilon", norm->epsilon);
    zn_gpu_value_argument(l, launch, "input_gates", op->gating.gates);
}

/* Sets an argument to a value that has an element for each of the matrix's outputs, from the slab's
 * first on. */
static void output_argument(const zn_gpu_lowering *l, zn_gpu_launch *launch, const char *name,
                            const zn_gpu_slab *slab, uint32_t value) {
    uint64_t skipped =
        slab->copy.experts ? 0 : slab->first_row / (slab->copy.partner == ZN_NONE ? 1 : 2);
    zn_gpu_address_argument(
        launch, name, value == ZN_NONE ? 0 : zn_gpu_address_of(l, value) + skipped * sizeof(float));
}

/* Experts are one part, and the launch has those of them that the part's rows hold. */
static void expert_range_arguments(zn_gpu_launch *launch, const part *only) {
    uint32_t padded_rows = only->tiles * ZN_GPU_TILE_ROWS;
    zn_gpu_int_argument(launch, "first_expert", only->slab->first_row / padded_rows);
    zn_gpu_int_argument(launch, "n_experts", only->slab->rows / padded_rows);
}

/* Sets the constants and arguments that the matvec and the GEMM share. */
static void describe_parts(const zn_gpu_lowering *l, zn_gpu_launch *launch, const problem *p) {
    static const struct {
        const char *type, *rows, *blocks, *weights, *bias, *scale, *result;
    } names[ZN_GPU_MAX_PARTS] = {
        {"TYPE_0", "ROWS_0", "BLOCKS_0", "weights_0", "bias_0", "scale_0", "result_0"},
        {"TYPE_1", "ROWS_1", "BLOCKS_1", "weights_1", "bias_1", "scale_1", "result_1"},
        {"TYPE_2", "ROWS_2", "BLOCKS_2", "weights_2", "bias_2", "scale_2", "result_2"},
        {"TYPE_3", "ROWS_3", "BLOCKS_3", "weights_3", "bias_3", "scale_3", "result_3"},
    };
    const zn_gpu_projection *op = &p->op->projection;
    bool bias = op->up_bias != ZN_NONE, scaled = op->up_scale != ZN_NONE;
    for (uint32_t i = 0; i < ZN_GPU_MAX_PARTS; i++) {
        const part *own = &p->parts[i]; /* An absent part has no rows and no blocks. */
        zn_gpu_constant_add(launch, names[i].type, p->parts[i < p->n_parts ? i : 0].type);
        zn_gpu_constant_add(launch, names[i].rows, own->rows);
        zn_gpu_constant_add(launch, names[i].blocks, own->blocks);
        if (i >= p->n_parts) continue;
        zn_gpu_address_argument(launch, names[i].weights,
                                zn_gpu_slab_address(&l->program->weights, own->slab));
        output_argument(l, launch, names[i].bias, own->slab, op->parts[own->index].bias);
        output_argument(l, launch, names[i].result, own->slab, op->parts[own->index].out);
        zn_gpu_value_argument(l, launch, names[i].scale, op->parts[own->index].scale);
        scaled |= op->parts[own->index].scale != ZN_NONE;
        bias |= op->parts[own->index].bias != ZN_NONE;
    }
    zn_gpu_address_argument(launch, "grids", zn_gpu_grids_address(&l->program->weights));
    if (op->experts) expert_range_arguments(launch, &p->parts[0]);
    zn_gpu_constant_add(launch, "CACHED", op->is_cached);
    if (op->is_cached)
        zn_gpu_address_argument(launch, "expert_slots", l->program->scratch + op->slots_offset);
    const zn_gpu_slab *slab = p->parts[0].slab;
    zn_gpu_constant_add(launch, "WHOLE_ROWS",
                        !op->experts && slab->rows < slab->whole_rows ? slab->whole_rows : 0);
    zn_gpu_constant_add(launch, "BIAS", bias);
    zn_gpu_constant_add(launch, "SCALED", scaled);
    zn_gpu_constant_add(launch, "GLU", op->glu ? 1 + zn_gpu_describe_glu(launch, op->glu) : 0);
    zn_gpu_constant_add(launch, "FUNCTION", op->squares ? ZN_ACT_RELU_SQUARED : 0);
    zn_gpu_constant_add(launch, "RESIDUAL", op->residual != ZN_NONE);
    output_argument(l, launch, "up_bias", slab, op->up_bias);
    zn_gpu_value_argument(l, launch, "up_scale", op->up_scale);
    output_argument(l, launch, "residual", slab, op->residual);
    for (uint32_t i = 0; i < p->n_parts; i++)
        launch->operations += 2 * (uint64_t)p->tokens * p->choices * p->columns * p->parts[i].rows;
}

/* This is an input as the pack kernel leaves it, with a factor for each token that restores the
 * scale of its results. */
typedef struct packed_input {
    zn_gpu_input_form form;
    zn_gpu_address values, factors;
} packed_input;

static packed_input reserve_packed(zn_gpu_lowering *l, const problem *p, zn_gpu_input_form form,
                                   uint64_t tokens) {
    zn_gpu_address values = zn_gpu_workspace(l, tokens * p->units * zn_gpu_input_unit_bytes(form));
    return (packed_input){form, values, zn_gpu_workspace(l, tokens * sizeof(float))};
}

static void packed_arguments(zn_gpu_launch *launch, packed_input packed) {
    zn_gpu_address_argument(launch, "packed_x", packed.values);
    zn_gpu_address_argument(launch, "factors", packed.factors);
}

/* A fifth matrix of one input finds it as the launch before left it. Notes this use of it too. */
static bool is_packed(zn_gpu_lowering *l, const problem *p, packed_input to, uint32_t headroom) {
    const zn_gpu_projection *op = &p->op->projection, *last = l->packed.op;
    bool is_intact = last && l->packed.until == l->n_launches && !op->experts && !last->experts &&
                     last->x == op->x && last->gating.gates == ZN_NONE &&
                     op->gating.gates == ZN_NONE && last->norm.present == op->norm.present &&
                     last->norm.weight == op->norm.weight &&
                     last->norm.epsilon == op->norm.epsilon && l->packed.form == to.form &&
                     l->packed.headroom == headroom && l->packed.values == to.values &&
                     l->packed.factors == to.factors;
    l->packed.op = op;
    l->packed.values = to.values;
    l->packed.factors = to.factors;
    l->packed.form = to.form;
    l->packed.headroom = headroom;
    l->packed.until = l->n_launches + (is_intact ? 1 : 2);
    return is_intact;
}

/* A thread takes 16 values for f16 or 8 for int8, in a block that is large enough for that. */
static void lower_pack(zn_gpu_lowering *l, const problem *p, packed_input to, zn_gpu_address places,
                       uint32_t headroom) {
    assert(to.form != ZN_GPU_INPUT_F32);
    if (is_packed(l, p, to, headroom)) return;
    bool integers = to.form == ZN_GPU_INPUT_INT8;
    uint32_t most =
        (uint32_t)zn_min(integers ? 1024 : 512, l->program->device->target->max_threads);
    uint32_t threads = zn_gpu_bucket((uint32_t)zn_ceil_div(p->columns, integers ? 8 : 16));
    zn_gpu_launch *pack =
        zn_gpu_emit_kernel(l, p->op, ZN_GPU_PACK, (uint32_t)zn_min(zn_max(threads, 64), most));
    input_constants(l, pack, p, true);
    zn_gpu_constant_add(pack, "INT8", integers);
    if (to.form == ZN_GPU_INPUT_SWIZZLED) zn_gpu_constant_add(pack, "SWIZZLED", 1);
    input_arguments(l, pack, p);
    packed_arguments(pack, to);
    zn_gpu_address_argument(pack, "places", places);
    zn_gpu_int_argument(pack, "headroom", headroom);
    pack->packs_to = to.form;
    zn_gpu_grid(pack, p->tokens, zn_gpu_value(l, p->op->projection.x)->columns / p->columns, 1);
}

/* ---- The matvec ---- */

static uint64_t busiest_block_bytes(const part *p) {
    return zn_ceil_div(p->tiles, p->blocks) * p->footprint;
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

static uint64_t busiest_block_tiles(const problem *p) {
    uint64_t tiles = 0;
    for (uint32_t i = 0; i < p->n_parts; i++)
        tiles = zn_max(tiles, zn_ceil_div(p->parts[i].tiles, p->parts[i].blocks));
    return tiles;
}

/* A round's barrier costs about half a unit, and taking in a phase of the input about four. Eight
 * threads finish each tile of a round for each token. */
uint32_t zn_gpu_matvec_split(uint64_t tiles, uint32_t units, uint32_t phases, uint32_t tokens,
                             uint32_t groups) {
    uint64_t best_cost = UINT64_MAX;
    uint32_t held = units / phases, best = (uint32_t)zn_ceil_div(tokens, 4);
    for (uint32_t split = best; split <= groups && split <= held; split *= 2) {
        uint64_t phase_cost = 2 * zn_ceil_div(held, split) + (phases > 1 ? 8 : 1);
        uint64_t cost = zn_ceil_div(tiles, groups / split) * phases * phase_cost;
        if (cost < best_cost) best_cost = cost, best = split;
    }
    return best;
}

/* Phases suit a long input to few rows, since a block takes it in again for each round. */
static uint32_t most_phases(const zn_gpu_target *target, const problem *p) {
    enum { ROUND_TILES = 16, LEAST_UNITS = 4 };
    uint32_t phases = zn_gpu_bucket(target->tuning.matvec_phases);
    if (p->op->projection.norm.present || p->n_parts > 1 ||
        p->parts[0].tiles > ROUND_TILES * target->processors)
        return 1;
    while (phases > 1 && (p->units % phases != 0 || p->units / phases < LEAST_UNITS)) phases /= 2;
    return phases;
}

static bool lower_matvec(zn_gpu_lowering *l, problem *p) {
    const zn_device *device = l->program->device;
    const zn_gpu_projection *op = &p->op->projection;
    uint32_t most = device->target->tuning.matvec_tokens,
             n_matmuls = op->experts ? p->tokens * p->choices : 1;
    if (op->experts)
        most = zn_gpu_most_routed_tokens(&device->target->tuning, op->experts, p->choices);
    if (p->tokens > most) return false;
    zn_gpu_matvec_problem asked = {.tokens = op->experts ? 1 : zn_gpu_bucket(p->tokens),
                                   .units = p->units,
                                   .footprint = p->footprint,
                                   .phases = most_phases(device->target, p),
                                   .types = p->types,
                                   .block_types = !p->has_floats,
                                   .is_gated = op->gating.gates != ZN_NONE,
                                   .previous =
                                       l->n_launches ? &l->launches[l->n_launches - 1].spec : NULL};
    if (asked.tokens > 4 * p->units) return false; /* there would be no split to choose */
    zn_gpu_spec spec = {.id = ZN_GPU_MATVEC};
    uint32_t blocks = device->driver->geometry->matvec(device->target, &asked, &spec);
    if (blocks == 0) return false;
    share_blocks(p, blocks / n_matmuls);

    bool packs = asked.input != ZN_GPU_INPUT_F32;
    packed_input packed = {0};
    if (packs) {
        packed = reserve_packed(l, p, asked.input, asked.tokens);
        lower_pack(l, p, packed, 0, 0);
    }
    zn_gpu_launch *launch = zn_gpu_emit(l, p->op, &spec);
    describe_parts(l, launch, p);
    zn_gpu_value_argument(l, launch, "expert_ids", op->ids);
    input_constants(l, launch, p, !packs);
    if (packs)
        packed_arguments(launch, packed);
    else
        input_arguments(l, launch, p);
    zn_gpu_constant_add(launch, "TOKENS", asked.tokens);
    zn_gpu_constant_add(launch, "SPLIT",
                        zn_gpu_matvec_split(busiest_block_tiles(p), p->units, asked.phases,
                                            asked.tokens, spec.threads / 32));
    zn_gpu_grid(launch, total_blocks(p), p->choices, op->experts ? p->tokens : 1);
    return true;
}

/* ---- The GEMM ---- */

typedef struct gemm_plan {
    zn_gpu_gemm_shape shape;
    uint32_t split, blocks_across, blocks_down;
    uint64_t cost;
} gemm_plan;

static uint64_t block_results(const zn_gpu_gemm_shape *s) {
    return (uint64_t)s->tiles * ZN_GPU_TILE_ROWS * s->tokens;
}

/* Returns the cycles of a wave in which each processor has that many blocks. */
static uint64_t wave_cycles(const zn_gpu_gemm_shape *s, uint64_t steps, uint64_t blocks) {
    if (blocks == 0) return 0;
    return 1000 + steps * (blocks * s->work_cycles + s->wait_cycles + s->lone_cycles / blocks) +
           blocks * block_results(s) * 3 / 8;
}

/* Estimates the clock cycles that a plan takes. Only the order of the estimates matters. The
 * constants are fitted to an H200's times for each shape and split, at 40 to 512 rows. */
static uint64_t estimate(const problem *p, const gemm_plan *g, uint32_t processors) {
    const zn_gpu_gemm_shape *s = &g->shape;
    uint64_t each = zn_ceil_div((uint64_t)g->blocks_across * g->blocks_down * g->split, processors);
    uint64_t steps = zn_ceil_div(p->units, g->split * zn_max(s->units, 1));
    uint64_t join = g->split > 1 ? 5000 + g->split * block_results(s) / 12 : 0;
    if (s->is_persistent) join *= each; /* nothing else runs on a processor meanwhile */
    return each / s->resident * wave_cycles(s, steps, s->resident) +
           wave_cycles(s, steps, each % s->resident) + join;
}

/* Each expert's tokens are padded to whole blocks: by half a block on average, and at worst by all
 * but one token. */
static uint32_t blocks_across(const problem *p, uint32_t block_tokens, bool at_worst) {
    uint64_t rows = (uint64_t)p->tokens * p->choices,
             busy = zn_min(p->op->projection.experts, rows);
    if (busy == 0) return (uint32_t)zn_ceil_div(rows, block_tokens);
    return (uint32_t)(at_worst ? (rows + busy * (block_tokens - 1)) / block_tokens
                               : zn_max(busy, rows / block_tokens + busy / 2));
}

static gemm_plan choose_gemm(const zn_device *device, const problem *p) {
    const zn_gpu_target *target = device->target;
    zn_gpu_gemm_shape shapes[ZN_GPU_MAX_GEMM_SHAPES];
    zn_gpu_gemm_problem asked = {.tokens = p->tokens,
                                 .tiles = total_tiles(p),
                                 .units = p->units,
                                 .footprint = p->footprint,
                                 .types = p->types,
                                 .block_types = !p->has_floats,
                                 .experts = p->op->projection.experts > 0};
    uint32_t n = device->driver->geometry->gemm(target, &asked, shapes);
    uint32_t forced = target->tuning.gemm_shape <= n ? target->tuning.gemm_shape : 0;
    gemm_plan best = {.cost = UINT64_MAX};
    for (uint32_t i = forced ? forced - 1 : 0; i < (forced ? forced : n); i++) {
        gemm_plan g = {.shape = shapes[i],
                       .blocks_across = blocks_across(p, shapes[i].tokens, false)};
        for (uint32_t j = 0; j < p->n_parts; j++)
            g.blocks_down += zn_ceil_div(p->parts[j].tiles, g.shape.tiles);
        /* Split-K is for filling the chip; the limit also bounds its workspace and counters. A
         * skinny GEMM's block shares K out itself. */
        bool can_split = !p->op->projection.experts && g.shape.spec.id != ZN_GPU_SKINNY_GEMM;
        uint64_t most = zn_min((2 + g.shape.resident) * target->processors /
                                   zn_max(1, (uint64_t)g.blocks_across * g.blocks_down),
                               can_split ? p->units : 1);
        for (g.split = 1; g.split == 1 || g.split <= zn_min(most, target->tuning.gemm_shares);
             g.split++) {
            g.cost = estimate(p, &g, target->processors);
            if (g.cost < best.cost) best = g;
        }
    }
    assert(best.shape.tiles > 0);
    /* A launch that overlaps the one before would put two blocks on each idle processor. */
    if (target->overlaps && best.shape.resident > 1 &&
        best.blocks_across * best.blocks_down * best.split <= target->processors)
        best.shape.spec.shared_bytes = target->half_shared_bytes + 1024;
    best.blocks_across = blocks_across(p, best.shape.tokens, true);
    return best;
}

/* A grouping says where the GEMM's tokens come from, once they are sorted by expert. It is all null
 * without experts. */
typedef struct grouping {
    zn_gpu_address table;  /* for each block across: its expert, and how many tokens it has */
    zn_gpu_address places; /* for each choice of each token: its place among the GEMM's tokens */
    zn_gpu_address order;  /* the reverse */
} grouping;

/* It is the first in its op's workspace, so down can find it as gate and up left it. The op has two
 * more launches. */
static grouping group_by_expert(zn_gpu_lowering *l, const problem *p, const gemm_plan *g) {
    const zn_gpu_projection *op = &p->op->projection;
    grouping made = {0};
    if (!op->experts) return made;
    made.table = zn_gpu_workspace(l, (uint64_t)g->blocks_across * 2 * sizeof(int32_t));
    made.places = zn_gpu_workspace(l, (uint64_t)p->tokens * p->choices * sizeof(int32_t));
    made.order =
        zn_gpu_workspace(l, (uint64_t)g->blocks_across * g->shape.tokens * sizeof(int32_t));
    bool is_intact = l->grouped.block_tokens == g->shape.tokens &&
                     l->grouped.until == l->n_launches && l->grouped.ids == op->ids &&
                     l->grouped.experts == op->experts && !op->is_cached;
    l->grouped.ids = op->ids;
    l->grouped.experts = op->experts;
    l->grouped.block_tokens = g->shape.tokens;
    l->grouped.until = l->n_launches + (is_intact ? 2 : 3);
    if (is_intact) return made;
    zn_gpu_launch *launch =
        zn_gpu_emit_kernel(l, p->op, ZN_GPU_GROUP_EXPERTS, l->program->device->target->max_threads);
    zn_gpu_constant_add(launch, "EXPERTS", op->experts);
    zn_gpu_constant_add(launch, "CHOICES", p->choices);
    zn_gpu_value_argument(l, launch, "expert_ids", op->ids);
    zn_gpu_address_argument(launch, "expert_table", made.table);
    zn_gpu_address_argument(launch, "places", made.places);
    zn_gpu_address_argument(launch, "order", made.order);
    zn_gpu_int_argument(launch, "n_blocks", g->blocks_across);
    zn_gpu_int_argument(launch, "block_tokens", g->shape.tokens);
    uint64_t blocks = zn_ceil_div((uint64_t)p->tokens * p->choices, launch->spec.threads);
    zn_gpu_grid(launch, zn_min(blocks, 16), 1, 1);
    return made;
}

static void lower_gemm(zn_gpu_lowering *l, problem *p) {
    const zn_device *device = l->program->device;
    gemm_plan g = choose_gemm(device, p);
    grouping groups = group_by_expert(l, p, &g);
    /* Every thread leaves the same number of vectors of four. */
    uint64_t n_results =
        (uint64_t)g.blocks_across * g.blocks_down *
        zn_round_up(g.shape.tokens * g.shape.tiles * ZN_GPU_TILE_ROWS, 4 * g.shape.spec.threads);
    packed_input packed =
        reserve_packed(l, p, g.shape.input, (uint64_t)g.blocks_across * g.shape.tokens);
    zn_gpu_address partials =
        zn_gpu_workspace(l, g.split > 1 ? n_results * g.split * sizeof(float) : 0);

    lower_pack(l, p, packed, groups.places, g.shape.headroom);

    for (uint32_t i = 0; i < p->n_parts; i++)
        p->parts[i].blocks = (uint32_t)zn_ceil_div(p->parts[i].tiles, g.shape.tiles);
    zn_gpu_launch *gemm = zn_gpu_emit(l, p->op, &g.shape.spec);
    describe_parts(l, gemm, p);
    input_constants(l, gemm, p, false);
    zn_gpu_constant_add(gemm, "SPLIT_K",
                        g.split > 1 || (g.shape.splits_at_run_time && !p->op->projection.experts));
    packed_arguments(gemm, packed);
    zn_gpu_address_argument(gemm, "expert_table", groups.table);
    zn_gpu_address_argument(gemm, "order", groups.order);
    zn_gpu_address_argument(gemm, "partials", partials);
    zn_gpu_address_argument(gemm, "counters", zn_gpu_counters(l));
    uint64_t jobs = (uint64_t)g.blocks_across * g.blocks_down;
    if (!g.shape.is_persistent)
        zn_gpu_grid(gemm, g.blocks_across, g.blocks_down, g.split);
    else
        zn_gpu_grid(gemm, g.split > 1 ? jobs : zn_min(jobs, device->target->processors), 1,
                    g.split);
}

/* This GEMM gathers its tokens, so each is packed once, and its blocks stay until all is done. */
static bool lower_grouped_gemm(zn_gpu_lowering *l, problem *p) {
    const zn_device *device = l->program->device;
    const zn_gpu_projection *op = &p->op->projection;
    if (!op->experts || !device->driver->geometry->grouped || !device->target->tuning.grouped_gemm)
        return false;
    zn_gpu_gemm_problem asked = {.tokens = p->tokens * p->choices / op->experts,
                                 .tiles = total_tiles(p),
                                 .units = p->units,
                                 .footprint = p->footprint,
                                 .types = p->types,
                                 .block_types = !p->has_floats,
                                 .experts = true};
    gemm_plan g = {0};
    if (!device->driver->geometry->grouped(device->target, &asked, &g.shape)) return false;
    g.blocks_across = blocks_across(p, g.shape.tokens, true);
    grouping groups = group_by_expert(l, p, &g);
    uint64_t inputs = (uint64_t)p->tokens * (zn_gpu_value(l, op->x)->columns / p->columns);
    packed_input packed = reserve_packed(l, p, g.shape.input, zn_round_up(inputs, 32));
    problem in_order = *p;
    in_order.choices = 0;
    lower_pack(l, &in_order, packed, 0, 0);

    p->parts[0].blocks = (uint32_t)zn_ceil_div(p->parts[0].tiles, g.shape.tiles);
    zn_gpu_launch *gemm = zn_gpu_emit(l, p->op, &g.shape.spec);
    describe_parts(l, gemm, p);
    input_constants(l, gemm, p, false);
    zn_gpu_constant_add(gemm, "SPLIT_K", 0);
    const part *only = &p->parts[0];
    if (g.shape.can_compact && device->target->tuning.compact_results &&
        op->parts[0].out == l->summed.value && only->slab->rows == only->slab->whole_rows &&
        only->rows % (2 * ZN_GPU_TILE_ROWS) == 0) {
        zn_gpu_constant_add(gemm, "COMPACT", 1);
        l->summed.is_compact = true;
    }
    packed_arguments(gemm, packed);
    zn_gpu_address_argument(gemm, "expert_table", groups.table);
    zn_gpu_address_argument(gemm, "order", groups.order);
    zn_gpu_int_argument(gemm, "n_entries", g.blocks_across);
    zn_gpu_grid(gemm, (uint64_t)g.shape.resident * device->target->processors, 1, 1);
    return true;
}

static void lower_problem(zn_gpu_lowering *l, problem *p) {
    l->workspace_used = 0;
    if (!lower_matvec(l, p) && !lower_grouped_gemm(l, p)) lower_gemm(l, p);
}

void zn_gpu_lower_projection(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_gpu_projection *projection = &op->projection;
    problem empty = {.op = op,
                     .tokens = zn_gpu_rows(l, op->dim),
                     .choices = projection->experts ? zn_gpu_value(l, projection->ids)->columns : 1,
                     .columns = zn_gpu_value(l, projection->parts[0].weight)->columns};
    empty.units = (uint32_t)zn_ceil_div(empty.columns, ZN_GPU_UNIT_COLUMNS);
    if (projection->precise) {
        zn_gpu_lower_precise(l, op);
        return;
    }
    /* Whole matrices share a launch. One that is in slabs takes a launch for each. */
    problem together = empty;
    for (uint32_t i = 0; i < projection->n_parts; i++) {
        const zn_gpu_slab *slab = first_slab(l, projection, i);
        if (slab->rows == slab->whole_rows) {
            add_part(l, &together, i, slab);
            continue;
        }
        for (; slab; slab = zn_gpu_next_slab(slab)) {
            problem alone = empty;
            add_part(l, &alone, i, slab);
            lower_problem(l, &alone);
        }
    }
    if (together.n_parts > 0) lower_problem(l, &together);
}
