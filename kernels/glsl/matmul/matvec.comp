#version 460
// matvec.comp: the quantized matrix-vector kernel (GEMV) for decoding a few tokens, where the time
// goes in reading the weights. A block takes a run of one part's tiles, in rounds, and asks for the
// first weights before it looks at the input. With PACKED, pack.comp has quantized that before.
// Without INT8, the arithmetic is f32. With experts, the block's y and z are a choice and a token,
// whose matvec is done alone.
#define ARGUMENTS MATVEC_ARGUMENTS
#define EXTRAS MATMUL_EXTRAS
#include "projection.glsl"

#include "matvec.glsl"

uint tokens;
Address inputs;

Address input_row(uint token) {
    return row_at(inputs, min(token, tokens - 1), 4 * COLUMNS);
}

// Returns the factor for the results of token `mine`.
float prepare_input(uint mine) {
    if (PACKED != 0) return Floats(factors).at[mine];
    if (INT8 == 0 && NORM == 0) return 1;
    for (uint token = 0; token < TOKENS; token++) {
        if (INPUT_GLU != 0)
            gating = Gating(row_at(EXTRA(input_gates), min(token, tokens - 1), 4 * COLUMNS),
                            norm_weight, epsilon);
        stage_row(input_row(token), norm_weight, token);
    }
    barrier();
    return norm_factor(mine, epsilon);
}

// Returns the thread's strip in its team's unit number `step` of a tile.
uint strip_of(uint step) {
    return 4 * (step * SPLIT + thread_id() / 32 % SPLIT) + thread_id() % 32 / 8;
}

bool has_step(uint step) {
    return strip_of(step) < STRIPS;
}

PairStrip load_step(uint format, uint tile, uint step) {
    Tile at = tile_at(format, part.weights, tile);
    uint pair = thread_id() % 8, strip = strip_of(step);
    return PairStrip(load_codes(format, at, strip, stored_row_of(pair, 0)),
                     load_codes(format, at, strip, stored_row_of(pair, 1)),
                     load_scales(format, at, strip, pair));
}

void multiply_step(uint format, PairStrip loaded, uint step) {
    uint strip = strip_of(step);
    Affine even = affine_of(format, loaded.scales, 0), odd = affine_of(format, loaded.scales, 1);
    UNROLLED(token, TOKENS) {
        if (INT8 != 0) {
            QuantizedStrip x;
            if (PACKED != 0)
                x = load_quantized(packed_x, token, strip);
            else
                x = staged_strip(token, strip);
            acc[token] += integer_products(format, loaded, even, odd, x);
        } else {
            UNROLLED(j, 8) {
                float unused = 0;
                vec4 v = load_input(input_row(token), norm_weight, 32 * strip + 4 * j, unused);
                acc[token] += vec2(dot(v, four_weights(format, loaded.even, even, j)),
                                   dot(v, four_weights(format, loaded.odd, odd, j)));
            }
        }
    }
}

void run(uint format) {
    uint tiles = CEIL_DIV(part.rows, 16), team_tile = thread_id() / 32 / SPLIT;
    uint first = part.block * tiles / part.blocks, end = (part.block + 1) * tiles / part.blocks;
    fill_ring(format, first + team_tile, end);
    list_codebook(format);
    find_biases_and_scales();
    // After a round, the first threads each finish one pair of rows for one token.
    uint out_tile = thread_id() / 8 % ROUND_TILES, out_token = thread_id() / 8 / ROUND_TILES;
    tokens = TOKENS == 1 ? 1 : count_at(n_rows);
    float factor = prepare_input(min(out_token, TOKENS - 1));

    for (uint side = 0; first < end; first += ROUND_TILES, side ^= 1) {
        uint row = 16 * (first + out_tile) + thread_id() % 8 * 2, tile = first + team_tile;
        bool finishes = out_token < tokens && first + out_tile < end && row < part.rows;
        vec2 added = vec2(0);
        if (finishes) added = addend(out_token, row);
        multiply_tile(format, CEIL_DIV(UNITS, SPLIT), tile, end);
        share_accumulators(side);
        if (finishes)
            store_pair(out_token, row,
                       scaled(sum_partials(side, out_tile, out_token)) * factor + added);
    }
}

void main() {
    find_part(gl_WorkGroupID.x);
    inputs = x;
    if (CHOICES != 0) {
        uint token = gl_WorkGroupID.z, choice = token * CHOICES + gl_WorkGroupID.y;
        if (token >= count_at(n_rows) || !select_expert(Words(expert_ids).at[choice])) return;
        part.result = output_row(part.result, choice);
        inputs = row_at(x, CHOICE_INPUTS != 0 ? choice : token, 4 * COLUMNS);
    }
    WITH_FORMAT(run);
}
