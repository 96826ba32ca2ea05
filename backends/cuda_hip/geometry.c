/* geometry.c: the block shapes and shared memory of the kernels in kernels/cuda_hip. Each kernel
 * asserts, as it compiles, that the size given here is enough. */
#include "driver.h"

enum {
    TOKEN_UNIT_BYTES = 256, /* one token's unit, as f16 */
    GROUP_TOKENS = 8,       /* the columns of one matrix instruction */
    STATIC_SHARED_BYTES = 128,
    SHARED_GRAIN = 1024,
    LEAST_RING = 32 << 10, /* of a block of the matrix-vector kernel, to keep the memory busy */
    DECODE_WARPS = 8,
    PREFILL_WARPS = 4,
};

/* Tries fewer warps until each has a ring of two windows, and the block `least_ring` bytes. */
static bool fit_phases(const zn_gpu_tuning *tuning, const zn_gpu_matvec_problem *p, uint32_t phases,
                       uint32_t budget, uint32_t least_ring, zn_gpu_spec *spec) {
    for (uint32_t warps = zn_gpu_bucket(tuning->matvec_threads) / 32; warps >= 4; warps /= 2) {
        uint32_t fixed =
            p->tokens * (p->units / phases * (TOKEN_UNIT_BYTES + 4) + warps * (2 * 64 + 4)) + 16;
        if (fixed + least_ring > budget || warps > 16) continue;
        uint32_t windows =
            (uint32_t)zn_min(budget - fixed, tuning->matvec_ring_kib << 10) / warps / p->window;
        if (windows < 2) continue;
        spec->threads = 32 * warps;
        spec->shared_bytes = fixed + warps * windows * p->window;
        zn_gpu_spec_add(spec, "RING_BYTES", windows * p->window);
        zn_gpu_spec_add(spec, "PHASES", phases);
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
    /* Without overlap, the GEMM is faster for more. */
    if (p->tokens > 4 && !t->overlaps) return 0;
    if (!t->overlaps || !fit_matvec(&t->tuning, p, half - SHARED_GRAIN, LEAST_RING, spec))
        return fit_matvec(&t->tuning, p, t->block_shared_bytes, 0, spec) ? blocks : 0;
    if (p->previous && p->previous->shared_bytes <= half) spec->shared_bytes = half + SHARED_GRAIN;
    return blocks;
}

/* A warp takes `tiles` by `groups`; a block is `down` by `across` warps. The last fits any device
 * with any type. */
static const struct {
    uint32_t tiles, groups, down, across;
} gemm_shapes[] = {
    {2, 16, 8, 1}, {4, 8, 4, 2}, {2, 8, 4, 2}, {2, 8, 8, 1}, {2, 4, 4, 2}, {1, 8, 8, 1},
    {1, 4, 8, 1},  {1, 2, 8, 1}, {1, 1, 8, 1}, {1, 4, 4, 2}, {1, 2, 4, 2}, {1, 1, 4, 1},
};

static uint32_t gemm(const zn_gpu_target *t, uint32_t window, zn_gpu_gemm_shape *shapes) {
    uint32_t n = 0;
    for (size_t i = 0; i < ZN_COUNT(gemm_shapes); i++) {
        uint32_t across = gemm_shapes[i].across, tiles = gemm_shapes[i].tiles * gemm_shapes[i].down;
        uint32_t groups = gemm_shapes[i].groups * across;
        uint32_t stage_bytes = groups * GROUP_TOKENS * TOKEN_UNIT_BYTES + tiles * window;
        uint32_t stages =
            (uint32_t)zn_min((t->block_shared_bytes - STATIC_SHARED_BYTES) / stage_bytes,
                             zn_max(t->tuning.gemm_stages, 2));
        if (stages < 2) continue;
        zn_gpu_gemm_shape *s = &shapes[n++];
        /* A unit takes as long as its matrix instructions and dequantisation, or as its loads. */
        *s = (zn_gpu_gemm_shape){
            .spec = {.id = ZN_GPU_GEMM,
                     .threads = 32 * gemm_shapes[i].down * across,
                     .shared_bytes = stages * stage_bytes},
            .tiles = tiles,
            .tokens = groups * GROUP_TOKENS,
            .resident = 1,
            .unit_cycles =
                (uint32_t)zn_max(tiles * groups * 14 + tiles * across * 24, stage_bytes / 24) +
                150};
        zn_gpu_spec_add(&s->spec, "TILES", gemm_shapes[i].tiles);
        zn_gpu_spec_add(&s->spec, "GROUPS", gemm_shapes[i].groups);
        zn_gpu_spec_add(&s->spec, "WARPS_ACROSS", across);
        zn_gpu_spec_add(&s->spec, "STAGES", stages);
        zn_gpu_spec_add(&s->spec, "WINDOW_BYTES", window);
    }
    return n;
}

static uint32_t decode(const zn_gpu_target *t, uint32_t group, zn_gpu_cache_shape cache,
                       zn_gpu_spec *spec) {
    (void)t;
    uint32_t padded = cache.padded, heads = (uint32_t)zn_min(group, GROUP_TOKENS);
    spec->threads = 32 * DECODE_WARPS;
    spec->shared_bytes =
        DECODE_WARPS * heads * ((uint32_t)zn_min(padded, ZN_GPU_DECODE_VALUE_DIM) + 4) * 4 +
        (heads + 2) * (padded + 32) * 2 + (cache.value_bits ? DECODE_WARPS * padded * 4 : 0);
    return heads;
}

static zn_gpu_prefill_shape prefill(const zn_gpu_target *t, zn_gpu_cache_shape cache,
                                    zn_gpu_spec *spec) {
    uint32_t padded = cache.padded, value_dim = (uint32_t)zn_min(padded, 256);
    uint32_t staged = cache.value_bits ? padded + padded * cache.value_bits / 8 + 8 : 0;
    uint32_t tiles = padded <= 128 ? 2 : 1, queries = PREFILL_WARPS * tiles * 16;
    uint32_t positions = ZN_GPU_PAGE_MULTIPLE;
    /* Fewer positions at a time, and then fewer queries. */
    for (;;) {
        spec->shared_bytes =
            ((queries + positions) * (padded + 8) + positions * (value_dim + 8)) * 2 +
            positions * staged;
        if (spec->shared_bytes <= t->block_shared_bytes) break;
        *(positions > 16 ? &positions : &queries) /= 2;
    }
    spec->threads = 32 * queries / (tiles * 16);
    zn_gpu_spec_add(spec, "TILES", tiles);
    zn_gpu_spec_add(spec, "POSITIONS", positions);
    /* Joining shares needs a few more bytes, which the widest heads may leave no room for. */
    return (zn_gpu_prefill_shape){
        queries, value_dim, spec->shared_bytes + STATIC_SHARED_BYTES <= t->block_shared_bytes};
}

const zn_gpu_geometry zn_cuda_geometry = {matvec, gemm, decode, prefill};
