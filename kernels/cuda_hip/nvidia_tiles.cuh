// nvidia_tiles.cuh: MMA tiles on NVIDIA's tensor cores, whose order is that of vendor.cuh.
#pragma once
#include "nvidia.cuh"

DEVICE void settle(float (&)[4]) {}

// Scales the upper or the lower row of accumulators that are not yet settled.
DEVICE void scale_row(float (&c)[4], int lower, float factor) {
    c[2 * lower] *= factor, c[2 * lower + 1] *= factor;
}

// ---- 16 x 16 by 16 x 16. The loads take rows of halves in shared memory. ----

struct Operand {
    u32 r[4];
};

DEVICE Operand operand_of(const u32 (&a)[4]) {
    return {{a[0], a[1], a[2], a[3]}};
}

template <int STRIDE> DEVICE Operand load_left(const u16 (*rows)[STRIDE], int column) {
    Operand a;
    load_fragments(a.r, &rows[thread_id() % 16][column + thread_id() % 32 / 16 * 8]);
    return a;
}

template <int STRIDE> DEVICE Operand load_right(const u16 (*rows)[STRIDE], int column) {
    Operand b;
    int lane = thread_id() % 32;
    load_fragments(b.r, &rows[lane / 16 * 8 + lane % 8][column + lane / 8 % 2 * 8]);
    return b;
}

// Here the rows are those of the operand itself, and not of its transpose.
template <int STRIDE> DEVICE Operand load_right_transposed(const u16 (*rows)[STRIDE], int column) {
    Operand b;
    load_fragments_transposed(b.r, &rows[thread_id() % 16][column + thread_id() % 32 / 16 * 8]);
    return b;
}

DEVICE void mma_wide(float (&left)[4], float (&right)[4], const Operand &a, const Operand &b) {
    mma(left, a.r, b.r[0], b.r[1]);
    mma(right, a.r, b.r[2], b.r[3]);
}

// ---- Two steps of weights by STEP_GROUPS groups of 8 packed tokens ----

constexpr int STEP_GROUPS = 1;

// Gives the order of the 16-byte vectors that hold two steps of GROUP tokens.
template <int GROUP> DEVICE int vector_of(int token, int t) {
    return token * 4 + t;
}

struct WeightSteps {
    Operand step[2];
};
typedef uint4 TokenSteps;

DEVICE WeightSteps weight_steps(const u32 (&first)[4], const u32 (&second)[4]) {
    return {{operand_of(first), operand_of(second)}};
}

template <int BYTES> DEVICE TokenSteps token_steps(const u8 (*groups)[BYTES], int first_vector) {
    return ((const uint4 *)groups[0])[first_vector + thread_id() % 32];
}

// This reads them from global memory.
template <int BYTES>
DEVICE TokenSteps fresh_token_steps(const u8 (*groups)[BYTES], int first_vector) {
    return load_fresh((const uint4 *)groups[0] + first_vector + thread_id() % 32);
}

// Does one half of the multiplication. `c` has the accumulators of each group.
DEVICE void mma_step(float (*c)[4], const WeightSteps &a, const TokenSteps &b, int step) {
    mma(c[0], a.step[step].r, step ? b.z : b.x, step ? b.w : b.y);
}
