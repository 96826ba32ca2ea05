/* cuda_api.h: the part of the CUDA driver API and of NVRTC that the module uses, opened at run time
 * so that building needs no toolkit. A test checks these declarations against NVIDIA's headers.
 * Threads: any. The libraries stay open for the life of the process. */
#ifndef ZN_CUDA_API_H
#define ZN_CUDA_API_H

#include "backend_common.h"

/* X(name in NVIDIA's header, value) */
#define ZN_CUDA_CONSTANTS(X)                                        \
    X(CUDA_SUCCESS, 0)                                              \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                  \
    X(CUDA_ERROR_NO_DEVICE, 100)                                    \
    X(CUDA_ERROR_NOT_READY, 600)                                    \
    X(CU_DEVICE_ATTRIBUTE_WARP_SIZE, 10)                            \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                 \
    X(CU_DEVICE_ATTRIBUTE_INTEGRATED, 18)                           \
    X(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36)                    \
    X(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37)              \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)             \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)             \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81) \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)    \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)           \
    X(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 9)        \
    X(CU_STREAM_NON_BLOCKING, 1)                                    \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                       \
    X(CU_EVENT_DEFAULT, 0)                                          \
    X(CU_EVENT_RECORD_EXTERNAL, 1)                                  \
    X(CU_EVENT_DISABLE_TIMING, 2)                                   \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)

#define ZN_CUDA_ENUMERATOR(name, value) ZN_##name = (value),
enum { ZN_CUDA_CONSTANTS(ZN_CUDA_ENUMERATOR) };

typedef struct zn_cuda_launch_attribute {
    uint32_t id;
    _Alignas(8) int32_t value[16];
} zn_cuda_launch_attribute;

typedef struct zn_cuda_launch_config {
    uint32_t grid[3], block[3], shared_bytes;
    void *stream;
    zn_cuda_launch_attribute *attributes;
    uint32_t n_attributes;
} zn_cuda_launch_config;

/* X(symbol, parameters). Each returns a status; handles are pointers, and devices are ints. */
#define ZN_CUDA_FUNCTIONS(X)                                                                   \
    X(cuInit, (unsigned flags))                                                                \
    X(cuDriverGetVersion, (int *version))                                                      \
    X(cuGetErrorString, (int status, const char **text))                                       \
    X(cuDeviceGetCount, (int *count))                                                          \
    X(cuDeviceGet, (int *device, int index))                                                   \
    X(cuDeviceGetName, (char *name, int size, int device))                                     \
    X(cuDeviceGetPCIBusId, (char *id, int size, int device))                                   \
    X(cuDeviceGetAttribute, (int *value, int attribute, int device))                           \
    X(cuDeviceTotalMem_v2, (size_t * bytes, int device))                                       \
    X(cuDevicePrimaryCtxRetain, (void **context, int device))                                  \
    X(cuDevicePrimaryCtxRelease_v2, (int device))                                              \
    X(cuCtxSetCurrent, (void *context))                                                        \
    X(cuMemGetInfo_v2, (size_t * free_bytes, size_t * total))                                  \
    X(cuMemAlloc_v2, (uint64_t * address, size_t bytes))                                       \
    X(cuMemFree_v2, (uint64_t address))                                                        \
    X(cuMemAllocHost_v2, (void **memory, size_t bytes))                                        \
    X(cuMemFreeHost, (void *memory))                                                           \
    X(cuMemcpyHtoDAsync_v2, (uint64_t dst, const void *src, size_t bytes, void *stream))       \
    X(cuMemcpyDtoHAsync_v2, (void *dst, uint64_t src, size_t bytes, void *stream))             \
    X(cuMemcpyDtoDAsync_v2, (uint64_t dst, uint64_t src, size_t bytes, void *stream))          \
    X(cuMemsetD8Async, (uint64_t dst, unsigned char value, size_t bytes, void *stream))        \
    X(cuModuleLoadData, (void **module, const void *image))                                    \
    X(cuModuleUnload, (void *module))                                                          \
    X(cuModuleGetFunction, (void **function, void *module, const char *name))                  \
    X(cuFuncSetAttribute, (void *function, int attribute, int value))                          \
    X(cuLaunchKernelEx,                                                                        \
      (const zn_cuda_launch_config *, void *function, void **arguments, void **extra))         \
    X(cuStreamCreate, (void **stream, unsigned flags))                                         \
    X(cuStreamDestroy_v2, (void *stream))                                                      \
    X(cuStreamBeginCapture_v2, (void *stream, int mode))                                       \
    X(cuStreamEndCapture, (void *stream, void **graph))                                        \
    X(cuGraphInstantiateWithFlags, (void **executable, void *graph, unsigned long long flags)) \
    X(cuGraphDestroy, (void *graph))                                                           \
    X(cuGraphLaunch, (void *executable, void *stream))                                         \
    X(cuGraphExecDestroy, (void *executable))                                                  \
    X(cuEventCreate, (void **event, unsigned flags))                                           \
    X(cuEventRecord, (void *event, void *stream))                                              \
    X(cuEventRecordWithFlags, (void *event, void *stream, unsigned flags))                     \
    X(cuEventElapsedTime, (float *milliseconds, void *start, void *end))                       \
    X(cuEventQuery, (void *event))                                                             \
    X(cuEventSynchronize, (void *event))                                                       \
    X(cuEventDestroy_v2, (void *event))

/* These may be NULL. Drivers keep them for built programs, but CUDA 13's header lacks the first. */
#define ZN_CUDA_OPTIONAL_FUNCTIONS(X)                               \
    X(cuCtxCreate_v2, (void **context, unsigned flags, int device)) \
    X(cuCtxDestroy_v2, (void *context))

#define ZN_NVRTC_FUNCTIONS(X)                                                                   \
    X(nvrtcVersion, (int *major, int *minor))                                                   \
    X(nvrtcCreateProgram, (void **program, const char *source, const char *name, int n_headers, \
                           const char *const *headers, const char *const *header_names))        \
    X(nvrtcDestroyProgram, (void **program))                                                    \
    X(nvrtcCompileProgram, (void *program, int n_options, const char *const *options))          \
    X(nvrtcGetProgramLogSize, (void *program, size_t *bytes))                                   \
    X(nvrtcGetProgramLog, (void *program, char *log))                                           \
    X(nvrtcGetCUBINSize, (void *program, size_t *bytes))                                        \
    X(nvrtcGetCUBIN, (void *program, char *image))

#define ZN_CUDA_MEMBER(name, parameters) int(*name) parameters; /* NOLINT: not an expression */

typedef struct zn_cuda_api {
    ZN_CUDA_FUNCTIONS(ZN_CUDA_MEMBER)
    ZN_CUDA_OPTIONAL_FUNCTIONS(ZN_CUDA_MEMBER)
    int version; /* 1000 major + 10 minor */
} zn_cuda_api;

typedef struct zn_nvrtc_api {
    ZN_NVRTC_FUNCTIONS(ZN_CUDA_MEMBER)
    int major, minor;
} zn_nvrtc_api;

/* Opens and starts the driver. */
zn_status zn_cuda_api_open(zn_cuda_api *api, zn_error *err);
/* Opens the library at `path`, or for NULL the newest whose code this driver can run. */
zn_status zn_nvrtc_api_open(zn_nvrtc_api *api, const char *path, int driver_version, zn_error *err);

/* Turns a driver status into ours. `doing` completes "CUDA failed while ...". */
zn_status zn_cuda_check(const zn_cuda_api *api, int status, const char *doing, zn_error *err);

#endif
