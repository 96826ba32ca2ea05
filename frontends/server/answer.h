/* answer.h: runs a task and sends its events to the client, in the words of one API.
 * Threads: the connection's. */
#ifndef SRV_ANSWER_H
#define SRV_ANSWER_H

#include "http.h"

typedef struct srv_answer srv_answer;

typedef struct srv_dialect {
    /* One event of a stream. It, and those that it links to, last until the last of those has been
     * written. False when out of memory. */
    bool (*write)(srv_answer *answer, const srv_event *event, FILE *out);
    /* The reply that is not streamed. NULL when out of memory. */
    json_t *(*whole)(srv_answer *answer, const srv_event *first, const srv_outcome *outcome);
} srv_dialect;

/* An API puts this first in a struct of its own. */
struct srv_answer {
    const srv_dialect *dialect;
    srv_task task;
    bool streamed;
    char id[25]; /* random */
    int64_t created;

    srv_exchange *x;
    srv_job *job;
    bool begun;
};

/* Allocates `size` zeroed bytes, with the task's model and defaults. NULL on failure. */
srv_answer *srv_answer_create(srv_exchange *x, const srv_dialect *dialect, size_t size,
                              srv_fault *fault);
void srv_answer_destroy(srv_answer *answer);
/* Responds, or fills the fault. Takes over the answer, whatever the result. */
bool srv_answer_send(srv_answer *answer, srv_fault *fault);

#endif
