/* Loads one model: joins its graph, a backend and a scheduler. */
#include "engine/instance.h"

#include <inttypes.h>

#include "engine/demand.h"
#include "engine/fingerprint.h"
#include "models/blocks.h"
#include "placement/select.h"
#include "zinc_paths.h"
#include "zinc_vision.h"

/* A prompt's chunks beside an answer are multiples of these, which keep the matmuls efficient. */
#define CPU_CHUNK_ROWS 16
#define GPU_CHUNK_ROWS 512

/* Only a graph that builds at last shows that a drafter was at fault. */
static zn_status build_graph(zn_instance *i, zn_graph_options wanted,
                             const zn_model *const *drafters, zn_error *err) {
    wanted.drafter = i->drafter = *drafters;
    if (!wanted.drafter) return zn_model_build_graph(i->model, wanted, &i->graph, err);
    zn_error cause;
    if (zn_model_build_graph(i->model, wanted, &i->graph, &cause) == ZN_OK) return ZN_OK;
    zn_status st = build_graph(i, wanted, drafters + 1, err);
    if (st == ZN_OK && wanted.drafter == i->model)
        zn_log(ZN_LOG_WARNING, "model", "its MTP layer is not used: %s", cause.message);
    else if (st == ZN_OK)
        zn_log(ZN_LOG_WARNING, "speculation", "the drafter is not used: %s: %s",
               wanted.drafter->path, cause.message);
    return st;
}

zn_status zn_instance_prepare(zn_instance *i, const zn_model *model, const zn_settings *settings,
                              const zn_engine_options *options, const zn_model *const *drafters,
                              zn_error *err) {
    i->model = model;
    i->watch.file = model->file;
    zn_host_watch(&i->watch);
    zn_status st = zn_read_demand(model, settings, options, &i->demand, err);
    const zn_graph_options wanted = {.max_context = i->demand.max_context,
                                     .kv_types = zn_read_kv_types(settings),
                                     .embeddings = options->takes_embeddings ||
                                                   zn_projector_sees(options->projector)};
    if (st == ZN_OK) st = build_graph(i, wanted, drafters, err);
    if (st == ZN_OK && i->drafter && i->drafter != model) {
        i->drafter_watch.file = i->drafter->file;
        zn_host_watch(&i->drafter_watch);
    }
    return st;
}

zn_status zn_instance_deploy(zn_instance *i, const zn_settings *settings, zn_fit *fit,
                             zn_error *err) {
    zn_status st = zn_select_backend(&i->deployment, i->graph, settings, &i->demand, fit, err);
    if (st != ZN_OK || fit) return st;
    if (zn_settings_integer(settings, ZN_SET_PROFILE))
        st = zn_profile_create(i->graph, i->deployment.backends, &i->profile, err);
    zn_runner_set_profile(i->deployment.runner, i->profile);
    if (!i->demand.whole_texts) i->io = zn_lm_bind(i->graph, i->deployment.runner);
    if (i->io.turns) i->io.mrope = zn_mrope_of(&i->model->hparams);
    return st;
}

/* The CPU works inside submit, so a step queued early would only delay this one's token; so
 * would the waits between devices. The host has room for one step's logits, and needs each
 * token to look up its n-grams. An expert cache may have the CPU work inside submit too. */
static bool can_run_ahead(const zn_instance *i) {
    const zn_deployment *d = &i->deployment;
    if (d->placement.n_cached_layers && !zn_runner_expert_stats(d->runner).runs_ahead) return false;
    return !zn_deployment_uses_cpu(d) && !zn_plan_is_split(d->plan) && !i->demand.all_logits &&
           !i->graph->ngrams.data;
}

/* Streamed experts cost the same for a chunk of any size, so there small chunks would gain little
 * and slow a prompt many times over. */
static uint32_t min_chunk_rows(const zn_deployment *d, const zn_demand *demand) {
    if (!demand->is_serving || d->placement.stream_tokens || d->placement.n_cached_layers) return 0;
    return d->backends[ZN_PLACE_CHOSEN].info.device_class > ZN_DEVICE_CPU ? GPU_CHUNK_ROWS
                                                                          : CPU_CHUNK_ROWS;
}

/* A module may read weights from the mapped file at any time. */
static zn_status check_file(const void *model, zn_error *err) {
    if (!zn_model_is_overwritten(model)) return ZN_OK;
    return zn_fail(
        err, ZN_BAD_FILE,
        "%.700s%s was changed, or became unreadable, while it was in use; try again once "
        "it is complete, and replace a model with mv rather than cp",
        ((const zn_model *)model)->path, zn_model_adapter_count(model) ? " or an adapter" : "");
}

/* A drafter changes no answer, so the loss of its file fails nothing. */
static zn_status check_files(void *instance, zn_error *err) {
    zn_instance *i = instance;
    bool has_file = i->drafter && i->drafter != i->model;
    if (has_file && !i->drafter_is_spoiled && zn_model_is_overwritten(i->drafter)) {
        i->drafter_is_spoiled = true;
        zn_log(ZN_LOG_WARNING, "speculation",
               "the drafter is no longer used: %.700s was changed while it was in use; answers are "
               "the same, but slower until the model is loaded again",
               i->drafter->path);
    }
    return check_file(i->model, err);
}

static zn_status add_disk_cache(const zn_instance *i, const zn_settings *settings,
                                char folder[ZN_PATH_MAX], zn_scheduler_options *options,
                                zn_error *err) {
    options->disk.max_bytes = zn_settings_integer(settings, ZN_SET_DISK_CACHE);
    if (!i->demand.is_serving || !i->demand.caches || !options->disk.max_bytes) return ZN_OK;
    if (!zn_state_fingerprint(i, &options->disk.fingerprint)) {
        zn_log(ZN_LOG_WARNING, "cache",
               "the disk cache is off, since the pages of %s cannot outlive the process",
               i->deployment.backends[ZN_PLACE_CHOSEN].module->name);
        return ZN_OK;
    }
    const char *given = zn_settings_text(settings, ZN_SET_DISK_CACHE_DIR);
    options->disk.folder = *given ? given : folder;
    return *given ? ZN_OK : zn_user_path(ZN_DIR_CACHE, "", folder, err);
}

static zn_status create_batcher(zn_instance *i, zn_error *err) {
    const zn_batcher_options options = {.n_slots = i->demand.n_slots,
                                        .vocab_size = i->demand.vocab_size,
                                        .context = i->deployment.context,
                                        .step_tokens =
                                            zn_deployment_step_tokens(&i->deployment, &i->demand),
                                        .check = check_file,
                                        .user = i->model};
    return zn_batcher_create(i->graph, i->deployment.runner, &options, &i->batcher, err);
}

zn_status zn_instance_schedule(zn_instance *i, const zn_settings *settings,
                               zn_speculator *speculator, zn_error *err) {
    if (i->demand.whole_texts) return create_batcher(i, err);
    zn_scheduler_options options = {.banned = &i->model->banned,
                                    .speculator = speculator,
                                    .run_ahead = zn_settings_integer(settings, ZN_SET_RUN_AHEAD) &&
                                                 can_run_ahead(i),
                                    .serving = i->demand.is_serving,
                                    .min_chunk_rows = min_chunk_rows(&i->deployment, &i->demand),
                                    .check = check_files,
                                    .user = i};
    char folder[ZN_PATH_MAX];
    zn_status st = add_disk_cache(i, settings, folder, &options, err);
    if (st != ZN_OK) return st;
    return zn_scheduler_create(&i->io, &i->deployment.shape, &options, &i->scheduler, err);
}

static void print_expert_stats(const zn_runner *runner) {
    const zn_expert_stats s = zn_runner_expert_stats(runner);
    if (s.uses == 0) return;
    fprintf(stderr,
            "\nExpert cache: %.1f%% of %" PRIu64
            " choices were hits, the CPU computed %.1f%% at %.1f GB/s, and %" PRIu64
            " experts (%.0f MB) were uploaded\n",
            100.0 * (double)s.hits / (double)s.uses, s.uses,
            100.0 * (double)s.cpu_uses / (double)s.uses,
            s.cpu_nanoseconds ? (double)s.cpu_bytes / (double)s.cpu_nanoseconds : 0, s.uploads,
            (double)s.upload_bytes / 1e6);
}

void zn_instance_clear(zn_instance *i) {
    if (i->profile) zn_profile_print(i->profile, stderr);
    if (i->profile) print_expert_stats(i->deployment.runner);
    zn_profile_destroy(i->profile);
    zn_scheduler_destroy(i->scheduler);
    zn_batcher_destroy(i->batcher);
    zn_deployment_clear(&i->deployment);
    zn_graph_destroy(i->graph);
    zn_host_unwatch(&i->watch);
    zn_host_unwatch(&i->drafter_watch);
    *i = (zn_instance){0};
}
