/* cuda.c: what only the stand-in for libcuda has. */
#include <stdlib.h>
#include <unistd.h>

#include "device.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

ZN_CUDA_FUNCTIONS(DECLARE_OWN)
ZN_CUDA_OPTIONAL_FUNCTIONS(DECLARE_OWN)

typedef struct graph {
    work *launches;
    size_t count;
    int references;
} graph;

static graph *capture;
static long steps;
static int primary_users;

const int emulated_version = 13000;

uint32_t emulated_unasked_shared_bytes(void) {
    return 48 << 10;
}

/* ---- Devices and contexts ---- */

static int own_architecture(void) {
    const char *chip = getenv("EMULATED_CHIP");
    return chip ? (int)strtol(chip + sizeof "sm", NULL, 10) : 89;
}

static int shared_per_block(void) {
    int architecture = own_architecture();
    return 1024 * (architecture == 80 ? 163 : architecture == 90 ? 227 : 99);
}

int cuGetErrorString(int status, const char **text) {
    *text = "emulated failure";
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int architecture = own_architecture();
    switch (attribute) {
    case ZN_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = (int)emulated_setting("EMULATED_PROCESSORS", 6);
        break;
    case ZN_CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    /* An RTX 4090's, whose data sheet gives 1008 GB/s. */
    case ZN_CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *value = 10501000; break;
    case ZN_CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *value = 384; break;
    case ZN_CU_DEVICE_ATTRIBUTE_INTEGRATED:
        *value = (int)emulated_setting("EMULATED_INTEGRATED", 0);
        break;
    case ZN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = architecture / 10; break;
    case ZN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = architecture % 10; break;
    case ZN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
        *value = shared_per_block() + 1024;
        break;
    case ZN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        *value = shared_per_block();
        break;
    default: return INVALID_VALUE;
    }
    return 0;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device) {
    size_t bytes = (size_t)emulated_setting("EMULATED_CONTEXT_MIB", 0) << 20, free_bytes, total;
    emulated_free_memory(&free_bytes, &total);
    if (bytes > free_bytes) return ZN_RUNTIME_NO_MEMORY;
    emulated_allocated += bytes;
    *context = &steps;
    return 0;
}

int cuCtxDestroy_v2(void *context) {
    emulated_allocated -= (size_t)emulated_setting("EMULATED_CONTEXT_MIB", 0) << 20;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &steps;
    return primary_users++ ? 0 : cuCtxCreate_v2(context, 0, device);
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    return --primary_users ? 0 : cuCtxDestroy_v2(NULL);
}

int cuCtxSetCurrent(void *context) {
    return 0;
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
    if (attribute != ZN_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return 0;
    ((kernel *)function)->shared_limit = (uint32_t)value;
    return value <= shared_per_block() ? 0 : INVALID_VALUE;
}

/* ---- Launches and graphs ---- */

static int health(void) {
    const char *path = getenv("EMULATED_UNPLUGGED");
    if (path && access(path, F_OK) == 0) emulated_sticky_error = LAUNCH_FAILED;
    return emulated_sticky_error;
}

static int queue(work *l, void *stream) {
    if (!capture) return emulated_queue(l, stream);
    work *grown = realloc(capture->launches, (capture->count + 1) * sizeof *grown);
    if (!grown) return ZN_RUNTIME_NO_MEMORY;
    capture->launches = grown;
    grown[capture->count++] = *l;
    return 0;
}

int cuLaunchKernelEx(const zn_cuda_launch_config *config, void *function, void **arguments,
                     void **extra) {
    work l = {.kernel = function,
              .grid = {config->grid[0], config->grid[1], config->grid[2]},
              .threads = config->block[0],
              .shared_bytes = config->shared_bytes};
    int status = emulated_prepare(&l, arguments);
    return status ? status : queue(&l, config->stream);
}

int cuStreamBeginCapture_v2(void *stream, int mode) {
    if (health()) return LAUNCH_FAILED;
    capture = calloc(1, sizeof *capture);
    return capture ? 0 : ZN_RUNTIME_NO_MEMORY;
}

int cuStreamEndCapture(void *stream, void **out) {
    capture->references = 1;
    *out = capture;
    capture = NULL;
    return 0;
}

int cuGraphInstantiateWithFlags(void **executable, void *captured, unsigned long long flags) {
    ((graph *)captured)->references++;
    *executable = captured;
    return 0;
}

int cuGraphDestroy(void *captured) {
    graph *g = captured;
    if (--g->references > 0) return 0;
    free(g->launches);
    free(g);
    return 0;
}

int cuGraphExecDestroy(void *executable) {
    return cuGraphDestroy(executable);
}

int cuGraphLaunch(void *executable, void *stream) {
    graph *g = executable;
    if (health()) return LAUNCH_FAILED;
    if (steps++ == emulated_setting("EMULATED_STEPS", -1)) emulated_sticky_error = LAUNCH_FAILED;
    if (getenv("EMULATED_TALLY"))
        fprintf(stderr, "emulator: holding %zu bytes\n", emulated_allocated);
    for (size_t i = 0; i < g->count; i++) emulated_run(&g->launches[i]);
    return 0;
}

/* While capturing, any other event only orders streams. */
int cuEventRecordWithFlags(void *recorded, void *stream, unsigned flags) {
    return capture && !(flags & ZN_CU_EVENT_RECORD_EXTERNAL)
               ? 0
               : queue(&(work){.event = recorded}, stream);
}
