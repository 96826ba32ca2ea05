/* encoder_config.c: reads an encoder's hyperparameters from config.json, and refuses the variants
 * that its GGUF could not express. */
#include "convert/encoder_config.h"

#include "convert/fields.h"
#include "zinc_error.h"

enum { NOMIC_CONTEXT = 2048 }; /* the longer one that it advertises needs dynamic rope scaling */

static const zn_field fields[] = {
    {"hidden_act", ZN_FIELD_TEXT},
    {"hidden_activation", ZN_FIELD_TEXT},
    {"activation_function", ZN_FIELD_TEXT},
    {"position_embedding_type", ZN_FIELD_TEXT},
    {"layer_norm_eps", ZN_FIELD_NUMBER},
    {"layer_norm_epsilon", ZN_FIELD_NUMBER},
    {"rotary_emb_base", ZN_FIELD_NUMBER},
    {"rope_local_base_freq", ZN_FIELD_NUMBER},
    {"query_pre_attn_scalar", ZN_FIELD_NUMBER},
    {"use_bidirectional_attention", ZN_FIELD_SWITCH | ZN_FIELD_NULL},
    {"is_decoder", ZN_FIELD_SWITCH},
    {0},
};

static zn_status require_text(const json_t *json, const char *key, const char *usual,
                              zn_error *err) {
    const char *given = zn_json_text(json, key);
    if (!*given || strcmp(given, usual) == 0) return ZN_OK;
    return zn_fail(err, ZN_UNSUPPORTED,
                   "'%s' in config.json is '%.80s', and only '%s' is supported; use another model",
                   key, given, usual);
}

/* Each key of the list, which ends with NULL, must be absent, null, false or 0. */
static zn_status require_off(const json_t *json, const char *const *keys, zn_error *err) {
    for (; *keys; keys++) {
        const json_t *value = zn_json_member(json, *keys);
        if (value && !json_is_false(value) && zn_json_number(json, *keys, 1) != 0)
            return zn_config_unsupported(err, "the option", *keys);
    }
    return ZN_OK;
}

/* nomic's own files have GPT-2's names, and those that Transformers saves have BERT's. */
static const char *either(const json_t *json, const char *usual, const char *other) {
    return zn_json_member(json, other) ? other : usual;
}

static zn_status read_sizes(const json_t *json, zn_source_config *c, zn_error *err) {
    zn_status st =
        zn_config_size(json, either(json, "num_hidden_layers", "n_layer"), 0, &c->layers, err);
    if (st == ZN_OK)
        st = zn_config_size(json, either(json, "hidden_size", "n_embd"), 0, &c->width, err);
    if (st == ZN_OK)
        st = zn_config_size(json, either(json, "intermediate_size", "n_inner"), 0, &c->ffn_width,
                            err);
    if (st == ZN_OK)
        st = zn_config_size(json, either(json, "num_attention_heads", "n_head"), 0, &c->heads, err);
    if (st == ZN_OK) st = zn_config_size(json, "num_key_value_heads", c->heads, &c->kv_heads, err);
    if (st == ZN_OK) st = zn_config_size(json, "head_dim", c->width / c->heads, &c->head_dim, err);
    if (st == ZN_OK) st = zn_config_size(json, "vocab_size", 0, &c->vocab_size, err);
    if (st == ZN_OK) st = zn_config_size(json, "type_vocab_size", 2, &c->n_token_types, err);
    if (st == ZN_OK)
        st = zn_config_size(json, "max_position_embeddings", c->architecture->context, &c->context,
                            err);
    if (st == ZN_OK && c->layers > ZN_MAX_LAYERS)
        return zn_config_invalid(err, "num_hidden_layers");
    if (st == ZN_OK && c->head_dim % 2) return zn_config_invalid(err, "head_dim");
    /* BERT's projections are square, whatever its file says of heads. */
    bool is_square = zn_source_is_bert(c);
    if (st == ZN_OK && (is_square ? c->heads != c->kv_heads : c->heads % c->kv_heads))
        return zn_config_invalid(err, "num_key_value_heads");
    if (st == ZN_OK && is_square && (uint64_t)c->heads * c->head_dim != c->width)
        return zn_config_invalid(err, "num_attention_heads");
    c->rotated = c->head_dim;
    return st;
}

/* Reads the base of a rope that has no scaling. `rope` may be NULL. */
static zn_status read_base(const json_t *rope, double fallback, double *base, zn_error *err) {
    *base = zn_json_number(rope, "rope_theta", fallback);
    zn_status st = require_text(rope, "rope_type", "default", err);
    return st == ZN_OK && !(*base >= 2) ? zn_config_invalid(err, "rope_theta") : st;
}

static zn_status read_bert(const json_t *json, zn_source_config *c, zn_error *err) {
    c->epsilon = zn_json_number(json, "layer_norm_eps", 1e-12);
    zn_status st = require_text(json, "hidden_act", "gelu", err);
    if (st == ZN_OK) st = require_text(json, "position_embedding_type", "absolute", err);
    if (st == ZN_OK) st = require_off(json, (const char *const[]){"is_decoder", NULL}, err);
    if (st != ZN_OK) return st;
    if (c->architecture->is_classifier && json_object_size(json_object_get(json, "id2label")) != 1)
        return zn_fail(err, ZN_UNSUPPORTED,
                       "it is a classifier with several labels; use a reranker, which has one");
    if (c->architecture->family != ZN_FAMILY_ROBERTA) return ZN_OK;
    /* RoBERTa numbers its positions from the one after its padding token's id. */
    uint64_t padding = 1;
    const json_t *given = zn_json_member(json, "pad_token_id");
    if ((given && !zn_json_count(given, INT32_MAX, &padding)) || padding + 1 >= c->context)
        return zn_config_invalid(err, "pad_token_id");
    c->skipped_positions = padding + 1;
    c->context -= c->skipped_positions;
    return ZN_OK;
}

static zn_status read_nomic(const json_t *json, zn_source_config *c, zn_error *err) {
    static const char *const lacking[] = {"causal",
                                          "prenorm",
                                          "parallel_block",
                                          "use_rms_norm",
                                          "num_experts",
                                          "rope_scaling",
                                          "moe_every_n_layers",
                                          "rotary_emb_interleaved",
                                          "rotary_emb_scale_base",
                                          NULL};
    c->epsilon = zn_json_number(json, either(json, "layer_norm_eps", "layer_norm_epsilon"), 1e-12);
    if (c->context > NOMIC_CONTEXT) c->context = NOMIC_CONTEXT;
    if (zn_json_number(json, "rotary_emb_fraction", 1) != 1)
        return zn_config_unsupported(err, "the option", "rotary_emb_fraction");
    zn_status st = require_off(json, lacking, err);
    if (st == ZN_OK) st = require_text(json, "activation_function", "swiglu", err);
    if (st == ZN_OK) st = require_text(json, "hidden_act", "silu", err);
    if (st != ZN_OK) return st;
    return read_base(zn_json_member(json, "rope_parameters"),
                     zn_json_number(json, "rotary_emb_base", 1000), &c->rope_base, err);
}

static zn_status read_local_layers(const json_t *json, zn_source_config *c, zn_error *err) {
    const json_t *kinds = zn_json_member(json, "layer_types");
    uint32_t period = 1;
    c->lists_local = true;
    zn_status st = zn_config_size(json, "sliding_window", 4096, &c->window, err);
    if (st == ZN_OK && c->window == 1) return zn_config_invalid(err, "sliding_window");
    if (st == ZN_OK && kinds)
        return zn_source_layer_types(kinds, "sliding_attention", c, c->is_local, err);
    if (st == ZN_OK) st = zn_config_size(json, "sliding_window_pattern", 6, &period, err);
    for (uint32_t i = 0; st == ZN_OK && i < c->layers; i++) c->is_local[i] = (i + 1) % period != 0;
    return st;
}

static zn_status read_gemma(const json_t *json, zn_source_config *c, zn_error *err) {
    static const char *const lacking[] = {"attn_logit_softcapping", "rope_scaling", NULL};
    if (!json_is_true(json_object_get(json, "use_bidirectional_attention")))
        return zn_fail(err, ZN_UNSUPPORTED,
                       "of Gemma's models only EmbeddingGemma can be converted; use a GGUF file");
    if (zn_json_number(json, "query_pre_attn_scalar", 256) != c->head_dim)
        return zn_config_unsupported(err, "a value unlike head_dim in", "query_pre_attn_scalar");
    c->epsilon = zn_json_number(json, "rms_norm_eps", 1e-6);
    const json_t *ropes = zn_json_member(json, "rope_parameters");
    zn_status st = require_off(json, lacking, err);
    if (st == ZN_OK) st = require_text(json, "hidden_activation", "gelu_pytorch_tanh", err);
    if (st == ZN_OK) st = read_local_layers(json, c, err);
    if (st == ZN_OK)
        st = read_base(zn_json_member(ropes, "full_attention"),
                       zn_json_number(json, "rope_theta", 1e6), &c->rope_base, err);
    if (st != ZN_OK) return st;
    return read_base(zn_json_member(ropes, "sliding_attention"),
                     zn_json_number(json, "rope_local_base_freq", 1e4), &c->local_rope_base, err);
}

zn_status zn_encoder_config_read(const json_t *json, zn_source_config *c, zn_error *err) {
    zn_status st = zn_fields_check(json, fields, "config.json", err);
    if (st == ZN_OK) st = read_sizes(json, c, err);
    if (st != ZN_OK) return st;
    switch (c->architecture->family) {
    case ZN_FAMILY_NOMIC: st = read_nomic(json, c, err); break;
    case ZN_FAMILY_GEMMA: st = read_gemma(json, c, err); break;
    default: st = read_bert(json, c, err); break;
    }
    if (c->architecture->is_classifier) c->pooling = ZN_POOL_RANK;
    return st == ZN_OK && !(c->epsilon >= 0 && c->epsilon < 1)
               ? zn_config_invalid(err, "layer_norm_eps")
               : st;
}
