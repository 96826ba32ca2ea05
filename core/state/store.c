/* The paged KV cache manager: block tables, copy-on-write, and the rollback of rejected drafts. */
#include "state/store.h"

#include <assert.h>
#include <stdlib.h>

#include "zinc_error.h"
#include "zinc_log.h"

typedef struct {
    uint32_t count;
    zn_page *pages[ZN_MAX_DRAFTS];
} page_list;

typedef struct {
    zn_sequence_state state;
    /* The step being laid out starts from this shared recurrent page. Holding it keeps any other
     * span of that step from storing to it. */
    zn_page *state_read;
    page_list
        drafts; /* those at the end of the state, as in the block table; NULL if no layer recurs */
    /* These are the records of accepted drafts. The recurrent page lacks the first list's rows, and
     * the step being laid out replays the second's. */
    page_list accepted, replayed;
} running_sequence;

struct zn_store {
    zn_store_shape shape;
    zn_page_pool *pool;
    zn_prefix_cache *cache;
    running_sequence sequences[];
};

void zn_store_counts(const zn_store_shape *s, uint32_t counts[ZN_GROUP_COUNT]) {
    uint32_t snapshots = s->n_sequences + s->n_checkpoints;
    counts[ZN_GROUP_FULL] = s->n_pages;
    counts[ZN_GROUP_RECURRENT] = s->recurrent ? snapshots + (s->replays ? 0 : s->n_draft_rows) : 0;
    counts[ZN_GROUP_RECORDS] = s->replays ? zn_record_count(s->n_draft_rows) : 0;
    counts[ZN_GROUP_WINDOW] = 0;
    if (!s->window) return;
    /* A window may straddle one more page than it fills, and so may each sequence's new rows. */
    uint64_t held = (uint64_t)snapshots * (zn_pages_for(s->window - 1, s->page_length) + 1) +
                    s->step_tokens / s->page_length + s->n_sequences;
    counts[ZN_GROUP_WINDOW] = held < s->n_pages ? held : s->n_pages;
}

static zn_status allocate(zn_store *store, const zn_state_device *device, zn_error *err) {
    const zn_store_shape *s = &store->shape;
    for (uint32_t i = 0; i < s->n_sequences; i++) {
        zn_sequence_state *state = &store->sequences[i].state;
        for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
            state->pages[g] = calloc(zn_end_page(s, g, s->context) + 1, sizeof(zn_page *));
            if (!state->pages[g]) return zn_out_of_memory(err);
        }
    }
    uint32_t counts[ZN_GROUP_COUNT];
    zn_store_counts(s, counts);
    zn_status st = zn_page_pool_create(counts, s->ram_bytes, device, &store->pool, err);
    return st == ZN_OK ? zn_prefix_cache_create(s, store->pool, &store->cache, err) : st;
}

zn_status zn_store_create(const zn_store_shape *shape, const zn_state_device *device,
                          zn_store **out, zn_error *err) {
    assert(shape->n_pages >= zn_pages_for(shape->context, shape->page_length));
    *out = NULL;
    zn_store *store = calloc(1, sizeof *store + shape->n_sequences * sizeof(running_sequence));
    if (!store) return zn_out_of_memory(err);
    store->shape = *shape;
    zn_status st = allocate(store, device, err);
    if (st != ZN_OK) {
        zn_store_destroy(store);
        return st;
    }
    *out = store;
    return ZN_OK;
}

void zn_store_destroy(zn_store *store) {
    if (!store) return;
    for (uint32_t i = 0; i < store->shape.n_sequences; i++) {
        zn_store_release(store, i);
        for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) free(store->sequences[i].state.pages[g]);
    }
    zn_prefix_cache_destroy(store->cache);
    zn_page_pool_destroy(store->pool);
    free(store);
}

zn_prefix_cache *zn_store_cache(const zn_store *store) {
    return store->cache;
}

const zn_pool_usage *zn_store_usage(const zn_store *store) {
    return zn_page_pool_usage(store->pool);
}

const zn_sequence_state *zn_store_state(const zn_store *store, uint32_t sequence) {
    return &store->sequences[sequence].state;
}

static void let_go(zn_store *store, zn_page **page) {
    zn_page_unuse(store->pool, *page);
    *page = NULL;
}

static void shorten(zn_store *store, page_list *list, uint32_t count) {
    while (list->count > count) let_go(store, &list->pages[--list->count]);
}

static uint32_t draft_group(const zn_store *store) {
    return store->shape.replays ? ZN_GROUP_RECORDS : ZN_GROUP_RECURRENT;
}

/* It goes from the end, so that what others are least likely to share spills first. */
void zn_store_release(zn_store *store, uint32_t sequence) {
    running_sequence *q = &store->sequences[sequence];
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++)
        for (uint32_t p = zn_end_page(&store->shape, g, q->state.length); p-- > 0;)
            let_go(store, &q->state.pages[g][p]);
    let_go(store, &q->state_read);
    shorten(store, &q->drafts, 0);
    shorten(store, &q->accepted, 0);
    shorten(store, &q->replayed, 0);
    q->state.length = 0;
}

void zn_store_trim(zn_store *store, uint32_t sequence) {
    running_sequence *q = &store->sequences[sequence];
    zn_page **pages = q->state.pages[ZN_GROUP_WINDOW];
    uint32_t certain = q->state.length - q->drafts.count - q->accepted.count;
    uint32_t p = zn_first_page(&store->shape, ZN_GROUP_WINDOW, certain);
    while (p > 0 && pages[p - 1]) let_go(store, &pages[--p]);
    let_go(store, &q->state_read);
    shorten(store, &q->replayed, 0);
}

static void cut_pages(zn_store *store, zn_sequence_state *state, uint32_t length) {
    for (uint32_t g = ZN_GROUP_FULL; g <= ZN_GROUP_WINDOW; g++)
        for (uint32_t p = zn_end_page(&store->shape, g, state->length);
             p-- > zn_end_page(&store->shape, g, length);)
            let_go(store, &state->pages[g][p]);
    state->length = length;
}

void zn_store_withdraw(zn_store *store, uint32_t sequence, uint32_t n_drafts) {
    running_sequence *q = &store->sequences[sequence];
    assert(n_drafts < q->drafts.count);
    cut_pages(store, &q->state, q->state.length - n_drafts);
    shorten(store, &q->drafts, q->drafts.count - n_drafts);
}

void zn_store_settle(zn_store *store, uint32_t sequence, uint32_t length) {
    running_sequence *q = &store->sequences[sequence];
    zn_sequence_state *state = &q->state;
    assert(length <= state->length && state->length - length <= q->drafts.count);
    uint32_t n_accepted = q->drafts.count - (state->length - length);
    if (store->shape.replays && n_accepted > 0) {
        shorten(store, &q->drafts, n_accepted);
        q->accepted = q->drafts;
        q->drafts.count = 0;
    } else if (!store->shape.replays && length < state->length) {
        let_go(store, &state->pages[ZN_GROUP_RECURRENT][0]);
        state->pages[ZN_GROUP_RECURRENT][0] = q->drafts.pages[n_accepted];
        q->drafts.pages[n_accepted] = NULL;
    }
    cut_pages(store, state, length);
    shorten(store, &q->drafts, 0);
    zn_store_trim(store, sequence);
}

uint32_t zn_store_drop_records(zn_store *store, uint32_t sequence) {
    running_sequence *q = &store->sequences[sequence];
    assert(q->drafts.count == 0);
    cut_pages(store, &q->state, q->state.length - q->accepted.count);
    shorten(store, &q->accepted, 0);
    return q->state.length;
}

/* ---- Room ---- */

static uint32_t obtainable(const zn_store *store, uint32_t group) {
    return zn_store_usage(store)->n_free[group] + zn_store_usage(store)->n_idle[group];
}

static void reclaim(zn_store *store, uint32_t group) {
    if (!zn_page_pool_spill(store->pool, group)) zn_prefix_cache_evict(store->cache, group);
}

/* Returns the page that the next row would write to, if the state has it already. */
static zn_page *open_page(const zn_store *store, const zn_sequence_state *state, uint32_t group) {
    uint32_t end = zn_end_page(&store->shape, group, state->length);
    bool open = group == ZN_GROUP_RECURRENT || state->length % store->shape.page_length != 0;
    return end > 0 && open ? state->pages[group][end - 1] : NULL;
}

static bool make_room_in(zn_store *store, const zn_sequence_state *state, uint32_t group,
                         uint32_t n_rows, uint32_t n_drafts) {
    uint32_t end = zn_end_page(&store->shape, group, state->length);
    uint32_t n_new = zn_end_page(&store->shape, group, state->length + n_rows) - end;
    if (group == draft_group(store) && store->shape.recurrent) n_new += n_drafts;
    const zn_page *open = open_page(store, state, group);
    for (;;) {
        bool shared = zn_page_is_shared(open);
        if (zn_store_usage(store)->n_free[group] >= n_new + shared) return true;
        if (obtainable(store, group) >= n_new + shared)
            reclaim(store, group);
        else if (shared && open->users == 1 && obtainable(store, group) >= n_new)
            zn_prefix_cache_drop_keepers(store->cache, open, end - 1);
        else
            return false;
    }
}

uint32_t zn_store_make_room(zn_store *store, uint32_t sequence, uint32_t n_rows,
                            uint32_t n_drafts) {
    uint32_t g = 0;
    while (g < ZN_GROUP_COUNT &&
           make_room_in(store, zn_store_state(store, sequence), g, n_rows, n_drafts))
        g++;
    return g;
}

static uint32_t recurrent_page(const zn_sequence_state *state) {
    const zn_page *page = state->pages[ZN_GROUP_RECURRENT][0];
    return page ? page->number : ZN_NONE;
}

zn_status zn_store_extend(zn_store *store, uint32_t sequence, uint32_t n_rows, uint32_t n_drafts,
                          zn_block_table *out, zn_error *err) {
    running_sequence *q = &store->sequences[sequence];
    zn_sequence_state *state = &q->state;
    for (uint32_t g = ZN_GROUP_FULL; g <= ZN_GROUP_WINDOW; g++) {
        if (!zn_page_is_shared(open_page(store, state, g))) continue;
        uint32_t last = state->length / store->shape.page_length;
        zn_status st = zn_page_unshare(store->pool, &state->pages[g][last], err);
        if (st != ZN_OK) return st;
    }
    out->state_in = recurrent_page(state);
    if (zn_page_is_shared(state->pages[ZN_GROUP_RECURRENT][0])) {
        q->state_read = state->pages[ZN_GROUP_RECURRENT][0];
        state->pages[ZN_GROUP_RECURRENT][0] = zn_page_take(store->pool, ZN_GROUP_RECURRENT);
    }
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        uint32_t end = zn_end_page(&store->shape, g, state->length + n_rows);
        for (uint32_t p = zn_end_page(&store->shape, g, state->length); p < end; p++)
            state->pages[g][p] = zn_page_take(store->pool, g);
    }
    assert(q->replayed.count == 0 && (q->accepted.count == 0 || n_rows <= ZN_MAX_STORING_ROWS));
    q->replayed = q->accepted;
    q->accepted.count = 0;
    out->n_replayed = q->replayed.count;
    for (uint32_t i = 0; i < q->replayed.count; i++)
        out->replayed[i] = q->replayed.pages[i]->number;
    for (; q->drafts.count < n_drafts; q->drafts.count++) {
        zn_page *page =
            store->shape.recurrent ? zn_page_take(store->pool, draft_group(store)) : NULL;
        q->drafts.pages[q->drafts.count] = page;
        out->draft_pages[q->drafts.count] = page ? page->number : ZN_NONE;
    }
    state->length += n_rows;
    out->pages = state->pages[ZN_GROUP_FULL];
    out->window_pages = store->shape.window ? state->pages[ZN_GROUP_WINDOW] : NULL;
    out->state_out = recurrent_page(state);
    return ZN_OK;
}

/* ---- Resuming ---- */

void zn_store_attach(zn_store *store, uint32_t sequence, zn_prefix_hit hit) {
    zn_sequence_state *state = &store->sequences[sequence].state;
    assert(state->length == 0);
    if (!hit.state) return;
    state->length = hit.length;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        uint32_t end = zn_end_page(&store->shape, g, hit.length);
        for (uint32_t p = zn_first_page(&store->shape, g, hit.length); p < end; p++) {
            state->pages[g][p] = hit.state->pages[g][p];
            zn_page_use(store->pool, state->pages[g][p]);
        }
    }
}

static bool restore_page(zn_store *store, zn_page *page) {
    if (obtainable(store, page->group) == 0) return false;
    while (zn_store_usage(store)->n_free[page->group] == 0) reclaim(store, page->group);
    return zn_page_restore(store->pool, page);
}

/* Only full attention's pages stop at the deadline. The other groups have few to spare, so theirs
 * might spill again before the next try. */
bool zn_store_restore(zn_store *store, uint32_t sequence, double deadline) {
    const zn_sequence_state *state = zn_store_state(store, sequence);
    bool has_progressed = false;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        for (uint32_t p = 0; p < zn_end_page(&store->shape, g, state->length); p++) {
            zn_page *page = state->pages[g][p];
            if (!page || !page->saved) continue;
            if (g == ZN_GROUP_FULL && has_progressed && zn_clock_seconds() > deadline) return false;
            if (!restore_page(store, page)) zn_store_release(store, sequence);
            has_progressed = true;
        }
    }
    return true;
}

void zn_store_limit_ram(zn_store *store, uint64_t bytes) {
    if (bytes > store->shape.ram_bytes) bytes = store->shape.ram_bytes;
    zn_page_pool_limit_ram(store->pool, bytes);
    while (zn_store_usage(store)->ram_bytes > bytes && zn_prefix_cache_evict_ram(store->cache))
        continue;
}

/* ---- The disk cache's pages ---- */

/* The caller keeps the page, or gets NULL. Of a hit, only whole pages are the key's to their end.
 */
static zn_page *import_page(zn_store *store, zn_prefix_hit hit, uint32_t group, uint32_t index,
                            void **bytes) {
    if (group == ZN_GROUP_FULL && index < hit.length / store->shape.page_length) {
        zn_page_keep(hit.state->pages[group][index]);
        return hit.state->pages[group][index];
    }
    zn_page *page = *bytes ? zn_page_import(store->pool, group, *bytes) : NULL;
    if (page) *bytes = NULL;
    return page;
}

bool zn_store_import(zn_store *store, const zn_prefix_key *key, uint32_t length,
                     void **const bytes[ZN_GROUP_COUNT]) {
    const zn_store_shape *shape = &store->shape;
    const zn_prefix_hit hit = zn_prefix_cache_find(store->cache, key, length);
    zn_sequence_state state = {.length = length};
    bool whole = hit.length < length;
    for (uint32_t g = 0; whole && g < ZN_GROUP_COUNT; g++) {
        uint32_t end = zn_end_page(shape, g, length);
        whole = (state.pages[g] = calloc(end + 1, sizeof(zn_page *))) != NULL;
        for (uint32_t p = zn_first_page(shape, g, length); whole && p < end; p++)
            whole = (state.pages[g][p] = import_page(store, hit, g, p, &bytes[g][p])) != NULL;
    }
    if (whole) zn_prefix_cache_add(store->cache, &state, key, length, 0);
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        for (uint32_t p = 0; state.pages[g] && p < zn_end_page(shape, g, length); p++)
            zn_page_unkeep(store->pool, state.pages[g][p]);
        free(state.pages[g]);
    }
    return whole;
}

bool zn_store_export(zn_store *store, const zn_page *page, void *dst) {
    return zn_page_export(store->pool, page, dst);
}

/* ---- Outliving the device's pages ---- */

bool zn_store_can_vacate(const zn_store *store) {
    return zn_page_pool_can_spill_all(store->pool);
}

static void vacate(zn_store *store) {
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++)
        while (zn_store_usage(store)->n_idle[g] > 0) reclaim(store, g);
}

zn_status zn_store_resize(zn_store *store, uint32_t n_pages, zn_error *err) {
    assert(n_pages >= zn_pages_for(store->shape.context, store->shape.page_length));
    vacate(store);
    store->shape.n_pages = n_pages;
    uint32_t counts[ZN_GROUP_COUNT];
    zn_store_counts(&store->shape, counts);
    return zn_page_pool_resize(store->pool, counts, err);
}

void zn_store_detach(zn_store *store) {
    vacate(store);
    zn_page_pool_detach(store->pool);
}

void zn_store_adopt(zn_store *store, zn_store *detached) {
    zn_page_pool_adopt(store->pool, detached->pool);
    zn_prefix_cache_move(store->cache, detached->cache);
}
