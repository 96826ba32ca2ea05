// nvidia_hopper.cuh: the instructions that need the target sm_90a or serve them: mbarrier, bulk
// copies, setmaxnreg and wgmma. A warpgroup is four consecutive warps, from a multiple of four.
#pragma once
#include "vendor.cuh"

DEVICE u32 shared_offset(const void *p) {
    return shared_address(p);
}

// Returns true in one lane of the warp.
DEVICE bool elected() {
    u32 r;
    asm volatile("{.reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p;}" : "=r"(r));
    return r;
}

// A warpgroup gives up all but so many registers a thread, or waits until it can have so many.
template <int COUNT> DEVICE void release_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEVICE void claim_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

DEVICE void prefetch_to_l2(const void *p) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(p));
}

// Orders ordinary accesses to shared memory before those of later bulk copies and wgmmas.
DEVICE void async_proxy_fence() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// ---- Barriers in shared memory ----

// A phase ends when all the arrivals have come, and all the bytes that they announced.
struct Barrier {
    u64 state;

    DEVICE void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_offset(this)),
                     "r"(arrivals)
                     : "memory");
    }
    DEVICE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_offset(this))
                     : "memory");
    }
    DEVICE void arrive_expecting(int bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_offset(this)),
            "r"(bytes)
            : "memory");
    }
    // The whole warp waits while the phase under way has this parity. The first has parity 0.
    DEVICE void wait(u32 parity) {
        asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
                     "@!p bra again;}" ::"r"(shared_offset(this)),
                     "r"(parity)
                     : "memory");
    }
};

// Starts a copy from global to shared memory, whose bytes count towards the barrier's phase. The
// addresses and the size are multiples of 16.
DEVICE void copy_bulk(void *dst, const void *src, int bytes, Barrier &done) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_offset(dst)),
                 "l"(src), "r"(bytes), "r"(shared_offset(&done))
                 : "memory");
}

// ---- Asynchronous matrix products ----
// Each warp of a warpgroup has 16 rows of a product, in the fragments of vendor.cuh. A batch of
// products lies between wgmma_begin and wgmma_commit. Its registers may not be touched until
// wgmma_wait has seen it end, or else ptxas makes every product wait for the one before.

DEVICE void wgmma_begin() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest PENDING batches.
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving work on these registers past the calls above.
DEVICE void pin(float &x) {
    asm volatile("" : "+f"(x)::"memory");
}

DEVICE void pin(u32 &x) {
    asm volatile("" : "+r"(x)::"memory");
}

template <class T, int N> DEVICE void pin(T (&x)[N]) {
    UNROLL for (int i = 0; i < N; i++) pin(x[i]);
}

// NAMES_n and SUMS_n list the accumulators of n columns, in the text and as operands.
#define NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define TEN(t)                                                                               \
    ", %" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t \
    "8, %" #t "9"
#define NAMES_48 NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_64 NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_80 NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NAMES_96 NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_112 NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define NAMES_128 NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_160 NAMES_128 ", %64, %65, %66, %67, %68, %69" TEN(7)
#define NAMES_192 NAMES_160 TEN(8) ", %90, %91, %92, %93, %94, %95"
#define NAMES_256                            \
    NAMES_192 ", %96, %97, %98, %99" TEN(10) \
        TEN(11) ", %120, %121, %122, %123, %124, %125, %126, %127"
#define GROUP_SUMS(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define SUMS_FROM(n) GROUP_SUMS(n), GROUP_SUMS(n + 1), GROUP_SUMS(n + 2), GROUP_SUMS(n + 3)
#define SUMS_32 SUMS_FROM(0)
#define SUMS_48 SUMS_32, GROUP_SUMS(4), GROUP_SUMS(5)
#define SUMS_64 SUMS_32, SUMS_FROM(4)
#define SUMS_80 SUMS_64, GROUP_SUMS(8), GROUP_SUMS(9)
#define SUMS_96 SUMS_64, SUMS_FROM(8)
#define SUMS_112 SUMS_96, GROUP_SUMS(12), GROUP_SUMS(13)
#define SUMS_128 SUMS_96, SUMS_FROM(12)
#define SUMS_160 SUMS_128, SUMS_FROM(16)
#define SUMS_192 SUMS_160, SUMS_FROM(20)
#define SUMS_256 SUMS_192, SUMS_FROM(24), SUMS_FROM(28)
#define WGMMA(n) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" NAMES_##n "}, "

// c += a b, where b describes 16 columns of a matrix in shared memory that has a row for each
// column of c. With BY_ROWS it describes 16 rows of one that has c's columns.
#define FROM_REGISTERS(n, a_names, b_name, by_rows_name)                                       \
    template <bool BY_ROWS> DEVICE void wgmma(float(&c)[n / 8][4], const u32(&a)[4], u64 b) {  \
        asm volatile(WGMMA(n) a_names ", " b_name ", 1, 1, 1, " by_rows_name ";"               \
                     : SUMS_##n                                                                \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"((int)BY_ROWS)); \
    }
FROM_REGISTERS(32, "{%16, %17, %18, %19}", "%20", "%21")
FROM_REGISTERS(48, "{%24, %25, %26, %27}", "%28", "%29")
FROM_REGISTERS(64, "{%32, %33, %34, %35}", "%36", "%37")
FROM_REGISTERS(80, "{%40, %41, %42, %43}", "%44", "%45")
FROM_REGISTERS(96, "{%48, %49, %50, %51}", "%52", "%53")
FROM_REGISTERS(112, "{%56, %57, %58, %59}", "%60", "%61")
FROM_REGISTERS(128, "{%64, %65, %66, %67}", "%68", "%69")
FROM_REGISTERS(160, "{%80, %81, %82, %83}", "%84", "%85")
FROM_REGISTERS(192, "{%96, %97, %98, %99}", "%100", "%101")
FROM_REGISTERS(256, "{%128, %129, %130, %131}", "%132", "%133")

// Here a describes 16 columns of 64 rows in shared memory. Unless the product `adds`, it replaces
// c.
#define FROM_SHARED(n, names, adds_name)                                              \
    DEVICE void wgmma_shared(float(&c)[n / 8][4], u64 a, u64 b, bool adds) {          \
        asm volatile("{.reg .pred p; setp.ne.u32 p, " adds_name ", 0;" WGMMA(n) names \
                     ", p, 1, 1, 0, 0;}"                                              \
                     : SUMS_##n                                                       \
                     : "l"(a), "l"(b), "r"((u32)adds));                               \
    }
FROM_SHARED(32, "%16, %17", "%18")
FROM_SHARED(64, "%32, %33", "%34")
FROM_SHARED(128, "%64, %65", "%66")
