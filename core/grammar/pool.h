/* pool.h: interning (hash consing). It numbers runs of bytes, so that equal runs get one number.
 * Threads: a pool belongs to one thread at a time. */
#ifndef ZN_GRAMMAR_POOL_H
#define ZN_GRAMMAR_POOL_H

#include <stdint.h>

#include "zinc_buffer.h"

typedef struct zn_record {
    uint32_t offset, size, hash;
    uint32_t note; /* for the pool's owner; it starts as 0 */
} zn_record;

/* {0} is empty. Numbers rise from 1, and 0 is the empty run. */
typedef struct zn_pool {
    zn_buffer bytes;
    zn_record *records;
    uint32_t *buckets;
    uint32_t count, capacity; /* of records; there are twice as many buckets */
    bool failed;
} zn_pool;

/* `data` must not lie in the pool. Out of memory, it sets `failed` and gives 0. */
uint32_t zn_pool_add(zn_pool *pool, const void *data, size_t size);
/* Leaves it empty and usable. */
void zn_pool_free(zn_pool *pool);

/* The data is aligned for pointers, and valid until the next zn_pool_add. */
static inline const void *zn_pool_data(const zn_pool *pool, uint32_t id) {
    return id ? pool->bytes.data + pool->records[id].offset : "";
}

static inline size_t zn_pool_size(const zn_pool *pool, uint32_t id) {
    return id ? pool->records[id].size : 0;
}

static inline size_t zn_pool_memory(const zn_pool *pool) {
    return pool->bytes.size + pool->count * (sizeof(zn_record) + 2 * sizeof(uint32_t));
}

/* These treat a zn_buffer as an array. */
#define ZN_ITEMS(type, buffer) ((type *)(void *)(buffer).data)
#define ZN_LENGTH(type, buffer) ((uint32_t)((buffer).size / sizeof(type)))

#endif
