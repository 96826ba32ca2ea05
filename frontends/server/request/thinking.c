/* Reads the thinking switch, the reasoning effort and the thinking budget, under each of the names
 * that clients give them. */
#include "request/fields.h"
#include "request/request.h"

static bool read_effort(const json_t *body, json_t *variables, srv_fault *fault) {
    static const char *const levels[][2] = {
        {"none", "low"},  {"minimal", "low"}, {"low", "low"}, {"medium", "medium"},
        {"high", "high"}, {"xhigh", "high"},  {"max", "high"}};
    const char *key = zn_json_get(body, "reasoning_effort") ? "reasoning_effort" : "effort";
    if (!zn_json_get(body, "reasoning_effort")) body = zn_json_get(body, "reasoning");
    if (!zn_json_get(body, key)) return true;
    for (size_t i = 0; i < SRV_COUNT(levels); i++) {
        if (!zn_json_is(body, key, levels[i][0])) continue;
        json_t *switches =
            json_pack("{sbss}", "enable_thinking", i > 0, "reasoning_effort", levels[i][1]);
        return json_object_update_new(variables, switches) == 0 || srv_out_of_memory(fault);
    }
    return srv_refuse(
        fault, "reasoning_effort",
        "the effort (reasoning_effort) must be none, minimal, low, medium, high, xhigh or max");
}

/* The more specific switch wins. */
static bool read_variables(const json_t *body, json_t *variables, srv_fault *fault) {
    json_t *thinking = zn_json_get(body, "enable_thinking"), *value;
    json_t *given = zn_json_get(body, "chat_template_kwargs");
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

/* -1 is the usual way to ask for no limit. */
static bool read_budget(const json_t *body, int64_t *budget, srv_fault *fault) {
    static const char *const keys[] = {"thinking_budget",         "thinking_budget_tokens",
                                       "thinking_token_budget",   "reasoning_budget",
                                       "reasoning_budget_tokens", "max_thinking_tokens"};
    for (size_t i = 0; i < SRV_COUNT(keys); i++)
        if (!srv_read_integer(body, keys[i], -1, INT64_MAX, budget, fault)) return false;
    return srv_read_integer(zn_json_get(body, "thinking"), "budget_tokens", -1, INT64_MAX, budget,
                            fault) &&
           srv_read_integer(zn_json_get(body, "reasoning"), "max_tokens", -1, INT64_MAX, budget,
                            fault);
}

bool srv_read_thinking(const json_t *body, json_t *variables, zn_reply_options *reply,
                       srv_fault *fault) {
    int64_t budget = -1;
    if (!read_budget(body, &budget, fault)) return false;
    reply->limits_reasoning = budget >= 0 && budget < UINT32_MAX;
    reply->reasoning_budget = budget;
    if (budget == 0 && json_object_set_new(variables, "enable_thinking", json_false()) != 0)
        return srv_out_of_memory(fault);
    return read_variables(body, variables, fault);
}
