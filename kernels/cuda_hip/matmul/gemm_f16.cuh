// gemm_f16.cuh: how a warp of gemm.cu multiplies a unit in f16. It dequantises its weights in
// registers. With HALVES it adds up each 64 columns in f16 first, which GeForce cards do twice as
// fast.
#pragma once
#include "gemm_block.cuh"

typedef float Accumulators[TILES][GROUPS][4];
typedef u8 Footprint[FOOTPRINT_BYTES];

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

// Without HALVES, it may take only the first USED groups.
template <class F, bool HALVES, int USED = GROUPS> struct F16Product {
    // `meanwhile` runs once the first MMAs are under way, so that it delays none.
    template <class Work>
    static DEVICE void multiply(Accumulators &acc, const Footprint *tiles, const u8 *tokens,
                                int unit, Work meanwhile) {
        auto x = (const u8(*)[2048])tokens;
        F weights[TILES];
        UNROLL for (int i = 0; i < TILES; i++) weights[i] = Layout<F>::load(tiles[i], unit);
#if !AMD
        if constexpr (HALVES) {
            multiply_in_halves(acc, weights, x, 0);
            meanwhile();
            multiply_in_halves(acc, weights, x, 2);
        }
#endif
        UNROLL for (int quarter = 0; !HALVES && quarter < 4; quarter++) {
            WeightSteps w[TILES];
            UNROLL for (int i = 0; i < TILES; i++) w[i] = weight_quarter(weights[i], quarter);
            UNROLL for (int n = 0; n < USED; n += STEP_GROUPS) {
                TokenSteps b = token_steps(x + n, quarter * 32);
                UNROLL for (int i = 0; i < TILES; i++) mma_step(acc[i] + n, w[i], b, 0);
                UNROLL for (int i = 0; i < TILES; i++) mma_step(acc[i] + n, w[i], b, 1);
            }
            if (quarter == 0) meanwhile();
        }
    }
};
