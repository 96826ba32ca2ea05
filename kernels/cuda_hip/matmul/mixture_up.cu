// mixture_up.cu: the first half of a mixture of experts (MoE) in decoding: the routing, and gate
// and up of the chosen experts and of any shared one. Each token has blocks of its own, which all
// make its choice for themselves, since that takes less time than a launch. A block then takes the
// same tiles of every chosen expert. So tokens that share an expert read it at the same time, and
// only one of them from memory. Constants, besides matvec.cu's and routing.cuh's: TYPE_0 and ROWS_0
// of a routed expert; TYPE_1 and ROWS_1 of the shared one, or 0 rows; SHARED_PART, its 256ths of
// the bytes; BIAS, SCALED, and GLU or else a squared ReLU, as in projection.cuh.
#if AMD
#include "matvec_dot.cuh"
#else
#include "matvec_ring.cuh"
#endif
#include "routing.cuh"

static_assert(::GRID_BYTES + sizeof(Shared) + sizeof(Routing) + 8 <= SHARED_BYTES,
              "the host's size is wrong");

// These are the routed experts, or the shared one. Their tiles are numbered across the matrices
// first.
template <class F, bool ROUTED> struct Matrices {
    typedef F Type;
    static constexpr int COUNT = ROUTED ? CHOICES : 1, ROWS = ROUTED ? ROWS_0 : ROWS_1;
    static constexpr int TILES = ceil_div(ROWS, 16), WIDTH = GLU ? ROWS / 2 : ROWS;
    const u8 *weights;
    const float *bias, *up_bias, *scale, *up_scale;
    float *result;
    const int *chosen;

    DEVICE int expert(u32 index) const {
        return ROUTED ? chosen[index % COUNT] : 0;
    }
    DEVICE const u8 *tile(u32 index) const {
        return weights +
               (u64)(expert(index) * TILES + index / COUNT) * Layout<F>::tile_bytes(UNITS);
    }

    // Returns the scales of an even row and the next, and then their biases.
    DEVICE float4 terms(u32 index, int row) const {
        int e = expert(index), at = e * WIDTH + (GLU ? row / 2 : row);
        float4 v = make_float4(1, 1, 0, 0);
        if (SCALED && scale) v.x = scale[e];
        if (SCALED) v.y = !GLU ? v.x : up_scale ? up_scale[e] : 1;
        if (BIAS && bias) v.z = bias[at];
        if (BIAS && GLU && up_bias) v.w = up_bias[at];
        if (BIAS && !GLU && bias && row + 1 < ROWS) v.w = bias[at + 1];
        return v;
    }
    DEVICE void store(int token, u32 index, int row, float first, float second) const {
        float *out = result + (token * COUNT + index % COUNT) * WIDTH;
        if (GLU) {
            out[row / 2] = glu<GLU - 1>(first, second);
        } else {
            out[row] = glu<7>(first, first);
            if (row + 1 < ROWS) out[row + 1] = glu<7>(second, second);
        }
    }
};

template <class M> struct Walk : Cursor<typename M::Type> {
    M matrices;
    int index;

    DEVICE void move_on() {
        if (++this->unit != this->end_unit) return;
        this->unit = this->first_unit;
        this->tiles_left -= TILES_A_ROUND;
        this->tile = matrices.tile(index += TILES_A_ROUND);
    }
};

// `choose` returns once the previous kernel has ended, and the routing is known. `publish` is
// called once the weights are on their way.
template <bool ROUTED, class M, class Choose, class Publish>
DEVICE void project(const M &m, int token, int block, int blocks, Input &input, float epsilon,
                    Choose choose, Publish publish) {
    typedef typename M::Type F;
    Shared &s = *(Shared *)(shared_memory() + ::GRID_BYTES);
    int first = M::COUNT * M::TILES * block / blocks,
        end = M::COUNT * M::TILES * (block + 1) / blocks;
    int warp = uniform(warp_id()), own_tile = warp / SPLIT, split = warp % SPLIT;
    Stream<F, Walk<M>> stream;
    stream.matrices = m;
    stream.index = first + own_tile;
    stream.tiles_left = end - stream.index;
    stream.unit = stream.first_unit = UNITS * split / SPLIT;
    stream.end_unit = UNITS * (split + 1) / SPLIT;
    input.load_weights();
    copy_grid<F>();
    if (ROUTED) choose();
    stream.tile = m.tile(stream.index);
    stream.start(s.ring[warp]);
    if (ROUTED)
        publish();
    else
        await_previous();
    input.convert(s, 0);
    release_next(); // only now, since mixture_down reads the routing before it waits

    int pair = thread_id() % 8, finished_tile = thread_id() / 8;
    bool finishes = finished_tile < TILES_A_ROUND;
    float norm = finishes ? input.norm(s, 0, epsilon) : 1;
    for (int tile = first, side = 0; tile < end; tile += TILES_A_ROUND, side ^= 1) {
        int index = tile + finished_tile, row = index / M::COUNT * 16 + 2 * pair;
        bool stores = finishes && index < end && row < M::ROWS;
        float4 terms = stores ? m.terms(index, row) : make_float4(1, 1, 0, 0);
        Accumulators sum = {};
        if (tile + own_tile < end) multiply(s, stream, 0, sum);
        share_accumulators(sum, s.partial[side][warp_id()]);
        __syncthreads();
        if (!stores) continue;
        float2 product = sum_partials(s, side, finished_tile, 0, pair);
        m.store(token, index, row, product.x * terms.x * norm + terms.z,
                product.y * terms.y * norm + terms.w);
    }
}

KERNEL(2)
mixture_up(PARAMETERS(MIXTURE_UP_ARGUMENTS MIXTURE_EXTRAS)) {
    int n_tokens = *n_rows, blocks = gridDim.x / n_tokens;
    int token = blockIdx.x / blocks, block = blockIdx.x % blocks;
    if (token >= n_tokens) return;
    int shared_blocks = ROWS_1 ? min(max((blocks * SHARED_PART + 128) / 256, 1), blocks - 1) : 0;
    int routed_blocks = blocks - shared_blocks;
    Routing &routing =
        *(Routing *)(shared_memory() + ::GRID_BYTES + ceil_div(sizeof(Shared), 8) * 8);
    Input input = {x + token * COLUMNS, norm_weight, nullptr, 1, Gating(nullptr, 0)};
    auto choose = [&] {
        await_previous();
        routing.choose(logits + token * EXPERTS, route_bias);
    };
    auto publish = [&] {
        if (block != 0 || thread_id() >= CHOICES) return;
        routing.store(ids + token * CHOICES, shares + token * CHOICES, route_scales);
        if (OVERLAP) __threadfence();
    };
    if (block < routed_blocks) {
        Matrices<Format<TYPE_0>, true> routed = {weights_0,  bias_0,   up_bias_0,     scale_0,
                                                 up_scale_0, result_0, routing.chosen};
        project<true>(routed, token, block, routed_blocks, input, epsilon, choose, publish);
    } else if constexpr (ROWS_1 != 0) {
        Matrices<Format<TYPE_1>, false> one = {weights_1, nullptr,    nullptr,
                                               scale_1,   up_scale_1, result_1};
        project<false>(one, token, block - routed_blocks, shared_blocks, input, epsilon, choose,
                       publish);
    }
}
