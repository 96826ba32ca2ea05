/* Checks a request's API key, its Origin (CORS) and its Host (DNS rebinding). */
#include "http/guard.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>
#include <strings.h>

enum { MAX_NAME = 256 };

/* Steps through a list that commas separate. Blanks inside an item are part of it. */
static bool next_item(const char **item, size_t *length) {
    *item += *length;
    *item += strspn(*item, ", \t");
    *length = strcspn(*item, ",");
    while (*length > 0 && isblank((unsigned char)(*item)[*length - 1])) --*length;
    return *length > 0;
}

/* An origin copied from the address bar ends in a slash. */
static bool is_listed(const char *list, const char *word) {
    for (size_t length = 0; next_item(&list, &length);) {
        size_t bare = length - (list[length - 1] == '/');
        if (strlen(word) == bare && strncasecmp(list, word, bare) == 0) return true;
    }
    return false;
}

/* Takes the brackets and the port off "NAME:PORT". Anything else after the name gives "". */
static void host_name(const char *authority, char name[MAX_NAME]) {
    bool bracketed = *authority == '[';
    size_t length = strcspn(authority + bracketed, bracketed ? "]" : ":");
    const char *rest = authority + bracketed + length;
    rest += *rest == ']';
    if (*rest == ':') rest += 1 + strspn(rest + 1, "0123456789");
    snprintf(name, MAX_NAME, "%.*s", *rest || length >= MAX_NAME ? 0 : (int)length,
             authority + bracketed);
}

static bool is_address(const char *name) {
    struct in6_addr address;
    return inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1;
}

bool srv_is_loopback(const char *name) {
    return strcasecmp(name, "localhost") == 0 || strcmp(name, "::1") == 0 ||
           (strncmp(name, "127.", 4) == 0 && is_address(name));
}

/* Tells whether no page sent the request, or the server's own did, or one that the user has
 * listed. */
static bool is_trusted(const zn_settings *settings, const char *origin, const char *host) {
    if (!origin || is_listed(zn_settings_text(settings, ZN_SET_ALLOWED_ORIGINS), origin))
        return true;
    const char *scheme_end = strstr(origin, "://");
    return scheme_end && host && strcasecmp(scheme_end + 3, host) == 0;
}

static bool refuse_origin(const char *origin, const char *deed, srv_fault *fault) {
    return srv_fail(fault, 403, "origin_not_allowed", NULL,
                    "pages from %.200s may not %s; to let them, list that origin in "
                    "--allowed-origins",
                    origin, deed);
}

bool srv_guard_origin(const zn_settings *settings, const char *origin, const char *host,
                      srv_fault *fault) {
    if (is_trusted(settings, origin, host)) return true;
    const char *scheme_end = strstr(origin, "://");
    char name[MAX_NAME] = "";
    if (scheme_end) host_name(scheme_end + 3, name);
    return srv_is_loopback(name) || refuse_origin(origin, "call this server", fault);
}

bool srv_guard_management(const zn_settings *settings, bool enabled, const char *origin,
                          const char *host, srv_fault *fault) {
    if (enabled)
        return is_trusted(settings, origin, host) || refuse_origin(origin, "manage models", fault);
    bool is_off = strcmp(zn_settings_text(settings, ZN_SET_MANAGEMENT), "off") == 0;
    return srv_fail(fault, 501, "unsupported_operation", NULL,
                    "this server's models cannot be managed over HTTP, since %s",
                    is_off ? "server.management is off; change that, or use zinc model"
                           : "it listens beyond loopback with no key; set server.api_key, or use "
                             "zinc model");
}

static bool has_key(const zn_settings *settings) {
    return *zn_settings_text(settings, ZN_SET_API_KEY) != '\0';
}

bool srv_guard_host(const zn_settings *settings, const char *host, srv_fault *fault) {
    if (!host || has_key(settings)) return true;
    char name[MAX_NAME];
    host_name(host, name);
    const char *listed = zn_settings_text(settings, ZN_SET_ALLOWED_HOSTS);
    if (srv_is_loopback(name) || is_address(name) || is_listed(listed, name) ||
        is_listed(listed, host))
        return true;
    return srv_fail(fault, 403, "host_not_allowed", NULL,
                    "this server does not answer to the name %.200s; list it in --allowed-hosts, "
                    "or set server.api_key",
                    *name ? name : host);
}

/* Digests are of one length, whatever the keys'. */
static bool is_key(const char *keys, const char *offered, zn_content_hash *digest) {
    zn_content_hash got, want;
    if (!offered || !SHA256((const unsigned char *)offered, strlen(offered), got.bytes))
        return false;
    bool found = false;
    for (size_t length = 0; next_item(&keys, &length);)
        found |= SHA256((const unsigned char *)keys, length, want.bytes) &&
                 CRYPTO_memcmp(&got, &want, sizeof got) == 0;
    if (found) *digest = got;
    return found;
}

bool srv_guard_salt(const zn_content_hash *key, zn_str own, zn_content_hash *salt) {
    zn_content_hash both[2] = {*key};
    *salt = *key;
    if (own.size == 0) return true;
    return SHA256((const unsigned char *)own.data, own.size, both[1].bytes) &&
           SHA256((const unsigned char *)both, sizeof both, salt->bytes);
}

bool srv_guard_key(const zn_settings *settings, const char *authorization, const char *api_key,
                   zn_content_hash *digest, srv_fault *fault) {
    const char *keys = zn_settings_text(settings, ZN_SET_API_KEY), *bearer = NULL;
    if (authorization && strncasecmp(authorization, "Bearer ", 7) == 0)
        bearer = authorization + 7 + strspn(authorization + 7, " ");
    if (!has_key(settings) || is_key(keys, bearer, digest) || is_key(keys, api_key, digest))
        return true;
    return srv_fail(fault, 401, "invalid_api_key", NULL,
                    "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or "
                    "'x-api-key: KEY'");
}
