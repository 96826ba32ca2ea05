/* The worker pool: routes each job to the worker that has its model, and reports on them all. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/pool_state.h"

/* ---- Routing ---- */

srv_job *srv_pool_first_for(const srv_pool *pool, const srv_model *model) {
    srv_job *job = pool->queue;
    while (job && job->model != model) job = job->next;
    return job;
}

srv_job *srv_pool_next_job(const srv_worker *w) {
    srv_job *job = srv_pool_first_for(w->pool, w->model);
    return job && job->submitted <= w->closes_at ? job : NULL;
}

static bool is_served(srv_pool *pool, const srv_model *model) {
    SRV_EACH_WORKER (w, pool)
        if (w->model == model || w->loading == model) return true;
    return false;
}

srv_job *srv_pool_first_unserved(srv_pool *pool) {
    srv_job *job = pool->queue;
    while (job && is_served(pool, job->model)) job = job->next;
    return job;
}

uint32_t srv_pool_count_loaded(srv_pool *pool) {
    uint32_t count = 0;
    SRV_EACH_WORKER (w, pool) count += w->model != NULL;
    return count;
}

void srv_pool_wake(srv_pool *pool) {
    pthread_cond_broadcast(&pool->has_work);
}

void srv_pool_dequeue(srv_pool *pool, srv_job *job) {
    srv_job **link = &pool->queue;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
    pool->n_queued--;
    if (pool->allocator || pool->queue) srv_pool_wake(pool);
}

void srv_worker_dismiss(srv_worker *w) {
    w->must_unload = true;
    w->closes_at = -INFINITY;
    srv_pool_wake(w->pool);
}

/* ---- The report ---- */

void srv_add_statistics(zn_engine_stats *total, const zn_engine_stats *more, bool is_loaded) {
    total->steps += more->steps;
    total->preemptions += more->preemptions;
    total->requests += more->requests;
    total->cache_hits += more->cache_hits;
    total->prompt_tokens += more->prompt_tokens;
    total->reused_tokens += more->reused_tokens;
    total->generated_tokens += more->generated_tokens;
    total->spilled_bytes += more->spilled_bytes;
    total->restored_bytes += more->restored_bytes;
    total->disk_written_bytes += more->disk_written_bytes;
    total->disk_read_bytes += more->disk_read_bytes;
    for (size_t i = 0; i < ZN_DRAFTER_COUNT; i++) {
        total->drafts[i].steps += more->drafts[i].steps;
        total->drafts[i].drafted += more->drafts[i].drafted;
        total->drafts[i].accepted += more->drafts[i].accepted;
    }
    total->experts.uses += more->experts.uses;
    total->experts.hits += more->experts.hits;
    total->experts.cpu_uses += more->experts.cpu_uses;
    total->experts.uploads += more->experts.uploads;
    total->experts.upload_bytes += more->experts.upload_bytes;
    if (!is_loaded) return;
    total->n_running += more->n_running;
    total->n_waiting += more->n_waiting;
    total->n_preempted += more->n_preempted;
    total->n_cache_entries += more->n_cache_entries;
    total->n_disk_writes += more->n_disk_writes;
    total->kv_tokens += more->kv_tokens;
    total->kv_tokens_used += more->kv_tokens_used;
    total->kv_tokens_cached += more->kv_tokens_cached;
    total->window_tokens_used += more->window_tokens_used;
    total->recurrent_states_used += more->recurrent_states_used;
    total->cache_ram_bytes += more->cache_ram_bytes;
}

static void add_model(srv_pool_report *report, const srv_worker *w) {
    srv_loaded_model *row = &report->loaded[report->n_loaded++];
    *row = (srv_loaded_model){
        .model = w->model,
        .why_no_mtp = w->why_no_mtp,
        .total_bytes = w->info.total_bytes,
        .gpu_bytes = w->info.gpu_bytes,
        .kv_tokens = w->stats.kv_tokens,
        .n_active = w->n_active,
        .seconds_left = w->n_active ? w->keep_alive : srv_worker_expiry(w) - zn_clock_seconds()};
    memcpy(row->backend, w->backend, sizeof row->backend);
    report->memory.weight_bytes += w->info.memory.weight_bytes;
    report->memory.kv_bytes += w->info.memory.kv_bytes;
    report->memory.recurrent_bytes += w->info.memory.recurrent_bytes;
    report->memory.scratch_bytes += w->info.memory.scratch_bytes;
    report->memory.others_bytes += w->info.draft_bytes;
    srv_add_statistics(&report->engine, &w->stats, true);
}

static int compare_use(const void *a, const void *b) {
    double first = (*(srv_worker *const *)a)->used_at, second = (*(srv_worker *const *)b)->used_at;
    return (first < second) - (first > second);
}

static void add_models(srv_pool *pool, srv_pool_report *report) {
    srv_worker *loaded[ZN_MAX_LOADED_MODELS];
    size_t count = 0;
    SRV_EACH_WORKER (w, pool) {
        if (w->loading) report->loading = w->loading;
        if (w->model) loaded[count++] = w;
    }
    qsort(loaded, count, sizeof(srv_worker *), compare_use);
    for (size_t i = 0; i < count; i++) add_model(report, loaded[i]);
    report->model = report->loaded[0].model;
}

const srv_loaded_model *srv_report_find(const srv_pool_report *report, const srv_model *model) {
    for (uint32_t i = 0; i < report->n_loaded; i++)
        if (report->loaded[i].model == model) return &report->loaded[i];
    return NULL;
}

srv_pool_report srv_pool_look(srv_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    srv_pool_report report = {.chosen = pool->chosen,
                              .device = pool->device,
                              .knows_device = pool->knows_device,
                              .n_active = pool->n_active,
                              .n_queued = pool->n_queued,
                              .engine = pool->retired,
                              .first_token = pool->first_token,
                              .whole = pool->whole};
    for (const srv_job *job = pool->queue; job; job = job->next)
        if (job->activates && job->submitted > pool->chosen_at) report.chosen = job->model;
    report.chosen = srv_model_newest(report.chosen);
    add_models(pool, &report);
    report.engine.cache_ram_bytes += pool->shelf.bytes;
    bool is_loading = !pool->has_probed || (report.loading && !report.model);
    report.phase = is_loading ? SRV_LOADING : SRV_READY;
    if (pool->has_failed) report.phase = SRV_FAILED;
    pthread_mutex_unlock(&pool->lock);
    return report;
}

/* Loaded models have equal shares, and the shelf has what they leave, within the setting. */
void srv_pool_limit_cache(srv_pool *pool, uint64_t ram_bytes) {
    pthread_mutex_lock(&pool->lock);
    uint32_t n_loaded = srv_pool_count_loaded(pool);
    pool->cache_limit = ram_bytes / (n_loaded ? n_loaded : 1);
    SRV_EACH_WORKER (w, pool) {
        if (srv_worker_must_evict(w)) srv_pool_wake(pool);
        uint64_t held = w->model ? w->stats.cache_ram_bytes : 0;
        ram_bytes -= held < ram_bytes ? held : ram_bytes;
    }
    pthread_mutex_unlock(&pool->lock);
    uint64_t most = (uint64_t)zn_settings_integer(pool->settings, ZN_SET_CACHE_RAM) << 20;
    srv_shelf_limit(&pool->shelf, ram_bytes < most ? ram_bytes : most);
}

void srv_pool_forget(srv_pool *pool, const char *name) {
    zn_parked_cache_destroy(srv_shelf_take(&pool->shelf, name));
}

/* ---- Starting and stopping ---- */

static zn_status start_threads(srv_pool *pool, zn_error *err) {
    SRV_EACH_WORKER (w, pool) {
        w->slots = calloc(ZN_MAX_SLOTS, sizeof(srv_job *));
        int failure = w->slots ? zn_thread_start(&w->thread, srv_worker_main, w) : ENOMEM;
        if (failure)
            return zn_fail(
                err, ZN_FAILED,
                "cannot start the engine's thread (%s); close other programs or raise ulimit -u",
                strerror(failure));
        pool->n_threads++;
    }
    return ZN_OK;
}

zn_status srv_pool_start(const zn_settings *settings, srv_model *first, srv_pool **out,
                         zn_error *err) {
    *out = NULL;
    uint32_t n_workers = zn_settings_integer(settings, ZN_SET_MAX_MODELS) + 1;
    srv_pool *pool = calloc(1, sizeof *pool + n_workers * sizeof(srv_worker));
    if (!pool) return zn_fail(err, ZN_NO_MEMORY, "out of host memory; close other programs");
    *pool = (srv_pool){.settings = settings,
                       .n_slots = zn_settings_integer(settings, ZN_SET_PARALLEL),
                       .shelf = SRV_SHELF_INIT,
                       .cache_limit = UINT64_MAX,
                       .chosen = first,
                       .allocator = pool->workers,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .job_ended = PTHREAD_COND_INITIALIZER,
                       .n_workers = n_workers};
    zn_condition_init(&pool->has_work);
    SRV_EACH_WORKER (w, pool) w->pool = pool;
    srv_model_hold_again(pool->workers->loading = first);
    zn_status st = zn_ledger_create(&pool->ledger, err);
    if (st == ZN_OK) st = start_threads(pool, err);
    if (st != ZN_OK) {
        srv_pool_destroy(pool, NULL);
        return st;
    }
    *out = pool;
    return ZN_OK;
}

void srv_pool_stop(srv_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    srv_pool_wake(pool);
    pthread_mutex_unlock(&pool->lock);
}

zn_status srv_pool_destroy(srv_pool *pool, zn_error *err) {
    if (!pool) return ZN_OK;
    srv_pool_stop(pool);
    for (uint32_t i = 0; i < pool->n_threads; i++) pthread_join(pool->workers[i].thread, NULL);
    zn_status st = ZN_OK;
    SRV_EACH_WORKER (w, pool) {
        if (st == ZN_OK && w->status != ZN_OK) st = zn_fail(err, w->status, "%s", w->error.message);
        srv_model_release(w->loading);
        free(w->slots);
    }
    srv_shelf_limit(&pool->shelf, 0);
    zn_ledger_destroy(pool->ledger);
    pthread_cond_destroy(&pool->has_work);
    free(pool);
    return st;
}
