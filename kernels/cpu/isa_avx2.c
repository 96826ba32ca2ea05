/* isa_avx2.c: builds the CPU kernels for AVX2. */
#include "kernels.h"

#if defined(__x86_64__)
#include "simd/avx2.h"
#include "vector/table.h"

const zn_cpu_kernels zn_kernels_avx2 = KERNEL_TABLE;
#endif
