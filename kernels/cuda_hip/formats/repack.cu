// repack.cu: weight repacking. It rewrites GGUF rows as tiles. A warp takes one unit; blockIdx.y is
// the tile.
// Constants: TYPE; CACHED, if blockIdx.z is one of several experts on their way to a cache; GLU, if
// the two halves of its rows are to alternate.
#include "formats.cuh"

typedef Format<TYPE> F;
typedef Layout<F> L;

KERNEL(1) repack(PARAMETERS(REPACK_ARGUMENTS)) {
    int units = ceil_div(columns, UNIT), unit = blockIdx.x * WARPS + warp_id(), tile = blockIdx.y;
    if (unit >= units) return;
    if (CACHED) {
        source += (u64)blockIdx.z * source_stride;
        destination = (u8 *)destinations[blockIdx.z];
    }
    int column = unit * UNIT + lane_id() % 4 * 32;
    Source view;
    view.first = column % F::BLOCK;
    view.columns = columns - column;
    UNROLL for (int i = 0; i < 2; i++) {
        int row = tile * 16 + lane_id() / 4 * 2 + i;
        u64 block = ((u64)(GLU ? i * rows / 2 + row / 2 : row) * columns + column) / F::BLOCK;
        view.block[i] = row < rows && column < columns ? source + block * F::BLOCK_BYTES : nullptr;
    }
    u8 *footprint = destination + (u64)tile * L::tile_bytes(units) + L::footprint_at(unit);
    F::repack(view, footprint + L::body_in_footprint(unit),
              footprint + L::super_in_footprint(unit));
}
