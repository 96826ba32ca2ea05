/* geometry.c: launch configurations (tile sizes, pipeline stages and shared memory) of the GEMM and
 * attention kernels, for CUDA and HIP alike. */
#include "geometry.h"

enum { STATIC_SHARED_BYTES = 128, RESERVED_BYTES = 1024, DECODE_WARPS = 8, PREFILL_WARPS = 4 };

/* Inputs stay under 2^8, so an f16 accumulator overflows only if its weights add up to more than
 * that. */
enum { F16_ACCUMULATE_HEADROOM = 7 };

uint32_t zn_matvec_fixed_bytes(const zn_gpu_matvec_problem *p, uint32_t phases, uint32_t warps) {
    return p->tokens * (p->units / phases * (TOKEN_UNIT_BYTES + 4) + warps * (2 * 64 + 4)) + 16 +
           zn_gpu_grid_bytes(p->types) + p->extra_bytes;
}

/* A warp norms the heads of a unit, four columns to a lane. */
bool zn_gates_input(const zn_gpu_target *t, uint32_t type, uint32_t head_dim) {
    (void)t, (void)type;
    return head_dim == 0 || (head_dim >= 4 && ZN_GPU_UNIT_COLUMNS % head_dim == 0);
}

uint32_t zn_fit_gemm(const zn_gpu_target *t, const zn_gemm_family *family,
                     const zn_gpu_gemm_problem *p, zn_gpu_gemm_shape *shapes) {
    bool accumulates_f16 = family->can_accumulate_f16 && zn_gpu_suits_half_sums(&t->tuning, p);
    uint32_t n = 0, footprint = p->footprint;
    for (size_t i = 0; i < family->n_shapes; i++) {
        zn_warp_shape warp = family->shapes[i];
        uint32_t across = warp.across, tiles = warp.tiles * warp.down;
        uint32_t groups = warp.groups * across;
        uint32_t stage_bytes =
            groups * GROUP_TOKENS * zn_gpu_input_unit_bytes(family->input) + tiles * footprint;
        /* Two small blocks share a processor if each still has three stages. */
        uint32_t warps = warp.down * across, room = t->block_shared_bytes - STATIC_SHARED_BYTES;
        bool small = warps <= 4 || (warps <= 8 && warp.tiles * warp.groups <= 4);
        bool paired = small && 2 * (3 * stage_bytes + RESERVED_BYTES) <= room;
        if (paired) room = room / 2 - RESERVED_BYTES;
        uint32_t stages = (uint32_t)zn_min(
            room / stage_bytes, zn_max(zn_min(t->tuning.gemm_stages, family->stages), 2));
        /* F16 accumulation keeps four steps of weights. */
        uint32_t registers = warp.tiles * (4 * warp.groups + (accumulates_f16 ? 16 : 0)) +
                             (accumulates_f16 ? 16 : 48);
        if (stages < 2 || (registers > t->tuning.gemm_registers && i + 1 < family->n_shapes))
            continue;
        zn_gpu_gemm_shape *s = &shapes[n++];
        /* A unit takes as long as its matrix instructions, dequantisation and reads of the tokens,
         * or as its loads. */
        uint32_t issued = tiles * (groups * family->mma_cycles + across * family->weight_cycles) +
                          4 * groups * warp.down;
        uint32_t work = (uint32_t)zn_max(issued, stage_bytes / 24);
        *s = (zn_gpu_gemm_shape){.spec = {.id = ZN_GPU_GEMM,
                                          .threads = 32 * warps,
                                          .shared_bytes = stages * stage_bytes},
                                 .input = family->input,
                                 .tiles = tiles,
                                 .tokens = groups * GROUP_TOKENS,
                                 .headroom = accumulates_f16 ? F16_ACCUMULATE_HEADROOM : 0,
                                 .resident = paired ? 2 : family->resident,
                                 .splits_at_run_time = true,
                                 .work_cycles = work,
                                 .wait_cycles = 320,
                                 .lone_cycles = 2 * work / (3 * warps)};
        zn_gpu_spec_add(&s->spec, "TILES", warp.tiles);
        zn_gpu_spec_add(&s->spec, "GROUPS", warp.groups);
        zn_gpu_spec_add(&s->spec, "WARPS_ACROSS", across);
        zn_gpu_spec_add(&s->spec, "STAGES", stages);
        zn_gpu_spec_add(&s->spec, "FOOTPRINT_BYTES", footprint);
        zn_gpu_spec_add(&s->spec, "F16_ACCUMULATE", accumulates_f16);
        zn_gpu_spec_add(&s->spec, "INT8", family->input == ZN_GPU_INPUT_INT8);
    }
    return n;
}

/* Returns false if a block of that many warps and tiles does not fit. */
static bool fit_skinny(const zn_gpu_target *t, const zn_skinny_family *family,
                       const zn_gpu_gemm_problem *p, zn_warp_shape warp, zn_gpu_gemm_shape *shape) {
    uint32_t warps = warp.down, fragments = warp.tiles * warp.groups;
    /* A thread holds its accumulators, a unit of the tokens, and one of two tiles. */
    uint32_t registers = 4 * fragments + family->group_registers * warp.groups +
                         2 * (uint32_t)zn_min(p->footprint / 128, 17) + 36;
    uint32_t most = (t->block_shared_bytes - STATIC_SHARED_BYTES) / warps;
    uint32_t depth =
        (uint32_t)zn_min(most, (t->tuning.skinny_ring_kib << 10) / warps) / p->footprint;
    depth = (uint32_t)zn_min(depth, zn_max(3, warp.tiles * zn_ceil_div(p->units, warps)));
    uint32_t ring = (uint32_t)zn_max(fragments * 512, family->has_ring ? depth * p->footprint : 0);
    if (registers > zn_min(2048 / warps, family->most_registers) || ring > most ||
        (family->has_ring && depth < 3))
        return false;
    /* Four warps issue at once. A unit takes as long as its instructions, or as its loads. */
    uint32_t issued = warp.tiles * (p->footprint / 32 + 4 * warp.groups);
    uint32_t loaded =
        (warp.tiles * p->footprint + warp.groups * GROUP_TOKENS * TOKEN_UNIT_BYTES) / 24;
    *shape = (zn_gpu_gemm_shape){
        .spec = {.id = ZN_GPU_SKINNY_GEMM, .threads = 32 * warps, .shared_bytes = warps * ring},
        .input = ZN_GPU_INPUT_F16,
        .tiles = warp.tiles,
        .tokens = warp.groups * GROUP_TOKENS,
        .units = warps,
        .resident = 1,
        .work_cycles = warps * (uint32_t)zn_max(issued, loaded)};
    zn_gpu_spec_add(&shape->spec, "TILES", warp.tiles);
    zn_gpu_spec_add(&shape->spec, "GROUPS", warp.groups);
    zn_gpu_spec_add(&shape->spec, "RING_BYTES", ring);
    return true;
}

uint32_t zn_fit_skinny(const zn_gpu_target *t, const zn_skinny_family *family,
                       const zn_gpu_gemm_problem *p, zn_gpu_gemm_shape *shapes) {
    static const uint32_t tile_counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 10, 12};
    enum { MOST_GROUPS = 4 };
    /* It takes twice as many tokens of a matrix that would fill the chip only with split-K. */
    uint32_t most_tokens = t->tuning.skinny_tokens * (p->tiles <= 3 * t->processors ? 2 : 1);
    if (p->experts || p->tokens > most_tokens) return 0;
    uint64_t all_groups = zn_ceil_div(p->tokens, GROUP_TOKENS);
    uint32_t groups = (uint32_t)zn_ceil_div(all_groups, zn_ceil_div(all_groups, MOST_GROUPS)),
             n = 0;
    uint32_t most_warps =
        (uint32_t)zn_min(zn_min(zn_gpu_bucket(t->tuning.skinny_threads) / 32, family->most_warps),
                         zn_max(zn_gpu_bucket(p->units), 4));
    for (size_t i = 0; i < ZN_COUNT(tile_counts); i++) {
        zn_warp_shape warp = {tile_counts[i], (uint32_t)zn_round_up(groups, family->least_groups),
                              most_warps, 1};
        while (warp.down >= 4 && !fit_skinny(t, family, p, warp, &shapes[n])) warp.down /= 2;
        n += warp.down >= 4;
    }
    return n;
}

uint32_t zn_fit_decode(const zn_gpu_target *t, uint32_t group, zn_gpu_cache_shape cache,
                       zn_gpu_spec *spec) {
    uint32_t padded = cache.padded;
    spec->threads = 32 * DECODE_WARPS;
    for (uint32_t most = GROUP_TOKENS;; most /= 2) {
        uint32_t heads = (uint32_t)zn_min(group, most);
        spec->shared_bytes =
            DECODE_WARPS * heads * ((uint32_t)zn_min(padded, ZN_GPU_DECODE_VALUE_DIM) + 4) * 4 +
            (heads + 2) * (padded + 32) * 2 + (cache.value_bits ? DECODE_WARPS * padded * 4 : 0);
        if (spec->shared_bytes + STATIC_SHARED_BYTES <= t->block_shared_bytes) return heads;
    }
}

zn_gpu_prefill_shape zn_fit_prefill(const zn_gpu_target *t, zn_gpu_cache_shape cache,
                                    uint32_t tiles, uint32_t value_dim, uint32_t partners,
                                    zn_gpu_spec *spec) {
    uint32_t padded = cache.padded, positions = ZN_GPU_PAGE_MULTIPLE;
    value_dim = (uint32_t)zn_min(cache.padded_values, value_dim * partners);
    uint32_t staged = cache.value_bits ? padded + padded * cache.value_bits / 8 + 8 : 0;
    uint32_t queries = PREFILL_WARPS * tiles * 16;
    /* The loop tries fewer positions at a time, and then fewer queries. */
    for (;;) {
        spec->shared_bytes =
            ((queries + positions) * (padded + 8) + positions * (value_dim + 8)) * 2 +
            positions * (staged + (partners > 1 ? partners * queries * 4 : 0));
        if (spec->shared_bytes <= t->block_shared_bytes) break;
        *(positions > 16 ? &positions : &queries) /= 2;
    }
    spec->threads = 32 * partners * queries / (tiles * 16);
    zn_gpu_spec_add(spec, "PARTNERS", partners);
    zn_gpu_spec_add(spec, "TILES", tiles);
    zn_gpu_spec_add(spec, "POSITIONS", positions);
    /* Merging KV splits needs a few more bytes, which the widest heads may leave no room for. */
    return (zn_gpu_prefill_shape){queries, value_dim,
                                  .can_split = spec->shared_bytes + STATIC_SHARED_BYTES <=
                                               t->block_shared_bytes};
}
