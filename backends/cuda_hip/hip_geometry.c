/* hip_geometry.c: launch configurations (tile sizes and shared memory) for AMD's GPUs, where a
 * block has 64 KiB of shared memory and a thread 256 registers. The cycles come from the
 * instruction counts: nothing here has been timed. */
#include "geometry.h"

enum { MAX_DOT_TOKENS = 4 };

static uint32_t matvec(const zn_gpu_target *t, zn_gpu_matvec_problem *p, zn_gpu_spec *spec) {
    uint32_t warps =
        (uint32_t)zn_min(zn_gpu_bucket(t->tuning.matvec_threads) / 32, MAX_MATVEC_WARPS);
    for (uint32_t phases = 1; p->tokens <= MAX_DOT_TOKENS && phases <= p->phases; phases *= 2) {
        spec->shared_bytes = zn_matvec_fixed_bytes(p, phases, warps);
        if (spec->shared_bytes > t->block_shared_bytes) continue;
        spec->threads = 32 * warps;
        p->phases = phases;
        zn_gpu_spec_add(spec, "RING_BYTES", 0);
        zn_gpu_spec_add(spec, "PHASES", phases);
        zn_gpu_spec_add(spec, "GRID_BYTES", zn_gpu_grid_bytes(p->types));
        return t->processors * t->tuning.matvec_blocks;
    }
    return 0;
}

/* An instruction takes two groups. Copies are synchronous, so a third stage would hide nothing. */
static uint32_t gemm(const zn_gpu_target *t, const zn_gpu_gemm_problem *p,
                     zn_gpu_gemm_shape *fitting) {
    static const zn_warp_shape shapes[] = {
        {2, 8, 4, 1}, {2, 4, 4, 2}, {1, 8, 8, 1}, {2, 6, 4, 1}, {1, 4, 8, 1},
        {1, 2, 8, 1}, {1, 4, 4, 1}, {1, 2, 4, 1}, {1, 2, 2, 1},
    };
    static const zn_gemm_family family = {shapes,
                                          ZN_COUNT(shapes),
                                          .stages = 2,
                                          .resident = 2,
                                          .mma_cycles = 32,
                                          .weight_cycles = 48,
                                          .input = ZN_GPU_INPUT_F16};
    /* RDNA 3 holds each operand twice. */
    static const zn_skinny_family skinny = {
        .least_groups = 2, .group_registers = 48, .most_registers = 192, .most_warps = 8};
    uint32_t n = zn_fit_skinny(t, &skinny, p, fitting);
    return n ? n : zn_fit_gemm(t, &family, p, fitting);
}

/* A warp has registers for only one tile, which costs more than padding does once experts have many
 * tokens. */
static bool grouped(const zn_gpu_target *t, const zn_gpu_gemm_problem *p,
                    zn_gpu_gemm_shape *shape) {
    enum { MOST_TOKENS = 48 };
    static const zn_grouped_shape shapes[] = {{24, 1, 8, 8, 1}, {0, 1, 4, 8, 1}, {0, 1, 4, 4, 1}};
    static const zn_grouped_family family = {shapes, ZN_COUNT(shapes), .stages = 2,
                                             .other_registers = 100, .input = ZN_GPU_INPUT_F16};
    if (p->tokens > MOST_TOKENS || !zn_fit_grouped(t, &family, p, shape)) return false;
    shape->resident = 2; /* a processor is a pair of compute units */
    return true;
}

static zn_gpu_prefill_shape prefill(const zn_gpu_target *t, zn_gpu_cache_shape cache,
                                    zn_gpu_spec *spec) {
    return zn_fit_prefill(t, cache, 1, 128, 1, spec);
}

const zn_gpu_geometry zn_vendor_geometry = {matvec,
                                            gemm,
                                            zn_fit_decode,
                                            prefill,
                                            .grouped = grouped,
                                            .has_mixtures = true,
                                            .gates_input = zn_gates_input};
