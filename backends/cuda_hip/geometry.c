/* geometry.c: launch configurations (tile sizes, pipeline stages and shared memory) of the GEMM and
 * attention kernels, for CUDA and HIP alike. */
#include "geometry.h"

enum { STATIC_SHARED_BYTES = 128, DECODE_WARPS = 8, PREFILL_WARPS = 4 };

/* Inputs stay under 2^8, so an f16 accumulator overflows only if its weights add up to more than
 * that. */
enum { F16_ACCUMULATE_HEADROOM = 7 };

uint32_t zn_matvec_fixed_bytes(const zn_gpu_matvec_problem *p, uint32_t phases, uint32_t warps) {
    return p->tokens * (p->units / phases * (TOKEN_UNIT_BYTES + 4) + warps * (2 * 64 + 4)) + 16;
}

uint32_t zn_fit_gemm(const zn_gpu_target *t, const zn_gemm_family *family, uint32_t footprint,
                     zn_gpu_gemm_shape *shapes) {
    bool accumulates_f16 = family->can_accumulate_f16 && t->tuning.gemm_half_sums;
    uint32_t n = 0;
    for (size_t i = 0; i < family->n_shapes; i++) {
        zn_warp_shape warp = family->shapes[i];
        uint32_t across = warp.across, tiles = warp.tiles * warp.down;
        uint32_t groups = warp.groups * across;
        uint32_t stage_bytes = groups * GROUP_TOKENS * TOKEN_UNIT_BYTES + tiles * footprint;
        uint32_t stages =
            (uint32_t)zn_min((t->block_shared_bytes - STATIC_SHARED_BYTES) / stage_bytes,
                             zn_max(zn_min(t->tuning.gemm_stages, family->stages), 2));
        /* F16 accumulation keeps four steps of weights. */
        uint32_t registers = warp.tiles * (4 * warp.groups + (accumulates_f16 ? 16 : 0)) +
                             (accumulates_f16 ? 16 : 48);
        if (stages < 2 || (registers > t->tuning.gemm_registers && i + 1 < family->n_shapes))
            continue;
        zn_gpu_gemm_shape *s = &shapes[n++];
        /* A unit takes as long as its matrix instructions and dequantisation, or as its loads. */
        *s = (zn_gpu_gemm_shape){.spec = {.id = ZN_GPU_GEMM,
                                          .threads = 32 * warp.down * across,
                                          .shared_bytes = stages * stage_bytes},
                                 .input = ZN_GPU_INPUT_F16,
                                 .tiles = tiles,
                                 .tokens = groups * GROUP_TOKENS,
                                 .headroom = accumulates_f16 ? F16_ACCUMULATE_HEADROOM : 0,
                                 .resident = family->resident,
                                 .unit_cycles =
                                     (uint32_t)zn_max(tiles * (groups * family->mma_cycles +
                                                               across * family->weight_cycles),
                                                      stage_bytes / 24) *
                                         family->resident +
                                     150};
        zn_gpu_spec_add(&s->spec, "TILES", warp.tiles);
        zn_gpu_spec_add(&s->spec, "GROUPS", warp.groups);
        zn_gpu_spec_add(&s->spec, "WARPS_ACROSS", across);
        zn_gpu_spec_add(&s->spec, "STAGES", stages);
        zn_gpu_spec_add(&s->spec, "FOOTPRINT_BYTES", footprint);
        zn_gpu_spec_add(&s->spec, "F16_ACCUMULATE", accumulates_f16);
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
                                    uint32_t tiles, uint32_t value_dim, zn_gpu_spec *spec) {
    uint32_t padded = cache.padded, positions = ZN_GPU_PAGE_MULTIPLE;
    value_dim = (uint32_t)zn_min(padded, value_dim);
    uint32_t staged = cache.value_bits ? padded + padded * cache.value_bits / 8 + 8 : 0;
    uint32_t queries = PREFILL_WARPS * tiles * 16;
    /* The loop tries fewer positions at a time, and then fewer queries. */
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
    /* Merging KV splits needs a few more bytes, which the widest heads may leave no room for. */
    return (zn_gpu_prefill_shape){
        queries, value_dim, spec->shared_bytes + STATIC_SHARED_BYTES <= t->block_shared_bytes};
}
