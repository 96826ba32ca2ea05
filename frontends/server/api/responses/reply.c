/* Writes the replies of OpenAI's Responses API, whole or as SSE events. */
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "api/responses/responses.h"
#include "request/fields.h"
#include "zinc_json.h"

typedef enum { IN_PROGRESS, COMPLETED, INCOMPLETE, FAILED } status;

static const char *const status_names[] = {"in_progress", "completed", "incomplete", "failed"};

typedef enum { REASONING, MESSAGE, FUNCTION_CALL, CUSTOM_CALL } item_kind;

/* `events` is how the names of those that carry its text begin. */
static const struct {
    const char *type, *id_prefix, *events, *text_key;
} kinds[] = {
    [REASONING] = {"reasoning", "rs", "response.reasoning_text", "text"},
    [MESSAGE] = {"message", "msg", "response.output_text", "text"},
    [FUNCTION_CALL] = {"function_call", "fc", "response.function_call_arguments", "arguments"},
    [CUSTOM_CALL] = {"custom_tool_call", "ctc", "response.custom_tool_call_input", "input"},
};

static const srv_block *block_at(const srv_responses_answer *a, size_t index) {
    return &a->base.transcript.blocks[index];
}

static const json_t *tool_at(const srv_responses_answer *a, size_t index) {
    return json_object_get(a->tools, json_string_value(block_at(a, index)->name));
}

static item_kind kind_at(const srv_responses_answer *a, size_t index) {
    srv_event_kind kind = block_at(a, index)->kind;
    if (kind != SRV_EVENT_CALL) return kind == SRV_EVENT_TEXT ? MESSAGE : REASONING;
    return json_is_true(json_object_get(tool_at(a, index), "custom")) ? CUSTOM_CALL : FUNCTION_CALL;
}

/* ---- A custom call's input ---- */

/* Returns where the input's string begins in the arguments, or 0. */
static size_t input_start(const srv_block *block) {
    int start = 0;
    sscanf(block->text, " { \"input\" : \"%n", &start);
    return start;
}

/* Returns the text of the string from *at on, as far as it has come, and moves *at past it. */
static json_t *decode_input(const srv_block *block, size_t *at) {
    const char *text = block->text;
    size_t start = *at;
    while (*at < block->size && text[*at] != '"') {
        size_t size = text[*at] != '\\' ? 1 : text[*at + 1] != 'u' ? 2 : 6;
        if (size == 6 && *at + size <= block->size && (text[*at + 2] | ' ') == 'd' &&
            strchr("89abAB", text[*at + 3]))
            size = 12;
        if (*at + size > block->size) break;
        *at += size;
    }
    json_t *quoted = json_pack("s+%+", "\"", text + start, *at - start, "\"");
    json_t *decoded = quoted ? zn_json_parsed(json_string_value(quoted), json_string_length(quoted),
                                              JSON_DECODE_ANY | JSON_ALLOW_NUL)
                             : NULL;
    json_decref(quoted);
    return decoded;
}

/* Arguments that are not the one string are given as they are. */
static json_t *input_of(const srv_block *block) {
    json_t *arguments = zn_json_parsed(block->text, block->size, JSON_ALLOW_NUL);
    json_t *input = json_object_get(arguments, "input");
    size_t at = input_start(block);
    if (json_is_string(input))
        json_incref(input);
    else
        input = !arguments && at ? decode_input(block, &at) : srv_block_text(block);
    json_decref(arguments);
    return input;
}

/* ---- Items ---- */

static json_t *sealed(const srv_block *block) {
    unsigned char *code = malloc(4 * (block->size / 3 + 2));
    if (!code) return NULL;
    EVP_EncodeBlock(code, (const unsigned char *)block->text, (int)block->size);
    json_t *text = json_pack("s+", SRV_SEALED, (char *)code);
    free(code);
    return text;
}

static json_t *text_at(const srv_responses_answer *a, size_t index, status state) {
    if (state == IN_PROGRESS) return json_string("");
    return (kind_at(a, index) == CUSTOM_CALL ? input_of : srv_block_text)(block_at(a, index));
}

static json_t *part_at(const srv_responses_answer *a, size_t index, status state) {
    json_t *text = text_at(a, index, state);
    if (kind_at(a, index) == REASONING)
        return json_pack("{ss so}", "type", "reasoning_text", "text", text);
    return json_pack("{ss so s[] s[]}", "type", "output_text", "text", text, "annotations",
                     "logprobs");
}

static json_t *id_at(const srv_responses_answer *a, size_t index) {
    return srv_block_id(&a->base, kinds[kind_at(a, index)].id_prefix, index);
}

static json_t *item_at(const srv_responses_answer *a, size_t index, status state) {
    item_kind kind = kind_at(a, index);
    json_t *item = json_pack("{ss so}", "type", kinds[kind].type, "id", id_at(a, index));
    if (kind != REASONING) item = zn_json_with(item, "status", json_string(status_names[state]));
    if (kind == FUNCTION_CALL || kind == CUSTOM_CALL) {
        const json_t *tool = tool_at(a, index);
        item = zn_json_with(item, "call_id", srv_block_id(&a->base, "call", index));
        item =
            srv_with_any(item, "name", tool ? zn_json_get(tool, "name") : block_at(a, index)->name);
        item = srv_with_any(item, "namespace", zn_json_get(tool, "namespace"));
        return zn_json_with(item, kinds[kind].text_key, text_at(a, index, state));
    }
    item = zn_json_with(item, "content",
                        state == IN_PROGRESS ? json_array()
                                             : json_pack("[o]", part_at(a, index, state)));
    if (kind == MESSAGE) return zn_json_with(item, "role", json_string("assistant"));
    item = zn_json_with(item, "summary", json_array());
    return state == IN_PROGRESS
               ? item
               : zn_json_with(item, "encrypted_content", sealed(block_at(a, index)));
}

static status last_status(const srv_responses_answer *a, const srv_outcome *outcome) {
    bool is_call = block_at(a, a->base.transcript.count - 1)->kind == SRV_EVENT_CALL;
    return (is_call ? outcome->reply.cut_in_call : outcome->reply.reason == ZN_END_AT_LIMIT)
               ? INCOMPLETE
               : COMPLETED;
}

/* ---- Responses ---- */

/* Clients' types require these, as they were asked for. */
static json_t *with_request(json_t *response, const json_t *body) {
    const json_t *tools = zn_json_get(body, "tools"), *choice = zn_json_get(body, "tool_choice");
    response = zn_json_with(response, "tools", tools ? json_incref((json_t *)tools) : json_array());
    response = zn_json_with(response, "tool_choice",
                            choice ? json_incref((json_t *)choice) : json_string("auto"));
    return zn_json_with(response, "parallel_tool_calls",
                        json_boolean(!json_is_false(zn_json_get(body, "parallel_tool_calls"))));
}

static json_t *response_of(const srv_responses_answer *a, status state) {
    const srv_answer *base = &a->base;
    json_t *response =
        json_pack("{ss+ ss sI so ss s[] sn sn sn}", "id", "resp_", base->id, "object", "response",
                  "created_at", (json_int_t)base->created, "model",
                  zn_json_lossy_text(base->task.model->name), "status", status_names[state],
                  "output", "usage", "error", "incomplete_details");
    response = zn_json_with(response, "truncation",
                            json_string(base->task.truncates ? "auto" : "disabled"));
    return srv_with_warnings(with_request(response, base->x->body), &base->task);
}

static json_t *final_response(const srv_responses_answer *a, const srv_outcome *o) {
    size_t count = a->base.transcript.count;
    json_t *output = json_array();
    for (size_t i = 0; i < count; i++)
        output =
            zn_json_appended(output, item_at(a, i, i + 1 < count ? COMPLETED : last_status(a, o)));
    bool is_cut = o->reply.reason == ZN_END_AT_LIMIT;
    json_t *response =
        zn_json_with(response_of(a, is_cut ? INCOMPLETE : COMPLETED), "output", output);
    if (is_cut)
        response = zn_json_with(response, "incomplete_details",
                                json_pack("{ss}", "reason", "max_output_tokens"));
    return zn_json_with(response, "usage",
                        json_pack("{si s{si si} si s{si} si}", "input_tokens", o->n_prompt,
                                  "input_tokens_details", "cached_tokens", o->n_cached,
                                  "cache_write_tokens", 0, "output_tokens", o->n_generated,
                                  "output_tokens_details", "reasoning_tokens", o->reply.n_reasoning,
                                  "total_tokens", o->n_prompt + o->n_generated));
}

static bool whole(srv_answer *answer, const srv_event *first, const srv_outcome *outcome,
                  FILE *out) {
    (void)first;
    return srv_write_json(final_response((srv_responses_answer *)answer, outcome), out);
}

/* ---- Streams ---- */

/* Takes over the fields. */
static bool send_event(srv_responses_answer *a, const char *type, const char *suffix,
                       json_t *fields, FILE *out) {
    json_t *event = json_pack("{ss+ sI}", "type", type, suffix, "sequence_number", a->n_events++);
    if (json_object_update_new(event, fields) == 0) return srv_write_event(event, out);
    json_decref(event);
    return false;
}

static bool send_response(srv_responses_answer *a, const char *what, json_t *response, FILE *out) {
    return send_event(a, "response.", what, json_pack("{so}", "response", response), out);
}

static bool send_item(srv_responses_answer *a, size_t index, status state, FILE *out) {
    return send_event(
        a, "response.output_item", state == IN_PROGRESS ? ".added" : ".done",
        json_pack("{sI so}", "output_index", (json_int_t)index, "item", item_at(a, index, state)),
        out);
}

/* Returns the fields of an event about an item's content. */
static json_t *about(const srv_responses_answer *a, size_t index, const char *key, json_t *value) {
    json_t *fields = json_pack("{so sI so}", "item_id", id_at(a, index), "output_index",
                               (json_int_t)index, key, value);
    return kind_at(a, index) <= MESSAGE ? zn_json_with(fields, "content_index", json_integer(0))
                                        : fields;
}

static bool send_part(srv_responses_answer *a, size_t index, status state, FILE *out) {
    return kind_at(a, index) != MESSAGE ||
           send_event(a, "response.content_part", state == IN_PROGRESS ? ".added" : ".done",
                      about(a, index, "part", part_at(a, index, state)), out);
}

static bool send_text(srv_responses_answer *a, size_t index, bool is_whole, json_t *text,
                      FILE *out) {
    item_kind kind = kind_at(a, index);
    json_t *fields = about(a, index, is_whole ? kinds[kind].text_key : "delta", text);
    if (kind == MESSAGE) fields = zn_json_with(fields, "logprobs", json_array());
    if (kind == FUNCTION_CALL && is_whole) {
        const json_t *tool = tool_at(a, index);
        fields = srv_with_any(fields, "name",
                              tool ? zn_json_get(tool, "name") : block_at(a, index)->name);
    }
    return send_event(a, kinds[kind].events, is_whole ? ".done" : ".delta", fields, out);
}

/* Codex runs any call whose item is done, so one that was cut off never is. */
static bool close_item(srv_responses_answer *a, size_t index, status state, FILE *out) {
    if (state == INCOMPLETE && kind_at(a, index) > MESSAGE) return true;
    return send_text(a, index, true, text_at(a, index, state), out) &&
           send_part(a, index, state, out) && send_item(a, index, state, out);
}

static bool send_input(srv_responses_answer *a, size_t index, FILE *out) {
    const srv_block *block = block_at(a, index);
    if (!a->input_sent) a->input_sent = input_start(block);
    if (!a->input_sent) return send_text(a, index, false, json_string(""), out);
    return send_text(a, index, false, decode_input(block, &a->input_sent), out);
}

static bool send_more(srv_responses_answer *a, const srv_event *event, FILE *out) {
    size_t index = a->base.transcript.count - 1;
    if (a->base.transcript.just_opened) {
        a->input_sent = 0;
        if ((index > 0 && !close_item(a, index - 1, COMPLETED, out)) ||
            !send_item(a, index, IN_PROGRESS, out) || !send_part(a, index, IN_PROGRESS, out))
            return false;
    }
    if (event->kind == SRV_EVENT_CALL) return true;
    if (kind_at(a, index) == CUSTOM_CALL) return send_input(a, index, out);
    return send_text(a, index, false, json_stringn(event->text, event->size), out);
}

static bool send_end(srv_responses_answer *a, const srv_outcome *outcome, FILE *out) {
    size_t count = a->base.transcript.count;
    return (count == 0 || close_item(a, count - 1, last_status(a, outcome), out)) &&
           send_response(a, outcome->reply.reason == ZN_END_AT_LIMIT ? "incomplete" : "completed",
                         final_response(a, outcome), out);
}

static bool send_fault(srv_responses_answer *a, const srv_fault *fault, FILE *out) {
    json_t *error =
        json_pack("{ss so}", "code", srv_is_too_long(fault) ? SRV_TOO_LONG : "server_error",
                  "message", zn_json_lossy_text(fault->error.message));
    return send_response(a, "failed", zn_json_with(response_of(a, FAILED), "error", error), out);
}

static bool write_event(srv_answer *answer, const srv_event *event, FILE *out) {
    srv_responses_answer *a = (srv_responses_answer *)answer;
    switch (event->kind) {
    case SRV_EVENT_START: return send_response(a, "created", response_of(a, IN_PROGRESS), out);
    case SRV_EVENT_SILENCE:
        return send_response(a, "in_progress", response_of(a, IN_PROGRESS), out);
    case SRV_EVENT_TOKEN: return true;
    case SRV_EVENT_END: return send_end(a, event->outcome, out);
    case SRV_EVENT_FAULT: return send_fault(a, event->fault, out);
    default: return send_more(a, event, out);
    }
}

static void free_tools(srv_answer *answer) {
    json_decref(((srv_responses_answer *)answer)->tools);
}

const srv_dialect srv_responses_dialect = {
    .write = write_event, .whole = whole, .free = free_tools, .streams_overflow = true};
