#include "models/generation.h"

#include <string.h>

static void add_event(srv_generation *g, srv_event_kind kind, const void *data, size_t size) {
    if (!srv_events_add(&g->events, kind, data, size)) g->out_of_memory = true;
}

static void take_part(void *user, zn_part part, const char *text, size_t size) {
    static const srv_event_kind kinds[] = {[ZN_PART_REASONING] = SRV_EVENT_REASONING,
                                           [ZN_PART_TEXT] = SRV_EVENT_TEXT,
                                           [ZN_PART_CALL] = SRV_EVENT_CALL,
                                           [ZN_PART_ARGUMENTS] = SRV_EVENT_ARGUMENTS};
    add_event(user, kinds[part], text, size);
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
    return zn_reply_push(g->reply, token) && !g->out_of_memory;
}

static const uint32_t *give_mask(void *user) {
    return zn_reply_mask(((srv_generation *)user)->reply);
}

bool srv_generation_prepare(srv_generation *g, const srv_task *task, srv_fault *fault) {
    *g = (srv_generation){.task = task};
    zn_reply_options options = task->reply;
    options.start = task->prompt.start;
    options.may_reason = task->prompt.may_reason;
    options.on_part = take_part;
    options.user = g;
    return srv_check(zn_reply_create(task->model->codec, &options, &g->reply, &fault->error),
                     options.json ? "response_format" : "tools", fault);
}

bool srv_generation_start(srv_generation *g, zn_engine *engine, uint32_t slot, srv_fault *fault) {
    const srv_task *task = g->task;
    const zn_prompt *prompt = &task->prompt;
    uint32_t context = zn_engine_describe(engine).context;
    g->has_mtp = zn_engine_describe(engine).drafts_with_mtp;
    if (!srv_task_fits(task, context, fault)) return false;
    uint32_t room = context - prompt->tokens.count;
    const zn_request request = {.tokens = prompt->tokens.ids,
                                .n_tokens = prompt->tokens.count,
                                .max_tokens = task->max_tokens < room ? task->max_tokens : room,
                                .checkpoints = prompt->boundaries,
                                .n_checkpoints = prompt->n_boundaries,
                                .sampling = task->sampling,
                                .without_mtp = task->mtp == SRV_MTP_OFF,
                                .biases = task->biases,
                                .n_biases = task->n_biases,
                                .n_top_logprobs = task->n_top_logprobs,
                                .on_logprobs = task->logprobs ? take_logprobs : NULL,
                                .on_token = take_token,
                                .on_mask = give_mask,
                                .user = g};
    return srv_check(zn_engine_start(engine, slot, &request, &fault->error), NULL, fault);
}

static void log_result(const zn_result *r) {
    double seconds = r->total_seconds - r->prompt_seconds;
    zn_log(ZN_LOG_INFO, "server",
           "%s: prompt of %u tokens, %u reused, diverged at %u; generated %u (%.1f tok/s)",
           r->finish == ZN_FINISH_CANCELLED ? "cancelled" : "answered", r->n_prompt, r->n_reused,
           r->n_matched, r->n_generated,
           r->n_generated > 1 && seconds > 0 ? (r->n_generated - 1) / seconds : 0);
}

static bool report_failure(const zn_error *error, srv_fault *fault) {
    zn_log(ZN_LOG_ERROR, "server", "a request failed: %s", error->message);
    return srv_fail(fault, 500, "generation_failed", NULL, "%s", error->message);
}

bool srv_generation_finish(srv_generation *g, const zn_result *result, srv_outcome *outcome,
                           srv_fault *fault) {
    if (result->finish == ZN_FINISH_FAILED) return report_failure(&result->error, fault);
    log_result(result);
    if (result->finish == ZN_FINISH_CANCELLED) return srv_shutting_down(fault);
    bool cut_off = result->finish != ZN_FINISH_STOPPED;
    zn_reply_summary summary;
    zn_error error;
    zn_status st = zn_reply_finish(g->reply, cut_off, &summary, &error);
    if (st == ZN_NO_MEMORY || g->out_of_memory) return srv_out_of_memory(fault);
    if (st != ZN_OK) return report_failure(&error, fault);
    *outcome = (srv_outcome){.stop = summary.stop,
                             .cut_in_call = summary.cut_in_call,
                             .n_prompt = result->n_prompt,
                             .n_cached = result->n_reused,
                             .n_generated = result->n_generated,
                             .n_reasoning = summary.n_reasoning,
                             .has_mtp = g->has_mtp};
    memcpy(outcome->drafts, result->drafts, sizeof outcome->drafts);
    if (cut_off && !summary.stop)
        outcome->ending = SRV_END_AT_LIMIT;
    else if (summary.n_calls > 0)
        outcome->ending = SRV_END_WITH_CALLS;
    else
        outcome->ending = summary.stop ? SRV_END_AT_STOP : SRV_END_OF_TURN;
    return true;
}

void srv_generation_free(srv_generation *g) {
    zn_reply_destroy(g->reply);
    srv_events_free(&g->events);
    *g = (srv_generation){0};
}
