// precise.cu: the matmul of an MoE router, which is a precise MATMUL, all in f32, by a matrix of
// plain rows. A warp takes TOKENS rows for TOKENS tokens, or a whole block does if SPLIT is not 1.
// If BLOCK_TOKENS is not 0, a block takes twice that many rows for that many tokens. Else ROWS_1
// may be 1, for a row that has a result of its own, and no bias or scale. Other constants: BIAS,
// SCALED, COLUMNS, ROWS_0, NORM, NORM_WEIGHT.
#include "common.cuh"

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

// The block passes 32 columns at a time through shared memory, while it loads the next 32. Eight
// threads load a line, which is a token or a row, and a thread makes 4 x 4 results.
DEVICE void multiply_block(const Matrix &m, const int *n_rows, PARAMETERS(INPUT_ARGUMENTS)) {
    constexpr int TOKEN_LOADS = 2, LOADS = 6;
    static_assert(!BLOCK_TOKENS || (BLOCK_TOKENS == 32 && THREADS == 128), "the shape is fixed");
    __shared__ float4 lines[16 * LOADS][9]; // the ninth spreads them over the banks
    begin_kernel();
    int first_row = blockIdx.x * 64, first_token = blockIdx.y * 32, n_tokens = *n_rows;
    if (first_token >= n_tokens) return;
    int line = thread_id() / 8, four = thread_id() % 8;
    int across = thread_id() % 16, down = thread_id() / 16;
    float4 ahead[LOADS], weight;
    auto load = [&](int column) {
        UNROLL for (int i = 0; i < LOADS; i++) {
            u64 token = min(first_token + 16 * i + line, n_tokens - 1);
            int row = first_row + 16 * (i - TOKEN_LOADS) + line;
            ahead[i] =
                load_four<COLUMNS>(i < TOKEN_LOADS ? x + token * COLUMNS : m.row(row), column);
        }
        if (NORM_WEIGHT) weight = load_four<COLUMNS, false>(norm_weight, column);
    };
    float sums[4][4] = {}, squares[TOKEN_LOADS] = {};
    load(4 * four);
    for (int first = 0; first < COLUMNS; first += 32) {
        UNROLL for (int i = 0; i < LOADS; i++) {
            if (i < TOKEN_LOADS) squares[i] = dot(ahead[i], ahead[i], squares[i]);
            lines[16 * i + line][four] =
                NORM_WEIGHT && i < TOKEN_LOADS ? ahead[i] * weight : ahead[i];
        }
        __syncthreads();
        load(first + 32 + 4 * four);
        UNROLL for (int k = 0; k < 8; k++) {
            float4 v[4], w[4];
            UNROLL for (int i = 0; i < 4; i++) {
                v[i] = lines[8 * i + down][k], w[i] = lines[32 + 16 * i + across][k];
            }
            UNROLL for (int i = 0; i < 16; i++) {
                sums[i / 4][i % 4] = dot(v[i / 4], w[i % 4], sums[i / 4][i % 4]);
            }
        }
        __syncthreads();
    }
    UNROLL for (int i = 0; NORM && i < TOKEN_LOADS; i++) {
        float sum = warp_reduce<1, 8>(squares[i], Sum());
        if (four == 0) lines[16 * i + line][0].x = inverse_rms(sum, COLUMNS, epsilon);
    }
    __syncthreads();
    UNROLL for (int i = 0; i < 16; i++) {
        int own = i / 4 * 8 + down, row = first_row + i % 4 * 16 + across;
        float sum = sums[i / 4][i % 4] * (NORM ? lines[own][0].x : 1);
        if (first_token + own < n_tokens) m.store(first_token + own, row, sum);
    }
}

KERNEL(1) precise(PARAMETERS(PRECISE_ARGUMENTS)) {
    Matrix m = {weights, bias, scale, result, weights_1, result_1};
    if constexpr (BLOCK_TOKENS != 0)
        multiply_block(m, n_rows, x, norm_weight, epsilon);
    else if constexpr (SPLIT != 1)
        multiply_held_rows(m, n_rows, x, norm_weight, epsilon);
    else
        multiply_tile(m, n_rows, x, norm_weight, epsilon);
}
