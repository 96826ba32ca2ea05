// grouped_wgmma.cu: the warp-specialised, persistent grouped GEMM for a mixture of experts on
// Hopper. Its jobs are those of grouped_gemm.cu. Each stage of the pipeline has a loader warp of
// its own, which brings weights by bulk copies and gathers tokens from an input that is packed
// once. The other warps multiply only as many tokens as the job has, rounded up to a GRAIN.
// Constants: those of grouped_jobs.cuh and wgmma_product.cuh.
#include "grouped_jobs.cuh"
#include "wgmma_product.cuh"

typedef Format<TYPE_0> F;
constexpr int ALL_TILES = ceil_div(ROWS_0, 16), GRAIN = 4; // of groups
static_assert(STAGES <= WARPS - MMA_WARPS && GROUPS % GRAIN == 0, "the host's shape is wrong");

struct Details {
    Job job;
    int choices[BLOCK_TOKENS];
    float factors[BLOCK_TOKENS];
    u32 sources[BLOCK_TOKENS]; // as source_of gives them
};

struct Shared {
    Stages stages;
    Details details[STAGES];
};

// ---- Loaders ----

struct Loader {
    const u8 *all_weights, *packed_x;
    const float *factors;
    const int *table, *order, *slots;
    int n_entries, first_expert, n_experts;

    // Returns the line of 128 bytes at which a choice's first unit starts, and in the low three
    // bits how the order of its vectors differs in that place.
    static DEVICE u32 source_of(u32 choice, u32 place) {
        u32 row = input_row(choice);
        u32 line = row / PANEL_TOKENS * UNITS * (PANEL_BYTES / 128) +
                   swizzled_at<UNIT>(row % PANEL_TOKENS, 0) / 128;
        return 8 * line + (row ^ place) % 8;
    }

    // Eight lanes take four tokens at a time. Shared memory is slow to answer while wgmmas read it,
    // so their sources come in one load, a turn ahead.
    DEVICE void gather(u8 *to, const Details &details, int tokens, int unit) const {
        u32 vector = lane_id() % 8, first = lane_id() / 8 * 4;
        const u8 *from = packed_x + unit * PANEL_BYTES + 16 * vector;
        to += first / 8 * 2 * ATOM_BYTES + first % 8 * 128;
        const uint4 *next = (const uint4 *)(details.sources + first);
        uint4 ahead = *next;
#pragma unroll 1
        for (int place = first; place < tokens; place += 16, to += 4 * ATOM_BYTES) {
            u32 sources[4] = {ahead.x, ahead.y, ahead.z, ahead.w};
            if (place + 16 < tokens) ahead = *(next += 4);
            const u8 *lines[4];
            u8 *places[4];
            UNROLL for (int i = 0; i < 4; i++) {
                lines[i] = from + (u64)(sources[i] / 8) * 128;
                places[i] = to + 128 * i + 16 * (sources[i] % 8 ^ vector);
            }
            UNROLL for (int i = 0; i < 8; i++)
                copy_async(places[i / 2] + i % 2 * ATOM_BYTES, lines[i / 2] + i % 2 * ATOM_BYTES);
        }
    }

    DEVICE void fetch_weights(Stages &s, int stage, const Job &job, u32 slot, int unit) const {
        typedef Layout<F> L;
        int first = job.row_block * BLOCK_TILES;
        int tiles = job.tokens > 0 ? min(BLOCK_TILES, ALL_TILES - first) : 0;
        const u8 *from = all_weights + ((u64)slot * ALL_TILES + first) * L::tile_bytes(UNITS) +
                         L::footprint_at(unit);
        if (!elected()) return;
        Barrier &full = s.pipeline.full[stage];
        full.arrive_expecting(tiles * L::FOOTPRINT);
#pragma unroll 1
        for (int i = 0; i < tiles; i++)
            copy_bulk(s.weights[stage][i], from + i * L::tile_bytes(UNITS), L::FOOTPRINT, full);
    }

    // The warp takes every STAGES-th unit of the block's jobs. It reads the tables for one while
    // its stage is still in use.
    DEVICE void run(Shared &s) const {
        Cursor at = {(u32)uniform(warp_id()) - MMA_WARPS, 0};
        if (at.stage >= STAGES) return;
        Details &details = s.details[at.stage];
#pragma unroll 1
        for (u32 step = at.stage;; step += STAGES, at.parity ^= 1) {
            u32 index = job_index(step / UNITS), entry = index / BLOCKS_0, slot = 0;
            Job job = {0, 0, (int)(index % BLOCKS_0)};
            int unit = step % UNITS, choices[PANELS];
            if (entry < n_entries) {
                job.expert = uniform(load_fresh(table + 2 * entry));
                job.tokens = uniform(load_fresh(table + 2 * entry + 1));
                UNROLL for (int i = 0; i < PANELS; i++) choices[i] =
                    load_fresh(order + entry * BLOCK_TOKENS + 32 * i + lane_id());
            }
            if (job.tokens > 0) {
                slot =
                    (CACHED ? uniform(load_fresh(slots + job.expert)) : job.expert) - first_expert;
                if (slot >= (u32)n_experts) job.tokens = SKIPPED;
            }
            Barrier &full = s.stages.pipeline.await_empty(at);
            fetch_weights(s.stages, at.stage, job, slot, unit);
            if (lane_id() == 0) details.job = job;
            int padded = ceil_div(job.tokens, 8) * 8;
            UNROLL for (int i = 0; i < PANELS; i++) {
                int place = 32 * i + lane_id();
                if (place >= padded) continue;
                details.sources[place] = source_of(choices[i], place);
                if (unit != UNITS - 1) continue;
                details.choices[place] = choices[i];
                copy_word_async(details.factors + place, factors + input_row(choices[i]));
            }
            warp_sync();
            gather(s.stages.x[at.stage][0], details, padded, unit);
            copy_commit();
            copy_wait<0>();
            async_proxy_fence();
            full.arrive();
            if (job.tokens == 0) return;
        }
    }
};

// ---- Multipliers ----

// There is code for each number of groups. Rows and groups past the job's last are made of whatever
// the stages held.
template <int USED = GRAIN>
DEVICE void take_job(const Part &part, int tokens, Shared &s, Cursor &at) {
    if constexpr (USED < GROUPS) {
        if (tokens > 8 * USED) return take_job<USED + GRAIN>(part, tokens, s, at);
    }
    float acc[TILES][USED][4] = {};
    pin(acc);
    Cursor last = multiply_units<F>(s.stages, at, acc);
    const Details &details = s.details[last.stage];
    store_job<USED - GRAIN + 1, BLOCK_TILES>(part, acc, details.job, details.choices,
                                             details.factors);
    warp_sync();
    s.stages.pipeline.release(last);
}

DEVICE void pass_job(Pipeline &pipeline, Cursor &at) {
#pragma unroll 1
    for (int unit = 0; unit < UNITS; unit++, at.advance()) {
        pipeline.await_full(at);
        pipeline.release(at);
    }
}

KERNEL(1)
grouped_wgmma(PARAMETERS(GROUPED_GEMM_ARGUMENTS MATMUL_EXTRAS)) {
    release_next();
    Shared &s = aligned_shared<Shared>();
    auto load = [&] {
        await_previous();
        Loader{weights_0,    packed_x,  factors,      expert_table, order,
               expert_slots, n_entries, first_expert, n_experts}
            .run(s);
    };
    auto multiply = [&] {
        await_previous();
        int first_tile = uniform(thread_id() / WARPGROUP) * 4 * TILES; // of the warpgroup
#pragma unroll 1
        for (Cursor at;;) {
            s.stages.pipeline.await_full(at);
            Job job = s.details[at.stage].job;
            if (job.tokens == 0) return;
            if (job.tokens == SKIPPED || job.row_block * BLOCK_TILES + first_tile >= ALL_TILES)
                pass_job(s.stages.pipeline, at);
            else
                take_job(PART(0, 0), job.tokens, s, at);
        }
    };
    specialise_warps<40>([&] { s.stages.pipeline.init(1 + 32); }, load, multiply);
}
