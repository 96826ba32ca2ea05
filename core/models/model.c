#include "models/model.h"

#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "quant/quant.h"
#include "zinc_error.h"
#include "zinc_report.h"

#define MAX_BANNED 65536

static const zn_architecture architectures[] = {
    {"llama", NULL, zn_build_llama},
    {"qwen2", NULL, zn_build_qwen2},
    {"qwen3", NULL, zn_build_qwen3},
    {"qwen3moe", NULL, zn_build_qwen3},
    {"qwen35", zn_read_qwen35, zn_build_qwen35},
    {"qwen35moe", zn_read_qwen35, zn_build_qwen35},
    {"gemma3", zn_read_gemma3, zn_build_gemma3},
    {"gemma4", zn_read_gemma4, zn_build_gemma4},
    {"gpt-oss", zn_read_gpt_oss, zn_build_gpt_oss},
};

static zn_status look_up(zn_str name, const zn_architecture **out, zn_error *err) {
    *out = NULL;
    for (size_t i = 0; i < ZN_COUNT(architectures); i++)
        if (zn_str_is(name, architectures[i].name)) *out = &architectures[i];
    if (*out) return ZN_OK;

    zn_buffer known = {0};
    for (size_t i = 0; i < ZN_COUNT(architectures); i++)
        zn_buffer_printf(&known, "%s%s", i ? ", " : "", architectures[i].name);
    zn_error_set(err, "architecture '%.*s' is not supported; use a model that is one of %s",
                 ZN_STR_ARG(name), zn_buffer_str(&known).data);
    zn_buffer_free(&known);
    return ZN_UNSUPPORTED;
}

zn_status zn_model_check_architecture(const char *name, zn_error *err) {
    const zn_architecture *found;
    return look_up(zn_str_of(name), &found, err);
}

zn_status zn_model_check_weight_type(const char *name, zn_error *err) {
    uint32_t type;
    return zn_type_from_name(name, &type) ? zn_type_check_supported(type, err) : ZN_OK;
}

static zn_status find_architecture(zn_model *model, zn_error *err) {
    zn_str name;
    zn_status st =
        zn_gguf_get_string(model->file, "general.architecture", ZN_GGUF_REQUIRED, &name, err);
    return st == ZN_OK ? look_up(name, &model->architecture, err) : st;
}

static zn_status read_keys(zn_model *model, zn_error *err) {
    const zn_architecture *architecture = model->architecture;
    zn_keys keys = {.file = model->file, .architecture = architecture->name, .err = err};
    zn_hparams_read(&keys, &model->hparams);
    if (keys.status == ZN_OK && architecture->read) architecture->read(&keys, &model->hparams);
    return keys.status;
}

static zn_status read_banned(zn_model *model, zn_error *err) {
    const zn_gguf_key *key = zn_gguf_find_key(model->file, "tokenizer.ggml.suppress_tokens");
    if (!key) return ZN_OK;
    if (key->count > MAX_BANNED)
        return zn_fail(err, ZN_UNSUPPORTED, "key '%s' lists over %d tokens; use another model",
                       key->name, MAX_BANNED);
    uint32_t vocab_size = model->hparams.vocab_size;
    zn_banned *banned = &model->banned;
    banned->ids = calloc(vocab_size, sizeof *banned->ids); /* first as a flag for each token */
    if (!banned->ids) return zn_out_of_memory(err);
    for (uint64_t i = 0; i < key->count; i++) {
        int64_t id = -1;
        if (!zn_gguf_int_at(key, i, &id) || id < 0 || id >= vocab_size)
            return zn_fail(
                err, ZN_BAD_FILE,
                "key '%s' must hold token ids below %u; download or convert the model again",
                key->name, vocab_size);
        banned->ids[id] = 1;
    }
    for (uint32_t id = 0; id < vocab_size; id++)
        if (banned->ids[id]) banned->ids[banned->count++] = (int32_t)id;
    return ZN_OK;
}

static zn_status read_description(zn_model *model, zn_error *err) {
    zn_status st = find_architecture(model, err);
    if (st == ZN_OK) st = read_keys(model, err);
    if (st == ZN_OK) st = read_banned(model, err);
    return st == ZN_OK ? st : zn_error_prefix(err, st, "%s", model->path);
}

zn_status zn_model_open(const char *path, zn_model **out, zn_error *err) {
    *out = NULL;
    zn_model *model = calloc(1, sizeof *model);
    if (!model) return zn_out_of_memory(err);
    model->path = strdup(path);
    zn_status st = model->path ? zn_gguf_open(path, &model->file, err) : zn_out_of_memory(err);
    if (st == ZN_OK) st = read_description(model, err);
    if (st != ZN_OK) {
        zn_model_close(model);
        return st;
    }
    *out = model;
    return ZN_OK;
}

void zn_model_close(zn_model *model) {
    if (!model) return;
    zn_gguf_close(model->file);
    free(model->banned.ids);
    free(model->path);
    free(model);
}

const char *zn_model_architecture(const zn_model *model) {
    return model->architecture->name;
}

uint32_t zn_model_vocab_size(const zn_model *model) {
    return model->hparams.vocab_size;
}

bool zn_model_has_mtp(const zn_model *model) {
    return model->hparams.n_draft_layers > 0;
}

uint32_t zn_model_context(const zn_model *model) {
    return model->hparams.context;
}

zn_model_facts zn_model_describe(const zn_model *model) {
    const zn_hparams *hp = &model->hparams;
    zn_model_facts facts = {.architecture = model->architecture->name,
                            .version = zn_gguf_version(model->file),
                            .n_keys = zn_gguf_key_count(model->file),
                            .n_tensors = zn_gguf_tensor_count(model->file),
                            .n_layers = hp->n_layers,
                            .width = hp->width,
                            .n_experts = hp->n_experts,
                            .n_used_experts = hp->n_used_experts};
    for (size_t i = 0; i < facts.n_tensors; i++)
        facts.tensor_bytes += zn_gguf_tensor_at(model->file, i)->bytes;
    for (uint32_t i = 0; i < hp->n_layers; i++) {
        if (facts.n_heads < hp->n_heads[i]) facts.n_heads = hp->n_heads[i];
        if (facts.n_kv_heads < hp->n_kv_heads[i]) facts.n_kv_heads = hp->n_kv_heads[i];
    }
    return facts;
}

typedef struct {
    const zn_architecture *architecture;
    zn_hparams hparams;
} description;

static void describe(zn_builder *b, const void *context) {
    const description *d = context;
    zn_set_layer_count(b, d->hparams.n_layers);
    d->architecture->build(b, &d->hparams);
}

zn_status zn_model_build_graph(const zn_model *model, zn_kv_types kv_types, bool drafts,
                               zn_model_graph **out, zn_error *err) {
    description d = {model->architecture, model->hparams};
    d.hparams.drafts = drafts && d.hparams.n_draft_layers > 0;
    zn_error cause;
    if (d.hparams.drafts &&
        zn_graph_build(model->file, kv_types, describe, &d, out, &cause) == ZN_OK)
        return ZN_OK;
    bool has_failed = d.hparams.drafts;
    d.hparams.drafts = false;
    zn_status st = zn_graph_build(model->file, kv_types, describe, &d, out, err);
    if (st == ZN_OK && has_failed)
        zn_log(ZN_LOG_WARNING, "model", "its MTP layer is not used: %s", cause.message);
    return st == ZN_OK ? st : zn_error_prefix(err, st, "%s", model->path);
}

/* Advice that the setting could not hold is ignored. */
static double advised(const zn_model *model, const zn_settings *settings, zn_setting id,
                      const char *key_name) {
    const zn_setting_info *info = zn_setting_describe(id);
    const zn_gguf_key *key = zn_gguf_find_key(model->file, key_name);
    double value;
    if (!zn_settings_given(settings, id) && key && zn_gguf_real_at(key, 0, &value) &&
        value >= info->min && value <= info->max)
        return value;
    return zn_settings_real(settings, id);
}

static uint32_t fresh_seed(void) {
    uint32_t seed;
    return getentropy(&seed, sizeof seed) == 0 ? seed : (uint32_t)getpid();
}

zn_sampling zn_model_sampling(const zn_model *m, const zn_settings *s) {
    int64_t seed = zn_settings_integer(s, ZN_SET_SEED);
    return (zn_sampling){
        .temperature = advised(m, s, ZN_SET_TEMPERATURE, "general.sampling.temp"),
        .top_k = advised(m, s, ZN_SET_TOP_K, "general.sampling.top_k"),
        .top_p = advised(m, s, ZN_SET_TOP_P, "general.sampling.top_p"),
        .min_p = advised(m, s, ZN_SET_MIN_P, "general.sampling.min_p"),
        .repeat_penalty = advised(m, s, ZN_SET_REPEAT_PENALTY, "general.sampling.penalty_repeat"),
        .penalty_window = advised(m, s, ZN_SET_PENALTY_WINDOW, "general.sampling.penalty_last_n"),
        .presence_penalty = zn_settings_real(s, ZN_SET_PRESENCE_PENALTY),
        .frequency_penalty = zn_settings_real(s, ZN_SET_FREQUENCY_PENALTY),
        .seed = seed < 0 ? fresh_seed() : seed,
    };
}
