/* A module that poses as a GPU and computes with the CPU's code. Like a GPU it queues runs, and
 * does none until one is waited for, so a host that reads a result early gets a wrong one.
 * Its options, listed in `option_names`, inject delays and failures. MOCK_DRIVER in the environment
 * names its driver, and MOCK_SAFER its safer option. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "zinc_cpu.h"
#include "zinc_gpu.h"
#include "zinc_tuning.h"

enum {
    ONLY_OP,      /* declines every other op */
    DECLINE_OP,   /* declines this one */
    FREE_MIB,     /* what device_memory reports */
    FAIL_CREATE,  /* for a model's program */
    REFUSE_RUN,   /* submit refuses its Nth run */
    LOSE_RUN,     /* the device is lost at its Nth run */
    SPOIL_RUN,    /* the Nth run, a SAMPLE, gives -1 in its first row */
    WRONG,        /* adds 1 to the first number of every F32 output */
    WRONG_ALONE,  /* this op's outputs have a wrong last number, in runs of one row */
    WRONG_MANY,   /* likewise in runs of more */
    CRASH,        /* aborts in any run */
    DELAY_MS,     /* for each run */
    TRACE,        /* logs each submit and wait */
    FLAKY,        /* refuses every Nth run, copy, save or load */
    NO_STREAMS,   /* the module claims not to stream, from then on */
    LACKS,        /* claims as the GPU library does, with that one of `short_lists`, from 1 */
    ENDLESS_LOAD, /* a model loads until the host cancels it */
    ROW_US,       /* a delay for each row of a run */
    LOAD_MS,      /* a delay for each page that comes back from RAM */
    CAREFUL,      /* undoes WRONG */
    RACE_MS,      /* the time of each run of a race, which computes nothing */
    NO_REPLAY,    /* the module claims not to replay, from then on */
    N_OPTIONS,
};
static const char *const option_names[N_OPTIONS] = {
    "only_op",   "decline_op", "free_mib",    "fail_create", "refuse_run",   "lose_run",
    "spoil_run", "wrong",      "wrong_alone", "wrong_many",  "crash",        "delay_ms",
    "trace",     "flaky",      "no_streams",  "lacks",       "endless_load", "row_us",
    "load_ms",   "careful",    "race_ms",     "no_replay"};

enum { MAX_DIMS = 16, MAX_OPERANDS = 24, QUEUE_LENGTH = 256, N_DEVICES = 2 };

typedef struct {
    zn_program *program;
    uint32_t segment, number;
    uint32_t dims[MAX_DIMS];
    void *inputs[MAX_OPERANDS], *outputs[MAX_OPERANDS];
    void *save_to; /* if it is no run, but the saving of this page */
    uint32_t group, page;
} queued_run;

/* The CPU's handles have the same types, but are only ever passed back to it. */
struct zn_device {
    zn_device *inner;
    long options[N_OPTIONS];
    queued_run queue[QUEUE_LENGTH];
    zn_ticket queued, done;
    uint32_t n_model_runs, n_calls;
    bool lost;
};

struct zn_program {
    zn_program *inner;
    zn_device *device;
    const zn_program_desc *desc;
};

static const zn_host *host;
static const zn_module *cpu;
static zn_module module;

static zn_status device_info(uint32_t index, zn_device_info *info, zn_error *err) {
    if (index >= N_DEVICES) return zn_fail(err, ZN_NOT_FOUND, "no such device");
    info->device_class = MOCK_CLASS;
    info->page_multiple = 128;
    info->row_percent = 8;
    info->memory_bytes = (uint64_t)(N_DEVICES - index) << 33;
    snprintf(info->name, sizeof info->name, "Mock %u", index);
    snprintf(info->id, sizeof info->id, "mock-%u", index);
    const char *driver = getenv("MOCK_DRIVER");
    snprintf(info->driver, sizeof info->driver, "%s", driver ? driver : "");
    const char *safer = getenv("MOCK_SAFER");
    if (safer) snprintf(info->safer_option, sizeof info->safer_option, "%s", safer);
    snprintf(info->caveat, sizeof info->caveat, "%s", index == 1 ? "never ran on a chip" : "");
    return ZN_OK;
}

static zn_status device_open(uint32_t index, const zn_option *options, uint32_t n_options,
                             zn_device **out, zn_error *err) {
    (void)index;
    long values[N_OPTIONS] = {[FREE_MIB] = 8192};
    for (uint32_t i = 0; i < n_options; i++) {
        size_t k = 0;
        while (k < N_OPTIONS && strcmp(options[i].key, option_names[k]) != 0) k++;
        if (k == N_OPTIONS)
            return zn_fail(err, ZN_BAD_ARGUMENT, MOCK_NAME ".%s is no setting", options[i].key);
        values[k] = strtol(options[i].value, NULL, 10);
    }
    zn_device *device = calloc(1, sizeof *device);
    if (!device) return zn_fail(err, ZN_NO_MEMORY, "out of memory; close other programs");
    if (values[CAREFUL]) values[WRONG] = 0;
    memcpy(device->options, values, sizeof values);
    module.features = values[NO_STREAMS] ? 0 : ZN_MODULE_STREAMS;
    if (!values[NO_REPLAY]) module.features |= ZN_MODULE_REPLAYS;
    const zn_option reference[] = {{"reference", "1"}};
    zn_status st = cpu->device_open(0, reference, 1, &device->inner, err);
    if (st != ZN_OK) free(device);
    *out = st == ZN_OK ? device : NULL;
    return st;
}

static void device_close(zn_device *device) {
    cpu->device_close(device->inner);
    free(device);
}

/* These are the lists of GPU modules that lack an attribute, an operand and a weight type. */
static const zn_capabilities short_lists[] = {
    {&zn_gpu_capabilities,
     &(const zn_op_support){ZN_OP_ROPE,
                            {ZN_FLOATS, ZN_INTS, ZN_VECTOR},
                            .outputs = {ZN_FLOATS},
                            .attrs = {{.key = ZN_ATTR_HEAD_DIM}, {.key = ZN_ATTR_SCALE}}},
     1, .matrix_types = ZN_SET(ZN_F32)},
    {&zn_gpu_capabilities,
     &(const zn_op_support){ZN_OP_MATMUL, {ZN_FLOATS, ZN_MATRIX}, .outputs = {ZN_FLOATS}}, 1,
     .matrix_types = ZN_SET(ZN_F32)},
    {&zn_gpu_capabilities, .matrix_types = ZN_SET(ZN_F32, ZN_Q4_K)},
};

static zn_status graph_claim(zn_device *device, const zn_graph *graph, zn_verdict *verdicts,
                             zn_error *err) {
    zn_status st = cpu->graph_claim(device->inner, graph, verdicts, err);
    long only = device->options[ONLY_OP], lacks = device->options[LACKS];
    const zn_gpu_target target = {.block_shared_bytes = 32 << 10};
    for (uint32_t i = 0; i < graph->n_nodes; i++) {
        long op = graph->nodes[i]->op;
        if (lacks)
            zn_gpu_claim_node(&short_lists[lacks - 1], &target, graph, graph->nodes[i],
                              &verdicts[i]);
        if ((only && op != only) || op == device->options[DECLINE_OP])
            verdicts[i] = (zn_verdict){.reason = "told to decline"};
    }
    return st;
}

static uint64_t streamed_bytes(const zn_graph *graph, const zn_segment *segment) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < segment->n_nodes; i++) {
        const zn_node *node = graph->nodes[segment->nodes[i]];
        if (node->op != ZN_OP_MOE_MATMUL) continue;
        const zn_value_desc *weight = graph->values[node->inputs[1]];
        if (zn_value_has(weight, ZN_VALUE_STREAMED)) bytes += weight->rows * weight->row_bytes;
    }
    return bytes;
}

/* The reference reads weights where they are, so streaming changes only the account. */
static zn_status program_measure(zn_device *device, const zn_program_desc *desc,
                                 zn_program_sizes *sizes, zn_error *err) {
    zn_status st = cpu->program_measure(device->inner, desc, sizes, err);
    uint64_t region = 0;
    for (uint32_t s = 0; st == ZN_OK && s < desc->n_segments; s++) {
        uint64_t bytes = streamed_bytes(desc->graph, desc->segments[s]);
        sizes->weight_bytes -= bytes;
        if (region < bytes) region = bytes;
    }
    sizes->scratch_bytes += region;
    return st;
}

static bool is_race(const zn_program_desc *desc) {
    return strcmp(desc->graph->values[0]->name, "race") == 0;
}

/* The conformance suite numbers its values. */
static bool is_model(const zn_program_desc *desc) {
    return strcmp(desc->graph->values[0]->name, "v0") != 0 && !is_race(desc);
}

static zn_status program_create(zn_device *device, const zn_program_desc *desc, zn_program **out,
                                zn_error *err) {
    if (device->options[FAIL_CREATE] && is_model(desc))
        return zn_fail(err, ZN_FAILED, "told to fail at creation");
    bool is_endless = device->options[ENDLESS_LOAD] && is_model(desc);
    if (is_endless) host->log(ZN_LOG_INFO, "loading until cancelled");
    do {
        if (!host->progress("Uploading to the mock", 1, 2))
            return zn_fail(err, ZN_CANCELLED, "loading was cancelled");
    } while (is_endless && usleep(1000) == 0);
    zn_program *inner;
    zn_status st = cpu->program_create(device->inner, desc, &inner, err);
    if (st != ZN_OK) return st;
    *out = malloc(sizeof **out);
    if (!*out) {
        cpu->program_destroy(inner);
        return zn_fail(err, ZN_NO_MEMORY, "out of memory; close other programs");
    }
    **out = (zn_program){inner, device, desc};
    return ZN_OK;
}

static long op_that_makes(const zn_graph *graph, uint32_t value) {
    for (uint32_t n = 0; n < graph->n_nodes; n++)
        if (graph->nodes[n]->outputs[0] == value) return graph->nodes[n]->op;
    return -1;
}

static void tamper(const zn_device *device, const queued_run *run) {
    const zn_program_desc *desc = run->program->desc;
    const zn_segment *segment = desc->segments[run->segment];
    for (uint32_t i = 0; i < segment->n_outputs; i++) {
        const zn_value_desc *value = desc->graph->values[segment->outputs[i]];
        if (!run->outputs[i] || run->dims[value->dim] == 0) continue;
        if (value->type == ZN_F32 && device->options[WRONG]) *(float *)run->outputs[i] += 1;
        size_t rows = run->dims[value->dim], last = rows * value->columns - 1;
        if (op_that_makes(desc->graph, segment->outputs[i]) ==
            device->options[rows == 1 ? WRONG_ALONE : WRONG_MANY]) {
            if (value->type == ZN_F32) ((float *)run->outputs[i])[last] += 2;
            if (value->type == ZN_I32) ((int32_t *)run->outputs[i])[last] ^= 1;
        }
        if (value->type == ZN_I32 && run->number && run->number == device->options[SPOIL_RUN])
            *(int32_t *)run->outputs[i] = -1;
    }
}

static void execute(zn_device *device, queued_run *run) {
    if (run->number && run->number == device->options[LOSE_RUN]) device->lost = true;
    zn_ticket ticket;
    if (!device->lost && run->save_to) {
        cpu->state_save(run->program->inner, run->group, run->page, run->save_to, &ticket, NULL);
    } else if (is_race(run->program->desc)) {
        usleep(device->options[RACE_MS] * 1000);
    } else if (!device->lost) {
        usleep(device->options[DELAY_MS] * 1000 + device->options[ROW_US] * run->dims[0]);
        const zn_run inner = {ZN_RUN_SIZE, run->segment, run->dims,
                              (const void *const *)run->inputs, run->outputs};
        device->lost = cpu->submit(run->program->inner, &inner, &ticket, NULL) != ZN_OK;
        tamper(device, run);
    }
    for (size_t i = 0; i < MAX_OPERANDS; i++) free(run->inputs[i]);
}

static void drain(zn_device *device, zn_ticket ticket) {
    while (device->done < ticket) execute(device, &device->queue[device->done++ % QUEUE_LENGTH]);
}

static void program_destroy(zn_program *program) {
    drain(program->device, program->device->queued);
    cpu->program_destroy(program->inner);
    free(program);
}

static void trace(const zn_device *device, const char *what, uint64_t a, uint64_t b) {
    char line[96];
    snprintf(line, sizeof line, "%s %u %u", what, (unsigned)a, (unsigned)b);
    if (device->options[TRACE]) host->log(ZN_LOG_INFO, line);
}

static bool flakes(zn_device *device) {
    return device->options[FLAKY] && ++device->n_calls % device->options[FLAKY] == 0;
}

static queued_run *enqueue(zn_device *device, zn_ticket *ticket) {
    if (device->queued - device->done == QUEUE_LENGTH) drain(device, device->done + 1);
    *ticket = ++device->queued;
    return &device->queue[(*ticket - 1) % QUEUE_LENGTH];
}

static zn_status submit(zn_program *program, const zn_run *run, zn_ticket *ticket, zn_error *err) {
    zn_device *device = program->device;
    const zn_graph *graph = program->desc->graph;
    const zn_segment *segment = program->desc->segments[run->segment];
    if (device->options[CRASH]) abort();
    uint32_t number = is_model(program->desc) ? ++device->n_model_runs : 0;
    if (number && (number == device->options[REFUSE_RUN] || flakes(device)))
        return zn_fail(err, ZN_FAILED, "told to refuse this run");
    if (segment->n_inputs > MAX_OPERANDS || segment->n_outputs > MAX_OPERANDS ||
        graph->n_dims > MAX_DIMS)
        return zn_fail(err, ZN_UNSUPPORTED, "too many operands for the mock");
    for (uint32_t i = 0; i < graph->n_dims; i++)
        if (run->dims[i] > graph->dim_max[i])
            return zn_fail(err, ZN_BAD_ARGUMENT, "dimension %u is over its maximum", i);

    queued_run *copy = enqueue(device, ticket);
    *copy = (queued_run){.program = program, .segment = run->segment, .number = number};
    memcpy(copy->dims, run->dims, graph->n_dims * sizeof *run->dims);
    for (uint32_t i = 0; i < segment->n_outputs; i++) copy->outputs[i] = run->outputs[i];
    for (uint32_t i = 0; i < segment->n_inputs; i++) {
        const zn_value_desc *value = graph->values[segment->inputs[i]];
        size_t bytes = sizeof(float) * run->dims[value->dim] * value->columns;
        copy->inputs[i] = bytes ? malloc(bytes) : NULL;
        if (copy->inputs[i]) memcpy(copy->inputs[i], run->inputs[i], bytes);
        if (!bytes || copy->inputs[i]) continue;
        while (i > 0) free(copy->inputs[--i]);
        device->queued--;
        return zn_fail(err, ZN_NO_MEMORY, "out of memory; close other programs");
    }
    trace(device, "submit", run->segment, run->dims[0]);
    return ZN_OK;
}

static zn_status wait_for(zn_device *device, zn_ticket ticket, uint64_t timeout_ns, zn_error *err) {
    (void)timeout_ns;
    trace(device, "wait", ticket, device->queued - ticket);
    drain(device, ticket);
    return device->lost ? zn_fail(err, ZN_DEVICE_LOST, "told to lose the device") : ZN_OK;
}

static zn_status state_resize(zn_program *program, const uint32_t *page_counts, zn_error *err) {
    return cpu->state_resize(program->inner, page_counts, err);
}

static zn_status state_copy(zn_program *program, uint32_t group, const uint32_t *pairs,
                            uint32_t n_pairs, zn_ticket *ticket, zn_error *err) {
    zn_device *device = program->device;
    if (flakes(device)) return zn_fail(err, ZN_FAILED, "told to refuse this copy");
    drain(device, device->queued);
    zn_status st = cpu->state_copy(program->inner, group, pairs, n_pairs, ticket, err);
    *ticket = device->done = ++device->queued;
    return st;
}

static zn_status state_save(zn_program *program, uint32_t group, uint32_t page, void *dst,
                            zn_ticket *ticket, zn_error *err) {
    if (flakes(program->device)) return zn_fail(err, ZN_FAILED, "told to refuse this save");
    *enqueue(program->device, ticket) =
        (queued_run){.program = program, .save_to = dst, .group = group, .page = page};
    return ZN_OK;
}

static zn_status state_load(zn_program *program, uint32_t group, uint32_t page, const void *src,
                            zn_ticket *ticket, zn_error *err) {
    zn_device *device = program->device;
    if (flakes(device)) return zn_fail(err, ZN_FAILED, "told to refuse this load");
    drain(device, device->queued);
    trace(device, "loading", group, page);
    usleep(device->options[LOAD_MS] * 1000);
    zn_status st = cpu->state_load(program->inner, group, page, src, ticket, err);
    trace(device, "loaded", group, page);
    *ticket = device->done = ++device->queued;
    return st;
}

static zn_status device_memory(zn_device *device, uint64_t *free_bytes, uint64_t *total_bytes,
                               zn_error *err) {
    (void)err;
    *free_bytes = *total_bytes = (uint64_t)device->options[FREE_MIB] << 20;
    return ZN_OK;
}

/* MOCK_STEP_PERCENTS is three numbers, which it claims to have measured. */
static zn_status tune(zn_device *device, const char *identity, uint32_t effort,
                      zn_tuning_result *result, zn_error *err) {
    (void)device, (void)identity, (void)effort, (void)err;
    char *text = getenv("MOCK_STEP_PERCENTS");
    for (size_t i = 0; text && i < ZN_TIMED_STEPS; i++)
        result->step_percents[i] = strtoul(text, &text, 10);
    return ZN_OK;
}

static const void *extension(const char *name) {
    static const zn_tuning_extension tuner = {ZN_TUNING_EXTENSION_SIZE, .tune = tune};
    return getenv("MOCK_STEP_PERCENTS") && strcmp(name, ZN_TUNING_EXTENSION) == 0 ? &tuner : NULL;
}

const zn_module *zinc_module_entry(const zn_host *offered) {
    module = (zn_module){
        .size = ZN_MODULE_SIZE,
        .abi_version = ZN_ABI_VERSION,
        .name = MOCK_NAME,
        .build_id = "test",
        .device_info = device_info,
        .device_open = device_open,
        .device_close = device_close,
        .graph_claim = graph_claim,
        .program_measure = program_measure,
        .program_create = program_create,
        .program_destroy = program_destroy,
        .submit = submit,
        .wait = wait_for,
        .state_resize = state_resize,
        .state_copy = state_copy,
        .device_memory = device_memory,
        .extension = extension,
        .state_save = state_save,
        .state_load = state_load,
    };
    host = offered;
    cpu = zn_cpu_module(host);
    return cpu ? &module : NULL;
}
