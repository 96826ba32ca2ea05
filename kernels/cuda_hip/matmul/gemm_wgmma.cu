// gemm_wgmma.cu: the warp-specialised, persistent GEMM for prefill on Hopper. Loaders bring
// packed weights and tokens to shared memory by bulk copies, a unit at a time. The other warps
// dequantize their weights into registers, as wgmma's left operand, while earlier products run.
// A block takes every gridDim.x-th job, so its loaders start the next during an epilogue. With
// SPLIT_K it must have only one.
// Constants, besides gemm_block.cuh's and warpgroups.cuh's: a warp takes TILES tiles by all of the
// block's GROUPS groups of 8 tokens; FOOTPRINT_BYTES, the largest of the parts'.
#include "gemm_block.cuh"
#include "warpgroups.cuh"

constexpr int BLOCK_TILES = MMA_WARPS * TILES, BLOCK_TOKENS = 8 * GROUPS;
constexpr int PANELS = BLOCK_TOKENS / PANEL_TOKENS;
constexpr int LOADER_WARPS = WARPS - MMA_WARPS;
static_assert(!CHOICES && BLOCK_TOKENS % PANEL_TOKENS == 0, "the host's shape is wrong");

typedef float Accumulators[TILES][GROUPS][4];

struct Shared {
    u8 x[STAGES][PANELS][PANEL_BYTES];
    u8 weights[STAGES][BLOCK_TILES][FOOTPRINT_BYTES];
    Pipeline pipeline;
};

// A job is a block of results. Jobs go across a band of tokens and then down, so that those that
// run together share most of their loads in the L2 cache.
struct Job {
    static constexpr int BAND = 2048 / BLOCK_TOKENS;
    int first_token, down;

    DEVICE Job(u32 index, u32 blocks_across) {
        u32 first = index / (BAND * ALL_BLOCKS) * BAND, rest = index % (BAND * ALL_BLOCKS);
        u32 width = min((u32)BAND, blocks_across - first);
        first_token = (first + rest % width) * BLOCK_TOKENS;
        down = rest / width;
    }
};

// ---- Loaders ----

template <class F>
DEVICE void fetch_job(const Part &part, Shared &s, Cursor &at, const u8 *panels) {
    typedef Layout<F> L;
    int loader = uniform(warp_id()) - MMA_WARPS;
#pragma unroll 1
    for (int unit = first_unit_of(0); unit < first_unit_of(1); unit++, at.advance()) {
        Barrier &full = s.pipeline.await_empty(at);
        if (!elected()) continue;
        if (loader == 0) full.arrive_expecting(sizeof s.x[0] + BLOCK_TILES * L::FOOTPRINT);
#pragma unroll 1
        for (int i = loader; i < BLOCK_TILES; i += LOADER_WARPS) {
            u64 tile = min(part.block * BLOCK_TILES + i, part.tiles() - 1);
            copy_bulk(s.weights[at.stage][i],
                      part.weights + tile * L::tile_bytes(UNITS) + L::footprint_at(unit),
                      L::FOOTPRINT, full);
        }
#pragma unroll 1
        for (int i = loader; i < PANELS; i += LOADER_WARPS)
            copy_bulk(s.x[at.stage][i], panels + (i * UNITS + unit) * PANEL_BYTES, PANEL_BYTES,
                      full);
    }
}

// The epilogue then finds the job's residuals in the L2 cache.
DEVICE void prefetch_residuals(const Part &part, int first_token, int n_tokens) {
    constexpr int LINES = BLOCK_TILES / 2;
    for (int i = thread_id() - MMA_THREADS; i < BLOCK_TOKENS * LINES; i += WARPGROUP) {
        int token = first_token + i / LINES, row = (part.block * LINES + i % LINES) * 32;
        if (token < n_tokens && row < part.rows)
            prefetch_to_l2(part.residual + part.index(token, row));
    }
}

// ---- Multipliers ----

// Batches of products alternate between two sets of registers. A stage is free once the first batch
// of the next one has been issued and the batch before that has ended.
template <class F>
DEVICE void multiply_job(const Part &, Shared &s, Cursor &at, Accumulators &acc) {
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
    s.pipeline.release(previous);
}

KERNEL(1)
gemm_wgmma(PARAMETERS(GEMM_ARGUMENTS MATMUL_EXTRAS)) {
    // The loads of this many tokens fit the registers that the epilogue has to spare.
    constexpr int BATCH = GROUPS % 8 || MMA_WARPS > 8 ? 8 : RESIDUAL ? 16 : GROUPS % 16 ? 16 : 32;
    release_next();
    Shared &s = aligned_shared<Shared>();
    int n_tokens = *n_rows;
    auto for_each_job = [&](auto work) {
        await_previous();
        Cursor at;
        u32 blocks_across = ceil_div(n_tokens, BLOCK_TOKENS);
#pragma unroll 1
        for (u32 index = blockIdx.x; index < blocks_across * ALL_BLOCKS; index += gridDim.x) {
            Job job(index, blocks_across);
            work(PART_OF(job.down), job.first_token, at);
        }
    };
    auto load = [&](const Part &part, int first_token, Cursor &at) {
        const u8 *panels = packed_x + (u64)(first_token / PANEL_TOKENS) * UNITS * PANEL_BYTES;
        WITH_FORMAT(fetch_job, part, s, at, panels);
        if (RESIDUAL) prefetch_residuals(part, first_token, n_tokens);
    };
    auto multiply = [&](Part part, int first_token, Cursor &at) {
        Accumulators acc = {};
        pin(acc);
        WITH_FORMAT(multiply_job, part, s, at, acc);
        part.load_scales();
        if (SPLIT_K && !reduce_splits(acc, partials, counters)) return;
        int tile = part.block * BLOCK_TILES + warp_id() * TILES;
        // In a whole block nothing needs a check, and addresses differ by constants.
        if (first_token + BLOCK_TOKENS <= n_tokens &&
            (part.block + 1) * BLOCK_TILES * 16 <= part.rows)
            store_accumulators<BATCH, true>(part, acc, first_token, tile, factors, order, n_tokens);
        else
            store_accumulators<4, false>(part, acc, first_token, tile, factors, order, n_tokens);
    };
    specialise_warps<MMA_WARPS == 8 ? 40 : 32>(
        [&] { s.pipeline.init(1); }, [&] { for_each_job(load); }, [&] { for_each_job(multiply); });
}
