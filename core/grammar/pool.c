/* Interns runs of bytes in a hash table with linear probing. */
#include "grammar/pool.h"

#include <stdlib.h>

#include "base/hash.h"

enum { MAX_BYTES = 1 << 30 };

static bool grow(zn_pool *pool) {
    size_t capacity = pool->capacity ? 2 * pool->capacity : 64, last = 2 * capacity - 1;
    zn_record *records = realloc(pool->records, capacity * sizeof *records);
    if (records) pool->records = records;
    uint32_t *buckets = records ? calloc(2 * capacity, sizeof *buckets) : NULL;
    if (!buckets) return false;
    if (pool->count == 0) records[pool->count++] = (zn_record){0};
    for (uint32_t id = 1; id < pool->count; id++) {
        size_t at = records[id].hash & last;
        while (buckets[at]) at = (at + 1) & last;
        buckets[at] = id;
    }
    free(pool->buckets);
    pool->buckets = buckets;
    pool->capacity = capacity;
    return true;
}

uint32_t zn_pool_add(zn_pool *pool, const void *data, size_t size) {
    if (size == 0 || pool->failed) return 0;
    pool->failed = size + pool->bytes.size > MAX_BYTES;
    if (!pool->failed && pool->count == pool->capacity) pool->failed = !grow(pool);
    if (pool->failed) return 0;
    uint32_t hash = zn_hash((zn_str){data, size}), last = 2 * pool->capacity - 1, at = hash & last;
    for (; pool->buckets[at]; at = (at + 1) & last) {
        const zn_record *record = &pool->records[pool->buckets[at]];
        if (record->hash == hash && record->size == size &&
            memcmp(pool->bytes.data + record->offset, data, size) == 0)
            return pool->buckets[at];
    }
    uint32_t offset = pool->bytes.size;
    void *copy = zn_buffer_extend(&pool->bytes, (size + 7) & ~(size_t)7);
    pool->failed = !copy;
    if (!copy) return 0;
    memcpy(copy, data, size);
    pool->records[pool->count] = (zn_record){offset, size, hash, 0};
    return pool->buckets[at] = pool->count++;
}

void zn_pool_free(zn_pool *pool) {
    zn_buffer_free(&pool->bytes);
    free(pool->records);
    free(pool->buckets);
    *pool = (zn_pool){0};
}
