/* A conversation's prompt, with the places where a later one is likely to part from it. They are
 * found by rendering shorter conversations, so no template needs to be understood. */
#include "chat/adapt.h"
#include "chat/template.h"
#include "zinc_error.h"

#define END_OF_TEXT "zinc-end-of-text"
#define SYSTEM_TEXT "zinc-system-text"

static bool has_role(const json_t *messages, size_t index, const char *role) {
    const char *own = json_string_value(json_object_get(json_array_get(messages, index), "role"));
    return own && strcmp(own, role) == 0;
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

static zn_chat_request request_for(const zn_conversation *c, const json_t *messages, bool answer) {
    return (zn_chat_request){messages, c->tools, c->variables, .add_generation_prompt = answer};
}

/* Takes over the messages. A template that refuses them costs only the boundary. */
static void add_boundary(const zn_chat *chat, const zn_conversation *c, json_t *messages,
                         zn_prompt *prompt) {
    const zn_chat_request request = request_for(c, messages, false);
    zn_token_list other = {.enough = prompt->tokens.count};
    uint32_t shared = 0;
    if (messages && zn_chat_encode(chat, &request, &other, NULL) == ZN_OK)
        while (shared < other.count && shared < prompt->tokens.count &&
               other.ids[shared] == prompt->tokens.ids[shared])
            shared++;
    uint32_t latest = prompt->n_boundaries ? prompt->boundaries[prompt->n_boundaries - 1] : 0;
    if (shared > latest && shared < prompt->tokens.count)
        prompt->boundaries[prompt->n_boundaries++] = shared;
    zn_token_list_free(&other);
    json_decref(messages);
}

static void find_boundaries(const zn_chat *chat, const zn_conversation *c, zn_prompt *prompt) {
    size_t count = json_array_size(c->messages) - c->continue_last, to_last_user = count;
    while (to_last_user > 0 && !has_role(c->messages, to_last_user - 1, "user")) to_last_user--;
    /* Some templates refuse a conversation without a user. */
    bool has_system = has_role(c->messages, 0, "system");
    if (has_system || c->tools)
        add_boundary(chat, c,
                     shortened(c->messages, has_system,
                               json_pack("{ssss}", "role", "user", "content", "\a")),
                     prompt);
    if (to_last_user > 0 && to_last_user < count)
        add_boundary(chat, c, shortened(c->messages, to_last_user, NULL), prompt);
    add_boundary(chat, c, shortened(c->messages, count, NULL), prompt);
}

/* Renders the last message as history, and cuts off what closes it. */
static zn_status render_as_history(const zn_chat *chat, const zn_conversation *c,
                                   zn_jinja_output *out, zn_error *err) {
    size_t count = json_array_size(c->messages);
    json_t *last = json_copy(json_array_get(c->messages, count - 1));
    const json_t *content = json_object_get(last, "content");
    json_t *marked =
        json_pack("s%+", json_string_value(content), json_string_length(content), END_OF_TEXT);
    bool built = json_object_set_new(last, "content", marked) == 0;
    json_t *messages = shortened(c->messages, count - 1, last);
    const zn_chat_request request = request_for(c, messages, false);
    zn_status st =
        built && messages ? zn_chat_render(chat, &request, out, err) : zn_out_of_memory(err);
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

/* Mistral Nemo's template prints the system message only if a user's is the last. */
static bool history_loses_system(const zn_chat *chat, const zn_conversation *c) {
    if (!has_role(c->messages, 0, "system")) return false;
    json_t *messages = shortened(c->messages, json_array_size(c->messages), NULL);
    json_t *marked = json_pack("{ssss}", "role", "system", "content", SYSTEM_TEXT);
    const zn_chat_request request = request_for(c, messages, false);
    zn_jinja_output out = {0};
    bool lost =
        json_array_set_new(messages, 0, marked) == 0 &&
        zn_chat_render(chat, &request, &out, NULL) == ZN_OK &&
        !memmem(zn_buffer_str(&out.text).data, out.text.size, SYSTEM_TEXT, strlen(SYSTEM_TEXT));
    zn_jinja_output_free(&out);
    json_decref(messages);
    return lost;
}

/* Renders all but the last message, up to where an answer would start. */
static zn_status render_question(const zn_chat *chat, const zn_conversation *c,
                                 zn_jinja_output *out, zn_error *err) {
    json_t *messages = shortened(c->messages, json_array_size(c->messages) - 1, NULL);
    const zn_chat_request request = request_for(c, messages, true);
    zn_status st = messages ? zn_chat_render(chat, &request, out, err) : zn_out_of_memory(err);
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
static zn_status render_open_reasoning(const zn_chat *chat, const zn_conversation *c,
                                       zn_str reasoning, zn_jinja_output *out, zn_error *err) {
    const zn_markup *markup = zn_chat_describe(chat)->markup;
    json_t *variables = c->variables ? json_deep_copy(c->variables) : json_object();
    zn_conversation thinking = *c;
    thinking.variables = variables;
    zn_status st = json_object_set_new(variables, "enable_thinking", json_true()) == 0
                       ? render_question(chat, &thinking, out, err)
                       : zn_out_of_memory(err);
    json_decref(variables);
    if (st == ZN_OK && !zn_markup_opens(markup, zn_buffer_str(&out->text)))
        st = append(out, zn_str_of(markup->opening), false, err);
    return st == ZN_OK ? append(out, reasoning, true, err) : st;
}

static zn_status render_unfinished(const zn_chat *chat, const zn_conversation *c,
                                   zn_jinja_output *out, zn_reply_start *start, zn_error *err) {
    zn_str text = last_text(c->messages, "content");
    zn_str reasoning = last_text(c->messages, zn_chat_describe(chat)->markup->reasoning_key);
    *start = reasoning.data && text.size == 0 ? ZN_REPLY_IN_REASONING : ZN_REPLY_IN_TEXT;
    if (*start == ZN_REPLY_IN_REASONING) return render_open_reasoning(chat, c, reasoning, out, err);
    if (!history_loses_system(chat, c)) return render_as_history(chat, c, out, err);
    zn_status st = render_question(chat, c, out, err);
    return st == ZN_OK ? append(out, text, true, err) : st;
}

static zn_status build(const zn_chat *chat, const zn_conversation *c, zn_prompt *out,
                       zn_error *err) {
    const zn_chat_traits *traits = zn_chat_describe(chat);
    const zn_chat_request request = request_for(c, c->messages, true);
    zn_jinja_output rendered = {0};
    zn_token_list list = {.enough = c->enough};
    zn_reply_start start = ZN_REPLY_AT_START;
    zn_status st = c->continue_last ? render_unfinished(chat, c, &rendered, &start, err)
                                    : zn_chat_render(chat, &request, &rendered, err);
    if (st == ZN_OK) st = zn_chat_tokenize(chat, &rendered, &list, err);
    if (st != ZN_OK) zn_token_list_free(&list);
    *out = (zn_prompt){.tokens = {list.ids, list.count}, .start = start};
    const zn_str text = zn_buffer_str(&rendered.text);
    if (!c->continue_last && zn_markup_opens(traits->markup, text))
        out->start = ZN_REPLY_IN_REASONING;
    out->may_reason = traits->knows_reasoning && !zn_markup_closes(traits->markup, text);
    zn_jinja_output_free(&rendered);
    if (list.count > 0 && list.count != c->enough) find_boundaries(chat, c, out);
    return st;
}

zn_status zn_chat_prompt(const zn_chat *chat, const zn_conversation *c, zn_prompt *out,
                         zn_error *err) {
    const zn_chat_traits *traits = zn_chat_describe(chat);
    json_t *messages = zn_adapt_messages(traits->markup, traits->format, c->messages);
    json_t *tools = c->tools ? zn_adapt_tools(traits->format, c->tools) : NULL;
    zn_conversation adapted = *c;
    adapted.messages = messages;
    adapted.tools = tools;
    zn_status st =
        messages && (tools || !c->tools) ? build(chat, &adapted, out, err) : zn_out_of_memory(err);
    json_decref(messages);
    json_decref(tools);
    return st;
}
