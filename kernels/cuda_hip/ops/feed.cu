// feed.cu: FEED, which passes sampled tokens to the next step without a trip to the host. A thread
// takes one token.
#include "common.cuh"

KERNEL(1) feed(PARAMETERS(FEED_ARGUMENTS)) {
    begin_kernel();
    int row = blockIdx.x * THREADS + thread_id();
    if (row >= *n_rows) return;
    int token = load_fresh(tokens + row);
    result[row] = token >= 0 ? token : max(0, load_fresh(sampled + (-1 - token)));
}
