/* config.c: reads a model's hyperparameters from Hugging Face's config.json, and writes them as
 * GGUF metadata. */
#include "convert/config.h"

#include <float.h>

#include "convert/encoder_config.h"
#include "convert/fields.h"
#include "convert/rope.h"
#include "zinc_error.h"

static const zn_source_architecture architectures[] = {
    {"LlamaForCausalLM", {"llama"}, "llama", 2048, .adjacent_pairs = true},
    {"MistralForCausalLM",
     {"mistral", "ministral"},
     "llama",
     131072,
     .adjacent_pairs = true,
     .window = 4096},
    {"Qwen2ForCausalLM", {"qwen2"}, "qwen2", 32768, .adjacent_pairs = false},
    {"Qwen3ForCausalLM", {"qwen3"}, "qwen3", 32768, .head_norms = true},
    {"Qwen3_5ForCausalLM",
     {"qwen3_5_text", "qwen3_5"},
     "qwen35",
     32768,
     .head_norms = true,
     .hybrid = true,
     .vision = ZN_SOURCE_QWEN3VL},
    {"Qwen3_5ForConditionalGeneration",
     {"qwen3_5"},
     "qwen35",
     32768,
     .head_norms = true,
     .hybrid = true,
     .vision = ZN_SOURCE_QWEN3VL},
    {"Idefics3ForConditionalGeneration",
     {"idefics3"},
     "llama",
     2048,
     .adjacent_pairs = true,
     .vision = ZN_SOURCE_IDEFICS3},
    {"SmolVLMForConditionalGeneration",
     {"smolvlm"},
     "llama",
     2048,
     .adjacent_pairs = true,
     .vision = ZN_SOURCE_IDEFICS3},
    {"Qwen3Model", {"qwen3"}, "qwen3", 32768, .head_norms = true},
    {"BertModel", {"bert"}, "bert", 512, .family = ZN_FAMILY_BERT},
    {"BertForSequenceClassification",
     {"bert"},
     "bert",
     512,
     .family = ZN_FAMILY_BERT,
     .is_classifier = true},
    {"XLMRobertaModel", {"xlm-roberta"}, "bert", 512, .family = ZN_FAMILY_ROBERTA},
    {"XLMRobertaForSequenceClassification",
     {"xlm-roberta"},
     "bert",
     512,
     .family = ZN_FAMILY_ROBERTA,
     .is_classifier = true},
    {"NomicBertModel", {"nomic_bert"}, "nomic-bert", 2048, .family = ZN_FAMILY_NOMIC},
    {"Gemma3TextModel",
     {"gemma3_text"},
     "gemma-embedding",
     2048,
     .head_norms = true,
     .family = ZN_FAMILY_GEMMA},
};

/* A size that is missing from here is one that the tensors' shapes would contradict. */
static const zn_field fields[] = {
    {"architectures", ZN_FIELD_LIST},
    {"model_type", ZN_FIELD_TEXT},
    {"text_config", ZN_FIELD_OBJECT | ZN_FIELD_NULL},
    {"hidden_act", ZN_FIELD_TEXT},
    {"rms_norm_eps", ZN_FIELD_NUMBER},
    {"max_position_embeddings", ZN_FIELD_NUMBER},
    {"original_max_position_embeddings", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"num_key_value_heads", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"head_dim", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"rope_theta", ZN_FIELD_NUMBER},
    {"rope_scaling", ZN_FIELD_OBJECT | ZN_FIELD_NULL},
    {"rope_parameters", ZN_FIELD_OBJECT | ZN_FIELD_NULL},
    {"rope_interleaved", ZN_FIELD_SWITCH | ZN_FIELD_NULL},
    {"partial_rotary_factor", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"sliding_window", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"use_sliding_window", ZN_FIELD_SWITCH | ZN_FIELD_NULL},
    {"layer_types", ZN_FIELD_LIST | ZN_FIELD_NULL},
    {"full_attention_interval", ZN_FIELD_NUMBER},
    {"is_causal", ZN_FIELD_SWITCH},
    {"attention_bias", ZN_FIELD_SWITCH | ZN_FIELD_NULL},
    {"tie_word_embeddings", ZN_FIELD_SWITCH},
    {"mtp_num_hidden_layers", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"bos_token_id", ZN_FIELD_NUMBER | ZN_FIELD_LIST | ZN_FIELD_NULL},
    {"eos_token_id", ZN_FIELD_NUMBER | ZN_FIELD_LIST | ZN_FIELD_NULL},
    {0},
};

/* Transformers chooses the class by model_type, which some configs give as Llama's for Mistral's or
 * the reverse. */
static zn_status follow_model_type(const char *type, zn_source_config *config, zn_error *err) {
    for (const zn_source_architecture *a = architectures;
         a < architectures + ZN_COUNT(architectures); a++) {
        if (strcmp(a->gguf_name, config->architecture->gguf_name) != 0 ||
            a->is_classifier != config->architecture->is_classifier)
            continue;
        for (size_t i = 0; i < ZN_COUNT(a->model_types) && a->model_types[i]; i++) {
            if (strcmp(type, a->model_types[i]) != 0) continue;
            config->architecture = a;
            return ZN_OK;
        }
    }
    return zn_fail(err, ZN_UNSUPPORTED,
                   "'model_type' in config.json is '%.80s', which is not that of %s; use an "
                   "unmodified model",
                   type, config->architecture->class_name);
}

static zn_status read_architecture(const json_t *json, zn_source_config *config, zn_error *err) {
    zn_str name = zn_json_str(json_array_get(json_object_get(json, "architectures"), 0));
    if (name.size == 0) return zn_config_invalid(err, "architectures");
    for (size_t i = 0; i < ZN_COUNT(architectures); i++)
        if (zn_str_is(name, architectures[i].class_name)) config->architecture = &architectures[i];
    const char *type = zn_json_text(json, "model_type");
    if (config->architecture) return *type ? follow_model_type(type, config, err) : ZN_OK;
    return zn_fail(err, ZN_UNSUPPORTED,
                   "architecture '%.*s' is not supported by zinc convert, which takes Llama, "
                   "Mistral, Qwen2, Qwen3, dense Qwen3.5, SmolVLM and the embedding models of "
                   "docs/embeddings.md; for any other model of docs/models.md, use a GGUF file of "
                   "it, whose repository's name usually ends in -GGUF",
                   ZN_STR_ARG(name));
}

static zn_status read_sizes(const json_t *json, zn_source_config *c, zn_error *err) {
    zn_status st = zn_config_size(json, "num_hidden_layers", 0, &c->layers, err);
    if (st == ZN_OK) st = zn_config_size(json, "hidden_size", 0, &c->width, err);
    if (st == ZN_OK) st = zn_config_size(json, "intermediate_size", 0, &c->ffn_width, err);
    if (st == ZN_OK) st = zn_config_size(json, "vocab_size", 0, &c->vocab_size, err);
    if (st == ZN_OK)
        st = zn_config_size(json, "max_position_embeddings", c->architecture->context, &c->context,
                            err);
    if (st == ZN_OK) st = zn_config_size(json, "num_attention_heads", 0, &c->heads, err);
    if (st == ZN_OK) st = zn_config_size(json, "num_key_value_heads", c->heads, &c->kv_heads, err);
    if (st == ZN_OK) st = zn_config_size(json, "head_dim", c->width / c->heads, &c->head_dim, err);
    if (st == ZN_OK && c->layers > ZN_MAX_LAYERS)
        return zn_fail(err, ZN_BAD_FILE,
                       "'num_hidden_layers' in config.json must be from 1 to %d; download it again",
                       ZN_MAX_LAYERS);
    if (st == ZN_OK && c->head_dim % 2) return zn_config_invalid(err, "head_dim");
    if (st == ZN_OK && c->heads % c->kv_heads) return zn_config_invalid(err, "num_key_value_heads");
    return st;
}

static zn_status check_unquantized(const json_t *json, zn_error *err) {
    if (!zn_json_member(json, "quantization_config")) return ZN_OK;
    return zn_fail(err, ZN_UNSUPPORTED,
                   "the weights are already quantized; use the model's original folder");
}

/* Refuses options that would change the model's output and that its GGUF cannot express. */
static zn_status check_features(const json_t *json, zn_error *err) {
    const char *activation = zn_json_text(json, "hidden_act");
    if (zn_json_member(json, "hidden_act") && strcmp(activation, "silu") != 0)
        return zn_config_unsupported(err, "the activation", activation);
    if (json_is_true(json_object_get(json, "use_sliding_window")))
        return zn_config_unsupported(err, "the option", "use_sliding_window");
    if (json_is_true(json_object_get(json, "rope_interleaved")))
        return zn_config_unsupported(err, "the option", "rope_interleaved");
    if (json_is_false(json_object_get(json, "is_causal")))
        return zn_config_unsupported(err, "an encoder, with a false", "is_causal");
    return ZN_OK;
}

/* Transformers would not see the language model's keys outside text_config, where people add them.
 */
static zn_status check_outside(const json_t *whole, const json_t *text, zn_error *err) {
    static const char *const keys[] = {"rope_scaling", "rope_parameters", "rope_theta"};
    for (size_t i = 0; i < ZN_COUNT(keys); i++) {
        const json_t *outside = zn_json_member(whole, keys[i]);
        if (outside && !json_equal(outside, json_object_get(text, keys[i])))
            return zn_fail(err, ZN_BAD_FILE,
                           "'%s' in config.json lies outside 'text_config'; move it there",
                           keys[i]);
    }
    return ZN_OK;
}

zn_status zn_source_layer_types(const json_t *kinds, const char *other, const zn_source_config *c,
                                bool *is_other, zn_error *err) {
    if (json_array_size(kinds) != c->layers) return zn_config_invalid(err, "layer_types");
    for (uint32_t i = 0; i < c->layers; i++) {
        zn_str kind = zn_json_str(json_array_get(kinds, i));
        is_other[i] = other && zn_str_is(kind, other);
        if (!is_other[i] && !zn_str_is(kind, "full_attention"))
            return zn_config_unsupported(err, "in layer_types, the type", kind.data);
    }
    return ZN_OK;
}

/* Only Mistral's class heeds sliding_window, and there null turns the default one off. */
static zn_status read_window(const json_t *json, zn_source_config *c, zn_error *err) {
    uint32_t usual = c->architecture->window;
    zn_status st = ZN_OK;
    if (usual && !json_is_null(json_object_get(json, "sliding_window")))
        st = zn_config_size(json, "sliding_window", usual, &c->window, err);
    const json_t *kinds = zn_json_member(json, "layer_types");
    c->lists_local = kinds != NULL;
    if (st != ZN_OK || !kinds) return st;
    return zn_source_layer_types(kinds, c->window ? "sliding_attention" : NULL, c, c->is_local,
                                 err);
}

static zn_status read_interval(const json_t *json, zn_source_config *c, zn_error *err) {
    const json_t *kinds = zn_json_member(json, "layer_types");
    if (!kinds) return zn_config_size(json, "full_attention_interval", 4, &c->delta.interval, err);
    bool is_linear[ZN_MAX_LAYERS] = {0};
    zn_status st = zn_source_layer_types(kinds, "linear_attention", c, is_linear, err);
    if (st != ZN_OK) return st;
    uint32_t run = 0; /* of linear layers, before each full one */
    while (run < c->layers && is_linear[run]) run++;
    c->delta.interval = run + 1;
    for (uint32_t i = 0; i < c->layers; i++)
        if (is_linear[i] != (i % (run + UINT64_C(1)) < run))
            return zn_config_unsupported(err, "an uneven pattern in", "layer_types");
    return ZN_OK;
}

static zn_status read_hybrid(const json_t *json, zn_source_config *c, zn_error *err) {
    uint32_t value_dim = 0;
    zn_status st = zn_config_size(json, "linear_conv_kernel_dim", 4, &c->delta.taps, err);
    if (st == ZN_OK) st = zn_config_size(json, "linear_key_head_dim", 0, &c->delta.head_dim, err);
    if (st == ZN_OK) st = zn_config_size(json, "linear_value_head_dim", 0, &value_dim, err);
    if (st == ZN_OK) st = zn_config_size(json, "linear_num_key_heads", 0, &c->delta.key_heads, err);
    if (st == ZN_OK) st = zn_config_size(json, "linear_num_value_heads", 0, &c->delta.heads, err);
    if (st == ZN_OK) st = read_interval(json, c, err);
    if (st != ZN_OK) return st;
    if (value_dim != c->delta.head_dim)
        return zn_config_unsupported(err, "a width unlike the keys' in", "linear_value_head_dim");
    if (json_is_true(json_object_get(json, "attention_bias")))
        return zn_config_unsupported(err, "the option", "attention_bias");
    c->draft_layers = zn_json_number(json, "mtp_num_hidden_layers", 0) == 1;
    return c->delta.heads % c->delta.key_heads ? zn_config_invalid(err, "linear_num_value_heads")
                                               : ZN_OK;
}

/* Checks the ranges that the model loader allows, so that no conversion is in vain. */
static zn_status check_ranges(const zn_source_config *c, zn_error *err) {
    bool hybrid = c->architecture->hybrid, scaled = c->rope != ZN_SOURCE_ROPE_PLAIN;
    const struct {
        const char *key;
        double value, min, max;
    } ranges[] = {
        {"num_hidden_layers", c->layers, 1, ZN_MAX_LAYERS - c->draft_layers},
        {"num_attention_heads", c->heads, 1, ZN_MAX_HEADS},
        {"head_dim", c->head_dim, 2, ZN_MAX_HEAD_DIM},
        {"rms_norm_eps", c->epsilon, 0, FLT_MAX},
        {"rope_theta", c->rope_base, zn_source_is_bert(c) ? 0 : 2, FLT_MAX},
        {"rope_local_base_freq", c->local_rope_base, 0, FLT_MAX},
        {"factor", c->rope_factor, scaled, FLT_MAX},
        {"attention_factor", c->rope_magnitude, 0, FLT_MAX},
        {"linear_conv_kernel_dim", c->delta.taps, 2 * hybrid, ZN_MAX_TAPS},
        {"linear_key_head_dim", c->delta.head_dim, hybrid, ZN_MAX_STATE_SIZE},
        {"linear_num_value_heads", c->delta.heads, hybrid, ZN_MAX_HEADS},
    };
    for (size_t i = 0; i < ZN_COUNT(ranges); i++)
        if (!(ranges[i].value >= ranges[i].min && ranges[i].value <= ranges[i].max))
            return zn_fail(err, ZN_BAD_FILE,
                           "'%s' in config.json must be from %g to %g; download it again",
                           ranges[i].key, ranges[i].min, ranges[i].max);
    return ZN_OK;
}

const json_t *zn_source_text_config(const json_t *json) {
    const json_t *text = zn_json_member(json, "text_config");
    return text ? text : json;
}

zn_status zn_source_config_read(const json_t *whole, zn_source_config *config, zn_error *err) {
    const json_t *json = zn_source_text_config(whole);
    const json_t *tie = json_object_get(whole, "tie_word_embeddings");
    if (!tie) tie = json_object_get(json, "tie_word_embeddings");
    *config = (zn_source_config){.epsilon = zn_json_number(json, "rms_norm_eps", 1e-6),
                                 .tied = json_is_true(tie),
                                 .untied = json_is_false(tie)};
    zn_status st = read_architecture(whole, config, err);
    if (st == ZN_OK) st = zn_fields_check(whole, fields, "config.json", err);
    if (st == ZN_OK) st = zn_fields_check(json, fields, "config.json", err);
    if (st == ZN_OK) st = check_outside(whole, json, err);
    if (st == ZN_OK) st = check_unquantized(whole, err);
    if (st == ZN_OK) st = check_unquantized(json, err);
    if (st == ZN_OK && config->architecture->family != ZN_FAMILY_DECODER) {
        st = zn_encoder_config_read(json, config, err);
        return st == ZN_OK ? check_ranges(config, err) : st;
    }
    if (st == ZN_OK) st = check_features(whole, err);
    if (st == ZN_OK) st = check_features(json, err);
    if (st == ZN_OK) st = read_sizes(json, config, err);
    if (st == ZN_OK) st = zn_source_rope_read(json, config, err);
    if (st == ZN_OK)
        st = (config->architecture->hybrid ? read_hybrid : read_window)(json, config, err);
    return st == ZN_OK ? check_ranges(config, err) : st;
}

typedef struct key_name {
    char text[96];
} key_name;

/* Returns name's text, which lasts until its next use. */
static const char *key(key_name *name, const zn_source_config *config, const char *suffix) {
    snprintf(name->text, sizeof name->text, "%s.%s", config->architecture->gguf_name, suffix);
    return name->text;
}

static void put_scaling(const zn_source_config *c, zn_gguf_writer *writer) {
    key_name name;
    zn_gguf_put_string(writer, key(&name, c, "rope.scaling.type"),
                       zn_str_of(zn_source_rope_name(c->rope)));
    zn_gguf_put_f32(writer, key(&name, c, "rope.scaling.factor"), (float)c->rope_factor);
    if (c->rope == ZN_SOURCE_ROPE_YARN)
        zn_gguf_put_u32(writer, key(&name, c, "rope.scaling.original_context_length"),
                        c->rope_context);
    if (c->rope_magnitude != 1)
        zn_gguf_put_f32(writer, key(&name, c, "rope.scaling.attn_factor"),
                        (float)c->rope_magnitude);
}

static void put_hybrid(const zn_source_config *c, zn_gguf_writer *writer) {
    key_name name;
    zn_gguf_put_u32(writer, key(&name, c, "full_attention_interval"), c->delta.interval);
    zn_gguf_put_u32(writer, key(&name, c, "ssm.conv_kernel"), c->delta.taps);
    zn_gguf_put_u32(writer, key(&name, c, "ssm.state_size"), c->delta.head_dim);
    zn_gguf_put_u32(writer, key(&name, c, "ssm.group_count"), c->delta.key_heads);
    zn_gguf_put_u32(writer, key(&name, c, "ssm.time_step_rank"), c->delta.heads);
    zn_gguf_put_u32(writer, key(&name, c, "ssm.inner_size"), c->delta.heads * c->delta.head_dim);
    zn_gguf_put_array(writer, key(&name, c, "rope.dimension_sections"), ZN_GGUF_I32,
                      c->delta.rope_sections, ZN_COUNT(c->delta.rope_sections));
    if (c->draft_layers)
        zn_gguf_put_u32(writer, key(&name, c, "nextn_predict_layers"), c->draft_layers);
}

static void put_encoder(const zn_source_config *c, zn_gguf_writer *writer) {
    key_name name;
    zn_gguf_put_bool(writer, key(&name, c, "attention.causal"), false);
    if (zn_source_is_bert(c))
        zn_gguf_put_u32(writer, "tokenizer.ggml.token_type_count", c->n_token_types);
    if (c->local_rope_base)
        zn_gguf_put_f32(writer, key(&name, c, "rope.freq_base_swa"), (float)c->local_rope_base);
    if (c->n_dense == 0) return;
    zn_gguf_put_u32(writer, key(&name, c, "dense_2_feat_in"), c->width);
    zn_gguf_put_u32(writer, key(&name, c, "dense_2_feat_out"), c->dense_widths[0]);
    zn_gguf_put_u32(writer, key(&name, c, "dense_3_feat_in"), c->dense_widths[0]);
    zn_gguf_put_u32(writer, key(&name, c, "dense_3_feat_out"), c->dense_widths[1]);
}

void zn_source_config_put(const zn_source_config *c, zn_gguf_writer *writer) {
    const struct {
        const char *suffix;
        uint32_t value;
    } sizes[] = {
        {"block_count", c->layers + c->draft_layers},
        {"context_length", c->context},
        {"embedding_length", c->width},
        {"feed_forward_length", c->ffn_width},
        {"vocab_size", c->vocab_size},
        {"attention.head_count", c->heads},
        {"attention.head_count_kv", c->kv_heads},
        {"attention.key_length", c->head_dim},
        {"attention.value_length", c->head_dim},
        {"rope.dimension_count", c->rotated},
    };
    key_name name;
    for (size_t i = 0; i < ZN_COUNT(sizes); i++)
        zn_gguf_put_u32(writer, key(&name, c, sizes[i].suffix), sizes[i].value);
    const char *epsilon =
        zn_source_is_bert(c) ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon";
    zn_gguf_put_f32(writer, key(&name, c, epsilon), (float)c->epsilon);
    if (c->rope_base) zn_gguf_put_f32(writer, key(&name, c, "rope.freq_base"), (float)c->rope_base);
    if (c->rope == ZN_SOURCE_ROPE_LINEAR || c->rope == ZN_SOURCE_ROPE_YARN) put_scaling(c, writer);
    if (c->window) zn_gguf_put_u32(writer, key(&name, c, "attention.sliding_window"), c->window);
    if (c->window && c->lists_local)
        zn_gguf_put_array(writer, key(&name, c, "attention.sliding_window_pattern"), ZN_GGUF_BOOL,
                          c->is_local, c->layers);
    if (c->architecture->hybrid) put_hybrid(c, writer);
    if (c->pooling != ZN_POOL_NONE)
        zn_gguf_put_u32(writer, key(&name, c, "pooling_type"), c->pooling);
    if (c->architecture->family != ZN_FAMILY_DECODER) put_encoder(c, writer);
}
