// ADD, GLU and GATHER_ROWS where they are not fused. A thread takes one value of row blockIdx.x.
// Constants: IS_ADD and IS_GATHER; with neither it is a GLU.
#include "common.cuh"

KERNEL(1) elementwise(const int *n_rows, const float *a, const void *b, float *out, int columns) {
    begin_kernel();
    int row = blockIdx.x, column = blockIdx.y * THREADS + threadIdx.x;
    if (row >= *n_rows || column >= columns) return;
    u64 at = (u64)row * columns + column;
    if (IS_GATHER) {
        out[at] = load_fresh(a + (u64)load_fresh((const int *)b + row) * columns + column);
        return;
    }
    float x = load_fresh(a + at), y = load_fresh((const float *)b + at);
    out[at] = IS_ADD ? x + y : glu(x, y);
}
