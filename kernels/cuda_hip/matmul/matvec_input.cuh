// matvec_input.cuh: what the warps of a matvec multiply: the block's input, and their own weights.
#pragma once
#include "activations.cuh"

constexpr int TILES_A_ROUND = WARPS / SPLIT, HELD = UNITS / PHASES;
static_assert(UNITS % PHASES == 0 && (PHASES == 1 || !NORM), "the input cannot be divided so");

struct Shared {
    u8 ring[WARPS][RING_BYTES];
    u8 x[HELD * TOKENS * 256];
    float2 partial[2][WARPS][TOKENS][8]; // rounds alternate, so that each needs one barrier
    float factor[HELD][TOKENS];
    float squares[TOKENS][WARPS];
};
static_assert(::GRID_BYTES + sizeof(Shared) <= SHARED_BYTES, "the host's size is wrong");

// A warp stages a unit of a token, whose products are to be multiplied by `factor`.
DEVICE void stage_unit(Shared &s, int token, int unit, Four four, float &squares,
                       float factor = 1) {
    float largest = four.weigh(squares);
    Range range(__uint_as_float(warp_max_u32(__float_as_uint(largest))));
    *(uint2 *)(s.x + packed_at<TOKENS>(token, unit * UNIT + 4 * lane_id())) =
        four.halves(range.to_half);
    if (lane_id() == 0) s.factor[unit][token] = range.from_half * factor;
}

// Every block converts the whole input. A range for each unit needs no agreement between warps.
struct Input {
    static constexpr int EACH = ceil_div(HELD, WARPS), ITEMS = EACH * TOKENS;
    // A norm's weights come from memory, not the cache, so they are asked for early if they fit.
    static constexpr bool EARLY = NORM_WEIGHT && EACH <= 4;
    static constexpr int BATCH = INPUT_GLU || (NORM_WEIGHT && !EARLY) ? 4 : 8;
    const float *x, *norm_weight, *gates;
    int n_tokens;
    Gating gating;
    float4 weights[EARLY ? EACH : 1];

    static DEVICE int column_of(int each) {
        return (each * WARPS + warp_id()) * UNIT + 4 * lane_id();
    }

    DEVICE void load_weights() {
        UNROLL for (int i = 0; EARLY && i < EACH; i++) {
            weights[i] = load_four<COLUMNS>(norm_weight, column_of(i));
        }
    }

    DEVICE void convert(Shared &s, int phase) const {
        float squares[TOKENS] = {};
        UNROLL for (int first = 0; first < ITEMS; first += BATCH) {
            Four four[BATCH];
            float4 own_gates[BATCH];
            UNROLL for (int i = first; i < first + BATCH && i < ITEMS; i++) {
                int token = TOKENS == 1 ? 0 : min(i / EACH, n_tokens - 1);
                const float *row = x + (u64)token * COLUMNS;
                int column = phase * HELD * UNIT + column_of(i % EACH);
                if (INPUT_GLU)
                    own_gates[i - first] = load_four<COLUMNS>(gates + (u64)token * COLUMNS, column);
                if (EARLY)
                    four[i - first] = {load_four<COLUMNS>(row, column), weights[i % EACH]};
                else
                    four[i - first].load(row, norm_weight, column);
            }
            UNROLL for (int i = first; i < first + BATCH && i < ITEMS; i++) {
                int token = i / EACH, unit = i % EACH * WARPS + warp_id();
                if (HELD % WARPS && unit >= HELD) continue;
                if (INPUT_GLU)
                    four[i - first].x = gating.apply(four[i - first].x, own_gates[i - first]);
                stage_unit(s, token, unit, four[i - first], squares[token]);
            }
        }
        UNROLL for (int token = 0; NORM && token < TOKENS; token++) {
            float sum = warp_reduce(squares[token], Sum());
            if (lane_id() == 0) s.squares[token][warp_id()] = sum;
        }
        __syncthreads();
    }

    // Returns the factor that the norm leaves for a token's results.
    static DEVICE float norm(const Shared &s, int token, float epsilon) {
        float squares = 0;
        UNROLL for (int i = 0; NORM && i < WARPS; i++) squares += s.squares[token][i];
        return NORM ? inverse_rms(squares, COLUMNS, epsilon) : 1;
    }
};

// Returns the products of a pair of rows, in one of the tiles of a round.
DEVICE float2 sum_partials(const Shared &s, int side, int tile, int token, int pair) {
    float2 product = make_float2(0, 0);
    UNROLL for (int i = 0; i < SPLIT; i++) {
        float2 p = s.partial[side][tile * SPLIT + i][token][pair];
        product = make_float2(product.x + p.x, product.y + p.y);
    }
    return product;
}

// A cursor walks one warp's weights, in the order that it needs them.
template <class F> struct Cursor {
    const u8 *tile;
    int tiles_left, first_unit, end_unit, unit, phase = 0;

    DEVICE const u8 *footprint() const {
        return tile + Layout<F>::footprint_at(phase * HELD + unit);
    }

    DEVICE void move_on() {
        if (++unit != end_unit) return;
        unit = first_unit;
        phase = (phase + 1) % PHASES;
        if (phase != 0) return;
        tile += TILES_A_ROUND * Layout<F>::tile_bytes(UNITS);
        tiles_left -= TILES_A_ROUND;
    }
};
