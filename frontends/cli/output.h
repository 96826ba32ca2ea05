/* output.h: a file that a flag names for a command's result. It never replaces an input, and it
 * appears whole or not at all. Threads: the main thread. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "args.h"
#include "zinc_file.h"

/* Write to `stream`. A pipe, a device or zinc's own stdout is written in place. */
typedef struct {
    const char *path; /* borrowed */
    FILE *stream;
    zn_atomic_file file;
} cli_output;

/* Opens the file that the flag names. It refuses a model, the ini file, standard input, and the
 * file that `other_flag` names. */
zn_status cli_output_open(const cli_args *args, const char *flag, const char *other_flag,
                          cli_output *out, zn_error *err);
/* Keeps the file if `st` is ZN_OK, and otherwise leaves any older one as it was. Returns `st`, or
 * the failure to write. Accepts {0}. */
zn_status cli_output_close(cli_output *out, zn_status st, zn_error *err);

#endif
