/* worker_state.h: what worker.c, the engine's thread, shares with jobs.c, the other threads. */
#ifndef SRV_WORKER_STATE_H
#define SRV_WORKER_STATE_H

#include <pthread.h>

#include "models/generation.h"
#include "models/worker.h"

/* A job with no task only has its model loaded or, with no model either, has none loaded. */
struct srv_job {
    srv_worker *worker;
    const srv_task *task;
    srv_model *model; /* held by whoever submitted it */
    zn_wakeup signal;
    double submitted;
    atomic_bool abandoned;

    /* Under the worker's lock. */
    enum { SRV_JOB_QUEUED, SRV_JOB_RUNNING, SRV_JOB_ENDED } state;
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
    const zn_settings *settings;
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
    srv_worker_report report; /* the worker holds its model, and the one that is loading */
    srv_model *latest;        /* the last to be loaded, unless a client unloaded it */
};

/* With the lock held. */
void srv_worker_dequeue(srv_worker *worker, srv_job *job);

#endif
