/* Random requests, cancels and steps. */
#include <string.h>

#include "jobs.h"

static uint32_t draw(uint64_t *stream, uint32_t below) {
    return zn_random(12345, (*stream)++) % below;
}

/* Often starts with part of another request's text. */
static job draw_job(const job *other, uint64_t *stream) {
    uint32_t n_prompt = 1 + draw(stream, draw(stream, 2) ? CONTEXT : MOCK_PAGE);
    uint32_t max_tokens = draw(stream, 40);
    job j = make_job(*stream, n_prompt, max_tokens);
    uint32_t n_kept = draw(stream, 2) ? other->n_tokens : draw(stream, other->n_tokens + 1);
    memcpy(j.tokens, other->tokens, n_kept * sizeof *j.tokens);
    j.stop_after = draw(stream, 40);
    j.masked = n_prompt % 2;
    for (size_t i = 0; i < ZN_COUNT(j.checkpoints); i++)
        j.checkpoints[i] = draw(stream, n_prompt + 5);
    if (draw(stream, 2)) j.sampling.temperature = max_tokens % 2 ? 1.5f : 300;
    j.narrow = n_prompt % 4 == 0;
    if (max_tokens % 3 == 0) j.forced_drafts = n_prompt % 7;
    if (draw(stream, 2)) {
        j.sampling.repeat_penalty = 1.5f;
        j.sampling.frequency_penalty = 0.5f;
        j.sampling.penalty_window = 20;
    }
    return j;
}

/* Closing the engine asserts that no group has a cached page left either. */
void close_with_no_leak(zn_engine *engine) {
    zn_engine_stats idle = zn_engine_statistics(engine);
    assert_int_equal(idle.kv_tokens_used + idle.window_tokens_used + idle.recurrent_states_used, 0);
    zn_engine_forget(engine);
    zn_engine_stats stats = zn_engine_statistics(engine);
    assert_int_equal(stats.kv_tokens_cached + stats.cache_ram_bytes + stats.n_cache_entries, 0);
    zn_engine_close(engine);
}

zn_engine_stats run_random_arrivals(zn_engine *engine, uint64_t stream, bool may_fail) {
    job jobs[N_SLOTS] = {0};
    uint32_t seen[ZN_FINISH_FAILED + 1] = {0};
    for (uint32_t round = 0; round < 320; round++) {
        uint32_t slot = draw(&stream, N_SLOTS);
        zn_finish finish = finish_of(engine, slot);
        if (finish != ZN_FINISH_NOT_YET) {
            if (finish != ZN_FINISH_NO_REQUEST) assert_as_alone(&jobs[slot], finish);
            seen[finish]++;
            const job *other = &jobs[draw(&stream, N_SLOTS)];
            jobs[slot] = draw_job(other, &stream);
            start(engine, slot, &jobs[slot]);
        } else if (draw(&stream, 32) == 0) {
            zn_engine_cancel(engine, slot);
        }
        if (draw(&stream, 8) > 0) step(engine);
    }
    finish_all(engine);
    for (uint32_t slot = 0; slot < N_SLOTS; slot++)
        assert_as_alone(&jobs[slot], finish_of(engine, slot));
    assert_true(seen[ZN_FINISH_STOPPED] && seen[ZN_FINISH_LENGTH] && seen[ZN_FINISH_CANCELLED]);
    assert_int_equal(seen[ZN_FINISH_FAILED] > 0, may_fail);
    zn_engine_stats stats = zn_engine_statistics(engine);
    close_with_no_leak(engine);
    return stats;
}
