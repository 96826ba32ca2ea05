// ring.cuh: a warp's private ring buffer in shared memory, through which it streams weights with
// asynchronous copies (cp.async). It can be filled while the previous kernel still runs.
// Constants: RING_BYTES.
#pragma once
#include "formats.cuh"

template <class F> struct Ring {
    static constexpr int FOOTPRINT = Layout<F>::FOOTPRINT, DEPTH = RING_BYTES / FOOTPRINT;
    static constexpr int LAST = (DEPTH - 1) * FOOTPRINT;
    const u8 *slots;
    SharedAddress first, write_to;
    int read_at = 0;

    DEVICE void start(u8 *own_slots) {
        slots = own_slots;
        first = write_to = opaque_address(own_slots + 16 * lane_id());
    }

    // Takes the place of the oldest footprint, which every lane must have finished with.
    DEVICE void fetch(const u8 *footprint, bool exists) {
        warp_copy<FOOTPRINT, true>(write_to, footprint, exists);
        copy_commit();
        write_to = write_to == first + LAST ? first : write_to + FOOTPRINT;
    }

    // Returns the next footprint. HELD earlier ones have been taken and not yet replaced.
    template <int HELD> DEVICE const u8 *take() {
        static_assert(DEPTH > HELD, "the host's ring is too short");
        copy_wait<DEPTH - 1 - HELD>();
        warp_sync();
        const u8 *footprint = slots + read_at;
        read_at = read_at == LAST ? 0 : read_at + FOOTPRINT;
        return footprint;
    }
};
