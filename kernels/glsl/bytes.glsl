// bytes.glsl: int8 dot products (DP4A) of four signed bytes in a word.
#ifdef METAL
// Apple's GPUs have no such instruction.
int signed_dot(uint a, uint b, int packed_format) {
    ivec4 shifts = ivec4(24, 16, 8, 0);
    ivec4 products = (ivec4(a) << shifts >> 24) * (ivec4(b) << shifts >> 24);
    return products.x + products.y + products.z + products.w;
}
#else
#extension GL_EXT_spirv_intrinsics : require

// This is OpSDot, spelled so that compilers from before GL_EXT_integer_dot_product accept it.
spirv_instruction(capabilities = [ 6018, 6019 ],
                  id = 4450) int signed_dot(uint a, uint b, spirv_literal int packed_format);
#endif

// v holds whole numbers.
uint pack_bytes(vec4 v) {
    uvec4 bytes = (uvec4(ivec4(v)) & 255) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}
