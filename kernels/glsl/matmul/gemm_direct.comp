#version 460
// gemm_direct.comp: the GEMM for prefill, on cooperative matrices of a known layout. A subgroup
// takes tiles of its own for all the block's tokens, so only the tokens pass through shared memory:
// half a unit at a time, in two buffers. With F16_ACCUMULATE each half is added up in f16 first,
// which GeForce cards do twice as fast. A block in which such a sum overflows starts again in f32.
#include "direct_weights.glsl"

const uint TILES = MAX(BLOCK_ROWS / 16 / SUBGROUPS, 1), MATRICES = TILES * TILE_MATRICES;
const uint STAGE_PIECES = UNIT_PIECES / 2, GROUP_STAGE = STAGE_PIECES * PIECE_VECTORS;
const uint STAGE = BLOCK_TOKENS * 8, VECTORS_EACH = CEIL_DIV(STAGE, THREADS);

shared uvec4 staged[SHARED_BYTES / 16];

Accumulators acc[TOKEN_MATRICES * MATRICES];
ReadyRun runs[TILES];
LaneRun next_runs[TILES];
Piece weights[STAGE_PIECES * TILES];
uvec4 next_input[VECTORS_EACH];

uint token_at(uint item) {
    uint place = item % PIECE_VECTORS;
    return item / GROUP_STAGE * GROUP_TOKENS +
           (LANE_PARTS == 2 ? place % 16 : place / (RUN_STRIPS * ROW_VECTORS));
}

// Tokens past the last may hold anything, which must not pass for an overflow.
void fetch_tokens(uint half_unit) {
    Words4 groups = Words4(row_at(packed_x, first_token / GROUP_TOKENS, 16 * GROUP_VECTORS) +
                           16 * GROUP_STAGE * half_unit);
    UNROLLED(i, VECTORS_EACH) {
        uint item = min(i * THREADS + thread_id(), STAGE - 1);
        next_input[i] = uvec4(0);
        if (F16_ACCUMULATE == 0 || token_at(item) < tokens)
            next_input[i] = groups.at[item / GROUP_STAGE * GROUP_VECTORS + item % GROUP_STAGE];
    }
}

void deposit_tokens(uint side) {
    UNROLLED(i, VECTORS_EACH) {
        uint item = i * THREADS + thread_id();
        if (STAGE % THREADS == 0 || item < STAGE) staged[side * STAGE + item] = next_input[i];
    }
}

void fetch_weights(uint format, uint run) {
    UNROLLED(t, TILES) next_runs[t] = load_run(format, gl_SubgroupID * TILES + t, run);
}

// These are the tokens of matrix m, in a piece of the unit.
#define LOAD_STAGED(x, x_matrix, m, piece)                                         \
    LOAD_TOKENS(x, x_matrix, staged,                                               \
                (piece) / STAGE_PIECES * STAGE + m * MATRIX_GROUPS * GROUP_STAGE + \
                    (piece) % STAGE_PIECES * PIECE_VECTORS,                        \
                GROUP_STAGE)

void multiply_piece(uint piece) {
    UNROLLED(m, TOKEN_MATRICES) {
        Piece x;
        Left x_matrix;
        LOAD_STAGED(x, x_matrix, m, piece);
        UNROLLED(n, MATRICES) {
            ADD_PRODUCT(acc[m * MATRICES + n], n % TILE_MATRICES,
                        weights[piece % STAGE_PIECES * TILES + n / TILE_MATRICES], x, x_matrix);
        }
    }
}

void multiply_stage_in_f16(uint first_piece) {
    UNROLLED(m, TOKEN_MATRICES) {
        HalfAccumulators brief[MATRICES];
        UNROLLED(n, MATRICES) brief[n] = HalfAccumulators(0);
        UNROLLED(i, STAGE_PIECES) {
            Piece x;
            Left x_matrix;
            LOAD_STAGED(x, x_matrix, m, first_piece + i);
            UNROLLED(n, MATRICES) {
                ADD_PRODUCT(brief[n], n % TILE_MATRICES, weights[i * TILES + n / TILE_MATRICES], x,
                            x_matrix);
            }
        }
        UNROLLED(n, MATRICES) acc[m * MATRICES + n] += Accumulators(brief[n]);
    }
}

void multiply_units(uint format, bool halves) {
    uint first = first_strip(0) / 4, end = first_strip(1) / 4;
    fetch_tokens(2 * first);
    fetch_weights(format, first_strip(0) / RUN_STRIPS);
    list_codebook(format);
    UNROLLED(i, TOKEN_MATRICES * MATRICES) acc[i] = Accumulators(0);
    [[dont_unroll]] for (uint unit = first; unit < end; unit++) {
        UNROLLED(piece, UNIT_PIECES) {
            if (piece % STAGE_PIECES == 0) {
                deposit_tokens(piece / STAGE_PIECES);
                barrier();
                fetch_tokens(min(2 * unit + piece / STAGE_PIECES + 1, 2 * end - 1));
            }
            if (piece % RUN_PIECES == 0) {
                UNROLLED(t, TILES) runs[t] = ready_run(format, next_runs[t]);
                uint run = (unit * UNIT_PIECES + piece) / RUN_PIECES;
                fetch_weights(format, min(run + 1, end * UNIT_PIECES / RUN_PIECES - 1));
            }
            UNROLLED(t, TILES)
                weights[piece % STAGE_PIECES * TILES + t] =
                    decode_piece(format, runs[t], piece % RUN_PIECES);
            if (!halves)
                multiply_piece(piece);
            else if ((piece + 1) % STAGE_PIECES == 0)
                multiply_stage_in_f16(piece + 1 - STAGE_PIECES);
        }
    }
}

bool overflowed() {
    Accumulators all = acc[0];
    UNROLLED(i, TOKEN_MATRICES * MATRICES - 1) all += acc[i + 1];
    uint largest = 0;
    UNROLLED(i, all.length()) largest = max(largest, floatBitsToUint(all[i]) & 0x7fffffff);
    return block_max(float(largest >= 0x7f800000)) != 0;
}

void multiply_range(uint format) {
    if (F16_ACCUMULATE != 0) {
        multiply_units(format, true);
        if (!overflowed()) return;
    }
    multiply_units(format, false);
}

void emit_accumulators() {
    const uint FOURS = 4 * TILES, ACC_STRIDE = FOURS + 1, EACH = CEIL_DIV(MMA_M * FOURS, SUBGROUP);
    uint own = gl_SubgroupID * MMA_M * ACC_STRIDE;
    barrier();
    UNROLLED(m, TOKEN_MATRICES) {
        Output outputs[EACH];
        UNROLLED(i, EACH) {
            uint item = i * SUBGROUP + gl_SubgroupInvocationID,
                 tile = gl_SubgroupID * TILES + item % FOURS / 4;
            outputs[i] = prepare_output(m * MMA_M + item / FOURS, 16 * tile + first_traded_row());
        }
        UNROLLED(n, MATRICES) {
            STORE_BY_TOKEN(acc[m * MATRICES + n], staged, own + n * MMA_N / 4, ACC_STRIDE);
        }
        subgroup_sync();
        UNROLLED(i, EACH) {
            uint item = i * SUBGROUP + gl_SubgroupInvocationID;
            emit(outputs[i], trade_rows(uintBitsToFloat(staged[own + item + item / FOURS])));
        }
        subgroup_sync();
    }
}
