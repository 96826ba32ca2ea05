/* hip_api.h: the part of the HIP runtime of ROCm 6 and 7 that has no twin in runtime.h. */
#ifndef ZN_HIP_API_H
#define ZN_HIP_API_H

#include "backend_common.h"

/* X(member of hipDeviceProp_tR0600, type, offset). That struct is the only place that has the
 * chip's name, and keeps its layout for as long as it keeps its own name. */
#define ZN_HIP_PROPERTIES(X)          \
    X(sharedMemPerBlock, size_t, 296) \
    X(warpSize, int, 308)             \
    X(multiProcessorCount, int, 388)  \
    X(integrated, int, 396)           \
    X(gcnArchName, zn_hip_name, 1160)

enum { ZN_HIP_HOST_COHERENT = 0x40000000 }; /* hipHostMallocCoherent */

typedef char zn_hip_name[256];

#define ZN_HIP_PROPERTY(name, type, offset) \
    struct {                                \
        char before_##name[offset];         \
        type name;                          \
    };

typedef union zn_hip_properties {
    char whole[1472];
    ZN_HIP_PROPERTIES(ZN_HIP_PROPERTY)
} zn_hip_properties;

/* X(symbol, parameters) */
#define ZN_HIP_FUNCTIONS(X)                                                                       \
    X(hipGetDevicePropertiesR0600, (zn_hip_properties * properties, int device))                  \
    X(hipSetDevice, (int device))                                                                 \
    X(hipModuleLaunchKernel,                                                                      \
      (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,       \
       unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **arguments, \
       void **extra))

#endif
