// delta_chunks.glsl: the chunked gated delta rule on cooperative matrices, in two launches. With M
// the state before a chunk, and D(i, j) the decay from row j to row i:
//     u_i = v_i - D(i, start) M'k_i
//     y_i = D(i, start) M'q_i + (A T u)_i          M <- D(end, start) M + sum k_j (E T u)_j'
// A(i, j) is D(i, j) q_i'k_j for j <= i, and E is diag(D(end, j)). T is (I + L)^-1 diag(beta),
// where L(i, j) is beta_i D(i, j) k_i'k_j for j < i. None of them depends on M, so delta_pairs.comp
// makes E T and A T for all chunks at once, and leaves lines for delta_scan.comp.
//
// With IS_SCAN this is Mamba-2's selective scan, in its chunked form (SSD). There T is I, u_i is
// v_i times the row's step and its key's length, and y_i is multiplied by its query's length.
// Constants: HEAD_DIM, a multiple of 32; VALUE_DIM, a multiple of 16; KEY_HEADS, HEADS,
// GROUPED_HEADS, EPSILON_BITS.
#include "common.glsl"
#include "matrices.glsl"

const uint CHUNK_ROWS = 32;

// These are in columns of a row of qkv.
const uint ALL_KEYS = KEY_HEADS * HEAD_DIM, ALL_VALUES = HEADS * VALUE_DIM;
const uint FIRST_KEY = IS_SCAN != 0 ? ALL_VALUES : ALL_KEYS,
           FIRST_QUERY = IS_SCAN != 0 ? FIRST_KEY + ALL_KEYS : 0;
const uint FIRST_VALUE = IS_SCAN != 0 ? 0 : 2 * ALL_KEYS;

Address input_at(uint row, uint column) {
    return row_at(qkv, row, 4 * (2 * ALL_KEYS + ALL_VALUES)) + 4 * column;
}

// Lengths are in vectors of 16 bytes, and suit the banks of shared memory. There is a line for each
// key head and row: its unit key, and then its unit query, as halves.
const uint HEAD_VECTORS = HEAD_DIM / 8, VECTOR_LINE = 2 * HEAD_VECTORS + 1;

// There is another for each head and row: its row of E T, and then of A T, as halves. Its last
// vector has D(i, start), and then a scan's factors of u_i and of y_i, and that of v_i in y_i. The
// last is A's diagonal, in f32, since it may cancel against the skip connection.
const uint PAIR_LINE = 9;

// These are the products of the keys, and then of the queries, with 32 columns, in f32.
const uint PRODUCT_LINE = 9;
shared uvec4 chunk_vectors[CHUNK_ROWS * VECTOR_LINE], products[2 * CHUNK_ROWS * PRODUCT_LINE];

const uint TILES_ACROSS = 32 / MMA_N, PRODUCT_TILES = 2 * CHUNK_ROWS / MMA_M * TILES_ACROSS;

// Of the tiles of `products`, a subgroup has those that this loop gives.
#define OWN_TILES(tile) for (uint tile = gl_SubgroupID; tile < PRODUCT_TILES; tile += SUBGROUPS)

uint row_of_tile(uint tile) {
    return tile / TILES_ACROSS * MMA_M;
}

uint column_of_tile(uint tile) {
    return tile % TILES_ACROSS * MMA_N;
}

// `row` counts the keys, and then the queries.
Left vectors_from(uint row, uint step) {
    Left a;
    coopMatLoad(a, chunk_vectors,
                row % CHUNK_ROWS * VECTOR_LINE + row / CHUNK_ROWS * HEAD_VECTORS + step * MMA_K / 8,
                VECTOR_LINE, BY_ROW);
    return a;
}

void store_products(uint tile, Accumulators sum) {
    coopMatStore(sum, products, row_of_tile(tile) * PRODUCT_LINE + column_of_tile(tile) / 4,
                 PRODUCT_LINE, BY_ROW);
}

vec4 products_at(uint row, uint four) {
    return uintBitsToFloat(products[row * PRODUCT_LINE + four]);
}

// Two neighbouring threads each bring four values. The even one gets them all as halves.
uvec4 eight_halves(vec4 v) {
    uvec2 own = uvec2(two_halves(v.xy), two_halves(v.zw));
    return uvec4(own, subgroupShuffleXor(own, 1));
}
