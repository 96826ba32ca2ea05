// tiles.glsl: the layout that repack.comp writes. A tile has a plane for each field, strip after
// strip: codes, their high bits, scales, then the factors of every 8 strips.
#define Weights Address
#define Tile Address
#define open_weights(argument) (argument)
#define expert_at(type, weights, expert, rows) tile_at(type, weights, (expert)*CEIL_DIV(rows, 16))

// Where the planes start in a tile, and its size.
struct Planes {
    uint two, one, scales, third_bytes, factors, end;
};

Planes planes_of(uint type, uint strips) {
    Planes p;
    p.two = strips * 256 * code_vectors(type);
    p.one = p.two + strips * (has_two_bits(type) ? 128 : 0);
    p.scales = p.one + strips * (has_one_bit(type) ? 64 : 0);
    p.third_bytes = p.scales + strips * 16;
    p.factors = p.scales + strips * 8 * scale_bytes(type);
    p.end = p.factors + strips * factor_bytes(type);
    return p;
}

Address tile_at(uint type, Address weights, uint tile) {
    return row_at(weights, tile, planes_of(type, STRIPS).end);
}

Codes load_codes(uint type, Address tile, uint strip, uint slot) {
    Codes c;
    UNROLLED(i, 8) {
        c.low[i] = uvec4(0);
        if (i < code_vectors(type))
            c.low[i] = Words4(tile).at[(strip * code_vectors(type) + i) * 16 + slot];
    }
    Planes p = planes_of(type, STRIPS);
    c.two = uvec2(0);
    c.one = 0;
    if (has_two_bits(type)) c.two = Words2(tile + p.two).at[strip * 16 + slot];
    if (has_one_bit(type)) c.one = Words(tile + p.one).at[strip * 16 + slot];
    return c;
}

Scales load_scales(uint type, Address tile, uint strip, uint pair) {
    Planes p = planes_of(type, STRIPS);
    Scales s = Scales(uvec2(0), uvec4(0));
    uint at = strip * 8 + pair, factors_at = strip / 8 * 8 + pair, bytes = scale_bytes(type);
    if (bytes == 2 || bytes == 3) s.bits.x = uint(Shorts(tile + p.scales).at[at]);
    if (bytes == 3) s.bits.y = uint(Bytes(tile + p.third_bytes).at[at]);
    if (bytes == 4) s.bits.x = Words(tile + p.scales).at[at];
    if (bytes == 8) s.bits = Words2(tile + p.scales).at[at];
    if (factor_bytes(type) == 4) s.factors.x = Words(tile + p.factors).at[factors_at];
    if (factor_bytes(type) == 8) s.factors.xy = Words2(tile + p.factors).at[factors_at];
    if (factor_bytes(type) == 16) s.factors = Words4(tile + p.factors).at[factors_at];
    if (type == IQ4_XS) s.bits.x = strip % 8; // its factors hold all 8 scales
    return s;
}

// A stored byte has columns c and c + 16.
uint stored_codes(uint type, Codes c, uint j) {
    uint codes = c.low[0][j % 4] >> (j / 4 * 4) & 0x0f0f0f0f, width = 4 * code_vectors(type);
    if (has_two_bits(type)) codes |= (c.two[j / 4] >> (j % 4 * 2) & 0x03030303) << width;
    if (has_one_bit(type)) codes |= (c.one >> j & 0x01010101) << (has_two_bits(type) ? 2 : 4);
    return codes;
}
