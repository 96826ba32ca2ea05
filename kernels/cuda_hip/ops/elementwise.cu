// elementwise.cu: the elementwise ops and row copies: GATHER_ROWS, SLICE and SOFTCAP, and ADD and
// GLU as a bare tail. A thread takes four values of row blockIdx.x. Constants: IS_GATHER,
// IS_SOFTCAP.
#include "tail.cuh"

KERNEL(1)
elementwise(PARAMETERS(ELEMENTWISE_ARGUMENTS)) {
    begin_kernel();
    int row = blockIdx.x, first = blockIdx.y * 4 * THREADS + thread_id();
    if (row >= *n_rows) return;
    x += (u64)(IS_GATHER ? load_fresh(rows + row) : row) * x_columns;
    u64 at = (u64)row * columns;
    float v[4], with[4] = {};
    UNROLL for (int i = 0; i < 4; i++) {
        int column = min(first + i * THREADS, columns - 1);
        v[i] = load_fresh(x + column);
        if (TAIL) with[i] = load_fresh(other + at + column);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        if (IS_SOFTCAP) v[i] = limit * tanhf(v[i] / limit);
        if (first + i * THREADS < columns)
            result[at + first + i * THREADS] = finish(v[i], with[i], scale);
    }
}
