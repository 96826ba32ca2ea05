// embed.cu: the embedding lookup (get_rows). It dequantizes rows of a tiled matrix, so a tied
// embedding is stored once. A warp takes one unit of the token blockIdx.x. The matrix may be a slab
// of the table. Constants: TYPE, COLUMNS.
#include "formats.cuh"

typedef Layout<Format<TYPE>> L;
constexpr int UNITS = ceil_div(COLUMNS, UNIT);

KERNEL(1)
embed(PARAMETERS(EMBED_ARGUMENTS)) {
    begin_kernel();
    int token = blockIdx.x, unit = blockIdx.y * WARPS + warp_id();
    if (token >= *n_rows || unit >= UNITS) return;
    int id = load_fresh(ids + token) - first_id;
    if (id >= (u32)n_ids || lane_id() / 4 != id % 16 / 2) return;
    auto weights =
        L::load(table + (u64)(id / 16) * L::tile_bytes(UNITS) + L::footprint_at(unit), unit);
    float *row = result + (u64)token * COLUMNS;
    UNROLL for (int pair = 0; pair < 16; pair++) {
        int step = pair / 2, r = pair % 2 * 2, column = unit * UNIT + lane_id() % 4 * 32 + 2 * pair;
        float2 v = h2_unpack(id % 2 ? weights.get(step, r + 1) : weights.get(step, r));
        if (column < COLUMNS) row[column] = v.x * scale;
        if (column + 1 < COLUMNS) row[column + 1] = v.y * scale;
    }
}
