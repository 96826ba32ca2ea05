/* Reads the thinking switch, the reasoning effort and the thinking budget, under each of the names
 * that clients give them. */
#include "request/fields.h"
#include "request/request.h"

static bool read_effort(const json_t *body, zn_effort *effort, srv_fault *fault) {
    const json_t *name = zn_json_get(body, "reasoning_effort");
    if (!name) name = zn_json_get(zn_json_get(body, "reasoning"), "effort");
    if (!name && !json_is_boolean(zn_json_get(body, "think"))) name = zn_json_get(body, "think");
    *effort = zn_effort_named(name);
    return !name || *effort != ZN_EFFORT_UNSAID ||
           srv_refuse(fault, "reasoning_effort",
                      "the effort (reasoning_effort) must be none, minimal, low, medium, high, "
                      "xhigh or max");
}

/* Returns true, false or NULL. After zinc's own switch come Ollama's, OpenRouter's and DeepSeek's.
 */
static json_t *switch_of(const json_t *body, zn_effort effort) {
    json_t *own = zn_json_get(body, "enable_thinking");
    json_t *enabled = zn_json_get(zn_json_get(body, "reasoning"), "enabled");
    const json_t *thinking = zn_json_get(body, "thinking");
    if (own) return own;
    if (json_is_boolean(zn_json_get(body, "think"))) return zn_json_get(body, "think");
    if (json_is_boolean(enabled)) return enabled;
    if (json_is_boolean(thinking)) return json_boolean(json_is_true(thinking));
    if (zn_json_get(thinking, "type"))
        return json_boolean(!zn_json_is(thinking, "type", "disabled"));
    return effort == ZN_EFFORT_UNSAID ? NULL : json_boolean(effort != ZN_EFFORT_NONE);
}

/* The more specific switch wins. */
static bool read_variables(const json_t *body, zn_effort effort, json_t *variables,
                           srv_fault *fault) {
    json_t *thinking = switch_of(body, effort), *value;
    json_t *given = zn_json_get(body, "chat_template_kwargs");
    if (!srv_read_bool(body, "enable_thinking", &(bool){0}, fault)) return false;
    if (given && !json_is_object(given))
        return srv_refuse(fault, "chat_template_kwargs",
                          "'chat_template_kwargs' must be an object");
    /* A template would take the string "false" for true. */
    if (!srv_read_bool(given, "enable_thinking", &(bool){0}, fault)) return false;
    static const char *const own[] = {"messages", "tools", "add_generation_prompt"};
    for (size_t i = 0; i < SRV_COUNT(own); i++)
        if (zn_json_get(given, own[i]))
            return srv_refuse(
                fault, "chat_template_kwargs",
                "'chat_template_kwargs' cannot set '%s', which the request itself gives", own[i]);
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

bool srv_read_thinking(const json_t *body, json_t *variables, zn_effort *effort,
                       zn_reply_options *reply, srv_fault *fault) {
    int64_t budget = -1;
    if (!read_budget(body, &budget, fault) || !read_effort(body, effort, fault)) return false;
    reply->limits_reasoning = budget >= 0 && budget < UINT32_MAX;
    reply->reasoning_budget = budget;
    if (budget == 0 && json_object_set_new(variables, "enable_thinking", json_false()) != 0)
        return srv_out_of_memory(fault);
    return read_variables(body, *effort, variables, fault);
}
