#include "chat/template.h"

#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>

#include "chat/adapt.h"
#include "zinc_error.h"

#define TEMPLATE_KEY "tokenizer.chat_template"
#define PROBE_ANSWER "zinc-probe-answer"

struct zn_chat {
    const zn_vocab *vocab;
    zn_jinja *plain, *with_tools; /* the second may be NULL */
    int32_t turn_end, calls_end;
    zn_chat_traits traits;
};

/* A date that moved on at midnight would void every cached prompt. It is the process's, since a
 * server opens a model's file many times. */
static struct tm first_loaded;

static void read_clock(void) {
    localtime_r(&(time_t){time(NULL)}, &first_loaded);
}

/* Some templates spell a control token as '<|' + role + '|>'. */
static bool is_standard_role(const char *key, zn_str value) {
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};
    if (strcmp(key, "role") != 0) return false;
    for (size_t i = 0; i < ZN_COUNT(roles); i++)
        if (zn_str_is(value, roles[i])) return true;
    return false;
}

static bool set_token(json_t *variables, const char *name, const zn_vocab *vocab, int32_t id) {
    zn_str text = zn_vocab_text(vocab, id);
    return id == ZN_NO_TOKEN ||
           json_object_set_new(variables, name, json_stringn_nocheck(text.data, text.size)) == 0;
}

/* jansson takes no const, though it only reads these and counts references. */
static bool set_borrowed(json_t *variables, const char *name, const json_t *value) {
    return json_object_set(variables, name, value ? (json_t *)value : json_null()) == 0;
}

zn_status zn_chat_render(const zn_chat *chat, const zn_chat_request *request, zn_jinja_output *out,
                         zn_error *err) {
    const zn_vocab *vocab = chat->vocab;
    json_t *trusted = json_pack("{sb}", "add_generation_prompt", request->add_generation_prompt);
    json_t *untrusted = json_pack("{sn}", "documents");
    bool built =
        set_token(trusted, "bos_token", vocab, zn_vocab_bos(vocab)) &&
        set_token(trusted, "eos_token", vocab, zn_vocab_eos(vocab)) && trusted &&
        (!request->variables || json_object_update(untrusted, (json_t *)request->variables) == 0) &&
        set_borrowed(untrusted, "messages", request->messages) &&
        set_borrowed(untrusted, "tools", request->tools);
    const zn_jinja *jinja = request->tools && chat->with_tools ? chat->with_tools : chat->plain;
    zn_jinja_input input = {.trusted = trusted,
                            .untrusted = untrusted,
                            .now = &first_loaded,
                            .vouch = is_standard_role};
    zn_status st = built ? zn_jinja_render(jinja, &input, out, err) : zn_out_of_memory(err);
    if (st == ZN_OK && !zn_adapt_output(chat->traits.format, request->add_generation_prompt, out))
        st = zn_out_of_memory(err);
    json_decref(trusted);
    json_decref(untrusted);
    return st == ZN_OK ? st : zn_error_prefix(err, st, "the model's chat template");
}

/* A first word such as <|im_end|> that is one token, of whatever type: fine-tunes mislabel it. */
static int32_t leading_marker(const zn_vocab *vocab, const char *text) {
    while (isspace((uint8_t)*text)) text++;
    const char *end = *text == '<' ? strchr(text, '>') : NULL;
    return end ? zn_vocab_find(vocab, (zn_str){text, (size_t)(end + 1 - text)}) : ZN_NO_TOKEN;
}

/* A template may refuse a probe, and then has no such trait. Only memory can fail it. */
static zn_status probe(const zn_chat *chat, const zn_chat_request *request, zn_jinja_output *out,
                       zn_error *err) {
    bool ran = request->messages && zn_chat_render(chat, request, out, NULL) != ZN_NO_MEMORY;
    return ran ? ZN_OK : zn_out_of_memory(err);
}

/* Renders one finished exchange to see what follows the answer. */
static zn_status find_turn_end(zn_chat *chat, zn_error *err) {
    json_t *messages = json_pack("[{ssss}{ssss}]", "role", "user", "content", "Hello", "role",
                                 "assistant", "content", PROBE_ANSWER);
    zn_jinja_output output = {0};
    zn_status st = probe(chat, &(zn_chat_request){.messages = messages}, &output, err);
    const char *answer = strstr(zn_buffer_str(&output.text).data, PROBE_ANSWER);
    chat->turn_end =
        answer ? leading_marker(chat->vocab, answer + strlen(PROBE_ANSWER)) : ZN_NO_TOKEN;
    zn_jinja_output_free(&output);
    json_decref(messages);
    return st;
}

/* Some templates print calls in history, and never the tools. */
static zn_status shows_tools(const zn_chat *chat, bool *shown, zn_error *err) {
    json_t *messages = json_pack("[{ssss}]", "role", "user", "content", "Hello");
    json_t *tools =
        json_pack("[{ss s{ss ss s{ss s{}}}}]", "type", "function", "function", "name", PROBE_ANSWER,
                  "description", "", "parameters", "type", "object", "properties");
    zn_jinja_output output = {0};
    const zn_chat_request request = {messages, tools, .add_generation_prompt = true};
    zn_status st = tools ? probe(chat, &request, &output, err) : zn_out_of_memory(err);
    *shown = zn_str_find(zn_buffer_str(&output.text), PROBE_ANSWER);
    zn_jinja_output_free(&output);
    json_decref(messages);
    json_decref(tools);
    return st;
}

static zn_status find_traits(zn_chat *chat, const zn_gguf *file, zn_error *err) {
    zn_chat_traits *traits = &chat->traits;
    zn_str source = zn_str_of("");
    zn_gguf_get_string(file, TEMPLATE_KEY, ZN_GGUF_OPTIONAL, &source, NULL);
    traits->markup = zn_markup_of(source);
    traits->knows_reasoning = zn_str_find(source, traits->markup->sign);
    traits->switches_thinking = zn_str_find(source, "enable_thinking");
    zn_gguf_get_string(file, TEMPLATE_KEY ".tool_use", ZN_GGUF_OPTIONAL, &source, NULL);
    bool has_tools;
    zn_status st = shows_tools(chat, &has_tools, err);
    if (has_tools) traits->format = zn_call_format_of(source);
    const char *calls_end = traits->format ? traits->format->turn_end : NULL;
    chat->calls_end = calls_end ? zn_vocab_find(chat->vocab, zn_str_of(calls_end)) : ZN_NO_TOKEN;
    return st == ZN_OK ? find_turn_end(chat, err) : st;
}

/* Leaves *out NULL if the file has no such template. */
static zn_status parse_template(const zn_gguf *file, const char *key, zn_jinja **out,
                                zn_error *err) {
    zn_str source = {0};
    zn_status st = zn_gguf_get_string(file, key, ZN_GGUF_OPTIONAL, &source, err);
    zn_buffer corrected = {0};
    zn_adapt_source(source, &corrected);
    if (st == ZN_OK && corrected.failed) st = zn_out_of_memory(err);
    if (st == ZN_OK && source.size) st = zn_jinja_parse(zn_buffer_str(&corrected), out, err);
    zn_buffer_free(&corrected);
    return st == ZN_OK ? ZN_OK : zn_error_prefix(err, st, "the model's chat template");
}

zn_status zn_chat_load(const zn_gguf *file, const zn_vocab *vocab, zn_chat **out, zn_error *err) {
    *out = NULL;
    zn_chat *chat = calloc(1, sizeof *chat);
    if (!chat) return zn_out_of_memory(err);
    chat->vocab = vocab;
    zn_status st = parse_template(file, TEMPLATE_KEY, &chat->plain, err);
    if (st == ZN_OK) st = parse_template(file, TEMPLATE_KEY ".tool_use", &chat->with_tools, err);
    if (st == ZN_OK && !chat->plain)
        st = zn_fail(err, ZN_NOT_FOUND,
                     "the model has no chat template; continue text with --raw, or use the "
                     "model's instruct version");
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_clock);
    if (st == ZN_OK) st = find_traits(chat, file, err);
    if (st != ZN_OK) {
        zn_chat_free(chat);
        return st;
    }
    *out = chat;
    return ZN_OK;
}

void zn_chat_free(zn_chat *chat) {
    if (!chat) return;
    zn_jinja_free(chat->plain);
    zn_jinja_free(chat->with_tools);
    free(chat);
}

zn_status zn_chat_tokenize(const zn_chat *chat, const zn_jinja_output *prompt, zn_token_list *out,
                           zn_error *err) {
    return zn_vocab_encode_guarded(chat->vocab, zn_buffer_str(&prompt->text),
                                   (const uint8_t *)prompt->untrusted.data,
                                   ZN_ENCODE_BOS | ZN_ENCODE_CONTROL, out, err);
}

zn_status zn_chat_encode(const zn_chat *chat, const zn_chat_request *request, zn_token_list *out,
                         zn_error *err) {
    zn_jinja_output prompt = {0};
    zn_status st = zn_chat_render(chat, request, &prompt, err);
    if (st == ZN_OK) st = zn_chat_tokenize(chat, &prompt, out, err);
    zn_jinja_output_free(&prompt);
    return st;
}

const zn_chat_traits *zn_chat_describe(const zn_chat *chat) {
    return &chat->traits;
}

bool zn_chat_is_end(const zn_chat *chat, int32_t id) {
    return zn_vocab_is_end(chat->vocab, id) ||
           (id != ZN_NO_TOKEN && (id == chat->turn_end || id == chat->calls_end));
}
