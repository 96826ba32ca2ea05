// formats.glsl: dequantization. It describes each weight type's format, and passes each step of
// decoding to the file of that format's family. A tile's 16 rows are cut into strips of 32 columns.
// Rows 2i and 2i + 1 are a pair, whose scales are loaded together. The layout (tiles.glsl, or
// Metal's in_place.glsl) supplies Weights, Tile, tile_at, expert_at, load_codes, load_scales,
// stored_codes and stored_index. `format` is always a constant, so the driver keeps one branch of
// each function. Constants: COLUMNS; TYPE, or TYPE_0 to TYPE_3.
#include "common.glsl"
#include "formats.def"
#include "types.def"

const uint UNITS = CEIL_DIV(COLUMNS, 128), STRIPS = 4 * UNITS;

#define DECLARE_SIZES(id, NAME, name, weights, bytes, super_bytes)             \
    const uint NAME##_ID = id, NAME##_WEIGHTS = weights, NAME##_BYTES = bytes, \
               NAME##_SUPER_BYTES = super_bytes;
ZN_GGUF_TYPES(DECLARE_SIZES)

// ---- A format is a type's row of formats.def, packed in a word that is named as the type. ----

const uint FLOATS = 1, LEGACY_QUANTS = 2, K_QUANTS = 3, CODEBOOK_QUANTS = 4, GRID_QUANTS = 5,
           TERNARY_QUANTS = 6;

const uint MINIMUM = 1;    // A minimum is subtracted from each weight.
const uint TWO_SCALES = 2; // Each 16 columns have a scale of their own.
const uint SIGNED = 4;     // The codes are signed bytes, after any codebook.

#define DECLARE_FORMAT(context, NAME, family, bits, zero, scales, flags)              \
    const uint NAME = (flags) | family << 3 | bits << 6 | zero << 12 | scales << 18 | \
                      (family == TERNARY_QUANTS ? 2u : NAME##_SUPER_BYTES) << 22 |    \
                      NAME##_ID % 64 << 26;
ZN_GLSL_FORMATS(DECLARE_FORMAT, 0)

// A type that has no row gets the format 0, which is in no family and decodes to NaN.
#define FORMAT_IF(type, NAME, family, bits, zero, scales, flags) | (type == NAME##_ID ? NAME : 0u)
const uint FORMAT = 0u ZN_GLSL_FORMATS(FORMAT_IF, TYPE);
const uint FORMAT_0 = 0u ZN_GLSL_FORMATS(FORMAT_IF, TYPE_0);
const uint FORMAT_1 = 0u ZN_GLSL_FORMATS(FORMAT_IF, TYPE_1);
const uint FORMAT_2 = 0u ZN_GLSL_FORMATS(FORMAT_IF, TYPE_2);
const uint FORMAT_3 = 0u ZN_GLSL_FORMATS(FORMAT_IF, TYPE_3);

bool has_minimum(uint format) {
    return (format & MINIMUM) != 0;
}

bool has_two_scales(uint format) {
    return (format & TWO_SCALES) != 0;
}

bool has_signed_codes(uint format) {
    return (format & SIGNED) != 0;
}

uint family_of(uint format) {
    return format >> 3 & 7;
}

bool is_float(uint format) {
    return family_of(format) == FLOATS;
}

uint code_bits(uint format) {
    return format >> 6 & 63;
}

uint zero_code(uint format) {
    return format >> 12 & 63;
}

// Returns the size of a pair's scales in one strip: 0, 2, 3, 4, 5 or 8.
uint scale_bytes(uint format) {
    return format >> 18 & 15;
}

// Returns the size of a pair's factors, which are the scales that a whole block's strips share: 0,
// 4, 8 or 16.
uint factor_bytes(uint format) {
    return 2 * (format >> 22 & 15);
}

// A code is stored as four bits, then two, then one, leaving out what its format has no use for.
// This counts the first part, or the whole bytes, of one row of a strip, in 16 bytes.
uint code_vectors(uint format) {
    return code_bits(format) / 4;
}

bool has_two_bits(uint format) {
    return (code_bits(format) & 2) != 0;
}

bool has_one_bit(uint format) {
    return (code_bits(format) & 1) != 0;
}

// The factors of such a format hold the scales of all 8 strips, and its Scales.bits say which one.
bool has_indexed_scales(uint format) {
    return factor_bytes(format) == 16;
}

// Such a format's scale is the top nibble of its signs, and its Scales.bits are each row's signs.
bool has_scale_in_signs(uint format) {
    return format == IQ2_XXS || format == IQ3_XXS;
}

bool has_trits(uint format) {
    return scale_bytes(format) == 5;
}

// This is one row of a strip, as it is stored. Whatever its format leaves unused costs no register.
struct Codes {
    uvec4 low[8];
    uvec2 two;
    uint one;
    uvec3
        over; // of grids and trits: the pair's Scales.bits as they are stored, and the row's parity
};

// A pair's scales as they are stored. In both, the even row has the first half of the bytes.
struct Scales {
    uvec2 bits; // with three or five bytes, the last is in y
    uvec4 factors;
};

// Even rows come first, so that threads which each take a pair read whole cache lines.
uint stored_row_of(uint pair, uint parity) {
    return parity * 8 + pair;
}

// A weight is scale * (code - zero_code) - minimum. Their y is for columns 16 and up.
struct Affine {
    vec2 scale, minimum;
};

// Returns one row's half of a pair's bits, under whatever follows it.
uint row_bits(uint format, uvec2 bits, uint parity) {
    uint bytes = scale_bytes(format);
    if (bytes == 8 || has_scale_in_signs(format)) return parity == 0 ? bits.x : bits.y;
    return (bits.x | bits.y << 16) >> (4 * bytes * parity);
}

// Every decoder ends with this, so that a format that it lacks cannot pass for another.
#define UNKNOWN_FORMAT uintBitsToFloat(0x7fc00000)

// ---- The families ----

#include "blocks.glsl"

#include "floats.glsl"

#include "codebook_quants.glsl"
#include "grid_quants.glsl"
#include "k_quants.glsl"
#include "legacy_quants.glsl"
#include "ternary_quants.glsl"

// Returns the codes of columns 4j to 4j + 3 in strip `s` of a GGUF block, before any codebook. A
// block of fewer than 8 strips takes `s` modulo its own. Grids have grid_source_codes instead.
uint source_codes(uint format, Address block, uint s, uint j) {
    if (family_of(format) == LEGACY_QUANTS) return legacy_source_codes(format, block, j);
    if (family_of(format) == K_QUANTS) return k_source_codes(format, block, s, j);
    if (family_of(format) == CODEBOOK_QUANTS) return codebook_source_codes(format, block, s, j);
    if (family_of(format) == TERNARY_QUANTS) return ternary_source_codes(format, block, s, j);
    return 0;
}

// Returns one row's part of Scales from a GGUF block: its bits, then its factors.
uvec3 source_scales(uint format, Address block, uint s) {
    if (family_of(format) == LEGACY_QUANTS) return legacy_source_scales(format, block);
    if (family_of(format) == K_QUANTS) return k_source_scales(format, block, s);
    if (family_of(format) == CODEBOOK_QUANTS) return codebook_source_scales(format, block, s);
    if (family_of(format) == GRID_QUANTS) return grid_source_scales(format, block, s);
    if (family_of(format) == TERNARY_QUANTS) return ternary_source_scales(format, block);
    return uvec3(0);
}

Affine affine_of(uint format, Scales s, uint parity) {
    uint bits = has_indexed_scales(format) ? s.bits.x : row_bits(format, s.bits, parity);
    uvec2 factors = factor_bytes(format) == 16  ? (parity == 0 ? s.factors.xy : s.factors.zw)
                    : factor_bytes(format) == 8 ? uvec2(parity == 0 ? s.factors.x : s.factors.y)
                                                : uvec2(s.factors.x >> (16 * parity));
    if (family_of(format) == LEGACY_QUANTS) return legacy_affine(format, bits);
    if (family_of(format) == K_QUANTS) return k_affine(format, bits, factors.x);
    if (family_of(format) == CODEBOOK_QUANTS) return codebook_affine(format, bits, factors);
    if (family_of(format) == GRID_QUANTS) return grid_affine(format, bits, factors);
    if (family_of(format) == TERNARY_QUANTS) return Affine(unpackHalf2x16(factors.x).xx, vec2(0));
    return Affine(vec2(UNKNOWN_FORMAT), vec2(0));
}

#ifdef METAL
#include "in_place.glsl"
#else
#include "tiles.glsl"
#endif

// Returns the codes of columns 4j to 4j + 3, a byte each, of a format that is no codebook's.
uint code_bytes(uint format, Codes c, uint j) {
    if (family_of(format) == GRID_QUANTS) return grid_codes(format, c, j);
    return code_bits(format) == 8 ? c.low[j / 4][j % 4] : stored_codes(format, c, j);
}

// Returns the codes of columns 4j + i and 4j + i + 2, a byte in each half, after any codebook.
uint two_codes(uint format, Codes c, uint j, uint i) {
    if (family_of(format) == CODEBOOK_QUANTS)
        return codebook_pair(format, stored_index(format, c, j, i));
    return code_bytes(format, c, j) >> (8 * i) & 0x00ff00ff;
}

// Returns the codes of columns 4j to 4j + 3, a byte each, after any codebook.
uint four_codes(uint format, Codes c, uint j) {
    if (family_of(format) == CODEBOOK_QUANTS)
        return codebook_pair(format, stored_index(format, c, j, 0)) +
               256 * codebook_pair(format, stored_index(format, c, j, 1));
    return code_bytes(format, c, j);
}

// Returns the weights of columns 4j to 4j + 3.
vec4 four_weights(uint format, Codes c, Affine a, uint j) {
    if (is_float(format)) return float_weights(format, c, j);
    ivec4 codes = ivec4(four_codes(format, c, j)) << ivec4(24, 16, 8, 0) >> 24;
    return (vec4(codes) - float(zero_code(format))) * a.scale[j / 4] - a.minimum[j / 4];
}
