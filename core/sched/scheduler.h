/* scheduler.h: continuous batching with chunked prefill. There is no prefill or decode phase: each
 * step spends a budget of tokens on whichever sequences have some to catch up on. The functions
 * behave as their zn_engine namesakes in zinc.h. Threads: one; callbacks run on it. */
#ifndef ZN_SCHED_SCHEDULER_H
#define ZN_SCHED_SCHEDULER_H

#include "sched/speculator.h"

typedef struct zn_scheduler zn_scheduler;

typedef struct zn_scheduler_options {
    const zn_banned *banned;
    zn_speculator *speculator; /* or NULL */
    bool run_ahead; /* overlap scheduling, for which the runner must never wait inside a submit */
    bool serving;
    uint32_t min_chunk_rows; /* see zn_pacer */
    /* This is called with each step's results, before they are used. A failure fails the step. */
    zn_status (*check)(void *user, zn_error *err);
    void *user;
    struct {
        const char *folder; /* NULL if there is no disk cache; used only at creation */
        uint64_t max_bytes;
        zn_content_hash fingerprint; /* of all but the tokens that a page's bytes depend on */
    } disk;
} zn_scheduler_options;

/* The graph's limits give the number of sequences and the budget. The runner must have the state
 * that zn_store_counts gives for `shape`. The caller owns *out, which is NULL on failure and
 * borrows `io` and what the options point to. */
zn_status zn_scheduler_create(const zn_lm_io *io, const zn_store_shape *shape,
                              const zn_scheduler_options *options, zn_scheduler **out,
                              zn_error *err);
/* The runner must still be there. Accepts NULL. */
void zn_scheduler_destroy(zn_scheduler *scheduler);

zn_status zn_scheduler_start(zn_scheduler *scheduler, uint32_t slot, const zn_request *request,
                             zn_error *err);
/* In a draft model's scheduler: starts to continue another model's sequence by n_drafts tokens, in
 * the slot of the same number and with the same random numbers. Only the sequence is cached, so no
 * draft has to be rolled back. */
zn_status zn_scheduler_start_drafts(zn_scheduler *scheduler, const zn_sequence *target,
                                    uint32_t n_drafts, zn_error *err);
void zn_scheduler_cancel(zn_scheduler *scheduler, uint32_t slot);
/* A request runs once it has its cached prefix and room in the pool. It then stops before any
 * embedding span that has no rows, until the caller gives it some between steps, or fails it. */
bool zn_scheduler_is_running(const zn_scheduler *scheduler, uint32_t slot);
void zn_scheduler_fail(zn_scheduler *scheduler, uint32_t slot, const zn_error *cause);
void zn_scheduler_forget(zn_scheduler *scheduler);
void zn_scheduler_limit_cache(zn_scheduler *scheduler, uint64_t ram_bytes);
/* Gives the pool that many pages. Running requests are preempted, after any step that is queued.
 * ZN_DEVICE_LOST is as for a step; after any other failure it can only be resized again. */
zn_status zn_scheduler_resize(zn_scheduler *scheduler, uint32_t n_pages, zn_error *err);
/* The store lasts as long as the scheduler. */
zn_store *zn_scheduler_store(const zn_scheduler *scheduler);
/* Gives the caller the store, detached, or NULL if the device is lost. No request may be running,
 * and the scheduler can then only be destroyed. */
zn_store *zn_scheduler_detach_store(zn_scheduler *scheduler);
bool zn_scheduler_busy(const zn_scheduler *scheduler);
zn_status zn_scheduler_step(zn_scheduler *scheduler, zn_error *err);
const zn_result *zn_scheduler_result(const zn_scheduler *scheduler, uint32_t slot);
const zn_sequence *zn_scheduler_sequence(const zn_scheduler *scheduler, uint32_t slot);
uint64_t zn_scheduler_bytes_read(const zn_scheduler *scheduler);
zn_engine_stats zn_scheduler_statistics(const zn_scheduler *scheduler);

#endif
