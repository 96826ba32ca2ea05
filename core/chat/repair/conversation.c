/* Conversation repair across messages: their order, late system messages and alternating turns. */
#include "chat/repair/conversation.h"

#include "chat/repair/calls.h"
#include "chat/repair/message.h"
#include "zinc_error.h"

#define PLACEHOLDER "..." /* It fills a turn that a template insists on. */

static bool merge(json_t *to, const json_t *from) {
    return zn_content_append(zn_content_of(to), zn_content_of(from));
}

static json_t *last_of(const json_t *messages) {
    return json_array_get(messages, json_array_size(messages) - 1);
}

/* Templates refuse or drop a late system message, and moving it to the top would void the cache. */
static bool place(json_t *messages, json_t *message) {
    json_t *previous = last_of(messages);
    if (previous && zn_has_role(message, "system")) {
        if (!zn_has_role(previous, "assistant")) return merge(previous, message);
        if (!zn_set_role(message, "user")) return false;
    }
    return json_array_append(messages, message) == 0;
}

static bool is_unfinished_answer(const json_t *message) {
    return zn_has_role(message, "assistant") && !zn_json_get(message, "tool_calls");
}

static bool is_empty_answer(const json_t *message) {
    return is_unfinished_answer(message) && json_array_size(zn_content_of(message)) == 0;
}

static bool can_merge(const json_t *first, const json_t *second) {
    if (zn_has_role(first, "tool")) return zn_has_role(second, "user");
    return json_equal(json_object_get(first, "role"), json_object_get(second, "role")) &&
           !zn_has_role(second, "tool") && !zn_json_get(first, "tool_calls") &&
           !zn_json_get(second, "tool_calls");
}

bool zn_alternate_turns(json_t *messages) {
    json_t *given = zn_json_copy(messages);
    bool done = given && json_array_clear(messages) == 0;
    for (size_t i = 0; done && i < json_array_size(given); i++) {
        json_t *previous = last_of(messages), *message = json_array_get(given, i);
        if (is_empty_answer(message) && i + 1 < json_array_size(given)) continue;
        if (zn_has_role(message, "assistant") && (!previous || zn_has_role(previous, "system")))
            done = json_array_append_new(messages, json_pack("{sss[s]}", "role", "user", "content",
                                                             PLACEHOLDER)) == 0;
        if (zn_has_role(message, "user") && zn_json_get(previous, "tool_calls"))
            done = json_array_append_new(messages,
                                         previous = zn_stand_in_result(previous, PLACEHOLDER)) == 0;
        done = done && (can_merge(previous, message) ? merge(previous, message)
                                                     : json_array_append(messages, message) == 0);
    }
    json_decref(given);
    if (done && zn_has_role(last_of(messages), "system"))
        done = zn_set_role(last_of(messages), "user");
    return done;
}

/* Returns false when out of memory. */
static bool arrange(json_t *messages, bool has_calls) {
    if (has_calls && !zn_gather_results(messages)) return false;
    json_t *given = zn_json_copy(messages);
    bool done = given && json_array_clear(messages) == 0;
    for (size_t i = 0; done && i < json_array_size(given); i++)
        done = place(messages, json_array_get(given, i));
    json_decref(given);
    return done && (!has_calls || zn_link_results(messages));
}

static zn_status repair_all(const zn_chat_template *template, const json_t *given, json_t *messages,
                            zn_error *err) {
    const char *key = template->markup->reasoning_key;
    size_t values_left = ZN_JSON_MAX_VALUES; /* The arguments of all the calls share these. */
    for (size_t i = 0; i < json_array_size(given); i++) {
        if (json_array_append_new(messages, zn_json_copy(json_array_get(given, i))) != 0)
            return zn_out_of_memory(err);
        zn_status st = zn_repair_message(last_of(messages), i, key, &values_left, err);
        if (st != ZN_OK) return st;
    }
    if (!arrange(messages, template->format != NULL)) return zn_out_of_memory(err);
    while (is_empty_answer(last_of(messages)) && !zn_json_get(last_of(messages), key))
        json_array_remove(messages, json_array_size(messages) - 1);
    if (zn_ends_in_answer(messages) && !zn_lift_open_block(last_of(messages), key))
        return zn_out_of_memory(err);
    if (json_array_size(messages) > 0) return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT, "'messages' must be a list of at least one message");
}

zn_status zn_repair_conversation(const zn_chat_template *template, const json_t *given,
                                 json_t **out, zn_error *err) {
    json_t *messages = json_array();
    zn_status st = messages ? repair_all(template, given, messages, err) : zn_out_of_memory(err);
    if (st != ZN_OK) json_decref(messages);
    *out = st == ZN_OK ? messages : NULL;
    return st;
}

bool zn_ends_in_answer(const json_t *messages) {
    return is_unfinished_answer(last_of(messages));
}

json_t *zn_flatten_messages(const json_t *messages) {
    json_t *flat = json_array();
    for (size_t i = 0; flat && i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        json_t *text = zn_content_text(zn_content_of(message));
        flat = zn_json_appended(flat, zn_json_with(zn_json_copy(message), "content", text));
    }
    return flat;
}
