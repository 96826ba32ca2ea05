/* Loads a model's chat template, and renders conversations with it. */
#include "chat/template.h"

#include <stdlib.h>

#include "chat/adapt.h"
#include "chat/infill.h"
#include "zinc_error.h"
#include "zinc_file.h"
#include "zinc_json.h"

#define TEMPLATE_KEY "tokenizer.chat_template"

/* ---- Rendering ---- */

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

static uint8_t mark_of(const void *user, const char *key, zn_str value) {
    const zn_template_input *input = user;
    if (is_standard_role(key, value)) return 0;
    uint8_t mark = 1;
    for (size_t i = 0; i < ZN_COUNT(input->traced); i++)
        if (value.data == json_string_value(input->traced[i])) mark |= ZN_TRACED(i);
    return mark;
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

zn_status zn_chat_template_render(const zn_chat_template *t, const zn_template_input *input,
                                  zn_jinja_output *out, zn_error *err) {
    const zn_vocab *vocab = t->codec->vocab;
    json_t *trusted = json_pack("{sb}", "add_generation_prompt", input->add_generation_prompt);
    json_t *untrusted = json_pack("{sn}", "documents");
    bool built =
        set_token(trusted, "bos_token", vocab, zn_vocab_bos(vocab)) &&
        set_token(trusted, "eos_token", vocab, zn_vocab_eos(vocab)) && trusted &&
        (!input->variables || json_object_update(untrusted, (json_t *)input->variables) == 0) &&
        set_borrowed(untrusted, "messages", input->messages) &&
        set_borrowed(untrusted, "tools", input->tools);
    const zn_jinja *jinja = input->tools && t->with_tools ? t->with_tools : t->plain;
    const zn_jinja_input variables = {.trusted = trusted,
                                      .untrusted = untrusted,
                                      .now = &first_loaded,
                                      .mark = mark_of,
                                      .user = input};
    zn_status st = built ? zn_jinja_render(jinja, &variables, out, err) : zn_out_of_memory(err);
    if (st == ZN_OK && !zn_adapt_output(t->format, input->add_generation_prompt, out))
        st = zn_out_of_memory(err);
    json_decref(trusted);
    json_decref(untrusted);
    return st == ZN_OK ? st : zn_error_prefix(err, st, "the model's chat template");
}

/* ---- Loading ---- */

/* A template's text is empty if there is none. */
typedef struct {
    zn_str plain, with_tools;
} sources;

static zn_status find_traits(zn_chat_template *t, const sources *s, zn_error *err) {
    t->markup = zn_markup_of(s->plain);
    t->knows_reasoning = zn_str_find(s->plain, t->markup->sign);
    t->switches_thinking = zn_str_find(s->plain, "enable_thinking");
    zn_status st = zn_find_traits(t, s->with_tools.size ? s->with_tools : s->plain, err);
    t->switches_thinking |= t->traits.efforts >> ZN_EFFORT_NONE & 1;
    return st;
}

/* Leaves *out NULL if the source is empty. */
static zn_status parse_template(zn_str source, zn_jinja **out, zn_error *err) {
    zn_buffer corrected = {0};
    zn_adapt_source(source, &corrected);
    zn_status st = corrected.failed ? zn_out_of_memory(err) : ZN_OK;
    if (st == ZN_OK && source.size) st = zn_jinja_parse(zn_buffer_str(&corrected), out, err);
    zn_buffer_free(&corrected);
    return st;
}

static zn_status read_sources(const zn_gguf *file, sources *s, zn_error *err) {
    zn_status st = zn_gguf_get_string(file, TEMPLATE_KEY, ZN_GGUF_OPTIONAL, &s->plain, err);
    if (st != ZN_OK) return st;
    return zn_gguf_get_string(file, TEMPLATE_KEY ".tool_use", ZN_GGUF_OPTIONAL, &s->with_tools,
                              err);
}

/* An empty `given` stands for the model's own templates. */
static zn_status load(zn_chat_template *t, zn_str given, zn_error *err) {
    sources s = {.plain = given, .with_tools = zn_str_of("")};
    zn_status st = given.size ? ZN_OK : read_sources(t->codec->file, &s, err);
    if (st == ZN_OK) st = parse_template(s.plain, &t->plain, err);
    if (st == ZN_OK) st = parse_template(s.with_tools, &t->with_tools, err);
    if (st != ZN_OK) return given.size ? st : zn_error_prefix(err, st, "the model's chat template");
    if (!t->plain)
        return zn_fail(err, ZN_NOT_FOUND,
                       "the model has no chat template; continue text with --raw, or use the "
                       "model's instruct version");
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_clock);
    return find_traits(t, &s, err);
}

static zn_status create(const zn_codec *codec, zn_str given, zn_chat_template **out,
                        zn_error *err) {
    *out = NULL;
    zn_chat_template *t = malloc(sizeof *t);
    if (!t) return zn_out_of_memory(err);
    *t = (zn_chat_template){.codec = codec,
                            .markup = zn_markup_of(zn_str_of("")),
                            .turn_end = ZN_NO_TOKEN,
                            .calls_end = ZN_NO_TOKEN,
                            .message_end = ZN_NO_TOKEN,
                            .index_lock = PTHREAD_MUTEX_INITIALIZER};
    t->status = load(t, given, &t->error);
    if (t->status == ZN_NO_MEMORY) { /* That may pass, so it is not remembered. */
        zn_chat_template_close(t);
        return zn_out_of_memory(err);
    }
    *out = t;
    return ZN_OK;
}

zn_status zn_chat_template_open(const zn_codec *codec, zn_chat_template **out, zn_error *err) {
    return create(codec, zn_str_of(""), out, err);
}

/* Other text might pass for Jinja: a tokenizer_config.json, the template copied from one with its
 * quotes and escapes, a web page, or a template in Go's syntax. */
static zn_status read_given(const char *path, zn_buffer *text, zn_error *err) {
    zn_status st = zn_file_read_text(path, (zn_text_options){0}, text, err);
    const zn_str source = zn_buffer_str(text);
    json_t *json = NULL;
    if (st == ZN_OK)
        st = zn_json_parse(source.data, source.size, JSON_DECODE_ANY, &json, NULL, err);
    bool is_quoted = json_is_string(json);
    json_decref(json);
    if (st != ZN_OK) return st;
    if (is_quoted)
        return zn_fail(err, ZN_BAD_FILE,
                       "%.700s holds a JSON string, whose quotes and escapes would be in every "
                       "prompt; save its text, as jq -r does",
                       path);
    bool has_tags = zn_str_find(source, "{{") || zn_str_find(source, "{%");
    if (has_tags && zn_str_find(source, "messages") && !zn_str_find(source, "\"chat_template\""))
        return ZN_OK;
    return zn_fail(err, ZN_BAD_FILE,
                   "%.700s is no Jinja template of `messages`; give a file such as the model's "
                   "chat_template.jinja",
                   path);
}

zn_status zn_chat_template_open_as(const zn_codec *codec, const zn_settings *settings,
                                   zn_chat_template **out, zn_error *err) {
    const char *path = settings ? zn_settings_text(settings, ZN_SET_CHAT_TEMPLATE) : "";
    if (!*path) return zn_chat_template_open(codec, out, err);
    *out = NULL;
    zn_buffer text = {0};
    zn_status st = read_given(path, &text, err);
    if (st == ZN_OK) st = create(codec, zn_buffer_str(&text), out, err);
    zn_buffer_free(&text);
    if (st != ZN_OK || (*out)->status == ZN_OK) return st;
    st = zn_fail(err, ZN_BAD_FILE, "%.300s: %.700s", path, (*out)->error.message);
    zn_chat_template_close(*out);
    *out = NULL;
    return st;
}

void zn_chat_template_close(zn_chat_template *t) {
    if (!t) return;
    zn_token_index_destroy(t->index);
    zn_jinja_free(t->plain);
    zn_jinja_free(t->with_tools);
    free(t);
}

zn_chat_abilities zn_chat_template_abilities(const zn_chat_template *t) {
    const zn_fim_tokens fim = zn_find_fim_tokens(t->codec);
    return (zn_chat_abilities){.has_template = t->status != ZN_NOT_FOUND,
                               .switches_thinking = t->switches_thinking,
                               .calls_tools = t->format != NULL,
                               .reasons = t->knows_reasoning,
                               .infills = zn_can_infill(&fim)};
}

/* ---- Tokens ---- */

zn_status zn_chat_template_tokenize(const zn_chat_template *t, const zn_jinja_output *rendered,
                                    size_t start, size_t end, zn_token_list *out, zn_error *err) {
    const zn_str part = {zn_buffer_str(&rendered->text).data + start, end - start};
    const char *marks = zn_buffer_str(&rendered->untrusted).data + start;
    unsigned flags = (out->count == 0 ? ZN_ENCODE_BOS : 0) | ZN_ENCODE_CONTROL;
    return zn_vocab_encode_guarded(t->codec->vocab, part, (const uint8_t *)marks, flags, out, err);
}

bool zn_chat_template_is_end(const zn_chat_template *t, int32_t token) {
    if (token == t->message_end) return false;
    return zn_vocab_is_end(t->codec->vocab, token) ||
           (token != ZN_NO_TOKEN && (token == t->turn_end || token == t->calls_end));
}

static bool ends_turn(const void *template, int32_t token) {
    return zn_chat_template_is_end(template, token);
}

zn_status zn_chat_template_index(const zn_chat_template *template, const zn_token_index **out,
                                 zn_error *err) {
    zn_chat_template *t = (zn_chat_template *)template; /* The index changes under its lock. */
    pthread_mutex_lock(&t->index_lock);
    const zn_mask_vocab tokens = {t->codec->vocab, t->codec->n_logits, ends_turn, t};
    zn_status st = t->index ? ZN_OK : zn_token_index_create(&tokens, &t->index, err);
    *out = t->index;
    pthread_mutex_unlock(&t->index_lock);
    return st;
}
