/* zinc_cpu.h: the CPU module, which is linked in and speaks the same ABI as every other. */
#ifndef ZINC_CPU_H
#define ZINC_CPU_H

#include "zinc_experts.h"

/* Returns NULL for an ABI version that it cannot serve. A device uses the host given last before it
 * was opened. The options are `threads` (0, the default, is one for each core), `reference` (1 runs
 * the scalar f32 reference of every op) and `isa` (auto, or the name of an instruction set). */
const zn_module *zn_cpu_module(const zn_host *host);

/* Returns the RAM that can be had without swapping, within the cgroups' limits. */
uint64_t zn_cpu_free_memory(void);

/* These are a zn_row_reader's `read` and `locate`, whose reader is a program of this module. */
int zn_cpu_read_rows(void *reader, uint32_t value, uint64_t first, uint32_t count, uint8_t *dst,
                     uint64_t stride);
void *zn_cpu_locate_rows(void *reader, uint32_t value, zn_interleaving *layout, uint64_t *bytes);

/* An expert worker computes another module's missed experts on the threads of an open device. */
typedef struct zn_cpu_expert_worker zn_cpu_expert_worker;

/* It takes matrices of up to that many columns. The caller owns *out, which is NULL on failure. */
zn_status zn_cpu_expert_worker_create(zn_device *device, uint32_t most_columns,
                                      zn_cpu_expert_worker **out, zn_error *err);
/* Accepts NULL. */
void zn_cpu_expert_worker_destroy(zn_cpu_expert_worker *worker);
/* This is a zn_expert_cache_desc's `compute`. It waits while another thread runs on the device. */
void zn_cpu_compute_experts(void *worker, const zn_expert_job *job);
/* These are its `layout` and `interleave`. */
zn_interleaving zn_cpu_expert_layout(void *worker, uint32_t type);
void zn_cpu_interleave_expert(void *worker, const zn_value_desc *matrix, const void *rows,
                              uint32_t count, uint8_t *dst);

#endif
