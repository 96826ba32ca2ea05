/* device.h: an open GPU, with its compiled kernels and its queue. */
#ifndef ZN_GPU_DEVICE_H
#define ZN_GPU_DEVICE_H

#include "kernels.h"
#include "queue.h"

#define ZN_COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct zn_device {
    const zn_host *host;
    const zn_gpu_driver *driver;
    zn_gpu_context *context;
    zn_gpu_limits limits;
    zn_gpu_tuning tuning;
    zn_gpu_kernel_cache kernels;
    zn_gpu_queue queue;
};

static inline uint64_t zn_ceil_div(uint64_t a, uint64_t b) {
    return (a + b - 1) / b;
}

static inline uint64_t zn_round_up(uint64_t a, uint64_t multiple) {
    return zn_ceil_div(a, multiple) * multiple;
}

static inline uint64_t zn_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t zn_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

enum { ZN_GPU_ALIGNMENT = 256 };

/* Takes `bytes` from the end of a growing region, and returns their offset. */
static inline uint64_t zn_gpu_reserve(uint64_t *end, uint64_t bytes) {
    uint64_t offset = *end;
    *end += zn_round_up(bytes, ZN_GPU_ALIGNMENT);
    return offset;
}

/* In claim.c. */
zn_status zn_gpu_graph_claim(zn_device *device, const zn_graph *graph, zn_verdict *verdicts,
                             zn_error *err);

#endif
