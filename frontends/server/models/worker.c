/* The engine's thread: it loads models, fills slots and steps. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "models/worker_state.h"

/* ---- With the lock held ---- */

void srv_worker_dequeue(srv_worker *w, srv_job *job) {
    srv_job **link = &w->queue;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
    w->report.n_queued--;
}

static void record(srv_histogram *histogram, double seconds) {
    for (int i = 0; i < SRV_BUCKETS; i++) histogram->buckets[i] += seconds <= srv_bucket_bound(i);
    histogram->count++;
    histogram->sum += seconds;
}

/* The job may be freed as soon as the lock is released. */
static void end_job(srv_worker *w, srv_job *job, bool succeeded) {
    if (job->state == SRV_JOB_QUEUED)
        srv_worker_dequeue(w, job);
    else
        w->report.n_active--;
    srv_events_move(&job->events, &job->generation.events);
    srv_generation_free(&job->generation);
    job->last = succeeded ? (srv_event){.kind = SRV_EVENT_END, .outcome = &job->outcome}
                          : (srv_event){.kind = SRV_EVENT_FAULT, .fault = &job->fault};
    if (succeeded && job->task) record(&w->report.whole, zn_clock_seconds() - job->submitted);
    job->state = SRV_JOB_ENDED;
    zn_wakeup_raise(job->signal);
    pthread_cond_broadcast(&w->job_ended);
}

/* ---- Loading ---- */

static void unload(srv_worker *w) {
    srv_model *model = w->report.model;
    if (!model) return;
    pthread_mutex_lock(&w->lock);
    w->report.model = NULL;
    w->report.engine = (zn_engine_stats){0};
    w->report.memory = (zn_memory){0};
    pthread_mutex_unlock(&w->lock);
    zn_engine_close(w->engine);
    w->engine = NULL;
    srv_model_release(model);
    zn_return_free_memory();
    zn_log(w->stopping ? ZN_LOG_DEBUG : ZN_LOG_INFO, "server", "unloaded %s", model->name);
}

/* Of the model that the report has as loading. */
static zn_status load(srv_worker *w, zn_error *err) {
    srv_model *model = w->report.loading;
    const zn_engine_options options = zn_serving_options(w->n_slots);
    zn_status st = zn_engine_open(model->model, model->settings, &options, &w->engine, err);
    if (st != ZN_OK) return st;

    zn_engine_info info = zn_engine_describe(w->engine);
    if (info.context < ZN_SERVING_CONTEXT)
        zn_log(ZN_LOG_WARNING, "server",
               "the context is %u tokens, and coding agents need about %u; raise -c if the model "
               "and the memory allow",
               info.context, ZN_SERVING_CONTEXT);
    model->context = info.context;
    pthread_mutex_lock(&w->lock);
    w->report.phase = SRV_READY;
    w->report.model = w->latest = model;
    w->report.loading = NULL;
    w->report.why_no_mtp = srv_why_no_mtp(model->model, model->settings);
    if (!w->report.why_no_mtp && !info.drafts_with_mtp) w->report.why_no_mtp = SRV_MTP_UNUSABLE;
    w->report.engine = zn_engine_statistics(w->engine);
    w->report.memory = info.memory;
    snprintf(w->report.backend, sizeof w->report.backend, "%s", info.backend);
    pthread_mutex_unlock(&w->lock);
    zn_log(ZN_LOG_INFO, "server", "%s is ready", model->name);
    return ZN_OK;
}

/* A model that cannot be loaded fails its own jobs. The next job loads whichever it needs. */
static void switch_model(srv_worker *w) {
    srv_model *model = w->report.loading;
    zn_error error;
    unload(w);
    if (!model || load(w, &error) == ZN_OK) return;
    zn_log(ZN_LOG_ERROR, "server", "cannot load %s: %s", model->name, error.message);
    pthread_mutex_lock(&w->lock);
    w->report.phase = SRV_READY;
    w->report.loading = NULL;
    for (srv_job *job = w->queue, *next; job; job = next) {
        next = job->next;
        if (job->model != model) continue;
        end_job(w, job,
                srv_fail(&job->fault, 500, "model_not_loaded", "model", "cannot load %s: %s",
                         model->name, error.message));
    }
    pthread_mutex_unlock(&w->lock);
    srv_model_release(model);
}

/* The device is examined here, so that no other thread ever calls a module. */
static zn_status begin(srv_worker *w, zn_error *err) {
    zn_catalog_device device = {0};
    zn_status st = zn_catalog_probe(w->settings, &device, err);
    bool has_model = w->report.loading != NULL;
    pthread_mutex_lock(&w->lock);
    w->report.device = device;
    w->report.knows_device = st == ZN_OK;
    if (!has_model && st == ZN_OK) w->report.phase = SRV_READY;
    pthread_mutex_unlock(&w->lock);
    if (has_model) return load(w, err);
    if (st == ZN_OK)
        zn_log(ZN_LOG_INFO, "server",
               "the server is ready, with no model; choose one on its page, or see zinc --help");
    return st;
}

/* ---- Running ---- */

/* With the lock held. False if the loaded model has been idle for long enough to be unloaded. */
static bool wait_for_work(srv_worker *w) {
    double patience = w->engine ? zn_settings_real(w->settings, ZN_SET_UNLOAD_AFTER) : 0;
    struct timespec limit;
    clock_gettime(CLOCK_MONOTONIC, &limit);
    double seconds, fraction = modf(patience + (double)limit.tv_nsec * 1e-9, &seconds);
    limit = (struct timespec){limit.tv_sec + (time_t)seconds, (long)(fraction * 1e9)};
    for (int late = 0; !w->stopping && !w->queue && w->report.n_active == 0;) {
        if (late) return false;
        late = patience > 0 ? zn_condition_wait_until(&w->has_work, &w->lock, &limit)
                            : pthread_cond_wait(&w->has_work, &w->lock);
    }
    return true;
}

/* With the lock held. */
static void fill_slots(srv_worker *w) {
    for (uint32_t slot = 0; w->queue && w->queue->model == w->report.model;) {
        srv_job *job = w->queue;
        if (!job->task) {
            end_job(w, job, true);
            continue;
        }
        while (slot < w->n_slots && w->slots[slot]) slot++;
        if (slot == w->n_slots) return;
        srv_worker_dequeue(w, job);
        job->state = SRV_JOB_RUNNING;
        w->report.n_active++;
        if (srv_generation_start(&job->generation, w->engine, slot, &job->fault))
            w->slots[slot] = job;
        else
            end_job(w, job, false);
    }
}

/* Waits for work and starts what it can. True if the model must first be replaced, by the one that
 * the report then has as loading, or by none. */
static bool admit(srv_worker *w) {
    pthread_mutex_lock(&w->lock);
    bool switches = !wait_for_work(w);
    fill_slots(w);
    if (w->queue && w->report.n_active == 0 && !w->stopping) {
        switches = true;
        w->report.loading = w->queue->model;
        srv_model_hold_again(w->report.loading);
        if (w->report.loading) w->report.phase = SRV_LOADING;
    }
    pthread_mutex_unlock(&w->lock);
    return switches;
}

static void publish(srv_worker *w) {
    zn_engine_stats stats = zn_engine_statistics(w->engine);
    pthread_mutex_lock(&w->lock);
    w->report.engine = stats;
    if (w->status != ZN_OK) w->report.phase = SRV_FAILED;
    pthread_mutex_unlock(&w->lock);
    for (uint32_t slot = 0; slot < w->n_slots; slot++) {
        srv_job *job = w->slots[slot];
        if (!job) continue;
        const zn_result *result = zn_engine_result(w->engine, slot);
        bool ended = result->finish != ZN_FINISH_NOT_YET;
        bool has_events = job->generation.events.first != NULL;
        bool succeeded =
            ended && srv_generation_finish(&job->generation, result, &job->outcome, &job->fault);
        pthread_mutex_lock(&w->lock);
        if (!job->timed && result->n_generated > 0)
            record(&w->report.first_token, zn_clock_seconds() - job->submitted);
        job->timed = result->n_generated > 0;
        srv_events_move(&job->events, &job->generation.events);
        if (ended) end_job(w, job, succeeded);
        pthread_mutex_unlock(&w->lock);
        if (ended)
            w->slots[slot] = NULL;
        else if (has_events)
            zn_wakeup_raise(job->signal);
    }
}

static void step(srv_worker *w) {
    bool cancelled = false;
    for (uint32_t slot = 0; slot < w->n_slots; slot++) {
        if (!w->slots[slot] || !(w->slots[slot]->abandoned || w->stopping)) continue;
        zn_engine_cancel(w->engine, slot);
        cancelled = true;
    }
    /* A slot that was just freed is filled again before the next step. */
    if (!cancelled && zn_engine_busy(w->engine)) w->status = zn_engine_step(w->engine, &w->error);
    publish(w);
}

static void *work(void *user) {
    srv_worker *w = user;
    w->status = begin(w, &w->error);
    while (w->status == ZN_OK && !(w->stopping && w->report.n_active == 0)) {
        if (admit(w))
            switch_model(w);
        else if (w->engine)
            step(w);
    }
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    if (w->status != ZN_OK) w->report.phase = SRV_FAILED;
    while (w->queue) end_job(w, w->queue, srv_shutting_down(&w->queue->fault));
    pthread_mutex_unlock(&w->lock);
    unload(w);
    return NULL;
}

/* ---- Starting and stopping ---- */

static void free_worker(srv_worker *w) {
    srv_model_release(w->report.loading);
    pthread_cond_destroy(&w->has_work);
    free(w->slots);
    free(w);
}

zn_status srv_worker_start(const zn_settings *settings, srv_model *first, srv_worker **out,
                           zn_error *err) {
    *out = NULL;
    srv_worker *w = malloc(sizeof *w);
    if (!w) return zn_fail(err, ZN_NO_MEMORY, "out of host memory; close other programs");
    uint32_t n_slots = zn_settings_integer(settings, ZN_SET_PARALLEL);
    *w = (srv_worker){.settings = settings,
                      .n_slots = n_slots,
                      .max_jobs = n_slots + zn_settings_integer(settings, ZN_SET_QUEUE),
                      .slots = calloc(n_slots, sizeof(srv_job *)),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .job_ended = PTHREAD_COND_INITIALIZER,
                      .report.loading = first};
    zn_condition_init(&w->has_work);
    srv_model_hold_again(first);
    int failure = w->slots ? zn_thread_start(&w->thread, work, w) : ENOMEM;
    if (failure) {
        free_worker(w);
        return zn_fail(
            err, ZN_FAILED,
            "cannot start the engine's thread (%s); close other programs or raise ulimit -u",
            strerror(failure));
    }
    *out = w;
    return ZN_OK;
}

void srv_worker_stop(srv_worker *w) {
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    pthread_cond_signal(&w->has_work);
    pthread_mutex_unlock(&w->lock);
}

zn_status srv_worker_destroy(srv_worker *w, zn_error *err) {
    if (!w) return ZN_OK;
    srv_worker_stop(w);
    pthread_join(w->thread, NULL);
    zn_status st = w->status;
    if (st != ZN_OK) zn_error_set(err, "%s", w->error.message);
    free_worker(w);
    return st;
}
