// attention_prefill.cu: FlashAttention for prefill, over the paged KV cache. It is an online
// softmax over POSITIONS at a time. A query is one head of one row. A block takes QUERIES
// consecutive queries of one span and KV head, a warp TILES tiles of 16. blockIdx is (KV head and
// slice, run of queries, KV split). Splits keep the chip busy when a short span follows a long
// context; the last block to finish merges them in order. Constants, besides heads.cuh's: TILES;
// SPLIT_KV if there is more than one split; PARTNERS, which is 2 if two warps share a tile of wide
// heads. Each then makes half of every score's sum, and half of the result.
#include "prefill_codes.cuh"

constexpr int QUERY_WARPS = WARPS / PARTNERS, QUERIES = QUERY_WARPS * TILES * 16;
constexpr int KEY_STEPS = ceil_div(USED_DIM, 16 * PARTNERS),
              STEPS = ceil_div(USED_VALUES, 16 * PARTNERS);
constexpr int STRIDE = PADDED_DIM + 8; // the padding spreads a fragment's rows over the banks
constexpr int LEAST_SPLIT = 256;       // a shorter one costs more to merge than it saves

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

DEVICE void load_queries(Shared &s, const Run &run, const float *q) {
    constexpr int FOURS = PADDED_DIM / 4, EACH = QUERIES * FOURS / THREADS;
    constexpr int AHEAD = EACH % 8 == 0 ? 8 : 4;
    for (int first = 0; first < EACH; first += AHEAD) {
        float4 x[AHEAD];
        UNROLL for (int i = 0; i < AHEAD; i++) {
            int item = (first + i) * THREADS + thread_id();
            x[i] = load_four<HEAD_DIM>(q + run.at(item / FOURS) * HEAD_DIM, item % FOURS * 4);
        }
        UNROLL for (int i = 0; i < AHEAD; i++) {
            int item = (first + i) * THREADS + thread_id();
            if (QUANTIZED) x[i] = rotate_four<false>(x[i], item % FOURS * 4);
            *(uint2 *)&s.q[item / FOURS][item % FOURS * 4] =
                make_uint2(h2_pack(x[i].x, x[i].y), h2_pack(x[i].z, x[i].w));
        }
    }
}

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

typedef float Scores[TILES][POSITIONS / 8][4];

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

struct Softmax {
    static constexpr int RECORD = 2 * STEPS * TILES + TILES; // float4s that a thread saves
    float acc[TILES][2 * STEPS][4], largest[2 * TILES], total[2 * TILES];

    DEVICE void clear() {
        UNROLL for (int i = 0; i < 2 * TILES; i++) largest[i] = NO_SCORE, total[i] = 0;
        UNROLL for (int i = 0; i < TILES * STEPS * 8; i++)
            acc[i / 8 / STEPS][i / 4 % (2 * STEPS)][i % 4] = 0;
    }

    DEVICE void raise(int i, float candidate) {
        float top = fmaxf(largest[i], candidate), keep = fast_exp2(largest[i] - top);
        largest[i] = top;
        total[i] *= keep;
        UNROLL for (int n = 0; n < 2 * STEPS; n++) scale_row(acc[i / 2][n], i % 2, keep);
    }

    // scale is positive, so it can follow the maximum.
    DEVICE void add(Scores &scores, const Shared &s, float scale) {
        UNROLL for (int i = 0; i < 2 * TILES; i++) {
            float top = -INFINITE;
            UNROLL for (int j = 0; j < POSITIONS / 4; j++) {
                top = fmaxf(top, scores[i / 2][j / 2][i % 2 * 2 + j % 2]);
            }
            raise(i, warp_reduce<1, 4>(top, Max()) * scale);
            UNROLL for (int j = 0; j < POSITIONS / 4; j++) {
                float &x = scores[i / 2][j / 2][i % 2 * 2 + j % 2];
                x = fast_exp2(x * scale - largest[i]);
                total[i] += x;
            }
        }
        UNROLL for (int step = 0; step < POSITIONS / 16; step++) {
            u32 a[TILES][4];
            UNROLL for (int i = 0; i < 4 * TILES; i++) {
                const float *p = &scores[i / 4][2 * step + i % 4 / 2][i % 2 * 2];
                a[i / 4][i % 4] = h2_pack(p[0], p[1]);
            }
            Operand weights[TILES];
            UNROLL for (int m = 0; m < TILES; m++) weights[m] = operand_of(a[m]);
            UNROLL for (int n = 0; n < 2 * STEPS; n += 2) {
                Operand b =
                    load_right_transposed(s.v + 16 * step, partner_id() * 16 * STEPS + 8 * n);
                UNROLL for (int m = 0; m < TILES; m++) {
                    mma_wide(acc[m][n], acc[m][n + 1], weights[m], b);
                }
            }
        }
    }

    DEVICE void save(float4 *record) const {
        UNROLL for (int m = 0; m < TILES; m++) {
            record[m * THREADS] =
                make_float4(largest[2 * m], largest[2 * m + 1], total[2 * m], total[2 * m + 1]);
            UNROLL for (int n = 0; n < 2 * STEPS; n++) {
                const float *c = acc[m][n];
                record[(TILES + m * 2 * STEPS + n) * THREADS] = make_float4(c[0], c[1], c[2], c[3]);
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
            const float4 *record = records + split * Softmax::RECORD * THREADS;
            const float *tail = (const float *)(record + i / 2 * THREADS) + i % 2;
            float other = load_fresh(tail), top = fmaxf(largest, other);
            float keep = fast_exp2(largest - top), weight = fast_exp2(other - top);
            largest = top;
            total = total * keep + weight * load_fresh(tail + 2);
            UNROLL for (int n = 0; n < 2 * STEPS; n++) {
                float2 v = load_fresh(
                    (const float2 *)(record + (TILES + i / 2 * 2 * STEPS + n) * THREADS) + i % 2);
                acc[n] =
                    make_float2(acc[n].x * keep + weight * v.x, acc[n].y * keep + weight * v.y);
            }
        }
        float inverse =
            normaliser(sinks, run.sink(query_of(i)), largest, warp_reduce<1, 4>(total, Sum()));
        store_result(run, query_of(i), acc, inverse, out);
    }
}

KERNEL(1)
attention_prefill(PARAMETERS(ATTENTION_PREFILL_ARGUMENTS ATTENTION_EXTRAS)) {
    begin_kernel();
    Run run;
    int index = gridDim.y - 1 - blockIdx.y; // later rows see more positions, so they start first
    if (!run.find(index, spans, *n_spans)) return;
    run.span_position = positions[run.span.first_row];
    run.ends = ends;
    int length = run.last_seen(QUERIES) + 1,
        base = oldest_seen(run.position(0)) / POSITIONS * POSITIONS;
    int tiles = ceil_div(length - base, POSITIONS);
    int splits = !SPLIT_KV ? 1 : min((int)gridDim.z, ceil_div(length - base, LEAST_SPLIT)),
        split = blockIdx.z;
    if (split >= splits) return;
    int start = base + tiles * split / splits * POSITIONS,
        end = base + tiles * (split + 1) / splits * POSITIONS;

    Shared &s = *(Shared *)shared_memory();
    Staged &staged = *(Staged *)(&s + 1);
    PartialScores &parts = *(PartialScores *)(&s + 1);
    const int *page_list = pages + run.span.first_page;
    auto locate = [&](int position) {
        return cache_row(page_list[position / PAGE_LENGTH], blockIdx.x / SLICES,
                         position % PAGE_LENGTH);
    };
    u64 at = locate(start);
    if (QUANTIZED)
        staged.fetch(k_cache, v_cache, page_list[start / PAGE_LENGTH], blockIdx.x / SLICES,
                     start % PAGE_LENGTH);
    else
        fetch(s.k, k_cache + at, length - start);
    load_queries(s, run, q);

    Softmax softmax;
    softmax.clear();
    bool has_queries = first_query() < run.count;
    for (; start < end; start += POSITIONS) {
        int next = start + POSITIONS;
        copy_wait<0>();
        __syncthreads();
        if (QUANTIZED) {
            int page = next < end ? page_list[next / PAGE_LENGTH] : 0;
            staged.k.expand(s.k, 0, length - start);
            staged.v.expand(s.v, blockIdx.x % SLICES * VALUE_DIM, length - start);
            __syncthreads();
            if (next < end)
                staged.fetch(k_cache, v_cache, page, blockIdx.x / SLICES, next % PAGE_LENGTH);
        } else {
            fetch(s.v, v_cache + at + blockIdx.x % SLICES * VALUE_DIM, length - start);
            if (next < end) at = locate(next);
        }
        Scores scores = {};
        if (has_queries) score(scores, s);
        auto finish_scores = [&] {
            if (ADJUSTS && has_queries) adjust(scores, run, {biases, masks}, start);
            if (start + POSITIONS - 1 > run.position(0) ||
                start < oldest_seen(run.position(QUERIES)))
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
        if (has_queries) softmax.add(scores, s, ADJUSTS ? 1 : score_scale());
    }

    settle_all(softmax.acc);
    if (splits > 1) {
        int job = index * gridDim.x + blockIdx.x;
        float4 *records =
            (float4 *)partials + (u64)job * gridDim.z * Softmax::RECORD * THREADS + thread_id();
        if (has_queries) softmax.save(records + split * Softmax::RECORD * THREADS);
        if (arrives_last(counters + job, splits) && has_queries)
            merge(run, records, splits, sinks, result);
        return;
    }
    if (has_queries) softmax.store(run, sinks, result);
}
