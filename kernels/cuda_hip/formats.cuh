// formats.cuh: how each weight type lies on the device, and how it becomes matrix fragments.
//
// A matrix is cut into tiles of 16 rows, and a tile into units of 128 columns, both padded with
// zeros. In a unit, lane 4g + t owns columns 32t to 32t + 31 of rows 2g and 2g + 1: one scale group
// of each. Its step j, of 8, is a 16 x 16 fragment that holds columns 32t + 4j to 32t + 4j + 3.
// Activations get the same order, so the permutation never shows.
//
// A unit's body is a series of planes, each with one piece for every lane. Types with blocks of 256
// put the block scales in a head between the bodies of the two units that share it, so a body and
// its head are always one run of bytes. Every type keeps the bits, and so the size, of the file.
//
// Adding a type takes a Format here, and its BODY and HEAD in the GPU library's table.
#pragma once
#include "common.cuh"

constexpr int UNIT = 128;

// A lane's view of the GGUF bytes. Rows and columns beyond the matrix read as zero bytes.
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

// A plane of WORDS words a lane, in pieces of up to 16 bytes so that a warp reads contiguously.
template <int WORDS> struct Plane {
    static constexpr int BYTES = 128 * WORDS, PIECE = WORDS < 4 ? WORDS : 4;
    struct alignas(4 * PIECE) Piece {
        u32 word[PIECE];
    };
    Piece piece[WORDS / PIECE];

    DEVICE u32 &operator[](int i) {
        return piece[i / PIECE].word[i % PIECE];
    }
    DEVICE void load(const u8 *at) {
        UNROLL for (int i = 0; i < WORDS / PIECE; i++) {
            piece[i] = ((const Piece *)at)[32 * i + lane_id()];
        }
    }
    DEVICE void store(u8 *at) const {
        UNROLL for (int i = 0; i < WORDS / PIECE; i++)((Piece *)at)[32 * i + lane_id()] = piece[i];
    }
};

// Two copies of the half 2^exponent + n, for an integer n < 2^exponent <= 1024.
DEVICE constexpr u32 h2_integer(int exponent, int n = 0) {
    return 0x10001u * ((15 + exponent) << 10 | n << (10 - exponent));
}

// Unsigned codes of 4 to 6 bits. A code put into the mantissa of 1024, or 4 bits higher into that
// of 64, is a half that holds their sum exactly. So fragment register r of a step takes bits 4r to
// 4r + 3 of each half of one word, and the two rows need no shift between them.
template <int BITS> struct Codes {
    static constexpr int EXTRA = BITS - 4, PAIRS = EXTRA ? 8 / EXTRA : 16; // row pairs in a word
    static constexpr int BYTES = 256 * BITS;
    Plane<8> low;
    Plane<16 / PAIRS> high;

    // Where row 0's extra bits lie in their word; row 1's are 4 bits up.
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

    // Register r of the step, as code - zero.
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

// Two signed bytes, stored with 128 added, as halves.
DEVICE u32 h2_from_bytes(u32 word, int pair) {
    return h2_sub(__byte_perm(word, 0x64646464u, pair ? 0x4342 : 0x4140), h2_integer(10, 128));
}

// Q4_0 and Q5_0: d (code - 2^(BITS - 1)).
template <int BITS> struct Symmetric {
    static constexpr int BLOCK = 32, BLOCK_BYTES = 2 + 4 * BITS;
    static constexpr int BODY = Codes<BITS>::BYTES + 128, HEAD = 0;
    Codes<BITS> codes;
    Plane<1> d;

    static DEVICE void repack(const Source &s, u8 *body, u8 *) {
        Codes<BITS>::repack(body, [&](int row, int i) {
            u32 top = BITS == 5 ? s.bits(row, 2 + i / 8, i % 8, 1) : 0;
            return s.bits(row, BLOCK_BYTES - 16 + i % 16, i / 16 * 4, 4) | top << 4;
        });
        ((u32 *)(body + Codes<BITS>::BYTES))[lane_id()] = s.halves(0);
    }
    DEVICE void load(const u8 *body, const u8 *) {
        codes.load(body);
        d.load(body + Codes<BITS>::BYTES);
    }
    DEVICE u32 get(int step, int r) {
        return h2_mul(codes.get(step, r, 1 << (BITS - 1)), h2_splat(d[0], r % 2));
    }
};

struct Q8_0 {
    static constexpr int BLOCK = 32, BLOCK_BYTES = 34, BODY = 2048 + 128, HEAD = 0;
    Plane<16> codes;
    Plane<1> d;

    static DEVICE void repack(const Source &s, u8 *body, u8 *) {
        Plane<16> out;
        UNROLL for (int i = 0; i < 16; i++) {
            int at = 2 + i / 2 * 4;
            out[i] = (s.half(i % 2, at) | s.half(i % 2, at + 2) << 16) ^ 0x80808080u;
        }
        out.store(body);
        ((u32 *)(body + 2048))[lane_id()] = s.halves(0);
    }
    DEVICE void load(const u8 *body, const u8 *) {
        codes.load(body);
        d.load(body + 2048);
    }
    DEVICE u32 get(int step, int r) {
        return h2_mul(h2_from_bytes(codes[2 * step + r % 2], r / 2), h2_splat(d[0], r % 2));
    }
};

// Q4_K and Q5_K: d s code - dmin m. A lane's four 6-bit numbers take three bytes: each row's s
// under the top two bits of its m, then the low nibbles of both m. A subnormal d loses nothing in
// f16, because its product with an integer is exact until it becomes normal.
template <int BITS> struct Affine {
    static constexpr int BLOCK = 256, BLOCK_BYTES = 16 + 32 * BITS, SCALES = Codes<BITS>::BYTES;
    static constexpr int BODY = SCALES + 96, HEAD = 64;
    Codes<BITS> codes;
    u32 scale, offset;

    static DEVICE void repack(const Source &s, u8 *body, u8 *head) {
        int j = s.first / 32;
        Codes<BITS>::repack(body, [&](int row, int i) {
            u32 top = BITS == 5 ? s.bits(row, 16 + i, j, 1) : 0;
            return s.bits(row, BLOCK_BYTES - 128 + j / 2 * 32 + i, j % 2 * 4, 4) | top << 4;
        });
        u32 upper = 0, nibbles = 0;
        UNROLL for (int row = 0; row < 2; row++) {
            u32 sc = s.bits(row, 4 + j, 0, 6), m = s.bits(row, 8 + j, 0, 6);
            if (j >= 4) {
                sc = s.bits(row, 8 + j, 0, 4) | s.bits(row, j, 6, 2) << 4;
                m = s.bits(row, 8 + j, 4, 4) | s.bits(row, 4 + j, 6, 2) << 4;
            }
            upper |= (sc | m >> 4 << 6) << 8 * row;
            nibbles |= (m & 15) << 4 * row;
        }
        ((u16 *)(body + SCALES))[lane_id()] = upper;
        body[SCALES + 64 + lane_id()] = nibbles;
        if (j == 0) ((uint2 *)head)[lane_id() / 4] = make_uint2(s.halves(0), s.halves(2));
    }
    DEVICE void load(const u8 *body, const u8 *head) {
        constexpr u32 BASE = h2_integer(10);
        codes.load(body);
        uint2 d = ((const uint2 *)head)[lane_id() / 4];
        u32 upper = __byte_perm(((const u16 *)(body + SCALES))[lane_id()], 0, 0x4140);
        u32 nibbles = body[SCALES + 64 + lane_id()] * 0x1001u;
        u32 m = and_or(upper >> 2, 0x00300030u, and_or(nibbles, 0x000f000fu, BASE));
        scale = h2_mul(h2_sub(and_or(upper, 0x003f003fu, BASE), BASE), d.x);
        offset = h2_mul(h2_sub(BASE, m), d.y);
    }
    DEVICE u32 get(int step, int r) {
        return h2_fma(codes.get(step, r, 0), h2_splat(scale, r % 2), h2_splat(offset, r % 2));
    }
};

// d s (code - 32), with an s for each 16 columns.
struct Q6_K {
    static constexpr int BLOCK = 256, BLOCK_BYTES = 210, BODY = 1536 + 128, HEAD = 32;
    Codes<6> codes;
    u32 scale[2];

    static DEVICE void repack(const Source &s, u8 *body, u8 *head) {
        Codes<6>::repack(body, [&](int row, int column) {
            int i = s.first + column;
            return s.bits(row, i / 128 * 64 + i % 64, i / 64 % 2 * 4, 4) |
                   s.bits(row, 128 + i / 128 * 32 + column, i / 32 % 4 * 2, 2) << 4;
        });
        u32 by_row = s.halves(192 + s.first / 16);
        ((u32 *)(body + 1536))[lane_id()] = __byte_perm(by_row, 0, 0x3120) ^ 0x80808080u;
        if (s.first == 0) ((u32 *)head)[lane_id() / 4] = s.halves(208);
    }
    DEVICE void load(const u8 *body, const u8 *head) {
        codes.load(body);
        u32 d = ((const u32 *)head)[lane_id() / 4], s = ((const u32 *)(body + 1536))[lane_id()];
        UNROLL for (int i = 0; i < 2; i++) scale[i] = h2_mul(h2_from_bytes(s, i), d);
    }
    DEVICE u32 get(int step, int r) {
        return h2_mul(codes.get(step, r, 32), h2_splat(scale[step / 4], r % 2));
    }
};

// F16, BF16 and F32. The last two are rounded to f16 in registers, as dequantised weights are.
template <int BYTES, bool BRAIN> struct Floats {
    static constexpr int BLOCK = 1, BLOCK_BYTES = BYTES, BODY = 2048 * BYTES, HEAD = 0;
    const u8 *body; // too large for registers, so each step reads its own part

    static DEVICE void repack(const Source &s, u8 *out, u8 *) {
        for (int step = 0; step < 8; step++) {
            Plane<2 *BYTES> part = {};
            UNROLL for (int i = 0; i < 4 * BYTES; i++) { // 16 bits at a time
                int r = i / BYTES, column = 4 * step + r / 2 * 2 + i % BYTES / (BYTES / 2);
                if (column < s.columns)
                    part[i / 2] |= s.half(r % 2, column * BYTES + i * 2 % BYTES) << i % 2 * 16;
            }
            part.store(out + step * part.BYTES);
        }
    }
    DEVICE void load(const u8 *at, const u8 *) {
        body = at;
    }
    DEVICE u32 get(int step, int r) {
        Plane<2 * BYTES> part;
        part.load(body + step * part.BYTES);
        if (BYTES == 2 && !BRAIN) return part[r];
        u32 first = BRAIN ? part[r] << 16 : part[r * BYTES / 2];
        u32 second = BRAIN ? part[r] & 0xffff0000u : part[r * BYTES / 2 + BYTES / 4];
        return h2_pack(__uint_as_float(first), __uint_as_float(second));
    }
};

// By GGUF type number.
template <int TYPE_ID> struct Format;
template <> struct Format<0> : Floats<4, false> {};
template <> struct Format<1> : Floats<2, false> {};
template <> struct Format<2> : Symmetric<4> {};
template <> struct Format<6> : Symmetric<5> {};
template <> struct Format<8> : Q8_0 {};
template <> struct Format<12> : Affine<4> {};
template <> struct Format<13> : Affine<5> {};
template <> struct Format<14> : Q6_K {};
template <> struct Format<30> : Floats<2, true> {};

// A unit's window is its body with its head.
template <class F> struct Layout {
    static constexpr int WINDOW = F::BODY + F::HEAD;

    static DEVICE constexpr int tile_bytes(int units) {
        return units * (F::BODY + F::HEAD / 2);
    }
    static DEVICE u32 window_at(u32 unit) {
        return unit * F::BODY + unit / 2 * F::HEAD;
    }
    static DEVICE u32 body_in_window(u32 unit) {
        return unit % 2 * F::HEAD;
    }
    static DEVICE u32 head_in_window(u32 unit) {
        return F::HEAD && unit % 2 ? 0 : F::BODY;
    }

    static DEVICE F load(const u8 *window, u32 unit) {
        F f;
        f.load(window + body_in_window(unit), window + head_in_window(unit));
        return f;
    }
};

template <class F> DEVICE void weight_fragment(u32 (&a)[4], F &f, int step) {
    UNROLL for (int r = 0; r < 4; r++) a[r] = f.get(step, r);
}
