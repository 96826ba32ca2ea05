#version 460
// NORM where it is not fused. A block takes run y of row x. The weight may be null.
#include "common.glsl"

layout(push_constant) uniform Arguments {
    uint64_t n_rows, x, weight, result, run_width, epsilon;
};

void main() {
    if (gl_WorkGroupID.x >= count_at(n_rows)) return;
    uint width = uint(run_width), run = gl_WorkGroupID.x * gl_NumWorkGroups.y + gl_WorkGroupID.y;
    Floats values = Floats(row_at(x, run, 4 * width));
    float squares = 0;
    for (uint i = thread_id(); i < width; i += THREADS) squares += values.at[i] * values.at[i];
    float scale = inverse_rms(block_sum(squares), width, float_argument(epsilon));
    for (uint i = thread_id(); i < width; i += THREADS) {
        float v = values.at[i] * scale;
        if (weight != 0) v *= Floats(weight).at[i];
        OutFloats(row_at(result, run, 4 * width)).at[i] = v;
    }
}
