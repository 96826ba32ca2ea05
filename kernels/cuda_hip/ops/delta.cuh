// delta.cuh: what the kernels of the gated delta rule share.
// Constants: HEAD_DIM, KEY_HEADS, HEADS, GROUPED_HEADS, EPSILON_BITS.
#pragma once
#include "common.cuh"

constexpr int WIDTH = (2 * KEY_HEADS + HEADS) * HEAD_DIM; // of a row of qkv
constexpr int LONGEST_SHORT_SPAN = 16;

DEVICE int key_head_of(int head) {
    return GROUPED_HEADS ? head / (HEADS / KEY_HEADS) : head % KEY_HEADS;
}

// Returns the logarithm of a row's decay, to base 2, and its beta.
DEVICE float2 gates_of(float rate, float alpha, float beta) {
    float softplus = fmaxf(alpha, 0) + log1pf(fast_exp2(-LOG2_E * fabsf(alpha)));
    return make_float2(rate * LOG2_E * softplus, sigmoid(beta));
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
