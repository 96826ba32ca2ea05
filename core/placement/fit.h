/* fit.h: memory planning, in the parts that make up zn_deploy_fit. Threads: one. */
#ifndef ZN_PLACEMENT_FIT_H
#define ZN_PLACEMENT_FIT_H

#include "placement/deploy.h"

/* Sets the graph's limits. Scratch memory follows them, so each is as small as it can be. */
void zn_fit_limits(const zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                   uint32_t context);
/* Returns the most rows that those limits allow in a run of the main stage. */
uint32_t zn_fit_step_rows(const zn_model_graph *graph);
/* Sets the free bytes of an open place, with the ledger locked. A limit of 0 is none. */
zn_status zn_fit_read_memory(zn_deployment *d, const zn_demand *demand, uint32_t place,
                             uint64_t limit, zn_error *err);
/* Counts the pages of each group that such a context needs. */
void zn_fit_least_pages(const zn_model_graph *graph, const zn_demand *demand, uint32_t context,
                        uint32_t pages[ZN_GROUP_COUNT]);
/* Returns roughly what a device has for weights and state, going by the last measure. */
double zn_fit_room(const zn_deployment *d, uint32_t place);
/* Returns what a place needs with that context, likewise. */
double zn_fit_need(const zn_deployment *d, const zn_model_graph *graph, const zn_demand *demand,
                   uint32_t place, uint32_t context);
/* Returns what the chosen device has left with that context, likewise; negative if it is short. */
double zn_fit_spare(const zn_deployment *d, const zn_model_graph *graph, const zn_demand *demand,
                    uint32_t context);
/* Returns what it has left with the whole pool that is wanted, likewise. */
double zn_fit_spare_with_pool(const zn_deployment *d, const zn_model_graph *graph,
                              const zn_demand *demand);
/* Measures the plan, and says whether the devices hold it with that context. */
zn_status zn_fit_try(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                     uint32_t context, bool *fits, zn_error *err);
/* Sets a measured plan's context, pool and shape to the most that every place holds. */
zn_status zn_fit_context(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                         zn_error *err);

/* offload.c has this search over placements, which is most of zn_deploy_fit. */
zn_status zn_fit_with_offload(zn_deployment *d, zn_model_graph *graph, const zn_settings *settings,
                              const zn_demand *demand, zn_error *err);

/* step_size.c has this, which follows it. It changes no placement, context or pool. */
zn_status zn_fit_longer_steps(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                              zn_error *err);

/* deploy.c has these three. The first opens the CPU, unless it is open. */
zn_status zn_deploy_open_host(zn_deployment *d, const zn_settings *settings, zn_error *err);
/* Replaces the places and the plan by those for d->placement. */
zn_status zn_deploy_place(zn_deployment *d, zn_model_graph *graph, zn_error *err);
/* Asks the chosen device again whether it takes every node, with the graph's present limits. */
bool zn_deploy_is_all_claimed(const zn_deployment *d, const zn_model_graph *graph);

#endif
