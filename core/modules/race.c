/* race.c: times a chain of made-up Q4_K matmuls on an integrated GPU and on the CPU, as a prompt
 * and as decoding. */
#include "modules/race.h"

#include <math.h>

#include "base/settings.h"
#include "conform/workload.h"
#include "modules/host.h"
#include "modules/kernel_cache.h"
#include "zinc_buffer.h"
#include "zinc_error.h"
#include "zinc_platform.h"

/* This starts each record's key. Raise it when the race changes. */
#define RECORD_VERSION "zinc-race-1"

/* The sides are judged by their time for a request of these sizes. */
enum { REQUEST_PROMPT = 512, REQUEST_ANSWER = 128 };
/* A GPU's clock takes a while to rise, so each size runs at least twice and for this long. */
#define LEAST_SECONDS 0.2
#define PATIENCE_NS UINT64_C(60000000000)

/* Gives the time of the quickest run of that many rows. */
static zn_status time_rows(const zn_backend *b, zn_program *program, const zn_workload *w,
                           uint32_t rows, double *best, zn_error *err) {
    const zn_run run = {ZN_RUN_SIZE, 0, &rows, (const void *const[]){w->input},
                        (void *const[]){w->output}};
    zn_status st = ZN_OK;
    double end = zn_clock_seconds() + LEAST_SECONDS;
    *best = INFINITY;
    for (int n = 0; st == ZN_OK && (n < 2 || zn_clock_seconds() < end); n++) {
        if (zn_host_is_cancelled()) return zn_fail(err, ZN_CANCELLED, "loading was cancelled");
        double start = zn_clock_seconds();
        zn_ticket ticket = 0;
        st = b->module->submit(program, &run, &ticket, err);
        if (st == ZN_OK) st = b->module->wait(b->device, ticket, PATIENCE_NS, err);
        *best = fmin(*best, zn_clock_seconds() - start);
    }
    return st;
}

static zn_status time_request(const zn_backend *b, const zn_workload *w, double *seconds,
                              zn_error *err) {
    zn_verdict verdicts[ZN_WORKLOAD_MATRICES] = {0};
    zn_status st = b->module->graph_claim(b->device, &w->graph, verdicts, err);
    for (size_t n = 0; st == ZN_OK && n < ZN_WORKLOAD_MATRICES; n++)
        if (!verdicts[n].claimed) st = zn_fail(err, ZN_UNSUPPORTED, "it declines a Q4_K matmul");
    zn_program *program = NULL;
    if (st == ZN_OK) st = b->module->program_create(b->device, &w->desc, &program, err);
    if (st != ZN_OK) return st;
    double prompt = 0, token = 0;
    st = time_rows(b, program, w, ZN_WORKLOAD_ROWS, &prompt, err);
    if (st == ZN_OK) st = time_rows(b, program, w, 1, &token, err);
    b->module->program_destroy(program);
    *seconds = prompt * REQUEST_PROMPT / ZN_WORKLOAD_ROWS + token * REQUEST_ANSWER;
    zn_log(ZN_LOG_DEBUG, "backend", "in the race %s took %.1f ms for %d rows, and %.1f ms for one",
           b->module->name, prompt * 1e3, ZN_WORKLOAD_ROWS, token * 1e3);
    return st;
}

static void put_options(zn_buffer *key, const zn_settings *settings, const char *module) {
    zn_option options[ZN_MAX_MODULE_OPTIONS];
    uint32_t n = zn_settings_module_options(settings, module, options);
    for (uint32_t i = 0; i < n; i++)
        zn_buffer_printf(key, "%s.%s=%s\n", module, options[i].key, options[i].value);
}

/* The caller frees the key. An integrated GPU's name stands for its CPU too. */
static zn_buffer record_key(const zn_settings *settings, const char *module,
                            const zn_device_info *device) {
    zn_buffer key = {0};
    zn_buffer_printf(&key, RECORD_VERSION "\n" ZINC_VERSION "\n%s\n%s\n%s\n%s\nthreads %s of %zu\n",
                     module, device->name, device->id, device->driver,
                     zn_settings_text(settings, ZN_SET_THREADS), zn_allowed_cpus());
    put_options(&key, settings, module);
    put_options(&key, settings, "cpu");
    return key;
}

bool zn_race_applies(const zn_settings *settings, const zn_device_info *device) {
    return device->device_class == ZN_DEVICE_INTEGRATED &&
           strcmp(zn_settings_text(settings, ZN_SET_BACKEND), "auto") == 0 &&
           zn_settings_integer(settings, ZN_SET_DEVICE) < 0 &&
           zn_settings_integer(settings, ZN_SET_TUNE) &&
           zn_settings_integer(settings, ZN_SET_PROBE);
}

double zn_race_recall(const zn_settings *settings, const char *module,
                      const zn_device_info *device) {
    zn_buffer key = record_key(settings, module, device);
    double speedup = 0;
    uint64_t size = 0;
    bool found = !key.failed && zn_cache_get(key.data, &speedup, sizeof speedup, &size);
    zn_buffer_free(&key);
    return found && size == sizeof speedup ? speedup : 0;
}

zn_status zn_race(const zn_backend *gpu, const zn_settings *settings, double *cpu_speedup,
                  zn_error *err) {
    *cpu_speedup = 0;
    zn_progress("Timing the GPU against the CPU", 0, 0);
    zn_workload *w = zn_workload_create();
    const zn_module *module = NULL;
    zn_backend cpu = {0};
    double gpu_seconds = 0, cpu_seconds = 0;
    zn_status st = w ? time_request(gpu, w, &gpu_seconds, err) : zn_out_of_memory(err);
    if (st == ZN_OK) st = zn_module_load("", &module, err);
    if (st == ZN_OK) st = zn_backend_open(module, -1, settings, &cpu, err);
    if (st == ZN_OK) st = time_request(&cpu, w, &cpu_seconds, err);
    zn_backend_close(&cpu);
    zn_workload_destroy(w);
    zn_progress_clear();
    if (st == ZN_DEVICE_LOST || st == ZN_CANCELLED) return st;
    if (st != ZN_OK) {
        zn_log(ZN_LOG_DEBUG, "backend", "%s was not raced: %s", gpu->info.name, err->message);
        return ZN_OK;
    }
    *cpu_speedup = gpu_seconds / cpu_seconds;
    zn_buffer key = record_key(settings, gpu->module->name, &gpu->info);
    if (!key.failed) zn_cache_put(key.data, cpu_speedup, sizeof *cpu_speedup);
    zn_buffer_free(&key);
    return ZN_OK;
}
