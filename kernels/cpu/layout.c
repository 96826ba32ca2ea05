/* layout.c: repacks a weight matrix's rows into layout.h's interleaved order, and back. */
#include "layout.h"

#include <stdbool.h>
#include <string.h>

enum { WORD = 4 };

zn_layout zn_layout_of(uint32_t type, uint32_t columns, uint32_t lanes) {
    const zn_block_format *format = zn_format_of(type);
    return (zn_layout){format, format->weights == 1 ? 2 * lanes : lanes, columns / format->weights};
}

/* Copies n fields of 1, 2 or 4 bytes; the fixed sizes let the compiler use plain moves. */
static inline void copy_fields(uint8_t *to, size_t to_step, const uint8_t *from, size_t from_step,
                               size_t n, size_t bytes) {
    if (bytes == WORD)
        for (size_t i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, WORD);
    else if (bytes == 2)
        for (size_t i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, 2);
    else
        for (size_t i = 0; i < n; i++) to[i * to_step] = from[i * from_step];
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

/* Q1_0 keeps weight i at bit i of a word, as Q5_0 and Q5_1 do its fifth bit. Moved to bit i / 4 of
 * byte i % 4, it lies in the byte of a lane where its code belongs. That transposes an 8 x 4 matrix
 * of bits. */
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

/* This does the same for Q2_0 and PQ2_0, with a 4 x 4 matrix of pairs. It is its own inverse. */
static uint32_t transpose_pairs(uint32_t bits) {
    uint32_t differ = (bits ^ bits >> 6) & 0x00cc00cc;
    bits ^= differ | differ << 6;
    differ = (bits ^ bits >> 12) & 0x0000f0f0;
    return bits ^ (differ | differ << 12);
}

/* `first` is a row's first block, whose fields are interleaved with those of so many rows. */
static void transpose_words(const zn_layout *layout, uint8_t *first, size_t rows, bool packing) {
    const zn_block_format *format = layout->format;
    bool pairs = zn_transposes_pairs(format);
    size_t scales = (size_t)format->n_scales * format->scale_bytes;
    for (size_t word = 0; word < zn_transposed_words(format); word++) {
        uint8_t *at = first + (scales + word * WORD) * rows;
        for (size_t i = 0; i < layout->row_blocks; i++, at += format->bytes * rows) {
            uint32_t bits;
            memcpy(&bits, at, sizeof bits);
            bits = pairs ? transpose_pairs(bits) : transpose_bits(bits, packing);
            memcpy(at, &bits, sizeof bits);
        }
    }
}

void zn_layout_pack_row(const zn_layout *layout, uint8_t *packed, uint32_t row,
                        const uint8_t *from) {
    move_row(layout, row, packed, from, true);
    size_t lane = row % layout->tile_rows;
    transpose_words(layout, packed + zn_layout_offset(layout, row - lane, 0) + lane * WORD,
                    layout->tile_rows, true);
}

void zn_layout_unpack_row(const zn_layout *layout, const uint8_t *packed, uint32_t row,
                          uint8_t *to) {
    move_row(layout, row, to, packed, false);
    transpose_words(layout, to, 1, false);
}

typedef uint32_t quad __attribute__((vector_size(4 * WORD)));
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad){__VA_ARGS__})
#endif

/* Transposes four words of four rows. */
static inline void transpose_quads(uint8_t *to, size_t to_step, const uint8_t *from,
                                   size_t from_step) {
    quad a, b, c, d;
    memcpy(&a, from, sizeof a);
    memcpy(&b, from + from_step, sizeof b);
    memcpy(&c, from + 2 * from_step, sizeof c);
    memcpy(&d, from + 3 * from_step, sizeof d);
    quad low_ab = SHUFFLE(a, b, 0, 4, 1, 5), high_ab = SHUFFLE(a, b, 2, 6, 3, 7);
    quad low_cd = SHUFFLE(c, d, 0, 4, 1, 5), high_cd = SHUFFLE(c, d, 2, 6, 3, 7);
    a = SHUFFLE(low_ab, low_cd, 0, 1, 4, 5);
    b = SHUFFLE(low_ab, low_cd, 2, 3, 6, 7);
    c = SHUFFLE(high_ab, high_cd, 0, 1, 4, 5);
    d = SHUFFLE(high_ab, high_cd, 2, 3, 6, 7);
    memcpy(to, &a, sizeof a);
    memcpy(to + to_step, &b, sizeof b);
    memcpy(to + 2 * to_step, &c, sizeof c);
    memcpy(to + 3 * to_step, &d, sizeof d);
}

void zn_layout_unpack_tile(const zn_layout *layout, const uint8_t *tile, uint8_t *to) {
    enum { AHEAD = 4096 };
    const zn_block_format format = *layout->format; /* a copy, which no store can change */
    const size_t rows = layout->tile_rows, row_bytes = (size_t)layout->row_blocks * format.bytes;
    if (format.weights == 1) {
        for (size_t row = 0; row < rows; row++)
            move_row(layout, row, to + row * row_bytes, tile, false);
        return;
    }
    const size_t scales = (size_t)format.n_scales * format.scale_bytes;
    const size_t last = format.bytes - scales - sizeof(quad);
    for (uint8_t *block = to; block < to + row_bytes; block += format.bytes) {
        for (size_t at = 0; at < scales; at += format.scale_bytes)
            copy_fields(block + format.scales_at + at, row_bytes, tile + at * rows,
                        format.scale_bytes, rows, format.scale_bytes);
        uint8_t *body = block + (format.scales_at == 0 ? scales : 0);
        for (size_t next = 0; next < last + sizeof(quad); next += sizeof(quad)) {
            size_t at = next < last ? next : last; /* the last four may overlap the others */
            const uint8_t *words = tile + (scales + at) * rows;
            for (size_t row = 0; row < rows; row += 4) {
                __builtin_prefetch(words + AHEAD + row * sizeof(quad), 0, 2);
                transpose_quads(body + row * row_bytes + at, row_bytes, words + row * WORD,
                                rows * WORD);
            }
        }
        tile += format.bytes * rows;
    }
    for (size_t row = 0; row < rows; row++) transpose_words(layout, to + row * row_bytes, 1, false);
}
