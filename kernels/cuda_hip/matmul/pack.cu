// pack.cu: activation packing. It prepares the GEMM's input: an optional RMSNorm, then f16 in
// groups of 8 tokens, with the factor that restores the scale of each token's results. A block
// takes one token, or with CHOICE_INPUTS one of its choices. With CHOICES, each choice gets a copy
// in its place among the experts.
#include "activations.cuh"

constexpr int FOURS = ceil_div(UNITS * UNIT, 4 * THREADS);

KERNEL(1)
pack(PARAMETERS(PACK_ARGUMENTS)) {
    begin_kernel();
    int token = blockIdx.x;
    if (token >= *n_rows) return;
    Four four[FOURS];
    UNROLL for (int i = 0; i < FOURS; i++) {
        four[i].load(x + ((u64)token * gridDim.y + blockIdx.y) * COLUMNS, norm_weight,
                     4 * (i * THREADS + thread_id()));
    }
    float squares = 0, largest = 0;
    UNROLL for (int i = 0; i < FOURS; i++) largest = fmaxf(largest, four[i].weigh(squares));
    Range range(block_reduce(largest, Max()), headroom);
    float norm = NORM ? inverse_rms(block_reduce(squares, Sum()), COLUMNS, epsilon) : 1;
    for (int copy = 0; copy < (CHOICES && !CHOICE_INPUTS ? CHOICES : 1); copy++) {
        int place = CHOICES ? load_fresh(places + token * CHOICES + blockIdx.y + copy) : token;
        u8 *group = packed_x + (u64)(place / 8) * UNITS * 2048;
        UNROLL for (int i = 0; i < FOURS; i++) {
            int column = 4 * (i * THREADS + thread_id());
            if (column < UNITS * UNIT)
                *(uint2 *)(group + packed_at<8>(place % 8, column)) = four[i].halves(range.to_half);
        }
        if (thread_id() == 0) factors[place] = range.from_half * norm;
    }
}
