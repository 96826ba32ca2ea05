/* worker.h: the thread that owns the engine, and the bounded queue of jobs before it. One model is
 * loaded at a time; a job for another waits for the jobs ahead of it, and then replaces it.
 * Threads: any may call these. A job belongs to the thread that submitted it. */
#ifndef SRV_WORKER_H
#define SRV_WORKER_H

#include "task.h"

/* What the server asks for when no context is set. Agents' prompts alone take half of it. */
#define SRV_DEFAULT_CONTEXT 32768

typedef struct srv_worker srv_worker;
typedef struct srv_job srv_job;

/* Starts loading the first model. The options must outlive *out, which the caller owns and which is
 * NULL on failure. */
zn_status srv_worker_start(const zn_server_options *options, srv_worker **out, zn_error *err);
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

typedef struct srv_worker_report {
    srv_phase phase;
    const zn_server_model *model; /* the loaded one, or NULL */
    char backend[64];
    uint32_t n_active, n_queued;
    zn_engine_stats engine;
    srv_histogram first_token, whole; /* from a job's submission */
} srv_worker_report;

/* As of the last step: it never waits for the device. */
srv_worker_report srv_worker_look(srv_worker *worker);
/* The tokens that one request may fill; for a model that has not been loaded yet, the most. */
uint32_t srv_worker_context(srv_worker *worker, const zn_server_model *model);

/* The task must outlive the job. NULL on failure. */
srv_job *srv_job_submit(srv_worker *worker, const srv_task *task, srv_fault *fault);
/* Readable when there may be events to take. */
int srv_job_signal(const srv_job *job);
/* Appends the new events. Returns the job's last event if it has ended, valid until it is closed.
 */
const srv_event *srv_job_take(srv_job *job, srv_events *events);
/* Cancels the job if it has not ended, which waits for at most a step. Accepts NULL. */
void srv_job_close(srv_job *job);

#endif
