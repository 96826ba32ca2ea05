/* hparams.h: a model's sizes and constants, read from its file and checked. Threads: any. */
#ifndef ZN_MODELS_HPARAMS_H
#define ZN_MODELS_HPARAMS_H

#include "models/keys.h"

#define ZN_MAX_LAYERS 1024
/* These keep every product of two sizes within 32 bits. */
#define ZN_MAX_WIDTH (1u << 24)
#define ZN_MAX_HEADS 4096
#define ZN_MAX_HEAD_DIM 4096
#define ZN_MAX_TAPS 16 /* of a delta net, as is the next */
#define ZN_MAX_STATE_SIZE 1024

typedef enum { ZN_ROPE_NONE, ZN_ROPE_LINEAR, ZN_ROPE_YARN } zn_rope_scaling;

typedef struct {
    uint32_t width; /* of the rotated part of a head */
    float base;
    zn_rope_scaling scaling;
    float factor, attention_factor;
    uint32_t original_context;
} zn_rope_params;

/* How one kind of layer attends. */
typedef struct {
    uint32_t head_dim;
    uint32_t window; /* 0 for the whole context */
    zn_rope_params rope;
} zn_attention_params;

typedef struct {
    uint32_t n_layers, width, vocab_size, context;
    uint32_t n_experts, n_used_experts; /* 0 in a dense model */
    float epsilon;
    zn_attention_params global;
    uint32_t n_heads[ZN_MAX_LAYERS], n_kv_heads[ZN_MAX_LAYERS], ffn_width[ZN_MAX_LAYERS];

    /* The rest is 0 unless the architecture reads it. */
    float softcap;
    zn_attention_params local;
    bool is_local[ZN_MAX_LAYERS], is_recurrent[ZN_MAX_LAYERS];
    struct {
        uint32_t n_taps, head_dim, n_key_heads, n_heads;
    } delta;
    uint32_t n_draft_layers;     /* they follow the others */
    bool drafts;                 /* the first of those is run; not a key, but the engine's choice */
    uint32_t n_shared_kv_layers; /* the last ones, which read an earlier layer's cache */
    uint32_t layer_input_width;  /* of the embedding that each layer gets */
} zn_hparams;

/* Reads the keys that all architectures have. */
void zn_hparams_read(zn_keys *r, zn_hparams *hp);
/* The keys NAME + ending that give a head's width, and the width and base of its rope. */
void zn_hparams_read_heads(zn_keys *r, const char *ending, zn_attention_params *params);

static inline const zn_attention_params *zn_attention_of(const zn_hparams *hp, uint32_t layer) {
    return hp->is_local[layer] ? &hp->local : &hp->global;
}

#endif
