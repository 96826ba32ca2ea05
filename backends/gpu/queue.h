/* queue.h: tickets, and the pinned memory through which a run's inputs and outputs pass. */
#ifndef ZN_GPU_QUEUE_H
#define ZN_GPU_QUEUE_H

#include "pool.h"
#include "zinc_gpu.h"

enum { ZN_GPU_MAX_IN_FLIGHT = 8 };

/* A delivery is the bytes of a submission's staging memory that go to the caller once it
 * completes. */
typedef struct zn_gpu_delivery {
    void *dst;
    uint64_t offset, bytes;
} zn_gpu_delivery;

typedef struct zn_gpu_submission {
    zn_ticket ticket; /* 0 when free */
    zn_gpu_fence *fence;
    uint8_t *staging;
    uint64_t staging_bytes;
    zn_gpu_delivery *deliveries;
    uint32_t n_deliveries, max_deliveries;
} zn_gpu_submission;

typedef struct zn_gpu_queue {
    zn_gpu_submission submissions[ZN_GPU_MAX_IN_FLIGHT];
    zn_ticket issued, completed;
    _Atomic zn_ticket reached; /* `completed`, for other threads */
    bool naps;                 /* a wait must not spin, since other threads need every core */
    zn_pool *copiers;          /* NULL until a large copy needs them */
    bool lost;
    zn_error loss;
} zn_gpu_queue;

/* Gives a free submission with that much room, after waiting for the oldest if need be. Queue its
 * work, then end it. */
zn_status zn_gpu_submission_begin(zn_device *device, uint64_t staging_bytes, uint32_t n_deliveries,
                                  zn_gpu_submission **out, zn_error *err);
/* `status` is that of queueing the work. Part of it may have been queued, so a failure loses the
 * device. */
zn_status zn_gpu_submission_end(zn_device *device, zn_gpu_submission *submission, zn_status status,
                                zn_ticket *ticket, zn_error *err);

/* Copies to or from staging memory, on several threads if there is much. */
void zn_gpu_copy_staged(zn_device *device, void *dst, const void *src, uint64_t bytes);

/* Judges a failure that came before any work was queued. Returns `status`, or ZN_DEVICE_LOST if the
 * device no longer runs even an empty submission. */
zn_status zn_gpu_queue_diagnose(zn_device *device, zn_status status, zn_error *err);

zn_status zn_gpu_wait(zn_device *device, zn_ticket ticket, uint64_t timeout_ns, zn_error *err);
/* Waits for a fence, but not for ever. */
zn_status zn_gpu_await_fence(const zn_device *device, zn_gpu_fence *fence, zn_error *err);
/* Waits for everything queued. */
zn_status zn_gpu_queue_drain(zn_device *device, zn_error *err);
/* Frees what the submissions hold. The queue must be idle or lost, and stays usable. */
void zn_gpu_queue_release(zn_device *device);

#endif
