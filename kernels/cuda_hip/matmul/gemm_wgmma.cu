// gemm_wgmma.cu: the warp-specialised, persistent GEMM for prefill on Hopper. Loaders bring
// packed weights and tokens to shared memory by bulk copies, a unit at a time. A block takes every
// gridDim.x-th job, so its loaders start the next during an epilogue. With SPLIT_K it must have
// only one. Constants: wgmma_product.cuh's.
#include "wgmma_product.cuh"

constexpr int LOADER_WARPS = WARPS - MMA_WARPS;
static_assert(!CHOICES, "experts have a kernel of their own");

typedef float Accumulators[TILES][GROUPS][4];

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
DEVICE void fetch_job(const Part &part, Stages &s, Cursor &at, const u8 *panels) {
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

template <class F>
DEVICE void multiply_job(const Part &, Stages &s, Cursor &at, Accumulators &acc) {
    s.pipeline.release(multiply_units<F>(s, at, acc));
}

KERNEL(1)
gemm_wgmma(PARAMETERS(GEMM_ARGUMENTS MATMUL_EXTRAS)) {
    // The loads of this many tokens fit the registers that the epilogue has to spare.
    constexpr int BATCH = GROUPS % 8 || MMA_WARPS > 8 ? 8 : RESIDUAL ? 16 : GROUPS % 16 ? 16 : 32;
    release_next();
    Stages &s = aligned_shared<Stages>();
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
