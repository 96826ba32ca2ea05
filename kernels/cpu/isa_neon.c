/* isa_neon.c: builds the CPU kernels for Arm NEON. */
#include "kernels.h"

#if defined(__aarch64__)
#include "simd/neon.h"
#include "vector/table.h"

const zn_cpu_kernels zn_kernels_neon = KERNEL_TABLE;
#endif
