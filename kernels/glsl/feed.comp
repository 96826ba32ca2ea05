#version 460
// FEED: a thread takes one token.
#include "common.glsl"

layout(push_constant) uniform Arguments {
    uint64_t n_rows, tokens, sampled, result;
};

void main() {
    uint row = gl_WorkGroupID.x * THREADS + thread_id();
    if (row >= count_at(n_rows)) return;
    int token = Ints(tokens).at[row];
    if (token < 0) token = max(0, Ints(sampled).at[-1 - token]);
    OutInts(result).at[row] = token;
}
