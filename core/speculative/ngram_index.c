/* A hash-chained index of a text's trigrams, for n-gram (prompt lookup) drafting. */
#include "speculative/ngram_index.h"

#include <stdlib.h>
#include <string.h>

enum {
    KEY_TOKENS = 3,
    LONG_MATCH = 24, /* no other is looked for while one this long lasts */
    MAX_CANDIDATES = 16,
    MAX_BUCKETS = 1 << 16,
    PRIOR_TRIES = 6,
    MEMORY = 48, /* tries, after which the score is halved */
};

/* A match of at least that length goes on this often, before the text has shown otherwise. */
static const struct {
    uint32_t length;
    float chance;
} classes[ZN_MATCH_CLASSES] = {{3, 0.3f},  {4, 0.42f},  {6, 0.6f},
                               {8, 0.72f}, {12, 0.85f}, {20, 0.95f}};

static uint32_t class_of(uint32_t length) {
    uint32_t c = ZN_MATCH_CLASSES - 1;
    while (c > 0 && length < classes[c].length) c--;
    return c;
}

bool zn_ngram_index_init(zn_ngram_index *x, uint32_t context) {
    *x = (zn_ngram_index){.n_buckets = 1};
    while (x->n_buckets < context && x->n_buckets < MAX_BUCKETS) x->n_buckets *= 2;
    x->latest = calloc(x->n_buckets, sizeof *x->latest);
    x->earlier = calloc((size_t)context + 2, sizeof *x->earlier);
    return x->latest && x->earlier;
}

void zn_ngram_index_free(zn_ngram_index *x) {
    free(x->latest);
    free(x->earlier);
}

void zn_ngram_index_reset(zn_ngram_index *x) {
    if (x->n_seen > 0) memset(x->latest, 0, x->n_buckets * sizeof *x->latest);
    *x = (zn_ngram_index){.latest = x->latest, .earlier = x->earlier, .n_buckets = x->n_buckets};
}

static void score(zn_ngram_index *x, bool hit) {
    uint32_t c = class_of(x->length);
    float kept = x->tries[c] < MEMORY ? 1 : 0.5f;
    x->tries[c] = kept * x->tries[c] + 1;
    x->hits[c] = kept * x->hits[c] + (float)hit;
    x->length = hit ? x->length + 1 : 0;
    x->source++;
}

static void link_position(zn_ngram_index *x, const int32_t *tokens, uint32_t at) {
    uint64_t key = 0;
    for (uint32_t i = at - KEY_TOKENS; i < at; i++) key = (key + tokens[i]) * 0x9e3779b97f4a7c15;
    uint32_t *bucket = &x->latest[key >> 40 & (x->n_buckets - 1)];
    x->earlier[at] = *bucket;
    *bucket = at;
}

static void find_match(zn_ngram_index *x, const int32_t *tokens) {
    uint32_t end = x->n_seen, at = x->earlier[end];
    for (uint32_t n = 0; at && n < MAX_CANDIDATES && x->length < LONG_MATCH;
         n++, at = x->earlier[at]) {
        uint32_t length = 0;
        while (length < at && length < LONG_MATCH &&
               tokens[at - 1 - length] == tokens[end - 1 - length])
            length++;
        if (length < KEY_TOKENS || length <= x->length) continue;
        x->source = at;
        x->length = length;
    }
}

void zn_ngram_index_follow(zn_ngram_index *x, const int32_t *tokens, uint32_t n_tokens,
                           uint32_t n_prompt) {
    while (x->n_seen < n_tokens) {
        if (x->length > 0) score(x, tokens[x->source] == tokens[x->n_seen]);
        if (++x->n_seen < KEY_TOKENS) continue;
        link_position(x, tokens, x->n_seen);
        if (x->n_seen >= n_prompt) find_match(x, tokens);
    }
}

double zn_ngram_index_chance(const zn_ngram_index *x, uint32_t guess) {
    if (x->length == 0) return 0;
    uint32_t c = class_of(x->length + guess);
    return (x->hits[c] + PRIOR_TRIES * classes[c].chance) / (x->tries[c] + PRIOR_TRIES);
}

void zn_ngram_index_guess(const zn_ngram_index *x, int32_t *tokens, uint32_t count) {
    /* They go one at a time: where the text repeats closely, later guesses copy earlier ones. */
    for (uint32_t i = 0; i < count; i++) tokens[x->n_seen + i] = tokens[x->source + i];
}
