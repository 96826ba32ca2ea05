#version 460
// precise.comp: the matmul of an MoE router, which is a precise MATMUL, all in f32, by a matrix of
// plain rows. A team takes TOKENS rows for TOKENS tokens, or a whole block does if SPLIT is not 1.
// If BLOCK_TOKENS is not 0, a block takes twice that many rows for that many tokens. Else ROWS_1
// may be 1, for a row that has a result of its own, and no bias or scale. Other constants: BIAS,
// SCALED, COLUMNS, ROWS_0, NORM, NORM_WEIGHT.
#define ARGUMENTS PRECISE_ARGUMENTS
#include "common.glsl"

// For each token, a product with each row and then the sum of squares.
const uint SUMS = TOKENS * (TOKENS + 1), AT_ONCE = TOKENS == 1 || SPLIT != 1 ? 4 : 1;

shared float partials[SPLIT != 1 ? SUBGROUPS * SUMS : TEAMS * SUMS * 33];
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
        for (uint i = 0; i < SUBGROUPS; i++) sum += partials[i * SUMS + index];
    else
        for (uint i = 0; i < 32; i++) sum += partials[(thread_id() / 32 * SUMS + index) * 33 + i];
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
            if (subgroupElect()) partials[gl_SubgroupID * SUMS + i] = sum;
        } else {
            partials[(thread_id() / 32 * SUMS + i) * 33 + lane] = own_sums[i];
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
const uint TOKEN_LOADS = 2, LOADS = 6, LINE = 9;
shared vec4 lines[BLOCK_TOKENS != 0 ? 16 * LOADS * LINE : 1];
vec4 ahead[LOADS], ahead_weight;

void load_lines(uint first_column, uint tokens) {
    uint line = thread_id() / 8, column = first_column + thread_id() % 8 * 4;
    UNROLLED(i, LOADS) {
        uint token = min(gl_WorkGroupID.y * 32 + 16 * i + line, tokens - 1);
        uint row = min(gl_WorkGroupID.x * 64 + 16 * (i - TOKEN_LOADS) + line, ROWS_0 - 1);
        ahead[i] = load_four(i < TOKEN_LOADS ? row_at(x, token, 4 * COLUMNS)
                                             : row_at(weights, row, 4 * COLUMNS),
                             column, COLUMNS);
    }
    ahead_weight = NORM_WEIGHT != 0 ? load_four(norm_weight, column, COLUMNS) : vec4(1);
}

// The block's 128 threads multiply the lines while they load the next ones. Each makes 4 x 4
// results.
void multiply_block() {
    uint first_token = gl_WorkGroupID.y * 32, tokens = count_at(n_rows);
    if (first_token >= tokens) return;
    uint place = thread_id() / 8 * LINE + thread_id() % 8;
    uint across = thread_id() % 16, down = thread_id() / 16;
    float sums[16], squares[TOKEN_LOADS] = {0, 0};
    UNROLLED(i, 16) sums[i] = 0;
    load_lines(0, tokens);
    for (uint first = 0; first < COLUMNS; first += 32) {
        UNROLLED(i, TOKEN_LOADS) squares[i] += dot(ahead[i], ahead[i]), ahead[i] *= ahead_weight;
        UNROLLED(i, LOADS) lines[16 * LINE * i + place] = ahead[i];
        barrier();
        load_lines(first + 32, tokens);
        UNROLLED(k, 8) {
            vec4 v[4], w[4];
            UNROLLED(i, 4) {
                v[i] = lines[(8 * i + down) * LINE + k];
                w[i] = lines[(32 + 16 * i + across) * LINE + k];
            }
            UNROLLED(i, 64) sums[i % 16] += v[i / 4 % 4][i / 16] * w[i % 4][i / 16];
        }
        barrier();
    }
    UNROLLED(i, TOKEN_LOADS) lines[16 * LINE * i + place] = vec4(squares[i]);
    barrier();
    UNROLLED(t, 4) {
        uint own = 8 * t + down;
        float token_squares = 0;
        UNROLLED(k, 8) token_squares += lines[own * LINE + k].x;
        float factor = NORM != 0 ? inverse_rms(token_squares, COLUMNS, epsilon) : 1;
        UNROLLED(r, 4) {
            uint row = gl_WorkGroupID.x * 64 + 16 * r + across;
            if (first_token + own < tokens)
                store_product(first_token + own, row, sums[4 * t + r] * factor);
        }
    }
}

void main() {
    if (BLOCK_TOKENS != 0)
        multiply_block();
    else
        multiply_tile();
}
