/* The expert cache's policy, against a model of a device whose turns end late. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "conform/random.h"
#include "experts/policy.h"

enum { LAYERS = 3, EXPERTS = 16, ENTRIES = LAYERS * EXPERTS, TURNS = 400 };

static zn_gpu_policy started(uint32_t n_slots) {
    zn_gpu_policy p = {.n_layers = LAYERS, .n_experts = EXPERTS, .n_slots = n_slots};
    assert_true(zn_gpu_policy_start(&p));
    return p;
}

static void use(zn_gpu_policy *p, uint32_t layer, int32_t expert) {
    zn_gpu_policy_count(p, layer, &expert, 1, 1, false);
}

static void test_counts_halve_every_32_tokens(void **state) {
    (void)state;
    zn_gpu_policy p = started(1);
    int32_t prompt[33] = {5};
    zn_gpu_policy_count(&p, 0, prompt, 33, 1, true);
    use(&p, 1, 5);
    for (int i = 0; i < 32; i++) use(&p, 1, 0);
    zn_gpu_policy_count(&p, 2, prompt, 33, 1, false);
    assert_float_equal(p.counts[5], 0.5, 1e-4);
    assert_float_equal(p.counts[EXPERTS + 5], 0.5, 1e-4);
    assert_float_equal(p.counts[2 * EXPERTS + 5], 1, 0);
    zn_gpu_policy_release(&p);
}

/* The one slot starts with expert 0, and one more use beats its count by only 0.02. */
static void test_an_admission_needs_a_margin(void **state) {
    (void)state;
    zn_gpu_policy p = started(1);
    zn_gpu_admission admitted;
    const zn_gpu_turns idle = {0, 0, 1};
    use(&p, 0, 0);
    use(&p, 0, 7);
    assert_int_equal(zn_gpu_policy_promote(&p, idle, 1, &admitted), 0);
    use(&p, 0, 7);
    assert_int_equal(zn_gpu_policy_promote(&p, idle, 1, &admitted), 1);
    assert_true(admitted.entry == 7 && admitted.slot == 0 && p.slot_of[0] == -1);
    zn_gpu_policy_release(&p);
}

/* Layer 1 needs a slot. Layer 0's resident is used more than layer 2's, but the step is past it. */
static void test_a_prompt_evicts_from_the_layers_behind_it(void **state) {
    (void)state;
    zn_gpu_policy p = started(LAYERS);
    use(&p, 0, 0);
    zn_gpu_policy_hold(&p, EXPERTS, 1);
    zn_gpu_admission wanted[] = {
        {.entry = EXPERTS + 1}, {.entry = EXPERTS + 2}, {.entry = EXPERTS + 3}};
    assert_int_equal(zn_gpu_policy_demand(&p, (zn_gpu_turns){0, 1, 1}, 4, wanted, 3), 2);
    assert_true(wanted[0].slot == 0 && wanted[1].slot == 2 && p.slot_of[EXPERTS] == 1);
    zn_gpu_policy_release(&p);
}

/* Each layer starts with its experts 0 and 1. */
static void test_the_most_used_misses_are_predicted(void **state) {
    (void)state;
    zn_gpu_policy p = started(2 * LAYERS);
    zn_gpu_policy_count(&p, 1, (const int32_t[]){1, 1, 1, 9, 4, 9}, 6, 1, false);
    use(&p, 2, 7);
    zn_gpu_admission wanted[EXPERTS];
    assert_int_equal(zn_gpu_policy_predict(&p, 1, 2, wanted), 2);
    assert_true(wanted[0].entry == EXPERTS + 9 && wanted[1].entry == EXPERTS + 4);
    assert_int_equal(zn_gpu_policy_predict(&p, 1, EXPERTS, wanted), EXPERTS - 2);
    zn_gpu_policy_release(&p);
}

/* Returns the hits of a run in which `lag` turns are in flight, and the favourites change. */
static double simulate(uint32_t n_slots, uint64_t lag) {
    zn_gpu_policy p = started(n_slots);
    zn_random random = zn_random_from(n_slots, "policy");
    int32_t contents[ENTRIES], table[EXPERTS];
    uint64_t last_read[ENTRIES] = {0};
    uint32_t hits = 0;
    for (uint32_t slot = 0; slot < n_slots; slot++) contents[slot] = p.slots[slot].entry;
    for (uint64_t turn = 1; turn <= TURNS; turn++) {
        const zn_gpu_turns turns = {turn > lag ? turn - 1 - lag : 0, turn - 1, turn + !lag};
        zn_gpu_admission admitted[2];
        for (uint32_t i = zn_gpu_policy_promote(&p, turns, 2, admitted); i-- > 0;) {
            assert_true(last_read[admitted[i].slot] <= turns.ended);
            contents[admitted[i].slot] = (int32_t)admitted[i].entry;
        }
        for (uint32_t layer = 0; layer < LAYERS; layer++) {
            zn_gpu_policy_table(&p, layer, turn, table);
            for (uint32_t e = 0; e < EXPERTS; e++) {
                if (table[e] < 0) continue;
                assert_int_equal(contents[table[e]], layer * EXPERTS + e);
                last_read[table[e]] = turn;
            }
            int32_t chosen = (int32_t)(turn / 100 * 4 + zn_random_int(&random, 0, 2)) % EXPERTS;
            hits += table[chosen] >= 0;
            use(&p, layer, chosen);
        }
    }
    zn_gpu_policy_release(&p);
    return (double)hits / (TURNS * LAYERS);
}

/* Nine entries are in use at a time. A fixed half of the entries would hit half the time. */
static void test_no_slot_is_written_while_a_turn_may_read_it(void **state) {
    (void)state;
    for (uint64_t lag = 0; lag < 4; lag++) {
        assert_true(simulate(1, lag) > 0);
        assert_true(simulate(5, lag) > 0.2);
        assert_true(simulate(ENTRIES / 2, lag) > 0.9);
        assert_true(simulate(ENTRIES, lag) == 1);
    }
}

/* Each step, every layer chooses 8 of its last `among` experts. Returns the admissions of the last
 * 100. */
static uint32_t admissions_for(zn_gpu_policy *p, uint64_t *turn, uint32_t among, uint32_t *hits) {
    zn_random random = zn_random_from(among, "backoff");
    zn_gpu_admission admitted[32];
    uint32_t n = 0;
    for (int step = 0; step < 300; step++, ++*turn) {
        if (step == 200) n = *hits = 0;
        n += zn_gpu_policy_promote(p, (zn_gpu_turns){*turn, *turn, *turn + 1}, 32, admitted);
        for (uint32_t layer = 0; layer < p->n_layers; layer++) {
            int32_t ids[8];
            for (int i = 0; i < 8; i++) {
                ids[i] = 255 - (int32_t)zn_random_int(&random, 0, among - 1);
                *hits += p->slot_of[layer * p->n_experts + ids[i]] >= 0;
            }
            zn_gpu_policy_count(p, layer, ids, 1, 8, false);
        }
    }
    return n;
}

/* When favourites appear, more of them are missing than 300 steps at the slow rate could bring. */
static void test_admissions_back_off_while_they_gain_nothing(void **state) {
    (void)state;
    zn_gpu_policy p = {.n_layers = 32, .n_experts = 256, .n_slots = 4096, .most_backoff = 4};
    assert_true(zn_gpu_policy_start(&p));
    uint64_t turn = 0;
    uint32_t hits = 0;
    assert_in_range(admissions_for(&p, &turn, 256, &hits), 1, 100 * 32 / 8);
    assert_in_range(hits, 100 * 32 * 8 * 45 / 100, 100 * 32 * 8 * 55 / 100);
    uint32_t missing = 0;
    for (uint32_t entry = 0; entry < 32 * 256; entry++)
        missing += entry % 256 >= 156 && p.slot_of[entry] < 0;
    assert_true(missing > 300 * 32 / 8);
    admissions_for(&p, &turn, 100, &hits);
    assert_true(hits > 100 * 32 * 8 * 99 / 100);
    zn_gpu_policy_release(&p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_counts_halve_every_32_tokens),
        cmocka_unit_test(test_an_admission_needs_a_margin),
        cmocka_unit_test(test_a_prompt_evicts_from_the_layers_behind_it),
        cmocka_unit_test(test_the_most_used_misses_are_predicted),
        cmocka_unit_test(test_no_slot_is_written_while_a_turn_may_read_it),
        cmocka_unit_test(test_admissions_back_off_while_they_gain_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
