#version 460
// selective_scan.comp: Mamba-2's selective scan (SELECTIVE_SCAN). A block is (32 values, head,
// span), and keeps its part of the state in registers for the whole span. A thread has four values
// and a sixteenth of the keys, so each key that it reads from shared memory serves four times.
//
// No row depends on an earlier row's result, so nothing is reduced between rows: threads leave
// partial sums in shared memory, and add them up after each TOKENS rows. The next rows' loads are
// in flight meanwhile. Constants: HEAD_DIM of a key, VALUE_DIM of a head, HEADS, KEY_HEADS, TOKENS;
// GLU, 1 plus an activation, to gate the result; REPLAYS; CHUNKED if long spans are left to
// delta_scan.comp.
#define ARGUMENTS SELECTIVE_SCAN_ARGUMENTS
#include "common.glsl"
#include "replay.glsl"

VIEW(, Page, vec4, 16);

const uint LANES = 16, VALUES = 32, VECTORS = CEIL_DIV(HEAD_DIM, 4 * LANES);
const uint INNER = HEADS * VALUE_DIM, WIDTH = INNER + 2 * KEY_HEADS * HEAD_DIM;
const uint STRIDE = CEIL_DIV(HEAD_DIM, 16) * 4; // of a page's rows, in fours
const uint ROW_FOURS = 2 * LANES * VECTORS, FOURS = CEIL_DIV(TOKENS * ROW_FOURS, THREADS);
const uint RECORD = CEIL_DIV(HEADS, 16) * 16; // a row's steps, padded
const uint SINGLES = CEIL_DIV(TOKENS * VALUES, THREADS);

shared vec4 vectors[TOKENS * ROW_FOURS]; // each row's key, then its query
shared float values[TOKENS * VALUES];
shared float partials[TOKENS * THREADS * 4];
shared vec2 gates_of[TOKENS]; // the decay and the step
shared int pages_of[TOKENS];

vec4 m[4 * VECTORS];

// This holds a thread's share of the next rows. Those past the span's end repeat its last.
vec4 next_fours[FOURS];
float next_values[SINGLES], next_step;
int next_page;

Address input_row(Address rows, uint row, uint end) {
    return row_at(rows, min(row, end - 1), 4 * WIDTH);
}

void fetch_vectors(Address rows, uint first, uint end) {
    UNROLLED(i, FOURS) {
        uint item = i * THREADS + thread_id(), which = item / (LANES * VECTORS) % 2;
        uint head = which * KEY_HEADS + gl_WorkGroupID.y / (HEADS / KEY_HEADS);
        Address start =
            input_row(rows, first + item / ROW_FOURS, end) + 4 * (INNER + head * HEAD_DIM);
        next_fours[i] = load_four(start, item % (LANES * VECTORS) * 4, HEAD_DIM);
    }
    UNROLLED(i, SINGLES) {
        uint item = i * THREADS + thread_id();
        uint value = min(gl_WorkGroupID.x * VALUES + item % VALUES, VALUE_DIM - 1);
        next_values[i] = Floats(input_row(rows, first + item / VALUES, end))
                             .at[gl_WorkGroupID.y * VALUE_DIM + value];
    }
}

void fetch(uint first, uint end) {
    fetch_vectors(vkq, first, end);
    uint row = min(first + thread_id() % TOKENS, end - 1);
    next_step = Floats(steps).at[row * HEADS + gl_WorkGroupID.y];
    next_page = Ints(pages_out).at[row];
}

void deposit(float rate) {
    UNROLLED(i, FOURS) {
        uint item = i * THREADS + thread_id();
        if (item < TOKENS * ROW_FOURS) vectors[item] = next_fours[i];
    }
    UNROLLED(i, SINGLES) {
        uint item = i * THREADS + thread_id();
        if (item < TOKENS * VALUES) values[item] = next_values[i];
    }
    if (thread_id() < TOKENS) {
        float size = softplus(next_step);
        gates_of[thread_id()] = vec2(exp2(rate * LOG2_E * size), size);
        pages_of[thread_id()] = next_page;
    }
}

// Loads or stores the thread's part of a page, which is [head][value][key].
void copy_page(int page, bool stores) {
    uint first = gl_WorkGroupID.x * VALUES + thread_id() / LANES * 4, lane = thread_id() % LANES;
    Page own = Page(row_at(row_at(state, page, 16 * STRIDE * INNER),
                           gl_WorkGroupID.y * VALUE_DIM + first, 16 * STRIDE));
    UNROLLED(c, 4) {
        UNROLLED(n, VECTORS) {
            if (first + c < VALUE_DIM && n * LANES + lane < STRIDE) {
                if (stores)
                    own.at[c * STRIDE + n * LANES + lane] = m[c * VECTORS + n];
                else
                    m[c * VECTORS + n] = own.at[c * STRIDE + n * LANES + lane];
            }
        }
    }
}

void take_row(uint i, float skip) {
    vec2 gates = gates_of[i];
    vec4 v;
    UNROLLED(c, 4) v[c] = values[i * VALUES + thread_id() / LANES * 4 + c];
    vec4 w = v * gates.y, y = v * skip;
    UNROLLED(n, VECTORS) {
        uint at = i * ROW_FOURS + n * LANES + thread_id() % LANES;
        vec4 k = vectors[at], q = vectors[at + LANES * VECTORS];
        UNROLLED(c, 4) {
            m[c * VECTORS + n] = m[c * VECTORS + n] * gates.x + k * w[c];
            y[c] += dot(m[c * VECTORS + n], q);
        }
    }
    UNROLLED(c, 4) partials[(i * 4 + c) * THREADS + thread_id()] = y[c];
}

void replay_rows(uint n_rows, float rate) {
    uint first = first_replayed_row(gl_WorkGroupID.z);
    for (uint at = 0; at < n_rows; at += TOKENS) {
        fetch_vectors(replayed, first + at, first + n_rows);
        uint slot = replayed_record(gl_WorkGroupID.z, min(at + thread_id() % TOKENS, n_rows - 1));
        next_step = Floats(records).at[slot * RECORD + gl_WorkGroupID.y];
        deposit(rate);
        barrier();
        for (uint i = 0; i < min(TOKENS, n_rows - at); i++) take_row(i, 0);
        barrier();
    }
}

void keep_record(uint row) {
    int slot = Ints(records_out).at[row];
    if (slot >= 0)
        OutFloats(records).at[slot * RECORD + gl_WorkGroupID.y] =
            Floats(steps).at[row * HEADS + gl_WorkGroupID.y];
}

// A thread finishes one value, of every fourth row.
float result_gates[SINGLES];

void fetch_gates(uint first, uint count) {
    uint column = min(gl_WorkGroupID.x * VALUES + thread_id() % VALUES, VALUE_DIM - 1);
    UNROLLED(n, SINGLES) {
        uint row = first + min((n * THREADS + thread_id()) / VALUES, count - 1);
        result_gates[n] =
            Floats(row_at(gate, row, 4 * INNER)).at[gl_WorkGroupID.y * VALUE_DIM + column];
    }
}

// Neighbouring values start from different lanes, so that 32 threads read 32 different banks.
void store_results(uint first, uint count) {
    uint value = thread_id() % VALUES, column = gl_WorkGroupID.x * VALUES + value;
    uint turn = value / 8 * 4 + value % 4;
    UNROLLED(n, SINGLES) {
        uint i = (n * THREADS + thread_id()) / VALUES;
        if (i < count && column < VALUE_DIM) {
            uint start = (i * 4 + value % 4) * THREADS + value / 4 * LANES;
            float sum = 0;
            UNROLLED(lane, LANES) sum += partials[start + (lane + turn) % LANES];
            if (GLU != 0) sum = glu(GLU - 1, result_gates[n], sum);
            OutFloats(row_at(result, first + i, 4 * INNER))
                .at[gl_WorkGroupID.y * VALUE_DIM + column] = sum;
        }
    }
}

void main() {
    if (gl_WorkGroupID.z >= count_at(n_spans)) return;
    Span span = span_at(spans, gl_WorkGroupID.z);
    if (CHUNKED != 0 && span.rows > LONGEST_SHORT_SPAN) return;
    uint end = span.first_row + span.rows;
    int from = Ints(pages_in).at[gl_WorkGroupID.z];
    float rate = Floats(rates).at[gl_WorkGroupID.y], skip = Floats(skips).at[gl_WorkGroupID.y];
    if (thread_id() % LANES != 0) skip = 0;
    fetch(span.first_row, end);
    UNROLLED(i, 4 * VECTORS) m[i] = vec4(0);
    if (from >= 0) copy_page(from, false);
    uint n_past = replayed_rows(gl_WorkGroupID.z);
    if (REPLAYS != 0 && n_past > 0) {
        replay_rows(n_past, rate);
        fetch(span.first_row, end);
    }
    if (REPLAYS != 0 && gl_WorkGroupID.x == 0 && thread_id() < span.rows)
        keep_record(span.first_row + thread_id());
    for (uint first = span.first_row; first < end; first += TOKENS) {
        deposit(rate);
        barrier();
        if (first + TOKENS < end) fetch(first + TOKENS, end);
        uint count = min(TOKENS, end - first);
        if (GLU != 0) fetch_gates(first, count);
        for (uint i = 0; i < count; i++) {
            take_row(i, skip);
            if (pages_of[i] >= 0) copy_page(pages_of[i], true);
        }
        barrier();
        store_results(first, count);
    }
}
