/* cases_recurrent.c: the cases of linear attention (the gated delta net's CAUSAL_CONV and
 * DELTA_RULE, and Mamba-2's SELECTIVE_SCAN): alone, and in a whole layer. The batches are ragged,
 * and their spans start from zeros, go on in place, fork, store inner rows, and replay. Unwritten
 * pages of recurrent state hold NaN. */
#include <math.h>
#include <string.h>

#include "conform/trial.h"
#include "quant/quant.h"

enum { PAGES = 40, FORKED_PAGES = 2, MAX_SPANS = 12 };

typedef struct batch {
    uint32_t spans, pages_in, pages_out; /* these are values of the graph */
    bool written[PAGES];

    /* With replay, a run writes records in one half of the pages, and reads them in the other. */
    bool replays;
    uint32_t records_out, lists, replayed; /* these are values too */
    int32_t half, n_records[2];
} batch;

static batch begin_batch(zn_trial *t, uint32_t most_spans) {
    t->dim_max[ZN_TRIAL_S] = most_spans;
    t->group = (zn_state_group){ZN_STATE_GROUP_SIZE, ZN_STATE_RECURRENT, 1};
    batch b = {0};
    b.spans = zn_trial_input(t, ZN_I32, ZN_TRIAL_S, ZN_SPAN_COLUMNS);
    b.pages_in = zn_trial_input(t, ZN_I32, ZN_TRIAL_S, 1);
    b.pages_out = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, 1);
    return b;
}

static void begin_replay(zn_trial *t, batch *b) {
    b->replays = true;
    b->records_out = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, 1);
    b->lists = zn_trial_input(t, ZN_I32, ZN_TRIAL_S, ZN_REPLAY_COLUMNS);
}

/* P serves as R, the replayed rows. */
static void clear_spans(zn_trial *t) {
    t->dims[ZN_TRIAL_T] = t->dims[ZN_TRIAL_S] = t->dims[ZN_TRIAL_P] = 0;
}

static int32_t *list_of(const zn_trial *t, const batch *b, size_t span) {
    return (int32_t *)t->values[b->lists].memory + span * ZN_REPLAY_COLUMNS;
}

/* Adds a span, which starts from zeros if nothing was written to the page `from`. Returns its rows'
 * output pages, which are -1. */
static int32_t *add_span(zn_trial *t, const batch *b, uint32_t rows, int32_t from) {
    size_t s = t->dims[ZN_TRIAL_S]++, first = t->dims[ZN_TRIAL_T];
    int32_t *span = (int32_t *)t->values[b->spans].memory + s * ZN_SPAN_COLUMNS;
    span[ZN_SPAN_FIRST_ROW] = (int32_t)first;
    span[ZN_SPAN_ROWS] = (int32_t)rows;
    ((int32_t *)t->values[b->pages_in].memory)[s] = from >= 0 && b->written[from] ? from : -1;
    t->dims[ZN_TRIAL_T] += rows;
    int32_t *pages = (int32_t *)t->values[b->pages_out].memory + first;
    for (uint32_t i = 0; i < rows; i++) pages[i] = -1;
    if (!b->replays) return pages;
    memcpy((int32_t *)t->values[b->records_out].memory + first, pages, rows * sizeof *pages);
    memset(list_of(t, b, s), 0, ZN_REPLAY_COLUMNS * sizeof *pages);
    return pages;
}

/* Has the newest span replay so many of the last run's records, and keep those of its later rows.
 */
static void add_replay(zn_trial *t, batch *b, uint32_t rows, int32_t n_replayed) {
    enum { HALF = PAGES / 2 };
    int32_t *list = list_of(t, b, t->dims[ZN_TRIAL_S] - 1), n_old = b->n_records[!b->half];
    list[ZN_REPLAY_FIRST_ROW] = (int32_t)t->dims[ZN_TRIAL_P];
    list[ZN_REPLAY_ROWS] = n_old > 0 ? n_replayed : 0;
    for (int32_t i = 0; n_old > 0 && i < n_replayed; i++)
        list[ZN_REPLAY_SLOTS + i] = !b->half * HALF + (int32_t)(t->dims[ZN_TRIAL_P]++ % n_old);
    int32_t *slots = (int32_t *)t->values[b->records_out].memory + t->dims[ZN_TRIAL_T] - rows;
    for (uint32_t i = rows > 1; i < rows && b->n_records[b->half] < HALF; i++)
        slots[i] = b->half * HALF + b->n_records[b->half]++;
}

static void run_spans(zn_trial *t, batch *b) {
    zn_trial_fill_segment(t, 0);
    zn_trial_run(t, 0);
    const int32_t *pages = t->values[b->pages_out].memory;
    for (uint32_t i = 0; i < t->dims[ZN_TRIAL_T]; i++)
        if (pages[i] >= 0) b->written[pages[i]] = true;
    if (b->n_records[b->half] == 0) return;
    b->half = !b->half;
    b->n_records[b->half] = 0;
}

static void spoil_pages(zn_trial *t, const batch *b) {
    const zn_trial_segment *segment = &t->segments[0];
    clear_spans(t);
    for (int32_t page = 0; page < PAGES; page++) add_span(t, b, 4, -1)[3] = page;
    for (uint32_t i = 0; i < segment->inputs.n; i++)
        if (t->values[segment->inputs.items[i]].desc.type == ZN_F32)
            zn_trial_fill(t, segment->inputs.items[i], NAN);
    for (uint32_t i = 0; i < segment->outputs.n; i++)
        t->values[segment->outputs.items[i]].unwanted = true;
    zn_trial_run(t, 0);
    for (uint32_t i = 0; i < segment->outputs.n; i++)
        t->values[segment->outputs.items[i]].unwanted = false;
}

/* `rows` ends with 0. The spans take turns at each way of using pages. */
static void run_batch(zn_trial *t, batch *b, const uint32_t *rows, uint32_t first_use) {
    enum { IN_PLACE, FORK, INNER_ROWS, RESTART, FORK_UNSTORED, USES };
    int32_t order[PAGES], *unused = order + FORKED_PAGES;
    for (int32_t page = 0; page < PAGES; page++) order[page] = page;
    zn_random_shuffle(&t->random, order, PAGES);
    clear_spans(t);
    for (uint32_t s = 0; rows[s]; s++) {
        uint32_t use = (first_use + s) % USES;
        int32_t own = *unused++, from = use == RESTART ? -1 : own;
        if (use == FORK || use == FORK_UNSTORED) from = order[s / 8];
        int32_t *pages = add_span(t, b, rows[s], from);
        static const int32_t replayed[] = {3, 15, 0, 1, 12, 5, 2};
        bool replays = b->replays && rows[s] <= ZN_MAX_STORING_ROWS;
        if (replays) add_replay(t, b, rows[s], replayed[(first_use + s) % ZN_COUNT(replayed)]);
        if (use != FORK_UNSTORED) pages[replays && use != INNER_ROWS ? 0 : rows[s] - 1] = own;
        if (use != INNER_ROWS || rows[s] > ZN_MAX_STORING_ROWS) continue;
        for (uint32_t i = 0; i + 1 < rows[s]; i += i < 3 ? 1 : 11) pages[i] = *unused++;
    }
    run_spans(t, b);
}

/* Runs one row from each page, which shows what the page holds. */
static void read_pages(zn_trial *t, batch *b, bool storing) {
    clear_spans(t);
    for (int32_t page = 0; page < PAGES; page++) add_span(t, b, 1, page)[0] = storing ? page : -1;
    run_spans(t, b);
}

static void sweep(zn_trial *t, batch *b) {
    static const struct {
        const char *label;
        uint32_t rows[MAX_SPANS + 1];
    } batches[] = {
        {"first token", {1}},
        {"prompt", {300}},
        {"no rows", {0}},
        {"ragged", {70, 1, 1, 129, 2, 64, 3}},
        {"batch of 12", {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}},
        {"drafts", {4, 16, 2, 3, 16, 4, 17, 5}},
        {"decode", {1}},
        {"few drafts", {8, 1, 7}},
        {"later chunk", {65}},
    };
    if (zn_trial_start(t) && zn_trial_resize(t, PAGES)) spoil_pages(t, b);
    for (size_t i = 0; i < 2 * ZN_COUNT(batches) && zn_trial_ok(t); i++) {
        t->label = batches[i % ZN_COUNT(batches)].label;
        run_batch(t, b, batches[i % ZN_COUNT(batches)].rows, i);
        read_pages(t, b, i == 3); /* from then on, every span has a history to start from */
    }
    t->label = "copied, saved and loaded pages";
    zn_trial_relay_page(t, 1, 5);
    if (zn_trial_copy_pages(t, (const uint32_t[]){0, PAGES - 1, 7, 3}, 2)) read_pages(t, b, false);
    zn_trial_end(t);
}

static uint32_t convolve(zn_trial *t, batch *b, uint32_t x, uint32_t n_taps, bool biased) {
    uint32_t channels = t->values[x].desc.columns;
    uint32_t taps = zn_trial_vector(t, n_taps * channels, 0, 0.5F);
    uint32_t state = zn_trial_state(t, ZN_F32, n_taps - 1, channels);
    uint32_t y = zn_trial_activation(t, ZN_F32, ZN_TRIAL_T, channels);
    uint32_t bias = biased ? zn_trial_vector(t, channels, 0, 0.5F) : ZN_NONE;
    uint32_t records = b->replays ? zn_trial_state(t, ZN_F32, 1, channels) : ZN_NONE;
    if (b->replays) b->replayed = zn_trial_activation(t, ZN_F32, ZN_TRIAL_P, channels);
    const uint32_t inputs[] = {x,    taps,    state,   b->spans,       b->pages_in, b->pages_out,
                               bias, ZN_NONE, records, b->records_out, b->lists};
    const uint32_t outputs[] = {y, state, records, b->replayed};
    zn_trial_node_into(t, ZN_OP_CAUSAL_CONV, inputs, b->replays ? ZN_COUNT(inputs) : 6U + biased,
                       outputs, b->replays ? ZN_COUNT(outputs) : 2);
    return y;
}

static void convolution(zn_trial *t, uint32_t n_taps, uint32_t channels, bool linear, bool biased) {
    if (!zn_trial_begin(t, "causal_conv/%ux%u%s%s", n_taps, channels, linear ? "-linear" : "",
                        biased ? "-biased" : ""))
        return;
    batch b = begin_batch(t, PAGES);
    zn_trial_output(
        t, convolve(t, &b, zn_trial_input(t, ZN_F32, ZN_TRIAL_T, channels), n_taps, biased));
    if (linear) zn_trial_attr(t, ZN_ATTR_LINEAR, 1);
    sweep(t, &b);
}

static void dynamic_convolution(zn_trial *t, uint32_t n_taps, uint32_t heads, uint32_t d,
                                bool replays) {
    if (!zn_trial_begin(t, replays ? "replay/row-taps" : "causal_conv/row-taps")) return;
    batch b = begin_batch(t, PAGES);
    if (replays) begin_replay(t, &b);
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, heads * d);
    uint32_t row_taps = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, heads * n_taps);
    uint32_t taps = zn_trial_vector(t, n_taps * heads * d, 0, 0.5F);
    uint32_t state = zn_trial_state(t, ZN_F32, n_taps - 1, heads * d);
    uint32_t y = zn_trial_activation(t, ZN_F32, ZN_TRIAL_T, heads * d);
    uint32_t records = replays ? zn_trial_state(t, ZN_F32, 1, heads * d) : ZN_NONE;
    const uint32_t inputs[] = {x,       taps,     state,   b.spans,       b.pages_in, b.pages_out,
                               ZN_NONE, row_taps, records, b.records_out, b.lists};
    zn_trial_node_into(t, ZN_OP_CAUSAL_CONV, inputs, replays ? ZN_COUNT(inputs) : ZN_REPLAY_RECORDS,
                       (const uint32_t[]){y, state, records}, 2U + replays);
    zn_trial_attr(t, ZN_ATTR_LINEAR, 1);
    zn_trial_attr(t, ZN_ATTR_SCALE, 0.3);
    /* A sum after it may be fused. */
    zn_trial_output(t, replays ? zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(x, y)) : y);
    sweep(t, &b);
}

typedef struct delta_shape {
    uint32_t key_heads, heads, d;
} delta_shape;

static uint32_t channels_of(delta_shape s) {
    return (2 * s.key_heads + s.heads) * s.d;
}

/* Heads remember from a thousand tokens down to none. Over a chunk, the shortest memory's inverse
 * decay is far beyond f32. */
static uint32_t decay_rates(zn_trial *t, uint32_t heads) {
    static const float choices[] = {-0.001F, -16, -0.05F, -0.7F};
    uint32_t rates = zn_trial_vector(t, heads, 0, 0);
    float *values = (float *)t->values[rates].desc.data;
    for (uint32_t h = 0; values && h < heads; h++) values[h] = choices[h % ZN_COUNT(choices)];
    return rates;
}

static uint32_t recur(zn_trial *t, const batch *b, delta_shape s, uint32_t qkv, uint32_t alpha,
                      uint32_t beta) {
    uint32_t rates = decay_rates(t, s.heads);
    uint32_t state = zn_trial_state(t, ZN_F32, s.heads * s.d, s.d);
    uint32_t y = zn_trial_activation(t, ZN_F32, ZN_TRIAL_T, s.heads * s.d);
    uint32_t records = b->replays ? zn_trial_state(t, ZN_F32, 1, 2 * s.heads) : ZN_NONE;
    const uint32_t inputs[] = {qkv,   rates, state,   b->spans,       b->pages_in, b->pages_out,
                               alpha, beta,  records, b->records_out, b->lists,    b->replayed};
    zn_trial_node_into(t, ZN_OP_DELTA_RULE, inputs,
                       b->replays ? ZN_COUNT(inputs) : ZN_REPLAY_RECORDS,
                       (const uint32_t[]){y, state, records}, 2U + b->replays);
    return y;
}

static batch recur_on_inputs(zn_trial *t, delta_shape s) {
    batch b = begin_batch(t, PAGES);
    uint32_t qkv = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, channels_of(s));
    uint32_t alpha = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.heads);
    uint32_t beta = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.heads);
    zn_trial_output(t, recur(t, &b, s, qkv, alpha, beta));
    return b;
}

/* An epsilon of 0 is the default. */
static void delta_rule(zn_trial *t, const char *name, delta_shape s, double epsilon, bool grouped) {
    if (!zn_trial_begin(t, "delta_rule/%s", name)) return;
    batch b = recur_on_inputs(t, s);
    if (epsilon) zn_trial_attr(t, ZN_ATTR_EPSILON, epsilon);
    if (grouped) zn_trial_attr(t, ZN_ATTR_GROUPED, 1);
    sweep(t, &b);
}

/* One state takes in a long prompt, over which no rounding error may build up. */
static void long_delta_rule(zn_trial *t, delta_shape s) {
    enum { TOKENS = 32768, ROWS = 256 };
    if (!zn_trial_begin(t, "delta_rule/long-large")) return;
    batch b = recur_on_inputs(t, s);
    if (zn_trial_start(t)) zn_trial_resize(t, 1);
    for (uint32_t done = 0; done < TOKENS && zn_trial_ok(t); done += ROWS) {
        clear_spans(t);
        add_span(t, &b, ROWS, 0)[ROWS - 1] = 0;
        run_spans(t, &b);
    }
    zn_trial_end(t);
}

/* The convolution's results are outputs too, since their tolerance is the tighter. */
static void convolve_and_recur(zn_trial *t, batch *b, delta_shape s) {
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, channels_of(s));
    uint32_t alpha = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.heads);
    uint32_t beta = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.heads);
    uint32_t qkv = convolve(t, b, x, 4, false);
    zn_trial_output(t, recur(t, b, s, qkv, alpha, beta));
    zn_trial_output(t, qkv);
    if (b->replays) zn_trial_output(t, b->replayed);
}

static void replay(zn_trial *t, const char *name, delta_shape s) {
    if (!zn_trial_begin(t, "replay/%s", name)) return;
    batch b = begin_batch(t, PAGES);
    begin_replay(t, &b);
    convolve_and_recur(t, &b, s);
    sweep(t, &b);
}

static void layer(zn_trial *t, const char *name, delta_shape s, uint32_t type) {
    if (!zn_trial_begin(t, "delta_layer/%s", name)) return;
    enum { WIDTH = 256 };
    batch b = begin_batch(t, PAGES);
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, WIDTH), h = zn_trial_norm(t, x, 0);
    uint32_t qkv = zn_trial_linear(t, h, type, channels_of(s), false);
    uint32_t gate = zn_trial_linear(t, h, type, s.heads * s.d, false);
    uint32_t alpha = zn_trial_linear(t, h, type, s.heads, true);
    uint32_t beta = zn_trial_linear(t, h, type, s.heads, false);
    h = recur(t, &b, s, convolve(t, &b, qkv, 4, false), alpha, beta);
    h = zn_trial_glu(t, ZN_ACT_SILU, gate, zn_trial_norm(t, h, s.d));
    h = zn_trial_linear(t, h, type, WIDTH, false);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(x, h)));
    sweep(t, &b);
}

typedef struct scan_shape {
    uint32_t groups, heads, n_values, n_keys;
} scan_shape;

static uint32_t scan_input(zn_trial *t, scan_shape s) {
    return zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.heads * s.n_values + 2 * s.groups * s.n_keys);
}

static uint32_t scan(zn_trial *t, const batch *b, scan_shape s, uint32_t vkq) {
    uint32_t inner = s.heads * s.n_values, rates = decay_rates(t, s.heads);
    uint32_t steps = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.heads);
    uint32_t skips = zn_trial_vector(t, s.heads, 3, 1);
    uint32_t state = zn_trial_state(t, ZN_F32, inner, s.n_keys);
    uint32_t y = zn_trial_activation(t, ZN_F32, ZN_TRIAL_T, inner);
    uint32_t records = b->replays ? zn_trial_state(t, ZN_F32, 1, s.heads) : ZN_NONE;
    const uint32_t inputs[] = {vkq,   rates, state,   b->spans,       b->pages_in, b->pages_out,
                               steps, skips, records, b->records_out, b->lists,    b->replayed};
    zn_trial_node_into(t, ZN_OP_SELECTIVE_SCAN, inputs,
                       b->replays ? ZN_COUNT(inputs) : ZN_REPLAY_RECORDS,
                       (const uint32_t[]){y, state, records}, 2U + b->replays);
    return y;
}

static void selective_scan(zn_trial *t, const char *name, scan_shape s) {
    if (!zn_trial_begin(t, "selective_scan/%s", name)) return;
    batch b = begin_batch(t, PAGES);
    zn_trial_output(t, scan(t, &b, s, scan_input(t, s)));
    sweep(t, &b);
}

static void replay_scan(zn_trial *t, scan_shape s) {
    if (!zn_trial_begin(t, "replay/scan")) return;
    batch b = begin_batch(t, PAGES);
    begin_replay(t, &b);
    zn_trial_output(t, scan(t, &b, s, convolve(t, &b, scan_input(t, s), 4, true)));
    sweep(t, &b);
}

/* Each op's result is gated. The second convolution's gate comes after it, too late to be fused. */
static void gated_recurrences(zn_trial *t, const char *name, scan_shape s) {
    if (!zn_trial_begin(t, "selective_scan/%s", name)) return;
    batch b = begin_batch(t, PAGES);
    uint32_t x = scan_input(t, s),
             gate = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.heads * s.n_values);
    uint32_t h = zn_trial_glu(t, ZN_ACT_IDENTITY, x, convolve(t, &b, x, 3, false));
    h = convolve(t, &b, h, 2, true);
    h = zn_trial_glu(t, ZN_ACT_SIGMOID, zn_trial_norm(t, x, 0), h);
    zn_trial_output(t, zn_trial_glu(t, ZN_ACT_SILU, gate, scan(t, &b, s, h)));
    sweep(t, &b);
}

void zn_conform_recurrent(zn_trial *t) {
    convolution(t, 4, 1283, false, false);
    convolution(t, 2, 64, true, false);
    convolution(t, 7, 100, false, false);
    convolution(t, 3, 530, false, true);
    dynamic_convolution(t, 4, 7, 90, false);
    dynamic_convolution(t, 2, 5, 30, true);
    delta_rule(t, "d32-3to1", (delta_shape){2, 6, 32}, 0, false);
    delta_rule(t, "d16-grouped", (delta_shape){2, 6, 16}, 0, true);
    /* The epsilon is about as large as the keys' length, so that it holds some of them back. */
    delta_rule(t, "d43-epsilon", (delta_shape){3, 3, 43}, 6.5, false);
    delta_rule(t, "d128-2to1-large", (delta_shape){2, 4, 128}, 0, false);
    long_delta_rule(t, (delta_shape){1, 4, 32});
    replay(t, "d19", (delta_shape){1, 3, 19});
    replay(t, "d128-large", (delta_shape){2, 4, 128});
    replay_scan(t, (scan_shape){2, 4, 35, 20});
    selective_scan(t, "odd", (scan_shape){2, 4, 7, 20});
    selective_scan(t, "64x128-large", (scan_shape){1, 2, 64, 128});
    selective_scan(t, "80x256-large", (scan_shape){2, 2, 80, 256});
    gated_recurrences(t, "gated", (scan_shape){1, 2, 34, 16});
    gated_recurrences(t, "48x32-gated", (scan_shape){2, 6, 48, 32});
    layer(t, "d32", (delta_shape){2, 4, 32}, ZN_F16);
    layer(t, "d128-large", (delta_shape){2, 4, 128}, ZN_F16);
}

/* Each run goes on from the one before, in the same page or the other. With replay, two steps with
 * drafts follow. */
static void run_briefly(zn_trial *t, batch *b) {
    if (zn_trial_start(t)) zn_trial_resize(t, b->replays ? PAGES : 2);
    static const uint32_t counts[] = {ZN_TRIAL_BRIEF_ROWS, 1, 1, ZN_TRIAL_BRIEF_ROWS};
    for (int32_t i = 0; i < (int32_t)ZN_COUNT(counts) && zn_trial_ok(t); i++) {
        clear_spans(t);
        add_span(t, b, counts[i], (i - 1) / 2)[counts[i] - 1] = i / 2;
        run_spans(t, b);
    }
    for (int32_t i = 0; b->replays && i < 2 && zn_trial_ok(t); i++) {
        clear_spans(t);
        add_span(t, b, 4, 1)[0] = 1;
        add_replay(t, b, 4, 2);
        run_spans(t, b);
    }
    zn_trial_end(t);
}

void zn_conform_brief_recurrent(zn_trial *t) {
    const delta_shape s = {1, 2, 128};
    if (!zn_trial_begin(t, ZN_SELF_TEST_RECURRENT)) return;
    t->dim_max[ZN_TRIAL_T] = ZN_TRIAL_BRIEF_ROWS;
    batch b = begin_batch(t, 1);
    if (zn_module_replays(t->options->target.module)) begin_replay(t, &b);
    convolve_and_recur(t, &b, s);
    run_briefly(t, &b);
}

void zn_conform_brief_scan(zn_trial *t) {
    const scan_shape s = {1, 2, 64, 128};
    if (!zn_trial_begin(t, ZN_SELF_TEST_SCAN)) return;
    t->dim_max[ZN_TRIAL_T] = ZN_TRIAL_BRIEF_ROWS;
    batch b = begin_batch(t, 1);
    uint32_t gate = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.heads * s.n_values);
    if (zn_module_replays(t->options->target.module)) begin_replay(t, &b);
    uint32_t vkq = zn_trial_output(t, convolve(t, &b, scan_input(t, s), 4, true));
    zn_trial_output(t, zn_trial_glu(t, ZN_ACT_SILU, gate, scan(t, &b, s, vkq)));
    run_briefly(t, &b);
}
