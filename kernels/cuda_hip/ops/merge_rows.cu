// merge_rows.cu: the ops in which each result is a short sum of its inputs' elements. A thread
// makes BATCH. FUNCTION is 0 for JOIN, 1 for READ_STREAMS, 2 for WRITE_STREAMS and 3 for GATED_SUM.
// Constants: COLUMNS of the result; HEAD_DIM and OTHER_DIM, the widths of a head of x and of
// `other` in a JOIN, and else those of a stream; STREAMS; RESIDUAL if WRITE_STREAMS has an x.
#include "common.cuh"

DEVICE float merged(u64 row, int column, const float *x, const float *other, const float *gates,
                    const float *other_gates, float scale) {
    u64 at = row * COLUMNS + column;
    float y = 0;
    if (FUNCTION == 0) {
        u64 head = row * (COLUMNS / (HEAD_DIM + OTHER_DIM)) + column / (HEAD_DIM + OTHER_DIM);
        int e = column % (HEAD_DIM + OTHER_DIM);
        y = load_fresh(e < HEAD_DIM ? x + head * HEAD_DIM + e
                                    : other + head * OTHER_DIM + (e - HEAD_DIM));
    } else if (FUNCTION == 1) {
        UNROLL for (int s = 0; s < STREAMS; s++) {
            u64 from = (row * STREAMS + s) * COLUMNS + column;
            y += sigmoid(load_fresh(gates + from)) * load_fresh(x + from);
        }
    } else if (FUNCTION == 2) {
        y = scale * sigmoid(load_fresh(gates + row * STREAMS + column / HEAD_DIM)) *
            load_fresh(other + row * HEAD_DIM + column % HEAD_DIM);
        if (RESIDUAL) y += load_fresh(x + at);
    } else {
        y = 2 * sigmoid(-2 * load_fresh(gates + at)) * load_fresh(x + at) +
            tanhf(load_fresh(other_gates + at)) * load_fresh(other + at);
    }
    return y;
}

KERNEL(1)
merge_rows(PARAMETERS(MERGE_ROWS_ARGUMENTS)) {
    begin_kernel();
    u64 row = blockIdx.x;
    int first = blockIdx.y * BATCH * THREADS + thread_id();
    if (row >= *n_rows) return;
    float y[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
        y[i] =
            merged(row, min(first + i * THREADS, COLUMNS - 1), x, other, gates, other_gates, scale);
    }
    UNROLL for (int i = 0; i < BATCH; i++) {
        if (first + i * THREADS < COLUMNS) result[row * COLUMNS + first + i * THREADS] = y[i];
    }
}
