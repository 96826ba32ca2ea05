/* The request queue as connections see it: they submit jobs, take their events, and cancel them. */
#include <stdlib.h>

#include "models/pool_state.h"

/* ---- Jobs ---- */

static bool enqueue(srv_pool *pool, srv_job *job, srv_fault *fault) {
    if (pool->stopping) return srv_shutting_down(fault);
    if (pool->n_active + pool->n_queued >= pool->max_jobs)
        return srv_fail(fault, 429, "queue_full", NULL,
                        "%u requests are running or waiting; try again shortly, or raise "
                        "server.queue",
                        pool->max_jobs);
    srv_job **link = &pool->queue;
    while (*link) link = &(*link)->next;
    *link = job;
    pool->n_queued++;
    srv_pool_reroute(pool);
    return true;
}

static void free_job(srv_job *job) {
    srv_generation_free(&job->generation);
    srv_events_free(&job->events);
    zn_wakeup_close(job->signal);
    free(job);
}

static srv_job *new_job(srv_pool *pool, srv_model *model, srv_fault *fault) {
    srv_job *job = malloc(sizeof *job);
    zn_wakeup signal;
    if (!job || !zn_wakeup_open(&signal)) {
        free(job);
        (void)srv_fail(fault, 503, "overloaded", NULL,
                       "the server is out of memory or of open files; try again shortly");
        return NULL;
    }
    *job =
        (srv_job){.pool = pool, .model = model, .signal = signal, .submitted = zn_clock_seconds()};
    return job;
}

/* Frees a job that is not ready or finds no room. */
static srv_job *submit(srv_job *job, bool ready, srv_fault *fault) {
    pthread_mutex_lock(&job->pool->lock);
    bool queued = ready && enqueue(job->pool, job, fault);
    pthread_mutex_unlock(&job->pool->lock);
    if (!queued) free_job(job);
    return queued ? job : NULL;
}

srv_job *srv_job_submit(srv_pool *pool, const srv_task *task, srv_fault *fault) {
    if (!srv_task_fits(task, task->model->context, fault)) return NULL;
    srv_job *job = new_job(pool, task->model, fault);
    if (!job) return NULL;
    job->task = task;
    return submit(job, srv_generation_prepare(&job->generation, task, fault), fault);
}

srv_job *srv_job_load(srv_pool *pool, srv_model *model, bool activates, srv_fault *fault) {
    srv_job *job = new_job(pool, model, fault);
    if (!job) return NULL;
    job->activates = activates;
    return submit(job, true, fault);
}

zn_wakeup srv_job_signal(const srv_job *job) {
    return job->signal;
}

const srv_event *srv_job_take(srv_job *job, srv_events *events) {
    zn_wakeup_lower(job->signal);
    pthread_mutex_lock(&job->pool->lock);
    srv_events_move(events, &job->events);
    bool ended = job->state == SRV_JOB_ENDED;
    pthread_mutex_unlock(&job->pool->lock);
    return ended ? &job->last : NULL;
}

void srv_job_close(srv_job *job) {
    if (!job) return;
    srv_pool *pool = job->pool;
    job->abandoned = true;
    pthread_mutex_lock(&pool->lock);
    if (job->state == SRV_JOB_QUEUED) srv_pool_dequeue(pool, job);
    while (job->state == SRV_JOB_RUNNING) pthread_cond_wait(&pool->job_ended, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    free_job(job);
}

/* ---- Unloading ---- */

static bool is_meant(const srv_model *model, const char *name) {
    return name ? srv_model_is(model, name) : model != NULL;
}

/* It needs the lock, and returns NULL if no such model is loaded. */
static srv_worker *holder_of(srv_pool *pool, const char *name) {
    if (!name) return srv_pool_newest(pool);
    for (srv_worker *w = pool->workers; w < pool->workers + pool->n_workers; w++)
        if (srv_model_is(w->model, name)) return w;
    return NULL;
}

/* It needs the lock. */
static bool may_unload(const srv_pool *pool, srv_worker *holder, const char *name, bool force,
                       srv_fault *fault) {
    if (holder && !force)
        return srv_fail(fault, 409, NULL, "model", "%s is loaded; unload it first",
                        holder->model->name);
    bool works = holder && (srv_pool_next_job(holder) || holder->n_active || holder->loading);
    const srv_model *busy = works ? holder->model : NULL;
    for (const srv_worker *w = pool->workers; w < pool->workers + pool->n_workers; w++)
        if (is_meant(w->loading, name)) busy = w->loading;
    for (const srv_job *job = pool->queue; job; job = job->next)
        if (is_meant(job->model, name)) busy = job->model;
    return !busy || srv_fail(fault, 409, "model_busy", "model",
                             "%s is in use; wait for the requests under way", busy->name);
}

bool srv_pool_unload(srv_pool *pool, const char *name, bool force, bool *unloaded,
                     srv_fault *fault) {
    srv_job *job = new_job(pool, NULL, fault);
    if (!job) return false;
    pthread_mutex_lock(&pool->lock);
    job->to_empty = holder_of(pool, name);
    *unloaded = job->to_empty != NULL;
    bool done = may_unload(pool, job->to_empty, name, force, fault) &&
                (!*unloaded || enqueue(pool, job, fault));
    const char *gone = job->to_empty ? job->to_empty->model->name : NULL;
    bool was_chosen = gone ? srv_model_is(pool->chosen, gone) : is_meant(pool->chosen, name);
    if (done && was_chosen) pool->chosen = NULL;
    while (done && *unloaded && job->state != SRV_JOB_ENDED)
        pthread_cond_wait(&pool->job_ended, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    free_job(job);
    return done;
}
