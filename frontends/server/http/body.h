/* body.h: takes in a request's body and parses it, within the limit on its size and the server's
 * memory budget. Threads: its connection's. */
#ifndef SRV_BODY_H
#define SRV_BODY_H

#include "server.h"

/* Start with the first three fields. It must not move until it is freed. */
typedef struct srv_body {
    srv_server *server;
    srv_watch *watch;
    int socket;
    uint64_t announced; /* by Content-Length, or 0 */
    char *bytes;
    size_t size, capacity, n_values;
    srv_charge charge;
} srv_body;

bool srv_body_announce(srv_body *body, uint64_t size, srv_fault *fault);
/* These two may wait for memory, for at most the client's timeout. */
bool srv_body_append(srv_body *body, const char *data, size_t size, srv_fault *fault);
/* The caller owns the result, which is NULL on failure, and frees it before the body. */
json_t *srv_body_parse(srv_body *body, srv_fault *fault);
/* The prompt is tokenized, so from now on the request needs less memory. */
void srv_body_settle(srv_body *body);
void srv_body_free(srv_body *body);

#endif
