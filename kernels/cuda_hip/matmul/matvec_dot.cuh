// matvec_dot.cuh: how a warp of a matvec multiplies on AMD's GPUs. They have no asynchronous copy,
// so weights go straight into registers, and many warps keep the memory busy. For so few tokens,
// dot products cost less than putting the weights in order for a matrix instruction.
#pragma once
#include "matvec_input.cuh"

// The accumulators hold the lane's part of its upper and lower row, for each token.
typedef float Accumulators[TOKENS][2];

template <class F, class Walk = Cursor<F>> struct Stream : Walk {
    DEVICE void start(u8 *) {}
};

template <class F, class Walk>
DEVICE void multiply(const Shared &s, Stream<F, Walk> &stream, int phase, Accumulators &sum) {
    for (int unit = stream.first_unit; unit < stream.end_unit; unit++) {
        F weights = Layout<F>::load(stream.footprint(), phase * HELD + unit);
        stream.move_on();
        Accumulators part = {};
        UNROLL for (int quarter = 0; quarter < 4; quarter++) {
            u32 a[2][4];
            weight_fragment(a[0], weights, 2 * quarter);
            weight_fragment(a[1], weights, 2 * quarter + 1);
            const uint4 *x = (const uint4 *)s.x + (unit * 4 + quarter) * TOKENS * 4;
            UNROLL for (int i = 0; i < 2 * TOKENS; i++) {
                int token = i / 2, row = i % 2;
                uint4 b = x[vector_of<TOKENS>(token, lane_id() % 4)];
                float &p = part[token][row];
                p = h2_dot(a[0][2 + row], b.y, h2_dot(a[0][row], b.x, p));
                p = h2_dot(a[1][2 + row], b.w, h2_dot(a[1][row], b.z, p));
            }
        }
        UNROLL for (int i = 0; i < 2 * TOKENS; i++) {
            sum[i / 2][i % 2] += part[i / 2][i % 2] * s.factor[unit][i / 2];
        }
    }
}

DEVICE void share_accumulators(const Accumulators &sum, float2 (&acc)[TOKENS][8]) {
    UNROLL for (int token = 0; token < TOKENS; token++) {
        float2 whole = make_float2(warp_reduce<1, 4>(sum[token][0], Sum()),
                                   warp_reduce<1, 4>(sum[token][1], Sum()));
        if (lane_id() % 4 == 0) acc[token][lane_id() / 4] = whole;
    }
}
