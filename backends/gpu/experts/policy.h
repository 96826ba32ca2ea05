/* policy.h: which experts a cache keeps. It is LFU with exponential decay, and an admission test as
 * in TinyLFU. Admissions back off while they gain no hits. It touches no device and reads no clock,
 * so the same calls give the same cache.
 *
 * Time is counted in turns. A turn is device work that reads the cache through one version of its
 * table, and turns run in order. */
#ifndef ZN_GPU_EXPERTS_POLICY_H
#define ZN_GPU_EXPERTS_POLICY_H

#include <stdbool.h>
#include <stdint.h>

typedef struct zn_gpu_slot {
    int32_t entry;     /* -1 if it is empty */
    uint64_t arrival;  /* the first turn that finds the entry here */
    uint64_t last_use; /* nothing may be written here until that turn has ended */
} zn_gpu_slot;

/* A trial compares a few steps' hits with those of the cache as it was before them. */
typedef struct zn_gpu_trial {
    bool *was_resident; /* for each entry */
    uint32_t steps, admissions;
    int64_t gain;
} zn_gpu_trial;

/* An entry is one layer's expert, numbered layer * n_experts + expert. */
typedef struct zn_gpu_policy {
    uint32_t n_layers, n_experts, n_slots;
    float *counts;    /* for each entry: its uses, the older the less */
    int32_t *slot_of; /* for each entry, or -1 */
    zn_gpu_slot *slots;
    struct zn_gpu_ranked *coldest, *hottest; /* room for heaps of slots and of entries */
    zn_gpu_trial trial;
    uint32_t backoff, most_backoff; /* how often the limit on admissions is halved */
} zn_gpu_policy;

/* The caller must copy the entry's weights to the slot before the turn of its arrival. */
typedef struct zn_gpu_admission {
    uint32_t entry, slot;
} zn_gpu_admission;

/* Takes a policy that has only its three sizes and most_backoff, and deals the slots out evenly
 * over the layers. Returns false when out of memory. */
bool zn_gpu_policy_start(zn_gpu_policy *policy);
/* Accepts one that was never started. */
void zn_gpu_policy_release(zn_gpu_policy *policy);

/* Counts a layer's choices. Each row has `choices` ids. The rows of a prompt follow each other in
 * time, and any others are simultaneous. */
void zn_gpu_policy_count(zn_gpu_policy *policy, uint32_t layer, const int32_t *ids, uint32_t rows,
                         uint32_t choices, bool is_prompt);

/* Gives each of a layer's experts its slot in that turn, or -1. */
void zn_gpu_policy_table(const zn_gpu_policy *policy, uint32_t layer, uint64_t turn,
                         int32_t *table);

/* These are the turns that matter to a change of the cache. */
typedef struct zn_gpu_turns {
    uint64_t ended;   /* it and all before it */
    uint64_t queued;  /* the last that already has its table */
    uint64_t arrival; /* of what is admitted now */
} zn_gpu_turns;

/* This is for each step. Admits at most `limit` of the missing entries that are used more than the
 * least used resident. Returns how many. A slot that a queued turn may read is emptied now, and
 * serves a later call. */
uint32_t zn_gpu_policy_promote(zn_gpu_policy *policy, zn_gpu_turns turns, uint32_t limit,
                               zn_gpu_admission *admitted);

/* Keeps a resident entry where it is until that turn has ended. Accepts a missing one. */
void zn_gpu_policy_hold(zn_gpu_policy *policy, uint32_t entry, uint64_t turn);
/* Lists at most `limit` of a layer's missing entries, those used most of late, and returns how
 * many. It sets no slots. */
uint32_t zn_gpu_policy_predict(const zn_gpu_policy *policy, uint32_t layer, uint32_t limit,
                               zn_gpu_admission *wanted);
/* Admits missing entries of one layer that a turn needs, whatever their counts. It sets the slots
 * of the first so many that it finds room for, and returns how many. The step will still come to
 * the later layers, so their entries count for `bonus` more. */
uint32_t zn_gpu_policy_demand(zn_gpu_policy *policy, zn_gpu_turns turns, float bonus,
                              zn_gpu_admission *wanted, uint32_t n_wanted);

#endif
