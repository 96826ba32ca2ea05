#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "conversation.h"
#include "fields.h"
#include "openai.h"
#include "routes.h"

/* ---- Options ---- */

static bool unsupported(const char *param, const char *remedy, srv_fault *fault) {
    return srv_fail(fault, 400, "unsupported_parameter", param, "'%s' is not supported; %s", param,
                    remedy);
}

/* -1 is the usual way to ask for no limit. */
static bool is_budget(const json_t *value) {
    return value && json_number_value(value) != -1;
}

static bool refuse_thinking_budget(const json_t *body, srv_fault *fault) {
    static const char *const keys[] = {"thinking_budget",         "thinking_budget_tokens",
                                       "thinking_token_budget",   "reasoning_budget",
                                       "reasoning_budget_tokens", "max_thinking_tokens"};
    const char *given = NULL;
    for (size_t i = 0; i < SRV_COUNT(keys); i++)
        if (is_budget(srv_field(body, keys[i]))) given = keys[i];
    if (is_budget(srv_field(srv_field(body, "thinking"), "budget_tokens")))
        given = "thinking.budget_tokens";
    if (is_budget(srv_field(srv_field(body, "reasoning"), "max_tokens")))
        given = "reasoning.max_tokens";
    return !given ||
           unsupported(given, "leave it out, and use reasoning_effort or max_tokens", fault);
}

/* To ignore one of these would be to answer another question. */
static bool refuse_unsupported(const json_t *body, srv_fault *fault) {
    static const char *const counts[] = {"n", "best_of"};
    static const char *const features[] = {"echo",       "suffix",  "audio",
                                           "enable_mtp", "grammar", "json_schema"};
    for (size_t i = 0; i < SRV_COUNT(counts); i++)
        if (srv_field(body, counts[i]) && json_number_value(srv_field(body, counts[i])) != 1)
            return unsupported(counts[i], "leave it at 1, and send a request for each answer",
                               fault);
    for (size_t i = 0; i < SRV_COUNT(features); i++) {
        const json_t *value = srv_field(body, features[i]);
        if (value && !json_is_false(value) && !srv_field_is(body, features[i], ""))
            return unsupported(features[i], "leave it out", fault);
    }
    if (json_array_size(srv_field(body, "tools")) && !srv_field_is(body, "tool_choice", "none"))
        return unsupported("tools", "leave it out, or set tool_choice to none", fault);
    if (json_array_size(srv_field(body, "functions")))
        return unsupported("functions", "leave it out", fault);
    const json_t *format = srv_field(body, "response_format");
    if (format && !srv_field_is(format, "type", "text"))
        return unsupported("response_format", "leave it out, or give it the type text", fault);
    return refuse_thinking_budget(body, fault);
}

static bool read_limit(const json_t *body, srv_task *task, srv_fault *fault) {
    static const char *const keys[] = {"n_predict", "max_tokens", "max_completion_tokens"};
    int64_t limit = task->max_tokens;
    for (size_t i = 0; i < SRV_COUNT(keys); i++)
        if (!srv_read_integer(body, keys[i], -1, INT64_MAX, &limit, fault)) return false;
    task->max_tokens = limit <= 0 || limit > UINT32_MAX ? UINT32_MAX : limit;
    return true;
}

static bool read_clamped(const json_t *body, const char *key, double max, float *out,
                         srv_fault *fault) {
    const json_t *value = srv_field(body, key);
    if (!json_is_number(value)) return srv_read_real(body, key, 0, max, out, fault);
    *out = (float)fmin(fmax(json_number_value(value), 0), max);
    return true;
}

static bool read_sampling(const json_t *body, zn_sampling *s, srv_fault *fault) {
    int64_t top_k = s->top_k, seed = -1;
    bool valid = read_clamped(body, "temperature", 2, &s->temperature, fault) &&
                 read_clamped(body, "top_p", 1, &s->top_p, fault) &&
                 srv_read_real(body, "min_p", 0, 1, &s->min_p, fault) &&
                 srv_read_integer(body, "top_k", -1, 1 << 24, &top_k, fault) &&
                 srv_read_integer(body, "seed", INT64_MIN, INT64_MAX, &seed, fault) &&
                 srv_read_real(body, "presence_penalty", -2, 2, &s->presence_penalty, fault) &&
                 srv_read_real(body, "frequency_penalty", -2, 2, &s->frequency_penalty, fault) &&
                 srv_read_real(body, "repetition_penalty", 0.01, 100, &s->repeat_penalty, fault) &&
                 srv_read_real(body, "repeat_penalty", 0.01, 100, &s->repeat_penalty, fault);
    s->top_k = top_k < 0 ? 0 : top_k;
    if (seed != -1) s->seed = seed;
    return valid;
}

static bool read_stops(const json_t *body, srv_task *task, srv_fault *fault) {
    const json_t *given = srv_field(body, "stop");
    size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(given) ? json_array_get(given, i) : given;
        const char *text = json_string_value(stop);
        if (!text || strlen(text) != json_string_length(stop) || i == SRV_MAX_STOPS)
            return srv_refuse(fault, "stop",
                              "'stop' must be a string, or a list of up to %d, without NUL",
                              SRV_MAX_STOPS);
        if (*text) task->stops[task->n_stops++] = text;
    }
    return true;
}

static bool read_biases(const json_t *body, srv_task *task, srv_fault *fault) {
    json_t *given = srv_field(body, "logit_bias"), *bias;
    if (given && (!json_is_object(given) || json_object_size(given) > ZN_MAX_LOGIT_BIASES))
        return srv_refuse(fault, "logit_bias",
                          "'logit_bias' must be an object of up to %d token ids",
                          ZN_MAX_LOGIT_BIASES);
    uint32_t vocab_size = zn_model_vocab_size(task->model->model);
    const char *key;
    json_object_foreach(given, key, bias) {
        char *end;
        long long token = strtoll(key, &end, 10);
        if (end == key || *end || token < 0 || token >= vocab_size || !json_is_number(bias) ||
            fabs(json_number_value(bias)) > 100)
            return srv_refuse(
                fault, "logit_bias",
                "logit_bias['%.20s'] must give a token id below %u a number from -100 to 100", key,
                vocab_size);
        task->biases[task->n_biases++] =
            (zn_logit_bias){(int32_t)token, (float)json_number_value(bias)};
    }
    return true;
}

static bool read_logprobs(const json_t *body, bool chat, srv_task *task, srv_fault *fault) {
    int64_t n_top = -1;
    bool is_switch = chat || json_is_boolean(srv_field(body, "logprobs"));
    if (is_switch && !srv_read_bool(body, "logprobs", &task->logprobs, fault)) return false;
    if (!srv_read_integer(body, is_switch ? "top_logprobs" : "logprobs", 0, ZN_MAX_TOP_LOGPROBS,
                          &n_top, fault))
        return false;
    if (n_top > 0 || (n_top == 0 && !is_switch)) task->logprobs = true;
    task->n_top_logprobs = n_top < 0 ? 0 : n_top;
    return true;
}

static bool read_options(const json_t *body, srv_openai_answer *a, srv_fault *fault) {
    srv_task *task = &a->base.task;
    return refuse_unsupported(body, fault) && read_limit(body, task, fault) &&
           read_sampling(body, &task->sampling, fault) && read_stops(body, task, fault) &&
           read_biases(body, task, fault) && read_logprobs(body, a->chat, task, fault) &&
           srv_read_bool(body, "ignore_eos", &task->ignore_end, fault) &&
           srv_read_bool(body, "stream", &a->base.streamed, fault) &&
           srv_read_bool(srv_field(body, "stream_options"), "include_usage", &a->include_usage,
                         fault);
}

/* ---- Prompts ---- */

static bool read_effort(const json_t *body, json_t *variables, srv_fault *fault) {
    static const char *const levels[][2] = {
        {"none", "low"},  {"minimal", "low"}, {"low", "low"}, {"medium", "medium"},
        {"high", "high"}, {"xhigh", "high"},  {"max", "high"}};
    if (!srv_field(body, "reasoning_effort")) return true;
    for (size_t i = 0; i < SRV_COUNT(levels); i++) {
        if (!srv_field_is(body, "reasoning_effort", levels[i][0])) continue;
        json_t *switches =
            json_pack("{sbss}", "enable_thinking", i > 0, "reasoning_effort", levels[i][1]);
        return json_object_update_new(variables, switches) == 0 || srv_out_of_memory(fault);
    }
    return srv_refuse(fault, "reasoning_effort",
                      "'reasoning_effort' must be none, minimal, low, medium, high, xhigh or max");
}

/* The more specific switch wins. */
static bool read_variables(const json_t *body, json_t *variables, srv_fault *fault) {
    json_t *thinking = srv_field(body, "enable_thinking"), *value;
    json_t *given = srv_field(body, "chat_template_kwargs");
    if (!read_effort(body, variables, fault) ||
        !srv_read_bool(body, "enable_thinking", &(bool){0}, fault))
        return false;
    if (given && !json_is_object(given))
        return srv_refuse(fault, "chat_template_kwargs",
                          "'chat_template_kwargs' must be an object");
    int failed = thinking ? json_object_set(variables, "enable_thinking", thinking) : 0;
    const char *key;
    json_object_foreach(given, key, value) {
        if (!json_is_null(value)) failed |= json_object_set(variables, key, value);
    }
    return !failed || srv_out_of_memory(fault);
}

bool srv_openai_chat_prompt(const zn_codec *codec, const json_t *body, zn_prompt *out,
                            srv_fault *fault) {
    json_t *variables = json_object();
    bool done = (variables || srv_out_of_memory(fault)) && read_variables(body, variables, fault) &&
                srv_conversation_prompt(codec, srv_field(body, "messages"), variables, out, fault);
    json_decref(variables);
    return done;
}

static bool read_text_prompt(const json_t *body, srv_task *task, srv_fault *fault) {
    const json_t *prompt = srv_field(body, "prompt"), *first = json_array_get(prompt, 0);
    zn_tokens *tokens = &task->prompt.tokens;
    if (json_is_string(first) || json_is_array(first)) {
        if (json_array_size(prompt) > 1)
            return srv_refuse(fault, "prompt",
                              "several prompts are not supported; send a request for each");
        prompt = first;
    }
    if (json_is_array(prompt))
        return srv_read_tokens(prompt, "prompt", task->model->model, tokens, fault);
    if (!json_is_string(prompt))
        return srv_refuse(fault, "prompt", "'prompt' must be a string or a list of token ids");
    return srv_check(zn_codec_encode(task->model->codec, json_string_value(prompt),
                                     json_string_length(prompt), tokens, &fault->error),
                     "prompt", fault);
}

/* ---- Routes ---- */

static bool complete(srv_exchange *x, bool chat, bool streams_by_default, srv_fault *fault) {
    srv_answer *answer =
        srv_answer_create(x, &srv_openai_dialect, sizeof(srv_openai_answer), fault);
    if (!answer) return false;
    srv_openai_answer *a = (srv_openai_answer *)answer;
    srv_task *task = &answer->task;
    answer->streamed = streams_by_default;
    a->chat = chat;
    a->inline_reasoning = json_is_true(srv_field(x->body, "enable_thinking"));
    bool valid = read_options(x->body, a, fault) &&
                 (chat ? srv_openai_chat_prompt(task->model->codec, x->body, &task->prompt, fault)
                       : read_text_prompt(x->body, task, fault));
    if (valid && task->prompt.tokens.count == 0)
        valid = srv_refuse(fault, chat ? "messages" : "prompt",
                           "the prompt is empty; give it some text");
    if (valid) return srv_answer_send(answer, fault);
    srv_answer_destroy(answer);
    return false;
}

bool srv_chat_completions(srv_exchange *x, srv_fault *fault) {
    return complete(x, true, false, fault);
}

bool srv_completions(srv_exchange *x, srv_fault *fault) {
    return complete(x, false, false, fault);
}

bool srv_generate(srv_exchange *x, srv_fault *fault) {
    return complete(x, false, true, fault);
}
