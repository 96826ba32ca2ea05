// gemm_int8.cuh: how a warp of gemm.cu multiplies a unit on NVIDIA's int8 tensor cores. The
// weights' codes are used as they are. Each strip of 32 columns is one integer product, which then
// takes the weights' scale and the token's.
//
// A product starts from the bits of INTEGER_BIAS, so its result is that float plus the sum. One FMA
// removes the bias and applies the weights' scale, exactly, and a second applies the token's. What
// is left of a format's offsets, once its codes are centred, multiplies the tokens' sums in f16.
#pragma once
#include "gemm_f16.cuh"

// It takes the first USED groups.
template <class F, int USED = GROUPS> struct Int8Product {
    typedef typename F::Set Set;

    // This is a strip of a tile, as an MMA takes it.
    struct Strip {
        u32 codes[4];
        float scale[F::SCALES][2], unbias[2]; // of the upper row and the lower
    };

    static DEVICE Strip load_strip(const u8 *body, const float2 (&own_scales)[F::SCALES],
                                   int strip) {
        Strip s;
        UNROLL for (int i = 0; i < 4; i++) s.codes[i] = Set::bytes(body, strip, i / 2, i % 2);
        UNROLL for (int i = 0; i < F::SCALES; i++) {
            s.scale[i][0] = from_quad(own_scales[i].x, strip);
            s.scale[i][1] = from_quad(own_scales[i].y, strip);
        }
        UNROLL for (int row = 0; row < 2; row++) {
            float all =
                F::SCALES == 1 ? s.scale[0][row] : s.scale[0][row] + s.scale[F::SCALES - 1][row];
            s.unbias[row] = -INTEGER_BIAS * all;
        }
        return s;
    }

    static DEVICE void multiply_strip(float (&c)[4], const Strip &s, uint2 b, float2 token_scales) {
        u32 start = __float_as_uint(INTEGER_BIAS), sums[F::SCALES][4];
        if constexpr (F::SCALES == 1) {
            mma_bytes(sums[0], s.codes, b.x, b.y, start);
        } else {
            mma_bytes_shallow(sums[0], s.codes[0], s.codes[1], b.x, start);
            mma_bytes_shallow(sums[1], s.codes[2], s.codes[3], b.y, start);
        }
        UNROLL for (int i = 0; i < 4; i++) {
            float product = s.unbias[i / 2];
            UNROLL for (int j = 0; j < F::SCALES; j++) {
                product = fmaf(__uint_as_float(sums[j][i]), s.scale[j][i / 2], product);
            }
            c[i] = fmaf(product, i % 2 ? token_scales.y : token_scales.x, c[i]);
        }
    }

    // The product's eight columns are the unit's runs of 16.
    static DEVICE void add_offsets(Accumulators &acc, F (&own)[TILES], const QuantizedGroup *x) {
        u32 centre = h2_pack(Set::CENTRE, Set::CENTRE), upper[TILES], lower[TILES];
        UNROLL for (int i = 0; i < TILES; i++) {
            u32 first = h2_fma(own[i].scale[0], centre, own[i].offset[0]);
            u32 second = h2_fma(own[i].scale[F::SCALES - 1], centre, own[i].offset[F::SCALES - 1]);
            upper[i] = pick_bytes(first, second, 0x5410),
            lower[i] = pick_bytes(first, second, 0x7632);
        }
        UNROLL for (int n = 0; n < USED; n++) {
            u32 sums = ((const u32 *)x[n].sums)[lane_id()];
            UNROLL for (int i = 0; i < TILES; i++) mma_shallow(acc[i][n], upper[i], lower[i], sums);
        }
    }

    template <class Work>
    static DEVICE void multiply(Accumulators &acc, const Footprint *tiles, const u8 *tokens,
                                int unit, Work meanwhile) {
        auto x = (const QuantizedGroup *)tokens;
        F own[TILES];
        float2 scales[TILES][F::SCALES];
        UNROLL for (int i = 0; i < TILES; i++) {
            own[i] = Layout<F>::load(tiles[i], unit);
            UNROLL for (int j = 0; j < F::SCALES; j++) {
                float2 pair = h2_unpack(own[i].scale[j]);
                scales[i][j] = make_float2(pair.x / Set::GAIN, pair.y / Set::GAIN);
            }
        }
        if constexpr (F::HAS_OFFSET) add_offsets(acc, own, x);
        meanwhile();
        // Unrolled, the compiler would load so far ahead that registers spill.
#pragma unroll 1
        for (int strip = 0; strip < 4; strip++) {
            Strip w[TILES];
            UNROLL for (int i = 0; i < TILES; i++) {
                w[i] = load_strip(tiles[i] + Layout<F>::body_in_footprint(unit), scales[i], strip);
            }
            UNROLL for (int n = 0; n < USED; n++) {
                uint2 b = *(const uint2 *)x[n].codes[strip][lane_id()];
                float2 token_scales = ((const float2 *)x[n].scales[strip])[lane_id() % 4];
                UNROLL for (int i = 0; i < TILES; i++)
                    multiply_strip(acc[i][n], w[i], b, token_scales);
            }
        }
    }
};
