// prefill.cuh: what the FlashAttention kernels for prefill share: finding a block's work, the
// masks, the online softmax over POSITIONS at a time, and the results. A query is one head of one
// row. A block takes QUERIES consecutive queries of one span and KV head, a warp TILES tiles of 16.
// blockIdx is (KV head and slice, run of queries, KV split). Splits keep the chip busy when a short
// span follows a long context; the last block to finish merges them in order.
// Constants, besides attention.cuh's: TILES; POSITIONS; SPLIT_KV if there is more than one split;
// PARTNERS, which is 2 if two warps share a tile of wide heads. Each then makes half of every
// score's sum, and half of the result.
#pragma once
#include "attention.cuh"

constexpr int QUERY_WARPS = MMA_THREADS / 32 / PARTNERS, QUERIES = QUERY_WARPS * TILES * 16;
constexpr int KEY_STEPS = ceil_div(USED_DIM, 16 * PARTNERS);
// A wgmma takes values in whole swizzled lines of 64. What the padding gives is not stored.
constexpr int STEPS =
    ::LOADERS ? 4 * ceil_div(USED_VALUES, 64) : ceil_div(USED_VALUES, 16 * PARTNERS);
constexpr int LEAST_SPLIT =
    ::LOADERS ? 8 * POSITIONS : 256; // a shorter one costs more to merge than it saves
constexpr int PAGE_RUN = POSITIONS < 64 ? POSITIONS : 64; // positions that always share a page

typedef float Scores[TILES][POSITIONS / 8][4];

DEVICE int first_query() {
    return (PARTNERS == 1 ? warp_id() : warp_id() % QUERY_WARPS) * TILES * 16;
}

DEVICE int partner_id() {
    return PARTNERS == 1 ? 0 : warp_id() / QUERY_WARPS;
}

// A run is a block's queries.
struct Run {
    Span span;
    int first, count, span_position;
    const int *ends;

    // Returns false if there are fewer runs than that.
    DEVICE bool find(int index, const Span *spans, int n_spans) {
        for (int i = 0; i < n_spans; i++) {
            span = spans[i];
            first = index * QUERIES;
            count = min(QUERIES, span.rows * GROUP - first);
            if (count > 0) return true;
            index -= ceil_div(span.rows * GROUP, QUERIES);
        }
        return false;
    }
    DEVICE int position(int query) const {
        return span_position + (first + min(query, count - 1)) / GROUP;
    }
    DEVICE int head(int query) const {
        return blockIdx.x / SLICES * GROUP + (first + min(query, count - 1)) % GROUP;
    }
    DEVICE int row(int query) const {
        return span.first_row + (first + min(query, count - 1)) / GROUP;
    }
    DEVICE int last_seen(int query) const {
        return ENDS ? ends[row(query)] : position(query);
    }
    // Returns a query's place among all the heads of q, and of the output.
    DEVICE u64 at(int query) const {
        return (u64)row(query) * Q_HEADS + head(query);
    }
    DEVICE int sink(int query) const {
        return SINKS == 2 ? at(query) : head(query);
    }
};

// Stores the queries as halves, each four at place(query, column).
template <class Place> DEVICE void load_queries(const Run &run, const float *q, Place place) {
    constexpr int FOURS = PADDED_DIM / 4, EACH = QUERIES * FOURS / MMA_THREADS;
    constexpr int AHEAD = EACH % 8 == 0 ? 8 : 4;
    for (int first = 0; first < EACH; first += AHEAD) {
        float4 x[AHEAD];
        UNROLL for (int i = 0; i < AHEAD; i++) {
            int item = (first + i) * MMA_THREADS + thread_id();
            x[i] = load_four<HEAD_DIM>(q + run.at(item / FOURS) * HEAD_DIM, item % FOURS * 4);
        }
        UNROLL for (int i = 0; i < AHEAD; i++) {
            int item = (first + i) * MMA_THREADS + thread_id();
            if (QUANTIZED) x[i] = rotate_four<false>(x[i], item % FOURS * 4);
            *(uint2 *)place(item / FOURS, item % FOURS * 4) =
                make_uint2(h2_pack(x[i].x, x[i].y), h2_pack(x[i].z, x[i].w));
        }
    }
}

// The lane's query i is row g or g + 8 of tile i / 2.
DEVICE int query_of(int i) {
    return first_query() + 8 * i + lane_id() / 4;
}

// This also scales the scores.
DEVICE void adjust(Scores &scores, const Run &run, const Adjustment &adjustment, int start) {
    UNROLL for (int i = 0; i < 2 * TILES; i++) {
        int query = query_of(i), row = run.row(query), own = run.position(query);
        int first = lane_id() % 4 * 2, age = own - start - first;
        const float *bias = adjustment.bias_at(row, run.head(query), age);
        u32 bits = 0;
        UNROLL for (int j = 0; j < POSITIONS / 4; j++) {
            int at = j / 2 * 8 + j % 2;
            if (at % 32 == 0) bits = adjustment.bits_at(row, own, start + at);
            float &x = scores[i / 2][j / 2][i % 2 * 2 + j % 2];
            x = Adjustment::apply(x * score_scale(), age - at, bias + at,
                                  bits >> (first + at % 32) / BIT_POSITIONS);
        }
    }
}

DEVICE void mask(Scores &scores, const Run &run, int start) {
    if (start + POSITIONS - 1 <= run.position(0) && start >= oldest_seen(run.position(QUERIES)))
        return;
    UNROLL for (int i = 0; i < 2 * TILES; i++) {
        int own = run.position(query_of(i)) - start - lane_id() % 4 * 2;
        int last = run.last_seen(query_of(i)) - start - lane_id() % 4 * 2;
        UNROLL for (int j = 0; j < POSITIONS / 4; j++) {
            int position = j / 2 * 8 + j % 2;
            if (position > last || (WINDOW && position <= own - WINDOW))
                scores[i / 2][j / 2][i % 2 * 2 + j % 2] = -INFINITE;
        }
    }
}

// The lane has two elements of every 8 of the query's accumulators. The whole warp must call this.
DEVICE void store_result(const Run &run, int query, float2 (&acc)[2 * STEPS], float inverse,
                         float *out) {
    int first = blockIdx.x % SLICES * VALUE_DIM + partner_id() * 16 * STEPS + lane_id() % 4 * 2;
    if (QUANTIZED) rotate_fragments_back(acc, first);
    if (query >= run.count) return;
    float *head = out + run.at(query) * RESULT_DIM;
    UNROLL for (int n = 0; n < 2 * STEPS; n++) {
        if (RESULT_DIM == SLICES * VALUE_DIM || first + 8 * n < RESULT_DIM)
            *(float2 *)(head + first + 8 * n) = make_float2(acc[n].x * inverse, acc[n].y * inverse);
    }
}

// Rounds a tile's weights for 16 positions to a left operand.
DEVICE void weight_fragment(u32 (&a)[4], const float (&weights)[POSITIONS / 8][4], int step) {
    UNROLL for (int i = 0; i < 4; i++) {
        const float *pair = &weights[2 * step + i / 2][i % 2 * 2];
        a[i] = h2_pack(pair[0], pair[1]);
    }
}

struct Softmax {
    static constexpr int RECORD = 2 * STEPS * TILES + TILES; // float4s that a thread saves
    float acc[TILES][2 * STEPS][4], largest[2 * TILES], total[2 * TILES];

    DEVICE void clear() {
        UNROLL for (int i = 0; i < 2 * TILES; i++) largest[i] = NO_SCORE, total[i] = 0;
        UNROLL for (int i = 0; i < TILES * STEPS * 8; i++)
            acc[i / 8 / STEPS][i / 4 % (2 * STEPS)][i % 4] = 0;
    }

    // Turns the scores of the lane's query i into weights, and returns the factor for rescale. The
    // scale is positive, so it can follow the maximum.
    DEVICE float weigh(Scores &scores, int i) {
        float scale = ADJUSTS ? 1 : score_scale(), top = -INFINITE;
        UNROLL for (int j = 0; j < POSITIONS / 4; j++) {
            top = fmaxf(top, scores[i / 2][j / 2][i % 2 * 2 + j % 2]);
        }
        top = fmaxf(largest[i], warp_reduce<1, 4>(top, Max()) * scale);
        float keep = fast_exp2(largest[i] - top);
        largest[i] = top;
        total[i] *= keep;
        UNROLL for (int j = 0; j < POSITIONS / 4; j++) {
            float &x = scores[i / 2][j / 2][i % 2 * 2 + j % 2];
            x = fast_exp2(x * scale - top);
            total[i] += x;
        }
        return keep;
    }

    DEVICE void rescale(int i, float keep) {
        UNROLL for (int n = 0; n < 2 * STEPS; n++) scale_row(acc[i / 2][n], i % 2, keep);
    }

    DEVICE void save(float4 *record) const {
        UNROLL for (int m = 0; m < TILES; m++) {
            record[m * MMA_THREADS] =
                make_float4(largest[2 * m], largest[2 * m + 1], total[2 * m], total[2 * m + 1]);
            UNROLL for (int n = 0; n < 2 * STEPS; n++) {
                const float *c = acc[m][n];
                record[(TILES + m * 2 * STEPS + n) * MMA_THREADS] =
                    make_float4(c[0], c[1], c[2], c[3]);
            }
        }
    }

    DEVICE void store(const Run &run, const float *sinks, float *out) const {
        UNROLL for (int i = 0; i < 2 * TILES; i++) {
            float inverse = normaliser(sinks, run.sink(query_of(i)), largest[i],
                                       warp_reduce<1, 4>(total[i], Sum()));
            float2 row[2 * STEPS];
            UNROLL for (int n = 0; n < 2 * STEPS; n++) {
                row[n] = make_float2(acc[i / 2][n][i % 2 * 2], acc[i / 2][n][i % 2 * 2 + 1]);
            }
            store_result(run, query_of(i), row, inverse, out);
        }
    }
};

// Merges what the splits saved, one query at a time, which keeps it within the registers.
DEVICE void merge(const Run &run, const float4 *records, int splits, const float *sinks,
                  float *out) {
    _Pragma("unroll 1") for (int i = 0; i < 2 * TILES; i++) {
        float2 acc[2 * STEPS] = {};
        float largest = NO_SCORE, total = 0;
        _Pragma("unroll 1") for (int split = 0; split < splits; split++) {
            const float4 *record = records + split * Softmax::RECORD * MMA_THREADS;
            const float *tail = (const float *)(record + i / 2 * MMA_THREADS) + i % 2;
            float other = load_fresh(tail), top = fmaxf(largest, other);
            float keep = fast_exp2(largest - top), weight = fast_exp2(other - top);
            largest = top;
            total = total * keep + weight * load_fresh(tail + 2);
            UNROLL for (int n = 0; n < 2 * STEPS; n++) {
                float2 v = load_fresh(
                    (const float2 *)(record + (TILES + i / 2 * 2 * STEPS + n) * MMA_THREADS) +
                    i % 2);
                acc[n] =
                    make_float2(acc[n].x * keep + weight * v.x, acc[n].y * keep + weight * v.y);
            }
        }
        float inverse =
            normaliser(sinks, run.sink(query_of(i)), largest, warp_reduce<1, 4>(total, Sum()));
        store_result(run, query_of(i), acc, inverse, out);
    }
}

// This is a block's run of queries, and the positions from `start` to `end` that it takes of the
// `length` that they see.
struct Work {
    Run run;
    int index, length, splits, start, end;

    // Returns false if the block has nothing to do.
    DEVICE bool find(const Span *spans, int n_spans, const int *positions, const int *ends) {
        index = gridDim.y - 1 - blockIdx.y; // later rows see more positions, so they start first
        if (!run.find(index, spans, n_spans)) return false;
        run.span_position = positions[run.span.first_row];
        run.ends = ends;
        length = run.last_seen(QUERIES) + 1;
        int base = oldest_seen(run.position(0)) / PAGE_RUN * PAGE_RUN;
        int tiles = ceil_div(length - base, POSITIONS), split = blockIdx.z;
        splits = !SPLIT_KV ? 1 : min((int)gridDim.z, ceil_div(length - base, LEAST_SPLIT));
        start = base + tiles * split / splits * POSITIONS;
        end = base + tiles * (split + 1) / splits * POSITIONS;
        return split < splits;
    }

    DEVICE bool warp_has_queries() const {
        return first_query() < run.count;
    }

    DEVICE int page_of(const int *pages, int position) const {
        return pages[run.span.first_page + position / PAGE_LENGTH];
    }

    // Returns where a position is in an f16 cache.
    DEVICE u64 locate(const int *pages, int position) const {
        return cache_row(page_of(pages, position), blockIdx.x / SLICES, position % PAGE_LENGTH);
    }

    // Every thread that has not ended must call this.
    DEVICE void finish(const Softmax &softmax, float4 *partials, u32 *counters, const float *sinks,
                       float *out) const {
        if (splits == 1) {
            if (warp_has_queries()) softmax.store(run, sinks, out);
            return;
        }
        constexpr int SAVED = Softmax::RECORD * MMA_THREADS;
        int job = index * gridDim.x + blockIdx.x;
        float4 *records = partials + (u64)job * gridDim.z * SAVED + thread_id();
        if (warp_has_queries()) softmax.save(records + blockIdx.z * SAVED);
        if (arrives_last(counters + job, splits) && warp_has_queries())
            merge(run, records, splits, sinks, out);
    }
};
