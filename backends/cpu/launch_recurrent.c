/* launch_recurrent.c: the gated delta net's ops, a causal convolution and the delta rule, which
 * carry state from row to row. Channels and value columns are independent, so threads take runs of
 * them, each through all of a span's rows. */
#include <string.h>

#include "launches.h"

enum { CONV_CHANNELS = 512 };

/* A task is a run of channels of one span. Its inputs are the state's rows, the replayed ones and
 * the span's own, in one sequence. A state is [row][channel]. */
typedef struct conv_task {
    const zn_cpu_op *op;
    const float *state; /* NULL for zeros */
    size_t first_kept;  /* the input that is the state's first row */
    size_t span, first_row, n_replayed, channel, kept, stride;
} conv_task;

/* Returns NULL for zeros. */
static const float *conv_input(const conv_task *c, size_t i) {
    if (i < c->first_kept + c->kept)
        return c->state ? c->state + (i - c->first_kept) * c->stride + c->channel : NULL;
    if (i < c->kept + c->n_replayed)
        return zn_replayed_record(c->op, c->span, i - c->kept) + c->channel;
    return zn_floats(&c->op->in[0], c->first_row + i - c->kept - c->n_replayed) + c->channel;
}

/* Adds what the row's own taps make of the task's n channels. */
static void add_row_taps(const conv_task *c, size_t i, size_t n, float *y) {
    const zn_cpu_matrix *row_taps = &c->op->in[ZN_IN_ROW_TAPS];
    size_t d = c->op->in[0].columns / (row_taps->columns / (c->kept + 1));
    float scale = (float)zn_node_attr(c->op->node, ZN_ATTR_SCALE, 1);
    for (size_t at = 0, count; at < n; at += count) {
        const float *taps = zn_floats(row_taps, c->first_row + i - c->n_replayed) +
                            (c->channel + at) / d * (c->kept + 1);
        count = zn_min(d - (c->channel + at) % d, n - at);
        for (size_t age = 0; age <= c->kept; age++) {
            const float *x = conv_input(c, i + c->kept - age);
            if (x) c->op->kernels->add_scaled(x + at, scale * taps[age], y + at, count);
        }
    }
}

/* Convolves the inputs from i on into a row of a result. */
static void convolve_row(const conv_task *c, size_t i, size_t n, float *row) {
    const zn_cpu_op *op = c->op;
    float *y = row + c->channel;
    const float *bias = zn_floats(&op->in[ZN_IN_CONV_BIAS], 0);
    if (bias)
        memcpy(y, bias + c->channel, n * sizeof *y);
    else
        memset(y, 0, n * sizeof *y);
    for (size_t j = 0; j <= c->kept; j++) {
        const float *taps = zn_floats(&op->in[1], 0) + j * op->in[0].columns + c->channel;
        if (conv_input(c, i + j)) op->kernels->multiply_add(conv_input(c, i + j), taps, y, n);
    }
    if (op->in[ZN_IN_ROW_TAPS].data) add_row_taps(c, i, n, y);
    if (zn_node_attr(op->node, ZN_ATTR_LINEAR, 0) == 0)
        op->kernels->glu((zn_activation){.kind = ZN_ACT_SIGMOID}, y, y, y, n);
}

/* This works in place too: a row is read before it is overwritten, as each moves towards the start,
 * and later rows go on from the new state. */
static void store_conv_state(conv_task *c, size_t first, size_t n, float *page) {
    for (size_t j = 0; j < c->kept; j++) {
        const float *from = conv_input(c, first + j);
        float *to = page + j * c->stride + c->channel;
        if (from)
            memcpy(to, from, n * sizeof *to);
        else
            memset(to, 0, n * sizeof *to);
    }
    c->state = page;
    c->first_kept = first;
}

static void convolve_span(conv_task *c, size_t n_rows, size_t n) {
    const zn_cpu_op *op = c->op;
    const zn_cpu_matrix *replayed = &op->out[ZN_REPLAY_RESULTS];
    for (size_t i = 0; replayed->data && i < c->n_replayed; i++)
        convolve_row(c, i, n, zn_floats(replayed, zn_replayed_row(op, c->span, i)));
    for (size_t i = c->n_replayed, t = c->first_row; t < c->first_row + n_rows; i++, t++) {
        convolve_row(c, i, n, zn_floats(&op->out[0], t));
        float *page = zn_state_page(op, ZN_IN_PAGES_OUT, t), *record = zn_record_out(op, t);
        if (page) store_conv_state(c, i + 1, n, page);
        if (record)
            memcpy(record + c->channel, zn_floats(&op->in[0], t) + c->channel, n * sizeof *record);
    }
}

static void convolve(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    size_t channels = op->in[0].columns, runs = zn_ceil_div(channels, CONV_CHANNELS);
    for (size_t item = begin; item < end; item++) {
        const int32_t *span = zn_ints(&op->in[ZN_IN_SPANS], item / runs);
        conv_task c = {
            .op = op,
            .state = zn_state_page(op, ZN_IN_PAGES_IN, item / runs),
            .span = item / runs,
            .first_row = span[ZN_SPAN_FIRST_ROW],
            .n_replayed = zn_replayed_rows(op, item / runs),
            .channel = item % runs * CONV_CHANNELS,
            .kept = op->in[ZN_IN_STATE].rows,
            .stride = zn_cpu_state_columns(channels),
        };
        convolve_span(&c, span[ZN_SPAN_ROWS], zn_min(CONV_CHANNELS, channels - c.channel));
    }
}

void zn_cpu_run_causal_conv(const zn_program *program, const zn_cpu_launch *launch) {
    zn_cpu_op op = zn_cpu_bind(program, launch->nodes[0]);
    size_t spans = op.in[ZN_IN_SPANS].rows, taps = op.in[ZN_IN_STATE].rows + 1;
    zn_cpu_parallel(program, convolve, &op, spans * zn_ceil_div(op.in[0].columns, CONV_CHANNELS),
                    zn_ceil_div(op.in[0].rows, spans) * taps * CONV_CHANNELS);
}

/* A state is [head][run of value columns][key][column]. */
_Static_assert((int)ZN_DELTA_COLUMNS == (int)ZN_CPU_KV_BLOCK, "rows are padded to whole runs");

size_t zn_cpu_delta_scratch(const zn_value_desc *state) {
    return sizeof(float) * (state->columns * (ZN_DELTA_COLUMNS + 2) + ZN_DELTA_COLUMNS);
}

static void set_length(const zn_cpu_op *op, const float *x, size_t d, float length, float *y) {
    float epsilon = (float)zn_node_attr(op->node, ZN_ATTR_EPSILON, 1e-6);
    op->kernels->scale(x, length / fmaxf(sqrtf(op->kernels->sum_of_squares(x, d)), epsilon), y, d);
}

static void delta_run(const zn_cpu_op *op, size_t s, size_t head, size_t column, float *scratch) {
    size_t d = op->in[ZN_IN_STATE].columns,
           key_heads = (op->in[0].columns / d - op->in[1].columns) / 2;
    size_t key_head = zn_key_head(op, head, key_heads);
    size_t offset = (head * zn_cpu_state_columns(d) + column) * d;
    float *q = scratch + d * ZN_DELTA_COLUMNS, *k = q + d, rate = zn_floats(&op->in[1], 0)[head];
    const float *start = zn_state_page(op, ZN_IN_PAGES_IN, s);
    if (!start) memset(scratch, 0, d * ZN_DELTA_COLUMNS * sizeof *scratch);
    zn_delta_step update = {.from = start ? start + offset : scratch,
                            .q = q,
                            .k = k,
                            .d = d,
                            .n_columns = zn_min(ZN_DELTA_COLUMNS, d - column)};
    const int32_t *span = zn_ints(&op->in[ZN_IN_SPANS], s);
    size_t n_replayed = zn_replayed_rows(op, s);
    for (size_t i = 0; i < n_replayed + span[ZN_SPAN_ROWS]; i++) {
        zn_delta_row in;
        update.to = scratch;
        if (i < n_replayed) {
            in = zn_replayed_delta_row(op, s, i, head);
            update.y = k + d; /* which nothing reads */
        } else {
            size_t t = span[ZN_SPAN_FIRST_ROW] + i - n_replayed;
            in = zn_own_delta_row(op, t, head);
            update.y = zn_floats(&op->out[0], t) + head * d + column;
            float *page = zn_state_page(op, ZN_IN_PAGES_OUT, t);
            if (page) update.to = page + offset;
            if (column == 0) zn_keep_delta_row(op, t, head);
        }
        set_length(op, in.qkv + key_head * d, d, 1 / sqrtf((float)d), q);
        set_length(op, in.qkv + (key_heads + key_head) * d, d, 1, k);
        update.v = in.qkv + (2 * key_heads + head) * d + column;
        /* Forgetting outright keeps slow subnormal numbers out of the state. */
        float log_decay = rate * zn_softplus(in.alpha);
        update.decay = log_decay < -40 ? 0 : expf(log_decay);
        update.beta = zn_sigmoid(in.beta);
        op->kernels->delta_step(&update);
        update.from = update.to;
    }
}

static size_t runs_of(const zn_cpu_op *op) {
    return zn_ceil_div(op->in[ZN_IN_STATE].columns, ZN_DELTA_COLUMNS);
}

static void delta_runs(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    size_t runs = runs_of(op), heads = op->in[1].columns;
    for (size_t item = begin; item < end; item++)
        delta_run(op, item / runs / heads, item / runs % heads, item % runs * ZN_DELTA_COLUMNS,
                  scratch);
}

void zn_cpu_run_delta_rule(const zn_program *program, const zn_cpu_launch *launch) {
    zn_cpu_op op = zn_cpu_bind(program, launch->nodes[0]);
    size_t spans = op.in[ZN_IN_SPANS].rows, d = op.in[ZN_IN_STATE].columns;
    zn_cpu_parallel(program, delta_runs, &op, spans * op.in[1].columns * runs_of(&op),
                    zn_ceil_div(op.in[0].rows, spans) * d * ZN_DELTA_COLUMNS);
}
