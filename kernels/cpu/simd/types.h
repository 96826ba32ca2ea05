/* types.h: vectors of LANES 32-bit elements, which the including file has defined. Arithmetic,
 * shifts and comparisons are the compiler's own. Each instruction set's header adds:
 *
 *   FLOAT_ROWS      rows of a float GEMM whose accumulators, two vectors each, fit the registers
 *   SIGNED_CODES    1 if dot_codes takes 8-bit codes as signed, 0 if as unsigned
 *   vf_max(a, b)    NaN if b is
 *   vf_fma, vf_sum, vf_swap_pairs, vf_load_half, vf_store_half, vf_load_bfloat
 *   vi_largest, vi_store_bytes, vu_load_bytes
 *   vu_load_transposed(from, stride, words)    words[i] gets word i < 4 of LANES rows
 *   vu_look_up(table, codes)    replaces each byte, which is below 16, by that entry of the table
 *   vu_look_up_halves(table, n, pair)    does so in place for each 16 bits of two vectors, in a
 *       table of n entries: a power of two, at least 64. It may read one entry more
 *   dot_codes(codes, x, first, n, max_code)    in each lane, the sum over runs first to first + n
 *       of the lane's four bytes of codes[run] times x[4 run] to x[4 run + 3]. No x is -128 */
#ifndef ZN_CPU_SIMD_TYPES_H
#define ZN_CPU_SIMD_TYPES_H

#include <stdint.h>
#include <string.h>

/* This marks code that is only fast once its constant arguments are known. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

enum { CACHE_LINE = 64 };

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint16_t vus __attribute__((vector_size(4 * LANES)));

/* Adding this rounds a small float to an integer, which the low bits of the sum then hold. */
static const float rounder = 0x1.8p23F;

INLINE vf vf_all(float value) {
    return value - (vf){0};
}

INLINE vf vf_load(const void *from) {
    vf value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void vf_store(float *to, vf value) {
    memcpy(to, &value, sizeof value);
}

INLINE vf vf_from_ints(vi value) {
    return __builtin_convertvector(value, vf);
}

INLINE vf vf_select(vi mask, vf if_set, vf if_clear) {
    return (vf)(((vi)if_set & mask) | ((vi)if_clear & ~mask));
}

/* This is zn_float_from_half, on every lane at once. */
INLINE vf vf_from_half_bits(vu bits) {
    vi rest = (vi)(bits & 0x7fff);
    vi normal = ((rest << 13) + ((127 - 15) << 23)) | ((rest >= 0x7c00) & 0x7f800000);
    vf size = vf_select(rest < 0x0400, vf_from_ints(rest) * 0x1p-24F, (vf)normal);
    return (vf)((vu)size | bits >> 15 << 31);
}

/* Loads the first n elements, or a whole vector if there are that many; other lanes hold `fill`. */
INLINE vf vf_load_some(const float *from, size_t n, float fill) {
    if (n >= LANES) return vf_load(from);
    float lanes[LANES];
    vf_store(lanes, vf_all(fill));
    memcpy(lanes, from, n * sizeof *from);
    return vf_load(lanes);
}

INLINE void vf_store_some(float *to, size_t n, vf value) {
    if (n >= LANES) {
        vf_store(to, value);
        return;
    }
    float lanes[LANES];
    vf_store(lanes, value);
    memcpy(to, lanes, n * sizeof *to);
}

#endif
