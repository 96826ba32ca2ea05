#include "sched/lookup.h"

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

/* How often a match of at least that length goes on, before the text has shown otherwise. */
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

bool zn_lookup_init(zn_lookup *l, uint32_t context) {
    *l = (zn_lookup){.n_buckets = 1};
    while (l->n_buckets < context && l->n_buckets < MAX_BUCKETS) l->n_buckets *= 2;
    l->latest = calloc(l->n_buckets, sizeof *l->latest);
    l->earlier = calloc((size_t)context + 2, sizeof *l->earlier);
    return l->latest && l->earlier;
}

void zn_lookup_free(zn_lookup *l) {
    free(l->latest);
    free(l->earlier);
}

void zn_lookup_reset(zn_lookup *l) {
    if (l->n_seen > 0) memset(l->latest, 0, l->n_buckets * sizeof *l->latest);
    *l = (zn_lookup){.latest = l->latest, .earlier = l->earlier, .n_buckets = l->n_buckets};
}

static void score(zn_lookup *l, bool hit) {
    uint32_t c = class_of(l->length);
    float kept = l->tries[c] < MEMORY ? 1 : 0.5f;
    l->tries[c] = kept * l->tries[c] + 1;
    l->hits[c] = kept * l->hits[c] + (float)hit;
    l->length = hit ? l->length + 1 : 0;
    l->source++;
}

static void link_position(zn_lookup *l, const int32_t *tokens, uint32_t at) {
    uint64_t key = 0;
    for (uint32_t i = at - KEY_TOKENS; i < at; i++) key = (key + tokens[i]) * 0x9e3779b97f4a7c15;
    uint32_t *bucket = &l->latest[key >> 40 & (l->n_buckets - 1)];
    l->earlier[at] = *bucket;
    *bucket = at;
}

static void find_match(zn_lookup *l, const int32_t *tokens) {
    uint32_t end = l->n_seen, at = l->earlier[end];
    for (uint32_t n = 0; at && n < MAX_CANDIDATES && l->length < LONG_MATCH;
         n++, at = l->earlier[at]) {
        uint32_t length = 0;
        while (length < at && length < LONG_MATCH &&
               tokens[at - 1 - length] == tokens[end - 1 - length])
            length++;
        if (length < KEY_TOKENS || length <= l->length) continue;
        l->source = at;
        l->length = length;
    }
}

void zn_lookup_follow(zn_lookup *l, const int32_t *tokens, uint32_t n_tokens, uint32_t n_prompt) {
    while (l->n_seen < n_tokens) {
        if (l->length > 0) score(l, tokens[l->source] == tokens[l->n_seen]);
        if (++l->n_seen < KEY_TOKENS) continue;
        link_position(l, tokens, l->n_seen);
        if (l->n_seen >= n_prompt) find_match(l, tokens);
    }
}

double zn_lookup_chance(const zn_lookup *l, uint32_t index) {
    if (l->length == 0) return 0;
    uint32_t c = class_of(l->length + index);
    return (l->hits[c] + PRIOR_TRIES * classes[c].chance) / (l->tries[c] + PRIOR_TRIES);
}

void zn_lookup_guess(const zn_lookup *l, int32_t *tokens, uint32_t count) {
    /* One at a time: where the text repeats closely, later guesses copy earlier ones. */
    for (uint32_t i = 0; i < count; i++) tokens[l->n_seen + i] = tokens[l->source + i];
}
