// prefill_codes.cuh: dequantizes POSITIONS of a quantized KV cache to f16, for
// attention_prefill.cu. They are copied to shared memory as they are, and expanded there once for
// all of a block's queries.
#pragma once
#include "attention.cuh"

template <int BITS> struct alignas(16) StagedCodes {
    u8 rows[POSITIONS][QuantizedCache<BITS>::ROW_BYTES];
    float scales[POSITIONS];

    DEVICE void fetch(QuantizedCache<BITS> from) {
        constexpr int COPIES = sizeof rows / 16;
        UNROLL for (int i = 0; i < ceil_div(COPIES, THREADS); i++) {
            u32 item = i * THREADS + thread_id();
            if (COPIES % THREADS == 0 || item < COPIES)
                copy_async((u8 *)rows + 16 * item, from.row + 16 * item);
        }
        if (thread_id() < POSITIONS / 4)
            copy_async(scales + 4 * thread_id(), from.scale + 4 * thread_id());
    }

    // Expands the elements from `first` on. Positions from `count` on become zeros.
    template <int STRIDE>
    DEVICE void expand(u16 (&dst)[POSITIONS][STRIDE], int first, int count) const {
        constexpr int ACROSS = STRIDE / 16;
        UNROLL for (int i = 0; i < POSITIONS * ACROSS / THREADS; i++) {
            // Eight neighbouring threads take two rows, so that their stores meet in no bank.
            u32 item = i * THREADS + thread_id(), column = item % ACROSS;
            int position = item / ACROSS ^ (ACROSS > 4 ? item / 4 % 2 : 0);
            Sixteen<BITS> codes;
            codes.template load<false>(rows[position], first / 16 + column);
            // Levels are divided by 128, which keeps a small scale out of f16's subnormals.
            float scale = position < count ? 128 * scales[position] : 0;
            u32 factor = h2_pack(scale, scale), h[8];
            UNROLL for (int j = 0; j < 8; j++) {
                u32 raised = pick_bytes(codes.levels(j / 2), 0x64646464u, j % 2 ? 0x4342 : 0x4140);
                h[j] = h2_mul(h2_fma(raised, h2_pack(0x1p-7f, 0x1p-7f), h2_pack(-9, -9)), factor);
            }
            uint4 *out = (uint4 *)&dst[position][16 * column];
            out[0] = make_uint4(h[0], h[1], h[2], h[3]),
            out[1] = make_uint4(h[4], h[5], h[6], h[7]);
        }
    }
};

struct Staged {
    StagedCodes<8> k;
    StagedCodes<V_BITS> v;

    DEVICE void fetch(u16 *k_cache, u16 *v_cache, int page, int head, int offset) {
        k.fetch(QuantizedCache<8>::at(k_cache, page, head, offset));
        v.fetch(QuantizedCache<V_BITS>::at(v_cache, page, head, offset));
        copy_commit();
    }
};
