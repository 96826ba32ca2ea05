/* zinc_chat.h: a conversation on its way to a model, and the reply on its way back.
 * Threads: any number may share a codec; a reply belongs to one thread at a time. */
#ifndef ZINC_CHAT_H
#define ZINC_CHAT_H

#include "zinc_text.h"

/* ---- Tokens ---- */

/* zn_codec_encode, with a choice. Unless `enough` is 0, it stops at so many tokens. */
zn_status zn_codec_tokenize(const zn_codec *codec, const char *text, size_t size,
                            zn_tokenize_options options, uint32_t enough, zn_tokens *out,
                            zn_error *err);
/* The bytes that a token stands for, perhaps part of a character; a control token's are its name.
 * They last as long as the codec. */
const char *zn_codec_spell(const zn_codec *codec, int32_t token, size_t *size);
/* Valid UTF-8, with control tokens by name. The caller frees *text, which is NULL on failure. */
zn_status zn_codec_detokenize(const zn_codec *codec, const int32_t *ids, size_t count, char **text,
                              size_t *size, zn_error *err);

/* ---- Prompts ---- */

/* Borrowed for the length of a call. Calls have an "id" and a "function" whose "arguments" are an
 * object, and their results follow them in the same order. */
typedef struct zn_conversation {
    const struct json_t *messages;  /* at least one, each with strings "role" and "content" */
    const struct json_t *variables; /* for the template, such as enable_thinking; or NULL */
    const struct json_t *tools;     /* as OpenAI's chat API has them; or NULL */
    bool continue_last;             /* the reply goes on from the last message's text */
    uint32_t enough; /* unless it is 0, tokenizing stops at so many: the prompt is then of no use */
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
    bool may_reason; /* the template knows of reasoning, and has not just closed it */
} zn_prompt;

/* The messages cannot spell control tokens. ZN_BAD_ARGUMENT is the template's own refusal. */
zn_status zn_codec_prompt(const zn_codec *codec, const zn_conversation *conversation,
                          zn_prompt *out, zn_error *err);
/* The key of a message under which the template looks for earlier reasoning. */
const char *zn_codec_reasoning_key(const zn_codec *codec);
/* Whether the template reads enable_thinking. */
bool zn_codec_can_switch_thinking(const zn_codec *codec);
/* Whether the template shows tools to the model, and its calls can be read. */
bool zn_codec_can_call_tools(const zn_codec *codec);

/* ---- Replies ---- */

/* Splits generated tokens into their parts, the same wherever the tokens' edges fall. */
typedef struct zn_reply zn_reply;

typedef enum {
    ZN_PART_REASONING,
    ZN_PART_TEXT,
    ZN_PART_CALL,      /* a tool's whole name */
    ZN_PART_ARGUMENTS, /* of the last call; joined, they are a JSON object */
} zn_part;

typedef struct zn_tool {
    const char *name;
    const struct json_t *parameters; /* a JSON Schema, or NULL */
    bool strict;                     /* its arguments are held to that */
} zn_tool;

/* Whether every format can spell it: 1 to 256 bytes, with no space, quote or bracket. */
bool zn_is_tool_name(const char *name);

typedef enum { ZN_TOOLS_AUTO, ZN_TOOLS_NONE, ZN_TOOLS_REQUIRED, ZN_TOOLS_NAMED } zn_tool_choice;

/* Everything here must outlive the reply. */
typedef struct zn_reply_options {
    zn_reply_start start; /* these two are the prompt's */
    bool may_reason;
    const char *const *stops; /* the text ends before the first of these; none is empty */
    size_t n_stops;
    const zn_tool *tools; /* with none, calls are not looked for */
    size_t n_tools;
    zn_tool_choice tool_choice;
    size_t named_tool;
    bool one_call; /* the reply ends after it */
    /* The answer is a JSON object or, if there is a schema, a value that it admits. */
    bool json;
    const struct json_t *schema;
    bool limits_reasoning;
    uint32_t reasoning_budget; /* in tokens */
    /* Gets valid UTF-8, never empty, with no markers. */
    void (*on_part)(void *user, zn_part part, const char *text, size_t size);
    void *user;
} zn_reply_options;

/* The codec must outlive *out, which the caller owns and which is NULL on failure. ZN_BAD_ARGUMENT
 * is a schema that cannot be enforced. Compiling schemas can take a while. */
zn_status zn_reply_create(const zn_codec *codec, const zn_reply_options *options, zn_reply **out,
                          zn_error *err);
/* Accepts NULL. */
void zn_reply_destroy(zn_reply *reply);
/* The tokens that may come next, as a request's on_mask gives them. */
const uint32_t *zn_reply_mask(zn_reply *reply);
/* What may be the start of a marker, a stop or a character is held back. False if the reply is
 * over. */
bool zn_reply_push(zn_reply *reply, int32_t token);

typedef struct zn_reply_summary {
    const char *stop;     /* that ended the text, or NULL */
    uint32_t n_reasoning; /* tokens that were reasoning or its markers */
    uint32_t n_calls;
    bool cut_in_call; /* the last call's arguments are not closed */
} zn_reply_summary;

/* After the last token: gives out what was held back, which may itself hold a stop. cut_off means
 * that a limit ended the reply, not the model. */
zn_status zn_reply_finish(zn_reply *reply, bool cut_off, zn_reply_summary *out, zn_error *err);

#endif
