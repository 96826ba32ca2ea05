/* hub.c: the Hugging Face Hub client: its token, its errors, and retries with exponential
 * backoff. */
#include "hub.h"

#include <stdlib.h>
#include <strings.h>
#include <time.h>

#include "names.h"
#include "store.h"
#include "zinc_error.h"
#include "zinc_file.h"
#include "zinc_log.h"

#define RENEW_TOKEN "run hf auth login, or set HF_TOKEN to a valid token"

enum {
    /* These count attempts in a row that get no further. A download that was under way outlasts
     * half a minute's outage. */
    ATTEMPTS = 4,
    ATTEMPTS_UNDER_WAY = 8,
    FIRST_PAUSE_MS = 250,
    LONGEST_PAUSE_S = 300, /* the Hub's rate limits last this long */
};

/* ---- The environment ---- */

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_offline(void) {
    static const char *const truths[] = {"1", "on", "yes", "true"};
    const char *value = variable("HF_HUB_OFFLINE");
    for (size_t i = 0; value && i < ZN_COUNT(truths); i++)
        if (strcasecmp(value, truths[i]) == 0) return true;
    return false;
}

zn_status zn_hub_home(const char *relative, char out[ZN_PATH_MAX], zn_error *err) {
    const char *own = variable("HF_HOME"), *cache = variable("XDG_CACHE_HOME");
    const char *home = variable("HOME");
    if (own) return zn_path_format(out, err, "%s/%s", own, relative);
    if (cache) return zn_path_format(out, err, "%s/huggingface/%s", cache, relative);
    return zn_path_format(out, err, "%s/.cache/huggingface/%s", home ? home : "", relative);
}

static zn_status read_token(zn_hub *hub, zn_error *err) {
    static const char blanks[] = " \t\r\n";
    const char *source = "HF_TOKEN", *token = variable(source);
    char saved[ZN_PATH_MAX];
    zn_buffer text = {0};
    if (!token) {
        source = variable("HF_TOKEN_PATH");
        if (!source && zn_hub_home("token", saved, NULL) == ZN_OK) source = saved;
        zn_error cause;
        zn_status st =
            source ? zn_file_read_text(source, (zn_text_options){0}, &text, &cause) : ZN_OK;
        if (st == ZN_NO_MEMORY) return zn_out_of_memory(err);
        if (st != ZN_OK && st != ZN_NOT_FOUND)
            zn_log(ZN_LOG_WARNING, "catalog", "the saved login is not used: %s", cause.message);
        token = zn_buffer_str(&text).data;
    }
    token += strspn(token, blanks);
    size_t size = strcspn(token, blanks);
    bool one_word = size < sizeof hub->token && !token[size + strspn(token + size, blanks)];
    snprintf(hub->token, sizeof hub->token, "%.*s", (int)size, token);
    zn_buffer_free(&text);
    if (one_word) return ZN_OK;
    return zn_fail(err, ZN_BAD_FILE, "%.700s holds more than a token; leave only the token",
                   source);
}

zn_status zn_hub_open(zn_hub *hub, const zn_pull_options *options, zn_error *err) {
    *hub = (zn_hub){0};
    if (options) hub->options = *options;
    const char *endpoint = variable("HF_ENDPOINT");
    if (!endpoint) endpoint = ZN_HUB_ADDRESS;
    size_t size = strlen(endpoint);
    while (size > 0 && endpoint[size - 1] == '/') size--;
    snprintf(hub->endpoint, sizeof hub->endpoint, "%.*s", (int)size, endpoint);
    return read_token(hub, err);
}

/* ---- Progress ---- */

zn_status zn_hub_report(const zn_hub *hub, zn_pull_phase phase, uint64_t done, uint64_t total,
                        zn_error *err) {
    const zn_pull_options *options = &hub->options;
    if (!options->progress || options->progress(options->user, phase, done, total)) return ZN_OK;
    return zn_fail(err, ZN_CANCELLED, "stopped; run the command again to resume");
}

zn_status zn_hub_pause(const zn_hub *hub, long milliseconds, zn_error *err) {
    enum { SLICE_MS = 50 };
    zn_status st = ZN_OK;
    for (; st == ZN_OK && milliseconds > 0; milliseconds -= SLICE_MS) {
        st = zn_hub_report(hub, ZN_PULL_WAITING, 0, 0, err);
        if (st == ZN_OK) nanosleep(&(struct timespec){.tv_nsec = SLICE_MS * 1000000L}, NULL);
    }
    return st;
}

/* ---- Requests ---- */

static const char *explain(const zn_hub *hub, const char **remedy) {
    const zn_http_reply *reply = &hub->reply;
    const char *code = reply->error_code;
    long status = reply->status;
    *remedy = "check HF_ENDPOINT and any proxy";
    if (status == 429) {
        *remedy = *hub->token ? "try again later" : "try again later, or set HF_TOKEN to raise it";
        return "the server's rate limit was reached";
    }
    if (status == 408 || status >= 500) {
        *remedy = "try again later";
        return "the server is not available";
    }
    if (strcmp(code, "GatedRepo") == 0) {
        *remedy = "accept its terms on its page, and set HF_TOKEN to a token of that account";
        return "the repository is gated";
    }
    if ((status == 401 && reply->at_home) || strcmp(code, "RepoNotFound") == 0) {
        *remedy = "check its name, or set HF_TOKEN to a token that may read it";
        return "the repository does not exist or is private";
    }
    if (status != 404) {
        if (status == 403) *remedy = "check HF_TOKEN's rights, HF_ENDPOINT and any proxy";
        return "the server refused the request";
    }
    *remedy = "check the name, and HF_ENDPOINT";
    return strcmp(code, "RevisionNotFound") == 0 ? "the server has no such revision"
                                                 : "the server has no such file";
}

static zn_status report_refusal(const zn_hub *hub, zn_error *err) {
    const zn_http_reply *reply = &hub->reply;
    zn_status st = reply->status == 404 ? ZN_NOT_FOUND : ZN_IO;
    bool needs_token =
        reply->at_home && (reply->status == 401 || strcmp(reply->error_code, "GatedRepo") == 0 ||
                           strcmp(reply->error_code, "RepoNotFound") == 0);
    const char *remedy, *cause = explain(hub, &remedy), *message = reply->error_message;
    if (needs_token && *hub->token_refusal)
        return zn_fail(err, st,
                       "the server did not accept the token (%s), and without one %s; " RENEW_TOKEN,
                       hub->token_refusal, cause);
    return zn_fail(err, st, "%s (HTTP %ld%s%s); %s", cause, reply->status, *message ? ": " : "",
                   message, remedy);
}

/* The Hub refuses a login that has expired even for a public repository. */
static void drop_token(zn_hub *hub) {
    const char *message = hub->reply.error_message;
    snprintf(hub->token_refusal, sizeof hub->token_refusal, "HTTP 401%s%s", *message ? ": " : "",
             message);
    zn_log(ZN_LOG_WARNING, "catalog",
           "the server did not accept the token (%s), so zinc goes on without it; " RENEW_TOKEN,
           hub->token_refusal);
    *hub->token = '\0';
}

zn_status zn_hub_send(zn_hub *hub, zn_http_request request, zn_error *err) {
    zn_http_reply *reply = &hub->reply;
    *reply = (zn_http_reply){0};
    hub->unreachable = true;
    if (is_offline())
        return zn_fail(err, ZN_IO, "HF_HUB_OFFLINE forbids downloads; unset it and run again");
    request.home = hub->endpoint;
    request.token = hub->token;
    zn_status st = zn_http(&request, reply, err);
    if (st == ZN_OK && reply->status == 401 && reply->at_home && *hub->token) {
        drop_token(hub);
        st = zn_http(&request, reply, err);
    }
    long status = reply->status;
    hub->unreachable = st == ZN_IO && status == 0;
    if (st != ZN_OK || status / 100 == 2) return st;
    if (request.is_head_request && status / 100 == 3 && *reply->linked_etag) return ZN_OK;
    /* Away from the Hub, 403 may only mean that a signed address has expired. */
    reply->transient =
        status == 408 || status == 429 || status >= 500 || (status == 403 && !reply->at_home);
    return report_refusal(hub, err);
}

zn_status zn_hub_persist(zn_hub *hub, zn_status (*attempt)(void *user, zn_error *err), void *user,
                         zn_error *err) {
    int limit = ATTEMPTS;
    for (int failures = 1;; failures++) {
        zn_error cause = {0};
        hub->advanced = hub->reply.transient = false;
        zn_status st = attempt(user, &cause);
        if (st == ZN_OK) return st;
        if (hub->advanced) {
            failures = 1;
            limit = ATTEMPTS_UNDER_WAY;
        }
        long asked = hub->reply.retry_after;
        if (!hub->reply.transient || failures >= limit || asked > LONGEST_PAUSE_S)
            return zn_fail(err, st, "%s", cause.message);
        long pause = asked > 0 ? 1000 * asked : FIRST_PAUSE_MS << (failures - 1);
        zn_log(asked > 0 || failures >= ATTEMPTS ? ZN_LOG_INFO : ZN_LOG_DEBUG, "catalog",
               "%.*s; trying again in %g s", (int)strcspn(cause.message, ";"), cause.message,
               (double)pause / 1000);
        st = zn_hub_pause(hub, pause, err);
        if (st != ZN_OK) return st;
    }
}

typedef struct question {
    zn_hub *hub;
    zn_http_request request;
} question;

static bool keep_asking(void *user) {
    return zn_hub_report(user, ZN_PULL_LISTING, 0, 0, NULL) == ZN_OK;
}

static zn_status ask_once(void *user, zn_error *err) {
    const question *q = user;
    return zn_hub_send(q->hub, q->request, err);
}

zn_status zn_hub_ask(zn_hub *hub, const zn_buffer *url, zn_buffer *body, zn_error *err) {
    if (url->failed) return zn_out_of_memory(err);
    question q = {hub,
                  {.url = url->data,
                   .is_head_request = !body,
                   .body = body,
                   .keep_going = keep_asking,
                   .user = hub}};
    return zn_hub_persist(hub, ask_once, &q, err);
}
