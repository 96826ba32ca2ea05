// grouped_gemm.cu: the persistent grouped GEMM for a mixture of experts. Each block takes a series
// of jobs through one pipeline, so the loads go on across the ends of jobs and during their
// epilogues. It gathers the tokens from an input that is packed once, as for a dense matrix, and
// multiplies only the groups of 8 that the job has. Constants, besides gemm_block.cuh's: a warp
// takes TILES tiles by up to GROUPS groups; STAGES; FOOTPRINT_BYTES; INT8 if the input is
// quantized.
#include "grouped_jobs.cuh"
#if AMD
#include "gemm_f16.cuh"
#else
#include "gemm_int8.cuh"
#endif

typedef Format<TYPE_0> F;
constexpr int GRAIN = 2; // There is code for each multiple of so many groups.
constexpr int BLOCK_TILES = WARPS * TILES, CAPACITY = 8 * GROUPS, ALL_TILES = ceil_div(ROWS_0, 16);
constexpr int GROUP_BYTES = INT8 ? sizeof(QuantizedGroup) : 2048;
constexpr int OWN_GROUPS = ceil_div(GROUPS, WARPS); // that a warp copies
static_assert(GROUPS % GRAIN == 0 && GRAIN % STEP_GROUPS == 0,
              "the host's shape does not suit the instruction");

// Only a job's first and last stages have `job`, and only the last has the tokens' details.
struct Stage {
    u8 x[GROUPS][GROUP_BYTES];
    Footprint weights[BLOCK_TILES];
    int choices[CAPACITY];
    float factors[CAPACITY];
    Job job;
};
static_assert(STAGES * sizeof(Stage) <= SHARED_BYTES, "the host's size is wrong");

// Four lanes copy each token of a group.
DEVICE void gather_group(u8 *group, const u8 *source, int token) {
    int place = lane_id() / 4, t = lane_id() % 4;
    if constexpr (INT8) {
        QuantizedGroup &to = *(QuantizedGroup *)group;
        const QuantizedGroup &from = *(const QuantizedGroup *)source;
        UNROLL for (int strip = 0; strip < 4; strip += 2) {
            copy_async(to.codes[strip + t / 2][4 * place + t % 2 * 2],
                       from.codes[strip + t / 2][4 * token + t % 2 * 2]);
        }
        copy_word_async(&to.scales[t][place], &from.scales[t][token]);
        if (t == 0) copy_async(to.sums[place], from.sums[token]);
    } else {
        UNROLL for (int quarter = 0; quarter < 4; quarter++) {
            copy_async(group + 512 * quarter + 16 * vector_of<8>(place, t),
                       source + 512 * quarter + 16 * vector_of<8>(token, t));
        }
    }
}

// The loader is STAGES - 1 units ahead of the multiplication, and reads the tables a job ahead of
// that.
struct Loader {
    struct Entry {
        Job job;
        int choices[OWN_GROUPS];
    };
    const u8 *all_weights, *packed_x;
    const float *factors;
    const int *table, *order, *slots;
    int n_entries, first_expert, n_experts;
    Entry own, next;
    const u8 *weights;
    int round, unit;

    static DEVICE int place(int i) {
        return (i * WARPS + warp_id()) * 8 + lane_id() / 4;
    }
    DEVICE bool has_group(int i) const {
        return (i * WARPS + warp_id()) * 8 < own.job.tokens;
    }
    DEVICE u32 row(int i) const {
        return input_row(own.choices[i]);
    }

    DEVICE void look_ahead() {
        u32 index = job_index(round);
        int entry = index / BLOCKS_0;
        round++;
        next.job.tokens = 0, next.job.row_block = index % BLOCKS_0;
        if (entry >= n_entries) return;
        next.job.expert = load_fresh(table + 2 * entry);
        next.job.tokens = load_fresh(table + 2 * entry + 1);
        UNROLL for (int i = 0; i < OWN_GROUPS; i++) {
            next.choices[i] = load_fresh(order + entry * CAPACITY + min(place(i), CAPACITY - 1));
        }
    }

    DEVICE void begin_job() {
        own = next, unit = 0;
        look_ahead();
        if (own.job.tokens == 0) return;
        u32 slot = (CACHED ? load_fresh(slots + own.job.expert) : own.job.expert) - first_expert;
        if (slot >= (u32)n_experts) own.job.tokens = SKIPPED;
        weights = all_weights + (u64)slot * ALL_TILES * Layout<F>::tile_bytes(UNITS);
    }

    DEVICE void copy(Stage &stage) const {
        typedef Layout<F> L;
        UNROLL for (int i = 0; i < TILES; i++) {
            int in_block = warp_id() * TILES + i, tile = own.job.row_block * BLOCK_TILES + in_block;
            warp_copy<L::FOOTPRINT, false>(shared_address(stage.weights[in_block] + 16 * lane_id()),
                                           weights + (u64)tile * L::tile_bytes(UNITS) +
                                               L::footprint_at(unit),
                                           own.job.tokens > 0 && tile < ALL_TILES);
        }
        UNROLL for (int i = 0; i < OWN_GROUPS; i++) {
            if (has_group(i))
                gather_group(stage.x[i * WARPS + warp_id()],
                             packed_x + ((u64)(row(i) / 8) * UNITS + unit) * GROUP_BYTES,
                             row(i) % 8);
        }
    }

    // This completes what `copy` began.
    DEVICE void move_on(Stage &stage) {
        bool is_last = unit == UNITS - 1;
        if (thread_id() == 0 && (unit == 0 || is_last)) stage.job = own.job;
        UNROLL for (int i = 0; i < OWN_GROUPS; i++) {
            if (!is_last || lane_id() % 4 != 0 || !has_group(i)) continue;
            stage.choices[place(i)] = own.choices[i];
            copy_word_async(stage.factors + place(i), factors + row(i));
        }
        copy_commit();
        unit++;
        if (is_last) begin_job();
    }
};

// Multiplies `grains` of groups, a number from LEAST to MOST, with code that is made for it.
template <int LEAST, int MOST, class Work>
DEVICE void multiply(Accumulators &acc, const Stage &stage, int unit, int grains, Work meanwhile) {
    const Footprint *tiles = stage.weights + warp_id() * TILES;
    if constexpr (LEAST < MOST) {
        constexpr int MIDDLE = (LEAST + MOST) / 2;
        if (grains <= MIDDLE)
            multiply<LEAST, MIDDLE>(acc, stage, unit, grains, meanwhile);
        else
            multiply<MIDDLE + 1, MOST>(acc, stage, unit, grains, meanwhile);
    } else if constexpr (LEAST == 0) {
        meanwhile();
#if !AMD
    } else if constexpr (INT8) {
        Int8Product<F, LEAST * GRAIN>::multiply(acc, tiles, stage.x[0], unit, meanwhile);
#endif
    } else {
        F16Product<F, false, LEAST * GRAIN>::multiply(acc, tiles, stage.x[0], unit, meanwhile);
    }
}

KERNEL(RESIDENT)
grouped_gemm(PARAMETERS(GROUPED_GEMM_ARGUMENTS MATMUL_EXTRAS)) {
    begin_kernel();
    Stage *stages = (Stage *)shared_memory();
    Loader loader = {weights_0,    packed_x,  factors,      expert_table, order,
                     expert_slots, n_entries, first_expert, n_experts};
    loader.look_ahead();
    loader.begin_job();
    _Pragma("unroll 1") for (int i = 0; i < STAGES - 1; i++) {
        loader.copy(stages[i]);
        loader.move_on(stages[i]);
    }
    Accumulators acc;
    _Pragma("unroll 1") for (int unit = 0, grains = 0, current = 0, spare = STAGES - 1;;) {
        copy_wait<STAGES - 2>();
        __syncthreads();
        const Stage &stage = stages[current];
        if (unit == 0) {
            int tokens = uniform(stage.job.tokens);
            if (tokens == 0) return;
            grains = ceil_div(tokens, 8 * GRAIN);
            UNROLL for (int i = 0; i < TILES * GROUPS * 4; i++)
                acc[i / 4 / GROUPS][i / 4 % GROUPS][i % 4] = 0;
        }
        multiply<0, GROUPS / GRAIN>(acc, stage, unit, grains, [&] { loader.copy(stages[spare]); });
        loader.move_on(stages[spare]);
        if (++unit == UNITS) {
            Job job = stage.job;
            job.tokens = uniform(job.tokens);
            if (job.tokens != SKIPPED)
                store_job<1, BLOCK_TILES>(PART(0, 0), acc, job, stage.choices, stage.factors);
            unit = 0;
        }
        spare = current;
        current = current + 1 == STAGES ? 0 : current + 1;
    }
}
