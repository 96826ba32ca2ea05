#version 460
// ADD, GLU and GATHER_ROWS where they are not fused. A thread takes one value of the row that is the
// block's x. Constants: IS_ADD and IS_GATHER; with neither it is a GLU.
#include "common.glsl"

layout(push_constant) uniform Arguments {
    uint64_t n_rows, a, b, result, n_columns;
};

void main() {
    uint row = gl_WorkGroupID.x, column = gl_WorkGroupID.y * THREADS + thread_id();
    uint bytes = 4 * uint(n_columns);
    if (row >= count_at(n_rows) || column >= uint(n_columns)) return;
    float x = Floats(row_at(a, IS_GATHER != 0 ? Words(b).at[row] : row, bytes)).at[column];
    if (IS_GATHER == 0) {
        float y = Floats(row_at(b, row, bytes)).at[column];
        x = IS_ADD != 0 ? x + y : glu(x, y);
    }
    OutFloats(row_at(result, row, bytes)).at[column] = x;
}
