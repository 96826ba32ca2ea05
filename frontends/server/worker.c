#include "worker.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "generation.h"

struct srv_job {
    srv_worker *worker;
    const srv_task *task;
    int signal;
    double submitted;
    atomic_bool abandoned;

    /* Under the worker's lock. */
    enum { QUEUED, RUNNING, ENDED } state;
    srv_job *next; /* in the queue */
    srv_events events;

    /* The worker's until the job has ended. The last event needs no memory, so it cannot be lost.
     */
    srv_generation generation;
    bool timed;
    srv_event last;
    srv_outcome outcome;
    srv_fault fault;
};

struct srv_worker {
    const zn_server_options *options;
    uint32_t n_slots, max_jobs;
    pthread_t thread;
    atomic_bool stopping;

    /* The worker's own. It alone writes the report too, but for n_queued. */
    zn_engine *engine;
    srv_job **slots;
    zn_status status;
    zn_error error;

    pthread_mutex_t lock;
    pthread_cond_t has_work, job_ended;
    srv_job *queue;
    srv_worker_report report;
    uint32_t *contexts; /* for each model */
};

/* ---- With the lock held ---- */

static void dequeue(srv_worker *w, srv_job *job) {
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
    if (job->state == QUEUED)
        dequeue(w, job);
    else
        w->report.n_active--;
    srv_events_move(&job->events, &job->generation.events);
    srv_generation_free(&job->generation);
    job->last = succeeded ? (srv_event){.kind = SRV_EVENT_END, .outcome = &job->outcome}
                          : (srv_event){.kind = SRV_EVENT_FAULT, .fault = &job->fault};
    if (succeeded) record(&w->report.whole, zn_clock_seconds() - job->submitted);
    job->state = ENDED;
    eventfd_write(job->signal, 1);
    pthread_cond_broadcast(&w->job_ended);
}

/* ---- The worker's thread ---- */

static zn_status load(srv_worker *w, const zn_server_model *model, zn_error *err) {
    pthread_mutex_lock(&w->lock);
    w->report.phase = SRV_LOADING;
    w->report.model = NULL;
    w->report.engine = (zn_engine_stats){0};
    pthread_mutex_unlock(&w->lock);
    zn_engine_close(w->engine);
    const zn_engine_options options = {
        .n_slots = w->n_slots, .context = SRV_DEFAULT_CONTEXT, .serving = true};
    zn_status st = zn_engine_open(model->model, model->settings, &options, &w->engine, err);
    if (st != ZN_OK) return st;

    zn_engine_info info = zn_engine_describe(w->engine);
    if (info.context < SRV_DEFAULT_CONTEXT)
        zn_log(ZN_LOG_WARNING, "server",
               "the context is %u tokens, and coding agents need about %u; raise -c if the model "
               "and the memory allow",
               info.context, SRV_DEFAULT_CONTEXT);
    pthread_mutex_lock(&w->lock);
    w->report.phase = SRV_READY;
    w->report.model = model;
    w->report.engine = zn_engine_statistics(w->engine);
    snprintf(w->report.backend, sizeof w->report.backend, "%s", info.backend);
    w->contexts[model - w->options->models] = info.context;
    pthread_mutex_unlock(&w->lock);
    zn_log(ZN_LOG_INFO, "server", "%s is ready", model->name);
    return ZN_OK;
}

/* A model that cannot be loaded fails its own jobs. The next job loads whichever it needs. */
static void switch_model(srv_worker *w, const zn_server_model *model) {
    zn_error error;
    if (load(w, model, &error) == ZN_OK) return;
    zn_log(ZN_LOG_ERROR, "server", "cannot load %s: %s", model->name, error.message);
    pthread_mutex_lock(&w->lock);
    w->report.phase = SRV_READY;
    for (srv_job *job = w->queue, *next; job; job = next) {
        next = job->next;
        if (job->task->model != model) continue;
        end_job(w, job,
                srv_fail(&job->fault, 500, "model_not_loaded", "model", "cannot load %s: %s",
                         model->name, error.message));
    }
    pthread_mutex_unlock(&w->lock);
}

/* Waits for work and fills the idle slots. Returns a model that must be loaded first, or NULL. */
static const zn_server_model *admit(srv_worker *w) {
    pthread_mutex_lock(&w->lock);
    while (!w->stopping && !w->queue && w->report.n_active == 0)
        pthread_cond_wait(&w->has_work, &w->lock);
    for (uint32_t slot = 0; slot < w->n_slots && w->queue; slot++) {
        srv_job *job = w->queue;
        if (job->task->model != w->report.model) break;
        if (w->slots[slot]) continue;
        dequeue(w, job);
        job->state = RUNNING;
        w->report.n_active++;
        if (srv_generation_start(&job->generation, w->engine, slot, &job->fault))
            w->slots[slot] = job;
        else
            end_job(w, job, false);
    }
    const zn_server_model *wanted = w->queue && !w->report.n_active ? w->queue->task->model : NULL;
    pthread_mutex_unlock(&w->lock);
    return wanted == w->report.model || w->stopping ? NULL : wanted;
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
            eventfd_write(job->signal, 1);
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
    w->status = load(w, &w->options->models[0], &w->error);
    while (w->status == ZN_OK && !(w->stopping && w->report.n_active == 0)) {
        const zn_server_model *wanted = admit(w);
        if (wanted)
            switch_model(w, wanted);
        else if (w->engine)
            step(w);
    }
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    if (w->status != ZN_OK) w->report.phase = SRV_FAILED;
    while (w->queue) end_job(w, w->queue, srv_shutting_down(&w->queue->fault));
    pthread_mutex_unlock(&w->lock);
    zn_engine_close(w->engine);
    return NULL;
}

/* ---- Other threads ---- */

static uint32_t largest_context(const zn_server_model *model) {
    uint32_t given = zn_settings_integer(model->settings, ZN_SET_CONTEXT);
    uint32_t trained = zn_model_context(model->model);
    uint32_t pool = zn_settings_integer(model->settings, ZN_SET_KV_TOKENS);
    uint32_t usual = trained && trained < SRV_DEFAULT_CONTEXT ? trained : SRV_DEFAULT_CONTEXT;
    uint32_t context = given ? given : usual;
    return pool && pool < context ? pool : context;
}

static void free_worker(srv_worker *w) {
    free(w->slots);
    free(w->contexts);
    free(w);
}

zn_status srv_worker_start(const zn_server_options *options, srv_worker **out, zn_error *err) {
    *out = NULL;
    srv_worker *w = malloc(sizeof *w);
    if (!w) return zn_fail(err, ZN_NO_MEMORY, "out of host memory; close other programs");
    uint32_t n_slots = zn_settings_integer(options->settings, ZN_SET_PARALLEL);
    *w = (srv_worker){.options = options,
                      .n_slots = n_slots,
                      .max_jobs = n_slots + zn_settings_integer(options->settings, ZN_SET_QUEUE),
                      .slots = calloc(n_slots, sizeof(srv_job *)),
                      .contexts = calloc(options->n_models, sizeof(uint32_t)),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .has_work = PTHREAD_COND_INITIALIZER,
                      .job_ended = PTHREAD_COND_INITIALIZER};
    for (size_t i = 0; w->contexts && i < options->n_models; i++)
        w->contexts[i] = largest_context(&options->models[i]);
    int failure = w->slots && w->contexts ? pthread_create(&w->thread, NULL, work, w) : ENOMEM;
    if (failure) {
        free_worker(w);
        return zn_fail(err, ZN_FAILED, "cannot start the engine's thread: %s", strerror(failure));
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

srv_worker_report srv_worker_look(srv_worker *w) {
    pthread_mutex_lock(&w->lock);
    srv_worker_report report = w->report;
    pthread_mutex_unlock(&w->lock);
    return report;
}

uint32_t srv_worker_context(srv_worker *w, const zn_server_model *model) {
    pthread_mutex_lock(&w->lock);
    uint32_t context = w->contexts[model - w->options->models];
    pthread_mutex_unlock(&w->lock);
    return context;
}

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
    close(job->signal);
    free(job);
}

srv_job *srv_job_submit(srv_worker *w, const srv_task *task, srv_fault *fault) {
    if (!srv_task_fits(task, srv_worker_context(w, task->model), fault)) return NULL;
    srv_job *job = malloc(sizeof *job);
    int signal = job ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    if (signal < 0) {
        free(job);
        (void)srv_fail(fault, 503, "overloaded", NULL,
                       "the server is out of memory or of open files; try again shortly");
        return NULL;
    }
    *job = (srv_job){.worker = w, .task = task, .signal = signal, .submitted = zn_clock_seconds()};
    bool queued = srv_generation_prepare(&job->generation, task, fault);
    pthread_mutex_lock(&w->lock);
    queued = queued && enqueue(w, job, fault);
    pthread_mutex_unlock(&w->lock);
    if (!queued) free_job(job);
    return queued ? job : NULL;
}

int srv_job_signal(const srv_job *job) {
    return job->signal;
}

const srv_event *srv_job_take(srv_job *job, srv_events *events) {
    eventfd_read(job->signal, &(eventfd_t){0});
    pthread_mutex_lock(&job->worker->lock);
    srv_events_move(events, &job->events);
    bool ended = job->state == ENDED;
    pthread_mutex_unlock(&job->worker->lock);
    return ended ? &job->last : NULL;
}

void srv_job_close(srv_job *job) {
    if (!job) return;
    srv_worker *w = job->worker;
    job->abandoned = true;
    pthread_mutex_lock(&w->lock);
    if (job->state == QUEUED) dequeue(w, job);
    while (job->state == RUNNING) pthread_cond_wait(&w->job_ended, &w->lock);
    pthread_mutex_unlock(&w->lock);
    free_job(job);
}
