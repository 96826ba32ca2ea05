/* driver.h: the GPU library's driver table over either maker's runtime. */
#ifndef ZN_DRIVER_H
#define ZN_DRIVER_H

#include "vendor.h"

/* Copies a context that has its libraries and its chip. *out is NULL on failure. */
zn_status zn_driver_device_create(const zn_gpu_context *found, zn_device **out, zn_error *err);

#endif
