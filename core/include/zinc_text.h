/* zinc_text.h: the codec, a model's tokenizer and detokenizer. zinc_chat.h has chat templates, and
 * streams generated tokens as text.
 * Threads: a codec never changes once it is open, so any number may share it. */
#ifndef ZINC_TEXT_H
#define ZINC_TEXT_H

#include "zinc.h"

typedef struct zn_codec zn_codec;

/* The owner frees ids. */
typedef struct zn_tokens {
    int32_t *ids;
    uint32_t count;
} zn_tokens;

/* The model must outlive *out, which the caller owns and which is NULL on failure. */
zn_status zn_codec_open(const zn_model *model, zn_codec **out, zn_error *err);
/* Accepts NULL. */
void zn_codec_close(zn_codec *codec);

/* Tokenizes a text. Unless `enough` is 0, it stops at so many tokens. */
zn_status zn_codec_tokenize(const zn_codec *codec, const char *text, size_t size,
                            zn_tokenize_options options, uint32_t enough, zn_tokens *out,
                            zn_error *err);
/* Tokenizes a whole trusted text, which may spell control tokens, after BOS if the model wants it.
 */
zn_status zn_codec_encode(const zn_codec *codec, const char *text, size_t size, zn_tokens *out,
                          zn_error *err);
/* Returns a token's piece, which may be part of a character, or a control token's name. The bytes
 * last as long as the codec. */
const char *zn_codec_spell(const zn_codec *codec, int32_t token, size_t *size);
/* Gives valid UTF-8, with control tokens by name. The caller frees *text, which is NULL on failure.
 */
zn_status zn_codec_detokenize(const zn_codec *codec, const int32_t *ids, size_t count, char **text,
                              size_t *size, zn_error *err);

#endif
