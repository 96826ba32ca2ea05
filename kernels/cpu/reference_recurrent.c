/* reference_recurrent.c: the reference of the ops that carry state from row to row: a causal
 * convolution, the gated delta rule and Mamba-2's selective scan. */
#include <string.h>

#include "reference.h"

/* Loads n floats from `offset` of the state that a span starts from. */
static void load_state(const zn_cpu_op *op, size_t span, size_t offset, float *to, size_t n) {
    const float *page = zn_state_page(op, ZN_IN_PAGES_IN, span);
    for (size_t i = 0; i < n; i++) to[i] = page ? page[offset + i] : 0;
}

static void store_state(const zn_cpu_op *op, size_t row, size_t offset, const float *from,
                        size_t n) {
    float *page = zn_state_page(op, ZN_IN_PAGES_OUT, row);
    if (page) memcpy(page + offset, from, n * sizeof *from);
}

/* Returns the row's own tap for a channel, `age` rows back. */
static float row_tap(const zn_cpu_op *op, size_t row, size_t channel, size_t age) {
    const zn_cpu_matrix *taps = &op->in[ZN_IN_ROW_TAPS];
    if (!taps->data) return 0;
    size_t n_taps = op->in[ZN_IN_STATE].rows + 1;
    size_t head = channel / (op->in[0].columns / (taps->columns / n_taps));
    return (float)zn_node_attr(op->node, ZN_ATTR_SCALE, 1) *
           zn_floats(taps, row)[head * n_taps + age];
}

/* `recent` is K rows, the oldest first, and x becomes its last. `y` may be NULL. `row` is read only
 * for its own taps. */
static void convolve_row(const zn_cpu_op *op, const float *x, size_t row, float *recent, float *y) {
    size_t channels = op->in[0].columns, kept = op->in[ZN_IN_STATE].rows;
    const float *taps = zn_floats(&op->in[1], 0), *bias = zn_floats(&op->in[ZN_IN_CONV_BIAS], 0);
    bool linear = zn_node_attr(op->node, ZN_ATTR_LINEAR, 0) != 0;
    memcpy(recent + kept * channels, x, channels * sizeof *recent);
    for (size_t c = 0; y && c < channels; c++) {
        float sum = bias ? bias[c] : 0;
        for (size_t j = 0; j <= kept; j++)
            sum +=
                (taps[j * channels + c] + row_tap(op, row, c, kept - j)) * recent[j * channels + c];
        y[c] = linear ? sum : sum * zn_sigmoid(sum);
    }
    memmove(recent, recent + channels, kept * channels * sizeof *recent);
}

void zn_reference_causal_conv(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    size_t channels = op->in[0].columns, kept = op->in[ZN_IN_STATE].rows;
    const zn_cpu_matrix *replayed = &op->out[ZN_REPLAY_RESULTS];
    for (uint32_t s = begin; s < end; s++) {
        const int32_t *span = zn_ints(&op->in[ZN_IN_SPANS], s);
        load_state(op, s, 0, scratch, kept * channels);
        for (size_t i = 0; i < zn_replayed_rows(op, s); i++)
            convolve_row(op, zn_replayed_record(op, s, i), 0, scratch,
                         replayed->data ? zn_floats(replayed, zn_replayed_row(op, s, i)) : NULL);
        for (int32_t i = 0; i < span[ZN_SPAN_ROWS]; i++) {
            size_t t = span[ZN_SPAN_FIRST_ROW] + i;
            convolve_row(op, zn_floats(&op->in[0], t), t, scratch, zn_floats(&op->out[0], t));
            store_state(op, t, 0, scratch, kept * channels);
            float *record = zn_record_out(op, t);
            if (record) memcpy(record, zn_row(&op->in[0], t), channels * sizeof *record);
        }
    }
}

static void set_length(const float *x, size_t d, double epsilon, double length, float *y) {
    double squares = 0;
    for (size_t i = 0; i < d; i++) squares += (double)x[i] * x[i];
    for (size_t i = 0; i < d; i++) y[i] = (float)(x[i] / fmax(sqrt(squares), epsilon) * length);
}

/* Computes y = M^T x. */
static void read_memory(const float *m, const float *x, size_t d, float *y) {
    memset(y, 0, d * sizeof *y);
    for (size_t i = 0; i < d; i++)
        for (size_t j = 0; j < d; j++) y[j] += m[i * d + j] * x[i];
}

/* `m` is followed by room for three heads. `y` may be NULL. */
static void delta_row(const zn_cpu_op *op, zn_delta_row in, size_t head, float *m, float *y) {
    size_t d = op->in[ZN_IN_STATE].columns, heads = op->in[1].columns;
    size_t key_heads = (op->in[0].columns / d - heads) / 2;
    double epsilon = zn_node_attr(op->node, ZN_ATTR_EPSILON, 1e-6);
    const float *row = in.qkv, *v = row + (2 * key_heads + head) * d;
    float *q = m + d * d, *k = q + d, *delta = k + d;
    size_t key_head = zn_key_head(op, head, key_heads);
    set_length(row + key_head * d, d, epsilon, 1 / sqrt((double)d), q);
    set_length(row + (key_heads + key_head) * d, d, epsilon, 1, k);
    float rate = zn_floats(&op->in[1], 0)[head];
    float decay = expf(rate * zn_softplus(in.alpha));
    float beta = zn_sigmoid(in.beta);

    for (size_t i = 0; i < d * d; i++) m[i] *= decay;
    read_memory(m, k, d, delta);
    for (size_t j = 0; j < d; j++) delta[j] = beta * (v[j] - delta[j]);
    for (size_t i = 0; i < d; i++)
        for (size_t j = 0; j < d; j++) m[i * d + j] += k[i] * delta[j];
    if (y) read_memory(m, q, d, y);
}

void zn_reference_delta_rule(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    size_t d = op->in[ZN_IN_STATE].columns, heads = op->in[1].columns;
    for (size_t item = begin; item < end; item++) {
        size_t s = item / heads, head = item % heads;
        const int32_t *span = zn_ints(&op->in[ZN_IN_SPANS], s);
        load_state(op, s, head * d * d, scratch, d * d);
        for (size_t i = 0; i < zn_replayed_rows(op, s); i++)
            delta_row(op, zn_replayed_delta_row(op, s, i, head), head, scratch, NULL);
        for (int32_t i = 0; i < span[ZN_SPAN_ROWS]; i++) {
            size_t t = span[ZN_SPAN_FIRST_ROW] + i;
            delta_row(op, zn_own_delta_row(op, t, head), head, scratch,
                      zn_floats(&op->out[0], t) + head * d);
            store_state(op, t, head * d * d, scratch, d * d);
            zn_keep_delta_row(op, t, head);
        }
    }
}

/* `y` is a whole row of the result, or NULL. */
static void scan_row(const zn_cpu_op *op, zn_scan_row in, size_t head, float *m, float *y) {
    zn_scan_head h = zn_scan_head_of(op, head);
    const float *v = in.vkq + h.v, *k = in.vkq + h.k, *q = in.vkq + h.q;
    float step = zn_softplus(in.step);
    float decay = expf(zn_floats(&op->in[1], 0)[head] * step);
    float skip = zn_floats(&op->in[ZN_IN_SCAN_SKIPS], 0)[head];
    for (size_t i = 0; i < h.n_values; i++, m += h.n_keys) {
        for (size_t j = 0; j < h.n_keys; j++) m[j] = decay * m[j] + step * v[i] * k[j];
        if (y) y[h.v + i] = zn_reference_dot(m, q, h.n_keys) + skip * v[i];
    }
}

void zn_reference_selective_scan(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    size_t heads = op->in[1].columns,
           n = op->in[ZN_IN_STATE].rows / heads * op->in[ZN_IN_STATE].columns;
    for (size_t item = begin; item < end; item++) {
        size_t s = item / heads, head = item % heads;
        const int32_t *span = zn_ints(&op->in[ZN_IN_SPANS], s);
        load_state(op, s, head * n, scratch, n);
        for (size_t i = 0; i < zn_replayed_rows(op, s); i++)
            scan_row(op, zn_replayed_scan_row(op, s, i, head), head, scratch, NULL);
        for (int32_t i = 0; i < span[ZN_SPAN_ROWS]; i++) {
            size_t t = span[ZN_SPAN_FIRST_ROW] + i;
            scan_row(op, zn_own_scan_row(op, t, head), head, scratch, zn_floats(&op->out[0], t));
            store_state(op, t, head * n, scratch, n);
            zn_keep_scan_row(op, t, head);
        }
    }
}
