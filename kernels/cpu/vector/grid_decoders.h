/* grid_decoders.h: the decoders (decoders.h) of IQ1, IQ2 and IQ3, whose codes index a codebook
 * (grid) of vectors.
 *
 * 32 weights are four groups of 8. A group becomes a word with a nibble for each weight: the first
 * run in the low nibbles, and the second in the high ones. A nibble is the number of a level, under
 * a sign. One lookup finds two entries of the grid, whose indexes are the halves of a word. */
#ifndef ZN_CPU_VECTOR_GRID_DECODERS_H
#define ZN_CPU_VECTOR_GRID_DECODERS_H

#include "grids.h"
#include "vector/decoders.h"

enum { GROUPS = 4 };

/* Returns the i-th and the (i + 2)-th byte of a word, one in each half. */
INLINE vu two_bytes(vu word, int i) {
    return word >> (8 * i) & 0x00ff00ff;
}

/* Returns two fields of n bits, from bits `first` and `second`, above the low byte of each half. */
INLINE vu two_high_fields(vu word, int first, int second, int n) {
    vu low = first < 8 ? word << (8 - first) : word >> (first - 8);
    vu high = second < 24 ? word << (24 - second) : word >> (second - 24);
    return (low & ((1U << n) - 1) << 8) | (high & ((1U << n) - 1) << 24);
}

/* Makes two groups. The halves of `early` have each one's first two bytes, and those of `late` the
 * rest. */
INLINE void join_halves(vu early, vu late, vu *first, vu *second) {
    *first = (early & 0xffff) | late << 16;
    *second = early >> 16 | (late & 0xffff0000);
}

/* `even` has the indexes of groups 0 and 2, and `odd` those of 1 and 3. */
INLINE void find_groups_of_8(const uint16_t *grid, int n, vu even, vu odd, vu groups[GROUPS]) {
    vu pair[] = {even, odd};
    vu_look_up_halves(grid, n, pair);
    UNROLL for (int i = 0; i < 2; i++) {
        join_halves(pair[i] & 0x33333333, pair[i] >> 2 & 0x33333333, &groups[i], &groups[i + 2]);
    }
}

/* `even` has the index of each group's first run, and `odd` of its second. */
INLINE void find_groups_of_4(const uint16_t *grid, int n, vu even, vu odd, vu groups[2]) {
    vu pair[] = {even, odd};
    vu_look_up_halves(grid, n, pair);
    vu low = pair[0], high = pair[1];
    join_halves((low & 0x0f0f0f0f) | (high << 4 & 0xf0f0f0f0),
                (low >> 4 & 0x0f0f0f0f) | (high & 0xf0f0f0f0), &groups[0], &groups[1]);
}

/* Takes a byte of signs for each group, and moves those of group g to bit g of each nibble. */
INLINE vu spread_signs(vu signs) {
    vu differ = (signs ^ signs >> 7) & 0x00aa00aa;
    signs ^= differ ^ differ << 7;
    differ = (signs ^ signs >> 14) & 0x0000cccc;
    return signs ^ differ ^ differ << 14;
}

/* Does that for bytes of seven signs. The eighth makes the count of negative weights even. */
INLINE vu spread_seven_signs(vu sevens) {
    vu signs = spread_signs(sevens), parity = signs ^ signs << 16;
    parity ^= parity << 8;
    return signs | ((parity ^ parity << 4) & 0xf0000000);
}

/* Puts each of a word's first four fields of 7 bits in a byte. */
INLINE vu sevens_in_bytes(vu fields) {
    vu halves = (fields & 0x3fff) | (fields << 2 & 0x3fff0000);
    return (halves & 0x007f007f) | (halves << 1 & 0x7f007f00);
}

/* `levels` has eight for a clear sign, and then eight for a set one. */
INLINE void set_groups(decoded *out, const vu *groups, vu signs, const int8_t *levels,
                       int zero_code) {
    UNROLL for (int g = 0; g < GROUPS; g++) {
        vu nibbles = groups[g] | (signs << (3 - g) & 0x88888888);
        out->codes[2 * g] = byte_bits(nibbles, 0, 4, 0);
        out->codes[2 * g + 1] = byte_bits(nibbles, 4, 4, 0);
    }
    look_up_levels(out, levels, zero_code);
}

INLINE void set_signed_groups(decoded *out, const vu *groups, vu signs, const int8_t *magnitudes,
                              int zero_code) {
    int8_t levels[16];
    UNROLL for (int i = 0; i < 8; i++) {
        levels[i] = magnitudes[i];
        levels[8 + i] = (int8_t)-magnitudes[i];
    }
    set_groups(out, groups, signs, levels, zero_code);
}

/* Returns d (2 s + 1), where s is n bits of a word. */
INLINE vf times_odd(vf d, vu word, int from, int n) {
    vu doubled = from > 0 ? word >> (from - 1) : word << 1;
    return d * vf_from_ints((vi)((doubled & ((2U << n) - 1)) | 1));
}

/* ---- IQ2 ---- */

enum { IQ2_ZERO = 43 };
static const int8_t iq2_levels[8] = {ZN_IQ2_LEVELS};

/* Reads the nibbles of each 16 weights' scale, from 8 bytes. */
INLINE void set_iq2_scales(decoded *out, const uint8_t *block, int part, int at) {
    vu word = word_at(block, at + 4 * (part / 4));
    UNROLL for (int half = 0; half < 2; half++) {
        set_scale(out, half, times_odd(half_at(block, 0) / 8, word, 8 * (part % 4) + 4 * half, 4),
                  IQ2_ZERO);
    }
}

INLINE void decode_iq2_xxs(const uint8_t *block, int part, decoded *out) {
    vu indexes = word_at(block, 2 + 8 * part), fields = word_at(block, 6 + 8 * part);
    vu groups[GROUPS];
    find_groups_of_8(zn_iq2_xxs_grid, ZN_IQ2_XXS_ENTRIES, two_bytes(indexes, 0),
                     two_bytes(indexes, 1), groups);
    set_signed_groups(out, groups, spread_seven_signs(sevens_in_bytes(fields)), iq2_levels,
                      IQ2_ZERO);
    set_scale(out, 0, times_odd(half_at(block, 0) / 8, fields, 28, 4), IQ2_ZERO);
}

INLINE void decode_iq2_xs(const uint8_t *block, int part, decoded *out) {
    vu first = word_at(block, 2 + 8 * part), second = word_at(block, 6 + 8 * part);
    vu fields[2], groups[GROUPS];
    join_halves(first, second, &fields[0], &fields[1]);
    find_groups_of_8(zn_iq2_xs_grid, ZN_IQ2_XS_ENTRIES, fields[0] & 0x01ff01ff,
                     fields[1] & 0x01ff01ff, groups);
    vu sevens = (fields[0] >> 9 & 0x007f007f) | (fields[1] >> 1 & 0x7f007f00);
    set_signed_groups(out, groups, spread_seven_signs(sevens), iq2_levels, IQ2_ZERO);
    set_iq2_scales(out, block, part, 66);
}

INLINE void decode_iq2_s(const uint8_t *block, int part, decoded *out) {
    vu low = word_at(block, 2 + 4 * part), high = word_at(block, 66 + 4 * (part / 4));
    vu indexes[2], groups[GROUPS];
    UNROLL for (int i = 0; i < 2; i++) {
        int from = 8 * (part % 4) + 2 * i;
        indexes[i] = two_bytes(low, i) | two_high_fields(high, from, from + 4, 2);
    }
    find_groups_of_8(zn_iq2_s_grid, ZN_IQ2_S_ENTRIES, indexes[0], indexes[1], groups);
    set_signed_groups(out, groups, spread_signs(word_at(block, 34 + 4 * part)), iq2_levels,
                      IQ2_ZERO);
    set_iq2_scales(out, block, part, 74);
}

/* ---- IQ3 ---- */

INLINE void decode_iq3_xxs(const uint8_t *block, int part, decoded *out) {
    static const int8_t levels[] = {ZN_IQ3_XXS_LEVELS};
    enum { ZERO = 62 };
    vu fields = word_at(block, 66 + 4 * part), groups[GROUPS];
    UNROLL for (int g = 0; g < GROUPS; g += 2) {
        vu indexes = word_at(block, 2 + 8 * part + 2 * g);
        find_groups_of_4(zn_iq3_xxs_grid, ZN_IQ3_XXS_ENTRIES, two_bytes(indexes, 0),
                         two_bytes(indexes, 1), groups + g);
    }
    set_signed_groups(out, groups, spread_seven_signs(sevens_in_bytes(fields)), levels, ZERO);
    set_scale(out, 0, times_odd(half_at(block, 0) / 4, fields, 28, 4), ZERO);
}

INLINE void decode_iq3_s(const uint8_t *block, int part, decoded *out) {
    static const int8_t levels[] = {ZN_IQ3_S_LEVELS};
    enum { ZERO = 15 };
    vu high = word_at(block, 66 + 4 * (part / 4)), groups[GROUPS];
    UNROLL for (int g = 0; g < GROUPS; g += 2) {
        vu low = word_at(block, 2 + 8 * part + 2 * g);
        int from = 8 * (part % 4) + 2 * g;
        find_groups_of_4(zn_iq3_s_grid, ZN_IQ3_S_ENTRIES,
                         two_bytes(low, 0) | two_high_fields(high, from, from + 2, 1),
                         two_bytes(low, 1) | two_high_fields(high, from + 1, from + 3, 1),
                         groups + g);
    }
    set_signed_groups(out, groups, spread_signs(word_at(block, 74 + 4 * part)), levels, ZERO);
    set_scale(out, 0, times_odd(half_at(block, 0), word_at(block, 106), 4 * part, 4), ZERO);
}

/* ---- IQ1. In place of signs, a bit says that a whole group lies below its values. ---- */

enum { IQ1_ZERO = 9 };
static const int8_t iq1_levels[16] = {ZN_IQ1_LEVELS_ABOVE, [8] = ZN_IQ1_LEVELS_BELOW};

/* `high` has three more bits of each index, `step` bits apart from bit `from` on. */
INLINE void find_iq1_groups(vu low, vu high, int from, int step, vu *groups) {
    vu indexes[2];
    UNROLL for (int i = 0; i < 2; i++) {
        indexes[i] =
            two_bytes(low, i) | two_high_fields(high, from + i * step, from + (i + 2) * step, 3);
    }
    find_groups_of_8(zn_iq1_grid, ZN_IQ1_ENTRIES, indexes[0], indexes[1], groups);
}

/* Returns a bit of a word, in every place. */
INLINE vu all_bits_like(vu word, int bit) {
    return (vu)((vi)(word << (31 - bit)) >> 31);
}

INLINE void decode_iq1_s(const uint8_t *block, int part, decoded *out) {
    const int from = 16 * (part % 2);
    vu fields = word_at(block, 34 + 4 * (part / 2)), groups[GROUPS];
    find_iq1_groups(word_at(block, 2 + 4 * part), fields, from, 3, groups);
    set_groups(out, groups, all_bits_like(fields, from + 15), iq1_levels, IQ1_ZERO);
    set_scale(out, 0, times_odd(half_at(block, 0) / 8, fields, from + 12, 3), IQ1_ZERO);
}

/* The block's scale is spread over the top nibbles of its four shorts of small scales. */
INLINE vf iq1_m_scale(const uint8_t *block) {
    vu first = word_at(block, 48), second = word_at(block, 52);
    vu bits = (first >> 12 & 0xf) | (first >> 24 & 0xf0) | (second >> 4 & 0xf00) |
              (second >> 16 & 0xf000);
    return vf_from_half_bits(bits);
}

INLINE void decode_iq1_m(const uint8_t *block, int part, decoded *out) {
    const int from = 16 * (part % 2);
    vu fields = word_at(block, 32 + 4 * (part / 2)), groups[GROUPS];
    find_iq1_groups(word_at(block, 4 * part), fields, from, 4, groups);
    UNROLL for (int g = 0; g < GROUPS; g++) {
        groups[g] |= all_bits_like(fields, from + 4 * g + 3) & 0x88888888;
    }
    set_groups(out, groups, (vu){0}, iq1_levels, IQ1_ZERO);
    vu scales = word_at(block, 48 + 4 * (part / 4));
    UNROLL for (int half = 0; half < 2; half++) {
        int at = 16 * (part / 2 % 2) + 6 * (part % 2) + 3 * half;
        set_scale(out, half, times_odd(iq1_m_scale(block) / 8, scales, at, 3), IQ1_ZERO);
    }
}

#endif
