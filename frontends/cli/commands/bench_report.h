/* bench_report.h: the parts of `zinc bench --report`, a block of Markdown for an owner to paste
 * into an issue. Each part is printed as soon as it is known, so a crash leaves those before it. No
 * path and no model's name is printed. Threads: the main thread. */
#ifndef CLI_BENCH_REPORT_H
#define CLI_BENCH_REPORT_H

#include "zinc.h"

/* Describes the machine and tests its best backend. *passed is false if a test failed. */
zn_status cli_report_machine(const zn_settings *settings, bool *passed, zn_error *err);
/* Says what is timed, and starts the table of rates. */
void cli_report_model(const zn_model *model, const zn_engine *engine);

#endif
