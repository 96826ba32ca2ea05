#version 460
// Rewrites GGUF rows as tiles. A team takes one unit of the tile that is the block's y, and a thread
// one pair of rows in one strip. Constants: TYPE.
#include "formats.glsl"

layout(push_constant) uniform Arguments {
    uint64_t source, destination, n_rows, n_columns;
};

const uint BLOCK = TYPE == Q4_K || TYPE == Q5_K || TYPE == Q6_K ? 256 : 32;
const uint BLOCK_BYTES = TYPE == Q4_0   ? 18
                         : TYPE == Q5_0 ? 22
                         : TYPE == Q8_0 ? 34
                         : TYPE == Q4_K ? 144
                         : TYPE == Q5_K ? 176
                                        : 210;

uint byte_at(Address block, uint at) {
    return uint(Bytes(block).at[at]);
}

uint short_at(Address block, uint at) {
    return uint(Shorts(block).at[at / 2]);
}

// Blocks are aligned to two bytes only.
uint word_at(Address block, uint at) {
    return short_at(block, at) | short_at(block, at + 2) << 16;
}

// As four_codes, for strip `s` of a GGUF block.
uint source_codes(Address block, uint s, uint j) {
    if (TYPE == Q8_0) return word_at(block, 2 + 4 * j);
    if (BLOCK == 32) {
        uint low = word_at(block, BLOCK_BYTES - 16 + j % 4 * 4) >> (j / 4 * 4) & 0x0f0f0f0f;
        if (TYPE == Q4_0) return low;
        uint bits = word_at(block, 2) >> (4 * j) & 15;
        return low | (bits * 0x00204081 & 0x01010101) << 4; // spreads four bits over four bytes
    }
    if (TYPE == Q6_K) {
        uint low = word_at(block, s / 4 * 64 + s % 2 * 32 + 4 * j) >> (s % 4 / 2 * 4) & 0x0f0f0f0f;
        return low | (word_at(block, 128 + s / 4 * 32 + 4 * j) >> (s % 4 * 2) & 0x03030303) << 4;
    }
    uint low = word_at(block, BLOCK_BYTES - 128 + s / 2 * 32 + 4 * j) >> (s % 2 * 4) & 0x0f0f0f0f;
    return TYPE == Q4_K ? low : low | (word_at(block, 16 + 4 * j) >> s & 0x01010101) << 4;
}

// One row's part of Scales: its bits, then its factors.
uvec2 source_scales(Address block, uint s) {
    if (BLOCK == 32) return uvec2(short_at(block, 0), 0);
    if (TYPE == Q6_K) return uvec2(short_at(block, 192 + 2 * s), short_at(block, 208));
    uint scale = byte_at(block, 4 + s % 4), minimum = byte_at(block, 8 + s % 4);
    if (s >= 4) {
        uint nibbles = byte_at(block, 8 + s);
        scale = nibbles & 15 | scale >> 6 << 4;
        minimum = nibbles >> 4 | minimum >> 6 << 4;
    }
    return uvec2(scale & 63 | (minimum & 63) << 6, word_at(block, 0));
}

// `first` is the piece's first element in the source, and `count` how many it has.
void copy_floats(Address tile, uint strip, uint slot, uint first, uint count) {
    uint width = TYPE == F32 ? 2 : 1; // in shorts
    for (uint i = 0; i < code_vectors(TYPE); i++) {
        uvec4 v = uvec4(0);
        UNROLLED(k, 8) {
            if (8 * i + k < count * width)
                v[k / 2] |= uint(Shorts(source).at[first * width + 8 * i + k]) << (k % 2 * 16);
        }
        OutWords4(tile).at[(strip * code_vectors(TYPE) + i) * 16 + slot] = v;
    }
}

void store_codes(Address tile, Planes p, uint strip, uint slot, uvec4 first, uvec4 second) {
    if (TYPE == Q8_0) {
        OutWords4(tile).at[strip * 32 + slot] = first;
        OutWords4(tile).at[strip * 32 + 16 + slot] = second;
        return;
    }
    OutWords4(tile).at[strip * 16 + slot] = first & 0x0f0f0f0f | (second & 0x0f0f0f0f) << 4;
    uvec2 high = uvec2(0);
    UNROLLED(j, 4) high |= (uvec2(first[j], second[j]) >> 4 & 0x03030303) << (j * high_bits(TYPE));
    if (high_bits(TYPE) == 1) OutWords(tile + p.high).at[strip * 16 + slot] = high.x | high.y << 4;
    if (high_bits(TYPE) == 2) OutWords2(tile + p.high).at[strip * 16 + slot] = high;
}

void store_scales(Address tile, Planes p, uint strip, uint pair, uvec2 even, uvec2 odd) {
    uint at = strip * 8 + pair, factors_at = strip / 8 * 8 + pair;
    if (has_minimum(TYPE)) {
        OutShorts(tile + p.scales).at[at] = uint16_t(even.x | odd.x << 12);
        OutBytes(tile + p.more_scales).at[at] = uint8_t(odd.x >> 4);
        if (strip % 8 == 0) OutWords2(tile + p.factors).at[factors_at] = uvec2(even.y, odd.y);
        return;
    }
    OutWords(tile + p.scales).at[at] = even.x | odd.x << 16;
    if (TYPE == Q6_K && strip % 8 == 0)
        OutWords(tile + p.factors).at[factors_at] = even.y | odd.y << 16;
}

void main() {
    uint columns = uint(n_columns), strips = 4 * CEIL_DIV(columns, 128);
    uint strip = gl_WorkGroupID.x * THREADS / 8 + thread_id() / 8, pair = thread_id() % 8;
    if (strip >= strips) return;
    Planes p = planes_of(TYPE, strips);
    Address tile = row_at(destination, gl_WorkGroupID.y, p.end);
    uvec2 even = uvec2(0), odd = uvec2(0);
    for (uint parity = 0; parity < 2; parity++) {
        uint row = gl_WorkGroupID.y * 16 + 2 * pair + parity, first = row * columns + strip * 32;
        uint count = row < uint(n_rows) ? columns - min(strip * 32, columns) : 0;
        if (is_float(TYPE)) {
            copy_floats(tile, strip, slot_of(pair, parity), first, count);
            continue;
        }
        uvec4 low = uvec4(0), high = uvec4(0);
        if (count > 0) {
            Address block = row_at(source, first / BLOCK, BLOCK_BYTES);
            UNROLLED(j, 4) {
                low[j] = source_codes(block, strip % 8, j);
                high[j] = source_codes(block, strip % 8, 4 + j);
            }
            uvec2 scales = source_scales(block, strip % 8);
            if (parity == 0) even = scales;
            else odd = scales;
        }
        store_codes(tile, p, strip, slot_of(pair, parity), low, high);
    }
    if (!is_float(TYPE)) store_scales(tile, p, strip, pair, even, odd);
}
