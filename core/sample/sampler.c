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

static int compare_keys(const void *a, const void *b) {
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

uint32_t zn_sampler_edits(const zn_sampling *sampling, const int32_t *tokens, uint32_t n_tokens,
                          uint32_t n_prompt, int32_t *ids, zn_logit_edit *edits) {
    if (sampling->repeat_penalty == 1 && sampling->presence_penalty == 0 &&
        sampling->frequency_penalty == 0)
        return 0;
    assert(sampling->penalty_window <= ZN_MAX_PENALTY_WINDOW);
    uint32_t n_keys = sampling->penalty_window < n_tokens ? sampling->penalty_window : n_tokens;
    uint32_t keys[ZN_MAX_PENALTY_WINDOW]; /* an id, then a bit that says it was generated */
    for (uint32_t i = 0, at = n_tokens - n_keys; i < n_keys; i++, at++)
        keys[i] = (uint32_t)tokens[at] << 1 | (at >= n_prompt);
    qsort(keys, n_keys, sizeof *keys, compare_keys);

    uint32_t n_edits = 0;
    for (uint32_t i = 0; i < n_keys; n_edits++) {
        uint32_t id = keys[i] >> 1, times = 0;
        for (; i < n_keys && keys[i] >> 1 == id; i++) times += keys[i] & 1;
        float penalty = sampling->presence_penalty + sampling->frequency_penalty * (float)times;
        ids[n_edits] = (int32_t)id;
        edits[n_edits] = (zn_logit_edit){sampling->repeat_penalty, times ? -penalty : 0};
    }
    return n_edits;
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

uint32_t zn_sampler_bias(const zn_logit_bias *biases, uint32_t n_biases, int32_t *ids,
                         zn_logit_edit *edits, uint32_t n) {
    return merge(biases, n_biases, bias_at, ids, edits, n);
}

uint32_t zn_sampler_ban(const zn_banned *banned, int32_t *ids, zn_logit_edit *edits, uint32_t n) {
    return merge(banned->ids, banned->count, ban_at, ids, edits, n);
}
