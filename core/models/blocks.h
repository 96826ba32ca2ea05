/* blocks.h: the parts that architectures share. The rules of builder.h apply. */
#ifndef ZN_MODELS_BLOCKS_H
#define ZN_MODELS_BLOCKS_H

#include "graph/builder.h"
#include "models/hparams.h"

/* Folds any scaling into one table. `divisors` names an optional vector of the file's, or is NULL.
 */
zn_rope_table zn_make_rope(zn_builder *b, const zn_attention_params *params, uint32_t pairing,
                           const char *divisors);

/* An RMS norm of the model's whole width. */
zn_value zn_hidden_rms_norm(zn_builder *b, const zn_hparams *hp, zn_value x, const char *name);

typedef struct {
    zn_value q, k, v;
} zn_qkv;

/* From attn_q, attn_k and attn_v, or from the one attn_qkv that holds all three. */
zn_qkv zn_project_qkv(zn_builder *b, const zn_hparams *hp, uint32_t layer, zn_value x);
/* attn_q_norm and attn_k_norm. */
zn_qkv zn_norm_heads(zn_builder *b, const zn_hparams *hp, uint32_t layer, zn_qkv heads);
/* Rope, the KV cache and attention. A scale of 0 is the usual one, and `sinks` may be ZN_NONE. */
zn_value zn_mix(zn_builder *b, const zn_hparams *hp, uint32_t layer, const zn_rope_table *rope,
                zn_qkv heads, float scale, zn_value sinks);
/* The same with neither, and then attn_output. */
zn_value zn_attend(zn_builder *b, const zn_hparams *hp, uint32_t layer, const zn_rope_table *rope,
                   zn_qkv heads);

/* ffn_gate, ffn_up and ffn_down. */
zn_value zn_dense(zn_builder *b, const zn_hparams *hp, uint32_t layer, uint32_t activation,
                  zn_value x);
/* The outputs of the chosen experts, side by side. */
zn_value zn_experts(zn_builder *b, const zn_hparams *hp, const zn_routing *routing,
                    uint32_t activation, zn_value x);
/* zn_dense or, in a model with experts, their router and their weighted sum. */
zn_value zn_feed_forward(zn_builder *b, const zn_hparams *hp, uint32_t layer, uint32_t activation,
                         zn_value x);

/* "output", or the embedding table if there is no such matrix. */
const char *zn_output_matrix(const zn_builder *b);
/* output_norm and the logits, through the embedding table if there is no output matrix. */
void zn_output_head(zn_builder *b, const zn_hparams *hp, zn_value x);

#endif
