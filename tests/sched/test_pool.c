/* Requests that share a small pool and the prefix cache. */
#include <string.h>

#include "jobs.h"

static const zn_engine_options serving = {
    .n_slots = N_SLOTS, .step_tokens = BUDGET, .serving = true};

static void test_random_arrivals(void **state) {
    (void)state;
    static const struct {
        const char *backend, *kv_tokens, *key, *value;
        bool reuses, spills, may_fail;
    } cases[] = {
        {MOCK_MODULE, "0", "scheduler.checkpoints", "1", .reuses = true, .spills = true},
        {MOCK_MODULE, "384", NULL, NULL, .reuses = true, .spills = true},
        {MOCK_MODULE, "512", "scheduler.cache_ram_mib", "0", .reuses = true},
        {MOCK_MODULE, "512", "mock.flaky", "97", .reuses = true, .spills = true, .may_fail = true},
        /* With ATTENTION on the CPU, a hybrid model has state on both devices. */
        {MOCK_MODULE, "512", "mock.decline_op", "10", .reuses = true, .spills = true},
        {MOCK_MODULE, "512", "backend.device", "0,1", .reuses = true, .spills = true},
        {MOCK_MODULE, "512", "offload.layers", "1", .reuses = true, .spills = true},
        {"cpu", "320", "scheduler.prefix_cache", "0", .reuses = false},
    };
    uint64_t pauses = 0;
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        zn_engine *engine = open_engine(
            cases[i].backend, serving,
            SETTINGS("scheduler.kv_tokens", cases[i].kv_tokens, cases[i].key, cases[i].value));
        zn_engine_stats stats = run_random_arrivals(engine, i << 32, cases[i].may_fail);
        if ((stats.reused_tokens > 0) != cases[i].reuses ||
            (stats.spilled_bytes > 0) != cases[i].spills)
            fail_msg("row %zu", i);
        pauses += stats.preemptions;
    }
    assert_true(pauses > 0);
}

static void test_random_arrivals_in_a_pool_for_each(void **state) {
    (void)state;
    const zn_engine_options options = {.n_slots = N_SLOTS, .step_tokens = BUDGET, .checkpoints = 1};
    zn_engine *engine = open_engine(MOCK_MODULE, options, SETTINGS("mock.decline_op", "11"));
    zn_engine_stats stats = run_random_arrivals(engine, 1 << 20, false);
    assert_int_equal(stats.preemptions + stats.spilled_bytes, 0);
    assert_true(stats.cache_hits > 0);
}

/* Each needs the whole pool in the end, and the last cannot even begin beside the others. */
static void test_requests_that_fit_only_alone_all_finish(void **state) {
    (void)state;
    static const char *const ram[] = {"0", "1"};
    for (size_t i = 0; i < ZN_COUNT(ram); i++) {
        zn_engine *engine =
            open_engine(MOCK_MODULE, serving,
                        SETTINGS("scheduler.kv_tokens", "300", "scheduler.cache_ram_mib", ram[i]));
        job jobs[N_SLOTS];
        for (uint32_t s = 0; s < N_SLOTS; s++) {
            jobs[s] = make_job(s, 100 + s, CONTEXT);
            jobs[s].masked = s > 0;
            start(engine, s, &jobs[s]);
        }
        assert_int_equal(zn_engine_statistics(engine).n_waiting, 1);
        while (zn_engine_statistics(engine).n_preempted < 2) step(engine);
        finish_all(engine);
        for (uint32_t s = 0; s < N_SLOTS; s++) {
            assert_int_equal(finish_of(engine, s), ZN_FINISH_CONTEXT);
            assert_as_alone(&jobs[s], ZN_FINISH_CONTEXT);
        }
        assert_int_equal(zn_engine_statistics(engine).restored_bytes > 0, i);
        close_with_no_leak(engine);
    }
}

static void test_a_cancel_frees_the_pool_and_keeps_the_work(void **state) {
    (void)state;
    zn_engine *engine = open_engine(MOCK_MODULE, serving, SETTINGS("scheduler.kv_tokens", "300"));
    job first = make_job(1, 290, 5), second = make_job(2, 290, 5);
    start(engine, 0, &first);
    start(engine, 1, &second);
    for (uint32_t i = 0; i < 6; i++) step(engine);
    assert_int_equal(zn_engine_result(engine, 1)->n_read, 0);
    zn_engine_cancel(engine, 0);
    assert_int_equal(zn_engine_statistics(engine).kv_tokens_used, 0);
    step(engine);
    assert_int_equal(zn_engine_statistics(engine).n_running, 1);
    start(engine, 2, &first);
    finish_all(engine);
    assert_true(zn_engine_result(engine, 2)->n_reused >= 6 * BUDGET);
    assert_as_alone(&first, finish_of(engine, 2));
    assert_as_alone(&second, finish_of(engine, 1));
    close_with_no_leak(engine);
}

static void test_each_group_counts_what_is_in_use(void **state) {
    (void)state;
    zn_engine *engine = open_engine(MOCK_MODULE, serving, NULL);
    job jobs[] = {make_job(1, 5, 9), make_job(2, 5, 9)};
    for (uint32_t s = 0; s < 2; s++) start(engine, s, &jobs[s]);
    step(engine);
    zn_engine_stats stats = zn_engine_statistics(engine);
    assert_int_equal(stats.kv_tokens_used, 2 * MOCK_PAGE);
    assert_int_equal(stats.window_tokens_used, kind == SMALL_WINDOWED ? 2 * MOCK_PAGE : 0);
    assert_int_equal(stats.recurrent_states_used, kind == SMALL_HYBRID ? 2 : 0);
    finish_all(engine);
    close_with_no_leak(engine);
}

static void test_running_requests_share_a_prefix(void **state) {
    (void)state;
    zn_engine *engine = open_engine(MOCK_MODULE, serving, SETTINGS("scheduler.kv_tokens", "768"));
    job jobs[N_SLOTS];
    for (uint32_t s = 0; s < N_SLOTS; s++) {
        jobs[s] = make_job(1, 2 * MOCK_PAGE + 10, 30);
        jobs[s].tokens[2 * MOCK_PAGE] = s;
        jobs[s].checkpoints[0] = 2 * MOCK_PAGE;
        start(engine, s, &jobs[s]);
        while (zn_engine_result(engine, 0)->n_generated == 0) step(engine);
        assert_int_equal(zn_engine_result(engine, s)->n_reused, s ? 2 * MOCK_PAGE : 0);
    }
    step(engine);
    assert_int_equal(zn_engine_statistics(engine).kv_tokens_used, (2 + N_SLOTS) * MOCK_PAGE);
    finish_all(engine);
    for (uint32_t s = 0; s < N_SLOTS; s++) assert_as_alone(&jobs[s], finish_of(engine, s));
    close_with_no_leak(engine);
}

/* With no RAM, so that only the choice of what to evict can save it. */
static void test_side_requests_leave_the_conversation(void **state) {
    (void)state;
    zn_engine *engine = open_engine(
        "cpu", serving, SETTINGS("scheduler.kv_tokens", "512", "scheduler.cache_ram_mib", "0"));
    job turn = make_job(1, 250, 5);
    start(engine, 0, &turn);
    finish_all(engine);
    for (uint32_t i = 0; i < 10; i++) {
        job side = make_job(2 + i, 20, 2);
        start(engine, 0, &side);
        finish_all(engine);
    }
    turn.tokens[245] ^= 1;
    turn.n_prompt = 270;
    start(engine, 1, &turn);
    finish_all(engine);
    assert_int_equal(zn_engine_result(engine, 1)->n_matched, 245);
    assert_true(zn_engine_result(engine, 1)->n_reused >= 234);
    assert_as_alone(&turn, finish_of(engine, 1));
    close_with_no_leak(engine);
}

/* One of them fits beside the conversation, but not two. */
static void test_longer_side_requests_leave_a_conversation_that_goes_on(void **state) {
    (void)state;
    zn_engine *engine = open_engine(
        "cpu", serving, SETTINGS("scheduler.kv_tokens", "512", "scheduler.cache_ram_mib", "0"));
    for (uint32_t i = 0; i < 6; i++) {
        job turn = make_job(1, 130 + 4 * i, 1), side = make_job(2 + i, 190, 1);
        start(engine, 0, &turn);
        finish_all(engine);
        if (i > 0) assert_true(zn_engine_result(engine, 0)->n_reused >= 110 + 4 * i);
        start(engine, 0, &side);
        finish_all(engine);
    }
    close_with_no_leak(engine);
}

static void test_the_pool_is_fitted_to_the_device(void **state) {
    (void)state;
    zn_engine_options options = serving;
    options.n_slots = 64;
    options.context = 4096;
    zn_engine *engine = open_engine(MOCK_MODULE, options, SETTINGS("mock.free_mib", "262"));
    assert_int_equal(zn_engine_describe(engine).context, 4096);
    assert_in_range(zn_engine_statistics(engine).kv_tokens, 4096, 32 * 4096);
    zn_engine_close(engine);

    zn_error err;
    assert_int_not_equal(try_open(MOCK_MODULE, options,
                                  SETTINGS("mock.free_mib", "262", "scheduler.kv_tokens", "999999",
                                           "offload.layers", "0"),
                                  &engine, &err),
                         ZN_OK);
    assert_non_null(strstr(err.message, "the most that fits is scheduler.kv_tokens = "));
    assert_int_not_equal(try_open(MOCK_MODULE, options,
                                  SETTINGS("model.context", "600", "scheduler.kv_tokens", "500"),
                                  &engine, &err),
                         ZN_OK);
    assert_non_null(strstr(err.message, "raise scheduler.kv_tokens"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_arrivals),
        cmocka_unit_test(test_random_arrivals_in_a_pool_for_each),
        cmocka_unit_test(test_requests_that_fit_only_alone_all_finish),
        cmocka_unit_test(test_a_cancel_frees_the_pool_and_keeps_the_work),
        cmocka_unit_test(test_each_group_counts_what_is_in_use),
        cmocka_unit_test(test_running_requests_share_a_prefix),
        cmocka_unit_test(test_side_requests_leave_the_conversation),
        cmocka_unit_test(test_longer_side_requests_leave_a_conversation_that_goes_on),
        cmocka_unit_test(test_the_pool_is_fitted_to_the_device),
    };
    return run_on_each_kind(tests, ZN_COUNT(tests));
}
