// routing.cuh: top-k gating for a mixture of experts (MOE_ROUTE), by a whole block for one token.
// The experts form CHOICES sets, and one that is below the best of every set cannot be chosen. The
// rank of each of the few others is how many of them beat it, so nothing is sorted.
// Constants: EXPERTS, CHOICES, ROUTE_SCALED, ROUTE_BIAS, IS_SIGMOID, UNNORMALIZED, EXPERT_GROUPS,
// USED_GROUPS.
#pragma once
#include "common.cuh"

// This lies in shared memory.
struct Routing {
    static constexpr int GROUP_SIZE = EXPERTS / EXPERT_GROUPS;
    // The plain router needs only the softmax of the chosen logits.
    static constexpr bool PLAIN = !IS_SIGMOID && !UNNORMALIZED && !ROUTE_BIAS && EXPERT_GROUPS == 1;
    u64 contenders[EXPERTS];
    u32 keys[EXPERTS], group_keys[EXPERT_GROUPS], n_contenders;
    float values[EXPERTS];
    int chosen[CHOICES];
    float of_warp[WARPS];

    // Replaces the thread's own logits by their probabilities and, unless those are in the same
    // order, their keys too.
    DEVICE void score(const float *bias) {
        float top = -INFINITE, total = 0;
        if (!IS_SIGMOID) {
            for (int e = thread_id(); e < EXPERTS; e += THREADS) top = fmaxf(top, values[e]);
            top = block_reduce(top, Max(), of_warp);
            for (int e = thread_id(); e < EXPERTS; e += THREADS)
                total += values[e] = fast_exp2((values[e] - top) * LOG2_E);
            total = block_reduce(total, Sum(), of_warp);
        }
        for (int e = thread_id(); e < EXPERTS; e += THREADS) {
            values[e] = IS_SIGMOID ? sigmoid(values[e]) : values[e] / total;
            if (ROUTE_BIAS || EXPERT_GROUPS > 1)
                keys[e] = key_of(values[e] + (ROUTE_BIAS ? bias[e] : 0));
        }
    }

    // This is group-limited routing: the experts of all but the best groups get the lowest key.
    DEVICE void drop_groups(const float *bias) {
        __syncthreads();
        for (int g = thread_id(); g < EXPERT_GROUPS; g += THREADS) {
            float first = -INFINITE, second = -INFINITE;
            for (int e = g * GROUP_SIZE; e < (g + 1) * GROUP_SIZE; e++) {
                float c = values[e] + (ROUTE_BIAS ? bias[e] : 0);
                second = fmaxf(second, fminf(first, c)), first = fmaxf(first, c);
            }
            group_keys[g] = key_of(first + second);
        }
        __syncthreads();
        for (int e = thread_id(); e < EXPERTS; e += THREADS) {
            int own = e / GROUP_SIZE, rank = 0;
            for (int g = 0; g < EXPERT_GROUPS; g++)
                rank +=
                    g < own ? group_keys[g] >= group_keys[own] : group_keys[g] > group_keys[own];
            if (rank >= USED_GROUPS) keys[e] = 0;
        }
    }

    DEVICE void rank_keys() {
        constexpr int SET = EXPERTS / CHOICES < 32 ? EXPERTS / CHOICES : 32;
        if (thread_id() == 0) n_contenders = 0;
        __syncthreads();
        u32 least = ~0u;
        if (32 * warp_id() < EXPERTS) {
            UNROLL for (int set = 0; set < CHOICES; set++) {
                u32 best = warp_max_u32(keys[set * SET + lane_id() % SET]);
                least = best < least ? best : least;
            }
        }
        for (int e = thread_id(); e < EXPERTS; e += THREADS)
            if (keys[e] >= least)
                contenders[atomicAdd(&n_contenders, 1u)] = (u64)keys[e] << 32 | ~(u32)e;
        __syncthreads();
        int n = n_contenders;
        for (int i = thread_id(); i < n; i += THREADS) {
            u64 own = contenders[i];
            int rank = 0;
            _Pragma("unroll 8") for (int j = 0; j < n; j++) rank += contenders[j] > own;
            if (rank < CHOICES) chosen[rank] = ~(u32)own;
        }
        __syncthreads();
    }

    // Afterwards every thread may read `chosen`.
    DEVICE void choose(const float *logits, const float *bias) {
        for (int e = thread_id(); e < EXPERTS; e += THREADS) {
            values[e] = load_fresh(logits + e) + 0.0f; // -0 ties with 0
            keys[e] = key_of(values[e]);
        }
        if (!PLAIN) score(bias);
        if (EXPERT_GROUPS > 1) drop_groups(bias);
        rank_keys();
    }

    DEVICE float weight(int e) const {
        return PLAIN ? fast_exp2((values[e] - values[chosen[0]]) * LOG2_E) : values[e];
    }

    // Stores the thread's own choice, so only the first CHOICES call it.
    DEVICE void store(int *ids, float *shares, const float *scales) const {
        float total = PLAIN ? 0 : 1e-20f;
        UNROLL for (int choice = 0; choice < CHOICES; choice++) total += weight(chosen[choice]);
        int e = chosen[thread_id()];
        ids[thread_id()] = e;
        shares[thread_id()] =
            weight(e) / (UNNORMALIZED ? 1 : total) * (ROUTE_SCALED ? scales[e] : 1);
    }
};
