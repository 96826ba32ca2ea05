/* find_nvrtc.h: CUDA's find_compiler and check_compiler, as vendor.h describes them. Threads: any.
 */
#ifndef ZN_FIND_NVRTC_H
#define ZN_FIND_NVRTC_H

#include "vendor.h"

enum { ZN_OLDEST_CUDA = 12 };

void *zn_find_nvrtc(const zn_runtime *r, const zn_chip *chip, zn_error *err);
zn_status zn_check_nvrtc(void *library, const zn_runtime *r, const zn_chip *chip, zn_error *err);

#endif
