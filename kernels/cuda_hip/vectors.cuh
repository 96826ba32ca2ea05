// vectors.cuh: CUDA's short vectors as plain structs, for compilers other than NVIDIA's.
#pragma once

#define float2 Float2
#define float4 Float4
#define uint2 Uint2
#define uint4 Uint4
#define make_float2 float2_of
#define make_float4 float4_of
#define make_uint2 uint2_of
#define make_uint4 uint4_of

struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(8) uint2 {
    u32 x, y;
};
struct alignas(16) uint4 {
    u32 x, y, z, w;
};

DEVICE float2 make_float2(float x, float y) {
    return {x, y};
}
DEVICE float4 make_float4(float x, float y, float z, float w) {
    return {x, y, z, w};
}
DEVICE uint2 make_uint2(u32 x, u32 y) {
    return {x, y};
}
DEVICE uint4 make_uint4(u32 x, u32 y, u32 z, u32 w) {
    return {x, y, z, w};
}
