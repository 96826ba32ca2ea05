/* arguments.c: kernel arguments as push constants. A kernel's extra arguments would not fit, so
 * they lie in device memory, and the last push constant is their address. The same extras recur in
 * every recording of a layer, so each distinct set is stored once, and stays until the device
 * closes. */
#include <stdlib.h>
#include <string.h>

#include "arguments.def"
#include "context.h"

/* Each kernel's main list must fit, with the address of its extras if it has any. */
#define ADDRESS(type, name) uint64_t name;
#define INT(name) int32_t name;
#define FLOAT(name) float name;
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists, not expressions. */
#define CHECK_SIZE(id, name, extras)                                                          \
    _Static_assert(sizeof(struct {id##_ARGUMENTS}) + (sizeof(struct { extras char end; }) > 1 \
                                                          ? sizeof(zn_gpu_address)            \
                                                          : 0) <=                             \
                       ZN_VK_PUSH_BYTES,                                                      \
                   #name " has too many push constants; move some to its extras");
/* NOLINTEND(bugprone-macro-parentheses) */
ZN_GPU_KERNELS(CHECK_SIZE)

enum { CHUNK_WORDS = 8192 };

/* A chunk is some device memory, with the host's copy of what it holds. */
typedef struct zn_vk_extras {
    struct zn_vk_extras *next;
    zn_gpu_address address;
    uint32_t n_words;
    uint64_t words[CHUNK_WORDS];
} chunk;

/* Returns 0 if no chunk has those words in a row. */
static zn_gpu_address find(const zn_gpu_context *c, const uint64_t *words, uint32_t n) {
    for (const chunk *k = c->extras; k; k = k->next)
        for (uint32_t at = 0; at + n <= k->n_words; at++)
            if (k->words[at] == words[0] && memcmp(k->words + at, words, n * sizeof *words) == 0)
                return k->address + at * sizeof *words;
    return 0;
}

static zn_status add_chunk(zn_gpu_context *c, zn_error *err) {
    chunk *k = calloc(1, sizeof *k);
    if (!k) return zn_module_out_of_memory(err);
    zn_status st = zn_vk_allocate(c, sizeof k->words, &k->address, err);
    if (st != ZN_OK) {
        free(k);
        return st;
    }
    k->next = c->extras;
    c->extras = k;
    return ZN_OK;
}

static zn_status store(zn_gpu_context *c, const uint64_t *words, uint32_t n, zn_gpu_address *out,
                       zn_error *err) {
    *out = find(c, words, n);
    if (*out) return ZN_OK;
    VkCommandBuffer buffer = VK_NULL_HANDLE;
    zn_status st = c->extras && c->extras->n_words + n <= CHUNK_WORDS ? ZN_OK : add_chunk(c, err);
    if (st == ZN_OK) st = zn_vk_next_command(c, &buffer, err);
    if (st != ZN_OK) return st;
    chunk *k = c->extras;
    *out = k->address + k->n_words * sizeof *words;
    zn_vk_region region = zn_vk_device_region(c, *out);
    c->api.CmdUpdateBuffer(buffer, region.buffer, region.offset, n * sizeof *words, words);
    memcpy(k->words + k->n_words, words, n * sizeof *words);
    k->n_words += n;
    return ZN_OK;
}

zn_status zn_vk_prepare_arguments(zn_gpu_context *c, const zn_gpu_launch *launch,
                                  zn_vk_push_constants *out, zn_error *err) {
    uint64_t extras[ZN_GPU_MAX_ARGUMENTS];
    uint32_t n_extras =
        zn_gpu_pack_arguments(launch, ZN_GPU_EXTRA_ARGUMENTS, extras) / sizeof *extras;
    out->bytes = zn_gpu_pack_arguments(launch, ZN_GPU_MAIN_ARGUMENTS, out->words);
    if (n_extras == 0) return ZN_OK;
    zn_gpu_address *address = &out->words[out->bytes / sizeof *out->words];
    out->bytes += sizeof *address;
    return store(c, extras, n_extras, address, err);
}

void zn_vk_arguments_close(zn_gpu_context *c) {
    while (c->extras) {
        chunk *first = c->extras;
        c->extras = first->next;
        zn_vk_release(c, first->address);
        free(first);
    }
}
