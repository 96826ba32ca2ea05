/* Reference-counted KV pages, with LRU swapping of idle ones to host memory. */
#include "state/page_pool.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "zinc_error.h"
#include "zinc_memory.h"

struct zn_page_pool {
    zn_state_device device;
    uint64_t max_ram_bytes;
    zn_pool_usage usage;
    /* Stacks, so that pages are reused before fresh ones, whose memory may not be resident yet. */
    zn_page *free[ZN_GROUP_COUNT];
    zn_page idle[ZN_GROUP_COUNT]; /* the heads of rings, in which the oldest comes next */
    uint64_t n_saves, n_settled;
};

/* `record` becomes that free page. */
static void push_free(zn_page_pool *pool, zn_page *record, uint32_t group, uint32_t number) {
    *record = (zn_page){.group = group, .number = number, .next = pool->free[group]};
    pool->free[group] = record;
    pool->usage.n_free[group]++;
}

static zn_page *pop_free(zn_page_pool *pool, uint32_t group) {
    zn_page *page = pool->free[group];
    assert(page);
    pool->free[group] = page->next;
    pool->usage.n_free[group]--;
    return page;
}

static zn_status add_free_pages(zn_page_pool *pool, const uint32_t counts[ZN_GROUP_COUNT],
                                zn_error *err) {
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        for (uint32_t number = counts[g]; number-- > 0;) {
            zn_page *record = malloc(sizeof *record);
            if (!record) return zn_out_of_memory(err);
            push_free(pool, record, g, number);
        }
    }
    return ZN_OK;
}

static void drop_free_pages(zn_page_pool *pool) {
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        assert(pool->usage.n_used[g] == 0 && pool->usage.n_idle[g] == 0);
        while (pool->free[g]) free(pop_free(pool, g));
    }
}

zn_status zn_page_pool_create(const uint32_t counts[ZN_GROUP_COUNT], uint64_t max_ram_bytes,
                              const zn_state_device *device, zn_page_pool **out, zn_error *err) {
    *out = NULL;
    zn_page_pool *pool = calloc(1, sizeof *pool);
    if (!pool) return zn_out_of_memory(err);
    pool->device = *device;
    zn_page_pool_limit_ram(pool, max_ram_bytes);
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++)
        pool->idle[g].previous = pool->idle[g].next = &pool->idle[g];
    zn_status st = add_free_pages(pool, counts, err);
    if (st != ZN_OK) {
        zn_page_pool_destroy(pool);
        return st;
    }
    *out = pool;
    return ZN_OK;
}

void zn_page_pool_destroy(zn_page_pool *pool) {
    if (!pool) return;
    assert(pool->usage.ram_bytes == 0);
    drop_free_pages(pool);
    free(pool);
}

const zn_pool_usage *zn_page_pool_usage(const zn_page_pool *pool) {
    return &pool->usage;
}

static void begin_idling(zn_page_pool *pool, zn_page *page) {
    zn_page *head = &pool->idle[page->group];
    page->previous = head->previous;
    page->next = head;
    head->previous->next = page;
    head->previous = page;
    pool->usage.n_idle[page->group]++;
}

static void end_idling(zn_page_pool *pool, zn_page *page) {
    page->previous->next = page->next;
    page->next->previous = page->previous;
    pool->usage.n_idle[page->group]--;
}

/* ---- RAM ---- */

/* The record counts, so that even pages with no bytes are bounded. */
static uint64_t ram_cost(const zn_page_pool *pool, uint32_t group) {
    return pool->device.page_bytes[group] + sizeof(zn_page);
}

static void await_all_saves(zn_page_pool *pool) {
    if (pool->n_settled < pool->n_saves) pool->device.settle(pool->device.user);
    pool->n_settled = pool->n_saves;
}

static void await_save(zn_page_pool *pool, const zn_page *page) {
    if (page->save_number > pool->n_settled) await_all_saves(pool);
}

static void discard_saved(zn_page_pool *pool, zn_page *page) {
    await_save(pool, page);
    free(page->saved);
    page->saved = NULL;
    pool->usage.ram_bytes -= ram_cost(pool, page->group);
}

void zn_page_pool_limit_ram(zn_page_pool *pool, uint64_t max_ram_bytes) {
    pool->max_ram_bytes = pool->device.save ? max_ram_bytes : 0;
}

bool zn_page_pool_can_spill(const zn_page_pool *pool, uint32_t group) {
    return ram_cost(pool, group) <= pool->max_ram_bytes;
}

bool zn_page_pool_can_spill_all(const zn_page_pool *pool) {
    uint64_t bytes = pool->usage.ram_bytes;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++)
        bytes += pool->usage.n_idle[g] * ram_cost(pool, g);
    return bytes <= pool->max_ram_bytes;
}

bool zn_page_pool_spill(zn_page_pool *pool, uint32_t group) {
    if (pool->usage.n_idle[group] == 0 ||
        pool->usage.ram_bytes + ram_cost(pool, group) > pool->max_ram_bytes)
        return false;
    zn_page *page = pool->idle[group].next, *record = malloc(sizeof *record);
    if (!record) return false;
    page->saved = zn_allocate_to_fill(pool->device.page_bytes[group]);
    page->save_number = ++pool->n_saves;
    pool->usage.ram_bytes += ram_cost(pool, group);
    if (!page->saved ||
        pool->device.save(pool->device.user, group, page->number, page->saved) != ZN_OK) {
        discard_saved(pool, page);
        free(record);
        return false;
    }
    end_idling(pool, page);
    push_free(pool, record, group, page->number);
    page->number = ZN_NONE;
    pool->usage.spilled_bytes += pool->device.page_bytes[group];
    return true;
}

bool zn_page_restore(zn_page_pool *pool, zn_page *page) {
    assert(page->saved && page->users > 0 && pool->free[page->group]);
    await_save(pool, page);
    uint32_t number = pool->free[page->group]->number;
    if (pool->device.load(pool->device.user, page->group, number, page->saved) != ZN_OK)
        return false;
    free(pop_free(pool, page->group));
    page->number = number;
    discard_saved(pool, page);
    pool->usage.restored_bytes += pool->device.page_bytes[page->group];
    return true;
}

zn_page *zn_page_import(zn_page_pool *pool, uint32_t group, void *bytes) {
    zn_page *page = malloc(sizeof *page);
    if (!page) return NULL;
    *page = (zn_page){.group = group, .number = ZN_NONE, .keepers = 1, .saved = bytes};
    pool->usage.ram_bytes += ram_cost(pool, group);
    return page;
}

bool zn_page_export(zn_page_pool *pool, const zn_page *page, void *dst) {
    if (!page->saved)
        return pool->device.save(pool->device.user, page->group, page->number, dst) == ZN_OK;
    await_save(pool, page);
    memcpy(dst, page->saved, pool->device.page_bytes[page->group]);
    return true;
}

/* ---- Outliving the device's pages ---- */

zn_status zn_page_pool_resize(zn_page_pool *pool, const uint32_t counts[ZN_GROUP_COUNT],
                              zn_error *err) {
    await_all_saves(pool);
    drop_free_pages(pool);
    zn_status st = pool->device.resize(pool->device.user, counts, err);
    return st == ZN_OK ? add_free_pages(pool, counts, err) : st;
}

void zn_page_pool_detach(zn_page_pool *pool) {
    await_all_saves(pool);
    drop_free_pages(pool);
    pool->device.user = NULL;
}

void zn_page_pool_adopt(zn_page_pool *pool, zn_page_pool *detached) {
    await_all_saves(pool);
    pool->n_settled = pool->n_saves += detached->n_saves;
    pool->usage.ram_bytes += detached->usage.ram_bytes;
    detached->usage.ram_bytes = 0;
}

/* ---- References ---- */

static void release(zn_page_pool *pool, zn_page *page) {
    if (!page->saved) {
        push_free(pool, page, page->group, page->number);
        return;
    }
    discard_saved(pool, page);
    free(page);
}

zn_page *zn_page_take(zn_page_pool *pool, uint32_t group) {
    zn_page *page = pop_free(pool, group);
    page->users = 1;
    pool->usage.n_used[group]++;
    return page;
}

void zn_page_use(zn_page_pool *pool, zn_page *page) {
    if (!page || page->users++ > 0) return;
    pool->usage.n_used[page->group]++;
    if (!page->saved) end_idling(pool, page);
}

void zn_page_unuse(zn_page_pool *pool, zn_page *page) {
    if (!page || --page->users > 0) return;
    pool->usage.n_used[page->group]--;
    if (page->keepers == 0)
        release(pool, page);
    else if (!page->saved)
        begin_idling(pool, page);
}

void zn_page_keep(zn_page *page) {
    if (page) page->keepers++;
}

void zn_page_unkeep(zn_page_pool *pool, zn_page *page) {
    if (!page || --page->keepers > 0 || page->users > 0) return;
    if (!page->saved) end_idling(pool, page);
    release(pool, page);
}

zn_status zn_page_unshare(zn_page_pool *pool, zn_page **page, zn_error *err) {
    zn_page *shared = *page, *own = zn_page_take(pool, shared->group);
    zn_status st =
        pool->device.copy(pool->device.user, shared->group, shared->number, own->number, err);
    if (st == ZN_OK) *page = own;
    zn_page_unuse(pool, st == ZN_OK ? shared : own);
    return st;
}
