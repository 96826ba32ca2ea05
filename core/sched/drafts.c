/* Finds room for a step's drafts, accepts or rejects them, and rolls the state back. */
#include "sched/drafts.h"

#include <math.h>

#include "zinc_error.h"

static bool make_room(zn_store *store, const zn_sequence *q) {
    uint32_t n_drafts = q->n_drafts + q->n_spare_drafts;
    return zn_store_make_room(store, q->slot, 1 + n_drafts, n_drafts) == ZN_GROUP_COUNT;
}

void zn_make_room_for_drafts(zn_store *store, zn_sequence *q) {
    if (q->n_spare_drafts > 0 && !make_room(store, q)) q->n_spare_drafts = 0;
    if (q->n_drafts > 0 && !make_room(store, q)) q->n_drafts = 0;
}

void zn_write_drafts(zn_speculator *speculator, zn_store *store, zn_batch *batch) {
    speculator->write(speculator, batch);
    for (zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        zn_sequence *q = span->sequence;
        if (!q || span->n_drafts == 0) continue;
        zn_store_withdraw(store, q->slot, q->n_spare_drafts);
        uint32_t n_more = q->n_drafts - span->n_drafts;
        span->n_rows += n_more;
        span->n_drafts += n_more;
        span->n_outputs += n_more;
        q->n_queued += n_more;
    }
}

void zn_settle_drafts(zn_store *store, zn_sequence *q) {
    if (q->n_queued > q->n_tokens) q->n_queued = q->n_tokens;
    zn_store_settle(store, q->slot, q->n_queued);
}

static void count_drafts(const zn_verifier *v, zn_sequence *q, zn_draft_counts more) {
    zn_draft_counts *const counts[] = {&q->result.drafts[q->drafter], &v->totals[q->drafter]};
    for (size_t i = 0; i < ZN_COUNT(counts); i++) {
        counts[i]->steps += more.steps;
        counts[i]->drafted += more.drafted;
        counts[i]->accepted += more.accepted;
    }
}

/* Returns the token to take as sampled. One that a mask allowed stays, so a grammar still holds. */
static int32_t force_acceptance(const zn_verifier *v, const zn_span *span, int32_t sampled) {
    const zn_sequence *q = span->sequence;
    if (span->n_accepted == span->n_drafts || sampled < 0 || span->mask) return sampled;
    const zn_draft_counts *counts = &q->result.drafts[q->drafter];
    double steps = (double)counts->steps + (span->n_accepted == 0);
    int32_t draft = q->tokens[q->n_tokens];
    if ((double)counts->accepted < round(steps * (v->speculator->forced_acceptance - 1)))
        return draft;
    return sampled == draft ? (draft + 1) % (int32_t)v->vocab_size : sampled;
}

bool zn_verify_draft(const zn_verifier *v, zn_span *span, int32_t *token) {
    if (span->n_drafts == 0) return false;
    if (v->speculator->forced_acceptance > 0) *token = force_acceptance(v, span, *token);
    zn_sequence *q = span->sequence;
    bool is_first = span->n_accepted == 0;
    bool right = span->n_accepted < span->n_drafts && *token == q->tokens[q->n_tokens];
    count_drafts(v, q, (zn_draft_counts){is_first, is_first ? span->n_drafts : 0, right});
    span->n_accepted += right;
    if (right) return true;
    zn_settle_drafts(v->store, q);
    v->speculator->learn(v->speculator, span, span->n_accepted);
    return false;
}
