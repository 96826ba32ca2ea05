#version 460
// group_experts.comp: MoE token sorting for the grouped GEMM. It groups the choices of all tokens
// by expert, and each expert gets whole blocks of block_tokens places. The order within an expert
// varies, and changes no result. Every block counts all the choices, and places those of its share
// of the experts. Constants: EXPERTS, CHOICES.
#define ARGUMENTS GROUP_EXPERTS_ARGUMENTS
#include "common.glsl"

const uint RUN = 16, RUNS = CEIL_DIV(EXPERTS, RUN); // of experts, for the prefix sum
const uint AT_ONCE = 4;

shared uint counts[EXPERTS], blocks[EXPERTS], run_blocks[RUNS], next[EXPERTS];

// Choices from `n` on have no expert.
uvec4 experts_from(uint i, uint n) {
    uvec4 experts;
    UNROLLED(j, AT_ONCE)
        experts[j] = i + j * THREADS < n ? Words(expert_ids).at[i + j * THREADS] : ~0u;
    return experts;
}

void main() {
    uint n = count_at(n_rows) * CHOICES, size = block_tokens;
    uint own = CEIL_DIV(EXPERTS, gl_NumWorkGroups.x), first = gl_WorkGroupID.x * own;
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) counts[e] = 0;
    if (thread_id() < RUNS) run_blocks[thread_id()] = 0;
    barrier();
    for (uint i = thread_id(); i < n; i += AT_ONCE * THREADS) {
        uvec4 e = experts_from(i, n);
        UNROLLED(j, AT_ONCE) {
            if (e[j] < EXPERTS) atomicAdd(counts[e[j]], 1u, gl_ScopeWorkgroup, 0, 0);
        }
    }
    barrier();
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) {
        blocks[e] = CEIL_DIV(counts[e], size);
        atomicAdd(run_blocks[e / RUN], blocks[e], gl_ScopeWorkgroup, 0, 0);
    }
    barrier();
    for (uint e = first + thread_id(); e < min(first + own, EXPERTS); e += THREADS) {
        uint block = 0;
        for (uint i = 0; i < e / RUN; i++) block += run_blocks[i];
        for (uint i = e / RUN * RUN; i < e; i++) block += blocks[i];
        next[e] = block * size;
        for (uint done = 0; done < counts[e]; done += size)
            OutWords2(expert_table).at[block++] = uvec2(e, min(counts[e] - done, size));
    }
    uint unused = gl_WorkGroupID.x * THREADS + thread_id();
    UNROLLED(i, RUNS) unused += run_blocks[i];
    for (; unused < n_blocks; unused += gl_NumWorkGroups.x * THREADS)
        OutWords2(expert_table).at[unused] = uvec2(0);
    barrier();
    for (uint i = thread_id(); i < n; i += AT_ONCE * THREADS) {
        uvec4 e = experts_from(i, n);
        UNROLLED(j, AT_ONCE) {
            if (e[j] - first < own) {
                uint place = atomicAdd(next[e[j]], 1u, gl_ScopeWorkgroup, 0, 0);
                OutWords(places).at[i + j * THREADS] = place;
                OutWords(order).at[place] = i + j * THREADS;
            }
        }
    }
}
