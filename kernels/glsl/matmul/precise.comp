#version 460
// precise.comp: the matmul of an MoE router, which is a precise MATMUL, all in f32, by a matrix of
// plain rows. A team takes TOKENS rows for TOKENS tokens, or a whole block does if SPLIT is not 1.
// If BLOCK_TOKENS is not 0, a block takes twice that many rows for that many tokens, in a range of
// the columns (split-K). ROWS_1 may be 1, for a further row, which has a result of its own and no
// bias or scale. Other constants: BIAS, SCALED, COLUMNS, ROWS_0, NORM, NORM_WEIGHT.
#define ARGUMENTS PRECISE_ARGUMENTS
#include "common.glsl"

// For each token, a product with each row and then the sum of squares.
const uint SUMS = TOKENS * (TOKENS + 1), AT_ONCE = TOKENS == 1 || SPLIT != 1 ? 4 : 1;

shared float shared_sums[BLOCK_TOKENS != 0 ? 1 : SPLIT != 1 ? SUBGROUPS * SUMS : TEAMS * SUMS * 33];
float own_sums[SUMS];

Address weight_row(uint row) {
    if (ROWS_1 != 0 && row >= ROWS_0) return weights_1;
    return row_at(weights, min(row, ROWS_0 - 1), 4 * COLUMNS);
}

void store_product(uint token, uint row, float product) {
    if (ROWS_1 != 0 && row == ROWS_0) OutFloats(result_1).at[token] = product;
    if (row >= ROWS_0) return;
    if (SCALED != 0) product *= Floats(scale).at[0];
    if (BIAS != 0) product += Floats(bias).at[row];
    OutFloats(row_at(result, token, 4 * ROWS_0)).at[row] = product;
}

void accumulate(uint first_row, uint first_token, uint tokens, uint column) {
    vec4 w[TOKENS];
    UNROLLED(r, TOKENS) {
        w[r] = load_four(weight_row(first_row + r), column, COLUMNS);
        if (NORM_WEIGHT != 0) w[r] *= load_four(norm_weight, column, COLUMNS);
    }
    UNROLLED(t, TOKENS) {
        vec4 v =
            load_four(row_at(x, min(first_token + t, tokens - 1), 4 * COLUMNS), column, COLUMNS);
        UNROLLED(r, TOKENS) own_sums[t * (TOKENS + 1) + r] += dot(v, w[r]);
        own_sums[t * (TOKENS + 1) + TOKENS] += dot(v, v);
    }
}

float total(uint index) {
    float sum = 0;
    if (SPLIT != 1)
        for (uint i = 0; i < SUBGROUPS; i++) sum += shared_sums[i * SUMS + index];
    else
        for (uint i = 0; i < 32; i++)
            sum += shared_sums[(thread_id() / 32 * SUMS + index) * 33 + i];
    return sum;
}

void multiply_tile() {
    uint first_row =
        (SPLIT != 1 ? gl_WorkGroupID.x : gl_WorkGroupID.x * TEAMS + thread_id() / 32) * TOKENS;
    uint lane = thread_id() % (32 * SPLIT);
    uint first_token = gl_WorkGroupID.y * TOKENS, tokens = count_at(n_rows);
    if (first_token >= tokens) return;
    UNROLLED(i, SUMS) own_sums[i] = 0;
    for (uint first = 0; first < COLUMNS; first += 128 * SPLIT * AT_ONCE) {
        UNROLLED(step, AT_ONCE)
            accumulate(first_row, first_token, tokens, first + 128 * SPLIT * step + 4 * lane);
    }
    UNROLLED(i, SUMS) {
        if (SPLIT != 1) {
            float sum = subgroupAdd(own_sums[i]);
            if (subgroupElect()) shared_sums[gl_SubgroupID * SUMS + i] = sum;
        } else {
            shared_sums[(thread_id() / 32 * SUMS + i) * 33 + lane] = own_sums[i];
        }
    }
    barrier();
    uint t = lane / TOKENS;
    if (t >= TOKENS || first_token + t >= tokens) return;
    float sum = total(t * (TOKENS + 1) + lane % TOKENS);
    if (NORM != 0) sum *= inverse_rms(total(t * (TOKENS + 1) + TOKENS), COLUMNS, epsilon);
    store_product(first_token + t, first_row + lane % TOKENS, sum);
}

// A line is 32 columns of a token or a row. Its ninth vector spreads the lines over the banks.
const uint TOKEN_LOADS = 4, LOADS = 12, LINE = 9;
shared vec4 lines[BLOCK_TOKENS != 0 ? 16 * LOADS * LINE : 1];
vec4 ahead[LOADS], ahead_weight, ahead_further;

// A thread makes 8 x 8 results. Of the tokens' columns that it loads, it also takes the squares,
// and the products with the further row.
const uint SQUARES = 16, FURTHER = 17, BLOCK_SUMS = 18;
vec4 sums[BLOCK_SUMS];

void load_lines(uint step, uint tokens) {
    uint line = thread_id() / 8, column = 32 * step + thread_id() % 8 * 4;
    UNROLLED(i, LOADS) {
        uint token = min(gl_WorkGroupID.y * 64 + 16 * i + line, tokens - 1);
        uint row = min(gl_WorkGroupID.x * 128 + 16 * (i - TOKEN_LOADS) + line, ROWS_0 - 1);
        ahead[i] = load_four(i < TOKEN_LOADS ? row_at(x, token, 4 * COLUMNS)
                                             : row_at(weights, row, 4 * COLUMNS),
                             column, COLUMNS);
    }
    ahead_weight = NORM_WEIGHT != 0 ? load_four(norm_weight, column, COLUMNS) : vec4(1);
    ahead_further = ROWS_1 != 0 ? load_four(weights_1, column, COLUMNS) : vec4(0);
}

// Adds up the ranges of the columns in a fixed order. Returns true in the block that has the total.
bool join_splits() {
    uint tile = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x,
         splits = gl_NumWorkGroups.z;
    Address mine = row_at(partials, tile * splits, 16 * BLOCK_SUMS * THREADS) + 16 * thread_id();
    UNROLLED(i, BLOCK_SUMS) {
        exchange_store(mine, (gl_WorkGroupID.z * BLOCK_SUMS + i) * THREADS, sums[i]);
        sums[i] = vec4(0);
    }
    if (!arrives_last(counters, tile, splits)) return false;
    for (uint split = 0; split < splits; split++) {
        UNROLLED(i, BLOCK_SUMS) sums[i] += exchange_load(mine, (split * BLOCK_SUMS + i) * THREADS);
    }
    return true;
}

// The block's 128 threads multiply the lines while they load the next ones.
void multiply_block() {
    const uint STEPS = CEIL_DIV(COLUMNS, 32);
    uint first_token = gl_WorkGroupID.y * 64, tokens = count_at(n_rows);
    if (first_token >= tokens) return;
    uint place = thread_id() / 8 * LINE + thread_id() % 8;
    uint across = thread_id() / 32 % 2 * 8 + thread_id() % 8,
         down = thread_id() / 64 * 4 + thread_id() % 32 / 8;
    uint step = STEPS * gl_WorkGroupID.z / gl_NumWorkGroups.z,
         end = STEPS * (gl_WorkGroupID.z + 1) / gl_NumWorkGroups.z;
    UNROLLED(i, BLOCK_SUMS) sums[i] = vec4(0);
    if (LOADS_AHEAD) load_lines(step, tokens);
    for (; step < end; step++) {
        if (!LOADS_AHEAD) load_lines(step, tokens);
        UNROLLED(i, TOKEN_LOADS) {
            sums[SQUARES][i] += dot(ahead[i], ahead[i]);
            ahead[i] *= ahead_weight;
            sums[FURTHER][i] += dot(ahead[i], ahead_further);
        }
        UNROLLED(i, LOADS) lines[16 * LINE * i + place] = ahead[i];
        barrier();
        if (LOADS_AHEAD && step + 1 < end) load_lines(step + 1, tokens);
        [[dont_unroll]] for (uint k = 0; k < 8; k++) {
            vec4 w[8];
            UNROLLED(r, 8) w[r] = lines[(64 + 16 * r + across) * LINE + k];
            UNROLLED(t, 8) {
                vec4 v = lines[(8 * t + down) * LINE + k];
                UNROLLED(i, 32) sums[2 * t + i / 4 % 2][i % 4] += v[i / 8] * w[i % 8][i / 8];
            }
        }
        barrier();
    }
    if (gl_NumWorkGroups.z > 1 && !join_splits()) return;
    UNROLLED(i, TOKEN_LOADS)
        lines[16 * LINE * i + place] = vec4(sums[SQUARES][i], sums[FURTHER][i], 0, 0);
    barrier();
    UNROLLED(t, 8) {
        uint own = 8 * t + down, token = first_token + own;
        vec4 whole = vec4(0);
        UNROLLED(k, 8) whole += lines[own * LINE + k];
        float factor = NORM != 0 ? inverse_rms(whole.x, COLUMNS, epsilon) : 1;
        if (token < tokens && gl_WorkGroupID.x + across == 0)
            store_product(token, ROWS_0, whole.y * factor);
        UNROLLED(r, 8) {
            uint row = gl_WorkGroupID.x * 128 + 16 * r + across;
            if (token < tokens && row < ROWS_0)
                store_product(token, row, sums[2 * t + r / 4][r % 4] * factor);
        }
    }
}

void main() {
    if (BLOCK_TOKENS != 0)
        multiply_block();
    else
        multiply_tile();
}
