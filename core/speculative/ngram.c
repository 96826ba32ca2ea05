/* N-gram (prompt lookup) drafting: the drafts are what followed the last tokens earlier on, in the
 * request itself or in the history of answers with its salt. */
#include <stdlib.h>

#include "speculative/drafter.h"
#include "speculative/ngram_matcher.h"

typedef struct {
    zn_drafter base;
    zn_ngram_index *history; /* or NULL */
    uint32_t history_tokens, n_slots;
    zn_ngram_matcher matchers[]; /* one for each slot */
} ngram_drafter;

static void destroy(zn_drafter *self) {
    ngram_drafter *d = (ngram_drafter *)self;
    for (uint32_t i = 0; i < d->n_slots; i++) zn_ngram_index_destroy(d->matchers[i].own);
    zn_ngram_index_destroy(d->history);
    free(d);
}

static void begin(zn_drafter *self, const zn_sequence *q) {
    zn_ngram_matcher_begin(&((ngram_drafter *)self)->matchers[q->slot], &q->request.salt);
}

/* The prompt's last tokens go in too, so that the answer can be matched from its start. */
static void remember(zn_drafter *self, const zn_sequence *q) {
    ngram_drafter *d = (ngram_drafter *)self;
    if (!d->history) return;
    uint32_t n_prompt = q->result.n_prompt;
    uint32_t first = n_prompt > ZN_LONG_MATCH ? n_prompt - ZN_LONG_MATCH : 0;
    zn_ngram_index_begin_text(d->history, &q->request.salt);
    for (uint32_t at = first; at < q->n_tokens && at - first < d->history_tokens; at++)
        zn_ngram_index_append(d->history, q->tokens[at], at >= n_prompt);
}

static bool follow(zn_drafter *self, const zn_sequence *q) {
    zn_ngram_matcher *m = &((ngram_drafter *)self)->matchers[q->slot];
    zn_ngram_matcher_follow(m, q->tokens, q->n_tokens, q->result.n_prompt);
    return m->n_guesses > 0;
}

static double chance(const zn_drafter *self, const zn_sequence *q, uint32_t ahead) {
    const zn_ngram_matcher *m = &((const ngram_drafter *)self)->matchers[q->slot];
    return ahead < m->n_guesses ? m->chances[ahead] : 0;
}

static void write_guesses(const zn_ngram_matcher *m, const zn_sequence *q, uint32_t count) {
    for (uint32_t i = 0; i < count && i < m->n_guesses; i++)
        q->tokens[q->n_tokens + i] = m->guesses[i];
}

uint32_t zn_ngram_drafter_merge(zn_drafter *self, const zn_sequence *q, uint32_t n_drafts,
                                double chance) {
    zn_ngram_matcher *m = &((ngram_drafter *)self)->matchers[q->slot];
    uint32_t n_kept = zn_ngram_matcher_merge(m, q->tokens + q->n_tokens, n_drafts, (float)chance);
    write_guesses(m, q, n_drafts + q->n_spare_drafts);
    return n_kept;
}

static void write_drafts(zn_drafter *self, const zn_batch *batch) {
    for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        if (!zn_drafts_for(self, span)) continue;
        const zn_sequence *q = span->sequence;
        const zn_ngram_matcher *m = &((ngram_drafter *)self)->matchers[q->slot];
        write_guesses(m, q, span->position + span->n_rows - q->n_tokens);
    }
}

zn_drafter *zn_ngram_drafter_create(const zn_store_shape *shape, uint32_t history_tokens) {
    static const zn_drafter_ops ops = {.destroy = destroy,
                                       .begin = begin,
                                       .remember = remember,
                                       .follow = follow,
                                       .chance = chance,
                                       .write = write_drafts};
    ngram_drafter *d = calloc(1, sizeof *d + shape->n_sequences * sizeof(zn_ngram_matcher));
    if (!d) return NULL;
    d->base =
        (zn_drafter){.ops = &ops, .kind = ZN_DRAFTER_NGRAM, .terms.max_drafts = ZN_MAX_DRAFTS};
    d->history_tokens = history_tokens;
    if (history_tokens) d->history = zn_ngram_index_create(history_tokens);
    bool is_whole = d->history || !history_tokens;
    while (is_whole && d->n_slots < shape->n_sequences) {
        zn_ngram_matcher *m = &d->matchers[d->n_slots++];
        m->history = d->history;
        m->own = zn_ngram_index_create(shape->context + 1);
        is_whole = m->own != NULL;
    }
    if (is_whole) return &d->base;
    destroy(&d->base);
    return NULL;
}
