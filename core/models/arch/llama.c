/* Llama 2 and 3, Mistral, Mixtral and SmolLM2: a pre-norm decoder with RoPE, GQA and SwiGLU. */
#include "models/architectures.h"
#include "models/blocks.h"

/* The first Mistral has a sliding window, in every layer. */
static void read_keys(zn_keys *r, zn_hparams *hp) {
    hp->local = hp->global;
    zn_hparams_read_window(r, UINT32_MAX, hp);
    if (hp->local.window >= hp->context) hp->local.window = 0;
}

static void build(zn_builder *b, const zn_hparams *hp) {
    /* The file's Q and K rows are already permuted for adjacent pairs. */
    zn_rope_table rope = zn_make_rope(b, &hp->global, ZN_PAIR_ADJACENT, "rope_freqs");
    zn_value x = zn_embed_prompt(b, hp, 1);
    for (uint32_t i = 0; i < hp->n_layers && zn_layer_begin(b, i); i++) {
        zn_qkv heads = zn_project_qkv(b, hp, i, zn_hidden_rms_norm(b, hp, x, "attn_norm"));
        x = zn_add(b, x, zn_attend(b, hp, i, &rope, heads));
        zn_value h = zn_hidden_rms_norm(b, hp, x, "ffn_norm");
        x = zn_add(b, x, zn_feed_forward(b, hp, i, ZN_ACT_SILU, h));
        zn_layer_end(b);
    }
    zn_lm_head(b, hp, x);
}

const zn_architecture zn_llama = {.names = {"llama"}, .read = read_keys, .build = build};
