// attention_wgmma.cu: prefill attention on Hopper in the manner of FlashAttention-3, over an
// f16 cache. Loaders copy keys and values into two pipelines. Two warpgroups take 64 queries each,
// and issue their products in turns (ping-pong), so that one's softmax runs under the other's
// products. Each also makes its next scores while it multiplies the last weights by their values.
// Constants: those of prefill.cuh and warpgroups.cuh.
#include "prefill.cuh"
#include "warpgroups.cuh"

static_assert(!QUANTIZED && !LATENT && TILES == 1 && PARTNERS == 1 && MMA_THREADS == 2 * WARPGROUP,
              "the host's shape is wrong");

constexpr int FETCHERS = WARPGROUP / 2; // of keys, and of values

// The matrices are swizzled.
struct Shared {
    u16 q[QUERIES][PADDED_DIM], k[STAGES][POSITIONS][PADDED_DIM], v[STAGES][POSITIONS][VALUE_DIM];
    Pipeline keys, values;
    Barrier queries, turn[2];

    DEVICE void init() {
        keys.init(FETCHERS), values.init(FETCHERS), queries.init(MMA_THREADS);
        for (Barrier &each : turn) each.init(WARPGROUP / 32);
    }
};

// ---- Loaders ----
// Half of them take the keys, and half the values. Bulk copies would need a tensor map to swizzle
// the cache's rows, so these are cp.async.

// Positions from `count` on become zeros: the cache may hold anything there.
template <int WIDTH> DEVICE void fetch(u16 (*dst)[WIDTH], const u16 *src, int count) {
    constexpr int VECTORS = WIDTH / 8, AT_ONCE = FETCHERS / VECTORS;
    int own_row = thread_id() / VECTORS % AT_ONCE, column = thread_id() % VECTORS * 8;
    src += own_row * PADDED_DIM + column;
#pragma unroll 2
    for (int first = 0; first < PAGE_RUN; first += 8) {
        UNROLL for (int i = 0; i < 8; i += AT_ONCE)
            copy_async((u8 *)dst[first] + swizzled_at<WIDTH>(own_row + i, column),
                       src + (first + i) * PADDED_DIM, own_row + first + i < count);
    }
}

template <int WIDTH>
DEVICE void fetch_range(Pipeline &pipeline, u16 (*stages)[POSITIONS][WIDTH], const Work &work,
                        const int *pages, const u16 *cache) {
    constexpr int RUNS = POSITIONS / PAGE_RUN;
    Cursor at;
    u64 rows[RUNS];
    auto look_up = [&](int start) {
        UNROLL for (int i = 0; i < RUNS; i++) {
            int position = start + i * PAGE_RUN;
            rows[i] = work.locate(pages, position < work.length ? position : work.start);
        }
    };
    look_up(work.start);
#pragma unroll 1
    for (int start = work.start; start < work.end; start += POSITIONS, at.advance()) {
        Barrier &full = pipeline.await_empty(at);
        UNROLL for (int i = 0; i < RUNS; i++) fetch(
            stages[at.stage] + i * PAGE_RUN, cache + rows[i], work.length - start - i * PAGE_RUN);
        copy_commit();
        look_up(start + POSITIONS);
        copy_wait<0>();
        async_proxy_fence();
        full.arrive();
    }
}

// ---- Multipliers ----

struct Attender {
    Shared &s;
    Softmax softmax;
    Scores scores;
    u32 weights[POSITIONS / 16][4];
    int group;
    u32 turn_parity;

    DEVICE explicit Attender(Shared &shared)
        : s(shared), group(uniform(thread_id() / WARPGROUP)), turn_parity(group == 0) {
        softmax.clear();
    }

    DEVICE void await_turn() {
        s.turn[group].wait(turn_parity);
        turn_parity ^= 1;
    }
    DEVICE void pass_turn() {
        if (lane_id() == 0) s.turn[1 - group].arrive();
    }

    DEVICE void start_scores(Cursor at) {
        Descriptors<PADDED_DIM> q(s.q[64 * group]), k(s.k[at.stage]);
        s.keys.await_full(at);
        wgmma_begin();
        UNROLL for (int step = 0; step < KEY_STEPS; step++)
            wgmma_shared(scores[0], q.from(0, 16 * step), k.from(0, 16 * step), step > 0);
        wgmma_commit();
    }

    DEVICE void start_values(Cursor at) {
        Descriptors<VALUE_DIM> v(s.v[at.stage]);
        s.values.await_full(at);
        wgmma_begin();
        UNROLL for (int step = 0; step < POSITIONS / 16; step++)
            wgmma<true>(softmax.acc[0], weights[step], v.from(16 * step, 0));
        wgmma_commit();
    }

    // Returns the factors for the accumulators of the lane's two queries.
    DEVICE float2 weigh(Cursor at, const Run &run, const Adjustment &adjustment, int start) {
        pin(scores);
        s.keys.release(at);
        if (ADJUSTS) adjust(scores, run, adjustment, start);
        mask(scores, run, start);
        float upper = softmax.weigh(scores, 0);
        return make_float2(upper, softmax.weigh(scores, 1));
    }

    DEVICE void round_weights() {
        UNROLL for (int step = 0; step < POSITIONS / 16; step++)
            weight_fragment(weights[step], scores[0], step);
        pin(weights);
    }

    DEVICE void end_values(Cursor at) {
        wgmma_wait<0>();
        pin(softmax.acc);
        s.values.release(at);
    }

    DEVICE void attend(const Work &work, const Adjustment &adjustment) {
        Cursor at;
        start_scores(at);
        wgmma_wait<0>();
        weigh(at, work.run, adjustment, work.start);
        round_weights();
#pragma unroll 1
        for (int start = work.start + POSITIONS; start < work.end; start += POSITIONS) {
            Cursor last = at;
            at.advance();
            pin(softmax.acc);
            await_turn();
            start_scores(at);
            start_values(last);
            pass_turn();
            wgmma_wait<1>();
            float2 keep = weigh(at, work.run, adjustment, start);
            pin(scores);
            // This has long been passed, but without a branch here ptxas would wait for the values
            // before the softmax.
            s.queries.wait(0);
            end_values(last);
            // Far into a context, a tile seldom has a new maximum.
            if (warp_ballot(keep.x != 1 || keep.y != 1))
                softmax.rescale(0, keep.x), softmax.rescale(1, keep.y);
            round_weights();
        }
        pin(softmax.acc);
        start_values(at);
        end_values(at);
    }
};

KERNEL(1)
attention_wgmma(PARAMETERS(ATTENTION_PREFILL_ARGUMENTS ATTENTION_EXTRAS)) {
    begin_kernel();
    Work work;
    if (!work.find(spans, *n_spans, positions, ends)) return;
    Shared &s = aligned_shared<Shared>();
    auto multiply = [&] {
        load_queries(work.run, q, [&](int query, int column) {
            return (u8 *)s.q + swizzled_at<PADDED_DIM>(query, column);
        });
        async_proxy_fence();
        s.queries.arrive();
        s.queries.wait(0);
        Attender attender(s);
        attender.attend(work, {biases, masks});
        work.finish(attender.softmax, (float4 *)partials, counters, sinks, result);
    };
    auto load = [&] {
        bool keys = uniform(thread_id() / FETCHERS % 2) == 0;
        if (keys)
            fetch_range(s.keys, s.k, work, pages, k_cache);
        else
            fetch_range(s.values, s.v, work, pages, v_cache + blockIdx.x % SLICES * VALUE_DIM);
    };
    specialise_warps<56>([&] { s.init(); }, load, multiply);
}
