// delta.cuh: what the kernels of the gated delta rule share.
// Constants: IS_SCAN, as below; VALUE_DIM; HEAD_DIM, KEY_HEADS, HEADS, GROUPED_HEADS, EPSILON_BITS.
#pragma once
#include "common.cuh"

constexpr int WIDTH = 2 * KEY_HEADS * HEAD_DIM + HEADS * VALUE_DIM; // of a row of qkv
constexpr int FIRST_VALUE = IS_SCAN ? 0 : 2 * KEY_HEADS * HEAD_DIM;
constexpr int FIRST_KEY = IS_SCAN ? HEADS * VALUE_DIM : KEY_HEADS * HEAD_DIM;
constexpr int FIRST_QUERY = IS_SCAN ? FIRST_KEY + KEY_HEADS * HEAD_DIM : 0;

DEVICE int key_head_of(int head) {
    return GROUPED_HEADS ? head / (HEADS / KEY_HEADS) : head % KEY_HEADS;
}

// Returns the logarithm of a row's decay, to base 2, and its beta.
// A scan has its step in place of that.
DEVICE float2 gates_of(float rate, float alpha, float beta) {
    float softplus = fmaxf(alpha, 0) + log1pf(fast_exp2(-LOG2_E * fabsf(alpha)));
    return make_float2(rate * LOG2_E * softplus, IS_SCAN ? softplus : sigmoid(beta));
}

DEVICE float inverse_length(float squares) {
    return 1 / fmaxf(sqrtf(squares), fmaxf(__uint_as_float(EPSILON_BITS), 1e-18f));
}

// ---- The chunked form on tensor cores ----
// With M the state before a chunk, and D(i, j) the decay from row j to row i:
//     u_i = v_i - D(i, start) M'k_i                 w = T u
//     y_i = D(i, start) M'q_i + (A w)_i             M <- D(end, start) M + sum D(end, j) k_j w_j'
// A(i, j) is D(i, j) q_i'k_j for j <= i. T is (I + L)^-1 diag(beta), where L(i, j) is
// beta_i D(i, j) k_i'k_j for j < i. Neither depends on M, so delta_pairs makes them for all chunks
// at once, and leaves these lines for delta_scan. Their lengths suit the banks of shared memory.
//
// With IS_SCAN this is Mamba-2's selective scan, in its chunked form (SSD). There w_i is v_i times
// the row's step and its key's length, and y_i is multiplied by its query's length.

constexpr int CHUNK_ROWS = 32;

// There is one for each key head and row: its unit key, and then its unit query, as halves.
typedef u16 VectorLine[2 * HEAD_DIM + 8];

// There is one for each head and row: its row of T, and then of A, as halves, and then Decays.
typedef u16 PairLine[2 * CHUNK_ROWS + 8];

struct alignas(16) Decays {
    float since_start, until_end, whole;
};

DEVICE Decays &decays_in(const PairLine &line) {
    return *(Decays *)&line[2 * CHUNK_ROWS];
}

// In place of T, a scan's line has the factors of w_i and of y_i, and that of v_i in y_i. The last
// is A's diagonal, in f32, since it may cancel against the skip connection.
struct alignas(16) Gains {
    float value, result, direct;
};

DEVICE Gains &gains_in(const PairLine &line) {
    return *(Gains *)line;
}
