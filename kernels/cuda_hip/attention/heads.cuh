// heads.cuh: QK-norm and RoPE (rotary position embedding) of one head, and the paged KV cache's
// layout.
// Constants: HEAD_DIM, PADDED_DIM, Q_HEADS, KV_HEADS, PAGE_LENGTH; Q_NORM, K_NORM, V_NORM; ROTATED
// elements of a head (0 for no rope) and ADJACENT, their pairing; TURNS if `frequencies` holds each
// row's cosines and sines; the floats EPSILON_BITS, MAGNITUDE_BITS and SCALE_BITS; LATENT, the
// width of values that lie in the keys' cache, or 0.
#pragma once
#include "kv_codes.cuh"

// An f16 cache is [page][head][position][PADDED_DIM] halves, with zeros for padding.
DEVICE u64 cache_row(int page, int head, int offset) {
    return (((u64)page * KV_HEADS + head) * PAGE_LENGTH + offset) * PADDED_DIM;
}

DEVICE u16 half_bits(float x) {
    return (u16)h2_pack(x, 0);
}

// This is a warp's share of a head's norm and rotation. Setting it up reads only constants.
struct HeadTransform {
    static constexpr int PAIRS = PADDED_DIM / 64;
    float2 weight[PAIRS], turn[PAIRS];

    // Returns either element of the lane's pair i.
    static DEVICE int element(int i, int which) {
        int pair = 32 * i + lane_id();
        return ADJACENT || pair >= ROTATED / 2 ? 2 * pair + which : pair + which * (ROTATED / 2);
    }

    DEVICE void set_weight(const float *w) {
        UNROLL for (int i = 0; i < PAIRS; i++) {
            bool has = w && element(i, 0) < HEAD_DIM;
            weight[i] = has ? make_float2(w[element(i, 0)], w[element(i, 1)]) : make_float2(1, 1);
        }
    }

    // Null frequencies mean no rotation.
    DEVICE void set_position(const float *frequencies, int row, int position) {
        float magnitude = __uint_as_float(MAGNITUDE_BITS);
        UNROLL for (int i = 0; i < PAIRS; i++) {
            turn[i] = make_float2(1, 0);
            if (!frequencies || 32 * i + lane_id() >= ROTATED / 2) continue;
            if (TURNS) {
                turn[i] = load_fresh((const float2 *)frequencies + (u64)row * (ROTATED / 2) +
                                     32 * i + lane_id());
                continue;
            }
            // The fast sine is accurate only near zero: take off whole turns, with 2 pi in two
            // parts.
            float angle = __fmul_rn(position, frequencies[32 * i + lane_id()]);
            float turns = rintf(angle * 0.15915494309189535f);
            angle = fmaf(turns, 1.7484555e-7f, fmaf(turns, -6.2831855f, angle));
            turn[i] = make_float2(magnitude * __cosf(angle), magnitude * __sinf(angle));
        }
    }

    static DEVICE void load(float2 (&x)[PAIRS], const float *head) {
        UNROLL for (int i = 0; i < PAIRS; i++) {
            x[i] = make_float2(0, 0);
            if (element(i, 0) < HEAD_DIM)
                x[i] =
                    make_float2(load_fresh(head + element(i, 0)), load_fresh(head + element(i, 1)));
        }
    }

    // Calls store(element, value) for every element up to PADDED_DIM.
    template <class Store>
    DEVICE void apply(const float2 (&x)[PAIRS], bool norm, Store store) const {
        float scale = 1, squares = 0;
        UNROLL for (int i = 0; i < PAIRS; i++) squares += x[i].x * x[i].x + x[i].y * x[i].y;
        if (norm)
            scale =
                inverse_rms(warp_reduce(squares, Sum()), HEAD_DIM, __uint_as_float(EPSILON_BITS));
        UNROLL for (int i = 0; i < PAIRS; i++) {
            float a = x[i].x * scale * weight[i].x, b = x[i].y * scale * weight[i].y;
            store(element(i, 0), a * turn[i].x - b * turn[i].y);
            store(element(i, 1), a * turn[i].y + b * turn[i].x);
        }
    }

    // This also applies the Hadamard rotation of a quantized KV cache. `staged` is the warp's own
    // shared memory, for one head.
    DEVICE WarpHead<PADDED_DIM> apply_and_rotate(const float2 (&x)[PAIRS], bool norm,
                                                 float *staged) const {
        apply(x, norm, [&](int at, float value) { staged[at] = value; });
        WarpHead<PADDED_DIM> head;
        head.rotate<false>(staged);
        return head;
    }
};
