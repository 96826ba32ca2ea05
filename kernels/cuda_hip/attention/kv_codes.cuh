// kv_codes.cuh: the quantized KV cache of ops.md: a Hadamard rotation, then 8-bit codes or a
// Lloyd-Max codebook. VALUE_BITS is that of V's codes, and K's have 8; or it is 0, and both caches
// are f16.
#pragma once
#include "common.cuh"

constexpr bool QUANTIZED = VALUE_BITS != 0;
constexpr int V_BITS = QUANTIZED ? VALUE_BITS : 8;

// Builds a whole codebook from its positive half, from the middle outwards.
template <class Inner, int... LEFT> struct Mirrored { typedef Inner Whole; };
template <int... WHOLE, int FIRST, int... LEFT>
struct Mirrored<Codebook<WHOLE...>, FIRST, LEFT...>
    : Mirrored<Codebook<-FIRST, WHOLE..., FIRST>, LEFT...> {};
template <int... HALF> using Book = typename Mirrored<Codebook<>, HALF...>::Whole;

// ---- The rotation ----

constexpr int MIXED = (HEAD_DIM & -HEAD_DIM) < 128 ? HEAD_DIM & -HEAD_DIM : 128;

DEVICE float flip(float x, u32 element) {
    u32 sign = element * element * 0x9e3779b9u & 0x80000000u;
    return __uint_as_float(__float_as_uint(x * rsqrtf(MIXED)) ^ sign);
}

DEVICE void butterfly(float &a, float &b) {
    float sum = a + b;
    b = a - b, a = sum;
}

DEVICE float lane_butterfly(float x, int mask) {
    return fmaf(x, lane_id() & mask ? -1 : 1, shuffle_xor(x, mask));
}

// x is elements `at` to at + 3 of a head, and neighbouring lanes have the following ones.
template <bool BACK> DEVICE float4 rotate_four(float4 x, int at) {
    float z[4] = {x.x, x.y, x.z, x.w};
    UNROLL for (int i = 0; i < 4; i++) z[i] = BACK ? z[i] : flip(z[i], at + i);
    butterfly(z[0], z[1]), butterfly(z[2], z[3]);
    if (MIXED > 2) butterfly(z[0], z[2]), butterfly(z[1], z[3]);
    UNROLL for (int mask = 1; 4 * mask < MIXED; mask *= 2) {
        UNROLL for (int i = 0; i < 4; i++) z[i] = lane_butterfly(z[i], mask);
    }
    UNROLL for (int i = 0; i < 4; i++) z[i] = BACK ? flip(z[i], at + i) : z[i];
    return make_float4(z[0], z[1], z[2], z[3]);
}

// Rotates back a row of matrix fragments: x[n] is elements at + 8n and the next, in lane 4g + t.
template <int N> DEVICE void rotate_fragments_back(float2 (&x)[N], int at) {
    UNROLL for (int n = 0; n < N; n++) {
        butterfly(x[n].x, x[n].y);
        UNROLL for (int mask = 1; mask < (MIXED < 8 ? MIXED / 2 : 4); mask *= 2) {
            x[n] = make_float2(lane_butterfly(x[n].x, mask), lane_butterfly(x[n].y, mask));
        }
    }
    UNROLL for (int apart = 1; 8 * apart < MIXED; apart *= 2) {
        UNROLL for (int n = 0; n < N; n++) {
            if (n & apart) continue;
            butterfly(x[n].x, x[n | apart].x), butterfly(x[n].y, x[n | apart].y);
        }
    }
    UNROLL for (int n = 0; n < N; n++) {
        x[n] = make_float2(flip(x[n].x, at + 8 * n), flip(x[n].y, at + 8 * n + 1));
    }
}

// ---- Codes ----

// A head's part of a page is a row of codes for each position, and then their scales.
template <int BITS> struct QuantizedCache {
    static constexpr int ROW_BYTES = PADDED_DIM * BITS / 8;
    u8 *row;
    float *scale;

    static DEVICE QuantizedCache at(void *cache, int page, int head, int offset) {
        u8 *first = (u8 *)cache + ((u64)page * KV_HEADS + head) * (PAGE_LENGTH * (ROW_BYTES + 4));
        return {first + offset * ROW_BYTES, (float *)(first + PAGE_LENGTH * ROW_BYTES) + offset};
    }
};

// These are 16 codes of a row. Those of 8 and 4 bits lie in order. Of the others, code 4n + e has
// its low two bits at 4e + 2(n % 2) + 16(n / 2) of a word. A third bit is at 4e + n of a short, and
// a row's shorts follow its words. So four codes are always one shift away from a byte selector.
template <int BITS> struct Sixteen {
    u32 w[BITS == 8 ? 4 : BITS == 2 ? 1 : 2];

    template <bool GLOBAL> DEVICE void load(const u8 *row, int index) {
        auto read = [&](auto *p) { return GLOBAL ? load_fresh(p + index) : p[index]; };
        if constexpr (BITS == 8) {
            uint4 x = read((const uint4 *)row);
            w[0] = x.x, w[1] = x.y, w[2] = x.z, w[3] = x.w;
        } else if constexpr (BITS == 4) {
            uint2 x = read((const uint2 *)row);
            w[0] = x.x, w[1] = x.y;
        } else {
            w[0] = read((const u32 *)row);
            if constexpr (BITS == 3) w[1] = read((const u16 *)(row + PADDED_DIM / 4));
        }
    }

    // Returns the levels of codes 4n to 4n + 3, as bytes with 128 added.
    DEVICE u32 levels(int n) const {
        if constexpr (BITS == 8) {
            return n == 0 ? w[0] : n == 1 ? w[1] : n == 2 ? w[2] : w[3];
        } else if constexpr (BITS == 4) {
            return Book<ZN_KV4_LEVELS>::look_up((n < 2 ? w[0] : w[1]) >> n % 2 * 16);
        } else {
            u32 low = w[0] >> (n % 2 * 2 + n / 2 * 16) & 0x3333;
            if constexpr (BITS == 2)
                return pick_bytes(Book<ZN_KV2_LEVELS>::WORD<0>, 0, low);
            else
                return pick_bytes(Book<ZN_KV3_LEVELS>::WORD<0>, Book<ZN_KV3_LEVELS>::WORD<1>,
                                  and_or(w[1] << 2 >> n, 0x4444, low));
        }
    }
};

// Returns the code of u, in the units of ops.md, and the size of its level.
template <int BITS> DEVICE u32 code_of(float u, float &size) {
    if constexpr (BITS == 8) {
        size = rintf(u);
        return __float_as_uint(size + (0x1p23f + 128)) & 255;
    } else {
        constexpr float thresholds[3][7] = {
            {ZN_KV2_THRESHOLDS}, {ZN_KV3_THRESHOLDS}, {ZN_KV4_THRESHOLDS}};
        constexpr float levels[3][8] = {{ZN_KV2_LEVELS}, {ZN_KV3_LEVELS}, {ZN_KV4_LEVELS}};
        constexpr int HALF = 1 << (BITS - 1);
        u32 step = 0;
        size = levels[BITS - 2][0];
        UNROLL for (int i = 1; i < HALF; i++) {
            if (fabsf(u) > thresholds[BITS - 2][i - 1]) step = i, size = levels[BITS - 2][i];
        }
        return u < 0 ? HALF - 1 - step : HALF + step;
    }
}

// This is WIDTH elements of a head in one warp. A lane has four of every 128.
template <int WIDTH> struct WarpHead {
    static constexpr int CHUNKS = ceil_div(WIDTH, 128);
    float4 z[CHUNKS];

    static DEVICE int element(int chunk) {
        return 128 * chunk + 4 * lane_id();
    }

    // `staged` is in shared memory, and starts at the head's element `first`.
    template <bool BACK> DEVICE void rotate(const float *staged, int first = 0) {
        warp_sync();
        UNROLL for (int c = 0; c < CHUNKS; c++) {
            z[c] = element(c) < WIDTH ? *(const float4 *)(staged + element(c))
                                      : make_float4(0, 0, 0, 0);
            z[c] = rotate_four<BACK>(z[c], first + element(c));
        }
        warp_sync();
    }

    template <int BITS> DEVICE void encode(QuantizedCache<BITS> to) const {
        float squares = 0, largest = 0, level_squares = 0;
        UNROLL for (int c = 0; c < CHUNKS; c++) {
            squares = dot(z[c], z[c], squares);
            largest = fmaxf(largest, fmaxf(fmaxf(fabsf(z[c].x), fabsf(z[c].y)),
                                           fmaxf(fabsf(z[c].z), fabsf(z[c].w))));
        }
        squares = warp_reduce(squares, Sum());
        largest = __uint_as_float(warp_max_u32(__float_as_uint(largest)));
        float gain = BITS == 8 ? __fdividef(127, largest) : rsqrtf(squares / HEAD_DIM);
        UNROLL for (int c = 0; c < CHUNKS; c++) {
            float4 four = z[c] * (squares > 0 ? gain : 0);
            float u[4] = {four.x, four.y, four.z, four.w}, size;
            u32 codes = 0;
            UNROLL for (int e = 0; e < 4; e++) {
                codes |= code_of<BITS>(u[e], size) << e * (BITS == 8 ? 8 : 4);
                if (element(c) + e < HEAD_DIM) level_squares += size * size;
            }
            store<BITS>(to.row, element(c), codes);
        }
        level_squares = warp_reduce(level_squares, Sum());
        if (lane_id() == 0) *to.scale = sqrtf(squares) * rsqrtf(fmaxf(level_squares, 1));
    }

    // Stores four codes, a byte or a nibble apart.
    template <int BITS> static DEVICE void store(u8 *row, int at, u32 codes) {
        int n = lane_id() % 4;
        if constexpr (BITS < 4) {
            u32 low = warp_reduce<1, 4>((codes & 0x3333) << (n % 2 * 2 + n / 2 * 16), Sum());
            if (at < WIDTH && n == 0) ((u32 *)row)[at / 16] = low;
        }
        if constexpr (BITS == 3) {
            u32 high = warp_reduce<1, 4>((codes >> 2 & 0x1111) << n, Sum());
            if (at < WIDTH && n == 0) ((u16 *)(row + PADDED_DIM / 4))[at / 16] = high;
        }
        if (BITS == 4 && at < WIDTH) ((u16 *)row)[at / 4] = codes;
        if (BITS == 8 && at < WIDTH) ((u32 *)row)[at / 4] = codes;
    }
};
