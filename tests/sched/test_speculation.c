/* Drafts change the number of steps, and never an answer. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/engine.h"
#include "jobs.h"
#include "speculative/ngram_matcher.h"

static const zn_engine_options speculating = {
    .n_slots = N_SLOTS, .step_tokens = BUDGET, .serving = true, .speculates = true};

static void test_random_arrivals_with_each_drafter(void **state) {
    (void)state;
    const struct {
        const char *backend, *mtp, *key, *value;
        zn_drafter_kind drafter;
        bool may_fail;
    } cases[] = {
        {MOCK_MODULE, "0", "scheduler.kv_tokens", "384", .drafter = ZN_DRAFTER_NGRAM},
        {"cpu", "0", "speculation.step_drafts", "15", .drafter = ZN_DRAFTER_NGRAM},
        {MOCK_MODULE, "0", "speculation.draft", model_paths[kind], .drafter = ZN_DRAFTER_MODEL},
        {"cpu", "0", "speculation.draft", model_paths[(kind + 1) % 3], .drafter = ZN_DRAFTER_MODEL},
        {MOCK_MODULE, "1", "scheduler.checkpoints", "1", .drafter = ZN_DRAFTER_MTP},
        {MOCK_MODULE, "1", "mock.decline_op", "10", .drafter = ZN_DRAFTER_MTP},
        {MOCK_MODULE, "1", "mock.flaky", "97", ZN_DRAFTER_MTP, .may_fail = true},
        {MOCK_MODULE, "1", "backend.device", "0,1", .drafter = ZN_DRAFTER_MTP},
        {MOCK_MODULE, "1", "offload.layers", "1", .drafter = ZN_DRAFTER_MTP},
        {MOCK_MODULE, "1", "mock.no_replay", "1", .drafter = ZN_DRAFTER_MTP},
        {MOCK_MODULE, "1", "mock.decline_op", "18", .drafter = ZN_DRAFTER_MTP},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        bool lacks_layer = cases[i].drafter == ZN_DRAFTER_MTP && kind != SMALL_HYBRID;
        if (lacks_layer && !cases[i].may_fail) continue;
        /* Earlier answers would leave few steps to any other drafter. */
        const char *history = cases[i].drafter == ZN_DRAFTER_NGRAM ? "1000" : "0";
        zn_engine *engine =
            open_engine(cases[i].backend, speculating,
                        SETTINGS("speculation.mtp", cases[i].mtp, "speculation.lookup_history",
                                 history, cases[i].key, cases[i].value));
        zn_draft_counts counts = run_random_arrivals(engine, (i + 9) << 32, cases[i].may_fail)
                                     .drafts[lacks_layer ? ZN_DRAFTER_NGRAM : cases[i].drafter];
        if (counts.accepted == 0 || counts.accepted >= counts.drafted) fail_msg("row %zu", i);
    }
}

/* The arrivals are greedy and sampled, with masks and without, and each answer must be the one that
 * its seed gives alone. */
static void test_random_arrivals_with_each_trained_drafter(void **state) {
    (void)state;
    static const char *const settings[][2] = {{"scheduler.checkpoints", "1"},
                                              {"backend.device", "0,1"},
                                              {"offload.layers", "1"},
                                              {"scheduler.kv_tokens", "384"}};
    char path[64];
    snprintf(path, sizeof path, "%s-drafter", model_paths[kind]);
    for (small_drafter drafter = SMALL_MTP; drafter <= SMALL_EAGLE3; drafter++) {
        zn_error err;
        check(write_small_drafter(drafter, kind, path, &err), &err);
        const char *const *more = settings[(drafter + kind) % ZN_COUNT(settings)];
        zn_engine *engine =
            open_engine(MOCK_MODULE, speculating,
                        SETTINGS("speculation.draft", path, "speculation.draft_vocabulary", "40",
                                 more[0], more[1]));
        unlink(path);
        zn_draft_counts counts =
            run_random_arrivals(engine, (uint64_t)(drafter + 50) << 32, false)
                .drafts[drafter <= SMALL_ASSISTANT ? ZN_DRAFTER_MTP : ZN_DRAFTER_MODEL];
        if (counts.accepted == 0 || counts.accepted >= counts.drafted)
            fail_msg("drafter %d: %d of %d", drafter, (int)counts.accepted, (int)counts.drafted);
    }
}

static zn_draft_counts run_alone(zn_engine *engine, job *j, zn_drafter_kind drafter) {
    start(engine, 0, j);
    finish_all(engine);
    assert_as_alone(j, finish_of(engine, 0));
    return zn_engine_result(engine, 0)->drafts[drafter];
}

static void test_repeated_text_is_looked_up_and_random_text_is_not(void **state) {
    (void)state;
    zn_engine *engine = open_engine(MOCK_MODULE, speculating, SETTINGS("speculation.mtp", "0"));
    job j = make_job(1, 20, 200);
    j.sampling.temperature = 1e4f;
    assert_true(run_alone(engine, &j, ZN_DRAFTER_NGRAM).drafted < 5);
    /* The same seed draws the same tokens again, and now the prompt has them. */
    j.n_prompt = 150;
    j.max_tokens = 120;
    uint64_t steps = zn_engine_statistics(engine).steps;
    assert_true(run_alone(engine, &j, ZN_DRAFTER_NGRAM).accepted > 70);
    assert_true(zn_engine_statistics(engine).steps - steps < 60);
    close_with_no_leak(engine);
}

/* Nothing repeats within these answers, so whatever is accepted comes from an earlier one. */
static bool is_looked_up(zn_engine *engine, uint64_t seed, uint8_t salt) {
    job j = make_job(seed, 20, 60);
    j.sampling.temperature = 1e4f;
    j.salt.bytes[31] = salt;
    zn_draft_counts counts = run_alone(engine, &j, ZN_DRAFTER_NGRAM);
    assert_true(counts.accepted > 45 || counts.drafted < 4);
    return counts.accepted > 45;
}

static void test_earlier_answers_are_looked_up_by_their_salt(void **state) {
    (void)state;
    /* The ring has room for three answers, with their prompts and salts. */
    static const struct {
        uint8_t seed, salt;
        bool is_found;
    } turns[] = {{1, 0, false}, {1, 1, false}, {1, 0, true},  {1, 1, true}, {2, 0, false},
                 {3, 0, false}, {4, 0, false}, {1, 1, false}, {3, 0, true}, {3, 2, false}};
    zn_engine *engine =
        open_engine(MOCK_MODULE, speculating,
                    SETTINGS("speculation.mtp", "0", "speculation.lookup_history", "300"));
    for (size_t i = 0; i < ZN_COUNT(turns); i++)
        if (is_looked_up(engine, turns[i].seed, turns[i].salt) != turns[i].is_found)
            fail_msg("turn %zu", i);
    close_with_no_leak(engine);

    static const char *const switches[] = {"speculation.lookup_history", "scheduler.prefix_cache"};
    for (size_t i = 0; i < ZN_COUNT(switches); i++) {
        engine = open_engine(MOCK_MODULE, speculating,
                             SETTINGS("speculation.mtp", "0", switches[i], "0"));
        for (size_t turn = 0; turn < 2; turn++) assert_false(is_looked_up(engine, 1, 0));
        close_with_no_leak(engine);
    }
}

/* A letter is a token. The text's last letters are matched in itself and in the earlier answers. */
static void test_the_longest_matches_vote(void **state) {
    (void)state;
    static const struct {
        const char *name, *answers[3], *text, *guesses;
    } cases[] = {
        {"the majority beats the latest", {"abcde", "abcde", "abcxy"}, "abc", "de"},
        {"a long match beats two short ones", {"uvwabcde", "abcxy", "abcxy"}, "uvwabc", "de"},
        {"the vote is taken again at a fork", {"abcdef", "abcdxy", "abcdef"}, "abc", "def"},
        {"the text has a vote", {"abcx", "abcd"}, "abcxabc", "xabcxabcxabcxabc"},
        {"no match spans two answers", {"xab", "cde"}, "abc", ""},
        {"two tokens are no match", {"abcde"}, "xbc", ""},
    };
    const zn_content_hash salt = {{7}};
    zn_ngram_index *history = zn_ngram_index_create(100);
    zn_ngram_matcher m = {.own = zn_ngram_index_create(20), .history = history};
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        zn_ngram_index_clear(history);
        for (size_t a = 0; a < ZN_COUNT(cases[i].answers) && cases[i].answers[a]; a++) {
            zn_ngram_index_begin_text(history, &salt);
            for (const char *at = cases[i].answers[a]; *at; at++)
                zn_ngram_index_append(history, *at, true);
        }
        int32_t tokens[20];
        uint32_t count = strlen(cases[i].text);
        for (uint32_t t = 0; t < count; t++) tokens[t] = (unsigned char)cases[i].text[t];
        zn_ngram_matcher_begin(&m, &salt);
        zn_ngram_matcher_follow(&m, tokens, count, count);
        char guesses[ZN_COUNT(m.guesses) + 1] = "";
        for (uint32_t g = 0; g < m.n_guesses; g++) guesses[g] = (char)m.guesses[g];
        if (strcmp(guesses, cases[i].guesses) != 0) fail_msg("%s: '%s'", cases[i].name, guesses);
    }
    zn_ngram_index_destroy(m.own);
    zn_ngram_index_destroy(history);
}

/* The text's end has matched "abcdefghijkl" in itself. */
static void test_look_up_is_merged_with_drafts(void **state) {
    (void)state;
    static const struct {
        const char *name, *drafts;
        float chance;
        uint32_t n_kept;
        const char *guesses;
    } cases[] = {
        {"it goes on past drafts that agree", "de", 0.8f, 2, "defghijkl.abcdef"},
        {"a short match gives way", "xy", 0.8f, 2, "xy"},
        {"it overrules a poor drafter", "xy", 0.1f, 0, "defghijkl.abcdef"},
        {"drafts that agree make it stronger", "defghijklxy", 0.8f, 9, "defghijkl.abcdef"},
    };
    const zn_content_hash salt = {{7}};
    zn_ngram_matcher m = {.own = zn_ngram_index_create(20)};
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        static const char text[] = "abcdefghijkl.abc";
        int32_t tokens[40];
        uint32_t count = strlen(text), n_drafts = strlen(cases[i].drafts);
        for (uint32_t t = 0; t < count + n_drafts; t++)
            tokens[t] = (unsigned char)(t < count ? text[t] : cases[i].drafts[t - count]);
        zn_ngram_matcher_begin(&m, &salt);
        zn_ngram_matcher_follow(&m, tokens, count, count);
        uint32_t n_kept = zn_ngram_matcher_merge(&m, tokens + count, n_drafts, cases[i].chance);
        char guesses[ZN_COUNT(m.guesses) + 1] = "";
        for (uint32_t g = 0; g < m.n_guesses; g++) guesses[g] = (char)m.guesses[g];
        if (n_kept != cases[i].n_kept || strcmp(guesses, cases[i].guesses) != 0)
            fail_msg("%s: %u, '%s'", cases[i].name, n_kept, guesses);
    }
    zn_ngram_index_destroy(m.own);
}

/* The second prompt holds its own answer, whose first token makes a match of three. That is too
 * weak to draft from until the drafter bears it out. */
static void test_look_up_runs_past_a_drafters_last_draft(void **state) {
    (void)state;
    char path[64];
    zn_error err;
    snprintf(path, sizeof path, "%s-drafter", model_paths[kind]);
    check(write_small_drafter(SMALL_DFLASH, kind, path, &err), &err);
    zn_engine *engine = open_engine(MOCK_MODULE, speculating,
                                    SETTINGS("speculation.draft", path, "speculation.draft_tokens",
                                             "3", "speculation.lookup_history", "0"));
    unlink(path);
    /* It is as large as the model, which no real one is. */
    zn_planner_drafter(engine->speculation.planner, ZN_DRAFTER_MODEL)->terms.start_cost = 0.1;
    job first = make_job(1, 3, 16);
    first.sampling.temperature = 1e4f;
    zn_draft_counts counts = run_alone(engine, &first, ZN_DRAFTER_MODEL);
    assert_true(counts.accepted > 0 && counts.drafted <= 3 * counts.steps);

    job again = first;
    again.n_prompt = first.n_tokens + 2;
    again.tokens[first.n_tokens] = first.tokens[1];
    again.tokens[first.n_tokens + 1] = first.tokens[2];
    counts = run_alone(engine, &again, ZN_DRAFTER_MODEL);
    assert_true(counts.accepted > 3 * counts.steps);
    close_with_no_leak(engine);
}

/* The second answer repeats the first, so every draft is right. */
static void test_the_planner_goes_by_the_measured_cost_of_rows(void **state) {
    (void)state;
    static const struct {
        const char *name, *percents;
        double least, most; /* drafts in a step that has any */
    } cases[] = {
        {"rows are cheap", "105 110 120", 10, 15},
        {"only four are", "110 2000 2000", 2.5, 3},
        {"the first three drafts do not pay alone", "500 500 500", 10, 15},
        {"none pays", "2000 2000 2000", 0, 0},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        setenv("MOCK_STEP_PERCENTS", cases[i].percents, 1);
        zn_engine *engine = open_engine(MOCK_MODULE, speculating, SETTINGS("speculation.mtp", "0"));
        unsetenv("MOCK_STEP_PERCENTS");
        job j = make_job(1, 20, 100);
        j.sampling.temperature = 1e4f;
        run_alone(engine, &j, ZN_DRAFTER_NGRAM);
        zn_draft_counts counts = run_alone(engine, &j, ZN_DRAFTER_NGRAM);
        double mean = (double)counts.drafted / fmax((double)counts.steps, 1);
        if (mean < cases[i].least || mean > cases[i].most) fail_msg("%s: %g", cases[i].name, mean);
        close_with_no_leak(engine);
    }
}

static void test_embedding_on_the_host_does_not_make_drafts_dearer(void **state) {
    (void)state;
    uint64_t drafted[2];
    for (size_t embeds = 0; embeds < 2; embeds++) {
        zn_engine *engine = open_engine(
            MOCK_MODULE, speculating,
            SETTINGS("scheduler.run_ahead", "0", "mock.decline_op", embeds ? "1" : "0"));
        job j = make_job(1, 20, 100);
        j.narrow = true;
        j.sampling.temperature = 3;
        drafted[embeds] = run_alone(engine, &j, ZN_DRAFTER_NGRAM).drafted;
        close_with_no_leak(engine);
    }
    assert_true(drafted[0] > 0);
    assert_int_equal(drafted[0], drafted[1]);
}

enum { DRAWS = 1500 };

/* Counts the second tokens of answers, and returns how many drafts were accepted. */
static uint64_t count_draws(zn_engine *engine, uint64_t first_seed, double counts[SMALL_VOCAB]) {
    for (uint32_t i = 0; i < DRAWS; i++) {
        job j = make_job(1, 2, 3);
        j.sampling = (zn_sampling){.temperature = 1,
                                   .top_p = 1,
                                   .top_k = 4,
                                   .repeat_penalty = 3,
                                   .penalty_window = 9,
                                   .seed = first_seed + i};
        j.forced_drafts = 2;
        start(engine, 0, &j);
        finish_all(engine);
        counts[j.tokens[3]]++;
    }
    const zn_engine_stats stats = zn_engine_statistics(engine);
    return stats.drafts[ZN_DRAFTER_MODEL].accepted;
}

/* Chi-squared between answers with drafts from that file and, from other seeds, without. */
static uint64_t assert_drawn_alike(const char *drafter, const double plain[SMALL_VOCAB]) {
    zn_engine *engine = open_engine("cpu", speculating, SETTINGS("speculation.draft", drafter));
    double counts[SMALL_VOCAB] = {0}, chi_squared = 0, n_cells = 0;
    uint64_t n_accepted = count_draws(engine, DRAWS, counts);
    for (size_t t = 0; t < SMALL_VOCAB; t++) {
        double both = plain[t] + counts[t];
        n_cells += both > 0;
        if (both > 0) chi_squared += pow(plain[t] - counts[t], 2) / both;
    }
    assert_true(n_cells >= 4 && chi_squared < n_cells + 4 * sqrt(2 * n_cells));
    const zn_engine_stats stats = zn_engine_statistics(engine);
    assert_true(stats.drafts[ZN_DRAFTER_MODEL].steps + stats.drafts[ZN_DRAFTER_MTP].steps >= DRAWS);
    zn_engine_close(engine);
    return n_accepted;
}

static void test_the_distribution_is_unchanged(void **state) {
    (void)state;
    double plain[SMALL_VOCAB] = {0};
    count_draws(alone, 0, plain);
    assert_true(assert_drawn_alike(model_paths[kind], plain) > DRAWS / 4);
    char path[64];
    snprintf(path, sizeof path, "%s-drafter", model_paths[kind]);
    for (small_drafter drafter = SMALL_MTP; drafter <= SMALL_EAGLE3; drafter++) {
        zn_error err;
        check(write_small_drafter(drafter, kind, path, &err), &err);
        assert_drawn_alike(path, plain);
        unlink(path);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_arrivals_with_each_drafter),
        cmocka_unit_test(test_random_arrivals_with_each_trained_drafter),
        cmocka_unit_test(test_repeated_text_is_looked_up_and_random_text_is_not),
        cmocka_unit_test(test_earlier_answers_are_looked_up_by_their_salt),
        cmocka_unit_test(test_the_longest_matches_vote),
        cmocka_unit_test(test_look_up_is_merged_with_drafts),
        cmocka_unit_test(test_look_up_runs_past_a_drafters_last_draft),
        cmocka_unit_test(test_the_planner_goes_by_the_measured_cost_of_rows),
        cmocka_unit_test(test_embedding_on_the_host_does_not_make_drafts_dearer),
        cmocka_unit_test(test_the_distribution_is_unchanged),
    };
    return run_on_each_kind(tests, ZN_COUNT(tests));
}
