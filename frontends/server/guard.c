#include "guard.h"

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

bool srv_guard_origin(const zn_settings *settings, const char *origin, const char *host,
                      srv_fault *fault) {
    if (!origin || is_listed(zn_settings_text(settings, ZN_SET_ALLOWED_ORIGINS), origin))
        return true;
    const char *scheme_end = strstr(origin, "://");
    if (scheme_end) {
        char name[MAX_NAME];
        host_name(scheme_end + 3, name);
        if (srv_is_loopback(name) || (host && strcasecmp(scheme_end + 3, host) == 0)) return true;
    }
    return srv_fail(fault, 403, "origin_not_allowed", NULL,
                    "pages from %.200s may not call this server; to let them, list that origin in "
                    "--allowed-origins",
                    origin);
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
static bool is_key(const char *keys, const char *offered) {
    unsigned char got[SHA256_DIGEST_LENGTH], want[SHA256_DIGEST_LENGTH];
    if (!offered || !SHA256((const unsigned char *)offered, strlen(offered), got)) return false;
    bool found = false;
    for (size_t length = 0; next_item(&keys, &length);)
        found |= SHA256((const unsigned char *)keys, length, want) &&
                 CRYPTO_memcmp(got, want, sizeof got) == 0;
    return found;
}

bool srv_guard_key(const zn_settings *settings, const char *authorization, const char *api_key,
                   srv_fault *fault) {
    const char *keys = zn_settings_text(settings, ZN_SET_API_KEY), *bearer = NULL;
    if (authorization && strncasecmp(authorization, "Bearer ", 7) == 0)
        bearer = authorization + 7 + strspn(authorization + 7, " ");
    if (!has_key(settings) || is_key(keys, bearer) || is_key(keys, api_key)) return true;
    return srv_fail(fault, 401, "invalid_api_key", NULL,
                    "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or "
                    "'x-api-key: KEY'");
}
