/* reply.h: how the codec opens a reply. zinc_chat.h has the other calls. */
#ifndef ZN_CHAT_REPLY_REPLY_H
#define ZN_CHAT_REPLY_REPLY_H

#include "chat/markup.h"
#include "text/vocab.h"

/* What a reply needs to know of the model. */
typedef struct zn_speaker {
    const zn_codec *codec;
    const zn_vocab *vocab;
    uint32_t n_logits;
    const zn_markup *markup;
    const zn_call_format *format; /* or NULL */
} zn_speaker;

/* The speaker must outlive *out. */
zn_status zn_reply_open(const zn_speaker *speaker, const zn_reply_options *options, zn_reply **out,
                        zn_error *err);

/* It lasts as long as the codec. */
const zn_vocab *zn_codec_vocab(const zn_codec *codec);
/* Built at the first call, from any thread, and kept by the codec. */
zn_status zn_codec_token_index(const zn_codec *codec, const zn_token_index **out, zn_error *err);

#endif
