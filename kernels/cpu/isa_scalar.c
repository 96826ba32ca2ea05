#include "simd/portable.h"
#include "vector/table.h"

const zn_cpu_kernels zn_kernels_scalar = KERNEL_TABLE;
