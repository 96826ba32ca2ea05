/* config.c: reads a model's hyperparameters from Hugging Face's config.json, and writes them as
 * GGUF metadata. */
#include "convert/config.h"

#include <float.h>
#include <math.h>

#include "models/hparams.h"
#include "zinc_error.h"

enum { MAX_SIZE = 1 << 24 };

static const zn_source_architecture architectures[] = {
    {"LlamaForCausalLM", "llama", .adjacent_pairs = true},
    {"MistralForCausalLM", "llama", .adjacent_pairs = true},
    {"Qwen2ForCausalLM", "qwen2", .adjacent_pairs = false},
    {"Qwen3ForCausalLM", "qwen3", .head_norms = true},
    {"Qwen3_5ForCausalLM", "qwen35", .head_norms = true, .hybrid = true},
    {"Qwen3_5ForConditionalGeneration", "qwen35", .head_norms = true, .hybrid = true},
};

static const char *const rope_names[] = {[ZN_SOURCE_ROPE_PLAIN] = "default",
                                         [ZN_SOURCE_ROPE_LINEAR] = "linear",
                                         [ZN_SOURCE_ROPE_YARN] = "yarn",
                                         [ZN_SOURCE_ROPE_LLAMA3] = "llama3"};

static zn_status unsupported(zn_error *err, const char *what, const char *value) {
    return zn_fail(err, ZN_UNSUPPORTED, "%s '%.80s' is not supported; use another model", what,
                   value);
}

static zn_status invalid(zn_error *err, const char *key) {
    return zn_fail(err, ZN_BAD_FILE, "'%s' in config.json is missing or wrong; download it again",
                   key);
}

/* A fallback of 0 makes the key required. */
static zn_status read_size(const json_t *json, const char *key, uint32_t fallback, uint32_t *out,
                           zn_error *err) {
    const json_t *value = zn_json_member(json, key);
    uint64_t size = fallback;
    if ((value && !zn_json_count(value, MAX_SIZE, &size)) || size == 0) return invalid(err, key);
    *out = (uint32_t)size;
    return ZN_OK;
}

static zn_status read_architecture(const json_t *json, zn_source_config *config, zn_error *err) {
    zn_str name = zn_json_str(json_array_get(json_object_get(json, "architectures"), 0));
    if (name.size == 0) return invalid(err, "architectures");
    for (size_t i = 0; i < ZN_COUNT(architectures); i++)
        if (zn_str_is(name, architectures[i].class_name)) config->architecture = &architectures[i];
    if (config->architecture) return ZN_OK;
    return zn_fail(err, ZN_UNSUPPORTED,
                   "architecture '%.*s' is not supported; use a Llama, Mistral, Qwen2, Qwen3 or "
                   "dense Qwen3.5 model",
                   ZN_STR_ARG(name));
}

static zn_status read_sizes(const json_t *json, zn_source_config *c, zn_error *err) {
    zn_status st = read_size(json, "num_hidden_layers", 0, &c->layers, err);
    if (st == ZN_OK) st = read_size(json, "hidden_size", 0, &c->width, err);
    if (st == ZN_OK) st = read_size(json, "intermediate_size", 0, &c->ffn_width, err);
    if (st == ZN_OK) st = read_size(json, "vocab_size", 0, &c->vocab_size, err);
    if (st == ZN_OK) st = read_size(json, "max_position_embeddings", 2048, &c->context, err);
    if (st == ZN_OK) st = read_size(json, "num_attention_heads", 0, &c->heads, err);
    if (st == ZN_OK) st = read_size(json, "num_key_value_heads", c->heads, &c->kv_heads, err);
    if (st == ZN_OK) st = read_size(json, "head_dim", c->width / c->heads, &c->head_dim, err);
    if (st == ZN_OK && c->head_dim % 2) return invalid(err, "head_dim");
    if (st == ZN_OK && c->heads % c->kv_heads) return invalid(err, "num_key_value_heads");
    return st;
}

/* Refuses options that would change the model's output and that its GGUF cannot express. */
static zn_status check_features(const json_t *json, zn_error *err) {
    if (zn_json_member(json, "quantization_config"))
        return zn_fail(err, ZN_UNSUPPORTED,
                       "the weights are already quantized; use the model's original folder");
    const char *activation = zn_json_text(json, "hidden_act");
    if (*activation && strcmp(activation, "silu") != 0)
        return unsupported(err, "the activation", activation);
    if (json_is_true(json_object_get(json, "use_sliding_window")))
        return unsupported(err, "the option", "use_sliding_window");
    return ZN_OK;
}

static zn_status read_yarn(const json_t *rope, zn_source_config *config, zn_error *err) {
    if (zn_json_number(rope, "beta_fast", 32) != 32 || zn_json_number(rope, "beta_slow", 1) != 1 ||
        json_is_false(json_object_get(rope, "truncate")) || zn_json_member(rope, "mscale"))
        return unsupported(err, "a non-standard ramp or mscale in rope scaling", "yarn");
    /* Whoever loads the GGUF file applies YaRN's standard magnitude by itself. */
    double standard = 1 + 0.1 * log(config->rope_factor);
    config->rope_magnitude = zn_json_number(rope, "attention_factor", standard) / standard;
    return ZN_OK;
}

static zn_status read_llama3(const json_t *rope, zn_source_config *config, zn_error *err) {
    if (!config->architecture->adjacent_pairs)
        return unsupported(err, "outside Llama, rope scaling", "llama3");
    config->rope_low = zn_json_number(rope, "low_freq_factor", 1);
    config->rope_high = zn_json_number(rope, "high_freq_factor", 4);
    return config->rope_high > config->rope_low ? ZN_OK : invalid(err, "high_freq_factor");
}

static const json_t *rope_of(const json_t *json) {
    const json_t *rope = zn_json_member(json, "rope_parameters");
    return rope ? rope : zn_json_member(json, "rope_scaling");
}

static zn_status read_rotated(const json_t *json, zn_source_config *config, zn_error *err) {
    const char *key = "partial_rotary_factor";
    bool hybrid = config->architecture->hybrid;
    double share = zn_json_number(rope_of(json), key, zn_json_number(json, key, hybrid ? 0.25 : 1));
    if (share != 1 && !hybrid) return unsupported(err, "the option", key);
    config->rotated = share > 0 && share <= 1 ? (uint32_t)(share * config->head_dim) : 0;
    return config->rotated > 0 && config->rotated % 2 == 0 ? ZN_OK : invalid(err, key);
}

static zn_status read_rope(const json_t *json, zn_source_config *config, zn_error *err) {
    const json_t *rope = rope_of(json);
    config->rope_base = zn_json_number(rope, "rope_theta", zn_json_number(json, "rope_theta", 1e4));
    const char *name = zn_json_text(rope, zn_json_member(rope, "rope_type") ? "rope_type" : "type");
    size_t kind = 0;
    while (*name && kind < ZN_COUNT(rope_names) && strcmp(name, rope_names[kind]) != 0) kind++;
    if (kind == ZN_COUNT(rope_names)) return unsupported(err, "rope scaling", name);
    config->rope = (zn_source_rope)kind;
    if (config->rope == ZN_SOURCE_ROPE_PLAIN) return ZN_OK;
    config->rope_factor = zn_json_number(rope, "factor", 0);
    if (config->rope_factor < 1) return invalid(err, "factor");
    zn_status st = read_size(rope, "original_max_position_embeddings", config->context,
                             &config->rope_context, err);
    if (st == ZN_OK && config->rope == ZN_SOURCE_ROPE_YARN) st = read_yarn(rope, config, err);
    if (st == ZN_OK && config->rope == ZN_SOURCE_ROPE_LLAMA3) st = read_llama3(rope, config, err);
    return st;
}

static zn_status read_interval(const json_t *json, zn_source_config *c, zn_error *err) {
    const json_t *kinds = zn_json_member(json, "layer_types");
    if (!kinds) return read_size(json, "full_attention_interval", 4, &c->delta.interval, err);
    if (json_array_size(kinds) != c->layers) return invalid(err, "layer_types");
    c->delta.interval = c->layers + 1;
    for (uint32_t i = 0; i < c->layers; i++) {
        bool full = zn_str_is(zn_json_str(json_array_get(kinds, i)), "full_attention");
        if (full && i < c->delta.interval) c->delta.interval = i + 1;
        if (full != ((i + 1) % c->delta.interval == 0))
            return unsupported(err, "an uneven pattern in", "layer_types");
    }
    return ZN_OK;
}

/* In M-RoPE, text gives every section the same position, but a pair outside all three sections
 * would not turn. */
static zn_status read_sections(const json_t *json, zn_source_config *c, zn_error *err) {
    const json_t *given = zn_json_member(rope_of(json), "mrope_section");
    for (uint32_t i = 0; i < 3; i++) {
        uint64_t pairs = (c->rotated / 2 + 2 - i) / 3;
        if (given && !zn_json_count(json_array_get(given, i), MAX_SIZE, &pairs))
            return invalid(err, "mrope_section");
        c->delta.rope_sections[i] = (int32_t)pairs;
    }
    return ZN_OK;
}

static zn_status read_hybrid(const json_t *json, zn_source_config *c, zn_error *err) {
    uint32_t value_dim = 0;
    zn_status st = read_size(json, "linear_conv_kernel_dim", 4, &c->delta.taps, err);
    if (st == ZN_OK) st = read_size(json, "linear_key_head_dim", 0, &c->delta.head_dim, err);
    if (st == ZN_OK) st = read_size(json, "linear_value_head_dim", 0, &value_dim, err);
    if (st == ZN_OK) st = read_size(json, "linear_num_key_heads", 0, &c->delta.key_heads, err);
    if (st == ZN_OK) st = read_size(json, "linear_num_value_heads", 0, &c->delta.heads, err);
    if (st == ZN_OK) st = read_interval(json, c, err);
    if (st == ZN_OK) st = read_sections(json, c, err);
    if (st != ZN_OK) return st;
    if (value_dim != c->delta.head_dim)
        return unsupported(err, "a width unlike the keys' in", "linear_value_head_dim");
    if (json_is_true(json_object_get(json, "attention_bias")))
        return unsupported(err, "the option", "attention_bias");
    c->draft_layers = zn_json_number(json, "mtp_num_hidden_layers", 0) == 1;
    return c->delta.heads % c->delta.key_heads ? invalid(err, "linear_num_value_heads") : ZN_OK;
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
        {"rope_theta", c->rope_base, 2, FLT_MAX},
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
                                 .untied = json_is_false(tie),
                                 .rope_magnitude = 1};
    zn_status st = read_architecture(whole, config, err);
    if (st == ZN_OK) st = check_features(whole, err);
    if (st == ZN_OK) st = check_features(json, err);
    if (st == ZN_OK) st = read_sizes(json, config, err);
    if (st == ZN_OK) st = read_rotated(json, config, err);
    if (st == ZN_OK) st = read_rope(json, config, err);
    if (st == ZN_OK && config->architecture->hybrid) st = read_hybrid(json, config, err);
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
    zn_gguf_put_string(writer, key(&name, c, "rope.scaling.type"), zn_str_of(rope_names[c->rope]));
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
    zn_gguf_put_f32(writer, key(&name, c, "attention.layer_norm_rms_epsilon"), (float)c->epsilon);
    zn_gguf_put_f32(writer, key(&name, c, "rope.freq_base"), (float)c->rope_base);
    if (c->rope == ZN_SOURCE_ROPE_LINEAR || c->rope == ZN_SOURCE_ROPE_YARN) put_scaling(c, writer);
    if (c->architecture->hybrid) put_hybrid(c, writer);
}

float zn_llama3_rope_divisor(const zn_source_config *c, uint32_t pair) {
    double turns = c->rope_context * pow(c->rope_base, -2.0 * pair / c->head_dim) / (2 * M_PI);
    double kept = fmin(fmax((turns - c->rope_low) / (c->rope_high - c->rope_low), 0), 1);
    return (float)(1 / (kept + (1 - kept) / c->rope_factor));
}
