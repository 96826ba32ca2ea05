/* template.h: turns a conversation into token ids through the model's own template. Text from the
 * request never becomes a control token.
 * Threads: a loaded template never changes, so any number may use it at once. */
#ifndef ZN_CHAT_TEMPLATE_H
#define ZN_CHAT_TEMPLATE_H

#include <jansson.h>

#include "chat/markup.h"
#include "text/jinja.h"
#include "text/vocab.h"

typedef struct zn_chat zn_chat;

/* vocab outlives *out. The caller owns *out, which is NULL on failure. ZN_NOT_FOUND means that the
 * file has no template, as a base model may not: it can still continue raw text. */
zn_status zn_chat_load(const zn_gguf *file, const zn_vocab *vocab, zn_chat **out, zn_error *err);
/* Accepts NULL. */
void zn_chat_free(zn_chat *chat);

/* Borrowed for the length of a call. */
typedef struct zn_chat_request {
    const json_t *messages;  /* [{"role": ..., "content": ...}, ...] */
    const json_t *tools;     /* an array, or NULL */
    const json_t *variables; /* an object of further variables, such as enable_thinking, or NULL */
    bool add_generation_prompt;
} zn_chat_request;

/* Appends the prompt's ids, with BOS where the model wants it. ZN_BAD_ARGUMENT means that the
 * template refused the conversation. */
zn_status zn_chat_encode(const zn_chat *chat, const zn_chat_request *request, zn_token_list *out,
                         zn_error *err);

/* Its two halves. The caller frees the rendering. */
zn_status zn_chat_render(const zn_chat *chat, const zn_chat_request *request, zn_jinja_output *out,
                         zn_error *err);
zn_status zn_chat_tokenize(const zn_chat *chat, const zn_jinja_output *prompt, zn_token_list *out,
                           zn_error *err);

/* See zn_codec_prompt. */
zn_status zn_chat_prompt(const zn_chat *chat, const zn_conversation *conversation, zn_prompt *out,
                         zn_error *err);

/* What the template's source, and a few trial renderings, say of it. */
typedef struct zn_chat_traits {
    const zn_markup *markup;
    const zn_call_format *format; /* NULL if it has no use for tools, or writes calls another way */
    bool knows_reasoning, switches_thinking;
} zn_chat_traits;

const zn_chat_traits *zn_chat_describe(const zn_chat *chat);

/* zn_vocab_is_end, or the token with which the template closes an assistant's turn or calls. */
bool zn_chat_is_end(const zn_chat *chat, int32_t id);

#endif
