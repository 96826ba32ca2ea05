/* hopper_geometry.h: launch configurations of the kernels that use Hopper's wgmma. */
#ifndef ZN_HOPPER_GEOMETRY_H
#define ZN_HOPPER_GEOMETRY_H

#include "zinc_gpu.h"

/* These are as in zn_gpu_geometry, but give no shape, or one with no queries, where the chip or the
 * problem does not suit the kernel. */
uint32_t zn_fit_warpgroup_gemm(const zn_gpu_target *t, const zn_gpu_gemm_problem *p,
                               zn_gpu_gemm_shape *shapes);
bool zn_fit_warpgroup_grouped(const zn_gpu_target *t, const zn_gpu_gemm_problem *p,
                              zn_gpu_gemm_shape *shape);
zn_gpu_prefill_shape zn_fit_warpgroup_prefill(const zn_gpu_target *t, zn_gpu_cache_shape cache,
                                              zn_gpu_spec *spec);

#endif
