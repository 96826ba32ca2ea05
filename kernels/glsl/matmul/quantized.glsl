// quantized.glsl: how an input lies in memory once pack.comp has quantized it to int8. It follows
// activations.glsl.
#include "bytes.glsl"

// A strip has two vectors of codes, and two words of scales: its own, then the sums of each 16
// codes as f16. In memory a token's codes come before its scales.
struct QuantizedStrip {
    uvec4 first, second;
    uvec2 scales;
};

const uint QUANTIZED_SCALES = 32 * STRIPS, QUANTIZED_BYTES = 40 * STRIPS;

QuantizedStrip load_quantized(Address packed, uint token, uint strip) {
    Address row = row_at(packed, token, QUANTIZED_BYTES);
    Words4 codes = Words4(row + 32 * strip);
    return QuantizedStrip(codes.at[0], codes.at[1], Words2(row + QUANTIZED_SCALES).at[strip]);
}

float scale_of(QuantizedStrip x) {
    return uintBitsToFloat(x.scales.x);
}

vec2 code_sums_of(QuantizedStrip x) {
    return unpackHalf2x16(x.scales.y);
}
