/* Qwen 3, dense. */
#include "models/architectures.h"
#include "models/blocks.h"

void zn_build_qwen3(zn_builder *b, const zn_hparams *hp) {
    zn_rope_table rope = zn_make_rope(b, hp, ZN_PAIR_HALVES, NULL);
    zn_value x = zn_embed(b, "token_embd", hp->vocab_size, hp->width);
    for (uint32_t i = 0; i < hp->n_layers && zn_layer_begin(b, i); i++) {
        zn_value h = zn_rms_norm(b, x, "attn_norm", hp->width, hp->epsilon);
        zn_qkv heads = zn_project_qkv(b, hp, i, h);
        heads.q = zn_rms_norm(b, heads.q, "attn_q_norm", hp->head_dim, hp->epsilon);
        heads.k = zn_rms_norm(b, heads.k, "attn_k_norm", hp->head_dim, hp->epsilon);
        x = zn_add(b, x, zn_attend(b, hp, &rope, heads));
        x = zn_add(b, x, zn_feed_forward(b, hp, i, x));
        zn_layer_end(b);
    }
    zn_output_head(b, hp, x);
}
