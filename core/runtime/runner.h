/* runner.h: owns a plan's programs and runs its pieces, passing values between devices through
 * host memory. Threads: one at a time. */
#ifndef ZN_RUNTIME_RUNNER_H
#define ZN_RUNTIME_RUNNER_H

#include "modules/backend.h"
#include "runtime/plan.h"
#include "runtime/profile.h"
#include "state/page_pool.h"

typedef struct zn_runner zn_runner;

typedef struct {
    uint32_t place;
    zn_ticket ticket;
} zn_fence;

/* As program_measure gave them. */
typedef struct {
    uint64_t bytes[ZN_PLACE_COUNT][ZN_GROUP_COUNT];
} zn_page_sizes;

/* backends has one entry for each place; one that the plan does not use may be closed. page_counts
 * has one for each state group. The graph, plan and backends must outlive *out, which the caller
 * owns and which is NULL on failure. */
zn_status zn_runner_create(const zn_model_graph *graph, const zn_plan *plan,
                           const zn_backend *backends, const zn_page_sizes *page_sizes,
                           const uint32_t *page_counts, zn_runner **out, zn_error *err);
/* Waits for queued work. Accepts NULL. */
void zn_runner_destroy(zn_runner *runner);

/* From now on every run is timed into this profile, which it borrows; NULL stops that. */
void zn_runner_set_profile(zn_runner *runner, zn_profile *profile);

/* The host's copy of a port, with room for its most rows. An input may be rewritten as soon as
 * submit returns; an output is valid from its fence until its stage is submitted again. */
void *zn_runner_port(const zn_runner *runner, zn_port port);

/* Gives the logits port its other buffer, so that one step's can be read while the next is queued.
 * Only with every piece on one device. */
void zn_runner_swap_logits(zn_runner *runner);

/* Queues a stage. It waits only where the next piece is on another device. Whatever the result,
 * *fence then covers all that was queued. */
zn_status zn_runner_submit(zn_runner *runner, zn_stage stage, const uint32_t dims[ZN_DIM_COUNT],
                           bool want_logits, zn_fence *fence, zn_error *err);
zn_status zn_runner_wait(zn_runner *runner, zn_fence fence, zn_error *err);

/* The programs' state as one device, which borrows the runner. */
zn_state_device zn_runner_state_device(zn_runner *runner);

#endif
