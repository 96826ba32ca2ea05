/* matmul.h: the cache-blocked GEMM that MATMUL and MOE_MATMUL share: a block of tokens times a
 * panel of a packed matrix's rows. Threads: any, each with its own accumulators. */
#ifndef ZN_CPU_MATMUL_H
#define ZN_CPU_MATMUL_H

#include "launches.h"

enum {
    ZN_TOKEN_BLOCK = 64,
    ZN_PANEL_STRIPS = 4,
    /* The stride is an odd number of cache lines, so that tokens' accumulators fall in different
     * cache sets. */
    ZN_ACC_STRIDE = ZN_PANEL_STRIPS * ZN_STRIP_ROWS + 16,
    ZN_PATCH_ACC = ZN_TOKEN_BLOCK * ZN_ACC_STRIDE,
    /* The scratch holds a gate's accumulators and an up's. */
    ZN_MATMUL_SCRATCH = 2 * ZN_PATCH_ACC * sizeof(float),
};

typedef struct zn_cpu_factor {
    const zn_cpu_kernels *kernels;
    zn_cpu_packed weights;
    const zn_value_desc *mapped; /* NULL, or a matrix that is packed as it is used */
    zn_block_kernel *kernel;     /* NULL for a float type */
    const float *bias;           /* one for each row, or NULL */
    const float *scales;         /* one for each expert, or NULL */
    size_t expert_rows;
} zn_cpu_factor;

/* Returns the factor of a MATMUL or MOE_MATMUL on the fast path. */
zn_cpu_factor zn_cpu_factor_of(const zn_program *program, const zn_cpu_op *op);

/* A patch is at most a block of tokens and a panel of rows, which starts at a strip and lies in one
 * expert. */
typedef struct zn_cpu_patch {
    const float *floats;          /* [token][column], for a float type */
    const zn_int8_block *rounded; /* [32 columns][token], for a block type */
    size_t n_tokens, n_columns;
    size_t row, n_rows;
} zn_cpu_patch;

/* Fills acc[token * ZN_ACC_STRIDE + row of the patch]. */
void zn_cpu_multiply_patch(const zn_cpu_factor *factor, const zn_cpu_patch *patch, float *acc);

#endif
