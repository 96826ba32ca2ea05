/* conversation.h: turns messages, as clients send them, into a prompt. Clients resend their whole
 * history, so refusing one old message would end a session: what has one clear meaning is repaired.
 * Threads: any. */
#ifndef SRV_CONVERSATION_H
#define SRV_CONVERSATION_H

#include "task.h"

/* `messages` has the shape of OpenAI's chat API, to which other APIs translate theirs. `variables`
 * go to the template, and may be NULL. The caller frees out->tokens.ids. */
bool srv_conversation_prompt(const zn_codec *codec, const json_t *messages, const json_t *variables,
                             zn_prompt *out, srv_fault *fault);

#endif
