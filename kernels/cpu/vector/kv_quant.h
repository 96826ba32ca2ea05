/* kv_quant.h: the loops of a quantized KV cache: dequantization, and the fast Walsh-Hadamard
 * transform. kernels.h has the layout of a row of codes. */
#ifndef ZN_CPU_VECTOR_KV_QUANT_H
#define ZN_CPU_VECTOR_KV_QUANT_H

#include "zinc_kv.h"

INLINE vu lane_numbers(void) {
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vu)vf_load(numbers);
}

INLINE vu word_in_all(const uint8_t *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return word + (vu){0};
}

INLINE vu codes_at(uint32_t bits, const uint8_t *row, uint32_t first) {
    if (bits == 8) return vu_load_bytes(row + first);
    if (bits == 4) return vu_load_bytes(row + first % 16) >> first / 16 * 4 & 15;
    vu low = word_in_all(row + (size_t)first / 16 * 4) >> 2 * (lane_numbers() + first % 16) & 3;
    return bits == 2 ? low : low | (word_in_all(row + 8) >> (lane_numbers() + first) & 1) << 2;
}

INLINE void expand_typed(uint32_t bits, const uint8_t *codes, const uint8_t *upcoming, float *y) {
    uint8_t table[16] = {0}; /* levels, with 128 added */
    const uint32_t n_levels = bits < 8 ? 1U << bits : 0;
    UNROLL for (uint32_t code = 0; code < n_levels; code++) {
        table[code] = (uint8_t)(zn_kv_level(bits, code) + 128);
    }
    for (size_t row = 0; row < ZN_CODE_TILE; row++, y += ZN_CODE_TILE) {
        size_t at = row * ZN_CODE_TILE / 8 * bits;
        __builtin_prefetch(upcoming + at);
        UNROLL for (uint32_t first = 0; first < ZN_CODE_TILE; first += LANES) {
            vu raised = codes_at(bits, codes + at, first);
            if (bits < 8) raised = vu_look_up(table, raised) & 255;
            vf_store(y + first, vf_from_ints((vi)raised - 128));
        }
    }
}

static void expand_codes(uint32_t bits, const uint8_t *codes, const uint8_t *upcoming, float *y) {
    switch (bits) {
    case 2: expand_typed(2, codes, upcoming, y); break;
    case 3: expand_typed(3, codes, upcoming, y); break;
    case 4: expand_typed(4, codes, upcoming, y); break;
    default: expand_typed(8, codes, upcoming, y); break;
    }
}

/* Butterflies narrower than a vector exchange lanes, and wider ones whole vectors. */
static void rotate_head(float *x, size_t d, bool back) {
    size_t block = zn_kv_block(d);
    if (block < LANES) {
        (back ? zn_kv_rotate_back : zn_kv_rotate)(x, d);
        return;
    }
    vf size = vf_all(1 / sqrtf((float)block));
    for (size_t i = 0; i < d; i += LANES) {
        vu at = lane_numbers() + (uint32_t)i;
        vf v = vf_load(x + i) * size;
        if (!back) v = (vf)((vu)v ^ (at * at * ZN_KV_SIGNS & 0x80000000));
        UNROLL for (uint32_t apart = 1; apart < LANES; apart *= 2) {
            vf other;
            UNROLL for (uint32_t lane = 0; lane < LANES; lane++) other[lane] = v[lane ^ apart];
            v = other + (vf)((vu)v ^ lane_numbers() / apart << 31);
        }
        vf_store(x + i, v);
    }
    for (size_t apart = LANES; apart < block; apart *= 2) {
        for (size_t i = 0; i < d; i = (i + LANES + apart) & ~apart) {
            vf a = vf_load(x + i), b = vf_load(x + i + apart);
            vf_store(x + i, a + b);
            vf_store(x + i + apart, a - b);
        }
    }
    for (size_t i = 0; back && i < d; i += LANES) {
        vu at = lane_numbers() + (uint32_t)i;
        vf_store(x + i, (vf)((vu)vf_load(x + i) ^ (at * at * ZN_KV_SIGNS & 0x80000000)));
    }
}

#endif
