#version 460
// group_experts.comp: MoE token sorting for the grouped GEMM. It groups the choices of all tokens
// by expert, and each expert gets whole blocks of block_tokens places. The order within an expert
// varies, and changes no result. One block does it all. Constants: EXPERTS, CHOICES.
#define ARGUMENTS GROUP_EXPERTS_ARGUMENTS
#include "common.glsl"

shared uint counts[EXPERTS], blocks[EXPERTS], next[EXPERTS], blocks_used;

void main() {
    uint n = count_at(n_rows) * CHOICES, size = block_tokens;
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) counts[e] = 0;
    barrier();
    for (uint i = thread_id(); i < n; i += THREADS)
        atomicAdd(counts[Words(expert_ids).at[i]], 1u, gl_ScopeWorkgroup, 0, 0);
    barrier();
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) blocks[e] = CEIL_DIV(counts[e], size);
    barrier();
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) {
        uint block = 0;
        for (uint i = 0; i < e; i++) block += blocks[i];
        next[e] = block * size;
        for (uint done = 0; done < counts[e]; done += size)
            OutWords2(expert_table).at[block++] = uvec2(e, min(counts[e] - done, size));
        if (e == EXPERTS - 1) blocks_used = block;
    }
    barrier();
    for (uint i = blocks_used + thread_id(); i < n_blocks; i += THREADS)
        OutWords2(expert_table).at[i] = uvec2(0);
    for (uint i = thread_id(); i < n; i += THREADS) {
        uint place = atomicAdd(next[Words(expert_ids).at[i]], 1u, gl_ScopeWorkgroup, 0, 0);
        OutWords(places).at[i] = place;
        OutWords(order).at[place] = i;
    }
}
