/* The worker pool: routes each job to the worker that has its model, and swaps models by LRU. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "models/pool_state.h"

/* ---- Routing ---- */

static uint64_t last_use(const srv_worker *w) {
    return w->model ? w->used_at : 0;
}

/* Returns NULL while every worker is loading some other model. */
static const srv_worker *worker_for(const srv_pool *pool, const srv_job *job) {
    if (job->to_empty) return job->to_empty;
    const srv_worker *victim = NULL;
    for (const srv_worker *w = pool->workers; w < pool->workers + pool->n_workers; w++) {
        if (w->model == job->model || w->loading == job->model) return w;
        if (!w->loading && (!victim || last_use(w) < last_use(victim))) victim = w;
    }
    return victim;
}

srv_job *srv_pool_next_job(srv_worker *w) {
    srv_job *job = w->pool->queue;
    while (job && worker_for(w->pool, job) != w) job = job->next;
    return job;
}

void srv_pool_reroute(srv_pool *pool) {
    if (pool->queue) pthread_cond_broadcast(&pool->has_work);
}

void srv_pool_dequeue(srv_pool *pool, srv_job *job) {
    srv_job **link = &pool->queue;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
    pool->n_queued--;
    srv_pool_reroute(pool);
}

/* ---- The report ---- */

srv_worker *srv_pool_newest(srv_pool *pool) {
    srv_worker *newest = NULL;
    for (srv_worker *w = pool->workers; w < pool->workers + pool->n_workers; w++)
        if (w->model && (!newest || w->loaded_at > newest->loaded_at)) newest = w;
    return newest;
}

srv_pool_report srv_pool_look(srv_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    srv_pool_report report = {.device = pool->device,
                              .knows_device = pool->knows_device,
                              .n_active = pool->n_active,
                              .n_queued = pool->n_queued,
                              .first_token = pool->first_token,
                              .whole = pool->whole};
    for (const srv_worker *w = pool->workers; w < pool->workers + pool->n_workers; w++) {
        if (w->loading) report.loading = w->loading;
        if (w->model) report.cache_ram_bytes += w->stats.cache_ram_bytes;
    }
    report.phase = report.loading || !pool->has_probed ? SRV_LOADING : SRV_READY;
    if (pool->has_failed) report.phase = SRV_FAILED;
    report.chosen = pool->chosen;
    for (const srv_job *job = pool->queue; job; job = job->next)
        if (job->activates) report.chosen = job->model;
    report.chosen = srv_model_newest(report.chosen);
    const srv_worker *shown = srv_pool_newest(pool);
    if (shown) {
        report.model = shown->model;
        report.why_no_mtp = shown->why_no_mtp;
        report.memory = shown->memory;
        report.engine = shown->stats;
        memcpy(report.backend, shown->backend, sizeof report.backend);
    }
    pthread_mutex_unlock(&pool->lock);
    return report;
}

void srv_pool_limit_cache(srv_pool *pool, uint64_t ram_bytes) {
    pthread_mutex_lock(&pool->lock);
    pool->cache_limit = ram_bytes / pool->n_workers;
    for (const srv_worker *w = pool->workers; w < pool->workers + pool->n_workers; w++)
        if (srv_worker_must_evict(w)) pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
}

/* ---- Starting and stopping ---- */

static zn_status start_threads(srv_pool *pool, zn_error *err) {
    for (srv_worker *w = pool->workers; w < pool->workers + pool->n_workers; w++) {
        w->pool = pool;
        w->slots = calloc(pool->n_slots, sizeof(srv_job *));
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

zn_status srv_pool_start(const zn_settings *settings, uint32_t n_workers, srv_model *first,
                         srv_pool **out, zn_error *err) {
    *out = NULL;
    srv_pool *pool = calloc(1, sizeof *pool + n_workers * sizeof(srv_worker));
    if (!pool) return zn_fail(err, ZN_NO_MEMORY, "out of host memory; close other programs");
    uint32_t n_slots = zn_settings_integer(settings, ZN_SET_PARALLEL);
    *pool =
        (srv_pool){.settings = settings,
                   .n_slots = n_slots,
                   .max_jobs = n_workers * n_slots + zn_settings_integer(settings, ZN_SET_QUEUE),
                   .cache_limit = UINT64_MAX,
                   .chosen = first,
                   .load_lock = PTHREAD_MUTEX_INITIALIZER,
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .job_ended = PTHREAD_COND_INITIALIZER,
                   .n_workers = n_workers};
    zn_condition_init(&pool->has_work);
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
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
}

zn_status srv_pool_destroy(srv_pool *pool, zn_error *err) {
    if (!pool) return ZN_OK;
    srv_pool_stop(pool);
    for (uint32_t i = 0; i < pool->n_threads; i++) pthread_join(pool->workers[i].thread, NULL);
    zn_status st = ZN_OK;
    for (srv_worker *w = pool->workers; w < pool->workers + pool->n_workers; w++) {
        if (st == ZN_OK && w->status != ZN_OK) st = zn_fail(err, w->status, "%s", w->error.message);
        srv_model_release(w->loading);
        free(w->slots);
    }
    zn_ledger_destroy(pool->ledger);
    pthread_cond_destroy(&pool->has_work);
    free(pool);
    return st;
}
