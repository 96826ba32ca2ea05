/* conversation.h: turns messages, as clients send them, into a prompt. Clients resend their whole
 * history, so refusing one old message would end a session: what has one clear meaning is repaired.
 * Threads: any. */
#ifndef SRV_CONVERSATION_H
#define SRV_CONVERSATION_H

#include "request/task.h"

/* The messages have the shape of OpenAI's chat API. This sets continue_last, from them. The caller
 * frees out->tokens.ids. */
bool srv_conversation_prompt(const zn_codec *codec, zn_conversation *conversation, zn_prompt *out,
                             srv_fault *fault);

#endif
