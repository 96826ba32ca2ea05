/* The suite must catch faults: each is planted in a module that wraps the CPU's. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "ops/host.h"
#include "zinc_error.h"

typedef enum fault {
    NO_FAULT,
    SLIGHTLY_LARGE,   /* every output is 3% too large */
    LAST_COLUMN_LOST, /* in runs of 17 rows only */
    WRITES_PAST_END,
    WRONG_ATTRIBUTE, /* every node's first attribute is off */
    PAGES_NOT_COPIED,
    PAGES_NOT_LOADED,
    LOOKS_AHEAD, /* attention sees one unwritten position */
    IGNORES_TOP_P,
    IGNORES_EDITS,
    IGNORES_MASKS,
    FORGETS_CARRIED,
    DECLINES,
    LOSES_DEVICE,
} fault;

static fault planted;
static const zn_module *cpu;
static const zn_program_desc *current;

static zn_status claim(zn_device *device, const zn_graph *graph, zn_verdict *verdicts,
                       zn_error *err) {
    zn_status status = cpu->graph_claim(device, graph, verdicts, err);
    if (planted == DECLINES) verdicts[0] = (zn_verdict){0, "not today"};
    return status;
}

static zn_status create(zn_device *device, const zn_program_desc *desc, zn_program **out,
                        zn_error *err) {
    current = desc;
    return cpu->program_create(device, desc, out, err);
}

static size_t words_of(const zn_run *run, uint32_t value) {
    const zn_value_desc *desc = current->graph->values[value];
    return (size_t)run->dims[desc->dim] * desc->columns;
}

/* Changes the host's input that is a node's given operand. The suite's copy is writable. */
static void spoil_operand(const zn_run *run, uint32_t op, uint32_t operand) {
    const zn_segment *segment = current->segments[run->segment];
    for (uint32_t n = 0; n < segment->n_nodes; n++) {
        const zn_node *node = current->graph->nodes[segment->nodes[n]];
        for (uint32_t i = 0; i < segment->n_inputs && node->op == op; i++) {
            if (segment->inputs[i] != node->inputs[operand]) continue;
            int32_t *ints = (int32_t *)run->inputs[i];
            float *floats = (float *)run->inputs[i];
            for (size_t at = 0; at < words_of(run, segment->inputs[i]); at++) {
                if (planted == LOOKS_AHEAD && ints[at] % 32 != 31) ints[at]++;
                if (planted == IGNORES_TOP_P && at % ZN_SAMPLE_COLUMNS == ZN_SAMPLE_TOP_P)
                    floats[at] = 1;
                if (planted == IGNORES_MASKS) ints[at] = -1;
                if (planted == IGNORES_EDITS || (planted == FORGETS_CARRIED && ints[at] < 0))
                    ints[at] = 0;
            }
        }
    }
}

static void shift_attributes(double by) {
    for (uint32_t n = 0; n < current->graph->n_nodes; n++) {
        const zn_node *node = current->graph->nodes[n];
        if (node->n_attrs) ((zn_attr *)node->attrs)->value *= by;
    }
}

static void spoil_output(const zn_run *run) {
    const zn_segment *segment = current->segments[run->segment];
    if (!segment->n_outputs || !run->outputs[0]) return;
    float *output = run->outputs[0];
    size_t n = words_of(run, segment->outputs[0]);
    for (size_t i = 0; i < n && planted == SLIGHTLY_LARGE; i++) output[i] *= 1.03F;
    if (planted == LAST_COLUMN_LOST && run->dims[0] == 17) output[n - 1] = 0;
    if (planted == WRITES_PAST_END) output[n] = 0;
}

static zn_status submit(zn_program *program, const zn_run *run, zn_ticket *ticket, zn_error *err) {
    if (planted == LOSES_DEVICE) return zn_fail(err, ZN_DEVICE_LOST, "it fell off the bus");
    if (planted == LOOKS_AHEAD) spoil_operand(run, ZN_OP_ATTENTION, 3);
    if (planted == IGNORES_TOP_P) spoil_operand(run, ZN_OP_SAMPLE, 1);
    if (planted == IGNORES_EDITS) spoil_operand(run, ZN_OP_SAMPLE, 2);
    if (planted == IGNORES_MASKS) spoil_operand(run, ZN_OP_SAMPLE, 5);
    if (planted == FORGETS_CARRIED) spoil_operand(run, ZN_OP_FEED, 0);
    if (planted == WRONG_ATTRIBUTE) shift_attributes(0.5);
    zn_status status = cpu->submit(program, run, ticket, err);
    if (planted == WRONG_ATTRIBUTE) shift_attributes(2);
    spoil_output(run);
    return status;
}

static zn_status copy_pages(zn_program *program, uint32_t group, const uint32_t *pairs,
                            uint32_t n_pairs, zn_ticket *ticket, zn_error *err) {
    if (planted == PAGES_NOT_COPIED) n_pairs = 0;
    return cpu->state_copy(program, group, pairs, n_pairs, ticket, err);
}

static zn_status load_page(zn_program *program, uint32_t group, uint32_t page, const void *src,
                           zn_ticket *ticket, zn_error *err) {
    if (planted == PAGES_NOT_LOADED) return cpu->state_copy(program, group, NULL, 0, ticket, err);
    return cpu->state_load(program, group, page, src, ticket, err);
}

static bool keep_detail(void *context, const zn_conform_result *result) {
    zn_error_set(context, "%s", result->detail);
    return true;
}

static zn_status run_suite(fault kind, const char *filter, zn_conform_totals *totals,
                           zn_error *said) {
    zn_conform_options options = {.filter = filter, .report = keep_detail, .context = said};
    assert_int_equal(zn_test_open_cpu("isa", "auto", &options.target, NULL), ZN_OK);
    assert_int_equal(zn_test_open_cpu("reference", "1", &options.reference, NULL), ZN_OK);
    cpu = options.target.module;
    zn_module faulty = *cpu;
    faulty.graph_claim = claim;
    faulty.program_create = create;
    faulty.submit = submit;
    faulty.state_copy = copy_pages;
    faulty.state_load = load_page;
    options.target.module = &faulty;
    planted = kind;
    zn_status status = zn_conform_run(&options, totals, said);
    cpu->device_close(options.target.device);
    cpu->device_close(options.reference.device);
    return status;
}

static void test_faults_are_caught(void **state) {
    (void)state;
    static const struct {
        fault kind;
        const char *filter, *says;
        zn_status status;
        zn_conform_totals totals;
    } cases[] = {
        {NO_FAULT, "one-block,rope/halves,-partial", "", ZN_OK, {2, 0, 0}},
        {NO_FAULT, "embed/q,2/3,-q2,-q3,-q4_1,-q5_1", "", ZN_OK, {2, 0, 0}},
        {SLIGHTLY_LARGE, "matmul/q4_k/odd", "exceeds 0.02", ZN_OK, {0, 1, 0}},
        {LAST_COLUMN_LOST, "matmul/f16/odd", "row 16 of 17", ZN_OK, {0, 1, 0}},
        {WRITES_PAST_END, "gather_rows", "beyond its 1 rows", ZN_OK, {0, 1, 0}},
        {WRONG_ATTRIBUTE, "norm/odd", "exceeds 1e-05", ZN_OK, {0, 1, 0}},
        {WRONG_ATTRIBUTE, "plain/d64-1to1", "exceeds 0.005", ZN_OK, {0, 1, 0}},
        {PAGES_NOT_COPIED, "plain/d64-1to1", "exceeds 0.005", ZN_OK, {0, 1, 0}},
        {PAGES_NOT_LOADED, "plain/d64-1to1", "exceeds 0.005", ZN_OK, {0, 1, 0}},
        {LOOKS_AHEAD, "plain/d64-1to1", "error inf", ZN_OK, {0, 1, 0}},
        {PAGES_NOT_LOADED, "kv3/d64", "exceeds 0.005", ZN_OK, {0, 1, 0}},
        {LOOKS_AHEAD, "kv3/d64", "error inf", ZN_OK, {0, 1, 0}},
        {IGNORES_TOP_P, "sample/500", "cannot give token", ZN_OK, {0, 1, 0}},
        {IGNORES_EDITS, "sample/500", "cannot give token", ZN_OK, {0, 1, 0}},
        {IGNORES_MASKS, "sample/500", "cannot give token", ZN_OK, {0, 1, 0}},
        {FORGETS_CARRIED, "queue/ahead", "exceeds", ZN_OK, {0, 2, 0}},
        {DECLINES, "feed,-chain,-feed/", "not today", ZN_OK, {0, 0, 1}},
        {LOSES_DEVICE, "embed", "fell off the bus", ZN_DEVICE_LOST, {0, 1, 0}},
        {NO_FAULT, "nonesuch", "no conformance case matches", ZN_NOT_FOUND, {0, 0, 0}},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        zn_conform_totals totals;
        zn_error said = {0};
        zn_status status = run_suite(cases[i].kind, cases[i].filter, &totals, &said);
        if (status != cases[i].status || !strstr(said.message, cases[i].says) ||
            memcmp(&totals, &cases[i].totals, sizeof totals) != 0)
            fail_msg("row %zu: status %d, %u passed, %u failed: %s", i, status, totals.passed,
                     totals.failed, said.message);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_faults_are_caught)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
