/* cache.h: a program's expert cache, as the rest of the library sees it. docs/contributing/gpu.md
 * says how it works. Each function accepts a program that has none. */
#ifndef ZN_GPU_EXPERTS_CACHE_H
#define ZN_GPU_EXPERTS_CACHE_H

#include "lower.h"
#include "plan.h"
#include "zinc_experts.h"

/* ---- Planning, which touches no device ---- */

/* Finds the mixtures among a segment's fused ops, and marks their projections as cached. */
zn_status zn_gpu_find_mixtures(zn_program *program, const zn_expert_cache_desc *desc,
                               zn_gpu_segment *segment, const bool *carried, zn_error *err);
/* Once every segment's are found, this places their pools, and the cache's part of scratch. */
zn_status zn_gpu_lay_out_cache(zn_program *program, zn_error *err);
/* Returns the bytes of all the experts that the cache stands for. */
uint64_t zn_gpu_cached_bytes(const zn_program *program);

/* Tells whether such a run is one recording, whose kernels poll for the host's results. */
bool zn_gpu_run_polls(const zn_program *program, const zn_gpu_segment *segment,
                      const uint32_t *dims);
/* In such a run, these append the launches that come before an op, and return whether there is
 * one. The op must wait for the first kind, which may also follow the last op. It may run beside
 * the second, which waits for all before it. */
bool zn_gpu_lower_collect(zn_gpu_lowering *l, uint32_t op);
bool zn_gpu_lower_post(zn_gpu_lowering *l, uint32_t op);
/* Any other run has two more pieces for each mixture. Returns the op at which a piece ends,
 * unless it is the last. */
uint32_t zn_gpu_piece_end(const zn_program *program, const zn_gpu_segment *segment, uint32_t piece);

/* ---- Running ---- */

/* Copies the experts to pinned memory and fills the cache. Scratch must be in place. */
zn_status zn_gpu_cache_start(zn_program *program, zn_error *err);
/* Queues the plan of a segment that has mixtures, within a submission. */
zn_status zn_gpu_run_mixtures(zn_program *program, const zn_gpu_segment *segment,
                              const zn_gpu_plan *plan, const uint32_t *dims, zn_error *err);
/* The device's main queue must be idle or lost. */
void zn_gpu_cache_destroy(zn_program *program);

extern const zn_experts_extension zn_gpu_experts;

#endif
