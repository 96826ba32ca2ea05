// amd_tiles.cuh: what nvidia_tiles.cuh gives, on the WMMA instructions of RDNA 3 and 4.
//
// An instruction multiplies 16 x 16 by 16 x 16. In it a lane has one row of each operand, which
// with amd.cuh's numbering is row g in an even lane and g + 8 in an odd one. RDNA 3 wants the whole
// row from both halves of the wave, and RDNA 4 half of it from each. With the operands exchanged, a
// lane's accumulators are those of the same row, at the columns that fragments give to it and to
// its neighbour. So the two orders are one trade between neighbours apart.
#pragma once
#include "amd.cuh"

constexpr int OPERAND_WORDS = AMD == 11 ? 8 : 4;

struct Operand {
    u32 r[OPERAND_WORDS];
};

// Left to itself, the compiler prepares so many operands ahead that the accumulators spill.
DEVICE void keep_order() {
    __builtin_amdgcn_sched_barrier(0);
}

DEVICE int own_row() {
    return thread_id() % 2 * 8 + thread_id() % 32 / 4;
}

DEVICE int own_half() {
    return thread_id() / 2 % 2;
}

// Returns the first of a row's 8 words that the lane has.
DEVICE int first_word() {
    return AMD == 11 ? 0 : 4 * own_half();
}

// Turns a lane's parts of the upper and the lower row into the even and the odd lane's parts of its
// own row, and back.
template <class T> DEVICE void trade(T &first, T &second) {
    bool odd = thread_id() % 2;
    T their_first = shuffle_xor(first, 1), their_second = shuffle_xor(second, 1);
    first = odd ? their_second : first;
    second = odd ? second : their_first;
}

// Gives both halves of the wave the word of each.
DEVICE void spread(u32 own, u32 &of_first, u32 &of_second) {
    u32 other = shuffle_xor(own, 2);
    of_first = own_half() ? other : own;
    of_second = own_half() ? own : other;
}

DEVICE void settle(float (&c)[4]) {
    trade(c[0], c[2]);
    trade(c[1], c[3]);
}

DEVICE void scale_row(float (&c)[4], int lower, float factor) {
    UNROLL for (int i = 0; i < 4; i++) c[i] *= thread_id() % 2 == lower ? factor : 1;
}

// ---- 16 x 16 by 16 x 16 ----

// Word 2t + i of a row is what lane 4g + t has of it in fragments 2i and 2i + 1.
DEVICE Operand operand_of(const u32 (&a)[4]) {
    Operand x = {{a[0], a[2], a[1], a[3]}};
    trade(x.r[0], x.r[2]);
    trade(x.r[1], x.r[3]);
    UNROLL for (int i = 4; i < OPERAND_WORDS; i++) spread(x.r[i - 4], x.r[i - 4], x.r[i]);
    return x;
}

DEVICE void put_vector(Operand &x, int index, uint4 vector) {
    u32 *r = x.r + 4 * index;
    r[0] = vector.x, r[1] = vector.y, r[2] = vector.z, r[3] = vector.w;
}

// The columns keep their order, so this suits load_right alone.
template <int STRIDE> DEVICE Operand load_left(const u16 (*rows)[STRIDE], int column) {
    Operand x;
    const uint4 *vectors = (const uint4 *)&rows[own_row()][column + 2 * first_word()];
    UNROLL for (int i = 0; i < OPERAND_WORDS / 4; i++) put_vector(x, i, vectors[i]);
    return x;
}

template <int STRIDE> DEVICE Operand load_right(const u16 (*rows)[STRIDE], int column) {
    return load_left(rows, column);
}

// This has the order of operand_of.
template <int STRIDE> DEVICE Operand load_right_transposed(const u16 (*rows)[STRIDE], int column) {
    Operand x;
    if (column % 32 == 0) keep_order();
    UNROLL for (int i = 0; i < OPERAND_WORDS; i++) {
        int row = first_word() + i / 2 * 2 + i % 2 * 8;
        x.r[i] = rows[row][column + own_row()] | (u32)rows[row + 1][column + own_row()] << 16;
    }
    return x;
}

DEVICE void mma_wide(float (&left)[4], float (&right)[4], const Operand &a, const Operand &b) {
    typedef _Float16 Row __attribute__((vector_size(sizeof(Operand))));
    typedef float Accumulators __attribute__((vector_size(32)));
    Row x = __builtin_bit_cast(Row, a), y = __builtin_bit_cast(Row, b);
    Accumulators c = {left[0], right[0], left[1], right[1], left[2], right[2], left[3], right[3]};
#if AMD == 11
    c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(y, x, c);
#else
    c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(y, x, c);
#endif
    UNROLL for (int i = 0; i < 4; i++) left[i] = c[2 * i], right[i] = c[2 * i + 1];
}

// ---- Two steps of weights by two groups of 8 packed tokens ----
// An instruction takes both steps of two values of t, so that its tokens are whole vectors.

constexpr int STEP_GROUPS = 2;

// The vectors that a wave reads together lie in different banks.
template <int GROUP> DEVICE int vector_of(int token, int t) {
    return t * GROUP + token;
}

struct WeightSteps {
    Operand step[2];
};
typedef WeightSteps TokenSteps;

DEVICE WeightSteps weight_steps(const u32 (&first)[4], const u32 (&second)[4]) {
    u32 even[4] = {first[0], first[2], second[0], second[2]};
    u32 odd[4] = {first[1], first[3], second[1], second[3]};
    WeightSteps x;
    UNROLL for (int i = 0; i < 4; i++) {
        trade(even[i], odd[i]);
#if AMD == 11
        spread(even[i], x.step[0].r[i], x.step[1].r[i]);
        spread(odd[i], x.step[0].r[4 + i], x.step[1].r[4 + i]);
#else
        x.step[0].r[i] = even[i], x.step[1].r[i] = odd[i];
#endif
    }
    return x;
}

template <int BYTES> DEVICE TokenSteps token_steps(const u8 (*groups)[BYTES], int first_vector) {
    const uint4 *vectors = (const uint4 *)groups[own_row() / 8] + first_vector;
    TokenSteps x;
    UNROLL for (int step = 0; step < 2; step++) {
        UNROLL for (int i = 0; i < OPERAND_WORDS / 4; i++) {
            int t = AMD == 11 ? 2 * step + i : 2 * own_half() + step;
            put_vector(x.step[step], i, vectors[vector_of<8>(own_row() % 8, t)]);
        }
    }
    return x;
}

DEVICE void mma_step(float (*c)[4], const WeightSteps &a, const TokenSteps &b, int step) {
    mma_wide(c[0], c[1], a.step[step], b.step[step]);
}

// ---- 16 x 16 by 16 x 8, all in fragments ----

DEVICE void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    float unused[4] = {};
    settle(c); // which also turns fragments into the instruction's order
    mma_wide(c, unused, operand_of(a), operand_of({b0, b0, b1, b1}));
    settle(c);
    keep_order();
}

DEVICE u32 transpose_fragment(u32 x) {
    int g = thread_id() % 32 / 4, t = thread_id() % 4;
    return pick_bytes(shuffle(x, 8 * t + g / 2), shuffle(x, 8 * t + 4 + g / 2),
                      g % 2 ? 0x7632 : 0x5410);
}
