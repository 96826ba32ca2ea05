/* Conversation repair for tool use: it parses earlier calls' arguments, and pairs calls with
 * results. */
#include "chat/repair/calls.h"

#include "zinc_buffer.h"
#include "zinc_error.h"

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
    const json_t *given = json_object_get(message, "tool_calls");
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

json_t *zn_stand_in_result(const json_t *message, const char *text) {
    json_t *result = json_pack("{sss[s]}", "role", "tool", "content", text);
    if (answer(result, json_array_get(json_object_get(message, "tool_calls"), 0))) return result;
    json_decref(result);
    return NULL;
}

static bool orphan(json_t *result) {
    json_object_del(result, "tool_call_id");
    return json_object_set_new(result, "role", json_string("user")) == 0;
}

/* Moves each result to its call's place in `answers`: by its id, or else to the first that is free.
 * Some clients give every call one id, or none. */
static bool pair_up(const json_t *calls, json_t *results, json_t *answers) {
    json_t *places = json_object();
    int failed = 0;
    for (size_t k = json_array_size(calls); k-- > 0;) {
        failed |= json_object_set_new(places, id_of(json_array_get(calls, k), "id"),
                                      json_integer((json_int_t)k));
        failed |= json_array_append_new(answers, json_null());
    }
    size_t first_free = 0;
    for (int by_id = 1; by_id >= 0 && !failed; by_id--) {
        for (size_t i = 0; i < json_array_size(results); i++) {
            json_t *result = json_array_get(results, i);
            const json_t *known = json_object_get(places, id_of(result, "tool_call_id"));
            while (json_is_object(json_array_get(answers, first_free))) first_free++;
            size_t k = by_id ? (size_t)json_integer_value(known) : first_free;
            if (json_is_null(result) || (by_id && !known) ||
                !json_is_null(json_array_get(answers, k)))
                continue;
            failed |= !answer(result, json_array_get(calls, k)) ||
                      json_array_set(answers, k, result) ||
                      json_array_set_new(results, i, json_null());
        }
    }
    json_decref(places);
    return !failed;
}

/* Links the run of results from messages[*at] on, and moves *at past it. */
static bool link_run(json_t *messages, size_t *at) {
    const json_t *calls = json_object_get(json_array_get(messages, *at - 1), "tool_calls");
    json_t *results = json_array(), *ordered = json_array();
    for (size_t i = *at; is_result(json_array_get(messages, i)); i++)
        results = zn_json_appended(results, json_incref(json_array_get(messages, i)));
    bool done =
        results && pair_up(calls, results, ordered) && json_array_extend(ordered, results) == 0;
    for (size_t i = 0; done && i < json_array_size(ordered); i++) {
        json_t *result = json_array_get(ordered, i);
        if (json_is_null(result)) continue;
        done = (i < json_array_size(calls) || orphan(result)) &&
               json_array_set(messages, (*at)++, result) == 0;
    }
    json_decref(results);
    json_decref(ordered);
    return done;
}

bool zn_link_results(json_t *messages) {
    for (size_t at = 0; at < json_array_size(messages);) {
        if (!is_result(json_array_get(messages, at)))
            at++;
        else if (!link_run(messages, &at))
            return false;
    }
    return true;
}
