/* mapped.h: offloaded matrices that the RAM cannot hold stay in the mapped file. */
#ifndef ZN_PLACEMENT_MAPPED_H
#define ZN_PLACEMENT_MAPPED_H

#include "placement/deploy.h"

/* If the host's part of a measured deployment would not fit with the least context, this flags
 * matrices until it leaves room for `context`, and measures again. */
zn_status zn_map_overflow(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                          uint32_t context, zn_error *err);
/* Warns of what that will cost, if anything. */
void zn_log_mapped(const zn_deployment *d);

#endif
