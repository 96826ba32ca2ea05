/* worker.h: the thread that owns the engine, and the bounded queue of jobs before it. One model is
 * loaded at a time; a job for another waits for the jobs ahead of it, and then replaces it.
 * Threads: any may call these. A job belongs to the thread that submitted it. */
#ifndef SRV_WORKER_H
#define SRV_WORKER_H

#include "request/task.h"
#include "zinc_catalog.h"
#include "zinc_platform.h"

typedef struct srv_worker srv_worker;
typedef struct srv_job srv_job;

/* Starts loading `first`, which is held during the call, or NULL. The settings must outlive *out,
 * which the caller owns and which is NULL on failure. */
zn_status srv_worker_start(const zn_settings *settings, srv_model *first, srv_worker **out,
                           zn_error *err);
/* Fails every job, present and future, as soon as the step or the load under way is over. */
void srv_worker_stop(srv_worker *worker);
/* After the last job is closed. Returns the failure that ended the worker, if one did. Accepts
 * NULL. */
zn_status srv_worker_destroy(srv_worker *worker, zn_error *err);

typedef enum { SRV_LOADING, SRV_READY, SRV_FAILED } srv_phase;

/* Of seconds. Bucket i counts the values that are at most srv_bucket_bound(i). */
#define SRV_BUCKETS 14
typedef struct srv_histogram {
    uint64_t buckets[SRV_BUCKETS], count;
    double sum;
} srv_histogram;

static inline double srv_bucket_bound(int i) {
    return (1 << i) / 32.0;
}

/* Each model may be NULL, and none is held for the reader. */
typedef struct srv_worker_report {
    srv_phase phase;
    srv_model *model, *loading;
    /* For a request that names none: the one that will be loaded when the queue is empty, or was
     * until it fell idle. */
    srv_model *chosen;
    char backend[64];
    zn_catalog_device device;
    bool knows_device;
    const char *why_no_mtp; /* of the loaded model; NULL if it drafts with its MTP layer */
    zn_memory memory;
    uint32_t n_active, n_queued;
    zn_engine_stats engine;
    srv_histogram first_token, whole; /* from a job's submission */
} srv_worker_report;

/* As of the last step: it never waits for the device. */
srv_worker_report srv_worker_look(srv_worker *worker);
/* Sees to it that the model of this name or id, or with NULL any, is neither loaded nor chosen. It
 * is a fault if a job needs it or, without `force`, if it is loaded. */
bool srv_worker_unload(srv_worker *worker, const char *name, bool force, bool *unloaded,
                       srv_fault *fault);

/* The task must outlive the job. NULL on failure. */
srv_job *srv_job_submit(srv_worker *worker, const srv_task *task, srv_fault *fault);
/* A job that only loads a model, which must be held until the job is closed. NULL on failure. */
srv_job *srv_job_load(srv_worker *worker, srv_model *model, srv_fault *fault);
/* Up when there may be events to take. */
zn_wakeup srv_job_signal(const srv_job *job);
/* Appends the new events. Returns the job's last event if it has ended, valid until it is closed.
 */
const srv_event *srv_job_take(srv_job *job, srv_events *events);
/* Cancels the job if it has not ended, which waits for at most a step. Accepts NULL. */
void srv_job_close(srv_job *job);

#endif
