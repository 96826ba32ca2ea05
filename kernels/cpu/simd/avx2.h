/* avx2.h: the vector layer (types.h) for AVX2 with FMA and F16C. */
#ifndef ZN_CPU_SIMD_AVX2_H
#define ZN_CPU_SIMD_AVX2_H

#include <immintrin.h>

enum { LANES = 8, FLOAT_ROWS = 6, SIGNED_CODES = 0 };

#include "simd/types.h"

INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vf vf_max(vf a, vf b) {
    return _mm256_max_ps(a, b);
}

INLINE float vf_sum(vf value) {
    __m128 sums = _mm256_castps256_ps128(value) + _mm256_extractf128_ps(value, 1);
    sums += _mm_movehl_ps(sums, sums);
    return sums[0] + sums[1];
}

INLINE vf vf_swap_pairs(vf value) {
    return _mm256_permute_ps(value, _MM_SHUFFLE(2, 3, 0, 1));
}

INLINE vf vf_load_half(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

INLINE void vf_store_half(void *to, vf value) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vf vf_load_bfloat(const void *from) {
    return (vf)((vu)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)) << 16);
}

INLINE vu vu_load_bytes(const uint8_t *from) {
    return (vu)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
}

INLINE void vu_load_transposed(const uint8_t *from, size_t stride, vu words[4]) {
    __m256i rows[4];
    UNROLL for (size_t i = 0; i < 4; i++) {
        const uint8_t *row = from + i * stride;
        rows[i] = _mm256_loadu2_m128i((const void *)(row + 4 * stride), (const void *)row);
    }
    __m256i low[2] = {_mm256_unpacklo_epi32(rows[0], rows[1]),
                      _mm256_unpacklo_epi32(rows[2], rows[3])};
    __m256i high[2] = {_mm256_unpackhi_epi32(rows[0], rows[1]),
                       _mm256_unpackhi_epi32(rows[2], rows[3])};
    words[0] = (vu)_mm256_unpacklo_epi64(low[0], low[1]);
    words[1] = (vu)_mm256_unpackhi_epi64(low[0], low[1]);
    words[2] = (vu)_mm256_unpacklo_epi64(high[0], high[1]);
    words[3] = (vu)_mm256_unpackhi_epi64(high[0], high[1]);
}

INLINE vu vu_look_up(const uint8_t *table, vu codes) {
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (vu)_mm256_shuffle_epi8(entries, (__m256i)codes);
}

INLINE void vu_look_up_halves(const uint16_t *table, int n, vu pair[2]) {
    (void)n;
    UNROLL for (int v = 0; v < 2; v++) {
        vu low = (vu)_mm256_i32gather_epi32((const void *)table, (__m256i)(pair[v] & 0xffff), 2);
        vu high = (vu)_mm256_i32gather_epi32((const void *)table, (__m256i)(pair[v] >> 16), 2);
        pair[v] = (vu)_mm256_blend_epi16((__m256i)low, (__m256i)(high << 16), 0xaa);
    }
}

INLINE int32_t vi_largest(vi value) {
    __m128i best = _mm_max_epi32(_mm256_castsi256_si128((__m256i)value),
                                 _mm256_extracti128_si256((__m256i)value, 1));
    best = _mm_max_epi32(best, _mm_shuffle_epi32(best, _MM_SHUFFLE(1, 0, 3, 2)));
    return _mm_cvtsi128_si32(_mm_max_epi32(best, _mm_shuffle_epi32(best, _MM_SHUFFLE(2, 3, 0, 1))));
}

INLINE void vi_store_bytes(int8_t *to, vi value) {
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)value),
                                    _mm256_extracti128_si256((__m256i)value, 1));
    _mm_storel_epi64((void *)to, _mm_packs_epi16(words, words));
}

#define X86(name) _mm256_##name
typedef __m256i x86_int;
#include "simd/x86_dot.h"

#endif
