/* prompt.h: turns a repaired conversation into a prompt (apply_chat_template). Threads: any. */
#ifndef ZN_CHAT_PROMPT_H
#define ZN_CHAT_PROMPT_H

#include "chat/template.h"

/* There is at least one message, and each has the strings "role" and "content". With continue_last
 * the reply goes on from the last one's text. The caller frees out->tokens.ids, which is NULL on
 * failure. ZN_BAD_ARGUMENT is the template's own refusal. */
zn_status zn_prompt_build(const zn_chat_template *template, const zn_conversation *conversation,
                          bool continue_last, zn_prompt *out, zn_error *err);

#endif
