#version 460
// MOE_ROUTE. A block takes one token. An expert's rank is how many others beat it, so nothing is
// sorted. Constants: EXPERTS, SLOTS, SCALED.
#include "common.glsl"

layout(push_constant) uniform Arguments {
    uint64_t n_rows, logits, scales, ids, shares;
};

shared uint keys[EXPERTS], chosen[MAX(SLOTS, 1)];

float weight_of(uint expert) {
    return exp2((float_of(keys[expert]) - float_of(keys[chosen[0]])) * LOG2_E);
}

void main() {
    if (gl_WorkGroupID.x >= count_at(n_rows)) return;
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) {
        uint bits = Words(logits).at[gl_WorkGroupID.x * EXPERTS + e];
        keys[e] = key_of(bits == 0x80000000 ? 0 : bits); // -0 ties with 0
    }
    barrier();
    for (uint e = thread_id(); e < EXPERTS; e += THREADS) {
        uint own = keys[e], rank = 0;
        for (uint first = 0; first < EXPERTS; first += 8) {
            UNROLLED(i, 8) {
                if (EXPERTS % 8 == 0 || first + i < EXPERTS)
                    rank += uint(first + i < e ? keys[first + i] >= own : keys[first + i] > own);
            }
        }
        if (rank < SLOTS) chosen[rank] = e;
    }
    barrier();
    if (thread_id() >= SLOTS) return;
    float total = 0;
    for (uint slot = 0; slot < SLOTS; slot++) total += weight_of(chosen[slot]);
    uint e = chosen[thread_id()], at = gl_WorkGroupID.x * SLOTS + thread_id();
    float share = weight_of(e) / total;
    if (SCALED != 0) share *= Floats(scales).at[e];
    OutWords(ids).at[at] = e;
    OutFloats(shares).at[at] = share;
}
