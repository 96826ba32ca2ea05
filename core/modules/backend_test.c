/* Opens a backend and the CPU reference for the conformance suite of op tests. */
#include <stdlib.h>

#include "conform/conform.h"
#include "modules/backend.h"
#include "modules/discover.h"
#include "modules/probe.h"
#include "zinc_buffer.h"
#include "zinc_error.h"

static bool relay(void *context, const zn_conform_result *result) {
    static const zn_test_outcome outcomes[] = {[ZN_CONFORM_PASSED] = ZN_TEST_PASSED,
                                               [ZN_CONFORM_FAILED] = ZN_TEST_FAILED,
                                               [ZN_CONFORM_DECLINED] = ZN_TEST_SKIPPED};
    const zn_backend_test_options *options = context;
    char margin[64] = "exact";
    if (result->tolerance > 0)
        snprintf(margin, sizeof margin, "error %.1e of %.0e", result->error, result->tolerance);
    return options->report(options->user, result->name, outcomes[result->outcome],
                           *result->detail ? result->detail : margin);
}

static zn_status open_target(const zn_settings *settings, zn_backend_report *report,
                             zn_backend *target, zn_error *err) {
    zn_probe(settings, false, report);
    *err = report->error;
    const zn_module *module;
    zn_status st = report->status;
    if (st == ZN_OK) st = zn_module_load(report->path, &module, err);
    if (st == ZN_OK) st = zn_check_module_sections(settings, module->name, err);
    if (st == ZN_OK)
        st = zn_backend_open(module, zn_settings_integer(settings, ZN_SET_DEVICE), settings, target,
                             err);
    if (st != ZN_OK) return zn_error_prefix(err, st, "backend %s", report->name);
    zn_log(ZN_LOG_INFO, "backend", "testing %s on %s", module->name, target->info.name);
    return ZN_OK;
}

zn_status zn_backend_test(const zn_settings *settings, const char *backend,
                          const zn_backend_test_options *options, zn_error *err) {
    if (zn_str_is(zn_str_of(backend), "auto"))
        return zn_fail(err, ZN_BAD_ARGUMENT, "name one backend to test; see zinc backend list");
    zn_backend target = {0}, reference = {0};
    zn_backend_list list;
    zn_status st = zn_discover(settings, backend, &list, err);
    if (st == ZN_OK) st = open_target(settings, &list.items[0], &target, err);
    if (st == ZN_OK) st = zn_backend_open_reference(&reference, err);
    if (st == ZN_OK) {
        zn_backend_test_options relayed = *options;
        const zn_conform_options suite = {.target = {target.module, target.device, target.index},
                                          .reference = {reference.module, reference.device, 0},
                                          .filter = options->filter,
                                          .seed = options->seed,
                                          .report = relay,
                                          .context = &relayed};
        st = zn_conform_run(&suite, &(zn_conform_totals){0}, err);
    }
    zn_backend_close(&reference);
    zn_backend_close(&target);
    free(list.items);
    return st;
}
