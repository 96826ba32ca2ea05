/* runtime.h: the calls that NVIDIA's and AMD's libraries have in common. The libraries are opened
 * at run time, so building needs no toolkit. Tests check every declaration against the makers'
 * headers. Threads: any. The libraries stay open for the life of the process. */
#ifndef ZN_RUNTIME_H
#define ZN_RUNTIME_H

#include "cuda_api.h"
#include "hip_api.h"

/* X(our name, NVIDIA's, AMD's, value) */
#define ZN_RUNTIME_CONSTANTS(X)                                                \
    X(ZN_RUNTIME_NO_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory, 2)  \
    X(ZN_RUNTIME_NO_DEVICE, CUDA_ERROR_NO_DEVICE, hipErrorNoDevice, 100)       \
    X(ZN_RUNTIME_NOT_READY, CUDA_ERROR_NOT_READY, hipErrorNotReady, 600)       \
    X(ZN_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING, hipStreamNonBlocking, 1) \
    X(ZN_HOST_MAPPED, CU_MEMHOSTALLOC_DEVICEMAP, hipHostMallocMapped, 2)       \
    X(ZN_EVENT_TIMED, CU_EVENT_DEFAULT, hipEventDefault, 0)                    \
    X(ZN_EVENT_UNTIMED, CU_EVENT_DISABLE_TIMING, hipEventDisableTiming, 2)

#define ZN_RUNTIME_ENUMERATOR(name, cuda, hip, value) name = (value),
enum { ZN_RUNTIME_CONSTANTS(ZN_RUNTIME_ENUMERATOR) };

/* X(our name, NVIDIA's, AMD's, parameters). Each returns a status, 0 for success. Handles are
 * pointers, and devices are ints. */
#define ZN_RUNTIME_FUNCTIONS(X)                                                                    \
    X(init, cuInit, hipInit, (unsigned flags))                                                     \
    X(get_version, cuDriverGetVersion, hipRuntimeGetVersion, (int *version))                       \
    X(count_devices, cuDeviceGetCount, hipGetDeviceCount, (int *count))                            \
    X(get_device, cuDeviceGet, hipDeviceGet, (int *device, int index))                             \
    X(get_name, cuDeviceGetName, hipDeviceGetName, (char *name, int size, int device))             \
    X(get_bus_id, cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char *id, int size, int device))     \
    X(total_memory, cuDeviceTotalMem_v2, hipDeviceTotalMem, (size_t * bytes, int device))          \
    X(free_memory, cuMemGetInfo_v2, hipMemGetInfo, (size_t * free_bytes, size_t * total))          \
    X(allocate, cuMemAlloc_v2, hipMalloc, (uint64_t * address, size_t bytes))                      \
    X(release, cuMemFree_v2, hipFree, (uint64_t address))                                          \
    X(allocate_host, cuMemHostAlloc, hipHostMalloc, (void **memory, size_t bytes, unsigned flags)) \
    X(release_host, cuMemFreeHost, hipHostFree, (void *memory))                                    \
    X(pin, cuMemHostRegister_v2, hipHostRegister, (void *memory, size_t bytes, unsigned flags))    \
    X(unpin, cuMemHostUnregister, hipHostUnregister, (void *memory))                               \
    X(upload, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync,                                            \
      (uint64_t dst, const void *src, size_t bytes, void *stream))                                 \
    X(download, cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync,                                          \
      (void *dst, uint64_t src, size_t bytes, void *stream))                                       \
    X(copy, cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync,                                              \
      (uint64_t dst, uint64_t src, size_t bytes, void *stream))                                    \
    X(fill, cuMemsetD8Async, hipMemsetD8Async,                                                     \
      (uint64_t dst, unsigned char value, size_t bytes, void *stream))                             \
    X(load_module, cuModuleLoadData, hipModuleLoadData, (void **module, const void *image))        \
    X(unload_module, cuModuleUnload, hipModuleUnload, (void *module))                              \
    X(get_function, cuModuleGetFunction, hipModuleGetFunction,                                     \
      (void **function, void *module, const char *name))                                           \
    X(create_stream, cuStreamCreateWithPriority, hipStreamCreateWithPriority,                      \
      (void **stream, unsigned flags, int priority))                                               \
    X(follow_event, cuStreamWaitEvent, hipStreamWaitEvent,                                         \
      (void *stream, void *event, unsigned flags))                                                 \
    X(destroy_stream, cuStreamDestroy_v2, hipStreamDestroy, (void *stream))                        \
    X(create_event, cuEventCreate, hipEventCreateWithFlags, (void **event, unsigned flags))        \
    X(record_event, cuEventRecord, hipEventRecord, (void *event, void *stream))                    \
    X(time_between, cuEventElapsedTime, hipEventElapsedTime,                                       \
      (float *milliseconds, void *start, void *end))                                               \
    X(query_event, cuEventQuery, hipEventQuery, (void *event))                                     \
    X(await_event, cuEventSynchronize, hipEventSynchronize, (void *event))                         \
    X(destroy_event, cuEventDestroy_v2, hipEventDestroy, (void *event))

/* NVRTC's and hiprtc's functions are listed in the same form. */
#define ZN_RTC_FUNCTIONS(X)                                                                      \
    X(get_version, nvrtcVersion, hiprtcVersion, (int *major, int *minor))                        \
    X(create, nvrtcCreateProgram, hiprtcCreateProgram,                                           \
      (void **program, const char *source, const char *name, int n_headers,                      \
       const char *const *headers, const char *const *header_names))                             \
    X(destroy, nvrtcDestroyProgram, hiprtcDestroyProgram, (void **program))                      \
    X(compile, nvrtcCompileProgram, hiprtcCompileProgram,                                        \
      (void *program, int n_options, const char *const *options))                                \
    X(log_size, nvrtcGetProgramLogSize, hiprtcGetProgramLogSize, (void *program, size_t *bytes)) \
    X(get_log, nvrtcGetProgramLog, hiprtcGetProgramLog, (void *program, char *log))              \
    X(code_size, nvrtcGetCUBINSize, hiprtcGetCodeSize, (void *program, size_t *bytes))           \
    X(get_code, nvrtcGetCUBIN, hiprtcGetCode, (void *program, char *image))

#define ZN_OWN_MEMBER(name, parameters) int(*name) parameters; /* NOLINT: not an expression */
#define ZN_COMMON_MEMBER(name, cuda, hip, parameters) ZN_OWN_MEMBER(name, parameters)

typedef struct zn_runtime {
    ZN_RUNTIME_FUNCTIONS(ZN_COMMON_MEMBER)
    union {
        struct {
            ZN_CUDA_FUNCTIONS(ZN_OWN_MEMBER)
            ZN_CUDA_OPTIONAL_FUNCTIONS(ZN_OWN_MEMBER)
        };
        struct {
            ZN_HIP_FUNCTIONS(ZN_OWN_MEMBER)
            const char *(*hipGetErrorString)(int status);
        };
    };
    void *library;
    int soname;  /* HIP: the number that ends its libraries' names */
    int version; /* in the maker's own form */
} zn_runtime;

typedef struct zn_rtc {
    ZN_RTC_FUNCTIONS(ZN_COMMON_MEMBER)
    int major, minor;
} zn_rtc;

/* An entry says where a symbol goes in one of those tables. A list ends with a null name. */
typedef struct zn_symbol {
    const char *name;
    size_t offset;
} zn_symbol;

/* Returns the first missing name, or NULL. */
const char *zn_bind_symbols(void *library, const zn_symbol *symbols, void *table);
/* A place is a pattern of folders, which follows a variable's value if that is an absolute path. A
 * list of places ends with a null pattern. */
typedef struct zn_library_place {
    const char *variable; /* or NULL */
    const char *pattern;
} zn_library_place;

/* Looks on the library path, then in each place, for a library that `suits`, which may be NULL. Of
 * the folders that one pattern matches, the highest version comes first. */
void *zn_find_library(const char *name, const zn_library_place *places,
                      bool (*suits)(void *library, void *context), void *context);
/* Opens the file of that name in the folder of the library that has `symbol`. */
void *zn_open_beside(void *library, const char *symbol, const char *name);

/* Turns a runtime's status into ours. `doing` completes "CUDA failed while ...". */
zn_status zn_runtime_check(const zn_runtime *runtime, int status, const char *doing, zn_error *err);

#endif
