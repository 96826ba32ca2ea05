// activations.glsl: a matmul's input, with its fused RMSNorm. A norm's weight is applied to it, and
// its 1 / rms to the matmul's result. Constants: NORM, and NORM_WEIGHT if that norm has a weight.
#include "formats.glsl"

#include "pieces.glsl"

// Loads four columns of a row, with their squares added to `squares`.
vec4 load_input(Address row, Address norm_weight, uint column, inout float squares) {
    vec4 v = load_four(row, column, COLUMNS);
    squares += dot(v, v);
    return NORM_WEIGHT != 0 ? v * load_four(norm_weight, column, COLUMNS) : v;
}

// The GEMM's operands are f16, with each four columns in the order 0, 2, 1, 3: the order in which
// a mask takes two codes out of a word.
uvec2 four_halves(vec4 v) {
    return uvec2(two_halves(v.xz), two_halves(v.yw));
}

// The GEMM's input lies in groups of tokens. This counts vectors of 8 columns, four to a strip.
// Where the layout of matrices is known, they are in pieces.glsl's order; else strip after strip.
uint packed_at(uint token, uint strip, uint vector) {
    if (LANE_PARTS == 0) return ((token / 8 * STRIPS + strip) * 8 + token % 8) * 4 + vector;
    uint piece = strip / RUN_STRIPS * RUN_PIECES + vector / ROW_VECTORS;
    return (token / GROUP_TOKENS * UNITS * UNIT_PIECES + piece) * PIECE_VECTORS +
           place_in_piece(token % GROUP_TOKENS, strip % RUN_STRIPS, vector % ROW_VECTORS);
}
