/* zinc_glsl.h: the host's side of kernels/glsl, for the modules that run those kernels.
 * Threads: any. */
#ifndef ZINC_GLSL_H
#define ZINC_GLSL_H

#include "zinc_gpu.h"

#define ZN_GLSL_TYPES                                                                       \
    ZN_F32, ZN_F16, ZN_BF16, ZN_Q4_0, ZN_Q4_1, ZN_Q5_0, ZN_Q5_1, ZN_Q8_0, ZN_Q2_K, ZN_Q3_K, \
        ZN_Q4_K, ZN_Q5_K, ZN_Q6_K, ZN_IQ4_NL, ZN_IQ4_XS, ZN_MXFP4

/* The id of a constant in constants.def, or of LOCAL_SIZE. */
uint32_t zn_glsl_constant_id(const char *name);

/* As zn_gpu_geometry's functions. `integer_dot` says that 8-bit products are fast. */
uint32_t zn_glsl_matvec(const zn_gpu_target *target, uint32_t subgroup, bool integer_dot,
                        zn_gpu_matvec_problem *problem, zn_gpu_spec *spec);
uint32_t zn_glsl_decode(const zn_gpu_target *target, uint32_t group, zn_gpu_cache_shape cache,
                        zn_gpu_spec *spec);

#endif
