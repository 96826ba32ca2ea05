// attention_decode.cu: flash-decoding over the paged KV cache. Blocks split the KV range, and the
// last one merges their partial softmaxes. Rows are taken one at a time, so the time goes in
// reading the cache; the query heads of a GQA group share those reads. blockIdx is (KV split, KV
// head with batch of up to HEADS query heads and slice, row). A warp takes 16 positions at a time
// straight into registers, as the rows of an MMA whose columns are the query heads. The splits are
// merged in a fixed order. With FUSED every span has one row, and this kernel also does the work of
// heads.cu. Older positions cannot change in such a run, so their first loads are issued before the
// previous kernel ends.
#include "decode_tiles.cuh"

constexpr int BATCHES = ceil_div(GROUP, HEADS), RANGE = 16 * WARPS;

// A partial softmax has sums of weighted values, relative to the largest score.
struct Partial {
    float acc[VALUE_DIM], largest, total;
    float padding[2];
};

struct Shared {
    Partial of_warp[WARPS][HEADS];
    u16 head[HEADS + 2][PADDED_DIM + 32]; // the queries, then the new k and v
};
static_assert(sizeof(Shared) + QUANTIZED * WARPS * PADDED_DIM * 4 <= SHARED_BYTES,
              "the host's size is wrong");

// With a quantized cache, each warp has room for a head on its way into the rotated space or out of
// it.
DEVICE float *staged_head(int warp) {
    return (float *)(shared_memory() + sizeof(Shared)) + warp * PADDED_DIM;
}

// Lane 4g + t has heads 2t and 2t + 1, and the elements of the tile's values.
struct Softmax {
    float acc[4 * V_VECTORS][4] = {}, largest[2] = {NO_SCORE, NO_SCORE}, total[2] = {};

    // The row sees the tile's positions from `first` up to `count`.
    // adjust(score, head, position) finishes a score.
    template <class Adjust>
    DEVICE void add(const Tile &tile, const Shared &s, float scale, int first, int count,
                    Adjust adjust) {
        int g = lane_id() / 4;
        float score[4] = {}, other[4] = {};
        UNROLL for (int i = 0; i < K_VECTORS; i++) {
            uint4 q = *(const uint4 *)&s.head[min(g, HEADS - 1)][Tile::key_element(i)];
            uint4 upper = tile.key(0, i, count), lower = tile.key(1, i, count);
            mma(score, {upper.x, lower.x, upper.y, lower.y}, q.x, q.y);
            mma(other, {upper.z, lower.z, upper.w, lower.w}, q.z, q.w);
        }
        UNROLL for (int i = 0; i < 4; i++) {
            int position = g + i / 2 * 8;
            score[i] = position < count && (!WINDOW || position >= first)
                           ? (score[i] + other[i]) * (scale * tile.key_scale(i / 2))
                           : -INFINITE;
            if (ADJUSTS && score[i] != -INFINITE)
                score[i] = adjust(score[i], lane_id() % 4 * 2 + i % 2, position);
        }
        // A value's scale joins its weight, so it is their product that must suit f16.
        float lift[2] = {};
        UNROLL for (int half = 0; QUANTIZED && half < 2; half++) lift[half] =
            fast_log2(fmaxf(tile.value_scale(half), 1e-20f));
        UNROLL for (int h = 0; h < 2; h++) {
            float own = QUANTIZED ? fmaxf(score[h] + lift[0], score[2 + h] + lift[1])
                                  : fmaxf(score[h], score[2 + h]);
            float top = fmaxf(largest[h], warp_reduce<4>(own, Max()));
            float keep = fast_exp2(largest[h] - top);
            largest[h] = top;
            score[h] = fast_exp2(score[h] - top);
            score[2 + h] = fast_exp2(score[2 + h] - top);
            total[h] = total[h] * keep + score[h] + score[2 + h];
            UNROLL for (int i = 0; i < 4 * V_VECTORS; i++) acc[i][h] *= keep, acc[i][2 + h] *= keep;
        }
        UNROLL for (int i = 0; i < 4; i++) score[i] *= tile.value_scale(i / 2);
        u32 p0 = transpose_fragment(h2_pack(score[0], score[1]));
        u32 p1 = transpose_fragment(h2_pack(score[2], score[3]));
        UNROLL for (int i = 0; i < 4 * V_VECTORS; i++) {
            u32 a[4];
            tile.values(a, i);
            mma(acc[i], a, p0, p1);
        }
    }

    DEVICE void store(Partial (&of_head)[HEADS]) const {
        int g = lane_id() / 4, t = lane_id() % 4;
        UNROLL for (int h = 0; h < 2; h++) {
            float sum = warp_reduce<4>(total[h], Sum());
            if (2 * t + h >= HEADS) continue;
            Partial &p = of_head[2 * t + h];
            UNROLL for (int i = 0; i < 4 * V_VECTORS; i += 2) {
                *(float4 *)&p.acc[Tile::value_element(i / 4) + i % 4 * 2] =
                    make_float4(acc[i][h], acc[i][2 + h], acc[i + 1][h], acc[i + 1][2 + h]);
            }
            if (g == 0) p.largest = largest[h], p.total = sum;
        }
    }
};

// This is two elements of one head, merged over warps or blocks.
struct Merged {
    float2 acc = {0, 0};
    float largest = NO_SCORE, total = 0;

    // Takes up to N partials, HEADS apart, with every load issued before the first use.
    template <int N, bool GLOBAL> DEVICE void add(const Partial *first, int count, int at) {
        float2 part[N], weight[N];
        float top = largest;
        UNROLL for (int i = 0; i < N; i++) {
            const Partial &p = first[min(i, count - 1) * HEADS];
            const float2 *sum = (const float2 *)&p.acc[at], *tail = (const float2 *)&p.largest;
            part[i] = GLOBAL ? load_fresh(sum) : *sum;
            weight[i] = GLOBAL ? load_fresh(tail) : *tail;
        }
        UNROLL for (int i = 0; i < N; i++) top = fmaxf(top, weight[i].x);
        float keep = fast_exp2(largest - top);
        acc.x *= keep, acc.y *= keep, total *= keep, largest = top;
        UNROLL for (int i = 0; i < N; i++) {
            float w = i < count ? fast_exp2(weight[i].x - top) : 0;
            acc.x += w * part[i].x, acc.y += w * part[i].y, total += w * weight[i].y;
        }
    }

    DEVICE void finish(float *row, const float *sinks, int first_head, int head, int at) const {
        float inverse = normaliser(sinks, first_head + head, largest, total);
        float2 result = make_float2(acc.x * inverse, acc.y * inverse);
        int element = blockIdx.y % SLICES * VALUE_DIM + at;
        if (QUANTIZED)
            *(float2 *)(staged_head(head) + at) = result;
        else if (element < RESULT_DIM)
            *(float2 *)(row + (first_head + head) * RESULT_DIM + element) = result;
    }
};

// `out` is the block's row, and `partials` its first split. Returns true in the block that
// finishes.
DEVICE bool merge(const Shared &s, int first_head, int n_heads, int splits, float *out,
                  const float *sinks, Partial *partials, u32 *counter) {
    constexpr int PAIRS = VALUE_DIM / 2;
    for (int i = thread_id(); i < n_heads * PAIRS; i += THREADS) {
        int head = i / PAIRS, at = i % PAIRS * 2;
        Merged j;
        j.add<WARPS, false>(&s.of_warp[0][head], WARPS, at);
        if (splits == 1) {
            j.finish(out, sinks, first_head, head, at);
            continue;
        }
        Partial &p = partials[blockIdx.x * HEADS + head];
        *(float2 *)&p.acc[at] = j.acc;
        if (at == 0) p.largest = j.largest, p.total = j.total;
    }
    if (splits == 1) return true;
    if (!arrives_last(counter, splits)) return false;
    for (int i = thread_id(); i < n_heads * PAIRS; i += THREADS) {
        int head = i / PAIRS, at = i % PAIRS * 2;
        Merged j;
        for (int first = 0; first < splits; first += 16)
            j.add<16, true>(partials + first * HEADS + head, splits - first, at);
        j.finish(out, sinks, first_head, head, at);
    }
    return true;
}

DEVICE void store_rotated_back(float *first_head, int n_heads) {
    static_assert(HEADS <= WARPS, "a warp takes one head");
    __syncthreads();
    if (warp_id() >= n_heads) return;
    int first = blockIdx.y % SLICES * VALUE_DIM;
    WarpHead<VALUE_DIM> head;
    head.rotate<true>(staged_head(warp_id()), first);
    UNROLL for (int c = 0; c < head.CHUNKS; c++) {
        store_four<HEAD_DIM>(first_head + warp_id() * HEAD_DIM, first + head.element(c), head.z[c]);
    }
}

DEVICE void keep_query(const WarpHead<PADDED_DIM> &head, u16 *space) {
    UNROLL for (int c = 0; c < head.CHUNKS; c++) {
        float4 z = head.z[c];
        if (head.element(c) < PADDED_DIM)
            *(uint2 *)(space + head.element(c)) = make_uint2(h2_pack(z.x, z.y), h2_pack(z.z, z.w));
    }
}

template <int BITS>
DEVICE void keep_codes(const WarpHead<PADDED_DIM> &head, u16 *space, bool writes,
                       QuantizedCache<BITS> to) {
    QuantizedCache<BITS> kept = QuantizedTile::waiting<BITS>(space);
    head.encode(kept);
    if (!writes) return;
    warp_sync();
    for (int i = lane_id(); i < to.ROW_BYTES / 4; i += 32)
        ((u32 *)to.row)[i] = ((u32 *)kept.row)[i];
    if (lane_id() == 0) *to.scale = *kept.scale;
}

KERNEL(PADDED_DIM <= 128 ? 2 : 1)
attention_decode(PARAMETERS(ATTENTION_DECODE_ARGUMENTS ATTENTION_EXTRAS)) {
    release_next();
    int row = blockIdx.z, kv_head = blockIdx.y / SLICES / BATCHES,
        batch = blockIdx.y / SLICES % BATCHES;
    if (row >= *n_rows) return;
    int position = positions[row], oldest = oldest_seen(position), base = oldest & ~15;
    if (ENDS) position = ends[row];
    int ranges = (position - base) / RANGE + 1;
    if (blockIdx.x >= ranges) return;
    int span = FUSED ? row : 0;
    while (!FUSED && row >= spans[span].first_row + spans[span].rows) span++;
    const int *page_list = pages + spans[span].first_page;
    int first_head = kv_head * GROUP + batch * HEADS, n_heads = min(HEADS, GROUP - batch * HEADS);
    Shared &s = *(Shared *)shared_memory();

    Tile tile;
    auto load_tile = [&](int start) {
        tile.load(k_cache, v_cache, page_list[start / PAGE_LENGTH], kv_head, start % PAGE_LENGTH,
                  blockIdx.y % SLICES, position + !(FUSED && LOADS_AHEAD) - start);
    };
    int start = base + blockIdx.x * RANGE + 16 * warp_id();
    if (!FUSED) await_previous();
    if (LOADS_AHEAD && start <= position) load_tile(start);

    // A warp prepares a head at a time. One block of those that read a KV head stores its new row,
    // or each that will read it back stores the same.
    static_assert(WARPS >= 2, "the first warps must cover k and v");
    bool writes = (batch == 0 || !LOADS_AHEAD) && blockIdx.x == (ranges - 1) % gridDim.x;
    int own_page = FUSED ? page_list[position / PAGE_LENGTH] : 0;
    for (int job = warp_id(); job < HEADS + 2 * FUSED; job += WARPS) {
        bool is_q = job < HEADS, is_v = job == HEADS + 1;
        HeadTransform transform;
        transform.set_weight(!FUSED || is_v ? nullptr : is_q ? q_norm : k_norm);
        transform.set_position(!FUSED || is_v ? nullptr : frequencies, row, position);
        const float *src =
            is_q ? q + ((u64)row * Q_HEADS + first_head + min(job, n_heads - 1)) * HEAD_DIM
                 : (is_v ? v : k) + ((u64)row * KV_HEADS + kv_head) * HEAD_DIM;
        int offset = position % PAGE_LENGTH;
        u16 *dst = (is_v ? v_cache : k_cache) + cache_row(own_page, kv_head, offset);
        bool norm = FUSED && (is_q ? Q_NORM : is_v ? V_NORM : K_NORM);
        await_previous();
        float2 x[HeadTransform::PAIRS];
        HeadTransform::load(x, src);
        if constexpr (QUANTIZED) {
            WarpHead<PADDED_DIM> head = transform.apply_and_rotate(x, norm, staged_head(warp_id()));
            if (is_q)
                keep_query(head, s.head[job]);
            else if (is_v)
                keep_codes(head, s.head[job], writes,
                           QuantizedCache<V_BITS>::at(v_cache, own_page, kv_head, offset));
            else
                keep_codes(head, s.head[job], writes,
                           QuantizedCache<8>::at(k_cache, own_page, kv_head, offset));
        } else {
            transform.apply(x, norm, [&](int at, float value) {
                s.head[job][at] = half_bits(value);
                if (!is_q && writes) dst[at] = half_bits(value);
            });
        }
    }
    await_previous();
    __syncthreads();

    const Adjustment adjustment = {biases, masks};
    auto adjust = [&](float score, int head, int in_tile) {
        int at = start + in_tile, age = position - at;
        const float *bias = adjustment.bias_at(row, first_head + min(head, n_heads - 1), age);
        return Adjustment::apply(score, age, bias, adjustment.bits_at(row, position, at));
    };
    Softmax softmax;
    while (start <= position) {
        if (!LOADS_AHEAD) load_tile(start);
        if (LOADS_AHEAD && FUSED && position - start < 16)
            tile.insert(s.head[HEADS], s.head[HEADS + 1], position - start);
        softmax.add(tile, s, score_scale(), oldest - start, position + 1 - start, adjust);
        start += gridDim.x * RANGE;
        // Tiles that are wholly masked are never read.
        constexpr u32 TILE_BITS = (1 << 16 / BIT_POSITIONS) - 1;
        while (MASK_BLOCK && start <= position && !(adjustment.mask_from(row, start) & TILE_BITS))
            start += gridDim.x * RANGE;
        if (LOADS_AHEAD && start <= position) load_tile(start);
    }
    softmax.store(s.of_warp[warp_id()]);
    __syncthreads();

    int job = row * gridDim.y + blockIdx.y;
    result += (u64)row * Q_HEADS * RESULT_DIM;
    if (SINKS == 2) sinks += row * Q_HEADS;
    bool finishes = merge(s, first_head, n_heads, min(ranges, (int)gridDim.x), result, sinks,
                          (Partial *)partials + (u64)job * gridDim.x * HEADS, counters + job);
    if (QUANTIZED && finishes) store_rotated_back(result + first_head * HEAD_DIM, n_heads);
}
