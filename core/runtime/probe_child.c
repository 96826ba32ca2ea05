/* The probe's other half: loads the module, opens its device and checks one small matmul. */
#include <math.h>
#include <unistd.h>

#include "base/error.h"
#include "graph/graph.h"
#include "runtime/backend.h"
#include "runtime/probe.h"

enum { INPUTS = 256, OUTPUTS = 64 };

/* Small whole numbers, so that the sums are exact in any precision that ops.md allows. */
typedef struct {
    float x[INPUTS], weights[OUTPUTS][INPUTS], y[OUTPUTS];
} operands;

static void fill(operands *o) {
    for (int k = 0; k < INPUTS; k++) {
        o->x[k] = (float)(k % 7 - 3);
        for (int n = 0; n < OUTPUTS; n++) o->weights[n][k] = (float)((n + 1) * (k + 2) % 11 - 5);
    }
}

static zn_status check_result(const operands *o, zn_error *err) {
    for (int n = 0; n < OUTPUTS; n++) {
        float want = 0;
        for (int k = 0; k < INPUTS; k++) want += o->x[k] * o->weights[n][k];
        if (!(fabsf(o->y[n] - want) <= 0.5f + 0.01f * fabsf(want)))
            return zn_fail(
                err, ZN_FAILED,
                "a test matmul gave %g for %g; update the driver, or use another backend", o->y[n],
                want);
    }
    return ZN_OK;
}

enum { X, WEIGHTS, Y, N_VALUES };

static bool add_matmul(zn_model_graph *graph, const operands *o) {
    const zn_value_desc values[N_VALUES] = {
        [X] = {.kind = ZN_VALUE_ACTIVATION, .dim = ZN_DIM_TOKENS, .rows = 1, .columns = INPUTS},
        [WEIGHTS] = {.kind = ZN_VALUE_WEIGHT,
                     .dim = ZN_NONE,
                     .rows = OUTPUTS,
                     .columns = INPUTS,
                     .data = o->weights,
                     .row_bytes = sizeof o->weights[0]},
        [Y] = {.kind = ZN_VALUE_ACTIVATION, .dim = ZN_DIM_TOKENS, .rows = 1, .columns = OUTPUTS},
    };
    for (size_t i = 0; i < N_VALUES; i++) {
        zn_value_desc value = values[i];
        value.type = ZN_F32;
        value.group = ZN_NONE;
        value.name = "probe";
        if (zn_graph_add_value(graph, &value, false) == ZN_NONE) return false;
    }
    graph->abi.n_groups = 0;
    const zn_node node = {.op = ZN_OP_MATMUL,
                          .n_inputs = 2,
                          .n_outputs = 1,
                          .inputs = (const uint32_t[]){X, WEIGHTS},
                          .outputs = (const uint32_t[]){Y}};
    return zn_graph_add_node(graph, &node) != ZN_NONE;
}

static zn_status run_matmul(const zn_backend *backend, const zn_graph *graph, operands *o,
                            zn_error *err) {
    const zn_module *module = backend->module;
    const zn_segment segment = {.size = ZN_SEGMENT_SIZE,
                                .n_nodes = 1,
                                .n_inputs = 1,
                                .n_outputs = 1,
                                .nodes = (const uint32_t[]){0},
                                .inputs = (const uint32_t[]){X},
                                .outputs = (const uint32_t[]){Y}};
    const zn_program_desc desc = {ZN_PROGRAM_DESC_SIZE, 1, graph, (const zn_segment *[]){&segment}};
    zn_program *program;
    zn_status st = module->program_create(backend->device, &desc, &program, err);
    if (st != ZN_OK) return st;
    const zn_run run = {ZN_RUN_SIZE, 0, graph->dim_max, (const void *[]){o->x}, (void *[]){o->y}};
    zn_ticket ticket;
    st = module->submit(program, &run, &ticket, err);
    if (st == ZN_OK) st = module->wait(backend->device, ticket, ZN_WAIT_FOREVER, err);
    module->program_destroy(program);
    return st == ZN_OK ? check_result(o, err) : st;
}

static zn_status try_matmul(const zn_backend *backend, zn_error *err) {
    static operands o;
    fill(&o);
    zn_verdict verdict = {0};
    zn_model_graph *graph = zn_graph_create();
    zn_status st = graph && add_matmul(graph, &o) ? ZN_OK : zn_out_of_memory(err);
    if (st == ZN_OK) st = backend->module->graph_claim(backend->device, &graph->abi, &verdict, err);
    /* A module is free to decline it; opening the device is then the whole test. */
    if (st == ZN_OK && verdict.claimed) st = run_matmul(backend, &graph->abi, &o, err);
    zn_graph_destroy(graph);
    return st;
}

static zn_status try_module(const char *path, const zn_settings *settings,
                            zn_backend_report *report, zn_error *err) {
    const zn_module *module;
    zn_backend backend = {0};
    zn_status st = zn_module_load(path, &module, err);
    if (st == ZN_OK) st = zn_module_list_devices(module, settings, report, err);
    if (st == ZN_OK)
        st = zn_backend_open(module, zn_settings_integer(settings, ZN_SET_DEVICE), settings,
                             &backend, err);
    if (st == ZN_OK) st = try_matmul(&backend, err);
    zn_backend_close(&backend);
    return st;
}

int zn_probe_main(int argc, char **argv) {
    if (argc < 3) return 2;
    zn_backend_report report = {0};
    zn_settings *settings;
    zn_status st = zn_settings_create(&settings, &report.error);
    for (int i = 3; i + 1 < argc && st == ZN_OK; i += 2)
        st = zn_settings_set(settings, argv[i], argv[i + 1], ZN_FROM_FLAG, &report.error);
    if (st == ZN_OK) {
        /* Ends a hung child whose parent is no longer there to do it. */
        alarm((unsigned)zn_settings_real(settings, ZN_SET_PROBE_TIMEOUT) + 5);
        st = try_module(argv[2], settings, &report, &report.error);
    }
    report.status = st;
    zn_settings_destroy(settings);
    return write(ZN_PROBE_FD, &report, sizeof report) == sizeof report ? 0 : 1;
}
