// group_experts.cu: MoE token sorting for the grouped GEMM. It groups the choices of all tokens by
// expert. An expert's are cut evenly into entries of at most `block_tokens`, and the table has the
// largest entries first. `order` is padded to groups of 8 with copies of the last choice. The order
// within an expert varies, and changes no result. Every block counts all the choices, and places
// those of its share of the experts. Constants: EXPERTS, CHOICES.
#include "common.cuh"

KERNEL(1)
group_experts(PARAMETERS(GROUP_EXPERTS_ARGUMENTS)) {
    begin_kernel();
    __shared__ u32 counts[EXPERTS], placed[EXPERTS], n_used;
    __shared__ int entries[EXPERTS], sizes[EXPERTS], first_entries[EXPERTS];
    int n = *n_rows * CHOICES, own = ceil_div(EXPERTS, gridDim.x), first = blockIdx.x * own;
    for (int e = thread_id(); e < EXPERTS; e += THREADS) counts[e] = placed[e] = 0;
    if (thread_id() == 0) n_used = 0;
    __syncthreads();
    _Pragma("unroll 8") for (int i = thread_id(); i < n; i += THREADS)
        atomicAdd(&counts[load_fresh(expert_ids + i)], 1u);
    __syncthreads();
    for (int e = thread_id(); e < EXPERTS; e += THREADS) {
        entries[e] = ceil_div(counts[e], block_tokens);
        sizes[e] = 8 * ceil_div(counts[e], 8 * max(entries[e], 1));
        atomicAdd(&n_used, (u32)entries[e]);
    }
    __syncthreads();
    for (int e = first + warp_id(); e < min(first + own, EXPERTS); e += WARPS) {
        int before = 0;
        for (int other = lane_id(); other < EXPERTS; other += 32)
            if (other < e ? sizes[other] >= sizes[e] : sizes[other] > sizes[e])
                before += entries[other];
        before = warp_reduce(before, Sum());
        if (lane_id() == 0) first_entries[e] = before;
        for (int i = lane_id(); i < entries[e]; i += 32) {
            expert_table[2 * (before + i)] = e;
            expert_table[2 * (before + i) + 1] = min((int)counts[e] - i * sizes[e], sizes[e]);
        }
    }
    for (int i = n_used + blockIdx.x * THREADS + thread_id(); i < n_blocks;
         i += gridDim.x * THREADS)
        expert_table[2 * i + 1] = 0;
    __syncthreads();
    _Pragma("unroll 8") for (int i = thread_id(); i < n; i += THREADS) {
        int e = load_fresh(expert_ids + i);
        if (e < first || e >= first + own) continue;
        u32 rank = atomicAdd(&placed[e], 1u);
        int place = (first_entries[e] + rank / sizes[e]) * block_tokens + rank % sizes[e];
        places[i] = place;
        order[place] = i;
        while (rank + 1 == counts[e] && ++place % 8 != 0) order[place] = i;
    }
}
