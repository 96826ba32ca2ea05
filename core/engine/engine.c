/* Joins a model's graph, a backend and a scheduler. */
#include <assert.h>
#include <stdlib.h>

#include "models/model.h"
#include "modules/host.h"
#include "placement/select.h"
#include "report/graph_report.h"
#include "sched/scheduler.h"
#include "sched/speculation.h"
#include "zinc_error.h"

/* Beyond one for each slot: those of a conversation that waits while the slots are busy. */
#define SPARE_CHECKPOINTS 4
/* A device that holds less than this is passed over. */
#define SMALLEST_USEFUL_CONTEXT 512
/* Unless the user sets one. A small model's cache can be as large as a big one's. */
#define DRAFT_CONTEXT 16384

struct zn_engine {
    zn_watched_file watch;
    const char *architecture;
    zn_model_graph *graph;
    zn_deployment deployment;
    zn_model *draft_model;
    zn_engine *draft;
    zn_scheduler *scheduler; /* NULL after a dry run */
    zn_profile *profile;     /* NULL unless the settings ask for one */
};

static uint32_t smaller(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

static zn_status size_context(const zn_model *model, const zn_settings *settings,
                              const zn_engine_options *options, zn_demand *demand, zn_error *err) {
    uint32_t set = zn_settings_integer(settings, ZN_SET_CONTEXT);
    uint32_t trained = smaller(zn_model_context(model), zn_setting_describe(ZN_SET_CONTEXT)->max);
    uint32_t limit = set ? set : trained;
    if (demand->kv_tokens && set > demand->kv_tokens)
        return zn_fail(err, ZN_BAD_ARGUMENT,
                       "a context of %u does not fit in a KV pool of %u tokens; lower the context "
                       "or raise scheduler.kv_tokens",
                       set, demand->kv_tokens);
    if (demand->kv_tokens) limit = smaller(limit, demand->kv_tokens);
    demand->max_context = set > trained ? set : trained;
    if (demand->kv_tokens) demand->max_context = smaller(demand->max_context, demand->kv_tokens);
    if (options->min_context > limit)
        return zn_fail(err, ZN_FAILED,
                       "the prompt has %u tokens but the %s holds %u; shorten it or raise -c",
                       options->min_context, set ? "context" : "model's context", limit);
    if (set > trained)
        zn_log(ZN_LOG_WARNING, "model", "it was trained for %u tokens, and may ramble beyond them",
               trained);
    if (set) {
        demand->min_context = demand->context = set;
        return ZN_OK;
    }
    demand->context = smaller(options->context ? options->context : ZN_DEFAULT_CONTEXT, limit);
    if (demand->context < options->min_context) demand->context = options->min_context;
    demand->min_context = smaller(demand->context, SMALLEST_USEFUL_CONTEXT);
    if (demand->min_context < options->min_context) demand->min_context = options->min_context;
    return ZN_OK;
}

/* The CPU works inside submit, so a step queued early would only delay this one's token; so
 * would the waits between devices. And the host has room for one step's logits. */
static bool can_run_ahead(const zn_deployment *d, const zn_demand *demand) {
    return !zn_deployment_uses_cpu(d) && !zn_plan_is_split(d->plan) && !demand->all_logits;
}

static zn_kv_types read_kv_types(const zn_settings *settings) {
    static const struct {
        zn_setting setting;
        const char *choice;
        zn_kv_types types;
    } by_precedence[] = {
        {ZN_SET_KV_QUANT, "2", {ZN_KV8, ZN_KV2}},  {ZN_SET_KV_QUANT, "3", {ZN_KV8, ZN_KV3}},
        {ZN_SET_KV_QUANT, "4", {ZN_KV8, ZN_KV4}},  {ZN_SET_KV_TYPE, "q8", {ZN_KV8, ZN_KV8}},
        {ZN_SET_KV_TYPE, "f32", {ZN_F32, ZN_F32}},
    };
    for (size_t i = 0; i < ZN_COUNT(by_precedence); i++)
        if (!strcmp(zn_settings_text(settings, by_precedence[i].setting), by_precedence[i].choice))
            return by_precedence[i].types;
    return (zn_kv_types){ZN_F16, ZN_F16};
}

static void read_serving_settings(const zn_settings *settings, zn_demand *demand) {
    demand->shares_pool = true;
    demand->kv_tokens = zn_settings_integer(settings, ZN_SET_KV_TOKENS);
    demand->caches = zn_settings_integer(settings, ZN_SET_PREFIX_CACHE);
    demand->ram_bytes = (uint64_t)zn_settings_integer(settings, ZN_SET_CACHE_RAM) << 20;
    demand->n_checkpoints = zn_settings_integer(settings, ZN_SET_CHECKPOINTS);
    if (!demand->n_checkpoints) demand->n_checkpoints = demand->n_slots + SPARE_CHECKPOINTS;
    if (!demand->caches) demand->n_checkpoints = 0;
}

/* With a `fit` to fill in, it is a dry run, and the engine can only be described. */
static zn_status open_engine(const zn_model *model, const zn_settings *settings,
                             const zn_engine_options *options, zn_fit *fit, zn_engine **out,
                             zn_error *err);

/* It comes first, since the model's own pool takes whatever memory is left. */
static zn_status open_draft(zn_engine *e, const zn_model *model, const zn_settings *settings,
                            const zn_demand *demand, bool dry, zn_error *err) {
    const zn_engine_options options = {.n_slots = demand->n_slots,
                                       .context =
                                           smaller(demand->context + ZN_MAX_DRAFTS, DRAFT_CONTEXT),
                                       .checkpoints = 2,
                                       .one_context = true};
    zn_status st =
        zn_model_open(zn_settings_text(settings, ZN_SET_DRAFT_MODEL), &e->draft_model, err);
    if (st == ZN_OK) st = zn_check_draft_model(model, e->draft_model, err);
    zn_fit fit = {0};
    if (st == ZN_OK)
        st = open_engine(e->draft_model, settings, &options, dry ? &fit : NULL, &e->draft, err);
    return st == ZN_OK ? st : zn_error_prefix(err, st, "the draft model");
}

static zn_status create_scheduler(zn_engine *e, const zn_model *model, const zn_settings *settings,
                                  const zn_engine_options *options, const zn_demand *demand,
                                  zn_error *err) {
    const zn_deployment *d = &e->deployment;
    bool run_ahead = zn_settings_integer(settings, ZN_SET_RUN_AHEAD) && can_run_ahead(d, demand);
    zn_drafting drafting =
        zn_speculation_costs(settings, e->graph, d, e->draft ? e->draft->graph : NULL);
    drafting.lookup &= options->speculates;
    drafting.model = e->draft ? e->draft->scheduler : NULL;
    drafting.model_context = e->draft ? e->draft->deployment.context : 0;
    return zn_scheduler_create(e->graph, d->runner, &d->shape, &model->banned, run_ahead, &drafting,
                               &e->scheduler, err);
}

static zn_status assemble(zn_engine *e, const zn_model *model, const zn_settings *settings,
                          const zn_engine_options *options, zn_fit *fit, zn_error *err) {
    zn_demand demand = {.n_slots = options->n_slots ? options->n_slots : 1,
                        .step_tokens = options->step_tokens,
                        .caches = true,
                        .n_banned = model->banned.count,
                        .all_logits = options->all_logits};
    demand.n_checkpoints = demand.n_slots * options->checkpoints;
    if (options->serving) read_serving_settings(settings, &demand);
    if (!demand.step_tokens) demand.step_tokens = zn_settings_integer(settings, ZN_SET_STEP_TOKENS);
    bool has_draft = options->speculates && *zn_settings_text(settings, ZN_SET_DRAFT_MODEL);
    bool mtp = options->speculates && !has_draft && zn_settings_integer(settings, ZN_SET_MTP);
    zn_status st = zn_model_build_graph(model, read_kv_types(settings), mtp, &e->graph, err);
    if (st == ZN_OK) st = size_context(model, settings, options, &demand, err);
    if (st != ZN_OK) return st;
    demand.is_draft = options->one_context;
    demand.shares_pool |= options->one_context;
    if (options->one_context) demand.kv_tokens = demand.context;
    demand.n_draft_rows =
        options->speculates ? zn_speculation_rows(settings, e->graph) : options->draft_rows;
    if (has_draft) st = open_draft(e, model, settings, &demand, fit != NULL, err);
    if (e->draft) demand.beside = &e->draft->deployment;
    if (st == ZN_OK) st = zn_select_backend(&e->deployment, e->graph, settings, &demand, fit, err);
    if (st == ZN_OK && !fit && zn_settings_integer(settings, ZN_SET_PROFILE))
        st = zn_profile_create(e->graph, e->deployment.backends, &e->profile, err);
    if (st != ZN_OK || fit) return st;
    zn_runner_set_profile(e->deployment.runner, e->profile);
    return create_scheduler(e, model, settings, options, &demand, err);
}

static zn_status open_engine(const zn_model *model, const zn_settings *settings,
                             const zn_engine_options *options, zn_fit *fit, zn_engine **out,
                             zn_error *err) {
    assert(options->n_slots <= ZN_MAX_SLOTS && options->checkpoints <= ZN_MAX_CHECKPOINTS);
    assert(!options->serving || !options->all_logits);
    *out = NULL;
    zn_engine *e = calloc(1, sizeof *e);
    if (!e) return zn_out_of_memory(err);
    e->architecture = model->architecture->name;
    e->watch.file = model->file;
    zn_host_watch(&e->watch);
    zn_status st = assemble(e, model, settings, options, fit, err);
    if (st != ZN_OK) {
        zn_engine_close(e);
        return st;
    }
    *out = e;
    return ZN_OK;
}

zn_status zn_engine_open(const zn_model *model, const zn_settings *settings,
                         const zn_engine_options *options, zn_engine **out, zn_error *err) {
    return open_engine(model, settings, options, NULL, out, err);
}

zn_status zn_engine_fit(const zn_model *model, const zn_settings *settings,
                        const zn_engine_options *options, zn_fit *fit, zn_error *err) {
    zn_engine *e;
    *fit = (zn_fit){0};
    zn_status st = open_engine(model, settings, options, fit, &e, err);
    zn_engine_close(e);
    return st;
}

zn_status zn_model_graph_report(const zn_model *model, const zn_settings *settings,
                                const zn_engine_options *options, struct json_t **out,
                                zn_error *err) {
    zn_engine *e;
    zn_fit fit = {0};
    *out = NULL;
    zn_status st = open_engine(model, settings, options, &fit, &e, err);
    if (*fit.passed_over.message)
        zn_log(ZN_LOG_WARNING, "backend", "cannot use %s", fit.passed_over.message);
    if (st == ZN_OK) st = zn_engine_graph(e, out, err);
    zn_engine_close(e);
    return st;
}

void zn_engine_close(zn_engine *e) {
    if (!e) return;
    if (e->profile) zn_profile_print(e->profile, stderr);
    zn_profile_destroy(e->profile);
    zn_scheduler_destroy(e->scheduler);
    if (e->draft && e->draft->profile) fputs("\nThe draft model:\n", stderr);
    zn_engine_close(e->draft);
    zn_model_close(e->draft_model);
    zn_deployment_clear(&e->deployment);
    zn_graph_destroy(e->graph);
    zn_host_unwatch(&e->watch);
    free(e);
}

zn_engine_info zn_engine_describe(const zn_engine *e) {
    const zn_backend *chosen = &e->deployment.backends[ZN_PLACE_CHOSEN];
    return (zn_engine_info){chosen->module->name, chosen->info.name, e->deployment.context,
                            zn_graph_has_draft_layer(e->graph),
                            zn_deployment_memory(&e->deployment)};
}

zn_status zn_engine_graph(const zn_engine *e, struct json_t **out, zn_error *err) {
    return zn_graph_report(e->graph, &e->deployment, e->architecture, out, err);
}

void zn_engine_pause_profile(zn_engine *e, bool paused) {
    zn_runner_set_profile(e->deployment.runner, paused ? NULL : e->profile);
}

zn_status zn_engine_start(zn_engine *e, uint32_t slot, const zn_request *request, zn_error *err) {
    return zn_scheduler_start(e->scheduler, slot, request, err);
}

void zn_engine_cancel(zn_engine *e, uint32_t slot) {
    zn_scheduler_cancel(e->scheduler, slot);
}

void zn_engine_forget(zn_engine *e) {
    zn_scheduler_forget(e->scheduler);
}

bool zn_engine_busy(const zn_engine *e) {
    return zn_scheduler_busy(e->scheduler);
}

zn_status zn_engine_step(zn_engine *e, zn_error *err) {
    return zn_scheduler_step(e->scheduler, err);
}

const zn_result *zn_engine_result(const zn_engine *e, uint32_t slot) {
    return zn_scheduler_result(e->scheduler, slot);
}

uint64_t zn_engine_bytes_read(const zn_engine *e) {
    return zn_scheduler_bytes_read(e->scheduler);
}

zn_engine_stats zn_engine_statistics(const zn_engine *e) {
    return zn_scheduler_statistics(e->scheduler);
}
