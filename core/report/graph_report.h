/* graph_report.h: a decode step as JSON, in the original ZINC's fields. Threads: the engine's. */
#ifndef ZN_REPORT_GRAPH_REPORT_H
#define ZN_REPORT_GRAPH_REPORT_H

#include "placement/deploy.h"

/* The deployment need not have a runner. The caller owns *out, which is NULL on failure. */
zn_status zn_graph_report(const zn_model_graph *graph, const zn_deployment *deployment,
                          const char *architecture, struct json_t **out, zn_error *err);

#endif
