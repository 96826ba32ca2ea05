/* portable.h: the vector layer (types.h) with no intrinsics, for any processor. */
#ifndef ZN_CPU_SIMD_PORTABLE_H
#define ZN_CPU_SIMD_PORTABLE_H

#include "half.h"

enum { LANES = 4, FLOAT_ROWS = 4, SIGNED_CODES = 1 };

#include "simd/types.h"

typedef int16_t vs __attribute__((vector_size(4 * LANES)));

INLINE vf vf_fma(vf a, vf b, vf c) {
    return a * b + c;
}

INLINE vf vf_max(vf a, vf b) {
    return vf_select(a > b, a, b);
}

INLINE float vf_sum(vf value) {
    return (value[0] + value[1]) + (value[2] + value[3]);
}

INLINE vf vf_swap_pairs(vf value) {
    return (vf){value[1], value[0], value[3], value[2]};
}

INLINE vf vf_load_bfloat(const void *from) {
    uint16_t halves[LANES];
    memcpy(halves, from, sizeof halves);
    return (vf)((vu){halves[0], halves[1], halves[2], halves[3]} << 16);
}

INLINE vf vf_load_half(const void *from) {
    return vf_from_half_bits((vu)vf_load_bfloat(from) >> 16);
}

INLINE void vf_store_half(void *to, vf value) {
    uint16_t halves[LANES];
    for (int i = 0; i < LANES; i++) halves[i] = zn_half_from_float(value[i]);
    memcpy(to, halves, sizeof halves);
}

INLINE vu vu_load_bytes(const uint8_t *from) {
    return (vu){from[0], from[1], from[2], from[3]};
}

INLINE void vu_load_transposed(const uint8_t *from, size_t stride, vu words[4]) {
    vu rows[4];
    UNROLL for (size_t i = 0; i < 4; i++) rows[i] = (vu)vf_load(from + i * stride);
    UNROLL for (int i = 0; i < 4; i++) {
        words[i] = (vu){rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
    }
}

INLINE vu vu_look_up(const uint8_t *table, vu codes) {
    uint8_t bytes[sizeof codes];
    memcpy(bytes, &codes, sizeof codes);
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = table[bytes[i]];
    return (vu)vf_load(bytes);
}

INLINE void vu_look_up_halves(const uint16_t *table, int n, vu pair[2]) {
    (void)n;
    UNROLL for (int v = 0; v < 2; v++) {
        vus halves = (vus)pair[v];
        UNROLL for (int i = 0; i < 2 * LANES; i++) halves[i] = table[halves[i]];
        pair[v] = (vu)halves;
    }
}

INLINE int32_t vi_largest(vi value) {
    int32_t best = value[0];
    for (int i = 1; i < LANES; i++) best = value[i] > best ? value[i] : best;
    return best;
}

INLINE void vi_store_bytes(int8_t *to, vi value) {
    for (int i = 0; i < LANES; i++) to[i] = (int8_t)value[i];
}

/* Two products of signed bytes fit 16 bits. */
INLINE vi dot_codes(const vu *codes, const int8_t *x, int first, int n, int max_code) {
    (void)max_code;
    vi total = {0};
    UNROLL for (int run = first; run < first + n; run++) {
        uint32_t four;
        memcpy(&four, x + 4 * run, sizeof four);
        vus a = (vus)codes[run], b = (vus)(four + (vu){0});
        vs pairs = ((vs)(a << 8) >> 8) * ((vs)(b << 8) >> 8) + ((vs)a >> 8) * ((vs)b >> 8);
        total += ((vi)((vu)pairs << 16) >> 16) + ((vi)pairs >> 16);
    }
    return total;
}

#endif
