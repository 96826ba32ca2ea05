/* geometry.c: the launch configurations (workgroup and tile sizes) of the kernels that use no
 * matrix instructions. Kernels size their own shared memory from their constants, so the sizes here
 * repeat their declarations. */
#include <assert.h>

#include "type_sizes.h"
#include "zinc_glsl.h"

enum { MAX_DEPTH = 4, MAX_FLOAT_TOKENS = 4, DECODE_THREADS = 256, DECODE_HEADS = 4 };
enum { COPY_BYTES = 1024 }; /* of a codebook */

static uint32_t block_threads(const zn_gpu_target *t, uint32_t most) {
    uint32_t threads = (uint32_t)zn_min(zn_gpu_bucket(most), t->max_threads);
    assert(threads > 0);
    return threads;
}

static bool has_codebook(uint64_t types) {
    enum {
        FLOATS,
        LEGACY_QUANTS = 0,
        K_QUANTS = 0,
        GRID_QUANTS = 0,
        TERNARY_QUANTS = 0,
        CODEBOOK_QUANTS
    };
#define BIT_IF_CODEBOOK(context, NAME, family, ...) | (family)*ZN_TYPE_BIT(NAME)
    return types & (0 ZN_GLSL_FORMATS(BIT_IF_CODEBOOK, 0));
}

uint32_t zn_glsl_codebook_bytes(uint64_t types) {
    return (uint32_t)zn_max(zn_gpu_grid_bytes(types), has_codebook(types) ? COPY_BYTES : 0);
}

static uint32_t count_codebooks(uint64_t types) {
    uint32_t n = 0;
    for (uint64_t bit = 1; bit; bit *= 2) n += zn_glsl_codebook_bytes(types & bit) > 0;
    return n;
}

/* A grid takes the room of several copies. */
void zn_glsl_add_codebook(const zn_gpu_target *t, uint64_t types, uint32_t other_bytes,
                          zn_gpu_spec *spec) {
    uint32_t least = zn_glsl_codebook_bytes(types) / COPY_BYTES;
    if (least == 0) return;
    uint32_t copies = has_codebook(types) ? zn_gpu_bucket(t->tuning.codebook_kib + 1) / 2 : 1;
    while (copies > 1 && other_bytes + copies * COPY_BYTES > t->block_shared_bytes) copies /= 2;
    zn_gpu_spec_add(spec, "CODEBOOK_COPIES", (uint32_t)zn_max(copies, least));
}

/* `staged` counts the units of input that a block keeps in shared memory. */
static uint32_t matvec_bytes(uint32_t subgroup, uint32_t tokens, uint32_t threads,
                             uint32_t staged) {
    uint32_t summed_lanes = (uint32_t)zn_max(zn_min(subgroup, 32), 8);
    return staged * zn_gpu_input_unit_bytes(ZN_GPU_INPUT_INT8) +
           (tokens + 1) * threads / subgroup * 4 + tokens * threads / summed_lanes * 128 + 128;
}

static bool matvec_fits(const zn_gpu_target *t, uint32_t subgroup, const zn_gpu_matvec_problem *p,
                        uint32_t threads, uint32_t staged) {
    return matvec_bytes(subgroup, p->tokens, threads, staged) + p->extra_bytes +
               zn_max(zn_glsl_codebook_bytes(p->types), COPY_BYTES) <=
           t->block_shared_bytes;
}

uint32_t zn_glsl_matvec(const zn_gpu_target *t, uint32_t subgroup, bool integer_dot,
                        zn_gpu_matvec_problem *p, zn_gpu_spec *spec) {
    const zn_gpu_tuning *tuning = &t->tuning;
    uint32_t threads = block_threads(t, tuning->matvec_threads), blocks = tuning->matvec_blocks;
    uint32_t units = p->tokens * p->units;
    bool integers = integer_dot && p->block_types;
    /* Larger blocks take in several tokens, or list a codebook, fewer times. */
    if (integers && (p->tokens > 1 || zn_glsl_codebook_bytes(p->types) > 0)) {
        uint32_t resident = threads * blocks;
        threads = block_threads(t, tuning->matvec_large_threads);
        while (threads > 128 && !matvec_fits(t, subgroup, p, threads, 0)) threads /= 2;
        blocks = (uint32_t)zn_max(resident / threads, 1);
    }
    bool fits = matvec_fits(t, subgroup, p, threads, units);
    /* An input too long for shared memory is read as it is, which suits only a single token. */
    if (p->tokens == 1 && !fits) integers = false;
    if (!integers && (p->is_gated || spec->id != ZN_GPU_MATVEC)) return 0;
    if (spec->id == ZN_GPU_MIXTURE_DOWN && count_codebooks(p->types) > 1) return 0;
    if (!integers && p->tokens > MAX_FLOAT_TOKENS) return 0;
    p->phases = 1;
    bool packed = integers && p->tokens > 1 && (!fits || units > tuning->matvec_staged_units);
    if (packed) p->input = ZN_GPU_INPUT_INT8;
    if (!matvec_fits(t, subgroup, p, threads, 0)) return 0;
    /* A packed input comes from memory too, and a second unit in flight only slows that down. */
    uint32_t ring_bytes = packed ? 0 : tuning->matvec_ring_kib << 10;
    uint32_t depth = (uint32_t)(ring_bytes / zn_max(threads / 32, 1) / p->footprint);
    spec->threads = threads;
    zn_gpu_spec_add(spec, "INT8", integers);
    zn_glsl_add_codebook(
        t, p->types,
        matvec_bytes(subgroup, p->tokens, threads, integers && !packed ? units : 0) +
            p->extra_bytes,
        spec);
    zn_gpu_spec_add(spec, "PACKED", packed);
    zn_gpu_spec_add(spec, "DEPTH",
                    zn_gpu_bucket((uint32_t)zn_min(zn_max(depth, 1), MAX_DEPTH) + 1) / 2);
    return t->processors * blocks;
}

uint32_t zn_glsl_decode(const zn_gpu_target *t, uint32_t group, zn_gpu_cache_shape cache,
                        zn_gpu_spec *spec) {
    (void)t, (void)cache;
    spec->threads = DECODE_THREADS;
    return (uint32_t)zn_ceil_div(group, zn_ceil_div(group, DECODE_HEADS));
}
