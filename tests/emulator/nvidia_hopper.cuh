// The kernels' nvidia_hopper.cuh for a host compiler. Descriptors and layouts follow the PTX
// manual. A bulk copy lands at once and a wgmma reads shared memory only when it is waited for, so
// a stage that is released too early gives wrong results.
#pragma once
#include "nvidia.cuh"

// A block's shared memory does not start at a multiple of 1024.
constexpr int FIRST_SHARED_OFFSET = 1024 + 128;

inline u32 shared_offset(const void *p) {
    return (const u8 *)p - machine->shared + FIRST_SHARED_OFFSET;
}
inline bool elected() {
    return emulated_lane() == 0;
}
template <int COUNT> void release_registers() {}
template <int COUNT> void claim_registers() {}
inline void prefetch_to_l2(const void *) {}
inline void async_proxy_fence() {}

// ---- Barriers ----

static int polls_in_vain; // since any barrier's phase ended

struct alignas(8) Barrier {
    int bytes;
    u16 arrivals, pending : 15, parity : 1;

    void init(int count) {
        *this = {0, (u16)count, (u16)count, 0};
    }
    void add_bytes(int more) {
        bytes += more;
        if (pending == 0 && bytes == 0) pending = arrivals, parity ^= 1, polls_in_vain = 0;
    }
    void arrive_expecting(int more) {
        if (pending-- == 0) __builtin_trap();
        add_bytes(more);
    }
    void arrive() {
        arrive_expecting(0);
    }
    void wait(u32 under_way) {
        for (warp_sync(); emulated_ballot(parity == under_way); machine->yield())
            if (++polls_in_vain > 4 * THREADS) __builtin_trap(); // deadlock
    }
};

inline void copy_bulk(void *dst, const void *src, int bytes, Barrier &done) {
    if (((u64)dst | (u64)src | bytes) % 16) __builtin_trap();
    __builtin_memcpy(dst, src, bytes);
    done.add_bytes(-bytes);
}

// ---- Asynchronous matrix products ----

// Reads an element of a matrix with the 128-byte swizzle. `along` is its index in the dimension
// that is contiguous in memory.
inline float described(u64 descriptor, int across, int along) {
    if (descriptor >> 62 != 1) __builtin_trap();
    auto field = [=](int bit) { return (u32)(descriptor >> bit & 0x3fff) << 4; };
    u32 at = field(0) + along % 64 * 2 + along / 64 * field(16) + across % 8 * 128 +
             across / 8 * field(32);
    at ^= (at >> 7 & 7) << 4;
    return *(const _Float16 *)(machine->shared + at - FIRST_SHARED_OFFSET);
}

// This is a lane's share of a product.
struct PendingProduct {
    float (*c)[4], a[2][16];
    u64 b;
    int groups, batch;
    bool by_rows, adds;

    __attribute__((noinline)) void finish() const {
        for (int i = 0; i < 2 * groups; i++) {
            int n = i / 2 * 8 + emulated_lane() % 4 * 2 + i % 2;
            float upper = 0, lower = 0, *sums = c[i / 2] + i % 2;
            for (int k = 0; k < 16; k++) {
                float x = by_rows ? described(b, k, n) : described(b, n, k);
                upper += a[0][k] * x, lower += a[1][k] * x;
            }
            sums[0] = adds ? sums[0] + upper : upper, sums[2] = adds ? sums[2] + lower : lower;
        }
    }
};

static struct ProductQueue {
    static constexpr u32 ROOM = 40;
    PendingProduct products[ROOM];
    u32 head, tail;
    int batch;
    bool begun;

    PendingProduct &add(float (*c)[4], int groups, u64 b, bool by_rows, bool adds) {
        if (!begun || tail - head == ROOM) __builtin_trap();
        return products[tail++ % ROOM] = {c, {}, b, groups, batch, by_rows, adds};
    }
} product_queues[THREADS];

inline void wgmma_begin() {
    product_queues[threadIdx.x].begun = true;
}
inline void wgmma_commit() {
    product_queues[threadIdx.x].begun = false;
    product_queues[threadIdx.x].batch++;
}
template <int PENDING> void wgmma_wait() {
    ProductQueue &q = product_queues[threadIdx.x];
    for (; q.head != q.tail && q.products[q.head % q.ROOM].batch < q.batch - PENDING; q.head++)
        q.products[q.head % q.ROOM].finish();
}
template <class T> void pin(T &) {}

template <bool BY_ROWS, int GROUPS> void wgmma(float (&c)[GROUPS][4], const u32 (&a)[4], u64 b) {
    const uint4 *quad = from_all_lanes(uint4{a[0], a[1], a[2], a[3]}) + emulated_lane() / 4 * 4;
    PendingProduct &p = product_queues[threadIdx.x].add(c, GROUPS, b, BY_ROWS, true);
    for (int i = 0; i < 16; i++) {
        int t = i / 4, r = i % 4;
        float2 pair = h2_unpack(((const u32 *)(quad + t))[r]);
        float *at = &p.a[r % 2][2 * t + r / 2 * 8];
        at[0] = pair.x, at[1] = pair.y;
    }
}

template <int GROUPS> void wgmma_shared(float (&c)[GROUPS][4], u64 a, u64 b, bool adds) {
    PendingProduct &p = product_queues[threadIdx.x].add(c, GROUPS, b, false, adds);
    int row = threadIdx.x / 32 % 4 * 16 + emulated_lane() / 4;
    for (int i = 0; i < 32; i++) p.a[i / 16][i % 16] = described(a, row + i / 16 * 8, i % 16);
}
