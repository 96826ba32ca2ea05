// k_quants.glsl: the K-quants, Q2_K to Q6_K. A super-block of 256 has f16 factors, which multiply
// the small integer scales and minimums of its 8 strips. It is a part of formats.glsl.

// Two bits of each code lie in 64 bytes from `at` on.
uint two_bits_at(Address block, uint at, uint s, uint j) {
    return fields_at(block, at + s / 4 * 32 + 4 * j, s % 4 * 2, 2);
}

uint k_source_codes(uint format, Address block, uint s, uint j) {
    if (format == Q2_K) return two_bits_at(block, 16, s, j);
    if (format == Q3_K) return two_bits_at(block, 32, s, j) | fields_at(block, 4 * j, s, 1) << 2;
    if (format == Q4_K || format == Q5_K) {
        uint at = (format == Q4_K ? Q4_K_BYTES : Q5_K_BYTES) - 128;
        uint low = fields_at(block, at + s / 2 * 32 + 4 * j, s % 2 * 4, 4);
        return format == Q4_K ? low : low | fields_at(block, 16 + 4 * j, s, 1) << 4;
    }
    if (format == Q6_K)
        return fields_at(block, s / 4 * 64 + s % 2 * 32 + 4 * j, s % 4 / 2 * 4, 4) |
               two_bits_at(block, 128, s, j) << 4;
    return 0;
}

uvec3 k_source_scales(uint format, Address block, uint s) {
    if (format == Q2_K) return uvec3(short_at(block, 2 * s), word_at(block, 80), 0);
    if (format == Q3_K) {
        uint both = short_at(block, 96 + s % 4 * 2) >> (s / 4 * 4) & 0x0f0f |
                    (short_at(block, 104 + s % 2 * 2) >> (s / 2 * 2) & 0x0303) << 4;
        return uvec3(both & 63 | both >> 8 << 6, short_at(block, 108), 0);
    }
    if (format == Q4_K || format == Q5_K) {
        uint scale = byte_at(block, 4 + s % 4), minimum = byte_at(block, 8 + s % 4);
        if (s >= 4) {
            uint nibbles = byte_at(block, 8 + s);
            scale = nibbles & 15 | scale >> 6 << 4;
            minimum = nibbles >> 4 | minimum >> 6 << 4;
        }
        return uvec3(scale & 63 | (minimum & 63) << 6, word_at(block, 0), 0);
    }
    if (format == Q6_K) return uvec3(short_at(block, 192 + 2 * s), short_at(block, 208), 0);
    return uvec3(0);
}

Affine k_affine(uint format, uint bits, uint factors) {
    vec2 d = unpackHalf2x16(factors), sixes = vec2(bits & 63, bits >> 6 & 63);
    if (format == Q2_K)
        return Affine(d.x * vec2(bits & 15, bits >> 8 & 15),
                      d.y * vec2(bits >> 4 & 15, bits >> 12 & 15));
    if (format == Q3_K) return Affine(d.x * (sixes - 32), vec2(0));
    if (format == Q4_K || format == Q5_K) return Affine(vec2(d.x * sixes.x), vec2(d.y * sixes.y));
    if (format == Q6_K) return Affine(d.x * vec2(ivec2(bits) << ivec2(24, 16) >> 24), vec2(0));
    return Affine(vec2(UNKNOWN_FORMAT), vec2(0));
}
