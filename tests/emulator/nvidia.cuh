// The kernels' nvidia.cuh for a host compiler. Fragment layouts follow the PTX manual. An
// asynchronous copy spoils its target at once and lands only when it is waited for.
#pragma once
#include "language.h"

#define DEVICE inline
#define DEVICE_TABLE const
#define KERNEL(blocks) static void
#include "vectors.cuh"

#define fast_log2 __builtin_log2f
#define fast_exp2 __builtin_exp2f
inline u32 thread_id() {
    return threadIdx.x;
}
inline u32 and_or(u32 a, u32 mask, u32 b) {
    return (a & mask) | b;
}
inline u32 and_xor(u32 a, u32 mask, u32 b) {
    return (a & mask) ^ b;
}
inline void warp_sync() {
    machine->sync_warp();
}
inline void release_next() {}
inline void await_previous() {}
inline u8 *shared_memory() {
    return machine->shared;
}
template <class T> T load_fresh(const T *p) {
    return *p;
}

inline u32 pick_bytes(u32 a, u32 b, u32 selector) {
    u32 r = 0;
    for (int i = 0; i < 4; i++)
        r |= (u8)(((u64)b << 32 | a) >> 8 * (selector >> 4 * i & 7)) << 8 * i;
    return r;
}

// A nibble's top bit fills the byte with the sign of the one chosen.
inline u32 pick_small_bytes(u32 a, u32 b, u32 selector) {
    u32 r = pick_bytes(a, b, selector);
    for (int i = 0; i < 4; i++)
        if (selector >> 4 * i & 8) r = r >> 8 * i & 128 ? r | 255u << 8 * i : r & ~(255u << 8 * i);
    return r;
}

// ---- Halves ----

inline u32 h2_pack(float a, float b) {
    return __builtin_bit_cast(u16, (_Float16)a) | (u32) __builtin_bit_cast(u16, (_Float16)b) << 16;
}
inline float2 h2_unpack(u32 h) {
    return {(float)__builtin_bit_cast(_Float16, (u16)h),
            (float)__builtin_bit_cast(_Float16, (u16)(h >> 16))};
}
inline u32 h2_splat(u32 h, int which) {
    return (u16)(h >> 16 * which) * 0x10001u;
}
inline u32 h2_fma(u32 a, u32 b, u32 c) {
    float2 x = h2_unpack(a), y = h2_unpack(b), z = h2_unpack(c);
    return h2_pack(x.x * y.x + z.x, x.y * y.y + z.y);
}
inline u32 h2_mul(u32 a, u32 b) {
    return h2_fma(a, b, 0x80008000u);
}
inline u32 h2_sub(u32 a, u32 b) {
    return h2_fma(b, 0xbc00bc00u, a);
}

// ---- Warps ----

inline u32 in_register(u32 x) {
    return x;
}
inline int uniform(int x) {
    return x;
}
template <class T> T shuffle_xor(T x, int mask) {
    return from_all_lanes(x)[emulated_lane() ^ mask];
}
template <class T> T from_quad(T x, int which) {
    return from_all_lanes(x)[emulated_lane() / 4 * 4 + which];
}
template <class T> T shuffle_up(T x, int distance) {
    return from_all_lanes(x)[emulated_lane() - (emulated_lane() >= distance ? distance : 0)];
}
#define warp_ballot emulated_ballot
inline u32 warp_max_u32(u32 x) {
    const u32 *all = from_all_lanes(x);
    for (int i = 0; i < 32; i++) x = all[i] > x ? all[i] : x;
    return x;
}

__attribute__((noinline)) inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    int g = emulated_lane() / 4, t = emulated_lane() % 4;
    for (int i = 0; i < 4; i++) {
        float2 pair = h2_unpack(a[i]);
        float *at = &matrix_unit.a[g + i % 2 * 8][2 * t + i / 2 * 8];
        at[0] = pair.x, at[1] = pair.y;
    }
    for (int i = 0; i < 2; i++) {
        float2 pair = h2_unpack(i ? b1 : b0);
        matrix_unit.b[2 * t + 8 * i][g] = pair.x, matrix_unit.b[2 * t + 8 * i + 1][g] = pair.y;
    }
    matrix_unit.multiply();
    for (int i = 0; i < 4; i++) c[i] += matrix_unit.product[g + i / 2 * 8][2 * t + i % 2];
}

inline void mma_halves(u32 (&c)[2], const u32 (&a)[4], u32 b0, u32 b1) {
    float2 upper = h2_unpack(c[0]), lower = h2_unpack(c[1]);
    float sums[4] = {upper.x, upper.y, lower.x, lower.y};
    mma(sums, a, b0, b1);
    c[0] = h2_pack(sums[0], sums[1]), c[1] = h2_pack(sums[2], sums[3]);
}

inline void mma_shallow(float (&c)[4], u32 upper, u32 lower, u32 b) {
    mma(c, {upper, lower, 0, 0}, b, 0);
}

__attribute__((noinline)) inline void mma_tf32(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    int g = emulated_lane() / 4, t = emulated_lane() % 4;
    auto cut = [](u32 bits) { return __uint_as_float(bits & 0xffffe000u); };
    for (int i = 0; i < 8; i++) matrix_unit.a[g + i % 2 * 8][t + i / 2 * 4] = i < 4 ? cut(a[i]) : 0;
    for (int i = 0; i < 4; i++) matrix_unit.b[t + 4 * i][g] = i < 2 ? cut(i ? b1 : b0) : 0;
    matrix_unit.multiply();
    for (int i = 0; i < 4; i++) c[i] += matrix_unit.product[g + i / 2 * 8][2 * t + i % 2];
}

// Sums of 16 products of bytes are exact in f32.
__attribute__((noinline)) inline void mma_bytes_shallow(u32 (&d)[4], u32 upper, u32 lower, u32 b,
                                                        u32 start) {
    int g = emulated_lane() / 4, t = emulated_lane() % 4;
    for (int i = 0; i < 4; i++) {
        matrix_unit.a[g][4 * t + i] = (signed char)(upper >> 8 * i);
        matrix_unit.a[g + 8][4 * t + i] = (signed char)(lower >> 8 * i);
        matrix_unit.b[4 * t + i][g] = (signed char)(b >> 8 * i);
    }
    matrix_unit.multiply();
    for (int i = 0; i < 4; i++)
        d[i] = start + (int)matrix_unit.product[g + i / 2 * 8][2 * t + i % 2];
}

inline void mma_bytes(u32 (&d)[4], const u32 (&a)[4], u32 b0, u32 b1, u32 start) {
    u32 second[4];
    mma_bytes_shallow(d, a[0], a[1], b0, start);
    mma_bytes_shallow(second, a[2], a[3], b1, 0);
    for (int i = 0; i < 4; i++) d[i] += second[i];
}

inline u32 transpose_fragment(u32 x) {
    const u32 *all = from_all_lanes(x);
    int g = emulated_lane() / 4, t = emulated_lane() % 4;
    return pick_bytes(all[8 * t + g / 2], all[8 * t + 4 + g / 2], g % 2 ? 0x7632 : 0x5410);
}

inline void load_fragments(u32 (&r)[4], const void *row) {
    const void *const *rows = from_all_lanes(row);
    for (int i = 0; i < 4; i++)
        r[i] = ((const u32 *)rows[8 * i + emulated_lane() / 4])[emulated_lane() % 4];
}

inline void load_fragments_transposed(u32 (&r)[4], const void *row) {
    const void *const *rows = from_all_lanes(row);
    int g = emulated_lane() / 4, t = emulated_lane() % 4;
    for (int i = 0; i < 4; i++)
        r[i] = ((const u16 *)rows[8 * i + 2 * t])[g] |
               (u32)((const u16 *)rows[8 * i + 2 * t + 1])[g] << 16;
}

#define nanoseconds emulated_nanoseconds

// ---- Asynchronous copies ----

static struct CopyQueue {
    struct {
        uint4 *dst, value;
        int group, bytes;
    } copies[256];
    u8 head, tail;
    int group;
} copy_queues[THREADS];

// What a thread's last block never waited for must not land in the next.
static const bool forgets_copies =
    on_start = [] { copy_queues[threadIdx.x].head = copy_queues[threadIdx.x].tail; };

__attribute__((noinline)) inline void copy_async(void *dst, const void *src, bool read = true) {
    CopyQueue &q = copy_queues[threadIdx.x];
    if (((u64)dst | (u64)src) % 16 || (u8)(q.tail + 1) == q.head) __builtin_trap();
    q.copies[q.tail++] = {(uint4 *)dst, read ? *(const uint4 *)src : uint4{}, q.group, 16};
    *(uint4 *)dst = {~0u, ~0u, ~0u, ~0u};
}
inline void copy_word_async(void *dst, const void *src) {
    CopyQueue &q = copy_queues[threadIdx.x];
    if ((u8)(q.tail + 1) == q.head) __builtin_trap();
    q.copies[q.tail++] = {(uint4 *)dst, {}, q.group, 4};
    __builtin_memcpy(&q.copies[(u8)(q.tail - 1)].value, src, 4);
    __builtin_memset(dst, 255, 4);
}
typedef u8 *SharedAddress;
inline SharedAddress shared_address(u8 *p) {
    return p;
}
#define opaque_address shared_address
template <int AT, bool ONCE> void copy_async_at(u8 *dst, const u8 *src, bool wanted) {
    if (wanted) copy_async(dst + AT, src + AT);
}
inline void copy_commit() {
    copy_queues[threadIdx.x].group++;
}
template <int PENDING> void copy_wait() {
    CopyQueue &q = copy_queues[threadIdx.x];
    for (; q.head != q.tail && q.copies[q.head].group < q.group - PENDING; q.head++)
        __builtin_memcpy((void *)q.copies[q.head].dst, &q.copies[q.head].value,
                         q.copies[q.head].bytes);
}
