/* Conversation repair for tool use: it parses earlier calls' arguments, and pairs calls with
 * results. */
#include "chat/repair/calls.h"

#include "zinc_buffer.h"
#include "zinc_chat.h"
#include "zinc_error.h"

#define NO_RESULT "[no result]"

/* ---- Calls ---- */

static json_t *arguments_object(json_t *given, size_t *values_left) {
    if (json_is_object(given)) return json_incref(given);
    if (!given || (json_is_string(given) && json_string_length(given) == 0)) return json_object();
    if (!json_is_string(given)) return json_pack("{sO}", "_raw", given);
    zn_buffer text = {0};
    json_t *parsed = NULL;
    zn_buffer_append(&text, json_string_value(given), json_string_length(given));
    zn_status st = text.failed ? ZN_NO_MEMORY
                               : zn_json_read_object(text.data, text.size, "a call", values_left,
                                                     &parsed, NULL);
    zn_buffer_free(&text);
    return st == ZN_BAD_ARGUMENT ? json_pack("{sO}", "_raw", given) : parsed;
}

/* Returns a copy, or NULL when out of memory. */
static json_t *settled_call(const json_t *given, size_t index, size_t place, size_t *values_left) {
    const json_t *function = json_object_get(given, "function");
    json_t *arguments = arguments_object(zn_json_get(function, "arguments"), values_left);
    json_t *settled = zn_json_with(zn_json_copy(function), "arguments", arguments);
    json_t *call = zn_json_with(zn_json_copy(given), "function", settled);
    if (json_string_length(json_object_get(given, "id")) > 0) return call;
    return zn_json_with(call, "id", json_sprintf("call_%zu_%zu", index, place));
}

zn_status zn_settle_calls(json_t *message, size_t index, size_t *values_left, zn_error *err) {
    json_t *old = zn_json_get(message, "function_call"); /* the form before tool_calls */
    if (old && json_array_size(json_object_get(message, "tool_calls")) == 0 &&
        json_object_set_new(message, "tool_calls",
                            json_pack("[{ss sO}]", "type", "function", "function", old)) != 0)
        return zn_out_of_memory(err);
    const json_t *given = zn_json_get(message, "tool_calls");
    if (given && !json_is_array(given))
        return zn_fail(err, ZN_BAD_ARGUMENT, "messages[%zu].tool_calls must be a list", index);
    if (json_array_size(given) == 0) {
        json_object_del(message, "tool_calls"); /* Templates test for the key, not its value. */
        return ZN_OK;
    }
    json_t *calls = json_array();
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *call = json_array_get(given, i);
        if (!json_is_string(json_object_get(json_object_get(call, "function"), "name"))) {
            json_decref(calls);
            return zn_fail(err, ZN_BAD_ARGUMENT,
                           "messages[%zu].tool_calls[%zu] must have a function with a name", index,
                           i);
        }
        calls = zn_json_appended(calls, settled_call(call, index, i, values_left));
    }
    return json_object_set_new(message, "tool_calls", calls) == 0 ? ZN_OK : zn_out_of_memory(err);
}

/* ---- Results ---- */

static bool is_result(const json_t *message) {
    return zn_json_is(message, "role", "tool");
}

static const char *id_of(const json_t *object, const char *key) {
    const char *id = json_string_value(json_object_get(object, key));
    return id ? id : "";
}

/* Each group is a message and the results that belong after it. */
static bool group_results(const json_t *messages, json_t *groups) {
    json_t *awaited = json_object(), *last = NULL; /* a call's id gives its group */
    int failed = !awaited;
    for (size_t i = 0; !failed && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!last || !is_result(message))
            failed |= json_array_append_new(groups, last = json_array());
        if (failed) break;
        const char *id = id_of(message, "tool_call_id");
        json_t *own = json_object_get(awaited, id);
        failed |= json_array_append(own ? own : last, message);
        json_object_del(awaited, id);
        const json_t *calls = json_object_get(message, "tool_calls");
        /* The model has gone on without them, so a later result is news. */
        if (!calls && zn_json_is(message, "role", "assistant")) {
            json_decref(awaited); /* to clear it would cost as much as it ever held */
            awaited = json_object();
        }
        for (size_t k = 0; k < json_array_size(calls); k++)
            failed |= json_object_set(awaited, id_of(json_array_get(calls, k), "id"), last);
    }
    json_decref(awaited);
    return !failed;
}

bool zn_gather_results(json_t *messages) {
    json_t *groups = json_array();
    bool done = group_results(messages, groups) && json_array_clear(messages) == 0;
    for (size_t i = 0; done && i < json_array_size(groups); i++)
        done = json_array_extend(messages, json_array_get(groups, i)) == 0;
    json_decref(groups);
    return done;
}

static bool answer(json_t *result, const json_t *call) {
    json_t *name = json_object_get(json_object_get(call, "function"), "name");
    return json_object_set(result, "tool_call_id", json_object_get(call, "id")) == 0 &&
           json_object_set(result, "name", name) == 0;
}

static json_t *stand_in(const json_t *call, const char *text) {
    json_t *result = json_pack("{sss[s]}", "role", "tool", "content", text);
    if (answer(result, call)) return result;
    json_decref(result);
    return NULL;
}

json_t *zn_stand_in_result(const json_t *message, const char *text) {
    return stand_in(json_array_get(json_object_get(message, "tool_calls"), 0), text);
}

static bool orphan(json_t *result, json_t *warnings) {
    json_object_del(result, "tool_call_id");
    json_object_del(result, "name");
    return json_object_set_new(result, "role", json_string("user")) == 0 &&
           zn_warn(warnings,
                   "a tool result matches no call, so the model got it as a user message");
}

/* These tell a result's call, the surest first. Some clients give every call one id, or none. */
typedef enum { BY_ID, BY_NAME, BY_ORDER } clue;

static const char *key_of_call(const json_t *call, clue by) {
    if (by == BY_ORDER) return "";
    return by == BY_ID ? id_of(call, "id") : id_of(json_object_get(call, "function"), "name");
}

/* Returns NULL if the result has a surer clue, which a weaker one must not overrule. */
static const char *key_of_result(const json_t *result, clue by) {
    const char *keys[] = {id_of(result, "tool_call_id"), id_of(result, "name"), ""};
    if (!json_is_object(result)) return NULL;
    for (clue surer = BY_ID; surer < by; surer++)
        if (*keys[surer]) return NULL;
    return keys[by];
}

/* Returns an object that lists, under each key, the places of the unanswered calls from the last to
 * the first. */
static json_t *open_calls(const json_t *calls, const json_t *answers, clue by) {
    json_t *places = json_object();
    for (size_t k = json_array_size(calls); places && k-- > 0;) {
        if (!json_is_null(json_array_get(answers, k))) continue;
        const char *key = key_of_call(json_array_get(calls, k), by);
        json_t *list = json_object_get(places, key);
        list =
            zn_json_appended(list ? json_incref(list) : json_array(), json_integer((json_int_t)k));
        places = zn_json_with(places, key, list);
    }
    return places;
}

/* Moves each result that the clue places to its call's place in `answers`. */
static bool pair_up(const json_t *calls, json_t *results, json_t *answers, clue by) {
    json_t *places = open_calls(calls, answers, by);
    size_t n_results = 0;
    for (size_t i = 0; i < json_array_size(results); i++)
        n_results += key_of_result(json_array_get(results, i), by) != NULL;
    /* With a result missing, the order does not say which. */
    if (by == BY_ORDER && n_results < json_array_size(json_object_get(places, "")))
        json_object_clear(places);
    int failed = !places;
    for (size_t i = 0; !failed && i < json_array_size(results); i++) {
        json_t *result = json_array_get(results, i);
        const char *key = key_of_result(result, by);
        json_t *list = key ? json_object_get(places, key) : NULL;
        size_t count = json_array_size(list);
        if (count == 0) continue;
        size_t k = (size_t)json_integer_value(json_array_get(list, count - 1));
        failed = json_array_remove(list, count - 1) || !answer(result, json_array_get(calls, k)) ||
                 json_array_set(answers, k, result) || json_array_set_new(results, i, json_null());
    }
    json_decref(places);
    return !failed;
}

/* Appends a run of results to the messages, which end with the calls if there are any. */
static bool link_run(json_t *messages, json_t *results, json_t *warnings) {
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    const json_t *calls = json_object_get(last, "tool_calls");
    json_t *answers = json_array();
    size_t count = json_array_size(calls);
    for (size_t k = 0; k < count; k++) answers = zn_json_appended(answers, json_null());
    bool done = answers != NULL;
    for (clue by = BY_ID; done && by <= BY_ORDER; by++) done = pair_up(calls, results, answers, by);
    while (count > 0 && json_is_null(json_array_get(answers, count - 1))) count--;
    /* Most templates print no ids, so a gap would hand a result to the call before its own. */
    for (size_t k = 0; done && k < count; k++) {
        json_t *result = json_array_get(answers, k);
        result = json_is_null(result) ? stand_in(json_array_get(calls, k), NO_RESULT)
                                      : json_incref(result);
        done = json_array_append_new(messages, result) == 0;
    }
    for (size_t i = 0; done && i < json_array_size(results); i++) {
        json_t *result = json_array_get(results, i);
        done = json_is_null(result) ||
               (orphan(result, warnings) && json_array_append(messages, result) == 0);
    }
    json_decref(answers);
    return done;
}

bool zn_link_results(json_t *messages, json_t *warnings) {
    json_t *given = zn_json_copy(messages);
    bool done = given && json_array_clear(messages) == 0;
    for (size_t i = 0; done && i < json_array_size(given);) {
        if (!is_result(json_array_get(given, i))) {
            done = json_array_append(messages, json_array_get(given, i++)) == 0;
            continue;
        }
        json_t *results = json_array();
        while (is_result(json_array_get(given, i)))
            results = zn_json_appended(results, json_incref(json_array_get(given, i++)));
        done = results && link_run(messages, results, warnings);
        json_decref(results);
    }
    json_decref(given);
    return done;
}
