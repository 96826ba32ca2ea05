#include "state/page_pool.h"

#include <assert.h>
#include <stdlib.h>

#include "base/error.h"

/* A stack, so that pages are reused before fresh ones, whose memory may not be resident yet. */
struct zn_page_pool {
    uint32_t n_pages, n_free;
    uint32_t free[];
};

zn_status zn_page_pool_create(uint32_t n_pages, zn_page_pool **out, zn_error *err) {
    zn_page_pool *pool = *out = malloc(sizeof *pool + n_pages * sizeof *pool->free);
    if (!pool) return zn_out_of_memory(err);
    pool->n_pages = pool->n_free = n_pages;
    for (uint32_t i = 0; i < n_pages; i++) pool->free[i] = n_pages - 1 - i;
    return ZN_OK;
}

void zn_page_pool_destroy(zn_page_pool *pool) {
    free(pool);
}

bool zn_page_pool_take(zn_page_pool *pool, uint32_t n, uint32_t *pages) {
    if (n > pool->n_free) return false;
    for (uint32_t i = 0; i < n; i++) pages[i] = pool->free[--pool->n_free];
    return true;
}

void zn_page_pool_release(zn_page_pool *pool, uint32_t n, const uint32_t *pages) {
    assert(n <= pool->n_pages - pool->n_free);
    while (n > 0) pool->free[pool->n_free++] = pages[--n];
}
