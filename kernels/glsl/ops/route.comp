#version 460
// route.comp: top-k softmax gating for a mixture of experts (MOE_ROUTE). A block takes one token.
// The experts form CHOICES groups, and one that is below the best of every group cannot be chosen.
// The rank of each of the few others is how many of them beat it, so nothing is sorted. Constants:
// EXPERTS, CHOICES, SCALED.
#define ARGUMENTS ROUTE_ARGUMENTS
#include "common.glsl"

shared uint keys[EXPERTS], best[MAX(CHOICES, 1)], chosen[MAX(CHOICES, 1)], n_contenders;
shared uvec2 contenders[EXPERTS]; // key and expert

float weight_of(uint expert) {
    return exp2((float_of(keys[expert]) - float_of(keys[chosen[0]])) * LOG2_E);
}

void main() {
    if (gl_WorkGroupID.x >= count_at(n_rows)) return;
    if (thread_id() == 0) n_contenders = 0;
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) {
        uint bits = Words(logits).at[gl_WorkGroupID.x * EXPERTS + e];
        keys[e] = key_of(bits == 0x80000000 ? 0 : bits); // -0 ties with 0
    }
    barrier();
    if (thread_id() < CHOICES) {
        uint top = 0;
        UNROLLED(i, MIN(EXPERTS / MAX(CHOICES, 1), 32))
            top = max(top, keys[i * CHOICES + thread_id()]);
        best[thread_id()] = top;
    }
    barrier();
    uint least = ~0u;
    UNROLLED(choice, CHOICES) least = min(least, best[choice]);
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) {
        if (keys[e] >= least)
            contenders[atomicAdd(n_contenders, 1u, gl_ScopeWorkgroup, 0, 0)] = uvec2(keys[e], e);
    }
    barrier();
    for (uint i = thread_id(); i < n_contenders; i += THREADS) {
        uvec2 own = contenders[i];
        uint rank = 0;
        for (uint j = 0; j < n_contenders; j++) {
            uvec2 other = contenders[j];
            rank += uint(other.y < own.y ? other.x >= own.x : other.x > own.x);
        }
        if (rank < CHOICES) chosen[rank] = own.y;
    }
    barrier();
    if (thread_id() >= CHOICES) return;
    float total = 0;
    for (uint choice = 0; choice < CHOICES; choice++) total += weight_of(chosen[choice]);
    uint e = chosen[thread_id()], at = gl_WorkGroupID.x * CHOICES + thread_id();
    float share = weight_of(e) / total;
    if (SCALED != 0) share *= Floats(scales).at[e];
    OutWords(ids).at[at] = e;
    OutFloats(shares).at[at] = share;
}
