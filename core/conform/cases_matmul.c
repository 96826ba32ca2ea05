/* cases_matmul.c: the cases of MATMUL alone, as a matvec and as a GEMM, for every weight type,
 * and of the transform that rotated weights need. */
#include "conform/trial.h"
#include "quant/quant.h"

/* The width is odd, so that no tile is full, and large enough for a row's error to be steady. */
static uint32_t odd_width(zn_trial *t) {
    return 2 * zn_random_int(&t->random, 66, 100) + 1;
}

/* The depth is an odd number of blocks, and at least three. */
static uint32_t odd_depth(zn_trial *t, uint32_t type) {
    uint32_t block = zn_type_lookup(type)->block_weights;
    return block * (2 * zn_random_int(&t->random, 1 + 64 / block, 1 + 255 / block) + 1);
}

/* The outlier's own 32 channels are small, because a module may give them all one 8-bit scale. One
 * that shares a scale more widely loses the other channels, and fails. */
static void add_outlier(zn_trial *t, float *values, uint32_t k, float outlier) {
    uint32_t at = zn_random_int(&t->random, 0, k - 1);
    for (uint32_t i = at - at % 32; i < at - at % 32 + 32 && i < k; i++) values[i] *= 0.02F;
    values[at] = outlier;
}

/* Rows cycle through huge, tiny, all zero, and ordinary with one channel far above the rest. */
static void make_extreme(zn_trial *t, uint32_t x, uint32_t first_kind) {
    static const float scales[] = {1e6F, 1e-6F, 1, 0, 1e12F};
    uint32_t k = t->values[x].desc.columns;
    for (size_t row = 0; row < t->dims[ZN_TRIAL_T]; row++) {
        float *values = (float *)t->values[x].memory + row * k;
        float scale = scales[(first_kind + row) % ZN_COUNT(scales)];
        zn_random_fill(&t->random, values, k, scale);
        if (scale == 1) add_outlier(t, values, k, row % 2 ? 3000 : -100);
    }
}

static void odd_shape(zn_trial *t, uint32_t type) {
    if (!zn_trial_begin(t, "matmul/%s/odd", zn_type_name(type))) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, odd_depth(t, type));
    zn_trial_output(t, zn_trial_linear(t, x, type, odd_width(t), false));
    zn_trial_start(t);
    for (uint32_t i = 0; i < ZN_TRIAL_ROW_COUNTS && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = zn_trial_row_counts[i];
        t->label = NULL;
        zn_trial_fill(t, x, 1);
        zn_trial_run(t, 0);
        t->label = "extreme inputs";
        /* Where there are too few rows to hold every kind, the kinds take turns. */
        for (uint32_t kind = 0; kind < (zn_trial_row_counts[i] < 5 ? 5 : 1); kind++) {
            make_extreme(t, x, kind);
            zn_trial_run(t, 0);
        }
    }
    zn_trial_end(t);
}

static void fixed_shape(zn_trial *t, const char *name, uint32_t type, uint32_t n, uint32_t k,
                        bool bias) {
    if (!zn_trial_begin(t, "matmul/%s/%s", zn_type_name(type), name)) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, k);
    zn_trial_output(t, zn_trial_linear(t, x, type, n, bias));
    zn_trial_sweep(t);
}

static void spaced_rows(zn_trial *t) {
    if (!zn_trial_begin(t, "matmul/q8_0/spaced")) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 96);
    uint32_t weight = zn_trial_spaced_weight(t, ZN_Q8_0, 70, 96, 34);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_MATMUL, ZN_OPERANDS(x, weight, ZN_NONE)));
    zn_trial_sweep(t);
}

static void banded_rows(zn_trial *t, uint32_t type, uint32_t band_rows) {
    if (!zn_trial_begin(t, "matmul/%s/banded", zn_type_name(type))) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 256);
    uint32_t weight = zn_trial_banded_weight(t, type, 3 * band_rows, 256, band_rows);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_MATMUL, ZN_OPERANDS(x, weight)));
    zn_trial_sweep(t);
}

/* The weights are so large that a few terms overflow an f16 accumulator. */
static void heavy_weights(zn_trial *t) {
    enum { ROWS = 48, COLUMNS = 256 };
    if (!zn_trial_begin(t, "matmul/f32/heavy")) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, COLUMNS);
    uint32_t weight = zn_trial_weight(t, ZN_F32, ROWS, COLUMNS);
    if (zn_trial_ok(t))
        zn_random_fill(&t->random, t->values[weight].memory, (size_t)ROWS * COLUMNS, 300);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_MATMUL, ZN_OPERANDS(x, weight)));
    zn_trial_sweep(t);
}

static void precise(zn_trial *t, uint32_t type) {
    if (!zn_trial_begin(t, "matmul/%s/precise", zn_type_name(type))) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 352);
    zn_trial_output(t, zn_trial_precise_linear(t, x, type, 67, type == ZN_F32));
    zn_trial_sweep(t);
}

static void large_router(zn_trial *t) {
    if (!zn_trial_begin(t, "chain/normed/precise")) return;
    uint32_t x = zn_trial_norm(t, zn_trial_input(t, ZN_F32, ZN_TRIAL_T, 77), 0);
    zn_trial_output(t, zn_trial_precise_linear(t, x, ZN_F32, 259, true));
    zn_trial_sweep(t);
}

/* Any numbers serve as signs, and show more. */
static void hadamard(zn_trial *t) {
    static const struct {
        const char *name;
        uint32_t columns, block, signs, head_dim, groups;
        bool is_inverse, has_norm;
    } cases[] = {
        {"pairs", 70, 2, 0, 70, 1, false, false},
        {"experts", 480, 32, 160, 480, 1, false, false},
        {"inverse", 384, 128, 384, 384, 1, true, false},
        {"regrouped", 768, 256, 768, 64, 4, false, true},
        {"norm", 3072, 1024, 3072, 3072, 1, false, true},
        {"large", 8192, 4096, 8192, 8192, 1, false, false},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        if (!zn_trial_begin(t, "hadamard/%s", cases[i].name)) continue;
        uint32_t columns = cases[i].columns, x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, columns);
        if (cases[i].has_norm) x = zn_trial_norm(t, x, 0);
        uint32_t signs = cases[i].signs ? zn_trial_vector(t, cases[i].signs, 0, 1) : ZN_NONE;
        zn_trial_output(t,
                        zn_trial_op_of(t, ZN_OP_HADAMARD, ZN_F32, columns, ZN_OPERANDS(x, signs)));
        zn_trial_attr(t, ZN_ATTR_BLOCK, cases[i].block);
        if (cases[i].is_inverse) zn_trial_attr(t, ZN_ATTR_INVERSE, 1);
        if (cases[i].groups > 1) {
            zn_trial_attr(t, ZN_ATTR_HEAD_DIM, cases[i].head_dim);
            zn_trial_attr(t, ZN_ATTR_GROUPS, cases[i].groups);
        }
        zn_trial_sweep(t);
    }
}

void zn_conform_matmul(zn_trial *t) {
    hadamard(t);
    for (size_t i = 0; i < zn_conform_n_types; i++) odd_shape(t, zn_conform_types[i]);
    fixed_shape(t, "tiny", ZN_F32, 13, 7, true);
    fixed_shape(t, "one-block", ZN_Q4_0, 40, 32, true);
    fixed_shape(t, "deep", ZN_Q4_0, 24, 2560, false);
    spaced_rows(t);
    heavy_weights(t);
    banded_rows(t, ZN_Q4_K, 64);
    banded_rows(t, ZN_F16, 23);
    precise(t, ZN_F32);
    large_router(t);
    precise(t, ZN_BF16);
    precise(t, ZN_Q8_0);
    for (size_t i = 0; i < zn_conform_n_types; i++)
        fixed_shape(t, "large", zn_conform_types[i], 256, 4096, i % 2);
    fixed_shape(t, "large-square", ZN_Q4_K, 4096, 4096, false);
    fixed_shape(t, "large-deep", ZN_Q6_K, 528, 12288, false);
    fixed_shape(t, "large-wide", ZN_Q6_K, 20011, 256, false);
}
