#version 460
// repack.comp: weight repacking. It rewrites GGUF rows as tiles. A team takes one unit of the tile
// that is the block's y, and a thread one pair of rows in one strip. Constants: TYPE; CACHED,
// if the block's z is one of several experts on their way to a cache; GLU, if the two halves of its
// rows are to alternate.
#define ARGUMENTS REPACK_ARGUMENTS
#include "formats.glsl"

Address matrix; // in the source

// `first` is the first element of this row's strip in the source, and `count` how many it has.
void copy_floats(Address tile, uint strip, uint stored_row, uint first, uint count) {
    uint width = code_bits(FORMAT) / 16; // in shorts, or 0 for a byte
    for (uint i = 0; i < code_vectors(FORMAT); i++) {
        uvec4 v = uvec4(0);
        UNROLLED(k, 8) {
            if (8 * i + k < count * width)
                v[k / 2] |= uint(Shorts(matrix).at[first * width + 8 * i + k]) << (k % 2 * 16);
        }
        for (uint k = 0; width == 0 && k < 16 && 16 * i + k < count; k++)
            v[k / 4] |= uint(Bytes(matrix).at[first + 16 * i + k]) << (k % 4 * 8);
        OutWords4(tile).at[(strip * code_vectors(FORMAT) + i) * 16 + stored_row] = v;
    }
}

void store_codes(Address tile, Planes p, uint strip, uint stored_row, uvec4 first, uvec4 second) {
    if (code_bits(FORMAT) == 8) {
        OutWords4(tile).at[strip * 32 + stored_row] = first;
        OutWords4(tile).at[strip * 32 + 16 + stored_row] = second;
        return;
    }
    uint at = strip * 16 + stored_row, width = 4 * code_vectors(FORMAT);
    if (family_of(FORMAT) == CODEBOOK_QUANTS) {
        uvec4 indexes;
        UNROLLED(j, 4) {
            uvec4 codes = j < 2 ? first : second;
            indexes[j] = indexes_of(codes[j % 2 * 2]) | indexes_of(codes[j % 2 * 2 + 1]) << 16;
        }
        OutWords4(tile).at[at] = indexes;
        return;
    }
    if (width > 0) OutWords4(tile).at[at] = first & 0x0f0f0f0f | (second & 0x0f0f0f0f) << 4;
    uvec2 two = uvec2(0), one = uvec2(0);
    UNROLLED(j, 4) {
        uvec2 codes = uvec2(first[j], second[j]);
        two |= (codes >> width & 0x03030303) << (2 * j);
        one |= (codes >> place_of_one_bit(FORMAT) & 0x01010101) << j;
    }
    if (has_two_bits(FORMAT)) OutWords2(tile + p.two).at[at] = two;
    if (has_one_bit(FORMAT)) OutWords(tile + p.one).at[at] = one.x | one.y << 4;
}

// Grids and trits have code_bits words for a strip, in the same planes.
void store_words(Address tile, Planes p, uint strip, uint stored_row, uvec3 words) {
    uint at = strip * 16 + stored_row;
    if (has_two_bits(FORMAT)) OutWords2(tile + p.two).at[at] = words.xy;
    if (has_one_bit(FORMAT))
        OutWords(tile + p.one).at[at] = has_two_bits(FORMAT) ? words.z : words.x;
}

void store_scales(Address tile, Planes p, uint strip, uint pair, uvec3 even, uvec3 odd) {
    uint at = strip * 8 + pair, factors_at = strip / factor_strips(FORMAT) * 8 + pair,
         bytes = scale_bytes(FORMAT);
    uint both = even.x | odd.x << (4 * min(bytes, 4));
    if (bytes == 2 || bytes == 3) OutShorts(tile + p.scales).at[at] = uint16_t(both);
    if (bytes == 3) OutBytes(tile + p.odd_bytes).at[at] = uint8_t(both >> 16);
    if (bytes == 4) OutWords(tile + p.scales).at[at] = both;
    if (bytes == 5) {
        OutWords(tile + p.scales).at[at] = even.x & 0xffff | odd.x << 16;
        OutBytes(tile + p.odd_bytes).at[at] = uint8_t(even.x >> 16 | odd.x >> 16 << 4);
    }
    if (bytes == 8) OutWords2(tile + p.scales).at[at] = uvec2(even.x, odd.x);
    if (strip % factor_strips(FORMAT) != 0) return;
    if (factor_bytes(FORMAT) == 4) OutWords(tile + p.factors).at[factors_at] = even.y | odd.y << 16;
    if (factor_bytes(FORMAT) == 8)
        OutWords2(tile + p.factors).at[factors_at] = uvec2(even.y, odd.y);
    if (factor_bytes(FORMAT) == 16)
        OutWords4(tile + p.factors).at[factors_at] = uvec4(even.yz, odd.yz);
}

void main() {
    uint strips = 4 * CEIL_DIV(columns, 128);
    uint strip = gl_WorkGroupID.x * THREADS / 8 + thread_id() / 8, pair = thread_id() % 8;
    if (strip >= strips) return;
    Planes p = planes_of(FORMAT, strips);
    Address tiles = destination;
    matrix = source;
    if (CACHED != 0) {
        matrix = row_at(source, gl_WorkGroupID.z, source_stride);
        tiles = packUint2x32(Words2(destinations).at[gl_WorkGroupID.z]);
    }
    Address tile = row_at(tiles, gl_WorkGroupID.y, p.end);
    uvec3 even = uvec3(0), odd = uvec3(0);
    for (uint parity = 0; parity < 2; parity++) {
        uint row = gl_WorkGroupID.y * 16 + 2 * pair + parity;
        uint first = (GLU != 0 ? parity * rows / 2 + row / 2 : row) * columns + strip * 32;
        uint count = row < rows ? columns - min(strip * 32, columns) : 0;
        if (is_float(FORMAT)) {
            copy_floats(tile, strip, stored_row_of(pair, parity), first, count);
            continue;
        }
        uvec4 low = uvec4(0), high = uvec4(0);
        uvec3 words = uvec3(0), scales = uvec3(0);
        if (count > 0) {
            Address block = row_at(matrix, first / block_columns(FORMAT), block_bytes(FORMAT));
            UNROLLED(j, 4) {
                low[j] = source_codes(FORMAT, block, strip % 8, j);
                high[j] = source_codes(FORMAT, block, strip % 8, 4 + j);
            }
            if (family_of(FORMAT) == GRID_QUANTS)
                words = grid_source_codes(FORMAT, block, strip % 8);
            scales = source_scales(FORMAT, block, strip % 8);
        }
        if (has_trits(FORMAT)) {
            words.xy = pack_trits(low, high);
            scales.x = words.y;
        }
        if (parity == 0)
            even = scales;
        else
            odd = scales;
        if (family_of(FORMAT) == GRID_QUANTS || has_trits(FORMAT))
            store_words(tile, p, strip, stored_row_of(pair, parity), words);
        else
            store_codes(tile, p, strip, stored_row_of(pair, parity), low, high);
    }
    if (!is_float(FORMAT)) store_scales(tile, p, strip, pair, even, odd);
}
