// formats.glsl: the weight types and their decoders. A tile's 16 rows are cut into strips of 32
// columns, and a piece is one row of a strip. Rows 2i and 2i + 1 are a pair, whose scales are
// loaded together. The layout supplies Weights, Tile, tile_at, expert_at, load_codes, load_scales
// and stored_codes. `type` is always a constant, so the driver keeps one branch of each function.
// Constants: COLUMNS.
#include "common.glsl"

const uint F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11;
const uint Q4_K = 12, Q5_K = 13, Q6_K = 14, IQ4_NL = 20, IQ4_XS = 23, BF16 = 30, MXFP4 = 39;

const uint UNITS = CEIL_DIV(COLUMNS, 128), STRIPS = 4 * UNITS;

// `types` has a bit for each.
bool among(uint type, uint64_t types) {
    return (uint(types >> type) & 1) != 0;
}

#define OF(type) (1ul << type)

bool is_float(uint type) {
    return among(type, OF(F32) | OF(F16) | OF(BF16));
}

bool has_minimum(uint type) {
    return among(type, OF(Q4_1) | OF(Q5_1) | OF(Q2_K) | OF(Q4_K) | OF(Q5_K));
}

// Whether each 16 columns have a scale of their own.
bool has_two_scales(uint type) {
    return among(type, OF(Q2_K) | OF(Q3_K) | OF(Q6_K));
}

bool has_signed_codes(uint type) {
    return among(type, OF(Q8_0) | OF(IQ4_NL) | OF(IQ4_XS));
}

// The code that means zero.
uint zero_code(uint type) {
    return type == Q3_K    ? 4
           : type == Q4_0  ? 8
           : type == MXFP4 ? 12
           : type == Q5_0  ? 16
           : type == Q6_K  ? 32
                           : 0;
}

// A code is stored as four bits, then two, then one, leaving out what its type has no use for.
// This counts a piece's first part, or its whole bytes, in 16 bytes.
uint code_vectors(uint type) {
    return type == F32                        ? 8
           : is_float(type)                   ? 4
           : type == Q8_0                     ? 2
           : among(type, OF(Q2_K) | OF(Q3_K)) ? 0
                                              : 1;
}

bool has_two_bits(uint type) {
    return has_two_scales(type);
}

bool has_one_bit(uint type) {
    return among(type, OF(Q5_0) | OF(Q5_1) | OF(Q3_K) | OF(Q5_K));
}

// Of a pair's scales in one strip: 0, 2, 3, 4 or 8.
uint scale_bytes(uint type) {
    return is_float(type) || type == IQ4_XS              ? 0
           : type == MXFP4                               ? 2
           : among(type, OF(Q3_K) | OF(Q4_K) | OF(Q5_K)) ? 3
           : among(type, OF(Q4_1) | OF(Q5_1))            ? 8
                                                         : 4;
}

// Of a pair's factors for 8 strips: 0, 4, 8 or 16.
uint factor_bytes(uint type) {
    return type == IQ4_XS                                ? 16
           : among(type, OF(Q2_K) | OF(Q4_K) | OF(Q5_K)) ? 8
           : among(type, OF(Q3_K) | OF(Q6_K))            ? 4
                                                         : 0;
}

// A piece as it is stored. Whatever its type leaves unused costs no register.
struct Codes {
    uvec4 low[8];
    uvec2 two;
    uint one;
};

// A pair's scales as they are stored. In both, the even row has the first half of the bytes.
struct Scales {
    uvec2 bits; // with three bytes, the third is in y
    uvec4 factors;
};

// Even rows come first, so that threads which each take a pair read whole cache lines.
uint slot_of(uint pair, uint parity) {
    return parity * 8 + pair;
}

#ifdef METAL
#include "in_place.glsl"
#else
#include "tiles.glsl"
#endif

// A weight is scale * (code - zero_code) - minimum. Their y is for columns 16 and up.
struct Affine {
    vec2 scale, minimum;
};

Affine affine_of(uint type, Scales s, uint parity) {
    uint bytes = scale_bytes(type);
    uint bits = bytes == 8 ? (parity == 0 ? s.bits.x : s.bits.y)
                           : (s.bits.x | s.bits.y << 16) >> (4 * bytes * parity);
    uvec2 words = factor_bytes(type) == 16  ? (parity == 0 ? s.factors.xy : s.factors.zw)
                  : factor_bytes(type) == 8 ? uvec2(parity == 0 ? s.factors.x : s.factors.y)
                                            : uvec2(s.factors.x >> (16 * parity));
    vec2 d = unpackHalf2x16(words.x), sixes = vec2(bits & 63, bits >> 6 & 63);
    if (type == Q2_K)
        return Affine(d.x * vec2(bits & 15, bits >> 8 & 15),
                      d.y * vec2(bits >> 4 & 15, bits >> 12 & 15));
    if (type == Q3_K) return Affine(d.x * (sixes - 32), vec2(0));
    if (type == Q4_K || type == Q5_K) return Affine(vec2(d.x * sixes.x), vec2(d.y * sixes.y));
    if (type == Q6_K) return Affine(d.x * vec2(ivec2(bits) << ivec2(24, 16) >> 24), vec2(0));
    if (type == IQ4_XS) {
        uint steps = words.y >> (4 * bits) & 15 | (words.x >> (16 + 2 * bits) & 3) << 4;
        return Affine(vec2(d.x * (float(steps) - 32)), vec2(0));
    }
    if (type == MXFP4) return Affine(vec2(0.5 * uintBitsToFloat((bits & 255) << 23)), vec2(0));
    return Affine(unpackHalf2x16(bits).xx, has_minimum(type) ? -unpackHalf2x16(bits).yy : vec2(0));
}

// Four of IQ4's values, by a tree of selections with each bit of the codes.
uint nonlinear_values(uint codes) {
    const int TABLE[16] =
        int[](-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113);
    uint choices[16];
    UNROLLED(i, 16) choices[i] = uint(TABLE[i] & 255) * 0x01010101;
    UNROLLED(bit, 4) {
        uint mask = (codes >> bit & 0x01010101) * 255;
        UNROLLED(i, 8) choices[i] = choices[2 * i] & ~mask | choices[2 * i + 1] & mask;
    }
    return choices[0];
}

// Twice four FP4 values, plus 12. The magnitudes double to 0, 1, 2, 3, 4, 6, 8 and 12.
uint fp4_values(uint codes) {
    uint above = codes & (codes >> 2 & 0x01010101) * 3;
    uint doubled = (codes & 0x07070707) + above + (above & above << 1);
    return 0x0c0c0c0c + doubled - 2 * (doubled & (codes >> 3 & 0x01010101) * 15);
}

// The codes of columns 4j to 4j + 3, a byte each.
uint four_codes(uint type, Codes c, uint j) {
    if (type == Q8_0) return c.low[j / 4][j % 4];
    uint codes = stored_codes(type, c, j);
    if (type == IQ4_NL || type == IQ4_XS) return nonlinear_values(codes);
    return type == MXFP4 ? fp4_values(codes) : codes;
}

// The weights of those columns.
vec4 four_weights(uint type, Codes c, Affine a, uint j) {
    if (type == F32) return uintBitsToFloat(c.low[j]);
    if (is_float(type)) {
        uvec2 w = j % 2 == 0 ? c.low[j / 2].xy : c.low[j / 2].zw;
        if (type == F16) return vec4(unpackHalf2x16(w.x), unpackHalf2x16(w.y));
        return uintBitsToFloat(uvec4(w.x << 16, w.x & 0xffff0000, w.y << 16, w.y & 0xffff0000));
    }
    ivec4 codes = ivec4(four_codes(type, c, j)) << ivec4(24, 16, 8, 0) >> 24;
    return (vec4(codes) - float(zero_code(type))) * a.scale[j / 4] - a.minimum[j / 4];
}
