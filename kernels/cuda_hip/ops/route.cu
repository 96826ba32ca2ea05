// route.cu: top-k softmax gating for a mixture of experts (MOE_ROUTE). A block takes one token. An
// expert's rank is how many others beat it, so nothing is sorted. Constants: EXPERTS, CHOICES,
// SCALED.
#include "common.cuh"

constexpr int FOURS = ceil_div(EXPERTS, 4);

KERNEL(1)
route(PARAMETERS(ROUTE_ARGUMENTS)) {
    begin_kernel();
    if (blockIdx.x >= *n_rows) return;
    __shared__ uint4 keys[FOURS];
    __shared__ int chosen[CHOICES];
    __shared__ float values[EXPERTS];
    for (int e = thread_id(); e < 4 * FOURS; e += THREADS) {
        if (e < EXPERTS)
            values[e] = load_fresh(logits + (u64)blockIdx.x * EXPERTS + e) + 0.0f; // -0 ties with 0
        ((u32 *)keys)[e] = e < EXPERTS ? key_of(values[e]) : 0;
    }
    __syncthreads();
    for (int e = thread_id(); e < EXPERTS; e += THREADS) {
        u64 own = (u64)((u32 *)keys)[e] << 32 | ~(u32)e;
        int rank = 0;
        _Pragma("unroll 8") for (u32 i = 0; i < FOURS; i++) {
            uint4 k = keys[i];
            rank += (((u64)k.x << 32 | ~(4 * i)) > own) + (((u64)k.y << 32 | ~(4 * i + 1)) > own) +
                    (((u64)k.z << 32 | ~(4 * i + 2)) > own) +
                    (((u64)k.w << 32 | ~(4 * i + 3)) > own);
        }
        if (rank < CHOICES) chosen[rank] = e;
    }
    __syncthreads();
    if (thread_id() >= CHOICES) return;
    auto weight = [&](int e) { return fast_exp2((values[e] - values[chosen[0]]) * LOG2_E); };
    float total = 0;
    UNROLL for (int choice = 0; choice < CHOICES; choice++) total += weight(chosen[choice]);
    int e = chosen[thread_id()], at = blockIdx.x * CHOICES + thread_id();
    ids[at] = e;
    shares[at] = weight(e) / total * (SCALED ? scales[e] : 1);
}
