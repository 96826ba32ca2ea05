/* kernels.h: describes launches, and compiles each distinct specialisation once for a device. */
#ifndef ZN_GPU_KERNELS_H
#define ZN_GPU_KERNELS_H

#include "zinc_gpu.h"

typedef struct zn_gpu_kernel_cache {
    struct zn_gpu_compiled *entries;
    size_t count;
} zn_gpu_kernel_cache;

static inline uint32_t zn_gpu_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

void zn_gpu_constant_add(zn_gpu_launch *launch, const char *name, uint32_t value);
/* Adds a float constant as its bits. */
void zn_gpu_float_constant(zn_gpu_launch *launch, const char *name, float value);

/* Each sets the argument that has that name and kind in kernels/shared/arguments.def. */
void zn_gpu_address_argument(zn_gpu_launch *launch, const char *name, zn_gpu_address address);
void zn_gpu_int_argument(zn_gpu_launch *launch, const char *name, uint32_t value);
void zn_gpu_float_argument(zn_gpu_launch *launch, const char *name, float value);

/* Sets each launch's kernel, compiling the missing ones in parallel. The device owns them. */
zn_status zn_gpu_kernels_resolve(zn_device *device, zn_gpu_launch *launches, size_t n,
                                 zn_error *err);
void zn_gpu_kernels_release(zn_device *device);

#endif
