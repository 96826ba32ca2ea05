/* The probe's child process: it loads the module and opens its device, and may test its kernels. */
#include <unistd.h>

#include "modules/backend.h"
#include "modules/probe.h"
#include "modules/self_test.h"

static zn_status try_module(const char *path, const char *cases, const zn_settings *settings,
                            zn_backend_report *report, zn_error *err) {
    const zn_module *module;
    zn_backend backend = {0};
    zn_status st = zn_module_load(path, &module, err);
    if (st == ZN_OK) st = zn_module_list_devices(module, settings, report, err);
    if (st == ZN_OK)
        st = zn_backend_open(module, zn_settings_integer(settings, ZN_SET_DEVICE), settings,
                             &backend, err);
    if (st == ZN_OK && *cases) st = zn_self_test_here(&backend, cases, &report->cases_passed, err);
    zn_backend_close(&backend);
    return st;
}

int zn_probe_main(int argc, char **argv) {
    if (argc < 4) return 2;
    zn_backend_report report = {0};
    zn_settings *settings;
    zn_status st = zn_settings_create(&settings, &report.error);
    for (int i = 4; i + 1 < argc && st == ZN_OK; i += 2)
        st = zn_settings_set(settings, argv[i], argv[i + 1], ZN_FROM_FLAG, &report.error);
    if (st == ZN_OK) {
        /* Ends a hung child whose parent is no longer there to do it. */
        double timeout = zn_settings_real(settings, ZN_SET_PROBE_TIMEOUT);
        alarm((unsigned)(*argv[3] ? ZN_SELF_TEST_PATIENCE * timeout : timeout) + 5);
        st = try_module(argv[2], argv[3], settings, &report, &report.error);
    }
    report.status = st;
    zn_settings_destroy(settings);
    return write(ZN_PROBE_FD, &report, sizeof report) == sizeof report ? 0 : 1;
}
