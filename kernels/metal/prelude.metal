// prelude.metal: the start of every kernel. These are the functions that metal.glsl stands in for:
// the blocks of a launch exchange values through them, which SPIRV-Cross cannot translate safely.
#include <metal_stdlib>

using namespace metal;

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")

// Plain accesses may stay in one core's cache.
INLINE device atomic_uint *metal_word(ulong address, uint i) {
    return reinterpret_cast<device atomic_uint *>(address) + i;
}

INLINE float4 metal_load(ulong address, uint i) {
    uint4 bits = uint4(0u);
    for (uint j = 0; j < 4; j++)
        bits[j] = atomic_load_explicit(metal_word(address, 4 * i + j), memory_order_relaxed);
    return as_type<float4>(bits);
}

INLINE void metal_store(ulong address, uint i, float4 v) {
    uint4 bits = as_type<uint4>(v);
    for (uint j = 0; j < 4; j++)
        atomic_store_explicit(metal_word(address, 4 * i + j), uint(bits[j]), memory_order_relaxed);
}

// A threadgroup barrier alone promises nothing to other threadgroups.
INLINE void metal_barrier() {
    atomic_thread_fence(mem_flags::mem_device, memory_order_seq_cst, thread_scope_device);
    threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);
    atomic_thread_fence(mem_flags::mem_device, memory_order_seq_cst, thread_scope_device);
}

INLINE bool metal_counts_last(ulong counters, uint index, uint blocks) {
    device atomic_uint *counter = metal_word(counters, index);
    bool last = atomic_fetch_add_explicit(counter, 1u, memory_order_relaxed) == blocks - 1;
    if (last) atomic_store_explicit(counter, 0u, memory_order_relaxed);
    return last;
}
