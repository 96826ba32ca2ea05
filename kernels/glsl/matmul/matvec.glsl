// matvec.glsl: what the matvecs share. SPLIT teams share a tile, unit by unit, and in a unit a
// thread takes one pair of rows in one strip. Each thread keeps DEPTH units in flight. With INT8
// the input is quantized to int8 for dot products (DP4A): by every block, unless it is PACKED. It
// follows activations.glsl. Constants, besides those: TOKENS.
#include "rounding.glsl"

const uint ROUND_TILES = TEAMS / SPLIT;
const uint STAGED = INT8 != 0 && PACKED == 0 ? TOKENS * STRIPS : 1;
// A subgroup adds the strips that it holds; these many sums of each pair are left in a team.
const uint SUMMED_LANES = MAX(TEAM_LANES, 8), LEFT = 32 / SUMMED_LANES;

shared uvec4 input_codes[2 * STAGED];
shared uvec2 input_scales[STAGED];
shared float squares_of[TOKENS * SUBGROUPS];
shared vec2 partials[2 * TOKENS * TEAMS * LEFT * 8];

struct PairStrip {
    Codes even, odd;
    Scales scales;
} ring[DEPTH];

vec2 acc[TOKENS];

void keep_rounded(uint token, uint at, Rounded rounded) {
    if (at % 2 == 0) input_codes[2 * token * STRIPS + at / 2] = rounded.codes;
    if (at % 4 == 0) input_scales[token * STRIPS + at / 4] = rounded.scales;
}

QuantizedStrip staged_strip(uint token, uint strip) {
    uint at = token * STRIPS + strip;
    return QuantizedStrip(input_codes[2 * at], input_codes[2 * at + 1], input_scales[at]);
}

// The block takes in a token's row. A barrier must follow.
void stage_row(Address row, Address norm_weight, uint token) {
    float squares = scan_row(row, norm_weight, token);
    if (NORM != 0) squares = subgroupAdd(squares);
    if (NORM != 0 && subgroupElect()) squares_of[token * SUBGROUPS + gl_SubgroupID] = squares;
}

// Returns the factor that the norm leaves for a token's results.
float norm_factor(uint token, float epsilon) {
    if (NORM == 0) return 1;
    float squares = 0;
    for (uint i = 0; i < SUBGROUPS; i++) squares += squares_of[token * SUBGROUPS + i];
    return inverse_rms(squares, COLUMNS, epsilon);
}

float integer_product(uint format, Codes c, Affine a, QuantizedStrip x) {
    vec2 code_sums = code_sums_of(x);
    ivec2 dots = ivec2(0);
    UNROLLED(j, 4) {
        dots.x += signed_dot(four_codes(format, c, j), x.first[j], 0);
        dots.y += signed_dot(four_codes(format, c, 4 + j), x.second[j], 0);
    }
    float zero = float(zero_code(format)), all = code_sums.x + code_sums.y;
    float product = has_two_scales(format)   ? dot(a.scale, vec2(dots) - zero * code_sums)
                    : zero_code(format) != 0 ? a.scale.x * (float(dots.x + dots.y) - zero * all)
                                             : a.scale.x * float(dots.x + dots.y);
    if (!has_minimum(format)) return product;
    return product - (has_two_scales(format) ? dot(a.minimum, code_sums) : a.minimum.x * all);
}

vec2 integer_products(uint format, PairStrip w, Affine even, Affine odd, QuantizedStrip x) {
    return scale_of(x) *
           vec2(integer_product(format, w.even, even, x), integer_product(format, w.odd, odd, x));
}

// The kernel defines these. A step is one of a team's units in a tile.
bool has_step(uint step);
PairStrip load_step(uint format, uint tile, uint step);
void multiply_step(uint format, PairStrip loaded, uint step);

void fill_ring(uint format, uint tile, uint end) {
    UNROLLED(d, DEPTH) {
        if (tile < end && has_step(d)) ring[d] = load_step(format, tile, d);
    }
}

// Leaves the tile's products in `acc`, and the first steps of the team's next tile in the ring.
void multiply_tile(uint format, uint steps, uint tile, uint end) {
    UNROLLED(token, TOKENS) acc[token] = vec2(0);
    [[dont_unroll]] for (uint step = 0; step < steps; step += DEPTH) {
        bool wraps = step + DEPTH >= steps;
        uint next_tile = wraps ? tile + ROUND_TILES : tile, next_step = wraps ? 0 : step + DEPTH;
        UNROLLED(d, DEPTH) {
            if (tile < end && has_step(step + d)) multiply_step(format, ring[d], step + d);
            if (next_tile < end && has_step(next_step + d))
                ring[d] = load_step(format, next_tile, next_step + d);
        }
    }
}

// Leaves the team's accumulators in one half of `partials`.
void share_accumulators(uint side) {
    UNROLLED(token, TOKENS) {
        vec2 sum = acc[token];
        [[unroll]] for (uint mask = 8; mask < SUMMED_LANES; mask *= 2) sum +=
            subgroupShuffleXor(sum, mask);
        uint at = (side * TOKENS + token) * TEAMS * LEFT + thread_id() / SUMMED_LANES;
        if (thread_id() % SUMMED_LANES < 8) partials[at * 8 + thread_id() % 8] = sum;
    }
    barrier();
}

// Returns the products of the thread's pair of rows, in one of the tiles of a round.
vec2 sum_partials(uint side, uint tile, uint token) {
    uint at = ((side * TOKENS + token) * TEAMS + tile * SPLIT) * LEFT;
    vec2 sum = vec2(0);
    for (uint i = 0; i < SPLIT * LEFT; i++) sum += partials[(at + i) * 8 + thread_id() % 8];
    return sum;
}
