/* Qwen 2 and 2.5: Llama's layers, with biases on Q, K and V. */
#include "models/architectures.h"
#include "models/blocks.h"

/* Qwen 1.5's files have this key set, though their layers are sequential. */
static void read_keys(zn_keys *r, zn_hparams *hp) {
    (void)hp;
    zn_keys_ignore(r, "use_parallel_residual");
}

static void build(zn_builder *b, const zn_hparams *hp) {
    zn_rope_table rope = zn_make_rope(b, &hp->global, ZN_PAIR_HALVES, NULL);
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

const zn_architecture zn_qwen2 = {.names = {"qwen2"}, .read = read_keys, .build = build};
