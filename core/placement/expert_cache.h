/* expert_cache.h: plans the cache of experts that a GPU keeps for a model that does not fit it, and
 * says what to expect of that. Threads: one. */
#ifndef ZN_PLACEMENT_EXPERT_CACHE_H
#define ZN_PLACEMENT_EXPERT_CACHE_H

#include "placement/deploy.h"

/* Tells whether the devices and the graph allow a cache. */
bool zn_can_cache_experts(const zn_deployment *d, const zn_model_graph *graph);

/* Both leave the deployment planned and measured with a cache, if they set *caches. Of its
 * placement they keep the whole layers. The first gives the cache all that the context leaves, if
 * that is worth having. The second gives it that percent of so many layers' experts. */
zn_status zn_fit_expert_cache(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                              uint32_t context, bool *caches, zn_error *err);
zn_status zn_set_expert_cache(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                              uint32_t n_layers, uint32_t percent, bool *caches, zn_error *err);

/* Gives a fitted deployment's cache, if it has one, the CPU's threads for its misses. */
zn_status zn_start_expert_worker(zn_deployment *d, const zn_model_graph *graph, zn_error *err);

/* Returns the bytes that the host has for the model, with any experts that it reads from the file.
 */
uint64_t zn_offloaded_bytes(const zn_deployment *d);
/* Returns the share of its experts that the cache holds, or 0 if there is none. */
double zn_expert_cache_share(const zn_deployment *d);
/* Estimates the share of a trained model's choices that it finds there. */
double zn_expected_hits(const zn_deployment *d);
/* Estimates how many times longer the model's experts take than if all were on the device. */
double zn_expert_slowdown(const zn_deployment *d, const zn_model_graph *graph);
/* Estimates the tokens a second of one short answer; 0 if that depends on the disk. */
double zn_expected_rate(const zn_deployment *d, const zn_model_graph *graph);

#endif
