/* driver.h: the GPU library's driver table over the CUDA driver API. */
#ifndef ZN_CUDA_DRIVER_H
#define ZN_CUDA_DRIVER_H

#include "compiler.h"

extern const zn_gpu_driver zn_cuda_driver;

/* Copies api and compiler. zn_cuda_driver.close releases *out, which is NULL on failure. */
zn_status zn_cuda_context_open(const zn_cuda_api *api, int device, const zn_cuda_compiler *compiler,
                               zn_gpu_context **out, zn_error *err);

#endif
