/* profile.h: the kernel profiler. It totals the times that modules give for their kernels. Threads:
 * the engine's. */
#ifndef ZN_RUNTIME_PROFILE_H
#define ZN_RUNTIME_PROFILE_H

#include "graph/cost.h"
#include "modules/backend.h"
#include "runtime/plan.h"

typedef struct zn_profile zn_profile;

/* backends has one entry for each place. Both must outlive *out, which the caller owns and which is
 * NULL on failure. */
zn_status zn_profile_create(const zn_model_graph *graph, const zn_backend *backends,
                            zn_profile **out, zn_error *err);
/* Accepts NULL. */
void zn_profile_destroy(zn_profile *profile);

/* Stands in for the module's submit. A module that cannot time its kernels gets one warning. */
zn_status zn_profile_submit(zn_profile *profile, const zn_placed_segment *placed,
                            zn_program *program, const zn_run *run, const zn_step_shape *step,
                            zn_ticket *ticket, zn_error *err);

/* Prints a table for each phase and size of step. */
void zn_profile_print(zn_profile *profile, FILE *stream);

#endif
