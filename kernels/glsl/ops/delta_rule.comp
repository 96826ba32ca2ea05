#version 460
// delta_rule.comp: the gated delta rule of Gated DeltaNet linear attention (DELTA_RULE), in its
// recurrent and chunked forms. A block is (32 value columns, head, span). Four threads keep one
// column of the state in registers for the whole span. A short span goes row by row, since any of
// its rows may store. The rows that it replays come first, and give no result.
//
// A long one goes in chunks. With M the state before a chunk, D(i, j) the decay from row j to row
// i, and w_j row j's update for its key as given:
//     row i's state = D(i, start) M + sum over j <= i of D(i, j) k_j w_j'
// So every product with M uses the same M, and a row waits only for the earlier rows' w.
// Constants: HEAD_DIM, KEY_HEADS, HEADS, GROUPED_HEADS, EPSILON_BITS; CHUNKED, which is 1 if a span
// may be long, and 2 if such spans are left to delta_scan.comp; TOKENS, which is 16 if short spans
// go through shared memory, and else 1; REPLAYS.
#define ARGUMENTS DELTA_RULE_ARGUMENTS
#include "common.glsl"
#include "replay.glsl"

VIEW(, Column, vec4, 16);

const uint VECTORS = CEIL_DIV(HEAD_DIM, 16), ALL_HEADS = 2 * KEY_HEADS + HEADS;
const uint RECORD = CEIL_DIV(2 * HEADS, 16) * 16; // a row's alphas and then its betas, padded
const uint CHUNK = 15; // the most rows whose pairs are no more than the threads
const uint STRIDE = 4 * VECTORS + 1, FOURS = 2 * CHUNK * 4 * VECTORS,
           EACH = CEIL_DIV(FOURS, THREADS);

// These are the queries, and then the keys.
shared vec4 vectors[CHUNKED == 1 ? 2 * CHUNK * STRIDE : TOKENS > 1 ? 2 * TOKENS *STRIDE : 1];
// D(i, j) times row i's query, then its key, by key j < i, at [i][j % 4][j / 4]. The rest stay
// zero.
shared float pairs[2 * CHUNK * 16];
shared vec4 scales_of[CHUNK]; // of the query and of the key, their product, and beta
shared vec2 decays_of[CHUNK]; // since the chunk's start, and until its end
shared vec2 gates_of[16];
shared int pages_of[TOKENS];
shared float values[16 * 32];

vec4 m[VECTORS];
uint column, part;

// This holds a thread's share of the next chunk.
vec4 next_fours[EACH], next_values;
vec2 next_gates;

// `which` is 0 for the query and 1 for the key.
vec4 four_of(Address rows, uint row, uint which, uint index) {
    uint own =
        GROUPED_HEADS != 0 ? gl_WorkGroupID.y / (HEADS / KEY_HEADS) : gl_WorkGroupID.y % KEY_HEADS;
    uint head = row * ALL_HEADS + which * KEY_HEADS + own;
    return load_four(row_at(rows, head, 4 * HEAD_DIM), 4 * index, HEAD_DIM);
}

float value_of(Address rows, uint row, uint at) {
    uint head = row * ALL_HEADS + 2 * KEY_HEADS + gl_WorkGroupID.y;
    return Floats(row_at(rows, head, 4 * HEAD_DIM)).at[min(at, HEAD_DIM - 1)];
}

// Returns the logarithm of a row's decay, to base 2, and its beta.
vec2 gates_from(Address alphas, Address betas, uint offset) {
    uint at = offset + gl_WorkGroupID.y;
    return vec2(Floats(rates).at[gl_WorkGroupID.y] * LOG2_E * softplus(Floats(alphas).at[at]),
                sigmoid(Floats(betas).at[at]));
}

vec2 gates_at(uint row) {
    return gates_from(alpha, beta, row * HEADS);
}

// A short span is the rows that it replays, and then its own. This says where one of them is.
struct Source {
    Address rows, alphas, betas;
    uint row, gates;
};

Source source_of(uint at, uint n_past, uint first) {
    uint s = gl_WorkGroupID.z, row = first + at - n_past;
    if (REPLAYS != 0 && at < n_past)
        return Source(replayed, records, records + 4 * HEADS, first_replayed_row(s) + at,
                      replayed_record(s, at) * RECORD);
    return Source(qkv, alpha, beta, row, row * HEADS);
}

void keep_record(uint row) {
    int slot = Ints(records_out).at[row];
    uint at = row * HEADS + gl_WorkGroupID.y, to = slot * RECORD + gl_WorkGroupID.y;
    if (slot < 0) return;
    OutFloats(records).at[to] = Floats(alpha).at[at];
    OutFloats(records).at[to + HEADS] = Floats(beta).at[at];
}

void store_result(uint row, float y) {
    if (part == 0 && column < HEAD_DIM)
        OutFloats(row_at(result, row * HEADS + gl_WorkGroupID.y, 4 * HEAD_DIM)).at[column] = y;
}

// A page is [head][value column][key], with the keys padded to a multiple of 16.
Column column_in(int page) {
    return Column(
        row_at(state, (page * HEADS + gl_WorkGroupID.y) * HEAD_DIM + column, 64 * VECTORS));
}

void store_state(int page) {
    if (page >= 0 && column < HEAD_DIM)
        UNROLLED(i, VECTORS) column_in(page).at[4 * i + part] = m[i];
}

float over_column(float x) {
    x += subgroupShuffleXor(x, 1);
    return x + subgroupShuffleXor(x, 2);
}

float inverse_length(float squares) {
    return 1 / max(sqrt(squares), max(uintBitsToFloat(EPSILON_BITS), 1e-18));
}

float query_scale(float squares) {
    return inverse_length(squares) * inversesqrt(float(HEAD_DIM));
}

// Returns the row's result.
float take_row(Source from) {
    vec4 k[VECTORS];
    vec2 gates = gates_from(from.alphas, from.betas, from.gates);
    float v = value_of(from.rows, from.row, column), qq = 0, kk = 0, km = 0, qm = 0;
    UNROLLED(i, VECTORS) {
        k[i] = four_of(from.rows, from.row, 1, 4 * i + part);
        kk += dot(k[i], k[i]);
        km += dot(k[i], m[i]);
    }
    float decay = exp2(gates.x), key_scale = inverse_length(over_column(kk));
    float w = key_scale * gates.y * (v - key_scale * decay * over_column(km));
    UNROLLED(i, VECTORS) {
        vec4 q = four_of(from.rows, from.row, 0, 4 * i + part);
        m[i] = m[i] * decay + k[i] * w;
        qq += dot(q, q);
        qm += dot(q, m[i]);
    }
    return query_scale(over_column(qq)) * over_column(qm);
}

// The block loads and normalizes TOKENS rows at once, so that no row waits for global memory. Four
// threads take a query or a key.
void load_rows(uint start, uint n_rows, uint n_past, uint first) {
    uint which = thread_id() / 4 / TOKENS, i = thread_id() / 4 % TOKENS,
         at = min(start + i, n_rows - 1);
    Source from = source_of(at, n_past, first);
    vec4 x[VECTORS], own_values;
    float squares = 0;
    UNROLLED(n, VECTORS) x[n] = four_of(from.rows, from.row, which, 4 * n + part);
    UNROLLED(n, 4)
        own_values[n] =
            value_of(from.rows, from.row, gl_WorkGroupID.x * 32 + 8 * n + 4 * which + part);
    int page = Ints(pages_out).at[first + max(at, n_past) - n_past];
    vec2 gates = gates_from(from.alphas, from.betas, from.gates);
    UNROLLED(n, VECTORS) squares += dot(x[n], x[n]);
    squares = over_column(squares);
    float scale = which == 0 ? query_scale(squares) : inverse_length(squares);
    UNROLLED(n, VECTORS) vectors[thread_id() / 4 * STRIDE + 4 * n + part] = x[n] * scale;
    UNROLLED(n, 4) values[i * 32 + 8 * n + 4 * which + part] = own_values[n];
    if (which == 0 && part == 0) {
        gates_of[i] = vec2(exp2(gates.x), gates.y);
        pages_of[i] = page;
    }
}

// Multiplies the state by a vector in shared memory.
float product(uint vector) {
    vec4 sums = vec4(0);
    UNROLLED(n, VECTORS) sums += vectors[vector * STRIDE + 4 * n + part] * m[n];
    return over_column((sums.x + sums.y) + (sums.z + sums.w));
}

void take_short_span(uint n_rows, uint n_past, uint first) {
    for (uint start = 0; start < n_rows; start += TOKENS) {
        if (start > 0) barrier();
        load_rows(start, n_rows, n_past, first);
        barrier();
        [[dont_unroll]] for (uint i = 0; i < min(TOKENS, n_rows - start); i++) {
            vec2 gates = gates_of[i];
            float w = gates.y * (values[i * 32 + thread_id() / 4] - gates.x * product(TOKENS + i));
            UNROLLED(n, VECTORS)
                m[n] = m[n] * gates.x + vectors[(TOKENS + i) * STRIDE + 4 * n + part] * w;
            if (start + i < n_past) continue;
            store_result(first + start + i - n_past, product(i));
            store_state(pages_of[i]);
        }
    }
}

// Rows past the span's end are zeros, which change nothing.
void fetch(uint first, uint end) {
    UNROLLED(i, EACH) {
        uint item = i * THREADS + thread_id_at(first), vector = item / (4 * VECTORS),
             row = first + vector % CHUNK;
        next_fours[i] = vec4(0);
        if (item < FOURS && row < end)
            next_fours[i] = four_of(qkv, row, vector / CHUNK, item % (4 * VECTORS));
    }
    UNROLLED(i, 4) {
        uint row = min(first + 4 * i + thread_id() / 32, end - 1);
        next_values[i] = value_of(qkv, row, gl_WorkGroupID.x * 32 + thread_id() % 32);
    }
    next_gates = vec2(0);
    if (thread_id() < CHUNK && first + thread_id() < end)
        next_gates = gates_at(first + thread_id());
}

void deposit() {
    UNROLLED(i, EACH) {
        uint item = i * THREADS + thread_id();
        if (item < FOURS)
            vectors[item / (4 * VECTORS) * STRIDE + item % (4 * VECTORS)] = next_fours[i];
    }
    UNROLLED(i, 4) values[i * THREADS + thread_id()] = next_values[i];
    if (thread_id() < CHUNK) gates_of[thread_id()] = next_gates;
}

// Relates row i to a row j <= i.
void relate(uint i, uint j) {
    float qq = 0, kk = 0, qk = 0, before = 0, between = 0, after = 0;
    for (uint first = 0; first < 4 * VECTORS; first += 4) {
        UNROLLED(n, 4) {
            vec4 q = vectors[i * STRIDE + first + n], k = vectors[(CHUNK + j) * STRIDE + first + n];
            qq += dot(q, q);
            qk += dot(q, k);
            kk += dot(vectors[(CHUNK + i) * STRIDE + first + n], k);
        }
    }
    UNROLLED(n, CHUNK) {
        float g = gates_of[n].x;
        before += n <= j ? g : 0;
        between += n > j && n <= i ? g : 0;
        after += n > i ? g : 0;
    }
    if (j < i) {
        pairs[i * 16 + j % 4 * 4 + j / 4] = exp2(between) * qk;
        pairs[(CHUNK + i) * 16 + j % 4 * 4 + j / 4] = exp2(between) * kk;
    } else {
        scales_of[i] = vec4(query_scale(qq), inverse_length(kk), qk, gates_of[i].y);
        decays_of[i] = exp2(vec2(before, after));
    }
}

vec4 own_pairs(uint row) {
    uint at = row * 16 + part * 4;
    return vec4(pairs[at], pairs[at + 1], pairs[at + 2], pairs[at + 3]);
}

void take_chunk(uint first, uint count) {
    vec4 next[VECTORS], earlier = vec4(0); // the w of rows part, part + 4 and so on
    UNROLLED(n, VECTORS) next[n] = m[n] * decays_of[CHUNK - 1].x;
    [[dont_unroll]] for (uint i = 0; i < count; i++) {
        vec4 k[VECTORS], km = vec4(0), qm = vec4(0), scales = scales_of[i];
        UNROLLED(n, VECTORS) {
            k[n] = vectors[(CHUNK + i) * STRIDE + 4 * n + part];
            km += k[n] * m[n];
            qm += vectors[i * STRIDE + 4 * n + part] * m[n];
        }
        vec2 decays = decays_of[i];
        float recalled = over_column(dot(km, decays.xxxx) + dot(own_pairs(CHUNK + i), earlier));
        float read = over_column(dot(qm, decays.xxxx) + dot(own_pairs(i), earlier));
        float w = scales.y * scales.w * (values[i * 32 + thread_id() / 4] - scales.y * recalled);
        earlier = mix(earlier, vec4(w), equal(part + uvec4(0, 4, 8, 12), uvec4(i)));
#ifndef METAL
        if (FEW_REGISTERS != 0) subgroupMemoryBarrierShared(); // so that the key is read again
#endif
        UNROLLED(n, VECTORS) {
            if (FEW_REGISTERS != 0) k[n] = vectors[(CHUNK + i) * STRIDE + 4 * n + part];
            next[n] += k[n] * (w * decays.y);
        }
        store_result(first + i, scales.x * (read + scales.z * w));
    }
    UNROLLED(n, VECTORS) m[n] = next[n];
}

void take_chunks(uint first, uint end) {
    uint i = 0, j = thread_id();
    for (; j > i; i++) j -= i + 1;
    for (uint at = thread_id(); at < 2 * CHUNK * 16; at += THREADS) pairs[at] = 0;
    if (LOADS_AHEAD) fetch(first, end);
    for (; first < end; first += CHUNK) {
        if (!LOADS_AHEAD) fetch(first, end);
        deposit();
        barrier();
        if (LOADS_AHEAD) fetch(first + CHUNK, end);
        if (i < CHUNK) relate(i, j);
        barrier();
        take_chunk(first, min(CHUNK, end - first));
        barrier();
    }
}

void main() {
    if (gl_WorkGroupID.z >= count_at(n_spans)) return;
    column = gl_WorkGroupID.x * 32 + thread_id() / 4;
    part = thread_id() % 4;
    Span span = span_at(spans, gl_WorkGroupID.z);
    if (CHUNKED == 2 && span.rows > LONGEST_SHORT_SPAN) return;
    uint end = span.first_row + span.rows;
    int from = Ints(pages_in).at[gl_WorkGroupID.z];
    UNROLLED(i, VECTORS) m[i] = vec4(0);
    if (from >= 0 && column < HEAD_DIM)
        UNROLLED(i, VECTORS) m[i] = column_in(from).at[4 * i + part];
    if (CHUNKED == 1 && span.rows > LONGEST_SHORT_SPAN) {
        take_chunks(span.first_row, end);
        store_state(Ints(pages_out).at[end - 1]);
        return;
    }
    uint n_past = replayed_rows(gl_WorkGroupID.z);
    if (REPLAYS != 0 && gl_WorkGroupID.x == 0 && thread_id() < span.rows)
        keep_record(span.first_row + thread_id());
    if (TOKENS > 1) {
        take_short_span(n_past + span.rows, n_past, span.first_row);
        return;
    }
    for (uint at = 0; at < n_past + span.rows; at++) {
        Source next = source_of(at, n_past, span.first_row);
        float y = take_row(next);
        if (at < n_past) continue;
        store_result(next.row, y);
        store_state(Ints(pages_out).at[next.row]);
    }
}
