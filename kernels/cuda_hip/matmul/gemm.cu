// gemm.cu: the tensor-core GEMM for prefill, with fused dequantization, a multi-stage pipeline and
// split-K. For a mixture of experts it is a grouped GEMM. It works on the input that pack.cu
// prepares. Packed weights and activations pass through STAGES buffers in shared memory, a unit at
// a time, and weights are dequantised in registers. blockIdx is (tokens, rows, range of K).
// Constants, besides projection.cuh's: a warp takes TILES tiles by GROUPS groups of 8 tokens, and
// WARPS_ACROSS warps take the same tiles; STAGES; FOOTPRINT_BYTES, the largest of the parts';
// SPLIT_K if several blocks each sum a range of K, and the last to finish adds their accumulators
// in a fixed order; F16_ACCUMULATE, to add up each 64 columns in f16 first.
#include "projection.cuh"

constexpr int BLOCK_TILES = WARPS / WARPS_ACROSS * TILES, BLOCK_GROUPS = WARPS_ACROSS * GROUPS;

struct Stage {
    u8 x[BLOCK_GROUPS][2048];
    u8 weights[BLOCK_TILES][FOOTPRINT_BYTES];
};
static_assert(STAGES * sizeof(Stage) <= SHARED_BYTES, "the host's size is wrong");
static_assert(GROUPS % STEP_GROUPS == 0, "the host's shape does not suit the instruction");

typedef float Accumulators[TILES][GROUPS][4];

// Blocks that run together share their weights, or with experts their tokens.
DEVICE int block_across() {
    return CHOICES ? (blockIdx.y * gridDim.x + blockIdx.x) / BLOCKS_0 : blockIdx.x;
}

DEVICE int block_down() {
    return CHOICES ? (blockIdx.y * gridDim.x + blockIdx.x) % BLOCKS_0 : blockIdx.y;
}

template <class F> DEVICE void fetch_weights(Stage &stage, const Part &part, int unit) {
    typedef Layout<F> L;
    UNROLL for (int first = 0; first < BLOCK_TILES; first += WARPS) {
        int i = first + warp_id(), tile = min(part.block * BLOCK_TILES + i, part.tiles() - 1);
        if (BLOCK_TILES % WARPS && i >= BLOCK_TILES) continue;
        const u8 *src = part.weights + (u64)tile * L::tile_bytes(UNITS) + L::footprint_at(unit);
        warp_copy<L::FOOTPRINT, false>(stage.weights[i], src);
    }
}

DEVICE void fetch_tokens(Stage &stage, const u8 *packed_x, int unit) {
    UNROLL for (int first = 0; first < BLOCK_GROUPS; first += WARPS) {
        int i = first + warp_id();
        if (BLOCK_GROUPS % WARPS && i >= BLOCK_GROUPS) continue;
        u64 group = block_across() * BLOCK_GROUPS + i;
        warp_copy<2048, false>(stage.x[i], packed_x + (group * UNITS + unit) * 2048);
    }
}

#if !AMD
// Multiplies two quarters of a unit, accumulating in f16.
template <class F>
DEVICE void multiply_in_halves(Accumulators &acc, F (&weights)[TILES], const u8 (*x)[2048],
                               int quarter) {
    u32 a[4][TILES][4];
    UNROLL for (int i = 0; i < 4 * TILES; i++) {
        weight_fragment(a[i / TILES][i % TILES], weights[i % TILES], 2 * quarter + i / TILES);
    }
    UNROLL for (int n = 0; n < GROUPS; n++) {
        u32 c[TILES][2] = {};
        UNROLL for (int j = 0; j < 2; j++) {
            uint4 b = token_steps(x + n, (quarter + j) * 32);
            UNROLL for (int i = 0; i < TILES; i++) mma_halves(c[i], a[2 * j][i], b.x, b.y);
            UNROLL for (int i = 0; i < TILES; i++) mma_halves(c[i], a[2 * j + 1][i], b.z, b.w);
        }
        UNROLL for (int i = 0; i < 2 * TILES; i++) {
            float2 pair = h2_unpack(c[i / 2][i % 2]);
            acc[i / 2][n][i % 2 * 2] += pair.x, acc[i / 2][n][i % 2 * 2 + 1] += pair.y;
        }
    }
}
#endif

// `meanwhile` runs once the first MMAs are under way, so that it delays none.
template <class F, bool HALVES, class Work>
DEVICE void multiply_unit(Accumulators &acc, const Stage &stage, int unit, Work meanwhile) {
    int first_tile = warp_id() / WARPS_ACROSS * TILES,
        first_group = warp_id() % WARPS_ACROSS * GROUPS;
    F weights[TILES];
    UNROLL for (int i = 0; i < TILES; i++) {
        weights[i] = Layout<F>::load(stage.weights[first_tile + i], unit);
    }
#if !AMD
    if constexpr (HALVES) {
        multiply_in_halves(acc, weights, stage.x + first_group, 0);
        meanwhile();
        multiply_in_halves(acc, weights, stage.x + first_group, 2);
    }
#endif
    UNROLL for (int quarter = 0; !HALVES && quarter < 4; quarter++) {
        u32 a[2][TILES][4];
        UNROLL for (int i = 0; i < 2 * TILES; i++) {
            weight_fragment(a[i / TILES][i % TILES], weights[i % TILES], 2 * quarter + i / TILES);
        }
        WeightSteps w[TILES];
        UNROLL for (int i = 0; i < TILES; i++) w[i] = weight_steps(a[0][i], a[1][i]);
        UNROLL for (int n = 0; n < GROUPS; n += STEP_GROUPS) {
            TokenSteps b = token_steps(stage.x + first_group + n, quarter * 32);
            UNROLL for (int i = 0; i < TILES; i++) mma_step(acc[i] + n, w[i], b, 0);
            UNROLL for (int i = 0; i < TILES; i++) mma_step(acc[i] + n, w[i], b, 1);
        }
        if (quarter == 0) meanwhile();
    }
}

template <class F, bool HALVES>
DEVICE void multiply_split(const Part &part, Accumulators &acc, const u8 *packed_x) {
    Stage *stages = (Stage *)shared_memory();
    int splits = SPLIT_K ? gridDim.z : 1;
    int first = UNITS * blockIdx.z / splits, end = UNITS * (blockIdx.z + 1) / splits;
    UNROLL for (int i = 0; i < STAGES - 1; i++) {
        if (first + i < end) fetch_weights<F>(stages[i], part, first + i);
    }
    await_previous();
    UNROLL for (int i = 0; i < STAGES - 1; i++) {
        if (first + i < end) fetch_tokens(stages[i], packed_x, first + i);
        copy_commit();
    }
    int current = 0, spare = STAGES - 1;
#pragma unroll 1
    for (int unit = first; unit < end; unit++) {
        copy_wait<STAGES - 2>();
        __syncthreads();
        multiply_unit<F, HALVES>(acc, stages[current], unit, [&] {
            if (unit + STAGES - 1 < end) {
                fetch_weights<F>(stages[spare], part, unit + STAGES - 1);
                fetch_tokens(stages[spare], packed_x, unit + STAGES - 1);
            }
            copy_commit();
        });
        spare = current;
        current = current + 1 == STAGES ? 0 : current + 1;
    }
}

// Returns the first of the lane's tokens. A lane has two of each group.
DEVICE int own_token() {
    return (block_across() * BLOCK_GROUPS + warp_id() % WARPS_ACROSS * GROUPS) * 8 +
           lane_id() % 4 * 2;
}

// Returns whether an accumulator overflowed in any thread of the block. Tokens past the last may
// hold anything.
DEVICE bool overflowed(const Accumulators &acc, int n_tokens) {
    float nothing = 0;
    UNROLL for (int n = 0; n < 2 * GROUPS; n++) {
        float total = 0;
        UNROLL for (int i = 0; i < 2 * TILES; i++) total += acc[i / 2][n / 2][i % 2 * 2 + n % 2];
        if (own_token() + n / 2 * 8 + n % 2 < n_tokens) nothing += total - total;
    }
    return block_reduce((int)(nothing != 0), Max());
}

template <class F>
DEVICE void multiply(const Part &part, Accumulators &acc, const u8 *packed_x, int n_tokens) {
    if constexpr (F16_ACCUMULATE) {
        multiply_split<F, true>(part, acc, packed_x);
        if (!overflowed(acc, n_tokens)) return;
        UNROLL for (int i = 0; i < TILES * GROUPS * 4; i++)
            acc[i / 4 / GROUPS][i / 4 % GROUPS][i % 4] = 0;
    }
    multiply_split<F, false>(part, acc, packed_x);
}

// Returns true in the block that ends up with the total of all the splits.
DEVICE bool reduce_splits(Accumulators &acc, float4 *partials, u32 *counters) {
    constexpr int EACH = TILES * GROUPS;
    int block = blockIdx.y * gridDim.x + blockIdx.x;
    float4 *mine = partials + (u64)block * gridDim.z * EACH * THREADS + thread_id();
    UNROLL for (int i = 0; i < EACH; i++) {
        float *c = acc[i / GROUPS][i % GROUPS];
        mine[(blockIdx.z * EACH + i) * THREADS] = make_float4(c[0], c[1], c[2], c[3]);
        c[0] = c[1] = c[2] = c[3] = 0;
    }
    if (!arrives_last(counters + block, gridDim.z)) return false;
#pragma unroll(EACH <= 8 ? 4 : 1)
    for (int split = 0; split < gridDim.z; split++) {
        UNROLL for (int i = 0; i < EACH; i++) {
            float *c = acc[i / GROUPS][i % GROUPS];
            float4 v = load_fresh(mine + (split * EACH + i) * THREADS);
            c[0] += v.x, c[1] += v.y, c[2] += v.z, c[3] += v.w;
        }
    }
    return true;
}

DEVICE void store_accumulators(const Part &part, Accumulators &acc, const float *factors,
                               const int *order, int n_tokens) {
    constexpr int BATCH = GROUPS < 4 ? 2 * GROUPS : 8; // tokens whose loads are issued together
    int first_row =
        (part.block * BLOCK_TILES + warp_id() / WARPS_ACROSS * TILES) * 16 + lane_id() / 4 * 2;
    int first_token = own_token();
    UNROLL for (int first = 0; first < 2 * GROUPS; first += BATCH) {
        float factor[BATCH];
        int choice[BATCH];
        float2 addend[BATCH][TILES];
        UNROLL for (int n = first; n < first + BATCH; n++) {
            int token = min(first_token + n / 2 * 8 + n % 2, n_tokens - 1);
            factor[n - first] = load_fresh(factors + token);
            if (CHOICES) choice[n - first] = load_fresh(order + token);
            UNROLL for (int i = 0; i < TILES; i++) {
                addend[n - first][i] =
                    part.addend(token, min(first_row + 16 * i, (part.rows - 1) & ~1));
            }
        }
        UNROLL for (int n = first; n < first + BATCH; n++) {
            UNROLL for (int i = 0; i < TILES; i++) {
                int token = first_token + n / 2 * 8 + n % 2, row = first_row + 16 * i;
                float2 product = make_float2(acc[i][n / 2][n % 2], acc[i][n / 2][2 + n % 2]);
                if (token < n_tokens && row < part.rows)
                    part.store(CHOICES ? choice[n - first] : token, row, product, factor[n - first],
                               addend[n - first][i]);
            }
        }
    }
}

KERNEL(1)
gemm(PARAMETERS(GEMM_ARGUMENTS MATMUL_EXTRAS)) {
    release_next();
    int block = block_down(), first_token = block_across() * BLOCK_GROUPS * 8, n_tokens = *n_rows;
    Part part = PART_OF(block);
    if (CHOICES) {
        await_previous();
        const int *entry = expert_table + 2 * block_across();
        n_tokens = first_token + load_fresh(entry + 1);
        if (n_tokens == first_token || !part.select(load_fresh(entry), first_expert, n_experts))
            return;
    }
    if (first_token >= n_tokens) return;
    Accumulators acc = {};
    WITH_FORMAT(multiply, part, acc, packed_x, n_tokens);
    UNROLL for (int i = 0; i < TILES * GROUPS; i++) settle(acc[i / GROUPS][i % GROUPS]);
    if (!SPLIT_K || reduce_splits(acc, partials, counters))
        store_accumulators(part, acc, factors, order, n_tokens);
}
