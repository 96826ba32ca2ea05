// Attention for rows that are taken one at a time, where the time goes in reading the cache.
// blockIdx is (share of the positions, KV head with batch of up to HEADS query heads and slice,
// row). A warp takes 16 positions at a time straight into registers, as the rows of a matrix
// product whose columns are the query heads. The last block to finish joins the shares, in a fixed
// order. With FUSED every span has one row, and this kernel also does the work of heads.cu. Older
// positions cannot change in such a run, so their first loads are issued before the previous kernel
// ends.
#include "attention.cuh"

constexpr int BATCHES = ceil_div(GROUP, HEADS), RANGE = 16 * WARPS;
constexpr int K_PIECES = PADDED_DIM / 32, V_PIECES = VALUE_DIM / 64;
// The widest keys do not fit the registers, and are read as they are needed.
constexpr bool HOLDS_KEYS = SLICES == 1;
static_assert(HOLDS_KEYS || !FUSED, "the new row can only be inserted in registers");

// Sums of weighted values, relative to the largest score.
struct Partial {
    float sums[VALUE_DIM], largest, total;
    float padding[2];
};

struct Shared {
    Partial of_warp[WARPS][HEADS];
    u16 head[HEADS + 2][PADDED_DIM + 32]; // the queries, then the new k and v
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's size is wrong");

// 16 positions. Lane 4g + t has keys g and g + 8, and values 2t, 2t + 1, 2t + 8 and 2t + 9.
struct Tile {
    uint4 k[2][K_PIECES], v[4][V_PIECES];
    const u16 *first_key;

    // Calls read(piece, is_value, position in the tile, element) for each piece of 8 elements.
    template <class Read> DEVICE void each(Read read) {
        int g = lane_id() / 4, t = lane_id() % 4;
        UNROLL for (int i = 0; HOLDS_KEYS && i < 2 * K_PIECES; i++) {
            read(k[i % 2][i / 2], false, g + i % 2 * 8, i / 2 * 32 + 8 * t);
        }
        UNROLL for (int i = 0; i < 4 * V_PIECES; i++) {
            read(v[i % 4][i / 4], true, 2 * t + i % 2 + i % 4 / 2 * 8, i / 4 * 64 + 8 * g);
        }
    }

    DEVICE void load(const u16 *keys, const u16 *values, int count) {
        first_key = keys;
        each([&](uint4 &piece, bool is_value, int position, int at) {
            const u16 *src = (is_value ? values : keys) + position * PADDED_DIM + at;
            piece = position < count ? load_fresh((const uint4 *)src) : make_uint4(0, 0, 0, 0);
        });
    }

    DEVICE uint4 key(int half, int piece, int count) const {
        if (HOLDS_KEYS) return k[half][piece];
        int position = min(lane_id() / 4 + 8 * half, count - 1);
        return load_fresh((const uint4 *)(first_key + position * PADDED_DIM) + 4 * piece +
                          lane_id() % 4);
    }

    DEVICE void insert(const u16 *key, const u16 *value, int where) {
        each([&](uint4 &piece, bool is_value, int position, int at) {
            if (position == where) piece = *(const uint4 *)((is_value ? value : key) + at);
        });
    }
};

// Lane 4g + t has heads 2t and 2t + 1, and elements 8g to 8g + 7 of every 64.
struct Softmax {
    float sums[4 * V_PIECES][4] = {}, largest[2] = {NO_SCORE, NO_SCORE}, total[2] = {};

    // The row sees the tile's positions from `first` up to `count`.
    DEVICE void add(const Tile &tile, const Shared &s, float scale, int first, int count) {
        int g = lane_id() / 4, t = lane_id() % 4;
        float score[4] = {}, other[4] = {};
        UNROLL for (int i = 0; i < K_PIECES; i++) {
            uint4 q = *(const uint4 *)&s.head[min(g, HEADS - 1)][32 * i + 8 * t];
            uint4 upper = tile.key(0, i, count), lower = tile.key(1, i, count);
            mma(score, {upper.x, lower.x, upper.y, lower.y}, q.x, q.y);
            mma(other, {upper.z, lower.z, upper.w, lower.w}, q.z, q.w);
        }
        UNROLL for (int i = 0; i < 4; i++) {
            int position = g + i / 2 * 8;
            score[i] = position < count && (!WINDOW || position >= first)
                           ? (score[i] + other[i]) * scale
                           : -INFINITE;
        }
        UNROLL for (int h = 0; h < 2; h++) {
            float top = fmaxf(largest[h], warp_reduce<4>(fmaxf(score[h], score[2 + h]), Max()));
            float keep = fast_exp2(largest[h] - top);
            largest[h] = top;
            score[h] = fast_exp2(score[h] - top);
            score[2 + h] = fast_exp2(score[2 + h] - top);
            total[h] = total[h] * keep + score[h] + score[2 + h];
            UNROLL for (int i = 0; i < 4 * V_PIECES; i++) sums[i][h] *= keep,
                sums[i][2 + h] *= keep;
        }
        u32 p0 = transpose_fragment(h2_pack(score[0], score[1]));
        u32 p1 = transpose_fragment(h2_pack(score[2], score[3]));
        UNROLL for (int i = 0; i < 4 * V_PIECES; i++) {
            u32 w[4];
            UNROLL for (int j = 0; j < 4; j++) {
                uint4 piece = tile.v[j][i / 4];
                w[j] = i % 4 == 0 ? piece.x : i % 4 == 1 ? piece.y : i % 4 == 2 ? piece.z : piece.w;
            }
            mma(sums[i],
                {__byte_perm(w[0], w[1], 0x5410), __byte_perm(w[0], w[1], 0x7632),
                 __byte_perm(w[2], w[3], 0x5410), __byte_perm(w[2], w[3], 0x7632)},
                p0, p1);
        }
    }

    DEVICE void store(Partial (&of_head)[HEADS]) const {
        int g = lane_id() / 4, t = lane_id() % 4;
        UNROLL for (int h = 0; h < 2; h++) {
            float sum = warp_reduce<4>(total[h], Sum());
            if (2 * t + h >= HEADS) continue;
            Partial &p = of_head[2 * t + h];
            UNROLL for (int i = 0; i < 4 * V_PIECES; i += 2) {
                *(float4 *)&p.sums[i / 4 * 64 + 8 * g + i % 4 * 2] =
                    make_float4(sums[i][h], sums[i][2 + h], sums[i + 1][h], sums[i + 1][2 + h]);
            }
            if (g == 0) p.largest = largest[h], p.total = sum;
        }
    }
};

// Two elements of one head, joined over warps or blocks.
struct Joined {
    float2 sums = {0, 0};
    float largest = NO_SCORE, total = 0;

    // Takes up to N partials, HEADS apart, with every load issued before the first use.
    template <int N, bool GLOBAL> DEVICE void add(const Partial *first, int count, int at) {
        float2 part[N], weight[N];
        float top = largest;
        UNROLL for (int i = 0; i < N; i++) {
            const Partial &p = first[min(i, count - 1) * HEADS];
            const float2 *sum = (const float2 *)&p.sums[at], *tail = (const float2 *)&p.largest;
            part[i] = GLOBAL ? load_fresh(sum) : *sum;
            weight[i] = GLOBAL ? load_fresh(tail) : *tail;
        }
        UNROLL for (int i = 0; i < N; i++) top = fmaxf(top, weight[i].x);
        float keep = fast_exp2(largest - top);
        sums.x *= keep, sums.y *= keep, total *= keep, largest = top;
        UNROLL for (int i = 0; i < N; i++) {
            float w = i < count ? fast_exp2(weight[i].x - top) : 0;
            sums.x += w * part[i].x, sums.y += w * part[i].y, total += w * weight[i].y;
        }
    }

    DEVICE void finish(float *row, const float *sinks, int head, int at) const {
        float inverse = normaliser(sinks, head, largest, total);
        at += blockIdx.y % SLICES * VALUE_DIM;
        if (at < HEAD_DIM)
            *(float2 *)(row + head * HEAD_DIM + at) =
                make_float2(sums.x * inverse, sums.y * inverse);
    }
};

// `out` is the block's row, and `partials` its first share.
DEVICE void join(const Shared &s, int first_head, int n_heads, int shares, float *out,
                 const float *sinks, Partial *partials, u32 *counter) {
    constexpr int PAIRS = VALUE_DIM / 2;
    for (int i = threadIdx.x; i < n_heads * PAIRS; i += THREADS) {
        int head = i / PAIRS, at = i % PAIRS * 2;
        Joined j;
        j.add<WARPS, false>(&s.of_warp[0][head], WARPS, at);
        if (shares == 1) {
            j.finish(out, sinks, first_head + head, at);
            continue;
        }
        Partial &p = partials[blockIdx.x * HEADS + head];
        *(float2 *)&p.sums[at] = j.sums;
        if (at == 0) p.largest = j.largest, p.total = j.total;
    }
    if (shares == 1 || !arrives_last(counter, shares)) return;
    for (int i = threadIdx.x; i < n_heads * PAIRS; i += THREADS) {
        int head = i / PAIRS, at = i % PAIRS * 2;
        Joined j;
        for (int first = 0; first < shares; first += 16)
            j.add<16, true>(partials + first * HEADS + head, shares - first, at);
        j.finish(out, sinks, first_head + head, at);
    }
}

KERNEL(PADDED_DIM <= 128 ? 2 : 1)
attention_decode(const int *n_rows, CACHE_PARAMETERS, TRANSFORM_PARAMETERS, ATTENTION_PARAMETERS) {
    release_next();
    int row = blockIdx.z, kv_head = blockIdx.y / SLICES / BATCHES,
        batch = blockIdx.y / SLICES % BATCHES;
    if (row >= *n_rows) return;
    int position = positions[row], oldest = oldest_seen(position), base = oldest & ~15;
    int ranges = (position - base) / RANGE + 1;
    if (blockIdx.x >= ranges) return;
    int span = FUSED ? row : 0;
    while (!FUSED && row >= spans[span].first_row + spans[span].rows) span++;
    const int *page_list = pages + spans[span].first_page;
    int first_head = kv_head * GROUP + batch * HEADS, n_heads = min(HEADS, GROUP - batch * HEADS);
    Shared &s = *(Shared *)shared_memory();

    Tile tile;
    auto load_tile = [&](int start) {
        u64 at = cache_row(page_list[start / PAGE_LENGTH], kv_head, start % PAGE_LENGTH);
        tile.load(k_cache + at, v_cache + at + blockIdx.y % SLICES * VALUE_DIM,
                  position + !FUSED - start);
    };
    int start = base + blockIdx.x * RANGE + 16 * warp_id();
    if (!FUSED) await_previous();
    if (start <= position) load_tile(start);

    // A warp prepares a head at a time. One block of those that read a KV head stores its new row.
    static_assert(WARPS >= 2, "the first warps must cover k and v");
    bool writes = batch == 0 && blockIdx.x == (ranges - 1) % gridDim.x;
    int own_page = FUSED ? page_list[position / PAGE_LENGTH] : 0;
    for (int job = warp_id(); job < HEADS + 2 * FUSED; job += WARPS) {
        bool is_q = job < HEADS, is_v = job == HEADS + 1;
        HeadTransform transform;
        transform.set_weight(!FUSED || is_v ? nullptr : is_q ? q_norm : k_norm);
        transform.set_position(!FUSED || is_v ? nullptr : frequencies, position);
        const float *src =
            is_q ? q + ((u64)row * Q_HEADS + first_head + min(job, n_heads - 1)) * HEAD_DIM
                 : (is_v ? v : k) + ((u64)row * KV_HEADS + kv_head) * HEAD_DIM;
        u16 *dst =
            (is_v ? v_cache : k_cache) + cache_row(own_page, kv_head, position % PAGE_LENGTH);
        await_previous();
        float2 x[HeadTransform::PAIRS];
        HeadTransform::load(x, src);
        transform.apply(x,
                        FUSED && (is_q   ? Q_NORM
                                  : is_v ? V_NORM
                                         : K_NORM),
                        [&](int at, float value) {
                            s.head[job][at] = half_bits(value);
                            if (!is_q && writes) dst[at] = half_bits(value);
                        });
    }
    await_previous();
    __syncthreads();

    Softmax softmax;
    while (start <= position) {
        if (FUSED && position - start < 16)
            tile.insert(s.head[HEADS], s.head[HEADS + 1], position - start);
        softmax.add(tile, s, score_scale(), oldest - start, position + 1 - start);
        start += gridDim.x * RANGE;
        if (start <= position) load_tile(start);
    }
    softmax.store(s.of_warp[warp_id()]);
    __syncthreads();

    int job = row * gridDim.y + blockIdx.y;
    join(s, first_head, n_heads, min(ranges, (int)gridDim.x), out + (u64)row * Q_HEADS * HEAD_DIM,
         sinks, (Partial *)partials + (u64)job * gridDim.x * HEADS, counters + job);
}
