// group_experts.cu: MoE token sorting for the grouped GEMM. It groups the choices of all tokens by
// expert, and each expert gets whole blocks of `block_tokens` places. The order within an expert
// varies, and changes no result. One block does it all. Constants: EXPERTS, CHOICES.
#include "common.cuh"

KERNEL(1)
group_experts(PARAMETERS(GROUP_EXPERTS_ARGUMENTS)) {
    begin_kernel();
    __shared__ u32 counts[EXPERTS], blocks[EXPERTS], next[EXPERTS];
    int n = *n_rows * CHOICES;
    for (int e = thread_id(); e < EXPERTS; e += THREADS) counts[e] = 0;
    for (int i = thread_id(); i < n_blocks; i += THREADS) expert_table[2 * i + 1] = 0;
    __syncthreads();
    _Pragma("unroll 4") for (int i = thread_id(); i < n; i += THREADS)
        atomicAdd(&counts[load_fresh(expert_ids + i)], 1u);
    __syncthreads();
    for (int e = thread_id(); e < EXPERTS; e += THREADS)
        blocks[e] = ceil_div(counts[e], block_tokens);
    __syncthreads();
    for (int e = thread_id(); e < EXPERTS; e += THREADS) {
        int block = 0;
        for (int i = 0; i < e; i++) block += blocks[i];
        next[e] = block * block_tokens;
        for (int left = counts[e]; left > 0; left -= block_tokens, block++)
            expert_table[2 * block] = e, expert_table[2 * block + 1] = min(left, block_tokens);
    }
    __syncthreads();
    _Pragma("unroll 4") for (int i = thread_id(); i < n; i += THREADS) {
        int place = atomicAdd(&next[load_fresh(expert_ids + i)], 1u);
        places[i] = place;
        order[place] = i;
    }
}
