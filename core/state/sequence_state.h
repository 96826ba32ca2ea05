/* sequence_state.h: the pages that hold a sequence's state at one length, and which of them each
 * group of a hybrid KV cache needs. Threads: the scheduler's only. */
#ifndef ZN_STATE_SEQUENCE_STATE_H
#define ZN_STATE_SEQUENCE_STATE_H

#include "state/page_pool.h"

typedef struct zn_store_shape {
    uint32_t n_sequences, context, step_tokens, page_length;
    uint32_t window; /* 0 if no layer has one */
    bool recurrent;
    uint32_t n_checkpoints; /* to have room for on the device, in all */
    uint32_t n_draft_rows;  /* that one step may have to take back */
    uint32_t n_pages;       /* of full attention, in all; at least one context's */
    bool caches;
    uint64_t ram_bytes; /* for cached pages that leave the device */
    bool replays;       /* a draft takes a record, and no recurrent page; see graph/replay.h */
} zn_store_shape;

/* Page i of a paged group holds the positions from i * page_length. The recurrent group has one.
 * Records are no part of a state. */
typedef struct zn_sequence_state {
    uint32_t length;
    zn_page **pages[ZN_GROUP_COUNT]; /* NULL for those that a window has left behind */
} zn_sequence_state;

/* Returns one past the last page of that length. */
static inline uint32_t zn_end_page(const zn_store_shape *shape, uint32_t group, uint32_t length) {
    if (group == ZN_GROUP_RECURRENT) return shape->recurrent && length > 0;
    if (group == ZN_GROUP_RECORDS || (group == ZN_GROUP_WINDOW && !shape->window)) return 0;
    return zn_pages_for(length, shape->page_length);
}

/* Returns the first page that the row after that length sees. */
static inline uint32_t zn_first_page(const zn_store_shape *shape, uint32_t group, uint32_t length) {
    if (group != ZN_GROUP_WINDOW || !shape->window || length < shape->window) return 0;
    return (length + 1 - shape->window) / shape->page_length;
}

/* Says whether a state also serves every shorter length. */
static inline bool zn_cuts_anywhere(const zn_store_shape *shape) {
    return !shape->window && !shape->recurrent;
}

#endif
