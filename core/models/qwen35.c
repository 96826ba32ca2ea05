/* Qwen 3.5 and later, dense or with experts: gated delta nets, with gated attention in between. */
#include "models/architectures.h"
#include "models/blocks.h"

void zn_read_qwen35(zn_keys *r, zn_hparams *hp) {
    enum { MAX_TAPS = 16, MAX_STATE_SIZE = 1024 };
    uint32_t interval = 4;
    zn_keys_size(r, "full_attention_interval", ZN_GGUF_OPTIONAL, UINT32_MAX, &interval);
    zn_keys_pattern(r, "attention.recurrent_layers", interval, hp->n_layers, hp->is_recurrent);
    zn_keys_size(r, "ssm.conv_kernel", ZN_GGUF_REQUIRED, MAX_TAPS, &hp->delta.n_taps);
    zn_keys_size(r, "ssm.state_size", ZN_GGUF_REQUIRED, MAX_STATE_SIZE, &hp->delta.head_dim);
    zn_keys_size(r, "ssm.group_count", ZN_GGUF_REQUIRED, ZN_MAX_HEADS, &hp->delta.n_key_heads);
    zn_keys_size(r, "ssm.time_step_rank", ZN_GGUF_REQUIRED, ZN_MAX_HEADS, &hp->delta.n_heads);
    zn_keys_count(r, "nextn_predict_layers", hp->n_layers - 1, &hp->n_draft_layers);
    hp->n_layers -= hp->n_draft_layers;
}

static zn_value delta_net(zn_builder *b, const zn_hparams *hp, zn_value x) {
    uint32_t d = hp->delta.head_dim, heads = hp->delta.n_heads;
    zn_value qkv = zn_linear(b, x, "attn_qkv", (2 * hp->delta.n_key_heads + heads) * d);
    zn_value gate = zn_linear(b, x, "attn_gate", heads * d);
    zn_value alpha =
        zn_linear_plus(b, x, "ssm_alpha", heads, zn_vector(b, "ssm_dt", "bias", heads, 1));
    zn_value beta = zn_linear(b, x, "ssm_beta", heads);
    qkv = zn_causal_conv(b, qkv, "ssm_conv1d", hp->delta.n_taps);
    zn_value rates = zn_vector(b, "ssm_a", "", heads, 1);
    zn_value h = zn_delta_rule(b, qkv, alpha, beta, rates, d, hp->epsilon);
    h = zn_glu(b, ZN_ACT_SILU, gate, zn_rms_norm(b, h, "ssm_norm", d, hp->epsilon));
    return zn_linear(b, h, "ssm_out", hp->width);
}

/* In attn_q, each head's query is followed by its gate. */
static zn_value gated_attention(zn_builder *b, const zn_hparams *hp, uint32_t layer,
                                const zn_rope_table *rope, zn_value x) {
    uint32_t d = hp->global.head_dim, n_q = hp->n_heads[layer] * d;
    zn_qkv heads;
    heads.q = zn_linear_half(b, x, "attn_q", n_q, d, 0);
    heads.k = zn_linear(b, x, "attn_k", hp->n_kv_heads[layer] * d);
    heads.v = zn_linear(b, x, "attn_v", hp->n_kv_heads[layer] * d);
    zn_value gate = zn_linear_half(b, x, "attn_q", n_q, d, 1);
    zn_value h = zn_mix(b, hp, layer, rope, zn_norm_heads(b, hp, layer, heads), 0, ZN_NONE);
    return zn_linear(b, zn_glu(b, ZN_ACT_SIGMOID, gate, h), "attn_output", hp->width);
}

static zn_value mixture(zn_builder *b, const zn_hparams *hp, zn_value x) {
    zn_value logits = zn_precise_linear(b, x, "ffn_gate_inp", hp->n_experts);
    zn_value shared_logit = zn_precise_linear(b, x, "ffn_gate_inp_shexp", 1);
    zn_routing routing = zn_route(b, logits, hp->n_used_experts, ZN_NONE);
    zn_value chosen = zn_experts(b, hp, &routing, ZN_ACT_SILU, x);
    uint32_t width = zn_weight_size(b, "ffn_gate_shexp", 1);
    zn_value gate = zn_linear(b, x, "ffn_gate_shexp", width);
    zn_value h = zn_glu(b, ZN_ACT_SILU, gate, zn_linear(b, x, "ffn_up_shexp", width));
    return zn_combine(b, chosen, &routing, zn_linear(b, h, "ffn_down_shexp", hp->width),
                      shared_logit);
}

void zn_build_qwen35(zn_builder *b, const zn_hparams *hp) {
    /* The rope's sections turn by time, height and width, which for text are all the position. */
    zn_rope_table rope = zn_make_rope(b, &hp->global, ZN_PAIR_HALVES, NULL);
    zn_value x = zn_embed(b, "token_embd", hp->vocab_size, hp->width, 1);
    for (uint32_t i = 0; i < hp->n_layers && zn_layer_begin(b, i); i++) {
        zn_value h = zn_layer_norm(b, hp, x, "attn_norm");
        h = hp->is_recurrent[i] ? delta_net(b, hp, h) : gated_attention(b, hp, i, &rope, h);
        x = zn_add(b, x, h);
        h = zn_layer_norm(b, hp, x, "post_attention_norm");
        x = zn_add(b, x, hp->n_experts ? mixture(b, hp, h) : zn_dense(b, hp, i, ZN_ACT_SILU, h));
        zn_layer_end(b);
    }
    for (uint32_t i = 0; i < hp->n_draft_layers && zn_layer_begin(b, hp->n_layers + i); i++) {
        zn_ignore(b, "");
        zn_layer_end(b);
    }
    zn_output_head(b, hp, x);
}
