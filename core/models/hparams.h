/* hparams.h: a model's sizes and constants, read from its file and checked. Threads: any. */
#ifndef ZN_MODELS_HPARAMS_H
#define ZN_MODELS_HPARAMS_H

#include "gguf/gguf.h"

#define ZN_MAX_LAYERS 1024
#define ZN_MAX_HEAD_DIM 4096

typedef enum { ZN_ROPE_NONE, ZN_ROPE_LINEAR, ZN_ROPE_YARN } zn_rope_scaling;

typedef struct {
    uint32_t width; /* of the rotated part of a head */
    float base;
    zn_rope_scaling scaling;
    float factor, attention_factor;
    uint32_t original_context;
} zn_rope_params;

typedef struct {
    uint32_t n_layers, width, head_dim, vocab_size, context;
    float epsilon;
    zn_rope_params rope;
    uint32_t n_heads[ZN_MAX_LAYERS], n_kv_heads[ZN_MAX_LAYERS], ffn_width[ZN_MAX_LAYERS];
} zn_hparams;

/* Reads the keys that start with "ARCHITECTURE.". */
zn_status zn_hparams_read(const zn_gguf *file, const char *architecture, zn_hparams *hp,
                          zn_error *err);

#endif
