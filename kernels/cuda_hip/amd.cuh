// amd.cuh: what nvidia.cuh gives, on RDNA 3 and 4 in waves of 32. It holds no assembly, so the
// tests run this very file over stand-ins for the compiler's built-ins.
#pragma once

#define DEVICE __device__ __forceinline__
#define DEVICE_TABLE __device__ const
#define KERNEL(blocks) extern "C" __global__ void __launch_bounds__(THREADS)

// HIP's own vectors come with operators, which differ between its releases and clash with ours.
#include "vectors.cuh"

DEVICE u8 *shared_memory() {
    extern __attribute__((shared, aligned(16))) u8 dynamic_shared[];
    return dynamic_shared;
}

// ---- Halves ----

typedef _Float16 Halves __attribute__((vector_size(4)));

DEVICE Halves halves_of(u32 h) {
    return __builtin_bit_cast(Halves, h);
}

DEVICE u32 bits_of(Halves h) {
    return __builtin_bit_cast(u32, h);
}

DEVICE u32 h2_pack(float first, float second) {
    return bits_of(Halves{(_Float16)first, (_Float16)second});
}

DEVICE float2 h2_unpack(u32 h) {
    return make_float2(halves_of(h)[0], halves_of(h)[1]);
}

DEVICE u32 h2_splat(u32 h, int which) {
    return bits_of(Halves{halves_of(h)[which], halves_of(h)[which]});
}

DEVICE u32 h2_sub(u32 a, u32 b) {
    return bits_of(halves_of(a) - halves_of(b));
}

DEVICE u32 h2_mul(u32 a, u32 b) {
    return bits_of(halves_of(a) * halves_of(b));
}

DEVICE u32 h2_fma(u32 a, u32 b, u32 c) {
    return bits_of(__builtin_elementwise_fma(halves_of(a), halves_of(b), halves_of(c)));
}

// Returns the sum plus both products, in f32.
DEVICE float h2_dot(u32 a, u32 b, float sum) {
    return __builtin_amdgcn_fdot2(halves_of(a), halves_of(b), sum, false);
}

// ---- Scalars ----

DEVICE u32 and_or(u32 a, u32 mask, u32 b) {
    return (a & mask) | b;
}

// The instruction takes a byte for each selection, and its low word last.
DEVICE u32 pick_bytes(u32 a, u32 b, u32 nibbles) {
    u32 pairs = (nibbles & 0x77) | (nibbles & 0x7700) << 8;
    return __builtin_amdgcn_perm(b, a, (pairs | pairs << 4) & 0x07070707);
}

// The bytes are under 128, and a nibble of 8 or more gives zero, as the selector 12 does.
DEVICE u32 pick_small_bytes(u32 a, u32 b, u32 nibbles) {
    u32 pairs = (nibbles & 0xff) | (nibbles & 0xff00) << 8;
    u32 selectors = (pairs | pairs << 4) & 0x0f0f0f0f, past = selectors >> 3 & 0x01010101;
    return __builtin_amdgcn_perm(b, a, (selectors & ~(past * 3)) | past << 2);
}

DEVICE u32 and_xor(u32 a, u32 mask, u32 b) {
    return (a & mask) ^ b;
}

// Returns x, which every lane has alike. The compiler finds such values by itself.
DEVICE int uniform(int x) {
    return x;
}

DEVICE u32 in_register(u32 x) {
    return x;
}

DEVICE float fast_exp2(float x) {
    return __builtin_amdgcn_exp2f(x);
}

DEVICE float fast_log2(float x) {
    return __builtin_amdgcn_logf(x);
}

// The message asks for the real-time counter, which runs at 100 MHz.
DEVICE u64 nanoseconds() {
    return 10 * __builtin_amdgcn_s_sendmsg_rtnl(0x83);
}

// ---- Warps ----
// Threads are numbered so that the two halves of a wave, which give a matrix instruction the same
// rows, differ in t alone: amd_tiles.cuh needs that. Bit i of our lane is bit PLACES[i] of the
// hardware's.

DEVICE constexpr u32 permute_lane(u32 lane, bool to_hardware) {
    constexpr int PLACES[2][5] = {{1, 4, 2, 3, 0}, {0, 4, 1, 2, 3}};
    u32 result = 0;
    UNROLL for (int i = 0; i < 5; i++) {
        int place = PLACES[AMD - 11][i];
        result |= to_hardware ? (lane >> i & 1) << place : (lane >> place & 1) << i;
    }
    return result;
}

DEVICE u32 thread_id() {
    return (threadIdx.x & ~31u) | permute_lane(threadIdx.x, false);
}

template <class T> DEVICE T shuffle(T x, int lane) {
    int word = __builtin_bit_cast(int, x);
    return __builtin_bit_cast(T, __builtin_amdgcn_ds_bpermute(4 * permute_lane(lane, true), word));
}

// The mask is one bit, and a constant once loops are unrolled.
template <class T> DEVICE T shuffle_xor(T x, int mask) {
    constexpr int ROW_XMASK = 0x160;
    int word = __builtin_bit_cast(int, x);
    switch (permute_lane(mask, true)) {
    case 1: word = __builtin_amdgcn_update_dpp(0, word, ROW_XMASK + 1, 15, 15, true); break;
    case 2: word = __builtin_amdgcn_update_dpp(0, word, ROW_XMASK + 2, 15, 15, true); break;
    case 4: word = __builtin_amdgcn_update_dpp(0, word, ROW_XMASK + 4, 15, 15, true); break;
    case 8: word = __builtin_amdgcn_update_dpp(0, word, ROW_XMASK + 8, 15, 15, true); break;
    default: word = __builtin_amdgcn_permlanex16(word, word, 0x76543210, 0xfedcba98, false, false);
    }
    return __builtin_bit_cast(T, word);
}

template <class T> DEVICE T shuffle_up(T x, int distance) {
    int lane = thread_id() % 32;
    return shuffle(x, lane < distance ? lane : lane - distance);
}

DEVICE u32 warp_ballot(bool x) {
    return __builtin_amdgcn_ballot_w32(shuffle<int>(x, threadIdx.x % 32));
}

DEVICE u32 warp_max_u32(u32 x) {
    UNROLL for (int mask = 1; mask < 32; mask *= 2) {
        u32 other = shuffle_xor(x, mask);
        x = other > x ? other : x;
    }
    return x;
}

DEVICE void warp_sync() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// ---- Memory. Kernels never overlap, fences empty the caches, and copies are done at once. ----

template <class T> DEVICE T load_fresh(const T *p) {
    return *p;
}

DEVICE void copy_async(void *dst, const void *src, bool read = true) {
    *(uint4 *)dst = read ? *(const uint4 *)src : make_uint4(0, 0, 0, 0);
}

DEVICE void copy_word_async(void *dst, const void *src) {
    *(float *)dst = *(const float *)src;
}

typedef u8 *SharedAddress;

DEVICE SharedAddress shared_address(u8 *p) {
    return p;
}

template <int AT, bool ONCE> DEVICE void copy_async_at(u8 *dst, const u8 *src, bool wanted) {
    if (wanted) copy_async(dst + AT, src + AT);
}

DEVICE void copy_commit() {}
template <int PENDING> DEVICE void copy_wait() {}
DEVICE void release_next() {}
DEVICE void await_previous() {}
