/* ollama.h: Ollama's API. request.c and options.c read its chats and completions, and reply.c
 * writes them. embed.c embeds, models.c describes models, load.c loads them, and manage.c pulls and
 * deletes them.
 * Threads: the connection's. */
#ifndef SRV_OLLAMA_H
#define SRV_OLLAMA_H

#include <time.h>

#include "request/answer.h"
#include "request/translation.h"

#define SRV_NDJSON "application/x-ndjson"
/* Ollama's names always have a tag, and this is the one that they get by default. */
#define SRV_OLLAMA_TAG ":latest"

typedef struct srv_ollama_answer {
    srv_answer base;
    bool chat;
    double began_at;  /* zn_clock_seconds */
    json_t *logprobs; /* that have not been sent, or NULL */
    size_t n_blocks_sent;
} srv_ollama_answer;

extern const srv_dialect srv_ollama_dialect;

json_t *srv_ollama_fault(const srv_fault *fault);
/* Returns a time as RFC 3339 spells it. */
json_t *srv_ollama_time(time_t time);
json_int_t srv_nanoseconds(double seconds);
/* Writes a line of NDJSON. It takes over the value, and takes NULL for a failed allocation. */
bool srv_write_line(json_t *value, FILE *out);
/* Returns the members that begin each reply: the model as the request named it, and the time. */
json_t *srv_ollama_envelope(const srv_exchange *x);

#define SRV_OLLAMA_NAME_MAX 512

/* Gives the body's model name, without the default tag unless a model has that in its name. */
bool srv_ollama_name(const srv_exchange *x, char name[SRV_OLLAMA_NAME_MAX], srv_fault *fault);
/* Finds the body's model, which is not held. Any unknown name is 404. */
bool srv_ollama_find(srv_exchange *x, srv_model **out, srv_fault *fault);
/* Makes that model the exchange's. */
bool srv_ollama_choose(srv_exchange *x, srv_fault *fault);

/* Reads "keep_alive". For a client that may not manage models it warns, and out->is_given is false.
 */
bool srv_ollama_keep_alive(const srv_exchange *x, json_t *warnings, srv_keep_alive *out,
                           srv_fault *fault);
/* Adds "options" and "format" to the translation, and warns of options that have no effect. */
bool srv_ollama_options(const json_t *body, const srv_model *model, srv_translation *t,
                        srv_fault *fault);
/* Warns of each field of the body that asks for something, unless every route reads it or it is in
 * `own`, which ends with NULL. */
void srv_ollama_warn_of_others(const json_t *body, const char *const *own, srv_translation *t);
/* Answers a request that has no input: it loads the body's model, or with a keep_alive of 0 unloads
 * it. It takes over `said`, the members of the route's empty reply. */
bool srv_ollama_load_or_unload(srv_exchange *x, json_t *said, srv_fault *fault);

#endif
