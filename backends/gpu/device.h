/* device.h: an open GPU, with its compiled kernels and its queue. */
#ifndef ZN_GPU_DEVICE_H
#define ZN_GPU_DEVICE_H

#include "kernels.h"
#include "queue.h"

struct zn_device {
    const zn_host *host;
    const zn_gpu_driver *driver;
    zn_gpu_context *context;
    zn_gpu_target *target;
    zn_gpu_tuning untimed; /* the target's, before any timing changed it */
    zn_gpu_kernel_cache kernels;
    zn_gpu_queue queue;
};

static inline uint64_t zn_gpu_largest_allocation(const zn_device *device) {
    uint64_t asked = (uint64_t)device->target->tuning.allocation_kib << 10;
    return asked ? zn_min(asked, device->target->max_allocation) : device->target->max_allocation;
}

enum { ZN_GPU_ALIGNMENT = 256 };

/* Takes `bytes` from the end of a growing region, and returns their offset. */
static inline uint64_t zn_gpu_reserve(uint64_t *end, uint64_t bytes) {
    uint64_t offset = *end;
    *end += zn_round_up(bytes, ZN_GPU_ALIGNMENT);
    return offset;
}

/* This is the module ABI's graph_claim. */
zn_status zn_gpu_graph_claim(zn_device *device, const zn_graph *graph, zn_verdict *verdicts,
                             zn_error *err);

#endif
