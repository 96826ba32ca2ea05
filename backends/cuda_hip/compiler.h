/* compiler.h: turns a kernel's specialisation into machine code, through the host's cache.
 * Threads: any number at once. */
#ifndef ZN_CUDA_COMPILER_H
#define ZN_CUDA_COMPILER_H

#include "cuda_api.h"
#include "zinc_gpu.h"

typedef struct zn_cuda_compiler {
    const zn_host *host;
    zn_nvrtc_api nvrtc;
    int architecture; /* 89 for sm_89 */
    zn_gpu_target target;
} zn_cuda_compiler;

/* The caller frees *image, which is NULL on failure. */
zn_status zn_cuda_compile(const zn_cuda_compiler *compiler, const zn_gpu_spec *spec, void **image,
                          zn_error *err);

#endif
