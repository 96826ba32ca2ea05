// codebook_quants.glsl: IQ4_NL, IQ4_XS and MXFP4, whose 4-bit codes index a non-linear codebook. It
// is a part of formats.glsl.
#include "codebooks.def"

uint codebook_source_codes(uint format, Address block, uint s, uint j) {
    if (format == IQ4_NL) return nibbles_at(block, 2, j);
    if (format == IQ4_XS) return nibbles_at(block, 8 + 16 * s, j);
    if (format == MXFP4) return fields_of(unaligned_word_at(block, 1 + j % 4 * 4), j / 4 * 4, 4);
    return 0;
}

uvec3 codebook_source_scales(uint format, Address block) {
    if (format == IQ4_NL) return uvec3(short_at(block, 0), 0, 0);
    if (format == IQ4_XS) return uvec3(0, word_at(block, 0), word_at(block, 4));
    if (format == MXFP4) return uvec3(byte_at(block, 0), 0, 0);
    return uvec3(0);
}

Affine codebook_affine(uint format, uint bits, uvec2 factors) {
    if (format == IQ4_NL) return Affine(unpackHalf2x16(bits).xx, vec2(0));
    if (format == IQ4_XS) {
        uint steps = factors.y >> (4 * bits) & 15 | (factors.x >> (16 + 2 * bits) & 3) << 4;
        return Affine(vec2(unpackHalf2x16(factors.x).x * (float(steps) - 32)), vec2(0));
    }
    if (format == MXFP4) return Affine(vec2(0.5 * uintBitsToFloat((bits & 255) << 23)), vec2(0));
    return Affine(vec2(UNKNOWN_FORMAT), vec2(0));
}

// Returns four of IQ4's values, by a tree of selections with each bit of the codes.
uint iq4_values(uint codes) {
    const int TABLE[16] = int[](ZN_IQ4_LEVELS);
    uint choices[16];
    UNROLLED(i, 16) choices[i] = uint(TABLE[i] & 255) * 0x01010101;
    UNROLLED(bit, 4) {
        uint mask = (codes >> bit & 0x01010101) * 255;
        UNROLLED(i, 8) choices[i] = choices[2 * i] & ~mask | choices[2 * i + 1] & mask;
    }
    return choices[0];
}

// Returns twice four FP4 values, plus 12. Computing ZN_FP4_LEVELS takes fewer steps than selecting
// them.
uint fp4_values(uint codes) {
    uint above = codes & (codes >> 2 & 0x01010101) * 3;
    uint doubled = (codes & 0x07070707) + above + (above & above << 1);
    return 0x0c0c0c0c + doubled - 2 * (doubled & (codes >> 3 & 0x01010101) * 15);
}

uint codebook_values(uint format, uint codes) {
    if (format == IQ4_NL || format == IQ4_XS) return iq4_values(codes);
    if (format == MXFP4) return fp4_values(codes);
    return 0;
}
