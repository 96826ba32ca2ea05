// Projections of a few tokens, where the time goes in reading weights. There is one block for each
// multiprocessor, with a range of tiles. SPLIT warps share a tile's columns, so the block does
// WARPS / SPLIT tiles a round. Each warp streams its units through a private ring in shared memory,
// which it fills while the previous kernel still runs. With experts, blockIdx.y and z are a slot
// and a token, whose product is made alone. Constants, besides projection.cuh's: TOKENS (1, 2, 4 or
// 8), SPLIT, RING_BYTES for each warp; PHASES, the equal parts in which a long input with no norm
// passes through shared memory.
#include "projection.cuh"

constexpr int TILES_A_ROUND = WARPS / SPLIT, HELD = UNITS / PHASES;
static_assert(UNITS % PHASES == 0 && (PHASES == 1 || !NORM), "the input cannot be divided so");

struct Shared {
    u8 ring[WARPS][RING_BYTES];
    u8 x[HELD * TOKENS * 256];
    float2 partial[2][WARPS][TOKENS][8]; // rounds alternate, so that each needs one barrier
    float factor[HELD][TOKENS];
    float squares[TOKENS][WARPS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's size is wrong");

// Every block converts the whole input. A range for each unit needs no agreement between warps.
struct Input {
    static constexpr int EACH = ceil_div(HELD, WARPS), ITEMS = EACH * TOKENS;
    // A norm's weights come from memory, not the cache, so they are asked for early if they fit.
    static constexpr bool EARLY = NORM_WEIGHT && EACH <= 4;
    static constexpr int BATCH = NORM_WEIGHT && !EARLY ? 4 : 8;
    const float *x, *norm_weight;
    int n_tokens;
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
            UNROLL for (int i = first; i < first + BATCH && i < ITEMS; i++) {
                int token = TOKENS == 1 ? 0 : min(i / EACH, n_tokens - 1);
                const float *row = x + (u64)token * COLUMNS;
                int column = phase * HELD * UNIT + column_of(i % EACH);
                if (EARLY)
                    four[i - first] = {load_four<COLUMNS>(row, column), weights[i % EACH]};
                else
                    four[i - first].load(row, norm_weight, column);
            }
            UNROLL for (int i = first; i < first + BATCH && i < ITEMS; i++) {
                int token = i / EACH, unit = i % EACH * WARPS + warp_id();
                if (HELD % WARPS && unit >= HELD) continue;
                float largest = four[i - first].weigh(squares[token]);
                Range range(__uint_as_float(warp_max_u32(__float_as_uint(largest))));
                *(uint2 *)(s.x + packed_at<TOKENS>(token, column_of(i % EACH))) =
                    four[i - first].halves(range.to_half);
                if (lane_id() == 0) s.factor[unit][token] = range.from_half;
            }
        }
        UNROLL for (int token = 0; NORM && token < TOKENS; token++) {
            float sum = warp_reduce(squares[token], Sum());
            if (lane_id() == 0) s.squares[token][warp_id()] = sum;
        }
        __syncthreads();
    }
};

// One warp's weights, in the order it needs them.
template <class F> struct Stream {
    typedef Layout<F> L;
    static constexpr int DEPTH = RING_BYTES / L::WINDOW;
    const u8 *tile;
    u8 *ring;
    int tiles_left, first_unit, end_unit, unit, phase = 0, write_at = 0, read_at = 0;

    static DEVICE int advance(int at) {
        return at == (DEPTH - 1) * L::WINDOW ? 0 : at + L::WINDOW;
    }

    DEVICE void fetch() {
        if (tiles_left > 0) {
            warp_copy<L::WINDOW, true>(ring + write_at, tile + L::window_at(phase * HELD + unit));
            write_at = advance(write_at);
            if (++unit == end_unit) {
                unit = first_unit;
                phase = (phase + 1) % PHASES;
                if (phase == 0) {
                    tile += TILES_A_ROUND * L::tile_bytes(UNITS);
                    tiles_left -= TILES_A_ROUND;
                }
            }
        }
        copy_commit();
    }

    // The next window, which stays until the next fetch.
    DEVICE const u8 *take() {
        copy_wait<DEPTH - 1>();
        warp_sync();
        const u8 *window = ring + read_at;
        read_at = advance(read_at);
        return window;
    }
};

template <class F>
DEVICE void multiply(const Shared &s, Stream<F> &stream, int phase, float (&sum)[4]) {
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

DEVICE void share_sums(const float (&sum)[4], float2 (&sums)[TOKENS][8]) {
    int g = lane_id() / 4, t = lane_id() % 4;
    if (2 * t < TOKENS) sums[2 * t][g] = make_float2(sum[0], sum[2]);
    if (2 * t + 1 < TOKENS) sums[(2 * t + 1) % TOKENS][g] = make_float2(sum[1], sum[3]);
}

template <class F>
DEVICE void project(const Part &part, const int *n_rows, const float *x, const float *norm_weight,
                    float epsilon) {
    Shared &s = *(Shared *)shared_memory();
    int first_tile = part.tiles() * part.block / part.blocks;
    int end_tile = part.tiles() * (part.block + 1) / part.blocks;
    int slot = warp_id() / SPLIT, share = warp_id() % SPLIT;

    Stream<F> stream;
    stream.tile = part.weights + (u64)(first_tile + slot) * Layout<F>::tile_bytes(UNITS);
    stream.ring = s.ring[warp_id()];
    stream.tiles_left = end_tile - first_tile - slot;
    stream.unit = stream.first_unit = HELD * share / SPLIT;
    stream.end_unit = HELD * (share + 1) / SPLIT;
    for (int i = 0; i < stream.DEPTH; i++) stream.fetch();
    int n_tokens = TOKENS == 1 ? 1 : *n_rows;
    Input input = {x, norm_weight, n_tokens};
    input.load_weights();

    await_previous();
    input.convert(s, 0);

    // The first threads each finish two rows of one token in every round.
    static_assert(TILES_A_ROUND * TOKENS * 8 <= THREADS, "too few threads to finish a round");
    int pair = threadIdx.x % 8, token = threadIdx.x / 8 % TOKENS,
        my_slot = threadIdx.x / 8 / TOKENS;
    bool finishes = my_slot < TILES_A_ROUND && token < n_tokens;
    float norm = 1;
    if (NORM && finishes) {
        float squares = 0;
        UNROLL for (int i = 0; i < WARPS; i++) squares += s.squares[token][i];
        norm = inverse_rms(squares, COLUMNS, epsilon);
    }

    for (int tile = first_tile, side = 0; tile < end_tile; tile += TILES_A_ROUND, side ^= 1) {
        int row = (tile + my_slot) * 16 + 2 * pair;
        bool stores = finishes && tile + my_slot < end_tile && row < part.rows;
        float2 addend = stores ? part.addend(token, row) : make_float2(0, 0);
        float sum[4] = {};
        for (int phase = 0; phase < PHASES; phase++) {
            if (phase > 0) __syncthreads();
            if (PHASES > 1 && (phase > 0 || tile > first_tile)) input.convert(s, phase);
            if (tile + slot < end_tile) multiply(s, stream, phase, sum);
        }
        share_sums(sum, s.partial[side][warp_id()]);
        __syncthreads();
        if (!stores) continue;
        float2 product = make_float2(0, 0);
        UNROLL for (int i = 0; i < SPLIT; i++) {
            float2 p = s.partial[side][my_slot * SPLIT + i][token][pair];
            product = make_float2(product.x + p.x, product.y + p.y);
        }
        part.store(token, row, product, norm, addend);
    }
}

// Two fit on a multiprocessor, so that the next one can start beside this one.
KERNEL(2)
matvec(const int *n_rows, PROJECTION_PARAMETERS, const float *x, const float *norm_weight,
       float epsilon) {
    release_next();
    int block = blockIdx.x;
    Part part = PART_OF(block);
    if (SLOTS) {
        await_previous();
        int token = blockIdx.z, slot = token * SLOTS + blockIdx.y;
        if (token >= *n_rows || !part.select(load_fresh(ROUTING.table + slot), ROUTING)) return;
        part.out += part.index(slot, 0) / (GLU ? 2 : 1);
        x += (u64)(SLOT_INPUTS ? slot : token) * COLUMNS;
    }
    WITH_FORMAT(project, part, n_rows, x, norm_weight, epsilon);
}
