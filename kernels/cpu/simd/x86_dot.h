/* x86_dot.h: dot_codes without VNNI, for either vector width. The including file defines X86(name),
 * which picks the width's intrinsic, and x86_int, its integer vector. */
#ifndef ZN_CPU_SIMD_X86_DOT_H
#define ZN_CPU_SIMD_X86_DOT_H

/* A sum of products stays in 16 bits for as many runs as cannot overflow them. */
INLINE vi dot_narrow(const vu *codes, const int8_t *x, int first, int n, int max_code, int weight) {
    const int together = INT16_MAX / (2 * 127 * max_code);
    vi total = {0};
    x86_int pairs = {0};
    UNROLL for (int i = 0; i < n; i++) {
        int32_t four;
        memcpy(&four, x + 4 * (first + i), sizeof four);
        x86_int products = X86(maddubs_epi16)((x86_int)codes[first + i], X86(set1_epi32)(four));
        pairs = i % together ? X86(add_epi16)(pairs, products) : products;
        if ((i + 1) % together == 0 || i + 1 == n)
            total += (vi)X86(madd_epi16)(pairs, X86(set1_epi16)((short)weight));
    }
    return total;
}

/* Two 8-bit products can saturate, so such codes go a nibble at a time. */
INLINE vi dot_codes(const vu *codes, const int8_t *x, int first, int n, int max_code) {
    if (max_code < 128) return dot_narrow(codes, x, first, n, max_code, 1);
    vu low[8], high[8];
    UNROLL for (int run = first; run < first + n; run++) {
        low[run] = codes[run] & 0x0f0f0f0f;
        high[run] = (codes[run] >> 4) & 0x0f0f0f0f;
    }
    return dot_narrow(low, x, first, n, 15, 1) + dot_narrow(high, x, first, n, 15, 16);
}

#endif
