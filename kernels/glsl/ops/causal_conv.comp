#version 460
// causal_conv.comp: the depthwise causal conv1d of a linear-attention layer (CAUSAL_CONV). A thread
// takes one channel through a run of up to TOKENS rows of one span; the block's x is the run. Only
// a span's first run touches the state, so storing in place needs no ordering. Constants: COLUMNS,
// TAPS, LINEAR, BIAS; GLU, 1 plus an activation, to gate the result, or RESIDUAL to add `gate` to
// it; HEADS that have taps in each row, or 0, and their SCALE_BITS; TOKENS, which is 1 if every
// span has one row, and else 16; REPLAYS, which is 1 with records, and 2 if the replayed rows'
// results are wanted too.
#define ARGUMENTS CAUSAL_CONV_ARGUMENTS
#include "common.glsl"
#include "replay.glsl"

VIEW(, Kept, float, 4);

const uint KEPT = TAPS - 1, STRIDE = CEIL_DIV(COLUMNS, 16) * 16;

uint channel;

float input_at(uint row) {
    return Floats(row_at(x, row, 4 * COLUMNS)).at[channel];
}

Kept kept_in(int page) {
    return Kept(row_at(state, page, 4 * KEPT * STRIDE) + 4 * channel);
}

Kept record_in(uint slot) {
    return Kept(row_at(records, slot, 4 * STRIDE) + 4 * channel);
}

void main() {
    channel = gl_WorkGroupID.y * THREADS + thread_id();
    uint s = TOKENS == 1 ? gl_WorkGroupID.x : 0, run = gl_WorkGroupID.x - s;
    for (; TOKENS > 1 && s < count_at(n_spans); s++) {
        uint runs = CEIL_DIV(span_at(spans, s).rows, TOKENS);
        if (run < runs) break;
        run -= runs;
    }
    if (s >= count_at(n_spans) || channel >= COLUMNS) return;
    Span span = span_at(spans, s);
    uint first = span.first_row + run * TOKENS, count = min(TOKENS, span.rows - run * TOKENS);
    int from = Ints(pages_in).at[s];

    float v[KEPT + TOKENS], w[TAPS], gates[TOKENS], start = 0;
    if (BIAS != 0) start = Floats(bias).at[channel];
    UNROLLED(j, KEPT) {
        v[j] = 0;
        if (run > 0)
            v[j] = input_at(first - KEPT + j);
        else if (from >= 0)
            v[j] = kept_in(from).at[j * STRIDE];
    }
    UNROLLED(i, TOKENS) v[KEPT + i] = input_at(first + min(i, count - 1));
    if (GLU != 0 || RESIDUAL != 0)
        UNROLLED(i, TOKENS)
            gates[i] = Floats(row_at(gate, first + min(i, count - 1), 4 * COLUMNS)).at[channel];
    UNROLLED(j, TAPS) w[j] = Floats(taps).at[j * COLUMNS + channel];
    // Loading four records at a time hides their latency, and takes few registers.
    uint n_past = run == 0 ? replayed_rows(s) : 0;
    for (uint at = 0; REPLAYS != 0 && at < n_past; at += 4) {
        vec4 past;
        UNROLLED(i, 4) past[i] = record_in(replayed_record(s, min(at + i, n_past - 1))).at[0];
        UNROLLED(i, 4) {
            if (at + i < n_past) {
                float sum = start;
                UNROLLED(j, TAPS) sum += w[j] * (j < KEPT ? v[j] : past[i]);
                if (LINEAR == 0) sum *= sigmoid(sum);
                if (REPLAYS == 2)
                    OutFloats(row_at(replayed, first_replayed_row(s) + at + i, 4 * COLUMNS))
                        .at[channel] = sum;
                UNROLLED(j, KEPT) v[j] = j + 1 < KEPT ? v[j + 1] : past[i];
            }
        }
    }
    UNROLLED(i, TOKENS) {
        if (i < count) {
            float sum = start;
            UNROLLED(j, TAPS) sum += w[j] * v[i + j];
            if (HEADS != 0) {
                uint head = (first + i) * HEADS + channel * HEADS / COLUMNS;
                UNROLLED(j, TAPS)
                    sum += uintBitsToFloat(SCALE_BITS) * Floats(row_taps).at[head * TAPS + j] *
                           v[i + KEPT - j];
            }
            if (LINEAR == 0) sum *= sigmoid(sum);
            if (GLU != 0) sum = glu(GLU - 1, gates[i], sum);
            if (RESIDUAL != 0) sum += gates[i];
            OutFloats(row_at(result, first + i, 4 * COLUMNS)).at[channel] = sum;
            int to = span.rows <= TOKENS ? Ints(pages_out).at[first + i] : -1;
            if (to >= 0)
                UNROLLED(j, KEPT) kept_in(to).at[j * STRIDE] = v[i + 1 + j];
            if (REPLAYS != 0 && span.rows <= TOKENS) {
                int slot = Ints(records_out).at[first + i];
                if (slot >= 0) record_in(slot).at[0] = v[KEPT + i];
            }
        }
    }
    uint end = span.first_row + span.rows;
    int to = span.rows > TOKENS && run == 0 ? Ints(pages_out).at[end - 1] : -1;
    for (uint j = 0; to >= 0 && j < KEPT; j++)
        kept_in(to).at[j * STRIDE] = input_at(end - KEPT + j);
}
