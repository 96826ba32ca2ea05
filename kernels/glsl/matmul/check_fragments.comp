#version 460
// check_fragments.comp: tells whether the driver's cooperative matrices have the layout LANE_PARTS
// of pieces.glsl. One subgroup multiplies small integers as the direct GEMMs do, and writes 1 to
// `result` if every sum is right, and else 0.
#define ARGUMENTS CHECK_FRAGMENTS_ARGUMENTS
#include "activations.glsl"

#include "fragments.glsl"

const uint PIECE_COLUMNS = 8 * RUN_STRIPS * ROW_VECTORS;

shared uvec4 staged[MATRIX_GROUPS * PIECE_VECTORS];
shared vec4 sums[MMA_M * 4];

// Tokens are rows 16 and up.
float value_at(uint row, uint column) {
    uint mixed = (row * 64 + column + 1) * 0x9e3779b9u;
    return float(mixed * mixed >> 27);
}

uvec4 vector_at(uint row, uint part, uint vector) {
    uvec4 v;
    UNROLLED(i, 4) {
        uint column = 8 * (part * ROW_VECTORS + vector) + 2 * i;
        v[i] = packHalf2x16(vec2(value_at(row, column), value_at(row, column + 1)));
    }
    return v;
}

// With four parts, attention takes its accumulators for a left operand.
bool accumulators_are_like_left() {
    Left left;
    HalfAccumulators like;
    coopMatLoad(left, staged, 0, 2, BY_ROW);
    coopMatLoad(like, staged, 0, 2, BY_ROW);
    Accumulators wide = Accumulators(like);
    bool same = left.length() == 8 && wide.length() == 8;
    UNROLLED(i, 8) {
        if (same) same = float(left[i]) == wide[i];
    }
    return same;
}

void main() {
    for (uint i = thread_id(); i < MATRIX_GROUPS * PIECE_VECTORS; i += THREADS) {
        uint token = i % MMA_M, part = i / MMA_M % RUN_STRIPS, vector = i / MMA_M / RUN_STRIPS;
        staged[token / GROUP_TOKENS * PIECE_VECTORS +
               place_in_piece(token % GROUP_TOKENS, part, vector)] =
            vector_at(16 + token, part, vector);
    }
    barrier();
    Piece weights, tokens;
    Left token_matrix;
    UNROLLED(i, LANE_ROWS * ROW_VECTORS)
        weights.vectors[i] = vector_at(lane_row(i / ROW_VECTORS), lane_part(), i % ROW_VECTORS);
    LOAD_TOKENS(tokens, token_matrix, staged, 0, PIECE_VECTORS);
    UNROLLED(n, TILE_MATRICES) {
        Accumulators sum = Accumulators(0);
        ADD_PRODUCT(sum, n, weights, tokens, token_matrix);
        STORE_BY_TOKEN(sum, sums, n * MMA_N / 4, 4);
    }
    barrier();
    bool right = LANE_PARTS != 4 || accumulators_are_like_left();
    for (uint i = thread_id(); i < MMA_M * 16; i += THREADS) {
        float want = 0;
        for (uint column = 0; column < PIECE_COLUMNS; column++)
            want += value_at(i % 16, column) * value_at(16 + i / 16, column);
        right = right && sums[i / 4][i % 4] == want;
    }
    right = subgroupAll(right);
    if (thread_id() == 0) OutWords(result).at[0] = uint(right);
}
