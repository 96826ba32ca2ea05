// amdgcn.h: the built-ins of AMD's compiler that amd.cuh and amd_tiles.cuh use, for a host
// compiler. Lanes and register layouts follow the RDNA 3 and RDNA 4 instruction set manuals.
#pragma once
#include "language.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define dynamic_shared (*emulated_shared)

typedef _Float16 Half2 __attribute__((vector_size(4)));
typedef _Float16 Half8 __attribute__((vector_size(16)));
typedef _Float16 Half16 __attribute__((vector_size(32)));
typedef float Float8 __attribute__((vector_size(32)));

#define __builtin_amdgcn_exp2f __builtin_exp2f
#define __builtin_amdgcn_logf __builtin_log2f
#define __builtin_amdgcn_s_sendmsg_rtnl(message) (emulated_nanoseconds() / 10)
#define __builtin_amdgcn_sched_barrier(mask)
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_wave_barrier machine->sync_warp

inline Half2 __builtin_elementwise_fma(Half2 a, Half2 b, Half2 c) {
    return Half2{(_Float16)((float)a[0] * (float)b[0] + (float)c[0]),
                 (_Float16)((float)a[1] * (float)b[1] + (float)c[1])};
}

inline float __builtin_amdgcn_fdot2(Half2 a, Half2 b, float c, bool) {
    return (float)a[0] * (float)b[0] + (float)a[1] * (float)b[1] + c;
}

// V_PERM_B32. Selector 12 gives zero. The others from 8 on give signs and ones.
inline u32 __builtin_amdgcn_perm(u32 high, u32 low, u32 selectors) {
    u32 r = 0;
    for (int i = 0; i < 32; i += 8) {
        u8 selector = selectors >> i;
        if (selector >= 8 && selector != 12) __builtin_trap();
        if (selector < 8) r |= (u32)(u8)(((u64)high << 32 | low) >> 8 * selector) << i;
    }
    return r;
}

inline int __builtin_amdgcn_ds_bpermute(int byte_address, int x) {
    return from_all_lanes(x)[byte_address / 4 % 32];
}

// Of the controls, only DPP_ROW_XMASK, on every row and bank.
inline int __builtin_amdgcn_update_dpp(int, int x, int control, int rows, int banks, bool) {
    if (control / 16 != 0x16 || rows != 15 || banks != 15) __builtin_trap();
    return from_all_lanes(x)[emulated_lane() ^ control % 16];
}

// V_PERMLANEX16_B32: a nibble for each lane of a row of 16 chooses a lane of the other row.
inline int __builtin_amdgcn_permlanex16(int, int x, u32 low, u32 high, bool, bool) {
    int lane = emulated_lane();
    return from_all_lanes(x)[(~lane & 16) | (((u64)high << 32 | low) >> lane % 16 * 4 & 15)];
}

#define __builtin_amdgcn_ballot_w32 emulated_ballot

// A lane has row (lane % 16) of A and that column of B. On RDNA 3 it has all of both, and the two
// halves of the wave must agree. Register r of the sums is row 2r + lane / 16.
__attribute__((noinline)) inline Float8
__builtin_amdgcn_wmma_f32_16x16x16_f16_w32(Half16 a, Half16 b, Float8 c) {
    static Half16 given[16][2];
    int i = emulated_lane() % 16, half = emulated_lane() / 16;
    if (half == 0) {
        given[i][0] = a, given[i][1] = b;
        for (int k = 0; k < 16; k++) matrix_unit.a[i][k] = a[k], matrix_unit.b[k][i] = b[k];
    } else if (__builtin_memcmp(&given[i][0], &a, sizeof a) ||
               __builtin_memcmp(&given[i][1], &b, sizeof b)) {
        __builtin_trap();
    }
    matrix_unit.multiply();
    for (int r = 0; r < 8; r++) c[r] += matrix_unit.product[2 * r + half][i];
    return c;
}

// On RDNA 4 each half of the wave has every other run of 4, and register r is row r + 8 (lane /
// 16).
__attribute__((noinline)) inline Float8
__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(Half8 a, Half8 b, Float8 c) {
    int i = emulated_lane() % 16, half = emulated_lane() / 16;
    for (int e = 0; e < 8; e++) {
        int k = e / 4 * 8 + 4 * half + e % 4;
        matrix_unit.a[i][k] = a[e], matrix_unit.b[k][i] = b[e];
    }
    matrix_unit.multiply();
    for (int r = 0; r < 8; r++) c[r] += matrix_unit.product[r + 8 * half][i];
    return c;
}
