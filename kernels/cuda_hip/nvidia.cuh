// nvidia.cuh: every NVIDIA instruction that the kernels use, such as mma, ldmatrix, cp.async and
// programmatic dependent launch. vendor.cuh has the conventions.
#pragma once

#define DEVICE __device__ __forceinline__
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

// Each nibble, from 0 to 7, chooses a byte of a and b.
DEVICE u32 pick_bytes(u32 a, u32 b, u32 nibbles) {
    return __byte_perm(a, b, nibbles);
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

// ---- Warps ----

DEVICE u32 thread_id() {
    return threadIdx.x;
}

// The mask is one bit.
template <class T> DEVICE T shuffle_xor(T x, int mask) {
    return __shfl_xor_sync(~0u, x, mask);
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

DEVICE u32 transpose_fragment(u32 x) {
    u32 r;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(r) : "r"(x));
    return r;
}

DEVICE u32 shared_address(const void *p) {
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

// Starts such a copy of bytes that are read once, and should not push others out of the L2 cache.
DEVICE void copy_async_once(void *dst, const void *src) {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile(
        "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared_address(dst)),
        "l"(src), "l"(policy));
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
