/* geometry.c: the launch configurations (workgroup and tile sizes) of the kernels in kernels/metal.
 * None has been timed. */
#include "context.h"
#include "zinc_glsl.h"

enum { THREADS = 4 * ZN_MTL_LANES, GEMM_ROWS = 64, QUERIES = 32, WIDEST_SLICE = 128 };

static uint32_t matvec(const zn_gpu_target *t, zn_gpu_matvec_problem *p, zn_gpu_spec *spec) {
    return zn_glsl_matvec(t, ZN_MTL_LANES, false, p, spec);
}

static uint32_t gemm(const zn_gpu_target *t, const zn_gpu_gemm_problem *p,
                     zn_gpu_gemm_shape *shapes) {
    (void)t, (void)p;
    enum { RESIDENT = 2 };
    uint32_t n = 0;
    for (uint32_t tokens = 64; tokens >= 16; tokens /= 2, n++) {
        /* A core makes 128 multiply-adds a cycle, and a weight takes about four operations to
         * decode. */
        shapes[n] = (zn_gpu_gemm_shape){.spec = {.id = ZN_GPU_GEMM, .threads = THREADS},
                                        .input = ZN_GPU_INPUT_F16,
                                        .tiles = GEMM_ROWS / ZN_GPU_TILE_ROWS,
                                        .tokens = tokens,
                                        .resident = RESIDENT,
                                        .work_cycles = GEMM_ROWS * (tokens + 4),
                                        .wait_cycles = 600};
        zn_gpu_spec_add(&shapes[n].spec, "BLOCK_TOKENS", tokens);
    }
    return n;
}

/* Wide heads take fewer positions at a time, to stay within 32 KiB. */
static zn_gpu_prefill_shape prefill(const zn_gpu_target *t, zn_gpu_cache_shape cache,
                                    zn_gpu_spec *spec) {
    (void)t;
    spec->threads = THREADS;
    zn_gpu_spec_add(spec, "POSITIONS", cache.padded > WIDEST_SLICE ? 16 : 32);
    zn_gpu_spec_add(spec, "QUERIES", QUERIES);
    return (zn_gpu_prefill_shape){QUERIES, (uint32_t)zn_min(cache.padded_values, WIDEST_SLICE),
                                  .can_split = false};
}

const zn_gpu_geometry zn_mtl_geometry = {matvec, gemm, zn_glsl_decode, prefill,
                                         .has_mixtures = false};
