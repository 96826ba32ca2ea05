/* reply.h: the markup with which models set reasoning apart. zinc_chat.h has the parser's calls. */
#ifndef ZN_TEXT_REPLY_H
#define ZN_TEXT_REPLY_H

#include "text/vocab.h"
#include "zinc_chat.h"

typedef struct zn_markup zn_markup;

/* Judges by a chat template's source. Never NULL. */
const zn_markup *zn_markup_of(zn_str source);
const char *zn_markup_reasoning_key(const zn_markup *markup);
/* What starts reasoning at the beginning of an answer. */
const char *zn_markup_opening(const zn_markup *markup);
/* Some templates open the reasoning themselves, or open and close it. */
zn_reply_start zn_markup_start(const zn_markup *markup, zn_str prompt);

/* markup is not read for a raw reply. */
zn_status zn_reply_open(const zn_vocab *vocab, const zn_markup *markup,
                        const zn_reply_options *options, zn_reply **out, zn_error *err);

#endif
