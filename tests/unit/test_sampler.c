#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "sample/sampler.h"
#include "zinc_error.h"

static void test_penalties(void **state) {
    (void)state;
    static const int32_t tokens[] = {9, 4, 7, /* the answer: */ 7, 2, 7, 0, /* drafts: */ 2, 5};
    static const struct {
        const char *name;
        float repeat, presence, frequency;
        uint32_t window, n_edits;
        int32_t ids[5];
        float scales[5], biases[5];
    } cases[] = {
        {"presence spares the prompt",
         1,
         0.5f,
         0,
         64,
         3,
         {0, 2, 7},
         {1, 1, 1},
         {-0.5f, -0.5f, -0.5f}},
        {"frequency counts", 1, 1, 0.25f, 5, 3, {0, 2, 7}, {1, 1, 1}, {-1.25f, -1.25f, -1.5f}},
        {"repeat covers the prompt", 2, 0, 0, 64, 5, {0, 2, 4, 7, 9}, {2, 2, 2, 2, 2}, {0}},
        {"only repeat has a window", 2, 0, 1, 2, 3, {0, 2, 7}, {2, 1, 2}, {-1, -1, -2}},
        {"no window", 2, 0, 1, 0, 3, {0, 2, 7}, {1, 1, 1}, {-1, -1, -2}},
    };
    for (size_t c = 0; c < ZN_COUNT(cases); c++) {
        const zn_sampling sampling = {.repeat_penalty = cases[c].repeat,
                                      .presence_penalty = cases[c].presence,
                                      .frequency_penalty = cases[c].frequency,
                                      .penalty_window = cases[c].window};
        zn_token_count counts[ZN_COUNT(tokens)];
        zn_tally tally = {.items = counts};
        zn_tally_follow(&tally, tokens + 3, 6);
        zn_tally_follow(&tally, tokens + 3, 4);
        int32_t ids[2 * ZN_COUNT(tokens)];
        zn_logit_edit edits[2 * ZN_COUNT(tokens)];
        uint32_t n = zn_sampler_repeat(&sampling, tokens, 7, ids, edits);
        n = zn_sampler_penalize(&sampling, &tally, ids, edits, n);
        if (n != cases[c].n_edits) fail_msg("%s: %u edits", cases[c].name, n);
        for (uint32_t i = 0; i < n; i++)
            if (ids[i] != cases[c].ids[i] || edits[i].scale != cases[c].scales[i] ||
                edits[i].bias != cases[c].biases[i])
                fail_msg("%s: edit %u", cases[c].name, i);
    }
}

static void test_bans_merge_with_penalties(void **state) {
    (void)state;
    int32_t ids[7] = {2, 5, 8}, banned_ids[] = {0, 5, 6, 9};
    zn_logit_edit edits[7] = {{2, -2}, {2, -5}, {2, -8}};
    static const int32_t want_ids[] = {0, 2, 5, 6, 8, 9};
    static const float want[] = {-INFINITY, -2, -INFINITY, -INFINITY, -8, -INFINITY};
    assert_int_equal(zn_sampler_ban(&(zn_banned){NULL, 0}, ids, edits, 3), 3);
    assert_int_equal(zn_sampler_ban(&(zn_banned){banned_ids, 4}, ids, edits, 3), 6);
    assert_memory_equal(ids, want_ids, sizeof want_ids);
    for (size_t i = 0; i < ZN_COUNT(want); i++) assert_true(edits[i].bias == want[i]);
}

/* The published outputs of SplitMix64 from state 0, which is where seed 0 starts it. */
static void test_random_stream(void **state) {
    (void)state;
    assert_true(zn_random(0, 0) == 0xe220a8397b1dcdaf);
    assert_true(zn_random(0, 1) == 0x6e789e6aa1b965f4);
}

/* Users try seeds 1, 2, 3, so the first draws of neighbouring seeds must be spread out too. */
static void test_uniform_numbers(void **state) {
    (void)state;
    enum { BINS = 16, DRAWS = 16000 };
    for (int across_seeds = 0; across_seeds < 2; across_seeds++) {
        double counts[BINS] = {0}, chi_squared = 0, each = (double)DRAWS / BINS;
        for (uint32_t i = 0; i < DRAWS; i++) {
            float controls[ZN_SAMPLE_COLUMNS];
            zn_sampler_controls(&(zn_sampling){.seed = across_seeds ? i : 7}, across_seeds ? 0 : i,
                                controls);
            float u = controls[ZN_SAMPLE_UNIFORM];
            assert_true(u >= 0 && u < 1);
            counts[(int)(u * BINS)]++;
        }
        for (int b = 0; b < BINS; b++) chi_squared += pow(counts[b] - each, 2) / each;
        assert_true(chi_squared < 37.7); /* p = 0.001 with 15 degrees of freedom */
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_penalties),
        cmocka_unit_test(test_bans_merge_with_penalties),
        cmocka_unit_test(test_random_stream),
        cmocka_unit_test(test_uniform_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
