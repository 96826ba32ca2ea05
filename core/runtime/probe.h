/* probe.h: tries a module in a child process, where it can crash or hang and do no harm. This
 * guards against accidents; it is no sandbox. Threads: any. */
#ifndef ZN_RUNTIME_PROBE_H
#define ZN_RUNTIME_PROBE_H

#include "zinc.h"

/* The child is run as `zinc ZN_PROBE_COMMAND PATH [KEY VALUE]...`, with settings as the pairs, and
 * writes one zn_backend_report to this descriptor. */
#define ZN_PROBE_FD 3

/* Fills in a report that has its name and path. A success is remembered until the module's file
 * changes or the machine restarts; `afresh` ignores that memory. */
void zn_probe(const zn_settings *settings, bool afresh, zn_backend_report *report);

#endif
