// floats.glsl: the unquantized formats F32, F16 and BF16. It is a part of formats.glsl.

vec4 float_weights(uint format, Codes c, uint j) {
    if (format == F32) return uintBitsToFloat(c.low[j]);
    uvec2 w = j % 2 == 0 ? c.low[j / 2].xy : c.low[j / 2].zw;
    if (format == F16) return vec4(unpackHalf2x16(w.x), unpackHalf2x16(w.y));
    if (format == BF16)
        return uintBitsToFloat(uvec4(w.x << 16, w.x & 0xffff0000, w.y << 16, w.y & 0xffff0000));
    return vec4(UNKNOWN_FORMAT);
}
