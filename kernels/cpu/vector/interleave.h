/* interleave.h: weight repacking on the fly, for matrices that stay in the file's layout. It gives
 * what layout.c does, by transposing four words of every row at a time. */
#ifndef ZN_CPU_VECTOR_INTERLEAVE_H
#define ZN_CPU_VECTOR_INTERLEAVE_H

enum { WORD = 4, QUAD = 4 };

/* Stores the low byte or two of each lane. */
INLINE void store_fields(uint8_t *to, vu fields, size_t bytes) {
    typedef uint8_t narrow_bytes __attribute__((vector_size(LANES)));
    typedef uint16_t narrow_shorts __attribute__((vector_size(2 * LANES)));
    narrow_shorts shorts = __builtin_convertvector(fields, narrow_shorts);
    narrow_bytes singles = __builtin_convertvector(shorts, narrow_bytes);
    if (bytes == 1)
        memcpy(to, &singles, sizeof singles);
    else
        memcpy(to, &shorts, sizeof shorts);
}

/* A block's scale fields are at its start or its end, within one word. */
INLINE void interleave_scales(const zn_block_format *format, const uint8_t *block, size_t row_bytes,
                              uint8_t *to) {
    size_t bytes = format->scale_bytes;
    vu words[QUAD], fields;
    if (format->scales_at == 0) {
        vu_load_transposed(block, row_bytes, words);
        fields = words[0];
    } else {
        vu_load_transposed(block + format->bytes - QUAD * WORD, row_bytes, words);
        fields = words[QUAD - 1] >> (uint32_t)(8 * (WORD - format->n_scales * bytes));
    }
    for (size_t i = 0; i < format->n_scales; i++, fields >>= 16)
        store_fields(to + i * bytes * LANES, fields, bytes);
}

/* These are layout.c's transpose_pairs and transpose_bits, in every lane. */
INLINE vu transpose_codes(const zn_block_format *format, vu bits) {
    if (zn_transposes_pairs(format)) {
        vu differ = (bits ^ bits >> 6) & 0x00cc00cc;
        bits ^= differ | differ << 6;
        differ = (bits ^ bits >> 12) & 0x0000f0f0;
        return bits ^ (differ | differ << 12);
    }
    vu moved = {0};
    UNROLL for (uint32_t run = 0; run < 8; run++) {
        moved |= ((((bits >> (4 * run)) & 15) * 0x00204081U) & 0x01010101U) << run;
    }
    return moved;
}

static void interleave(const zn_block_format *given, const uint8_t *from, size_t row_bytes,
                       size_t n_blocks, const uint8_t *upcoming, uint8_t *to) {
    const zn_block_format format = *given; /* a copy, which no store can change */
    const size_t scales = (size_t)format.n_scales * format.scale_bytes;
    const size_t body = format.bytes - scales, n_transposed = zn_transposed_words(&format);
    for (size_t b = 0; b < n_blocks; b++) {
        const uint8_t *block = from + b * format.bytes;
        uint8_t *packed = to + b * format.bytes * LANES, *packed_body = packed + scales * LANES;
        if (scales) interleave_scales(&format, block, row_bytes, packed);
        if (format.scales_at == 0) block += scales;
        for (size_t next = 0; next < body; next += QUAD * WORD) {
            size_t at = zn_min(next, body - QUAD * WORD); /* the last four may overlap the others */
            vu words[QUAD];
            vu_load_transposed(block + at, row_bytes, words);
            UNROLL for (size_t i = 0; i < QUAD; i++) {
                memcpy(packed_body + (at + i * WORD) * LANES, &words[i], sizeof(vu));
            }
            UNROLL for (size_t line = 0; line < sizeof words; line += CACHE_LINE) {
                __builtin_prefetch(upcoming + (packed_body - to) + at * LANES + line, 0, 2);
            }
        }
        __builtin_prefetch(upcoming + (packed - to), 0, 2);
        for (size_t i = 0; i < n_transposed; i++) {
            vu moved = transpose_codes(&format, (vu)vf_load(packed_body + i * sizeof(vu)));
            memcpy(packed_body + i * sizeof(vu), &moved, sizeof moved);
        }
    }
}

#endif
