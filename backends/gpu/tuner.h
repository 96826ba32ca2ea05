/* tuner.h: the tuning extension. It tries a table of candidates against the device's defaults. */
#ifndef ZN_GPU_TUNER_H
#define ZN_GPU_TUNER_H

#include "zinc_tuning.h"

extern const zn_tuning_extension zn_gpu_tuner;

#endif
