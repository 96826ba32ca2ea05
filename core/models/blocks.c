#include "models/blocks.h"

#include <math.h>

/* The pair that turns this many times in the original context, as a fraction. */
static double pair_turning(const zn_rope_params *rope, double turns) {
    return rope->width * log(rope->original_context / (2 * M_PI * turns)) /
           (2 * log((double)rope->base));
}

/* How much of the scaling a pair takes: YaRN spares those that turn fast. */
static double scaled_share(const zn_rope_params *rope, uint32_t pair) {
    if (rope->scaling != ZN_ROPE_YARN) return rope->scaling == ZN_ROPE_LINEAR;
    double low = fmax(0, floor(pair_turning(rope, 32)));
    double high = fmin(rope->width - 1, ceil(pair_turning(rope, 1)));
    return fmin(1, fmax(0, (pair - low) / fmax(0.001, high - low)));
}

zn_rope_table zn_make_rope(zn_builder *b, const zn_hparams *hp, uint32_t pairing,
                           const char *divisors) {
    const zn_rope_params *rope = &hp->rope;
    uint32_t n_pairs = rope->width / 2;
    float table[ZN_MAX_HEAD_DIM / 2];
    bool divided =
        divisors && zn_has_weight(b, divisors) && zn_read_vector(b, divisors, n_pairs, table);
    for (uint32_t i = 0; i < n_pairs; i++) {
        double frequency = pow(rope->base, -2.0 * i / rope->width) / (divided ? table[i] : 1);
        double share = scaled_share(rope, i);
        table[i] = (float)(frequency * (1 - share + share / rope->factor));
    }
    float scale = rope->attention_factor;
    if (rope->scaling == ZN_ROPE_YARN) scale *= 1 + 0.1f * logf(rope->factor);
    return (zn_rope_table){zn_constant(b, "rope_frequencies", table, n_pairs), hp->head_dim,
                           pairing, scale};
}

zn_qkv zn_project_qkv(zn_builder *b, const zn_hparams *hp, uint32_t layer, zn_value x) {
    uint32_t n_q = hp->n_heads[layer] * hp->head_dim;
    uint32_t n_kv = hp->n_kv_heads[layer] * hp->head_dim;
    zn_qkv heads;
    if (zn_has_weight(b, "attn_qkv")) {
        uint32_t total = n_q + 2 * n_kv;
        heads.q = zn_linear_part(b, x, "attn_qkv", total, 0, n_q);
        heads.k = zn_linear_part(b, x, "attn_qkv", total, n_q, n_kv);
        heads.v = zn_linear_part(b, x, "attn_qkv", total, n_q + n_kv, n_kv);
    } else {
        heads.q = zn_linear(b, x, "attn_q", n_q);
        heads.k = zn_linear(b, x, "attn_k", n_kv);
        heads.v = zn_linear(b, x, "attn_v", n_kv);
    }
    return heads;
}

zn_value zn_attend(zn_builder *b, const zn_hparams *hp, const zn_rope_table *rope, zn_qkv heads) {
    zn_value q = zn_rope(b, heads.q, rope);
    zn_kv cache = zn_kv_write(b, zn_rope(b, heads.k, rope), heads.v, hp->head_dim);
    zn_value mixed = zn_attention(b, q, cache, 1 / sqrtf((float)hp->head_dim));
    return zn_linear(b, mixed, "attn_output", hp->width);
}

zn_value zn_feed_forward(zn_builder *b, const zn_hparams *hp, uint32_t layer, zn_value x) {
    zn_value h = zn_rms_norm(b, x, "ffn_norm", hp->width, hp->epsilon);
    zn_value gate = zn_linear(b, h, "ffn_gate", hp->ffn_width[layer]);
    zn_value up = zn_linear(b, h, "ffn_up", hp->ffn_width[layer]);
    return zn_linear(b, zn_glu(b, ZN_ACT_SILU, gate, up), "ffn_down", hp->width);
}

void zn_output_head(zn_builder *b, const zn_hparams *hp, zn_value x) {
    x = zn_rms_norm(b, zn_output_rows(b, x), "output_norm", hp->width, hp->epsilon);
    const char *matrix = zn_has_weight(b, "output") ? "output" : "token_embd";
    zn_logits(b, zn_linear(b, x, matrix, hp->vocab_size));
}
