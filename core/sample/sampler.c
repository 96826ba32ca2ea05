#include "sample/sampler.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* SplitMix64's finaliser. */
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

uint32_t zn_sampler_ban(const zn_banned *banned, int32_t *ids, zn_logit_edit *edits, uint32_t n) {
    /* The old edits move to the end, and the merged ones never catch up with them. */
    uint32_t from = banned->count, end = from + n, to = 0;
    memmove(ids + from, ids, n * sizeof *ids);
    memmove(edits + from, edits, n * sizeof *edits);
    for (uint32_t next = 0; next < banned->count || from < end; to++) {
        if (next == banned->count || (from < end && ids[from] < banned->ids[next])) {
            ids[to] = ids[from];
            edits[to] = edits[from++];
            continue;
        }
        from += from < end && ids[from] == banned->ids[next];
        ids[to] = banned->ids[next++];
        edits[to] = (zn_logit_edit){1, -INFINITY};
    }
    return to;
}
