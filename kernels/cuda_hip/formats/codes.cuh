// codes.cuh: the bit planes, records and codebook lookups that quantized weight formats are built
// from. formats.cuh describes the layout.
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
        static constexpr int GRID_ID = 0; /* see grid_formats.cuh */                         \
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
    DEVICE u32 word(int row, int at) const {
        return half(row, at) | half(row, at + 2) << 16;
    }
    DEVICE u32 halves(int at) const {
        return half(0, at) | half(1, at) << 16;
    }
};

// A plane has WORDS words a lane, in vectors of up to 16 bytes so that a warp reads contiguously.
// Wider vectors are swizzled, so that a strip's words lie in different banks of shared memory.
template <int WORDS> struct Plane {
    static constexpr int BYTES = 128 * WORDS, VECTOR_WORDS = WORDS < 4 ? WORDS : 4;
    struct alignas(4 * VECTOR_WORDS) Vector {
        u32 word[VECTOR_WORDS];
    };
    Vector vector[WORDS / VECTOR_WORDS];

    static DEVICE int place_of(int lane) {
        return WORDS > 1 ? lane ^ lane / 8 : lane;
    }

    DEVICE u32 &operator[](int i) {
        return vector[i / VECTOR_WORDS].word[i % VECTOR_WORDS];
    }
    DEVICE void load(const u8 *at) {
        UNROLL for (int i = 0; i < WORDS / VECTOR_WORDS; i++) {
            vector[i] = ((const Vector *)at)[32 * i + place_of(lane_id())];
        }
    }
    DEVICE void store(u8 *at) const {
        UNROLL for (int i = 0; i < WORDS / VECTOR_WORDS; i++) {
            ((Vector *)at)[32 * i + place_of(lane_id())] = vector[i];
        }
    }
    // Returns a word of the lane that owns this lane's rows in a strip.
    static DEVICE u32 in_strip(const u8 *at, int strip, int vector, int word) {
        return ((const Vector *)at)[32 * vector + place_of(lane_id() / 4 * 4 + strip)].word[word];
    }
};

// Each kind of code below can be read in two ways.
//
// `get` serves f16 fragments. It returns register r of the lane's own step, as code - zero.
//
// `bytes` serves int8 fragments, for which four lanes share a strip of 32 columns. It returns step
// 4 * half + t of one row as signed bytes, each GAIN * (code - CENTRE).

// A word has a step's columns in the order 0, 2, 1, 3, so that a mask takes out two neighbours.
DEVICE constexpr int byte_shift(int column) {
    return column % 2 * 16 + column / 2 % 2 * 8;
}

DEVICE u32 h2_from_step(u32 bytes, int pair) {
    return h2_sub(pick_bytes(bytes, in_register(0x64646464u), pair ? 0x4341 : 0x4240),
                  h2_integer(10, 128));
}

// Shifts up by a number of bits that may be negative.
DEVICE u32 shifted(u32 word, int up) {
    return up < 0 ? word >> -up : word << up;
}

constexpr u32 EACH_BYTE = 0x01010101u, SIGN_BITS = 0x80808080u;

// These are unsigned codes of 4 to 6 bits. A code put into the mantissa of 1024, or 4 bits higher
// into that of 64, is a half that holds their sum exactly. So a byte has a column of both rows, and
// the two need no shift between them.
template <int BITS> struct Codes {
    static constexpr int EXTRA = BITS - 4, STEPS = EXTRA ? 4 / EXTRA : 8; // in a word of `high`
    static constexpr int BYTES = 256 * BITS, CENTRE = 1 << (BITS - 1), GAIN = 256 >> BITS;
    static constexpr u32 EXTRA_MASK = (1 << EXTRA) - 1;
    Plane<8> low;
    Plane<8 / STEPS> high;

    template <class Code> static DEVICE void repack(u8 *body, Code code) {
        Codes c = {};
        UNROLL for (int i = 0; i < 64; i++) {
            int row = i % 2, column = i / 2, step = column / 4, at = byte_shift(column) + 4 * row;
            u32 q = code(row, column);
            c.low[step] |= (q & 15) << at;
            if (EXTRA) c.high[step / STEPS] |= q >> 4 << (at + step % STEPS * EXTRA);
        }
        c.low.store(body);
        if (EXTRA) c.high.store(body + 1024);
    }

    DEVICE void load(const u8 *body) {
        low.load(body);
        if (EXTRA) high.load(body + 1024);
    }

    DEVICE u32 get(int step, int r, int zero = CENTRE) {
        int row = r % 2, exponent = row ? 6 : 10;
        u32 q = and_or(low[step] >> r / 2 * 8, 0x000f000fu << 4 * row, h2_integer(exponent));
        if (EXTRA)
            q = and_or(shifted(high[step / STEPS], 4 - r / 2 * 8 - step % STEPS * EXTRA),
                       0x10001u * EXTRA_MASK << (4 + 4 * row), q);
        return h2_sub(q, h2_integer(exponent, zero));
    }

    static DEVICE u32 bytes(const u8 *body, int strip, int half, int row) {
        int t = lane_id() % 4;
        u32 q = shifted(Plane<8>::in_strip(body, strip, half, t), 4 - EXTRA - 4 * row);
        if (!EXTRA) return and_xor(q, 0xf0 * EACH_BYTE, SIGN_BITS);
        u32 top = decltype(high)::in_strip(body + 1024, strip, 0, half * EXTRA + t / STEPS);
        top = top >> t % STEPS * EXTRA << (8 - EXTRA - 4 * row);
        return and_or(q, (0xf0 >> EXTRA) * EACH_BYTE,
                      and_xor(top, (EXTRA_MASK << (8 - EXTRA)) * EACH_BYTE, SIGN_BITS));
    }
};

// These are codes of 2 or 3 bits. A byte has a column of both rows in two steps, and each of its
// four fields has an exponent of its own, as above. Their third bits are spaced alike.
template <int BITS> struct SmallCodes {
    static constexpr int BYTES = 256 * BITS, CENTRE = 1 << (BITS - 1), GAIN = 256 >> BITS;
    Plane<4> low;
    Plane<2> high;

    static DEVICE int field_of(int step, int row) {
        return step % 2 * 4 + 2 * row;
    }

    template <class Code> static DEVICE void repack(u8 *body, Code code) {
        SmallCodes c = {};
        UNROLL for (int i = 0; i < 64; i++) {
            int row = i % 2, column = i / 2, step = column / 4;
            int at = byte_shift(column) + field_of(step, row);
            u32 q = code(row, column);
            c.low[step / 2] |= (q & 3) << at;
            c.high[step / 4] |= q >> 2 << (at + step / 2 % 2);
        }
        c.low.store(body);
        if (BITS == 3) c.high.store(body + 512);
    }

    DEVICE void load(const u8 *body) {
        low.load(body);
        if (BITS == 3) high.load(body + 512);
    }

    DEVICE u32 get(int step, int r, int zero = CENTRE) {
        int field = field_of(step, r % 2), exponent = 10 - field;
        u32 q = and_or(low[step / 2] >> r / 2 * 8, 0x00030003u << field, h2_integer(exponent));
        if (BITS == 3)
            q = and_or(shifted(high[step / 4], 2 - r / 2 * 8 - step / 2 % 2), 0x00040004u << field,
                       q);
        return h2_sub(q, h2_integer(exponent, zero));
    }

    static DEVICE u32 bytes(const u8 *body, int strip, int half, int row) {
        int t = lane_id() % 4, field = field_of(t, row);
        u32 q = Plane<4>::in_strip(body, strip, 0, 2 * half + t / 2) >> field;
        if (BITS == 2) return and_xor(q << 6, 0xc0 * EACH_BYTE, SIGN_BITS);
        u32 top = Plane<2>::in_strip(body + 512, strip, 0, half) >> (field + t / 2);
        return and_or(q << 5, 0x60 * EACH_BYTE, and_xor(top << 7, SIGN_BITS, SIGN_BITS));
    }
};

// These are codes of 4 bits that pick a signed byte from a table. A word is one step: each row's
// four codes.
template <class Book> struct Lookup {
    static constexpr int GAIN = 1;
    Plane<8> codes;

    // `at` is where 16 bytes hold the lane's codes. A byte has two columns that are APART.
    template <int APART = 16> static DEVICE void repack(const Source &s, u8 *body, int at) {
        Plane<8> out = {};
        UNROLL for (int i = 0; i < 64; i++) {
            int row = i % 2, column = i / 2;
            out[column / 4] |= s.bits(row, at + column / (2 * APART) * APART + column % APART,
                                      column / APART % 2 * 4, 4)
                               << (16 * row + byte_shift(column) / 2);
        }
        out.store(body);
    }

    DEVICE void load(const u8 *body) {
        codes.load(body);
    }

    DEVICE u32 get(int step, int r) {
        return h2_from_step(Book::look_up(codes[step] >> r % 2 * 16), r / 2);
    }

    static DEVICE u32 bytes(const u8 *body, int strip, int half, int row) {
        u32 word = Plane<8>::in_strip(body, strip, half, lane_id() % 4);
        return Book::look_up(word >> 16 * row) ^ SIGN_BITS;
    }
};

// These are signed bytes, stored with 128 added. A word is one step of one row.
struct ByteCodes {
    static constexpr int GAIN = 1;
    Plane<16> codes;

    static DEVICE void repack(const Source &s, u8 *body, int at) {
        Plane<16> out;
        UNROLL for (int i = 0; i < 16; i++) {
            int first = at + i % 8 * 4;
            out[i] = pick_bytes(s.half(i / 8, first), s.half(i / 8, first + 2), 0x5140) ^ SIGN_BITS;
        }
        out.store(body);
    }

    DEVICE void load(const u8 *body) {
        codes.load(body);
    }

    DEVICE u32 get(int step, int r) {
        return h2_from_step(codes[r % 2 * 8 + step], r / 2);
    }

    static DEVICE u32 bytes(const u8 *body, int strip, int half, int row) {
        return Plane<16>::in_strip(body, strip, 2 * row + half, lane_id() % 4) ^ SIGN_BITS;
    }
};

// A block format has codes, and for the lane's own columns one or two scales and perhaps as many
// offsets. Each of those is a pair of halves: the upper row's, then the lower's. A weight is
// scale code + offset, or with no offset scale (code - CENTRE).
template <int TYPE_ID, class CodeSet, int SCALE_COUNT, bool OFFSET> struct Scaled : Sizes<TYPE_ID> {
    typedef CodeSet Set;
    static constexpr int SCALES = SCALE_COUNT;
    static constexpr bool HAS_OFFSET = OFFSET;
    CodeSet codes;
    u32 scale[SCALES], offset[SCALES];

    DEVICE u32 get(int step, int r) {
        int i = step * SCALES / 8;
        if constexpr (OFFSET)
            return h2_fma(codes.get(step, r, 0), h2_splat(scale[i], r % 2),
                          h2_splat(offset[i], r % 2));
        else
            return h2_mul(codes.get(step, r), h2_splat(scale[i], r % 2));
    }
};

// A record is the bits of 32 columns of a row, where they make no regular planes: WORDS words, and
// a tail of up to 20 bits. Each of those has a plane, with both of a lane's rows side by side.
template <int WORDS, int TAIL_BITS> struct Record {
    static constexpr int WHOLE_BITS = TAIL_BITS / 8 * 8, TAILS_AT = 256 * WORDS;
    static constexpr int NIBBLES_AT = TAILS_AT + 8 * WHOLE_BITS, BYTES = TAILS_AT + 8 * TAIL_BITS;
    u32 word[WORDS], tail;

    static DEVICE void store(u8 *body, const Record &upper, const Record &lower) {
        int lane = lane_id();
        UNROLL for (int i = 0; i < WORDS; i++) {
            ((uint2 *)body)[32 * i + lane] = make_uint2(upper.word[i], lower.word[i]);
        }
        u32 both = (upper.tail & ((1 << WHOLE_BITS) - 1)) | lower.tail << WHOLE_BITS;
        if (WHOLE_BITS == 8) ((u16 *)(body + TAILS_AT))[lane] = both;
        if (WHOLE_BITS == 16) ((u32 *)(body + TAILS_AT))[lane] = both;
        if (TAIL_BITS % 8)
            body[NIBBLES_AT + lane] = upper.tail >> WHOLE_BITS | lower.tail >> WHOLE_BITS << 4;
    }

    // The tail's bits past TAIL_BITS may hold anything.
    static DEVICE Record load(const u8 *body, int lane, int row) {
        Record r = {};
        UNROLL for (int i = 0; i < WORDS; i++) {
            uint2 both = ((const uint2 *)body)[32 * i + lane];
            r.word[i] = row ? both.y : both.x;
        }
        if (WHOLE_BITS == 8) r.tail = ((const u16 *)(body + TAILS_AT))[lane] >> 8 * row;
        if (WHOLE_BITS == 16) r.tail = ((const u32 *)(body + TAILS_AT))[lane] >> 16 * row;
        if (TAIL_BITS % 8)
            r.tail = (r.tail & ((1 << WHOLE_BITS) - 1)) |
                     body[NIBBLES_AT + lane] >> 4 * row << WHOLE_BITS;
        return r;
    }
};

// These are codes that lie in records. A Kind has the type Strip, which is its record, and
// functions that read one from the file, and give a step of one as `halves` or as `bytes`.
template <class Kind> struct RecordCodes {
    typedef typename Kind::Strip Strip;
    static constexpr int GAIN = 1, BYTES = Strip::BYTES;
    Strip rows[2];

    static DEVICE void repack(const Source &s, u8 *body) {
        Strip::store(body, Kind::read(s, 0), Kind::read(s, 1));
    }

    DEVICE void load(const u8 *body) {
        UNROLL for (int row = 0; row < 2; row++) rows[row] = Strip::load(body, lane_id(), row);
    }

    DEVICE u32 get(int step, int r) {
        return Kind::halves(rows[r % 2], step, r / 2);
    }

    static DEVICE u32 bytes(const u8 *body, int strip, int half, int row) {
        return Kind::bytes(Strip::load(body, lane_id() / 4 * 4 + strip, row),
                           4 * half + thread_id() % 4);
    }
};
