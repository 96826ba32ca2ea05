// mixture_down.cu: the second half of a mixture of experts (MoE) in decoding: down of the chosen
// experts and of any shared one, their weighted sum (MOE_COMBINE), and its tail. To a token these
// are one matrix, with the experts side by side, and its input is theirs times their shares. A
// block takes some tiles of that for one token, and all its warps share each tile. It must follow
// mixture_up, which lets it start only once the routing is stored. So the weights arrive while that
// kernel still runs.
// Constants, besides matvec.cu's and tail.cuh's: ROWS_0; TYPE_0 and COLUMNS_0 of a routed expert;
// TYPE_1 and COLUMNS_1 of the shared one, which has the last SHARED_WARPS; COLUMNS of the whole;
// CHOICES; BIAS; SCALED; UNGATED.
#if AMD
#include "matvec_dot.cuh"
#else
#include "matvec_ring.cuh"
#endif
#include "tail.cuh"

constexpr int TILES = ceil_div(ROWS_0, 16), ROUTED_WARPS = WARPS - SHARED_WARPS;
static_assert(SPLIT == WARPS, "a round is one tile");

// The shared expert's units come last, from an even one on, since two may share their scales.
template <bool ROUTED> struct Side {
    static constexpr int COUNT = ROUTED ? CHOICES : 1,
                         WIDTH = ROUTED || !SHARED_WARPS ? COLUMNS_0 : COLUMNS_1;
    static constexpr int EACH = ceil_div(WIDTH, UNIT), FIRST = ROUTED ? 0 : UNITS - EACH;
    static constexpr int OWN_WARPS = ROUTED || !SHARED_WARPS ? ROUTED_WARPS : SHARED_WARPS;
    typedef Format<ROUTED ? TYPE_0 : TYPE_1> F;

    // This is the cursor of one warp.
    const u8 *weights;
    const int *chosen;
    int tile, tiles_left, first_unit, end_unit, unit;

    DEVICE void begin(const u8 *matrices, const int *ids, int warp, int first_tile, int end_tile) {
        weights = matrices, chosen = ids, tile = first_tile;
        unit = first_unit = FIRST + COUNT * EACH * warp / OWN_WARPS;
        end_unit = FIRST + COUNT * EACH * (warp + 1) / OWN_WARPS;
        tiles_left = first_unit < end_unit ? end_tile - first_tile : 0;
    }
    DEVICE const u8 *footprint() const {
        u32 own = unit - FIRST, expert = ROUTED ? chosen[own / EACH] : 0;
        return weights + (u64)(expert * TILES + tile) * Layout<F>::tile_bytes(EACH) +
               Layout<F>::footprint_at(own % EACH);
    }
    DEVICE void move_on() {
        if (++unit < end_unit) return;
        unit = first_unit;
        tile++, tiles_left--;
    }

    // A warp stages only the units that it multiplies. `factor` gives that of a choice.
    template <class Factor> DEVICE void stage(Shared &s, const float *x, Factor factor) const {
        constexpr int MOST = ceil_div(COUNT * EACH, OWN_WARPS), BATCH = MOST < 6 ? MOST : 6;
        for (int first = first_unit; first < end_unit; first += BATCH) {
            Four four[BATCH];
            float factors[BATCH], unused = 0;
            UNROLL for (int i = 0; i < BATCH; i++) {
                u32 own = min(first + i, end_unit - 1) - FIRST;
                four[i].x =
                    load_four<WIDTH>(x + own / EACH * WIDTH, own % EACH * UNIT + 4 * lane_id());
                factors[i] = factor(own / EACH);
            }
            UNROLL for (int i = 0; i < BATCH; i++) {
                if (first + i < end_unit) stage_unit(s, 0, first + i, four[i], unused, factors[i]);
            }
        }
        warp_sync();
    }
};

struct Choices {
    int ids[CHOICES];
    float shares[CHOICES], factors[CHOICES];
};
static_assert(::GRID_BYTES + sizeof(Shared) + sizeof(Choices) <= SHARED_BYTES,
              "the host's size is wrong");

DEVICE float2 load_pair(const float *p, int row) {
    return make_float2(load_fresh(p + row), row + 1 < ROWS_0 ? load_fresh(p + row + 1) : 0);
}

DEVICE float2 weighted_bias(const Choices &c, const float *bias, int row) {
    float2 sum = make_float2(0, 0);
    UNROLL for (int i = 0; i < CHOICES; i++) {
        float2 own = load_pair(bias + c.ids[i] * ROWS_0, row);
        sum = make_float2(sum.x + own.x * c.shares[i], sum.y + own.y * c.shares[i]);
    }
    return sum;
}

KERNEL(2)
mixture_down(PARAMETERS(MIXTURE_DOWN_ARGUMENTS MIXTURE_EXTRAS)) {
    release_next();
    int n_tokens = *n_rows, blocks = min((int)gridDim.x / n_tokens, TILES);
    int token = blockIdx.x / blocks, block = blockIdx.x % blocks;
    if (token >= n_tokens) return;
    Shared &s = *(Shared *)(shared_memory() + ::GRID_BYTES);
    Choices &c = *(Choices *)(&s + 1);
    if (thread_id() < CHOICES) {
        int e = c.ids[thread_id()] = load_fresh(ids + token * CHOICES + thread_id());
        float share = c.shares[thread_id()] = load_fresh(shares + token * CHOICES + thread_id());
        c.factors[thread_id()] = SCALED && scale_0 ? share * scale_0[e] : share;
    }
    copy_grid<Format<TYPE_0>>();
    if (TYPE_1 != TYPE_0) copy_grid<Format<TYPE_1>>();
    __syncthreads();

    int first = TILES * block / blocks, end = TILES * (block + 1) / blocks,
        warp = uniform(warp_id());
    bool is_routed = !SHARED_WARPS || warp < ROUTED_WARPS;
    Stream<Format<TYPE_0>, Side<true>> routed;
    Stream<Format<TYPE_1>, Side<false>> one;
    if (is_routed) {
        routed.begin(weights_0, c.ids, warp, first, end);
        routed.start(s.ring[warp]);
        await_previous();
        routed.stage(s, x_0 + token * CHOICES * COLUMNS_0,
                     [&](int choice) { return c.factors[choice]; });
    } else {
        one.begin(weights_1, nullptr, warp - ROUTED_WARPS, first, end);
        one.start(s.ring[warp]);
        await_previous();
        one.stage(s, x_1 + token * COLUMNS_1, [&](int) {
            return (UNGATED ? 1 : sigmoid(load_fresh(gate + token))) *
                   (SCALED && scale_1 ? *scale_1 : 1);
        });
    }

    for (int tile = first, side = 0; tile < end; tile++, side ^= 1) {
        int row = 16 * tile + 2 * thread_id();
        bool stores = thread_id() < 8 && row < ROWS_0;
        float2 zeros = make_float2(0, 0);
        float2 with = TAIL && stores ? load_pair(other + token * ROWS_0, row) : zeros;
        float2 bias = BIAS && stores ? weighted_bias(c, bias_0, row) : zeros;
        Accumulators sum = {};
        if (is_routed)
            multiply(s, routed, 0, sum);
        else
            multiply(s, one, 0, sum);
        share_accumulators(sum, s.partial[side][warp_id()]);
        __syncthreads();
        if (!stores) continue;
        float2 product = sum_partials(s, side, 0, 0, thread_id());
        float *out = result + token * ROWS_0 + row;
        out[0] = finish(product.x + bias.x, with.x, scale);
        if (row + 1 < ROWS_0) out[1] = finish(product.y + bias.y, with.y, scale);
    }
}
