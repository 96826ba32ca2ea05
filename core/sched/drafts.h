/* drafts.h: a step's speculative drafts: their room, verification and rollback. A draft is right if
 * it is the token that was sampled anyway, so drafts never change the answer. Threads: the
 * scheduler's only. */
#ifndef ZN_SCHED_DRAFTS_H
#define ZN_SCHED_DRAFTS_H

#include "sched/speculator.h"

/* Makes room for the drafts that are planned after the sequence's next row, and for its spare ones.
 * They take pages from the cache but not from another request, and those that cannot are dropped.
 */
void zn_make_room_for_drafts(zn_store *store, zn_sequence *sequence);
/* Has the batch's drafts written. The spare ones that are wanted join their spans, and the others
 * give their room back. */
void zn_write_drafts(zn_speculator *speculator, zn_store *store, zn_batch *batch);

/* It borrows what it points to. */
typedef struct zn_verifier {
    zn_speculator *speculator; /* or NULL */
    zn_store *store;
    zn_draft_counts *totals; /* by drafter */
    uint32_t vocab_size;
} zn_verifier;

/* Checks the span's next draft against the token that was sampled in its place. If it is wrong, or
 * none is left, the rest are taken back and the result is false. Only forced acceptance changes
 * *token. */
bool zn_verify_draft(const zn_verifier *verifier, zn_span *span, int32_t *token);
/* Takes back the drafts that have not been accepted. */
void zn_settle_drafts(zn_store *store, zn_sequence *sequence);

#endif
