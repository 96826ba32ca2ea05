#version 460
// Attention for rows that are taken one at a time, where the time goes in reading the cache.
// A block is (share of the positions, KV head with batch of up to HEADS query heads and slice,
// row), and the heads are the components of a vec4. It takes RANGE positions at a time: four
// threads find the scores of each, then FOURS threads weigh each band of the values. The last block
// to finish joins the shares. With FUSED every span has one row, and this kernel also does the work
// of heads.comp.
#include "attention.glsl"

layout(push_constant) uniform Arguments {
    uint64_t CACHE_ARGUMENTS, TRANSFORM_ARGUMENTS, ATTENTION_ARGUMENTS;
};

const uint BATCHES = CEIL_DIV(GROUP, HEADS), RANGE = THREADS / 4, BANDS = THREADS / FOURS;
const uint KEY_VECTORS = PADDED_DIM / 32, BAND_POSITIONS = RANGE / BANDS;

shared vec4 queries[PADDED_DIM];
shared float new_row[FUSED != 0 ? 2 * PADDED_DIM : 1]; // its key, then its value
shared vec4 scores[2 * RANGE];
shared vec4 band_sums[4 * THREADS], band_largest[BANDS], band_total[BANDS];

uvec4 keys[KEY_VECTORS];
uvec2 values[BAND_POSITIONS];
vec4 sums[4], largest, total;
uint row, position, kv_head, first_head, n_heads, slice;

// The four threads of a position read neighbouring queries.
uint query_at(uint element) {
    return element / 32 * 32 + element % 8 * 4 + element / 8 % 4;
}

// The cache may hold anything from `count` on.
void load_keys(uint page, uint start, uint count) {
    Words4 cached =
        Words4(cache_row(k_cache, page, kv_head, start % PAGE_LENGTH + thread_id() / 4));
    UNROLLED(i, KEY_VECTORS) keys[i] = uvec4(0);
    if (thread_id() / 4 < count)
        UNROLLED(i, KEY_VECTORS) keys[i] = cached.at[4 * i + thread_id() % 4];
}

void load_values(uint page, uint start, uint count) {
    Words2 cached = Words2(cache_row(v_cache, page, kv_head, start % PAGE_LENGTH));
    UNROLLED(i, BAND_POSITIONS) {
        values[i] = uvec2(0);
        if (i * BANDS + thread_id() / FOURS < count)
            values[i] = cached.at[((i * BANDS + thread_id() / FOURS) * SLICES + slice) * FOURS +
                                  thread_id() % FOURS];
    }
}

uint new_halves(uint at) {
    return two_halves(vec2(new_row[at], new_row[at + 1]));
}

// The row's own position, `where` in the range, is not in the cache yet.
void insert_new_row(uint where) {
    if (thread_id() / 4 == where) {
        UNROLLED(i, 4 * KEY_VECTORS)
            keys[i / 4][i % 4] = new_halves(i / 4 * 32 + thread_id() % 4 * 8 + i % 4 * 2);
    }
    uint at = PADDED_DIM + thread_id() % FOURS * 4;
    uvec2 value = uvec2(new_halves(at), new_halves(at + 2));
    UNROLLED(i, BAND_POSITIONS) {
        if (i * BANDS + thread_id() / FOURS == where) values[i] = value;
    }
}

Address query_head(uint h) {
    return row_at(q, row * Q_HEADS + first_head + min(h, n_heads - 1), 4 * HEAD_DIM);
}

// The first four teams take the queries, which they leave in band_sums, and the next two the new
// key and value. One block of those that read a KV head stores them, at `slot`.
void transform_heads(bool writes, uint slot) {
    uint job = thread_id() / 32;
    bool is_q = job < 4, is_k = job == 4;
    load_head(is_q ? query_head(job)
                   : row_at(is_k ? k : v, row * KV_HEADS + kv_head, 4 * HEAD_DIM));
    set_transform(is_q ? q_norm : is_k ? k_norm : 0ul, job <= 4 ? frequencies : 0ul, position);
    transform_head((is_q ? Q_NORM : is_k ? K_NORM : V_NORM) != 0);
    UNROLLED(i, 2 * PAIRS) {
        uint element = elements_of(i / 2)[i % 2];
        if (is_q)
            band_sums[job * PADDED_DIM + element].x = head[i / 2][i % 2];
        else if (job < 6)
            new_row[(job - 4) * PADDED_DIM + element] = head[i / 2][i % 2];
    }
    if (writes && !is_q && job < 6) store_head(is_k ? k_cache : v_cache, slot, kv_head);
    barrier();
}

void gather_queries() {
    for (uint element = thread_id(); element < PADDED_DIM; element += THREADS) {
        vec4 together = vec4(0);
        UNROLLED(h, 4) {
            if (FUSED != 0)
                together[h] = band_sums[h * PADDED_DIM + element].x;
            else if (element < HEAD_DIM)
                together[h] = Floats(query_head(h)).at[element];
        }
        queries[query_at(element)] = together * score_scale();
    }
    barrier();
}

void find_scores(uint side, uint start) {
    vec4 score = vec4(0);
    UNROLLED(i, KEY_VECTORS) {
        UNROLLED(j, 8)
            score +=
                queries[32 * i + 4 * j + thread_id() % 4] * unpackHalf2x16(keys[i][j / 2])[j % 2];
    }
    score += subgroupShuffleXor(score, 1);
    score += subgroupShuffleXor(score, 2);
    uint at = start + thread_id() / 4;
    bool seen = at <= position && at >= oldest_seen(position);
    if (thread_id() % 4 == 0) scores[side + thread_id() / 4] = seen ? score : vec4(MASKED);
}

void weigh_values(uint side) {
    uint first = side + thread_id() / FOURS;
    vec4 top = largest;
    UNROLLED(i, BAND_POSITIONS) top = max(top, scores[first + i * BANDS]);
    vec4 keep = exp2(largest - top);
    largest = top;
    total *= keep;
    UNROLLED(j, 4) sums[j] *= keep;
    UNROLLED(i, BAND_POSITIONS) {
        vec4 weight = exp2(scores[first + i * BANDS] - top);
        total += weight;
        UNROLLED(j, 4) sums[j] += weight * unpackHalf2x16(values[i][j / 2])[j % 2];
    }
}

Address result_head(uint h) {
    return row_at(result, row * Q_HEADS + first_head + h, 4 * HEAD_DIM);
}

void join(uint shares) {
    UNROLLED(h, 4)
        band_sums[h * THREADS + thread_id()] = vec4(sums[0][h], sums[1][h], sums[2][h], sums[3][h]);
    if (thread_id() % FOURS == 0) {
        band_largest[thread_id() / FOURS] = largest;
        band_total[thread_id() / FOURS] = total;
    }
    barrier();
    uint h = thread_id() / FOURS, four = thread_id() % FOURS;
    uint job = row * KV_HEADS * BATCHES * SLICES + gl_WorkGroupID.y;
    float sink = sink_of(sinks, first_head + min(h, n_heads - 1));
    Address first = row_at(partials, job * gl_NumWorkGroups.x * HEADS + h, PARTIAL_BYTES);
    if (h < n_heads) {
        float top = NO_SCORE, weights = 0;
        vec4 sum = vec4(0);
        UNROLLED(s, BANDS) top = max(top, band_largest[s][h]);
        UNROLLED(s, BANDS) {
            float weight = exp2(band_largest[s][h] - top);
            sum += weight * band_sums[h * THREADS + s * FOURS + four];
            weights += weight * band_total[s][h];
        }
        if (shares == 1)
            store_result(result_head(h), slice, four, normalise(sum, top, weights, sink));
        else
            store_partial(row_at(first, gl_WorkGroupID.x * HEADS, PARTIAL_BYTES), four, sum, top,
                          weights);
    }
    if (shares == 1 || !arrives_last(counters, job, shares)) return;
    if (h < n_heads)
        store_result(result_head(h), slice, four, join_partials(first, HEADS, shares, four, sink));
}

void main() {
    row = gl_WorkGroupID.z;
    if (row >= count_at(n_rows)) return;
    position = Words(positions).at[row];
    // A share of less than two ranges costs more to join than it saves.
    uint first_range = oldest_seen(position) / RANGE, ranges = position / RANGE + 1 - first_range;
    uint shares = min(CEIL_DIV(ranges, 2), gl_NumWorkGroups.x);
    if (gl_WorkGroupID.x >= shares) return;
    uint span = FUSED != 0 ? row : 0, batch = gl_WorkGroupID.y / SLICES % BATCHES;
    while (FUSED == 0 && row >= span_at(spans, span).first_row + span_at(spans, span).rows) span++;
    Words page_list = Words(row_at(pages, span_at(spans, span).first_page, 4));
    kv_head = gl_WorkGroupID.y / SLICES / BATCHES;
    slice = gl_WorkGroupID.y % SLICES;
    first_head = kv_head * GROUP + batch * HEADS;
    n_heads = min(HEADS, GROUP - batch * HEADS);

    uint start = (first_range + gl_WorkGroupID.x) * RANGE, cached = position + 1 - FUSED;
    uint page = page_list.at[start / PAGE_LENGTH];
    load_keys(page, start, cached - start);
    load_values(page, start, cached - start);
    if (FUSED != 0) {
        uint slot = page_list.at[position / PAGE_LENGTH] * PAGE_LENGTH + position % PAGE_LENGTH;
        transform_heads(batch == 0 && gl_WorkGroupID.x == 0, slot);
    }
    gather_queries();

    largest = vec4(NO_SCORE);
    total = vec4(0);
    UNROLLED(j, 4) sums[j] = vec4(0);
    for (uint side = 0; start <= position; side = RANGE - side) {
        uint next = start + shares * RANGE;
        if (next <= position) page = page_list.at[next / PAGE_LENGTH];
        if (FUSED != 0 && position - start < RANGE) insert_new_row(position - start);
        find_scores(side, start);
        if (next <= position) load_keys(page, next, cached - next);
        barrier();
        weigh_values(side);
        if (next <= position) load_values(page, next, cached - next);
        start = next;
    }
    join(shares);
}
