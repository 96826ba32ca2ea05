// selective_scan.cu: Mamba-2's selective scan (SELECTIVE_SCAN). A block is (32 values, head, span),
// and keeps its part of the state in registers for the whole span. A thread has four values and a
// sixteenth of the keys, so each key that it reads from shared memory serves four times.
//
// No row depends on an earlier row's result, so nothing is reduced between rows: threads leave
// partial sums in shared memory, and add them up after each TOKENS rows. The next rows' loads are
// in flight meanwhile. Constants: HEAD_DIM of a key, VALUE_DIM of a head, HEADS, KEY_HEADS, TOKENS;
// GLU, 1 plus an activation, to gate the result; REPLAYS; CHUNKED if long spans are left to
// delta_scan.cu.
#include "common.cuh"

constexpr int LANES = 16, VALUES = 4 * THREADS / LANES, VECTORS = ceil_div(HEAD_DIM, 4 * LANES);
constexpr int INNER = HEADS * VALUE_DIM, WIDTH = INNER + 2 * KEY_HEADS * HEAD_DIM;
constexpr int STRIDE = ceil_div(HEAD_DIM, 16) * 4; // of a page's rows, in fours
constexpr int RECORD = ceil_div(HEADS, 16) * 16;   // a row's steps, padded

struct Rows {
    float4 vectors[TOKENS][2][LANES * VECTORS]; // the key, then the query
    float4 values[TOKENS][VALUES / 4];
    float4 partials[TOKENS][THREADS];
    float2 gates[TOKENS]; // the decay and the step
    int pages[TOKENS];
};

// This holds a thread's share of the next rows. Those past the span's end repeat its last.
struct Loads {
    static constexpr int ROW_FOURS = 2 * LANES * VECTORS,
                         FOURS = ceil_div(TOKENS * ROW_FOURS, THREADS),
                         SINGLES = ceil_div(TOKENS * VALUES, THREADS);
    float4 fours[FOURS];
    float values[SINGLES], step;
    int page;

    DEVICE void fetch_vectors(const float *vkq, int first, int end) {
        auto row = [&](int i) { return (u64)min(first + i, end - 1); };
        UNROLL for (int i = 0; i < FOURS; i++) {
            int item = i * THREADS + thread_id(), which = item / (LANES * VECTORS) % 2;
            int head = which * KEY_HEADS + blockIdx.y / (HEADS / KEY_HEADS);
            fours[i] =
                load_four<HEAD_DIM>(vkq + row(item / ROW_FOURS) * WIDTH + INNER + head * HEAD_DIM,
                                    item % (LANES * VECTORS) * 4);
        }
        UNROLL for (int i = 0; i < SINGLES; i++) {
            int item = i * THREADS + thread_id(), value = blockIdx.x * VALUES + item % VALUES;
            values[i] = load_fresh(vkq + row(item / VALUES) * WIDTH + blockIdx.y * VALUE_DIM +
                                   min(value, VALUE_DIM - 1));
        }
    }

    DEVICE void fetch(const float *vkq, const float *steps, const int *pages, int first, int end) {
        fetch_vectors(vkq, first, end);
        u64 row = min(first + (int)(thread_id() % TOKENS), end - 1);
        step = load_fresh(steps + row * HEADS + blockIdx.y);
        page = pages[row];
    }

    DEVICE void deposit(Rows &r, float rate) const {
        UNROLL for (int i = 0; i < FOURS; i++) {
            int item = i * THREADS + thread_id();
            if (item < TOKENS * ROW_FOURS) ((float4 *)r.vectors)[item] = fours[i];
        }
        UNROLL for (int i = 0; i < SINGLES; i++) {
            int item = i * THREADS + thread_id();
            if (item < TOKENS * VALUES) ((float *)r.values)[item] = values[i];
        }
        if (thread_id() >= TOKENS) return;
        float softplus = fmaxf(step, 0) + log1pf(fast_exp2(-LOG2_E * fabsf(step)));
        r.gates[thread_id()] = make_float2(fast_exp2(rate * LOG2_E * softplus), softplus);
        r.pages[thread_id()] = page;
    }
};

typedef float4 Tile[4][VECTORS];

// Calls visit(the thread's vector, its place in the page), for each that exists. A page is
// [head][value][key].
template <class Visit> DEVICE void over_page(Tile &m, float4 *state, int page, Visit visit) {
    int first = blockIdx.x * VALUES + thread_id() / LANES * 4, lane = thread_id() % LANES;
    float4 *own = state + ((u64)page * INNER + blockIdx.y * VALUE_DIM + first) * STRIDE + lane;
    UNROLL for (int c = 0; c < 4; c++) {
        UNROLL for (int n = 0; n < VECTORS; n++) {
            if (first + c < VALUE_DIM && n * LANES + lane < STRIDE)
                visit(m[c][n], own + c * STRIDE + n * LANES);
        }
    }
}

DEVICE void take_row(Tile &m, Rows &r, int i, float skip) {
    float2 gates = r.gates[i];
    float4 v = r.values[i][thread_id() / LANES];
    float w[4] = {v.x * gates.y, v.y * gates.y, v.z * gates.y, v.w * gates.y};
    float y[4] = {v.x * skip, v.y * skip, v.z * skip, v.w * skip};
    UNROLL for (int n = 0; n < VECTORS; n++) {
        float4 k = r.vectors[i][0][n * LANES + thread_id() % LANES],
               q = r.vectors[i][1][n * LANES + thread_id() % LANES];
        UNROLL for (int c = 0; c < 4; c++) {
            m[c][n] = m[c][n] * gates.x + k * w[c];
            y[c] = dot(m[c][n], q, y[c]);
        }
    }
    r.partials[i][thread_id()] = make_float4(y[0], y[1], y[2], y[3]);
}

DEVICE void replay_rows(Tile &m, Rows &r, const Replay &replay, const float *replayed,
                        const float *records, float rate) {
    _Pragma("unroll 1") for (int at = 0; at < replay.rows; at += TOKENS) {
        Loads loads;
        loads.fetch_vectors(replayed, replay.first_row + at, replay.first_row + replay.rows);
        int slot = replay.records[min(at + (int)(thread_id() % TOKENS), replay.rows - 1)];
        loads.step = load_fresh(records + slot * RECORD + blockIdx.y);
        loads.page = -1;
        loads.deposit(r, rate);
        __syncthreads();
        _Pragma("unroll 1") for (int i = 0; i < min(TOKENS, replay.rows - at); i++)
            take_row(m, r, i, 0);
        __syncthreads();
    }
}

// A thread finishes one value, of every fourth row.
struct Results {
    float gates[Loads::SINGLES];

    static DEVICE int row(int n) {
        return (n * THREADS + thread_id()) / VALUES;
    }
    static DEVICE int column() {
        return blockIdx.x * VALUES + thread_id() % VALUES;
    }
    static DEVICE u64 index(int at) {
        return (u64)at * INNER + blockIdx.y * VALUE_DIM + min(column(), VALUE_DIM - 1);
    }

    DEVICE void fetch(const float *gate, int first, int count) {
        UNROLL for (int n = 0; GLU && n < Loads::SINGLES; n++) gates[n] =
            load_fresh(gate + index(first + min(row(n), count - 1)));
    }

    // Each four values start from another lane, so that a warp reads 32 different banks.
    DEVICE void store(const Rows &r, float *result, int first, int count) const {
        int group = thread_id() % VALUES / 4;
        UNROLL for (int n = 0; n < Loads::SINGLES; n++) {
            if (row(n) >= count || column() >= VALUE_DIM) continue;
            const float *partials =
                (const float *)&r.partials[row(n)][group * LANES] + thread_id() % 4;
            float sum = 0;
            UNROLL for (int lane = 0; lane < LANES; lane++) sum +=
                partials[(lane + group) % LANES * 4];
            result[index(first + row(n))] = GLU ? glu<GLU - 1>(gates[n], sum) : sum;
        }
    }
};

KERNEL(1)
selective_scan(PARAMETERS(SELECTIVE_SCAN_ARGUMENTS)) {
    begin_kernel();
    if (blockIdx.z >= *n_spans) return;
    __shared__ Rows r;
    int first = spans[blockIdx.z].first_row, end = first + spans[blockIdx.z].rows,
        from = pages_in[blockIdx.z];
    if (CHUNKED && end - first > LONGEST_SHORT_SPAN) return;
    float rate = rates[blockIdx.y], skip = thread_id() % LANES == 0 ? skips[blockIdx.y] : 0;
    Loads loads;
    loads.fetch(vkq, steps, pages_out, first, end);
    Tile m = {};
    if (from >= 0) over_page(m, state, from, [](float4 &own, float4 *at) { own = load_fresh(at); });
    int own_row = first + thread_id();
    int slot = REPLAYS && blockIdx.x == 0 && own_row < end ? records_out[own_row] : -1;
    if (REPLAYS) replay_rows(m, r, replays[blockIdx.z], replayed, records, rate);
    if (slot >= 0)
        records[slot * RECORD + blockIdx.y] = load_fresh(steps + own_row * HEADS + blockIdx.y);
    for (; first < end; first += TOKENS) {
        loads.deposit(r, rate);
        __syncthreads();
        if (first + TOKENS < end) loads.fetch(vkq, steps, pages_out, first + TOKENS, end);
        int count = min(TOKENS, end - first);
        Results results;
        results.fetch(gate, first, count);
        _Pragma("unroll 2") for (int i = 0; i < count; i++) {
            take_row(m, r, i, skip);
            if (r.pages[i] >= 0)
                over_page(m, state, r.pages[i], [](float4 &own, float4 *at) { *at = own; });
        }
        __syncthreads();
        results.store(r, result, first, count);
    }
}
