/* arguments.c: sets kernel arguments by name, and lays them out as push constants or a struct. */
#include <assert.h>
#include <string.h>

#include "arguments.def"
#include "kernels.h"

typedef enum argument_kind { ADDRESS_KIND, INT_KIND, FLOAT_KIND } argument_kind;

typedef struct argument {
    const char *name; /* NULL at the end of the main list, and again at the end of the extras */
    argument_kind kind;
} argument;

#define ADDRESS(type, name) {#name, ADDRESS_KIND},
#define INT(name) {#name, INT_KIND},
#define FLOAT(name) {#name, FLOAT_KIND},
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a list, not an expression. */
#define BOTH_LISTS(id, name, extras) {id##_ARGUMENTS{0}, extras{0}},
static const argument kernel_arguments[][ZN_GPU_MAX_ARGUMENTS + 2] = {ZN_GPU_KERNELS(BOTH_LISTS)};

static void set(zn_gpu_launch *launch, const char *name, argument_kind kind, uint64_t bits) {
    const argument *a = kernel_arguments[launch->spec.id];
    uint64_t *value = launch->arguments;
    for (int list = 0; list < 2; list++, a++) {
        for (; a->name; a++, value++) {
            if (a->kind != kind || strcmp(a->name, name) != 0) continue;
            *value = bits;
            return;
        }
    }
    assert(!"the kernel has no argument of that name and kind");
}

void zn_gpu_address_argument(zn_gpu_launch *launch, const char *name, zn_gpu_address address) {
    set(launch, name, ADDRESS_KIND, address);
}

void zn_gpu_int_argument(zn_gpu_launch *launch, const char *name, uint32_t value) {
    set(launch, name, INT_KIND, value);
}

void zn_gpu_float_argument(zn_gpu_launch *launch, const char *name, float value) {
    set(launch, name, FLOAT_KIND, zn_gpu_float_bits(value));
}

uint32_t zn_gpu_pack_arguments(const zn_gpu_launch *launch, uint32_t lists,
                               uint64_t packed[ZN_GPU_MAX_ARGUMENTS]) {
    memset(packed, 0, ZN_GPU_MAX_ARGUMENTS * sizeof *packed);
    const argument *a = kernel_arguments[launch->spec.id];
    const uint64_t *value = launch->arguments;
    uint64_t end = 0;
    for (uint32_t list = ZN_GPU_MAIN_ARGUMENTS; list <= ZN_GPU_EXTRA_ARGUMENTS; list++, a++) {
        for (; a->name; a++, value++) {
            if (!(lists & list)) continue;
            size_t bytes = a->kind == ADDRESS_KIND ? sizeof(uint64_t) : sizeof(uint32_t);
            end = zn_round_up(end, bytes) + bytes;
            memcpy((uint8_t *)packed + end - bytes, value, bytes);
        }
    }
    return (uint32_t)zn_round_up(end, sizeof(uint64_t));
}
