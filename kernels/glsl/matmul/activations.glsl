// activations.glsl: a matmul's input, with its fused RMSNorm. A norm's weight is applied to it, and
// its 1 / rms to the matmul's result. Constants: NORM, and NORM_WEIGHT if that norm has a weight;
// or in their place INPUT_GLU, 1 plus an activation, to gate the input, and INPUT_HEAD if its heads
// of that width are normed first.
#include "formats.glsl"

#include "pieces.glsl"

// Loads four columns of a row, with their squares added to `squares`.
vec4 load_input(Address row, Address norm_weight, uint column, inout float squares) {
    vec4 v = load_four(row, column, COLUMNS);
    squares += dot(v, v);
    return NORM_WEIGHT != 0 ? v * load_four(norm_weight, column, COLUMNS) : v;
}

// This is the output gate of attention or of the delta rule. A kernel with INPUT_GLU sets it.
struct Gating {
    Address gates; // of the token
    Address norm_weight;
    float epsilon;
} gating;

// Neighbouring threads of a subgroup each bring 8 columns, from `column` on.
void gate_eight(uint column, inout vec4 first, inout vec4 second) {
    if (INPUT_GLU == 0) return;
    vec4 gates[2] = {load_four(gating.gates, column, COLUMNS),
                     load_four(gating.gates, column + 4, COLUMNS)};
    if (INPUT_HEAD != 0) {
        const uint WIDTH = MAX(INPUT_HEAD, 8);
        float squares = dot(first, first) + dot(second, second);
        [[unroll]] for (uint mask = 1; mask < WIDTH / 8; mask *= 2) squares +=
            subgroupShuffleXor(squares, mask);
        float factor = inverse_rms(squares, WIDTH, gating.epsilon);
        first *= factor * load_four(gating.norm_weight, column % WIDTH, WIDTH);
        second *= factor * load_four(gating.norm_weight, column % WIDTH + 4, WIDTH);
    }
    UNROLLED(i, 4) {
        first[i] = glu(INPUT_GLU - 1, gates[0][i], first[i]);
        second[i] = glu(INPUT_GLU - 1, gates[1][i], second[i]);
    }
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
