/* cases_rowwise.c: the cases of the ops that work a row at a time, such as RMSNorm, RoPE and
 * SwiGLU, each alone. */
#include "conform/trial.h"
#include "quant/quant.h"

static void embed(zn_trial *t, uint32_t type, bool scaled) {
    if (!zn_trial_begin(t, "embed%s/%s", scaled ? "-scaled" : "", zn_type_name(type))) return;
    uint32_t block = zn_type_lookup(type)->block_weights;
    uint32_t width = block == 1 ? 131 : 3 * block;
    uint32_t vocabulary = 2 * zn_random_int(&t->random, 50, 200) + 1;
    uint32_t table = zn_trial_weight(t, type, vocabulary, width);
    uint32_t ids = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, 1);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_EMBED, ZN_OPERANDS(table, ids)));
    if (scaled) zn_trial_attr(t, ZN_ATTR_SCALE, 73.25);
    zn_trial_start(t);
    static const uint32_t counts[] = {70, 0, 1};
    for (size_t i = 0; i < ZN_COUNT(counts) && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = counts[i];
        zn_trial_fill_indices(t, ids, vocabulary);
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

static void gather_rows(zn_trial *t) {
    if (!zn_trial_begin(t, "gather_rows")) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 333);
    uint32_t rows = zn_trial_input(t, ZN_I32, ZN_TRIAL_O, 1);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_GATHER_ROWS, ZN_OPERANDS(x, rows)));
    zn_trial_start(t);
    static const uint32_t counts[][2] = {{1, 1}, {300, 300}, {300, 1}, {70, 0}, {9, 5}, {0, 0}};
    for (size_t i = 0; i < ZN_COUNT(counts) && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = counts[i][0];
        t->dims[ZN_TRIAL_O] = counts[i][1];
        zn_trial_fill(t, x, 1);
        zn_trial_fill_indices(t, rows, counts[i][0]);
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

static void place_rows(zn_trial *t) {
    if (!zn_trial_begin(t, "place_rows")) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 333);
    uint32_t rows = zn_trial_input(t, ZN_F32, ZN_TRIAL_O, 333);
    uint32_t sources = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, 1);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_PLACE_ROWS, ZN_OPERANDS(x, rows, sources)));
    zn_trial_start(t);
    static const uint32_t counts[][2] = {{1, 1}, {300, 3}, {70, 0}, {9, 5}, {0, 0}};
    for (size_t i = 0; i < ZN_COUNT(counts) && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = counts[i][0];
        t->dims[ZN_TRIAL_O] = counts[i][1];
        zn_trial_fill(t, x, 1);
        zn_trial_fill(t, rows, 1);
        zn_trial_fill_indices(t, sources, counts[i][1] + 1);
        int32_t *source = t->values[sources].memory;
        for (uint32_t row = 0; row < counts[i][0]; row++) source[row]--;
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

/* E serves as Q. */
static void feed_from_either(zn_trial *t) {
    if (!zn_trial_begin(t, "feed/other")) return;
    uint32_t tokens = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, 1);
    uint32_t sampled = zn_trial_input(t, ZN_I32, ZN_TRIAL_O, 1);
    uint32_t other = zn_trial_input(t, ZN_I32, ZN_TRIAL_E, 1);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_FEED, ZN_OPERANDS(tokens, sampled, other)));
    zn_trial_start(t);
    for (uint32_t i = 0; i < 3 && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = t->dims[ZN_TRIAL_O] = 3;
        t->dims[ZN_TRIAL_E] = i % 2 * 3;
        zn_trial_fill_indices(t, sampled, 150000);
        zn_trial_fill_indices(t, other, 1000);
        memcpy(t->values[tokens].memory, (const int32_t[]){-3, 7, -2}, 3 * sizeof(int32_t));
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

static void feed(zn_trial *t) {
    if (!zn_trial_begin(t, "feed")) return;
    uint32_t tokens = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, 1);
    uint32_t sampled = zn_trial_input(t, ZN_I32, ZN_TRIAL_O, 1);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_FEED, ZN_OPERANDS(tokens, sampled)));
    zn_trial_start(t);
    static const uint32_t counts[][2] = {{1, 1}, {300, 33}, {9, 0}, {0, 4}, {5, 7}};
    for (size_t i = 0; i < ZN_COUNT(counts) && zn_trial_ok(t); i++) {
        uint32_t rows = t->dims[ZN_TRIAL_T] = counts[i][0];
        uint32_t n_sampled = t->dims[ZN_TRIAL_O] = counts[i][1];
        zn_trial_fill_indices(t, tokens, 150000);
        zn_trial_fill_indices(t, sampled, 150000);
        int32_t *token = t->values[tokens].memory, *earlier = t->values[sampled].memory;
        for (uint32_t o = 2; o < n_sampled; o += 3) earlier[o] = -1;
        for (uint32_t row = 0; row < rows && n_sampled; row += 2)
            token[row] = -1 - (int32_t)zn_random_int(&t->random, 0, n_sampled - 1);
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

/* Runs every row count, with the rows of x cycling through sizes far apart. */
static void sweep_magnitudes(zn_trial *t, uint32_t x, const float deviations[3]) {
    uint32_t columns = t->values[x].desc.columns;
    zn_trial_start(t);
    for (size_t i = 0; i < ZN_TRIAL_ROW_COUNTS && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = zn_trial_row_counts[i];
        zn_trial_fill_segment(t, 0);
        for (size_t row = 0; row < zn_trial_row_counts[i]; row++)
            zn_random_fill(&t->random, (float *)t->values[x].memory + row * columns, columns,
                           deviations[(row + i) % 3]);
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

/* A key of 0 is no attribute. */
static void binary(zn_trial *t, const char *name, uint32_t op, uint32_t key, double value) {
    if (!zn_trial_begin(t, "%s", name)) return;
    uint32_t width = 2 * zn_random_int(&t->random, 50, 400) + 1;
    uint32_t a = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, width);
    uint32_t b = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, width);
    zn_trial_output(t, zn_trial_op(t, op, ZN_OPERANDS(a, b)));
    if (key) zn_trial_attr(t, key, value);
    /* At 100, e^-x leaves the range of f32 in both directions, and x cubed that of f16. */
    sweep_magnitudes(t, a, (const float[]){2, 100, 1e-3F});
}

/* Here it is the second operand that goes beyond the limits. */
static void clamped_up(zn_trial *t) {
    if (!zn_trial_begin(t, "glu-clamped/up")) return;
    uint32_t gate = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 211);
    uint32_t up = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 211);
    zn_trial_output(t, zn_trial_glu(t, ZN_ACT_CLAMPED, gate, up));
    sweep_magnitudes(t, up, (const float[]){2, 10, 1e6F});
}

static void gate(zn_trial *t, const char *name, uint32_t activation, uint32_t head_dim) {
    if (!zn_trial_begin(t, "glu-%s", name)) return;
    uint32_t n_gates = head_dim > 1 ? 7 : 211;
    uint32_t gates = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, n_gates);
    uint32_t up = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, n_gates * head_dim);
    zn_trial_output(t, zn_trial_glu(t, activation, gates, up));
    sweep_magnitudes(t, gates, (const float[]){2, head_dim > 1 ? 10 : 100, 1e-3F});
}

/* A gate for each head must not be taken for one that matmuls or a norm can end in. */
static void gate_heads_in_a_chain(zn_trial *t) {
    if (!zn_trial_begin(t, "glu-heads/chain")) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 96);
    uint32_t gates = zn_trial_linear(t, x, ZN_F32, 4, false);
    uint32_t h = zn_trial_glu(t, ZN_ACT_SIGMOID, gates, zn_trial_linear(t, x, ZN_F32, 128, false));
    zn_trial_output(t, h);
    gates = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 3);
    zn_trial_output(t, zn_trial_glu(t, ZN_ACT_SIGMOID, gates, zn_trial_norm(t, x, 32)));
    zn_trial_sweep(t);
}

static void log_scale(zn_trial *t, bool stepped) {
    if (!zn_trial_begin(t, "log_scale/%s", stepped ? "stepped" : "smooth")) return;
    enum { LENGTH = 24 };
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 531);
    uint32_t positions = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, 1);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_LOG_SCALE, ZN_OPERANDS(x, positions)));
    zn_trial_attr(t, ZN_ATTR_SCALE, 0.25);
    zn_trial_attr(t, ZN_ATTR_DISTANCE, LENGTH);
    if (stepped) zn_trial_attr(t, ZN_ATTR_STEPPED, 1);
    zn_trial_start(t);
    for (size_t r = 0; r < ZN_TRIAL_ROW_COUNTS && zn_trial_ok(t); r++) {
        t->dims[ZN_TRIAL_T] = zn_trial_row_counts[r];
        zn_trial_fill(t, x, 1);
        zn_trial_fill_indices(t, positions, r % 3 ? 3 * LENGTH : 1U << 24);
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

static void softcap(zn_trial *t) {
    if (!zn_trial_begin(t, "softcap")) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 1031);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_SOFTCAP, ZN_OPERANDS(x)));
    zn_trial_attr(t, ZN_ATTR_LIMIT, 30);
    sweep_magnitudes(t, x, (const float[]){20, 1e6F, 3});
}

static void slices(zn_trial *t) {
    if (!zn_trial_begin(t, "slice")) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 333);
    static const uint32_t ranges[][2] = {{0, 64}, {77, 256}, {5, 1}};
    for (size_t i = 0; i < ZN_COUNT(ranges); i++) {
        uint32_t y = zn_trial_activation(t, ZN_F32, ZN_TRIAL_T, ranges[i][1]);
        zn_trial_node_into(t, ZN_OP_SLICE, &x, 1, &y, 1);
        if (ranges[i][0]) zn_trial_attr(t, ZN_ATTR_FIRST_COLUMN, ranges[i][0]);
        zn_trial_output(t, y);
    }
    zn_trial_sweep(t);
}

static void norms(zn_trial *t) {
    static const struct {
        const char *name;
        uint32_t width, head_dim;
        bool weighted;
        double epsilon; /* 0 for the default */
    } cases[] = {
        {"odd", 577, 0, true, 1e-5},
        {"bare", 1024, 0, false, 0},
        {"heads", 3 * 80, 80, true, 0},
        {"large", 12288, 0, true, 0},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        if (!zn_trial_begin(t, "norm/%s", cases[i].name)) continue;
        uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, cases[i].width);
        zn_trial_output(t, cases[i].weighted ? zn_trial_norm(t, x, cases[i].head_dim)
                                             : zn_trial_op(t, ZN_OP_NORM, ZN_OPERANDS(x)));
        if (cases[i].epsilon) zn_trial_attr(t, ZN_ATTR_EPSILON, cases[i].epsilon);
        /* At 1e-3, epsilon is as large as the mean square. */
        sweep_magnitudes(t, x, (const float[]){1, 1e6F, 1e-3F});
    }
}

/* A NORM whose runs have weights of their own is gated, or rotated, as ones that GPUs fuse are. */
static void norm_per_column(zn_trial *t, uint32_t runs, uint32_t width, uint32_t reader) {
    if (!zn_trial_begin(t, "norm/per-column/%ux%u", runs, width)) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, runs * width);
    uint32_t weight = zn_trial_vector(t, runs * width, 1, 0.25F);
    uint32_t y = zn_trial_op(t, ZN_OP_NORM, ZN_OPERANDS(x, weight));
    zn_trial_attr(t, ZN_ATTR_HEAD_DIM, width);
    zn_trial_attr(t, ZN_ATTR_PER_COLUMN, 1);
    uint32_t other = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, reader == ZN_OP_GLU ? runs * width : 8);
    y = reader == ZN_OP_GLU ? zn_trial_glu(t, ZN_ACT_SITU, other, y)
                            : zn_trial_op(t, ZN_OP_ROTATE, ZN_OPERANDS(y, other));
    if (reader == ZN_OP_ROTATE) zn_trial_attr(t, ZN_ATTR_HEAD_DIM, width);
    zn_trial_output(t, y);
    sweep_magnitudes(t, x, (const float[]){1, 1e6F, 1e-3F});
}

static void ropes(zn_trial *t) {
    static const struct {
        const char *name;
        uint32_t heads, head_dim, rotated, pairing;
        double scale;
    } cases[] = {
        {"halves", 3, 128, 128, ZN_PAIR_HALVES, 1},
        {"adjacent", 5, 64, 64, ZN_PAIR_ADJACENT, 1},
        {"halves-partial", 1, 256, 52, ZN_PAIR_HALVES, 1.25},
        {"adjacent-partial", 7, 80, 22, ZN_PAIR_ADJACENT, 1.25},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        if (!zn_trial_begin(t, "rope/%s", cases[i].name)) continue;
        uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, cases[i].heads * cases[i].head_dim);
        uint32_t positions = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, 1);
        uint32_t omega = zn_trial_frequencies(t, cases[i].rotated / 2);
        zn_trial_output(t, zn_trial_op(t, ZN_OP_ROPE, ZN_OPERANDS(x, positions, omega)));
        if (cases[i].heads > 1) zn_trial_attr(t, ZN_ATTR_HEAD_DIM, cases[i].head_dim);
        if (cases[i].pairing != ZN_PAIR_HALVES) zn_trial_attr(t, ZN_ATTR_PAIRING, cases[i].pairing);
        if (cases[i].scale != 1) zn_trial_attr(t, ZN_ATTR_SCALE, cases[i].scale);
        zn_trial_start(t);
        for (size_t r = 0; r < ZN_TRIAL_ROW_COUNTS && zn_trial_ok(t); r++) {
            t->dims[ZN_TRIAL_T] = zn_trial_row_counts[r];
            zn_trial_fill(t, x, 1);
            zn_trial_fill_indices(t, positions, r % 2 ? 1U << 20 : 4096);
            zn_trial_run(t, 0);
        }
        zn_trial_end(t);
    }
}

void zn_conform_rowwise(zn_trial *t) {
    static const uint32_t usual[] = {ZN_F32,  ZN_F16,  ZN_BF16, ZN_Q4_0, ZN_Q5_0,
                                     ZN_Q8_0, ZN_Q4_K, ZN_Q5_K, ZN_Q6_K};
    for (size_t i = 0; i < ZN_COUNT(usual); i++) embed(t, usual[i], false);
    for (size_t i = 0; i < zn_conform_n_types; i++) embed(t, zn_conform_types[i], true);
    gather_rows(t);
    place_rows(t);
    feed(t);
    feed_from_either(t);
    binary(t, "add", ZN_OP_ADD, 0, 0);
    binary(t, "add-scaled", ZN_OP_ADD, ZN_ATTR_SCALE, 0.75);
    binary(t, "glu", ZN_OP_GLU, 0, 0);
    binary(t, "glu-gelu", ZN_OP_GLU, ZN_ATTR_ACTIVATION, ZN_ACT_GELU);
    binary(t, "glu-sigmoid", ZN_OP_GLU, ZN_ATTR_ACTIVATION, ZN_ACT_SIGMOID);
    binary(t, "glu-clamped/gate", ZN_OP_GLU, ZN_ATTR_ACTIVATION, ZN_ACT_CLAMPED);
    clamped_up(t);
    gate(t, "identity", ZN_ACT_IDENTITY, 1);
    gate(t, "relu", ZN_ACT_RELU, 1);
    gate(t, "tanh", ZN_ACT_TANH, 1);
    gate(t, "situ", ZN_ACT_SITU, 1);
    gate(t, "heads/alone", ZN_ACT_SIGMOID, 83);
    gate_heads_in_a_chain(t);
    log_scale(t, false);
    log_scale(t, true);
    softcap(t);
    slices(t);
    norms(t);
    norm_per_column(t, 5, 42, ZN_OP_ROTATE);
    norm_per_column(t, 3, 640, ZN_OP_GLU);
    ropes(t);
}
