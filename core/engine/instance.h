/* instance.h: one language model on its devices, from its graph to its scheduler. An engine has one
 * for its model, and another for a draft model. Threads: the engine's. */
#ifndef ZN_ENGINE_INSTANCE_H
#define ZN_ENGINE_INSTANCE_H

#include "models/model.h"
#include "modules/host.h"
#include "placement/deploy.h"
#include "sched/batcher.h"
#include "sched/scheduler.h"

/* {0} is empty. It is pointed into, so is never moved. */
typedef struct zn_instance {
    const zn_model *model;
    const zn_model *drafter; /* in its graph: as in zn_graph_options */
    zn_watched_file watch, drafter_watch;
    bool drafter_is_spoiled; /* its file was overwritten */
    zn_model_graph *graph;
    zn_demand demand;
    zn_deployment deployment;
    zn_profile *profile; /* NULL unless the settings ask for one */
    zn_lm_io io;
    zn_scheduler *scheduler;
    zn_batcher *batcher; /* an encoder has this, and no `io` or scheduler */
} zn_instance;

/* Builds the graph and reads the demand, which the caller may then adjust. `drafters` ends with
 * NULL: the graph has the first that it can, and the others before it each cost a warning. All must
 * outlive the instance. */
zn_status zn_instance_prepare(zn_instance *instance, const zn_model *model,
                              const zn_settings *settings, const zn_engine_options *options,
                              const zn_model *const *drafters, zn_error *err);
/* Chooses a backend, enters the ledger and loads. With a `fit` to fill in, it does not load. */
zn_status zn_instance_deploy(zn_instance *instance, const zn_settings *settings, zn_fit *fit,
                             zn_error *err);
/* Gives a loaded instance its scheduler, which borrows the speculator. That may be NULL. An
 * encoder gets its batcher. */
zn_status zn_instance_schedule(zn_instance *instance, const zn_settings *settings,
                               zn_speculator *speculator, zn_error *err);
/* Prints any profile and frees everything, after any of those and whatever its result. */
void zn_instance_clear(zn_instance *instance);

#endif
