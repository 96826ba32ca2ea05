/* Translates a request of OpenAI's Responses API to a chat completion's. */
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "api/responses/responses.h"
#include "models/choice.h"
#include "request/fields.h"
#include "request/request.h"
#include "request/translation.h"
#include "routes.h"

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* ---- Tools ---- */

enum { MAX_NAMESAKES = 16 };

/* Returns the name that the model sees. A tool of a namespace gets a longer one, which no other
 * has; or, if that is hard to find, one that will be refused. */
static json_t *flat_name(const json_t *tools, const char *space, const char *name) {
    size_t length = strlen(space);
    const char *joint = length == 0 || space[length - 1] == '_' ? "" : "__";
    json_t *flat = json_sprintf("%s%s%s", space, joint, name);
    if (flat && !zn_is_tool_name(json_string_value(flat))) return flat;
    for (unsigned n = 2; flat; n++) {
        const json_t *owner = json_object_get(tools, json_string_value(flat));
        if (!owner || (strcmp(text_of(owner, "name"), name) == 0 &&
                       strcmp(text_of(owner, "namespace"), space) == 0))
            break;
        json_decref(flat);
        if (n > MAX_NAMESAKES) return json_string("");
        flat = json_sprintf("%s%s%s_%u", space, joint, name, n);
    }
    return flat;
}

/* A custom tool takes free text, so it is offered as a function of one string. */
static void translate_custom(srv_translation *t, const json_t *tool, const json_t *name,
                             const json_t *purpose) {
    const char *grammar = text_of(zn_json_get(tool, "format"), "definition");
    if (*grammar)
        t->failed |= !zn_warn(t->warnings,
                              "a custom tool's grammar is shown to the model, and not enforced");
    json_t *description = json_sprintf(
        "%s%s", *grammar ? "The raw input, in this grammar:\n" : "The raw input", grammar);
    json_t *parameters =
        json_pack("{ss s{s{ss so}} s[s]}", "type", "object", "properties", "input", "type",
                  "string", "description", description, "required", "input");
    t->failed |= !parameters;
    srv_translate_tool(t, name, purpose, parameters, NULL);
    json_decref(parameters);
}

/* Returns false if the model could not spell its name. The preface goes before its description. */
static bool translate_tool(srv_translation *t, json_t *tools, const json_t *tool, const char *space,
                           const char *preface) {
    bool is_custom = zn_json_is(tool, "type", "custom");
    if (!is_custom && !zn_json_is(tool, "type", "function")) {
        t->failed |= !srv_leave_out_tool(t->warnings, tool);
        return true;
    }
    json_t *name = flat_name(tools, space, text_of(tool, "name"));
    json_t *own = json_pack("{ss ss* sb}", "name", text_of(tool, "name"), "namespace",
                            *space ? space : NULL, "custom", is_custom);
    t->failed |= json_object_set_new(tools, json_string_value(name), own) != 0;
    json_t *purpose = *preface ? json_sprintf("%s\n\n%s", preface, text_of(tool, "description"))
                               : json_incref(zn_json_get(tool, "description"));
    t->failed |= *preface && !purpose;
    if (is_custom)
        translate_custom(t, tool, name, purpose);
    else
        srv_translate_tool(t, name, purpose, zn_json_get(tool, "parameters"),
                           zn_json_get(tool, "strict"));
    json_decref(purpose);
    bool usable = name && zn_is_tool_name(json_string_value(name));
    json_decref(name);
    return usable;
}

/* Returns false at a bad name. The request will be refused for it, and it may be long and have many
 * tools. A namespace's first tool carries the namespace's description. */
static bool translate_list(srv_translation *t, json_t *tools, const json_t *given) {
    bool usable = true;
    for (size_t i = 0; usable && i < json_array_size(given); i++) {
        const json_t *tool = json_array_get(given, i), *inner = zn_json_get(tool, "tools");
        if (!zn_json_is(tool, "type", "namespace"))
            usable = translate_tool(t, tools, tool, "", "");
        else
            for (size_t k = 0; usable && k < json_array_size(inner); k++)
                usable = translate_tool(t, tools, json_array_get(inner, k), text_of(tool, "name"),
                                        k == 0 ? text_of(tool, "description") : "");
    }
    return usable;
}

static json_t *flat_choice(const json_t *tools, const json_t *choice) {
    return json_pack("{so}", "name",
                     flat_name(tools, text_of(choice, "namespace"), text_of(choice, "name")));
}

static void translate_choice(srv_translation *t, const json_t *tools, const json_t *choice) {
    const json_t *given = zn_json_get(choice, "tools");
    if (zn_json_get(choice, "name")) {
        srv_translate_field(t, "tool_choice", flat_choice(tools, choice));
    } else if (json_is_array(given)) {
        json_t *allowed = json_array();
        for (size_t i = 0; i < json_array_size(given); i++)
            if (zn_json_get(json_array_get(given, i), "name"))
                allowed = zn_json_appended(allowed, flat_choice(tools, json_array_get(given, i)));
        srv_translate_field(t, "tool_choice", zn_json_with(zn_json_copy(choice), "tools", allowed));
    } else {
        srv_copy_field(t, "tool_choice", choice);
    }
}

static bool offers_tools(const json_t *item) {
    return zn_json_is(item, "type", "additional_tools") ||
           zn_json_is(item, "type", "tool_search_output");
}

/* Templates show tools in one place, so those that the input adds join the request's. */
static bool translate_tools(srv_translation *t, json_t *tools, const json_t *body,
                            srv_fault *fault) {
    const json_t *given = zn_json_get(body, "tools"), *input = zn_json_get(body, "input");
    if (given && !json_is_array(given)) return srv_refuse(fault, "tools", "'tools' must be a list");
    bool usable = translate_list(t, tools, given);
    for (size_t i = 0; usable && i < json_array_size(input); i++)
        if (offers_tools(json_array_get(input, i)))
            usable = translate_list(t, tools, zn_json_get(json_array_get(input, i), "tools"));
    translate_choice(t, tools, zn_json_get(body, "tool_choice"));
    return true;
}

/* ---- Input ---- */

/* Returns NULL if zinc did not seal it. */
static json_t *unseal(const char *sealed) {
    if (strncmp(sealed, SRV_SEALED, strlen(SRV_SEALED)) != 0) return NULL;
    sealed += strlen(SRV_SEALED);
    size_t length = strlen(sealed), padding = length - strcspn(sealed, "=");
    unsigned char *bytes = malloc(length + 1);
    int size = bytes ? EVP_DecodeBlock(bytes, (const unsigned char *)sealed, (int)length) : -1;
    json_t *text =
        size >= 0 && (size_t)size >= padding ? json_stringn((char *)bytes, size - padding) : NULL;
    free(bytes);
    return text;
}

static void translate_reasoning(srv_translation *t, const json_t *item) {
    const json_t *parts = zn_json_get(item, "content");
    json_t *text = json_array_size(parts) ? NULL : unseal(text_of(item, "encrypted_content"));
    if (!text && json_array_size(parts) == 0)
        parts = zn_json_get(item, "summary");
    else if (json_array_size(zn_json_get(item, "summary")) > 0)
        srv_leave_out(t, "a reasoning item's summary", "the model gets its whole text");
    if (!text && json_array_size(parts) == 0 && *text_of(item, "encrypted_content"))
        srv_leave_out(t, "a reasoning item", "another server encrypted it");
    srv_translate_reasoning(t, text);
    json_decref(text);
    for (size_t i = 0; i < json_array_size(parts); i++)
        srv_translate_reasoning(t, zn_json_get(json_array_get(parts, i), "text"));
}

static void translate_call(srv_translation *t, const json_t *tools, const json_t *item,
                           bool is_custom) {
    json_t *name = flat_name(tools, text_of(item, "namespace"), text_of(item, "name"));
    json_t *input = srv_with_any(json_object(), "input", zn_json_get(item, "input"));
    t->failed |= !name || !input;
    srv_translate_call(t, zn_json_get(item, "call_id"), name,
                       is_custom ? input : zn_json_get(item, "arguments"));
    json_decref(name);
    json_decref(input);
}

/* Returns false if the item has no twin in a chat. */
static bool translate_item(srv_translation *t, const json_t *tools, const json_t *item) {
    const char *type = text_of(item, "type");
    bool is_message = *type ? strcmp(type, "message") == 0 : zn_json_get(item, "role") != NULL;
    bool is_custom = strcmp(type, "custom_tool_call") == 0;
    if (is_message && zn_json_is(item, "role", "assistant"))
        srv_translate_text(t, zn_json_get(item, "content"));
    else if (is_message)
        srv_translate_message(t, text_of(item, "role"), zn_json_get(item, "content"));
    else if (strcmp(type, "reasoning") == 0)
        translate_reasoning(t, item);
    else if (is_custom || strcmp(type, "function_call") == 0)
        translate_call(t, tools, item, is_custom);
    else if (strcmp(type, "function_call_output") == 0 ||
             strcmp(type, "custom_tool_call_output") == 0)
        srv_translate_result(t, zn_json_get(item, "call_id"), zn_json_get(item, "output"));
    else
        return offers_tools(item);
    return true;
}

/* Tells whether the item records the use of a tool that another server offered. A conversation that
 * has gone on from there can go on without it. */
static bool is_foreign_record(const json_t *item) {
    const zn_str type = zn_str_of(text_of(item, "type"));
    return zn_str_ends_with(type, "_call") || zn_str_ends_with(type, "_call_output") ||
           zn_str_starts_with(type, "mcp_");
}

static bool pass_over(srv_translation *t, const json_t *input, size_t index, srv_fault *fault) {
    const json_t *item = json_array_get(input, index);
    const char *type = zn_quotable_type(item);
    if (!zn_json_get(item, "type") && zn_json_get(item, "id")) type = "item_reference";
    if (is_foreign_record(item) && index + 1 < json_array_size(input))
        return zn_warn(t->warnings,
                       "an item of type '%s' was left out, since zinc has no such tool", type) ||
               srv_out_of_memory(fault);
    return srv_fail(
        fault, 400, "unsupported_parameter", "input",
        "input[%zu] is an item of type '%s', which is not supported; nothing is stored, so "
        "send the whole conversation as messages, reasoning, calls and their outputs",
        index, type);
}

static bool translate_input(srv_translation *t, const json_t *tools, const json_t *body,
                            srv_fault *fault) {
    const json_t *input = zn_json_get(body, "input");
    if (!json_is_string(input) && json_array_size(input) == 0)
        return srv_refuse(fault, "input",
                          "'input' must be a string, or a list of at least one item");
    if (zn_json_get(body, "instructions"))
        srv_translate_message(t, "system", zn_json_get(body, "instructions"));
    if (json_is_string(input)) srv_translate_message(t, "user", input);
    for (size_t i = 0; i < json_array_size(input); i++) {
        const json_t *item = json_array_get(input, i);
        if (!srv_check_calls_apart(item, "input", i, "a function_call item", fault)) return false;
        if (!translate_item(t, tools, item) && !pass_over(t, input, i, fault)) return false;
    }
    return true;
}

/* ---- Routes ---- */

static bool asks_for_logprobs(const json_t *body) {
    const json_t *included = zn_json_get(body, "include");
    for (size_t i = 0; i < json_array_size(included); i++) {
        const char *name = json_string_value(json_array_get(included, i));
        if (name && strcmp(name, "message.output_text.logprobs") == 0) return true;
    }
    return json_number_value(zn_json_get(body, "top_logprobs")) > 0;
}

/* `tools` is an empty object, which gets what srv_responses_answer describes. */
static bool read_request(const json_t *body, srv_task *task, json_t *tools, srv_fault *fault) {
    static const char *const stateful[] = {"previous_response_id", "conversation", "prompt"};
    for (size_t i = 0; i < SRV_COUNT(stateful); i++)
        if (zn_json_get(body, stateful[i]))
            return srv_unsupported(
                stateful[i], "nothing is stored, so send the whole conversation as 'input'", fault);
    if (json_is_true(zn_json_get(body, "background")))
        return srv_unsupported("background", "leave it out, and wait for the response", fault);
    if (asks_for_logprobs(body))
        return srv_unsupported("top_logprobs", "use /v1/chat/completions", fault);
    task->truncates = zn_json_is(body, "truncation", "auto");
    if (zn_json_get(body, "truncation") && !task->truncates &&
        !zn_json_is(body, "truncation", "disabled"))
        return srv_refuse(fault, "truncation", "'truncation' must be auto or disabled");
    srv_translation t = srv_translation_begin(body, task);
    srv_copy_field(&t, "max_completion_tokens", zn_json_get(body, "max_output_tokens"));
    srv_copy_field(&t, "reasoning", zn_json_get(body, "reasoning"));
    srv_copy_field(&t, "response_format", zn_json_get(zn_json_get(body, "text"), "format"));
    return srv_check_unsupported(body, SRV_RESPONSES_API, task, fault) &&
           translate_tools(&t, tools, body, fault) && translate_input(&t, tools, body, fault) &&
           srv_translation_end(&t, task, fault);
}

bool srv_responses(srv_exchange *x, srv_fault *fault) {
    srv_answer *answer =
        srv_answer_create(x, &srv_responses_dialect, sizeof(srv_responses_answer), fault);
    if (!answer) return false;
    json_t *tools = ((srv_responses_answer *)answer)->tools = json_object();
    return srv_answer_send(answer, read_request(x->body, &answer->task, tools, fault), fault);
}

bool srv_input_tokens(srv_exchange *x, srv_fault *fault) {
    srv_model *model;
    if (!srv_choose_model(x, &model, fault)) return false;
    srv_task task = {0};
    json_t *tools = json_object();
    bool done =
        srv_task_init(&task, model, fault) && read_request(x->body, &task, tools, fault) &&
        srv_respond_count(x, &task, json_pack("{ss}", "object", "response.input_tokens"), fault);
    srv_task_free(&task);
    json_decref(tools);
    return done;
}
