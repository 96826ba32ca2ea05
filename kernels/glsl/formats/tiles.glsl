// tiles.glsl: the repacked weight layout that repack.comp writes. A tile has a plane for each
// field, strip after strip: codes, their high bits, scales, then the factors of every block.
#define Weights Address
#define Tile Address
#define open_weights(argument) (argument)
#define expert_at(format, weights, expert, rows) \
    tile_at(format, weights, (expert)*CEIL_DIV(rows, 16))

// Planes says where they start in a tile, and its size.
struct Planes {
    uint two, one, scales, odd_bytes, factors, end;
};

Planes planes_of(uint format, uint strips) {
    Planes p;
    p.two = strips * 256 * code_vectors(format);
    p.one = p.two + strips * (has_two_bits(format) ? 128 : 0);
    p.scales = p.one + strips * (has_one_bit(format) ? 64 : 0);
    p.odd_bytes = p.scales + strips * 8 * (scale_bytes(format) - 1);
    p.factors = p.scales + strips * 8 * scale_bytes(format);
    p.end = p.factors + strips * (8 / factor_strips(format)) * factor_bytes(format);
    return p;
}

Address tile_at(uint format, uint strips, Address weights, uint tile) {
    return row_at(weights, tile, planes_of(format, strips).end);
}

uvec2 load_scale_bits(uint format, Address tile, Planes p, uint at) {
    uint bytes = scale_bytes(format);
    uvec2 bits = uvec2(0);
    if (bytes / 2 == 1) bits.x = uint(Shorts(tile + p.scales).at[at]);
    if (bytes / 2 == 2) bits.x = Words(tile + p.scales).at[at];
    if (bytes % 2 == 1) bits.y = uint(Bytes(tile + p.odd_bytes).at[at]);
    if (bytes == 8) bits = Words2(tile + p.scales).at[at];
    return bits;
}

Codes load_codes(uint format, uint strips, Address tile, uint strip, uint stored_row) {
    Codes c;
    UNROLLED(i, 8) {
        c.low[i] = uvec4(0);
        if (i < code_vectors(format))
            c.low[i] = Words4(tile).at[(strip * code_vectors(format) + i) * 16 + stored_row];
    }
    Planes p = planes_of(format, strips);
    c.two = uvec2(0);
    c.one = 0;
    if (has_two_bits(format)) c.two = Words2(tile + p.two).at[strip * 16 + stored_row];
    if (has_one_bit(format)) c.one = Words(tile + p.one).at[strip * 16 + stored_row];
    c.over = uvec3(0);
    if (family_of(format) == GRID_QUANTS || has_trits(format))
        c.over =
            uvec3(load_scale_bits(format, tile, p, strip * 8 + stored_row % 8), stored_row / 8);
    return c;
}

Scales load_scales(uint format, uint strips, Address tile, uint strip, uint pair) {
    Planes p = planes_of(format, strips);
    Scales s = Scales(load_scale_bits(format, tile, p, strip * 8 + pair), uvec4(0));
    uint factors_at = strip / factor_strips(format) * 8 + pair;
    if (factor_bytes(format) == 4) s.factors.x = Words(tile + p.factors).at[factors_at];
    if (factor_bytes(format) == 8) s.factors.xy = Words2(tile + p.factors).at[factors_at];
    if (factor_bytes(format) == 16) s.factors = Words4(tile + p.factors).at[factors_at];
    if (has_indexed_scales(format)) s.bits.x = strip % 8;
    UNROLLED(parity, 2) {
        uint at = strip * 16 + stored_row_of(pair, parity);
        if (format == IQ2_XXS) s.bits[parity] = Words2(tile + p.two).at[at].y;
        if (format == IQ3_XXS) s.bits[parity] = Words(tile + p.one).at[at];
    }
    return s;
}

// These are for a matrix that is COLUMNS wide.
Address tile_at(uint format, Address weights, uint tile) {
    return tile_at(format, STRIPS, weights, tile);
}

Codes load_codes(uint format, Address tile, uint strip, uint stored_row) {
    return load_codes(format, STRIPS, tile, strip, stored_row);
}

Scales load_scales(uint format, Address tile, uint strip, uint pair) {
    return load_scales(format, STRIPS, tile, strip, pair);
}

// Returns which bit of a code the plane of single bits has. Q1_0's codes are 0 and 2.
uint place_of_one_bit(uint format) {
    return has_two_bits(format) ? 2 : code_vectors(format) > 0 ? 4 : 1;
}

// A stored byte has columns c and c + 16.
uint stored_codes(uint format, Codes c, uint j) {
    if (has_trits(format)) return stored_trits(c, j);
    uint codes = c.low[0][j % 4] >> (j / 4 * 4) & 0x0f0f0f0f, width = 4 * code_vectors(format);
    if (has_two_bits(format)) codes |= (c.two[j / 4] >> (j % 4 * 2) & 0x03030303) << width;
    if (has_one_bit(format)) codes |= (c.one >> j & 0x01010101) << place_of_one_bit(format);
    return codes;
}

// A codebook format's bytes are its table's indexes.
uint stored_index(uint format, Codes c, uint j, uint i) {
    return bitfieldExtract(c.low[0][j / 2], int(j % 2 * 16 + 8 * i), 8);
}
