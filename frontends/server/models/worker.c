/* A worker is one engine's thread: it loads a model, fills the engine's slots, and steps it. */
#include <math.h>
#include <time.h>

#include "models/pool_state.h"

/* ---- These need the pool's lock ---- */

static void record(srv_histogram *histogram, double seconds) {
    for (int i = 0; i < SRV_BUCKETS; i++) histogram->buckets[i] += seconds <= srv_bucket_bound(i);
    histogram->count++;
    histogram->sum += seconds;
}

/* The job may be freed as soon as the lock is released. */
static void end_job(srv_worker *w, srv_job *job, bool succeeded) {
    srv_pool *pool = w->pool;
    if (job->state == SRV_JOB_QUEUED) {
        srv_pool_dequeue(pool, job);
    } else {
        w->n_active--;
        pool->n_active--;
    }
    srv_events_move(&job->events, &job->generation.events);
    srv_generation_free(&job->generation);
    job->last = succeeded ? (srv_event){.kind = SRV_EVENT_END, .outcome = &job->outcome}
                          : (srv_event){.kind = SRV_EVENT_FAULT, .fault = &job->fault};
    if (succeeded && job->task) record(&pool->whole, zn_clock_seconds() - job->submitted);
    if (succeeded && job->activates) pool->chosen = job->model;
    job->state = SRV_JOB_ENDED;
    zn_wakeup_raise(job->signal);
    pthread_cond_broadcast(&pool->job_ended);
}

/* ---- Loading ---- */

static void unload(srv_worker *w) {
    srv_model *model = w->model;
    if (!model) return;
    pthread_mutex_lock(&w->pool->lock);
    w->model = NULL;
    srv_pool_reroute(w->pool);
    pthread_mutex_unlock(&w->pool->lock);
    zn_engine_close(w->engine);
    w->engine = NULL;
    srv_model_release(model);
    zn_return_free_memory();
    zn_log(w->pool->stopping ? ZN_LOG_DEBUG : ZN_LOG_INFO, "server", "unloaded %s", model->name);
}

/* Loads w->loading. ZN_CANCELLED means that the pool is stopping. */
static zn_status load(srv_worker *w, zn_error *err) {
    srv_pool *pool = w->pool;
    srv_model *model = w->loading;
    zn_engine_options options = zn_serving_options(pool->n_slots);
    options.ledger = pool->ledger;
    options.cancel = &pool->stopping;
    pthread_mutex_lock(&pool->load_lock);
    zn_status st = zn_engine_open(model->model, model->settings, &options, &w->engine, err);
    pthread_mutex_unlock(&pool->load_lock);
    if (st != ZN_OK) return st;

    zn_engine_info info = zn_engine_describe(w->engine);
    if (info.context < ZN_SERVING_CONTEXT)
        zn_log(ZN_LOG_WARNING, "server",
               "the context is %u tokens, and coding agents need about %u; raise -c if the model "
               "and the memory allow",
               info.context, ZN_SERVING_CONTEXT);
    model->context = info.context;
    pthread_mutex_lock(&pool->lock);
    w->model = model;
    w->loading = NULL;
    w->loaded_at = w->used_at = ++pool->clock;
    w->why_no_mtp = srv_why_no_mtp(model->model, model->settings);
    if (!w->why_no_mtp && !info.drafts_with_mtp) w->why_no_mtp = SRV_MTP_UNUSABLE;
    w->stats = zn_engine_statistics(w->engine);
    w->memory = info.memory;
    snprintf(w->backend, sizeof w->backend, "%s", info.backend);
    srv_pool_reroute(pool);
    pthread_mutex_unlock(&pool->lock);
    zn_log(ZN_LOG_INFO, "server", "%s is ready", model->name);
    return ZN_OK;
}

/* A model that cannot be loaded fails its own jobs. The next job loads whichever it needs. */
static void switch_model(srv_worker *w) {
    srv_pool *pool = w->pool;
    srv_model *model = w->loading;
    zn_error error;
    unload(w);
    if (!model || load(w, &error) == ZN_OK || pool->stopping) return;
    zn_log(ZN_LOG_ERROR, "server", "cannot load %s: %s", model->name, error.message);
    pthread_mutex_lock(&pool->lock);
    w->loading = NULL;
    for (srv_job *job = pool->queue, *next; job; job = next) {
        next = job->next;
        if (job->model != model) continue;
        end_job(w, job,
                srv_fail(&job->fault, 500, "model_not_loaded", "model", "cannot load %s: %s",
                         model->name, error.message));
    }
    srv_pool_reroute(pool);
    pthread_mutex_unlock(&pool->lock);
    srv_model_release(model);
}

/* A worker examines the device, so that no connection's thread ever calls a module. */
static zn_status begin(srv_worker *w, zn_error *err) {
    srv_pool *pool = w->pool;
    zn_catalog_device device = {0};
    pthread_mutex_lock(&pool->load_lock);
    zn_status st = zn_catalog_probe(pool->settings, &device, err);
    pthread_mutex_unlock(&pool->load_lock);
    pthread_mutex_lock(&pool->lock);
    pool->device = device;
    pool->knows_device = st == ZN_OK;
    pool->has_probed = st == ZN_OK || w->loading;
    pthread_mutex_unlock(&pool->lock);
    if (w->loading)
        st = load(w, err);
    else if (st == ZN_OK)
        zn_log(ZN_LOG_INFO, "server",
               "the server is ready, with no model; choose one on its page, or see zinc --help");
    return st == ZN_CANCELLED ? ZN_OK : st;
}

/* ---- Running ---- */

/* It needs the lock, and returns false if the model has been idle for long enough to be unloaded.
 */
static bool wait_for_work(srv_worker *w) {
    srv_pool *pool = w->pool;
    double patience = w->engine ? zn_settings_real(pool->settings, ZN_SET_UNLOAD_AFTER) : 0;
    struct timespec limit;
    clock_gettime(CLOCK_MONOTONIC, &limit);
    double seconds, fraction = modf(patience + (double)limit.tv_nsec * 1e-9, &seconds);
    limit = (struct timespec){limit.tv_sec + (time_t)seconds, (long)(fraction * 1e9)};
    for (int late = 0; !pool->stopping && w->n_active == 0 && !srv_pool_next_job(w) &&
                       !srv_worker_must_evict(w);) {
        if (late) return false;
        late = patience > 0 ? zn_condition_wait_until(&pool->has_work, &pool->lock, &limit)
                            : pthread_cond_wait(&pool->has_work, &pool->lock);
    }
    return true;
}

/* It needs the lock, but lets go of it meanwhile, since restoring a cached prefix may wait for the
 * device. */
static void start_job(srv_worker *w, srv_job *job, uint32_t slot) {
    srv_pool *pool = w->pool;
    w->used_at = ++pool->clock;
    w->n_active++;
    pool->n_active++;
    srv_pool_dequeue(pool, job);
    job->state = SRV_JOB_RUNNING;
    pthread_mutex_unlock(&pool->lock);
    bool started = srv_generation_start(&job->generation, w->engine, slot, &job->fault);
    pthread_mutex_lock(&pool->lock);
    if (started)
        w->slots[slot] = job;
    else
        end_job(w, job, false);
}

/* It needs the lock, and returns the job that must wait for a slot or for another model, if any. */
static srv_job *fill_slots(srv_worker *w) {
    uint32_t slot = 0, n_slots = w->pool->n_slots;
    srv_job *job;
    while ((job = srv_pool_next_job(w)) && job->model == w->model) {
        while (slot < n_slots && w->slots[slot]) slot++;
        if (!job->task)
            end_job(w, job, true);
        else if (slot < n_slots)
            start_job(w, job, slot);
        else
            break;
    }
    return job;
}

/* Waits for work and starts what it can. Returns true if the model must first be replaced, by
 * w->loading or by none. */
static bool admit(srv_worker *w) {
    srv_pool *pool = w->pool;
    pthread_mutex_lock(&pool->lock);
    bool switches = !wait_for_work(w);
    const srv_job *waiting = pool->stopping ? NULL : fill_slots(w);
    if (waiting && w->n_active == 0) {
        switches = true;
        srv_model_hold_again(w->loading = waiting->model);
        srv_pool_reroute(pool);
    }
    pthread_mutex_unlock(&pool->lock);
    return switches;
}

static void publish(srv_worker *w) {
    srv_pool *pool = w->pool;
    zn_engine_stats stats = zn_engine_statistics(w->engine);
    pthread_mutex_lock(&pool->lock);
    w->stats = stats;
    pool->has_failed |= w->status != ZN_OK;
    pthread_mutex_unlock(&pool->lock);
    for (uint32_t slot = 0; slot < pool->n_slots; slot++) {
        srv_job *job = w->slots[slot];
        if (!job) continue;
        const zn_result *result = zn_engine_result(w->engine, slot);
        bool ended = result->finish != ZN_FINISH_NOT_YET;
        bool has_events = job->generation.events.first != NULL;
        bool succeeded =
            ended && srv_generation_finish(&job->generation, result, &job->outcome, &job->fault);
        pthread_mutex_lock(&pool->lock);
        if (!job->timed && result->n_generated > 0)
            record(&pool->first_token, zn_clock_seconds() - job->submitted);
        job->timed = result->n_generated > 0;
        srv_events_move(&job->events, &job->generation.events);
        if (ended) end_job(w, job, succeeded);
        pthread_mutex_unlock(&pool->lock);
        if (ended)
            w->slots[slot] = NULL;
        else if (has_events)
            zn_wakeup_raise(job->signal);
    }
}

static void step(srv_worker *w) {
    uint64_t cache_limit = w->pool->cache_limit;
    zn_engine_limit_cache(w->engine, cache_limit);
    if (w->stats.cache_ram_bytes > cache_limit) zn_return_free_memory();
    bool cancelled = false;
    for (uint32_t slot = 0; slot < w->pool->n_slots; slot++) {
        if (!w->slots[slot] || !(w->slots[slot]->abandoned || w->pool->stopping)) continue;
        zn_engine_cancel(w->engine, slot);
        cancelled = true;
    }
    /* A slot that was just freed is filled again before the next step. */
    if (!cancelled && zn_engine_busy(w->engine)) w->status = zn_engine_step(w->engine, &w->error);
    publish(w);
}

/* A worker that fails, as when its device is lost, stops the whole pool. */
void *srv_worker_main(void *worker) {
    srv_worker *w = worker;
    srv_pool *pool = w->pool;
    if (w == pool->workers) w->status = begin(w, &w->error);
    while (w->status == ZN_OK && !(pool->stopping && w->n_active == 0)) {
        if (admit(w))
            switch_model(w);
        else if (w->engine)
            step(w);
    }
    srv_pool_stop(pool);
    pthread_mutex_lock(&pool->lock);
    pool->has_failed |= w->status != ZN_OK;
    while (pool->queue) end_job(w, pool->queue, srv_shutting_down(&pool->queue->fault));
    pthread_mutex_unlock(&pool->lock);
    unload(w);
    return NULL;
}
