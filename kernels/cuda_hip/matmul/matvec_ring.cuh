// matvec_ring.cuh: how a warp of a matvec multiplies on NVIDIA's GPUs. It streams its units
// through a ring, and multiplies them on the tensor cores.
#pragma once
#include "matvec_input.cuh"
#include "ring.cuh"

typedef float Accumulators[4];

template <class F, class Walk = Cursor<F>> struct Stream : Walk {
    Ring<F> ring;

    DEVICE void fetch() {
        ring.fetch(this->footprint(), this->tiles_left > 0);
        this->move_on();
    }

    DEVICE void start(u8 *slots) {
        ring.start(slots);
        for (int i = 0; i < ring.DEPTH; i++) fetch();
    }
};

template <class F, class Walk>
DEVICE void multiply(const Shared &s, Stream<F, Walk> &stream, int phase, Accumulators &sum) {
    int g = lane_id() / 4, t = lane_id() % 4;
    for (int unit = stream.first_unit; unit < stream.end_unit; unit++) {
        F weights = Layout<F>::load(stream.ring.template take<0>(), phase * HELD + unit);
        const uint4 *x = (const uint4 *)s.x + unit * TOKENS * 16 + g % TOKENS * 4 + t;
        float even[4] = {}, odd[4] = {};
        UNROLL for (int quarter = 0; quarter < 4; quarter++) {
            uint4 b = x[quarter * TOKENS * 4];
            u32 a[4];
            weight_fragment(a, weights, 2 * quarter);
            mma(even, a, b.x, b.y);
            weight_fragment(a, weights, 2 * quarter + 1);
            mma(odd, a, b.z, b.w);
        }
        warp_sync();
        stream.fetch();
        UNROLL for (int i = 0; i < 4; i++) {
            sum[i] += (even[i] + odd[i]) * s.factor[unit][(2 * t + i % 2) % TOKENS];
        }
    }
}

DEVICE void share_accumulators(const Accumulators &sum, float2 (&acc)[TOKENS][8]) {
    int g = lane_id() / 4, t = lane_id() % 4;
    if (2 * t < TOKENS) acc[2 * t][g] = make_float2(sum[0], sum[2]);
    if (2 * t + 1 < TOKENS) acc[(2 * t + 1) % TOKENS][g] = make_float2(sum[1], sum[3]);
}
