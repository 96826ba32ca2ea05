/* N-gram (prompt lookup) drafting: the drafts are what followed the last tokens earlier on. */
#include <stdlib.h>

#include "speculative/drafter.h"
#include "speculative/ngram_index.h"

typedef struct {
    zn_drafter base;
    uint32_t n_slots;
    zn_ngram_index indexes[]; /* one for each slot */
} ngram_drafter;

static void destroy(zn_drafter *self) {
    ngram_drafter *d = (ngram_drafter *)self;
    for (uint32_t i = 0; i < d->n_slots; i++) zn_ngram_index_free(&d->indexes[i]);
    free(d);
}

static void begin(zn_drafter *self, const zn_sequence *q) {
    zn_ngram_index_reset(&((ngram_drafter *)self)->indexes[q->slot]);
}

static bool follow(zn_drafter *self, const zn_sequence *q) {
    zn_ngram_index *index = &((ngram_drafter *)self)->indexes[q->slot];
    zn_ngram_index_follow(index, q->tokens, q->n_tokens, q->result.n_prompt);
    return index->length > 0;
}

static double chance(const zn_drafter *self, const zn_sequence *q, uint32_t ahead) {
    return zn_ngram_index_chance(&((const ngram_drafter *)self)->indexes[q->slot], ahead);
}

static void write_drafts(zn_drafter *self, const zn_batch *batch) {
    for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        if (!zn_drafts_for(self, span)) continue;
        const zn_sequence *q = span->sequence;
        const zn_ngram_index *index = &((ngram_drafter *)self)->indexes[q->slot];
        if (index->length > 0)
            zn_ngram_index_guess(index, q->tokens, span->position + span->n_rows - q->n_tokens);
    }
}

zn_drafter *zn_ngram_drafter_create(const zn_store_shape *shape) {
    static const zn_drafter_ops ops = {destroy, begin, follow, chance, write_drafts};
    ngram_drafter *d = calloc(1, sizeof *d + shape->n_sequences * sizeof(zn_ngram_index));
    if (!d) return NULL;
    d->base =
        (zn_drafter){.ops = &ops, .kind = ZN_DRAFTER_NGRAM, .terms.max_drafts = ZN_MAX_DRAFTS};
    while (d->n_slots < shape->n_sequences) {
        if (zn_ngram_index_init(&d->indexes[d->n_slots++], shape->context)) continue;
        destroy(&d->base);
        return NULL;
    }
    return &d->base;
}
