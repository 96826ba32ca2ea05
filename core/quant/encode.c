/* encode.c: rounds weights to the nearest code of a block whose scale fits its largest weight. */
#include <math.h>
#include <string.h>

#include "quant/quant.h"

enum { BLOCK = 32 };

static void put_u16(uint8_t *bytes, uint16_t value) {
    bytes[0] = (uint8_t)value;
    bytes[1] = (uint8_t)(value >> 8);
}

/* The weight furthest from zero, with its sign. */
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

/* Written so that NaN, whose conversion is undefined, becomes 0. */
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
    case ZN_Q8_0:
        for (uint64_t i = 0; i < n; i += BLOCK)
            encode_q8_0(src + i, bytes + zn_type_bytes(type, i));
        return true;
    case ZN_Q4_0:
        for (uint64_t i = 0; i < n; i += BLOCK)
            encode_q4_0(src + i, bytes + zn_type_bytes(type, i));
        return true;
    default: return false;
    }
}
