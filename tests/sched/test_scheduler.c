/* The scheduler's steps, sampling and faults, with a pool that never runs short. */
#include <math.h>
#include <string.h>

#include "jobs.h"

/* key and value are one further setting, or NULL. */
static zn_engine *open_mock(const char *key, const char *value) {
    const zn_engine_options options = {.n_slots = N_SLOTS, .step_tokens = BUDGET, .checkpoints = 2};
    return open_engine(MOCK_MODULE, options, SETTINGS(key, value));
}

static void keep_best(void *user, uint32_t position, uint32_t n_rows, const float *logits) {
    int32_t *best = user;
    for (uint32_t row = 0; row < n_rows; row++, logits += SMALL_VOCAB) {
        best[position + row] = 0;
        for (int32_t id = 1; id < SMALL_VOCAB; id++)
            if (logits[id] > logits[best[position + row]]) best[position + row] = id;
    }
}

/* Anchors generation to the logits, which other tests hold to llama.cpp's. */
static void test_greedy_follows_the_logits_in_a_ragged_batch(void **state) {
    (void)state;
    job jobs[N_SLOTS];
    int32_t best[N_SLOTS][CONTEXT];
    zn_engine *generator = open_mock(NULL, NULL);
    for (uint32_t s = 0; s < N_SLOTS; s++) {
        jobs[s] = make_job(s, 1 + 41 * s, 60);
        start(generator, s, &jobs[s]);
    }
    finish_all(generator);
    zn_engine_close(generator);

    const zn_engine_options options = {.n_slots = N_SLOTS, .step_tokens = 50, .all_logits = true};
    zn_engine *reader = open_engine("cpu", options, NULL);
    for (uint32_t s = 0; s < N_SLOTS; s++) {
        const zn_request request = {.tokens = jobs[s].tokens,
                                    .n_tokens = jobs[s].n_tokens,
                                    .on_logits = keep_best,
                                    .user = best[s]};
        zn_error err;
        check(zn_engine_start(reader, s, &request, &err), &err);
    }
    finish_all(reader);
    zn_engine_close(reader);
    for (uint32_t s = 0; s < N_SLOTS; s++) {
        assert_int_equal(jobs[s].n_tokens, jobs[s].n_prompt + 60);
        assert_memory_equal(jobs[s].tokens + jobs[s].n_prompt, best[s] + jobs[s].n_prompt - 1,
                            60 * sizeof(int32_t));
    }
}

enum { N_TOP = 3 };

typedef struct {
    job job; /* first, since on_token gets the same pointer */
    zn_logprob chosen[CONTEXT], top[CONTEXT][N_TOP];
} scored_job;

static void keep_logprobs(void *user, zn_logprob chosen, const zn_logprob *top, uint32_t n_top) {
    scored_job *s = user;
    assert_int_equal(n_top, N_TOP);
    s->chosen[s->job.n_tokens] = chosen;
    memcpy(s->top[s->job.n_tokens], top, sizeof s->top[0]);
}

static void judge_logprobs(void *user, uint32_t position, uint32_t n_rows, const float *logits) {
    const scored_job *s = user;
    for (uint32_t at = position + 1; at <= position + n_rows; at++, logits += SMALL_VOCAB) {
        if (at < s->job.n_prompt) continue;
        double total = 0;
        for (uint32_t id = 0; id < SMALL_VOCAB; id++) total += exp((double)logits[id]);
        assert_int_equal(s->chosen[at].token, s->job.tokens[at]);
        assert_true(fabs(s->chosen[at].logprob - (logits[s->job.tokens[at]] - log(total))) < 1e-5);
        for (uint32_t rank = 0; rank < N_TOP; rank++) {
            zn_logprob top = s->top[at][rank];
            uint32_t n_better = 0;
            for (uint32_t id = 0; id < SMALL_VOCAB; id++)
                n_better += logits[id] > logits[top.token];
            assert_int_equal(n_better, rank);
            assert_true(fabs(top.logprob - (logits[top.token] - log(total))) < 1e-5);
        }
    }
}

/* A step ahead, and beside requests that do not ask for them. */
static void test_logprobs_follow_the_logits(void **state) {
    (void)state;
    static scored_job scored;
    scored.job = make_job(1, 30, 150);
    scored.job.sampling.temperature = 2;
    job other = make_job(2, 5, 3);
    zn_request request = request_for(&scored.job);
    request.on_logprobs = keep_logprobs;
    request.n_top_logprobs = N_TOP;
    zn_engine *engine = open_mock(NULL, NULL);
    zn_error err;
    start(engine, 1, &other);
    check(zn_engine_start(engine, 0, &request, &err), &err);
    while (finish_of(engine, 0) == ZN_FINISH_NOT_YET) {
        if (finish_of(engine, 1) != ZN_FINISH_NOT_YET) start(engine, 1, &other);
        step(engine);
    }
    zn_engine_close(engine);
    assert_as_alone(&scored.job, ZN_FINISH_LENGTH);

    engine = open_engine("cpu", (zn_engine_options){.all_logits = true}, NULL);
    request = (zn_request){.tokens = scored.job.tokens,
                           .n_tokens = scored.job.n_tokens - 1,
                           .on_logits = judge_logprobs,
                           .user = &scored};
    check(zn_engine_start(engine, 0, &request, &err), &err);
    finish_all(engine);
    zn_engine_close(engine);
}

static zn_status start_biased(job *j, const zn_logit_bias *biases, uint32_t n, zn_error *err) {
    zn_request request = request_for(j);
    request.biases = biases;
    request.n_biases = n;
    return zn_engine_start(alone, 0, &request, err);
}

static void test_biases_force_and_ban(void **state) {
    (void)state;
    zn_error err;
    job j = make_job(1, 10, 20);
    j.sampling.presence_penalty = 1;
    j.sampling.penalty_window = 20;
    /* Only their sum puts token 7 above token 50. */
    const zn_logit_bias forcing[] = {{7, 300}, {90, -5}, {50, 500}, {7, 300}};
    check(start_biased(&j, forcing, ZN_COUNT(forcing), &err), &err);
    finish_all(alone);
    for (uint32_t i = 10; i < 30; i++) assert_int_equal(j.tokens[i], 7);

    start(alone, 0, &j);
    finish_all(alone);
    const zn_logit_bias ban = {j.tokens[10], -INFINITY};
    check(start_biased(&j, &ban, 1, &err), &err);
    finish_all(alone);
    for (uint32_t i = 10; i < 30; i++) assert_int_not_equal(j.tokens[i], ban.token);

    assert_int_not_equal(start_biased(&j, &(zn_logit_bias){SMALL_VOCAB, 1}, 1, &err), ZN_OK);
    assert_non_null(strstr(err.message, "token id 96"));
    assert_int_not_equal(start_biased(&j, &(zn_logit_bias){1, NAN}, 1, &err), ZN_OK);
    assert_non_null(strstr(err.message, "finite"));
    assert_int_not_equal(start_biased(&j, &ban, ZN_MAX_LOGIT_BIASES + 1, &err), ZN_OK);
    assert_non_null(strstr(err.message, "at most 1024"));
}

static const uint32_t *allow_only_7(void *user) {
    (void)user;
    static const uint32_t mask[SMALL_VOCAB / 32] = {1 << 7};
    return mask;
}

static void test_a_mask_beats_a_bias_but_not_a_ban(void **state) {
    (void)state;
    zn_error err;
    job j = make_job(1, 10, 5);
    zn_logit_bias biases[] = {{7, -100}, {50, 500}};
    zn_request request = request_for(&j);
    request.on_mask = allow_only_7;
    request.biases = biases;
    request.n_biases = ZN_COUNT(biases);
    check(zn_engine_start(alone, 0, &request, &err), &err);
    finish_all(alone);
    for (uint32_t i = 10; i < 15; i++) assert_int_equal(j.tokens[i], 7);

    biases[0].bias = -INFINITY;
    check(zn_engine_start(alone, 0, &request, &err), &err);
    finish_all(alone);
    assert_int_equal(finish_of(alone, 0), ZN_FINISH_FAILED);
    assert_non_null(strstr(zn_engine_result(alone, 0)->error.message, "remove any logit bias"));
}

static void test_a_short_prompt_overtakes_a_long_one(void **state) {
    (void)state;
    zn_engine *engine = open_mock(NULL, NULL);
    job big = make_job(1, 290, 1), small = make_job(2, BUDGET / 2, 1);
    start(engine, 0, &big);
    start(engine, 1, &small);
    step(engine);
    assert_int_equal(finish_of(engine, 1), ZN_FINISH_LENGTH);
    assert_int_equal(zn_engine_result(engine, 0)->n_read, BUDGET / 2);
    zn_engine_close(engine);
}

static void test_a_long_prompt_does_not_stall_an_answer(void **state) {
    (void)state;
    zn_engine *engine = open_mock("mock.delay_ms", "1");
    job talker = make_job(1, 1, 100), reader = make_job(2, 10 * (BUDGET - 1), 0);
    start(engine, 1, &talker);
    start(engine, 0, &reader);
    for (uint32_t n = 1; n <= 10; n++) {
        step(engine);
        assert_int_equal(zn_engine_result(engine, 1)->n_generated, n);
        assert_int_equal(zn_engine_result(engine, 0)->n_read, n * (BUDGET - 1));
    }
    assert_int_equal(finish_of(engine, 0), ZN_FINISH_LENGTH);
    zn_engine_close(engine); /* with a step still queued */
}

static void test_the_next_turn_reuses_the_answer(void **state) {
    (void)state;
    zn_engine *engine = open_mock(NULL, NULL);
    job j = make_job(3, 100, 50);
    j.stop_after = 30;
    start(engine, 0, &j);
    finish_all(engine);
    j.n_prompt = j.n_tokens + 5;
    start(engine, 0, &j);
    assert_int_equal(zn_engine_result(engine, 0)->n_reused, 130);
    finish_all(engine);
    assert_as_alone(&j, finish_of(engine, 0));
    zn_engine_close(engine);
}

/* As when a template drops the end of a prompt, and the answer, from the history. */
static void test_a_rewritten_turn_goes_back_to_its_checkpoint(void **state) {
    (void)state;
    zn_engine *engine = open_mock(NULL, NULL);
    job first = make_job(9, 110, 150);
    first.checkpoints[0] = 100;
    start(engine, 0, &first);
    finish_all(engine);
    assert_as_alone(&first, ZN_FINISH_LENGTH);
    /* Twice, because going on from a checkpoint must leave it as it was. */
    for (uint64_t seed = 10; seed < 12; seed++) {
        job next = make_job(seed, 120, 150);
        memcpy(next.tokens, first.tokens, 100 * sizeof *next.tokens);
        start(engine, 0, &next);
        assert_int_equal(zn_engine_result(engine, 0)->n_reused, 100);
        finish_all(engine);
        assert_as_alone(&next, ZN_FINISH_LENGTH);
    }
    /* The window's page is still there for the checkpoint, but no recurrent state is. */
    first.n_prompt = 51;
    start(engine, 0, &first);
    assert_int_equal(zn_engine_result(engine, 0)->n_reused, kind == SMALL_HYBRID ? 0 : 50);
    finish_all(engine);
    assert_as_alone(&first, ZN_FINISH_LENGTH);
    zn_engine_close(engine);
}

/* Runs alternate: forward, sample. Each fault fails the requests that it touches, and no others. */
static void test_faults_are_contained(void **state) {
    (void)state;
    static const struct {
        const char *key, *run, *says;
        bool second_fails;
    } cases[] = {
        {"mock.refuse_run", "1", "told to refuse", true},
        {"mock.refuse_run", "5", "told to refuse", true},
        {"mock.refuse_run", "6", "told to refuse", true},
        {"mock.spoil_run", "6", "not finite", false},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        zn_engine *engine = open_mock(cases[i].key, cases[i].run);
        job first = make_job(4, 5, 20), second = make_job(5, 7, 20);
        start(engine, 0, &first);
        start(engine, 1, &second);
        finish_all(engine);
        if (!strstr(zn_engine_result(engine, 0)->error.message, cases[i].says) ||
            (finish_of(engine, 1) == ZN_FINISH_FAILED) != cases[i].second_fails)
            fail_msg("%s=%s", cases[i].key, cases[i].run);
        assert_int_equal(finish_of(engine, 0), ZN_FINISH_FAILED);
        assert_as_alone(&second, finish_of(engine, 1));

        start(engine, 0, &first);
        assert_int_equal(zn_engine_result(engine, 0)->n_reused, 0);
        finish_all(engine);
        assert_int_equal(finish_of(engine, 0), ZN_FINISH_LENGTH);
        assert_as_alone(&first, ZN_FINISH_LENGTH);
        zn_engine_close(engine);
    }
}

static void test_a_lost_device_fails_everything_for_good(void **state) {
    (void)state;
    zn_engine *engine = open_mock("mock.lose_run", "2");
    job jobs[2] = {make_job(6, 200, 5), make_job(7, 90, 5)};
    start(engine, 0, &jobs[0]);
    start(engine, 1, &jobs[1]);
    zn_error err;
    step(engine);
    assert_int_equal(zn_engine_step(engine, &err), ZN_DEVICE_LOST);
    assert_non_null(strstr(err.message, "told to lose the device"));
    assert_false(zn_engine_busy(engine));
    assert_int_equal(finish_of(engine, 0), ZN_FINISH_FAILED);
    assert_int_equal(finish_of(engine, 1), ZN_FINISH_FAILED);
    assert_int_equal(try_start(engine, 0, &jobs[0], &err), ZN_DEVICE_LOST);
    assert_int_equal(zn_engine_step(engine, &err), ZN_DEVICE_LOST);
    zn_engine_close(engine);
}

static void test_bad_requests_are_refused(void **state) {
    (void)state;
    static const struct {
        uint32_t n_prompt;
        int32_t first;
        const char *says;
    } cases[] = {{0, 0, "no tokens"},
                 {CONTEXT + 1, 0, "301 tokens but the context holds 300"},
                 {1, SMALL_VOCAB, "token id 96"},
                 {1, -1, "token id -1"}};
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        job j = make_job(8, cases[i].n_prompt, 1);
        j.tokens[0] = cases[i].first;
        zn_error err = {0};
        if (try_start(alone, 0, &j, &err) == ZN_OK || !strstr(err.message, cases[i].says))
            fail_msg("wanted '%s', not '%s'", cases[i].says, err.message);
        assert_false(zn_engine_busy(alone));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_greedy_follows_the_logits_in_a_ragged_batch),
        cmocka_unit_test(test_logprobs_follow_the_logits),
        cmocka_unit_test(test_biases_force_and_ban),
        cmocka_unit_test(test_a_mask_beats_a_bias_but_not_a_ban),
        cmocka_unit_test(test_a_short_prompt_overtakes_a_long_one),
        cmocka_unit_test(test_a_long_prompt_does_not_stall_an_answer),
        cmocka_unit_test(test_the_next_turn_reuses_the_answer),
        cmocka_unit_test(test_a_rewritten_turn_goes_back_to_its_checkpoint),
        cmocka_unit_test(test_faults_are_contained),
        cmocka_unit_test(test_a_lost_device_fails_everything_for_good),
        cmocka_unit_test(test_bad_requests_are_refused),
    };
    return run_on_each_kind(tests, ZN_COUNT(tests));
}
