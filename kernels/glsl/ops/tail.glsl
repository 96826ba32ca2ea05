// tail.glsl: the fused epilogue (residual add or GLU) with which a row-wise kernel finishes a
// value. Constants: TAIL is 0 to store it, 1 to add another value and scale the sum, or 2 plus an
// activation to gate it by another.
#include "common.glsl"

float finish(float x, float with) {
    return TAIL == 0 ? x : TAIL == 1 ? (x + with) * scale : glu(TAIL - 2, with, x);
}

// The result and the other value are both taken as runs of `width`.
vec4 load_other(uint run, uint column, uint width) {
    return TAIL != 0 ? load_four(row_at(other, run, 4 * width), column, width) : vec4(0);
}

void finish_four(uint run, uint column, uint width, vec4 x, vec4 with) {
    UNROLLED(i, 4) x[i] = finish(x[i], with[i]);
    store_four(row_at(result, run, 4 * width), column, width, x);
}
