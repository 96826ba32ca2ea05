/* queue.c: asynchronous submission, with several runs in flight, each with a fence and a pinned
 * staging buffer. */
#include "queue.h"

#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "zinc_platform.h"

/* Pinning memory is slow and may stall the device, so start with what most runs need. */
enum { LEAST_STAGING = 256 << 10 };
/* No step is this slow on a working device. */
enum { DEADLINE_SECONDS = 600 };

/* The device stands idle while pages of the KV cache are swapped, and one thread fills fresh memory
 * at a small part of the bus's rate. */
enum { COPY_PIECE = 1 << 20, LEAST_SHARED_COPY = 3 * COPY_PIECE, MOST_COPIERS = 8 };

typedef struct host_copy {
    uint8_t *dst;
    const uint8_t *src;
    uint64_t bytes;
} host_copy;

static void copy_pieces(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    (void)thread;
    const host_copy *c = context;
    uint64_t first = (uint64_t)begin * COPY_PIECE;
    memcpy(c->dst + first, c->src + first, zn_min((uint64_t)end * COPY_PIECE, c->bytes) - first);
}

void zn_gpu_copy_staged(zn_device *device, void *dst, const void *src, uint64_t bytes) {
    zn_gpu_queue *queue = &device->queue;
    bool shares = bytes >= LEAST_SHARED_COPY && !queue->naps;
    if (shares && !queue->copiers) {
        uint64_t threads = zn_min(zn_usable_cpus(), device->target->tuning.stream_threads);
        zn_error ignored;
        zn_pool_create((uint32_t)zn_min(threads, MOST_COPIERS), &queue->copiers, &ignored);
    }
    if (shares && queue->copiers)
        zn_pool_run(queue->copiers, (uint32_t)zn_ceil_div(bytes, COPY_PIECE), 1, copy_pieces,
                    &(host_copy){dst, src, bytes});
    else
        memcpy(dst, src, bytes);
}

static zn_status report_loss(const zn_gpu_queue *queue, zn_error *err) {
    if (err) *err = queue->loss;
    return ZN_DEVICE_LOST;
}

static zn_status lose(zn_gpu_queue *queue, const zn_error *cause) {
    queue->lost = true;
    zn_error_set(&queue->loss, "%s", cause ? cause->message : "the device failed");
    return ZN_DEVICE_LOST;
}

static zn_gpu_submission *find(zn_gpu_queue *queue, zn_ticket ticket) {
    for (size_t i = 0; i < ZN_GPU_MAX_IN_FLIGHT; i++)
        if (queue->submissions[i].ticket == ticket) return &queue->submissions[i];
    return NULL;
}

zn_status zn_gpu_wait(zn_device *device, zn_ticket ticket, uint64_t timeout_ns, zn_error *err) {
    zn_gpu_queue *queue = &device->queue;
    if (ticket <= queue->completed) return ZN_OK;
    if (queue->lost) return report_loss(queue, err);
    if (ticket > queue->issued)
        return zn_fail(err, ZN_BAD_ARGUMENT, "that ticket was never issued");

    if (queue->naps && timeout_ns == ZN_WAIT_FOREVER) timeout_ns--; /* a timed wait sleeps */
    zn_status st = device->driver->await(device->context, find(queue, ticket)->fence, timeout_ns,
                                         &queue->loss);
    if (st == ZN_TIMEOUT) return zn_fail(err, ZN_TIMEOUT, "the device is still working");
    queue->lost = st != ZN_OK;
    if (queue->lost) return report_loss(queue, err);

    while (queue->completed < ticket) {
        zn_gpu_submission *done = find(queue, ++queue->completed);
        for (uint32_t i = 0; i < done->n_deliveries; i++) {
            const zn_gpu_delivery *d = &done->deliveries[i];
            zn_gpu_copy_staged(device, d->dst, done->staging + d->offset, d->bytes);
        }
        done->ticket = 0;
    }
    queue->reached = ticket;
    return ZN_OK;
}

zn_status zn_gpu_await_fence(const zn_device *device, zn_gpu_fence *fence, zn_error *err) {
    const zn_gpu_driver *driver = device->driver;
    double end = zn_gpu_seconds() + device->target->tuning.spin_us * 1e-6;
    zn_status st = ZN_TIMEOUT;
    while (st == ZN_TIMEOUT && zn_gpu_seconds() < end)
        st = driver->await(device->context, fence, 0, err);
    if (st == ZN_TIMEOUT)
        st = driver->await(device->context, fence, DEADLINE_SECONDS * UINT64_C(1000000000), err);
    if (st != ZN_TIMEOUT) return st;
    return zn_fail(err, ZN_DEVICE_LOST,
                   "the GPU has not finished a layer in %d seconds; check the card and its driver",
                   DEADLINE_SECONDS);
}

zn_status zn_gpu_queue_drain(zn_device *device, zn_error *err) {
    return zn_gpu_wait(device, device->queue.issued, ZN_WAIT_FOREVER, err);
}

static zn_status make_room(zn_device *device, zn_gpu_submission *s, uint64_t staging_bytes,
                           uint32_t n_deliveries, zn_error *err) {
    const zn_gpu_driver *driver = device->driver;
    if (n_deliveries > s->max_deliveries) {
        zn_gpu_delivery *grown = realloc(s->deliveries, n_deliveries * sizeof *grown);
        if (!grown) return zn_module_out_of_memory(err);
        s->deliveries = grown;
        s->max_deliveries = n_deliveries;
    }
    if (staging_bytes > s->staging_bytes) {
        if (s->staging) driver->release_host(device->context, s->staging);
        s->staging = NULL;
        s->staging_bytes = 0;
        uint64_t bytes = zn_round_up(staging_bytes, LEAST_STAGING);
        void *memory = NULL;
        zn_status st = driver->allocate_host(device->context, bytes, &memory, err);
        if (st != ZN_OK) return st;
        s->staging = memory;
        s->staging_bytes = bytes;
    }
    return s->fence ? ZN_OK : driver->create_fence(device->context, &s->fence, err);
}

zn_status zn_gpu_submission_begin(zn_device *device, uint64_t staging_bytes, uint32_t n_deliveries,
                                  zn_gpu_submission **out, zn_error *err) {
    zn_gpu_queue *queue = &device->queue;
    if (queue->lost) return report_loss(queue, err);
    if (!find(queue, 0)) {
        zn_status st = zn_gpu_wait(device, queue->completed + 1, ZN_WAIT_FOREVER, err);
        if (st != ZN_OK) return st;
    }
    /* The first free submission is always taken, so that few of them ever grow large. */
    *out = find(queue, 0);
    (*out)->n_deliveries = 0;
    return make_room(device, *out, staging_bytes, n_deliveries, err);
}

zn_status zn_gpu_submission_end(zn_device *device, zn_gpu_submission *submission, zn_status status,
                                zn_ticket *ticket, zn_error *err) {
    zn_gpu_queue *queue = &device->queue;
    if (status == ZN_OK) status = device->driver->signal(device->context, submission->fence, err);
    if (status != ZN_OK) return lose(queue, err);
    *ticket = submission->ticket = ++queue->issued;
    return ZN_OK;
}

zn_status zn_gpu_queue_diagnose(zn_device *device, zn_status status, zn_error *err) {
    if (status != ZN_FAILED) return status;
    zn_gpu_submission *empty = NULL;
    zn_ticket ticket;
    zn_error cause;
    zn_status st = zn_gpu_submission_begin(device, 0, 0, &empty, &cause);
    if (st == ZN_OK) st = zn_gpu_submission_end(device, empty, ZN_OK, &ticket, &cause);
    if (st == ZN_OK) st = zn_gpu_queue_drain(device, &cause);
    return st == ZN_OK || st == ZN_NO_MEMORY ? status : lose(&device->queue, err);
}

void zn_gpu_queue_release(zn_device *device) {
    zn_pool_destroy(device->queue.copiers);
    device->queue.copiers = NULL;
    for (size_t i = 0; i < ZN_GPU_MAX_IN_FLIGHT; i++) {
        zn_gpu_submission *s = &device->queue.submissions[i];
        if (s->fence) device->driver->release_fence(device->context, s->fence);
        if (s->staging) device->driver->release_host(device->context, s->staging);
        free(s->deliveries);
        *s = (zn_gpu_submission){0};
    }
}
