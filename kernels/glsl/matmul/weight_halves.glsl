// weight_halves.glsl: dequantization to f16, for the GEMMs. It follows projection.glsl.

// Returns a row's scale and offset as two halves, for each 16 columns of its strip.
uvec2 half_affine_of(uint format, Scales s, uint parity) {
    Affine a = affine_of(format, s, parity);
    return uvec2(two_halves(vec2(a.scale.x, -a.minimum.x)),
                 two_halves(vec2(a.scale.y, -a.minimum.y)));
}

// Returns the same as four_halves of four_weights. A byte under the exponent of 1024 is the f16
// 1024 + byte, and a nibble that lies four bits higher under that of 64 is 64 + nibble.
uvec2 weight_halves(uint format, Codes c, uvec2 affine, uint j) {
    if (is_float(format)) return four_halves(float_weights(format, c, j));
    // Two literals would take two instructions, so the compiler must not know that this is zero.
    uint unknown_zero = n_experts >> 31;
    bool nibbles = code_bits(format) == 4 && family_of(format) != CODEBOOK_QUANTS,
         upper = nibbles && j >= 4;
    uint bias = (upper                      ? 0x54005400
                 : has_signed_codes(format) ? 0x64806480
                                            : 0x64006400) +
                unknown_zero;
    float zero = (upper ? 64 : has_signed_codes(format) ? 1152 : 1024) + zero_code(format);
    Pair both = pair_of(has_two_scales(format) ? affine[j / 4] : affine.x), scale = both.xx,
         offset = both.yy;
    uvec2 result;
    UNROLLED(i, 2) {
        uint codes = nibbles ? c.low[0][j % 4] >> (8 * i) & (upper ? 0x00f000f0 : 0x000f000f)
                             : two_codes(format, c, j, i);
        precise Pair code = pair_of(codes ^ bias) - Pair(zero);
        result[i] = word_of(has_minimum(format) ? fma(code, scale, offset) : code * scale);
    }
    return result;
}
