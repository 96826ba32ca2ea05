// routing.glsl: top-k gating for a mixture of experts (MOE_ROUTE), by a whole block for one token.
// It takes the arguments of route.comp. The experts form CHOICES sets, and one that is below the
// best of every set cannot be chosen. The rank of each of the few others is how many of them beat
// it, so nothing is sorted. Constants: EXPERTS, CHOICES, ROUTE_SCALED, ROUTE_BIAS, IS_SIGMOID,
// UNNORMALIZED, EXPERT_GROUPS, USED_GROUPS.
#include "common.glsl"

shared uint keys[EXPERTS], best[MAX(CHOICES, 1)], chosen[MAX(CHOICES, 1)], n_contenders;
shared uvec2 contenders[EXPERTS]; // key and expert

// The plain router needs only the softmax of the chosen logits.
const bool PLAIN = IS_SIGMOID + UNNORMALIZED + ROUTE_BIAS == 0 && EXPERT_GROUPS == 1;
const uint GROUP_SIZE = EXPERTS / EXPERT_GROUPS;
shared float probabilities[PLAIN ? 1 : EXPERTS];
shared uint group_sums[EXPERT_GROUPS];

// Finds the probabilities of the thread's own experts and, unless those are in the logits' order,
// replaces their keys.
void score() {
    float top = -3e38, total = 0;
    if (IS_SIGMOID == 0) {
        for (uint e = thread_id(); e < EXPERTS; e += THREADS) top = max(top, float_of(keys[e]));
        top = block_max(top);
        for (uint e = thread_id(); e < EXPERTS; e += THREADS)
            total += probabilities[e] = exp2((float_of(keys[e]) - top) * LOG2_E);
        total = block_sum(total);
    }
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) {
        float c = IS_SIGMOID != 0 ? sigmoid(float_of(keys[e])) : probabilities[e] / total;
        probabilities[e] = c;
        if (ROUTE_BIAS != 0) c += Floats(route_bias).at[e];
        if (ROUTE_BIAS != 0 || EXPERT_GROUPS > 1) keys[e] = key_of(floatBitsToUint(c));
    }
}

// This is group-limited routing: the experts of all but the best groups get the lowest key.
void drop_groups() {
    barrier();
    for (uint g = thread_id(); g < EXPERT_GROUPS; g += THREADS) {
        uint first = 0, second = 0;
        for (uint e = g * GROUP_SIZE; e < (g + 1) * GROUP_SIZE; e++) {
            second = max(second, min(first, keys[e]));
            first = max(first, keys[e]);
        }
        group_sums[g] = key_of(floatBitsToUint(float_of(first) + float_of(second)));
    }
    barrier();
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) {
        uint own = e / GROUP_SIZE, rank = 0;
        for (uint g = 0; g < EXPERT_GROUPS; g++)
            rank +=
                uint(g < own ? group_sums[g] >= group_sums[own] : group_sums[g] > group_sums[own]);
        if (rank >= USED_GROUPS) keys[e] = 0;
    }
}

float weight_of(uint expert) {
    if (!PLAIN) return probabilities[expert];
    return exp2((float_of(keys[expert]) - float_of(keys[chosen[0]])) * LOG2_E);
}

// Afterwards every thread may read `chosen`.
void choose_experts(uint token) {
    if (thread_id() == 0) n_contenders = 0;
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) {
        uint bits = Words(logits).at[token * EXPERTS + e];
        keys[e] = key_of(bits == 0x80000000 ? 0 : bits); // -0 ties with 0
    }
    if (!PLAIN) score();
    if (EXPERT_GROUPS > 1) drop_groups();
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
}

void store_routing(uint token) {
    if (thread_id() >= CHOICES) return;
    float total = PLAIN ? 0 : 1e-20;
    for (uint choice = 0; choice < CHOICES; choice++) total += weight_of(chosen[choice]);
    uint e = chosen[thread_id()], at = token * CHOICES + thread_id();
    float share = weight_of(e) / (UNNORMALIZED != 0 ? 1 : total);
    if (ROUTE_SCALED != 0) share *= Floats(route_scales).at[e];
    OutWords(ids).at[at] = e;
    OutFloats(shares).at[at] = share;
}
