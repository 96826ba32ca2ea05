// gemm_cooperative.glsl: the GEMM's inner loop on tensor cores, as cooperative matrices (coopmat)
// of MMA_M tokens by MMA_N rows.
#include "matrices.glsl"

const uint OWN_TOKENS = BLOCK_TOKENS / ACROSS, OWN_ROWS = BLOCK_ROWS / MAX(SUBGROUPS / ACROSS, 1);
const uint M_TILES = OWN_TOKENS / MMA_M, N_TILES = OWN_ROWS / MMA_N;

Accumulators acc[M_TILES * N_TILES];

void clear_accumulators() {
    UNROLLED(i, M_TILES * N_TILES) acc[i] = Accumulators(0);
}

void multiply(uint stage) {
    uint rows = stage + gl_SubgroupID / ACROSS * OWN_ROWS * STRIDE;
    uint inputs = stage + (BLOCK_ROWS + gl_SubgroupID % ACROSS * OWN_TOKENS) * STRIDE;
    UNROLLED(k, 32 * STEP / MMA_K) {
        Right weights[N_TILES];
        UNROLLED(n, N_TILES) {
            coopMatLoad(weights[n], staged, rows + n * MMA_N * STRIDE + k * MMA_K / 8, STRIDE,
                        BY_COLUMN);
        }
        UNROLLED(m, M_TILES) {
            Left x;
            coopMatLoad(x, staged, inputs + m * MMA_M * STRIDE + k * MMA_K / 8, STRIDE, BY_ROW);
            UNROLLED(n, N_TILES)
                acc[m * N_TILES + n] = coopMatMulAdd(x, weights[n], acc[m * N_TILES + n]);
        }
    }
}

// Which lane holds which element is the driver's secret, so the accumulators pass through shared
// memory.
void emit_accumulators() {
    const uint FOURS = OWN_ROWS / 4, ACC_STRIDE = FOURS + 1;
    uint own = gl_SubgroupID * MMA_M * ACC_STRIDE;
    barrier();
    UNROLLED(m, M_TILES) {
        UNROLLED(n, N_TILES)
            coopMatStore(acc[m * N_TILES + n], staged, own + n * MMA_N / 4, ACC_STRIDE, BY_ROW);
        subgroup_sync();
        for (uint i = gl_SubgroupInvocationID; i < MMA_M * FOURS; i += SUBGROUP) {
            emit(prepare_output(gl_SubgroupID % ACROSS * OWN_TOKENS + m * MMA_M + i / FOURS,
                                gl_SubgroupID / ACROSS * OWN_ROWS + i % FOURS * 4),
                 uintBitsToFloat(staged[own + i / FOURS * ACC_STRIDE + i % FOURS]));
        }
        subgroup_sync();
    }
}
