/* probe.h: tries a module in a child process, where it can crash or hang and do no harm. This
 * guards against accidents; it is no sandbox. Threads: any. */
#ifndef ZN_MODULES_PROBE_H
#define ZN_MODULES_PROBE_H

#include "zinc.h"

/* The child is run as `zinc ZN_PROBE_COMMAND PATH CASES [KEY VALUE]...`, with settings as the
 * pairs. It opens the device, runs any cases of the self-test, and writes one zn_backend_report to
 * this descriptor. */
#define ZN_PROBE_FD 3

/* A child with cases may take this many times backend.probe_timeout, since it compiles kernels. */
#define ZN_SELF_TEST_PATIENCE 5

/* Fills in a report that has its name and path. A success is remembered until the module's file
 * changes or the machine restarts; `afresh` ignores that memory. */
void zn_probe(const zn_settings *settings, bool afresh, zn_backend_report *report);

/* Runs zn_self_test_here in a child. Nothing is remembered. */
zn_status zn_probe_cases(const zn_settings *settings, const char *path, uint32_t device,
                         const char *cases, uint32_t *n_passed, zn_error *err);

#endif
