#version 460
// mixture_down.comp: the second half of a mixture of experts (MoE) in decoding: down of the chosen
// experts and of any shared one, their weighted sum (MOE_COMBINE), and its tail. To a token these
// are one matrix, with the experts side by side, and its input is theirs times their shares. A
// block takes some tiles of that for one token, and all its teams share each tile. Constants,
// besides matvec.glsl's and tail.glsl's: ROWS_0; TYPE_0 and COLUMNS_0 of a routed expert; TYPE_1
// and COLUMNS_1 of the shared one, which has the last SHARED_WARPS teams; COLUMNS of the whole;
// CHOICES; BIAS; SCALED; UNGATED.
#define ARGUMENTS MIXTURE_DOWN_ARGUMENTS
#include "mixture.glsl"

#include "tail.glsl"

// The shared expert's units come last, and a gap may come before them.
const uint UNITS_0 = CEIL_DIV(COLUMNS_0, 128), UNITS_1 = CEIL_DIV(COLUMNS_1, 128);
const uint ROUTED_UNITS = CHOICES * UNITS_0, FIRST_SHARED = UNITS - UNITS_1;
const uint ROUTED_TEAMS = TEAMS - SHARED_WARPS, SHARED_TEAMS = MAX(SHARED_WARPS, 1);
const uint TILES = CEIL_DIV(ROWS_0, 16);

uint token;
bool is_routed; // the team's units

uint expert_of(uint choice) {
    return Words(ids).at[token * CHOICES + choice];
}

float share_of(uint choice) {
    return Floats(shares).at[token * CHOICES + choice];
}

// Counts from the first unit of the routed experts, or of the shared one.
uint unit_of(uint step) {
    uint team = thread_id() / 32;
    return is_routed ? step * ROUTED_TEAMS + team : step * SHARED_TEAMS + team - ROUTED_TEAMS;
}

bool has_step(uint step) {
    return unit_of(step) < (is_routed ? ROUTED_UNITS : UNITS_1);
}

PairStrip load_step(uint format, uint tile, uint step) {
    uint unit = unit_of(step), strip = thread_id() % 32 / 8;
    if (!is_routed) return load_pair_strip(format, 4 * UNITS_1, weights_1, tile, 4 * unit + strip);
    return load_pair_strip(format, 4 * UNITS_0, weights_0, expert_of(unit / UNITS_0) * TILES + tile,
                           unit % UNITS_0 * 4 + strip);
}

void multiply_step(uint format, PairStrip loaded, uint step) {
    multiply_strip(format, loaded,
                   4 * (unit_of(step) + (is_routed ? 0 : FIRST_SHARED)) + thread_id() % 32 / 8);
}

// A thread takes 8 columns, and 16 threads a unit.
void stage_input() {
    UNROLLED(i, CEIL_DIV(16 * UNITS, THREADS)) {
        uint at = i * THREADS + thread_id(), unit = at / 16, column = at % 16 * 8;
        vec4 first = vec4(0), second = vec4(0);
        float factor = 0;
        if (unit < ROUTED_UNITS) {
            uint choice = unit / UNITS_0;
            Address row = row_at(x_0, token * CHOICES + choice, 4 * COLUMNS_0);
            column += unit % UNITS_0 * 128;
            first = load_four(row, column, COLUMNS_0),
            second = load_four(row, column + 4, COLUMNS_0);
            factor = share_of(choice);
            if (SCALED != 0) factor *= float_or(EXTRA(scale_0), expert_of(choice), 1);
        } else if (SHARED_WARPS != 0 && unit >= FIRST_SHARED && unit < UNITS) {
            Address row = row_at(x_1, token, 4 * COLUMNS_1);
            column += (unit - FIRST_SHARED) * 128;
            first = load_four(row, column, COLUMNS_1),
            second = load_four(row, column + 4, COLUMNS_1);
            factor = 1;
            if (UNGATED == 0) factor = sigmoid(Floats(gate).at[token]);
            if (SCALED != 0) factor *= float_or(EXTRA(scale_1), 0, 1);
        }
        Rounded rounded = round_strip(first * factor, second * factor);
        if (unit < UNITS) keep_rounded(0, at, rounded);
    }
    barrier();
}

vec2 load_pair(Address values, uint index, uint row) {
    Floats own = Floats(row_at(values, index, 4 * ROWS_0));
    return vec2(own.at[row], own.at[min(row + 1, ROWS_0 - 1)]);
}

void main() {
    uint tokens = count_at(n_rows), blocks = min(gl_NumWorkGroups.x / tokens, TILES);
    uint block = gl_WorkGroupID.x % blocks;
    token = gl_WorkGroupID.x / blocks;
    if (token >= tokens) return;
    uint first = block * TILES / blocks, end = (block + 1) * TILES / blocks;
    bool routed = SHARED_WARPS == 0 || thread_id() / 32 < ROUTED_TEAMS;
    if (routed)
        is_routed = true, fill_ring(FORMAT_0, first, end);
    else
        is_routed = false, fill_ring(FORMAT_1, first, end);
    list_codebook(FORMAT_0);
    if (TYPE_1 != TYPE_0) list_codebook(FORMAT_1);
    stage_input();

    for (uint tile = first, side = 0; tile < end; tile++, side ^= 1) {
        uint row = 16 * tile + 2 * thread_id();
        bool finishes = thread_id() < 8 && row < ROWS_0;
        vec2 with = vec2(0), sum = vec2(0);
        if (TAIL != 0 && finishes) with = load_pair(other, token, row);
        if (BIAS != 0 && finishes) {
            UNROLLED(i, CHOICES) sum += share_of(i) * load_pair(EXTRA(bias_0), expert_of(i), row);
        }
        if (routed)
            is_routed = true,
            multiply_tile(FORMAT_0, CEIL_DIV(ROUTED_UNITS, ROUTED_TEAMS), tile, end);
        else
            is_routed = false, multiply_tile(FORMAT_1, CEIL_DIV(UNITS_1, SHARED_TEAMS), tile, end);
        share_accumulators(side);
        if (!finishes) continue;
        sum += sum_partials(side, 0, 0);
        OutFloats own = OutFloats(row_at(result, token, 4 * ROWS_0));
        own.at[row] = finish(sum.x, with.x);
        if (row + 1 < ROWS_0) own.at[row + 1] = finish(sum.y, with.y);
    }
}
