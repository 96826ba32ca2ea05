#version 460
// pack.comp: activation packing. It prepares the GEMM's input, with the factor that restores the
// scale of each token's results. Activations can be far outside the f16 range, so a power of two
// moves a row's largest to just under 2^15. A block takes one token, or with CHOICE_INPUTS one of
// its choices. With CHOICES, each choice gets a copy in its place among the experts. With
// INTEGER_DOT the input is for matvec.comp, quantized to int8.
#define ARGUMENTS PACK_ARGUMENTS
#include "activations.glsl"

#include "rounding.glsl"

const uint VECTORS = 4 * STRIPS, COPIES = CHOICES != 0 && CHOICE_INPUTS == 0 ? CHOICES : 1;

uint place_of(uint token, uint copy) {
    return CHOICES != 0 ? Words(places).at[token * CHOICES + gl_WorkGroupID.y + copy] : token;
}

void keep_rounded(uint token, uint at, Rounded rounded) {
    Address row = row_at(packed_x, token, ROUNDED_BYTES);
    if (at % 2 == 0) OutWords4(row).at[at / 2] = rounded.codes;
    if (at % 4 == 0) OutWords2(row + ROUNDED_SCALES).at[at / 4] = rounded.scales;
}

void pack_rounded(Address row, uint token) {
    float squares = scan_row(row, norm_weight, token), factor = 1;
    if (NORM != 0) factor = inverse_rms(block_sum(squares), COLUMNS, epsilon);
    if (thread_id() == 0) OutFloats(factors).at[token] = factor;
}

void pack_halves(Address row, uint token) {
    float squares = 0, largest = 0;
    for (uint i = thread_id(); i < VECTORS; i += THREADS) {
        vec4 first = load_input(row, norm_weight, 8 * i, squares);
        vec4 second = load_input(row, norm_weight, 8 * i + 4, squares);
        largest = max(largest, largest_of(max(abs(first), abs(second))));
    }
    uint exponent = max(15, floatBitsToUint(block_max(largest)) >> 23);
    float to_half = uintBitsToFloat((268 - exponent) << 23);
    float factor = uintBitsToFloat((exponent - 14) << 23);
    if (NORM != 0) factor *= inverse_rms(block_sum(squares), COLUMNS, epsilon);
    if (thread_id() < COPIES) OutFloats(factors).at[place_of(token, thread_id())] = factor;
    for (uint i = thread_id(); i < VECTORS; i += THREADS) {
        vec4 first = load_input(row, norm_weight, 8 * i, squares) * to_half;
        vec4 second = load_input(row, norm_weight, 8 * i + 4, squares) * to_half;
        uvec4 eight = uvec4(four_halves(first), four_halves(second));
        UNROLLED(copy, COPIES) OutWords4(packed_x).at[packed_at(place_of(token, copy), i)] = eight;
    }
}

void main() {
    uint token = gl_WorkGroupID.x;
    if (token >= count_at(n_rows)) return;
    Address row = row_at(x, token * gl_NumWorkGroups.y + gl_WorkGroupID.y, 4 * COLUMNS);
    if (INTEGER_DOT != 0)
        pack_rounded(row, token);
    else
        pack_halves(row, token);
}
