// scatter_rows.cu: copies row blockIdx.x to its place in the result, as for the experts that the
// host has computed. A thread takes four values. Constants: COLUMNS.
#include "common.cuh"

KERNEL(1)
scatter_rows(PARAMETERS(SCATTER_ROWS_ARGUMENTS)) {
    begin_kernel();
    int column = 4 * (blockIdx.y * THREADS + thread_id());
    store_four<COLUMNS>(result + (u64)load_fresh(places + blockIdx.x) * COLUMNS, column,
                        load_four<COLUMNS>(rows + (u64)blockIdx.x * COLUMNS, column));
}
