#include "generation.h"

static void add_event(srv_generation *g, srv_event_kind kind, const void *data, size_t size) {
    if (!srv_events_add(&g->events, kind, data, size)) g->out_of_memory = true;
}

static void take_part(void *user, zn_part part, const char *text, size_t size) {
    add_event(user, part == ZN_PART_REASONING ? SRV_EVENT_REASONING : SRV_EVENT_TEXT, text, size);
}

static void take_logprobs(void *user, zn_logprob chosen, const zn_logprob *top, uint32_t n_top) {
    srv_logprobs *logprobs = &((srv_generation *)user)->logprobs;
    logprobs->chosen = chosen;
    logprobs->n_top = n_top;
    for (uint32_t i = 0; i < n_top; i++) logprobs->top[i] = top[i];
}

static bool take_token(void *user, int32_t token) {
    srv_generation *g = user;
    const srv_task *task = g->task;
    bool in_chat = task->prompt.start != ZN_REPLY_RAW;
    if (!task->ignore_end && zn_codec_is_end(task->model->codec, token, in_chat)) return false;
    if (task->logprobs) add_event(g, SRV_EVENT_TOKEN, &g->logprobs, sizeof g->logprobs);
    zn_reply_push(g->reply, token);
    return !zn_reply_stop(g->reply) && !g->out_of_memory;
}

bool srv_generation_start(srv_generation *g, const srv_task *task, zn_engine *engine, uint32_t slot,
                          srv_fault *fault) {
    *g = (srv_generation){.task = task};
    const zn_prompt *prompt = &task->prompt;
    uint32_t context = zn_engine_describe(engine).context;
    if (!srv_task_fits(task, context, fault)) return false;
    uint32_t room = context - prompt->tokens.count;
    const zn_reply_options options = {.start = prompt->start,
                                      .stops = task->stops,
                                      .n_stops = task->n_stops,
                                      .on_part = take_part,
                                      .user = g};
    const zn_request request = {.tokens = prompt->tokens.ids,
                                .n_tokens = prompt->tokens.count,
                                .max_tokens = task->max_tokens < room ? task->max_tokens : room,
                                .checkpoints = prompt->boundaries,
                                .n_checkpoints = prompt->n_boundaries,
                                .sampling = task->sampling,
                                .biases = task->biases,
                                .n_biases = task->n_biases,
                                .n_top_logprobs = task->n_top_logprobs,
                                .on_logprobs = task->logprobs ? take_logprobs : NULL,
                                .on_token = take_token,
                                .user = g};
    zn_status st = zn_reply_create(task->model->codec, &options, &g->reply, &fault->error);
    if (st == ZN_OK) st = zn_engine_start(engine, slot, &request, &fault->error);
    return srv_check(st, NULL, fault);
}

static void log_result(const zn_result *r) {
    double seconds = r->total_seconds - r->prompt_seconds;
    zn_log(ZN_LOG_INFO, "server",
           "%s: prompt of %u tokens, %u reused, diverged at %u; generated %u (%.1f tok/s)",
           r->finish == ZN_FINISH_CANCELLED ? "cancelled" : "answered", r->n_prompt, r->n_reused,
           r->n_matched, r->n_generated,
           r->n_generated > 1 && seconds > 0 ? (r->n_generated - 1) / seconds : 0);
}

bool srv_generation_finish(srv_generation *g, const zn_result *result, srv_outcome *outcome,
                           srv_fault *fault) {
    if (result->finish == ZN_FINISH_FAILED) {
        zn_log(ZN_LOG_ERROR, "server", "a request failed: %s", result->error.message);
        return srv_fail(fault, 500, "generation_failed", NULL, "%s", result->error.message);
    }
    log_result(result);
    if (result->finish == ZN_FINISH_CANCELLED) return srv_shutting_down(fault);
    if (zn_reply_finish(g->reply, NULL) != ZN_OK || g->out_of_memory)
        return srv_out_of_memory(fault);
    *outcome = (srv_outcome){.ending = result->finish == ZN_FINISH_STOPPED ? SRV_END_OF_TURN
                                                                           : SRV_END_AT_LIMIT,
                             .n_prompt = result->n_prompt,
                             .n_cached = result->n_reused,
                             .n_generated = result->n_generated,
                             .n_reasoning = zn_reply_reasoning_tokens(g->reply)};
    if (zn_reply_stop(g->reply)) outcome->ending = SRV_END_AT_STOP;
    return true;
}

void srv_generation_free(srv_generation *g) {
    zn_reply_destroy(g->reply);
    srv_events_free(&g->events);
    *g = (srv_generation){0};
}
