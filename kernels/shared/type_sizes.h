/* type_sizes.h: the table of types.def for the backends' C code. Threads: any. */
#ifndef ZN_TYPE_SIZES_H
#define ZN_TYPE_SIZES_H

#include <stddef.h>
#include <stdint.h>

#include "types.def"

/* Each type has constants such as ZN_Q4_K_BLOCK_WEIGHTS and ZN_Q4_K_BLOCK_BYTES. */
#define ZN_TYPE_CONSTANTS(id, NAME, name, weights, bytes, super_bytes) \
    ZN_##NAME##_BLOCK_WEIGHTS = (weights), ZN_##NAME##_BLOCK_BYTES = (bytes),
enum { ZN_GGUF_TYPES(ZN_TYPE_CONSTANTS) };
#undef ZN_TYPE_CONSTANTS

typedef struct zn_type_size {
    const char *name;
    uint32_t block_weights, block_bytes, super_block_bytes;
} zn_type_size;

/* Returns NULL for a number that GGUF has not assigned. */
static inline const zn_type_size *zn_type_size_of(uint32_t type) {
#define ZN_TYPE_ROW(id, NAME, name, weights, bytes, super_bytes) \
    [id] = {#name, weights, bytes, super_bytes},
    static const zn_type_size sizes[] = {ZN_GGUF_TYPES(ZN_TYPE_ROW)};
#undef ZN_TYPE_ROW
    return type < sizeof sizes / sizeof *sizes ? &sizes[type] : NULL;
}

#endif
