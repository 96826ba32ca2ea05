// common.cuh: warp and block reductions, activation functions and small helpers that every kernel
// may use.
#pragma once
#include "arguments.def"
#include "codebooks.def"
#include "vendor.cuh"

// PARAMETERS turns lists from arguments.def into a kernel's parameters.
#define ADDRESS(type, name) , type *name
#define INT(name) , int name
#define FLOAT(name) , float name
#define WITHOUT_FIRST(nothing, ...) __VA_ARGS__
#define PARAMETERS(...) WITHOUT_FIRST(__VA_ARGS__)

#define INFINITE __uint_as_float(0x7f800000u)

// The host gives these only to the kernels that need them: the limits of SiTU, the threads at a
// block's end that only load, forms of packed input and of results, and the router's arithmetic. A
// name with :: finds these if the host set none.
namespace unset {
constexpr int GATE_LIMIT_BITS = 0, UP_LIMIT_BITS = 0, LOADERS = 0, SWIZZLED = 0, COMPACT = 0,
              TF32 = 0;
}
using namespace unset;

constexpr int WARPS = THREADS / 32, MMA_THREADS = THREADS - ::LOADERS;
constexpr float LOG2_E = 1.4426950408889634f;

constexpr int ceil_div(int a, int b) {
    return (a + b - 1) / b;
}

struct Span {
    int first_row, rows, first_page;
};

constexpr int MOST_REPLAYED = 15, LONGEST_SHORT_SPAN = 16;

struct Replay {
    int first_row, rows, records[MOST_REPLAYED];
};

DEVICE int lane_id() {
    return thread_id() % 32;
}

DEVICE int warp_id() {
    return thread_id() / 32;
}

// A kernel that has nothing to do before the previous one ends starts with this.
DEVICE void begin_kernel() {
    release_next();
    await_previous();
}

struct Sum {
    template <class T> DEVICE T operator()(T a, T b) const {
        return a + b;
    }
};

struct Max {
    DEVICE float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
    DEVICE int operator()(int a, int b) const {
        return a > b ? a : b;
    }
};

// Combines the lanes whose ids differ only in the bits from FIRST up to, but not including, END.
template <int FIRST = 1, int END = 32, class T, class Op> DEVICE T warp_reduce(T x, Op op) {
    UNROLL for (int mask = FIRST; mask < END; mask *= 2) x = op(x, shuffle_xor(x, mask));
    return x;
}

// Every thread gets the result. `of_warp` lies in shared memory.
template <class T, class Op> DEVICE T block_reduce(T x, Op op, T (&of_warp)[WARPS]) {
    x = warp_reduce(x, op);
    __syncthreads();
    if (lane_id() == 0) of_warp[warp_id()] = x;
    __syncthreads();
    return warp_reduce<1, WARPS>(of_warp[lane_id() % WARPS], op);
}

template <class T, class Op> DEVICE T block_reduce(T x, Op op) {
    __shared__ T of_warp[WARPS];
    return block_reduce(x, op, of_warp);
}

// Returns true in the last of `blocks` blocks to call it on a counter, which can then read what the
// others wrote. The counter is zero before the first call and after the last.
DEVICE bool arrives_last(u32 *counter, int blocks) {
    __shared__ bool last;
    __syncthreads();
    if (thread_id() == 0) {
        __threadfence();
        last = atomicAdd(counter, 1u) == blocks - 1;
        if (last) *counter = 0;
        __threadfence();
    }
    __syncthreads();
    return last;
}

// Loads four values from `column` on, a multiple of 4, with zeros past the end of the row. Only
// what no kernel writes need not be FRESH.
template <int WIDTH, bool FRESH = true> DEVICE float4 load_four(const float *row, int column) {
    auto load = [](auto *p) { return FRESH ? load_fresh(p) : *p; };
    float4 v = make_float4(0, 0, 0, 0);
    if (WIDTH % 4 == 0) {
        if (column < WIDTH) v = load((const float4 *)(row + column));
        return v;
    }
    if (column < WIDTH) v.x = load(row + column);
    if (column + 1 < WIDTH) v.y = load(row + column + 1);
    if (column + 2 < WIDTH) v.z = load(row + column + 2);
    if (column + 3 < WIDTH) v.w = load(row + column + 3);
    return v;
}

template <int WIDTH> DEVICE void store_four(float *row, int column, float4 v) {
    if (WIDTH % 4 == 0) {
        if (column < WIDTH) *(float4 *)(row + column) = v;
        return;
    }
    if (column < WIDTH) row[column] = v.x;
    if (column + 1 < WIDTH) row[column + 1] = v.y;
    if (column + 2 < WIDTH) row[column + 2] = v.z;
    if (column + 3 < WIDTH) row[column + 3] = v.w;
}

// A warp starts copying BYTES, a multiple of 16, to shared memory. Each lane gives the place of its
// own first 16.
template <int BYTES, bool ONCE, int AT = 0>
DEVICE void warp_copy(SharedAddress dst, const u8 *src, bool wanted = true) {
    copy_async_at<AT, ONCE>(dst, src + 16 * lane_id(),
                            wanted && (AT + 512 <= BYTES || lane_id() < (BYTES - AT) / 16));
    if constexpr (AT + 512 < BYTES) warp_copy<BYTES, ONCE, AT + 512>(dst, src, wanted);
}

DEVICE float dot(float4 a, float4 b, float sum = 0) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

DEVICE float4 operator*(float4 a, float b) {
    return make_float4(a.x * b, a.y * b, a.z * b, a.w * b);
}

DEVICE float4 operator*(float4 a, float4 b) {
    return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}

DEVICE float4 operator+(float4 a, float4 b) {
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

// Returns two copies of the half 2^exponent + n, for an integer n < 2^exponent <= 1024.
DEVICE constexpr u32 h2_integer(int exponent, int n = 0) {
    return 0x10001u * ((15 + exponent) << 10 | n << (10 - exponent));
}

// Returns two signed bytes, stored with 128 added, as halves.
DEVICE u32 h2_from_bytes(u32 word, int pair) {
    return h2_sub(pick_bytes(word, 0x64646464u, pair ? 0x4342 : 0x4140), h2_integer(10, 128));
}

// A codebook's levels are under 128 in magnitude. The first eight have one sign, and any others the
// opposite one.
template <int... LEVELS> struct Codebook {
    // Returns four levels as bytes: with 128 added, or their magnitudes.
    static constexpr u32 word(int index, bool magnitudes) {
        u32 bytes = 0;
        int i = 0;
        ((bytes |= i / 4 != index ? 0
                   : magnitudes   ? (u32)(LEVELS < 0 ? -LEVELS : LEVELS) << i % 4 * 8
                                  : (u32)(LEVELS + 128) << i % 4 * 8,
          i++),
         ...);
        return bytes;
    }
    template <int INDEX> static constexpr u32 WORD = word(INDEX, false);
    template <int INDEX> static constexpr u32 MAGNITUDES = word(INDEX, true);

    // Looks up the four 4-bit codes in the low half of q, as bytes with 128 added.
    static DEVICE u32 look_up(u32 q) {
        u32 first = pick_small_bytes(in_register(MAGNITUDES<0>), MAGNITUDES<1>, q);
        u32 second = pick_small_bytes(in_register(MAGNITUDES<2>), MAGNITUDES<3>, q ^ 0x8888);
        return WORD<1> >> 31 ? 0x80808080u + first - second : 0x80808080u + second - first;
    }
};

// Maps floats to integers in the same order.
DEVICE u32 key_of(float x) {
    u32 bits = __float_as_uint(x);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

DEVICE float sigmoid(float x) {
    return __fdividef(1, 1 + fast_exp2(-LOG2_E * x));
}

// Activations are numbered as in the module ABI: SiLU, GELU, sigmoid and clamped, and from 5 on
// tanh, identity, ReLU and SiTU.
template <int ACTIVATION> DEVICE float glu(float gate, float up) {
    if (ACTIVATION == 5) return tanhf(gate) * up;
    if (ACTIVATION == 6) return gate * up;
    if (ACTIVATION == 7) return (gate < 0 ? 0 : gate) * up;
    if (ACTIVATION == 8) {
        float a = __uint_as_float(::GATE_LIMIT_BITS), b = __uint_as_float(::UP_LIMIT_BITS);
        return a * tanhf(gate * (1 / a)) * sigmoid(gate) * b * tanhf(up * (1 / b));
    }
    if (ACTIVATION == 1)
        return gate * sigmoid(gate * (1.5957691216f + 0.0713548163f * gate * gate)) * up;
    if (ACTIVATION == 2) return sigmoid(gate) * up;
    if (ACTIVATION == 3) {
        gate = fminf(gate, 7);
        return gate * sigmoid(1.702f * gate) * (fminf(fmaxf(up, -7), 7) + 1);
    }
    return gate * sigmoid(gate) * up;
}

DEVICE float inverse_rms(float sum_of_squares, int n, float epsilon) {
    return rsqrtf(sum_of_squares / n + epsilon);
}
