/* Text to token ids and back, with no device and no queue. */
#include <stdlib.h>

#include "fields.h"
#include "openai.h"
#include "routes.h"

static bool encode(const json_t *body, const zn_codec *codec, zn_prompt *prompt, srv_fault *fault) {
    if (srv_field(body, "messages")) return srv_openai_chat_prompt(codec, body, prompt, fault);
    const json_t *text = srv_field(body, srv_field(body, "prompt") ? "prompt" : "content");
    if (!json_is_string(text))
        return srv_refuse(fault, "content", "send a string as 'content', or a chat as 'messages'");
    zn_tokenize_options options = {.match_control = true};
    return srv_read_bool(body, "add_special", &options.add_bos, fault) &&
           srv_read_bool(body, "parse_special", &options.match_control, fault) &&
           srv_check(zn_codec_tokenize(codec, json_string_value(text), json_string_length(text),
                                       options, &prompt->tokens, &fault->error),
                     "content", fault);
}

bool srv_tokenize(srv_exchange *x, srv_fault *fault) {
    const zn_server_model *model;
    zn_prompt prompt = {0};
    if (!srv_choose_model(x, &model, fault) || !encode(x->body, model->codec, &prompt, fault))
        return false;
    json_t *ids = json_array();
    int failed = 0;
    for (uint32_t i = 0; i < prompt.tokens.count; i++)
        failed |= json_array_append_new(ids, json_integer(prompt.tokens.ids[i]));
    free(prompt.tokens.ids);
    json_t *reply =
        failed ? NULL : json_pack("{sO si}", "tokens", ids, "count", prompt.tokens.count);
    json_decref(ids);
    return srv_respond_json(x, 200, reply, fault);
}

bool srv_detokenize(srv_exchange *x, srv_fault *fault) {
    const zn_server_model *model;
    zn_tokens tokens = {0};
    char *text = NULL;
    size_t size = 0;
    bool done =
        srv_choose_model(x, &model, fault) &&
        srv_read_tokens(srv_field(x->body, "tokens"), "tokens", model->model, &tokens, fault) &&
        srv_check(zn_codec_detokenize(model->codec, tokens.ids, tokens.count, &text, &size,
                                      &fault->error),
                  "tokens", fault) &&
        srv_respond_json(x, 200, json_pack("{ss%}", "content", text, size), fault);
    free(tokens.ids);
    free(text);
    return done;
}
