// gemm_scalar.glsl: the GEMM's inner loop in f32, for devices with no cooperative matrices. A
// thread takes four rows for every ACROSS-th token, so THREADS is ACROSS * BLOCK_ROWS / 4.
const uint OWN_TOKENS = BLOCK_TOKENS / ACROSS;

vec4 acc[OWN_TOKENS];

void clear_accumulators() {
    UNROLLED(i, OWN_TOKENS) acc[i] = vec4(0);
}

void multiply(uint stage) {
    uint rows = stage + thread_id() / ACROSS * 4 * STRIDE;
    uint inputs = stage + (BLOCK_ROWS + thread_id() % ACROSS) * STRIDE;
    [[dont_unroll]] for (uint k = 0; k < 4 * STEP; k++) {
        vec4 columns[8];
        UNROLLED(row, 4) {
            uvec4 w = staged[rows + row * STRIDE + k];
            UNROLLED(j, 8) columns[j][row] = unpackHalf2x16(w[j / 2])[j % 2];
        }
        UNROLLED(i, OWN_TOKENS) {
            uvec4 x = staged[inputs + i * ACROSS * STRIDE + k];
            UNROLLED(j, 8) acc[i] += columns[j] * unpackHalf2x16(x[j / 2])[j % 2];
        }
    }
}

void emit_accumulators() {
    UNROLLED(i, OWN_TOKENS)
        emit(prepare_output(i * ACROSS + thread_id() % ACROSS, thread_id() / ACROSS * 4), acc[i]);
}
