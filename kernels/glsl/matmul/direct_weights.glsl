// direct_weights.glsl: what the direct GEMMs share. Weights go from memory to a lane's registers,
// and are decoded there into a cooperative matrix.
#include "gemm_block.glsl"

#include "fragments.glsl"
#include "weight_halves.glsl"

const uint TOKEN_MATRICES = BLOCK_TOKENS / MMA_M,
           GROUP_VECTORS = UNITS * UNIT_PIECES * PIECE_VECTORS;

// This is a lane's share of a tile in one run.
struct LaneRun {
    Codes codes[2];
    Scales scales;
};

LaneRun load_run(uint format, uint tile, uint run) {
    LaneRun loaded;
    Tile at = block_tile(format, tile);
    uint strip = run * RUN_STRIPS + lane_part();
    UNROLLED(r, LANE_ROWS) loaded.codes[r] = load_codes(format, at, strip, lane_row(r));
    loaded.scales = load_scales(format, at, strip, lane_row(0) % 8);
    return loaded;
}

// This is the same, with each row's scales decoded.
struct ReadyRun {
    Codes codes[2];
    uvec2 affine[2];
};

ReadyRun ready_run(uint format, LaneRun run) {
    ReadyRun ready;
    UNROLLED(r, 2) {
        ready.codes[r] = run.codes[r];
        ready.affine[r] = half_affine_of(format, run.scales, LANE_ROWS == 2 ? r : lane_row(0) / 8);
    }
    return ready;
}

Piece decode_piece(uint format, ReadyRun run, uint piece) {
    Piece p;
    UNROLLED(r, LANE_ROWS) {
        uvec2 a = run.affine[r];
        UNROLLED(v, ROW_VECTORS) {
            uint j = 2 * (piece * ROW_VECTORS + v);
            p.vectors[r * ROW_VECTORS + v] = uvec4(weight_halves(format, run.codes[r], a, j),
                                                   weight_halves(format, run.codes[r], a, j + 1));
        }
    }
    return p;
}

// Four neighbouring lanes each have four of a tile's stored rows, of which the even ones come
// first. This trades them for four rows that follow each other, from first_traded_row() on.
vec4 trade_rows(vec4 stored) {
    bool odd = thread_id() % 4 >= 2;
    vec2 other = subgroupShuffleXor(odd ? stored.xy : stored.zw, 2);
    return odd ? vec4(other.x, stored.z, other.y, stored.w)
               : vec4(stored.x, other.x, stored.y, other.y);
}

uint first_traded_row() {
    return thread_id() % 2 * 8 + thread_id() % 4 / 2 * 4;
}
