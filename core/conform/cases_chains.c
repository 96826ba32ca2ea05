/* cases_chains.c: the cases of kernel fusion: the runs of nodes around MATMUL that modules fuse,
 * and the same runs where fusing would be wrong because something else needs a value from the
 * middle. */
#include "conform/trial.h"
#include "quant/quant.h"

typedef enum exposure {
    HIDDEN,
    AS_OUTPUT, /* intermediate values are outputs of the segment */
    AS_INPUT,  /* later nodes read them */
} exposure;

static const char *const exposure_names[] = {"", "/output", "/reread"};

/* Call this once the chain is built, so that nothing comes between its nodes. */
static void expose(zn_trial *t, exposure how, uint32_t value) {
    if (how == AS_INPUT) value = zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(value, value));
    if (how != HIDDEN) zn_trial_output(t, value);
}

/* Runs every row count. The odd rows of x are huge, as a residual's can be. */
static void sweep_residual(zn_trial *t, uint32_t x) {
    size_t columns = t->values[x].desc.columns;
    zn_trial_start(t);
    for (size_t i = 0; i < ZN_TRIAL_ROW_COUNTS && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = zn_trial_row_counts[i];
        for (size_t row = 0; row < zn_trial_row_counts[i]; row++)
            zn_random_fill(&t->random, (float *)t->values[x].memory + row * columns, columns,
                           row % 2 ? 1e6F : 0.05F);
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

static void projections(zn_trial *t) {
    static const struct {
        uint32_t k, n_matrices, types[4], widths[4];
        bool bias;
        exposure how;
    } cases[] = {
        {512, 1, {ZN_Q6_K}, {301}, false, HIDDEN},
        {100, 2, {ZN_F16, ZN_BF16}, {72, 41}, true, HIDDEN},
        {768, 3, {ZN_Q4_K, ZN_Q4_K, ZN_Q6_K}, {256, 64, 64}, false, HIDDEN},
        {224, 3, {ZN_Q5_0, ZN_F32, ZN_Q8_0}, {90, 45, 77}, true, HIDDEN},
        {256, 4, {ZN_Q6_K, ZN_Q4_K, ZN_Q4_K, ZN_Q8_0}, {130, 64, 48, 61}, true, HIDDEN},
        {768, 2, {ZN_Q5_K, ZN_Q4_0}, {64, 50}, false, AS_OUTPUT},
        {96, 2, {ZN_Q8_0, ZN_Q8_0}, {64, 50}, true, AS_INPUT},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        if (!zn_trial_begin(t, "chain/norm-%u-matmul/%s%s", cases[i].n_matrices,
                            zn_type_name(cases[i].types[0]), exposure_names[cases[i].how]))
            continue;
        uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, cases[i].k);
        uint32_t h = zn_trial_norm(t, x, 0);
        for (uint32_t m = 0; m < cases[i].n_matrices; m++)
            zn_trial_output(
                t, zn_trial_linear(t, h, cases[i].types[m], cases[i].widths[m], cases[i].bias));
        expose(t, cases[i].how, h);
        sweep_residual(t, x);
    }
}

static void gated(zn_trial *t) {
    static const struct {
        uint32_t k, n, gate_type, up_type;
        bool bias, up_first;
        exposure how;
    } cases[] = {
        {1024, 384, ZN_Q4_K, ZN_Q4_K, false, false, HIDDEN},
        {768, 403, ZN_Q5_K, ZN_Q6_K, false, false, HIDDEN},
        {160, 333, ZN_Q8_0, ZN_Q8_0, true, true, HIDDEN},
        {75, 150, ZN_F16, ZN_F16, false, false, HIDDEN},
        {96, 210, ZN_BF16, ZN_Q4_0, true, false, HIDDEN},
        {96, 448, ZN_Q4_0, ZN_Q4_0, false, false, AS_OUTPUT},
        {64, 100, ZN_F32, ZN_F32, false, false, AS_INPUT},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        if (!zn_trial_begin(t, "chain/glu/%s-%s%s", zn_type_name(cases[i].gate_type),
                            zn_type_name(cases[i].up_type), exposure_names[cases[i].how]))
            continue;
        uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, cases[i].k);
        uint32_t h = zn_trial_norm(t, x, 0), n = cases[i].n, up = ZN_NONE;
        if (cases[i].up_first) up = zn_trial_linear(t, h, cases[i].up_type, n, cases[i].bias);
        uint32_t gate = zn_trial_linear(t, h, cases[i].gate_type, n, cases[i].bias);
        if (!cases[i].up_first) up = zn_trial_linear(t, h, cases[i].up_type, n, cases[i].bias);
        zn_trial_output(t, zn_trial_op(t, ZN_OP_GLU, ZN_OPERANDS(gate, up)));
        expose(t, cases[i].how, cases[i].how == AS_OUTPUT ? gate : up);
        sweep_residual(t, x);
    }
}

static uint32_t scaled_linear(zn_trial *t, uint32_t x, uint32_t type, uint32_t n, bool bias,
                              float scale) {
    uint32_t weight = zn_trial_weight(t, type, n, t->values[x].desc.columns);
    uint32_t biases = bias ? zn_trial_vector(t, n, 0, 0.5F) : ZN_NONE;
    return zn_trial_op(t, ZN_OP_MATMUL,
                       ZN_OPERANDS(x, weight, biases, zn_trial_vector(t, 1, scale, 0)));
}

/* Matrices that may share a launch have scales that differ, or none. The first case also mixes
 * codebooks of different kinds. */
static void scales(zn_trial *t) {
    if (zn_trial_begin(t, "chain/scaled/projections")) {
        uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 256), h = zn_trial_norm(t, x, 0);
        zn_trial_output(t, scaled_linear(t, h, ZN_NVFP4, 90, true, 0.25F));
        zn_trial_output(t, zn_trial_linear(t, h, ZN_IQ3_S, 45, false));
        zn_trial_output(t, scaled_linear(t, h, ZN_IQ1_M, 77, false, -3));
        sweep_residual(t, x);
    }
    if (zn_trial_begin(t, "chain/scaled/feed-forward")) {
        uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 64);
        uint32_t gate = scaled_linear(t, x, ZN_F16, 100, true, 2);
        uint32_t h =
            zn_trial_glu(t, ZN_ACT_SILU, gate, scaled_linear(t, x, ZN_F16, 100, true, 0.5F));
        h = scaled_linear(t, h, ZN_F8_E4M3, 64, false, 3);
        zn_trial_output(t, zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(x, h)));
        zn_trial_sweep(t);
    }
    if (zn_trial_begin(t, "chain/scaled/precise")) {
        uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 96);
        zn_trial_output(t, scaled_linear(t, x, ZN_F32, 67, true, 0.3F));
        zn_trial_attr(t, ZN_ATTR_PRECISE, 1);
        zn_trial_sweep(t);
    }
}

/* A router and a shared expert's gate have one input. Only the first has a bias and a scale. */
static void two_precise(zn_trial *t, uint32_t k, uint32_t n) {
    if (!zn_trial_begin(t, "chain/two-precise/%u%s", k, n > 100 ? "-large" : "")) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, k), h = zn_trial_norm(t, x, 0);
    zn_trial_output(t, scaled_linear(t, h, ZN_F32, n, true, 0.3F));
    zn_trial_attr(t, ZN_ATTR_PRECISE, 1);
    uint32_t gate = zn_trial_precise_linear(t, h, ZN_F32, 1, false);
    /* The error of a lone product has no bound relative to it, so it gates a row. */
    zn_trial_output(t, zn_trial_glu(t, ZN_ACT_SIGMOID, gate, x));
    sweep_residual(t, x);
}

static void residuals(zn_trial *t) {
    static const struct {
        uint32_t k, n, type;
        bool bias, matmul_first;
        exposure how;
    } cases[] = {
        {1280, 256, ZN_Q4_K, false, false, HIDDEN}, {352, 99, ZN_Q5_0, true, true, HIDDEN},
        {130, 67, ZN_F16, true, false, HIDDEN},     {256, 80, ZN_Q6_K, false, false, AS_OUTPUT},
        {64, 64, ZN_Q8_0, false, true, AS_INPUT},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        if (!zn_trial_begin(t, "chain/matmul-add/%s%s", zn_type_name(cases[i].type),
                            exposure_names[cases[i].how]))
            continue;
        uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, cases[i].k);
        uint32_t residual = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, cases[i].n);
        uint32_t matmul = zn_trial_linear(t, x, cases[i].type, cases[i].n, cases[i].bias);
        zn_trial_output(t, cases[i].matmul_first
                               ? zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(matmul, residual))
                               : zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(residual, matmul)));
        expose(t, cases[i].how, matmul);
        zn_trial_sweep(t);
    }
}

/* This is the output gate of attention, or with a norm of each head that of the delta rule. */
static void gated_inputs(zn_trial *t) {
    static const struct {
        uint32_t k, head_dim, activation, type;
        exposure how;
    } cases[] = {
        {2304, 128, ZN_ACT_SILU, ZN_Q4_K, HIDDEN}, {96, 32, ZN_ACT_SIGMOID, ZN_Q8_0, HIDDEN},
        {160, 16, ZN_ACT_GELU, ZN_F16, HIDDEN},    {75, 0, ZN_ACT_SIGMOID, ZN_F16, HIDDEN},
        {96, 48, ZN_ACT_SILU, ZN_F16, HIDDEN},     {128, 64, ZN_ACT_SILU, ZN_F16, AS_INPUT},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        if (!zn_trial_begin(t, "chain/gated-input/d%u%s", cases[i].head_dim,
                            exposure_names[cases[i].how]))
            continue;
        uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, cases[i].k);
        uint32_t gates = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, cases[i].k);
        if (cases[i].head_dim) x = zn_trial_norm(t, x, cases[i].head_dim);
        uint32_t h = zn_trial_glu(t, cases[i].activation, gates, x);
        zn_trial_output(t, zn_trial_linear(t, h, cases[i].type, 100, false));
        expose(t, cases[i].how, x);
        zn_trial_sweep(t);
    }
}

/* These additions look like a residual's but are not: they add the matrix's own input, two matmuls,
 * and one matmul to itself. */
static void odd_additions(zn_trial *t) {
    if (!zn_trial_begin(t, "chain/odd-sums")) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 96);
    uint32_t a = zn_trial_linear(t, x, ZN_F16, 96, false);
    x = zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(x, a));
    a = zn_trial_linear(t, x, ZN_F16, 96, false);
    uint32_t b = zn_trial_linear(t, x, ZN_F32, 96, false);
    x = zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(a, b));
    a = zn_trial_linear(t, x, ZN_F16, 96, false);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(a, a)));
    zn_trial_sweep(t);
}

/* This is Gemma's feed-forward block. The down matrix takes in and gives out far more than f16
 * holds. */
static void sandwich(zn_trial *t, uint32_t type) {
    if (!zn_trial_begin(t, "chain/sandwich/%s", zn_type_name(type))) return;
    enum { WIDTH = 256, HIDDEN_WIDTH = 512 };
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, WIDTH);
    uint32_t h = zn_trial_op(t, ZN_OP_NORM, ZN_OPERANDS(x, zn_trial_vector(t, WIDTH, 1000, 200)));
    uint32_t gate = zn_trial_linear(t, h, type, HIDDEN_WIDTH, false);
    h = zn_trial_glu(t, ZN_ACT_GELU, gate, zn_trial_linear(t, h, type, HIDDEN_WIDTH, false));
    h = zn_trial_norm(t, zn_trial_linear(t, h, type, WIDTH, false), 0);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(x, h)));
    zn_trial_attr(t, ZN_ATTR_SCALE, 0.875);
    sweep_residual(t, x);
}

/* This addition is scaled, so a module must not fuse it into a matmul's epilogue as it does a plain
 * one. */
static void scaled_residual(zn_trial *t) {
    if (!zn_trial_begin(t, "chain/scaled-sum")) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 96);
    uint32_t matmul = zn_trial_linear(t, x, ZN_F16, 96, false);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(x, matmul)));
    zn_trial_attr(t, ZN_ATTR_SCALE, 0.5);
    zn_trial_sweep(t);
}

/* With tied embeddings, one table is both gathered from and, for some of the rows, used as the LM
 * head. */
static void tied_table(zn_trial *t, uint32_t type) {
    if (!zn_trial_begin(t, "chain/tied/%s", zn_type_name(type))) return;
    enum { VOCABULARY = 301 };
    uint32_t table = zn_trial_weight(t, type, VOCABULARY, 256);
    uint32_t ids = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, 1);
    uint32_t rows = zn_trial_input(t, ZN_I32, ZN_TRIAL_O, 1);
    uint32_t x = zn_trial_output(t, zn_trial_op(t, ZN_OP_EMBED, ZN_OPERANDS(table, ids)));
    x = zn_trial_norm(t, zn_trial_op(t, ZN_OP_GATHER_ROWS, ZN_OPERANDS(x, rows)), 0);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_MATMUL, ZN_OPERANDS(x, table)));
    zn_trial_start(t);
    static const uint32_t counts[][2] = {{1, 1}, {130, 130}, {130, 1}, {130, 0}};
    for (size_t i = 0; i < ZN_COUNT(counts) && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = counts[i][0];
        t->dims[ZN_TRIAL_O] = counts[i][1];
        zn_trial_fill_indices(t, ids, VOCABULARY);
        zn_trial_fill_indices(t, rows, counts[i][0]);
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

void zn_conform_chains(zn_trial *t) {
    projections(t);
    gated(t);
    residuals(t);
    gated_inputs(t);
    scales(t);
    two_precise(t, 100, 66);
    two_precise(t, 2304, 8);
    two_precise(t, 2048, 256);
    odd_additions(t);
    scaled_residual(t);
    sandwich(t, ZN_F16);
    sandwich(t, ZN_Q4_K);
    for (size_t i = 0; i < zn_conform_n_types; i++) tied_table(t, zn_conform_types[i]);
}
