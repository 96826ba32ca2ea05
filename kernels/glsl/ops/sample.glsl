// sample.glsl: what the two stages of on-device sampling (SAMPLE) share. Logits go in chunks of
// 128. Drivers may assume that floats are finite, so a banned token has the logit BANNED, and a NaN
// or +infinity is SPOILT. A chunk's summary is its largest logit, then its mass relative to that,
// plain and tempered.
// Constants: VOCABULARY.
#include "common.glsl"

const uint CHUNKS = CEIL_DIV(VOCABULARY, 128);
const float BANNED = -3e38, SPOILT = 3e38;

struct Controls {
    float temperature, top_k, top_p, min_p, drawn;
};

Controls controls_of(Address all, uint row) {
    Floats c = Floats(row_at(all, row, 20));
    return Controls(c.at[0], c.at[1], c.at[2], c.at[3], c.at[4]);
}

float sharpness_of(Controls c) {
    return c.temperature > 0 ? LOG2_E / max(c.temperature, 1e-30) : 1;
}

// Returns e^((logit - largest) / temperature), given its sharpness. It is exact for the largest
// itself.
float weight_of(float logit, float largest, float sharpness) {
    return logit == BANNED    ? 0
           : logit == largest ? 1
                              : exp2(max((logit - largest) * sharpness, -200));
}
