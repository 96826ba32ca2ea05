/* conform_cpu ISA|reference [FILTER [SEED]]: the conformance suite on one of the CPU's paths. It
 * needs only the C library, so that it can be built for another architecture and emulated. */
#include <stdlib.h>
#include <string.h>

#include "ops/host.h"

enum { SKIPPED = 77 };

static bool print_result(void *context, const zn_conform_result *result) {
    (void)context;
    static const char *const words[] = {"pass", "FAIL", "DECLINED"};
    printf("%-8s %-44s %.1e of %.1e  %s\n", words[result->outcome], result->name, result->error,
           result->tolerance, result->detail);
    fflush(stdout);
    return true;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs("usage: conform_cpu ISA|reference [FILTER [SEED]]\n", stderr);
        return 2;
    }
    zn_conform_options options = {
        .filter = argc > 2 ? argv[2] : NULL,
        .seed = argc > 3 ? strtoull(argv[3], NULL, 10) : 1,
        .report = print_result,
    };
    zn_error err = {0};
    zn_status status = !strcmp(argv[1], "reference")
                           ? zn_test_open_cpu("reference", "1", &options.target, &err)
                           : zn_test_open_cpu("isa", argv[1], &options.target, &err);
    if (status == ZN_UNSUPPORTED) {
        printf("skipped: %s\n", err.message);
        return SKIPPED;
    }
    zn_conform_totals totals = {0};
    if (status == ZN_OK) status = zn_test_open_cpu("reference", "1", &options.reference, &err);
    if (status == ZN_OK) status = zn_conform_run(&options, &totals, &err);
    if (status != ZN_OK) fprintf(stderr, "%s\n", err.message);
    if (options.target.device) options.target.module->device_close(options.target.device);
    if (options.reference.device) options.reference.module->device_close(options.reference.device);
    printf("%u passed, %u failed, %u declined\n", totals.passed, totals.failed, totals.declined);
    return status != ZN_OK || totals.failed || totals.declined;
}
