// simd.h: SPIRV-Cross includes this, and the kernels use nothing of it.
