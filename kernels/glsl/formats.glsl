// formats.glsl: how each weight type lies on the device, and its decoder. repack.comp writes it.
// A tile's 16 rows are cut into strips of 32 columns, and a piece is one row of a strip. A tile has
// a plane for each field, strip after strip: codes, their high bits, scales, then the factors of
// every 8 strips. Rows 2i and 2i + 1 are a pair, whose scales are stored together.
// `type` is always a constant, so the driver keeps one branch of each function. Constants: COLUMNS.
#include "common.glsl"

const uint F32 = 0, F16 = 1, Q4_0 = 2, Q5_0 = 6, Q8_0 = 8, Q4_K = 12, Q5_K = 13, Q6_K = 14, BF16 = 30;

const uint UNITS = CEIL_DIV(COLUMNS, 128), STRIPS = 4 * UNITS;

bool is_float(uint type) {
    return type == F32 || type == F16 || type == BF16;
}

bool has_minimum(uint type) {
    return type == Q4_K || type == Q5_K;
}

// Whether each 16 columns have a scale of their own.
bool has_two_scales(uint type) {
    return type == Q6_K;
}

bool has_signed_codes(uint type) {
    return type == Q8_0;
}

// The code that means zero.
uint zero_code(uint type) {
    return type == Q4_0 ? 8 : type == Q5_0 ? 16 : type == Q6_K ? 32 : 0;
}

// Of a piece, in 16 bytes.
uint code_vectors(uint type) {
    return type == F32 ? 8 : is_float(type) ? 4 : type == Q8_0 ? 2 : 1;
}

// Of each code, beyond the first four.
uint high_bits(uint type) {
    return type == Q5_0 || type == Q5_K ? 1 : type == Q6_K ? 2 : 0;
}

// Where the planes start in a tile, and its size.
struct Planes {
    uint high, scales, more_scales, factors, end;
};

Planes planes_of(uint type, uint strips) {
    Planes p;
    p.high = strips * 256 * code_vectors(type);
    p.scales = p.high + strips * 64 * high_bits(type);
    p.more_scales = p.scales + strips * (is_float(type) ? 0 : has_minimum(type) ? 16 : 32);
    p.factors = p.more_scales + strips * (has_minimum(type) ? 8 : 0);
    p.end = p.factors + strips * (has_minimum(type) ? 8 : type == Q6_K ? 4 : 0);
    return p;
}

Address tile_at(uint type, Address weights, uint tile) {
    return row_at(weights, tile, planes_of(type, STRIPS).end);
}

// A piece as it is stored. Whatever its type leaves unused costs no register.
struct Codes {
    uvec4 low[8];
    uvec2 high;
};

// A pair's scales as they are stored.
struct Scales {
    uint bits, more_bits;
    uvec2 factors;
};

// Even rows come first, so that threads which each take a pair read whole cache lines.
uint slot_of(uint pair, uint parity) {
    return parity * 8 + pair;
}

Codes load_codes(uint type, Address tile, uint strip, uint slot) {
    Codes c;
    UNROLLED(i, 8) {
        c.low[i] = uvec4(0);
        if (i < code_vectors(type))
            c.low[i] = Words4(tile).at[(strip * code_vectors(type) + i) * 16 + slot];
    }
    Address high = tile + planes_of(type, STRIPS).high;
    c.high = uvec2(0);
    if (high_bits(type) == 1) c.high.x = Words(high).at[strip * 16 + slot];
    if (high_bits(type) == 2) c.high = Words2(high).at[strip * 16 + slot];
    return c;
}

Scales load_scales(uint type, Address tile, uint strip, uint pair) {
    Planes p = planes_of(type, STRIPS);
    Scales s = Scales(0, 0, uvec2(0));
    uint at = strip * 8 + pair, factors_at = strip / 8 * 8 + pair;
    if (has_minimum(type)) {
        s.bits = uint(Shorts(tile + p.scales).at[at]);
        s.more_bits = uint(Bytes(tile + p.more_scales).at[at]);
        s.factors = Words2(tile + p.factors).at[factors_at];
    } else if (!is_float(type)) {
        s.bits = Words(tile + p.scales).at[at];
        if (type == Q6_K) s.factors.x = Words(tile + p.factors).at[factors_at];
    }
    return s;
}

// A weight is scale * (code - zero_code) - minimum, with scale.y for columns 16 and up.
struct Affine {
    vec2 scale;
    float minimum;
};

Affine affine_of(uint type, Scales s, uint parity) {
    if (has_minimum(type)) {
        vec2 factors = unpackHalf2x16(parity == 0 ? s.factors.x : s.factors.y);
        uint fields = (s.bits | s.more_bits << 16) >> (12 * parity);
        return Affine(vec2(factors.x * float(fields & 63)), factors.y * float(fields >> 6 & 63));
    }
    if (type == Q6_K) {
        int at = int(16 * parity), bits = int(s.bits);
        vec2 steps = vec2(bitfieldExtract(bits, at, 8), bitfieldExtract(bits, at + 8, 8));
        return Affine(unpackHalf2x16(s.factors.x >> at).x * steps, 0);
    }
    return Affine(vec2(unpackHalf2x16(s.bits >> (16 * parity)).x), 0);
}

// The codes of columns 4j to 4j + 3, a byte each. A stored byte has columns c and c + 16.
uint four_codes(uint type, Codes c, uint j) {
    if (type == Q8_0) return c.low[j / 4][j % 4];
    uint codes = c.low[0][j % 4] >> (j / 4 * 4) & 0x0f0f0f0f;
    if (high_bits(type) == 1) codes |= (c.high.x >> j & 0x01010101) << 4;
    if (high_bits(type) == 2) codes |= (c.high[j / 4] >> (j % 4 * 2) & 0x03030303) << 4;
    return codes;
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
    return (vec4(codes) - float(zero_code(type))) * a.scale[j / 4] - a.minimum;
}
