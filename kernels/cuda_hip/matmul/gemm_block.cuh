// gemm_block.cuh: what every GEMM kernel does around its main loop: finding its block's tokens and
// rows, split-K and the epilogue. blockIdx is (tokens, rows, range of K).
// Constants, besides projection.cuh's: SPLIT_K if several blocks may each sum a range of K, and the
// last to finish adds their accumulators in a fixed order.
#pragma once
#include "projection.cuh"

// Blocks that run together share their weights, or with experts their tokens.
DEVICE int block_across() {
    return CHOICES ? (blockIdx.y * gridDim.x + blockIdx.x) / BLOCKS_0 : blockIdx.x;
}

DEVICE int block_down() {
    return CHOICES ? (blockIdx.y * gridDim.x + blockIdx.x) % BLOCKS_0 : blockIdx.y;
}

// Returns the first unit of a range of K.
DEVICE int first_unit_of(int split) {
    return SPLIT_K ? UNITS * (blockIdx.z + split) / gridDim.z : UNITS * split;
}

// Returns true in the block that ends up with the total of all the splits.
template <int DOWN, int ACROSS>
DEVICE bool reduce_splits(float (&acc)[DOWN][ACROSS][4], float4 *partials, u32 *counters) {
    constexpr int EACH = DOWN * ACROSS;
    int block = blockIdx.y * gridDim.x + blockIdx.x;
    float4 *mine = partials + (u64)block * gridDim.z * EACH * MMA_THREADS + thread_id();
    UNROLL for (int i = 0; i < EACH; i++) {
        float *c = acc[i / ACROSS][i % ACROSS];
        mine[(blockIdx.z * EACH + i) * MMA_THREADS] = make_float4(c[0], c[1], c[2], c[3]);
        c[0] = c[1] = c[2] = c[3] = 0;
    }
    if (!arrives_last(counters + block, gridDim.z)) return false;
#pragma unroll(EACH <= 8 ? 4 : 1)
    for (int split = 0; split < gridDim.z; split++) {
        UNROLL for (int i = 0; i < EACH; i++) {
            float *c = acc[i / ACROSS][i % ACROSS];
            float4 v = load_fresh(mine + (split * EACH + i) * MMA_THREADS);
            c[0] += v.x, c[1] += v.y, c[2] += v.z, c[3] += v.w;
        }
    }
    return true;
}

// This is what the epilogue loads for one token, and for a pair of rows in each of DOWN tiles.
template <int DOWN, bool WHOLE = false> struct Finish {
    int token, first_row, choice;
    float factor;
    float2 addend[DOWN];

    DEVICE void load(const Part &part, const float *factors, const int *order, int n_tokens) {
        int present = WHOLE ? token : min(token, n_tokens - 1);
        factor = load_fresh(factors + present);
        choice = CHOICES ? load_fresh(order + present) : token;
        UNROLL for (int i = 0; i < DOWN; i++) {
            int row = first_row + 16 * i;
            addend[i] = part.addend(present, WHOLE ? row : min(row, (part.rows - 1) & ~1));
        }
    }

    // `which` of the lane's two tokens in those accumulators is this one.
    DEVICE void store(const Part &part, int tile, const float (&c)[4], int which,
                      int n_tokens) const {
        int row = first_row + 16 * tile;
        if (WHOLE || (token < n_tokens && row < part.rows))
            part.store(choice, row, make_float2(c[which], c[2 + which]), factor, addend[tile]);
    }
};

// Returns the lane's token n, among a warp's. A lane has two of each group.
DEVICE int own_token(int warp_token, int n) {
    return warp_token + lane_id() % 4 * 2 + n / 2 * 8 + n % 2;
}

// This is a warp's epilogue. The loads of BATCH tokens are issued together. A WHOLE block has no
// token or row past the last.
template <int BATCH, bool WHOLE = false, int DOWN, int ACROSS>
DEVICE void store_accumulators(const Part &part, float (&acc)[DOWN][ACROSS][4], int warp_token,
                               int warp_tile, const float *factors, const int *order,
                               int n_tokens) {
    UNROLL for (int first = 0; first < 2 * ACROSS; first += BATCH) {
        Finish<DOWN, WHOLE> finish[BATCH];
        UNROLL for (int n = first; n < first + BATCH; n++) {
            finish[n - first] = {own_token(warp_token, n), warp_tile * 16 + lane_id() / 4 * 2};
            finish[n - first].load(part, factors, order, n_tokens);
        }
        UNROLL for (int n = first; n < first + BATCH; n++) {
            UNROLL for (int i = 0; i < DOWN; i++) {
                finish[n - first].store(part, i, acc[i][n / 2], n % 2, n_tokens);
            }
        }
    }
}
