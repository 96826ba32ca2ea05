// grid_formats.cuh: dequantization of IQ1, IQ2 and IQ3, whose codes index a codebook (grid) of
// vectors. formats.cuh describes the layout.
//
// A record starts with the low bytes of its indexes, and then has any signs. Those of group g, of 8
// columns, are bit g of each nibble. The grids lie in global memory, since constant memory
// would serve a warp's lookups one after another. A kernel with GRID_BYTES has a copy at the start
// of its shared memory, which serves more lookups at once than the L1 cache.
#pragma once
#include "codes.cuh"
#include "grids.def"

// ---- Grids. Only those that a kernel uses are compiled. ----

template <int ENTRIES> struct alignas(16) Grid { u32 entry[ENTRIES]; };

// An entry of 8 is two steps of nibbles, each the number of a level.
template <int ENTRIES> constexpr Grid<ENTRIES> grid_of_8(const u16 (&listed)[ENTRIES]) {
    Grid<ENTRIES> grid = {};
    for (int i = 0; i < ENTRIES; i++)
        for (int e = 0; e < 8; e++)
            grid.entry[i] |= ZN_ELEMENT_OF_8(listed[i], e) << (e / 4 * 16 + byte_shift(e) / 2);
    return grid;
}

// An entry of 4 is a step of magnitudes, with 128 added.
template <int ENTRIES>
constexpr Grid<ENTRIES> grid_of_4(const u16 (&listed)[ENTRIES], const u32 (&levels)[8]) {
    Grid<ENTRIES> grid = {};
    for (int i = 0; i < ENTRIES; i++)
        for (int e = 0; e < 4; e++)
            grid.entry[i] |= (128 + levels[ZN_ELEMENT_OF_4(listed[i], e)]) << byte_shift(e);
    return grid;
}

template <int TYPE_ID> constexpr auto make_grid() {
    if constexpr (TYPE_ID == ZN_IQ2_XXS) return grid_of_8({ZN_IQ2_XXS_GRID});
    if constexpr (TYPE_ID == ZN_IQ2_XS) return grid_of_8({ZN_IQ2_XS_GRID});
    if constexpr (TYPE_ID == ZN_IQ2_S) return grid_of_8({ZN_IQ2_S_GRID});
    if constexpr (TYPE_ID == ZN_IQ3_XXS) return grid_of_4({ZN_IQ3_XXS_GRID}, {ZN_IQ3_XXS_LEVELS});
    if constexpr (TYPE_ID == ZN_IQ3_S) return grid_of_4({ZN_IQ3_S_GRID}, {ZN_IQ3_S_LEVELS});
    if constexpr (TYPE_ID == ZN_IQ1_S) return grid_of_8({ZN_IQ1_GRID});
}

template <int TYPE_ID> DEVICE_TABLE auto GRID = make_grid<TYPE_ID>();

namespace unset {
constexpr int GRID_BYTES = 0;
}

template <int TYPE_ID> DEVICE const u32 *grid_of() {
    return ::GRID_BYTES ? (const u32 *)shared_memory() : GRID<TYPE_ID>.entry;
}

// The block makes its copy, if the format has a grid. A barrier must follow.
template <class F> DEVICE void copy_grid() {
    if constexpr (F::GRID_ID != 0) {
        for (int i = thread_id(); i < sizeof(GRID<F::GRID_ID>) / 16; i += THREADS)
            ((uint4 *)shared_memory())[i] = ((const uint4 *)GRID<F::GRID_ID>.entry)[i];
    }
}

// ---- Steps, as bytes with 128 added ----

DEVICE u32 byte_of(u32 word, int i) {
    return word >> 8 * i & 255;
}

constexpr u32 level_bytes(int sign, int first, int second, int third) {
    return (128 + sign * first) | (128 + sign * second) << 8 | (128 + sign * third) << 16;
}

// Bit 2 of a nibble of `signs` chooses the second set of levels.
template <u32 FIRST, u32 SECOND> DEVICE u32 step_of_8(u32 entry, u32 signs, int step) {
    return pick_bytes(in_register(FIRST), SECOND,
                      and_or(signs, 0x44444444u, entry) >> step % 2 * 16);
}

DEVICE u32 iq2_step(u32 entry, u32 signs, int step) {
    constexpr u32 POSITIVE = level_bytes(1, ZN_IQ2_LEVELS),
                  NEGATIVE = level_bytes(-1, ZN_IQ2_LEVELS);
    return step_of_8<POSITIVE, NEGATIVE>(entry, step < 6 ? signs << (2 - step / 2) : signs >> 1,
                                         step);
}

DEVICE u32 iq1_step(u32 entry, u32 below, int step) {
    constexpr u32 ABOVE = level_bytes(1, ZN_IQ1_LEVELS_ABOVE),
                  BELOW = level_bytes(1, ZN_IQ1_LEVELS_BELOW);
    return step_of_8<ABOVE, BELOW>(entry, below * 0x44444444u, step);
}

// No magnitude is zero, so negating one carries nothing into the next.
DEVICE u32 iq3_step(u32 entry, u32 signs, int step) {
    u32 negative = signs >> (step / 2 + step % 2 * 4) & EACH_BYTE;
    return (entry ^ negative * 255) + negative;
}

// ---- Signs ----

// Takes the file's signs, which are `stored` bits for each group: 7 or 8. They go where the
// elements of an entry of WIDTH lie. So the eighth signs, or a record's `spare` bits, are the top
// nibble.
template <int WIDTH> DEVICE u32 spread_signs(u32 bits, int stored, u32 spare = 0) {
    u32 signs = spare << 28;
    UNROLL for (int i = 0; i < 32; i++) {
        int g = i / 8, e = i % 8;
        int place = WIDTH == 8 ? e / 4 * 16 + byte_shift(e) / 2 : e / 4 * 4 + byte_shift(e);
        if (e < stored) signs |= (bits >> (stored * g + e) & 1) << (place + g);
    }
    return signs;
}

// The eighth sign makes a group's count of negative weights even.
DEVICE u32 with_eighth_signs(u32 word) {
    u32 parity = word ^ word << 16;
    parity ^= parity << 8;
    return and_xor(parity ^ parity << 4, 0xf0000000u, word);
}

// ---- The types. Each reads a record from the file, and has its steps and its small scales s. A
// weight is d (2s + 1) code / 2^SHIFT. ----

struct IQ2_XXS {
    typedef Record<2, 0> Strip;
    static constexpr int SCALES = 1, SHIFT = 3;

    static DEVICE Strip read(const Source &s, int row) {
        u32 fields = s.word(row, 6 + s.first / 4);
        return {{s.word(row, 2 + s.first / 4), spread_signs<8>(fields, 7, fields >> 28)}};
    }
    static DEVICE u32 step(const u32 *grid, const Strip &r, int j) {
        return iq2_step(grid[byte_of(r.word[0], j / 2)], with_eighth_signs(r.word[1]), j);
    }
    static DEVICE u32 small_scale(const Strip &r, int) {
        return r.word[1] >> 28;
    }
};

// The spare bits are the indexes' ninth, and the tail is the scales.
struct IQ2_XS {
    typedef Record<2, 8> Strip;
    static constexpr int SCALES = 2, SHIFT = 3;

    static DEVICE Strip read(const Source &s, int row) {
        u32 low = 0, high = 0, signs = 0;
        UNROLL for (int g = 0; g < 4; g++) {
            u32 fields = s.half(row, 2 + s.first / 4 + 2 * g);
            low |= (fields & 255) << 8 * g, high |= (fields >> 8 & 1) << g;
            signs |= fields >> 9 << 7 * g;
        }
        return {{low, spread_signs<8>(signs, 7, high)}, s.byte(row, 66 + s.first / 32)};
    }
    static DEVICE u32 step(const u32 *grid, const Strip &r, int j) {
        u32 index = byte_of(r.word[0], j / 2) | (r.word[1] >> (20 + j / 2) & 256);
        return iq2_step(grid[index], with_eighth_signs(r.word[1]), j);
    }
    static DEVICE u32 small_scale(const Strip &r, int half) {
        return r.tail >> 4 * half & 15;
    }
};

// The tail is the scales, and then the indexes' high bits.
struct IQ2_S {
    typedef Record<2, 16> Strip;
    static constexpr int SCALES = 2, SHIFT = 3;

    static DEVICE Strip read(const Source &s, int row) {
        int j = s.first / 32;
        return {{s.word(row, 2 + 4 * j), spread_signs<8>(s.word(row, 34 + 4 * j), 8)},
                s.byte(row, 74 + j) | s.byte(row, 66 + j) << 8};
    }
    static DEVICE u32 step(const u32 *grid, const Strip &r, int j) {
        u32 index = byte_of(r.word[0], j / 2) | (r.tail >> j / 2 * 2 & 0x300);
        return iq2_step(grid[index], r.word[1], j);
    }
    static DEVICE u32 small_scale(const Strip &r, int half) {
        return r.tail >> 4 * half & 15;
    }
};

struct IQ3_XXS {
    typedef Record<3, 0> Strip;
    static constexpr int SCALES = 1, SHIFT = 2;

    static DEVICE Strip read(const Source &s, int row) {
        u32 fields = s.word(row, 66 + s.first / 8);
        return {{s.word(row, 2 + s.first / 4), s.word(row, 6 + s.first / 4),
                 spread_signs<4>(fields, 7, fields >> 28)}};
    }
    static DEVICE u32 step(const u32 *grid, const Strip &r, int j) {
        return iq3_step(grid[byte_of(j < 4 ? r.word[0] : r.word[1], j % 4)],
                        with_eighth_signs(r.word[2]), j);
    }
    static DEVICE u32 small_scale(const Strip &r, int) {
        return r.word[2] >> 28;
    }
};

// The tail is the indexes' ninth bits, and then the scale.
struct IQ3_S {
    typedef Record<3, 12> Strip;
    static constexpr int SCALES = 1, SHIFT = 0;

    static DEVICE Strip read(const Source &s, int row) {
        int j = s.first / 32;
        return {{s.word(row, 2 + 8 * j), s.word(row, 6 + 8 * j),
                 spread_signs<4>(s.word(row, 74 + 4 * j), 8)},
                s.byte(row, 66 + j) | s.bits(row, 106 + j / 2, j % 2 * 4, 4) << 8};
    }
    static DEVICE u32 step(const u32 *grid, const Strip &r, int j) {
        u32 index = byte_of(j < 4 ? r.word[0] : r.word[1], j % 4) | (r.tail << (8 - j) & 256);
        return iq3_step(grid[index], r.word[2], j);
    }
    static DEVICE u32 small_scale(const Strip &r, int) {
        return r.tail >> 8 & 15;
    }
};

// The tail is as in the file: the indexes' high bits, the scale, and the shift.
struct IQ1_S {
    typedef Record<1, 16> Strip;
    static constexpr int SCALES = 1, SHIFT = 3;

    static DEVICE Strip read(const Source &s, int row) {
        return {{s.word(row, 2 + s.first / 8)}, s.half(row, 34 + s.first / 16)};
    }
    static DEVICE u32 step(const u32 *grid, const Strip &r, int j) {
        u32 index = byte_of(r.word[0], j / 2) | (shifted(r.tail, 8 - j / 2 * 3) & 0x700);
        return iq1_step(grid[index], r.tail >> 15 & 1, j);
    }
    static DEVICE u32 small_scale(const Strip &r, int) {
        return r.tail >> 12 & 7;
    }
};

// The tail has a nibble for each group: its index's high bits, and its shift. The small scales lie
// with the block's.
struct IQ1_M {
    typedef Record<1, 16> Strip;
    static constexpr int SCALES = 2, SHIFT = 3;

    static DEVICE Strip read(const Source &s, int row) {
        return {{s.word(row, s.first / 8)}, s.half(row, 32 + s.first / 16)};
    }
    static DEVICE u32 step(const u32 *grid, const Strip &r, int j) {
        u32 index = byte_of(r.word[0], j / 2) | (shifted(r.tail, 8 - j / 2 * 4) & 0x700);
        return iq1_step(grid[index], r.tail >> (j / 2 * 4 + 3) & 1, j);
    }
};

// This makes a type a Kind for RecordCodes.
template <int TYPE_ID, class Type> struct GridKind : Type {
    typedef typename Type::Strip Strip;
    static constexpr int GRID_ID = TYPE_ID == ZN_IQ1_M ? ZN_IQ1_S : TYPE_ID;

    static DEVICE u32 halves(const Strip &r, int step, int pair) {
        return h2_from_step(Type::step(grid_of<GRID_ID>(), r, step), pair);
    }
    static DEVICE u32 bytes(const Strip &r, int step) {
        return Type::step(grid_of<GRID_ID>(), r, step) ^ SIGN_BITS;
    }
};

template <int TYPE_ID, class Type>
struct GridFormat : Scaled<TYPE_ID, RecordCodes<GridKind<TYPE_ID, Type>>, Type::SCALES, false> {
    static constexpr int GRID_ID = GridKind<TYPE_ID, Type>::GRID_ID;

    static DEVICE void repack(const Source &s, u8 *body, u8 *super) {
        RecordCodes<GridKind<TYPE_ID, Type>>::repack(s, body);
        if (s.first != 0) return;
        if (TYPE_ID == ZN_IQ1_M)
            ((uint4 *)super)[lane_id() / 4] = {s.halves(48), s.halves(50), s.halves(52),
                                               s.halves(54)};
        else
            ((u32 *)super)[lane_id() / 4] = s.halves(0);
    }

    // `s` has a small scale in each half.
    DEVICE void set_scale(int i, u32 s, u32 d) {
        constexpr u32 BASE = h2_integer(10 - Type::SHIFT);
        this->scale[i] = h2_mul(h2_sub(2 * s + BASE + 0x10001u, BASE), d);
    }

    DEVICE void load(const u8 *body, const u8 *super) {
        this->codes.load(body);
        if constexpr (TYPE_ID == ZN_IQ1_M) {
            // d is the top nibbles of four shorts, each of which has the scales of 64 columns.
            uint4 all = ((const uint4 *)super)[lane_id() / 4];
            u32 d = (all.x >> 12 & 0x000f000fu) | (all.y >> 8 & 0x00f000f0u) |
                    (all.z >> 4 & 0x0f000f00u) | (all.w & 0xf000f000u);
            bool second = (int)(super - body) < 0;
            u32 own = ((const u32 *)super)[lane_id() / 4 * 4 + 2 * second + lane_id() / 2 % 2];
            UNROLL for (int i = 0; i < 2; i++) {
                set_scale(i, own >> (lane_id() % 2 * 6 + 3 * i) & 0x00070007u, d);
            }
        } else {
            UNROLL for (int i = 0; i < Type::SCALES; i++) {
                set_scale(i,
                          Type::small_scale(this->codes.rows[0], i) |
                              Type::small_scale(this->codes.rows[1], i) << 16,
                          ((const u32 *)super)[lane_id() / 4]);
            }
        }
    }
};
