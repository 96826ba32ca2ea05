#include "request/conversation.h"
#include "request/fields.h"
#include "request/request.h"

static bool read_prompt(const json_t *body, json_t *variables, json_t *tools, srv_task *task,
                        srv_fault *fault) {
    zn_reply_options *reply = &task->reply;
    if (!srv_read_thinking(body, variables, reply, fault) ||
        !srv_read_tools(body, tools, task, fault))
        return false;
    zn_conversation conversation = {.messages = zn_json_get(body, "messages"),
                                    .variables = variables,
                                    .tools = json_array_size(tools) > 0 ? tools : NULL,
                                    .enough = task->enough};
    if (!srv_conversation_prompt(task->model->codec, &conversation, &task->prompt, fault))
        return false;
    if (conversation.continue_last)
        return task->prompt.start == ZN_REPLY_IN_REASONING ||
               !(reply->json || reply->tool_choice >= ZN_TOOLS_REQUIRED) ||
               srv_refuse(fault, "messages",
                          "an answer that has begun cannot be held to an output format or a forced "
                          "call; leave out the last message");
    /* Some templates open the reasoning whatever the switch says. */
    if (task->prompt.start == ZN_REPLY_IN_REASONING &&
        json_is_false(json_object_get(variables, "enable_thinking"))) {
        reply->limits_reasoning = true;
        reply->reasoning_budget = 0;
    }
    return true;
}

bool srv_read_chat(const json_t *body, srv_task *task, srv_fault *fault) {
    json_t *variables = json_object(), *tools = json_array();
    bool done = variables && tools ? read_prompt(body, variables, tools, task, fault)
                                   : srv_out_of_memory(fault);
    json_decref(variables);
    json_decref(tools);
    return done;
}
