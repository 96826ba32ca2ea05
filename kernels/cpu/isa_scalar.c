/* isa_scalar.c: builds the CPU kernels with no intrinsics, for any processor. */
#include "simd/portable.h"
#include "vector/table.h"

const zn_cpu_kernels zn_kernels_scalar = KERNEL_TABLE;
