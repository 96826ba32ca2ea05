// language.h: what CUDA and HIP both give a kernel, for a host compiler.
#pragma once
#include "emulator.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define __shared__ static

static emulated_machine *machine;
u8 (*emulated_shared)[];
static void (*on_start)(); // of each thread
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define gridDim (machine->grid)

#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define fabsf __builtin_fabsf
#define fmaf __builtin_fmaf
#define rintf __builtin_rintf
#define logf __builtin_logf
#define log1pf __builtin_log1pf
#define sqrtf __builtin_sqrtf
#define tanhf __builtin_tanhf
#define __sinf __builtin_sinf
#define __cosf __builtin_cosf
#define __ffs __builtin_ffs
#define __clz __builtin_clz
#define __uint_as_float(x) __builtin_bit_cast(float, (u32)(x))
#define __float_as_uint(x) __builtin_bit_cast(u32, (float)(x))
inline int min(int a, int b) {
    return a < b ? a : b;
}
inline unsigned min(unsigned a, unsigned b) {
    return a < b ? a : b;
}
inline int max(int a, int b) {
    return a > b ? a : b;
}
inline float rsqrtf(float x) {
    return 1 / __builtin_sqrtf(x);
}
inline float __fdividef(float a, float b) {
    return a / b;
}
inline float __fmul_rn(float a, float b) {
    return a * b;
}
inline u32 atomicAdd(u32 *p, u32 x) {
    return (*p += x) - x;
}
inline void __threadfence() {}
inline void __threadfence_system() {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}
// Whoever reads the clock is waiting for another thread, which may need this core.
extern "C" int clock_gettime(int clock, long (*time)[2]), sched_yield();
inline u64 emulated_nanoseconds() {
    long time[2];
    sched_yield();
    clock_gettime(1, &time); // CLOCK_MONOTONIC
    return time[0] * 1000000000ull + time[1];
}
inline void __syncthreads() {
    machine->sync_block();
}

// ---- Warps ----

inline int emulated_lane() {
    return threadIdx.x % 32;
}

// Every lane's x. Calls alternate between two tables, so one barrier is enough.
template <class T> const T *from_all_lanes(const T &x) {
    static T table[2][32];
    static u8 side[1024];
    T *all = table[side[threadIdx.x] ^= 1];
    all[emulated_lane()] = x;
    machine->sync_warp();
    return all;
}

inline u32 emulated_ballot(bool x) {
    const bool *all = from_all_lanes(x);
    u32 r = 0;
    for (int i = 0; i < 32; i++) r |= (u32)all[i] << i;
    return r;
}

// A product of 16 x 16 matrices, whose lanes each fill in their parts of a and b and then call
// this. Lanes go on in order, so the first does the work. The result stays until the next call
// returns.
struct MatrixUnit {
    typedef float Row __attribute__((vector_size(64)));
    float a[16][16];
    Row b[16], product[16];

    __attribute__((noinline)) void multiply() {
        machine->sync_warp();
        if (emulated_lane() != 0) return;
        for (int i = 0; i < 16; i++) {
            Row sum = {};
            for (int k = 0; k < 16; k++) sum += a[i][k] * b[k];
            product[i] = sum;
        }
    }
};
static MatrixUnit matrix_unit;

// ---- The library's exports ----

template <class... A> constexpr int count_arguments(void (*)(A...)) {
    return sizeof...(A);
}

template <class... A> void call_kernel(void (*kernel)(A...), void **arguments) {
    struct InOrder { // braces evaluate from left to right, and a call does not
        InOrder(void (*f)(A...), A... a) {
            f(a...);
        }
    };
    if (on_start) on_start();
    InOrder{kernel, *(A *)*arguments++...};
}

#define EMULATE(kernel)                                                                        \
    extern "C" __attribute__((visibility("default"))) const int emulated_argument_count =      \
        count_arguments(kernel);                                                               \
    extern "C" __attribute__((visibility("default"))) void emulated_entry(emulated_machine *m, \
                                                                          void **arguments) {  \
        machine = m, emulated_shared = (u8(*)[])m->shared;                                     \
        call_kernel(kernel, arguments);                                                        \
    }
