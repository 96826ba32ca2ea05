/* encode.c: quantizes weights by rounding to the nearest code (RTN). In Q4_0 and Q8_0 a block's
 * scale spans its largest weight; the K-quants search for the scale with the least error. */
#include <math.h>
#include <string.h>

#include "quant/quant.h"
#include "quant/scale.h"

enum { BLOCK = 32 };

static void put_u16(uint8_t *bytes, uint16_t value) {
    bytes[0] = (uint8_t)value;
    bytes[1] = (uint8_t)(value >> 8);
}

/* Returns the weight furthest from zero, with its sign. */
static float extreme(const float *weights) {
    float found = 0;
    for (int i = 0; i < BLOCK; i++)
        if (fabsf(weights[i]) > fabsf(found)) found = weights[i];
    return found;
}

/* Stores the scale and returns what a weight is multiplied by to give its code. */
static float put_scale(uint8_t *block, float scale) {
    put_u16(block, zn_f32_to_f16(scale));
    return scale != 0 ? 1 / scale : 0;
}

/* The comparison is written so that NaN, whose conversion is undefined, becomes 0. */
static int truncate_within(float value, int highest) {
    if (value >= (float)highest) return highest;
    return value > 0 ? (int)value : 0;
}

static void encode_q8_0(const float *weights, uint8_t *block) {
    float to_code = put_scale(block, fabsf(extreme(weights)) / 127);
    for (int i = 0; i < BLOCK; i++) {
        int magnitude = truncate_within(fabsf(weights[i] * to_code) + 0.5f, 127);
        block[2 + i] = (uint8_t)(weights[i] < 0 ? -magnitude : magnitude);
    }
}

/* Codes run from -8 to 7, so the scale's sign gives the longer side to the extreme weight. */
static void encode_q4_0(const float *weights, uint8_t *block) {
    float to_code = put_scale(block, extreme(weights) / -8);
    for (int i = 0; i < BLOCK / 2; i++) {
        int low = truncate_within(weights[i] * to_code + 8.5f, 15);
        int high = truncate_within(weights[i + BLOCK / 2] * to_code + 8.5f, 15);
        block[2 + i] = (uint8_t)(low | high << 4);
    }
}

/* Stores a scale, and returns it as rounded. */
static float put_f16(uint8_t *bytes, float scale) {
    uint16_t half = zn_f32_to_f16(scale);
    put_u16(bytes, half);
    return zn_f16_to_f32(half);
}

static void encode_q5_0(const float *weights, uint8_t *block) {
    uint8_t codes[BLOCK];
    memset(block, 0, zn_type_bytes(ZN_Q5_0, BLOCK));
    zn_scale fit = {put_f16(block, zn_scale_centred(weights, BLOCK, 16)), 0};
    zn_scale_codes(weights, BLOCK, fit, -16, 15, codes);
    for (int i = 0; i < BLOCK; i++) {
        block[2 + i / 8] |= codes[i] >> 4 << i % 8;
        block[6 + i % 16] |= (codes[i] & 15) << 4 * (i / 16);
    }
}

/* Returns the multiple of `unit` nearest to a group's scale, moved by `nudge` and kept in range. */
static int multiple_of(float scale, float unit, int nudge, int lowest, int highest) {
    float multiple = unit != 0 ? roundf(scale / unit) + (float)nudge : 0;
    return lowest + truncate_within(multiple - (float)lowest, highest - lowest);
}

/* Q4_K and Q5_K have eight groups, whose scales and minimums are 6-bit multiples of the block's
 * two. Rounding those moves the codes, so the neighbouring multiples are tried too. */
static void encode_groups(const float *weights, int highest, uint8_t *block, uint8_t *codes) {
    zn_scale fits[8], largest = {0, 0};
    for (int g = 0; g < 8; g++) {
        fits[g] = zn_scale_shifted(weights + BLOCK * g, BLOCK, highest);
        largest = (zn_scale){fmaxf(largest.scale, fits[g].scale),
                             fmaxf(largest.minimum, fits[g].minimum)};
    }
    const zn_scale unit = {put_f16(block, largest.scale / 63),
                           put_f16(block + 2, largest.minimum / 63)};
    for (int g = 0; g < 8; g++, weights += BLOCK, codes += BLOCK) {
        int s = 0, m = 0;
        float least = INFINITY;
        for (int t = 0; t < 9; t++) {
            int try_s = multiple_of(fits[g].scale, unit.scale, t / 3 - 1, 0, 63);
            int try_m = multiple_of(fits[g].minimum, unit.minimum, t % 3 - 1, 0, 63);
            zn_scale fit = {unit.scale * (float)try_s, unit.minimum * (float)try_m};
            float error = zn_scale_error(weights, BLOCK, fit, 0, highest);
            if (error >= least) continue;
            least = error;
            s = try_s;
            m = try_m;
        }
        zn_scale_codes(weights, BLOCK, (zn_scale){unit.scale * (float)s, unit.minimum * (float)m},
                       0, highest, codes);
        uint8_t *packed = block + g;
        if (g < 4) {
            packed[4] = s;
            packed[8] = m;
        } else {
            packed[8] = (s & 15) | (m & 15) << 4;
            packed[0] |= s >> 4 << 6;
            packed[4] |= m >> 4 << 6;
        }
    }
}

static void encode_q4_k(const float *weights, uint8_t *block) {
    uint8_t codes[256];
    memset(block, 0, zn_type_bytes(ZN_Q4_K, 256));
    encode_groups(weights, 15, block, codes);
    for (int i = 0; i < 256; i++)
        block[16 + 32 * (i / 64) + i % 32] |= codes[i] << 4 * (i / 32 % 2);
}

static void encode_q5_k(const float *weights, uint8_t *block) {
    uint8_t codes[256];
    memset(block, 0, zn_type_bytes(ZN_Q5_K, 256));
    encode_groups(weights, 31, block, codes);
    for (int i = 0; i < 256; i++) {
        block[16 + i % 32] |= codes[i] >> 4 << i / 32;
        block[48 + 32 * (i / 64) + i % 32] |= (codes[i] & 15) << 4 * (i / 32 % 2);
    }
}

/* Q6_K has sixteen groups, whose scales are 8-bit multiples of the block's. */
static void encode_q6_k(const float *weights, uint8_t *block) {
    enum { GROUP = 16 };
    float scales[16], furthest = 0;
    for (int g = 0; g < 16; g++) {
        scales[g] = zn_scale_centred(weights + GROUP * g, GROUP, 32);
        if (fabsf(scales[g]) > fabsf(furthest)) furthest = scales[g];
    }
    memset(block, 0, zn_type_bytes(ZN_Q6_K, 256));
    float unit = put_f16(block + 208, furthest / -128);
    uint8_t codes[256];
    for (int g = 0; g < 16; g++, weights += GROUP) {
        int s = 0;
        float least = INFINITY;
        for (int nudge = -2; nudge <= 2; nudge++) {
            int try_s = multiple_of(scales[g], unit, nudge, -128, 127);
            float error =
                zn_scale_error(weights, GROUP, (zn_scale){unit * (float)try_s, 0}, -32, 31);
            if (error >= least) continue;
            least = error;
            s = try_s;
        }
        block[192 + g] = (uint8_t)s;
        zn_scale_codes(weights, GROUP, (zn_scale){unit * (float)s, 0}, -32, 31, codes + GROUP * g);
    }
    for (int i = 0; i < 256; i++) {
        block[64 * (i / 128) + i % 64] |= (codes[i] & 15) << 4 * (i / 64 % 2);
        block[128 + 32 * (i / 128) + i % 32] |= codes[i] >> 4 << 2 * (i / 32 % 4);
    }
}

static void encode_blocks(uint32_t type, void (*encode)(const float *, uint8_t *), const float *src,
                          uint8_t *dst, uint64_t n) {
    const zn_type_info *info = zn_type_lookup(type);
    for (uint64_t i = 0; i < n; i += info->block_weights, dst += info->block_bytes)
        encode(src + i, dst);
}

bool zn_quantize(uint32_t type, const float *src, void *dst, uint64_t n) {
    uint8_t *bytes = dst;
    switch (type) {
    case ZN_F32:
        if (n) memcpy(dst, src, n * sizeof *src);
        return true;
    case ZN_F16:
        for (uint64_t i = 0; i < n; i++) put_u16(bytes + 2 * i, zn_f32_to_f16(src[i]));
        return true;
    case ZN_BF16:
        for (uint64_t i = 0; i < n; i++) put_u16(bytes + 2 * i, zn_f32_to_bf16(src[i]));
        return true;
    case ZN_Q4_0: encode_blocks(type, encode_q4_0, src, bytes, n); return true;
    case ZN_Q5_0: encode_blocks(type, encode_q5_0, src, bytes, n); return true;
    case ZN_Q8_0: encode_blocks(type, encode_q8_0, src, bytes, n); return true;
    case ZN_Q4_K: encode_blocks(type, encode_q4_k, src, bytes, n); return true;
    case ZN_Q5_K: encode_blocks(type, encode_q5_k, src, bytes, n); return true;
    case ZN_Q6_K: encode_blocks(type, encode_q6_k, src, bytes, n); return true;
    default: return false;
    }
}
