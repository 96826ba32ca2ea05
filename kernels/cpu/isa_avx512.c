/* isa_avx512.c: builds the CPU kernels for AVX-512. */
#include "kernels.h"

#if defined(__x86_64__)
#include "simd/avx512.h"
#include "vector/table.h"

const zn_cpu_kernels zn_kernels_avx512 = KERNEL_TABLE;
#endif
