// fragments.glsl: products of cooperative matrices whose elements the lanes fill in themselves, in
// the layout of pieces.glsl. A product takes a tile's 16 stored rows and MMA_M tokens. With one
// part the weights are the right operand, and the tokens are loaded as usual. With more, the
// matrices are 16 x 16 and the weights are on the left, where NVIDIA's instruction wants both of a
// lane's rows.
#include "matrices.glsl"

const uint TILE_MATRICES = 16 / MMA_N, LANE_ROWS = LANE_PARTS == 4 || MMA_N == 8 ? 2 : 1;
const uint MATRIX_GROUPS = MMA_M / GROUP_TOKENS, PIECE_PRODUCTS = LANE_PARTS == 4 ? 2 : 1;
const uint ROW_HALVES = MMA_K / RUN_STRIPS; // that a lane has of a row, in one product

uint lane_part() {
    return LANE_PARTS == 4   ? gl_SubgroupInvocationID % 4
           : LANE_PARTS == 2 ? gl_SubgroupInvocationID / 16
                             : 0;
}

// Returns a stored row. A lane's two are a pair.
uint lane_row(uint r) {
    return (LANE_PARTS == 4 ? gl_SubgroupInvocationID / 4 : gl_SubgroupInvocationID % MMA_N) +
           8 * r;
}

// This is a lane's share of a piece: ROW_VECTORS for each of its rows.
struct Piece {
    uvec4 vectors[4];
};

float16_t half_of(Piece p, uint r, uint i) {
    return unpackFloat2x16(p.vectors[r * ROW_VECTORS + i / 8][i / 2 % 4])[i % 2];
}

// Only the check of a layout that does not fit ever meets a shorter matrix.
Left left_of(Piece p, uint product) {
    Left m = Left(0);
    UNROLLED(i, 8) {
        float16_t x = LANE_PARTS == 4 ? half_of(p, i / 4, 4 * product + i % 4) : half_of(p, 0, i);
        if (i < m.length()) m[i] = x;
    }
    return m;
}

// lavapipe's lanes each have a row of the right operand. With this transposition it can execute
// the kernels of one part.
Piece transposed(uvec4 column) {
    Piece p;
    uint lane = gl_SubgroupInvocationID;
    UNROLLED(i, 4) {
        uint low = subgroupShuffle(column, 2 * i)[lane / 2] >> lane % 2 * 16;
        uint high = subgroupShuffle(column, 2 * i + 1)[lane / 2] >> lane % 2 * 16;
        UNROLLED(v, 4) p.vectors[v][i] = low & 0xffff | high << 16;
    }
    return p;
}

// `which` is the product, or where a tile takes two matrices, one of those.
Right right_of(Piece p, uint which) {
    Right m = Right(0);
    if (LOCKSTEP != 0) p = transposed(p.vectors[which]);
    UNROLLED(i, LANE_PARTS == 4 ? 8 : ROW_HALVES) {
        float16_t x = LANE_PARTS == 4 ? half_of(p, i / 4, 4 * which + i % 4) : half_of(p, which, i);
        if (i < m.length()) m[i] = x;
    }
    return m;
}

// These are a piece of MMA_M tokens, in whichever form the layout takes.
#define LOAD_TOKENS(piece, matrix, array, first, group_stride)  \
    if (LANE_PARTS == 1)                                        \
        coopMatLoad(matrix, array, first, ROW_VECTORS, BY_ROW); \
    else                                                        \
        UNROLLED(group, MATRIX_GROUPS)                          \
        piece.vectors[group] = array[(first) + group * (group_stride) + gl_SubgroupInvocationID]

// Adds a piece's product to matrix `n` of a tile's accumulators, which may be f32 or f16.
#define ADD_PRODUCT(sum, n, weights, token_piece, token_matrix)       \
    if (LANE_PARTS == 1)                                              \
        sum = coopMatMulAdd(token_matrix, right_of(weights, n), sum); \
    else                                                              \
        UNROLLED(product, PIECE_PRODUCTS)                             \
        sum = coopMatMulAdd(left_of(weights, product), right_of(token_piece, product), sum)

// Stores accumulators with each token's rows together.
#define STORE_BY_TOKEN(sum, array, first, stride)        \
    if (LANE_PARTS == 1)                                 \
        coopMatStore(sum, array, first, stride, BY_ROW); \
    else                                                 \
        coopMatStore(sum, array, first, stride, BY_COLUMN)
