/* Manages models for Ollama's clients: /api/pull and /api/delete. */
#include <stdlib.h>

#include "api/ollama/ollama.h"
#include "request/fields.h"
#include "routes.h"

#define POLL_US 100000

/* ---- Pulling ---- */

typedef struct {
    srv_exchange *x;
    char name[SRV_OLLAMA_NAME_MAX];
    zn_catalog_entry entry; /* as it was before the pull */
    srv_download_report download;
    bool has_begun;
} pull;

typedef enum { PULLING, PULLED, FAILED } pull_state;

/* The downloader reports only on its latest pull, so the catalog says how this one ended. */
static pull_state look(pull *p, srv_fault *fault) {
    if (p->entry.complete) return PULLED;
    srv_download_look(&p->x->server->downloader, &p->download);
    bool is_own = strcmp(p->download.entry.id, p->entry.id) == 0;
    if (is_own && p->download.state == SRV_DOWNLOADING) return PULLING;
    zn_catalog_entry now;
    bool has_failed = is_own && p->download.state == SRV_DOWNLOAD_FAILED;
    /* A new model may have come without its drafter. */
    if (zn_catalog_find(p->entry.id, &now, NULL) == ZN_OK &&
        (now.complete || (now.installed && !p->entry.installed)))
        return PULLED;
    (void)srv_fail(fault, 500, "pull_failed", "model", "%s",
                   has_failed ? p->download.error.message
                              : "the pull was stopped; ask again, and it resumes");
    return FAILED;
}

/* Returns false if the client has left. The pull goes on without it. */
static bool wait_a_moment(const pull *p) {
    usleep(POLL_US);
    return !zn_has_hung_up(p->x->socket);
}

static json_t *progress(const pull *p) {
    const srv_download_report *d = &p->download;
    if (d->phase == ZN_PULL_VERIFYING)
        return json_pack("{ss}", "status", "verifying sha256 digest");
    if (d->phase == ZN_PULL_CONVERTING) return json_pack("{ss}", "status", "converting");
    if (d->phase != ZN_PULL_DOWNLOADING) return json_pack("{ss}", "status", "pulling manifest");
    json_t *digest =
        *p->entry.sha256 ? json_sprintf("sha256:%s", p->entry.sha256) : json_string(p->entry.id);
    return json_pack("{ss+ so sI sI}", "status", "pulling ", p->entry.id, "digest", digest, "total",
                     (json_int_t)d->total, "completed", (json_int_t)d->done);
}

static srv_stream_state fill(void *user, FILE *out) {
    pull *p = user;
    if (p->has_begun && !wait_a_moment(p)) return SRV_STREAM_BROKEN;
    p->has_begun = true;
    srv_fault fault;
    pull_state state = look(p, &fault);
    json_t *line = state == FAILED ? srv_ollama_fault(&fault) : NULL;
    if (state == PULLING) line = progress(p);
    if (state == PULLED) line = json_pack("{ss}", "status", "success");
    if (!srv_write_line(line, out)) return SRV_STREAM_BROKEN;
    return state == PULLING ? SRV_STREAM_GOES_ON : SRV_STREAM_ENDED;
}

static bool await(pull *p, srv_fault *fault) {
    pull_state state;
    while ((state = look(p, fault)) == PULLING)
        if (!wait_a_moment(p)) return srv_client_left(fault);
    return state == PULLED &&
           srv_respond_json(p->x, 200, json_pack("{ss}", "status", "success"), fault);
}

/* Apps pull a model before each use, so a file of the user's own counts as pulled. */
static bool begin(pull *p, srv_fault *fault) {
    if (!srv_ollama_name(p->x, p->name, fault)) return false;
    const srv_model *known = srv_library_find(p->x->server->library, p->name);
    p->entry.complete = known && !known->catalog_id;
    bool under_way;
    return p->entry.complete || srv_begin_pull(p->x->server, p->name, &p->entry, &under_way, fault);
}

bool srv_ollama_pull(srv_exchange *x, srv_fault *fault) {
    pull *p = calloc(1, sizeof *p);
    if (!p) return srv_out_of_memory(fault);
    p->x = x;
    bool streamed = true;
    bool valid = srv_read_bool(x->body, "stream", &streamed, fault) && begin(p, fault);
    srv_exchange_prepared(x);
    if (valid && streamed)
        return srv_respond_stream(x, (srv_stream){fill, free, p, SRV_NDJSON}, fault);
    bool done = valid && await(p, fault);
    free(p);
    return done;
}

/* ---- Deleting ---- */

bool srv_ollama_delete(srv_exchange *x, srv_fault *fault) {
    char name[SRV_OLLAMA_NAME_MAX];
    srv_model *model;
    zn_catalog_entry entry;
    zn_removal removal = {0};
    return srv_ollama_find(x, &model, fault) && srv_ollama_name(x, name, fault) &&
           srv_remove_model(x->server, name, true, &entry, &removal, fault) &&
           srv_respond_json(x, 200, json_object(), fault);
}
