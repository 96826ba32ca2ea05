/* page_pool.h: the block allocator of paged attention, with reference counts. The bytes live in a
 * backend, or in RAM once a page has spilled (is swapped out). A recurrent state is a page too.
 *
 * A page may be released while a queued step still writes it: a device's queue is in order, so the
 * next owner's writes come later, and no sequence reads a position that it has not written.
 * Threads: the scheduler's only; there are no locks inside. */
#ifndef ZN_STATE_PAGE_POOL_H
#define ZN_STATE_PAGE_POOL_H

#include "graph/graph.h"

/* This holds the bytes. Each call takes its turn in the device's queue. */
typedef struct zn_state_device {
    void *user;
    uint64_t page_bytes[ZN_GROUP_COUNT];
    zn_status (*copy)(void *user, uint32_t group, uint32_t from, uint32_t to, zn_error *err);
    /* NULL if pages cannot leave the device. It may write to dst until `settle`, even if it fails.
     */
    zn_status (*save)(void *user, uint32_t group, uint32_t page, void *dst);
    zn_status (*load)(void *user, uint32_t group, uint32_t page, const void *src);
    void (*settle)(void *user);
    /* Sets each group's number of pages, once queued work is over. Their bytes are lost. */
    zn_status (*resize)(void *user, const uint32_t counts[ZN_GROUP_COUNT], zn_error *err);
} zn_state_device;

/* Only the pool writes these. */
typedef struct zn_page {
    uint32_t group;
    uint32_t number;  /* on the device; ZN_NONE while in RAM */
    uint32_t users;   /* running sequences. While there is one it cannot spill */
    uint32_t keepers; /* cache entries */
    void *saved;
    uint64_t save_number;
    struct zn_page *previous, *next;
} zn_page;

typedef struct zn_pool_usage {
    uint32_t n_free[ZN_GROUP_COUNT];
    uint32_t n_idle[ZN_GROUP_COUNT]; /* on the device, and only kept */
    uint32_t n_used[ZN_GROUP_COUNT]; /* with users, wherever they are */
    uint64_t ram_bytes, spilled_bytes, restored_bytes;
} zn_pool_usage;

typedef struct zn_page_pool zn_page_pool;

/* The caller owns *out, which is NULL on failure. */
zn_status zn_page_pool_create(const uint32_t counts[ZN_GROUP_COUNT], uint64_t max_ram_bytes,
                              const zn_state_device *device, zn_page_pool **out, zn_error *err);
/* Every page must be free. Accepts NULL. */
void zn_page_pool_destroy(zn_page_pool *pool);
/* It stays current for the pool's life. */
const zn_pool_usage *zn_page_pool_usage(const zn_page_pool *pool);

/* Returns a page with one user. One must be free. */
zn_page *zn_page_take(zn_page_pool *pool, uint32_t group);
/* A page with neither users nor keepers is free. These accept NULL. */
void zn_page_use(zn_page_pool *pool, zn_page *page);
void zn_page_unuse(zn_page_pool *pool, zn_page *page);
void zn_page_keep(zn_page *page);
void zn_page_unkeep(zn_page_pool *pool, zn_page *page);

/* Copy-on-write: gives a user of *page a copy of its own in its place. One must be free. */
zn_status zn_page_unshare(zn_page_pool *pool, zn_page **page, zn_error *err);

/* Sets the limit for later spills. */
void zn_page_pool_limit_ram(zn_page_pool *pool, uint64_t max_ram_bytes);
/* Says whether RAM, if it were empty, could take a page of the group. */
bool zn_page_pool_can_spill(const zn_page_pool *pool, uint32_t group);
/* Says whether it has room for all the idle pages. */
bool zn_page_pool_can_spill_all(const zn_page_pool *pool);
/* Frees the page that has been idle longest by moving it to RAM. False if it cannot. */
bool zn_page_pool_spill(zn_page_pool *pool, uint32_t group);
/* Brings back a spilled page that has a user. One must be free. False if the device refuses. */
bool zn_page_restore(zn_page_pool *pool, zn_page *page);

/* Makes a page in RAM, with one keeper, of such memory. It takes that over unless it returns NULL.
 */
zn_page *zn_page_import(zn_page_pool *pool, uint32_t group, void *bytes);
/* Copies a page's bytes, as the device's `save` does. */
bool zn_page_export(zn_page_pool *pool, const zn_page *page, void *dst);

/* No page may be in use or idle for these three. The first changes the number of pages, and after
 * its failure the pool has none. */
zn_status zn_page_pool_resize(zn_page_pool *pool, const uint32_t counts[ZN_GROUP_COUNT],
                              zn_error *err);
/* From now on the pool only holds the pages that are in RAM, and the device may go. */
void zn_page_pool_detach(zn_page_pool *pool);
/* Takes over all the pages in RAM of a detached pool. */
void zn_page_pool_adopt(zn_page_pool *pool, zn_page_pool *detached);

static inline bool zn_page_is_shared(const zn_page *page) {
    return page && page->users + page->keepers > 1;
}

/* Returns how many pages hold this many positions. */
static inline uint32_t zn_pages_for(uint32_t positions, uint32_t page_length) {
    return (positions + page_length - 1) / page_length;
}

#endif
