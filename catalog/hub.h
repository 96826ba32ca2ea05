/* hub.h: requests to Hugging Face, or to the mirror in HF_ENDPOINT: the token, what a refusal
 * means, and when to try again. Private. Threads: one for each zn_hub. */
#ifndef ZN_CATALOG_HUB_H
#define ZN_CATALOG_HUB_H

#include "http.h"
#include "zinc_catalog.h"
#include "zinc_paths.h"

typedef struct zn_hub {
    char endpoint[ZN_PATH_MAX], token[1024];
    char token_refusal[240]; /* why the server refused the token, which is then dropped; or "" */
    zn_pull_options options;
    zn_http_reply reply; /* the latest request's */
    bool unreachable;    /* the latest request got no response */
    bool advanced;       /* an attempt sets this when it gets further than any before */
} zn_hub;

/* Reads the environment, and makes no request. options may be NULL. */
zn_status zn_hub_open(zn_hub *hub, const zn_pull_options *options, zn_error *err);
/* Gives the path of `relative` under HF_HOME. */
zn_status zn_hub_home(const char *relative, char out[ZN_PATH_MAX], zn_error *err);

/* Reports progress, and returns ZN_CANCELLED if the caller of the pull says so. */
zn_status zn_hub_report(const zn_hub *hub, zn_pull_phase phase, uint64_t done, uint64_t total,
                        zn_error *err);
/* Sleeps, but can be cancelled. */
zn_status zn_hub_pause(const zn_hub *hub, long milliseconds, zn_error *err);

/* Sends a request with `home` and `token` filled in, and again with no token if that is refused. A
 * refusal is an error: ZN_NOT_FOUND for 404. */
zn_status zn_hub_send(zn_hub *hub, zn_http_request request, zn_error *err);
/* Repeats the attempt, with growing pauses, while it fails with reply.transient set. */
zn_status zn_hub_persist(zn_hub *hub, zn_status (*attempt)(void *user, zn_error *err), void *user,
                         zn_error *err);
/* Asks for metadata, with retries. With a NULL body it is a HEAD request. */
zn_status zn_hub_ask(zn_hub *hub, const zn_buffer *url, zn_buffer *body, zn_error *err);

#endif
