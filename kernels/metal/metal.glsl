// metal.glsl: Metal's side of kernels/glsl/vulkan.glsl. cmake/Msl.cmake finishes the job: it binds
// calls of the metal_ functions to those of prelude.metal, and marks the loops to unroll.
layout(local_size_x = 1) in; // the launch gives the size

// Metal has room for the extras among the other arguments.
layout(push_constant) uniform Arguments{ARGUMENTS
#ifdef EXTRAS
                                            EXTRAS
#endif
};
#define EXTRA(name) name

layout(constant_id = 1000) const uint UNROLLED_FROM = 0;
#define UNROLLED(i, count) for (uint i = UNROLLED_FROM; i < (count); i++)

// Metal's own conversion rounds to the nearest.
#define nearest_half(v) (v)

vec4 metal_load(const Address address, const uint i) {
    return vec4(0);
}

void metal_store(const Address address, const uint i, const vec4 v) {}

void metal_barrier() {}

bool metal_counts_last(const Address counters, const uint index, const uint blocks) {
    return false;
}

#define exchange_load metal_load
#define exchange_store metal_store
#define exchange_barrier metal_barrier
#define counts_last metal_counts_last
