/* store.h: which pages and recurrent slots hold each sequence's past. The bytes live in a backend.
 *
 * Full attention can go back to any length. A window can only while it still has those pages, and a
 * recurrence not at all, so both rely on checkpoints: a length whose slot and window pages are
 * kept. Nothing is copied to make or restore one; the next step just stores to another slot. Every
 * call takes effect in the order of the device's queue. Threads: the scheduler's only. */
#ifndef ZN_STATE_STORE_H
#define ZN_STATE_STORE_H

#include "graph/graph.h"

#define ZN_STORE_MAX_CHECKPOINTS 16

typedef struct zn_store_shape {
    uint32_t n_sequences, context, step_tokens, page_length;
    uint32_t window; /* 0 if no layer has one */
    bool recurrent;
    uint32_t n_checkpoints; /* for each sequence */
} zn_store_shape;

/* The pages or slots of each group with which a store never runs short. */
void zn_store_counts(const zn_store_shape *shape, uint32_t counts[ZN_GROUP_COUNT]);

typedef struct zn_store zn_store;

/* The caller owns *out, which is NULL on failure. */
zn_status zn_store_create(const zn_store_shape *shape, zn_store **out, zn_error *err);
/* Accepts NULL. */
void zn_store_destroy(zn_store *store);

/* Goes back to the greatest length up to `most` that every group can serve, and returns it. */
uint32_t zn_store_rewind(zn_store *store, uint32_t sequence, uint32_t most);

/* False if the model needs none, or there is no room for one. */
bool zn_store_takes_checkpoints(const zn_store *store);
/* Keeps the sequence's present length, in place of its shortest checkpoint if there is no room. */
void zn_store_checkpoint(zn_store *store, uint32_t sequence);

/* Where a step finds and leaves one sequence's state. Valid until the next call for it. */
typedef struct zn_placement {
    const uint32_t *pages;
    const uint32_t *window_pages; /* ZN_NONE for one that was given away; NULL with no window */
    uint32_t slot_in, slot_out;   /* slot_in is ZN_NONE at the start */
} zn_placement;

/* Makes room for the next rows. Between two trims, all the sequences together may take a step's. */
zn_placement zn_store_extend(zn_store *store, uint32_t sequence, uint32_t n_rows);
/* Once that step is laid out: gives away the pages that the window has left behind. */
void zn_store_trim(zn_store *store, uint32_t sequence);

#endif
