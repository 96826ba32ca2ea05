/* isa_neon_dotprod.c: builds the CPU kernels for Arm NEON with the dot product instructions. */
#include "kernels.h"

#if defined(__aarch64__)
#include "simd/neon.h"
#include "vector/table.h"

const zn_cpu_kernels zn_kernels_neon_dotprod = KERNEL_TABLE;
#endif
