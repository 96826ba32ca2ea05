/* Kernel autotuning: has a module time its kernels, briefly at first use or fully for zinc tune. */
#include "modules/tuning.h"

#include <stdlib.h>

#include "modules/discover.h"
#include "modules/probe.h"
#include "modules/race.h"
#include "zinc_error.h"
#include "zinc_tuning.h"

static zn_status tune(zn_backend *b, uint32_t effort, zn_tuning_result *result, zn_error *err) {
    char identity[400];
    snprintf(identity, sizeof identity, "%.60s\n%.100s\n%s\n%s", b->module->name,
             b->module->build_id, b->info.name, b->info.driver);
    *result = (zn_tuning_result){.size = ZN_TUNING_RESULT_SIZE};
    zn_status st = zn_module_tuner(b->module)->tune(b->device, identity, effort, result, err);
    result->choices[sizeof result->choices - 1] = '\0';
    memcpy(b->step_percents, result->step_percents, sizeof b->step_percents);
    zn_progress_clear();
    return st;
}

static bool is_wanted(const zn_backend *b, const zn_settings *settings) {
    return zn_settings_integer(settings, ZN_SET_TUNE) && zn_module_tuner(b->module);
}

void zn_tuning_recall(zn_backend *b, const zn_settings *settings) {
    zn_tuning_result result;
    zn_error ignored;
    if (is_wanted(b, settings) && tune(b, ZN_TUNE_RECALL, &result, &ignored) == ZN_OK &&
        *result.choices)
        zn_log(ZN_LOG_DEBUG, "backend", "%s is tuned to %s", b->info.name, result.choices);
}

zn_status zn_tuning_once(zn_backend *b, const zn_settings *settings, zn_buffer *choices,
                         zn_error *err) {
    if (!is_wanted(b, settings) || !zn_settings_integer(settings, ZN_SET_PROBE) ||
        b->info.device_class < ZN_DEVICE_INTEGRATED)
        return ZN_OK;
    zn_tuning_result result;
    double start = zn_clock_seconds();
    zn_status st = tune(b, ZN_TUNE_SHORT, &result, err);
    zn_log(ZN_LOG_DEBUG, "backend", "tuning took %.2f s: %s", zn_clock_seconds() - start,
           st != ZN_OK       ? err->message
           : *result.choices ? result.choices
                             : "the defaults");
    zn_buffer_puts(choices, result.choices);
    return st == ZN_DEVICE_LOST || st == ZN_CANCELLED ? st : ZN_OK;
}

/* ---- zinc tune ---- */

static zn_status race_again(const zn_backend *b, const zn_settings *settings, zn_error *err) {
    double cpu_speedup = 0;
    zn_status st = zn_race(b, settings, &cpu_speedup, err);
    if (cpu_speedup > 0)
        zn_log(ZN_LOG_INFO, "backend", "the CPU is %.2f times as fast as %s, so %s comes first",
               cpu_speedup, b->info.name, zn_cpu_wins(cpu_speedup) ? "the CPU" : "the GPU");
    return st;
}

/* Sets *tuned unless there is nothing to time. Software is timed only if it is `named`. */
static zn_status tune_module(const zn_settings *settings, zn_backend_report *report, bool named,
                             zn_tuned_report *tell, bool *tuned, zn_error *err) {
    zn_probe(settings, false, report);
    *err = report->error;
    if (report->status != ZN_OK) return named ? report->status : ZN_OK;
    if (!named && report->device_class < ZN_DEVICE_INTEGRATED) return ZN_OK;
    const zn_module *module;
    zn_status st = zn_module_load(report->path, &module, err);
    if (st == ZN_OK) st = zn_check_module_sections(settings, module->name, err);
    if (st != ZN_OK || !zn_module_tuner(module)) return st;
    int64_t devices[ZN_MAX_LIST];
    uint32_t n_devices = zn_settings_list(settings, ZN_SET_DEVICE, devices);
    for (uint32_t i = 0; i < n_devices && st == ZN_OK; i++) {
        zn_backend b;
        zn_tuning_result result;
        st = zn_backend_open(module, devices[i], settings, &b, err);
        if (st == ZN_OK)
            zn_log(ZN_LOG_INFO, "backend", "timing %s on %s", module->name, b.info.name);
        if (st == ZN_OK) st = tune(&b, ZN_TUNE_LONG, &result, err);
        if (st == ZN_OK) tell(module->name, b.info.name, result.choices);
        if (st == ZN_OK && zn_race_applies(settings, &b.info)) st = race_again(&b, settings, err);
        zn_backend_close(&b);
    }
    *tuned = true;
    return st;
}

zn_status zn_backend_tune(const zn_settings *settings, zn_tuned_report *tell, zn_error *err) {
    const char *wanted = zn_settings_text(settings, ZN_SET_BACKEND);
    bool named = strcmp(wanted, "auto") != 0, tuned = false;
    zn_backend_list list;
    zn_status st = zn_discover(settings, wanted, &list, err);
    for (size_t i = 0; i < list.count && st == ZN_OK; i++) {
        st = tune_module(settings, &list.items[i], named, tell, &tuned, err);
        if (st != ZN_OK) zn_error_prepend(err, "backend %s", list.items[i].name);
    }
    free(list.items);
    if (st != ZN_OK || tuned) return st;
    return zn_fail(
        err, ZN_NOT_FOUND,
        "%s has kernels to choose among; `zinc backend list` shows the GPUs that are usable",
        named ? "only a GPU's backend" : "no usable backend");
}
