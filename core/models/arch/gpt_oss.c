/* gpt-oss: MoE with biases, attention sinks, and a sliding window in every other layer. */
#include "models/architectures.h"
#include "models/blocks.h"

static void read_keys(zn_keys *r, zn_hparams *hp) {
    hp->global.rope.exact_ramp = true; /* as in OpenAI's code; no key says so */
    hp->local = hp->global;
    zn_keys_size(r, "attention.sliding_window", ZN_GGUF_REQUIRED, INT32_MAX, &hp->local.window);
    zn_keys_pattern(r, "attention.sliding_window_pattern", 2, hp->n_layers, hp->is_local);
}

static void build(zn_builder *b, const zn_hparams *hp) {
    zn_rope_table rope = zn_make_rope(b, &hp->global, ZN_PAIR_HALVES, NULL);
    zn_value x = zn_embed_prompt(b, hp, 1);
    for (uint32_t i = 0; i < hp->n_layers && zn_layer_begin(b, i); i++) {
        zn_qkv heads = zn_project_qkv(b, hp, i, zn_hidden_rms_norm(b, hp, x, "attn_norm"));
        zn_value sinks = zn_vector(b, "attn_sinks", "weight", hp->n_heads[i], 1);
        zn_value h = zn_mix(b, hp, i, &rope, heads, 0, sinks);
        x = zn_add(b, x, zn_linear(b, h, "attn_output", hp->width));
        h = zn_hidden_rms_norm(b, hp, x, "post_attention_norm");
        x = zn_add(b, x, zn_feed_forward(b, hp, i, ZN_ACT_CLAMPED, h));
        zn_layer_end(b);
    }
    zn_lm_head(b, hp, x);
}

const zn_architecture zn_gpt_oss = {.names = {"gpt-oss"}, .read = read_keys, .build = build};
