#version 460
// skinny_gemm.comp: the GEMM for a few tokens, as when drafts are verified, where the time should
// still go in reading weights. It needs cooperative matrices of a known layout. Every subgroup
// takes all of the block's tiles and tokens, in runs of its own, with the next run of each tile in
// flight. So the input goes straight to registers, is read once by the block, and no subgroup waits
// for another until they add up their accumulators. Constants, besides the block's: TOKENS, the
// most that there are.
#include "direct_weights.glsl"

const uint TILES = MAX(BLOCK_ROWS / 16, 1), MATRICES = TILES * TILE_MATRICES;
const uint HELD = RUN_PIECES * TOKEN_MATRICES;

shared vec4 sums[SHARED_BYTES / 16];

Accumulators acc[TOKEN_MATRICES * MATRICES];
LaneRun runs[TILES];
Piece token_pieces[HELD];
Left token_matrices[HELD];

// Where a matrix has two groups and there are tokens for only one, it is used twice.
void load_tokens(uint run, uint piece) {
    Words4 groups = Words4(row_at(packed_x, first_token / GROUP_TOKENS, 16 * GROUP_VECTORS) +
                           16 * RUN_PIECES * PIECE_VECTORS * run);
    UNROLLED(m, TOKEN_MATRICES) {
        uint held = piece * TOKEN_MATRICES + m;
        LOAD_TOKENS(token_pieces[held], token_matrices[held], groups.at,
                    m * MATRIX_GROUPS * GROUP_VECTORS + piece * PIECE_VECTORS,
                    TOKENS > GROUP_TOKENS ? GROUP_VECTORS : 0);
    }
}

void multiply_range(uint format) {
    uint run = gl_SubgroupID, end = STRIPS / RUN_STRIPS;
    if (LOADS_AHEAD) {
        UNROLLED(t, TILES) runs[t] = load_run(format, t, min(run, end - 1));
        UNROLLED(piece, RUN_PIECES) load_tokens(min(run, end - 1), piece);
    }
    list_codebook(format);
    UNROLLED(i, TOKEN_MATRICES * MATRICES) acc[i] = Accumulators(0);
    [[dont_unroll]] for (; run < end; run += SUBGROUPS) {
        uint next = run + SUBGROUPS < end ? run + SUBGROUPS : run;
        UNROLLED(t, TILES) {
            if (!LOADS_AHEAD) runs[t] = load_run(format, t, run);
            ReadyRun ready = ready_run(format, runs[t]);
            UNROLLED(piece, RUN_PIECES) {
                if (!LOADS_AHEAD && t == 0) load_tokens(run, piece);
                Piece weights = decode_piece(format, ready, piece);
                UNROLLED(i, TOKEN_MATRICES * TILE_MATRICES) {
                    uint m = i / TILE_MATRICES, n = i % TILE_MATRICES,
                         held = piece * TOKEN_MATRICES + m;
                    ADD_PRODUCT(acc[m * MATRICES + t * TILE_MATRICES + n], n, weights,
                                token_pieces[held], token_matrices[held]);
                }
                if (LOADS_AHEAD && t == TILES - 1) load_tokens(next, piece);
            }
            if (LOADS_AHEAD) runs[t] = load_run(format, t, next);
        }
    }
}

// The accumulators pass through shared memory in batches: as many tiles of MMA_M tokens as fit.
void emit_accumulators() {
    const uint ACC_STRIDE = 5, TILE_FOURS = 4 * MMA_M, SLOT = ACC_STRIDE * MMA_M,
               ALL = TOKEN_MATRICES * TILES;
    const uint AT_ONCE = MIN(MAX(SHARED_BYTES / 16 / SUBGROUPS / SLOT, 1), ALL),
               EACH = CEIL_DIV(AT_ONCE * TILE_FOURS, THREADS);
    const uint BATCHES = CEIL_DIV(ALL, AT_ONCE);
    Output outputs[BATCHES * EACH];
    UNROLLED(i, BATCHES * EACH) {
        uint item = i % EACH * THREADS + thread_id(), slot = item / TILE_FOURS,
             which = i / EACH * AT_ONCE + slot;
        uint token = slot < AT_ONCE ? which / TILES * MMA_M + item % TILE_FOURS / 4 : BLOCK_TOKENS;
        outputs[i] = prepare_output(token, which % TILES * 16 + first_traded_row());
    }
    UNROLLED(batch, BATCHES) {
        if (batch > 0) barrier();
        UNROLLED(i, AT_ONCE * TILE_MATRICES) {
            uint matrix = batch * AT_ONCE * TILE_MATRICES + i,
                 at = (gl_SubgroupID * AT_ONCE + i / TILE_MATRICES) * SLOT;
            if (matrix >= ALL * TILE_MATRICES) continue;
            STORE_BY_TOKEN(acc[min(matrix, ALL * TILE_MATRICES - 1)], sums,
                           at + i % TILE_MATRICES * MMA_N / 4, ACC_STRIDE);
        }
        barrier();
        UNROLLED(i, EACH) {
            uint item = i * THREADS + thread_id();
            if (outputs[batch * EACH + i].token >= tokens) continue;
            vec4 sum = vec4(0);
            UNROLLED(s, SUBGROUPS) sum += sums[s * AT_ONCE * SLOT + item + item / 4];
            emit(outputs[batch * EACH + i], trade_rows(sum));
        }
    }
}
