#version 460
// attention_prefill.comp: FlashAttention for prefill, over the paged KV cache. It is an online
// softmax over POSITIONS at a time, with cooperative matrices. A query is one head of one row, and
// a subgroup takes MMA_M consecutive ones of a span and KV head. A block is (KV head and slice, run
// of queries, KV split). Splits keep the chip busy when a short span follows a long context;
// SPLIT_KV says that there may be more than one. A quantized cache becomes f16 on its way to shared
// memory, and stays in the rotated space.
#define ARGUMENTS ATTENTION_PREFILL_ARGUMENTS
#include "attention.glsl"
#include "matrices.glsl"

const uint QUERIES = SUBGROUPS * MMA_M, LEAST_SPLIT = 256;
const uint KEY_VECTORS = PADDED_DIM / 8, KEYS_EACH = CEIL_DIV(POSITIONS * KEY_VECTORS, THREADS);
const uint VALUE_VECTORS = VALUE_DIM / 8,
           VALUES_EACH = CEIL_DIV(POSITIONS * VALUE_VECTORS, THREADS);
// Rows are padded to spread them over the banks.
const uint KEY_STRIDE = KEY_VECTORS + 1, VALUE_STRIDE = VALUE_VECTORS + 1;
const uint SCORE_STRIDE = POSITIONS / 4 + 1, WEIGHT_STRIDE = POSITIONS / 4 + 2;
// For the softmax, several lanes share a query or a lane has several.
const uint QUERY_LANES = MAX(SUBGROUP / MMA_M, 1), LANE_QUERIES = MAX(MMA_M / SUBGROUP, 1);
const uint LANE_FOURS = POSITIONS / 4 / QUERY_LANES;
// Weights are relative to a score that lags the largest by up to this, so accumulators are seldom
// rescaled.
const float LAG = 8;

shared uvec4 keys[POSITIONS * KEY_STRIDE], values[POSITIONS * VALUE_STRIDE];
// Which lane holds which element of a matrix is the driver's secret, so they pass through these.
shared vec4 floats[QUERIES * SCORE_STRIDE];
shared uvec2 halves[QUERIES * WEIGHT_STRIDE];

Span span;
uint first_query, n_queries, span_position;

Left queries[PADDED_DIM / MMA_K];
Accumulators acc[VALUE_DIM / MMA_N];
float largest[LANE_QUERIES], total[LANE_QUERIES];
uvec4 next_keys[KEYS_EACH], next_values[VALUES_EACH];

// Returns false if there are fewer runs than that. A span's longest runs come first.
bool find_run(uint index) {
    for (uint i = 0; i < count_at(n_spans); i++) {
        span = span_at(spans, i);
        uint runs = CEIL_DIV(span.rows * GROUP, QUERIES);
        if (index < runs) {
            first_query = (runs - 1 - index) * QUERIES;
            n_queries = min(QUERIES, span.rows * GROUP - first_query);
            span_position = Words(positions).at[span.first_row];
            return true;
        }
        index -= runs;
    }
    return false;
}

// Queries are numbered within the block. Those past the run's end repeat its last.
uint position_of(uint query) {
    return span_position + (first_query + min(query, n_queries - 1)) / GROUP;
}

uint head_number(uint query) {
    return gl_WorkGroupID.x / SLICES * GROUP + (first_query + min(query, n_queries - 1)) % GROUP;
}

Address head_of(Address heads, uint query) {
    uint row = span.first_row + position_of(query) - span_position;
    return row_at(heads, row * Q_HEADS + head_number(query), 4 * HEAD_DIM);
}

uint slice() {
    return gl_WorkGroupID.x % SLICES;
}

uint own_first() {
    return gl_SubgroupID * MMA_M;
}

uint lane_query(uint i) {
    return own_first() + i * SUBGROUP + gl_SubgroupInvocationID % MMA_M;
}

// Returns which of its query's QUERY_LANES the lane is.
uint lane_part() {
    return gl_SubgroupInvocationID / MMA_M;
}

// A lane holds the same four of each step that the rotation mixes.
void load_rotated_queries() {
    const uint ACROSS_STEP = MMA_K / 4, STEPS = MAX(MIXED / MMA_K, 1);
    const uint ITEMS = CEIL_DIV(MMA_M * ACROSS_STEP, SUBGROUP);
    uint four = gl_SubgroupInvocationID % ACROSS_STEP;
    UNROLLED(block, PADDED_DIM / MMA_K / STEPS) {
        vec4 x[ITEMS * STEPS];
        UNROLLED(i, ITEMS * STEPS) {
            uint query =
                own_first() + (i / STEPS * SUBGROUP + gl_SubgroupInvocationID) / ACROSS_STEP;
            uint at = (block * STEPS + i % STEPS) * MMA_K + 4 * four;
            x[i] = mix_four(flip(load_four(head_of(q, query), at, HEAD_DIM), at));
            [[unroll]] for (uint mask = 1; mask < MIN(ACROSS_STEP, MIXED / 4); mask *= 2) {
                x[i] = butterfly(x[i], subgroupShuffleXor(x[i], mask), mask);
            }
        }
        [[unroll]] for (uint apart = 1; apart < STEPS; apart *= 2) {
            UNROLLED(i, ITEMS * STEPS / 2) {
                uint low = i + i / apart * apart;
                vec4 a = x[low], b = x[low + apart];
                x[low] = a + b;
                x[low + apart] = a - b;
            }
        }
        UNROLLED(step, STEPS) {
            UNROLLED(item, ITEMS) {
                uint query = (item * SUBGROUP + gl_SubgroupInvocationID) / ACROSS_STEP;
                vec4 z = x[item * STEPS + step];
                if (query < MMA_M)
                    halves[(own_first() + query) * WEIGHT_STRIDE + four] =
                        uvec2(two_halves(z.xy), two_halves(z.zw));
            }
            subgroup_sync();
            coopMatLoad(queries[block * STEPS + step], halves, own_first() * WEIGHT_STRIDE,
                        WEIGHT_STRIDE, BY_ROW);
            subgroup_sync();
        }
    }
}

void load_queries() {
    UNROLLED(step, PADDED_DIM / MMA_K) {
        for (uint i = gl_SubgroupInvocationID; i < MMA_M * MMA_K / 4; i += SUBGROUP) {
            uint query = own_first() + i / (MMA_K / 4), four = i % (MMA_K / 4);
            vec4 x = load_four(head_of(q, query), step * MMA_K + 4 * four, HEAD_DIM);
            halves[query * WEIGHT_STRIDE + four] = uvec2(two_halves(x.xy), two_halves(x.zw));
        }
        subgroup_sync();
        coopMatLoad(queries[step], halves, own_first() * WEIGHT_STRIDE, WEIGHT_STRIDE, BY_ROW);
        subgroup_sync();
    }
}

// Loads the packed codes of 8 elements, and their scale.
uvec4 load_eight(QuantizedRow first, uint bits, uint row, uint eight) {
    uvec2 codes = bits == 8 ? Words2(first.codes).at[row * KEY_VECTORS + eight]
                            : load_packed(first.codes, bits, row, 2 * eight);
    return uvec4(codes, Words(first.scale).at[row], 0);
}

// Levels are divided by 128, which keeps a small scale out of f16's subnormals.
uvec4 expand(uvec4 loaded, uint bits, uint eight) {
    if (!QUANTIZED) return loaded;
    f16vec2 factor = unpackFloat2x16(two_halves(vec2(128 * uintBitsToFloat(loaded.z))));
    uvec4 expanded;
    UNROLLED(i, 4) {
        f16vec2 pair;
        if (bits == 8) {
            pair = unpackFloat2x16(raised_pair(loaded[i / 2], i % 2));
            pair = fma(pair, f16vec2(1. / 128), f16vec2(-RAISED / 128));
        } else {
            vec4 levels = look_up(loaded.xy, 2 * eight + i / 2);
            pair = f16vec2(i % 2 == 0 ? levels.xy : levels.zw) * f16vec2(1. / 128);
        }
        precise f16vec2 scaled = pair * factor;
        expanded[i] = packFloat2x16(scaled);
    }
    return expanded;
}

// Positions from `end` on repeat the one before, since the cache may hold anything there.
void fetch(uint start, uint end) {
    uint page = Words(pages).at[span.first_page + start / PAGE_LENGTH];
    uint kv_head = gl_WorkGroupID.x / SLICES, last = min(end - start, POSITIONS) - 1;
    Address at = cache_row(0ul, page, kv_head, start % PAGE_LENGTH);
    QuantizedRow key = quantized_row(k_cache, 8, page, kv_head, start % PAGE_LENGTH);
    QuantizedRow value = quantized_row(v_cache, VALUE_BITS, page, kv_head, start % PAGE_LENGTH);
    UNROLLED(i, KEYS_EACH) {
        uint item = i * THREADS + thread_id(), row = min(item / KEY_VECTORS, last);
        next_keys[i] = QUANTIZED ? load_eight(key, 8, row, item % KEY_VECTORS)
                                 : Words4(k_cache + at).at[row * KEY_VECTORS + item % KEY_VECTORS];
    }
    UNROLLED(i, VALUES_EACH) {
        uint item = i * THREADS + thread_id(), row = min(item / VALUE_VECTORS, last);
        uint eight = slice() * VALUE_VECTORS + item % VALUE_VECTORS;
        next_values[i] = QUANTIZED ? load_eight(value, VALUE_BITS, row, eight)
                                   : Words4(v_cache + at).at[row * KEY_VECTORS + eight];
    }
}

void deposit() {
    UNROLLED(i, KEYS_EACH) {
        uint item = i * THREADS + thread_id();
        if (POSITIONS * KEY_VECTORS % THREADS == 0 || item < POSITIONS * KEY_VECTORS)
            keys[item + item / KEY_VECTORS] = expand(next_keys[i], 8, item);
    }
    UNROLLED(i, VALUES_EACH) {
        uint item = i * THREADS + thread_id();
        if (POSITIONS * VALUE_VECTORS % THREADS == 0 || item < POSITIONS * VALUE_VECTORS)
            values[item + item / VALUE_VECTORS] = expand(next_values[i], VALUE_BITS, item);
    }
}

void find_scores() {
    Accumulators scores[POSITIONS / MMA_N];
    UNROLLED(n, POSITIONS / MMA_N) scores[n] = Accumulators(0);
    UNROLLED(step, PADDED_DIM / MMA_K) {
        UNROLLED(n, POSITIONS / MMA_N) {
            Right key;
            coopMatLoad(key, keys, n * MMA_N * KEY_STRIDE + step * MMA_K / 8, KEY_STRIDE,
                        BY_COLUMN);
            scores[n] = coopMatMulAdd(queries[step], key, scores[n]);
        }
    }
    UNROLLED(n, POSITIONS / MMA_N) {
        coopMatStore(scores[n], floats, own_first() * SCORE_STRIDE + n * MMA_N / 4, SCORE_STRIDE,
                     BY_ROW);
    }
    subgroup_sync();
}

// Multiplies each query's accumulators by its factor.
void rescale(float factor[LANE_QUERIES]) {
    subgroup_sync();
    UNROLLED(i, LANE_QUERIES) {
        for (uint four = lane_part(); four < MMA_N / 4; four += QUERY_LANES)
            floats[lane_query(i) * SCORE_STRIDE + four] = vec4(factor[i]);
    }
    subgroup_sync();
    Accumulators factors;
    coopMatLoad(factors, floats, own_first() * SCORE_STRIDE, SCORE_STRIDE, BY_ROW);
    UNROLLED(n, VALUE_DIM / MMA_N) acc[n] *= factors;
    subgroup_sync();
}

void find_weights(uint start) {
    float keep[LANE_QUERIES];
    bool moved = false;
    UNROLLED(i, LANE_QUERIES) {
        uint query = lane_query(i), first = lane_part() * LANE_FOURS;
        vec4 scores[LANE_FOURS];
        float top = MASKED;
        UNROLLED(j, LANE_FOURS) {
            // A later position's age wraps around.
            uvec4 ages = position_of(query) - start - 4 * (first + j) - uvec4(0, 1, 2, 3);
            bvec4 seen = lessThan(ages, uvec4(WINDOW != 0 ? WINDOW : 0x80000000u));
            scores[j] =
                mix(vec4(MASKED), floats[query * SCORE_STRIDE + first + j] * score_scale(), seen);
            top = max(top, largest_of(scores[j]));
        }
        [[unroll]] for (uint mask = MMA_M; mask < SUBGROUP; mask *= 2) top =
            max(top, subgroupShuffleXor(top, mask));
        keep[i] = 1;
        if (top > largest[i] + LAG) {
            keep[i] = exp2(largest[i] - top);
            largest[i] = top;
            total[i] *= keep[i];
            moved = true;
        }
        UNROLLED(j, LANE_FOURS) {
            vec4 weights = exp2(scores[j] - largest[i]);
            total[i] += dot(weights, vec4(1));
            halves[query * WEIGHT_STRIDE + first + j] =
                uvec2(two_halves(weights.xy), two_halves(weights.zw));
        }
    }
    if (subgroupAny(moved)) rescale(keep);
    subgroup_sync();
}

void weigh_values() {
    UNROLLED(step, POSITIONS / MMA_K) {
        Left weights;
        coopMatLoad(weights, halves, own_first() * WEIGHT_STRIDE + step * MMA_K / 4, WEIGHT_STRIDE,
                    BY_ROW);
        UNROLLED(n, VALUE_DIM / MMA_N) {
            Right value;
            coopMatLoad(value, values, step * MMA_K * VALUE_STRIDE + n * MMA_N / 8, VALUE_STRIDE,
                        BY_ROW);
            acc[n] = coopMatMulAdd(weights, value, acc[n]);
        }
    }
}

uint job() {
    return gl_WorkGroupID.y * KV_HEADS * SLICES + gl_WorkGroupID.x;
}

Address partial_of(uint split, uint query) {
    return row_at(partials, (job() * gl_NumWorkGroups.z + split) * QUERIES + query, PARTIAL_BYTES);
}

// The rotation back mixes whole matrices here, and then the columns of each in mixed_sum.
void mix_matrices() {
    [[unroll]] for (uint apart = 1; apart < MIXED / MMA_N; apart *= 2) {
        UNROLLED(i, VALUE_DIM / MMA_N / 2) {
            uint low = i + i / apart * apart;
            Accumulators a = acc[low], b = acc[low + apart];
            acc[low] = a + b;
            acc[low + apart] = a - b;
        }
    }
}

// Returns four j of a query's row of the matrix in `floats`.
vec4 mixed_sum(uint query, uint j) {
    const uint MIXED_FOURS = MAX(MIN(MIXED, MMA_N) / 4, 1);
    vec4 sum = vec4(0);
    UNROLLED(i, MIXED_FOURS) {
        vec4 other = floats[query * SCORE_STRIDE + j - j % MIXED_FOURS + i];
        sum += bitCount(i & j) % 2 != 0 ? -other : other;
    }
    return mix_four(sum);
}

void emit_accumulators(uint splits) {
    if (QUANTIZED) mix_matrices();
    UNROLLED(i, LANE_QUERIES) {
        [[unroll]] for (uint mask = MMA_M; mask < SUBGROUP; mask *= 2) total[i] +=
            subgroupShuffleXor(total[i], mask);
    }
    UNROLLED(n, VALUE_DIM / MMA_N) {
        subgroup_sync();
        coopMatStore(acc[n], floats, own_first() * SCORE_STRIDE, SCORE_STRIDE, BY_ROW);
        subgroup_sync();
        UNROLLED(i, LANE_QUERIES) {
            uint query = lane_query(i);
            for (uint j = lane_part(); j < MMA_N / 4 && query < n_queries; j += QUERY_LANES) {
                uint four = n * MMA_N / 4 + j;
                vec4 sum = QUANTIZED ? flip(mixed_sum(query, j), slice() * VALUE_DIM + 4 * four)
                                     : floats[query * SCORE_STRIDE + j];
                float sink = sink_of(sinks, head_number(query));
                if (splits == 1)
                    store_result(head_of(result, query), slice(), four,
                                 normalise(sum, largest[i], total[i], sink));
                else
                    store_partial(partial_of(gl_WorkGroupID.z, query), four, sum, largest[i],
                                  total[i]);
            }
        }
    }
}

void main() {
    if (!find_run(gl_WorkGroupID.y)) return;
    uint end = position_of(QUERIES) + 1, base = oldest_seen(position_of(0)) / POSITIONS * POSITIONS;
    uint steps = CEIL_DIV(end - base, POSITIONS), split = gl_WorkGroupID.z;
    uint splits = SPLIT_KV != 0 ? min(CEIL_DIV(end - base, LEAST_SPLIT), gl_NumWorkGroups.z) : 1;
    if (split >= splits) return;
    uint start = base + split * steps / splits * POSITIONS;
    uint stop = base + (split + 1) * steps / splits * POSITIONS;
    fetch(start, end);
    if (QUANTIZED)
        load_rotated_queries();
    else
        load_queries();
    list_value_levels();
    if (LOOKS_UP) barrier();
    UNROLLED(n, VALUE_DIM / MMA_N) acc[n] = Accumulators(0);
    UNROLLED(i, LANE_QUERIES) {
        largest[i] = NO_SCORE;
        total[i] = 0;
    }
    [[dont_unroll]] for (; start < stop; start += POSITIONS) {
        deposit();
        barrier();
        fetch(min(start + POSITIONS, stop - POSITIONS), end);
        if (own_first() < n_queries && start <= position_of(own_first() + MMA_M - 1)) {
            find_scores();
            find_weights(start);
            weigh_values();
        }
        barrier();
    }
    emit_accumulators(splits);
    if (splits == 1 || !arrives_last(counters, job(), splits)) return;
    for (uint i = thread_id(); i < n_queries * FOURS; i += THREADS) {
        uint query = i / FOURS, four = i % FOURS;
        float sink = sink_of(sinks, head_number(query));
        store_result(head_of(result, query), slice(), four,
                     merge_partials(partial_of(0, query), QUERIES, splits, four, sink));
    }
}
