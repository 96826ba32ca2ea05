/* check_drivers.h: why a GPU that is in the machine is not in use. Threads: the main thread. */
#ifndef CLI_CHECK_DRIVERS_H
#define CLI_CHECK_DRIVERS_H

#include "commands/findings.h"
#include "zinc.h"

/* Compares the PCI bus with what the probed backends found. `root` goes before /sys and /dev. */
void cli_check_drivers(cli_findings *f, const char *root, const zn_backend_report *backends,
                       size_t n_backends);

#endif
