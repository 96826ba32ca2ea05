/* geometry.c: the launch configurations (workgroup and tile sizes) of the kernels in kernels/glsl.
 * Kernels size their own shared memory from their constants, so the sizes here repeat their
 * declarations; the validation layer checks the result against the device's limit. */
#include "context.h"
#include "zinc_glsl.h"

/* A subgroup that takes a head alone takes a slice of wider values. */
enum { MOST_WHOLE = 192, SLICE = 128 };

static const zn_vk_target *own(const zn_gpu_target *t) {
    return (const zn_vk_target *)t;
}

static uint32_t matvec(const zn_gpu_target *t, zn_gpu_matvec_problem *p, zn_gpu_spec *spec) {
    if (own(t)->lane_parts > 0 && zn_gpu_suits_skinny(&t->tuning, p)) return 0;
    return zn_glsl_matvec(t, own(t)->subgroup, own(t)->integer_dot, p, spec);
}

static bool reads_values_in_keys(const zn_vk_target *t, zn_gpu_cache_shape cache) {
    return t->lane_parts == 4 && cache.padded_values < cache.padded;
}

/* The input is gated as it is rounded to int8, where a subgroup's lanes have 8 columns each. */
static bool gates_input(const zn_gpu_target *t, uint32_t type, uint32_t head_dim) {
    return own(t)->integer_dot && zn_type_size_of(type)->block_weights > 1 &&
           (head_dim == 0 || (head_dim >= 8 && 8 * own(t)->subgroup % head_dim == 0));
}

/* Returns the shared memory that attention's keys and values take. */
static uint32_t staged_bytes(const zn_vk_target *t, zn_gpu_cache_shape cache, uint32_t positions,
                             uint32_t key_dim, uint32_t value_dim) {
    if (reads_values_in_keys(t, cache)) return 2 * (positions * (key_dim + 8) + value_dim + 16);
    uint32_t padded_lines = t->lane_parts == 4 ? positions : value_dim > 256 ? 1 : value_dim;
    return 2 * positions * (key_dim + value_dim + 8) + 16 * padded_lines;
}

static zn_gpu_prefill_shape name_prefill(zn_gpu_spec *spec, uint32_t threads, uint32_t positions,
                                         uint32_t split, zn_gpu_prefill_shape shape) {
    spec->threads = threads;
    zn_gpu_spec_add(spec, "POSITIONS", positions);
    zn_gpu_spec_add(spec, "SPLIT", split);
    zn_gpu_spec_add(spec, "QUERIES", shape.queries);
    return shape;
}

/* A lane takes 16 elements of a head, or more if the subgroup is small. */
static zn_gpu_prefill_shape scalar_prefill(const zn_vk_target *t, uint32_t padded,
                                           zn_gpu_spec *spec) {
    enum { THREADS = 256 };
    uint32_t split = (uint32_t)zn_min(padded / 16, t->subgroup), positions = 32;
    uint32_t room = (uint32_t)zn_max(t->gpu.tuning.gemm_registers * split / (2 * padded), 1);
    uint32_t own = zn_gpu_bucket(room + 1) / 2;
    while (positions * padded > (t->gpu.tuning.few_registers ? 8 : 16) * THREADS) positions /= 2;
    return name_prefill(spec, THREADS, positions, split,
                        (zn_gpu_prefill_shape){THREADS / split * (uint32_t)zn_min(own, 4), padded,
                                               .can_split = true});
}

/* Returns no queries if the block does not fit. `split` subgroups take the same queries. */
static zn_gpu_prefill_shape fit_prefill(const zn_vk_target *t, zn_gpu_cache_shape cache,
                                        uint32_t split, zn_gpu_spec *spec) {
    uint32_t used = cache.value_bits ? cache.padded
                                     : (uint32_t)zn_max(zn_round_up(cache.width, 16 * split), 64);
    uint32_t values = cache.padded_values < cache.padded ? cache.padded_values : used;
    uint32_t value_dim = split > 1 || values <= MOST_WHOLE ? values : SLICE,
             query_lanes = t->subgroup / t->matrix.m;
    uint32_t most = t->gpu.tuning.few_registers ? (uint32_t)zn_max(16, 4 * query_lanes) : 32;
    uint32_t subgroups = (uint32_t)zn_max(t->gpu.tuning.prefill_subgroups, split);
    if (reads_values_in_keys(t, cache) && split > 1) subgroups = (uint32_t)zn_max(subgroups, 8);
    for (uint32_t positions = most; positions >= zn_max(16, 4 * query_lanes); positions /= 2) {
        for (uint32_t n = subgroups; n >= zn_max(split, 2); n /= 2) {
            uint32_t slots = n * t->matrix.m, threads = n * t->subgroup;
            uint32_t bytes =
                staged_bytes(t, cache, positions, used, value_dim) + slots * (6 * positions + 36);
            /* A thread holds its share of the next positions, besides its queries and accumulators.
             */
            if (bytes + ZN_VK_REDUCTION_BYTES > t->gpu.block_shared_bytes ||
                threads > t->gpu.max_threads ||
                (positions > 16 && (used > 128 || positions * used > 32 * threads)))
                continue;
            return name_prefill(
                spec, threads, positions, split,
                (zn_gpu_prefill_shape){slots / split, value_dim, .can_split = true});
        }
    }
    return (zn_gpu_prefill_shape){0};
}

static zn_gpu_prefill_shape prefill(const zn_gpu_target *t, zn_gpu_cache_shape cache,
                                    zn_gpu_spec *spec) {
    if (own(t)->matrix.m == 0) return scalar_prefill(own(t), cache.padded_values, spec);
    /* A quantized cache is rotated in runs of 128 elements, which one subgroup must hold. */
    uint32_t share = t->tuning.prefill_width < 128 && !cache.value_bits ? 64 : 128;
    uint32_t padded = cache.padded_values;
    uint32_t split = padded > zn_max(t->tuning.prefill_width, share) ? padded / share : 1;
    /* A latent key is whole runs of 64 elements, which four subgroups can share. One alone would
     * find the scores again for each slice of the values. */
    if (padded < cache.padded)
        split = (uint32_t)zn_min(zn_max(split, padded > MOST_WHOLE ? 2 : 1), 4);
    return fit_prefill(own(t), cache, split, spec);
}

static uint32_t delta_scan(const zn_gpu_target *t, uint32_t head_dim, uint32_t all_columns,
                           zn_gpu_spec *spec) {
    (void)all_columns;
    enum {
        THREADS = 256,
        COLUMNS = 32,
        PRODUCT_BYTES = 4 * COLUMNS + 16,
        OPERAND_BYTES = 2 * COLUMNS + 16
    };
    uint64_t bytes = ZN_GPU_CHUNK_ROWS * (uint64_t)(zn_gpu_vector_line_bytes(head_dim) +
                                                    ZN_GPU_PAIR_LINE_BYTES + 2 * PRODUCT_BYTES) +
                     zn_max(head_dim, 2 * ZN_GPU_CHUNK_ROWS) * OPERAND_BYTES + THREADS;
    spec->threads = THREADS;
    bool fits = bytes <= t->block_shared_bytes && THREADS <= t->max_threads;
    return fits && own(t)->matrix.m && own(t)->subgroup >= 8 ? COLUMNS : 0;
}

const zn_gpu_geometry zn_vk_geometry = {matvec,
                                        zn_vk_gemm_shapes,
                                        zn_glsl_decode,
                                        prefill,
                                        .delta_scan = delta_scan,
                                        .has_mixtures = true,
                                        .gates_input = gates_input};
