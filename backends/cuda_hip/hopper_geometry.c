/* hopper_geometry.c: tile sizes and pipeline stages of Hopper's warp-specialised GEMMs and
 * attention. */
#include "hopper_geometry.h"

#include "geometry.h"

enum {
    WARPGROUP = 128,
    OWN_BYTES = 1024 + 256, /* for aligning the stages, and for their barriers */
    STATIC_BYTES = 128,
};

static bool has_enough_rows(const zn_gpu_target *t, uint32_t rows, uint32_t least) {
    return t->has_warpgroups && least > 0 && rows >= least;
}

/* Returns false if fewer than two stages fit besides the `fixed` bytes. */
static bool fit_pipeline(const zn_gpu_target *t, uint32_t mma_warps, uint32_t fixed,
                         uint32_t stage_bytes, uint32_t *stages, zn_gpu_spec *spec) {
    fixed += OWN_BYTES;
    uint32_t room = t->block_shared_bytes - STATIC_BYTES;
    *stages = fixed < room ? (uint32_t)zn_min(*stages, (room - fixed) / stage_bytes) : 0;
    if (*stages < 2) return false;
    spec->threads = 32 * mma_warps + WARPGROUP;
    spec->shared_bytes = fixed + *stages * stage_bytes;
    zn_gpu_spec_add(spec, "LOADERS", WARPGROUP);
    zn_gpu_spec_add(spec, "STAGES", *stages);
    return true;
}

uint32_t zn_fit_warpgroup_gemm(const zn_gpu_target *t, const zn_gpu_gemm_problem *p,
                               zn_gpu_gemm_shape *shapes) {
    static const zn_warp_shape warps[] = {
        {2, 16, 8, 1}, {1, 32, 8, 1}, {1, 24, 12, 1}, {1, 24, 8, 1}, {2, 12, 8, 1}, {1, 16, 12, 1},
        {1, 20, 8, 1}, {1, 16, 8, 1}, {2, 8, 8, 1},   {1, 12, 8, 1}, {1, 8, 12, 1}, {1, 8, 8, 1},
    };
    enum { MOST_STAGES = 6 };
    if (p->experts || !has_enough_rows(t, p->tokens, t->tuning.wgmma_gemm_rows)) return 0;
    uint32_t n = 0;
    for (const zn_warp_shape *warp = warps; warp < warps + ZN_COUNT(warps); warp++) {
        uint32_t tiles = warp->tiles * warp->down, tokens = warp->groups * GROUP_TOKENS;
        uint32_t stage_bytes = tokens * TOKEN_UNIT_BYTES + tiles * p->footprint;
        uint32_t stages = MOST_STAGES;
        zn_gpu_spec spec = {.id = ZN_GPU_GEMM_WGMMA};
        if (!fit_pipeline(t, warp->down, 0, stage_bytes, &stages, &spec)) continue;
        zn_gpu_spec_add(&spec, "TILES", warp->tiles);
        zn_gpu_spec_add(&spec, "GROUPS", warp->groups);
        zn_gpu_spec_add(&spec, "FOOTPRINT_BYTES", p->footprint);
        /* A unit takes as long as its products, its dequantization or its loads, and two stages
         * hide too little of those. The constants are fitted to an H200. */
        uint32_t work =
            (uint32_t)zn_max(tiles * zn_max(8 * warp->groups + 10, 90), stage_bytes / 56);
        shapes[n++] = (zn_gpu_gemm_shape){.spec = spec,
                                          .input = ZN_GPU_INPUT_SWIZZLED,
                                          .tiles = tiles,
                                          .tokens = tokens,
                                          .resident = 1,
                                          .is_persistent = true,
                                          .work_cycles = work,
                                          .wait_cycles = stages > 2 ? 100 : 300};
    }
    return n;
}

bool zn_fit_warpgroup_grouped(const zn_gpu_target *t, const zn_gpu_gemm_problem *p,
                              zn_gpu_gemm_shape *shape) {
    /* With more groups, the kernel's variants leave too few registers to overlap its products. */
    enum { MMA_WARPS = 8, TILES = 2, GROUPS = 12, TOKENS = GROUPS * GROUP_TOKENS };
    enum { DETAIL_BYTES = 16 + 12 * TOKENS, LOADER_WARPS = WARPGROUP / 32 };
    uint32_t stage_bytes =
        TOKENS * TOKEN_UNIT_BYTES + MMA_WARPS * TILES * p->footprint + DETAIL_BYTES;
    uint32_t stages = LOADER_WARPS;
    zn_gpu_spec spec = {.id = ZN_GPU_GROUPED_WGMMA};
    if (!t->has_warpgroups || !t->tuning.wgmma_experts ||
        !fit_pipeline(t, MMA_WARPS, 0, stage_bytes, &stages, &spec))
        return false;
    zn_gpu_spec_add(&spec, "TILES", TILES);
    zn_gpu_spec_add(&spec, "GROUPS", GROUPS);
    zn_gpu_spec_add(&spec, "FOOTPRINT_BYTES", p->footprint);
    *shape = (zn_gpu_gemm_shape){.spec = spec,
                                 .input = ZN_GPU_INPUT_SWIZZLED,
                                 .tiles = MMA_WARPS * TILES,
                                 .tokens = TOKENS,
                                 .resident = 1,
                                 .can_compact = true};
    return true;
}

zn_gpu_prefill_shape zn_fit_warpgroup_prefill(const zn_gpu_target *t, zn_gpu_cache_shape cache,
                                              zn_gpu_spec *spec) {
    enum { MMA_WARPS = 8, QUERIES = 16 * MMA_WARPS, MOST_STAGES = 3 };
    enum { TILE_BYTES = 32 << 10, MOST_POSITIONS = 128, MOST_VALUES = 256 };
    bool suits = !cache.value_bits && !cache.is_latent && !cache.is_adjusted;
    /* Narrow heads in a short window do not repay filling the pipeline. */
    if (cache.padded < 128 && cache.window > 0 && cache.window < 4 * MOST_POSITIONS) suits = false;
    if (!suits || !has_enough_rows(t, cache.rows, t->tuning.wgmma_attn_rows))
        return (zn_gpu_prefill_shape){0};
    uint32_t head_bytes = 2 * cache.padded, stages = MOST_STAGES;
    uint32_t positions = (uint32_t)zn_min(TILE_BYTES / head_bytes, MOST_POSITIONS);
    uint32_t value_dim = (uint32_t)zn_min(cache.padded, MOST_VALUES);
    if (!fit_pipeline(t, MMA_WARPS, QUERIES * head_bytes, positions * (head_bytes + 2 * value_dim),
                      &stages, spec))
        return (zn_gpu_prefill_shape){0};
    spec->id = ZN_GPU_ATTENTION_WGMMA;
    zn_gpu_spec_add(spec, "PARTNERS", 1);
    zn_gpu_spec_add(spec, "TILES", 1);
    zn_gpu_spec_add(spec, "POSITIONS", positions);
    return (zn_gpu_prefill_shape){QUERIES, value_dim, .can_split = true, .runs_alone = true};
}
