/* page_pool.h: hands out KV page numbers. The bytes live in a backend.
 *
 * A page may be released while a queued step still writes it: a device's queue is in order, so the
 * next owner's writes come later, and no sequence reads a position that it has not written.
 * Threads: the scheduler's only; there are no locks inside. */
#ifndef ZN_STATE_PAGE_POOL_H
#define ZN_STATE_PAGE_POOL_H

#include <stdbool.h>

#include "zinc_status.h"

typedef struct zn_page_pool zn_page_pool;

/* The caller owns *out, which is NULL on failure. */
zn_status zn_page_pool_create(uint32_t n_pages, zn_page_pool **out, zn_error *err);
/* Accepts NULL. */
void zn_page_pool_destroy(zn_page_pool *pool);
/* Fills pages[0..n), or takes nothing and returns false. */
bool zn_page_pool_take(zn_page_pool *pool, uint32_t n, uint32_t *pages);
void zn_page_pool_release(zn_page_pool *pool, uint32_t n, const uint32_t *pages);

/* How many pages hold this many positions. */
static inline uint32_t zn_pages_for(uint32_t positions, uint32_t page_length) {
    return (positions + page_length - 1) / page_length;
}

#endif
