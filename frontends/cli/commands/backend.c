/* zinc backend: lists the backends, and runs the conformance suite on one. */
#include <stdlib.h>

#include "commands.h"
#include "common.h"

/* ---- backend list ---- */

static const char *class_name(uint32_t device_class) {
    switch (device_class) {
    case ZN_DEVICE_SOFTWARE: return "software";
    case ZN_DEVICE_CPU: return "cpu";
    case ZN_DEVICE_INTEGRATED: return "integrated";
    case ZN_DEVICE_DISCRETE: return "discrete";
    default: return "unknown";
    }
}

static void print_report(const zn_backend_report *report) {
    printf("%s (%s)\n", report->name, *report->path ? report->path : "built in");
    for (uint32_t i = 0; i < report->n_devices; i++) {
        const zn_device_info *d = &report->devices[i];
        printf("  %u: %s, %s, %.1f GiB%s%s\n", i, d->name, class_name(d->device_class),
               (double)d->memory_bytes / (1 << 30), *d->driver ? ", " : "", d->driver);
        if (*d->caveat) printf("     note: %s\n", d->caveat);
    }
    if (report->status != ZN_OK) printf("  unusable: %s\n", report->error.message);
}

static zn_status run_list(const cli_args *args, zn_error *err) {
    zn_backend_report *reports;
    size_t count;
    zn_status st = zn_backend_find(args->settings, &reports, &count, err);
    for (size_t i = 0; i < count; i++) {
        zn_backend_probe(args->settings, &reports[i]);
        print_report(&reports[i]);
    }
    free(reports);
    return st;
}

const cli_command cli_backend_list = {
    .name = "backend list",
    .operands = "",
    .summary = "List every backend, with its devices or why it is unusable",
    .run = run_list,
};

/* ---- backend test ---- */

static bool print_case(void *user, const char *name, zn_test_outcome outcome, const char *detail) {
    static const char *const words[] = {
        [ZN_TEST_PASSED] = "ok", [ZN_TEST_FAILED] = "FAIL", [ZN_TEST_SKIPPED] = "skip"};
    uint32_t *counts = user;
    counts[outcome]++;
    printf("%-4s %-44s %s\n", words[outcome], name, detail);
    return fflush(stdout) == 0;
}

static zn_status run_test(const cli_args *args, zn_error *err) {
    uint32_t counts[ZN_TEST_OUTCOMES] = {0};
    int64_t seed = zn_settings_integer(args->settings, ZN_SET_SEED);
    const zn_backend_test_options options = {.filter = cli_value(args, "--filter"),
                                             .seed = seed < 0 ? 1 : seed,
                                             .report = print_case,
                                             .user = counts};
    zn_status st = zn_backend_test(args->settings, args->operands[0], &options, err);
    uint32_t passed = counts[ZN_TEST_PASSED], failed = counts[ZN_TEST_FAILED];
    if (passed + failed + counts[ZN_TEST_SKIPPED] > 0)
        printf("%u passed, %u failed, %u skipped\n", passed, failed, counts[ZN_TEST_SKIPPED]);
    if (st == ZN_OK && passed + failed == 0)
        return zn_fail(err, ZN_FAILED,
                       "%s declined every case, so nothing was tested; each line gives its reason",
                       args->operands[0]);
    if (st != ZN_OK || failed == 0) return st;
    return zn_fail(err, ZN_FAILED, "%s does not conform; --filter NAME reruns one case",
                   args->operands[0]);
}

const cli_command cli_backend_test = {
    .name = "backend test",
    .operands = "NAME|PATH",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Check a backend's ops and fusions against the reference",
    .options =
        (const cli_option[]){
            {"--filter", "WORD,...", "Run only the cases whose names have one of these"}, {0}},
    .run = run_test,
};
