// matrices.glsl: the cooperative matrix (coopmat) types of one multiply-add, in the shape that the
// device reports.
#define Left coopmat<float16_t, gl_ScopeSubgroup, MMA_M, MMA_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, MMA_K, MMA_N, gl_MatrixUseB>
#define Accumulators coopmat<float, gl_ScopeSubgroup, MMA_M, MMA_N, gl_MatrixUseAccumulator>
#define HalfAccumulators coopmat<float16_t, gl_ScopeSubgroup, MMA_M, MMA_N, gl_MatrixUseAccumulator>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

// lavapipe runs a subgroup as one vector, and takes its barrier for one of the whole block.
void subgroup_sync() {
    if (LOCKSTEP != 0)
        subgroupMemoryBarrierShared();
    else
        subgroupBarrier();
}
