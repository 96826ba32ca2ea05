// nvidia.cuh: every NVIDIA instruction that the kernels use, such as mma, ldmatrix, cp.async and
// programmatic dependent launch. vendor.cuh has the conventions.
#pragma once

#define DEVICE __device__ __forceinline__
#define DEVICE_TABLE __device__ const // in global memory
// THREADS is a constant of every kernel; `blocks` of it should fit on a multiprocessor together.
#define KERNEL(blocks) extern "C" __global__ void __launch_bounds__(THREADS, blocks)

DEVICE u8 *shared_memory() {
    extern __shared__ __align__(128) u8 dynamic_shared[];
    return dynamic_shared;
}

// ---- Halves ----

DEVICE u32 h2_pack(float first, float second) {
    u32 r;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(second), "f"(first));
    return r;
}

DEVICE float2 h2_unpack(u32 h) {
    float2 r;
    asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
        : "=f"(r.x), "=f"(r.y)
        : "r"(h));
    return r;
}

// Returns two copies of one half of h.
DEVICE u32 h2_splat(u32 h, int which) {
    u32 first, second;
    asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; mov.b32 %0, {a, a}; mov.b32 %1, {b, b};}"
        : "=r"(first), "=r"(second)
        : "r"(h));
    return which ? second : first;
}

DEVICE u32 h2_sub(u32 a, u32 b) {
    u32 r;
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
    return r;
}

DEVICE u32 h2_mul(u32 a, u32 b) {
    u32 r;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
    return r;
}

DEVICE u32 h2_fma(u32 a, u32 b, u32 c) {
    u32 r;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(r) : "r"(a), "r"(b), "r"(c));
    return r;
}

// ---- Scalars ----

// Computes (a & mask) | b as one instruction; the compiler makes two when both are literals.
DEVICE u32 and_or(u32 a, u32 mask, u32 b) {
    u32 r;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(r) : "r"(a), "r"(mask), "r"(b));
    return r;
}

DEVICE u32 and_xor(u32 a, u32 mask, u32 b) {
    u32 r;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(r) : "r"(a), "r"(mask), "r"(b));
    return r;
}

// Each nibble, from 0 to 7, chooses a byte of a and b.
DEVICE u32 pick_bytes(u32 a, u32 b, u32 nibbles) {
    return __byte_perm(a, b, nibbles);
}

// The bytes are under 128, and a nibble of 8 or more gives zero.
DEVICE u32 pick_small_bytes(u32 a, u32 b, u32 nibbles) {
    u32 r;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(r) : "r"(a), "r"(b), "r"(nibbles));
    return r;
}

// Hides that x is a constant, which the compiler would load again for every use. Blocks are flat.
DEVICE u32 in_register(u32 x) {
    return x + threadIdx.y;
}

DEVICE float fast_exp2(float x) {
    float r;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x));
    return r;
}

DEVICE float fast_log2(float x) {
    float r;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x));
    return r;
}

DEVICE u64 nanoseconds() {
    u64 r;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(r));
    return r;
}

// ---- Warps ----

DEVICE u32 thread_id() {
    return threadIdx.x;
}

// Returns x, which every lane has alike, and lets the compiler know that.
DEVICE int uniform(int x) {
    return __shfl_sync(~0u, x, 0);
}

// The mask is one bit.
template <class T> DEVICE T shuffle_xor(T x, int mask) {
    return __shfl_xor_sync(~0u, x, mask);
}

// Returns the x of lane `which` among the caller's four.
template <class T> DEVICE T from_quad(T x, int which) {
    return __shfl_sync(~0u, x, which, 4);
}

template <class T> DEVICE T shuffle_up(T x, int distance) {
    return __shfl_up_sync(~0u, x, distance);
}

DEVICE u32 warp_ballot(bool x) {
    return __ballot_sync(~0u, x);
}

DEVICE u32 warp_max_u32(u32 x) {
    return __reduce_max_sync(~0u, x);
}

DEVICE void warp_sync() {
    __syncwarp();
}

// ---- Matrices ----

// c += a b, where b is 16 x 8: the left and right fragments of its transpose.
DEVICE void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// This accumulates in f16, which GeForce cards do twice as fast.
DEVICE void mma_halves(u32 (&c)[2], const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "
        "{%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
        : "+r"(c[0]), "+r"(c[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// This is half as deep: a is 16 x 8, and b is 8 x 8.
DEVICE void mma_shallow(float (&c)[4], u32 upper, u32 lower, u32 b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(upper), "r"(lower), "r"(b));
}

// A register has one float, of which the low 13 bits are ignored. So a is 16 x 8.
DEVICE void mma_tf32(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// d = start + a b for signed bytes. A register has four columns, so a is 16 x 32.
DEVICE void mma_bytes(u32 (&d)[4], const u32 (&a)[4], u32 b0, u32 b1, u32 start) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
        : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(start));
}

DEVICE void mma_bytes_shallow(u32 (&d)[4], u32 upper, u32 lower, u32 b, u32 start) {
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %7, %7, %7};"
        : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])
        : "r"(upper), "r"(lower), "r"(b), "r"(start));
}

DEVICE u32 transpose_fragment(u32 x) {
    u32 r;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(r) : "r"(x));
    return r;
}

typedef u32 SharedAddress;

DEVICE SharedAddress shared_address(const void *p) {
    return (u32)__cvta_generic_to_shared(p);
}

// Loads four fragments from shared memory: lane 8i + r points at row r of fragment i.
DEVICE void load_fragments(u32 (&r)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row)));
}

DEVICE void load_fragments_transposed(u32 (&r)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row)));
}

// ---- Memory ----

// Reads past the L1 cache, for what another block or an overlapped kernel has written.
template <class T> DEVICE T load_fresh(const T *p) {
    return __ldcg(p);
}

// Starts a 16-byte copy from global to shared memory, or of zeros if `read` is false.
DEVICE void copy_async(void *dst, const void *src, bool read = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(dst)),
                 "l"(src), "r"(read ? 16 : 0));
}

// This one is of 4 bytes, and passes through the L1 cache.
DEVICE void copy_word_async(void *dst, const void *src) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(dst)), "l"(src));
}

// Starts a 16-byte copy, if it is wanted, AT bytes past both addresses. Bytes that are read ONCE do
// not push others out of the L2 cache, and `dst` must then come from opaque_address.
template <int AT, bool ONCE>
DEVICE void copy_async_at(SharedAddress dst, const void *src, bool wanted) {
    if (ONCE &&
        (__CUDA_ARCH__ < 1200 || __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1304)) {
        u64 policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        asm volatile(
            "{.reg .pred p; setp.ne.u32 p, %2, 0;"
            "@p cp.async.cg.shared.global.L2::cache_hint [%0 + %3], [%1 + %3], 16, %4;}" ::"r"(dst),
            "l"(src), "r"((u32)wanted), "n"(AT), "l"(policy));
    } else {
        asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0;"
                     "@p cp.async.cg.shared.global [%0 + %3], [%1 + %3], 16;}" ::"r"(dst),
                     "l"(src), "r"((u32)wanted), "n"(AT));
    }
}

// ptxas before 13.4 makes an illegal instruction of a copy with a cache hint, if it sees that the
// shared address has a part that all lanes share. So the address passes through a shuffle. That has
// been checked on sm_90 alone, and sm_120 goes without the hint.
DEVICE SharedAddress opaque_address(const void *p) {
    return __shfl_sync(~0u, shared_address(p), threadIdx.x);
}

// Ends this thread's current group of copies.
DEVICE void copy_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's latest PENDING groups.
template <int PENDING> DEVICE void copy_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// ---- Overlapped launches ----
// With OVERLAP, a kernel starts while earlier ones run. Until await_previous returns, it may read
// only what no kernel of this run writes, and may write nothing. Some block must make that call.

DEVICE void release_next() {
#if OVERLAP
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_previous() {
#if OVERLAP
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
