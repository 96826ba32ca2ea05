/* kernels.h: the SIMD kernels of the fast path, built once for each instruction set from the same
 * source. They work on plain arrays, and need no alignment. Threads: any. */
#ifndef ZN_CPU_KERNELS_H
#define ZN_CPU_KERNELS_H

#include <stdbool.h>

#include "zinc_module.h"

enum { ZN_INT8_BLOCK = 32 };

/* A block is 32 activations quantized to int8, each about scale * code. */
typedef struct zn_int8_block {
    int8_t codes[ZN_INT8_BLOCK];
    float scale;
    float sum;          /* the sum of all 32, as rounded */
    float half_sums[2]; /* the sum of each 16 */
} zn_int8_block;

/* Computes acc[t][r] += x[t] . weights[r], for the rows of one tile (layout.h). `weights` is
 * n_blocks of the type's blocks; `x` is [32 columns of them][token]. */
typedef void zn_block_kernel(const uint8_t *weights, size_t n_blocks, const zn_int8_block *x,
                             size_t n_tokens, float *acc, size_t acc_stride);

/* This describes the GEMM c[rows][n] += a[rows][k] . b[k][n]. Strides count floats. */
typedef struct zn_float_gemm {
    const float *a;
    const void *b;
    const void *upcoming; /* as many bytes as b has are prefetched from here; any address will do */
    float *c;
    uint32_t b_type; /* F32, F16, BF16 or F8_E4M3 */
    size_t rows, k;
    size_t n; /* a multiple of twice the lanes */
    size_t a_stride, c_stride;
} zn_float_gemm;

/* A tile of a quantized KV cache is this many rows of this many codes. In a row of 4 bits, byte i
 * holds codes i and i + 16. Rows of 2 bits are in order, from each byte's low bits up; rows of 3
 * bits are the same, followed by every code's top bit. */
enum { ZN_CODE_TILE = 32 };

enum { ZN_DELTA_COLUMNS = 32 };

/* This describes one token's update by the delta rule, on ZN_DELTA_COLUMNS value columns of a
 * head. */
typedef struct zn_delta_step {
    const float *from;  /* [d][those columns] */
    float *to;          /* may be `from` */
    const float *q, *k; /* d long, and already normalised */
    const float *v;
    float *y;
    size_t d, n_columns; /* only that many of v and y exist */
    float decay, beta;
} zn_delta_step;

/* This describes one token's update by a selective scan, on some of a head's values. */
typedef struct zn_scan_step {
    const float *from;  /* [value][stride] */
    float *to;          /* may be `from` */
    const float *q, *k; /* `stride` long, with zeros after the true end */
    const float *v;
    float *y;
    size_t n_values, stride; /* The stride is a multiple of 32. */
    float decay, step, skip;
} zn_scan_step;

/* This is a GLU's or an ACTIVATE's function. */
typedef struct zn_activation {
    uint32_t kind;              /* a ZN_ACT_* value */
    float gate_limit, up_limit; /* of ZN_ACT_SITU */
} zn_activation;

struct zn_block_format;

/* An output may be the same array as an input. */
typedef struct zn_cpu_kernels {
    uint32_t lanes; /* floats in a vector: 4, 8 or 16 */

    /* Returns NULL for a type that has no decoder. */
    zn_block_kernel *(*block_kernel)(uint32_t type);
    /* Packs n_blocks of each row of one tile, of a block type in the file's layout. As many bytes
     * as it writes are prefetched from `upcoming`. */
    void (*interleave)(const struct zn_block_format *format, const uint8_t *from, size_t row_bytes,
                       size_t n_blocks, const uint8_t *upcoming, uint8_t *to);
    void (*multiply_floats)(const zn_float_gemm *gemm);
    /* Block i goes to out[i * out_stride]. */
    void (*quantize)(const float *x, size_t n_blocks, zn_int8_block *out, size_t out_stride);

    void (*add)(const float *a, const float *b, float *y, size_t n);
    void (*scale)(const float *x, float factor, float *y, size_t n);
    /* These compute y += x factor, and y += a b. */
    void (*add_scaled)(const float *x, float factor, float *y, size_t n);
    void (*multiply_add)(const float *a, const float *b, float *y, size_t n);
    void (*glu)(zn_activation activation, const float *gate, const float *up, float *y, size_t n);
    void (*softcap)(const float *x, float limit, float *y, size_t n);
    float (*sum_of_squares)(const float *x, size_t n);
    /* `weight` may be NULL. */
    void (*norm)(const float *x, const float *weight, float epsilon, float *y, size_t n);
    void (*layer_norm)(const float *x, const float *weight, const float *bias, float epsilon,
                       float *y, size_t n);
    /* Takes one of ACTIVATE's ZN_ACT_* values. */
    void (*activate)(uint32_t activation, const float *x, float *y, size_t n);
    /* y[i] = x[i] cosines[i] + x[i's partner] sines[i], where y is not x. */
    void (*rotate)(const float *x, const float *cosines, const float *sines, bool adjacent,
                   float *y, size_t n);
    void (*to_half)(const float *x, uint16_t *y, size_t n);

    /* Applies the Hadamard rotation of the quantized KV types, or its inverse. */
    void (*rotate_head)(float *x, size_t d, bool back);
    /* Expands one tile's codes to their levels. As many bytes as it has are prefetched from
     * `upcoming`. */
    void (*expand_codes)(uint32_t bits, const uint8_t *codes, const uint8_t *upcoming, float *y);

    void (*delta_step)(const zn_delta_step *step);
    void (*scan_step)(const zn_scan_step *step);

    /* Returns NaN if any element is NaN. */
    float (*largest)(const float *x, size_t n);
    /* y = e^((x - largest) * factor), or 0 where x < floor. Returns the sum. */
    float (*exponentials)(const float *x, float largest, float factor, float floor, float *y,
                          size_t n);
} zn_cpu_kernels;

/* Each table exists only on its own architecture, and may be called only where the processor has
 * that instruction set. */
extern const zn_cpu_kernels zn_kernels_scalar;
extern const zn_cpu_kernels zn_kernels_avx2, zn_kernels_avx512, zn_kernels_avx512vnni;
extern const zn_cpu_kernels zn_kernels_neon, zn_kernels_neon_dotprod;

#endif
