/* The worker as other threads see it: its report, and the jobs that they queue. */
#include <stdlib.h>

#include "models/worker_state.h"

srv_worker_report srv_worker_look(srv_worker *w) {
    pthread_mutex_lock(&w->lock);
    srv_worker_report report = w->report;
    report.chosen = report.loading ? report.loading : w->latest;
    for (const srv_job *job = w->queue; job; job = job->next) report.chosen = job->model;
    pthread_mutex_unlock(&w->lock);
    return report;
}

/* ---- Jobs ---- */

static bool enqueue(srv_worker *w, srv_job *job, srv_fault *fault) {
    if (w->stopping) return srv_shutting_down(fault);
    if (w->report.n_active + w->report.n_queued >= w->max_jobs)
        return srv_fail(fault, 429, "queue_full", NULL,
                        "%u requests are running or waiting; try again shortly, or raise "
                        "server.queue",
                        w->max_jobs);
    srv_job **link = &w->queue;
    while (*link) link = &(*link)->next;
    *link = job;
    w->report.n_queued++;
    pthread_cond_signal(&w->has_work);
    return true;
}

static void free_job(srv_job *job) {
    srv_generation_free(&job->generation);
    srv_events_free(&job->events);
    zn_wakeup_close(job->signal);
    free(job);
}

static srv_job *new_job(srv_worker *w, srv_model *model, srv_fault *fault) {
    srv_job *job = malloc(sizeof *job);
    zn_wakeup signal;
    if (!job || !zn_wakeup_open(&signal)) {
        free(job);
        (void)srv_fail(fault, 503, "overloaded", NULL,
                       "the server is out of memory or of open files; try again shortly");
        return NULL;
    }
    *job =
        (srv_job){.worker = w, .model = model, .signal = signal, .submitted = zn_clock_seconds()};
    return job;
}

/* Frees a job that is not ready or finds no room. */
static srv_job *submit(srv_job *job, bool ready, srv_fault *fault) {
    pthread_mutex_lock(&job->worker->lock);
    bool queued = ready && enqueue(job->worker, job, fault);
    pthread_mutex_unlock(&job->worker->lock);
    if (!queued) free_job(job);
    return queued ? job : NULL;
}

srv_job *srv_job_submit(srv_worker *w, const srv_task *task, srv_fault *fault) {
    if (!srv_task_fits(task, task->model->context, fault)) return NULL;
    srv_job *job = new_job(w, task->model, fault);
    if (!job) return NULL;
    job->task = task;
    return submit(job, srv_generation_prepare(&job->generation, task, fault), fault);
}

srv_job *srv_job_load(srv_worker *w, srv_model *model, srv_fault *fault) {
    srv_job *job = new_job(w, model, fault);
    return job ? submit(job, true, fault) : NULL;
}

zn_wakeup srv_job_signal(const srv_job *job) {
    return job->signal;
}

const srv_event *srv_job_take(srv_job *job, srv_events *events) {
    zn_wakeup_lower(job->signal);
    pthread_mutex_lock(&job->worker->lock);
    srv_events_move(events, &job->events);
    bool ended = job->state == SRV_JOB_ENDED;
    pthread_mutex_unlock(&job->worker->lock);
    return ended ? &job->last : NULL;
}

void srv_job_close(srv_job *job) {
    if (!job) return;
    srv_worker *w = job->worker;
    job->abandoned = true;
    pthread_mutex_lock(&w->lock);
    if (job->state == SRV_JOB_QUEUED) srv_worker_dequeue(w, job);
    while (job->state == SRV_JOB_RUNNING) pthread_cond_wait(&w->job_ended, &w->lock);
    pthread_mutex_unlock(&w->lock);
    free_job(job);
}

/* ---- Unloading ---- */

static bool is_meant(const srv_model *model, const char *name) {
    return name ? srv_model_is(model, name) : model != NULL;
}

/* With the lock held. */
static bool may_unload(const srv_worker *w, const char *name, bool force, srv_fault *fault) {
    const srv_model *loaded = is_meant(w->report.model, name) ? w->report.model : NULL;
    if (loaded && !force)
        return srv_fail(fault, 409, NULL, "model", "%s is loaded; unload it first", loaded->name);
    const srv_model *busy = w->queue || w->report.n_active || w->report.loading ? loaded : NULL;
    if (is_meant(w->report.loading, name)) busy = w->report.loading;
    for (const srv_job *job = w->queue; job; job = job->next)
        if (is_meant(job->model, name)) busy = job->model;
    return !busy || srv_fail(fault, 409, "model_busy", "model",
                             "%s is in use; wait for the requests under way", busy->name);
}

bool srv_worker_unload(srv_worker *w, const char *name, bool force, bool *unloaded,
                       srv_fault *fault) {
    srv_job *job = new_job(w, NULL, fault);
    if (!job) return false;
    pthread_mutex_lock(&w->lock);
    *unloaded = is_meant(w->report.model, name);
    bool done = may_unload(w, name, force, fault) && (!*unloaded || enqueue(w, job, fault));
    if (done && is_meant(w->latest, name)) w->latest = NULL;
    while (done && *unloaded && job->state != SRV_JOB_ENDED)
        pthread_cond_wait(&w->job_ended, &w->lock);
    pthread_mutex_unlock(&w->lock);
    free_job(job);
    return done;
}
