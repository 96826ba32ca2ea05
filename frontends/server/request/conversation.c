#include "request/conversation.h"

#include <stdlib.h>
#include <string.h>

#include "request/calls.h"
#include "request/fields.h"
#include "zinc_json.h"

#define BILLING_LINE "x-anthropic-billing-header:" /* it changes with every request */
#define PLACEHOLDER "..."                          /* for a turn that a template insists on */

/* ---- One message ---- */

static json_t *content_of(const json_t *message) {
    return json_object_get(message, "content");
}

static bool set_content(json_t *message, const char *text, size_t size) {
    return json_object_set_new(message, "content", json_stringn_nocheck(text, size)) == 0;
}

static bool write_part(const json_t *part, FILE *out) {
    const json_t *text = json_is_string(part) ? part : zn_json_get(part, "text");
    if (!text) text = zn_json_get(part, "refusal");
    if (json_is_string(text)) {
        fwrite(json_string_value(text), 1, json_string_length(text), out);
        return true;
    }
    const char *type = json_string_value(json_object_get(part, "type"));
    if (!type || strstr(type, "text")) return false;
    const char *kind = "attachment";
    if (strstr(type, "image")) kind = "image";
    if (strstr(type, "audio")) kind = "audio";
    fprintf(out, "[%s omitted: text-only model]", kind);
    zn_log(ZN_LOG_WARNING, "server", "an %s part was left out, since the model reads only text",
           kind);
    return true;
}

/* Leaves message[key] a string. */
static bool flatten(json_t *message, const char *key, size_t index, srv_fault *fault) {
    const json_t *content = zn_json_get(message, key);
    if (json_is_string(content)) return true;
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out) return srv_out_of_memory(fault);
    bool valid = !content || json_is_array(content) || write_part(content, out);
    for (size_t i = 0; valid && i < json_array_size(content); i++) {
        if (i > 0) fputc('\n', out);
        valid = write_part(json_array_get(content, i), out);
    }
    bool stored = fclose(out) == 0 &&
                  json_object_set_new(message, key, json_stringn_nocheck(text, size)) == 0;
    free(text);
    if (!valid)
        return srv_refuse(fault, "messages",
                          "messages[%zu].%s must be a string, or a list of parts such as "
                          "{\"type\": \"text\", \"text\": \"...\"}",
                          index, key);
    return stored || srv_out_of_memory(fault);
}

/* Of content, or of the first item of a list. */
static bool is_data(const json_t *content) {
    const json_t *first = json_is_array(content) ? json_array_get(content, 0) : content;
    return first && !json_is_string(first) && !zn_json_get(first, "type") &&
           !zn_json_get(first, "text");
}

/* Some clients send what a function returned as it is. */
static bool spell_data(json_t *result) {
    if (!is_data(zn_json_get(result, "content"))) return true;
    char *text = zn_json_dumped(content_of(result), JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    bool done = text && set_content(result, text, strlen(text));
    free(text);
    return done;
}

/* The text after a leading <think>, or NULL. */
static const char *inside_think_block(const json_t *message) {
    const char *text = json_string_value(content_of(message));
    text += strspn(text, " \n");
    if (strncmp(text, "<think>", strlen("<think>")) != 0) return NULL;
    text += strlen("<think>");
    return text + strspn(text, "\n");
}

/* Replaces a leading <think> block with *reasoning, if that is still NULL. */
static bool lift_think_block(json_t *message, json_t **reasoning) {
    const char *text = json_string_value(content_of(message));
    const char *end = text + json_string_length(content_of(message));
    const char *open = inside_think_block(message), *close = strstr(text, "</think>");
    if (!open || !close) return true;
    const char *rest = close + strlen("</think>");
    rest += strspn(rest, "\n");
    while (close > open && close[-1] == '\n') close--;
    if (!*reasoning) *reasoning = json_stringn_nocheck(open, close - open);
    return *reasoning && set_content(message, rest, end - rest);
}

/* In a last answer, a block that is still open becomes reasoning, even if it is empty. */
static bool lift_open_block(json_t *message, const char *template_key) {
    const char *text = json_string_value(content_of(message)), *open = inside_think_block(message);
    if (!open) return true;
    const json_t *earlier = json_object_get(message, template_key);
    json_t *reasoning =
        json_pack("s%+%", earlier ? json_string_value(earlier) : "", json_string_length(earlier),
                  open, json_string_length(content_of(message)) - (open - text));
    return json_object_set_new(message, template_key, reasoning) == 0 &&
           set_content(message, "", 0);
}

static bool settle_reasoning(json_t *message, const char *template_key) {
    static const char *const keys[] = {"reasoning_content", "reasoning", "thinking"};
    json_t *reasoning = NULL;
    for (size_t i = 0; i < SRV_COUNT(keys); i++) {
        json_t *given = json_object_get(message, keys[i]);
        if (!reasoning && json_string_length(given) > 0) reasoning = json_incref(given);
        json_object_del(message, keys[i]);
    }
    bool done = lift_think_block(message, &reasoning) &&
                (json_string_length(reasoning) == 0 ||
                 json_object_set(message, template_key, reasoning) == 0);
    json_decref(reasoning);
    return done;
}

static bool drop_billing_line(json_t *message) {
    const char *text = json_string_value(content_of(message));
    if (strncmp(text, BILLING_LINE, strlen(BILLING_LINE)) != 0) return true;
    size_t length = strcspn(text, "\n");
    length += strspn(text + length, "\n");
    return set_content(message, text + length, json_string_length(content_of(message)) - length);
}

static bool has_role(const json_t *message, const char *role) {
    return zn_json_is(message, "role", role);
}

static bool set_role(json_t *message, const char *role) {
    return json_object_set_new(message, "role", json_string(role)) == 0;
}

static bool repair(json_t *message, size_t index, const zn_codec *codec, size_t *values_left,
                   srv_fault *fault) {
    bool is_system = has_role(message, "system") || has_role(message, "developer");
    bool is_tool = has_role(message, "tool") || has_role(message, "function");
    bool is_assistant = has_role(message, "assistant");
    if (!is_system && !is_tool && !is_assistant && !has_role(message, "user"))
        return srv_refuse(fault, "messages",
                          "messages[%zu].role must be system, developer, user, assistant or tool",
                          index);
    if (is_tool && !spell_data(message)) return srv_out_of_memory(fault);
    if (!flatten(message, "content", index, fault)) return false;
    if (json_is_array(zn_json_get(message, "reasoning_content")) &&
        !flatten(message, "reasoning_content", index, fault))
        return false;
    if (!is_assistant) json_object_del(message, "tool_calls");
    if (!is_tool) json_object_del(message, "tool_call_id");
    if (!srv_settle_calls(message, index, values_left, fault)) return false;
    bool done = true;
    if (is_system) done = set_role(message, "system") && drop_billing_line(message);
    if (is_tool) done = set_role(message, "tool");
    if (is_assistant) done = settle_reasoning(message, zn_codec_reasoning_key(codec));
    return done || srv_out_of_memory(fault);
}

/* ---- Their order ---- */

/* Leaves the content as a list of texts for join_texts, so that each is copied only once. */
static bool append_text(json_t *to, const json_t *from) {
    if (!json_is_array(content_of(to)) &&
        json_object_set_new(to, "content", json_pack("[O]", content_of(to))) != 0)
        return false;
    return json_array_append(content_of(to), content_of(from)) == 0;
}

static bool join_texts(json_t *message) {
    const json_t *texts = content_of(message);
    if (!json_is_array(texts)) return true;
    char *joined = NULL;
    size_t size = 0, written = 0;
    FILE *out = open_memstream(&joined, &size);
    if (!out) return false;
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const json_t *text = json_array_get(texts, i);
        if (written > 0 && json_string_length(text) > 0) fputs("\n\n", out);
        written += fwrite(json_string_value(text), 1, json_string_length(text), out);
    }
    bool whole = !ferror(out);
    bool stored = fclose(out) == 0 && whole && set_content(message, joined, size);
    free(joined);
    return stored;
}

static bool join_all(json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!join_texts(json_array_get(messages, i))) return false;
    return true;
}

static json_t *last_of(const json_t *messages) {
    return json_array_get(messages, json_array_size(messages) - 1);
}

/* Templates refuse or drop a late system message, and moving it to the top would void the cache. */
static bool place(json_t *messages, json_t *message) {
    json_t *previous = last_of(messages);
    if (previous && has_role(message, "system")) {
        if (!has_role(previous, "assistant")) return append_text(previous, message);
        if (!set_role(message, "user")) return false;
    }
    return json_array_append(messages, message) == 0;
}

static bool is_unfinished_answer(const json_t *message) {
    return has_role(message, "assistant") && !zn_json_get(message, "tool_calls");
}

static bool is_empty_answer(const json_t *message) {
    return is_unfinished_answer(message) && json_string_length(content_of(message)) == 0;
}

static bool can_merge(const json_t *first, const json_t *second) {
    if (has_role(first, "tool")) return has_role(second, "user");
    return json_equal(json_object_get(first, "role"), json_object_get(second, "role")) &&
           !has_role(second, "tool") && !zn_json_get(first, "tool_calls") &&
           !zn_json_get(second, "tool_calls");
}

/* For templates whose turns must alternate. Returns false when out of memory. */
static bool alternate(json_t *messages) {
    json_t *given = json_copy(messages);
    bool done = given && json_array_clear(messages) == 0;
    for (size_t i = 0; done && i < json_array_size(given); i++) {
        json_t *previous = last_of(messages), *message = json_array_get(given, i);
        if (is_empty_answer(message) && i + 1 < json_array_size(given)) continue;
        if (has_role(message, "assistant") && (!previous || has_role(previous, "system")))
            done = json_array_append_new(
                       messages, json_pack("{ssss}", "role", "user", "content", PLACEHOLDER)) == 0;
        if (has_role(message, "user") && zn_json_get(previous, "tool_calls"))
            done = json_array_append_new(
                       messages, previous = srv_stand_in_result(previous, PLACEHOLDER)) == 0;
        done = done && (can_merge(previous, message) ? append_text(previous, message)
                                                     : json_array_append(messages, message) == 0);
    }
    json_decref(given);
    if (done && has_role(last_of(messages), "system")) done = set_role(last_of(messages), "user");
    return done && join_all(messages);
}

/* Returns false when out of memory. */
static bool arrange(json_t *messages, bool has_calls) {
    if (has_calls && !srv_gather_results(messages)) return false;
    json_t *given = json_copy(messages);
    bool done = given && json_array_clear(messages) == 0;
    for (size_t i = 0; done && i < json_array_size(given); i++)
        done = place(messages, json_array_get(given, i));
    json_decref(given);
    return done && join_all(messages) && (!has_calls || srv_link_results(messages));
}

static bool tidy(const zn_codec *codec, const json_t *given, json_t *messages, srv_fault *fault) {
    size_t values_left = ZN_JSON_MAX_VALUES; /* for all the calls' arguments */
    for (size_t i = 0; i < json_array_size(given); i++) {
        if (json_array_append_new(messages, json_deep_copy(json_array_get(given, i))) != 0)
            return srv_out_of_memory(fault);
        if (!repair(last_of(messages), i, codec, &values_left, fault)) return false;
    }
    if (!arrange(messages, zn_codec_can_call_tools(codec))) return srv_out_of_memory(fault);
    const char *key = zn_codec_reasoning_key(codec);
    while (is_empty_answer(last_of(messages)) && !zn_json_get(last_of(messages), key))
        json_array_remove(messages, json_array_size(messages) - 1);
    if (is_unfinished_answer(last_of(messages)) && !lift_open_block(last_of(messages), key))
        return srv_out_of_memory(fault);
    return json_array_size(messages) > 0 ||
           srv_refuse(fault, "messages", "'messages' must be a list of at least one message");
}

bool srv_conversation_prompt(const zn_codec *codec, zn_conversation *conversation, zn_prompt *out,
                             srv_fault *fault) {
    if (!zn_codec_has_template(codec))
        return srv_refuse(fault, "model",
                          "this model has no chat template; use /v1/completions, or the model's "
                          "instruct version");
    json_t *tidied = json_array();
    bool done =
        tidied ? tidy(codec, conversation->messages, tidied, fault) : srv_out_of_memory(fault);
    if (done) {
        conversation->continue_last = is_unfinished_answer(last_of(tidied));
        zn_conversation repaired = *conversation;
        repaired.messages = tidied;
        zn_status st = zn_codec_prompt(codec, &repaired, out, &fault->error);
        if (st == ZN_BAD_ARGUMENT) {
            done = alternate(tidied) || srv_out_of_memory(fault);
            if (done) st = zn_codec_prompt(codec, &repaired, out, &fault->error);
        }
        done = done && srv_check(st, "messages", fault);
    }
    json_decref(tidied);
    return done;
}
