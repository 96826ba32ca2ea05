/* arithmetic.h: counts and sizes, for the backends and the CPU's kernels. Threads: any. */
#ifndef ZN_ARITHMETIC_H
#define ZN_ARITHMETIC_H

#include <assert.h>
#include <stdint.h>

#define ZN_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t zn_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t zn_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t zn_ceil_div(uint64_t n, uint64_t unit) {
    assert(unit > 0);
    return (n + unit - 1) / unit;
}

static inline uint64_t zn_round_up(uint64_t n, uint64_t unit) {
    return zn_ceil_div(n, unit) * unit;
}

#endif
