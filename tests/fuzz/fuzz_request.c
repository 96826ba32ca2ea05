/* The input is a request's body, in which "route" and "which" pick the route and the model, and
 * "said" is what the model says as far as its masks allow. This file stands in for the pool, the
 * engine and HTTP. No request may fail with a 5xx, and every reply must be JSON. */
#include "api/anthropic/anthropic.h"
#include "api/ollama/ollama.h"
#include "api/openai/openai.h"
#include "models/choice.h"
#include "models/generation.h"
#include "request/fields.h"
#include "routes.h"
#include "support.h"
#include "zinc_embed.h"

enum { CONTEXT = 1 << 16, MAX_TOKENS = 160 };

static srv_model model;
static const json_t *said;

/* ---- The models, of which any name finds the one ---- */

srv_model *srv_library_find(srv_library *library, const char *name) {
    (void)library, (void)name;
    return NULL;
}

bool srv_find_named(srv_server *server, const char *name, srv_model **out, srv_fault *fault) {
    (void)server, (void)name, (void)fault;
    *out = &model;
    return true;
}

bool srv_take_model(srv_exchange *x, srv_model *found, bool follows_path, srv_fault *fault) {
    (void)follows_path, (void)fault;
    x->model = found;
    return true;
}

bool srv_choose_model(srv_exchange *x, srv_model **out, srv_fault *fault) {
    (void)fault;
    *out = x->model = &model;
    return true;
}

/* ---- The engine ---- */

static zn_result result;

zn_engine_info zn_engine_describe(const zn_engine *engine) {
    (void)engine;
    return (zn_engine_info){.context = CONTEXT};
}

static int32_t first_allowed(const uint32_t *mask, uint32_t start) {
    uint32_t n = zn_model_vocab_size(model.model);
    for (uint32_t i = 0; i < n; i++) {
        uint32_t token = (start + i) % n;
        if (!mask || mask[token / 32] >> token % 32 & 1) return (int32_t)token;
    }
    fuzz_fail(__FILE__, __LINE__, "a mask allows some token");
}

zn_status zn_engine_start(zn_engine *engine, uint32_t slot, const zn_request *r, zn_error *err) {
    (void)engine, (void)slot, (void)err;
    for (uint32_t i = 0; i < r->n_tokens; i++)
        REQUIRE((uint32_t)r->tokens[i] < zn_model_vocab_size(model.model));
    for (uint32_t i = 0, end = 0; i < r->n_embeddings; i++) {
        REQUIRE(r->embeddings[i].position >= end);
        end = r->embeddings[i].position + r->embeddings[i].n_rows;
        REQUIRE(end <= r->n_tokens);
    }
    zn_tokens script;
    REQUIRE(zn_codec_encode(model.codec, json_string_value(said), json_string_length(said), &script,
                            NULL) == ZN_OK);
    result = (zn_result){.finish = ZN_FINISH_STOPPED, .n_prompt = r->n_tokens};
    for (uint32_t i = 1; r->on_prompt_logprobs && i < r->n_tokens; i++) {
        zn_logprob top[ZN_MAX_TOP_LOGPROBS] = {{r->tokens[i], -1}};
        r->on_prompt_logprobs(r->user, top[0], top, r->n_top_logprobs);
    }
    for (bool goes_on = true; goes_on; result.n_generated++) {
        uint32_t i = result.n_generated;
        if (i == r->max_tokens || i == MAX_TOKENS) {
            result.finish = ZN_FINISH_LENGTH;
            break;
        }
        uint32_t wanted = i < script.count ? (uint32_t)script.ids[i] : zn_random(script.count, i);
        const uint32_t *mask = r->on_mask ? r->on_mask(r->user) : NULL;
        zn_logprob top[ZN_MAX_TOP_LOGPROBS] = {{first_allowed(mask, wanted), -1}};
        if (r->on_logprobs) r->on_logprobs(r->user, top[0], top, r->n_top_logprobs);
        goes_on = r->on_token(r->user, top[0].token);
    }
    free(script.ids);
    return ZN_OK;
}

zn_status zn_engine_encode(zn_engine *engine, uint32_t slot, const zn_inputs *inputs,
                           float *outputs, zn_error *err) {
    (void)engine, (void)slot, (void)err;
    const int32_t *ids = (const int32_t *)inputs->ids.data;
    uint32_t width = zn_model_output_width(model.model);
    for (size_t i = 0; i < inputs->count; i++) {
        const zn_input_span *span = zn_inputs_at(inputs, i);
        REQUIRE(span->n_tokens > 0 && span->n_tokens <= model.context);
        for (uint32_t k = 0; k < span->n_tokens; k++)
            REQUIRE((uint32_t)ids[span->start + k] < zn_model_vocab_size(model.model));
        for (uint32_t k = 0; k < width; k++)
            outputs[i * width + k] = (float)ids[span->start + k % span->n_tokens];
    }
    result = (zn_result){.finish = ZN_FINISH_STOPPED};
    return ZN_OK;
}

/* ---- The pool ---- */

struct srv_job {
    srv_generation generation;
    srv_outcome outcome;
    srv_event last;
};

srv_job *srv_job_submit(srv_pool *pool, const srv_task *task, srv_fault *fault) {
    (void)pool;
    if (!srv_task_fits(task, model.context, fault)) return NULL;
    srv_job *job = calloc(1, sizeof *job);
    REQUIRE(job);
    if (!srv_generation_prepare(&job->generation, task, fault)) {
        srv_job_close(job);
        return NULL;
    }
    bool generates = srv_generation_start(&job->generation, NULL, 0, fault) &&
                     srv_generation_finish(&job->generation, &result, &job->outcome, fault);
    if (!generates) fprintf(stderr, "%s\n", fault->error.message);
    REQUIRE(generates);
    job->last = (srv_event){.kind = SRV_EVENT_END, .outcome = &job->outcome};
    return job;
}

srv_job *srv_job_load(srv_pool *pool, srv_model *wanted, bool activates, srv_keep_alive keep_alive,
                      srv_fault *fault) {
    (void)pool, (void)wanted, (void)activates, (void)fault;
    srv_job *job = calloc(1, sizeof *job);
    REQUIRE(job && keep_alive.seconds >= 0);
    job->last = (srv_event){.kind = SRV_EVENT_END, .outcome = &job->outcome};
    return job;
}

bool srv_pool_unload(srv_pool *pool, const char *name, bool force, bool *unloaded,
                     srv_fault *fault) {
    (void)pool, (void)name, (void)force, (void)fault;
    return *unloaded = true;
}

zn_wakeup srv_job_signal(const srv_job *job) {
    static zn_wakeup raised;
    (void)job;
    if (raised.read_end) return raised;
    REQUIRE(zn_wakeup_open(&raised));
    zn_wakeup_raise(raised);
    return raised;
}

const srv_event *srv_job_take(srv_job *job, srv_events *events) {
    srv_events_move(events, &job->generation.events);
    return &job->last;
}

void srv_job_close(srv_job *job) {
    if (job) srv_generation_free(&job->generation);
    free(job);
}

/* ---- HTTP ---- */

void srv_exchange_prepares(srv_exchange *x) {
    (void)x;
}

void srv_exchange_prepared(srv_exchange *x) {
    (void)x;
}

bool srv_exchange_salt(const srv_exchange *x, zn_content_hash *salt, srv_fault *fault) {
    (void)x, (void)salt, (void)fault;
    return true;
}

bool srv_respond_json(srv_exchange *x, unsigned status, json_t *content, srv_fault *fault) {
    (void)x, (void)status, (void)fault;
    REQUIRE(json_is_object(content) || json_is_array(content));
    json_decref(content);
    return true;
}

bool srv_respond_text(srv_exchange *x, const char *type, char *content, srv_fault *fault) {
    (void)type;
    REQUIRE(content);
    srv_respond_json(x, 200, json_loads(content, JSON_ALLOW_NUL, NULL), fault);
    free(content);
    return true;
}

bool srv_respond_stream(srv_exchange *x, srv_stream stream, srv_fault *fault) {
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    srv_stream_state state = SRV_STREAM_GOES_ON;
    while (state == SRV_STREAM_GOES_ON) state = stream.fill(stream.user, out);
    REQUIRE(fclose(out) == 0 && state == SRV_STREAM_ENDED);
    stream.close(stream.user);
    size_t prefix = stream.type ? 0 : strlen("data: "); /* The one other type is NDJSON. */
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n"))
        if (strncmp(line, "event: ", 7) != 0 && strcmp(line, "data: [DONE]") != 0)
            srv_respond_json(x, 200, json_loads(line + prefix, JSON_ALLOW_NUL, NULL), fault);
    free(text);
    return true;
}

/* ---- A request ---- */

static bool handle(json_t *body, srv_fault *fault) {
    static bool (*const handlers[])(srv_exchange *, srv_fault *) = {
        srv_chat_completions, srv_responses,       srv_messages,     srv_count_tokens,
        srv_completions,      srv_generate,        srv_tokenize,     srv_detokenize,
        srv_input_tokens,     srv_infill,          srv_embeddings,   srv_rerank,
        srv_ollama_chat,      srv_ollama_generate, srv_ollama_embed, srv_ollama_embeddings};
    static zn_settings *settings;
    REQUIRE(settings || zn_settings_create(&settings, NULL) == ZN_OK);
    uint64_t route = json_integer_value(json_object_get(body, "route"));
    const fuzz_model *chosen = fuzz_model_at(json_integer_value(json_object_get(body, "which")));
    model = (srv_model){.name = "m",
                        .settings = settings,
                        .context = route & 64 ? 16 : CONTEXT,
                        .model = chosen->model,
                        .codec = chosen->codec,
                        .template = chosen->template,
                        .projector = chosen->projector};
    said = json_object_get(body, "said");
    srv_server server = {.options = &(zn_server_options){.settings = settings}};
    srv_exchange x = {.server = &server, .body = body, .socket = -1, .may_manage = !(route & 128)};
    return handlers[route % SRV_COUNT(handlers)](&x, fault);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    zn_log_set_level(ZN_LOG_ERROR);
    char *text = malloc(size + !size);
    REQUIRE(text);
    srv_fault fault = {0};
    json_t *body = srv_parse_body(memcpy(text, data, size), size, &fault);
    if (!body || !handle(body, &fault)) {
        REQUIRE(fault.status == 400 || fault.status == 403);
        srv_respond_json(NULL, fault.status, srv_openai_fault(&fault), NULL);
        srv_respond_json(NULL, fault.status, srv_anthropic_fault(&fault), NULL);
        srv_respond_json(NULL, fault.status, srv_ollama_fault(&fault), NULL);
        fuzz_succeeds(ZN_BAD_ARGUMENT, &fault.error);
    }
    json_decref(body);
    free(text);
    return 0;
}
