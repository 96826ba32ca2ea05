#version 460
// attention_prefill.comp: FlashAttention for prefill, over the paged KV cache. It is an online
// softmax over POSITIONS at a time, which pass through shared memory. A query is one head of one
// row, and a block takes QUERIES consecutive ones of a span and KV head. A block is (KV head and
// slice, run of queries, KV split). Splits keep the chip busy when a short span follows a long
// context; SPLIT_KV says that there may be more than one. A quantized cache becomes f16 on its way
// to shared memory, and stays in the rotated space.
#define ARGUMENTS ATTENTION_PREFILL_ARGUMENTS
#define PREFETCHES
#include "attention.glsl"

const uint LEAST_SPLIT = 256;
// Matrices leave out the zeros that pad a head, unless a rotation has spread it out.
const uint USED_DIM = QUANTIZED || COOPERATIVE == 0
                          ? PADDED_DIM
                          : MAX(CEIL_DIV(HEAD_DIM, 16 * SPLIT) * 16 * SPLIT, 64);
const uint CACHE_VECTORS = PADDED_DIM / 8;
const uint KEY_VECTORS = USED_DIM / 8, KEYS_EACH = CEIL_DIV(POSITIONS * KEY_VECTORS, THREADS);
const uint VALUE_VECTORS = VALUE_DIM / 8,
           VALUES_EACH = CEIL_DIV(POSITIONS * VALUE_VECTORS, THREADS);
// Rows are padded to spread them over the banks, except where the widest heads leave no room.
const uint KEY_STRIDE = KEY_VECTORS + 1, VALUE_STRIDE = VALUE_VECTORS + 1,
           COLUMN_STRIDE = POSITIONS / 2 + (VALUE_DIM > 256 ? 0 : 4);
// Only NVIDIA's matrices can be transposed as they are loaded. The others get the values by column.
const bool BY_COLUMNS = COOPERATIVE != 0 && LANE_PARTS != 4;
// They read a latent cache's values where they lie, in the keys. What follows a key's end gives
// columns that are dropped.
const bool IN_KEYS = COOPERATIVE != 0 && LANE_PARTS == 4 && LATENT != 0;
// Weights are relative to a score that lags the largest by up to this, so accumulators are seldom
// rescaled.
const float LAG = 8;

shared uvec4 keys[POSITIONS * KEY_STRIDE + (IN_KEYS ? VALUE_VECTORS : 0)];
shared uvec4 values[BY_COLUMNS || IN_KEYS ? 1 : POSITIONS * VALUE_STRIDE];
shared uint value_columns[BY_COLUMNS ? VALUE_DIM * COLUMN_STRIDE : 1];

// This is what only the results need. Where registers are few, it waits in shared memory.
struct Destination {
    uint row_of_position_0, first_head, job, first_partial, split, splits;
} to;
shared Destination waiting;

uint first_page, first_query, n_queries; // the first query is counted from position 0
uvec4 next_keys[KEYS_EACH], next_values[VALUES_EACH];

// Returns false if there are fewer runs than that. A span's longest runs come first.
bool find_run(uint index) {
    for (uint i = 0; i < count_at(n_spans); i++) {
        Span span = span_at(spans, i);
        uint runs = CEIL_DIV(span.rows * GROUP, QUERIES);
        if (index < runs) {
            uint skipped = (runs - 1 - index) * QUERIES,
                 position = Words(positions).at[span.first_row];
            first_page = span.first_page;
            first_query = position * GROUP + skipped;
            n_queries = min(QUERIES, span.rows * GROUP - skipped);
            to.row_of_position_0 = span.first_row - position;
            return true;
        }
        index -= runs;
    }
    return false;
}

// Queries are numbered within the block. Those past the run's end repeat its last.
uint position_of(uint query) {
    return (first_query + min(query, n_queries - 1)) / GROUP;
}

uint head_number(uint query) {
    return to.first_head + (first_query + min(query, n_queries - 1)) % GROUP;
}

uint row_of(uint query) {
    return to.row_of_position_0 + position_of(query);
}

uint last_of(uint query) {
    return last_seen(EXTRA(ends), row_of(query), position_of(query));
}

Address query_head(uint query) {
    return row_at(q, row_of(query) * Q_HEADS + head_number(query), 4 * HEAD_DIM);
}

Address result_head(uint query) {
    return row_at(result, row_of(query) * Q_HEADS + head_number(query), 4 * RESULT_DIM);
}

float query_sink(uint query) {
    return sink_of(EXTRA(sinks), row_of(query), head_number(query));
}

uint slice() {
    return gl_WorkGroupID.x % SLICES;
}

Address partial_of(uint split, uint query) {
    return row_at(partials, (to.first_partial + split) * QUERIES + query, PARTIAL_BYTES);
}

// Finishes a query's scaled scores of the four positions from `first` on. A later one's age wraps
// around.
vec4 finish_scores(vec4 scores, uint query, uint first) {
    if (ADJUSTS) {
        UNROLLED(i, 4) {
            scores[i] = adjusted(scores[i], EXTRA(biases), EXTRA(masks), row_of(query),
                                 head_number(query), position_of(query), first + i);
        }
    }
    uint last = last_of(query);
    return mix(vec4(MASKED), scores,
               lessThan(last - first - uvec4(0, 1, 2, 3),
                        uvec4(WINDOW != 0 ? WINDOW + last - position_of(query) : 0x80000000u)));
}

// Stores four of a query's sums of weighted values, which are relative to the score `largest`.
void emit(uint splits, uint query, uint four, vec4 sum, float largest, float total) {
    if (query >= n_queries) return;
    if (splits == 1)
        store_result(result_head(query), slice(), four,
                     normalise(sum, largest, total, query_sink(query)));
    else
        store_partial(partial_of(to.split, query), four, sum, largest, total);
}

// Either supplies start_queries, attend and emit_accumulators, which the whole block calls
// together.
#if COOPERATIVE
#include "prefill_cooperative.glsl"
#else
#include "prefill_scalar.glsl"
#endif

// Loads the packed codes of 8 elements, and their scale.
uvec4 load_eight(QuantizedRow first, uint bits, uint row, uint eight) {
    uvec2 codes = bits == 8 ? Words2(first.codes).at[row * CACHE_VECTORS + eight]
                            : load_packed(first.codes, bits, row, 2 * eight);
    return uvec4(codes, Words(first.scale).at[row], 0);
}

// Levels are divided by 128, which keeps a small scale out of f16's subnormals.
uvec4 expand(uvec4 loaded, uint bits, uint eight) {
    if (!QUANTIZED) return loaded;
    Pair factor = pair_of(two_halves(vec2(128 * uintBitsToFloat(loaded.z))));
    uvec4 expanded;
    UNROLLED(i, 4) {
        Pair pair;
        if (bits == 8) {
            pair = pair_of(raised_pair(loaded[i / 2], i % 2));
            pair = fma(pair, Pair(1. / 128), Pair(-RAISED / 128));
        } else {
            vec4 levels = look_up(loaded.xy, 2 * eight + i / 2);
            pair = Pair(i % 2 == 0 ? levels.xy : levels.zw) * Pair(1. / 128);
        }
        precise Pair scaled = pair * factor;
        expanded[i] = word_of(scaled);
    }
    return expanded;
}

// Returns the position and the vector of a thread's item among the values.
uvec2 value_item(uint item) {
    if (!BY_COLUMNS) return uvec2(item / VALUE_VECTORS, item % VALUE_VECTORS);
    return uvec2(item / (16 * VALUE_VECTORS) * 16 + item % 16, item / 16 % VALUE_VECTORS);
}

// Two threads with neighbouring positions each store four columns of both.
void store_columns(uvec2 item, uvec4 own) {
    bool odd = thread_id() % 2 != 0;
    uvec2 other = subgroupShuffleXor(odd ? own.xy : own.zw, 1);
    uvec2 first = odd ? other : own.xy, second = odd ? own.zw : other;
    UNROLLED(i, 4) {
        uint both = i % 2 == 0 ? first[i / 2] & 0xffff | second[i / 2] << 16
                               : first[i / 2] >> 16 | second[i / 2] & 0xffff0000;
        value_columns[(8 * item.y + 4 * uint(odd) + i) * COLUMN_STRIDE + item.x / 2] = both;
    }
}

// Positions from `end` on repeat the one before, since the cache may hold anything there.
void fetch(uint start, uint end) {
    uint page = Ints(pages).at[first_page + start / PAGE_LENGTH];
    uint kv_head = gl_WorkGroupID.x / SLICES, last = min(end - start, POSITIONS) - 1;
    Address at = cache_row(0ul, page, kv_head, start % PAGE_LENGTH);
    QuantizedRow key = quantized_row(k_cache, 8, page, kv_head, start % PAGE_LENGTH);
    QuantizedRow value = quantized_row(v_cache, VALUE_BITS, page, kv_head, start % PAGE_LENGTH);
    UNROLLED(i, KEYS_EACH) {
        uint item = i * THREADS + thread_id_at(start), row = min(item / KEY_VECTORS, last);
        next_keys[i] = QUANTIZED
                           ? load_eight(key, 8, row, item % KEY_VECTORS)
                           : Words4(k_cache + at).at[row * CACHE_VECTORS + item % KEY_VECTORS];
    }
    if (IN_KEYS) return;
    UNROLLED(i, VALUES_EACH) {
        uvec2 item = value_item(i * THREADS + thread_id_at(start));
        uint row = min(item.x, last), eight = slice() * VALUE_VECTORS + item.y;
        next_values[i] = QUANTIZED ? load_eight(value, VALUE_BITS, row, eight)
                                   : Words4(v_cache + at).at[row * CACHE_VECTORS + eight];
    }
}

void deposit(uint start) {
    UNROLLED(i, KEYS_EACH) {
        uint item = i * THREADS + thread_id_at(start);
        if (POSITIONS * KEY_VECTORS % THREADS == 0 || item < POSITIONS * KEY_VECTORS)
            keys[item + item / KEY_VECTORS] = expand(next_keys[i], 8, item);
    }
    if (IN_KEYS) return;
    UNROLLED(i, VALUES_EACH) {
        uint item = i * THREADS + thread_id_at(start);
        if (POSITIONS * VALUE_VECTORS % THREADS != 0 && item >= POSITIONS * VALUE_VECTORS) continue;
        uvec4 eight = expand(next_values[i], VALUE_BITS, value_item(item).y);
        if (BY_COLUMNS)
            store_columns(value_item(item), eight);
        else
            values[item + item / VALUE_VECTORS] = eight;
    }
}

void main() {
    if (!find_run(gl_WorkGroupID.y)) return;
    uint end = last_of(QUERIES) + 1, base = oldest_seen(position_of(0)) / POSITIONS * POSITIONS;
    uint steps = CEIL_DIV(end - base, POSITIONS), split = gl_WorkGroupID.z;
    uint splits = SPLIT_KV != 0 ? min(CEIL_DIV(end - base, LEAST_SPLIT), gl_NumWorkGroups.z) : 1;
    if (split >= splits) return;
    uint start = base + split * steps / splits * POSITIONS;
    end = min(end, base + (split + 1) * steps / splits * POSITIONS);
    to.first_head = gl_WorkGroupID.x / SLICES * GROUP;
    to.job = gl_WorkGroupID.y * KV_HEADS * SLICES + gl_WorkGroupID.x;
    to.first_partial = to.job * gl_NumWorkGroups.z;
    to.split = split, to.splits = splits;
    if (FEW_REGISTERS != 0 && thread_id() == 0) waiting = to;
    if (LOADS_AHEAD) fetch(start, end);
    start_queries();
    list_value_levels();
    if (LOOKS_UP) barrier();
    [[dont_unroll]] for (; start < end; start += POSITIONS) {
        if (!LOADS_AHEAD) fetch(start, end);
        deposit(start);
        barrier();
        if (LOADS_AHEAD) fetch(start + POSITIONS < end ? start + POSITIONS : start, end);
        attend(start);
        barrier();
    }
    if (FEW_REGISTERS != 0) to = waiting;
    splits = SPLIT_KV != 0 ? to.splits : 1;
    emit_accumulators(splits);
    if (splits == 1 || !arrives_last(counters, to.job, splits)) return;
    for (uint i = thread_id(); i < n_queries * FOURS; i += THREADS) {
        uint query = i / FOURS, four = i % FOURS;
        float sink = query_sink(query);
        store_result(result_head(query), slice(), four,
                     merge_partials(partial_of(0, query), QUERIES, splits, four, sink));
    }
}
