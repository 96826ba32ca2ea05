/* Where a request goes: to which handler, and to which model. */
#include "routes.h"

#include <string.h>
#include <strings.h>

#include "anthropic.h"
#include "fields.h"
#include "openai.h"

/* What a browser's preflight asks for is in the headers of every response. */
static bool answer_options(srv_exchange *x, srv_fault *fault) {
    return srv_respond_json(x, 200, json_object(), fault);
}

static const srv_route routes[] = {
    {"POST", "/v1/chat/completions", srv_chat_completions, .describe_fault = srv_openai_fault},
    {"POST", "/v1/completions", srv_completions, .describe_fault = srv_openai_fault},
    {"POST", "/v1/responses", srv_responses, .describe_fault = srv_openai_fault},
    {"POST", "/v1/messages", srv_messages, .describe_fault = srv_anthropic_fault},
    {"POST", "/v1/messages/count_tokens", srv_count_tokens, .describe_fault = srv_anthropic_fault},
    {"POST", "/generate", srv_generate, .describe_fault = srv_openai_fault},
    {"POST", "/tokenize", srv_tokenize, .describe_fault = srv_openai_fault},
    {"POST", "/detokenize", srv_detokenize, .describe_fault = srv_openai_fault},
    {"GET", "/v1/models", srv_models, .describe_fault = srv_openai_fault},
    {"GET", SRV_MODEL_PATH, srv_model, .describe_fault = srv_openai_fault},
    {"GET", "/v1/capabilities", srv_capabilities, .describe_fault = srv_openai_fault},
    {"GET", "/metrics", srv_metrics, .describe_fault = srv_openai_fault},
    {"GET", "/health", srv_health, .describe_fault = srv_openai_fault, .open = true},
    {"GET", "/", srv_page, .describe_fault = srv_openai_fault, .open = true},
    {"GET", "/chat", srv_page, .describe_fault = srv_openai_fault, .open = true},
    {"GET", SRV_PAGE_PATH, srv_page_file, .describe_fault = srv_openai_fault, .open = true},
};

static bool matches(const srv_route *route, const char *path) {
    size_t length = strlen(route->path);
    if (strncmp(route->path, path, length) != 0) return false;
    bool is_folder = length > 1 && route->path[length - 1] == '/';
    return is_folder ? path[length] != '\0' : path[length] == '\0';
}

const srv_route *srv_route_find(const char *method, const char *path, srv_fault *fault) {
    static const srv_route options = {"OPTIONS", "", answer_options, srv_openai_fault, true};
    static const srv_route use_get = {"GET", .describe_fault = srv_openai_fault};
    static const srv_route use_post = {"POST", .describe_fault = srv_openai_fault};
    if (strcmp(method, "OPTIONS") == 0) return &options;
    if (strcmp(method, "HEAD") == 0) method = "GET";
    for (const srv_route *route = routes; route < routes + SRV_COUNT(routes); route++) {
        if (!matches(route, path)) continue;
        if (strcmp(route->method, method) == 0) return route;
        (void)srv_fail(fault, 405, "method_not_allowed", NULL, "%.200s takes %s", path,
                       route->method);
        return strcmp(route->method, "GET") == 0 ? &use_get : &use_post;
    }
    (void)srv_fail(fault, 404, "not_found", NULL,
                   "there is nothing at %.200s; an OpenAI client's base URL ends in /v1, and an "
                   "Anthropic client's does not",
                   path);
    return &use_get;
}

/* Agents send names of their own, so a lone model answers to any. */
bool srv_find_model(const zn_server_options *options, const char *name, const zn_server_model **out,
                    srv_fault *fault) {
    *out = &options->models[0];
    if (options->n_models == 1 || !*name) return true;
    for (size_t i = 0; i < options->n_models; i++) {
        *out = &options->models[i];
        if (strcasecmp((*out)->name, name) == 0) return true;
    }
    return srv_fail(fault, 404, "model_not_found", "model",
                    "there is no model called '%.200s'; /v1/models lists them", name);
}

bool srv_choose_model(const srv_exchange *x, const zn_server_model **out, srv_fault *fault) {
    const char *name = "";
    return srv_read_text(x->body, "model", &name, fault) &&
           srv_find_model(x->server->options, name, out, fault);
}
