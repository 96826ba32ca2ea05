/* isa.c: runtime dispatch: detects AVX2, AVX-512, VNNI or NEON, and chooses that set's kernels. */
#include "isa.h"

#include <string.h>

#include "arithmetic.h"
#include "zinc_platform.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* The builtin also checks that the operating system saves the registers. */
static bool has_avx2(void) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512vnni(void) {
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}
#endif

static bool always(void) {
    return true;
}

/* The fastest set comes first. */
static const zn_cpu_isa isas[] = {
#if defined(__x86_64__)
    {"avx512vnni", &zn_kernels_avx512vnni, has_avx512vnni, ""},
    {"avx512", &zn_kernels_avx512, has_avx512, ""},
    {"avx2", &zn_kernels_avx2, has_avx2, ""},
#elif defined(__aarch64__)
    {"neon", &zn_kernels_neon_dotprod, zn_has_arm_dot_product,
     "NEON is tested only under emulation"},
    {"neon", &zn_kernels_neon, always, "NEON is tested only under emulation"},
#endif
    {"scalar", &zn_kernels_scalar, always, ""},
};

zn_status zn_cpu_isa_find(const char *name, const zn_cpu_isa **out, zn_error *err) {
    for (size_t i = 0; i < ZN_COUNT(isas); i++) {
        if (!isas[i].available() || (strcmp(name, "auto") != 0 && strcmp(name, isas[i].name) != 0))
            continue;
        *out = &isas[i];
        return ZN_OK;
    }
    static const char *const known[] = {"avx2", "avx512", "avx512vnni", "neon"};
    for (size_t i = 0; i < ZN_COUNT(known); i++)
        if (!strcmp(name, known[i]))
            return zn_fail(err, ZN_UNSUPPORTED, "this processor has no %s; set cpu.isa to auto",
                           name);
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "cpu.isa is '%s'; give auto, scalar, avx2, avx512, avx512vnni or neon", name);
}
