#version 460
// delta_scan.comp: the second stage of delta_chunks.glsl. It walks a long span's chunks. A block of
// 256 threads is (32 value columns, head, span). Its subgroups keep those columns of the state in
// their accumulators, and share out each product's tiles. Between products, a thread has four
// columns of one row.
// Constants, besides that file's: GLU, 1 plus an activation, to gate a scan's result.
#define ARGUMENTS DELTA_SCAN_ARGUMENTS
#define PREFETCHES
#include "delta_chunks.glsl"

VIEW(, Page, uvec4, 16);

// The columns are scaled so that their values and their state are under 2^6. Then nothing overflows
// f16.
const int SCALED_EXPONENT = 5;
const uint STATE_TILES = HEAD_DIM / MMA_M * TILES_ACROSS,
           OWN_STATE = CEIL_DIV(STATE_TILES, SUBGROUPS);
const uint VECTOR_LOADS = CEIL_DIV(CHUNK_ROWS * VECTOR_LINE, THREADS),
           PAIR_LOADS = CEIL_DIV(CHUNK_ROWS * PAIR_LINE, THREADS);

// These are right operands, in lines of 32 halves: the state, or else u and then E T u.
const uint OPERAND_LINE = 5;
shared uvec4 operands[MAX(HEAD_DIM, 2 * CHUNK_ROWS) * OPERAND_LINE],
    chunk_pairs[CHUNK_ROWS * PAIR_LINE];

Accumulators m[OWN_STATE];

// This is a thread's share of the next chunk. Lines past the span's end are zeros, which change
// nothing.
uvec4 next_vectors[VECTOR_LOADS], next_pairs[PAIR_LOADS], next_values;
uvec3 next_gains;

uint own_column() {
    return 32 * gl_WorkGroupID.x + thread_id() % 8 * 4;
}

void fetch(uint start, uint end) {
    uint head = gl_WorkGroupID.y, rows = count_at(n_rows),
         count = min(end - min(start, end), CHUNK_ROWS);
    uint key_head = GROUPED_HEADS != 0 ? head / (HEADS / KEY_HEADS) : head % KEY_HEADS;
    Words4 own_vectors = Words4(row_at(vectors, key_head * rows + start, 16 * VECTOR_LINE));
    Words4 own_pairs = Words4(row_at(pairs, head * rows + start, 16 * PAIR_LINE));
    UNROLLED(i, VECTOR_LOADS) {
        uint at = i * THREADS + thread_id();
        next_vectors[i] = uvec4(0);
        if (at < count * VECTOR_LINE) next_vectors[i] = own_vectors.at[at];
    }
    UNROLLED(i, PAIR_LOADS) {
        uint at = i * THREADS + thread_id();
        next_pairs[i] = uvec4(0);
        if (at < count * PAIR_LINE) next_pairs[i] = own_pairs.at[at];
    }
    next_gains = uvec3(0);
    if (IS_SCAN != 0 && thread_id() / 8 < count)
        next_gains = own_pairs.at[thread_id() / 8 * PAIR_LINE + 8].yzw;
    uint row = min(start + thread_id() / 8, end - 1);
    next_values =
        Words4(input_at(row, FIRST_VALUE + head * VALUE_DIM + min(own_column(), VALUE_DIM - 4)))
            .at[0];
}

void deposit() {
    UNROLLED(i, VECTOR_LOADS) {
        uint at = i * THREADS + thread_id();
        if (at < CHUNK_ROWS * VECTOR_LINE) chunk_vectors[at] = next_vectors[i];
    }
    UNROLLED(i, PAIR_LOADS) {
        uint at = i * THREADS + thread_id();
        if (at < CHUNK_ROWS * PAIR_LINE) chunk_pairs[at] = next_pairs[i];
    }
}

uint state_tile(uint i) {
    return i * SUBGROUPS + gl_SubgroupID;
}

bool has_state_tile(uint i) {
    return STATE_TILES % SUBGROUPS == 0 || state_tile(i) < STATE_TILES;
}

bool is_in_page(uint i) {
    return has_state_tile(i) && 32 * gl_WorkGroupID.x + column_of_tile(state_tile(i)) < VALUE_DIM;
}

// A page is [head][value column][key].
Page tile_in(int page, uint i) {
    uint column = 32 * gl_WorkGroupID.x + column_of_tile(state_tile(i));
    return Page(
        row_at(state, (page * HEADS + gl_WorkGroupID.y) * VALUE_DIM + column, 4 * HEAD_DIM) +
        4 * row_of_tile(state_tile(i)));
}

void store_operand(Accumulators x, uint row, uint column) {
    [[unroll]] for (int i = 0; i < x.length(); i++) x[i] = nearest_half(vec2(x[i])).x;
    HalfAccumulators halves = HalfAccumulators(x);
    coopMatStore(halves, operands, row * OPERAND_LINE + column / 8, OPERAND_LINE, BY_ROW);
}

Right operand_from(uint row, uint column) {
    Right b;
    coopMatLoad(b, operands, row * OPERAND_LINE + column / 8, OPERAND_LINE, BY_ROW);
    return b;
}

// Returns the exponent of the largest of the block's values and state. It is also the barrier
// between one chunk and the next, and deposits that.
int begin_chunk(vec4 values, float inverse) {
    float held = 0;
    UNROLLED(i, OWN_STATE) {
        [[unroll]] for (int e = 0; e < m[i].length(); e++) held = max(held, abs(m[i][e]));
    }
    float largest = subgroupMax(max(largest_of(abs(values)), held * inverse));
    barrier();
    if (subgroupElect()) of_subgroup[gl_SubgroupID] = largest;
    deposit();
    barrier();
    UNROLLED(i, SUBGROUPS) largest = max(largest, of_subgroup[i]);
    return clamp(int(floatBitsToUint(largest) >> 23) - 127, -50, 70);
}

void multiply_state() {
    OWN_TILES(tile) {
        if (IS_SCAN != 0 && row_of_tile(tile) < CHUNK_ROWS) continue;
        Accumulators sums[2] = {Accumulators(0), Accumulators(0)};
        UNROLLED(step, HEAD_DIM / MMA_K) {
            sums[step % 2] =
                coopMatMulAdd(vectors_from(row_of_tile(tile), step),
                              operand_from(step * MMA_K, column_of_tile(tile)), sums[step % 2]);
        }
        store_products(tile, sums[0] + sums[1]);
    }
}

// E T u becomes an operand, and A T u takes the place of the queries' products.
void multiply_triangles() {
    OWN_TILES(tile) {
        uint row = row_of_tile(tile);
        Accumulators sum = Accumulators(0);
        UNROLLED(step, CHUNK_ROWS / MMA_K) {
            Left triangle;
            coopMatLoad(triangle, chunk_pairs,
                        row % CHUNK_ROWS * PAIR_LINE + row / CHUNK_ROWS * 4 + step * MMA_K / 8,
                        PAIR_LINE, BY_ROW);
            sum = coopMatMulAdd(triangle, operand_from(step * MMA_K, column_of_tile(tile)), sum);
        }
        if (row < CHUNK_ROWS)
            store_operand(sum, CHUNK_ROWS + row, column_of_tile(tile));
        else
            store_products(tile, sum);
    }
}

void update_state(float decay) {
    UNROLLED(i, OWN_STATE) {
        if (!has_state_tile(i)) continue;
        m[i] = m[i] * decay;
        UNROLLED(step, CHUNK_ROWS / MMA_K) {
            Left keys;
            coopMatLoad(keys, chunk_vectors,
                        step * MMA_K * VECTOR_LINE + row_of_tile(state_tile(i)) / 8, VECTOR_LINE,
                        BY_COLUMN);
            m[i] = coopMatMulAdd(
                keys, operand_from(CHUNK_ROWS + step * MMA_K, column_of_tile(state_tile(i))), m[i]);
        }
    }
}

void main() {
    if (gl_WorkGroupID.z >= count_at(n_spans)) return;
    Span span = span_at(spans, gl_WorkGroupID.z);
    if (span.rows <= LONGEST_SHORT_SPAN) return;
    uint end = span.first_row + span.rows, row = thread_id() / 8, four = thread_id() % 8;
    int from = Ints(pages_in).at[gl_WorkGroupID.z], to = Ints(pages_out).at[end - 1];
    fetch(span.first_row, end);
    UNROLLED(i, OWN_STATE) {
        m[i] = Accumulators(0);
        if (from >= 0 && is_in_page(i))
            coopMatLoad(m[i], tile_in(from, i).at, 0, HEAD_DIM / 4, BY_COLUMN);
    }
    float skip = 0;
    if (IS_SCAN != 0) skip = Floats(skips).at[gl_WorkGroupID.y];
    float inverse = 1; // restores the state's scale
    for (uint start = span.first_row; start < end; start += CHUNK_ROWS) {
        vec3 gains =
            IS_SCAN != 0 ? uintBitsToFloat(next_gains) : vec3(1, inversesqrt(float(HEAD_DIM)), 0);
        vec4 values = uintBitsToFloat(next_values), skipped = (skip + gains.z) * values,
             gates = vec4(0);
        values *= gains.x;
        bool stores = start + row < end && own_column() < VALUE_DIM;
        uint64_t at =
            row_at(4 * own_column(), (start + row) * HEADS + gl_WorkGroupID.y, 4 * VALUE_DIM);
        if (GLU != 0 && stores) gates = Floats4(gate + at).at[0];
        int exponent = begin_chunk(values, inverse);
        fetch(start + CHUNK_ROWS, end);
        float scale = intBitsToFloat((127 + SCALED_EXPONENT - exponent) << 23),
              change = scale * inverse;
        inverse = intBitsToFloat((127 - SCALED_EXPONENT + exponent) << 23);
        UNROLLED(i, OWN_STATE) {
            m[i] = m[i] * change;
            if (has_state_tile(i))
                store_operand(m[i], row_of_tile(state_tile(i)), column_of_tile(state_tile(i)));
        }
        barrier();
        multiply_state();
        barrier();
        float since_start = uintBitsToFloat(chunk_pairs[row * PAIR_LINE + 8].x);
        uvec4 u = eight_halves(values * scale -
                               (IS_SCAN != 0 ? vec4(0) : since_start * products_at(row, four)));
        if (four % 2 == 0) operands[row * OPERAND_LINE + four / 2] = u;
        vec4 y = since_start * products_at(CHUNK_ROWS + row, four);
        barrier();
        multiply_triangles();
        barrier();
        update_state(
            uintBitsToFloat(chunk_pairs[(min(end - start, CHUNK_ROWS) - 1) * PAIR_LINE + 8].x));
        y = (y + products_at(CHUNK_ROWS + row, four)) * (inverse * gains.y);
        if (IS_SCAN != 0) y += skipped;
        if (GLU != 0)
            UNROLLED(i, 4) y[i] = glu(GLU - 1, gates[i], y[i]);
        if (stores) OutFloats4(result + at).at[0] = y;
    }
    UNROLLED(i, OWN_STATE) {
        m[i] = m[i] * inverse;
        if (to >= 0 && is_in_page(i))
            coopMatStore(m[i], tile_in(to, i).at, 0, HEAD_DIM / 4, BY_COLUMN);
    }
}
