/* context.h: an open Metal device, and the parts of its driver table.
 * Threads: as zinc_gpu.h says. The functions declared here need a pool, unless they fill a table.
 */
#ifndef ZN_MTL_CONTEXT_H
#define ZN_MTL_CONTEXT_H

#include "api.h"

/* A queue blocks once 64 of its command buffers are unfinished. */
enum { ZN_MTL_LANES = 32, ZN_MTL_MAX_COMMITTED = 32 };

struct zn_gpu_kernel {
    id pipeline;
};

/* Starts zeroed. */
struct zn_gpu_context {
    const zn_host *host;
    zn_gpu_target target;
    id device, queue;
    id residency; /* the set of every buffer that kernels use, or nil */
    struct zn_mtl_allocation *allocations;

    id open;                            /* the command buffer being filled, or nil */
    id blits;                           /* its encoder of copies, or nil */
    int blit_kind;                      /* what that has copied */
    id committed[ZN_MTL_MAX_COMMITTED]; /* a ring of those that have not been seen to end */
    uint64_t n_committed, n_ended;
    bool lost;
    zn_error loss;
};

extern const zn_gpu_geometry zn_mtl_geometry;

/* ---- memory.c ---- */

typedef struct zn_mtl_region {
    id buffer;
    NSUInteger offset;
} zn_mtl_region;

zn_mtl_region zn_mtl_device_region(const zn_gpu_context *c, zn_gpu_address address);
zn_mtl_region zn_mtl_host_region(const zn_gpu_context *c, const void *pointer);
/* Kernels take addresses, so Metal must be told what they may reach. That makes the buffers
 * resident, and orders this encoder after every earlier one that used them. */
void zn_mtl_use_buffers(const zn_gpu_context *c, id encoder);
void zn_mtl_residency_open(zn_gpu_context *c);
void zn_mtl_residency_close(zn_gpu_context *c);
void zn_mtl_fill_memory_functions(zn_gpu_driver *driver);

/* ---- commands.c ---- */

/* Begins a compute encoder in the open command buffer, whose launches run together unless a barrier
 * parts them. The caller ends it. */
zn_status zn_mtl_begin_launches(zn_gpu_context *c, id *encoder, zn_error *err);
/* Commits the open command buffer, if there is one. */
void zn_mtl_commit(zn_gpu_context *c);
/* Commits, and returns when nothing is running. */
void zn_mtl_finish(zn_gpu_context *c);
void zn_mtl_fill_command_functions(zn_gpu_driver *driver);

/* ---- recording.c ---- */

void zn_mtl_fill_recording_functions(zn_gpu_driver *driver);

/* ---- pipelines.c ---- */

void zn_mtl_fill_pipeline_functions(zn_gpu_driver *driver);

#endif
