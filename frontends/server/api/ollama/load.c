/* Loads or unloads a model for one of Ollama's requests that has no input. */
#include "api/ollama/ollama.h"
#include "request/fields.h"

static bool load(srv_exchange *x, srv_keep_alive keep_alive, srv_fault *fault) {
    srv_exchange_prepared(x);
    srv_events none = {0};
    srv_job *job = srv_job_load(x->server->pool, x->model, false, keep_alive, fault);
    bool loaded = job && srv_await(x, job, &none, fault);
    srv_job_close(job);
    return loaded;
}

static bool unload(srv_exchange *x, srv_fault *fault) {
    if (!x->may_manage)
        return srv_fail(fault, 403, "unsupported_operation", "keep_alive",
                        "this client may not unload the server's models; see server.management");
    srv_model *model;
    bool unloaded;
    return srv_ollama_find(x, &model, fault) &&
           srv_pool_unload(x->server->pool, model->name, true, &unloaded, fault);
}

static bool load_or_unload(srv_exchange *x, json_t *said, json_t *warnings, srv_fault *fault) {
    srv_keep_alive keep_alive = {0};
    if (!srv_ollama_keep_alive(x, warnings, &keep_alive, fault)) return false;
    bool unloads = zn_json_get(x->body, "keep_alive") && keep_alive.seconds == 0;
    bool done =
        unloads ? unload(x, fault) : srv_ollama_choose(x, fault) && load(x, keep_alive, fault);
    if (!done) return false;
    json_t *reply = json_pack("{sb ss}", "done", true, "done_reason", unloads ? "unload" : "load");
    reply = srv_merged(reply, json_incref(said));
    if (json_array_size(warnings) > 0) reply = srv_with_any(reply, "warnings", warnings);
    return srv_respond_json(x, 200, srv_merged(srv_ollama_envelope(x), reply), fault);
}

bool srv_ollama_load_or_unload(srv_exchange *x, json_t *said, srv_fault *fault) {
    json_t *warnings = json_array();
    bool done =
        said && warnings ? load_or_unload(x, said, warnings, fault) : srv_out_of_memory(fault);
    json_decref(warnings);
    json_decref(said);
    return done;
}
