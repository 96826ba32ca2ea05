/* tunables.h: a tuning as text. */
#ifndef ZN_GPU_TUNABLES_H
#define ZN_GPU_TUNABLES_H

#include "zinc_gpu.h"

/* Writes what differs from `base`, or for NULL everything, as zn_gpu_change_tuning reads it. */
void zn_gpu_describe_tuning(const zn_gpu_tuning *tuning, const zn_gpu_tuning *base, char *text,
                            size_t capacity);

#endif
