// causal_conv.cu: the depthwise causal conv1d of a linear-attention layer (CAUSAL_CONV). A thread
// takes one channel through a run of up to TOKENS rows of one span; blockIdx.x is the run. Only a
// span's first run touches the state, so storing in place needs no ordering. Constants: COLUMNS,
// TAPS, LINEAR, BIAS; GLU, 1 plus an activation, to gate the result, or RESIDUAL to add `gate` to
// it; HEADS that have taps in each row, or 0, and their SCALE_BITS; TOKENS, which is 1 if every
// span has one row, and else 16; REPLAYS, which is 1 with records, and 2 if the replayed rows'
// results are wanted too; EARLY_STATE to load the state and the records before the previous kernel
// ends.
#include "common.cuh"

constexpr int KEPT = TAPS - 1, STRIDE = ceil_div(COLUMNS, 16) * 16;
constexpr int AHEAD = EARLY_STATE ? MOST_REPLAYED : 1; // the records that are loaded at once
// A few taps of each row's own fit in registers, and then no row waits for its loads.
constexpr bool HOLDS_TAPS = HEADS && TAPS * TOKENS <= 32;

KERNEL(1)
causal_conv(PARAMETERS(CAUSAL_CONV_ARGUMENTS)) {
    release_next();
    if (!EARLY_STATE) await_previous();
    int channel = blockIdx.y * THREADS + thread_id(), s = TOKENS == 1 ? blockIdx.x : 0,
        run = blockIdx.x - s;
    for (; TOKENS > 1 && s < *n_spans && run >= ceil_div(spans[s].rows, TOKENS); s++)
        run -= ceil_div(spans[s].rows, TOKENS);
    if (s >= *n_spans || channel >= COLUMNS) return;
    Span span = spans[s];
    int first = span.first_row + run * TOKENS, count = min(TOKENS, span.rows - run * TOKENS),
        from = pages_in[s];
    auto input = [&](int row) { return load_fresh(x + (u64)row * COLUMNS + channel); };
    auto kept = [&](int page, int j) { return state + ((u64)page * KEPT + j) * STRIDE + channel; };
    auto record = [&](int slot) { return records + (u64)slot * STRIDE + channel; };

    float v[KEPT + TOKENS], w[TAPS], gates[TOKENS], past[AHEAD], start = BIAS ? bias[channel] : 0;
    int n_past = REPLAYS && run == 0 ? replays[s].rows : 0;
    UNROLL for (int j = 0; j < KEPT; j++) v[j] =
        run > 0 || from < 0 ? 0 : load_fresh(kept(from, j));
    UNROLL for (int j = 0; j < TAPS; j++) w[j] = taps[j * COLUMNS + channel];
    auto load_records = [&](int at) {
        UNROLL for (int i = 0; i < AHEAD; i++) past[i] =
            at + i < n_past ? load_fresh(record(replays[s].records[at + i])) : 0;
    };
    if (EARLY_STATE && n_past > 0) load_records(0);
    if (EARLY_STATE) await_previous();

    UNROLL for (int j = 0; j < KEPT; j++) {
        if (run > 0) v[j] = input(first - KEPT + j);
    }
    UNROLL for (int i = 0; i < TOKENS; i++) v[KEPT + i] = input(first + min(i, count - 1));
    UNROLL for (int i = 0; (GLU || RESIDUAL) && i < TOKENS; i++) gates[i] =
        load_fresh(gate + (u64)(first + min(i, count - 1)) * COLUMNS + channel);
    auto own_tap = [&](int i, int j) {
        u64 head = (u64)(first + min(i, count - 1)) * HEADS + channel * HEADS / COLUMNS;
        return load_fresh(row_taps + head * TAPS + j);
    };
    float own[HOLDS_TAPS ? TOKENS * TAPS : 1];
    UNROLL for (int i = 0; HOLDS_TAPS && i < TOKENS * TAPS; i++) own[i] =
        own_tap(i / TAPS, i % TAPS);
    _Pragma("unroll 1") for (int at = 0; at < n_past; at += AHEAD) {
        if (!EARLY_STATE) load_records(at);
        u64 first_past = replays[s].first_row + at;
        UNROLL for (int i = 0; i < AHEAD; i++) {
            if (at + i >= n_past) continue;
            float sum = start;
            UNROLL for (int j = 0; j < TAPS; j++) sum += w[j] * (j < KEPT ? v[j] : past[i]);
            if (!LINEAR) sum *= sigmoid(sum);
            if (REPLAYS == 2) replayed[(first_past + i) * COLUMNS + channel] = sum;
            UNROLL for (int j = 0; j < KEPT; j++) v[j] = j + 1 < KEPT ? v[j + 1] : past[i];
        }
    }
    UNROLL for (int i = 0; i < TOKENS; i++) {
        if (i >= count) continue;
        int to = span.rows <= TOKENS ? pages_out[first + i] : -1,
            slot = REPLAYS && span.rows <= TOKENS ? records_out[first + i] : -1;
        float sum = start;
        UNROLL for (int j = 0; j < TAPS; j++) sum += w[j] * v[i + j];
        UNROLL for (int j = 0; HEADS && j < TAPS; j++) {
            float tap = HOLDS_TAPS ? own[i * TAPS + j] : own_tap(i, j);
            sum += __uint_as_float(SCALE_BITS) * tap * v[i + KEPT - j];
        }
        if (!LINEAR) sum *= sigmoid(sum);
        if (RESIDUAL) sum += gates[i];
        result[(u64)(first + i) * COLUMNS + channel] = GLU ? glu<GLU - 1>(gates[i], sum) : sum;
        if (slot >= 0) *record(slot) = v[KEPT + i];
        UNROLL for (int j = 0; j < KEPT; j++) {
            if (to >= 0) *kept(to, j) = v[i + 1 + j];
        }
    }
    int end = span.first_row + span.rows,
        to = span.rows > TOKENS && run == 0 ? pages_out[end - 1] : -1;
    for (int j = 0; to >= 0 && j < KEPT; j++) *kept(to, j) = input(end - KEPT + j);
}
