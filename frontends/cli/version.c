#include "commands.h"

static zn_status run_version(const cli_args *args, zn_error *err) {
    (void)args;
    (void)err;
    puts("zinc " ZINC_VERSION);
    return ZN_OK;
}

const cli_command cli_version = {
    .name = "version",
    .operands = "",
    .summary = "Print the version (also --version)",
    .run = run_version,
};
