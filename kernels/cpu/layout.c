/* layout.c: repacks a weight matrix's rows into layout.h's interleaved order, and back. */
#include "layout.h"

#include <stdbool.h>
#include <string.h>

enum { WORD = 4 };

zn_layout zn_layout_of(uint32_t type, uint32_t columns, uint32_t lanes) {
    const zn_block_format *format = zn_format_of(type);
    return (zn_layout){format, format->weights == 1 ? 2 * lanes : lanes, columns / format->weights};
}

/* Copies n fields; the fixed sizes let the compiler use plain moves. */
static inline void copy_fields(uint8_t *to, size_t to_step, const uint8_t *from, size_t from_step,
                               size_t n, size_t bytes) {
    if (bytes == WORD)
        for (size_t i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, WORD);
    else if (bytes == 2)
        for (size_t i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, 2);
    else
        for (size_t i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, bytes);
}

/* Copies each field of a row, for all its blocks, in one direction or the other. */
static void move_row(const zn_layout *layout, uint32_t row, uint8_t *to, const uint8_t *from,
                     bool packing) {
    const zn_block_format *format = layout->format;
    size_t lane = row % layout->tile_rows, tile = zn_layout_offset(layout, row - lane, 0);
    size_t scales = (size_t)format->n_scales * format->scale_bytes;
    size_t packed_step = (size_t)format->bytes * layout->tile_rows;
    for (size_t at = 0, bytes = 0; at < format->bytes; at += bytes) {
        bytes = at < scales ? format->scale_bytes : WORD;
        size_t packed = tile + at * layout->tile_rows + lane * bytes, plain = at;
        if (at < scales)
            plain += format->scales_at;
        else if (at - scales < format->scales_at)
            plain -= scales;
        if (packing)
            copy_fields(to + packed, packed_step, from + plain, format->bytes, layout->row_blocks,
                        bytes);
        else
            copy_fields(to + plain, format->bytes, from + packed, packed_step, layout->row_blocks,
                        bytes);
    }
}

/* Q5_0 and Q5_1 keep weight i's fifth bit at bit i of a word. Moved to bit i / 4 of byte i % 4, it
 * lies in the same byte of a lane as the weight's other bits. That transposes an 8 x 4 matrix of
 * bits. */
static uint32_t transpose_bits(uint32_t bits, bool packing) {
    uint32_t moved = 0;
    for (unsigned run = 0; run < 8; run++) {
        if (packing)
            moved |= ((((bits >> (4 * run)) & 15) * 0x00204081U) & 0x01010101U) << run;
        else
            moved |= ((((bits >> run) & 0x01010101U) * 0x10204080U) >> 28) << (4 * run);
    }
    return moved;
}

static void transpose_fifth_bits(uint8_t *first, size_t step, size_t n, bool packing) {
    for (size_t i = 0; i < n; i++) {
        uint32_t bits;
        memcpy(&bits, first + i * step, sizeof bits);
        bits = transpose_bits(bits, packing);
        memcpy(first + i * step, &bits, sizeof bits);
    }
}

/* Returns the offset of the word of fifth bits in a block, or 0 if there is none. */
static size_t fifth_bits_at(const zn_block_format *format) {
    if (format->type != ZN_Q5_0 && format->type != ZN_Q5_1) return 0;
    return (size_t)format->n_scales * format->scale_bytes;
}

void zn_layout_pack_row(const zn_layout *layout, uint8_t *packed, uint32_t row,
                        const uint8_t *from) {
    move_row(layout, row, packed, from, true);
    size_t at = fifth_bits_at(layout->format);
    if (!at) return;
    size_t lane = row % layout->tile_rows, rows = layout->tile_rows;
    transpose_fifth_bits(packed + zn_layout_offset(layout, row - lane, 0) + at * rows + lane * WORD,
                         layout->format->bytes * rows, layout->row_blocks, true);
}

void zn_layout_unpack_row(const zn_layout *layout, const uint8_t *packed, uint32_t row,
                          uint8_t *to) {
    move_row(layout, row, to, packed, false);
    size_t at = fifth_bits_at(layout->format);
    if (at) transpose_fifth_bits(to + at, layout->format->bytes, layout->row_blocks, false);
}
