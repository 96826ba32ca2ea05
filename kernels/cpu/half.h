/* half.h: converts IEEE half precision (f16) in portable C. */
#ifndef ZN_CPU_HALF_H
#define ZN_CPU_HALF_H

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float zn_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t zn_bits_from_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float zn_float_from_half(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
    uint32_t bits = (rest << 13) + ((127 - 15) << 23);
    if (rest < 0x0400) bits = zn_bits_from_float((float)rest * 0x1p-24F); /* subnormal */
    if (rest >= 0x7c00) bits |= 0x7f800000;                               /* infinity or NaN */
    return zn_float_from_bits(sign | bits);
}

/* Rounds to the nearest, ties to even. */
static inline uint16_t zn_half_from_float(float value) {
    uint32_t sign = (zn_bits_from_float(value) >> 16) & 0x8000;
    float size = fabsf(value);
    if (isnan(size)) return sign | 0x7e00;
    if (size >= 65520.0F) return sign | 0x7c00;
    if (size < 0x1p-14F) return sign | (uint32_t)lrintf(size * 0x1p24F);
    uint32_t bits = zn_bits_from_float(size) - ((127 - 15) << 23);
    return sign | ((bits + 0x0fff + ((bits >> 13) & 1)) >> 13);
}

#endif
