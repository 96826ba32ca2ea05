/* neon.h: the vector layer (types.h) for 64-bit Arm, with dot products if they are enabled. */
#ifndef ZN_CPU_SIMD_NEON_H
#define ZN_CPU_SIMD_NEON_H

#include <arm_neon.h>

enum { LANES = 4, FLOAT_ROWS = 8, SIGNED_CODES = 1 };

#include "simd/types.h"

INLINE vf vf_fma(vf a, vf b, vf c) {
    return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE vf vf_max(vf a, vf b) {
    return (vf)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
}

INLINE float vf_sum(vf value) {
    return vaddvq_f32((float32x4_t)value);
}

INLINE vf vf_swap_pairs(vf value) {
    return (vf)vrev64q_f32((float32x4_t)value);
}

INLINE vf vf_load_half(const void *from) {
    return (vf)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

INLINE void vf_store_half(void *to, vf value) {
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)value)));
}

INLINE vf vf_load_bfloat(const void *from) {
    return (vf)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16);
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
    return (vu)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)codes);
}

/* Two moves to general registers cost less than one for each index. */
INLINE void vu_look_up_halves(const uint16_t *table, int n, vu pair[2]) {
    (void)n;
    UNROLL for (int v = 0; v < 2; v++) {
        const uint64_t fours[] = {vgetq_lane_u64((uint64x2_t)pair[v], 0),
                                  vgetq_lane_u64((uint64x2_t)pair[v], 1)};
        vus entries = {0};
        UNROLL for (int i = 0; i < 8; i++) entries[i] = table[fours[i / 4] >> i % 4 * 16 & 0xffff];
        pair[v] = (vu)entries;
    }
}

INLINE int32_t vi_largest(vi value) {
    return vmaxvq_s32((int32x4_t)value);
}

INLINE void vi_store_bytes(int8_t *to, vi value) {
    int16x4_t words = vmovn_s32((int32x4_t)value);
    int8x8_t bytes = vmovn_s16(vcombine_s16(words, words));
    memcpy(to, &bytes, LANES);
}

#if defined(__ARM_FEATURE_DOTPROD)
INLINE vi dot_codes(const vu *codes, const int8_t *x, int first, int n, int max_code) {
    (void)max_code;
    int32x4_t total = vdupq_n_s32(0);
    UNROLL for (int run = first; run < first + n; run += 4) {
        int8x16_t sixteen = vld1q_s8(x + 4 * run);
        total = vdotq_laneq_s32(total, (int8x16_t)codes[run], sixteen, 0);
        total = vdotq_laneq_s32(total, (int8x16_t)codes[run + 1], sixteen, 1);
        total = vdotq_laneq_s32(total, (int8x16_t)codes[run + 2], sixteen, 2);
        total = vdotq_laneq_s32(total, (int8x16_t)codes[run + 3], sixteen, 3);
    }
    return (vi)total;
}
#else
/* Products are summed in 16 bits for as many runs as cannot overflow them, and then widened. */
INLINE vi dot_codes(const vu *codes, const int8_t *x, int first, int n, int max_code) {
    const int together = INT16_MAX / (127 * (max_code < 128 ? max_code : 128));
    int32x4_t low = vdupq_n_s32(0), high = low;
    int16x8_t low_products = vdupq_n_s16(0), high_products = low_products;
    UNROLL for (int i = 0; i < n; i++) {
        int32_t four;
        memcpy(&four, x + 4 * (first + i), sizeof four);
        int8x16_t a = (int8x16_t)codes[first + i], b = (int8x16_t)vdupq_n_s32(four);
        low_products = vmlal_s8(low_products, vget_low_s8(a), vget_low_s8(b));
        high_products = vmlal_high_s8(high_products, a, b);
        if ((i + 1) % together && i + 1 < n) continue;
        low = vpadalq_s16(low, low_products);
        high = vpadalq_s16(high, high_products);
        low_products = high_products = vdupq_n_s16(0);
    }
    return (vi)vpaddq_s32(low, high);
}
#endif

#endif
