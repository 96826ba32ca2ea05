#include "state/prefix_cache.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "zinc_error.h"

/* Every search reads every entry. */
#define BASE_ENTRIES 256
/* How much likelier a conversation that has gone on is to go on again than a new request is. */
#define CONTINUED_WEIGHT 4

typedef struct {
    zn_sequence_state past;
    int32_t *tokens;
    uint64_t worth, author;
} entry;

struct zn_prefix_cache {
    const zn_store_shape *shape;
    zn_page_pool *pool;
    uint64_t floor; /* the greatest worth evicted so far */
    uint32_t count, capacity;
    entry entries[];
};

zn_status zn_prefix_cache_create(const zn_store_shape *shape, zn_page_pool *pool,
                                 zn_prefix_cache **out, zn_error *err) {
    uint32_t capacity = BASE_ENTRIES + shape->n_sequences + shape->n_checkpoints;
    zn_prefix_cache *cache = *out = calloc(1, sizeof *cache + capacity * sizeof(entry));
    if (!cache) return zn_out_of_memory(err);
    cache->shape = shape;
    cache->pool = pool;
    cache->capacity = capacity;
    return ZN_OK;
}

void zn_prefix_cache_destroy(zn_prefix_cache *cache) {
    if (cache) zn_prefix_cache_clear(cache);
    free(cache);
}

uint32_t zn_prefix_cache_count(const zn_prefix_cache *cache) {
    return cache->count;
}

static void free_arrays(entry *e) {
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) free(e->past.pages[g]);
    free(e->tokens);
}

/* The last entry takes its place, so loops that drop run backwards. */
static void drop(zn_prefix_cache *cache, entry *e) {
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++)
        for (uint32_t p = zn_end_page(cache->shape, g, e->past.length); p-- > 0;)
            zn_page_unkeep(cache->pool, e->past.pages[g][p]);
    entry gone = *e;
    *e = cache->entries[--cache->count];
    free_arrays(&gone);
}

static void renew(const zn_prefix_cache *cache, entry *e, bool continued) {
    uint64_t worth = cache->floor + (uint64_t)e->past.length * (continued ? CONTINUED_WEIGHT : 1);
    if (e->worth < worth) e->worth = worth;
}

/* ---- Finding ---- */

static uint32_t shared_tokens(const entry *e, const int32_t *tokens, uint32_t most) {
    enum { RUN = 64 };
    uint32_t n = 0, end = most < e->past.length ? most : e->past.length;
    while (n + RUN <= end && memcmp(e->tokens + n, tokens + n, RUN * sizeof *tokens) == 0) n += RUN;
    while (n < end && e->tokens[n] == tokens[n]) n++;
    return n;
}

static bool serves(const zn_store_shape *shape, const zn_sequence_state *past, uint32_t length) {
    if (length == past->length || zn_cuts_anywhere(shape)) return true;
    return !shape->recurrent && zn_first_page(shape, ZN_GROUP_WINDOW, length) ==
                                    zn_first_page(shape, ZN_GROUP_WINDOW, past->length);
}

zn_prefix_hit zn_prefix_cache_find(zn_prefix_cache *cache, const int32_t *tokens, uint32_t most) {
    zn_prefix_hit hit = {0};
    entry *best = NULL;
    for (entry *e = cache->entries; e < cache->entries + cache->count; e++) {
        uint32_t n = shared_tokens(e, tokens, most);
        if (n > hit.matched) hit.matched = n;
        if (n <= hit.length || !serves(cache->shape, &e->past, n)) continue;
        hit.length = n;
        best = e;
    }
    if (!best) return hit;
    /* Sharing a few tokens with a long entry must not keep all of it alive. */
    if (best->worth < cache->floor + hit.length) best->worth = cache->floor + hit.length;
    hit.past = &best->past;
    return hit;
}

/* ---- Evicting ---- */

typedef enum { FREES_NOTHING, FREES_WITH_OTHERS, FREES_ALONE } relief;

static relief relief_from(const zn_prefix_cache *cache, const entry *e, uint32_t group) {
    bool ram_helps = zn_page_pool_can_spill(cache->pool, group);
    relief best = FREES_NOTHING;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        uint32_t first = zn_first_page(cache->shape, g, e->past.length);
        for (uint32_t p = zn_end_page(cache->shape, g, e->past.length); p-- > first;) {
            const zn_page *page = e->past.pages[g][p];
            if (page->users > 0 || !(page->saved ? ram_helps : g == group)) continue;
            if (page->keepers == 1) return FREES_ALONE;
            best = FREES_WITH_OTHERS;
        }
    }
    return best;
}

/* Gives up its last page, if what is left is of use and is not also another entry's. */
static bool shorten(zn_prefix_cache *cache, entry *e) {
    uint32_t n = zn_end_page(cache->shape, ZN_GROUP_FULL, e->past.length);
    zn_page **pages = e->past.pages[ZN_GROUP_FULL];
    if (!zn_cuts_anywhere(cache->shape) || n < 2 || pages[n - 2]->keepers > 1) return false;
    zn_page_unkeep(cache->pool, pages[n - 1]);
    e->past.length = (n - 1) * cache->shape->page_length;
    return true;
}

static void raise_floor(zn_prefix_cache *cache, const entry *evicted) {
    if (cache->floor < evicted->worth) cache->floor = evicted->worth;
}

void zn_prefix_cache_evict(zn_prefix_cache *cache, uint32_t group) {
    entry *victim = NULL;
    relief best = FREES_NOTHING;
    for (entry *e = cache->entries; e < cache->entries + cache->count; e++) {
        bool cheaper = victim && e->worth < victim->worth;
        if (best == FREES_ALONE && !cheaper) continue;
        relief r = relief_from(cache, e, group);
        if (r < best || (r == best && !cheaper)) continue;
        best = r;
        victim = e;
    }
    assert(victim);
    raise_floor(cache, victim);
    if (!shorten(cache, victim)) drop(cache, victim);
}

static void drop_least_worthy(zn_prefix_cache *cache) {
    entry *victim = cache->entries;
    for (entry *e = victim; e < cache->entries + cache->count; e++)
        if (e->worth < victim->worth) victim = e;
    raise_floor(cache, victim);
    drop(cache, victim);
}

void zn_prefix_cache_drop_keepers(zn_prefix_cache *cache, const zn_page *page, uint32_t index) {
    uint32_t group = page->group;
    for (uint32_t i = cache->count; i-- > 0;) {
        const zn_sequence_state *past = &cache->entries[i].past;
        if (index < zn_end_page(cache->shape, group, past->length) &&
            past->pages[group][index] == page)
            drop(cache, &cache->entries[i]);
    }
}

void zn_prefix_cache_drop_author(zn_prefix_cache *cache, uint64_t author) {
    for (uint32_t i = cache->count; i-- > 0;)
        if (cache->entries[i].author == author) drop(cache, &cache->entries[i]);
}

void zn_prefix_cache_clear(zn_prefix_cache *cache) {
    while (cache->count > 0) drop(cache, &cache->entries[cache->count - 1]);
}

/* ---- Adding ---- */

static bool allocate_arrays(const zn_store_shape *shape, entry *e) {
    e->tokens = malloc(e->past.length * sizeof *e->tokens);
    bool all = e->tokens != NULL;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        e->past.pages[g] = calloc(zn_end_page(shape, g, e->past.length) + 1, sizeof(zn_page *));
        all = all && e->past.pages[g];
    }
    if (!all) free_arrays(e);
    return all;
}

void zn_prefix_cache_add(zn_prefix_cache *cache, const zn_sequence_state *past,
                         const int32_t *tokens, uint32_t length, uint64_t author) {
    const zn_store_shape *shape = cache->shape;
    assert(length <= past->length && serves(shape, past, length));
    if (!shape->caches || length == 0) return;
    if (zn_prefix_cache_find(cache, tokens, length).length == length) return;

    entry e = {.past.length = length, .author = author};
    if (!allocate_arrays(shape, &e)) return;
    if (cache->count == cache->capacity) drop_least_worthy(cache);
    memcpy(e.tokens, tokens, length * sizeof *tokens);
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        for (uint32_t p = zn_first_page(shape, g, length); p < zn_end_page(shape, g, length); p++) {
            e.past.pages[g][p] = past->pages[g][p];
            zn_page_keep(past->pages[g][p]);
        }
    }
    renew(cache, &e, false);
    cache->entries[cache->count++] = e;
}

void zn_prefix_cache_supersede(zn_prefix_cache *cache, const int32_t *tokens, uint32_t length,
                               uint32_t recent, const uint32_t *named, uint32_t n_named) {
    for (uint32_t i = cache->count; i-- > 0;) {
        entry *e = &cache->entries[i];
        if (e->past.length > length || shared_tokens(e, tokens, length) < e->past.length) continue;
        bool wanted = e->past.length >= recent;
        for (uint32_t n = 0; n < n_named; n++) wanted |= named[n] == e->past.length;
        if (zn_cuts_anywhere(cache->shape) && e->past.length < length)
            drop(cache, e);
        else if (wanted)
            renew(cache, e, recent >= length / 2);
        else
            e->worth = 0;
    }
}
