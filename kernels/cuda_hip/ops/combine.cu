// combine.cu: the weighted sum of a token's experts, with any shared expert (MOE_COMBINE). A thread
// takes four columns of row blockIdx.x, or two such fours of COMPACT results.
// Constants: COLUMNS, CHOICES, SHARED_EXPERT, UNGATED, COMPACT.
#include "compact_results.cuh"
#include "tail.cuh"

constexpr int FOURS = ::COMPACT ? 2 : 1;

KERNEL(1)
combine(PARAMETERS(COMBINE_ARGUMENTS)) {
    begin_kernel();
    u64 row = blockIdx.x;
    int index = blockIdx.y * THREADS + thread_id();
    int first = ::COMPACT ? index / 4 * 32 + index % 4 * 4 : 4 * index;
    if (row >= *n_rows || first >= COLUMNS) return;
    float4 sums[FOURS] = {}, with[FOURS];
    UNROLL for (int i = 0; i < FOURS; i++) with[i] =
        load_other<COLUMNS>(other, row * COLUMNS, first + 16 * i);
    UNROLL for (int choice = 0; choice < CHOICES; choice++) {
        u64 at = row * CHOICES + choice;
        float share = load_fresh(shares + at);
        if (::COMPACT) {
            uint4 words = load_fresh((const uint4 *)x + at * (COLUMNS / 8) + index);
            float4 a = expand(words.x, words.y), b = expand(words.z, words.w);
            sums[0] = sums[0] + make_float4(a.x, a.y, b.x, b.y) * share;
            sums[FOURS - 1] = sums[FOURS - 1] + make_float4(a.z, a.w, b.z, b.w) * share;
        } else {
            sums[0] = sums[0] + load_four<COLUMNS>(x + at * COLUMNS, first) * share;
        }
    }
    UNROLL for (int i = 0; SHARED_EXPERT && i < FOURS; i++) {
        sums[i] = sums[i] + load_four<COLUMNS>(shared_result + row * COLUMNS, first + 16 * i) *
                                (UNGATED ? 1 : sigmoid(load_fresh(gate + row)));
    }
    UNROLL for (int i = 0; i < FOURS; i++) store_four<COLUMNS>(
        result + row * COLUMNS, first + 16 * i, finish(sums[i], with[i], scale));
}
