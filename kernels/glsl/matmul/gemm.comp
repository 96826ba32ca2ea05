#version 460
// gemm.comp: the tiled GEMM for prefill, with fused dequantization, double buffering and split-K.
// For a mixture of experts it is a grouped GEMM. A block takes BLOCK_ROWS rows (its y) of one part
// for BLOCK_TOKENS tokens (its x), STEP strips at a time: it decodes them to f16 in one of STAGES
// shared buffers, while the next are on their way to registers. The block's z is its range of K,
// with SPLIT_K if there are several; the last to finish adds them up, in order. ACROSS subgroups
// lie side by side along the tokens, or that many threads where there are no cooperative matrices.
#define ARGUMENTS GEMM_ARGUMENTS
#define EXTRAS MATMUL_EXTRAS
#include "projection.glsl"

// STRIDE is a row of a stage, in vectors of 8 halves. The padding spreads the rows over the banks.
const uint STRIDE = 4 * STEP + 1, STAGE = (BLOCK_ROWS + BLOCK_TOKENS) * STRIDE;
const uint ROW_STRIPS = BLOCK_ROWS * STEP, VECTORS = BLOCK_TOKENS * 4 * STEP;
const uint ROW_STRIPS_EACH = CEIL_DIV(ROW_STRIPS, THREADS),
           VECTORS_EACH = CEIL_DIV(VECTORS, THREADS);

shared uvec4 staged[SHARED_BYTES / 16]; // a stage has the weights, then the tokens

Codes next_codes[ROW_STRIPS_EACH];
Scales next_scales[ROW_STRIPS_EACH];
uvec4 next_input[VECTORS_EACH];
uint first_token, tokens;

uint splits() {
    return SPLIT_K != 0 ? gl_NumWorkGroups.z : 1;
}

uint job() {
    return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
}

// The token and the row are counted within the block.
void finish(uint token, uint row, vec4 v) {
    row += part.block * BLOCK_ROWS;
    if (token >= tokens || row >= part.rows) return;
    token += first_token;
    finish_four(CHOICES != 0 ? Words(order).at[token] : token, row, v * Floats(factors).at[token]);
}

Exchanged partial_of(uint split) {
    return Exchanged(row_at(partials, job() * splits() + split, 4 * BLOCK_ROWS * BLOCK_TOKENS));
}

void emit(uint token, uint row, vec4 v) {
    if (SPLIT_K == 0)
        finish(token, row, v);
    else if (token < tokens)
        partial_of(gl_WorkGroupID.z).at[(token * BLOCK_ROWS + row) / 4] = v;
}

#if COOPERATIVE
#include "gemm_cooperative.glsl"
#else
#include "gemm_scalar.glsl"
#endif

void fetch(uint format, uint strip) {
    UNROLLED(i, ROW_STRIPS_EACH) {
        uint item = min(i * THREADS + thread_id(), ROW_STRIPS - 1), row = item % BLOCK_ROWS;
        uint tile = min(part.block * (BLOCK_ROWS / 16) + row / 16, (part.rows - 1) / 16);
        Tile at = tile_at(format, part.weights, tile);
        next_codes[i] =
            load_codes(format, at, strip + item / BLOCK_ROWS, stored_row_of(row % 16 / 2, row % 2));
        next_scales[i] = load_scales(format, at, strip + item / BLOCK_ROWS, row % 16 / 2);
    }
    UNROLLED(i, VECTORS_EACH) {
        uint item = min(i * THREADS + thread_id(), VECTORS - 1), token = item / 4 % BLOCK_TOKENS;
        uint vector = item / (4 * BLOCK_TOKENS) * 4 + item % 4;
        next_input[i] = Words4(packed_x).at[packed_at(first_token + token, vector) + 32 * strip];
    }
}

void deposit(uint format, uint stage) {
    UNROLLED(i, ROW_STRIPS_EACH) {
        uint item = i * THREADS + thread_id(), row = item % BLOCK_ROWS;
        if (ROW_STRIPS % THREADS == 0 || item < ROW_STRIPS) {
            Affine a = affine_of(format, next_scales[i], row % 2);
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

void run(uint format) {
    uint first = 4 * (gl_WorkGroupID.z * UNITS / splits()),
         end = 4 * ((gl_WorkGroupID.z + 1) * UNITS / splits());
    uint stage = 0;
    fetch(format, first);
    [[dont_unroll]] for (uint strip = first; strip < end; strip += STEP) {
        deposit(format, stage);
        barrier();
        fetch(format, min(strip + STEP, end - STEP));
        multiply(stage);
        if (STAGES == 1)
            barrier();
        else
            stage = STAGE - stage;
    }
}

void main() {
    // Blocks that run together share their weights, or with experts their tokens.
    uvec2 block = CHOICES != 0 ? uvec2(job() / BLOCKS_0, job() % BLOCKS_0) : gl_WorkGroupID.xy;
    first_token = block.x * BLOCK_TOKENS;
    find_part(block.y);
    if (CHOICES != 0) {
        uvec2 entry = Words2(expert_table).at[block.x];
        tokens = select_expert(entry.x) ? entry.y : 0;
    } else {
        tokens = min(max(count_at(n_rows), first_token) - first_token, BLOCK_TOKENS);
    }
    if (tokens == 0) return;
    clear_accumulators();
    WITH_FORMAT(run);
    find_biases();
    emit_accumulators();
    if (SPLIT_K == 0 || !arrives_last(counters, job(), splits())) return;
    for (uint i = thread_id(); i < tokens * BLOCK_ROWS / 4; i += THREADS) {
        vec4 sum = vec4(0);
        for (uint first = 0; first < splits(); first += 2) {
            vec4 second = partial_of(min(first + 1, splits() - 1)).at[i];
            sum += partial_of(first).at[i] + (first + 1 < splits() ? second : vec4(0));
        }
        finish(4 * i / BLOCK_ROWS, 4 * i % BLOCK_ROWS, sum);
    }
}
