/* geometry.c: the launch configurations (workgroup and tile sizes) of the kernels in kernels/glsl.
 * Kernels size their own shared memory from their constants, so the sizes here repeat their
 * declarations; the validation layer checks the result against the device's limit. */
#include "context.h"
#include "zinc_glsl.h"

enum {
    REDUCTION_BYTES = 512, /* what common.glsl declares, in blocks of up to 256 threads */
};

static const zn_vk_target *own(const zn_gpu_target *t) {
    return (const zn_vk_target *)t;
}

static uint32_t matvec(const zn_gpu_target *t, zn_gpu_matvec_problem *p, zn_gpu_spec *spec) {
    return zn_glsl_matvec(t, own(t)->subgroup, own(t)->integer_dot, p, spec);
}

/* A block takes `step` strips of `rows` by `tokens` at a time. It is `down` by `across` subgroups,
 * or without cooperative matrices rows / 4 by `across` threads. When none fits, the last that the
 * matrices divide is used. */
typedef struct gemm_shape {
    uint32_t rows, tokens, step, across, down;
} gemm_shape;

static const gemm_shape cooperative_shapes[] = {
    {128, 256, 1, 4, 2}, {128, 128, 1, 2, 2}, {128, 128, 2, 2, 2}, {128, 128, 2, 2, 4},
    {128, 128, 1, 2, 4}, {128, 128, 1, 4, 4}, {128, 64, 1, 1, 4},  {128, 64, 2, 2, 4},
    {128, 32, 2, 1, 4},  {64, 32, 4, 2, 4},   {64, 16, 4, 1, 4},   {64, 16, 1, 1, 4},
    {32, 32, 1, 2, 2},   {32, 16, 1, 2, 2},
};

static const gemm_shape scalar_shapes[] = {
    {64, 128, 1, 16, 0},
    {64, 64, 2, 8, 0},
    {64, 16, 4, 8, 0},
    {32, 32, 1, 8, 0},
};

/* Returns false if the shape does not fit, though *out is filled. */
static bool fit_gemm(const zn_vk_target *t, const gemm_shape *s, uint32_t footprint,
                     zn_gpu_gemm_shape *out) {
    uint32_t threads = s->across * (s->down ? s->down * t->subgroup : s->rows / 4);
    uint32_t stage_bytes = (s->rows + s->tokens) * (4 * s->step + 1) * 16;
    uint32_t stages = (uint32_t)zn_min((t->gpu.block_shared_bytes - REDUCTION_BYTES) / stage_bytes,
                                       zn_min(t->gpu.tuning.gemm_stages, 2));
    uint32_t accumulator_bytes = s->across * t->matrix.m * (s->rows + 4 * s->down) * 4;
    uint32_t shared_bytes = (uint32_t)zn_max(stages * stage_bytes, accumulator_bytes);
    uint64_t registers = s->rows * s->tokens / threads +
                         zn_ceil_div(s->rows * s->step, threads) * zn_ceil_div(footprint, 192) +
                         zn_ceil_div(4 * s->tokens * s->step, threads) * 4;
    /* A unit's cycles go to multiplying, to operands read from shared memory and to filling it. */
    uint32_t products = s->rows * s->tokens / (s->down ? 9 : 1);
    uint32_t reads = s->rows * s->across + s->tokens * s->down;
    uint32_t resident = (uint32_t)zn_max(1, zn_min(32768 / (threads * (registers + 48)) * 2, 4));
    *out = (zn_gpu_gemm_shape){
        .spec = {.id = ZN_GPU_GEMM, .threads = threads, .shared_bytes = shared_bytes},
        .input = ZN_GPU_INPUT_F16,
        .tiles = s->rows / ZN_GPU_TILE_ROWS,
        .tokens = s->tokens,
        .resident = resident,
        .unit_cycles =
            resident * (products + reads + 6 * s->rows + 2 * s->tokens) + 1200 / s->step};
    zn_gpu_spec_add(&out->spec, "BLOCK_ROWS", s->rows);
    zn_gpu_spec_add(&out->spec, "BLOCK_TOKENS", s->tokens);
    zn_gpu_spec_add(&out->spec, "ACROSS", s->across);
    zn_gpu_spec_add(&out->spec, "STEP", s->step);
    zn_gpu_spec_add(&out->spec, "STAGES", stages);
    return stages > 0 && shared_bytes + REDUCTION_BYTES <= t->gpu.block_shared_bytes &&
           threads <= t->gpu.max_threads && registers <= t->gpu.tuning.gemm_registers;
}

static uint32_t gemm(const zn_gpu_target *t, uint32_t footprint, zn_gpu_gemm_shape *shapes) {
    bool cooperative = own(t)->matrix.m > 0;
    const gemm_shape *table = cooperative ? cooperative_shapes : scalar_shapes;
    size_t count = cooperative ? ZN_COUNT(cooperative_shapes) : ZN_COUNT(scalar_shapes);
    uint32_t n = 0;
    for (const gemm_shape *s = table; s < table + count; s++)
        if (s->tokens / s->across >= own(t)->matrix.m)
            n += fit_gemm(own(t), s, footprint, &shapes[n]);
    return n ? n : 1;
}

static zn_gpu_prefill_shape prefill(const zn_gpu_target *t, zn_gpu_cache_shape cache,
                                    zn_gpu_spec *spec) {
    const zn_vk_target *v = own(t);
    uint32_t padded = cache.padded, value_dim = (uint32_t)zn_min(padded, 128);
    /* The widest queries take 128 registers, and twice that on RDNA3. */
    if (padded > 256 && t->tuning.gemm_registers < 128) return (zn_gpu_prefill_shape){0};
    uint32_t query_lanes = v->matrix.m ? v->subgroup / v->matrix.m : 0;
    for (uint32_t positions = 32; v->matrix.m && positions >= zn_max(16, 4 * query_lanes);
         positions /= 2) {
        for (uint32_t n = t->tuning.prefill_subgroups; n >= 2; n /= 2) {
            uint32_t queries = n * v->matrix.m, threads = n * v->subgroup;
            uint32_t bytes =
                positions * (padded + value_dim + 16) * 2 + queries * (6 * positions + 32);
            /* A thread holds its share of the next positions, besides its queries and
             * accumulators. */
            if (bytes + REDUCTION_BYTES > t->block_shared_bytes || threads > t->max_threads ||
                (positions > 16 && (padded > 128 || positions * padded > 32 * threads)))
                continue;
            spec->threads = threads;
            zn_gpu_spec_add(spec, "POSITIONS", positions);
            return (zn_gpu_prefill_shape){queries, value_dim, true};
        }
    }
    return (zn_gpu_prefill_shape){0};
}

const zn_gpu_geometry zn_vk_geometry = {matvec, gemm, zn_glsl_decode, prefill};
