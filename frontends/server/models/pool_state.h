/* pool_state.h: what the worker pool's files share. pool.c routes jobs, worker.c is a worker's
 * thread, and jobs.c serves the connections' threads. */
#ifndef SRV_POOL_STATE_H
#define SRV_POOL_STATE_H

#include <pthread.h>

#include "models/generation.h"
#include "models/pool.h"

typedef struct srv_worker srv_worker;

/* A job with no task only has its model loaded. With no model either, it empties a worker. */
struct srv_job {
    srv_pool *pool;
    srv_worker *to_empty;
    const srv_task *task;
    srv_model *model; /* held by whoever submitted it */
    bool activates;
    zn_wakeup signal;
    double submitted;
    atomic_bool abandoned;

    /* The pool's lock guards these. */
    enum { SRV_JOB_QUEUED, SRV_JOB_RUNNING, SRV_JOB_ENDED } state;
    srv_job *next; /* in the queue */
    srv_events events;

    /* These are its worker's until the job has ended. The last event needs no memory, so it cannot
     * be lost. */
    srv_generation generation;
    bool timed;
    srv_event last;
    srv_outcome outcome;
    srv_fault fault;
};

struct srv_worker {
    srv_pool *pool;
    pthread_t thread;

    /* Only its own thread touches these. */
    zn_engine *engine;
    srv_job **slots;
    zn_status status;
    zn_error error;

    /* Its own thread writes these, with the pool's lock held. It holds both models. */
    srv_model *model, *loading;
    uint64_t loaded_at, used_at; /* by the pool's clock */
    uint32_t n_active;
    char backend[64];
    const char *why_no_mtp;
    zn_memory memory;
    zn_engine_stats stats;
};

struct srv_pool {
    const zn_settings *settings;
    uint32_t n_slots, max_jobs; /* of each worker, and in all */
    zn_ledger *ledger;
    atomic_bool stopping;
    _Atomic uint64_t cache_limit; /* on each worker's RAM; it changes with the lock held */
    /* One worker loads at a time, since a first load times kernels. It is taken before `lock`. */
    pthread_mutex_t load_lock;

    pthread_mutex_t lock;
    pthread_cond_t has_work, job_ended;
    srv_job *queue;
    uint32_t n_queued, n_active;
    uint64_t clock;    /* it counts loads and started jobs */
    srv_model *chosen; /* given at the start or activated, unless a client unloaded it */
    zn_catalog_device device;
    bool has_probed, knows_device, has_failed;
    srv_histogram first_token, whole;

    uint32_t n_workers, n_threads;
    srv_worker workers[];
};

/* This is a worker's thread. The first worker also examines the device. */
void *srv_worker_main(void *worker);

/* ---- These need the lock ---- */

static inline bool srv_worker_must_evict(const srv_worker *w) {
    return w->model && w->stats.cache_ram_bytes > w->pool->cache_limit;
}

/* Returns the first job in the queue that is for this worker, or NULL. */
srv_job *srv_pool_next_job(srv_worker *worker);
/* Returns the worker whose model the report shows, or NULL if none has one. */
srv_worker *srv_pool_newest(srv_pool *pool);
void srv_pool_dequeue(srv_pool *pool, srv_job *job);
/* Has every idle worker look at the queue again, after a change in who would get a job. */
void srv_pool_reroute(srv_pool *pool);

#endif
