/* geometry.c: the block shapes of the kernels that use no matrix instructions. Kernels size their
 * own shared memory from their constants, so the sums here repeat their declarations. */
#include "zinc_glsl.h"

enum { MAX_DEPTH = 4, MAX_TOKENS = 4, DECODE_THREADS = 256, DECODE_HEADS = 4 };

static uint32_t matvec_bytes(uint32_t subgroup, const zn_gpu_matvec_problem *p, uint32_t threads,
                             bool integers) {
    uint32_t staged = integers ? p->tokens * 4 * p->units : 1;
    uint32_t summed_lanes = (uint32_t)zn_max(zn_min(subgroup, 32), 8);
    return 40 * staged + (p->tokens + 1) * threads / subgroup * 4 +
           p->tokens * threads / summed_lanes * 128 + 64;
}

uint32_t zn_glsl_matvec(const zn_gpu_target *t, uint32_t subgroup, bool integer_dot,
                        zn_gpu_matvec_problem *p, zn_gpu_spec *spec) {
    uint32_t threads = (uint32_t)zn_min(zn_gpu_bucket(t->tuning.matvec_threads), t->max_threads);
    bool integers = integer_dot && p->block_types;
    if (p->tokens > MAX_TOKENS) return 0;
    p->phases = 1;
    /* An input too long for shared memory is read as it is, which suits only a single token. */
    if (p->tokens == 1 && matvec_bytes(subgroup, p, threads, integers) > t->block_shared_bytes)
        integers = false;
    if (matvec_bytes(subgroup, p, threads, integers) > t->block_shared_bytes) return 0;
    uint32_t depth =
        (uint32_t)((t->tuning.matvec_ring_kib << 10) / zn_max(threads / 32, 1) / p->window);
    spec->threads = threads;
    zn_gpu_spec_add(spec, "INTEGER_DOT", integers);
    zn_gpu_spec_add(spec, "DEPTH",
                    zn_gpu_bucket((uint32_t)zn_min(zn_max(depth, 1), MAX_DEPTH) + 1) / 2);
    return t->processors * t->tuning.matvec_blocks;
}

uint32_t zn_glsl_decode(const zn_gpu_target *t, uint32_t group, zn_gpu_cache_shape cache,
                        zn_gpu_spec *spec) {
    (void)t, (void)cache;
    spec->threads = DECODE_THREADS;
    return (uint32_t)zn_ceil_div(group, zn_ceil_div(group, DECODE_HEADS));
}
