// precise.cu: the matmul of an MoE router, which is a precise MATMUL, all in f32, by a matrix of
// plain rows. A warp takes TOKENS rows for TOKENS tokens, or a whole block does if SPLIT is not 1.
// If BLOCK_TOKENS is not 0, a block takes twice that many rows for that many tokens, in a range of
// the columns (split-K). ROWS_1 may be 1, for a further row, which has a result of its own and no
// bias or scale. Other constants: BIAS, SCALED, COLUMNS, ROWS_0, NORM, NORM_WEIGHT.
#include "precise_tiles.cuh"

constexpr int ALL_ROWS = ROWS_0 + ROWS_1;

struct Matrix {
    const float *weights, *bias, *scale;
    float *result;
    const float *weights_1;
    float *result_1;

    DEVICE const float *row(int index) const {
        return ROWS_1 && index >= ROWS_0 ? weights_1
                                         : weights + (u64)min(index, ROWS_0 - 1) * COLUMNS;
    }
    DEVICE void store(int token, int row, float product) const {
        if (row < ROWS_0)
            result[(u64)token * ROWS_0 + row] =
                product * (SCALED ? *scale : 1) + (BIAS ? bias[row] : 0);
        else if (row < ALL_ROWS)
            result_1[token] = product;
    }
};

// The weights arrive while the previous kernel still runs.
DEVICE void multiply_held_rows(const Matrix &m, const int *n_rows, PARAMETERS(INPUT_ARGUMENTS)) {
    constexpr int FOURS = ceil_div(COLUMNS, 4 * THREADS);
    __shared__ float partials[WARPS][TOKENS][TOKENS + 1]; // a token's last is its sum of squares
    release_next();
    int first_row = blockIdx.x * TOKENS, first_token = blockIdx.y * TOKENS, n_tokens = *n_rows;
    if (first_token >= n_tokens) return;
    float4 w[TOKENS][FOURS];
    UNROLL for (int i = 0; i < FOURS; i++) {
        int column = 4 * (i * THREADS + thread_id());
        UNROLL for (int r = 0; r < TOKENS; r++) {
            w[r][i] = load_four<COLUMNS>(m.row(first_row + r), column);
            if (NORM_WEIGHT) w[r][i] = w[r][i] * load_four<COLUMNS, false>(norm_weight, column);
        }
    }
    await_previous();
    float sums[TOKENS][TOKENS + 1] = {};
    UNROLL for (int t = 0; t < TOKENS; t++) {
        const float *input = x + (u64)min(first_token + t, n_tokens - 1) * COLUMNS;
        UNROLL for (int i = 0; i < FOURS; i++) {
            float4 v = load_four<COLUMNS>(input, 4 * (i * THREADS + thread_id()));
            UNROLL for (int r = 0; r < TOKENS; r++) sums[t][r] = dot(v, w[r][i], sums[t][r]);
            sums[t][TOKENS] = dot(v, v, sums[t][TOKENS]);
        }
    }
    UNROLL for (int t = 0; t < TOKENS; t++) {
        UNROLL for (int r = 0; r < TOKENS + NORM; r++) {
            float sum = warp_reduce(sums[t][r], Sum());
            if (lane_id() == 0) partials[warp_id()][t][r] = sum;
        }
    }
    __syncthreads();
    int t = thread_id() / TOKENS, r = thread_id() % TOKENS;
    if (t >= TOKENS || first_token + t >= n_tokens) return;
    float sum = 0, squares = 0;
    UNROLL for (int i = 0; i < WARPS; i++) {
        sum += partials[i][t][r];
        if (NORM) squares += partials[i][t][TOKENS];
    }
    m.store(first_token + t, first_row + r,
            NORM ? sum * inverse_rms(squares, COLUMNS, epsilon) : sum);
}

DEVICE void multiply_tile(const Matrix &m, const int *n_rows, PARAMETERS(INPUT_ARGUMENTS)) {
    begin_kernel();
    int first_row = (blockIdx.x * WARPS + warp_id()) * TOKENS, first_token = blockIdx.y * TOKENS,
        n_tokens = *n_rows;
    if (first_row >= ALL_ROWS || first_token >= n_tokens) return;
    float sums[TOKENS][TOKENS] = {}, squares[TOKENS] = {};
    _Pragma("unroll(TOKENS == 1 ? 8 : 2)") for (int first = 0; first < COLUMNS; first += 128) {
        int column = first + 4 * lane_id();
        float4 w[TOKENS];
        UNROLL for (int r = 0; r < TOKENS; r++) {
            w[r] = load_four<COLUMNS, false>(m.row(first_row + r), column);
            if (NORM_WEIGHT) w[r] = w[r] * load_four<COLUMNS, false>(norm_weight, column);
        }
        UNROLL for (int t = 0; t < TOKENS; t++) {
            float4 v =
                load_four<COLUMNS>(x + (u64)min(first_token + t, n_tokens - 1) * COLUMNS, column);
            squares[t] = dot(v, v, squares[t]);
            UNROLL for (int r = 0; r < TOKENS; r++) sums[t][r] = dot(v, w[r], sums[t][r]);
        }
    }
    UNROLL for (int t = 0; t < TOKENS; t++) {
        float factor = NORM ? inverse_rms(warp_reduce(squares[t], Sum()), COLUMNS, epsilon) : 1;
        UNROLL for (int r = 0; r < TOKENS; r++) {
            float sum = warp_reduce(sums[t][r], Sum());
            if (lane_id() == 0 && first_token + t < n_tokens)
                m.store(first_token + t, first_row + r, sum * factor);
        }
    }
}

// Adds up the ranges of the columns in a fixed order. Returns true in the block that has the total.
template <int COUNT>
DEVICE bool join_splits(float4 (&sums)[COUNT], float4 *partials, u32 *counters) {
    int tile = blockIdx.y * gridDim.x + blockIdx.x;
    float4 *mine = partials + (u64)tile * gridDim.z * COUNT * THREADS + thread_id();
    UNROLL for (int i = 0; i < COUNT; i++) {
        mine[(blockIdx.z * COUNT + i) * THREADS] = sums[i];
        sums[i] = make_float4(0, 0, 0, 0);
    }
    if (!arrives_last(counters + tile, gridDim.z)) return false;
    _Pragma("unroll 1") for (int split = 0; split < gridDim.z; split++) {
        UNROLL for (int i = 0; i < COUNT; i++) sums[i] =
            sums[i] + load_fresh(mine + (split * COUNT + i) * THREADS);
    }
    return true;
}

// The block passes 32 columns at a time through shared memory, while it loads the next 32. Eight
// threads load a line, which is a token or a row. Whoever loads a
// token's columns also takes their squares, and their products with the further row.
DEVICE void multiply_block(const Matrix &m, const int *n_rows, PARAMETERS(INPUT_ARGUMENTS),
                           float4 *partials, u32 *counters) {
    constexpr int TOKEN_LOADS = 4, LOADS = 12, STEPS = ceil_div(COLUMNS, 32);
    constexpr int SQUARES = 64, FURTHER = SQUARES + TOKEN_LOADS; // among the sums
    static_assert(!BLOCK_TOKENS || (BLOCK_TOKENS == 64 && THREADS == 128), "the shape is fixed");
    __shared__ Lines lines;
    typedef Tile<::TF32 != 0> Own;
    begin_kernel();
    int first_row = blockIdx.x * 128, first_token = blockIdx.y * 64, n_tokens = *n_rows;
    if (first_token >= n_tokens) return;
    int line = thread_id() / 8, four = thread_id() % 8;
    float4 ahead[LOADS], weight, further;
    auto load = [&](int step) {
        int column = 32 * step + 4 * four;
        UNROLL for (int i = 0; i < LOADS; i++) {
            u32 token = min(first_token + 16 * i + line, n_tokens - 1);
            u32 row = min(first_row + 16 * (i - TOKEN_LOADS) + line, ROWS_0 - 1);
            ahead[i] = load_four<COLUMNS>(i < TOKEN_LOADS ? x + (u64)token * COLUMNS
                                                          : m.weights + (u64)row * COLUMNS,
                                          column);
        }
        if (NORM_WEIGHT) weight = load_four<COLUMNS, false>(norm_weight, column);
        if (ROWS_1) further = load_four<COLUMNS, false>(m.weights_1, column);
    };
    float4 sums[18] = {};
    int step = STEPS * blockIdx.z / gridDim.z, end = STEPS * (blockIdx.z + 1) / gridDim.z;
    load(step);
    _Pragma("unroll 1") for (; step < end; step++) {
        UNROLL for (int i = 0; i < TOKEN_LOADS; i++) {
            if (NORM) element(sums, SQUARES + i) += dot(ahead[i], ahead[i]);
            if (NORM_WEIGHT) ahead[i] = ahead[i] * weight;
            if (ROWS_1) element(sums, FURTHER + i) += dot(ahead[i], further);
        }
        UNROLL for (int i = 0; i < LOADS; i++) lines[16 * i + line][four] = ahead[i];
        __syncthreads();
        if (step + 1 < end) load(step + 1);
        Own::multiply(sums, lines);
        __syncthreads();
    }
    if (gridDim.z > 1 && !join_splits(sums, partials, counters)) return;
    UNROLL for (int i = 0; i < TOKEN_LOADS; i++) {
        float factor = NORM ? inverse_rms(warp_reduce<1, 8>(element(sums, SQUARES + i), Sum()),
                                          COLUMNS, epsilon)
                            : 1;
        float product = ROWS_1 ? warp_reduce<1, 8>(element(sums, FURTHER + i), Sum()) : 0;
        int own = 16 * i + line;
        if (four != 0) continue;
        lines[own][0].x = factor;
        if (ROWS_1 && blockIdx.x == 0 && first_token + own < n_tokens)
            m.store(first_token + own, ROWS_0, product * factor);
    }
    __syncthreads();
    UNROLL for (int i = 0; i < 64; i++) {
        int own = Own::token(i), row = first_row + Own::row(i);
        if (first_token + own < n_tokens && row < ROWS_0)
            m.store(first_token + own, row, element(sums, i) * lines[own][0].x);
    }
}

KERNEL(1) precise(PARAMETERS(PRECISE_ARGUMENTS)) {
    Matrix m = {weights, bias, scale, result, weights_1, result_1};
    if constexpr (BLOCK_TOKENS != 0)
        multiply_block(m, n_rows, x, norm_weight, epsilon, partials, counters);
    else if constexpr (SPLIT != 1)
        multiply_held_rows(m, n_rows, x, norm_weight, epsilon);
    else
        multiply_tile(m, n_rows, x, norm_weight, epsilon);
}
