/* guard.h: who may call the server. A header that was not sent is NULL. Threads: any. */
#ifndef SRV_GUARD_H
#define SRV_GUARD_H

#include "request/task.h"

/* Against web pages that call the user's own machine. */
bool srv_guard_origin(const zn_settings *settings, const char *origin, const char *host,
                      srv_fault *fault);
/* Against a foreign name that is made to resolve to this machine. A key does that job, if set. */
bool srv_guard_host(const zn_settings *settings, const char *host, srv_fault *fault);
/* From the headers Authorization and x-api-key. Its time does not depend on how near a guess is. */
bool srv_guard_key(const zn_settings *settings, const char *authorization, const char *api_key,
                   srv_fault *fault);
/* After those, for the routes that manage models: a page on another loopback port is foreign. */
bool srv_guard_management(const zn_settings *settings, bool enabled, const char *origin,
                          const char *host, srv_fault *fault);

bool srv_is_loopback(const char *name);

#endif
