/* cuda_api.h: the part of the CUDA driver API that has no twin in runtime.h. */
#ifndef ZN_CUDA_API_H
#define ZN_CUDA_API_H

#include "backend_common.h"

/* X(name in NVIDIA's header, value) */
#define ZN_CUDA_CONSTANTS(X)                                        \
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
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                       \
    X(CU_EVENT_RECORD_EXTERNAL, 1)                                  \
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

/* X(symbol, parameters) */
#define ZN_CUDA_FUNCTIONS(X)                                                                   \
    X(cuGetErrorString, (int status, const char **text))                                       \
    X(cuDeviceGetAttribute, (int *value, int attribute, int device))                           \
    X(cuDevicePrimaryCtxRetain, (void **context, int device))                                  \
    X(cuDevicePrimaryCtxRelease_v2, (int device))                                              \
    X(cuCtxSetCurrent, (void *context))                                                        \
    X(cuFuncSetAttribute, (void *function, int attribute, int value))                          \
    X(cuLaunchKernelEx,                                                                        \
      (const zn_cuda_launch_config *, void *function, void **arguments, void **extra))         \
    X(cuStreamBeginCapture_v2, (void *stream, int mode))                                       \
    X(cuStreamEndCapture, (void *stream, void **graph))                                        \
    X(cuGraphInstantiateWithFlags, (void **executable, void *graph, unsigned long long flags)) \
    X(cuGraphDestroy, (void *graph))                                                           \
    X(cuGraphLaunch, (void *executable, void *stream))                                         \
    X(cuGraphExecDestroy, (void *executable))                                                  \
    X(cuEventRecordWithFlags, (void *event, void *stream, unsigned flags))

/* These are NVRTC's, for asking whether it will do. */
#define ZN_NVRTC_FUNCTIONS(X)                  \
    X(nvrtcVersion, (int *major, int *minor))  \
    X(nvrtcGetNumSupportedArchs, (int *count)) \
    X(nvrtcGetSupportedArchs, (int *architectures))

/* These may be NULL. Drivers keep them for built programs, but CUDA 13's header lacks the first. */
#define ZN_CUDA_OPTIONAL_FUNCTIONS(X)                               \
    X(cuCtxCreate_v2, (void **context, unsigned flags, int device)) \
    X(cuCtxDestroy_v2, (void *context))

#endif
