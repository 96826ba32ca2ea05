/* device.h: the machine under the stand-ins for libcuda and libamdhip64. Device memory is host
 * memory, and work is done as it is queued; but a stream of raised priority does its uploads and
 * launches as late as it may, so that a missing wait shows. It runs what the stand-in compiler
 * built. Real machine code it accepts and skips, which lets a real compiler build a model's kernels
 * for any chip. Launches are checked against the chip's limits.
 *
 * EMULATED_CHIP (sm_89 or gfx1100), EMULATED_PROCESSORS (6), EMULATED_MIB (8192),
 * EMULATED_INTEGRATED (0) and EMULATED_DEVICES (1) describe the machine, on which a context takes
 * EMULATED_CONTEXT_MIB (0) and other programs EMULATED_BUSY_MIB (0). With EMULATED_STEPS, the
 * device is lost after that many graphs, and with EMULATED_UNPLUGGED whenever it is used while that
 * file exists; every call that queues or records work then fails. With EMULATED_TALLY, each graph
 * prints the bytes that the process holds. Launches with blocks of EMULATED_SLOW_THREADS threads
 * sleep. Pinning fails after EMULATED_PINS times. The device's clock moves by a microsecond for
 * each block that is launched. */
#ifndef ZN_EMULATED_DEVICE_H
#define ZN_EMULATED_DEVICE_H

#include "emulator.h"
#include "runtime.h"

enum { INVALID_VALUE = 1, LAUNCH_FAILED = 719, MAX_ARGUMENTS = 32 };

typedef struct kernel {
    void *library;
    emulated_function *entry;
    int n_arguments;
    uint32_t shared_limit;
} kernel;

/* A kernel's launch, an event's recording, or else an upload. */
typedef struct work {
    void *event;
    const kernel *kernel;
    uint32_t grid[3], threads, shared_bytes;
    uint64_t arguments[MAX_ARGUMENTS];
    void *dst;
    const void *src;
    size_t bytes;
} work;

extern size_t emulated_allocated;
extern int emulated_sticky_error;

long emulated_setting(const char *name, long fallback);
/* Checks a launch, and copies its arguments into it. */
int emulated_prepare(work *launch, void **arguments);
void emulated_run(work *w);
/* Runs the work now, or keeps a copy of it for later. */
int emulated_queue(work *w, void *stream);

/* Each maker's file defines these. */
extern const int emulated_version;
uint32_t emulated_unasked_shared_bytes(void);

/* The module's idea of each signature must be ours. */
#define DECLARE_OWN(name, parameters) int name parameters;
#define DECLARE_COMMON(name, cuda, hip, parameters) int emulated_##name parameters;
ZN_RUNTIME_FUNCTIONS(DECLARE_COMMON)

#endif
