// vulkan.glsl: what Vulkan does one way and Metal, in kernels/metal/metal.glsl, another.
layout(local_size_x_id = 0) in;

// The extras lie in device memory, so EXTRA(name) costs a load.
layout(push_constant) uniform Arguments {
    ARGUMENTS
#ifdef EXTRAS
    Address extras;
#endif
};
#ifdef EXTRAS
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Extras{EXTRAS};
#define EXTRA(name) Extras(extras).name
#endif

#define UNROLLED(i, count) [[unroll]] for (uint i = 0; i < (count); i++)

// Returns the nearest values of 11 bits. A driver may convert to f16 by truncation, as RADV does,
// which would shrink every value a little; after this the conversion is exact.
vec2 nearest_half(vec2 v) {
    precise vec2 wide = v * 8193, rounded = wide - (wide - v);
    return rounded;
}

VIEW(queuefamilycoherent, Exchanged, vec4, 16); // between the blocks of one launch
VIEW(queuefamilycoherent, Counters, uint, 4);

#define exchange_load(address, i) Exchanged(address).at[i]
#define exchange_store(address, i, v) Exchanged(address).at[i] = (v)

void exchange_barrier() {
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeQueueFamily,
                   gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

// Adds one to a counter. The last of `blocks` to do so gets true, and sets it back to zero.
bool counts_last(Address counters, uint index, uint blocks) {
    bool last = atomicAdd(Counters(counters).at[index], 1u, gl_ScopeQueueFamily,
                          gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease) == blocks - 1;
    if (last) Counters(counters).at[index] = 0;
    return last;
}
