// gemm.cu: the tensor-core GEMM for prefill, with fused dequantization, a multi-stage pipeline and
// split-K. For a mixture of experts it is a grouped GEMM. It works on the input that pack.cu
// prepares. Packed weights and activations pass through STAGES buffers in shared memory, a unit at
// a time.
// Constants, besides gemm_block.cuh's: a warp takes TILES tiles by GROUPS groups of 8 tokens, and
// WARPS_ACROSS warps take the same tiles; STAGES; FOOTPRINT_BYTES, the largest of the parts'; INT8
// if the input is quantized; else F16_ACCUMULATE, to add up each 64 columns in f16 first.
#if AMD
#include "gemm_f16.cuh"
#else
#include "gemm_int8.cuh"
#endif

constexpr int BLOCK_TILES = WARPS / WARPS_ACROSS * TILES, BLOCK_GROUPS = WARPS_ACROSS * GROUPS;
constexpr int GROUP_BYTES = INT8 ? sizeof(QuantizedGroup) : 2048;

struct Stage {
    u8 x[BLOCK_GROUPS][GROUP_BYTES];
    Footprint weights[BLOCK_TILES];
};
static_assert(STAGES * sizeof(Stage) <= SHARED_BYTES, "the host's size is wrong");
static_assert(GROUPS % STEP_GROUPS == 0, "the host's shape does not suit the instruction");

template <class F> DEVICE void fetch_weights(Stage &stage, const Part &part, int unit) {
    typedef Layout<F> L;
    UNROLL for (int first = 0; first < BLOCK_TILES; first += WARPS) {
        int i = first + uniform(warp_id()),
            tile = min(part.block * BLOCK_TILES + i, part.tiles() - 1);
        if (BLOCK_TILES % WARPS && i >= BLOCK_TILES) continue;
        const u8 *src = part.weights + (u64)tile * L::tile_bytes(UNITS) + L::footprint_at(unit);
        warp_copy<L::FOOTPRINT, false>(shared_address(stage.weights[i] + 16 * lane_id()), src);
    }
}

DEVICE void fetch_tokens(Stage &stage, const u8 *packed_x, int unit) {
    UNROLL for (int first = 0; first < BLOCK_GROUPS; first += WARPS) {
        int i = first + uniform(warp_id());
        if (BLOCK_GROUPS % WARPS && i >= BLOCK_GROUPS) continue;
        u64 group = block_across() * BLOCK_GROUPS + i;
        warp_copy<GROUP_BYTES, false>(shared_address(stage.x[i] + 16 * lane_id()),
                                      packed_x + (group * UNITS + unit) * GROUP_BYTES);
    }
}

template <class F, class Product>
DEVICE void multiply_split(const Part &part, Accumulators &acc, const u8 *packed_x) {
    Stage *stages = (Stage *)shared_memory();
    int first = first_unit_of(0), end = first_unit_of(1);
    UNROLL for (int i = 0; i < STAGES - 1; i++) {
        if (first + i < end) fetch_weights<F>(stages[i], part, first + i);
    }
    await_previous();
    UNROLL for (int i = 0; i < STAGES - 1; i++) {
        if (first + i < end) fetch_tokens(stages[i], packed_x, first + i);
        copy_commit();
    }
    int first_tile = warp_id() / WARPS_ACROSS * TILES,
        first_group = warp_id() % WARPS_ACROSS * GROUPS;
    int current = 0, spare = STAGES - 1;
#pragma unroll 1
    for (int unit = first; unit < end; unit++) {
        copy_wait<STAGES - 2>();
        __syncthreads();
        const Stage &stage = stages[current];
        Product::multiply(acc, stage.weights + first_tile, stage.x[first_group], unit, [&] {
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

DEVICE int warp_token() {
    return (block_across() * BLOCK_GROUPS + warp_id() % WARPS_ACROSS * GROUPS) * 8;
}

// Returns whether an accumulator overflowed in any thread of the block. Tokens past the last may
// hold anything.
DEVICE bool overflowed(const Accumulators &acc, int n_tokens) {
    float nothing = 0;
    UNROLL for (int n = 0; n < 2 * GROUPS; n++) {
        float total = 0;
        UNROLL for (int i = 0; i < 2 * TILES; i++) total += acc[i / 2][n / 2][i % 2 * 2 + n % 2];
        if (own_token(warp_token(), n) < n_tokens) nothing += total - total;
    }
    return block_reduce((int)(nothing != 0), Max());
}

template <class F>
DEVICE void multiply(const Part &part, Accumulators &acc, const u8 *packed_x, int n_tokens) {
    if constexpr (F16_ACCUMULATE) {
        multiply_split<F, F16Product<F, true>>(part, acc, packed_x);
        if (!overflowed(acc, n_tokens)) return;
        UNROLL for (int i = 0; i < TILES * GROUPS * 4; i++)
            acc[i / 4 / GROUPS][i / 4 % GROUPS][i % 4] = 0;
    }
#if !AMD
    if constexpr (INT8) return multiply_split<F, Int8Product<F>>(part, acc, packed_x);
#endif
    if constexpr (!INT8) multiply_split<F, F16Product<F, false>>(part, acc, packed_x);
}

KERNEL(1)
gemm(PARAMETERS(GEMM_ARGUMENTS MATMUL_EXTRAS)) {
    // The loads of this many tokens are issued together.
    constexpr int BATCH = GROUPS < 4        ? 2 * GROUPS
                          : GROUPS % 4 == 0 ? 8
                          : GROUPS > 8      ? GROUPS / 2
                                            : GROUPS;
    release_next();
    int block = block_down(), first_token = block_across() * BLOCK_GROUPS * 8, n_tokens = *n_rows;
    Part part = PART_OF(block);
    if (CHOICES) {
        await_previous();
        const int *entry = expert_table + 2 * block_across();
        n_tokens = first_token + load_fresh(entry + 1);
        if (n_tokens == first_token ||
            !part.select(load_fresh(entry), expert_slots, first_expert, n_experts))
            return;
    }
    if (first_token >= n_tokens) return;
    Accumulators acc = {};
    WITH_FORMAT(multiply, part, acc, packed_x, n_tokens);
    part.load_scales();
    UNROLL for (int i = 0; i < TILES * GROUPS; i++) settle(acc[i / GROUPS][i % GROUPS]);
    if (!SPLIT_K || gridDim.z == 1 || reduce_splits(acc, partials, counters))
        store_accumulators<BATCH>(part, acc, warp_token(),
                                  part.block * BLOCK_TILES + warp_id() / WARPS_ACROSS * TILES,
                                  factors, order, n_tokens);
}
