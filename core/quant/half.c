/* half.c: converts to and from f16 and bf16, in integer arithmetic so that every machine agrees. */
#include <string.h>

#include "quant/quant.h"

enum { F32_INFINITY = 0x7F800000, F16_INFINITY = 0x7C00, BIAS_DIFFERENCE = 127 - 15 };

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Ties go to even. A carry out of the fraction correctly raises the exponent. */
static uint32_t shift_rounding(uint32_t bits, uint32_t shift) {
    uint32_t odd = bits >> shift & 1;
    return (bits + (1u << (shift - 1)) - 1 + odd) >> shift;
}

float zn_f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7FFFu;
    if (magnitude >= F16_INFINITY) return from_bits(sign | F32_INFINITY | magnitude << 13);
    if (magnitude < 0x400) return from_bits(sign | to_bits((float)magnitude * 0x1p-24f));
    return from_bits(sign | ((magnitude << 13) + (BIAS_DIFFERENCE << 23)));
}

static uint32_t narrow_magnitude(uint32_t bits) {
    uint32_t exponent = bits >> 23;
    if (bits > F32_INFINITY) return F16_INFINITY | 0x200;
    if (exponent > BIAS_DIFFERENCE + 30) return F16_INFINITY;
    if (exponent > BIAS_DIFFERENCE) return shift_rounding(bits - (BIAS_DIFFERENCE << 23), 13);
    if (exponent < BIAS_DIFFERENCE - 10) return 0;
    return shift_rounding((bits & 0x7FFFFF) | 0x800000, BIAS_DIFFERENCE + 14 - exponent);
}

uint16_t zn_f32_to_f16(float value) {
    uint32_t bits = to_bits(value);
    return (uint16_t)((bits >> 16 & 0x8000) | narrow_magnitude(bits & 0x7FFFFFFF));
}

float zn_bf16_to_f32(uint16_t half) {
    return from_bits((uint32_t)half << 16);
}

uint16_t zn_f32_to_bf16(float value) {
    uint32_t bits = to_bits(value);
    if ((bits & 0x7FFFFFFF) > F32_INFINITY) return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)shift_rounding(bits, 16);
}
