/* Translates a request of Anthropic's Messages API to a chat completion's. */
#include "request/request.h"
#include "api/anthropic/anthropic.h"
#include "models/choice.h"
#include "request/fields.h"
#include "request/translation.h"
#include "routes.h"

/* ---- Messages ---- */

/* No template has a place for is_error, so the text says it. */
static void translate_result(srv_translation *t, const json_t *block) {
    json_t *content = zn_json_get(block, "content");
    if (!json_is_true(zn_json_get(block, "is_error"))) {
        srv_translate_result(t, zn_json_get(block, "tool_use_id"), content);
        return;
    }
    json_t *message = srv_translate_result(t, zn_json_get(block, "tool_use_id"), NULL);
    srv_translate_item(t, message, "content",
                       json_pack("{ss ss}", "type", "text", "text", "Error:"));
    if (json_is_array(content))
        t->failed |= json_array_extend(json_object_get(message, "content"), content) != 0;
    else if (content)
        srv_translate_item(t, message, "content", json_incref(content));
}

/* A compaction block holds a summary of the conversation before it. */
static json_t *part_of(json_t *block) {
    json_t *summary =
        zn_json_is(block, "type", "compaction") ? zn_json_get(block, "content") : NULL;
    return summary ? summary : block;
}

/* Returns false for a block that is neither thinking nor a call. */
static bool translate_own_block(srv_translation *t, const json_t *block) {
    if (zn_json_is(block, "type", "thinking"))
        srv_translate_reasoning(t, zn_json_get(block, "thinking"));
    else if (zn_json_is(block, "type", "redacted_thinking"))
        srv_leave_out(t, "a redacted_thinking block", "it is encrypted");
    else if (zn_json_is(block, "type", "tool_use") || zn_json_is(block, "type", "mcp_tool_use"))
        srv_translate_call(t, zn_json_get(block, "id"), zn_json_get(block, "name"),
                           zn_json_get(block, "input"));
    else
        return false;
    return true;
}

static bool is_result(const json_t *block) {
    return zn_json_is(block, "type", "tool_result") || zn_json_is(block, "type", "mcp_tool_result");
}

static void translate_answer(srv_translation *t, const json_t *blocks) {
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        json_t *block = json_array_get(blocks, i);
        if (is_result(block))
            translate_result(t, block);
        else if (!translate_own_block(t, block))
            srv_translate_text(t, part_of(block));
    }
}

/* Results come first, and then the rest as one message. */
static void translate_question(srv_translation *t, const char *role, const json_t *blocks) {
    for (size_t i = 0; i < json_array_size(blocks); i++)
        if (is_result(json_array_get(blocks, i))) translate_result(t, json_array_get(blocks, i));
    json_t *message = NULL;
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        json_t *block = json_array_get(blocks, i);
        if (is_result(block)) continue;
        if (!message) message = srv_translate_message(t, role, NULL);
        srv_translate_item(t, message, "content", json_incref(part_of(block)));
    }
}

/* To go on without a change of tools could let the model call one that was withdrawn. */
static bool check_directives(srv_translation *t, const json_t *message, size_t index,
                             srv_fault *fault) {
    const json_t *blocks = zn_json_get(message, "content");
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        const json_t *block = json_array_get(blocks, i);
        if (zn_json_is(block, "type", "tool_addition") ||
            zn_json_is(block, "type", "tool_removal") ||
            json_array_size(zn_json_get(block, "tool_changes")) > 0)
            return srv_fail(fault, 400, "unsupported_parameter", "messages",
                            "messages[%zu] changes the tools, which is not supported; send those "
                            "that the model may call as 'tools'",
                            index);
    }
    if (json_object_size(zn_json_get(message, "output_config")) > 0)
        srv_leave_out(t, "a message's output_config", "only the request's is read");
    if (zn_json_is(message, "clear_at", "next_user_message"))
        srv_leave_out(t, "a message's clear_at", "the model is shown every message");
    return true;
}

static bool translate_messages(srv_translation *t, const json_t *body, srv_fault *fault) {
    const json_t *messages = zn_json_get(body, "messages");
    if (json_array_size(messages) == 0)
        return srv_refuse(fault, "messages", "'messages' must be a list of at least one message");
    if (zn_json_get(body, "system"))
        srv_translate_message(t, "system", zn_json_get(body, "system"));
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i),
                     *content = zn_json_get(message, "content");
        bool is_answer = zn_json_is(message, "role", "assistant");
        if (!is_answer && !zn_json_is(message, "role", "user") &&
            !zn_json_is(message, "role", "system"))
            return srv_refuse(fault, "messages", "messages[%zu].role must be user or assistant", i);
        if (!check_directives(t, message, i, fault) ||
            !srv_check_calls_apart(message, "messages", i, "a tool_use block", fault))
            return false;
        const char *role = json_string_value(zn_json_get(message, "role"));
        if (is_answer && json_is_array(content))
            translate_answer(t, content);
        else if (is_answer)
            srv_translate_text(t, content);
        else if (json_array_size(content) > 0)
            translate_question(t, role, content);
        else
            srv_translate_message(t, role, content);
    }
    return true;
}

/* ---- Options ---- */

static bool translate_tools(srv_translation *t, const json_t *body, srv_fault *fault) {
    const json_t *tools = zn_json_get(body, "tools"), *choice = zn_json_get(body, "tool_choice");
    if (tools && !json_is_array(tools)) return srv_refuse(fault, "tools", "'tools' must be a list");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (zn_json_get(tool, "parameters") && !zn_json_get(tool, "input_schema"))
            return srv_refuse(fault, "tools",
                              "tools[%zu].parameters belongs to another API; call it input_schema",
                              i);
        if (json_array_size(zn_json_get(tool, "input_examples")) > 0)
            srv_leave_out(t, "a tool's input_examples", "chat templates have no place for them");
        if (zn_json_get(tool, "input_schema") || !zn_json_get(tool, "type") ||
            zn_json_is(tool, "type", "custom"))
            srv_translate_tool(t, zn_json_get(tool, "name"), zn_json_get(tool, "description"),
                               zn_json_get(tool, "input_schema"), zn_json_get(tool, "strict"));
        else
            t->failed |= !zn_warn(
                t->warnings, "tools[%zu] has no input_schema, and was left out; its type is '%s'",
                i, zn_quotable_type(tool));
    }
    if (json_is_true(zn_json_get(choice, "disable_parallel_tool_use")))
        srv_translate_field(t, "parallel_tool_calls", json_false());
    if (zn_json_is(choice, "type", "any"))
        srv_translate_field(t, "tool_choice", json_string("required"));
    else if (zn_json_is(choice, "type", "tool"))
        srv_copy_field(t, "tool_choice", choice);
    else if (zn_json_is(choice, "type", "auto") || zn_json_is(choice, "type", "none"))
        srv_copy_field(t, "tool_choice", zn_json_get(choice, "type"));
    else if (choice)
        return srv_refuse(fault, "tool_choice", "tool_choice.type must be auto, any, tool or none");
    return true;
}

/* Thinking is off unless it is asked for. */
static void translate_thinking(srv_translation *t, const json_t *body) {
    const json_t *thinking = zn_json_get(body, "thinking");
    const json_t *effort = zn_json_get(zn_json_get(body, "output_config"), "effort");
    bool thinks = thinking && !json_is_false(thinking) && !zn_json_is(thinking, "type", "disabled");
    srv_translate_field(t, "enable_thinking", json_boolean(thinks));
    srv_copy_field(t, "thinking", thinks ? thinking : NULL);
    srv_copy_field(t, "reasoning_effort", effort);
    if (thinking && !thinks && !effort)
        srv_translate_field(t, "reasoning_effort", json_string("none"));
}

static bool read_request(const json_t *body, srv_task *task, srv_fault *fault) {
    srv_translation t = srv_translation_begin(body, task);
    const json_t *format = zn_json_get(zn_json_get(body, "output_config"), "format");
    srv_copy_field(&t, "response_format", format ? format : zn_json_get(body, "output_format"));
    srv_copy_field(&t, "stop", zn_json_get(body, "stop_sequences"));
    translate_thinking(&t, body);
    return srv_check_unsupported(body, SRV_MESSAGES_API, task, fault) &&
           translate_messages(&t, body, fault) && translate_tools(&t, body, fault) &&
           srv_translation_end(&t, task, fault);
}

/* ---- Routes ---- */

bool srv_messages(srv_exchange *x, srv_fault *fault) {
    srv_answer *answer = srv_answer_create(x, &srv_anthropic_dialect, sizeof *answer, fault);
    return answer && srv_answer_send(answer, read_request(x->body, &answer->task, fault), fault);
}

bool srv_count_tokens(srv_exchange *x, srv_fault *fault) {
    srv_model *model;
    if (!srv_choose_model(x, &model, fault)) return false;
    srv_task task = {0};
    bool done = srv_task_init(&task, model, fault) && read_request(x->body, &task, fault) &&
                srv_respond_count(x, &task, json_object(), fault);
    srv_task_free(&task);
    return done;
}
