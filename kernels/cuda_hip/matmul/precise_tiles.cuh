// precise_tiles.cuh: how a block of precise.cu multiplies 32 columns of 64 tokens by 128 rows, from
// shared memory. A thread has 64 of the sums. Constants: TF32, to use NVIDIA's tensor cores.
#pragma once
#include "common.cuh"

// The tokens come first, and then the rows. The ninth four spreads them over the banks.
typedef float4 Lines[64 + 128][9];

DEVICE float &element(float4 *fours, int i) {
    float4 &v = fours[i / 4];
    return i % 4 == 0 ? v.x : i % 4 == 1 ? v.y : i % 4 == 2 ? v.z : v.w;
}

// A thread makes 8 x 8 results.
struct ScalarTile {
    static DEVICE int token(int i) {
        return i / 8 * 8 + warp_id() / 2 * 4 + lane_id() / 8;
    }
    static DEVICE int row(int i) {
        return i % 8 * 16 + warp_id() % 2 * 8 + thread_id() % 8;
    }
    static DEVICE void multiply(float4 *sums, const Lines &lines) {
        _Pragma("unroll(AMD ? 1 : 2)") for (int k = 0; k < 8; k++) {
            float4 w[8];
            UNROLL for (int r = 0; r < 8; r++) w[r] = lines[64 + row(r)][k];
            UNROLL for (int t = 0; t < 8; t++) {
                float4 v = lines[token(8 * t)][k];
                UNROLL for (int r = 0; r < 8; r++) element(sums, 8 * t + r) =
                    dot(v, w[r], element(sums, 8 * t + r));
            }
        }
    }
};

#if AMD
typedef ScalarTile TensorTile;
#else
// This is 3xTF32: each number is the sum of two parts of 11 bits, and all their products but the
// smallest are taken. A warp has 32 rows.
struct TensorTile {
    struct Parts {
        u32 high[4], low[4];

        DEVICE void load(const float4 *own_row) {
            u32 whole[4];
            load_fragments(whole, own_row);
            UNROLL for (int i = 0; i < 4; i++) {
                high[i] = whole[i] & 0xffffe000u;
                low[i] = __float_as_uint(__uint_as_float(whole[i]) - __uint_as_float(high[i]));
            }
        }
    };

    static DEVICE int token(int i) {
        return i / 16 * 16 + i / 2 % 2 * 8 + lane_id() / 4;
    }
    static DEVICE int row(int i) {
        return warp_id() * 32 + i / 4 % 4 * 8 + lane_id() % 4 * 2 + i % 2;
    }
    // Tensor cores round their sums towards zero, so these are kept short.
    static DEVICE void multiply(float4 *sums, const Lines &lines) {
        int lane = lane_id();
        _Pragma("unroll 1") for (int first = 0; first < 8; first += 4) {
            Parts w[4];
            UNROLL for (int n = 0; n < 4; n++) w[n].load(
                &lines[64 + warp_id() * 32 + 8 * n + lane % 8][first + lane / 8]);
            UNROLL for (int m = 0; m < 4; m++) {
                float c[4][4] = {};
                UNROLL for (int k = 0; k < 4; k += 2) {
                    Parts x;
                    x.load(&lines[16 * m + lane % 16][first + k + lane / 16]);
                    UNROLL for (int i = 0; i < 12; i++) {
                        const u32 *b = (i / 4 == 1 ? w[i % 4].low : w[i % 4].high) + k;
                        mma_tf32(c[i % 4], i / 4 == 0 ? x.low : x.high, b[0], b[1]);
                    }
                }
                UNROLL for (int i = 0; i < 16; i++) element(sums, 16 * m + i) += c[i / 4][i % 4];
            }
        }
    }
};
#endif

template <bool USES_TENSOR_CORES> struct Tile : ScalarTile {};
template <> struct Tile<true> : TensorTile {};
