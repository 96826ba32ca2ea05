/* blocks.h: the parts that architectures share. The rules of builder.h apply. */
#ifndef ZN_MODELS_BLOCKS_H
#define ZN_MODELS_BLOCKS_H

#include "graph/builder.h"
#include "models/hparams.h"

/* Folds any scaling into one table. `divisors` names an optional vector of the file's, or is NULL.
 */
zn_rope_table zn_make_rope(zn_builder *b, const zn_hparams *hp, uint32_t pairing,
                           const char *divisors);

typedef struct {
    zn_value q, k, v;
} zn_qkv;

/* From attn_q, attn_k and attn_v, or from the one attn_qkv that holds all three. */
zn_qkv zn_project_qkv(zn_builder *b, const zn_hparams *hp, uint32_t layer, zn_value x);
/* Rope, the KV cache, attention and attn_output. */
zn_value zn_attend(zn_builder *b, const zn_hparams *hp, const zn_rope_table *rope, zn_qkv heads);
/* ffn_norm and the gated feed-forward network. */
zn_value zn_feed_forward(zn_builder *b, const zn_hparams *hp, uint32_t layer, zn_value x);
/* output_norm and the logits, through the embedding table if there is no output matrix. */
void zn_output_head(zn_builder *b, const zn_hparams *hp, zn_value x);

#endif
