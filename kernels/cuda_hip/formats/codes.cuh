// codes.cuh: the bit planes and codebook lookups that quantized weight formats are built from.
// formats.cuh describes the layout.
#pragma once
#include "common.cuh"
#include "types.def"

constexpr int UNIT = 128;

#define TYPE_NUMBER(id, NAME, name, weights, bytes, super_bytes) ZN_##NAME = id,
enum { ZN_GGUF_TYPES(TYPE_NUMBER) };

// Sizes has a type's sizes in a GGUF block, and those of a unit's body and of its super-block
// scales.
template <int TYPE_ID> struct Sizes;
#define TYPE_SIZES(id, NAME, name, weights, bytes, super_bytes)                              \
    template <> struct Sizes<id> {                                                           \
        static constexpr int BLOCK = weights, BLOCK_BYTES = bytes, SUPER = 16 * super_bytes; \
        static constexpr int BODY = 16 * UNIT * bytes / (weights ? weights : 1) - SUPER / 2; \
    };
ZN_GGUF_TYPES(TYPE_SIZES)

// A Source is a lane's view of the GGUF bytes. Rows and columns beyond the matrix read as zero
// bytes.
struct Source {
    const u8 *block[2]; // of each row: the block that holds the lane's columns, or null
    int first;          // the lane's first column, within that block
    int columns;        // how many of its 32 columns exist

    DEVICE u32 byte(int row, int at) const {
        return block[row] ? block[row][at] : 0;
    }
    DEVICE u32 bits(int row, int at, int shift, int n) const {
        return byte(row, at) >> shift & ((1 << n) - 1);
    }
    DEVICE u32 half(int row, int at) const {
        return byte(row, at) | byte(row, at + 1) << 8;
    }
    DEVICE u32 halves(int at) const {
        return half(0, at) | half(1, at) << 16;
    }
};

// A plane has WORDS words a lane, in vectors of up to 16 bytes so that a warp reads contiguously.
template <int WORDS> struct Plane {
    static constexpr int BYTES = 128 * WORDS, VECTOR_WORDS = WORDS < 4 ? WORDS : 4;
    struct alignas(4 * VECTOR_WORDS) Vector {
        u32 word[VECTOR_WORDS];
    };
    Vector vector[WORDS / VECTOR_WORDS];

    DEVICE u32 &operator[](int i) {
        return vector[i / VECTOR_WORDS].word[i % VECTOR_WORDS];
    }
    DEVICE void load(const u8 *at) {
        UNROLL for (int i = 0; i < WORDS / VECTOR_WORDS; i++) {
            vector[i] = ((const Vector *)at)[32 * i + lane_id()];
        }
    }
    DEVICE void store(u8 *at) const {
        UNROLL for (int i = 0; i < WORDS / VECTOR_WORDS; i++)((Vector *)at)[32 * i + lane_id()] =
            vector[i];
    }
};

// These are unsigned codes of 4 to 6 bits. A code put into the mantissa of 1024, or 4 bits higher
// into that of 64, is a half that holds their sum exactly. So fragment register r of a step takes
// bits 4r to 4r + 3 of each half of one word, and the two rows need no shift between them.
template <int BITS> struct Codes {
    static constexpr int EXTRA = BITS - 4, PAIRS = EXTRA ? 8 / EXTRA : 16; // row pairs in a word
    static constexpr int BYTES = 256 * BITS;
    Plane<8> low;
    Plane<16 / PAIRS> high;

    // Returns where row 0's extra bits lie in their word; row 1's are 4 bits up.
    static DEVICE constexpr int high_shift(int pair) {
        return pair % (PAIRS / 2) * EXTRA + pair % PAIRS / (PAIRS / 2) * 8;
    }

    template <class Code> static DEVICE void repack(u8 *body, Code code) {
        Codes c = {};
        UNROLL for (int i = 0; i < 64; i++) {
            int row = i % 2, column = i / 2, pair = column / 2, at = column % 2 * 16 + row * 4;
            u32 q = code(row, column);
            c.low[pair / 2] |= (q & 15) << (at + pair % 2 * 8);
            if (EXTRA) c.high[pair / PAIRS] |= q >> 4 << (at + high_shift(pair));
        }
        c.low.store(body);
        if (EXTRA) c.high.store(body + 1024);
    }

    DEVICE void load(const u8 *body) {
        low.load(body);
        if (EXTRA) high.load(body + 1024);
    }

    // Returns register r of the step, as code - zero.
    DEVICE u32 get(int step, int r, int zero) {
        int row = r % 2, pair = 2 * step + r / 2, exponent = row ? 6 : 10;
        u32 q = and_or(low[step] >> r / 2 * 8, 0x000f000fu << 4 * row, h2_integer(exponent));
        if (EXTRA) {
            int shift = high_shift(pair) - 4;
            u32 word = shift < 0 ? high[pair / PAIRS] << -shift : high[pair / PAIRS] >> shift;
            q = and_or(word, 0x10001u * ((1 << EXTRA) - 1) << (4 + 4 * row), q);
        }
        return h2_sub(q, h2_integer(exponent, zero));
    }
};

// These are codes of 2 or 3 bits. A word has the same bits of several column pairs, a column in
// each half.
template <int BITS> struct SmallCodes {
    static constexpr int BYTES = 256 * BITS;
    Plane<4> low;
    Plane<2> high;

    template <class Code> static DEVICE void repack(u8 *body, Code code) {
        SmallCodes c = {};
        UNROLL for (int i = 0; i < 64; i++) {
            int row = i % 2, column = i / 2, pair = column / 2, at = column % 2 * 16;
            u32 q = code(row, column);
            c.low[pair / 4] |= (q & 3) << (at + pair % 4 * 4 + 2 * row);
            c.high[pair / 8] |= q >> 2 << (at + pair % 8 * 2 + row);
        }
        c.low.store(body);
        if (BITS == 3) c.high.store(body + 512);
    }

    DEVICE void load(const u8 *body) {
        low.load(body);
        if (BITS == 3) high.load(body + 512);
    }

    DEVICE u32 get(int step, int r, int zero) {
        int row = r % 2, pair = 2 * step + r / 2, shift = pair % 8 * 2 + row - 2;
        u32 q = and_or(low[pair / 4] >> (pair % 4 * 4 + 2 * row), 0x00030003u, h2_integer(10));
        if (BITS == 3)
            q = and_or(shift < 0 ? high[pair / 8] << -shift : high[pair / 8] >> shift, 0x00040004u,
                       q);
        return h2_sub(q, h2_integer(10, zero));
    }
};

// These are codes of 4 bits that pick a signed byte from a table. A word is one step: each row's
// four codes.
template <class Book> struct Lookup {
    Plane<8> codes;

    // `at` is where 16 bytes hold the lane's codes, as in every such type.
    static DEVICE void repack(const Source &s, u8 *body, int at) {
        Plane<8> out = {};
        UNROLL for (int i = 0; i < 64; i++) {
            int row = i % 2, column = i / 2;
            out[column / 4] |= s.bits(row, at + column % 16, column / 16 * 4, 4)
                               << (16 * row + column % 4 * 4);
        }
        out.store(body);
    }

    DEVICE u32 get(int step, int r) {
        return h2_from_bytes(Book::look_up(codes[step] >> r % 2 * 16), r / 2);
    }
};
