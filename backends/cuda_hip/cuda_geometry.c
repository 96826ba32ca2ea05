/* cuda_geometry.c: launch configurations (tile sizes and shared memory) for NVIDIA's GPUs. */
#include "geometry.h"
#include "hopper_geometry.h"

enum {
    SHARED_GRAIN = 1024,
    LEAST_RING = 32 << 10, /* of a block of the matvec, to keep the memory busy */
};

/* Tries fewer warps until each has a ring of two footprints, and the block `least_ring` bytes. */
static bool fit_phases(const zn_gpu_tuning *tuning, const zn_gpu_matvec_problem *p, uint32_t phases,
                       uint32_t budget, uint32_t least_ring, zn_gpu_spec *spec) {
    for (uint32_t warps = zn_gpu_bucket(tuning->matvec_threads) / 32; warps >= 4; warps /= 2) {
        uint32_t fixed = zn_matvec_fixed_bytes(p, phases, warps);
        if (fixed + least_ring > budget || warps > MAX_MATVEC_WARPS) continue;
        uint32_t footprints =
            (uint32_t)zn_min(budget - fixed, tuning->matvec_ring_kib << 10) / warps / p->footprint;
        if (footprints < 2) continue;
        spec->threads = 32 * warps;
        spec->shared_bytes = fixed + warps * footprints * p->footprint;
        zn_gpu_spec_add(spec, "RING_BYTES", footprints * p->footprint);
        zn_gpu_spec_add(spec, "PHASES", phases);
        zn_gpu_spec_add(spec, "GRID_BYTES", zn_gpu_grid_bytes(p->types));
        return true;
    }
    return false;
}

static bool fit_matvec(const zn_gpu_tuning *tuning, zn_gpu_matvec_problem *p, uint32_t budget,
                       uint32_t least_ring, zn_gpu_spec *spec) {
    for (uint32_t phases = 1; phases <= p->phases; phases *= 2) {
        if (!fit_phases(tuning, p, phases, budget, phases < p->phases ? LEAST_RING : least_ring,
                        spec))
            continue;
        p->phases = phases;
        return true;
    }
    return false;
}

/* With overlap, a block leaves room for the next kernel's, but only while enough loads stay in
 * flight. Every other one takes just over half, so that no processor gets two blocks of one kernel
 * while another processor is still busy and gets none. */
static uint32_t matvec(const zn_gpu_target *t, zn_gpu_matvec_problem *p, zn_gpu_spec *spec) {
    uint32_t half = t->half_shared_bytes, blocks = t->processors * t->tuning.matvec_blocks;
    if (zn_gpu_suits_skinny(&t->tuning, p)) return 0;
    if (!t->overlaps || !fit_matvec(&t->tuning, p, half - SHARED_GRAIN, LEAST_RING, spec))
        return fit_matvec(&t->tuning, p, t->block_shared_bytes, 0, spec) ? blocks : 0;
    if (p->previous && p->previous->shared_bytes <= half) spec->shared_bytes = half + SHARED_GRAIN;
    return blocks;
}

static uint32_t gemm(const zn_gpu_target *t, const zn_gpu_gemm_problem *p,
                     zn_gpu_gemm_shape *fitting) {
    static const zn_warp_shape f16_shapes[] = {
        {2, 16, 8, 1}, {4, 8, 4, 2}, {3, 8, 4, 2}, {2, 8, 4, 2}, {2, 14, 8, 1}, {3, 7, 4, 2},
        {2, 12, 8, 1}, {2, 6, 4, 2}, {3, 5, 4, 2}, {2, 8, 8, 1}, {2, 8, 4, 1},  {2, 4, 4, 2},
        {1, 8, 8, 1},  {2, 7, 4, 1}, {3, 6, 4, 1}, {2, 6, 4, 1}, {1, 6, 8, 1},  {2, 5, 4, 1},
        {1, 4, 8, 1},  {1, 2, 8, 1}, {1, 1, 8, 1}, {1, 4, 4, 2}, {1, 2, 4, 2},  {1, 1, 4, 1},
    };
    static const zn_warp_shape int8_shapes[] = {
        {4, 8, 4, 2}, {2, 16, 8, 1}, {2, 8, 8, 2}, {3, 8, 4, 2}, {2, 8, 4, 2}, {2, 12, 8, 1},
        {2, 6, 4, 2}, {2, 8, 8, 1},  {2, 4, 4, 2}, {1, 8, 8, 1}, {2, 6, 8, 1}, {1, 6, 8, 1},
        {2, 4, 8, 1}, {1, 4, 8, 1},  {1, 2, 8, 1}, {1, 4, 4, 2}, {1, 2, 4, 2}, {1, 1, 4, 1},
    };
    static const zn_gemm_family f16 = {f16_shapes,
                                       ZN_COUNT(f16_shapes),
                                       .stages = 8,
                                       .resident = 1,
                                       .mma_cycles = 12,
                                       .weight_cycles = 30,
                                       .input = ZN_GPU_INPUT_F16,
                                       .can_accumulate_f16 = true};
    static const zn_gemm_family int8 = {int8_shapes,
                                        ZN_COUNT(int8_shapes),
                                        .stages = 8,
                                        .resident = 1,
                                        .mma_cycles = 16,
                                        .weight_cycles = 26,
                                        .input = ZN_GPU_INPUT_INT8};
    static const zn_skinny_family skinny = {.least_groups = 1,
                                            .group_registers = 16,
                                            .most_registers = 240,
                                            .most_warps = 16,
                                            .has_ring = true};
    uint32_t n = zn_fit_skinny(t, &skinny, p, fitting);
    bool integers = t->tuning.gemm_int8 && p->block_types;
    if (n == 0 && !integers && !t->tuning.gemm_half_sums) n = zn_fit_warpgroup_gemm(t, p, fitting);
    return n ? n : zn_fit_gemm(t, integers ? &int8 : &f16, p, fitting);
}

/* It has no sums in f16, so where those are faster, experts take the other GEMM. */
static bool grouped(const zn_gpu_target *t, const zn_gpu_gemm_problem *p,
                    zn_gpu_gemm_shape *shape) {
    enum { MOST_TOKENS = 160 }; /* beyond which padding costs little */
    static const zn_grouped_shape shapes[] = {
        {33, 2, 12, 4, 2}, {33, 2, 16, 8, 1}, {33, 2, 12, 8, 1}, {12, 2, 6, 8, 2},
        {24, 2, 8, 8, 1},  {0, 2, 4, 8, 2},   {0, 2, 4, 8, 1},   {0, 1, 4, 4, 1},
    };
    bool integers = t->tuning.gemm_int8 && p->block_types;
    if (!integers && !t->tuning.gemm_half_sums && zn_fit_warpgroup_grouped(t, p, shape))
        return true;
    if (p->tokens > MOST_TOKENS || (!integers && zn_gpu_suits_half_sums(&t->tuning, p)))
        return false;
    zn_grouped_family family = {shapes, ZN_COUNT(shapes), .stages = 8, .other_registers = 20,
                                .input = integers ? ZN_GPU_INPUT_INT8 : ZN_GPU_INPUT_F16};
    return zn_fit_grouped(t, &family, p, shape);
}

static zn_gpu_prefill_shape prefill(const zn_gpu_target *t, zn_gpu_cache_shape cache,
                                    zn_gpu_spec *spec) {
    enum { WARP_VALUES = 256 };
    zn_gpu_prefill_shape shape = zn_fit_warpgroup_prefill(t, cache, spec);
    if (shape.queries > 0) return shape;
    uint32_t tiles = cache.padded <= 128 && !cache.is_adjusted ? 2 : 1;
    uint32_t partners = cache.padded_values > WARP_VALUES && !cache.value_bits ? 2 : 1;
    return zn_fit_prefill(t, cache, tiles, WARP_VALUES, partners, spec);
}

/* Four warps load. Two take 16 columns each, or four if the blocks would not all run at once. */
static uint32_t delta_scan(const zn_gpu_target *t, uint32_t head_dim, uint32_t all_columns,
                           zn_gpu_spec *spec) {
    enum { LOADERS = 128, MOST_STAGES = 4 };
    uint32_t warps = all_columns <= 32 * t->processors ? 2 : 4;
    uint32_t stage_bytes = ZN_GPU_CHUNK_ROWS * (zn_gpu_vector_line_bytes(head_dim) +
                                                ZN_GPU_PAIR_LINE_BYTES + 4 * (16 * warps + 4));
    uint32_t stages = (uint32_t)zn_min(t->block_shared_bytes / stage_bytes, MOST_STAGES);
    spec->threads = 32 * warps + LOADERS;
    spec->shared_bytes = stages * stage_bytes;
    zn_gpu_spec_add(spec, "LOADERS", LOADERS);
    zn_gpu_spec_add(spec, "STAGES", stages);
    return stages >= 2 ? 16 * warps : 0;
}

const zn_gpu_geometry zn_vendor_geometry = {matvec,
                                            gemm,
                                            zn_fit_decode,
                                            prefill,
                                            .delta_scan = delta_scan,
                                            .grouped = grouped,
                                            .has_mixtures = true,
                                            .gates_input = zn_gates_input};
