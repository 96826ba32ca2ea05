/* Prepares sampling: a counter-based RNG, repetition penalties, logit bias and banned tokens. */
#include "sample/sampler.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* This is SplitMix64's finaliser. */
static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

uint64_t zn_random(uint64_t seed, uint64_t index) {
    return mix(mix(seed) + (index + 1) * 0x9e3779b97f4a7c15);
}

void zn_sampler_controls(const zn_sampling *sampling, uint32_t index,
                         float controls[ZN_SAMPLE_COLUMNS]) {
    controls[ZN_SAMPLE_TEMPERATURE] = sampling->temperature;
    controls[ZN_SAMPLE_TOP_K] = (float)sampling->top_k;
    controls[ZN_SAMPLE_TOP_P] = sampling->top_p;
    controls[ZN_SAMPLE_MIN_P] = sampling->min_p;
    controls[ZN_SAMPLE_UNIFORM] = (float)(zn_random(sampling->seed, index) >> 40) * 0x1p-24f;
}

static int compare_ids(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

uint32_t zn_sampler_repeat(const zn_sampling *sampling, const int32_t *tokens, uint32_t n_tokens,
                           int32_t *ids, zn_logit_edit *edits) {
    if (sampling->repeat_penalty == 1) return 0;
    assert(sampling->penalty_window <= ZN_MAX_PENALTY_WINDOW);
    uint32_t n_recent = sampling->penalty_window < n_tokens ? sampling->penalty_window : n_tokens;
    memcpy(ids, tokens + n_tokens - n_recent, n_recent * sizeof *ids);
    qsort(ids, n_recent, sizeof *ids, compare_ids);
    uint32_t n_edits = 0;
    for (uint32_t i = 0; i < n_recent; i++) {
        if (n_edits > 0 && ids[i] == ids[n_edits - 1]) continue;
        ids[n_edits] = ids[i];
        edits[n_edits++] = (zn_logit_edit){sampling->repeat_penalty, 0};
    }
    return n_edits;
}

/* Returns the first item whose token is not below this one. */
static zn_token_count *place_in(const zn_tally *tally, int32_t token) {
    uint32_t low = 0, high = tally->n_items;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (tally->items[middle].token < token)
            low = middle + 1;
        else
            high = middle;
    }
    return tally->items + low;
}

static void count_token(zn_tally *tally, int32_t token) {
    zn_token_count *item = place_in(tally, token), *end = tally->items + tally->n_items;
    if (item == end || item->token != token) {
        memmove(item + 1, item, (end - item) * sizeof *item);
        *item = (zn_token_count){token, 0};
        tally->n_items++;
    }
    item->count++;
}

static void uncount_token(zn_tally *tally, int32_t token) {
    zn_token_count *item = place_in(tally, token);
    if (--item->count > 0) return;
    tally->n_items--;
    memmove(item, item + 1, (tally->items + tally->n_items - item) * sizeof *item);
}

void zn_tally_follow(zn_tally *tally, const int32_t *answer, uint32_t length) {
    while (tally->length < length) count_token(tally, answer[tally->length++]);
    while (tally->length > length) uncount_token(tally, answer[--tally->length]);
}

static int compare_biases(const void *a, const void *b) {
    return ((const zn_logit_bias *)a)->token - ((const zn_logit_bias *)b)->token;
}

uint32_t zn_sampler_sort_biases(const zn_logit_bias *biases, uint32_t n, zn_logit_bias *sorted) {
    if (n == 0) return 0;
    memcpy(sorted, biases, n * sizeof *sorted);
    qsort(sorted, n, sizeof *sorted, compare_biases);
    uint32_t last = 0;
    for (uint32_t i = 1; i < n; i++) {
        if (sorted[i].token == sorted[last].token)
            sorted[last].bias += sorted[i].bias;
        else
            sorted[++last] = sorted[i];
    }
    return last + 1;
}

/* `item` gives the list's biases, by rising token. */
static uint32_t merge(const void *list, uint32_t count, zn_logit_bias item(const void *, uint32_t),
                      int32_t *ids, zn_logit_edit *edits, uint32_t n) {
    if (count == 0) return n;
    /* The old edits move to the end, and the merged ones never catch up with them. */
    uint32_t from = count, end = from + n, to = 0;
    memmove(ids + from, ids, n * sizeof *ids);
    memmove(edits + from, edits, n * sizeof *edits);
    for (uint32_t next = 0; next < count || from < end; to++) {
        if (next == count || (from < end && ids[from] < item(list, next).token)) {
            ids[to] = ids[from];
            edits[to] = edits[from++];
            continue;
        }
        zn_logit_bias added = item(list, next++);
        edits[to] = from < end && ids[from] == added.token ? edits[from++] : (zn_logit_edit){1, 0};
        edits[to].bias += added.bias;
        ids[to] = added.token;
    }
    return to;
}

static zn_logit_bias bias_at(const void *biases, uint32_t i) {
    return ((const zn_logit_bias *)biases)[i];
}

static zn_logit_bias ban_at(const void *ids, uint32_t i) {
    return (zn_logit_bias){((const int32_t *)ids)[i], -INFINITY};
}

typedef struct {
    const zn_sampling *sampling;
    const zn_token_count *items;
} penalties;

static zn_logit_bias penalty_at(const void *list, uint32_t i) {
    const penalties *p = list;
    float frequency = p->sampling->frequency_penalty * (float)p->items[i].count;
    return (zn_logit_bias){p->items[i].token, -(p->sampling->presence_penalty + frequency)};
}

uint32_t zn_sampler_penalize(const zn_sampling *sampling, const zn_tally *tally, int32_t *ids,
                             zn_logit_edit *edits, uint32_t n) {
    return merge(&(penalties){sampling, tally->items}, tally->n_items, penalty_at, ids, edits, n);
}

uint32_t zn_sampler_bias(const zn_logit_bias *biases, uint32_t n_biases, int32_t *ids,
                         zn_logit_edit *edits, uint32_t n) {
    return merge(biases, n_biases, bias_at, ids, edits, n);
}

uint32_t zn_sampler_ban(const zn_banned *banned, int32_t *ids, zn_logit_edit *edits, uint32_t n) {
    return merge(banned->ids, banned->count, ban_at, ids, edits, n);
}
