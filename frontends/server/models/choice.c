/* Routes a request to a model by its "model" field. */
#include "models/choice.h"

#include <assert.h>
#include <string.h>
#include <strings.h>

#include "request/fields.h"

#define REPOSITORY_ID_PREFIX "hf--"

static bool starts_with(const char *name, const char *prefix) {
    return strncasecmp(name, prefix, strlen(prefix)) == 0;
}

static bool not_installed(srv_server *server, const char *id, srv_fault *fault) {
    srv_download_report download;
    srv_download_look(&server->downloader, &download);
    if (download.state == SRV_DOWNLOADING && strcmp(download.entry.id, id) == 0)
        return srv_fail(fault, 404, "model_not_found", "model",
                        "%s is still being downloaded; /v1/models shows how far it is", id);
    return srv_fail(fault, 404, "model_not_found", "model",
                    "%.240s is not installed; run zinc model pull %.240s%s", id,
                    starts_with(id, REPOSITORY_ID_PREFIX) ? "OWNER/REPO[:QUANT]" : id,
                    server->manages ? ", or download it on the chat page" : "");
}

bool srv_find_named(srv_server *server, const char *name, srv_model **out, srv_fault *fault) {
    *out = srv_library_find(server->library, name);
    if (*out) return true;
    zn_catalog_entry entry;
    zn_error error;
    zn_status st = server->serves_catalog ? zn_catalog_find(name, &entry, &error) : ZN_NOT_FOUND;
    if (st == ZN_OK && entry.installed) {
        *out = srv_library_installed(server->library, entry.id);
        return *out || srv_out_of_memory(fault);
    }
    /* Any name with a slash could be a repository's, and gateways call models vendor/name. */
    if (st == ZN_OK && entry.in_catalog) return not_installed(server, entry.id, fault);
    if (server->serves_catalog && starts_with(name, REPOSITORY_ID_PREFIX))
        return not_installed(server, name, fault);
    if (st == ZN_OK || st == ZN_NOT_FOUND)
        return srv_refuse(fault, "model",
                          "there is no model called '%.200s'; /v1/models lists them", name);
    zn_log(ZN_LOG_WARNING, "server", "%s", error.message);
    return srv_refuse(fault, "model", "%s", error.message);
}

/* Agents send names of their own. Where the user has given several models theirs, any other name is
 * more likely a mistake. */
static bool stands_for_any(const srv_server *server, const char *name) {
    const char *slash = strrchr(name, '/'), *bare = slash ? slash + 1 : name;
    return server->options->n_models <= 1 || starts_with(bare, "claude") ||
           starts_with(bare, "gpt-") || strcasecmp(bare, "local") == 0;
}

bool srv_find_model(srv_server *server, const char *name, srv_model **out, srv_fault *fault) {
    if (*name && srv_find_named(server, name, out, fault)) return true;
    if (*name && fault->status != 400) return false;
    if (*name && !stands_for_any(server, name)) {
        fault->status = 404;
        fault->code = "model_not_found";
        return false;
    }
    *out = srv_pool_look(server->pool).chosen;
    return *out ||
           srv_fail(fault, 503, "service_unavailable", "model",
                    "no model is loaded by default; name one that /v1/models lists, activate "
                    "one, or get one with zinc model pull or on the chat page");
}

bool srv_take_model(srv_exchange *x, srv_model *model, bool follows_path, srv_fault *fault) {
    assert(!x->model);
    model = srv_model_refresh(model, follows_path);
    if (!model) return srv_out_of_memory(fault);
    zn_error error;
    zn_status st = srv_model_hold(model, &error);
    if (st == ZN_OK) x->model = model;
    if (st == ZN_NOT_FOUND && model->catalog_id)
        return not_installed(x->server, model->catalog_id, fault);
    return st == ZN_OK || srv_fail(fault, 500, "model_not_loaded", "model", "cannot open %s: %s",
                                   model->name, error.message);
}

bool srv_choose_model(srv_exchange *x, srv_model **out, srv_fault *fault) {
    const char *name = "";
    if (!srv_read_text(x->body, "model", &name, fault) ||
        !srv_find_model(x->server, name, out, fault) || !srv_take_model(x, *out, false, fault))
        return false;
    *out = x->model;
    srv_exchange_prepares(x);
    return true;
}
