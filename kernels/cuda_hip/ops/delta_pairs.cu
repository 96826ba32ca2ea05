// delta_pairs.cu: the first stage of the chunked delta rule on tensor cores, as in delta.cuh. It
// normalizes keys and queries, and inverts each chunk's triangle (the UT transform). blockIdx is
// (chunk of the long spans, key head). THREADS is 128.
#include "delta.cuh"

constexpr int GROUP = HEADS / KEY_HEADS;
// A stronger decay leaves nothing either, and would cost the differences of the sums their
// precision.
constexpr float STRONGEST_DECAY = -48;

struct alignas(16) Shared {
    VectorLine vectors[CHUNK_ROWS];
    float products[2][CHUNK_ROWS][CHUNK_ROWS + 4]; // of row i's key, or query, with key j
    float2 gates[WARPS][CHUNK_ROWS];               // the sum of the decays' logarithms, and beta
    float lengths[2][CHUNK_ROWS], diagonal[CHUNK_ROWS];
};

// Returns the chunk's rows, of which there are none if the spans have fewer chunks.
DEVICE Span find_chunk(int index, const Span *spans, int n_spans) {
    for (int i = 0; i < n_spans; i++) {
        if (spans[i].rows <= LONGEST_SHORT_SPAN) continue;
        int left = spans[i].rows - index * CHUNK_ROWS;
        if (left > 0) return {spans[i].first_row + index * CHUNK_ROWS, min(left, CHUNK_ROWS)};
        index -= ceil_div(spans[i].rows, CHUNK_ROWS);
    }
    return {};
}

// Eight threads take a vector. The last row stands in for those that the chunk lacks.
DEVICE void normalize(Shared &s, Span chunk, const float *qkv) {
    constexpr int EACH = ceil_div(HEAD_DIM, 32), PASSES = 2 * CHUNK_ROWS * 8 / THREADS;
    int first = thread_id() % 8 * 4;
    auto row_of = [](int pass) { return pass / 2 * (THREADS / 8) + (int)thread_id() / 8; };
    float4 x[PASSES][EACH];
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
        const float *vector = qkv +
                              (u64)(chunk.first_row + min(row_of(pass), chunk.rows - 1)) * WIDTH +
                              (pass % 2 ? FIRST_QUERY : FIRST_KEY) + blockIdx.y * HEAD_DIM;
        UNROLL for (int i = 0; i < EACH; i++) x[pass][i] =
            load_four<HEAD_DIM>(vector, first + 32 * i);
    }
    UNROLL for (int pass = 0; IS_SCAN && pass < PASSES; pass += 2) {
        float product = 0;
        UNROLL for (int i = 0; i < EACH; i++) product = dot(x[pass][i], x[pass + 1][i], product);
        product = warp_reduce<1, 8>(product, Sum());
        if (first == 0) s.diagonal[row_of(pass)] = product;
    }
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
        float squares = 0;
        UNROLL for (int i = 0; i < EACH; i++) squares = dot(x[pass][i], x[pass][i], squares);
        float scale = inverse_length(warp_reduce<1, 8>(squares, Sum()));
        if (IS_SCAN && first == 0) s.lengths[pass % 2][row_of(pass)] = 1 / scale;
        UNROLL for (int i = 0; i < EACH; i++) {
            float4 v = x[pass][i] * scale;
            if (first + 32 * i < HEAD_DIM)
                *(uint2 *)&s.vectors[row_of(pass)][pass % 2 * HEAD_DIM + first + 32 * i] =
                    make_uint2(h2_pack(v.x, v.y), h2_pack(v.z, v.w));
        }
    }
}

// A warp takes 16 keys or queries.
DEVICE void multiply_pairs(Shared &s) {
    int which = warp_id() / 2, first = warp_id() % 2 * 16;
    float c[CHUNK_ROWS / 8][4] = {};
    UNROLL for (int column = 0; column < HEAD_DIM; column += 16) {
        Operand a = load_left(s.vectors + first, which * HEAD_DIM + column);
        UNROLL for (int n = 0; n < CHUNK_ROWS / 8; n += 2)
            mma_wide(c[n], c[n + 1], a, load_right(s.vectors + 8 * n, column));
    }
    UNROLL for (int i = 0; i < CHUNK_ROWS / 4; i++) {
        *(float2 *)&s
             .products[which][first + i % 2 * 8 + lane_id() / 4][i / 2 * 8 + lane_id() % 4 * 2] =
            make_float2(c[i / 2][i % 2 * 2], c[i / 2][i % 2 * 2 + 1]);
    }
}

// A lane makes a column, by forward substitution. The decays factor out of the inverse.
DEVICE void write_lines(Shared &s, float2 own, int count, PairLine *lines) {
    float2(&gates)[CHUNK_ROWS] = s.gates[warp_id()];
    int j = lane_id();
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        float earlier = shuffle_up(own.x, distance);
        if (j >= distance) own.x += earlier;
    }
    warp_sync();
    gates[j] = own;
    warp_sync();
    float total = gates[CHUNK_ROWS - 1].x, column[CHUNK_ROWS];
    if (j < count)
        decays_in(lines[j]) = {fast_exp2(own.x), fast_exp2(total - own.x), fast_exp2(total)};
    if (IS_SCAN && j < count)
        gains_in(lines[j]) = {own.y * s.lengths[0][j], s.lengths[1][j], own.y * s.diagonal[j]};
    UNROLL for (int i = 0; i < CHUNK_ROWS; i++) {
        float sums[2] = {i == j ? 1.0f : 0.0f, 0};
        UNROLL for (int l = 0; l < i; l++) sums[l % 2] -= s.products[0][i][l] * column[l];
        column[i] = gates[i].y * (sums[0] + sums[1]);
        float decay = fast_exp2(gates[i].x - own.x);
        u32 both = j + IS_SCAN <= i
                       ? h2_pack(IS_SCAN ? 0 : decay * column[i], decay * s.products[1][i][j])
                       : 0;
        if (i < count && !IS_SCAN) lines[i][j] = both;
        if (i < count) lines[i][CHUNK_ROWS + j] = both >> 16;
    }
}

KERNEL(1)
delta_pairs(PARAMETERS(DELTA_PAIRS_ARGUMENTS)) {
    begin_kernel();
    __shared__ Shared s;
    Span chunk = find_chunk(blockIdx.x, spans, *n_spans);
    if (chunk.rows == 0) return;
    u64 rows = *n_rows;
    normalize(s, chunk, qkv);
    __syncthreads();
    multiply_pairs(s);
    uint4 *kept = (uint4 *)((VectorLine *)vectors + blockIdx.y * rows + chunk.first_row);
    for (int i = thread_id(); i < chunk.rows * (int)sizeof(VectorLine) / 16; i += THREADS)
        kept[i] = ((const uint4 *)s.vectors)[i];
    __syncthreads();
    for (int i = warp_id(); i < GROUP; i += WARPS) {
        int head = GROUPED_HEADS ? blockIdx.y * GROUP + i : i * KEY_HEADS + blockIdx.y;
        float2 own = make_float2(0, 0);
        if (lane_id() < chunk.rows) {
            int at = (chunk.first_row + lane_id()) * HEADS + head;
            own =
                gates_of(rates[head], load_fresh(alpha + at), IS_SCAN ? 0 : load_fresh(beta + at));
            if (own.x < STRONGEST_DECAY) own.x = STRONGEST_DECAY;
        }
        write_lines(s, own, chunk.rows, (PairLine *)pairs + head * rows + chunk.first_row);
    }
}
