/* The inference engine as frontends see it: a loaded model, with speculative decoding. */
#include "engine/engine.h"

#include <assert.h>
#include <stdlib.h>

#include "report/graph_report.h"
#include "zinc_error.h"
#include "zinc_vision.h"

static zn_status assemble(zn_engine *e, const zn_model *model, const zn_settings *settings,
                          const zn_engine_options *options, const char *draft, zn_fit *fit,
                          zn_error *err) {
    if (options->speculates) zn_speculation_choose(&e->speculation, model, draft, settings);
    zn_status st =
        zn_instance_prepare(&e->target, model, settings, options, e->speculation.drafters, err);
    if (!options->speculates)
        e->target.demand.n_draft_rows = options->draft_rows;
    else if (st == ZN_OK)
        st = zn_speculation_prepare(&e->speculation, &e->target, settings, fit != NULL, err);
    if (st == ZN_OK) st = zn_instance_deploy(&e->target, settings, fit, err);
    if (st != ZN_OK || fit) return st;
    st = zn_speculation_start(&e->speculation, &e->target, settings, err);
    if (st != ZN_OK) return st;
    zn_planner *planner = e->speculation.planner;
    st = zn_instance_schedule(&e->target, settings, planner ? zn_planner_speculator(planner) : NULL,
                              err);
    if (st != ZN_OK || !e->target.scheduler || !zn_projector_sees(options->projector)) return st;
    return zn_images_create(e, options->projector, settings, &e->images, err);
}

static void disassemble(zn_engine *e) {
    zn_images_destroy(e->images);
    e->images = NULL;
    zn_instance_clear(&e->target);
    zn_speculation_clear(&e->speculation);
}

/* The second try goes without the drafter. One that the user did not ask for must cost the model
 * nothing, so with that the first try refuses to offload or to shorten the context. */
static zn_status assemble_with_drafter(zn_engine *e, const zn_model *model,
                                       const zn_settings *settings,
                                       const zn_engine_options *options, zn_fit *fit,
                                       zn_error *err) {
    const char *draft = options->speculates ? zn_speculation_file(model, settings, options) : "";
    bool is_automatic = *draft && draft == options->drafter;
    zn_memory_set crowded = 0;
    zn_engine_options first = *options;
    if (is_automatic) first.crowded = &crowded;
    zn_error cause = {0};
    zn_status st = assemble(e, model, settings, &first, draft, fit, &cause);
    bool has_own_file = e->target.drafter && e->target.drafter != model;
    bool caller_makes_room = options->crowded && *options->crowded;
    if (st != ZN_OK && err) *err = cause;
    if (st == ZN_OK || !(is_automatic || (has_own_file && !caller_makes_room))) return st;
    disassemble(e);
    if (fit) *fit = (zn_fit){0};
    st = assemble(e, model, settings, options, "", fit, err);
    if (st == ZN_OK && crowded)
        zn_log(ZN_LOG_INFO, "speculation",
               "the drafter does not fit beside the model; lower -c, or insist with --draft %s",
               draft);
    else if (st == ZN_OK)
        zn_log(ZN_LOG_WARNING, "speculation", "the drafter is not used: %s", cause.message);
    return st;
}

/* With a `fit` to fill in, it is a dry run, and the engine can only be described. */
static zn_status open_engine(const zn_model *model, const zn_settings *settings,
                             const zn_engine_options *given, zn_fit *fit, zn_engine **out,
                             zn_error *err) {
    assert(given->n_slots <= ZN_MAX_SLOTS && given->checkpoints <= ZN_MAX_CHECKPOINTS);
    assert(!given->serving || !given->all_logits);
    *out = NULL;
    zn_engine *e = calloc(1, sizeof *e);
    if (!e) return zn_out_of_memory(err);
    zn_engine_options options = *given;
    options.speculates &= zn_model_task_of(model) == ZN_TASK_GENERATE;
    zn_status st = options.ledger ? ZN_OK : zn_ledger_create(&e->own_ledger, err);
    if (!options.ledger) options.ledger = e->own_ledger;
    zn_host_cancel_when(options.cancel);
    if (st == ZN_OK) st = assemble_with_drafter(e, model, settings, &options, fit, err);
    zn_host_cancel_when(NULL);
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
    disassemble(e);
    zn_ledger_destroy(e->own_ledger);
    free(e);
}

static void count_bytes(const zn_deployment *d, zn_engine_info *info) {
    for (uint32_t p = 0; p < ZN_PLACE_COUNT; p++) {
        uint64_t bytes = zn_deployment_bytes_at(d, p);
        info->total_bytes += bytes;
        if (d->backends[p].info.device_class > ZN_DEVICE_CPU) info->gpu_bytes += bytes;
    }
}

zn_engine_info zn_engine_describe(const zn_engine *e) {
    const zn_instance *target = &e->target;
    const zn_deployment *d = &target->deployment, *draft = &e->speculation.draft.deployment;
    const zn_backend *chosen = &d->backends[ZN_PLACE_CHOSEN];
    zn_engine_info info = {
        .backend = chosen->module->name,
        .device = chosen->info.name,
        .context = d->context,
        .has_drafter = target->drafter || e->speculation.draft.graph,
        .drafts_with_mtp = target->graph->drafter.is_mtp,
        .memory = zn_deployment_memory(d),
        .memories = zn_deployment_memories(d, ZN_PLACE_COUNT) |
                    zn_deployment_memories(draft, ZN_PLACE_COUNT),
        .can_shrink = target->scheduler &&
                      d->n_pages > zn_deployment_least_pages(d, target->graph, &target->demand)};
    bool shares_device = draft->backends[ZN_PLACE_CHOSEN].module == chosen->module;
    info.draft_bytes = shares_device ? zn_deployment_bytes_at(draft, ZN_PLACE_CHOSEN) : 0;
    count_bytes(d, &info);
    count_bytes(draft, &info);
    return info;
}

zn_status zn_engine_graph(const zn_engine *e, struct json_t **out, zn_error *err) {
    return zn_graph_report(e->target.graph, &e->target.deployment,
                           e->target.model->architecture_name, out, err);
}

void zn_engine_pause_profile(zn_engine *e, bool paused) {
    zn_runner_set_profile(e->target.deployment.runner, paused ? NULL : e->target.profile);
}

void zn_engine_force_drafts(zn_engine *e, uint32_t slot, uint32_t n_drafts) {
    if (e->speculation.planner) zn_planner_force(e->speculation.planner, slot, n_drafts);
}

zn_status zn_engine_start(zn_engine *e, uint32_t slot, const zn_request *request, zn_error *err) {
    if (e->target.batcher) return zn_model_check_task(e->target.model, ZN_TASK_GENERATE, err);
    if (e->images) return zn_images_start(e->images, slot, request, err);
    return zn_scheduler_start(e->target.scheduler, slot, request, err);
}

zn_status zn_engine_encode(zn_engine *e, uint32_t slot, const zn_inputs *inputs, float *outputs,
                           zn_error *err) {
    if (!e->target.batcher) return zn_model_check_task(e->target.model, ZN_TASK_EMBED, err);
    return zn_batcher_start(e->target.batcher, slot, inputs, outputs, err);
}

void zn_engine_cancel(zn_engine *e, uint32_t slot) {
    if (e->target.batcher)
        zn_batcher_cancel(e->target.batcher, slot);
    else
        zn_scheduler_cancel(e->target.scheduler, slot);
    zn_images_settle(e->images, slot);
}

void zn_engine_forget(zn_engine *e) {
    if (e->target.scheduler) zn_scheduler_forget(e->target.scheduler);
    zn_images_forget(e->images);
}

void zn_engine_limit_cache(zn_engine *e, uint64_t ram_bytes) {
    if (e->target.scheduler) zn_scheduler_limit_cache(e->target.scheduler, ram_bytes);
}

bool zn_engine_busy(const zn_engine *e) {
    if (e->target.batcher) return zn_batcher_busy(e->target.batcher);
    return zn_scheduler_busy(e->target.scheduler);
}

zn_status zn_engine_step(zn_engine *e, zn_error *err) {
    if (e->target.batcher) return zn_batcher_step(e->target.batcher, err);
    if (e->images) return zn_images_step(e->images, err);
    return zn_scheduler_step(e->target.scheduler, err);
}

const zn_result *zn_engine_result(const zn_engine *e, uint32_t slot) {
    if (e->target.batcher) return zn_batcher_result(e->target.batcher, slot);
    return zn_scheduler_result(e->target.scheduler, slot);
}

uint64_t zn_engine_bytes_read(const zn_engine *e) {
    return e->target.scheduler ? zn_scheduler_bytes_read(e->target.scheduler) : 0;
}

zn_engine_stats zn_engine_statistics(const zn_engine *e) {
    zn_engine_stats stats = e->target.batcher ? zn_batcher_statistics(e->target.batcher)
                                              : zn_scheduler_statistics(e->target.scheduler);
    const zn_expert_stats cache = zn_runner_expert_stats(e->target.deployment.runner);
    stats.experts = (zn_expert_counts){.uses = cache.uses,
                                       .hits = cache.hits,
                                       .cpu_uses = cache.cpu_uses,
                                       .uploads = cache.uploads,
                                       .upload_bytes = cache.upload_bytes,
                                       .cpu_bytes = cache.cpu_bytes,
                                       .cpu_nanoseconds = cache.cpu_nanoseconds,
                                       .bus_bytes_per_second = cache.bus_bytes_per_second};
    return stats;
}
