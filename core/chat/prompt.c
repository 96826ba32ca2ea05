/* A conversation's prompt, with the places where a later one is likely to part from it. They are
 * found by rendering shorter conversations, so no template needs to be understood. */
#include "chat/prompt.h"

#include "chat/adapt.h"
#include "zinc_error.h"
#include "zinc_json.h"

#define END_OF_TEXT "zinc-end-of-text"

static bool has_role(const json_t *messages, size_t index, const char *role) {
    return zn_json_is(json_array_get(messages, index), "role", role);
}

/* The first `count` messages and then `last`, which is taken over and may be NULL. */
static json_t *shortened(const json_t *messages, size_t count, json_t *last) {
    json_t *copy = json_array();
    int failed = 0;
    for (size_t i = 0; i < count; i++)
        failed |= json_array_append(copy, json_array_get(messages, i));
    if (last) failed |= json_array_append_new(copy, last);
    if (failed) json_decref(copy);
    return failed ? NULL : copy;
}

static zn_template_input input_for(const zn_conversation *c, const json_t *messages, bool answer) {
    return (zn_template_input){messages, c->tools, c->variables, .add_generation_prompt = answer};
}

/* Takes over the messages. A template that refuses them costs only the boundary. */
static void add_boundary(const zn_chat_template *t, const zn_conversation *c, json_t *messages,
                         zn_prompt *prompt) {
    const zn_template_input input = input_for(c, messages, false);
    zn_token_list other = {.enough = prompt->tokens.count};
    uint32_t shared = 0;
    zn_jinja_output rendered = {0};
    if (messages && zn_chat_template_render(t, &input, &rendered, NULL) == ZN_OK &&
        zn_chat_template_tokenize(t, &rendered, &other, NULL) == ZN_OK)
        while (shared < other.count && shared < prompt->tokens.count &&
               other.ids[shared] == prompt->tokens.ids[shared])
            shared++;
    uint32_t latest = prompt->n_boundaries ? prompt->boundaries[prompt->n_boundaries - 1] : 0;
    if (shared > latest && shared < prompt->tokens.count)
        prompt->boundaries[prompt->n_boundaries++] = shared;
    zn_jinja_output_free(&rendered);
    zn_token_list_free(&other);
    json_decref(messages);
}

static void find_boundaries(const zn_chat_template *t, const zn_conversation *c, bool continue_last,
                            zn_prompt *prompt) {
    size_t count = json_array_size(c->messages) - continue_last, to_last_user = count;
    while (to_last_user > 0 && !has_role(c->messages, to_last_user - 1, "user")) to_last_user--;
    /* Some templates refuse a conversation without a user. */
    bool has_system = has_role(c->messages, 0, "system");
    if (has_system || c->tools)
        add_boundary(t, c,
                     shortened(c->messages, has_system,
                               json_pack("{ssss}", "role", "user", "content", "\a")),
                     prompt);
    if (to_last_user > 0 && to_last_user < count)
        add_boundary(t, c, shortened(c->messages, to_last_user, NULL), prompt);
    add_boundary(t, c, shortened(c->messages, count, NULL), prompt);
}

/* Renders the last message as history, and cuts off what closes it. */
static zn_status render_as_history(const zn_chat_template *t, const zn_conversation *c,
                                   zn_jinja_output *out, zn_error *err) {
    size_t count = json_array_size(c->messages);
    json_t *last = zn_json_copy(json_array_get(c->messages, count - 1));
    const json_t *content = json_object_get(last, "content");
    json_t *marked =
        json_pack("s%+", json_string_value(content), json_string_length(content), END_OF_TEXT);
    bool built = json_object_set_new(last, "content", marked) == 0;
    json_t *messages = shortened(c->messages, count - 1, last);
    const zn_template_input input = input_for(c, messages, false);
    zn_status st =
        built && messages ? zn_chat_template_render(t, &input, out, err) : zn_out_of_memory(err);
    json_decref(messages);
    if (st != ZN_OK) return st;
    for (size_t at = out->text.size; at-- > 0;) {
        if (strncmp(out->text.data + at, END_OF_TEXT, strlen(END_OF_TEXT)) != 0) continue;
        zn_buffer_truncate(&out->text, at);
        return ZN_OK;
    }
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "the model's chat template leaves out the last message, so it cannot be "
                   "continued; end with a user message");
}

/* Renders all but the last message, up to where an answer would start. */
static zn_status render_question(const zn_chat_template *t, const zn_conversation *c,
                                 zn_jinja_output *out, zn_error *err) {
    json_t *messages = shortened(c->messages, json_array_size(c->messages) - 1, NULL);
    const zn_template_input input = input_for(c, messages, true);
    zn_status st = messages ? zn_chat_template_render(t, &input, out, err) : zn_out_of_memory(err);
    json_decref(messages);
    return st;
}

static zn_status append(zn_jinja_output *out, zn_str text, bool untrusted, zn_error *err) {
    zn_buffer_append(&out->text, text.data, text.size);
    char *marks = zn_buffer_extend(&out->untrusted, text.size);
    if (!marks || out->text.failed) return zn_out_of_memory(err);
    memset(marks, untrusted, text.size);
    return ZN_OK;
}

static zn_str last_text(const json_t *messages, const char *key) {
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    const json_t *text = json_object_get(last, key);
    return (zn_str){json_string_value(text), json_string_length(text)};
}

/* A template would close the reasoning, or leave it out. */
static zn_status render_open_reasoning(const zn_chat_template *t, const zn_conversation *c,
                                       zn_str reasoning, zn_jinja_output *out, zn_error *err) {
    const zn_markup *markup = t->markup;
    json_t *variables = c->variables ? json_deep_copy(c->variables) : json_object();
    zn_conversation thinking = *c;
    thinking.variables = variables;
    zn_status st = json_object_set_new(variables, "enable_thinking", json_true()) == 0
                       ? render_question(t, &thinking, out, err)
                       : zn_out_of_memory(err);
    json_decref(variables);
    if (st == ZN_OK && !zn_markup_opens(markup, zn_buffer_str(&out->text)))
        st = append(out, zn_str_of(markup->opening), false, err);
    return st == ZN_OK ? append(out, reasoning, true, err) : st;
}

static zn_status render_unfinished(const zn_chat_template *t, const zn_conversation *c,
                                   zn_jinja_output *out, zn_reply_start *start, zn_error *err) {
    zn_str text = last_text(c->messages, "content");
    zn_str reasoning = last_text(c->messages, t->markup->reasoning_key);
    *start = reasoning.data && text.size == 0 ? ZN_REPLY_IN_REASONING : ZN_REPLY_IN_TEXT;
    if (*start == ZN_REPLY_IN_REASONING) return render_open_reasoning(t, c, reasoning, out, err);
    if (!t->history_loses_system || !has_role(c->messages, 0, "system"))
        return render_as_history(t, c, out, err);
    zn_status st = render_question(t, c, out, err);
    return st == ZN_OK ? append(out, text, true, err) : st;
}

static zn_status build(const zn_chat_template *t, const zn_conversation *c, bool continue_last,
                       zn_prompt *out, zn_error *err) {
    const zn_template_input input = input_for(c, c->messages, true);
    zn_jinja_output rendered = {0};
    zn_token_list list = {.enough = c->enough};
    zn_reply_start start = ZN_REPLY_AT_START;
    zn_status st = continue_last ? render_unfinished(t, c, &rendered, &start, err)
                                 : zn_chat_template_render(t, &input, &rendered, err);
    if (st == ZN_OK) st = zn_chat_template_tokenize(t, &rendered, &list, err);
    if (st != ZN_OK) zn_token_list_free(&list);
    *out = (zn_prompt){.tokens = {list.ids, list.count}, .start = start};
    const zn_str text = zn_buffer_str(&rendered.text);
    if (!continue_last && zn_markup_opens(t->markup, text)) out->start = ZN_REPLY_IN_REASONING;
    out->may_reason = t->knows_reasoning && !zn_markup_closes(t->markup, text);
    zn_jinja_output_free(&rendered);
    if (list.count > 0 && list.count != c->enough) find_boundaries(t, c, continue_last, out);
    return st;
}

zn_status zn_prompt_build(const zn_chat_template *t, const zn_conversation *c, bool continue_last,
                          zn_prompt *out, zn_error *err) {
    json_t *messages = zn_adapt_messages(t->markup, t->format, c->messages);
    json_t *tools = c->tools ? zn_adapt_tools(t->format, c->tools) : NULL;
    *out = (zn_prompt){0};
    zn_conversation adapted = *c;
    adapted.messages = messages;
    adapted.tools = tools;
    zn_status st = messages && (tools || !c->tools) ? build(t, &adapted, continue_last, out, err)
                                                    : zn_out_of_memory(err);
    json_decref(messages);
    json_decref(tools);
    return st;
}
