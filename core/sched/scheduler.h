/* scheduler.h: turns requests into steps. There is no prefill or decode phase: each step spends a
 * budget of tokens on whichever sequences have some to catch up on. The functions behave as their
 * zn_engine namesakes in zinc.h. Threads: one; callbacks run on it. */
#ifndef ZN_SCHED_SCHEDULER_H
#define ZN_SCHED_SCHEDULER_H

#include "runtime/runner.h"
#include "sample/sampler.h"
#include "sched/drafter.h"
#include "state/store.h"
#include "zinc.h"

typedef struct zn_scheduler zn_scheduler;

/* The graph's limits give the number of sequences and the budget. The runner must have the
 * state that zn_store_counts gives for `shape`. To run ahead, it must never wait inside a submit.
 * `drafting` is read if the shape has rows for drafts.
 * The caller owns *out, which is NULL on failure and borrows the graph, the runner and `banned`. */
zn_status zn_scheduler_create(const zn_model_graph *graph, zn_runner *runner,
                              const zn_store_shape *shape, const zn_banned *banned, bool run_ahead,
                              const zn_drafting *drafting, zn_scheduler **out, zn_error *err);
/* Before the runner. Accepts NULL. */
void zn_scheduler_destroy(zn_scheduler *scheduler);

zn_status zn_scheduler_start(zn_scheduler *scheduler, uint32_t slot, const zn_request *request,
                             zn_error *err);
void zn_scheduler_cancel(zn_scheduler *scheduler, uint32_t slot);
void zn_scheduler_forget(zn_scheduler *scheduler);
bool zn_scheduler_busy(const zn_scheduler *scheduler);
zn_status zn_scheduler_step(zn_scheduler *scheduler, zn_error *err);
const zn_result *zn_scheduler_result(const zn_scheduler *scheduler, uint32_t slot);
const zn_sequence *zn_scheduler_sequence(const zn_scheduler *scheduler, uint32_t slot);
uint64_t zn_scheduler_bytes_read(const zn_scheduler *scheduler);
zn_engine_stats zn_scheduler_statistics(const zn_scheduler *scheduler);

#endif
