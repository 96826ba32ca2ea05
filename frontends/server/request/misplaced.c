/* Refuses a field that belongs to another API than the route's, such as Anthropic's `system` in a
 * chat completion, and names the route's own field for it. Some clients send a value under every
 * name that they know, so one passes if the route's own is there too. */
#include "request/fields.h"
#include "request/request.h"

enum {
    CHAT = 1 << SRV_CHAT_API,
    TEXT = 1 << SRV_TEXT_API,
    RESPONSES = 1 << SRV_RESPONSES_API,
    MESSAGES = 1 << SRV_MESSAGES_API,
};

/* A name is a key, or a key and one within it. */
typedef const char *name[2];

static const struct meaning {
    name own[SRV_N_APIS]; /* none where the field means nothing */
    bool adds_up;         /* a second one holds more, and is no repetition */
    struct {
        const char *key;
        unsigned readers; /* the APIs that honour it */
    } fields[6];
} meanings[] = {
    {{{"messages"}, {"prompt"}, {"instructions"}, {"system"}},
     .adds_up = true,
     .fields = {{"system", MESSAGES}, {"instructions", RESPONSES}}},
    {{{"stop"}, {"stop"}, {"stop"}, {"stop_sequences"}}, .fields = {{"stop_sequences", MESSAGES}}},
    {{{"response_format"}, {"response_format"}, {"text", "format"}, {"output_config", "format"}},
     .fields = {{"response_format", CHAT | TEXT},
                {"json_schema", CHAT | TEXT},
                {"text", RESPONSES},
                {"output_format", MESSAGES},
                {"output_config", MESSAGES},
                {"format", 0}}},
    {{{"reasoning_effort"}, {0}, {"reasoning", "effort"}, {"thinking"}},
     .fields = {{"reasoning_effort", CHAT},
                {"enable_thinking", CHAT},
                {"think", CHAT},
                {"reasoning", CHAT | RESPONSES},
                {"thinking", CHAT | MESSAGES}}},
    {{{0}, {0}, {"reasoning", "max_tokens"}, {"thinking", "budget_tokens"}},
     .fields = {{"thinking_budget", CHAT},
                {"thinking_budget_tokens", CHAT},
                {"thinking_token_budget", CHAT},
                {"reasoning_budget", CHAT},
                {"reasoning_budget_tokens", CHAT},
                {"max_thinking_tokens", CHAT}}},
};

static bool is_given(const json_t *value) {
    if (json_is_number(value) || json_is_boolean(value)) return true;
    return json_string_length(value) + json_array_size(value) + json_object_size(value) > 0 &&
           !zn_json_is(value, "type", "text");
}

static bool check_meaning(const json_t *body, const struct meaning *m, srv_api api,
                          srv_fault *fault) {
    const char *key = m->own[api][0], *inner = m->own[api][1];
    if (!key) return true;
    const json_t *own = zn_json_get(body, key);
    if (!m->adds_up && (inner ? zn_json_get(own, inner) : own)) return true;
    for (size_t i = 0; i < SRV_COUNT(m->fields) && m->fields[i].key; i++)
        if (!(m->fields[i].readers >> api & 1) && is_given(zn_json_get(body, m->fields[i].key)))
            return srv_fail(fault, 400, "unsupported_parameter", m->fields[i].key,
                            "'%s' belongs to another API; on this route, use '%s%s%s'",
                            m->fields[i].key, key, inner ? "." : "", inner ? inner : "");
    return true;
}

bool srv_check_misplaced(const json_t *body, srv_api api, srv_fault *fault) {
    for (size_t i = 0; i < SRV_COUNT(meanings); i++)
        if (!check_meaning(body, &meanings[i], api, fault)) return false;
    return true;
}
