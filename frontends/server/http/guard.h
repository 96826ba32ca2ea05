/* guard.h: who may call the server: API keys, CORS origins and DNS rebinding. A header that was not
 * sent is NULL.
 * Threads: any. */
#ifndef SRV_GUARD_H
#define SRV_GUARD_H

#include "request/task.h"
#include "zinc_buffer.h"

/* Guards against web pages that call the user's own machine (CORS). */
bool srv_guard_origin(const zn_settings *settings, const char *origin, const char *host,
                      srv_fault *fault);
/* Guards against a foreign name that is made to resolve to this machine (DNS rebinding). A key does
 * that job, if set. */
bool srv_guard_host(const zn_settings *settings, const char *host, srv_fault *fault);
/* Checks the key in the headers Authorization and x-api-key. Its time does not depend on how near a
 * guess is. It fills in the digest of the key that matched, if the server has keys. */
bool srv_guard_key(const zn_settings *settings, const char *authorization, const char *api_key,
                   zn_content_hash *digest, srv_fault *fault);
/* Makes a prefix cache's salt from a key's digest and a salt that the client chose. It returns
 * false when out of memory. */
bool srv_guard_salt(const zn_content_hash *key, zn_str own, zn_content_hash *salt);
/* The routes that manage models add this guard, to which a page on another loopback port is
 * foreign. */
bool srv_guard_management(const zn_settings *settings, bool enabled, const char *origin,
                          const char *host, srv_fault *fault);

bool srv_is_loopback(const char *name);

#endif
