/* run.c: runs a trial's program on the target and on the reference, and compares what they give. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "conform/trial.h"
#include "zinc_platform.h"

/* Outputs start as this byte, which makes NaNs, and have a row more than the run may write. */
enum { UNWRITTEN = 0xff };

static const uint64_t patience_ns = UINT64_C(120000000000);

const uint32_t zn_trial_row_counts[ZN_TRIAL_ROW_COUNTS] = {1,  300, 2,  130, 0, 3, 70,
                                                           33, 4,   17, 5,   9, 7};

static const zn_conform_device *device_of(const zn_trial *t, int side) {
    return side == ZN_TARGET ? &t->options->target : &t->options->reference;
}

/* The target's errors fail the case. Its loss, or any error of the reference, stops the suite. */
static void note(zn_trial *t, int side, const char *call, zn_status status, const zn_error *err) {
    if (status == ZN_OK) return;
    if (side == ZN_TARGET && zn_trial_ok(t)) t->result.status = status;
    if (side == ZN_TARGET) zn_trial_fail(t, "%s: %s", call, err->message);
    if (side == ZN_REFERENCE || status == ZN_DEVICE_LOST || status == ZN_TIMEOUT ||
        status == ZN_CANCELLED)
        t->status = zn_fail(t->err, status, "%s: %s on the %s: %.800s", t->name, call,
                            side == ZN_TARGET ? "device" : "reference", err->message);
}

static void link_graph(zn_trial *t) {
    for (uint32_t v = 0; v < t->graph.n_values; v++) t->value_list[v] = &t->values[v].desc;
    for (uint32_t n = 0; n < t->graph.n_nodes; n++) t->node_list[n] = &t->nodes[n].node;
    for (uint32_t s = 0; s < t->desc.n_segments; s++) {
        zn_trial_segment *from = &t->segments[s];
        from->segment = (zn_segment){
            .size = ZN_SEGMENT_SIZE,
            .n_nodes = from->nodes.n,
            .n_inputs = from->inputs.n,
            .n_outputs = from->outputs.n,
            .nodes = from->nodes.items,
            .inputs = from->inputs.items,
            .outputs = from->outputs.items,
        };
        t->segment_list[s] = &from->segment;
    }
    t->group_list[0] = &t->group;
    t->graph.size = ZN_GRAPH_SIZE;
    t->graph.n_dims = ZN_TRIAL_DIMS;
    t->graph.dim_max = t->dim_max;
    t->graph.values = t->value_list;
    t->graph.nodes = t->node_list;
    t->graph.groups = t->group_list;
    t->desc.size = ZN_PROGRAM_DESC_SIZE;
    t->desc.graph = &t->graph;
    t->desc.segments = t->segment_list;
}

/* Returns the first verdict that declines, or else one that claims. */
static zn_verdict ask(zn_trial *t) {
    const zn_conform_device *target = &t->options->target;
    zn_verdict verdicts[ZN_TRIAL_NODES] = {0};
    zn_error err = {0};
    link_graph(t);
    if (zn_trial_ok(t))
        note(t, ZN_TARGET, "graph_claim",
             target->module->graph_claim(target->device, &t->graph, verdicts, &err), &err);
    for (uint32_t n = 0; n < t->graph.n_nodes && zn_trial_ok(t); n++)
        if (!verdicts[n].claimed) return verdicts[n];
    return (zn_verdict){.claimed = 1};
}

bool zn_trial_is_claimed(zn_trial *t) {
    return ask(t).claimed;
}

static void claim(zn_trial *t) {
    zn_verdict verdict = ask(t);
    if (verdict.claimed) return;
    t->result.outcome = ZN_CONFORM_DECLINED;
    zn_error_set(&t->detail, "%.*s", (int)sizeof verdict.reason, verdict.reason);
}

static void measure(zn_trial *t) {
    const zn_conform_device *target = &t->options->target;
    t->page_bytes = 0;
    zn_program_sizes sizes = {.size = ZN_PROGRAM_SIZES_SIZE, .page_bytes = &t->page_bytes};
    zn_error err = {0};
    note(t, ZN_TARGET, "program_measure",
         target->module->program_measure(target->device, &t->desc, &sizes, &err), &err);
    if (!t->graph.n_groups) return;
    if (!t->page_bytes)
        zn_trial_fail(t, "program_measure says that a page of state takes no memory");
    if (!target->module->state_resize || !target->module->state_copy)
        zn_trial_fail(t, "the module claims state, but lacks state_resize or state_copy");
}

bool zn_trial_start(zn_trial *t) {
    claim(t);
    if (zn_trial_ok(t)) measure(t);
    for (int side = 0; side < ZN_SIDES && zn_trial_ok(t); side++) {
        const zn_conform_device *on = device_of(t, side);
        zn_error err = {0};
        zn_program *program = NULL;
        zn_status status = on->module->program_create(on->device, &t->desc, &program, &err);
        note(t, side, "program_create", status, &err);
        if (status == ZN_OK) t->programs[side] = program;
    }
    return zn_trial_ok(t);
}

static void drop_queued(zn_trial *t) {
    for (uint32_t i = 0; i < t->n_queued; i++)
        for (int side = 0; side < ZN_SIDES; side++) free(t->queued[i].words[side]);
    t->n_queued = 0;
}

void zn_trial_stop(zn_trial *t) {
    for (int side = 0; side < ZN_SIDES; side++)
        if (t->programs[side]) device_of(t, side)->module->program_destroy(t->programs[side]);
    drop_queued(t);
}

bool zn_trial_resize(zn_trial *t, uint32_t n_pages) {
    zn_trial_check(t); /* the device must be idle */
    for (int side = 0; side < ZN_SIDES && zn_trial_ok(t); side++) {
        zn_error err = {0};
        note(t, side, "state_resize",
             device_of(t, side)->module->state_resize(t->programs[side], &n_pages, &err), &err);
    }
    return zn_trial_ok(t);
}

static void copy_on(zn_trial *t, int side, const uint32_t *pairs, uint32_t n_pairs) {
    zn_error err = {0};
    zn_status status = device_of(t, side)->module->state_copy(t->programs[side], 0, pairs, n_pairs,
                                                              &t->tickets[side], &err);
    note(t, side, "state_copy", status, &err);
}

bool zn_trial_copy_pages(zn_trial *t, const uint32_t *pairs, uint32_t n_pairs) {
    for (int side = 0; side < ZN_SIDES && zn_trial_ok(t); side++) copy_on(t, side, pairs, n_pairs);
    return zn_trial_ok(t);
}

bool zn_trial_relay_page(zn_trial *t, uint32_t from, uint32_t to) {
    const zn_conform_device *target = &t->options->target;
    const uint32_t pair[2] = {from, to};
    if (!zn_module_saves_state(target->module)) return zn_trial_copy_pages(t, pair, 1);
    uint8_t *saved = zn_trial_ok(t) ? zn_trial_allocate(t, t->page_bytes + 1) : NULL;
    if (!saved) return false;
    memset(saved, UNWRITTEN, t->page_bytes + 1);
    zn_program *program = t->programs[ZN_TARGET];
    zn_ticket *ticket = &t->tickets[ZN_TARGET];
    zn_error err = {0};
    zn_status status = target->module->state_save(program, 0, from, saved, ticket, &err);
    if (status == ZN_OK)
        status = target->module->wait(target->device, *ticket, ZN_WAIT_FOREVER, &err);
    note(t, ZN_TARGET, "state_save", status, &err);
    if (saved[t->page_bytes] != (uint8_t)UNWRITTEN)
        zn_trial_fail(t, "state_save wrote more than program_measure gave for a page");
    if (zn_trial_ok(t))
        note(t, ZN_TARGET, "state_load",
             target->module->state_load(program, 0, to, saved, ticket, &err), &err);
    free(saved);
    if (zn_trial_ok(t)) copy_on(t, ZN_REFERENCE, pair, 1);
    return zn_trial_ok(t);
}

static uint32_t rows_of(const zn_trial *t, uint32_t value) {
    return t->dims[t->values[value].desc.dim];
}

static size_t bytes_of(const zn_trial *t, uint32_t value, size_t rows) {
    return rows * t->values[value].desc.columns * sizeof(float);
}

static void queue_output(zn_trial *t, uint32_t value, void *outputs[ZN_SIDES][ZN_TRIAL_OPERANDS],
                         uint32_t at) {
    assert(t->n_queued < ZN_TRIAL_QUEUED && at < ZN_TRIAL_OPERANDS);
    zn_trial_queued *queued = &t->queued[t->n_queued++];
    *queued = (zn_trial_queued){.value = value, .rows = rows_of(t, value), .label = t->label};
    size_t bytes = bytes_of(t, value, queued->rows + 1);
    for (int side = 0; side < ZN_SIDES; side++) {
        outputs[side][at] = queued->words[side] = zn_trial_allocate(t, bytes);
        if (queued->words[side]) memset(queued->words[side], UNWRITTEN, bytes);
    }
}

/* The module gets copies, spoiled as soon as it returns: it must have taken its own. */
static void submit_to(zn_trial *t, int side, uint32_t segment, void *const *outputs) {
    const zn_trial_list *list = &t->segments[segment].inputs;
    assert(list->n <= ZN_TRIAL_OPERANDS);
    void *inputs[ZN_TRIAL_OPERANDS] = {0};
    size_t bytes[ZN_TRIAL_OPERANDS] = {0};
    for (uint32_t i = 0; i < list->n; i++) {
        bytes[i] = bytes_of(t, list->items[i], rows_of(t, list->items[i]));
        if (bytes[i]) inputs[i] = zn_trial_allocate(t, bytes[i]);
        if (inputs[i]) memcpy(inputs[i], t->values[list->items[i]].memory, bytes[i]);
    }
    if (zn_trial_ok(t)) {
        zn_run run = {ZN_RUN_SIZE, segment, t->dims, (const void *const *)inputs, outputs};
        zn_ticket before = t->tickets[side];
        zn_error err = {0};
        note(t, side, "submit",
             device_of(t, side)->module->submit(t->programs[side], &run, &t->tickets[side], &err),
             &err);
        if (t->tickets[side] <= before) zn_trial_fail(t, "submit's tickets do not rise");
    }
    for (size_t i = 0; i < ZN_TRIAL_OPERANDS; i++) {
        if (inputs[i]) zn_wipe(inputs[i], bytes[i]);
        free(inputs[i]);
    }
}

bool zn_trial_submit(zn_trial *t, uint32_t segment) {
    const zn_trial_list *list = &t->segments[segment].outputs;
    void *outputs[ZN_SIDES][ZN_TRIAL_OPERANDS] = {0};
    for (uint32_t i = 0; i < list->n && zn_trial_ok(t); i++)
        if (!t->values[list->items[i]].unwanted) queue_output(t, list->items[i], outputs, i);
    for (int side = 0; side < ZN_SIDES && zn_trial_ok(t); side++)
        submit_to(t, side, segment, outputs[side]);
    return zn_trial_ok(t);
}

static double as_number(uint32_t type, uint32_t word) {
    float number;
    memcpy(&number, &word, sizeof number);
    return type == ZN_I32 ? (double)(int32_t)word : number;
}

/* Returns the relative L2 error, which is infinite for an unexpected NaN, and finds the column that
 * is furthest off. */
static double row_error(const zn_trial_value *value, const uint32_t *got, const uint32_t *want,
                        uint32_t *worst_column) {
    const zn_value_desc *desc = &value->desc;
    double off = 0, size = 0, worst = 0;
    for (uint32_t c = 0; c < desc->columns; c++) {
        double wanted = as_number(desc->type, want[c]), found = as_number(desc->type, got[c]);
        bool same = found == wanted || (isnan(found) && isnan(wanted));
        if (value->infinite && !isfinite(wanted) && same) continue;
        double difference = fabs(found - wanted);
        if (isnan(difference)) difference = INFINITY;
        if (difference > worst) *worst_column = c;
        worst = fmax(worst, difference);
        off += difference * difference;
        size += wanted * wanted;
    }
    if (off == 0 || isinf(off)) return off;
    return sqrt(off / size);
}

static void compare_row(zn_trial *t, const zn_trial_queued *queued, uint32_t row) {
    const zn_trial_value *value = &t->values[queued->value];
    const uint32_t *got = queued->words[ZN_TARGET] + (size_t)row * value->desc.columns;
    const uint32_t *want = queued->words[ZN_REFERENCE] + (size_t)row * value->desc.columns;
    uint32_t column = 0;
    double error = row_error(value, got, want, &column);
    bool failed = error > value->tolerance;
    bool nearest =
        value->tolerance > 0 && error * t->result.tolerance >= t->result.error * value->tolerance;
    if (failed || nearest) {
        t->result.error = error;
        t->result.tolerance = value->tolerance;
    }
    if (!failed) return;
    zn_trial_fail(
        t, "%s%soutput %s, row %u of %u: error %.3g exceeds %.3g; column %u is %.7g, not %.7g",
        queued->label ? queued->label : "", queued->label ? ": " : "", value->name, row,
        queued->rows, error, value->tolerance, column, as_number(value->desc.type, got[column]),
        as_number(value->desc.type, want[column]));
}

static void compare(zn_trial *t, const zn_trial_queued *queued) {
    zn_trial_value *value = &t->values[queued->value];
    const uint8_t *got = (const uint8_t *)queued->words[ZN_TARGET];
    size_t bytes = bytes_of(t, queued->value, queued->rows);
    memcpy(value->memory, got, bytes);
    for (uint32_t row = 0; row < queued->rows && !value->judged_apart && zn_trial_ok(t); row++)
        compare_row(t, queued, row);
    for (size_t i = bytes; i < bytes_of(t, queued->value, queued->rows + 1); i++)
        if (got[i] != UNWRITTEN)
            zn_trial_fail(t, "output %s was written beyond its %u rows", value->name, queued->rows);
}

bool zn_trial_check(zn_trial *t) {
    for (int side = 0; side < ZN_SIDES && zn_trial_ok(t); side++) {
        const zn_conform_device *on = device_of(t, side);
        zn_error err = {"no answer in two minutes"};
        note(t, side, "wait", on->module->wait(on->device, t->tickets[side], patience_ns, &err),
             &err);
    }
    if (!zn_trial_ok(t)) return false; /* the module may still own the outputs */
    for (uint32_t i = 0; i < t->n_queued; i++) compare(t, &t->queued[i]);
    drop_queued(t);
    return zn_trial_ok(t);
}

bool zn_trial_run(zn_trial *t, uint32_t segment) {
    return zn_trial_submit(t, segment) && zn_trial_check(t);
}

void zn_trial_fill(zn_trial *t, uint32_t input, float deviation) {
    size_t n = (size_t)rows_of(t, input) * t->values[input].desc.columns;
    zn_random_fill(&t->random, t->values[input].memory, n, deviation);
}

void zn_trial_fill_segment(zn_trial *t, uint32_t segment) {
    const zn_trial_list *inputs = &t->segments[segment].inputs;
    for (uint32_t i = 0; i < inputs->n; i++)
        if (t->values[inputs->items[i]].desc.type == ZN_F32) zn_trial_fill(t, inputs->items[i], 1);
}

void zn_trial_fill_indices(zn_trial *t, uint32_t input, uint32_t limit) {
    int32_t *indices = t->values[input].memory;
    uint32_t rows = rows_of(t, input);
    for (uint32_t i = 0; i < rows; i++) indices[i] = zn_random_int(&t->random, 0, limit - 1);
    if (rows < 3) return;
    indices[0] = limit - 1;
    indices[1] = 0;
}

void zn_trial_sweep(zn_trial *t) {
    zn_trial_start(t);
    for (size_t i = 0; i < ZN_TRIAL_ROW_COUNTS && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = zn_trial_row_counts[i];
        zn_trial_fill_segment(t, 0);
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

void zn_trial_run_rows(zn_trial *t, uint32_t segment, uint32_t rows, const char *label) {
    if (!zn_trial_ok(t)) return;
    t->label = label;
    t->dims[ZN_TRIAL_T] = rows;
    zn_trial_fill_segment(t, segment);
    zn_trial_run(t, segment);
}
