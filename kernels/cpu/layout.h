/* layout.h: weight repacking. The fast path stores the file's bits with the rows interleaved.
 *
 * Rows are grouped in tiles, and a tile holds its rows' first blocks, then their second blocks, and
 * so on. Within such a set of blocks come first the scale fields and then every 4-byte word of the
 * rest, each for all rows side by side. A vector load therefore brings the same field of several
 * rows, a lane for each, and a dot product needs no sum across lanes. A float is a block of one.
 * Threads: any. */
#ifndef ZN_CPU_LAYOUT_H
#define ZN_CPU_LAYOUT_H

#include "op.h"
#include "type_sizes.h"

/* Rows are padded with zeros to a multiple of this, which every tile height divides. */
enum { ZN_STRIP_ROWS = 32 };

typedef struct zn_block_format {
    uint32_t type;
    uint32_t weights, bytes;
    uint32_t scales_at, n_scales, scale_bytes; /* the fields that are not whole words */
} zn_block_format;

/* Returns NULL for a type that the fast path lacks. It is inline, so that kernels see constants. */
static inline const zn_block_format *zn_format_of(uint32_t type) {
#define ZN_FORMAT(NAME, ...) \
    [ZN_##NAME] = { ZN_##NAME, ZN_##NAME##_BLOCK_WEIGHTS, ZN_##NAME##_BLOCK_BYTES, __VA_ARGS__ }
    static const zn_block_format formats[] = {
        ZN_FORMAT(F32, 0, 0, 0),     ZN_FORMAT(F16, 0, 1, 2),    ZN_FORMAT(BF16, 0, 1, 2),
        ZN_FORMAT(Q4_0, 0, 1, 2),    ZN_FORMAT(Q4_1, 0, 2, 2),   ZN_FORMAT(Q5_0, 0, 1, 2),
        ZN_FORMAT(Q5_1, 0, 2, 2),    ZN_FORMAT(Q8_0, 0, 1, 2),   ZN_FORMAT(IQ4_NL, 0, 1, 2),
        ZN_FORMAT(MXFP4, 0, 1, 1),   ZN_FORMAT(Q2_K, 80, 2, 2),  ZN_FORMAT(Q3_K, 108, 1, 2),
        ZN_FORMAT(Q4_K, 0, 2, 2),    ZN_FORMAT(Q5_K, 0, 2, 2),   ZN_FORMAT(Q6_K, 208, 1, 2),
        ZN_FORMAT(IQ4_XS, 0, 2, 2),  ZN_FORMAT(IQ1_S, 0, 1, 2),  ZN_FORMAT(IQ1_M, 0, 0, 0),
        ZN_FORMAT(IQ2_XXS, 0, 1, 2), ZN_FORMAT(IQ2_XS, 0, 1, 2), ZN_FORMAT(IQ2_S, 0, 1, 2),
        ZN_FORMAT(IQ3_XXS, 0, 1, 2), ZN_FORMAT(IQ3_S, 0, 1, 2),  ZN_FORMAT(NVFP4, 0, 0, 0),
        ZN_FORMAT(F8_E4M3, 0, 1, 1), ZN_FORMAT(Q1_0, 0, 1, 2),   ZN_FORMAT(Q2_0, 0, 1, 2),
        ZN_FORMAT(PQ2_0, 0, 1, 2),   ZN_FORMAT(TQ1_0, 52, 1, 2), ZN_FORMAT(TQ2_0, 64, 1, 2),
        ZN_FORMAT(PTQ1_0, 24, 2, 2),
    };
#undef ZN_FORMAT
    return type < ZN_COUNT(formats) && formats[type].weights ? &formats[type] : NULL;
}

/* Returns how many words have their bits transposed. They are the first after the scale fields. */
static inline size_t zn_transposed_words(const zn_block_format *format) {
    switch (format->type) {
    case ZN_Q5_0:
    case ZN_Q5_1: return 1;
    case ZN_Q1_0:
    case ZN_Q2_0:
    case ZN_PQ2_0: return format->bytes / sizeof(uint32_t);
    default: return 0;
    }
}

/* Tells whether those words are transposed by pairs of bits. */
static inline bool zn_transposes_pairs(const zn_block_format *format) {
    return format->type == ZN_Q2_0 || format->type == ZN_PQ2_0;
}

typedef struct zn_layout {
    const zn_block_format *format;
    uint32_t tile_rows;
    uint32_t row_blocks;
} zn_layout;

zn_layout zn_layout_of(uint32_t type, uint32_t columns, uint32_t lanes);

/* Describes the layout to another module. Returns false for a type whose bits it also moves. */
static inline bool zn_layout_describe(const zn_layout *layout, zn_interleaving *out) {
    const zn_block_format *f = layout->format;
    *out = (zn_interleaving){layout->tile_rows, f->scales_at, f->n_scales * f->scale_bytes};
    return zn_transposed_words(f) == 0;
}

/* Returns where a tile's `block`-th blocks start. `row` is the tile's first. */
static inline uint64_t zn_layout_offset(const zn_layout *layout, uint64_t row, uint64_t block) {
    return (row * layout->row_blocks + block * layout->tile_rows) * layout->format->bytes;
}

/* These copy between row `row` of the packed matrix and that row's bytes as the file has them. */
void zn_layout_pack_row(const zn_layout *layout, uint8_t *packed, uint32_t row,
                        const uint8_t *from);
void zn_layout_unpack_row(const zn_layout *layout, const uint8_t *packed, uint32_t row,
                          uint8_t *to);
/* Unpacks all the rows of one tile, several times faster. They follow each other in `to`. */
void zn_layout_unpack_tile(const zn_layout *layout, const uint8_t *tile, uint8_t *to);

#endif
