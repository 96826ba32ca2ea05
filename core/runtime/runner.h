/* runner.h: the graph executor. It owns a plan's programs and runs their segments, passing values
 * between devices through host memory. Threads: one at a time. */
#ifndef ZN_RUNTIME_RUNNER_H
#define ZN_RUNTIME_RUNNER_H

#include "modules/backend.h"
#include "runtime/plan.h"
#include "runtime/profile.h"
#include "state/page_pool.h"
#include "zinc_experts.h"

typedef struct zn_runner zn_runner;

/* A fence is a point in the queue of every place. */
typedef struct {
    zn_ticket tickets[ZN_PLACE_COUNT];
} zn_fence;

/* These sizes are as program_measure gave them. */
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

/* Returns NULL for a place that runs nothing. */
zn_program *zn_runner_program(const zn_runner *runner, uint32_t place);

/* From now on every run is timed into this profile, which it borrows; NULL stops that. */
void zn_runner_set_profile(zn_runner *runner, zn_profile *profile);

/* Returns the host's copy of a port, with room for its most rows; NULL for ZN_NONE. An input may be
 * rewritten as soon as submit returns; an output is valid from its fence until its stage is
 * submitted again. */
void *zn_runner_port(const zn_runner *runner, uint32_t port);

/* Double buffering: gives an output port its other buffer, so that one run's result can be read
 * while the next is queued. The plan must not be split. */
void zn_runner_swap(zn_runner *runner, uint32_t port);

/* Makes later runs write an output port to that memory, and returns the buffer that it had. The
 * caller gives that back before any other stage runs. */
void *zn_runner_redirect(zn_runner *runner, uint32_t port, void *memory);

/* Queues a stage. `dims` has a count for each of the graph's dimensions, and only the output ports
 * in `wanted` need come to the host. Before each segment it waits only for those on other devices
 * that produce its inputs. Whatever the result, *fence then covers all that was queued. */
zn_status zn_runner_submit(zn_runner *runner, uint32_t stage, const uint32_t *dims,
                           zn_port_set wanted, zn_fence *fence, zn_error *err);
/* ZN_FAILED means that the results are wrong, though the devices still work. */
zn_status zn_runner_wait(zn_runner *runner, const zn_fence *fence, zn_error *err);
/* Waits for all runs and saves. */
zn_status zn_runner_drain(zn_runner *runner, zn_error *err);

/* Returns the counts of the chosen device's expert cache, which are all 0 if it has none. */
zn_expert_stats zn_runner_expert_stats(const zn_runner *runner);

/* Returns the programs' state as one device, which borrows the runner. */
zn_state_device zn_runner_state_device(zn_runner *runner);

#endif
