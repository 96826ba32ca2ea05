/* workload.h: a few made-up layers to time kernels on. Their weights exceed any GPU's caches. */
#ifndef ZN_GPU_WORKLOAD_H
#define ZN_GPU_WORKLOAD_H

#include "device.h"

typedef struct zn_gpu_workload zn_gpu_workload;

/* Makes a workload for steps of `rows` rows. *out is NULL on failure. */
zn_status zn_gpu_workload_create(uint32_t rows, uint32_t columns, zn_gpu_workload **out,
                                 zn_error *err);
/* The workload's programs must be destroyed first. Accepts NULL. */
void zn_gpu_workload_destroy(zn_gpu_workload *w);

/* Gives a digest of the launches that a step takes with the device's present tuning. */
zn_status zn_gpu_workload_digest(const zn_gpu_workload *w, zn_device *device, uint64_t *digest,
                                 zn_error *err);
/* Makes its program and runs a step, whose rows x columns results go to `result`. The caller
 * destroys *out, after a failure too. */
zn_status zn_gpu_workload_start(const zn_gpu_workload *w, zn_device *device, zn_program **out,
                                float *result, zn_error *err);
/* Runs that many steps, and waits for the last. */
zn_status zn_gpu_workload_repeat(const zn_gpu_workload *w, zn_program *program, uint32_t steps,
                                 zn_error *err);

#endif
