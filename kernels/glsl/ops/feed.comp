#version 460
// feed.comp: FEED, which passes sampled tokens to the next step without a trip to the host. A
// thread takes one token.
#define ARGUMENTS FEED_ARGUMENTS
#include "common.glsl"

void main() {
    uint row = gl_WorkGroupID.x * THREADS + thread_id();
    if (row >= count_at(n_rows)) return;
    int token = Ints(tokens).at[row];
    if (token < 0) token = max(0, Ints(sampled).at[-1 - token]);
    OutInts(result).at[row] = token;
}
