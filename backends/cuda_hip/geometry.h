/* geometry.h: the launch configurations (block shapes) and shared memory of the kernels in
 * kernels/cuda_hip, as far as they are the same for both makers. Each kernel asserts, as it
 * compiles, that its size is enough. */
#ifndef ZN_GEOMETRY_H
#define ZN_GEOMETRY_H

#include "vendor.h"

enum {
    TOKEN_UNIT_BYTES = 256, /* one token's unit, as f16 */
    GROUP_TOKENS = 8,       /* the columns of an accumulator tile */
    MAX_MATVEC_WARPS = 16,
};

/* A warp takes `tiles` by `groups`; a block is `down` by `across` warps. */
typedef struct zn_warp_shape {
    uint32_t tiles, groups, down, across;
} zn_warp_shape;

typedef struct zn_gemm_family {
    const zn_warp_shape *shapes; /* the last fits any device with any type */
    size_t n_shapes;
    uint32_t stages, resident; /* the most of each */
    /* These are a processor's cycles for a unit of a tile: to multiply it by a group, and to decode
     * it. */
    uint32_t mma_cycles, weight_cycles;
    zn_gpu_input_form input;
    bool can_accumulate_f16;
} zn_gemm_family;

/* This says what a maker's skinny GEMM needs. */
typedef struct zn_skinny_family {
    uint32_t least_groups;
    uint32_t group_registers; /* for a unit of 8 tokens */
    uint32_t most_registers;  /* of a thread, by estimate */
    uint32_t most_warps;
    bool has_ring;
} zn_skinny_family;

/* In the grouped GEMM each warp takes `tiles` by all the groups. */
typedef struct zn_grouped_shape {
    uint32_t least_tokens; /* that an expert has on average */
    uint32_t tiles, groups, warps, resident;
} zn_grouped_shape;

typedef struct zn_grouped_family {
    const zn_grouped_shape *shapes; /* the first that suits and fits is taken */
    size_t n_shapes;
    uint32_t stages, other_registers;
    zn_gpu_input_form input;
} zn_grouped_family;

bool zn_fit_grouped(const zn_gpu_target *t, const zn_grouped_family *family,
                    const zn_gpu_gemm_problem *p, zn_gpu_gemm_shape *shape);

/* Returns the shared memory of the matvec kernel, without any rings. */
uint32_t zn_matvec_fixed_bytes(const zn_gpu_matvec_problem *p, uint32_t phases, uint32_t warps);

bool zn_gates_input(const zn_gpu_target *t, uint32_t type, uint32_t head_dim);

/* These are as in zn_gpu_geometry. In the last, a warp takes `tiles` tiles of queries, and makes at
 * most `value_dim` of their results. */
uint32_t zn_fit_gemm(const zn_gpu_target *t, const zn_gemm_family *family,
                     const zn_gpu_gemm_problem *p, zn_gpu_gemm_shape *shapes);
/* Lists no shape for a problem that the kernel does not suit. */
uint32_t zn_fit_skinny(const zn_gpu_target *t, const zn_skinny_family *family,
                       const zn_gpu_gemm_problem *p, zn_gpu_gemm_shape *shapes);
uint32_t zn_fit_decode(const zn_gpu_target *t, uint32_t group, zn_gpu_cache_shape cache,
                       zn_gpu_spec *spec);
zn_gpu_prefill_shape zn_fit_prefill(const zn_gpu_target *t, zn_gpu_cache_shape cache,
                                    uint32_t tiles, uint32_t value_dim, uint32_t partners,
                                    zn_gpu_spec *spec);

#endif
