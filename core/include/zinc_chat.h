/* zinc_chat.h: a conversation on its way to a model, and the reply on its way back.
 * Threads: any number may share a codec; a reply belongs to one thread at a time. */
#ifndef ZINC_CHAT_H
#define ZINC_CHAT_H

#include "zinc.h"

/* ---- Tokens ---- */

/* zn_codec_encode, with a choice. */
zn_status zn_codec_tokenize(const zn_codec *codec, const char *text, size_t size,
                            zn_tokenize_options options, zn_tokens *out, zn_error *err);
/* The bytes that a token stands for, perhaps part of a character; a control token's are its name.
 * They last as long as the codec. */
const char *zn_codec_spell(const zn_codec *codec, int32_t token, size_t *size);
/* Valid UTF-8, with control tokens by name. The caller frees *text, which is NULL on failure. */
zn_status zn_codec_detokenize(const zn_codec *codec, const int32_t *ids, size_t count, char **text,
                              size_t *size, zn_error *err);

/* ---- Prompts ---- */

/* Borrowed for the length of a call. */
typedef struct zn_conversation {
    const struct json_t *messages;  /* at least one, each with strings "role" and "content" */
    const struct json_t *variables; /* for the template, such as enable_thinking; or NULL */
    bool continue_last;             /* the reply goes on from the last message's text */
} zn_conversation;

/* Where a prompt leaves the model. */
typedef enum {
    ZN_REPLY_RAW, /* not in a chat: no markup is looked for */
    ZN_REPLY_AT_START,
    ZN_REPLY_IN_REASONING,
    ZN_REPLY_IN_TEXT,
} zn_reply_start;

#define ZN_MAX_BOUNDARIES 3

/* The owner frees tokens.ids. */
typedef struct zn_prompt {
    zn_tokens tokens;
    /* Rising lengths that a later prompt is likely to share, even if the template rewrites history:
     * up to the first turn, to the end of the last user message, and to the reply's opening. */
    uint32_t boundaries[ZN_MAX_BOUNDARIES], n_boundaries;
    zn_reply_start start;
} zn_prompt;

/* The messages cannot spell control tokens. ZN_BAD_ARGUMENT is the template's own refusal. */
zn_status zn_codec_prompt(const zn_codec *codec, const zn_conversation *conversation,
                          zn_prompt *out, zn_error *err);
/* The key of a message under which the template looks for earlier reasoning. */
const char *zn_codec_reasoning_key(const zn_codec *codec);

/* ---- Replies ---- */

/* Splits generated tokens into their parts, the same wherever the tokens' edges fall. */
typedef struct zn_reply zn_reply;

typedef enum { ZN_PART_REASONING, ZN_PART_TEXT } zn_part;

/* Everything here must outlive the reply. */
typedef struct zn_reply_options {
    zn_reply_start start;
    const char *const *stops; /* the text ends before the first of these; none is empty */
    size_t n_stops;
    /* Gets valid UTF-8, never empty, with no markers. */
    void (*on_part)(void *user, zn_part part, const char *text, size_t size);
    void *user;
} zn_reply_options;

/* The codec must outlive *out, which the caller owns and which is NULL on failure. */
zn_status zn_reply_create(const zn_codec *codec, const zn_reply_options *options, zn_reply **out,
                          zn_error *err);
/* Accepts NULL. */
void zn_reply_destroy(zn_reply *reply);
/* What may be the start of a marker, a stop or a character is held back. */
void zn_reply_push(zn_reply *reply, int32_t token);
/* After the last token: gives out what was held back, which may itself hold a stop. */
zn_status zn_reply_finish(zn_reply *reply, zn_error *err);
/* The stop that ended the text, or NULL. */
const char *zn_reply_stop(const zn_reply *reply);
/* The tokens so far that were reasoning or its markers. */
uint32_t zn_reply_reasoning_tokens(const zn_reply *reply);

#endif
