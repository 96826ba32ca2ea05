#version 460
// pack.comp: activation packing. It prepares the GEMM's input, with the factor that restores the
// scale of each token's results. Activations can be far outside the f16 range, so a power of two
// moves a row's largest to just under 2^(15 - headroom). A block takes one token, or with
// CHOICE_INPUTS one of its choices. With CHOICES, each choice gets a copy in its place among the
// experts. With INT8 the input is quantized to int8 instead.
#define ARGUMENTS PACK_ARGUMENTS
#include "activations.glsl"

#include "rounding.glsl"

const uint VECTORS = 4 * STRIPS, COPIES = CHOICES != 0 && CHOICE_INPUTS == 0 ? CHOICES : 1;

uint place_of(uint token, uint copy) {
    return CHOICES != 0 ? Words(places).at[token * CHOICES + gl_WorkGroupID.y + copy] : token;
}

void keep_rounded(uint token, uint at, Rounded rounded) {
    UNROLLED(copy, COPIES) {
        Address row = row_at(packed_x, place_of(token, copy), QUANTIZED_BYTES);
        if (at % 2 == 0) OutWords4(row).at[at / 2] = rounded.codes;
        if (at % 4 == 0) OutWords2(row + QUANTIZED_SCALES).at[at / 4] = rounded.scales;
    }
}

void pack_rounded(Address row, uint token) {
    float squares = scan_row(row, norm_weight, token), factor = 1;
    if (NORM != 0) factor = inverse_rms(block_sum(squares), COLUMNS, epsilon);
    if (thread_id() < COPIES) OutFloats(factors).at[place_of(token, thread_id())] = factor;
}

void pack_halves(Address row, uint token) {
    const uint EACH = CEIL_DIV(VECTORS, THREADS);
    float squares = 0, largest = 0;
    vec4 v[2 * EACH];
    UNROLLED(i, 2 * EACH) {
        v[i] =
            load_input(row, norm_weight, 8 * (i / 2 * THREADS + thread_id()) + i % 2 * 4, squares);
    }
    UNROLLED(i, EACH) gate_eight(8 * (i * THREADS + thread_id()), v[2 * i], v[2 * i + 1]);
    UNROLLED(i, 2 * EACH) largest = max(largest, largest_of(abs(v[i])));
    uint exponent = max(15, floatBitsToUint(block_max(largest)) >> 23) + headroom;
    float to_half = uintBitsToFloat((268 - exponent) << 23);
    float factor = uintBitsToFloat((exponent - 14) << 23);
    if (NORM != 0) factor *= inverse_rms(block_sum(squares), COLUMNS, epsilon);
    if (thread_id() < COPIES) OutFloats(factors).at[place_of(token, thread_id())] = factor;
    UNROLLED(i, EACH) {
        uint vector = i * THREADS + thread_id();
        uvec4 eight = uvec4(four_halves(v[2 * i] * to_half), four_halves(v[2 * i + 1] * to_half));
        UNROLLED(copy, COPIES) {
            if (vector < VECTORS)
                OutWords4(packed_x).at[packed_at(place_of(token, copy), vector / 4, vector % 4)] =
                    eight;
        }
    }
}

void main() {
    uint token = gl_WorkGroupID.x;
    if (token >= count_at(n_rows)) return;
    Address row = row_at(x, token * gl_NumWorkGroups.y + gl_WorkGroupID.y, 4 * COLUMNS);
    if (INPUT_GLU != 0)
        gating = Gating(row_at(input_gates, token, 4 * COLUMNS), norm_weight, epsilon);
    if (INT8 != 0)
        pack_rounded(row, token);
    else
        pack_halves(row, token);
}
