/* zinc_text.h: a model's tokenizer, which turns text into token ids and back.
 * Threads: a codec never changes once open, so any number may share it. */
#ifndef ZINC_TEXT_H
#define ZINC_TEXT_H

#include "zinc.h"

/* A model's tokenizer and chat template. */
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

/* Trusted text: it may spell control tokens. Starts with BOS if the model wants it. */
zn_status zn_codec_encode(const zn_codec *codec, const char *text, size_t size, zn_tokens *out,
                          zn_error *err);

struct json_t;

/* False for a base model, which can only continue text. */
bool zn_codec_has_template(const zn_codec *codec);
/* The prompt for the assistant's next turn, from a jansson array of {"role", "content"}. The
 * messages cannot spell control tokens. */
zn_status zn_codec_encode_chat(const zn_codec *codec, const struct json_t *messages, zn_tokens *out,
                               zn_error *err);
/* Whether the token ends the text or, in a chat, the turn. */
bool zn_codec_is_end(const zn_codec *codec, int32_t token, bool in_chat);

/* Turns generated tokens into valid UTF-8 as they come. */
typedef struct zn_decoder zn_decoder;

/* The codec must outlive *out, which the caller owns and which is NULL on failure. */
zn_status zn_decoder_create(const zn_codec *codec, zn_decoder **out, zn_error *err);
/* Accepts NULL. */
void zn_decoder_destroy(zn_decoder *decoder);
/* A character that the token leaves unfinished is held back. */
void zn_decoder_push(zn_decoder *decoder, int32_t token);
/* After the last token: an unfinished character becomes U+FFFD. */
zn_status zn_decoder_finish(zn_decoder *decoder, zn_error *err);
/* All the text so far, valid until the next call. */
const char *zn_decoder_text(const zn_decoder *decoder, size_t *size);

#endif
