#version 460
// deinterleave.comp: turns rows that a CPU has interleaved (zn_interleaving) back into GGUF rows.
// A block takes a stretch of 16 rows, and its z is one of several matrices.
// Constants: SOURCE_BLOCK, the bytes of a block of weights; STRETCH, the fields that a thread
// moves.
#define ARGUMENTS DEINTERLEAVE_ARGUMENTS
#include "common.glsl"

const uint FIELD = 2 - SOURCE_BLOCK % 2, ROW_THREADS = THREADS / 16;

void main() {
    uint row = gl_WorkGroupID.y * 16 + thread_id() / ROW_THREADS, lane = row & (tile_rows - 1);
    if (row >= rows) return;
    Address tile = row_at(row_at(source, gl_WorkGroupID.z, matrix_stride), row - lane, row_bytes);
    Address plain = row_at(row_at(destination, gl_WorkGroupID.z, matrix_stride), row, row_stride);
    uint first = gl_WorkGroupID.x * STRETCH * ROW_THREADS + thread_id() % ROW_THREADS;
    UNROLLED(i, STRETCH) {
        uint to = (first + i * ROW_THREADS) * FIELD, at = to % SOURCE_BLOCK;
        if (to >= row_bytes) continue;
        uint in_scales = at - scales_at, in_words = at < scales_at ? at : at - scale_bytes;
        uint from = (to - at) * tile_rows;
        if (in_scales < scale_bytes)
            from += in_scales * tile_rows + lane * FIELD;
        else
            from += (scale_bytes + in_words / 4 * 4) * tile_rows + lane * 4 + in_words % 4;
        if (FIELD == 1)
            OutBytes(plain).at[to] = uint8_t(uint(Bytes(tile).at[from]));
        else
            OutShorts(plain).at[to / 2] = uint16_t(uint(Shorts(tile).at[from / 2]));
    }
}
