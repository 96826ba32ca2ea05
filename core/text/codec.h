/* codec.h: the inside of zinc_text.h's zn_codec, a model's tokenizer.
 * Threads: it never changes once it is open. */
#ifndef ZN_TEXT_CODEC_H
#define ZN_TEXT_CODEC_H

#include "text/vocab.h"
#include "zinc_text.h"

struct zn_codec {
    const zn_gguf *file; /* the model owns it */
    zn_vocab *vocab;
    uint32_t n_logits; /* a padded LM head has more of these than there are tokens */
};

#endif
