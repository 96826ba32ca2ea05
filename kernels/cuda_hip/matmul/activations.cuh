// activations.cuh: the matmuls' input. It applies a fused RMSNorm, and turns f32 rows into the f16
// or int8 that the matrix instructions take.
// Constants: COLUMNS; NORM, and NORM_WEIGHT if that norm has a weight; or in their place INPUT_GLU,
// 1 plus an activation, to gate the input, and INPUT_HEAD if its heads of that width are normed
// first.
#pragma once
#include "formats.cuh"

constexpr int UNITS = ceil_div(COLUMNS, UNIT);

// A range has the powers of two that move a largest magnitude to just under 2^(15 - headroom) and
// back. Activations can be far outside the f16 range, at either end.
struct Range {
    float to_half, from_half;

    DEVICE explicit Range(float largest, int headroom = 0) {
        int exponent = max(15, (int)(__float_as_uint(largest) >> 23) + headroom);
        to_half = __uint_as_float((268 - exponent) << 23);
        from_half = __uint_as_float((exponent - 14) << 23);
    }
};

DEVICE float largest_magnitude(float4 v) {
    return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
}

// These are four neighbouring activations. A norm's weight is applied here, and its 1 / rms to the
// matmul's result.
struct Four {
    float4 x, weight;

    DEVICE void load(const float *row, const float *norm_weight, int column) {
        x = load_four<COLUMNS>(row, column);
        if (NORM_WEIGHT) weight = load_four<COLUMNS>(norm_weight, column);
    }
    // Returns the largest magnitude.
    DEVICE float weigh(float &squares) {
        if (NORM) squares += x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w;
        if (NORM_WEIGHT)
            x = make_float4(x.x * weight.x, x.y * weight.y, x.z * weight.z, x.w * weight.w);
        return largest_magnitude(x);
    }
    DEVICE uint2 halves(float scale) const {
        return make_uint2(h2_pack(x.x * scale, x.y * scale), h2_pack(x.z * scale, x.w * scale));
    }
};

// This is the output gate of attention or of the delta rule. A warp's lanes have the fours of a
// unit.
struct Gating {
    static constexpr int WIDTH = INPUT_HEAD ? INPUT_HEAD : 4;
    float4 weight;
    float epsilon;

    DEVICE Gating(const float *norm_weight, float norm_epsilon) : epsilon(norm_epsilon) {
        if (INPUT_HEAD) weight = load_four<WIDTH>(norm_weight, 4 * lane_id() % WIDTH);
    }
    DEVICE float4 apply(float4 x, float4 gates) const {
        if (INPUT_HEAD)
            x = x * weight *
                inverse_rms(warp_reduce<1, WIDTH / 4>(dot(x, x), Sum()), WIDTH, epsilon);
        return make_float4(glu<INPUT_GLU - 1>(gates.x, x.x), glu<INPUT_GLU - 1>(gates.y, x.y),
                           glu<INPUT_GLU - 1>(gates.z, x.z), glu<INPUT_GLU - 1>(gates.w, x.w));
    }
};

// Returns where a column goes, in bytes, among GROUP tokens that are stored together. A unit is
// four quarters, each with 16 bytes for every token and t: the operands of two steps.
template <int GROUP> DEVICE int packed_at(int token, int column) {
    int quarter = column / UNIT * 4 + column / 8 % 4;
    return (quarter * GROUP * 4 + vector_of<GROUP>(token, column / 32 % 4)) * 16 + column % 8 * 2;
}

// For wgmma, a panel is a unit of 32 tokens as a swizzled matrix. The panels of those tokens follow
// each other. Step j of the weights meets its columns from 16j on.
constexpr int PANEL_TOKENS = 32, PANEL_BYTES = PANEL_TOKENS * UNIT * 2;

// This is a unit of 8 tokens that are quantized to int8, with a scale for each strip of 32 columns.
// The scales and sums are of values that their token's range has moved.
struct QuantizedGroup {
    u32 codes[4][32][2]; // of a strip, as lane 4g + t holds them: steps t and 4 + t of token g
    float scales[4][8];  // of a strip, for each token
    u16 sums[8][8];      // of each 16 columns of a token, as halves
};

// So that the sum of 16 values is in f16's range too.
constexpr int SUM_HEADROOM = 4;

// Adding this to a float rounds it to an integer, which is then in the low bits. Adding an integer
// to its bits converts that to a float.
constexpr float INTEGER_BIAS = 0x1.8p23f;
