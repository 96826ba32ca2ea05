#version 460
// delta_pairs.comp: the first stage of delta_chunks.glsl. It normalizes keys and queries, and
// inverts each chunk's triangle (the UT transform). A block of 128 threads is (chunk of the long
// spans, key head).
#define ARGUMENTS DELTA_PAIRS_ARGUMENTS
#include "delta_chunks.glsl"

const uint GROUP = HEADS / KEY_HEADS;
// A stronger decay leaves nothing either, and would cost the differences of the sums their
// precision.
const float STRONGEST_DECAY = -48;

// For each team's head and each row, these have the logarithm of the decay and beta, or a scan's
// step.
shared vec2 gates[THREADS];
shared float lengths[2 * CHUNK_ROWS], diagonal[CHUNK_ROWS];

// Returns the chunk's rows, of which there are none if the spans have fewer chunks.
Span find_chunk(uint index) {
    for (uint i = 0; i < count_at(n_spans); i++) {
        Span span = span_at(spans, i);
        uint chunks = span.rows > LONGEST_SHORT_SPAN ? CEIL_DIV(span.rows, CHUNK_ROWS) : 0;
        if (index < chunks)
            return Span(span.first_row + index * CHUNK_ROWS,
                        min(span.rows - index * CHUNK_ROWS, CHUNK_ROWS), 0);
        index -= chunks;
    }
    return Span(0, 0, 0);
}

// Eight threads take a vector. The last row stands in for those that the chunk lacks.
void normalize_vectors(Span chunk) {
    const uint EACH = HEAD_DIM / 32;
    vec4 x[4 * EACH];
    UNROLLED(i, 4 * EACH) {
        uint pass = i / EACH,
             row = chunk.first_row + min(pass / 2 * 16 + thread_id() / 8, chunk.rows - 1);
        uint column = (pass % 2 == 0 ? FIRST_KEY : FIRST_QUERY) + gl_WorkGroupID.y * HEAD_DIM;
        x[i] = Floats4(input_at(row, column)).at[i % EACH * 8 + thread_id() % 8];
    }
    UNROLLED(pair, IS_SCAN != 0 ? 2 : 0) {
        float product = 0;
        UNROLLED(i, EACH) product += dot(x[2 * pair * EACH + i], x[(2 * pair + 1) * EACH + i]);
        UNROLLED(i, 3) product += subgroupShuffleXor(product, 1u << i);
        if (thread_id() % 8 == 0) diagonal[pair * 16 + thread_id() / 8] = product;
    }
    UNROLLED(pass, 4) {
        float squares = 0;
        UNROLLED(i, EACH) squares += dot(x[pass * EACH + i], x[pass * EACH + i]);
        UNROLLED(i, 3) squares += subgroupShuffleXor(squares, 1u << i);
        float scale = 1 / max(sqrt(squares), max(uintBitsToFloat(EPSILON_BITS), 1e-18));
        if (IS_SCAN != 0 && thread_id() % 8 == 0)
            lengths[pass % 2 * CHUNK_ROWS + pass / 2 * 16 + thread_id() / 8] = 1 / scale;
        uint first = (pass / 2 * 16 + thread_id() / 8) * VECTOR_LINE + pass % 2 * HEAD_VECTORS;
        UNROLLED(i, EACH) {
            uvec4 eight = eight_halves(x[pass * EACH + i] * scale);
            if (thread_id() % 2 == 0) chunk_vectors[first + 4 * i + thread_id() % 8 / 2] = eight;
        }
    }
}

void multiply_pairs() {
    OWN_TILES(tile) {
        Accumulators sum = Accumulators(0);
        UNROLLED(step, HEAD_DIM / MMA_K) {
            Right keys;
            coopMatLoad(keys, chunk_vectors, column_of_tile(tile) * VECTOR_LINE + step * MMA_K / 8,
                        VECTOR_LINE, BY_COLUMN);
            sum = coopMatMulAdd(vectors_from(row_of_tile(tile), step), keys, sum);
        }
        store_products(tile, sum);
    }
}

// A thread makes a column, by forward substitution. The decays factor out of the inverse.
void write_lines(uint count, Address lines) {
    uint j = thread_id() % 32, first = thread_id() - j;
    float since_start = 0, until_end = 0, between = 0;
    UNROLLED(i, CHUNK_ROWS) {
        since_start += i <= j ? gates[first + i].x : 0;
        until_end += i > j ? gates[first + i].x : 0;
    }
    float step = gates[thread_id()].y;
    vec3 gains = vec3(0);
    if (IS_SCAN != 0) gains = vec3(step * lengths[j], lengths[CHUNK_ROWS + j], step * diagonal[j]);
    if (j < count) OutFloats4(lines).at[j * PAIR_LINE + 8] = vec4(exp2(since_start), gains);
    float left = exp2(until_end);
    vec4 column[CHUNK_ROWS / 4];
    UNROLLED(i, CHUNK_ROWS / 4) column[i] = vec4(0);
    UNROLLED(i, CHUNK_ROWS) {
        vec4 recalled = vec4(0), read = vec4(0);
        UNROLLED(l, CHUNK_ROWS / 4) {
            if (IS_SCAN == 0 && 4 * l < i) recalled += products_at(i, l) * column[l];
        }
        vec2 own = gates[first + i];
        column[i / 4][i % 4] =
            (IS_SCAN != 0 ? 1 : own.y) * (float(i == j) - dot(recalled, vec4(1)));
        UNROLLED(l, CHUNK_ROWS / 4) {
            if (IS_SCAN == 0 && 4 * l <= i) read += products_at(CHUNK_ROWS + i, l) * column[l];
        }
        if (IS_SCAN != 0 && j < i)
            read.x = uintBitsToFloat(products[(CHUNK_ROWS + i) * PRODUCT_LINE + j / 4][j % 4]);
        between += i > j ? own.x : 0;
        uint both =
            two_halves(vec2(left * column[i / 4][i % 4], exp2(between) * dot(read, vec4(1))));
        if (i < count) {
            OutShorts(lines).at[i * 8 * PAIR_LINE + j] = uint16_t(both);
            OutShorts(lines).at[i * 8 * PAIR_LINE + CHUNK_ROWS + j] = uint16_t(both >> 16);
        }
    }
}

void main() {
    Span chunk = find_chunk(gl_WorkGroupID.x);
    if (chunk.rows == 0) return;
    uint rows = count_at(n_rows);
    normalize_vectors(chunk);
    barrier();
    multiply_pairs();
    Address kept = row_at(vectors, gl_WorkGroupID.y * rows + chunk.first_row, 16 * VECTOR_LINE);
    for (uint i = thread_id(); i < chunk.rows * VECTOR_LINE; i += THREADS)
        OutWords4(kept).at[i] = chunk_vectors[i];
    for (uint first = 0; first < GROUP; first += TEAMS) {
        uint i = first + thread_id() / 32;
        uint head =
            GROUPED_HEADS != 0 ? gl_WorkGroupID.y * GROUP + i : i * KEY_HEADS + gl_WorkGroupID.y;
        vec2 own = vec2(0);
        if (i < GROUP && thread_id() % 32 < chunk.rows) {
            uint at = (chunk.first_row + thread_id() % 32) * HEADS + head;
            own.y = softplus(Floats(alpha).at[at]);
            own.x = Floats(rates).at[head] * LOG2_E * own.y;
            if (IS_SCAN == 0) own.y = sigmoid(Floats(beta).at[at]);
            if (own.x < STRONGEST_DECAY) own.x = STRONGEST_DECAY;
        }
        if (first > 0) barrier();
        gates[thread_id()] = own;
        barrier();
        if (i < GROUP)
            write_lines(chunk.rows, row_at(pairs, head * rows + chunk.first_row, 16 * PAIR_LINE));
    }
}
