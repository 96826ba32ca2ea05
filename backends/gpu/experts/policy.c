/* policy.c: the expert cache's admission and eviction. */
#include "policy.h"

#include <stdlib.h>

#include "arithmetic.h"

/* Counts halve every 32 tokens. */
#define DECAY 0.97857206F
/* An entry must beat a resident by this much. That keeps LRU's hits for a third of its uploads. */
#define MARGIN 0.5F
/* A smaller count becomes 0, since arithmetic on subnormals is slow. */
#define LEAST_COUNT 1e-12F

/* At most one slot in so many is kept empty for admissions. */
enum { SLOTS_A_SPARE = 8 };
/* A trial lasts at least so many steps, and fails only once it has had so many admissions. */
enum { TRIAL_STEPS = 16, TRIAL_ADMISSIONS = 128, BACKOFF_STEP = 2 };

typedef struct zn_gpu_ranked {
    float key;
    uint32_t index;
} ranked;

/* A heap has its least key on top. */
typedef struct heap {
    ranked *items;
    uint32_t count;
} heap;

static void sift_down(heap *h, uint32_t at) {
    ranked moved = h->items[at];
    for (uint32_t child; (child = 2 * at + 1) < h->count; at = child) {
        child += child + 1 < h->count && h->items[child + 1].key < h->items[child].key;
        if (h->items[child].key >= moved.key) break;
        h->items[at] = h->items[child];
    }
    h->items[at] = moved;
}

static void heapify(heap *h) {
    for (uint32_t at = h->count / 2; at-- > 0;) sift_down(h, at);
}

static uint32_t pop(heap *h) {
    uint32_t index = h->items[0].index;
    h->items[0] = h->items[--h->count];
    sift_down(h, 0);
    return index;
}

static void evict(zn_gpu_policy *p, uint32_t slot) {
    if (p->slots[slot].entry >= 0) p->slot_of[p->slots[slot].entry] = -1;
    p->slots[slot].entry = -1;
}

static zn_gpu_admission admit(zn_gpu_policy *p, uint32_t entry, uint32_t slot, uint64_t arrival) {
    evict(p, slot);
    p->slots[slot] = (zn_gpu_slot){(int32_t)entry, arrival, arrival};
    p->slot_of[entry] = (int32_t)slot;
    return (zn_gpu_admission){entry, slot};
}

bool zn_gpu_policy_start(zn_gpu_policy *p) {
    size_t n_entries = (size_t)p->n_layers * p->n_experts;
    assert(p->n_slots > 0 && p->n_slots <= n_entries);
    p->counts = calloc(n_entries, sizeof *p->counts);
    p->slot_of = malloc(n_entries * sizeof *p->slot_of);
    p->slots = calloc(p->n_slots, sizeof *p->slots);
    p->coldest = malloc(p->n_slots * sizeof *p->coldest);
    p->hottest = malloc(n_entries * sizeof *p->hottest);
    p->trial.was_resident = malloc(n_entries * sizeof *p->trial.was_resident);
    if (!p->counts || !p->slot_of || !p->slots || !p->coldest || !p->hottest ||
        !p->trial.was_resident)
        return false;
    for (uint32_t entry = 0, slot = 0; entry < n_entries; entry++) {
        bool is_dealt = entry % p->n_experts * p->n_layers + entry / p->n_experts < p->n_slots;
        p->slot_of[entry] = is_dealt ? (int32_t)slot : -1;
        if (is_dealt) p->slots[slot++].entry = (int32_t)entry;
    }
    return true;
}

void zn_gpu_policy_release(zn_gpu_policy *p) {
    free(p->counts);
    free(p->slot_of);
    free(p->slots);
    free(p->coldest);
    free(p->hottest);
    free(p->trial.was_resident);
}

void zn_gpu_policy_count(zn_gpu_policy *p, uint32_t layer, const int32_t *ids, uint32_t rows,
                         uint32_t choices, bool is_prompt) {
    float *counts = p->counts + (size_t)layer * p->n_experts, kept = DECAY;
    for (uint32_t row = 1; is_prompt && row < rows && kept > LEAST_COUNT; row++) kept *= DECAY;
    for (uint32_t e = 0; e < p->n_experts; e++)
        counts[e] = counts[e] * kept < LEAST_COUNT ? 0 : counts[e] * kept;
    for (uint32_t i = 0; p->trial.steps > 0 && i < rows * choices; i++) {
        size_t entry = (size_t)layer * p->n_experts + ids[i];
        p->trial.gain += (p->slot_of[entry] >= 0) - p->trial.was_resident[entry];
    }
    float weight = 1;
    for (size_t row = rows; row-- > 0 && weight > LEAST_COUNT; weight *= is_prompt ? DECAY : 1)
        for (uint32_t i = 0; i < choices; i++) counts[ids[row * choices + i]] += weight;
}

void zn_gpu_policy_table(const zn_gpu_policy *p, uint32_t layer, uint64_t turn, int32_t *table) {
    const int32_t *slot_of = p->slot_of + (size_t)layer * p->n_experts;
    for (uint32_t e = 0; e < p->n_experts; e++)
        table[e] = slot_of[e] >= 0 && p->slots[slot_of[e]].arrival <= turn ? slot_of[e] : -1;
}

/* Returns the missing entries with counts above `floor`, the most used on top. */
static heap find_candidates(const zn_gpu_policy *p, float floor) {
    heap found = {p->hottest, 0};
    for (uint32_t entry = 0; entry < p->n_layers * p->n_experts; entry++)
        if (p->counts[entry] > floor && p->slot_of[entry] < 0)
            found.items[found.count++] = (ranked){-p->counts[entry], entry};
    heapify(&found);
    return found;
}

/* Where routing has no locality, the gain is a sum of noise, whose deviation is under the root of
 * the admissions. It must be three times that. A few admissions go on regardless, and show when
 * they pay again. */
static void step_trial(zn_gpu_policy *p) {
    zn_gpu_trial *t = &p->trial;
    bool has_paid = t->gain > 0 && t->gain * t->gain > 9 * (int64_t)t->admissions;
    if (t->steps >= TRIAL_STEPS && (has_paid || t->admissions >= TRIAL_ADMISSIONS)) {
        p->backoff = has_paid ? 0 : (uint32_t)zn_min(p->backoff + BACKOFF_STEP, p->most_backoff);
        t->steps = 0;
    }
    if (t->steps++ > 0) return;
    t->admissions = 0;
    t->gain = 0;
    for (uint32_t entry = 0; entry < p->n_layers * p->n_experts; entry++)
        t->was_resident[entry] = p->slot_of[entry] >= 0;
}

uint32_t zn_gpu_policy_promote(zn_gpu_policy *p, zn_gpu_turns turns, uint32_t limit,
                               zn_gpu_admission *admitted) {
    /* The residents are listed from the start of the room, and the writable slots from its end. */
    heap residents = {p->coldest, 0};
    ranked *end = p->coldest + p->n_slots, *writable = end;
    uint32_t n_empty = 0, spare = (uint32_t)zn_min(limit, p->n_slots / SLOTS_A_SPARE), n = 0;
    for (uint32_t slot = 0; slot < p->n_slots; slot++) {
        const zn_gpu_slot *s = &p->slots[slot];
        n_empty += s->entry < 0;
        if (s->entry < 0 && s->last_use <= turns.ended) (--writable)->index = slot;
        if (s->entry >= 0 && s->last_use <= turns.queued)
            residents.items[residents.count++] = (ranked){p->counts[s->entry], slot};
    }
    step_trial(p);
    limit = (uint32_t)zn_ceil_div(limit, 1U << p->backoff);
    heapify(&residents);
    bool must_evict = n_empty <= spare && residents.count > 0;
    heap candidates = find_candidates(p, MARGIN + (must_evict ? residents.items[0].key : 0));
    while (candidates.count > 0 && n < limit) {
        uint32_t entry = pop(&candidates);
        if (n_empty <= spare) {
            if (!residents.count || p->counts[entry] <= residents.items[0].key + MARGIN) break;
            uint32_t victim = pop(&residents);
            evict(p, victim);
            p->slots[victim].last_use = turns.queued;
            if (turns.queued <= turns.ended) (--writable)->index = victim;
            n_empty++;
        }
        if (writable == end) continue;
        admitted[n++] = admit(p, entry, (writable++)->index, turns.arrival);
        n_empty--;
    }
    p->trial.admissions += n;
    return n;
}

void zn_gpu_policy_hold(zn_gpu_policy *p, uint32_t entry, uint64_t turn) {
    if (p->slot_of[entry] < 0) return;
    zn_gpu_slot *s = &p->slots[p->slot_of[entry]];
    s->last_use = zn_max(s->last_use, turn);
}

uint32_t zn_gpu_policy_predict(const zn_gpu_policy *p, uint32_t layer, uint32_t limit,
                               zn_gpu_admission *wanted) {
    heap missing = {p->hottest, 0};
    for (uint32_t entry = layer * p->n_experts; entry < (layer + 1) * p->n_experts; entry++)
        if (p->slot_of[entry] < 0)
            missing.items[missing.count++] = (ranked){-p->counts[entry], entry};
    heapify(&missing);
    uint32_t n = (uint32_t)zn_min(limit, missing.count);
    for (uint32_t i = 0; i < n; i++) wanted[i].entry = pop(&missing);
    return n;
}

uint32_t zn_gpu_policy_demand(zn_gpu_policy *p, zn_gpu_turns turns, float bonus,
                              zn_gpu_admission *wanted, uint32_t n_wanted) {
    if (n_wanted == 0) return 0;
    p->trial.steps = 0;
    int32_t later = (int32_t)((wanted[0].entry / p->n_experts + 1) * p->n_experts);
    heap victims = {p->coldest, 0};
    for (uint32_t slot = 0; slot < p->n_slots; slot++) {
        int32_t entry = p->slots[slot].entry;
        if (p->slots[slot].last_use > turns.ended) continue;
        float key = entry < 0 ? -1 : p->counts[entry] + (entry >= later ? bonus : 0);
        victims.items[victims.count++] = (ranked){key, slot};
    }
    heapify(&victims);
    uint32_t n = (uint32_t)zn_min(n_wanted, victims.count);
    for (uint32_t i = 0; i < n; i++)
        wanted[i] = admit(p, wanted[i].entry, pop(&victims), turns.arrival);
    return n;
}
