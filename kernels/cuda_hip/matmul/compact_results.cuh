// compact_results.cuh: the block floating point in which a grouped GEMM may leave experts' results
// for their weighted sum, at half the bytes of f32. Four values share an exponent, and have 14 bits
// each. That is as precise as f16, with the range of f32. A four is a lane's: of each 32 columns,
// four g has 2g, 2g + 1, 2g + 16 and 2g + 17.
#pragma once
#include "common.cuh"

// Each half of a word has a code, and above it two bits of the exponent.
constexpr u32 CODE_BITS = 0x3fffu, EXPONENT_BITS = 0xc000c000u;

// Adding this bias to a value rounds it to its code. It is NaN if any of the four is not finite.
DEVICE u32 code_bias(u32 exponent_field) {
    return exponent_field | 0x402000u;
}

DEVICE uint2 compact(float4 v) {
    float bound = (fabsf(v.x) + fabsf(v.y) + (fabsf(v.z) + fabsf(v.w))) * 2050;
    u32 bias = code_bias(__float_as_uint(bound) & 0x7f800000u), exponent = bias >> 23;
    auto code = [=](float x) { return __float_as_uint(x + __uint_as_float(bias)); };
    auto word = [](u32 first, u32 second, u32 spread) {
        return (spread & EXPONENT_BITS) | (pick_bytes(first, second, 0x5410) & ~EXPONENT_BITS);
    };
    return make_uint2(word(code(v.x), code(v.y), exponent * 0x10004000u),
                      word(code(v.z), code(v.w), exponent * 0x01000400u));
}

DEVICE float4 expand(u32 first, u32 second) {
    auto nibble = [](u32 word) { return (word >> 14 & 3) | word >> 30 << 2; };
    u32 bias = code_bias((nibble(first) | nibble(second) << 4) << 23);
    auto value = [=](u32 code) {
        return __uint_as_float((bias & ~CODE_BITS) | (code & CODE_BITS)) - __uint_as_float(bias);
    };
    return make_float4(value(first), value(first >> 16), value(second), value(second >> 16));
}
