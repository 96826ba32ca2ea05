/* zinc_profile.h: the optional module extension that shows a run's kernels, and times them. The
 * core works out bytes and arithmetic from the nodes that each kernel computes. Growth and threads
 * are as in zinc_module.h. */
#ifndef ZINC_PROFILE_H
#define ZINC_PROFILE_H

#include "zinc_module.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What zn_module.extension is asked for. */
#define ZN_PROFILE_EXTENSION "profile"

/* One call of one kernel. What it points to lasts until the sink returns. */
typedef struct zn_launch_report {
    uint32_t size;
    uint32_t n_nodes;
    const uint32_t *nodes; /* of the graph, rising; none for a pass that only helps another */
    const char *kernel;    /* "gemm" */
    const char *variant;   /* what else tells this code from its namesakes; may be empty */
    double share;          /* of those nodes' work: 1, unless other launches do the rest */
    uint64_t own_bytes;    /* that it reads or writes besides their operands */
    uint64_t nanoseconds;  /* 0 in a dry run */
    uint32_t grid[3];      /* of blocks; all 0 if the device has no such thing */
    uint32_t threads;      /* in a block, or 0 */
} zn_launch_report;
#define ZN_LAUNCH_REPORT_SIZE ZN_END_OF(zn_launch_report, threads)

/* Takes a run's launches in order, on the caller's thread. */
typedef struct zn_launch_sink {
    void (*take)(void *user, const zn_launch_report *launch);
    void *user;
} zn_launch_sink;

/* As the device reports them. The caller zeroes it, and 0 is unknown. */
typedef struct zn_hardware {
    uint32_t size;
    uint32_t processors; /* compute units, multiprocessors or threads */
    uint32_t lanes;      /* in a wave, a warp or a subgroup */
    uint32_t reserved;
    uint64_t bytes_per_second; /* of its memory, at best */
} zn_hardware;
#define ZN_HARDWARE_SIZE ZN_END_OF(zn_hardware, bytes_per_second)

typedef struct zn_profile_extension {
    uint32_t size;
    uint32_t reserved;
    void (*hardware)(zn_device *device, zn_hardware *hardware);
    /* A dry run of submit, for a program that need not exist. Only the run's segment and dimensions
     * are read. Allocates no device memory. */
    zn_status (*list)(zn_device *device, const zn_program_desc *desc, const zn_run *run,
                      const zn_launch_sink *sink, zn_error *err);
    /* As submit, but it runs one kernel at a time, and waits for the last. The results are the
     * same. ZN_UNSUPPORTED, with nothing queued, if this device has no clock. */
    zn_status (*submit_timed)(zn_program *program, const zn_run *run, zn_ticket *ticket,
                              const zn_launch_sink *sink, zn_error *err);
} zn_profile_extension;
#define ZN_PROFILE_EXTENSION_SIZE ZN_END_OF(zn_profile_extension, submit_timed)

/* Not part of the binary interface. NULL if the module has none. */
static inline const zn_profile_extension *zn_module_profiler(const zn_module *module) {
    if (!ZN_HAS(zn_module, module, extension) || !module->extension) return NULL;
    const zn_profile_extension *found =
        (const zn_profile_extension *)module->extension(ZN_PROFILE_EXTENSION);
    return found && ZN_HAS(zn_profile_extension, found, submit_timed) ? found : NULL;
}

#ifdef __cplusplus
}
#endif

#endif
