// precise.cu: the matmul of an MoE router, which is a precise MATMUL, all in f32, by a matrix of
// plain rows. A warp takes TOKENS rows for TOKENS tokens. If SPLIT is not 1 a block takes one for
// one, and if BLOCK_TOKENS is not 0 it takes twice that many rows for that many. Other constants:
// BIAS, SCALED, COLUMNS, ROWS_0, NORM, NORM_WEIGHT.
#include "common.cuh"

// The weights arrive while the previous kernel still runs.
DEVICE void multiply_one_row(PARAMETERS(PRECISE_ARGUMENTS)) {
    constexpr int FOURS = ceil_div(COLUMNS, 4 * THREADS);
    release_next();
    int row = blockIdx.x, token = blockIdx.y;
    if (token >= *n_rows) return;
    float4 w[FOURS];
    UNROLL for (int i = 0; i < FOURS; i++) {
        int column = 4 * (i * THREADS + thread_id());
        w[i] = load_four<COLUMNS>(weights + (u64)row * COLUMNS, column);
        if (NORM_WEIGHT) w[i] = w[i] * load_four<COLUMNS>(norm_weight, column);
    }
    await_previous();
    float sum = 0, squares = 0;
    UNROLL for (int i = 0; i < FOURS; i++) {
        float4 v = load_four<COLUMNS>(x + (u64)token * COLUMNS, 4 * (i * THREADS + thread_id()));
        sum = dot(v, w[i], sum), squares = dot(v, v, squares);
    }
    sum = block_reduce(sum, Sum()) * (SCALED ? *scale : 1);
    if (NORM) sum *= inverse_rms(block_reduce(squares, Sum()), COLUMNS, epsilon);
    if (thread_id() == 0) result[(u64)token * ROWS_0 + row] = sum + (BIAS ? bias[row] : 0);
}

DEVICE void multiply_tile(PARAMETERS(PRECISE_ARGUMENTS)) {
    begin_kernel();
    int first_row = (blockIdx.x * WARPS + warp_id()) * TOKENS, first_token = blockIdx.y * TOKENS,
        n_tokens = *n_rows;
    if (first_row >= ROWS_0 || first_token >= n_tokens) return;
    float sums[TOKENS][TOKENS] = {}, squares[TOKENS] = {};
    _Pragma("unroll(TOKENS == 1 ? 8 : 2)") for (int first = 0; first < COLUMNS; first += 128) {
        int column = first + 4 * lane_id();
        float4 w[TOKENS];
        UNROLL for (int r = 0; r < TOKENS; r++) {
            w[r] = load_four<COLUMNS, false>(
                weights + (u64)min(first_row + r, ROWS_0 - 1) * COLUMNS, column);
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
            float sum = warp_reduce(sums[t][r], Sum()) * (SCALED ? *scale : 1);
            int token = first_token + t, row = first_row + r;
            if (lane_id() == 0 && token < n_tokens && row < ROWS_0)
                result[(u64)token * ROWS_0 + row] = sum * factor + (BIAS ? bias[row] : 0);
        }
    }
}

// The block passes 32 columns at a time through shared memory, while it loads the next 32. Eight
// threads load a line, which is a token or a row, and a thread makes 4 x 4 results.
DEVICE void multiply_block(PARAMETERS(PRECISE_ARGUMENTS)) {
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
            u64 row = min(first_row + 16 * (i - TOKEN_LOADS) + line, ROWS_0 - 1);
            ahead[i] = load_four<COLUMNS>(
                i < TOKEN_LOADS ? x + token * COLUMNS : weights + row * COLUMNS, column);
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
        float sum = sums[i / 4][i % 4] * (SCALED ? *scale : 1) * (NORM ? lines[own][0].x : 1);
        if (first_token + own < n_tokens && row < ROWS_0)
            result[(u64)(first_token + own) * ROWS_0 + row] = sum + (BIAS ? bias[row] : 0);
    }
}

KERNEL(1) precise(PARAMETERS(PRECISE_ARGUMENTS)) {
    if constexpr (BLOCK_TOKENS != 0)
        multiply_block(n_rows, x, norm_weight, epsilon, weights, bias, scale, result);
    else if (SPLIT != 1)
        multiply_one_row(n_rows, x, norm_weight, epsilon, weights, bias, scale, result);
    else
        multiply_tile(n_rows, x, norm_weight, epsilon, weights, bias, scale, result);
}
