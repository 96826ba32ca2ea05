/* /tokenize and /detokenize, which need no device and no queue. */
#include <stdlib.h>

#include "models/choice.h"
#include "request/fields.h"
#include "request/request.h"
#include "routes.h"

static bool encode(const json_t *body, srv_task *task, srv_fault *fault) {
    if (zn_json_get(body, "messages")) return srv_read_chat(body, task, fault);
    const json_t *text = zn_json_get(body, zn_json_get(body, "prompt") ? "prompt" : "content");
    if (!json_is_string(text))
        return srv_refuse(fault, "content", "send a string as 'content', or a chat as 'messages'");
    zn_tokenize_options options = {.match_control = true};
    return srv_read_bool(body, "add_special", &options.add_bos, fault) &&
           srv_read_bool(body, "parse_special", &options.match_control, fault) &&
           srv_task_tokenize(task, text, options, "content", fault);
}

static json_t *describe(const zn_tokens *tokens) {
    json_t *ids = json_array();
    for (uint32_t i = 0; i < tokens->count; i++)
        ids = zn_json_appended(ids, json_integer(tokens->ids[i]));
    return json_pack("{so si}", "tokens", ids, "count", tokens->count);
}

bool srv_tokenize(srv_exchange *x, srv_fault *fault) {
    srv_model *model;
    if (!srv_choose_model(x, &model, fault)) return false;
    srv_task task = {0};
    bool done =
        srv_task_init(&task, model, fault) && encode(x->body, &task, fault) &&
        srv_task_is_counted(&task, fault) &&
        srv_respond_json(
            x, 200, srv_with_warnings(describe(&zn_chat_prompt(task.chat)->tokens), &task), fault);
    srv_task_free(&task);
    return done;
}

bool srv_detokenize(srv_exchange *x, srv_fault *fault) {
    srv_model *model;
    zn_tokens tokens = {0};
    char *text = NULL;
    size_t size = 0;
    bool done =
        srv_choose_model(x, &model, fault) &&
        srv_read_tokens(zn_json_get(x->body, "tokens"), "tokens", model->model, &tokens, fault) &&
        srv_check(zn_codec_detokenize(model->codec, tokens.ids, tokens.count, &text, &size,
                                      &fault->error),
                  "tokens", fault) &&
        srv_respond_json(x, 200, json_pack("{ss%}", "content", text, size), fault);
    free(tokens.ids);
    free(text);
    return done;
}
