// attention_prefill.cu: FlashAttention for prefill, over the paged KV cache, f16 or quantized. All
// of a block's warps copy keys and values to shared memory, and multiply from there. Constants:
// those of prefill.cuh.
#include "prefill.cuh"
#include "prefill_codes.cuh"

constexpr int STRIDE = PADDED_DIM + 8; // the padding spreads a fragment's rows over the banks

struct Shared {
    u16 q[QUERIES][STRIDE], k[POSITIONS][STRIDE], v[POSITIONS][VALUE_DIM + 8];
};

// This follows Shared, as Staged does for a quantized cache.
typedef float4 PartialScores[WARPS][TILES * POSITIONS / 8][32];
static_assert(PARTNERS == 1 || !QUANTIZED, "both would follow Shared");
static_assert(sizeof(Shared) + QUANTIZED * sizeof(Staged) +
                      (PARTNERS - 1) * sizeof(PartialScores) <=
                  SHARED_BYTES,
              "the host's size is wrong");

// Positions from `count` on become zeros: the cache may hold anything there.
template <int WIDTH> DEVICE void fetch(u16 (&dst)[POSITIONS][WIDTH], const u16 *src, int count) {
    constexpr int VECTORS = WIDTH / 8 - 1;
    UNROLL for (int i = 0; i < ceil_div(POSITIONS * VECTORS, THREADS); i++) {
        u32 item = i * THREADS + thread_id();
        if (POSITIONS * VECTORS % THREADS && item >= POSITIONS * VECTORS) continue;
        if (item % VECTORS * 8 >= 16 * KEY_STEPS * PARTNERS) continue;
        copy_async(&dst[item / VECTORS][item % VECTORS * 8],
                   src + item / VECTORS * PADDED_DIM + item % VECTORS * 8,
                   (int)(item / VECTORS) < count);
    }
    copy_commit();
}

template <int N> DEVICE void settle_all(float (&acc)[TILES][N][4]) {
    UNROLL for (int i = 0; i < TILES * N; i++) settle(acc[i / N][i % N]);
}

DEVICE void score(Scores &scores, const Shared &s) {
    UNROLL for (int step = 0; step < KEY_STEPS; step++) {
        int column = 16 * (partner_id() * KEY_STEPS + step);
        Operand a[TILES];
        UNROLL for (int m = 0; m < TILES; m++) a[m] =
            load_left(s.q + first_query() + 16 * m, column);
        UNROLL for (int n = 0; n < POSITIONS / 8; n += 2) {
            Operand b = load_right(s.k + 8 * n, column);
            UNROLL for (int m = 0; m < TILES; m++)
                mma_wide(scores[m][n], scores[m][n + 1], a[m], b);
        }
    }
    settle_all(scores);
}

// Partners swap their parts of the scores. A barrier lies between these two.
DEVICE void give_scores(const Scores &scores, PartialScores &parts) {
    UNROLL for (int i = 0; i < TILES * POSITIONS / 8; i++) {
        const float *c = scores[i % TILES][i / TILES];
        parts[warp_id()][i][lane_id()] = make_float4(c[0], c[1], c[2], c[3]);
    }
}

DEVICE void take_scores(Scores &scores, const PartialScores &parts) {
    UNROLL for (int i = 0; i < TILES * POSITIONS / 8; i++) {
        float *c = scores[i % TILES][i / TILES];
        float4 other = parts[(warp_id() + QUERY_WARPS) % WARPS][i][lane_id()];
        c[0] += other.x, c[1] += other.y, c[2] += other.z, c[3] += other.w;
    }
}

DEVICE void add_values(Softmax &softmax, Scores &scores, const Shared &s) {
    UNROLL for (int i = 0; i < 2 * TILES; i++) softmax.rescale(i, softmax.weigh(scores, i));
    UNROLL for (int step = 0; step < POSITIONS / 16; step++) {
        Operand weights[TILES];
        UNROLL for (int m = 0; m < TILES; m++) {
            u32 a[4];
            weight_fragment(a, scores[m], step);
            weights[m] = operand_of(a);
        }
        UNROLL for (int n = 0; n < 2 * STEPS; n += 2) {
            Operand b = load_right_transposed(s.v + 16 * step, partner_id() * 16 * STEPS + 8 * n);
            UNROLL for (int m = 0; m < TILES; m++) {
                mma_wide(softmax.acc[m][n], softmax.acc[m][n + 1], weights[m], b);
            }
        }
    }
}

KERNEL(1)
attention_prefill(PARAMETERS(ATTENTION_PREFILL_ARGUMENTS ATTENTION_EXTRAS)) {
    begin_kernel();
    Work work;
    if (!work.find(spans, *n_spans, positions, ends)) return;
    const Run &run = work.run;
    int start = work.start, end = work.end, length = work.length;

    Shared &s = *(Shared *)shared_memory();
    Staged &staged = *(Staged *)(&s + 1);
    PartialScores &parts = *(PartialScores *)(&s + 1);
    u64 at = work.locate(pages, start);
    if (QUANTIZED)
        staged.fetch(k_cache, v_cache, work.page_of(pages, start), blockIdx.x / SLICES,
                     start % PAGE_LENGTH);
    else
        fetch(s.k, k_cache + at, length - start);
    load_queries(run, q, [&](int query, int column) { return &s.q[query][column]; });

    Softmax softmax;
    softmax.clear();
    bool has_queries = work.warp_has_queries();
    for (; start < end; start += POSITIONS) {
        int next = start + POSITIONS;
        copy_wait<0>();
        __syncthreads();
        if (QUANTIZED) {
            int page = next < end ? work.page_of(pages, next) : 0;
            staged.k.expand(s.k, 0, length - start);
            staged.v.expand(s.v, blockIdx.x % SLICES * VALUE_DIM, length - start);
            __syncthreads();
            if (next < end)
                staged.fetch(k_cache, v_cache, page, blockIdx.x / SLICES, next % PAGE_LENGTH);
        } else {
            fetch(s.v, v_cache + at + blockIdx.x % SLICES * VALUE_DIM, length - start);
            if (next < end) at = work.locate(pages, next);
        }
        Scores scores = {};
        if (has_queries) score(scores, s);
        auto finish_scores = [&] {
            if (ADJUSTS && has_queries) adjust(scores, run, {biases, masks}, start);
            mask(scores, run, start);
        };
        if (PARTNERS == 1)
            finish_scores();
        else
            give_scores(scores, parts);
        if (!QUANTIZED) {
            copy_wait<0>();
            __syncthreads();
            if (next < end) fetch(s.k, k_cache + at, length - next);
        }
        if (PARTNERS > 1) take_scores(scores, parts), finish_scores();
        if (has_queries) add_values(softmax, scores, s);
    }

    settle_all(softmax.acc);
    work.finish(softmax, (float4 *)partials, counters, sinks, result);
}
