#version 460
// attention_decode.comp: flash-decoding over the paged KV cache. Blocks split the KV range, and the
// last one merges their partial softmaxes. Rows are taken one at a time, so the time goes in
// reading the cache; the query heads of a GQA group share those reads. A block is (KV split, KV
// head with batch of up to HEADS query heads and slice, row), and the heads are the components of a
// vec4. It takes RANGE positions at a time, in bands of FOURS threads that each keep a softmax of
// their own. Four threads find a position's scores, and each turns one head's into a weight; then
// each takes four elements of the band's values. With FUSED every span has one row, and this kernel
// also does the work of heads.comp. The scales of a quantized cache go onto scores and weights.
#define ARGUMENTS ATTENTION_DECODE_ARGUMENTS
#include "attention.glsl"
#include "bytes.glsl"

const uint BATCHES = CEIL_DIV(GROUP, HEADS), RANGE = THREADS / 4, BANDS = THREADS / FOURS;
const uint VECTOR = QUANTIZED ? 16 : 8; // the elements of a key in one load
const uint KEY_VECTORS = PADDED_DIM / 4 / VECTOR, BAND_POSITIONS = RANGE / BANDS;

shared vec4 queries[QUANTIZED ? 1 : PADDED_DIM];
// Quantized keys meet queries that are rounded to 15 bits: 128 times one byte, plus another.
shared uvec4 query_high[QUANTIZED ? PADDED_DIM / 4 : 1], query_low[QUANTIZED ? PADDED_DIM / 4 : 1];
shared float query_scales[4];
// This holds the new row's key, then its value.
shared float new_row[QUANTIZED ? 1 : MAX(FUSED * 2 * PADDED_DIM, 1)];
shared uvec2 new_codes[QUANTIZED ? MAX(FUSED * PADDED_DIM / 2, 1) : 1];
shared float new_scales[QUANTIZED ? 2 : 1], passed[FOURS > SUBGROUP ? THREADS : 1];
shared vec4 position_weights[RANGE], band_keep[BANDS];
shared vec4 band_acc[4 * THREADS], band_largest[BANDS], band_total[BANDS];

// A thread holds all of its share of a range, or where registers are few, one batch from `first`
// on.
const uint HELD_KEYS = LOADS_AHEAD ? KEY_VECTORS : MIN(KEY_VECTORS, 2);
const uint HELD_VALUES = LOADS_AHEAD ? BAND_POSITIONS : MIN(BAND_POSITIONS, 8);
uvec4 keys[HELD_KEYS];
uvec2 values[HELD_VALUES];
vec4 acc[4];
float largest, total; // of one head: the band's top score, and the thread's own weights
vec2 scales;          // of the key and the value at the position that the thread scores
uint row, oldest, position, kv_head, first_head, n_heads, slice;

// Returns where queries' elements, or with QUANTIZED their words, are kept: a position's four
// threads, which each take `run` together, read neighbours.
uint query_at(uint index, uint run) {
    return index / (4 * run) * (4 * run) + index % run * 4 + index / run % 4;
}

// Returns the place in the range of the band's position number i.
uint band_position(uint i) {
    return thread_id() / FOURS * BAND_POSITIONS + i;
}

// The cache may hold anything from `count` on. Any codes are numbers, so only scales need hiding.
void load_keys(uint page, uint start, uint count, uint first) {
    if (QUANTIZED) {
        uint offset = start % PAGE_LENGTH + thread_id() / 4;
        QuantizedRow key = quantized_row(k_cache, 8, page, kv_head, offset);
        QuantizedRow value = quantized_row(v_cache, VALUE_BITS, page, kv_head, offset);
        UNROLLED(i, HELD_KEYS) keys[i] = Words4(key.codes).at[4 * (first + i) + thread_id() % 4];
        scales = vec2(0);
        if (thread_id() / 4 < count)
            scales = vec2(Floats(key.scale).at[0], Floats(value.scale).at[0]);
        return;
    }
    Words4 cached =
        Words4(cache_row(k_cache, page, kv_head, start % PAGE_LENGTH + thread_id() / 4));
    UNROLLED(i, HELD_KEYS) keys[i] = uvec4(0);
    if (thread_id() / 4 < count)
        UNROLLED(i, HELD_KEYS) keys[i] = cached.at[4 * (first + i) + thread_id() % 4];
}

void load_values(uint page, uint start, uint count, uint first) {
    if (QUANTIZED) {
        Address codes =
            quantized_row(v_cache, VALUE_BITS, page, kv_head, start % PAGE_LENGTH).codes;
        UNROLLED(i, HELD_VALUES)
            values[i] = load_packed(codes, VALUE_BITS, band_position(first + i),
                                    slice * FOURS + thread_id() % FOURS);
        return;
    }
    Words2 cached = Words2(cache_row(v_cache, page, kv_head, start % PAGE_LENGTH));
    UNROLLED(i, HELD_VALUES) {
        values[i] = uvec2(0);
        if (band_position(first + i) < count)
            values[i] = cached.at[band_position(first + i) * (PADDED_DIM / 4) + slice * FOURS +
                                  thread_id() % FOURS];
    }
}

uint new_halves(uint at) {
    return two_halves(vec2(new_row[at], new_row[at + 1]));
}

// The row's own position, `where` in the range, is not in the cache yet.
void insert_new_key(uint where, uint first) {
    if (thread_id() / 4 == where) {
        UNROLLED(i, 4 * HELD_KEYS) {
            uint word = (first + i / 4) * 16 + thread_id() % 4 * 4 + i % 4;
            keys[i / 4][i % 4] = QUANTIZED ? new_codes[word].x : new_halves(2 * word);
        }
        if (QUANTIZED) scales = vec2(new_scales[0], new_scales[uint(QUANTIZED)]);
    }
}

void insert_new_value(uint where, uint first) {
    uint at = PADDED_DIM + thread_id() % FOURS * 4;
    uvec2 value = QUANTIZED ? new_codes[at / 4] : uvec2(new_halves(at), new_halves(at + 2));
    UNROLLED(i, HELD_VALUES) {
        if (band_position(first + i) == where) values[i] = value;
    }
}

Address query_head(uint h) {
    return row_at(q, row * Q_HEADS + first_head + min(h, n_heads - 1), 4 * HEAD_DIM);
}

// The first four teams take the queries, which they leave in band_acc, and the next two the new
// key and value. One block of those that read a KV head stores them, at `cell`. With a quantized
// cache they all leave their heads in band_acc, for quantize_heads.
void transform_heads(bool writes, uint cell) {
    uint job = thread_id() / 32;
    bool is_q = job < 4, is_k = job == 4;
    load_head(is_q ? query_head(job)
                   : row_at(is_k ? k : v, row * KV_HEADS + kv_head, 4 * HEAD_DIM));
    set_transform(is_q ? q_norm : is_k ? k_norm : 0ul, job <= 4 ? frequencies : 0ul, row, position);
    transform_head((is_q ? Q_NORM : is_k ? K_NORM : V_NORM) != 0);
    UNROLLED(i, 2 * PAIRS) {
        uint element = elements_of(i / 2)[i % 2];
        if (QUANTIZED)
            band_acc[(job * PADDED_DIM + element) / 4][element % 4] = head[i / 2][i % 2];
        else if (is_q)
            band_acc[job * PADDED_DIM + element].x = head[i / 2][i % 2];
        else if (job < 6)
            new_row[(job - 4) * PADDED_DIM + element] = head[i / 2][i % 2];
    }
    if (!QUANTIZED && writes && !is_q && job < 6)
        store_head(is_k ? k_cache : v_cache, cell, kv_head);
    barrier();
}

// The whole block must call this together.
void round_query(uint job) {
    float top = 1e-30;
    UNROLLED(c, CHUNKS) top = max(top, largest_of(abs(head_fours[c])));
    float unit = team_max(top) / (127 * 128);
    if (job >= 4) return;
    if (thread_id() % 32 == 0) query_scales[job] = unit * score_scale();
    UNROLLED(c, CHUNKS) {
        vec4 whole = roundEven(head_fours[c].xzyw / unit), high = roundEven(whole / 128);
        if (has_chunk(c)) {
            query_high[query_at(chunk_four(c), 4)][job] = pack_bytes(high);
            query_low[query_at(chunk_four(c), 4)][job] = pack_bytes(whole - 128 * high);
        }
    }
}

// Takes the same teams' heads into the rotated space, and quantizes the new row.
void quantize_heads(bool writes, uint cell) {
    uint job = thread_id() / 32;
    bool is_v = job == 5;
    UNROLLED(c, CHUNKS) {
        head_fours[c] = vec4(0);
        if (FUSED == 0)
            head_fours[c] = load_four(query_head(job), 4 * chunk_four(c), HEAD_DIM);
        else if (has_chunk(c))
            head_fours[c] = band_acc[job * PADDED_DIM / 4 + chunk_four(c)];
    }
    rotate_head();
    round_query(job);
    if (FUSED != 0) encode_head(is_v);
    if (FUSED != 0 && job / 2 == 2) {
        UNROLLED(c, CHUNKS) {
            if (has_chunk(c)) new_codes[job % 2 * PADDED_DIM / 4 + chunk_four(c)] = head_codes[c];
        }
        if (thread_id() % 32 == 0) new_scales[job % 2] = head_scale;
        if (writes) store_codes(is_v ? v_cache : k_cache, is_v ? VALUE_BITS : 8, cell, kv_head);
    }
    list_value_levels();
    barrier();
}

void gather_queries() {
    for (uint element = thread_id(); element < PADDED_DIM; element += THREADS) {
        vec4 together = vec4(0);
        UNROLLED(h, 4) {
            if (FUSED != 0)
                together[h] = band_acc[h * PADDED_DIM + element].x;
            else if (element < HEAD_DIM)
                together[h] = Floats(query_head(h)).at[element];
        }
        queries[query_at(element, VECTOR)] = together * score_scale();
    }
    barrier();
}

// Returns the thread's quarter of each head's dot product with its key.
vec4 key_products(uint first) {
    if (QUANTIZED) {
        ivec4 high = ivec4(0), low = ivec4(0);
        UNROLLED(i, 4 * HELD_KEYS) {
            uint levels = keys[i / 4][i % 4] ^ 0x80808080,
                 at = 16 * first + 4 * i + thread_id() % 4;
            uvec4 highs = query_high[at], lows = query_low[at];
            UNROLLED(h, 4) {
                high[h] += signed_dot(levels, highs[h], 0);
                low[h] += signed_dot(levels, lows[h], 0);
            }
        }
        return vec4(128 * high + low);
    }
    vec4 products = vec4(0);
    UNROLLED(i, HELD_KEYS) {
        UNROLLED(j, VECTOR) {
            float key = unpackHalf2x16(keys[i][j / 2 % 4])[j % 2];
            products += queries[4 * (VECTOR * (first + i) + j) + thread_id() % 4] * key;
        }
    }
    return products;
}

// Returns the score of head thread_id() % 4, at the thread's position.
float find_score(uint start, vec4 score) {
    if (thread_id() % 4 >= 2) score = score.zwxy;
    score.xy += subgroupShuffleXor(score.zw, 2);
    if (thread_id() % 2 != 0) score.xy = score.yx;
    score.x += subgroupShuffleXor(score.y, 1);
    uint at = start + thread_id() / 4;
    if (at > position || at < oldest) return MASKED;
    if (QUANTIZED) score.x = score.x * scales.x * query_scales[thread_id() % 4];
    if (!ADJUSTS) return score.x;
    return adjusted(score.x, EXTRA(biases), EXTRA(masks), row,
                    first_head + min(thread_id() % 4, n_heads - 1), position, at);
}

void band_barrier() {
    if (FOURS > SUBGROUP)
        barrier();
    else
        subgroupBarrier();
}

// Returns the sum or the largest of x over the band's threads that have the same head. It is also a
// barrier for the band, and another must come before the next call.
float across_band(float x, bool adds) {
    [[unroll]] for (uint mask = 4; mask < MIN(FOURS, SUBGROUP); mask *= 2) {
        float other = subgroupShuffleXor(x, mask);
        x = adds ? x + other : max(x, other);
    }
    if (FOURS > SUBGROUP) passed[thread_id()] = x;
    band_barrier();
    [[unroll]] for (uint mask = SUBGROUP; mask < FOURS; mask += SUBGROUP) {
        float other = passed[thread_id() ^ mask];
        x = adds ? x + other : max(x, other);
    }
    return x;
}

void split_weight(float score, float value_scale) {
    float top = max(largest, across_band(score, false));
    float keep = exp2(largest - top), weight = exp2(score - top);
    largest = top;
    total = total * keep + weight;
    position_weights[thread_id() / 4][thread_id() % 4] = weight * value_scale;
    if (thread_id() % FOURS < 4) band_keep[thread_id() / FOURS][thread_id() % 4] = keep;
    band_barrier();
    UNROLLED(j, 4) acc[j] *= band_keep[thread_id() / FOURS];
}

vec4 four_values(uvec2 loaded) {
    if (!QUANTIZED) return vec4(unpackHalf2x16(loaded.x), unpackHalf2x16(loaded.y));
    if (LOOKS_UP) return look_up(loaded, thread_id() % 4);
    uvec2 pairs = uvec2(raised_pair(loaded.x, 0), raised_pair(loaded.x, 1));
    return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)) - RAISED;
}

void weigh_values(uint first) {
    UNROLLED(i, HELD_VALUES) {
        vec4 weight = position_weights[band_position(first + i)], value = four_values(values[i]);
        UNROLLED(j, 4) acc[j] += weight * value[j];
    }
}

Address result_head(uint h) {
    return row_at(result, row * Q_HEADS + first_head + h, 4 * RESULT_DIM);
}

void merge(uint splits) {
    UNROLLED(h, 4)
        band_acc[h * THREADS + thread_id()] = vec4(acc[0][h], acc[1][h], acc[2][h], acc[3][h]);
    total = across_band(total, true);
    if (thread_id() % FOURS < 4) {
        band_largest[thread_id() / FOURS][thread_id() % 4] = largest;
        band_total[thread_id() / FOURS][thread_id() % 4] = total;
    }
    barrier();
    uint h = thread_id() / FOURS, four = thread_id() % FOURS;
    uint job = row * KV_HEADS * BATCHES * SLICES + gl_WorkGroupID.y;
    float sink = sink_of(EXTRA(sinks), row, first_head + min(h, n_heads - 1));
    Address first = row_at(partials, job * gl_NumWorkGroups.x * HEADS + h, PARTIAL_BYTES);
    float top = NO_SCORE, weights = 0;
    vec4 sum = vec4(0);
    if (h < n_heads) {
        UNROLLED(s, BANDS) top = max(top, band_largest[s][h]);
        UNROLLED(s, BANDS) {
            float weight = exp2(band_largest[s][h] - top);
            sum += weight * band_acc[h * THREADS + s * FOURS + four];
            weights += weight * band_total[s][h];
        }
    }
    if (QUANTIZED) sum = flip(mix_head(sum), slice * VALUE_DIM + 4 * four);
    if (h < n_heads) {
        if (splits == 1)
            store_result(result_head(h), slice, four, normalise(sum, top, weights, sink));
        else
            store_partial(row_at(first, gl_WorkGroupID.x * HEADS, PARTIAL_BYTES), four, sum, top,
                          weights);
    }
    if (splits == 1 || !arrives_last(counters, job, splits)) return;
    if (h < n_heads)
        store_result(result_head(h), slice, four, merge_partials(first, HEADS, splits, four, sink));
}

bool has_new_row(uint start) {
    return FUSED != 0 && position - start < RANGE;
}

// This also loads the block's next range.
void take_loaded_range(Words page_list, uint start, uint next, uint cached) {
    uint page = 0;
    if (next <= position) page = page_list.at[next / PAGE_LENGTH];
    if (has_new_row(start)) {
        insert_new_key(position - start, 0);
        insert_new_value(position - start, 0);
    }
    float score = find_score(start, key_products(0)), value_scale = QUANTIZED ? scales.y : 1;
    if (next <= position) load_keys(page, next, cached - next, 0);
    split_weight(score, value_scale);
    weigh_values(0);
    if (next <= position) load_values(page, next, cached - next, 0);
}

void take_range_in_batches(uint page, uint start, uint cached) {
    vec4 products = vec4(0);
    [[dont_unroll]] for (uint first = 0; first < KEY_VECTORS; first += HELD_KEYS) {
        load_keys(page, start, cached - start, first);
        if (has_new_row(start)) insert_new_key(position - start, first);
        products += key_products(first);
    }
    split_weight(find_score(start, products), QUANTIZED ? scales.y : 1);
    [[dont_unroll]] for (uint first = 0; first < BAND_POSITIONS; first += HELD_VALUES) {
        load_values(page, start, cached - start, first);
        if (has_new_row(start)) insert_new_value(position - start, first);
        weigh_values(first);
    }
}

// Ranges that are wholly masked are never read.
bool is_masked(uint start) {
    const uint RANGE_BITS = ~0u >> (32 - MIN(RANGE / BIT_POSITIONS, 32));
    return (mask_from(EXTRA(masks), row, min(start, position)) & RANGE_BITS) == 0;
}

void main() {
    row = gl_WorkGroupID.z;
    if (row >= count_at(n_rows)) return;
    position = Words(positions).at[row];
    oldest = oldest_seen(position);
    position = last_seen(EXTRA(ends), row, position);
    // A split of less than two ranges costs more to merge than it saves.
    uint first_range = oldest / RANGE, ranges = position / RANGE + 1 - first_range;
    uint splits = min(CEIL_DIV(ranges, 2), gl_NumWorkGroups.x);
    if (gl_WorkGroupID.x >= splits) return;
    uint span = FUSED != 0 ? row : 0, batch = gl_WorkGroupID.y / SLICES % BATCHES;
    while (FUSED == 0 && row >= span_at(spans, span).first_row + span_at(spans, span).rows) span++;
    Words page_list = Words(row_at(pages, span_at(spans, span).first_page, 4));
    kv_head = gl_WorkGroupID.y / SLICES / BATCHES;
    slice = gl_WorkGroupID.y % SLICES;
    first_head = kv_head * GROUP + batch * HEADS;
    n_heads = min(HEADS, GROUP - batch * HEADS);

    uint start = (first_range + gl_WorkGroupID.x) * RANGE, cached = position + 1 - FUSED;
    uint page = page_list.at[start / PAGE_LENGTH];
    if (LOADS_AHEAD) {
        load_keys(page, start, cached - start, 0);
        load_values(page, start, cached - start, 0);
    }
    bool writes = batch == 0 && gl_WorkGroupID.x == 0;
    uint cell = 0;
    if (FUSED != 0) {
        cell = page_list.at[position / PAGE_LENGTH] * PAGE_LENGTH + position % PAGE_LENGTH;
        transform_heads(writes, cell);
    }
    if (QUANTIZED)
        quantize_heads(writes, cell);
    else
        gather_queries();

    largest = NO_SCORE;
    total = 0;
    UNROLLED(j, 4) acc[j] = vec4(0);
    while (start <= position) {
        uint next = start + splits * RANGE;
        while (MASK_BLOCK != 0 && next <= position && is_masked(next)) next += splits * RANGE;
        if (LOADS_AHEAD)
            take_loaded_range(page_list, start, next, cached);
        else
            take_range_in_batches(page_list.at[start / PAGE_LENGTH], start, cached);
        start = next;
    }
    merge(splits);
}
