/* Reads the common hyperparameters: sizes, GQA heads, experts, and RoPE with its scaling. */
#include "models/hparams.h"

#include <float.h>
#include <math.h>

#define MAX_EXPERTS 4096

void zn_hparams_read_heads(zn_keys *r, const char *ending, zn_attention_params *params) {
    char name[64];
    snprintf(name, sizeof name, "attention.key_length%s", ending);
    zn_keys_size(r, name, ZN_GGUF_OPTIONAL, ZN_MAX_HEAD_DIM, &params->head_dim);
    uint32_t value_dim = params->head_dim;
    snprintf(name, sizeof name, "attention.value_length%s", ending);
    zn_keys_size(r, name, ZN_GGUF_OPTIONAL, ZN_MAX_HEAD_DIM, &value_dim);
    if (r->status == ZN_OK && value_dim != params->head_dim &&
        !zn_keys_has(r, "attention.kv_lora_rank"))
        r->status = zn_fail(r->err, ZN_UNSUPPORTED,
                            "keys of %u and values of %u: heads of two widths are not supported; "
                            "use another model",
                            params->head_dim, value_dim);

    params->rope = (zn_rope_params){
        .width = params->head_dim, .base = 10000, .factor = 1, .attention_factor = 1};
    snprintf(name, sizeof name, "rope.dimension_count%s", ending);
    if (r->has_no_rope) {
        zn_keys_ignore(r, name);
    } else {
        zn_keys_size(r, name, ZN_GGUF_OPTIONAL, params->head_dim, &params->rope.width);
        zn_keys_require(r, params->rope.width % 2 == 0, "must be even");
    }
    snprintf(name, sizeof name, "rope.freq_base%s", ending);
    zn_keys_real(r, name, ZN_GGUF_OPTIONAL, 2, &params->rope.base);
}

static float yarn_magnitude(const zn_rope_params *rope, float multiplier) {
    return 1 + 0.1f * multiplier * logf(fmaxf(1, rope->factor));
}

float zn_hparams_read_log_multiplier(zn_keys *r, float unit, zn_rope_params *rope) {
    float given = 0;
    zn_keys_real(r, "rope.scaling.yarn_log_multiplier", ZN_GGUF_OPTIONAL, 0, &given);
    float magnitude = rope->scaling == ZN_ROPE_YARN ? yarn_magnitude(rope, unit * given) : 1;
    rope->attention_factor /= magnitude;
    return magnitude;
}

void zn_hparams_read_temperature(zn_keys *r, zn_hparams *hp) {
    zn_keys_real(r, "attention.temperature_scale", ZN_GGUF_OPTIONAL, 0, &hp->temperature_scale);
    zn_keys_count(r, "attention.temperature_length", INT32_MAX, &hp->temperature_length);
    if (!hp->temperature_length) hp->temperature_length = hp->global.rope.original_context;
}

void zn_hparams_read_router(zn_keys *r, zn_router usual, zn_hparams *hp) {
    enum { UNSTATED, SOFTMAX, SIGMOID };
    uint32_t function = UNSTATED;
    zn_keys_count(r, "expert_gating_func", UINT32_MAX, &function);
    if (r->status == ZN_OK && function > SIGMOID)
        r->status = zn_fail(r->err, ZN_UNSUPPORTED,
                            "key '%s' is %u, and zinc's routers are only 1 (softmax) and 2 "
                            "(sigmoid); use another model, or a newer zinc",
                            r->key, function);
    zn_router *router = &hp->router;
    *router = usual;
    if (function != UNSTATED) router->is_sigmoid = function == SIGMOID;
    bool is_normalized = !usual.is_unnormalized;
    zn_keys_flag(r, "expert_weights_norm", &is_normalized);
    router->is_unnormalized = !is_normalized;
    zn_keys_real(r, "expert_weights_scale", ZN_GGUF_OPTIONAL, 0, &router->scale);
    zn_keys_count(r, "expert_group_count", MAX_EXPERTS, &router->n_groups);
    zn_keys_count(r, "expert_group_used_count", router->n_groups > 1 ? router->n_groups : 1,
                  &router->n_used_groups);
    zn_keys_count(r, "leading_dense_block_count", ZN_MAX_LAYERS, &hp->n_dense_layers);
    if (hp->n_dense_layers)
        zn_keys_per_layer(r, "feed_forward_length", ZN_GGUF_REQUIRED, ZN_MAX_WIDTH, hp->n_layers,
                          hp->ffn_width);
}

/* Converters have written the whole magnitude under yarn_attn_factor, or else a factor on YaRN's
 * standard one. */
static void read_yarn(zn_keys *r, zn_rope_params *rope) {
    rope->beta_fast = 32;
    rope->beta_slow = 1;
    zn_keys_real(r, "rope.scaling.yarn_beta_slow", ZN_GGUF_OPTIONAL, FLT_MIN, &rope->beta_slow);
    zn_keys_real(r, "rope.scaling.yarn_beta_fast", ZN_GGUF_OPTIONAL, rope->beta_slow,
                 &rope->beta_fast);
    float given = 1, standard = yarn_magnitude(rope, 1);
    zn_keys_real(r, "rope.scaling.yarn_attn_factor", ZN_GGUF_OPTIONAL, 0, &given);
    if (rope->scaling != ZN_ROPE_YARN) return;
    rope->attention_factor *= standard;
    if (fabsf(given - standard) > 1e-3f) rope->attention_factor *= given;
}

static void read_scaling(zn_keys *r, uint32_t context, zn_rope_params *rope) {
    zn_str name = zn_str_of("linear");
    zn_keys_text(r, "rope.scaling.type", &name);
    if (r->status != ZN_OK) return;
    /* LongRoPE's whole scheme is in tensors, which only an architecture that knows it uses. */
    bool is_longrope =
        zn_str_is(name, "longrope") && zn_gguf_find_tensor(r->file, "rope_factors_long.weight");
    if (zn_str_is(name, "linear"))
        rope->scaling = ZN_ROPE_LINEAR;
    else if (zn_str_is(name, "yarn"))
        rope->scaling = ZN_ROPE_YARN;
    else if (!zn_str_is(name, "none") && !is_longrope)
        r->status = zn_fail(r->err, ZN_UNSUPPORTED,
                            "rope scaling '%.*s' is not supported; use a model with none, linear "
                            "or yarn",
                            ZN_STR_ARG(name));
    zn_keys_real(r, "rope.scale_linear", ZN_GGUF_OPTIONAL, 0, &rope->factor); /* the older name */
    zn_keys_real(r, "rope.scaling.factor", ZN_GGUF_OPTIONAL, 0, &rope->factor);
    if (rope->factor == 0) rope->factor = 1;
    rope->original_context = context;
    zn_keys_size(r, "rope.scaling.original_context_length", ZN_GGUF_OPTIONAL, UINT32_MAX,
                 &rope->original_context);
    zn_keys_real(r, "rope.scaling.attn_factor", ZN_GGUF_OPTIONAL, 0, &rope->attention_factor);
    read_yarn(r, rope);
}

void zn_hparams_read_window(zn_keys *r, uint32_t period, zn_hparams *hp) {
    const char *pattern = "attention.sliding_window_pattern";
    zn_keys_count(r, "attention.sliding_window", INT32_MAX, &hp->local.window);
    if (hp->local.window)
        zn_keys_pattern(r, pattern, period, hp->n_layers, hp->is_local);
    else
        zn_keys_ignore(r, pattern);
}

static void read_attention(zn_keys *r, zn_hparams *hp) {
    zn_keys_per_layer(r, "attention.head_count", ZN_GGUF_REQUIRED, ZN_MAX_HEADS, hp->n_layers,
                      hp->n_heads);
    memcpy(hp->n_kv_heads, hp->n_heads, sizeof hp->n_heads);
    zn_keys_per_layer(r, "attention.head_count_kv", ZN_GGUF_OPTIONAL, ZN_MAX_HEADS, hp->n_layers,
                      hp->n_kv_heads);
    if (r->status != ZN_OK) return;
    uint32_t first = 0; /* the first layer that attends */
    while (first + 1 < hp->n_layers && !hp->n_heads[first]) first++;
    hp->global.head_dim = hp->n_heads[first] ? hp->width / hp->n_heads[first] : 0;
    zn_hparams_read_heads(r, "", &hp->global);
    read_scaling(r, hp->context, &hp->global.rope);
    /* BERT's family, which norms its embeddings, has LayerNorm in place of RMSNorm. Some of
     * Nemotron's files give RMSNorm's epsilon under LayerNorm's key. */
    const char *rms = "attention.layer_norm_rms_epsilon", *other = "attention.layer_norm_epsilon";
    bool is_other = zn_gguf_find_tensor(r->file, "token_embd_norm.bias") ||
                    (!zn_keys_has(r, rms) && zn_keys_has(r, other));
    zn_keys_real(r, is_other ? other : rms, ZN_GGUF_REQUIRED, 0, &hp->epsilon);
}

static zn_status read_vocab_size(const zn_gguf *file, uint32_t *out, zn_error *err) {
    const zn_gguf_tensor *table = zn_gguf_find_tensor(file, "token_embd.weight");
    if (!table)
        return zn_fail(err, ZN_BAD_FILE,
                       "tensor 'token_embd.weight' is missing; use a file that has the model's "
                       "weights, not its vocabulary alone");
    if (table->dims[1] > ZN_MAX_WIDTH)
        return zn_fail(err, ZN_BAD_FILE,
                       "the vocabulary has over %u tokens; download or convert the model again",
                       ZN_MAX_WIDTH);
    *out = table->dims[1];
    return ZN_OK;
}

void zn_hparams_read(zn_keys *r, zn_hparams *hp) {
    *hp = (zn_hparams){0};
    if (!r->is_drafter || zn_gguf_find_tensor(r->file, "token_embd.weight"))
        r->status = read_vocab_size(r->file, &hp->vocab_size, r->err);
    zn_keys_size(r, "block_count", ZN_GGUF_REQUIRED, ZN_MAX_LAYERS, &hp->n_layers);
    if (r->is_drafter)
        zn_keys_ignore(r, "nextn_predict_layers");
    else
        zn_keys_count(r, "nextn_predict_layers", hp->n_layers - 1, &hp->n_mtp_layers);
    if (r->status != ZN_OK) return;
    hp->n_layers -= r->n_mtp_layers = hp->n_mtp_layers;
    zn_keys_size(r, "embedding_length", ZN_GGUF_REQUIRED, ZN_MAX_WIDTH, &hp->width);
    zn_keys_size(r, "context_length", ZN_GGUF_REQUIRED, UINT32_MAX, &hp->context);
    zn_keys_refuse_per_layer(r, "expert_count");
    zn_keys_refuse_per_layer(r, "expert_used_count");
    zn_keys_count(r, "expert_count", MAX_EXPERTS, &hp->n_experts);
    if (hp->n_experts)
        zn_keys_size(r, "expert_used_count", ZN_GGUF_REQUIRED, hp->n_experts, &hp->n_used_experts);
    else
        zn_keys_per_layer(r, "feed_forward_length", ZN_GGUF_REQUIRED, ZN_MAX_WIDTH, hp->n_layers,
                          hp->ffn_width);
    read_attention(r, hp);
}
