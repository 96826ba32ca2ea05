// tail.cuh: the fused epilogue (residual add or GLU) with which a row-wise kernel finishes a value.
// Constants: TAIL is 0 to store it, 1 to add another value and scale the sum, or 2 plus an
// activation to gate it by another.
#pragma once
#include "common.cuh"

DEVICE float finish(float x, float other, float scale) {
    return TAIL == 0 ? x : TAIL == 1 ? (x + other) * scale : glu<TAIL - 2>(other, x);
}

// `at` is where a run of WIDTH values starts, in `result` and in `other`.
template <int WIDTH> DEVICE float4 load_other(const float *other, u64 at, int column) {
    return TAIL ? load_four<WIDTH>(other + at, column) : make_float4(0, 0, 0, 0);
}

DEVICE float4 finish(float4 x, float4 other, float scale) {
    return make_float4(finish(x.x, other.x, scale), finish(x.y, other.y, scale),
                       finish(x.z, other.z, scale), finish(x.w, other.w, scale));
}
