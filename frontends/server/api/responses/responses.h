/* responses.h: OpenAI's Responses API. request.c reads it, and reply.c writes it.
 * Threads: the connection's. */
#ifndef SRV_RESPONSES_H
#define SRV_RESPONSES_H

#include "request/answer.h"

/* Clients may send a reasoning item back with nothing but its encrypted_content, which is this and
 * then the text in base64. */
#define SRV_SEALED "zinc1:"

typedef struct srv_responses_answer {
    srv_answer base;
    /* For each name that the model sees, this holds the tool's own "name", its "namespace" if it
     * has one, and whether it is "custom". */
    json_t *tools;
    json_int_t n_events;
    size_t input_sent; /* how far a custom call's input has gone out, in its arguments */
} srv_responses_answer;

extern const srv_dialect srv_responses_dialect;

#endif
