// rounding.glsl: activation quantization to int8, for integer dot products. It follows
// activations.glsl.
#include "quantized.glsl"

// This is a thread's part of a QuantizedStrip.
struct Rounded {
    uvec4 codes;
    uvec2 scales;
};

// Four neighbouring threads each bring 8 columns. The even ones get codes, the first the scales.
Rounded round_strip(vec4 first, vec4 second) {
    float largest = max(largest_of(max(abs(first), abs(second))), 1e-30);
    largest = max(largest, subgroupShuffleXor(largest, 1));
    largest = max(largest, subgroupShuffleXor(largest, 2));
    first = roundEven(first * (127 / largest));
    second = roundEven(second * (127 / largest));
    float sum = dot(first + second, vec4(1));
    sum += subgroupShuffleXor(sum, 1);
    uvec2 codes = uvec2(pack_bytes(first), pack_bytes(second));
    vec2 both = vec2(sum, subgroupShuffleXor(sum, 2));
    return Rounded(uvec4(codes, subgroupShuffleXor(codes, 1)),
                   uvec2(floatBitsToUint(largest / 127), packHalf2x16(both)));
}

// The kernel defines it. `at` counts 8 columns.
void keep_rounded(uint token, uint at, Rounded rounded);

// The whole block reads a row, and with INT8 rounds it. Returns the thread's share of the
// row's squares.
float scan_row(Address row, Address norm_weight, uint token) {
    const uint VECTORS = 4 * STRIPS, AT_ONCE = MIN(CEIL_DIV(VECTORS, THREADS), 4);
    float squares = 0;
    for (uint first = 0; first < VECTORS; first += AT_ONCE * THREADS) {
        vec4 v[2 * AT_ONCE];
        UNROLLED(i, 2 * AT_ONCE) {
            uint column = 8 * (first + i / 2 * THREADS + thread_id()) + i % 2 * 4;
            v[i] = load_input(row, norm_weight, column, squares);
        }
        UNROLLED(i, AT_ONCE)
            gate_eight(8 * (first + i * THREADS + thread_id()), v[2 * i], v[2 * i + 1]);
        UNROLLED(i, AT_ONCE) {
            uint at = first + i * THREADS + thread_id();
            if (INT8 != 0 && at < VECTORS)
                keep_rounded(token, at, round_strip(v[2 * i], v[2 * i + 1]));
        }
    }
    return squares;
}
