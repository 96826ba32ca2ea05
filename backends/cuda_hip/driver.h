/* driver.h: the GPU library's driver table over the CUDA driver API. */
#ifndef ZN_CUDA_DRIVER_H
#define ZN_CUDA_DRIVER_H

#include "compiler.h"

extern const zn_gpu_geometry zn_cuda_geometry;

/* Copies api and compiler. *out is NULL on failure. */
zn_status zn_cuda_device_create(const zn_cuda_api *api, int device,
                                const zn_cuda_compiler *compiler, zn_device **out, zn_error *err);

#endif
