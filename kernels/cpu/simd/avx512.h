/* avx512.h: the vector layer (types.h) for AVX-512 F, BW, DQ and VL, with VNNI if it is enabled. */
#ifndef ZN_CPU_SIMD_AVX512_H
#define ZN_CPU_SIMD_AVX512_H

#include <immintrin.h>

enum { LANES = 16, FLOAT_ROWS = 8, SIGNED_CODES = 0 };

#include "simd/types.h"

INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vf vf_max(vf a, vf b) {
    return _mm512_max_ps(a, b);
}

INLINE float vf_sum(vf value) {
    return _mm512_reduce_add_ps(value);
}

INLINE vf vf_swap_pairs(vf value) {
    return _mm512_permute_ps(value, _MM_SHUFFLE(2, 3, 0, 1));
}

INLINE vf vf_load_half(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE void vf_store_half(void *to, vf value) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vf vf_load_bfloat(const void *from) {
    return (vf)((vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) << 16);
}

INLINE vu vu_load_bytes(const uint8_t *from) {
    return (vu)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

INLINE void vu_load_transposed(const uint8_t *from, size_t stride, vu words[4]) {
    __m512i rows[4];
    UNROLL for (size_t i = 0; i < 4; i++) {
        const uint8_t *row = from + i * stride;
        rows[i] = _mm512_castsi128_si512(_mm_loadu_si128((const void *)row));
        rows[i] = _mm512_inserti32x4(rows[i], _mm_loadu_si128((const void *)(row + 4 * stride)), 1);
        rows[i] = _mm512_inserti32x4(rows[i], _mm_loadu_si128((const void *)(row + 8 * stride)), 2);
        rows[i] =
            _mm512_inserti32x4(rows[i], _mm_loadu_si128((const void *)(row + 12 * stride)), 3);
    }
    __m512i low[2] = {_mm512_unpacklo_epi32(rows[0], rows[1]),
                      _mm512_unpacklo_epi32(rows[2], rows[3])};
    __m512i high[2] = {_mm512_unpackhi_epi32(rows[0], rows[1]),
                       _mm512_unpackhi_epi32(rows[2], rows[3])};
    words[0] = (vu)_mm512_unpacklo_epi64(low[0], low[1]);
    words[1] = (vu)_mm512_unpackhi_epi64(low[0], low[1]);
    words[2] = (vu)_mm512_unpacklo_epi64(high[0], high[1]);
    words[3] = (vu)_mm512_unpackhi_epi64(high[0], high[1]);
}

INLINE vu vu_look_up(const uint8_t *table, vu codes) {
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (vu)_mm512_shuffle_epi8(entries, (__m512i)codes);
}

/* A permute looks in 64 entries, and each further bit of the index chooses between two results.
 * On AMD's cores that takes fewer cycles than gathers, even for 2048 entries. Loads bound it, so
 * two vectors share them. */
INLINE void permute_halves(const uint16_t *table, int n, vu pair[2]) {
    __m512i waiting[2][6] = {0}, found[2] = {0}; /* waiting[v][i] covers 64 << i entries */
    _Pragma("GCC unroll 32") for (int part = 0; part < n / 64; part++, table += 64) {
        __m512i low = _mm512_loadu_si512(table), high = _mm512_loadu_si512(table + 32);
        __asm__("" : "+v"(low), "+v"(high)); /* or the compiler would load them twice */
        const int merges = __builtin_ctz(~part);
        UNROLL for (int v = 0; v < 2; v++) {
            found[v] = _mm512_permutex2var_epi16(low, (__m512i)pair[v], high);
            UNROLL for (int i = 0; i < merges; i++) {
                __mmask32 upper =
                    _mm512_test_epi16_mask((__m512i)pair[v], _mm512_set1_epi16((short)(64 << i)));
                found[v] = _mm512_mask_blend_epi16(upper, waiting[v][i], found[v]);
            }
            waiting[v][merges] = found[v];
        }
    }
    pair[0] = (vu)found[0], pair[1] = (vu)found[1];
}

/* Inlined, this would make a block's code too long for the processor's cache of decoded
 * instructions. Intel's permutes are slower than AMD's, and its gathers faster. */
static __attribute__((noinline)) void look_up_2048_halves(const uint16_t *table, vu pair[2]) {
    if (!__builtin_cpu_is("intel")) {
        permute_halves(table, 2048, pair);
        return;
    }
    UNROLL for (int v = 0; v < 2; v++) {
        vu low = (vu)_mm512_i32gather_epi32((__m512i)(pair[v] & 0xffff), table, 2);
        vu high = (vu)_mm512_i32gather_epi32((__m512i)(pair[v] >> 16), table, 2);
        pair[v] = (low & 0xffff) | high << 16;
    }
}

INLINE void vu_look_up_halves(const uint16_t *table, int n, vu pair[2]) {
    if (n == 2048)
        look_up_2048_halves(table, pair);
    else
        permute_halves(table, n, pair);
}

INLINE int32_t vi_largest(vi value) {
    return _mm512_reduce_max_epi32((__m512i)value);
}

INLINE void vi_store_bytes(int8_t *to, vi value) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)value));
}

#if defined(__AVX512VNNI__)
INLINE vi dot_codes(const vu *codes, const int8_t *x, int first, int n, int max_code) {
    (void)max_code;
    __m512i total = _mm512_setzero_si512();
    UNROLL for (int run = first; run < first + n; run++) {
        int32_t four;
        memcpy(&four, x + 4 * run, sizeof four);
        total = _mm512_dpbusd_epi32(total, (__m512i)codes[run], _mm512_set1_epi32(four));
    }
    return (vi)total;
}
#else
#define X86(name) _mm512_##name
typedef __m512i x86_int;
#include "simd/x86_dot.h"
#endif

#endif
