/* translation.h: builds a chat completion's request out of another API's. A failed allocation is
 * remembered, so a translation needs one check at its end. Threads: one at a time. */
#ifndef SRV_TRANSLATION_H
#define SRV_TRANSLATION_H

#include "request/task.h"

typedef struct srv_translation {
    json_t *request, *warnings; /* the task owns both */
    bool failed;
} srv_translation;

/* Starts the task's translation, with the fields that every API spells alike. */
srv_translation srv_translation_begin(const json_t *body, srv_task *task);
/* Reads it into the task. */
bool srv_translation_end(const srv_translation *t, srv_task *task, srv_fault *fault);
/* Refuses a message, at key[index], that has its calls as a chat completion's does. `kind` says how
 * this API takes one. */
bool srv_check_calls_apart(const json_t *message, const char *key, size_t index, const char *kind,
                           srv_fault *fault);

/* Tells the client of something that the model does not get. */
void srv_leave_out(srv_translation *t, const char *what, const char *why);
/* Takes over the value. */
void srv_translate_field(srv_translation *t, const char *key, json_t *value);
/* Borrows it, and NULL sets nothing. */
void srv_copy_field(srv_translation *t, const char *key, const json_t *value);
/* Adds to a list of an object, which is made if need be. Takes over the value. */
void srv_translate_item(srv_translation *t, json_t *object, const char *key, json_t *value);

/* Each borrows its values, and any but a name may be NULL. These two return the new message. */
json_t *srv_translate_message(srv_translation *t, const char *role, const json_t *content);
json_t *srv_translate_result(srv_translation *t, const json_t *id, const json_t *content);
void srv_translate_tool(srv_translation *t, const json_t *name, const json_t *description,
                        const json_t *parameters, const json_t *strict);

/* These three add to the last message if it is the assistant's, and else begin one. */
void srv_translate_text(srv_translation *t, const json_t *content);
void srv_translate_reasoning(srv_translation *t, const json_t *text);
void srv_translate_call(srv_translation *t, const json_t *id, const json_t *name,
                        const json_t *arguments);

#endif
