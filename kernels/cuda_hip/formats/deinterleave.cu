// deinterleave.cu: turns rows that a CPU has interleaved (zn_interleaving) back into GGUF rows.
// A block takes a stretch of 16 rows, and blockIdx.z is one of several matrices.
// Constants: SOURCE_BLOCK, the bytes of a block of weights; STRETCH, the fields that a thread
// moves.
#include "common.cuh"

constexpr u32 FIELD = SOURCE_BLOCK % 2 ? 1 : 2, ROW_THREADS = THREADS / 16;

KERNEL(1) deinterleave(PARAMETERS(DEINTERLEAVE_ARGUMENTS)) {
    u32 row = blockIdx.y * 16 + thread_id() / ROW_THREADS, lane = row & (tile_rows - 1);
    if (row >= rows) return;
    u64 matrix = (u64)blockIdx.z * matrix_stride;
    const u8 *tile = source + matrix + (u64)(row - lane) * row_bytes;
    u8 *out = destination + matrix + (u64)row * row_stride;
    u32 first = blockIdx.x * STRETCH * ROW_THREADS + thread_id() % ROW_THREADS;
    UNROLL for (u32 i = 0; i < STRETCH; i++) {
        u32 to = (first + i * ROW_THREADS) * FIELD, at = to % SOURCE_BLOCK;
        if (to >= row_bytes) return;
        u32 in_scales = at - scales_at, in_words = at < scales_at ? at : at - scale_bytes;
        u32 from = (to - at) * tile_rows;
        if (in_scales < scale_bytes)
            from += in_scales * tile_rows + lane * FIELD;
        else
            from += (scale_bytes + in_words / 4 * 4) * tile_rows + lane * 4 + in_words % 4;
        if (FIELD == 1)
            out[to] = tile[from];
        else
            *(u16 *)(out + to) = *(const u16 *)(tile + from);
    }
}
