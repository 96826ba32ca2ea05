// wgmma_product.cuh: the main loop of Hopper's GEMMs. A warp dequantizes its weights into
// registers, as wgmma's left operand, while earlier products run. Constants, besides
// gemm_block.cuh's and warpgroups.cuh's: a warp takes TILES tiles by the block's GROUPS groups of 8
// tokens; FOOTPRINT_BYTES, the largest of the parts'.
#pragma once
#include "gemm_block.cuh"
#include "warpgroups.cuh"

constexpr int BLOCK_TILES = MMA_WARPS * TILES, BLOCK_TOKENS = 8 * GROUPS;
constexpr int PANELS = BLOCK_TOKENS / PANEL_TOKENS;
static_assert(BLOCK_TOKENS % PANEL_TOKENS == 0, "the host's shape is wrong");

// A stage has a unit of the block's tokens and weights.
struct Stages {
    u8 x[STAGES][PANELS][PANEL_BYTES];
    u8 weights[STAGES][BLOCK_TILES][FOOTPRINT_BYTES];
    Pipeline pipeline;
};

// Multiplies a job's units by its first USED groups. Returns its last stage, which the caller must
// release.
// Batches of products alternate between two sets of registers. A stage is free once the first batch
// of the next one has been issued and the batch before that has ended.
template <class F, int USED>
DEVICE Cursor multiply_units(Stages &s, Cursor &at, float (&acc)[TILES][USED][4]) {
    constexpr int BATCH_STEPS = MMA_WARPS > 8 ? 2 : 4 / TILES;
    u32 a[2][BATCH_STEPS][TILES][4];
    Cursor previous = at;
#pragma unroll 1
    for (int unit = first_unit_of(0); unit < first_unit_of(1); unit++) {
        s.pipeline.await_full(at);
        Descriptors<UNIT> tokens(s.x[at.stage]);
        F weights[TILES];
        UNROLL for (int i = 0; i < TILES; i++) weights[i] =
            Layout<F>::load(s.weights[at.stage][warp_id() * TILES + i], unit);
        UNROLL for (int first = 0; first < 8; first += BATCH_STEPS) {
            auto &batch = a[first / BATCH_STEPS % 2];
            UNROLL for (int i = 0; i < BATCH_STEPS * TILES; i++)
                weight_fragment(batch[i / TILES][i % TILES], weights[i % TILES], first + i / TILES);
            pin(batch);
            wgmma_begin();
            UNROLL for (int i = 0; i < BATCH_STEPS * TILES; i++)
                wgmma<false>(acc[i % TILES], batch[i / TILES][i % TILES],
                             tokens.from(0, 16 * (first + i / TILES)));
            wgmma_commit();
            wgmma_wait<1>();
            if (first == 0 && unit > first_unit_of(0)) s.pipeline.release(previous);
        }
        previous = at;
        at.advance();
    }
    wgmma_wait<0>();
    pin(acc);
    return previous;
}
