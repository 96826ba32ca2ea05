#version 460
// merge_rows.comp: the ops in which each result is a short sum of its inputs' elements. A thread
// makes BATCH. FUNCTION is 0 for JOIN, 1 for READ_STREAMS, 2 for WRITE_STREAMS and 3 for GATED_SUM.
// Constants: COLUMNS of the result; HEAD_DIM and OTHER_DIM, the widths of a head of x and of
// `other` in a JOIN, and else those of a stream; STREAMS; RESIDUAL if WRITE_STREAMS has an x.
#define ARGUMENTS MERGE_ROWS_ARGUMENTS
#include "common.glsl"

float element(Address values, uint row, uint columns, uint column) {
    return Floats(row_at(values, row, 4 * columns)).at[column];
}

float merged(uint row, uint column) {
    float y = 0;
    if (FUNCTION == 0) {
        const uint JOINED = HEAD_DIM + OTHER_DIM;
        uint head = row * (COLUMNS / JOINED) + column / JOINED, e = column % JOINED;
        if (e < HEAD_DIM)
            y = element(x, head, HEAD_DIM, e);
        else
            y = element(other, head, OTHER_DIM, e - HEAD_DIM);
    } else if (FUNCTION == 1) {
        UNROLLED(s, STREAMS) {
            uint stream = row * STREAMS + s;
            y += sigmoid(element(gates, stream, COLUMNS, column)) *
                 element(x, stream, COLUMNS, column);
        }
    } else if (FUNCTION == 2) {
        y = scale * sigmoid(element(gates, row, STREAMS, column / HEAD_DIM)) *
            element(other, row, HEAD_DIM, column % HEAD_DIM);
        if (RESIDUAL != 0) y += element(x, row, COLUMNS, column);
    } else {
        y = 2 * sigmoid(-2 * element(gates, row, COLUMNS, column)) *
                element(x, row, COLUMNS, column) +
            careful_tanh(element(other_gates, row, COLUMNS, column)) *
                element(other, row, COLUMNS, column);
    }
    return y;
}

void main() {
    uint row = gl_WorkGroupID.x, first = gl_WorkGroupID.y * BATCH * THREADS + thread_id();
    if (row >= count_at(n_rows)) return;
    float y[BATCH];
    UNROLLED(i, BATCH) y[i] = merged(row, min(first + i * THREADS, COLUMNS - 1));
    UNROLLED(i, BATCH) {
        if (first + i * THREADS < COLUMNS)
            OutFloats(row_at(result, row, 4 * COLUMNS)).at[first + i * THREADS] = y[i];
    }
}
