/* select.h: chooses the backend. Threads: one. */
#ifndef ZN_PLACEMENT_SELECT_H
#define ZN_PLACEMENT_SELECT_H

#include "placement/deploy.h"

/* Deploys the graph on the backend that the settings name or, for "auto", on the best one that
 * works, and logs one line that says which and why. *d is empty on failure. With a `fit` to
 * fill in, it logs nothing and stops before loading. */
zn_status zn_select_backend(zn_deployment *d, zn_model_graph *graph, const zn_settings *settings,
                            const zn_demand *demand, zn_fit *fit, zn_error *err);

#endif
