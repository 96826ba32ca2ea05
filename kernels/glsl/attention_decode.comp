#version 460
// Attention for rows that are taken one at a time, where the time goes in reading the cache.
// A block is (share of the positions, KV head and batch of up to HEADS query heads, row), and the
// heads are the components of a vec4. It takes RANGE positions at a time: four threads find the
// scores of each, then FOURS threads weigh each slice of the values. The last block to finish joins
// the shares. With FUSED every span has one row, and this kernel also does the work of heads.comp.
#include "attention.glsl"

layout(push_constant) uniform Arguments {
    uint64_t CACHE_ARGUMENTS, TRANSFORM_ARGUMENTS, ATTENTION_ARGUMENTS;
};

const uint BATCHES = CEIL_DIV(GROUP, HEADS), RANGE = THREADS / 4, SLICES = THREADS / FOURS;
const uint KEY_VECTORS = PADDED_DIM / 32, SLICE_POSITIONS = RANGE / SLICES;

shared vec4 queries[PADDED_DIM];
shared float new_row[2 * PADDED_DIM]; // its key, then its value
shared vec4 scores[2 * RANGE];
shared vec4 slice_sums[4 * THREADS], slice_largest[SLICES], slice_total[SLICES];

uvec4 keys[KEY_VECTORS];
uvec2 values[SLICE_POSITIONS];
vec4 sums[4], largest, total;
uint row, position, kv_head, first_head, n_heads;

// The four threads of a position read neighbouring queries.
uint query_at(uint element) {
    return element / 32 * 32 + element % 8 * 4 + element / 8 % 4;
}

// The cache may hold anything from `count` on.
void load_keys(uint page, uint start, uint count) {
    Words4 cached = Words4(cache_row(k_cache, page, kv_head, start % PAGE_LENGTH + thread_id() / 4));
    UNROLLED(i, KEY_VECTORS) keys[i] = uvec4(0);
    if (thread_id() / 4 < count) UNROLLED(i, KEY_VECTORS) keys[i] = cached.at[4 * i + thread_id() % 4];
}

void load_values(uint page, uint start, uint count) {
    Words2 cached = Words2(cache_row(v_cache, page, kv_head, start % PAGE_LENGTH));
    UNROLLED(i, SLICE_POSITIONS) {
        values[i] = uvec2(0);
        if (i * SLICES + thread_id() / FOURS < count) values[i] = cached.at[i * THREADS + thread_id()];
    }
}

uint new_halves(uint at) {
    return packHalf2x16(vec2(new_row[at], new_row[at + 1]));
}

// The row's own position, `where` in the range, is not in the cache yet.
void insert_new_row(uint where) {
    if (thread_id() / 4 == where) {
        UNROLLED(i, 4 * KEY_VECTORS) keys[i / 4][i % 4] = new_halves(i / 4 * 32 + thread_id() % 4 * 8 + i % 4 * 2);
    }
    uint at = PADDED_DIM + thread_id() % FOURS * 4;
    uvec2 value = uvec2(new_halves(at), new_halves(at + 2));
    UNROLLED(i, SLICE_POSITIONS) {
        if (i * SLICES + thread_id() / FOURS == where) values[i] = value;
    }
}

// The first four teams take the queries, and the next two the new key and value.
void prepare_heads(bool writes) {
    uint job = thread_id() / 32;
    bool is_q = job < 4, is_k = job == 4;
    if (is_q)
        load_head(row_at(q, row * Q_HEADS + first_head + min(job, n_heads - 1), 4 * HEAD_DIM));
    else if (FUSED != 0)
        load_head(row_at(is_k ? k : v, row * KV_HEADS + kv_head, 4 * HEAD_DIM));
    if (FUSED != 0) {
        set_transform(is_q ? q_norm : is_k ? k_norm : 0ul, job <= 4 ? frequencies : 0ul, position);
        transform_head(is_q ? Q_NORM != 0 : K_NORM != 0 && is_k);
    }
    UNROLLED(i, 2 * PAIRS) {
        uint element = elements_of(i / 2)[i % 2];
        if (is_q) slice_sums[job * PADDED_DIM + element].x = head[i / 2][i % 2] * score_scale();
        else if (FUSED != 0 && job < 6) new_row[(job - 4) * PADDED_DIM + element] = head[i / 2][i % 2];
    }
    if (FUSED != 0 && writes && !is_q && job < 6)
        store_head(is_k ? k_cache : v_cache, Words(slots).at[row], kv_head);
    barrier();
    // Threads may not write parts of one vector, so the heads come together in a second step.
    for (uint element = thread_id(); element < PADDED_DIM; element += THREADS) {
        vec4 together;
        UNROLLED(h, 4) together[h] = slice_sums[h * PADDED_DIM + element].x;
        queries[query_at(element)] = together;
    }
    barrier();
}

void find_scores(uint side, uint count) {
    vec4 score = vec4(0);
    UNROLLED(i, KEY_VECTORS) {
        UNROLLED(j, 8) score += queries[32 * i + 4 * j + thread_id() % 4] * unpackHalf2x16(keys[i][j / 2])[j % 2];
    }
    score += subgroupShuffleXor(score, 1);
    score += subgroupShuffleXor(score, 2);
    if (thread_id() % 4 == 0) scores[side + thread_id() / 4] = thread_id() / 4 < count ? score : vec4(MASKED);
}

void weigh_values(uint side) {
    uint first = side + thread_id() / FOURS;
    vec4 top = largest;
    UNROLLED(i, SLICE_POSITIONS) top = max(top, scores[first + i * SLICES]);
    vec4 keep = exp2(largest - top);
    largest = top;
    total *= keep;
    UNROLLED(j, 4) sums[j] *= keep;
    UNROLLED(i, SLICE_POSITIONS) {
        vec4 weight = exp2(scores[first + i * SLICES] - top);
        total += weight;
        UNROLLED(j, 4) sums[j] += weight * unpackHalf2x16(values[i][j / 2])[j % 2];
    }
}

Address result_head(uint h) {
    return row_at(result, row * Q_HEADS + first_head + h, 4 * HEAD_DIM);
}

void join(uint shares) {
    UNROLLED(h, 4) slice_sums[h * THREADS + thread_id()] = vec4(sums[0][h], sums[1][h], sums[2][h], sums[3][h]);
    if (thread_id() % FOURS == 0) {
        slice_largest[thread_id() / FOURS] = largest;
        slice_total[thread_id() / FOURS] = total;
    }
    barrier();
    uint h = thread_id() / FOURS, four = thread_id() % FOURS;
    uint job = row * KV_HEADS * BATCHES + gl_WorkGroupID.y;
    Address first = row_at(partials, job * gl_NumWorkGroups.x * HEADS + h, PARTIAL_BYTES);
    if (h < n_heads) {
        float top = NO_SCORE, weights = 0;
        vec4 sum = vec4(0);
        UNROLLED(s, SLICES) top = max(top, slice_largest[s][h]);
        UNROLLED(s, SLICES) {
            float weight = exp2(slice_largest[s][h] - top);
            sum += weight * slice_sums[h * THREADS + s * FOURS + four];
            weights += weight * slice_total[s][h];
        }
        if (shares == 1) store_result(result_head(h), four, sum / weights);
        else store_partial(row_at(first, gl_WorkGroupID.x * HEADS, PARTIAL_BYTES), four, sum, top, weights);
    }
    if (shares == 1 || !arrives_last(counters, job, shares)) return;
    if (h < n_heads) store_result(result_head(h), four, join_partials(first, HEADS, shares, four));
}

void main() {
    row = gl_WorkGroupID.z;
    if (row >= count_at(n_rows)) return;
    position = Words(positions).at[row];
    // A share of less than two ranges costs more to join than it saves.
    uint ranges = position / RANGE + 1, shares = min(CEIL_DIV(ranges, 2), gl_NumWorkGroups.x);
    if (gl_WorkGroupID.x >= shares) return;
    uint span = FUSED != 0 ? row : 0, batch = gl_WorkGroupID.y % BATCHES;
    while (FUSED == 0 && row >= span_at(spans, span).first_row + span_at(spans, span).rows) span++;
    Words page_list = Words(row_at(pages, span_at(spans, span).first_page, 4));
    kv_head = gl_WorkGroupID.y / BATCHES;
    first_head = kv_head * GROUP + batch * HEADS;
    n_heads = min(HEADS, GROUP - batch * HEADS);

    uint start = gl_WorkGroupID.x * RANGE, cached = position + 1 - FUSED;
    uint page = page_list.at[start / PAGE_LENGTH];
    load_keys(page, start, cached - start);
    load_values(page, start, cached - start);
    prepare_heads(batch == 0 && gl_WorkGroupID.x == 0);

    largest = vec4(NO_SCORE);
    total = vec4(0);
    UNROLLED(j, 4) sums[j] = vec4(0);
    for (uint side = 0; start <= position; side = RANGE - side) {
        uint next = start + shares * RANGE;
        if (next <= position) page = page_list.at[next / PAGE_LENGTH];
        if (FUSED != 0 && position - start < RANGE) insert_new_row(position - start);
        find_scores(side, position + 1 - start);
        if (next <= position) load_keys(page, next, cached - next);
        barrier();
        weigh_values(side);
        if (next <= position) load_values(page, next, cached - next);
        start = next;
    }
    join(shares);
}
