/* profile.h: the ABI's profile extension. */
#ifndef ZN_GPU_PROFILE_H
#define ZN_GPU_PROFILE_H

#include "zinc_profile.h"

extern const zn_profile_extension zn_gpu_profiler;

#endif
