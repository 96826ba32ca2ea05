/* pool.h: the worker pool, and the bounded request queue before it. A worker is a thread that owns
 * one loaded model's engine, and all share one memory ledger. A job for a model that no worker has
 * goes to an empty worker, or else to the least recently used one: it waits for the jobs ahead of
 * it there, and then replaces that worker's model. Threads: any may call these. A job belongs to
 * the thread that submitted it. */
#ifndef SRV_POOL_H
#define SRV_POOL_H

#include "request/task.h"
#include "zinc_catalog.h"
#include "zinc_platform.h"

typedef struct srv_pool srv_pool;
typedef struct srv_job srv_job;

/* Starts the workers, and the loading of `first`, which is held during the call or is NULL. The
 * settings must outlive *out, which the caller owns and which is NULL on failure. */
zn_status srv_pool_start(const zn_settings *settings, uint32_t n_workers, srv_model *first,
                         srv_pool **out, zn_error *err);
/* Fails every job, present and future, once the steps under way are over, and cancels any load. */
void srv_pool_stop(srv_pool *pool);
/* The last job must be closed. Returns the failure that ended the pool, if one did. Accepts
 * NULL. */
zn_status srv_pool_destroy(srv_pool *pool, zn_error *err);

typedef enum { SRV_LOADING, SRV_READY, SRV_FAILED } srv_phase;

/* A histogram holds seconds. Bucket i counts the values that are at most srv_bucket_bound(i). */
#define SRV_BUCKETS 14
typedef struct srv_histogram {
    uint64_t buckets[SRV_BUCKETS], count;
    double sum;
} srv_histogram;

static inline double srv_bucket_bound(int i) {
    return (1 << i) / 32.0;
}

/* The model, with its backend, memory and engine, is the one that was loaded last of those that are
 * still loaded. Each model may be NULL, and none is held for the reader. */
typedef struct srv_pool_report {
    srv_phase phase;
    srv_model *model, *loading;
    /* A request that names no model gets this: the one given at the start, or the last that was
     * activated or is waiting to be, loaded or not. */
    srv_model *chosen;
    char backend[64];
    zn_catalog_device device;
    bool knows_device;
    const char *why_no_mtp; /* of the loaded model; NULL if it drafts with its MTP layer */
    zn_memory memory;
    uint32_t n_active, n_queued;
    zn_engine_stats engine;
    uint64_t cache_ram_bytes;         /* of all workers */
    srv_histogram first_token, whole; /* from a job's submission */
} srv_pool_report;

/* The report is as of the last step: it never waits for the device. */
srv_pool_report srv_pool_look(srv_pool *pool);
/* Has the workers hold their prefix caches' parts in RAM to so many bytes together, after any step
 * under way. */
void srv_pool_limit_cache(srv_pool *pool, uint64_t ram_bytes);
/* Sees to it that the model of this name or id, or with NULL the report's, is neither loaded nor
 * chosen. It is a fault if a job needs it or, without `force`, if it is loaded. */
bool srv_pool_unload(srv_pool *pool, const char *name, bool force, bool *unloaded,
                     srv_fault *fault);

/* The task must outlive the job. Returns NULL on failure. */
srv_job *srv_job_submit(srv_pool *pool, const srv_task *task, srv_fault *fault);
/* This job only loads a model, which must be held until the job is closed, and may then make it the
 * chosen one. Returns NULL on failure. */
srv_job *srv_job_load(srv_pool *pool, srv_model *model, bool activates, srv_fault *fault);
/* The signal is up when there may be events to take. */
zn_wakeup srv_job_signal(const srv_job *job);
/* Appends the new events. Returns the job's last event if it has ended, valid until it is closed.
 */
const srv_event *srv_job_take(srv_job *job, srv_events *events);
/* Cancels the job if it has not ended, which waits for at most a step. Accepts NULL. */
void srv_job_close(srv_job *job);

#endif
