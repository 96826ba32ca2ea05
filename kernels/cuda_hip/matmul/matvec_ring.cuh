// matvec_ring.cuh: how a warp of matvec.cu multiplies on NVIDIA's GPUs. It streams its units
// through a private ring buffer (cp.async) in shared memory, which it fills while the previous
// kernel still runs.
#pragma once
#include "matvec_input.cuh"

typedef float Accumulators[4];

template <class F> struct Stream : Cursor<F> {
    typedef Layout<F> L;
    static constexpr int DEPTH = RING_BYTES / L::FOOTPRINT;
    u8 *ring;
    int write_at = 0, read_at = 0;

    static DEVICE int advance(int at) {
        return at == (DEPTH - 1) * L::FOOTPRINT ? 0 : at + L::FOOTPRINT;
    }

    DEVICE void fetch() {
        if (this->tiles_left > 0) {
            warp_copy<L::FOOTPRINT, true>(ring + write_at, this->footprint());
            write_at = advance(write_at);
            this->move_on();
        }
        copy_commit();
    }

    DEVICE void start(u8 *own_ring) {
        ring = own_ring;
        for (int i = 0; i < DEPTH; i++) fetch();
    }

    // Returns the next unit's footprint, which stays until the next fetch.
    DEVICE const u8 *take() {
        copy_wait<DEPTH - 1>();
        warp_sync();
        const u8 *footprint = ring + read_at;
        read_at = advance(read_at);
        return footprint;
    }
};

template <class F>
DEVICE void multiply(const Shared &s, Stream<F> &stream, int phase, Accumulators &sum) {
    int g = lane_id() / 4, t = lane_id() % 4;
    for (int unit = stream.first_unit; unit < stream.end_unit; unit++) {
        F weights = Layout<F>::load(stream.take(), phase * HELD + unit);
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
