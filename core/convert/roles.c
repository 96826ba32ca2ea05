/* roles.c: finds the BOS, unknown and padding tokens, and every token that ends a reply (EOS). */
#include "convert/roles.h"

#include "convert/config.h"
#include "text/tokenizer/tokenizer.h"
#include "zinc_error.h"

enum { MAX_ENDS = 256 };

typedef struct finder {
    const zn_role_sources *sources;
    const json_t *names; /* special_tokens_map.json, or NULL */
    zn_source_vocab vocab;
    int32_t ends[MAX_ENDS];
    size_t n_ends;
} finder;

/* A token is named by a string, or by an object with one as its content. */
static zn_str name_in(const json_t *object, const char *role) {
    const json_t *named = json_object_get(object, role);
    return zn_json_str(json_is_object(named) ? json_object_get(named, "content") : named);
}

static int32_t find_token(const finder *f, zn_str text) {
    for (uint32_t id = 0; text.size && id < f->vocab.size; id++)
        if (zn_str_equal(f->vocab.texts[id], text)) return (int32_t)id;
    return ZN_NO_TOKEN;
}

/* Transformers heeds special_tokens_map.json first, unless the settings are of its newer form. */
static zn_str name_of(const finder *f, const char *role) {
    const zn_role_sources *s = f->sources;
    bool is_newer = json_object_get(s->settings, "added_tokens_decoder");
    const json_t *order[] = {is_newer ? NULL : f->names, s->settings, s->model, f->names};
    zn_str name = zn_str_of("");
    for (size_t i = 0; i < ZN_COUNT(order) && name.size == 0; i++) name = name_in(order[i], role);
    return name;
}

/* zinc has no use for a padding token, and many folders name one that their vocabulary lacks. */
static zn_status find_role(const finder *f, const char *role, bool matters, int32_t *id,
                           zn_error *err) {
    zn_str name = name_of(f, role);
    *id = find_token(f, name);
    if (*id != ZN_NO_TOKEN) return ZN_OK;
    if (name.size > 0 && matters)
        return zn_fail(err, ZN_BAD_FILE,
                       "the '%s' of the tokenizer's settings, '%.*s', is not in tokenizer.json; "
                       "correct it",
                       role, ZN_STR_ARG(name));
    char key[32];
    snprintf(key, sizeof key, "%s_id", role);
    const json_t *number = zn_json_member(f->sources->generation, key);
    if (!number) number = zn_json_member(zn_source_text_config(f->sources->config), key);
    if (json_is_array(number)) number = json_array_get(number, 0);
    uint64_t stated;
    if (zn_json_count(number, f->vocab.size - 1, &stated)) *id = (int32_t)stated;
    return ZN_OK;
}

static bool add_end(finder *f, int32_t id) {
    for (size_t i = 0; i < f->n_ends; i++)
        if (f->ends[i] == id) return true;
    if (f->n_ends == MAX_ENDS) return false;
    f->ends[f->n_ends++] = id;
    return true;
}

/* An id that generation_config.json overrules counts only if it is a special token's, since
 * fine-tunes leave stale ones behind. */
static zn_status add_ends(finder *f, const json_t *object, bool is_overruled, zn_error *err) {
    const json_t *given = zn_json_member(object, "eos_token_id");
    size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    for (size_t i = 0; i < count; i++) {
        uint64_t id;
        const json_t *item = json_is_array(given) ? json_array_get(given, i) : given;
        bool is_token = zn_json_count(item, f->vocab.size - 1, &id);
        if (is_overruled && json_is_number(item) &&
            !(is_token && f->vocab.types[id] == ZN_TOKEN_CONTROL))
            continue;
        if (!is_token || !add_end(f, (int32_t)id))
            return zn_fail(err, ZN_BAD_FILE,
                           "'eos_token_id' in config.json and generation_config.json must be up to "
                           "%d token ids below %u; correct it",
                           MAX_ENDS, f->vocab.size);
    }
    return ZN_OK;
}

/* The list is Ollama's key. llama.cpp knows only the two keys that take one more id each. */
static zn_status put_ends(finder *f, zn_gguf_writer *writer, zn_error *err) {
    static const char *const keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id"};
    const zn_role_sources *s = f->sources;
    bool is_overruled = zn_json_member(s->generation, "eos_token_id");
    int32_t first;
    zn_status st = find_role(f, "eos_token", true, &first, err);
    if (st == ZN_OK && first != ZN_NO_TOKEN) add_end(f, first);
    if (st == ZN_OK) st = add_ends(f, s->generation, false, err);
    if (st == ZN_OK) st = add_ends(f, zn_source_text_config(s->config), is_overruled, err);
    if (st == ZN_OK) st = add_ends(f, s->config, is_overruled, err);
    for (size_t i = 0; i < f->n_ends && i < ZN_COUNT(keys); i++)
        zn_gguf_put_u32(writer, keys[i], (uint32_t)f->ends[i]);
    if (f->n_ends > 1) zn_gguf_put_array(writer, ZN_KEY_EOS_IDS, ZN_GGUF_I32, f->ends, f->n_ends);
    return st;
}

static zn_status put_role(const finder *f, const char *role, bool matters, const char *key,
                          zn_gguf_writer *writer, zn_error *err) {
    int32_t id;
    zn_status st = find_role(f, role, matters, &id, err);
    if (id != ZN_NO_TOKEN) zn_gguf_put_u32(writer, key, (uint32_t)id);
    return st;
}

zn_status zn_convert_roles(const zn_role_sources *sources, zn_source_vocab vocab,
                           const zn_tokenizer_kind *kind, zn_gguf_writer *writer, zn_error *err) {
    json_t *names;
    zn_status st = zn_convert_read_json(sources->folder, "special_tokens_map.json", &names, err);
    if (st == ZN_NOT_FOUND) st = ZN_OK;
    finder f = {.sources = sources, .names = names, .vocab = vocab};
    if (st == ZN_OK)
        st = put_role(&f, "bos_token", true, "tokenizer.ggml.bos_token_id", writer, err);
    if (st == ZN_OK) st = put_ends(&f, writer, err);
    if (st == ZN_OK)
        st = put_role(&f, "unk_token", false, "tokenizer.ggml.unknown_token_id", writer, err);
    if (st == ZN_OK)
        st = put_role(&f, "pad_token", false, "tokenizer.ggml.padding_token_id", writer, err);
    json_decref(names);
    int32_t unknown = find_token(&f, name_in(sources->model, "unk_token"));
    if (!kind->pre && unknown != ZN_NO_TOKEN) vocab.types[unknown] = ZN_TOKEN_UNKNOWN;
    const json_t *add_bos = json_object_get(sources->settings, "add_bos_token");
    zn_gguf_put_bool(writer, "tokenizer.ggml.add_bos_token",
                     json_is_boolean(add_bos) ? json_is_true(add_bos) : kind->prepends_token);
    return st;
}
