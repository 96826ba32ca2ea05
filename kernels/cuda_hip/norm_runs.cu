// NORM where it is not fused. A block takes run blockIdx.y of row blockIdx.x. weight may be null.
#include "common.cuh"

KERNEL(1)
norm_runs(const int *n_rows, const float *x, const float *weight, float *out, int width,
          float epsilon) {
    begin_kernel();
    if (blockIdx.x >= *n_rows) return;
    u64 start = ((u64)blockIdx.x * gridDim.y + blockIdx.y) * width;
    float squares = 0;
    for (int i = threadIdx.x; i < width; i += THREADS) {
        float v = load_fresh(x + start + i);
        squares += v * v;
    }
    float scale = inverse_rms(block_reduce(squares, Sum()), width, epsilon);
    for (int i = threadIdx.x; i < width; i += THREADS)
        out[start + i] = load_fresh(x + start + i) * scale * (weight ? weight[i] : 1);
}
