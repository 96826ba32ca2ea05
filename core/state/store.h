/* store.h: the paged KV cache manager. It gives each running sequence its pages, from one pool that
 * it shares with the others and with the prefix cache. The bytes live in a backend.
 *
 * Shared pages are copy-on-write: a sequence that adds to one gets a copy first, and a recurrent
 * state is simply stored to another page. Cached pages give way to sequences. Every call takes
 * effect in the order of the device's queue. Threads: the scheduler's only. */
#ifndef ZN_STATE_STORE_H
#define ZN_STATE_STORE_H

#include "state/prefix_cache.h"

/* A step writes its drafts' records while it reads those that the last step accepted. A record can
 * be so small that only four fill a unit of a device's alignment. */
static inline uint32_t zn_record_count(uint32_t n_draft_rows) {
    return (2 * n_draft_rows + 3) / 4 * 4;
}

/* Counts the pages of each group that the device must have. */
void zn_store_counts(const zn_store_shape *shape, uint32_t counts[ZN_GROUP_COUNT]);

typedef struct zn_store zn_store;

/* The caller owns *out, which is NULL on failure. */
zn_status zn_store_create(const zn_store_shape *shape, const zn_state_device *device,
                          zn_store **out, zn_error *err);
/* The device must still be there. Accepts NULL. */
void zn_store_destroy(zn_store *store);

/* These last as long as the store. */
zn_prefix_cache *zn_store_cache(const zn_store *store);
const zn_pool_usage *zn_store_usage(const zn_store *store);
const zn_sequence_state *zn_store_state(const zn_store *store, uint32_t sequence);

/* Gives an empty sequence the pages of a hit, some of which may still be in RAM. */
void zn_store_attach(zn_store *store, uint32_t sequence, zn_prefix_hit hit);
/* Brings an attached sequence's pages to the device. If it cannot, the sequence is empty again.
 * It returns false if it stopped at the deadline, on zn_clock_seconds, having brought at least one;
 * the sequence must then be released. */
bool zn_store_restore(zn_store *store, uint32_t sequence, double deadline);
/* Lowers the shape's limit on RAM, or raises it back, and evicts what is over. */
void zn_store_limit_ram(zn_store *store, uint64_t bytes);
/* Empties the sequence. */
void zn_store_release(zn_store *store, uint32_t sequence);

/* Caches the state at `length` from pages in RAM, which are by group and page. It takes over those
 * that it uses, and leaves NULL in their places. Any that are NULL already must be pages of full
 * attention that the cache has. It returns whether it could. */
bool zn_store_import(zn_store *store, const zn_prefix_key *key, uint32_t length,
                     void **const bytes[ZN_GROUP_COUNT]);
/* Does as zn_page_export. */
bool zn_store_export(zn_store *store, const zn_page *page, void *dst);

/* Every sequence must be empty for these three. The first two move the cache to RAM, and evict what
 * does not fit there. After a failure to resize, the store can only be resized again or destroyed.
 */
zn_status zn_store_resize(zn_store *store, uint32_t n_pages, zn_error *err);
/* The device may then go. A detached store can only have its RAM limited, be adopted or be
 * destroyed. */
void zn_store_detach(zn_store *store);
/* Gives a new store the cache of a detached one, whose pages must have the same layout. */
void zn_store_adopt(zn_store *store, zn_store *detached);
/* Says whether RAM has room for all the cache. */
bool zn_store_can_vacate(const zn_store *store);

/* With the row before them, drafts must be few enough that each row can store a recurrent state. */
#define ZN_MAX_DRAFTS (ZN_MAX_STORING_ROWS - 1)

/* Frees what the next rows need, at the cache's expense; the last n_drafts may be taken back.
 * Returns ZN_GROUP_COUNT, or else a group whose pages the other sequences hold. A sequence on its
 * own always has room. */
uint32_t zn_store_make_room(zn_store *store, uint32_t sequence, uint32_t n_rows, uint32_t n_drafts);

/* A block table says where a step finds and leaves one sequence's state. It is valid until the next
 * call for that sequence. */
typedef struct zn_block_table {
    zn_page *const *pages;
    zn_page *const *window_pages; /* NULL with no window, as is one that was given away */
    uint32_t state_in, state_out; /* ZN_NONE with no recurrence, as is state_in at the start */
    /* Each draft has a page for the state before it or, if the shape replays, a record. */
    uint32_t draft_pages[ZN_MAX_DRAFTS];
    uint32_t n_replayed, replayed[ZN_MAX_DRAFTS]; /* the records that come after state_in */
} zn_block_table;

/* Takes the room that was made. After a failure, release the sequence. */
zn_status zn_store_extend(zn_store *store, uint32_t sequence, uint32_t n_rows, uint32_t n_drafts,
                          zn_block_table *out, zn_error *err);
/* Before the step is laid out, this gives back the room of its last drafts. Some must stay. */
void zn_store_withdraw(zn_store *store, uint32_t sequence, uint32_t n_drafts);
/* Once a step is laid out, this gives away what only that step still reads. Between two trims, all
 * the sequences together may take a step's rows. */
void zn_store_trim(zn_store *store, uint32_t sequence);
/* Takes back the drafts beyond that length, and keeps the others for good. Nothing is copied. */
void zn_store_settle(zn_store *store, uint32_t sequence, uint32_t length);
/* Takes back the accepted drafts that a settled sequence has only records of, and returns its
 * length. Only then can its state be cached. */
uint32_t zn_store_drop_records(zn_store *store, uint32_t sequence);

#endif
