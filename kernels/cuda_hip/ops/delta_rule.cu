// delta_rule.cu: the gated delta rule of Gated DeltaNet linear attention (DELTA_RULE), in its
// recurrent and chunked forms. blockIdx is (32 value columns, head, span). Four threads keep one
// column of the state in registers for the whole span. A short span goes row by row, since any of
// its rows may store. The rows that it replays come first, and give no result.
//
// A long one goes in chunks. With M the state before a chunk, D(i, j) the decay from row j to row
// i, and w_j row j's update for its key as given:
//     row i's state = D(i, start) M + sum over j <= i of D(i, j) k_j w_j'
// So every product with M uses the same M, and a row waits only for the earlier rows' w.
// Constants, besides delta.cuh's: CHUNKED, which is 1 if a span may be long, and 2 if such spans
// are left to delta_scan; TOKENS, which is 16 if short spans go through shared memory, and else 1;
// REPLAYS; EARLY_STATE to load the state before the previous kernel ends.
#include "delta.cuh"

constexpr int VECTORS = ceil_div(HEAD_DIM, 16);
constexpr int RECORD = ceil_div(2 * HEADS, 16) * 16; // a row's alphas and then its betas, padded
constexpr int CHUNK = 15; // the most rows whose pairs are no more than the threads

static_assert(!(CHUNKED && EARLY_STATE), "chunks do not wait for the previous kernel");

typedef float4 Column[VECTORS];

struct Head {
    const float *qkv, *alpha, *beta;
    float *result;
    float rate;

    static DEVICE int column() {
        return blockIdx.x * (THREADS / 4) + thread_id() / 4;
    }
    // `which` is 0 for the query and 1 for the key.
    DEVICE float4 four(int row, int which, int index) const {
        return load_four<HEAD_DIM>(qkv + (u64)row * WIDTH +
                                       (which * KEY_HEADS + key_head_of(blockIdx.y)) * HEAD_DIM,
                                   4 * index);
    }
    DEVICE float value(int row, int at) const {
        return load_fresh(qkv + (u64)row * WIDTH + (2 * KEY_HEADS + blockIdx.y) * HEAD_DIM +
                          min(at, HEAD_DIM - 1));
    }
    DEVICE float2 gates(int row, int stride = HEADS) const {
        return gates_of(rate, load_fresh(alpha + row * stride + blockIdx.y),
                        load_fresh(beta + row * stride + blockIdx.y));
    }
    DEVICE void store(int row, float y) const {
        if (thread_id() % 4 == 0 && column() < HEAD_DIM)
            result[((u64)row * HEADS + blockIdx.y) * HEAD_DIM + column()] = y;
    }
};

// A page is [head][value column][key], with the keys padded to a multiple of 16.
DEVICE float4 *column_in(float4 *state, int page) {
    return state + (((u64)page * HEADS + blockIdx.y) * HEAD_DIM + Head::column()) * 4 * VECTORS +
           thread_id() % 4;
}

DEVICE void store_state(const Column &m, float4 *state, int page) {
    if (page < 0 || Head::column() >= HEAD_DIM) return;
    UNROLL for (int i = 0; i < VECTORS; i++) column_in(state, page)[4 * i] = m[i];
}

DEVICE float over_column(float x) {
    return warp_reduce<1, 4>(x, Sum());
}

// Returns the row's result.
DEVICE float take_row(Column &m, const Head &head, int row, float2 gates) {
    Column k;
    float v = head.value(row, Head::column()), qq = 0, kk = 0, qk = 0, km = 0, qm = 0;
    UNROLL for (int i = 0; i < VECTORS; i++) {
        float4 q = head.four(row, 0, 4 * i + thread_id() % 4);
        k[i] = head.four(row, 1, 4 * i + thread_id() % 4);
        qq = dot(q, q, qq), kk = dot(k[i], k[i], kk), qk = dot(q, k[i], qk);
        km = dot(k[i], m[i], km), qm = dot(q, m[i], qm);
    }
    float decay = fast_exp2(gates.x), key_scale = inverse_length(over_column(kk));
    float w = key_scale * gates.y * (v - key_scale * decay * over_column(km));
    UNROLL for (int i = 0; i < VECTORS; i++) m[i] = m[i] * decay + k[i] * w;
    return inverse_length(over_column(qq)) * rsqrtf(HEAD_DIM) *
           (decay * over_column(qm) + over_column(qk) * w);
}

// A short span is the rows that it replays, and then its own.
struct ShortSpan {
    Head own, past;
    const Replay *replay;
    int first, n_past, n_rows;
};

// The block loads and normalizes this many rows at once, so that no row waits for global memory.
struct Rows {
    float4 vectors[2][TOKENS][4 * VECTORS + 1]; // queries, then keys
    float values[TOKENS][THREADS / 4];
    float2 gates[TOKENS]; // the decay and beta
    int pages[TOKENS];
};

// Four threads take a query or a key.
DEVICE void load_rows(Rows &r, const ShortSpan &span, int start, const int *pages_out) {
    int which = thread_id() / 4 / TOKENS, i = thread_id() / 4 % TOKENS, part = thread_id() % 4;
    int at = min(start + i, span.n_rows - 1);
    bool is_past = at < span.n_past;
    Head head = is_past ? span.past : span.own;
    int row = is_past ? span.replay->first_row + at : span.first + at - span.n_past;
    Column x;
    float values[4], squares = 0;
    UNROLL for (int n = 0; n < VECTORS; n++) x[n] = head.four(row, which, 4 * n + part);
    UNROLL for (int n = 0; n < 4; n++) values[n] =
        head.value(row, blockIdx.x * 32 + 8 * n + 4 * which + part);
    int page = is_past ? -1 : pages_out[row];
    float2 gates = head.gates(is_past ? span.replay->records[at] : row, is_past ? RECORD : HEADS);
    UNROLL for (int n = 0; n < VECTORS; n++) squares = dot(x[n], x[n], squares);
    float scale = inverse_length(over_column(squares)) * (which ? 1 : rsqrtf(HEAD_DIM));
    UNROLL for (int n = 0; n < VECTORS; n++) r.vectors[which][i][4 * n + part] = x[n] * scale;
    UNROLL for (int n = 0; n < 4; n++) r.values[i][8 * n + 4 * which + part] = values[n];
    if (which == 0 && part == 0) {
        r.gates[i] = make_float2(fast_exp2(gates.x), gates.y);
        r.pages[i] = page;
    }
}

DEVICE float product(const Column &a, const Column &b) {
    float sums[4] = {};
    UNROLL for (int n = 0; n < VECTORS; n++) sums[n % 4] = dot(a[n], b[n], sums[n % 4]);
    return over_column((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

DEVICE void take_short_span(Column &m, const ShortSpan &span, float4 *state, const int *pages_out) {
    __shared__ Rows r;
    for (int start = 0; start < span.n_rows; start += TOKENS) {
        if (start > 0) __syncthreads();
        load_rows(r, span, start, pages_out);
        __syncthreads();
        _Pragma("unroll 1") for (int i = 0; i < min(TOKENS, span.n_rows - start); i++) {
            Column x;
            UNROLL for (int n = 0; n < VECTORS; n++) x[n] =
                r.vectors[1][i][4 * n + thread_id() % 4];
            float2 gates = r.gates[i];
            float w = gates.y * (r.values[i][thread_id() / 4] - gates.x * product(x, m));
            UNROLL for (int n = 0; n < VECTORS; n++) m[n] = m[n] * gates.x + x[n] * w;
            if (start + i < span.n_past) continue;
            UNROLL for (int n = 0; n < VECTORS; n++) x[n] =
                r.vectors[0][i][4 * n + thread_id() % 4];
            span.own.store(span.first + start + i - span.n_past, product(x, m));
            store_state(m, state, r.pages[i]);
        }
    }
}

struct Chunk {
    float4 vectors[2][CHUNK][4 * VECTORS + 1]; // queries, then keys
    // D(i, j) times row i's query or key by key j < i, at [i][j % 4][j / 4]. The rest stay zero.
    float4 pairs[2][CHUNK][4];
    float4 scales[CHUNK]; // of the query and of the key, their product, and beta
    float2 decays[CHUNK]; // since the chunk's start, and until its end
    float2 gates[CHUNK];
    float values[CHUNK][THREADS / 4];
};

// This holds a thread's share of the next chunk. Rows past the span's end are zeros, which change
// nothing.
struct Loads {
    static constexpr int FOURS = 2 * CHUNK * 4 * VECTORS, EACH = ceil_div(FOURS, THREADS),
                         VALUES = ceil_div(CHUNK, 4);
    float4 fours[EACH];
    float values[VALUES];
    float2 gates;

    DEVICE void fetch(const Head &head, int first, int end) {
        UNROLL for (int i = 0; i < EACH; i++) {
            int item = i * THREADS + thread_id(), vector = item / (4 * VECTORS),
                row = first + vector % CHUNK;
            fours[i] = item < FOURS && row < end
                           ? head.four(row, vector / CHUNK, item % (4 * VECTORS))
                           : make_float4(0, 0, 0, 0);
        }
        UNROLL for (int i = 0; i < VALUES; i++) {
            values[i] =
                head.value(min(first + 4 * i + warp_id(), end - 1), blockIdx.x * 32 + lane_id());
        }
        gates = thread_id() < CHUNK && first + thread_id() < end ? head.gates(first + thread_id())
                                                                 : make_float2(0, 0);
    }

    DEVICE void deposit(Chunk &c) const {
        UNROLL for (int i = 0; i < EACH; i++) {
            int item = i * THREADS + thread_id(), vector = item / (4 * VECTORS);
            if (item < FOURS)
                c.vectors[vector / CHUNK][vector % CHUNK][item % (4 * VECTORS)] = fours[i];
        }
        UNROLL for (int i = 0; i < VALUES; i++) {
            if (4 * i + warp_id() < CHUNK) c.values[4 * i + warp_id()][lane_id()] = values[i];
        }
        if (thread_id() < CHUNK) c.gates[thread_id()] = gates;
    }
};

// Relates row i to a row j <= i.
DEVICE void relate(Chunk &c, int i, int j) {
    float qq = 0, kk = 0, qk = 0, before = 0, between = 0, after = 0;
    _Pragma("unroll 8") for (int n = 0; n < 4 * VECTORS; n++) {
        float4 q = c.vectors[0][i][n], k = c.vectors[1][j][n];
        qq = dot(q, q, qq), qk = dot(q, k, qk), kk = dot(c.vectors[1][i][n], k, kk);
    }
    UNROLL for (int n = 0; n < CHUNK; n++) {
        float g = c.gates[n].x;
        before += n <= j ? g : 0, between += n > j && n <= i ? g : 0, after += n > i ? g : 0;
    }
    if (j < i) {
        ((float *)&c.pairs[0][i][j % 4])[j / 4] = fast_exp2(between) * qk;
        ((float *)&c.pairs[1][i][j % 4])[j / 4] = fast_exp2(between) * kk;
    } else {
        c.scales[i] = make_float4(inverse_length(qq) * rsqrtf(HEAD_DIM), inverse_length(kk), qk,
                                  c.gates[i].y);
        c.decays[i] = make_float2(fast_exp2(before), fast_exp2(after));
    }
}

DEVICE void take_chunk(Column &m, const Chunk &c, const Head &head, int first, int end) {
    Column next;
    int part = thread_id() % 4;
    float own[4] = {}; // the w of rows part, part + 4 and so on
    UNROLL for (int n = 0; n < VECTORS; n++) next[n] = m[n] * c.decays[CHUNK - 1].x;
#pragma unroll(AMD ? 1 : CHUNK) // AMD's compiler would keep every row's key
    for (int i = 0; i < CHUNK; i++) {
        Column k;
        float km[2] = {}, qm[2] = {};
        UNROLL for (int n = 0; n < VECTORS; n++) {
            k[n] = c.vectors[1][i][4 * n + part];
            km[n % 2] = dot(k[n], m[n], km[n % 2]),
                   qm[n % 2] = dot(c.vectors[0][i][4 * n + part], m[n], qm[n % 2]);
        }
        float4 earlier = make_float4(own[0], own[1], own[2], own[3]), scales = c.scales[i];
        float2 decays = c.decays[i];
        float recalled = over_column(dot(c.pairs[1][i][part], earlier, decays.x * (km[0] + km[1])));
        float read = over_column(dot(c.pairs[0][i][part], earlier, decays.x * (qm[0] + qm[1])));
        float w = scales.y * scales.w * (c.values[i][thread_id() / 4] - scales.y * recalled);
        UNROLL for (int j = 0; j < 4; j++) {
            if (j == i / 4 && part == i % 4) own[j] = w;
        }
        UNROLL for (int n = 0; n < VECTORS; n++) next[n] = next[n] + k[n] * (w * decays.y);
        if (first + i < end) head.store(first + i, scales.x * (read + scales.z * w));
    }
    UNROLL for (int n = 0; n < VECTORS; n++) m[n] = next[n];
}

DEVICE void take_chunks(Column &m, const Head &head, int first, int end) {
    __shared__ Chunk c;
    int i = 0, j = thread_id();
    for (; j > i; i++) j -= i + 1;
    if (thread_id() < 8 * CHUNK) (&c.pairs[0][0][0])[thread_id()] = make_float4(0, 0, 0, 0);
    Loads loads;
    loads.fetch(head, first, end);
    for (; first < end; first += CHUNK) {
        loads.deposit(c);
        __syncthreads();
        loads.fetch(head, first + CHUNK, end);
        if (i < CHUNK) relate(c, i, j);
        __syncthreads();
        take_chunk(m, c, head, first, end);
        __syncthreads();
    }
}

KERNEL(1)
delta_rule(PARAMETERS(DELTA_RULE_ARGUMENTS)) {
    release_next();
    if (!EARLY_STATE) await_previous();
    if (blockIdx.z >= *n_spans) return;
    Head head = {qkv, alpha, beta, result, rates[blockIdx.y]};
    int first = spans[blockIdx.z].first_row, end = first + spans[blockIdx.z].rows,
        from = pages_in[blockIdx.z];
    if (CHUNKED == 2 && end - first > LONGEST_SHORT_SPAN) return;
    Column m = {};
    if (from >= 0 && Head::column() < HEAD_DIM) {
        UNROLL for (int i = 0; i < VECTORS; i++) m[i] = load_fresh(column_in(state, from) + 4 * i);
    }
    if (CHUNKED == 1 && end - first > LONGEST_SHORT_SPAN) {
        take_chunks(m, head, first, end);
        store_state(m, state, pages_out[end - 1]);
        return;
    }
    const Replay *replay = replays + blockIdx.z;
    int n_past = REPLAYS ? replay->rows : 0, own_row = first + thread_id();
    int slot = REPLAYS && blockIdx.x == 0 && own_row < end ? records_out[own_row] : -1;
    if (EARLY_STATE) await_previous();

    float2 kept = make_float2(0, 0);
    if (slot >= 0)
        kept = make_float2(load_fresh(alpha + own_row * HEADS + blockIdx.y),
                           load_fresh(beta + own_row * HEADS + blockIdx.y));
    Head past = {replayed, records, records + HEADS, nullptr, head.rate};
    if constexpr (TOKENS > 1) {
        take_short_span(m, {head, past, replay, first, n_past, n_past + end - first}, state,
                        pages_out);
    } else {
        for (int i = 0; i < n_past; i++)
            take_row(m, past, replay->first_row + i, past.gates(replay->records[i], RECORD));
        for (int row = first; row < end; row++) {
            head.store(row, take_row(m, head, row, head.gates(row)));
            store_state(m, state, pages_out[row]);
        }
    }
    if (slot >= 0) {
        records[slot * RECORD + blockIdx.y] = kept.x;
        records[slot * RECORD + HEADS + blockIdx.y] = kept.y;
    }
}
