/* zinc version: prints the build and the installed backends. */
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "common.h"

json_t *cli_describe_build(const zn_backend_report *backends, size_t n_backends) {
    char names[1024] = "";
    for (size_t i = 0; i < n_backends; i++) {
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", i ? "," : "", backends[i].name);
    }
    return json_pack("{s:s, s:s, s:s, s:s, s:o}", "version", ZINC_VERSION, "commit", ZINC_COMMIT,
                     "target", ZINC_TARGET, "optimize", ZINC_OPTIMIZE, "backend",
                     zn_json_lossy_text(names));
}

static zn_status run_version(const cli_args *args, zn_error *err) {
    zn_backend_report *backends;
    size_t count;
    zn_status st = zn_backend_find(args->settings, &backends, &count, err);
    if (st != ZN_OK) return st;
    json_t *build = cli_describe_build(backends, count);
    free(backends);
    if (!build) return zn_out_of_memory(err);
    if (cli_has(args, "--json")) return cli_print_json(json_pack("{s:o}", "build", build), err);
    printf("zinc %s\ncommit: %s\ntarget: %s\noptimize: %s\nbackends: %s\n", ZINC_VERSION,
           ZINC_COMMIT, ZINC_TARGET, ZINC_OPTIMIZE,
           json_string_value(json_object_get(build, "backend")));
    json_decref(build);
    return ZN_OK;
}

const cli_command cli_version = {
    .name = "version",
    .operands = "",
    .summary = "Print the version and the installed backends (also --version)",
    .options = (const cli_option[]){{"--json", NULL, "Print one JSON object"}, {0}},
    .run = run_version,
};
