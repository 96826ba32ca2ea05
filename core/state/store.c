#include "state/store.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "state/page_pool.h"

typedef struct {
    uint32_t length, slot;
} snapshot;

/* A sequence's past is one line of tokens, so its checkpoints share its page lists. */
typedef struct {
    snapshot now;
    snapshot checkpoints[ZN_STORE_MAX_CHECKPOINTS]; /* shortest first, and none beyond now */
    uint32_t n_checkpoints;
    uint32_t *pages, *window_pages;
} history;

struct zn_store {
    zn_store_shape shape;
    zn_page_pool *full, *window;
    history *histories;
};

void zn_store_counts(const zn_store_shape *s, uint32_t counts[ZN_GROUP_COUNT]) {
    uint32_t all = s->n_sequences * zn_pages_for(s->context, s->page_length);
    uint32_t snapshots = s->n_sequences * (1 + s->n_checkpoints);
    counts[ZN_GROUP_FULL] = all;
    counts[ZN_GROUP_RECURRENT] = s->recurrent ? snapshots : 0;
    counts[ZN_GROUP_WINDOW] = 0;
    if (!s->window) return;
    /* A window may straddle one more page than it fills, and so may each sequence's new rows. */
    uint64_t held = (uint64_t)snapshots * (zn_pages_for(s->window - 1, s->page_length) + 1) +
                    s->step_tokens / s->page_length + s->n_sequences;
    counts[ZN_GROUP_WINDOW] = held < all ? held : all;
}

static zn_status allocate(zn_store *store, zn_error *err) {
    const zn_store_shape *s = &store->shape;
    store->histories = calloc(s->n_sequences, sizeof *store->histories);
    if (!store->histories) return zn_out_of_memory(err);
    size_t pages_each = zn_pages_for(s->context, s->page_length);
    for (history *h = store->histories; h < store->histories + s->n_sequences; h++) {
        h->now.slot = ZN_NONE;
        h->pages = calloc(pages_each, sizeof *h->pages);
        if (s->window) h->window_pages = calloc(pages_each, sizeof *h->window_pages);
        if (!h->pages || (s->window && !h->window_pages)) return zn_out_of_memory(err);
    }
    uint32_t counts[ZN_GROUP_COUNT];
    zn_store_counts(s, counts);
    zn_status st = zn_page_pool_create(counts[ZN_GROUP_FULL], &store->full, err);
    return st == ZN_OK ? zn_page_pool_create(counts[ZN_GROUP_WINDOW], &store->window, err) : st;
}

zn_status zn_store_create(const zn_store_shape *shape, zn_store **out, zn_error *err) {
    assert(shape->n_checkpoints <= ZN_STORE_MAX_CHECKPOINTS);
    *out = NULL;
    zn_store *store = calloc(1, sizeof *store);
    if (!store) return zn_out_of_memory(err);
    store->shape = *shape;
    zn_status st = allocate(store, err);
    if (st != ZN_OK) {
        zn_store_destroy(store);
        return st;
    }
    *out = store;
    return ZN_OK;
}

void zn_store_destroy(zn_store *store) {
    if (!store) return;
    for (uint32_t i = 0; store->histories && i < store->shape.n_sequences; i++) {
        free(store->histories[i].pages);
        free(store->histories[i].window_pages);
    }
    free(store->histories);
    zn_page_pool_destroy(store->full);
    zn_page_pool_destroy(store->window);
    free(store);
}

static uint32_t end_page(const zn_store *store, uint32_t length) {
    return zn_pages_for(length, store->shape.page_length);
}

/* The first page that the row after this length sees. */
static uint32_t first_page(const zn_store *store, uint32_t length) {
    uint32_t window = store->shape.window;
    return length < window ? 0 : (length + 1 - window) / store->shape.page_length;
}

static void release_window(zn_store *store, history *h, uint32_t first, uint32_t end) {
    for (uint32_t *page = h->window_pages + first; page < h->window_pages + end; page++) {
        if (*page != ZN_NONE) zn_page_pool_release(store->window, 1, page);
        *page = ZN_NONE;
    }
}

void zn_store_trim(zn_store *store, uint32_t sequence) {
    history *h = &store->histories[sequence];
    if (!store->shape.window) return;
    uint32_t first = 0;
    for (uint32_t i = 0; i < h->n_checkpoints; i++) {
        release_window(store, h, first, first_page(store, h->checkpoints[i].length));
        first = end_page(store, h->checkpoints[i].length);
    }
    release_window(store, h, first, first_page(store, h->now.length));
}

static bool can_cut(const zn_store *store, const history *h, uint32_t length) {
    if (store->shape.recurrent) return false;
    if (!store->shape.window) return true;
    for (uint32_t p = first_page(store, length); p < end_page(store, length); p++)
        if (h->window_pages[p] == ZN_NONE) return false;
    return true;
}

uint32_t zn_store_rewind(zn_store *store, uint32_t sequence, uint32_t most) {
    history *h = &store->histories[sequence];
    if (h->now.length <= most) return h->now.length;
    while (h->n_checkpoints > 0 && h->checkpoints[h->n_checkpoints - 1].length > most)
        h->n_checkpoints--;
    snapshot target = {0, ZN_NONE};
    if (can_cut(store, h, most))
        target.length = most;
    else if (h->n_checkpoints > 0)
        target = h->checkpoints[h->n_checkpoints - 1];

    uint32_t kept = end_page(store, target.length), held = end_page(store, h->now.length);
    zn_page_pool_release(store->full, held - kept, h->pages + kept);
    if (store->shape.window) release_window(store, h, kept, held);
    h->now = target;
    zn_store_trim(store, sequence);
    return target.length;
}

bool zn_store_takes_checkpoints(const zn_store *store) {
    return store->shape.n_checkpoints > 0 && (store->shape.window || store->shape.recurrent);
}

void zn_store_checkpoint(zn_store *store, uint32_t sequence) {
    assert(zn_store_takes_checkpoints(store));
    history *h = &store->histories[sequence];
    if (h->n_checkpoints > 0 && h->checkpoints[h->n_checkpoints - 1].length == h->now.length)
        return;
    if (h->n_checkpoints == store->shape.n_checkpoints)
        memmove(h->checkpoints, h->checkpoints + 1, --h->n_checkpoints * sizeof *h->checkpoints);
    h->checkpoints[h->n_checkpoints++] = h->now;
    zn_store_trim(store, sequence);
}

/* A sequence owns one slot more than its checkpoints can hold. */
static uint32_t free_slot(const zn_store *store, uint32_t sequence) {
    const history *h = &store->histories[sequence];
    for (uint32_t slot = sequence * (1 + store->shape.n_checkpoints);; slot++) {
        uint32_t i = 0;
        while (i < h->n_checkpoints && h->checkpoints[i].slot != slot) i++;
        if (i == h->n_checkpoints) return slot;
    }
}

zn_placement zn_store_extend(zn_store *store, uint32_t sequence, uint32_t n_rows) {
    history *h = &store->histories[sequence];
    uint32_t held = end_page(store, h->now.length);
    uint32_t more = end_page(store, h->now.length + n_rows) - held;
    bool taken =
        zn_page_pool_take(store->full, more, h->pages + held) &&
        (!store->shape.window || zn_page_pool_take(store->window, more, h->window_pages + held));
    assert(taken); /* zn_store_counts covers the worst case */
    (void)taken;
    zn_placement placement = {h->pages, h->window_pages, h->now.slot, free_slot(store, sequence)};
    h->now = (snapshot){h->now.length + n_rows, placement.slot_out};
    return placement;
}
