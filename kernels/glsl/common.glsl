// common.glsl: specialization constants, arguments, memory access and subgroup reductions that
// every kernel may use. Kernels reach memory through device addresses, so no binding limits a
// tensor's size. Nothing assumes more of a subgroup than that it has 4 lanes. A kernel first
// defines ARGUMENTS, and EXTRAS if it has any, as its lists from arguments.def. METAL is defined
// where the result is to be translated to MSL.
#ifndef COMMON_GLSL
#define COMMON_GLSL
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#if COOPERATIVE
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#endif
#ifndef METAL
#pragma use_vulkan_memory_model
#endif

#define CONSTANT(id, name, fallback) layout(constant_id = id) const uint name = fallback;
#include "constants.def"

// Functions cannot size an array.
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// Test for a null address only before loads that differ between lanes. lavapipe may run the others
// ahead of the test, so a constant must say whether their operand exists.
#define Address uint64_t

#define VIEW(access, name, type, alignment)                                                   \
    layout(buffer_reference, std430, buffer_reference_align = alignment) access buffer name { \
        type at[];                                                                            \
    }

// NVIDIA's compiler may move a readonly load into the next turn of a loop, even past a barrier. A
// kernel whose prefetching that would undo defines PREFETCHES.
#if defined(PREFETCHES) && !defined(METAL)
#define FETCHED nonprivate
#else
#define FETCHED readonly
#endif
VIEW(FETCHED, Bytes, uint8_t, 1);
VIEW(FETCHED, Shorts, uint16_t, 2);
VIEW(FETCHED, Words, uint, 4);
VIEW(FETCHED, Words2, uvec2, 8);
VIEW(FETCHED, Words4, uvec4, 16);
VIEW(readonly, Ints, int, 4);
VIEW(readonly, Floats, float, 4);
VIEW(readonly, Floats2, vec2, 8);
VIEW(readonly, Floats4, vec4, 16);
VIEW(writeonly, OutBytes, uint8_t, 1);
VIEW(writeonly, OutShorts, uint16_t, 2);
VIEW(writeonly, OutInts, int, 4);
VIEW(writeonly, OutWords, uint, 4);
VIEW(writeonly, OutWords2, uvec2, 8);
VIEW(writeonly, OutWords4, uvec4, 16);
VIEW(writeonly, OutFloats, float, 4);
VIEW(writeonly, OutFloats2, vec2, 8);
VIEW(writeonly, OutFloats4, vec4, 16);

#include "arguments.def"
#define ADDRESS(type, name) Address name;
#define INT(name) uint name;
#define FLOAT(name) float name;

#ifdef METAL
#include "metal.glsl"
#else
#include "vulkan.glsl"
#endif

const uint SUBGROUPS = THREADS / SUBGROUP;
const bool LOADS_AHEAD = FEW_REGISTERS == 0;
const float LOG2_E = 1.4426950408889634;

// Neighbouring threads share a subgroup, which gl_LocalInvocationIndex does not promise.
uint thread_id() {
    return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
}

// This is thread_id() while a loop's counter is under 2^31. Where registers are few it hides that
// from the compiler, which would keep every address that follows from it in one.
uint thread_id_at(uint counter) {
    return thread_id() + (FEW_REGISTERS != 0 ? counter >> 31 : 0);
}

uint count_at(Address dimension) {
    return uint(Ints(dimension).at[0]);
}

Address row_at(Address first, uint row, uint row_bytes) {
    return first + uint64_t(row) * row_bytes;
}

// Loads four values from `column` on, a multiple of 4, with zeros past the end of the row.
vec4 load_four(Address row, uint column, uint width) {
    vec4 v = vec4(0);
    if (width % 4 == 0) {
        if (column < width) v = Floats4(row).at[column / 4];
        return v;
    }
    UNROLLED(i, 4) {
        if (column + i < width) v[i] = Floats(row).at[column + i];
    }
    return v;
}

uint two_halves(vec2 v) {
    return packHalf2x16(nearest_half(v));
}

// A Pair is for arithmetic whose result is two halves. Only devices with matrices must have f16.
#if COOPERATIVE
#define Pair f16vec2
#define pair_of unpackFloat2x16
#define word_of packFloat2x16
#else
#define Pair vec2
#define pair_of unpackHalf2x16
#define word_of two_halves
#endif

float largest_of(vec4 v) {
    return max(max(v.x, v.y), max(v.z, v.w));
}

void store_four(Address row, uint column, uint width, vec4 v) {
    if (width % 4 == 0) {
        if (column < width) OutFloats4(row).at[column / 4] = v;
        return;
    }
    UNROLLED(i, 4) {
        if (column + i < width) OutFloats(row).at[column + i] = v[i];
    }
}

// Any row of a span that is no longer may store its recurrent state.
const uint LONGEST_SHORT_SPAN = 16;

struct Span {
    uint first_row, rows, first_page;
};

Span span_at(Address spans, uint index) {
    Words span = Words(row_at(spans, index, 12));
    return Span(span.at[0], span.at[1], span.at[2]);
}

// Maps floats to integers in the same order. It takes their bits.
uint key_of(uint bits) {
    return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

float float_of(uint key) {
    return uintBitsToFloat(key >> 31 != 0 ? key & 0x7fffffff : ~key);
}

float sigmoid(float x) {
    return 1 / (1 + exp2(min(-LOG2_E * x, 120)));
}

// The built-in logarithm is too coarse near 1 for a slow decay.
float softplus(float x) {
    float e = exp2(-LOG2_E * abs(x)), z = e / (2 + e), s = z * z;
    return max(x, 0) +
           2 * z * (1 + s * (1. / 3 + s * (1. / 5 + s * (1. / 7 + s * (1. / 9 + s / 11)))));
}

// The built-in tanh may lose small values, or overflow on large ones.
float careful_tanh(float v) {
    float square = v * v;
    if (abs(v) < 0.25) return v * (1 - square * (1. / 3 - square * (2. / 15 - square * 17 / 315)));
    return 2 * sigmoid(2 * v) - 1;
}

// Activations are numbered as in the module ABI: SiLU, GELU, sigmoid and clamped, and from 5 on
// tanh, identity, ReLU and SiTU.
float glu(uint activation, float gate, float up) {
    if (activation == 5) return careful_tanh(gate) * up;
    if (activation == 6) return gate * up;
    if (activation == 7) return (gate < 0 ? 0 : gate) * up;
    if (activation == 8) {
        float a = uintBitsToFloat(GATE_LIMIT_BITS), b = uintBitsToFloat(UP_LIMIT_BITS);
        return a * careful_tanh(gate / a) * sigmoid(gate) * b * careful_tanh(up / b);
    }
    if (activation == 1)
        return gate * sigmoid(gate * (1.5957691216 + 0.0713548163 * gate * gate)) * up;
    if (activation == 2) return sigmoid(gate) * up;
    if (activation == 3)
        return min(gate, 7) * sigmoid(1.702 * min(gate, 7)) * (clamp(up, -7, 7) + 1);
    return gate * sigmoid(gate) * up;
}

float inverse_rms(float sum_of_squares, uint n, float epsilon) {
    return inversesqrt(sum_of_squares / float(n) + epsilon);
}

// ---- Reductions. The whole block must call them together; every thread gets the result. ----

shared float of_subgroup[SUBGROUPS];

void publish(float x) {
    barrier();
    if (gl_SubgroupInvocationID == 0) of_subgroup[gl_SubgroupID] = x;
    barrier();
}

float block_sum(float x) {
    publish(subgroupAdd(x));
    float sum = 0;
    for (uint i = gl_SubgroupInvocationID; i < SUBGROUPS; i += SUBGROUP) sum += of_subgroup[i];
    return subgroupAdd(sum);
}

float block_max(float x) {
    publish(subgroupMax(x));
    for (uint i = gl_SubgroupInvocationID; i < SUBGROUPS; i += SUBGROUP) x = max(x, of_subgroup[i]);
    return subgroupMax(x);
}

// A team is 32 neighbouring threads, whatever the subgroup's size.
const uint TEAMS = THREADS / 32, TEAM_LANES = MIN(SUBGROUP, 32), TEAM_SUBGROUPS = 32 / TEAM_LANES;

float team_reduce(float x, bool is_sum) {
    [[unroll]] for (uint mask = 1; mask < TEAM_LANES; mask *= 2) {
        float other = subgroupShuffleXor(x, mask);
        x = is_sum ? x + other : max(x, other);
    }
    if (TEAM_SUBGROUPS == 1) return x;
    publish(x);
    uint first = thread_id() / 32 * TEAM_SUBGROUPS;
    x = of_subgroup[first];
    for (uint i = 1; i < TEAM_SUBGROUPS; i++)
        x = is_sum ? x + of_subgroup[first + i] : max(x, of_subgroup[first + i]);
    return x;
}

float team_sum(float x) {
    return team_reduce(x, true);
}

float team_max(float x) {
    return team_reduce(x, false);
}

shared bool arrived_last;

// Returns true in the last of `blocks` blocks to call it on a counter, which can then read what the
// others wrote with exchange_store. No block waits for another. The counter starts and ends at
// zero.
bool arrives_last(Address counters, uint index, uint blocks) {
    exchange_barrier();
    if (thread_id() == 0) arrived_last = counts_last(counters, index, blocks);
    exchange_barrier();
    return arrived_last;
}

#endif
