/* driver.c: a stand-in for libcuda. Device memory is host memory, and work is done as it is queued.
 * It runs what the stand-in compiler built. Real machine code it accepts and skips, which lets the
 * real NVRTC compile a model's kernels for any chip. Launches are checked against the chip's
 * limits.
 *
 * EMULATED_ARCHITECTURE (89), EMULATED_PROCESSORS (6), EMULATED_MIB (8192) and EMULATED_DEVICES (1)
 * describe the machine, on which a context takes EMULATED_CONTEXT_MIB (0) and other programs
 * EMULATED_BUSY_MIB (0). With EMULATED_STEPS, the device is lost after that many graphs. With
 * EMULATED_TALLY, each graph prints the bytes that the process holds. The clock moves by a
 * microsecond for each block that is launched. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda_api.h"
#include "emulator.h"

enum { INVALID_VALUE = 1, INVALID_IMAGE = 200, LAUNCH_FAILED = 719, MAX_ARGUMENTS = 32 };

/* That many bytes before an allocation hold its size. */
enum { ALIGNMENT = 256 };

/* The module's idea of each signature must be ours. */
#define DECLARE(name, parameters) int name parameters;
ZN_CUDA_FUNCTIONS(DECLARE)
ZN_CUDA_OPTIONAL_FUNCTIONS(DECLARE)

typedef struct kernel {
    void *library;
    emulated_function *entry;
    int n_arguments;
    uint32_t shared_limit;
} kernel;

typedef struct event {
    bool timing;
    uint64_t microseconds; /* 0 until it is recorded */
} event;

/* A node of a graph: a kernel's launch, or else an event's recording. */
typedef struct launch {
    event *event;
    const kernel *kernel;
    zn_cuda_launch_config config;
    uint64_t arguments[MAX_ARGUMENTS];
} launch;

typedef struct graph {
    launch *launches;
    size_t count;
    int references;
} graph;

static graph *capture;
static size_t allocated;
static long steps;
static uint64_t microseconds = 1;
static int sticky_error, primary_users;

static long setting(const char *name, long fallback) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : fallback;
}

static void *at(uint64_t address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): what a driver does */
}

static int shared_per_block(void) {
    long architecture = setting("EMULATED_ARCHITECTURE", 89);
    return 1024 * (architecture == 80 ? 163 : architecture == 90 ? 227 : 99);
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* ---- Devices ---- */

int cuInit(unsigned flags) {
    return setting("EMULATED_DEVICES", 1) ? 0 : ZN_CUDA_ERROR_NO_DEVICE;
}
int cuDriverGetVersion(int *version) {
    *version = 13000;
    return 0;
}
int cuGetErrorString(int status, const char **text) {
    *text = "emulated failure";
    return 0;
}
int cuDeviceGetCount(int *count) {
    *count = (int)setting("EMULATED_DEVICES", 1);
    return 0;
}
int cuDeviceGet(int *device, int index) {
    *device = index;
    return 0;
}
int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "Emulated GPU %d", device);
    return 0;
}
int cuDeviceGetPCIBusId(char *id, int size, int device) {
    snprintf(id, size, "emulated:%d", device);
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int architecture = (int)setting("EMULATED_ARCHITECTURE", 89);
    switch (attribute) {
    case ZN_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = (int)setting("EMULATED_PROCESSORS", 6);
        break;
    case ZN_CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    /* An RTX 4090's, whose data sheet gives 1008 GB/s. */
    case ZN_CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *value = 10501000; break;
    case ZN_CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *value = 384; break;
    case ZN_CU_DEVICE_ATTRIBUTE_INTEGRATED: *value = 0; break;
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

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    *bytes = (size_t)setting("EMULATED_MIB", 8192) << 20;
    return 0;
}
int cuCtxCreate_v2(void **context, unsigned flags, int device) {
    size_t bytes = (size_t)setting("EMULATED_CONTEXT_MIB", 0) << 20, free_bytes, total;
    cuMemGetInfo_v2(&free_bytes, &total);
    if (bytes > free_bytes) return ZN_CUDA_ERROR_OUT_OF_MEMORY;
    allocated += bytes;
    *context = &steps;
    return 0;
}
int cuCtxDestroy_v2(void *context) {
    allocated -= (size_t)setting("EMULATED_CONTEXT_MIB", 0) << 20;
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
int cuStreamCreate(void **stream, unsigned flags) {
    *stream = &steps;
    return 0;
}
int cuStreamDestroy_v2(void *stream) {
    return 0;
}

/* ---- Memory ---- */

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    cuDeviceTotalMem_v2(total, 0);
    size_t used = allocated + ((size_t)setting("EMULATED_BUSY_MIB", 0) << 20);
    *free_bytes = *total > used ? *total - used : 0;
    return 0;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    size_t free_bytes, total;
    cuMemGetInfo_v2(&free_bytes, &total);
    void *memory = NULL;
    if (bytes > free_bytes || posix_memalign(&memory, ALIGNMENT, ALIGNMENT + bytes))
        return ZN_CUDA_ERROR_OUT_OF_MEMORY;
    *(size_t *)memory = bytes;
    allocated += bytes;
    *address = (uintptr_t)memory + ALIGNMENT;
    memset(at(*address), 0xff, bytes);
    return 0;
}

int cuMemFree_v2(uint64_t address) {
    size_t *start = at(address - ALIGNMENT);
    allocated -= *start;
    free(start);
    return 0;
}

int cuMemAllocHost_v2(void **memory, size_t bytes) {
    *memory = malloc(bytes);
    return *memory ? 0 : ZN_CUDA_ERROR_OUT_OF_MEMORY;
}
int cuMemFreeHost(void *memory) {
    free(memory);
    return 0;
}
int cuMemcpyHtoDAsync_v2(uint64_t dst, const void *src, size_t bytes, void *stream) {
    memcpy(at(dst), src, bytes);
    return 0;
}
int cuMemcpyDtoHAsync_v2(void *dst, uint64_t src, size_t bytes, void *stream) {
    memcpy(dst, at(src), bytes);
    return 0;
}
int cuMemcpyDtoDAsync_v2(uint64_t dst, uint64_t src, size_t bytes, void *stream) {
    memcpy(at(dst), at(src), bytes);
    return 0;
}
int cuMemsetD8Async(uint64_t dst, unsigned char value, size_t bytes, void *stream) {
    memset(at(dst), value, bytes);
    return 0;
}

/* ---- Kernels ---- */

static void *open_library(const void *bytes, size_t size) {
    char path[] = "/tmp/zinc-emulator-XXXXXX";
    int fd = mkstemp(path);
    if (fd < 0) return NULL;
    void *library = write(fd, bytes, size) == (ssize_t)size ? dlopen(path, RTLD_NOW) : NULL;
    close(fd);
    unlink(path);
    return library;
}

int cuModuleLoadData(void **module, const void *image) {
    kernel *k = *module = calloc(1, sizeof *k);
    if (!k) return ZN_CUDA_ERROR_OUT_OF_MEMORY;
    if (memcmp(image, "\177ELF", 4) == 0) return 0;
    const emulated_image *header = image;
    if (memcmp(header->magic, EMULATOR_MAGIC, sizeof header->magic) != 0) return INVALID_IMAGE;
    k->library = open_library(header + 1, header->bytes);
    if (!k->library) return INVALID_IMAGE;
    k->entry = (emulated_function *)dlsym(k->library, "emulated_entry");
    k->n_arguments = *(const int *)dlsym(k->library, "emulated_argument_count");
    return 0;
}

int cuModuleUnload(void *module) {
    kernel *k = module;
    if (k->library) dlclose(k->library);
    free(k);
    return 0;
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    *function = module;
    return 0;
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
    if (attribute != ZN_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return 0;
    ((kernel *)function)->shared_limit = (uint32_t)value;
    return value <= shared_per_block() ? 0 : INVALID_VALUE;
}

static void run(launch *l) {
    if (l->event) {
        l->event->microseconds = microseconds;
        return;
    }
    microseconds += (uint64_t)l->config.grid[0] * l->config.grid[1] * l->config.grid[2];
    void *arguments[MAX_ARGUMENTS];
    for (size_t i = 0; i < MAX_ARGUMENTS; i++) arguments[i] = &l->arguments[i];
    if (l->kernel->entry && !sticky_error &&
        emulate_grid(l->kernel->entry, arguments, l->config.grid, l->config.block[0],
                     l->config.shared_bytes))
        sticky_error = LAUNCH_FAILED;
}

static int queue(launch *l) {
    if (!capture) {
        run(l);
        return 0;
    }
    launch *grown = realloc(capture->launches, (capture->count + 1) * sizeof *grown);
    if (!grown) return ZN_CUDA_ERROR_OUT_OF_MEMORY;
    capture->launches = grown;
    grown[capture->count++] = *l;
    return 0;
}

int cuLaunchKernelEx(const zn_cuda_launch_config *config, void *function, void **arguments,
                     void **extra) {
    launch l = {.kernel = function, .config = *config};
    const uint32_t *grid = config->grid;
    if (!grid[0] || !grid[1] || !grid[2] || grid[1] > 65535 || grid[2] > 65535 ||
        config->block[0] > 1024 || config->block[0] % 32 ||
        config->shared_bytes > l.kernel->shared_limit)
        return INVALID_VALUE;
    for (int i = 0; i < l.kernel->n_arguments; i++)
        memcpy(&l.arguments[i], arguments[i], sizeof(uint64_t));
    return queue(&l);
}

/* ---- Graphs and events ---- */

int cuStreamBeginCapture_v2(void *stream, int mode) {
    capture = calloc(1, sizeof *capture);
    return capture ? 0 : ZN_CUDA_ERROR_OUT_OF_MEMORY;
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
    if (steps++ == setting("EMULATED_STEPS", -1)) sticky_error = LAUNCH_FAILED;
    if (getenv("EMULATED_TALLY")) fprintf(stderr, "emulator: holding %zu bytes\n", allocated);
    for (size_t i = 0; i < g->count; i++) run(&g->launches[i]);
    return 0;
}

int cuEventCreate(void **out, unsigned flags) {
    event *made = *out = calloc(1, sizeof *made);
    if (made) made->timing = !(flags & ZN_CU_EVENT_DISABLE_TIMING);
    return made ? 0 : ZN_CUDA_ERROR_OUT_OF_MEMORY;
}
/* While capturing, any other event only orders streams. */
int cuEventRecordWithFlags(void *recorded, void *stream, unsigned flags) {
    return capture && !(flags & ZN_CU_EVENT_RECORD_EXTERNAL) ? 0
                                                             : queue(&(launch){.event = recorded});
}
int cuEventRecord(void *recorded, void *stream) {
    return cuEventRecordWithFlags(recorded, stream, 0);
}
int cuEventElapsedTime(float *milliseconds, void *start, void *end) {
    const event *a = start, *b = end;
    *milliseconds = (float)(b->microseconds - a->microseconds) / 1000;
    return a->timing && b->timing && a->microseconds && b->microseconds ? 0 : INVALID_VALUE;
}
int cuEventQuery(void *awaited) {
    return sticky_error;
}
int cuEventSynchronize(void *awaited) {
    return sticky_error;
}
int cuEventDestroy_v2(void *unwanted) {
    free(unwanted);
    return 0;
}
