#version 460
// gemm.comp: the tiled f16 GEMM for prefill, for any device. It takes STEP strips at a time: it
// decodes them to f16 in one of STAGES shared buffers, while the next are on their way to
// registers. ACROSS subgroups lie side by side along the tokens, or that many threads where there
// are no cooperative matrices. gemm_direct.comp and gemm_dot.comp are faster where they can be
// used.
#include "gemm_block.glsl"

#include "weight_halves.glsl"

// STRIDE is a row of a stage, in vectors of 8 halves. The padding spreads the rows over the banks.
const uint STRIDE = 4 * STEP + 1, STAGE = (BLOCK_ROWS + BLOCK_TOKENS) * STRIDE;
const uint ROW_STRIPS = BLOCK_ROWS * STEP, VECTORS = BLOCK_TOKENS * 4 * STEP;
const uint ROW_STRIPS_EACH = CEIL_DIV(ROW_STRIPS, THREADS),
           VECTORS_EACH = CEIL_DIV(VECTORS, THREADS);

shared uvec4 staged[SHARED_BYTES / 16]; // a stage has the weights, then the tokens

Codes next_codes[ROW_STRIPS_EACH];
Scales next_scales[ROW_STRIPS_EACH];
uvec4 next_input[VECTORS_EACH];

#if COOPERATIVE
#include "gemm_cooperative.glsl"
#else
#include "gemm_scalar.glsl"
#endif

void fetch(uint format, uint strip) {
    UNROLLED(i, ROW_STRIPS_EACH) {
        uint item = min(i * THREADS + thread_id(), ROW_STRIPS - 1), row = item % BLOCK_ROWS;
        Tile at = block_tile(format, row / 16);
        next_codes[i] =
            load_codes(format, at, strip + item / BLOCK_ROWS, stored_row_of(row % 16 / 2, row % 2));
        next_scales[i] = load_scales(format, at, strip + item / BLOCK_ROWS, row % 16 / 2);
    }
    UNROLLED(i, VECTORS_EACH) {
        uint item = min(i * THREADS + thread_id(), VECTORS - 1), token = item / 4 % BLOCK_TOKENS;
        next_input[i] =
            Words4(packed_x)
                .at[packed_at(first_token + token, strip + item / (4 * BLOCK_TOKENS), item % 4)];
    }
}

void deposit(uint format, uint stage) {
    UNROLLED(i, ROW_STRIPS_EACH) {
        uint item = i * THREADS + thread_id(), row = item % BLOCK_ROWS;
        if (ROW_STRIPS % THREADS == 0 || item < ROW_STRIPS) {
            uvec2 a = half_affine_of(format, next_scales[i], row % 2);
            UNROLLED(j, 4) {
                staged[stage + row * STRIDE + item / BLOCK_ROWS * 4 + j] =
                    uvec4(weight_halves(format, next_codes[i], a, 2 * j),
                          weight_halves(format, next_codes[i], a, 2 * j + 1));
            }
        }
    }
    UNROLLED(i, VECTORS_EACH) {
        uint item = i * THREADS + thread_id(), token = item / 4 % BLOCK_TOKENS;
        uint vector = item / (4 * BLOCK_TOKENS) * 4 + item % 4;
        if (VECTORS % THREADS == 0 || item < VECTORS)
            staged[stage + (BLOCK_ROWS + token) * STRIDE + vector] = next_input[i];
    }
}

void multiply_range(uint format) {
    uint first = first_strip(0), end = first_strip(1), stage = 0;
    if (LOADS_AHEAD) fetch(format, first);
    list_codebook(format);
    clear_accumulators();
    [[dont_unroll]] for (uint strip = first; strip < end; strip += STEP) {
        if (!LOADS_AHEAD) fetch(format, strip);
        deposit(format, stage);
        barrier();
        if (LOADS_AHEAD) fetch(format, min(strip + STEP, end - STEP));
        multiply(stage);
        if (STAGES == 1)
            barrier();
        else
            stage = STAGE - stage;
    }
}
