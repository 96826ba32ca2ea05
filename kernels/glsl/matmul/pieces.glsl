// pieces.glsl: the order in which the direct GEMMs go through K. Vulkan does not say which lane
// holds which element of a cooperative matrix, but drivers use few layouts, and
// check_fragments.comp tells whether one fits. LANE_PARTS names it by the lanes that share a row of
// an operand:
//
//   4  NVIDIA. Lane 4g + t has a quarter of rows g and g + 8.
//   2  RDNA 4. Lane 16p + n has half of row n.
//   1  RDNA 3 and Intel. Lane n has all of the right operand's column n, modulo MMA_N.
//   0  It is none of those.
//
// Any order of K will do if both operands have it. So each part of a row is a strip of its own,
// which one lane decodes, and LANE_PARTS strips make a run. A piece of a run gives each lane one or
// two vectors of 8 columns for each of its rows, which is enough for one or two products.

const uint RUN_STRIPS = MAX(LANE_PARTS, 1), ROW_VECTORS = MAX(MMA_K / RUN_STRIPS / 8, 1);
const uint RUN_PIECES = 4 / ROW_VECTORS, UNIT_PIECES = 4 / RUN_STRIPS * RUN_PIECES;
// A group's tokens lie together, piece after piece.
const uint GROUP_TOKENS = LANE_PARTS == 4 ? 8 : MMA_M,
           PIECE_VECTORS = GROUP_TOKENS * RUN_STRIPS * ROW_VECTORS;

// With several parts, this is the lane that takes the vector.
uint place_in_piece(uint token, uint part, uint vector) {
    return LANE_PARTS == 4   ? 4 * token + part
           : LANE_PARTS == 2 ? 16 * part + token
                             : token * ROW_VECTORS + vector;
}
