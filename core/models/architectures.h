/* architectures.h: the functions for each general.architecture, listed in model.c's table. */
#ifndef ZN_MODELS_ARCHITECTURES_H
#define ZN_MODELS_ARCHITECTURES_H

#include "graph/builder.h"
#include "models/hparams.h"

typedef struct {
    const char *name;
    /* Reads the keys that are its own, after the common ones; may be NULL. */
    void (*read)(zn_keys *r, zn_hparams *hp);
    void (*build)(zn_builder *b, const zn_hparams *hp);
} zn_architecture;

void zn_build_llama(zn_builder *b, const zn_hparams *hp);
void zn_build_qwen2(zn_builder *b, const zn_hparams *hp);
void zn_build_qwen3(zn_builder *b, const zn_hparams *hp);

void zn_read_qwen35(zn_keys *r, zn_hparams *hp);
void zn_build_qwen35(zn_builder *b, const zn_hparams *hp);

void zn_read_gemma3(zn_keys *r, zn_hparams *hp);
void zn_build_gemma3(zn_builder *b, const zn_hparams *hp);

void zn_read_gemma4(zn_keys *r, zn_hparams *hp);
void zn_build_gemma4(zn_builder *b, const zn_hparams *hp);

void zn_read_gpt_oss(zn_keys *r, zn_hparams *hp);
void zn_build_gpt_oss(zn_builder *b, const zn_hparams *hp);

#endif
