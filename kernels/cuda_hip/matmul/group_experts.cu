// group_experts.cu: MoE token sorting for the grouped GEMM. It groups the choices of all tokens by
// expert, and each expert gets whole blocks of `block_tokens` places. The order within an expert
// varies, and changes no result. Every block counts all the choices, and places those of its share
// of the experts. Constants: EXPERTS, CHOICES.
#include "common.cuh"

constexpr int RUN = 16, RUNS = ceil_div(EXPERTS, RUN); // of experts, for the prefix sum

KERNEL(1)
group_experts(PARAMETERS(GROUP_EXPERTS_ARGUMENTS)) {
    begin_kernel();
    __shared__ u32 counts[EXPERTS], blocks[EXPERTS], run_blocks[RUNS], next[EXPERTS];
    int n = *n_rows * CHOICES, own = ceil_div(EXPERTS, gridDim.x), first = blockIdx.x * own;
    for (int e = thread_id(); e < EXPERTS; e += THREADS) counts[e] = 0;
    if (thread_id() < RUNS) run_blocks[thread_id()] = 0;
    __syncthreads();
    _Pragma("unroll 8") for (int i = thread_id(); i < n; i += THREADS)
        atomicAdd(&counts[load_fresh(expert_ids + i)], 1u);
    __syncthreads();
    for (int e = thread_id(); e < EXPERTS; e += THREADS)
        atomicAdd(&run_blocks[e / RUN], blocks[e] = ceil_div(counts[e], block_tokens));
    __syncthreads();
    for (int e = first + thread_id(); e < min(first + own, EXPERTS); e += THREADS) {
        int block = 0;
        for (int i = 0; i < e / RUN; i++) block += run_blocks[i];
        for (int i = e / RUN * RUN; i < e; i++) block += blocks[i];
        next[e] = block * block_tokens;
        for (int left = counts[e]; left > 0; left -= block_tokens, block++)
            expert_table[2 * block] = e, expert_table[2 * block + 1] = min(left, block_tokens);
    }
    int unused = blockIdx.x * THREADS + thread_id();
    UNROLL for (int i = 0; i < RUNS; i++) unused += run_blocks[i];
    for (; unused < n_blocks; unused += gridDim.x * THREADS) expert_table[2 * unused + 1] = 0;
    __syncthreads();
    _Pragma("unroll 8") for (int i = thread_id(); i < n; i += THREADS) {
        int e = load_fresh(expert_ids + i);
        if (e < first || e >= first + own) continue;
        int place = atomicAdd(&next[e], 1u);
        places[i] = place;
        order[place] = i;
    }
}
