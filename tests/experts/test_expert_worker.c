/* The CPU's experts in the file's layout and interleaved, for every type and instruction set,
 * against the reference decoder and sums in double precision. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "conform/random.h"
#include "modules/host.h"
#include "quant/quant.h"
#include "type_sizes.h"
#include "zinc_cpu.h"
#include "zinc_error.h"

/* The input takes a stretch and a half. The choices fill two batches, and an expert's two groups.
 */
enum { EXPERTS = 2, INPUTS = 768, HIDDEN = 256, RESULTS = 64, ROWS = 3, MOST_CHOICES = 260 };

typedef struct {
    zn_value_desc desc;
    float decoded[EXPERTS * HIDDEN * INPUTS], bias[EXPERTS * HIDDEN], scales[EXPERTS];
} matrix;

static matrix gate, up, down;
static float x[ROWS][INPUTS], y[MOST_CHOICES][RESULTS];
static double expected[EXPERTS][ROWS][RESULTS];

static zn_expert_matrix fill(matrix *m, zn_random *random, uint32_t type, size_t rows,
                             size_t columns) {
    const zn_type_size *size = zn_type_size_of(type);
    size_t row_bytes = columns / size->block_weights * size->block_bytes;
    void *data = malloc(EXPERTS * rows * row_bytes);
    zn_random_weights(random, type, data, EXPERTS * rows * columns, 1 / sqrtf((float)columns));
    assert_true(zn_dequantize(type, data, m->decoded, EXPERTS * rows * columns));
    zn_random_fill(random, m->bias, EXPERTS * rows, 0.1F);
    m->scales[0] = 0.7F, m->scales[1] = 1.2F;
    m->desc = (zn_value_desc){.type = type,
                              .rows = EXPERTS * rows,
                              .columns = columns,
                              .data = data,
                              .row_bytes = row_bytes};
    return (zn_expert_matrix){&m->desc, m->bias, m->scales};
}

static double product(const matrix *m, size_t expert, size_t row, const float *input) {
    size_t at = expert * m->desc.rows / EXPERTS + row;
    double sum = 0;
    for (size_t k = 0; k < m->desc.columns; k++)
        sum += (double)m->decoded[at * m->desc.columns + k] * input[k];
    return m->scales[expert] * sum + m->bias[at];
}

static void expect(size_t expert, size_t row) {
    float hidden[HIDDEN];
    for (size_t i = 0; i < HIDDEN; i++) {
        double g = product(&gate, expert, i, x[row]);
        hidden[i] = (float)(g / (1 + exp(-g)) * product(&up, expert, i, x[row]));
    }
    for (size_t i = 0; i < RESULTS; i++)
        expected[expert][row][i] = product(&down, expert, i, hidden);
}

static zn_value_desc interleaved(zn_cpu_expert_worker *worker, zn_value_desc desc) {
    uint8_t *copy = malloc(desc.rows * desc.row_bytes);
    zn_cpu_interleave_expert(worker, &desc, desc.data, desc.rows, copy);
    desc.data = copy;
    return desc;
}

static void compute(zn_cpu_expert_worker *worker, zn_expert_job job) {
    zn_expert_matrix *matrices[] = {&job.gate, &job.up, &job.down};
    zn_value_desc copies[ZN_COUNT(matrices)] = {0};
    for (size_t i = 0; job.is_interleaved && i < ZN_COUNT(matrices); i++) {
        copies[i] = interleaved(worker, *matrices[i]->weights);
        matrices[i]->weights = &copies[i];
    }
    zn_cpu_compute_experts(worker, &job);
    for (size_t i = 0; i < ZN_COUNT(copies); i++) free((void *)copies[i].data);
}

/* Returns the worst relative error of a row, or 0 if the processor lacks that instruction set. */
static double worst_error(const char *isa, zn_expert_job job, uint32_t n_choices) {
    const zn_module *cpu = zn_cpu_module(&zn_host_table);
    const zn_option options[] = {{"isa", isa}, {"threads", "2"}};
    zn_device *device;
    zn_cpu_expert_worker *worker;
    if (cpu->device_open(0, options, ZN_COUNT(options), &device, NULL) != ZN_OK) return 0;
    assert_int_equal(zn_cpu_expert_worker_create(device, INPUTS, &worker, NULL), ZN_OK);
    zn_expert_choice choices[MOST_CHOICES];
    for (uint32_t i = 0; i < n_choices; i++)
        choices[i] = (zn_expert_choice){i > n_choices / 3, i % ROWS, n_choices - 1 - i};
    job.choices = choices;
    job.n_choices = n_choices;
    memset(y, 0xff, sizeof y);
    compute(worker, job);
    zn_cpu_expert_worker_destroy(worker);
    cpu->device_close(device);
    double worst = 0;
    for (const zn_expert_choice *c = choices; c < choices + n_choices; c++) {
        double error = 0, size = 0;
        for (size_t i = 0; i < RESULTS; i++) {
            error += pow(y[c->place][i] - expected[c->expert][c->row][i], 2);
            size += pow(expected[c->expert][c->row][i], 2);
        }
        worst = fmax(worst, isnan(error) ? INFINITY : sqrt(error / size));
    }
    return worst;
}

static void test_every_type(void **state) {
    (void)state;
    static const uint32_t types[] = {
        ZN_F32,     ZN_F16,   ZN_BF16,    ZN_Q4_0,   ZN_Q4_1,  ZN_Q5_0,    ZN_Q5_1,   ZN_Q8_0,
        ZN_Q2_K,    ZN_Q3_K,  ZN_Q4_K,    ZN_Q5_K,   ZN_Q6_K,  ZN_IQ4_NL,  ZN_IQ4_XS, ZN_MXFP4,
        ZN_IQ1_S,   ZN_IQ1_M, ZN_IQ2_XXS, ZN_IQ2_XS, ZN_IQ2_S, ZN_IQ3_XXS, ZN_IQ3_S,  ZN_NVFP4,
        ZN_F8_E4M3, ZN_Q1_0,  ZN_Q2_0,    ZN_PQ2_0,  ZN_TQ1_0, ZN_TQ2_0,   ZN_PTQ1_0};
    static const char *const isas[] = {"auto", "scalar", "avx2", "avx512", "neon"};
    const zn_node glu = {.size = ZN_NODE_SIZE, .op = ZN_OP_GLU};
    for (size_t t = 0; t < ZN_COUNT(types); t++) {
        zn_random random = zn_random_from(types[t], "worker");
        zn_expert_job job = {.size = ZN_EXPERT_JOB_SIZE,
                             .n_experts = EXPERTS,
                             .gate = fill(&gate, &random, types[t], HIDDEN, INPUTS),
                             .up = fill(&up, &random, types[t], HIDDEN, INPUTS),
                             .down = fill(&down, &random, types[t], RESULTS, HIDDEN),
                             .activation = &glu,
                             .x = x[0],
                             .y = y[0]};
        for (size_t row = 0; row < ROWS; row++) zn_random_fill(&random, x[row], INPUTS, 1);
        for (size_t i = 0; i < EXPERTS * ROWS; i++) expect(i / ROWS, i % ROWS);
        /* ops.md's tolerance for three matmuls in a chain. */
        double limit = sqrt(3) * (zn_type_size_of(types[t])->block_weights > 1 ? 2e-2 : 2e-3);
        for (size_t i = 0; i < 2 * ZN_COUNT(isas); i++) {
            const char *isa = isas[i / 2];
            job.is_interleaved = i % 2;
            double error =
                fmax(worst_error(isa, job, 1), worst_error(isa, job, i < 2 ? MOST_CHOICES : 7));
            if (error > limit)
                fail_msg("type %u on %s, interleaved %zu: error %g", types[t], isa, i % 2, error);
        }
        free((void *)gate.desc.data);
        free((void *)up.desc.data);
        free((void *)down.desc.data);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_type)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
