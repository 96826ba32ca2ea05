#version 460
// scatter_rows.comp: copies the row that is the block's x to its place in the result, as for the
// experts that the host has computed. A thread takes four values. Constants: COLUMNS.
#define ARGUMENTS SCATTER_ROWS_ARGUMENTS
#include "common.glsl"

void main() {
    uint row = gl_WorkGroupID.x, column = 4 * (gl_WorkGroupID.y * THREADS + thread_id());
    store_four(row_at(result, Words(places).at[row], 4 * COLUMNS), column, COLUMNS,
               load_four(row_at(rows, row, 4 * COLUMNS), column, COLUMNS));
}
