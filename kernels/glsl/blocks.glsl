// blocks.glsl: reads the blocks of a GGUF file. It follows formats.glsl's list of types.

uint block_columns(uint type) {
    return (type >= Q2_K && type <= Q6_K) || type == IQ4_XS ? 256 : 32;
}

// A tile keeps the file's bits a weight. This is what it takes for a strip, over its 16 rows.
uint block_bytes(uint type) {
    uint strip = 256 * code_vectors(type) + (has_two_bits(type) ? 128 : 0) +
                 (has_one_bit(type) ? 64 : 0) + 8 * scale_bytes(type) + factor_bytes(type);
    return strip * block_columns(type) / 512;
}

uint byte_at(Address block, uint at) {
    return uint(Bytes(block).at[at]);
}

uint short_at(uint type, Address block, uint at) {
    if (type == MXFP4) return byte_at(block, at) | byte_at(block, at + 1) << 8;
    return uint(Shorts(block).at[at / 2]);
}

// Blocks are aligned to two bytes only, and MXFP4's to one.
uint word_at(uint type, Address block, uint at) {
    return short_at(type, block, at) | short_at(type, block, at + 2) << 16;
}

// `width` bits from `shift` up, in each of four bytes.
uint fields_at(uint type, Address block, uint at, uint shift, uint width) {
    return word_at(type, block, at) >> shift & 0x01010101 * ((1 << width) - 1);
}

// The codes of columns 4j to 4j + 3 in strip `s` of a GGUF block, before any table.
uint source_codes(uint type, Address block, uint s, uint j) {
    if (type == Q8_0) return word_at(type, block, 2 + 4 * j);
    if (block_columns(type) == 32 || type == IQ4_XS) {
        uint low =
            fields_at(type, block,
                      (block_columns(type) == 32 ? block_bytes(type) - 16 : 8 + 16 * s) + j % 4 * 4,
                      j / 4 * 4, 4);
        if (!has_one_bit(type)) return low;
        uint bits = word_at(type, block, block_bytes(type) - 20) >> (4 * j) & 15;
        return low | (bits * 0x00204081 & 0x01010101) << 4; // spreads four bits over four bytes
    }
    if (has_two_bits(type)) {
        uint two = fields_at(type, block,
                             (type == Q2_K   ? 16
                              : type == Q3_K ? 32
                                             : 128) +
                                 s / 4 * 32 + 4 * j,
                             s % 4 * 2, 2);
        if (type == Q6_K)
            return fields_at(type, block, s / 4 * 64 + s % 2 * 32 + 4 * j, s % 4 / 2 * 4, 4) |
                   two << 4;
        return type == Q2_K ? two : two | fields_at(type, block, 4 * j, s, 1) << 2;
    }
    uint low = fields_at(type, block, block_bytes(type) - 128 + s / 2 * 32 + 4 * j, s % 2 * 4, 4);
    return type == Q4_K ? low : low | fields_at(type, block, 16 + 4 * j, s, 1) << 4;
}

// One row's part of Scales: its bits, then its factors.
uvec3 source_scales(uint type, Address block, uint s) {
    if (type == MXFP4) return uvec3(byte_at(block, 0), 0, 0);
    if (block_columns(type) == 32)
        return uvec3(has_minimum(type) ? word_at(type, block, 0) : short_at(type, block, 0), 0, 0);
    if (type == IQ4_XS) return uvec3(0, word_at(type, block, 0), word_at(type, block, 4));
    if (type == Q2_K) return uvec3(short_at(type, block, 2 * s), word_at(type, block, 80), 0);
    if (type == Q6_K)
        return uvec3(short_at(type, block, 192 + 2 * s), short_at(type, block, 208), 0);
    if (type == Q3_K) {
        uint both = short_at(type, block, 96 + s % 4 * 2) >> (s / 4 * 4) & 0x0f0f |
                    (short_at(type, block, 104 + s % 2 * 2) >> (s / 2 * 2) & 0x0303) << 4;
        return uvec3(both & 63 | both >> 8 << 6, short_at(type, block, 108), 0);
    }
    uint scale = byte_at(block, 4 + s % 4), minimum = byte_at(block, 8 + s % 4);
    if (s >= 4) {
        uint nibbles = byte_at(block, 8 + s);
        scale = nibbles & 15 | scale >> 6 << 4;
        minimum = nibbles >> 4 | minimum >> 6 << 4;
    }
    return uvec3(scale & 63 | (minimum & 63) << 6, word_at(type, block, 0), 0);
}
