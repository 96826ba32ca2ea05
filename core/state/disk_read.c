/* Restores a prefix from the disk cache. Its pages join the prefix cache as if they had spilled to
 * RAM, and reach the device as those do. */
#include "state/disk_read.h"

#include <stdlib.h>

#include "zinc_memory.h"
#include "zinc_platform.h"

struct zn_disk_read {
    const zn_block_folder *folder;
    zn_store_shape shape;
    zn_hash_chain chain;
    uint32_t cached;
    _Atomic uint64_t *held;
    pthread_t thread;
    atomic_bool is_cancelled, is_done;

    /* These are the thread's until it is done. */
    uint32_t length;
    void **data[ZN_GROUP_COUNT]; /* by page */
    uint64_t bytes;
};

/* Memory has the whole pages of full attention below `cached`. */
static uint32_t first_needed(const zn_disk_read *r, uint32_t group, uint32_t length) {
    return group == ZN_GROUP_FULL ? r->cached / r->shape.page_length
                                  : zn_first_page(&r->shape, group, length);
}

/* ---- The thread ---- */

static bool has_block(const zn_disk_read *r, uint32_t length, uint32_t group, uint32_t page) {
    zn_block_id id;
    return !r->is_cancelled && zn_block_identify(&r->chain, length, group, page, &id) &&
           zn_block_exists(r->folder, &id);
}

/* The whole pages of full attention are known to be there. */
static bool has_state(const zn_disk_read *r, uint32_t length) {
    for (uint32_t g = ZN_GROUP_COUNT; g-- > 0;) {
        uint32_t first =
            g == ZN_GROUP_FULL ? length / r->shape.page_length : first_needed(r, g, length);
        for (uint32_t p = zn_end_page(&r->shape, g, length); p-- > first;)
            if (!has_block(r, length, g, p)) return false;
    }
    return true;
}

static uint32_t find_length(const zn_disk_read *r) {
    uint32_t most = r->chain.length, page_length = r->shape.page_length;
    uint32_t n_whole = r->cached / page_length;
    while (n_whole < most / page_length && has_block(r, most, ZN_GROUP_FULL, n_whole)) n_whole++;
    uint32_t length = (n_whole + 1) * page_length - 1;
    if (length > most) length = most;
    while (length > r->cached && !has_state(r, length)) length--;
    return length;
}

static bool read_block(zn_disk_read *r, uint32_t group, uint32_t page, uint64_t max_held) {
    uint64_t bytes = r->folder->page_bytes[group];
    r->bytes += bytes;
    if (atomic_fetch_add(r->held, bytes) + bytes > max_held || r->is_cancelled) return false;
    zn_block_id id;
    void *data = r->data[group][page] = zn_allocate_to_fill(bytes);
    return data && zn_block_identify(&r->chain, r->length, group, page, &id) &&
           zn_block_read(r->folder, &id, data, bytes);
}

/* Returns the length that the blocks which were sound can serve. */
static uint32_t read_blocks(zn_disk_read *r) {
    uint64_t max_held = zn_free_host_memory() / 2;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++)
        for (uint32_t p = first_needed(r, g, r->length); p < zn_end_page(&r->shape, g, r->length);
             p++)
            if (!read_block(r, g, p, max_held))
                return zn_cuts_anywhere(&r->shape) ? p * r->shape.page_length : 0;
    return r->length;
}

static void *run(void *user) {
    zn_disk_read *r = user;
    if (zn_hash_chain_link(&r->chain, &r->folder->fingerprint)) r->length = find_length(r);
    if (r->length > r->cached) r->length = read_blocks(r);
    r->is_done = true;
    return NULL;
}

/* ---- The scheduler's side ---- */

static void destroy(zn_disk_read *r) {
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        for (uint32_t p = 0; r->data[g] && p < zn_end_page(&r->shape, g, r->chain.length); p++)
            free(r->data[g][p]);
        free(r->data[g]);
    }
    *r->held -= r->bytes;
    zn_hash_chain_clear(&r->chain);
    free(r);
}

zn_disk_read *zn_disk_read_start(const zn_block_folder *folder, const zn_store_shape *shape,
                                 const zn_prefix_key *key, uint32_t most, uint32_t cached,
                                 _Atomic uint64_t *held) {
    zn_disk_read *r = malloc(sizeof *r);
    if (!r) return NULL;
    *r = (zn_disk_read){.folder = folder, .shape = *shape, .cached = cached, .held = held};
    bool ready = zn_hash_chain_init(&r->chain, key, most, shape->page_length);
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        r->data[g] = calloc(zn_end_page(shape, g, most) + 1, sizeof(void *));
        ready = ready && r->data[g];
    }
    if (ready && zn_thread_start(&r->thread, run, r) == 0) return r;
    destroy(r);
    return NULL;
}

bool zn_disk_read_is_done(const zn_disk_read *r) {
    return r->is_done;
}

void zn_disk_read_cancel(zn_disk_read *r) {
    r->is_cancelled = true;
}

uint64_t zn_disk_read_finish(zn_disk_read *r, zn_store *store) {
    pthread_join(r->thread, NULL);
    bool added =
        store && r->length > r->cached && zn_store_import(store, &r->chain.key, r->length, r->data);
    uint64_t bytes = added ? r->bytes : 0;
    destroy(r);
    return bytes;
}
