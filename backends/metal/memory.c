/* memory.c: Metal buffers, with zero-copy wrapping of the mapped file. All are in unified memory,
 * which the CPU and the GPU share. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "context.h"

enum { OPTIONS = MTLResourceStorageModeShared | MTLResourceHazardTrackingModeTracked };

/* These say how kernels use a buffer. */
enum { STAGING = 0, WEIGHTS = MTLResourceUsageRead, ANY = WEIGHTS | MTLResourceUsageWrite };

typedef struct zn_mtl_allocation {
    struct zn_mtl_allocation *next;
    id buffer;
    NSUInteger usage;
    uint64_t start, bytes; /* the host's address for staging, and else the GPU's */
} allocation;

static bool holds(const allocation *a, bool on_host, uint64_t address) {
    return (a->usage == STAGING) == on_host && address - a->start < a->bytes;
}

static zn_mtl_region find_region(const zn_gpu_context *c, bool on_host, uint64_t address) {
    const allocation *a = c->allocations;
    while (a && !holds(a, on_host, address)) a = a->next;
    assert(a);
    return (zn_mtl_region){a->buffer, address - a->start};
}

zn_mtl_region zn_mtl_device_region(const zn_gpu_context *c, zn_gpu_address address) {
    return find_region(c, false, address);
}

zn_mtl_region zn_mtl_host_region(const zn_gpu_context *c, const void *pointer) {
    return find_region(c, true, (uintptr_t)pointer);
}

void zn_mtl_use_buffers(const zn_gpu_context *c, id encoder) {
    for (const allocation *a = c->allocations; a; a = a->next)
        if (a->usage != STAGING) ZN_SEND(encoder, use, a->buffer, a->usage);
}

/* A residency set keeps the buffers wired between command buffers, so that a step does not wait for
 * that to be done again. Encoders still name them, which orders their work. Without a set nothing
 * is lost but that time, and messages to nil do nothing. */
void zn_mtl_residency_open(zn_gpu_context *c) {
    id descriptor = zn_mtl_new(zn_mtl.MTLResidencySetDescriptor), error = NULL;
    c->residency = ZN_SEND(c->device, new_residency_set, descriptor, &error);
    ZN_SEND(descriptor, release);
    if (!c->residency) return;
    ZN_SEND(c->queue, add_residency_set, c->residency);
    ZN_SEND(c->residency, request_residency);
}

void zn_mtl_residency_close(zn_gpu_context *c) {
    if (!c->residency) return;
    ZN_SEND(c->residency, end_residency);
    ZN_SEND(c->queue, remove_residency_set, c->residency);
    ZN_SEND(c->residency, release);
}

static zn_status memory(zn_gpu_context *c, uint64_t *free_bytes, uint64_t *total, zn_error *err) {
    (void)err;
    id pool = zn_mtl_pool_begin();
    *total = ZN_SEND(c->device, working_set);
    *free_bytes = *total - zn_min(*total, ZN_SEND(c->device, allocated));
    return zn_mtl_pool_end(pool, ZN_OK);
}

/* Takes over a buffer, and lists it first. */
static zn_status adopt(zn_gpu_context *c, id buffer, uint64_t bytes, NSUInteger usage,
                       zn_error *err) {
    allocation *a = malloc(sizeof *a);
    if (!a) {
        ZN_SEND(buffer, release);
        return zn_module_out_of_memory(err);
    }
    uint64_t start =
        usage == STAGING ? (uintptr_t)ZN_SEND(buffer, contents) : ZN_SEND(buffer, gpu_address);
    *a = (allocation){c->allocations, buffer, usage, start, bytes};
    c->allocations = a;
    if (usage == STAGING) return ZN_OK;
    ZN_SEND(c->residency, add_allocation, buffer);
    ZN_SEND(c->residency, commit_set);
    return ZN_OK;
}

static zn_status create(zn_gpu_context *c, uint64_t bytes, NSUInteger usage, zn_error *err) {
    uint64_t largest = ZN_SEND(c->device, largest_buffer);
    bytes = zn_max(bytes, 4);
    id buffer = bytes <= largest ? ZN_SEND(c->device, new_buffer, bytes, OPTIONS) : NULL;
    if (buffer) return adopt(c, buffer, bytes, usage, err);
    return zn_fail(err, ZN_NO_MEMORY,
                   "Metal has no buffer of %.0f MiB (its largest is %.0f); close other programs, "
                   "or use a shorter context or a smaller model",
                   (double)bytes / (1 << 20), (double)largest / (1 << 20));
}

static zn_status allocate(zn_gpu_context *c, uint64_t bytes, zn_gpu_address *out, zn_error *err) {
    id pool = zn_mtl_pool_begin();
    zn_status st = create(c, bytes, ANY, err);
    if (st == ZN_OK) *out = c->allocations->start;
    return zn_mtl_pool_end(pool, st);
}

static zn_status allocate_host(zn_gpu_context *c, uint64_t bytes, void **out, zn_error *err) {
    id pool = zn_mtl_pool_begin();
    zn_status st = create(c, bytes, STAGING, err);
    if (st == ZN_OK) *out = ZN_SEND(c->allocations->buffer, contents);
    return zn_mtl_pool_end(pool, st);
}

/* Metal wraps whole pages only, and need not wrap any that are not one mapping. */
static zn_status borrow(zn_gpu_context *c, const void *data, uint64_t bytes, zn_gpu_address *out,
                        zn_error *err) {
    id pool = zn_mtl_pool_begin(), buffer = NULL;
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), lead = (uintptr_t)data % page;
    uint64_t length = zn_round_up(lead + bytes, page);
    if (length <= ZN_SEND(c->device, largest_buffer))
        buffer = ZN_SEND(c->device, wrap_buffer, (const char *)data - lead, length, OPTIONS, NULL);
    zn_status st =
        buffer ? adopt(c, buffer, length, WEIGHTS, err) : create(c, length, WEIGHTS, err);
    if (st != ZN_OK) return zn_mtl_pool_end(pool, st);
    *out = c->allocations->start + lead;
    if (!buffer) {
        memcpy((char *)ZN_SEND(c->allocations->buffer, contents) + lead, data, bytes);
        c->host->weights_copied(data, bytes);
    }
    char line[100];
    snprintf(line, sizeof line, "Metal %s %.1f MiB of weights",
             buffer ? "reads in place" : "would not map, and so copied,",
             (double)bytes / (1 << 20));
    c->host->log(buffer ? ZN_LOG_DEBUG : ZN_LOG_INFO, line);
    return zn_mtl_pool_end(pool, ZN_OK);
}

/* Every launch uses every buffer, and the host may unmap a borrowed one at once. So this waits. */
static void destroy(zn_gpu_context *c, bool on_host, uint64_t address) {
    allocation **link = &c->allocations;
    while (!holds(*link, on_host, address)) link = &(*link)->next;
    allocation *a = *link;
    *link = a->next;
    id pool = zn_mtl_pool_begin();
    if (!on_host) {
        zn_mtl_finish(c);
        ZN_SEND(c->residency, remove_allocation, a->buffer);
        ZN_SEND(c->residency, commit_set);
    }
    ZN_SEND(a->buffer, release);
    ZN_SEND(pool, drain);
    free(a);
}

static void release(zn_gpu_context *c, zn_gpu_address address) {
    destroy(c, false, address);
}

static void release_host(zn_gpu_context *c, void *pointer) {
    destroy(c, true, (uintptr_t)pointer);
}

void zn_mtl_fill_memory_functions(zn_gpu_driver *driver) {
    driver->memory = memory;
    driver->allocate = allocate;
    driver->borrow = borrow;
    driver->release = release;
    driver->allocate_host = allocate_host;
    driver->release_host = release_host;
}
