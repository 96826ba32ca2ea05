/* zinc_kv.h: the coded KV types of ops.md in plain C. A convenience: it is not part of the binary
 * interface, and says nothing of how a module lays out the codes. Threads: any. */
#ifndef ZINC_KV_H
#define ZINC_KV_H

#include <math.h>

#include "zinc_module.h"

enum { ZN_KV_WIDEST_BLOCK = 128 };

/* Element i changes sign if the top bit of i * i times this is set. */
#define ZN_KV_SIGNS UINT32_C(0x9e3779b9)

/* The bits of each code, or 0 if the type is not a coded one. */
static inline uint32_t zn_kv_bits(uint32_t type) {
    switch (type) {
    case ZN_KV2: return 2;
    case ZN_KV3: return 3;
    case ZN_KV4: return 4;
    case ZN_KV8: return 8;
    default: return 0;
    }
}

/* What a row of state of any type takes, with no padding. */
static inline uint64_t zn_state_row_bytes(uint32_t type, uint64_t columns) {
    if (zn_kv_bits(type)) return (columns * zn_kv_bits(type) + 7) / 8 + sizeof(float);
    return columns * (type == ZN_F16 ? sizeof(uint16_t) : sizeof(float));
}

/* ---- The rotation ---- */

static inline size_t zn_kv_block(size_t d) {
    size_t lowest_bit = d & (0 - d);
    return lowest_bit < ZN_KV_WIDEST_BLOCK ? lowest_bit : (size_t)ZN_KV_WIDEST_BLOCK;
}

/* x = D x / sqrt(B). */
static inline void zn_kv_flip(float *x, size_t d) {
    float size = 1 / sqrtf((float)zn_kv_block(d));
    const float factors[2] = {size, -size};
    for (uint32_t i = 0; i < d; i++) x[i] *= factors[i * i * ZN_KV_SIGNS >> 31];
}

/* x = H x, in each block. */
static inline void zn_kv_mix(float *x, size_t d) {
    for (size_t apart = 1; apart < zn_kv_block(d); apart *= 2) {
        for (size_t first = 0; first < d; first += 2 * apart) {
            for (size_t i = first; i < first + apart; i++) {
                float a = x[i], b = x[i + apart];
                x[i] = a + b;
                x[i + apart] = a - b;
            }
        }
    }
}

static inline void zn_kv_rotate(float *x, size_t d) {
    zn_kv_flip(x, d);
    zn_kv_mix(x, d);
}

static inline void zn_kv_rotate_back(float *x, size_t d) {
    zn_kv_mix(x, d);
    zn_kv_flip(x, d);
}

/* ---- Codes. Each numbers its type's levels from the lowest up. ---- */

/* The upper half of a codebook of 2 to 4 bits. Level i + 1 starts above threshold i. */
typedef struct zn_kv_book {
    uint8_t levels[8];
    float thresholds[7];
} zn_kv_book;

static inline const zn_kv_book *zn_kv_book_of(uint32_t bits) {
    static const zn_kv_book books[] = {
        {{38, 127}, {0.981599F}},
        {{14, 45, 79, 127}, {0.500550F, 1.049957F, 1.747927F}},
        {{6, 18, 31, 44, 58, 75, 96, 127},
         {0.258222F, 0.522404F, 0.799550F, 1.099286F, 1.437139F, 1.843532F, 2.400803F}},
    };
    return &books[bits - 2];
}

static inline int zn_kv_level(uint32_t bits, uint32_t code) {
    uint32_t half = (UINT32_C(1) << bits) / 2;
    if (bits == 8) return (int)code - (int)half;
    const uint8_t *levels = zn_kv_book_of(bits)->levels;
    return code < half ? -levels[half - 1 - code] : levels[code - half];
}

/* The code of u, in ops.md's units. Any code will do for NaN, since the scale is then NaN too. */
static inline uint8_t zn_kv_code(uint32_t bits, float u) {
    uint32_t half = (UINT32_C(1) << bits) / 2, step = 0;
    if (bits == 8) return fabsf(u) < 127.5F ? (uint8_t)(u + 128.5F) : half;
    for (uint32_t i = 0; i < half - 1; i++) step += fabsf(u) > zn_kv_book_of(bits)->thresholds[i];
    return u < 0 ? half - 1 - step : half + step;
}

/* What turns a rotated head into those units. */
static inline float zn_kv_gain(uint32_t bits, const float *z, size_t d) {
    float squares = 0, largest = 0;
    for (size_t i = 0; i < d; i++) {
        squares += z[i] * z[i];
        if (fabsf(z[i]) > largest) largest = fabsf(z[i]);
    }
    if (squares == 0) return 0;
    return bits == 8 ? 127 / largest : sqrtf((float)d) / sqrtf(squares);
}

/* Fills d codes for a rotated head, and returns its scale. */
static inline float zn_kv_encode(uint32_t bits, const float *z, size_t d, uint8_t *codes) {
    float gain = zn_kv_gain(bits, z, d), squares = 0, level_squares = 0;
    for (size_t i = 0; i < d; i++) {
        codes[i] = zn_kv_code(bits, z[i] * gain);
        float level = (float)zn_kv_level(bits, codes[i]);
        squares += z[i] * z[i];
        level_squares += level * level;
    }
    return sqrtf(squares / fmaxf(level_squares, 1));
}

#endif
