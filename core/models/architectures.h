/* architectures.h: one function for each general.architecture, listed in model.c's table. */
#ifndef ZN_MODELS_ARCHITECTURES_H
#define ZN_MODELS_ARCHITECTURES_H

#include "graph/builder.h"
#include "models/hparams.h"

typedef struct {
    const char *name;
    void (*build)(zn_builder *b, const zn_hparams *hp);
} zn_architecture;

void zn_build_llama(zn_builder *b, const zn_hparams *hp);
void zn_build_qwen2(zn_builder *b, const zn_hparams *hp);
void zn_build_qwen3(zn_builder *b, const zn_hparams *hp);

#endif
