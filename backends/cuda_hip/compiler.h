/* compiler.h: turns a kernel's specialisation into machine code, through the host's cache.
 * Threads: any number at once. */
#ifndef ZN_COMPILER_H
#define ZN_COMPILER_H

#include "vendor.h"

/* The caller frees *image, which is NULL on failure. */
zn_status zn_compile(const zn_gpu_context *c, const zn_gpu_spec *spec, void **image, zn_error *err);

#endif
