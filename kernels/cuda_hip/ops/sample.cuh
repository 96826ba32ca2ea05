// sample.cuh: what the two stages of on-device sampling (SAMPLE) share. Logits go in chunks of 128,
// four to a lane.
// Constants: VOCABULARY.
#pragma once
#include "common.cuh"

constexpr int CHUNK = 128, CHUNKS = ceil_div(VOCABULARY, CHUNK);

struct Controls {
    float temperature, top_k, top_p, min_p, uniform;
};

// Both sums are relative to the chunk's largest logit, which is +infinity if it holds a NaN.
struct alignas(16) ChunkSummary {
    float largest, mass, tempered_mass;
};

// Returns e^((logit - largest) / temperature), given log2(e) / temperature. It is exact for the
// largest itself.
DEVICE float weight_of(float logit, float largest, float sharpness) {
    return logit == -INFINITE ? 0 : logit == largest ? 1 : fast_exp2((logit - largest) * sharpness);
}
