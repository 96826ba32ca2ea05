/* The routes that describe the server. None waits for the device. */
#include <string.h>

#include "fields.h"
#include "routes.h"

static json_t *describe(const srv_server *server, const srv_worker_report *report) {
    const zn_server_model *model = report->model;
    bool caches = zn_settings_integer(model ? model->settings : server->options->settings,
                                      ZN_SET_PREFIX_CACHE);
    json_t *abilities =
        json_pack("{sb sb sb sb sb sb sb sb sb ss}", "chat_completions", true, "text_completions",
                  true, "chat_streaming", true, "text_streaming", true, "model_management", false,
                  "model_switching", server->options->n_models > 1, "browser_ui", true, "sampling",
                  true, "chat_session_reuse", caches, "tool_calls", "model_dependent");
    return json_pack("{si so ss? so so so}", "schema_version", 1, "build",
                     json_deep_copy(server->options->build), "backend",
                     model ? report->backend : NULL, "active_model",
                     model ? srv_lossy_string(model->name) : json_null(), "context_length",
                     model ? json_integer(srv_worker_context(server->worker, model)) : json_null(),
                     "capabilities", abilities);
}

/* Returns both objects' members, or NULL. Takes over both. */
static json_t *merged(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0) return object;
    json_decref(object);
    return NULL;
}

static json_t *management_flags(void) {
    return json_pack("{sb sb sb}", "supports_model_management", false, "supports_model_unload",
                     false, "supports_model_pull", false);
}

bool srv_capabilities(srv_exchange *x, srv_fault *fault) {
    srv_worker_report report = srv_worker_look(x->server->worker);
    return srv_respond_json(x, 200, describe(x->server, &report), fault);
}

/* A load balancer has no key, and needs only the status. */
bool srv_health(srv_exchange *x, srv_fault *fault) {
    static const char *const names[] = {
        [SRV_LOADING] = "loading", [SRV_READY] = "ok", [SRV_FAILED] = "failed"};
    const srv_server *server = x->server;
    srv_worker_report report = srv_worker_look(server->worker);
    bool draining = server->draining && report.phase != SRV_FAILED;
    json_t *health = json_pack("{ss}", "status", draining ? "draining" : names[report.phase]);
    if (x->has_key) {
        json_t *load = json_pack(
            "{so si si sI sI sI sb}", "model",
            srv_lossy_string(report.model ? report.model->name : "none"), "active_requests",
            report.n_active, "queued_requests", report.n_queued, "uptime_seconds",
            (json_int_t)(zn_clock_seconds() - server->started_clock), "gpu_context_tokens",
            (json_int_t)report.engine.kv_tokens_used, "gpu_context_capacity_tokens",
            (json_int_t)report.engine.kv_tokens, "supports_mtp", false);
        health =
            merged(merged(merged(health, load), describe(server, &report)), management_flags());
    }
    return srv_respond_json(x, report.phase == SRV_READY && !draining ? 200 : 503, health, fault);
}

/* Each client looks for the context under a name of its own. */
static json_t *model_row(const srv_server *server, const zn_server_model *model, bool active) {
    uint32_t context = srv_worker_context(server->worker, model);
    return json_pack("{so ss sI ss si si s{si si} so sb sb sb sb}", "id",
                     srv_lossy_string(model->name), "object", "model", "created",
                     (json_int_t)server->started, "owned_by", "zinc", "context_length", context,
                     "max_model_len", context, "meta", "n_ctx", context, "n_ctx_train",
                     zn_model_context(model->model), "display_name", srv_lossy_string(model->name),
                     "installed", true, "active", active, "supports_thinking_toggle",
                     zn_codec_can_switch_thinking(model->codec), "supports_tools",
                     zn_codec_can_call_tools(model->codec));
}

bool srv_models(srv_exchange *x, srv_fault *fault) {
    const zn_server_options *options = x->server->options;
    const zn_server_model *active = srv_worker_look(x->server->worker).model;
    json_t *rows = json_array();
    for (const zn_server_model *m = options->models; m < options->models + options->n_models; m++) {
        if (json_array_append_new(rows, model_row(x->server, m, m == active)) == 0) continue;
        json_decref(rows);
        return srv_out_of_memory(fault);
    }
    json_t *list = json_pack("{ss so}", "object", "list", "data", rows);
    return srv_respond_json(x, 200, merged(list, management_flags()), fault);
}

bool srv_model(srv_exchange *x, srv_fault *fault) {
    const zn_server_model *model, *active = srv_worker_look(x->server->worker).model;
    return srv_find_model(x->server->options, x->path + strlen(SRV_MODEL_PATH), &model, fault) &&
           srv_respond_json(x, 200, model_row(x->server, model, model == active), fault);
}
