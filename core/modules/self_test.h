/* self_test.h: holds a module's main kernels against the CPU's reference before a model first
 * relies on them. Threads: any. */
#ifndef ZN_MODULES_SELF_TEST_H
#define ZN_MODULES_SELF_TEST_H

#include "modules/backend.h"

/* On each device that the settings choose, runs in a child the cases that bear on this graph and
 * have not passed before with this file, device, driver, module settings and tuning. Only passes
 * are remembered. It does nothing for the built-in CPU, or without backend.probe. */
zn_status zn_self_test_once(const zn_settings *settings, const zn_module *module, const char *path,
                            const zn_graph *graph, const char *tuning, zn_error *err);

/* Runs the cases that match a filter in this process, up to the first that fails. */
zn_status zn_self_test_here(const zn_backend *target, const char *cases, uint32_t *n_passed,
                            zn_error *err);

#endif
