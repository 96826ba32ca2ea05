/* demand.h: reads what the settings and an engine's options ask of a model's memory: the context,
 * the KV pool and its types. Threads: any. */
#ifndef ZN_ENGINE_DEMAND_H
#define ZN_ENGINE_DEMAND_H

#include "models/model.h"
#include "placement/deploy.h"

zn_kv_types zn_read_kv_types(const zn_settings *settings);
/* Fills in all of *demand but its rows for drafts. */
zn_status zn_read_demand(const zn_model *model, const zn_settings *settings,
                         const zn_engine_options *options, zn_demand *demand, zn_error *err);

#endif
