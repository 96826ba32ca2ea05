// pack.cu: activation packing. It prepares the GEMM's input: an optional RMSNorm, then f16 or int8
// in groups of 8 tokens, with the factor that restores the scale of each token's results. A block
// takes one token, or with CHOICE_INPUTS one of its choices. With CHOICES, each choice gets a copy
// in its place among the experts. Constants, besides activations.cuh's: INT8; SWIZZLED, for f16 in
// panels.
#include "activations.cuh"
#include "swizzle.cuh"

constexpr int FOURS = ceil_div(UNITS * UNIT, 4 * THREADS);
constexpr int COPIES = CHOICES && !CHOICE_INPUTS ? CHOICES : 1;

// Eight neighbouring threads quantize a strip together.
struct QuantizedFour {
    u32 codes;
    float scale, sum;

    DEVICE explicit QuantizedFour(float4 v) {
        float largest = fmaxf(warp_reduce<1, 8>(largest_magnitude(v), Max()), 1e-30f);
        float to_code = __fdividef(127, largest);
        auto code = [=](float x) { return __float_as_uint(fmaf(x, to_code, INTEGER_BIAS)); };
        codes = pick_bytes(pick_bytes(code(v.x), code(v.z), 0x40),
                           pick_bytes(code(v.y), code(v.w), 0x40), 0x5410);
        scale = largest * (1.f / 127);
        sum = warp_reduce<1, 4>(v.x + v.y + v.z + v.w, Sum());
    }

    DEVICE void store(u8 *packed_x, int place, int column) const {
        int token = place % 8, unit = column / UNIT, strip = column / 32 % 4, step = column / 4 % 8;
        QuantizedGroup &group = ((QuantizedGroup *)packed_x)[(u64)(place / 8) * UNITS + unit];
        group.codes[strip][4 * token + step % 4][step / 4] = codes;
        if (step == 0) group.scales[strip][token] = scale;
        if (step % 4 == 0) group.sums[token][2 * strip + step / 4] = h2_pack(sum, 0);
    }
};

// A warp has a unit. A step of a panel has the first pairs of its four strips and then the second
// pairs, so the lanes of neighbouring strips swap a pair.
struct SwizzledFour {
    uint2 pairs;

    DEVICE explicit SwizzledFour(uint2 halves) {
        bool is_odd = lane_id() / 8 % 2;
        u32 other = shuffle_xor(is_odd ? halves.x : halves.y, 8);
        pairs = is_odd ? make_uint2(other, halves.y) : make_uint2(halves.x, other);
    }

    DEVICE void store(u8 *packed_x, int place, int column) const {
        int strip = column / 32 % 4, step = column / 4 % 8;
        u8 *panel = packed_x + ((u64)(place / PANEL_TOKENS) * UNITS + column / UNIT) * PANEL_BYTES;
        *(uint2 *)(panel + swizzled_at<UNIT>(place % PANEL_TOKENS,
                                             16 * step + strip % 2 * 8 + strip / 2 * 4)) = pairs;
    }
};

KERNEL(1)
pack(PARAMETERS(PACK_ARGUMENTS)) {
    release_next();
    int token = blockIdx.x, n_tokens = *n_rows;
    auto column_of = [](int i) { return 4 * (i * THREADS + (int)thread_id()); };
    Four four[FOURS];
    UNROLL for (int i = 0; NORM_WEIGHT && i < FOURS; i++) {
        four[i].weight = load_four<COLUMNS>(norm_weight, column_of(i));
    }
    Gating gating(norm_weight, epsilon);
    await_previous();
    if (token >= n_tokens) return;
    UNROLL for (int i = 0; i < FOURS; i++) {
        four[i].x =
            load_four<COLUMNS>(x + ((u64)token * gridDim.y + blockIdx.y) * COLUMNS, column_of(i));
    }
    float4 gates[FOURS];
    UNROLL for (int i = 0; INPUT_GLU && i < FOURS; i++) {
        gates[i] = load_four<COLUMNS>(input_gates + (u64)token * COLUMNS, column_of(i));
    }
    UNROLL for (int i = 0; INPUT_GLU && i < FOURS; i++) four[i].x =
        gating.apply(four[i].x, gates[i]);
    int place[COPIES];
    UNROLL for (int i = 0; i < COPIES; i++) {
        place[i] = CHOICES ? load_fresh(places + token * CHOICES + blockIdx.y + i)
                           : token * gridDim.y + blockIdx.y;
    }
    float squares = 0, largest = 0;
    UNROLL for (int i = 0; i < FOURS; i++) largest = fmaxf(largest, four[i].weigh(squares));
    Range range(block_reduce(largest, Max()), INT8 ? SUM_HEADROOM : headroom);
    UNROLL for (int i = 0; i < FOURS; i++) {
        int column = column_of(i);
        if (column >= UNITS * UNIT) continue;
        if constexpr (INT8) {
            QuantizedFour quantized(four[i].x * range.to_half);
            UNROLL for (int j = 0; j < COPIES; j++) quantized.store(packed_x, place[j], column);
        } else if constexpr (::SWIZZLED) {
            SwizzledFour swizzled(four[i].halves(range.to_half));
            UNROLL for (int j = 0; j < COPIES; j++) swizzled.store(packed_x, place[j], column);
        } else {
            UNROLL for (int j = 0; j < COPIES; j++) {
                u8 *group = packed_x + (u64)(place[j] / 8) * UNITS * 2048;
                *(uint2 *)(group + packed_at<8>(place[j] % 8, column)) =
                    four[i].halves(range.to_half);
            }
        }
    }
    float norm = NORM ? inverse_rms(block_reduce(squares, Sum()), COLUMNS, epsilon) : 1;
    UNROLL for (int j = 0; j < COPIES; j++) {
        if (thread_id() == 0) factors[place[j]] = range.from_half * norm;
    }
}
