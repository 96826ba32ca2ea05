#version 460
// mixture_up.comp: the first half of a mixture of experts (MoE) in decoding: the routing, and gate
// and up of the chosen experts and of any shared one. Every block makes its token's choice for
// itself, since that takes less time than a barrier. It then takes the same tiles of every chosen
// expert. So tokens that share an expert read it at the same time, and only one of them from
// memory. Constants, besides matvec.glsl's and routing.glsl's: TYPE_0 and ROWS_0 of a routed
// expert; TYPE_1 and ROWS_1 of the shared one, or 0 rows; SHARED_PART, its 256ths of the bytes;
// BIAS, SCALED, and GLU or else a squared ReLU, as in projection.glsl.
#define ARGUMENTS MIXTURE_UP_ARGUMENTS
#include "mixture.glsl"

#include "routing.glsl"

// The block has the routed experts, or the shared one. Their tiles are numbered across the matrices
// first.
bool is_routed;
uint count, rows;

uint expert_of(uint index) {
    return is_routed ? chosen[index % count] : 0;
}

// Returns the thread's strip in its team's unit number `step` of a tile.
uint strip_of(uint step) {
    return 4 * (step * SPLIT + thread_id() / 32 % SPLIT) + thread_id() % 32 / 8;
}

bool has_step(uint step) {
    return strip_of(step) < STRIPS;
}

PairStrip load_step(uint format, uint index, uint step) {
    return load_pair_strip(format, STRIPS, is_routed ? weights_0 : weights_1,
                           expert_of(index) * CEIL_DIV(rows, 16) + index / count, strip_of(step));
}

void multiply_step(uint format, PairStrip loaded, uint step) {
    multiply_strip(format, loaded, strip_of(step));
}

// Returns the scales of an even row and the next, and then their biases.
vec4 terms_of(uint expert, uint row) {
    vec4 v = vec4(1, 1, 0, 0);
    if (SCALED != 0) v.xy = vec2(float_or(is_routed ? EXTRA(scale_0) : EXTRA(scale_1), expert, 1));
    if (SCALED != 0 && GLU != 0)
        v.y = float_or(is_routed ? EXTRA(up_scale_0) : EXTRA(up_scale_1), expert, 1);
    if (BIAS == 0 || !is_routed) return v;
    uint at = (expert * rows + row) / (GLU != 0 ? 2 : 1);
    v.z = float_or(EXTRA(bias_0), at, 0);
    v.w = GLU != 0 ? float_or(EXTRA(up_bias_0), at, 0)
                   : float_or(EXTRA(bias_0), at + uint(row + 1 < rows), 0);
    return v;
}

void store_pair(uint token, uint index, uint row, vec2 v) {
    OutFloats result = OutFloats(row_at(is_routed ? result_0 : result_1,
                                        token * count + index % count, rows * (GLU != 0 ? 2 : 4)));
    if (GLU != 0) {
        result.at[row / 2] = glu(GLU - 1, v.x, v.y);
    } else {
        result.at[row] = glu(7, v.x, v.x);
        if (row + 1 < rows) result.at[row + 1] = glu(7, v.y, v.y);
    }
}

void run(uint format, bool routed, uint token, uint block, uint blocks) {
    is_routed = routed, count = routed ? MAX(CHOICES, 1) : 1, rows = routed ? ROWS_0 : ROWS_1;
    uint tiles = count * CEIL_DIV(rows, 16), team_tile = thread_id() / 32 / SPLIT;
    uint first = block * tiles / blocks, end = (block + 1) * tiles / blocks;
    if (routed) choose_experts(token);
    fill_ring(format, first + team_tile, end);
    list_codebook(format);
    stage_row(row_at(x, token, 4 * COLUMNS), norm_weight, 0);
    barrier();
    float factor = norm_factor(0, epsilon);

    uint out_tile = thread_id() / 8;
    for (uint side = 0; first < end; first += ROUND_TILES, side ^= 1) {
        uint index = first + out_tile, row = index / count * 16 + thread_id() % 8 * 2;
        bool finishes = out_tile < ROUND_TILES && index < end && row < rows;
        vec4 terms = vec4(1, 1, 0, 0);
        if (finishes) terms = terms_of(expert_of(index), row);
        multiply_tile(format, CEIL_DIV(UNITS, SPLIT), first + team_tile, end);
        share_accumulators(side);
        if (finishes)
            store_pair(token, index, row,
                       sum_partials(side, out_tile, 0) * terms.xy * factor + terms.zw);
    }
    if (routed && block == 0) store_routing(token);
}

void main() {
    uint tokens = count_at(n_rows), blocks = gl_NumWorkGroups.x / tokens;
    uint token = gl_WorkGroupID.x / blocks, block = gl_WorkGroupID.x % blocks;
    if (token >= tokens) return;
    uint shared_blocks = ROWS_1 != 0 ? clamp((blocks * SHARED_PART + 128) / 256, 1, blocks - 1) : 0;
    uint routed_blocks = blocks - shared_blocks;
    if (ROWS_1 == 0 || block < routed_blocks)
        run(FORMAT_0, true, token, block, routed_blocks);
    else
        run(FORMAT_1, false, token, block - routed_blocks, shared_blocks);
}
