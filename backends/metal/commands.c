/* commands.c: command buffers, copies and fences. Metal orders encoders by the buffers that they
 * use, within a command buffer and from one to the next. */
#include <stdlib.h>

#include "context.h"

enum { POLL_NS = 50000 };

/* The library's copies of one kind never touch the same bytes within a submission, so they can
 * share an encoder whether or not that keeps them in order. */
enum { UPLOAD, DOWNLOAD, COPY, ZERO };

struct zn_gpu_fence {
    uint64_t count; /* of the command buffers that must have ended */
};

/* Lets go of the oldest command buffer if it has ended, or once it has. */
static bool retire(zn_gpu_context *c, bool waits) {
    id oldest = c->committed[c->n_ended % ZN_MTL_MAX_COMMITTED];
    if (waits) ZN_SEND(oldest, wait);
    NSUInteger status = ZN_SEND(oldest, status);
    if (!waits && status != MTLCommandBufferStatusCompleted &&
        status != MTLCommandBufferStatusError)
        return false;
    if (status != MTLCommandBufferStatusCompleted && !c->lost) {
        c->lost = true;
        zn_error_set(&c->loss,
                     "the GPU failed: %s. If memory ran short, use a shorter context or a smaller "
                     "model; else run `zinc backend test metal` and report what it prints",
                     zn_mtl_error_text(ZN_SEND(oldest, error)));
    }
    ZN_SEND(oldest, release);
    c->n_ended++;
    return true;
}

static void end_blits(zn_gpu_context *c) {
    ZN_SEND(c->blits, end_encoding);
    ZN_SEND(c->blits, release);
    c->blits = NULL;
}

void zn_mtl_commit(zn_gpu_context *c) {
    if (!c->open) return;
    end_blits(c);
    if (c->n_committed - c->n_ended == ZN_MTL_MAX_COMMITTED) retire(c, true);
    ZN_SEND(c->open, commit);
    c->committed[c->n_committed++ % ZN_MTL_MAX_COMMITTED] = c->open;
    c->open = NULL;
}

void zn_mtl_finish(zn_gpu_context *c) {
    zn_mtl_commit(c);
    while (c->n_ended < c->n_committed) retire(c, true);
}

/* Returns the open command buffer, with no encoder at work; or nil. */
static id between_encoders(zn_gpu_context *c) {
    end_blits(c);
    if (!c->open) c->open = ZN_SEND(ZN_SEND(c->queue, command_buffer), retain);
    return c->open;
}

/* A message to nil gives nil, so this covers the command buffer too. */
static zn_status check_encoder(id encoder, zn_error *err) {
    if (encoder) return ZN_OK;
    return zn_fail(err, ZN_DEVICE_LOST, "Metal takes no more commands; start zinc again");
}

zn_status zn_mtl_begin_launches(zn_gpu_context *c, id *encoder, zn_error *err) {
    *encoder = ZN_SEND(between_encoders(c), compute_encoder, MTLDispatchTypeConcurrent);
    zn_mtl_use_buffers(c, *encoder);
    return check_encoder(*encoder, err);
}

/* ---- Copies ---- */

/* `src` is unused for ZERO. */
static zn_status blit(zn_gpu_context *c, int kind, zn_mtl_region dst, zn_mtl_region src,
                      uint64_t bytes, zn_error *err) {
    id pool = zn_mtl_pool_begin();
    if (!c->blits || c->blit_kind != kind) {
        id encoder = ZN_SEND(between_encoders(c), blit_encoder);
        c->blits = ZN_SEND(encoder, retain);
        c->blit_kind = kind;
    }
    if (kind == ZERO)
        ZN_SEND(c->blits, fill, dst.buffer, (NSRange){dst.offset, bytes}, 0);
    else
        ZN_SEND(c->blits, copy, src.buffer, src.offset, dst.buffer, dst.offset, bytes);
    return zn_mtl_pool_end(pool, check_encoder(c->blits, err));
}

static zn_status upload(zn_gpu_context *c, zn_gpu_address dst, const void *src, uint64_t bytes,
                        zn_error *err) {
    if (bytes == 0) return ZN_OK;
    return blit(c, UPLOAD, zn_mtl_device_region(c, dst), zn_mtl_host_region(c, src), bytes, err);
}

static zn_status download(zn_gpu_context *c, void *dst, zn_gpu_address src, uint64_t bytes,
                          zn_error *err) {
    if (bytes == 0) return ZN_OK;
    return blit(c, DOWNLOAD, zn_mtl_host_region(c, dst), zn_mtl_device_region(c, src), bytes, err);
}

static zn_status copy(zn_gpu_context *c, zn_gpu_address dst, zn_gpu_address src, uint64_t bytes,
                      zn_error *err) {
    if (bytes == 0) return ZN_OK;
    return blit(c, COPY, zn_mtl_device_region(c, dst), zn_mtl_device_region(c, src), bytes, err);
}

static zn_status zero(zn_gpu_context *c, zn_gpu_address dst, uint64_t bytes, zn_error *err) {
    if (bytes == 0) return ZN_OK;
    return blit(c, ZERO, zn_mtl_device_region(c, dst), (zn_mtl_region){0}, bytes, err);
}

/* ---- Fences ---- */

static zn_status create_fence(zn_gpu_context *c, zn_gpu_fence **out, zn_error *err) {
    (void)c;
    *out = calloc(1, sizeof **out);
    return *out ? ZN_OK : zn_module_out_of_memory(err);
}

static zn_status signal_fence(zn_gpu_context *c, zn_gpu_fence *fence, zn_error *err) {
    (void)err;
    id pool = zn_mtl_pool_begin();
    zn_mtl_commit(c);
    fence->count = c->n_committed;
    return zn_mtl_pool_end(pool, ZN_OK);
}

/* Metal's own wait has no time limit, and wakes late. */
static zn_status await(zn_gpu_context *c, zn_gpu_fence *fence, uint64_t timeout_ns, zn_error *err) {
    id pool = zn_mtl_pool_begin();
    double start = zn_gpu_seconds();
    bool spins = true;
    while (c->n_ended < fence->count) {
        if (retire(c, !spins && timeout_ns == ZN_WAIT_FOREVER)) continue;
        double waited_ns = (zn_gpu_seconds() - start) * 1e9;
        if (waited_ns >= (double)timeout_ns) break;
        if (!spins) nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        spins = waited_ns < 1e3 * c->target.tuning.spin_us;
    }
    ZN_SEND(pool, drain);
    if (c->lost) return zn_fail(err, ZN_DEVICE_LOST, "%s", c->loss.message);
    return c->n_ended < fence->count ? ZN_TIMEOUT : ZN_OK;
}

static void release_fence(zn_gpu_context *c, zn_gpu_fence *fence) {
    (void)c;
    free(fence);
}

void zn_mtl_fill_command_functions(zn_gpu_driver *driver) {
    driver->upload = upload;
    driver->download = download;
    driver->copy = copy;
    driver->zero = zero;
    driver->create_fence = create_fence;
    driver->signal = signal_fence;
    driver->await = await;
    driver->release_fence = release_fence;
}
