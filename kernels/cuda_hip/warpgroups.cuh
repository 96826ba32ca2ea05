// warpgroups.cuh: what Hopper's warp-specialised kernels share. A block's last warpgroup, the
// loaders, fills a pipeline of stages in shared memory, and the others multiply from it with wgmma.
// Constants: LOADERS, which is a warpgroup's threads; STAGES.
#pragma once
#include "nvidia_hopper.cuh"
#include "swizzle.cuh"

constexpr int WARPGROUP = 128, MMA_WARPS = MMA_THREADS / 32;
static_assert(::LOADERS == WARPGROUP, "the host's block is wrong");

// Returns the block's shared memory as a T, which may start with atoms.
template <class T> DEVICE T &aligned_shared() {
    static_assert(sizeof(T) + ATOM_BYTES <= SHARED_BYTES, "the host's size is wrong");
    return *(T *)(shared_memory() + -shared_offset(shared_memory()) % ATOM_BYTES);
}

// Runs each thread's role, once thread 0 has set up the barriers. The loaders give all but KEPT
// of their registers to the others.
template <int KEPT, class Setup, class Load, class Multiply>
DEVICE void specialise_warps(Setup set_up, Load load, Multiply multiply) {
    constexpr int MULTIPLIERS = MMA_THREADS / WARPGROUP;
    if (thread_id() == 0) set_up(), async_proxy_fence();
    __syncthreads();
    if (uniform(thread_id() / WARPGROUP) == MULTIPLIERS) {
        release_registers<KEPT>();
        load();
    } else {
        claim_registers<(512 - KEPT) / MULTIPLIERS / 8 * 8>();
        multiply();
    }
}

// A cursor is a thread's place in a pipeline.
struct Cursor {
    u32 stage = 0, parity = 0;

    DEVICE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

// These are the barriers of a ring of stages. Whole warps call the functions that take a cursor.
struct Pipeline {
    Barrier full[STAGES], empty[STAGES];

    DEVICE void init(int arrivals_to_fill) {
        for (int i = 0; i < STAGES; i++) full[i].init(arrivals_to_fill), empty[i].init(MMA_WARPS);
    }
    // Returns the barrier at which the loaders arrive.
    DEVICE Barrier &await_empty(Cursor at) {
        empty[at.stage].wait(at.parity ^ 1);
        return full[at.stage];
    }
    DEVICE void await_full(Cursor at) {
        full[at.stage].wait(at.parity);
    }
    DEVICE void release(Cursor at) {
        if (lane_id() == 0) empty[at.stage].arrive();
    }
};

// This gives wgmma's matrix descriptors for a swizzled matrix of WIDTH columns. One has an address,
// the distance between atoms along a row and between groups of 8 rows, all in units of 16 bytes,
// and the kind of swizzle.
template <int WIDTH> struct Descriptors {
    u32 first;

    DEVICE explicit Descriptors(const void *matrix)
        : first(shared_offset(matrix) / 16 + (ATOM_BYTES / 16 << 16)) {}

    DEVICE u64 from(int row, int column) const {
        return 1ull << 62 | (u64)WIDTH << 32 | first + swizzled_at<WIDTH>(row, column) / 16;
    }
};
