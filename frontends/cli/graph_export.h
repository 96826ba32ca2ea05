/* graph_export.h: the files of --graph-report and --graph-dot. Threads: the main thread. */
#ifndef CLI_GRAPH_EXPORT_H
#define CLI_GRAPH_EXPORT_H

#include "args.h"
#include "zinc.h"

static inline bool cli_wants_graph(const cli_args *args) {
    return cli_has(args, "--graph-report") || cli_has(args, "--graph-dot");
}

/* Writes whichever were asked for, from the engine or, for NULL, from a dry run of the model. */
zn_status cli_export_graph(const cli_args *args, const zn_model *model, const zn_engine *engine,
                           zn_error *err);

#endif
