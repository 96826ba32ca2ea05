/* deploy.h: puts a graph on one module: claim, place, measure, fit, create. Threads: one. */
#ifndef ZN_PLACEMENT_DEPLOY_H
#define ZN_PLACEMENT_DEPLOY_H

#include "placement/ledger.h"
#include "placement/placement.h"
#include "runtime/runner.h"
#include "state/store.h"
#include "zinc_report.h"

/* A demand says what a graph must have room for. */
typedef struct {
    zn_ledger *ledger;
    uint32_t n_slots;
    uint32_t step_tokens;          /* 0 suits the device */
    uint32_t image_rows;           /* that such a step must hold at once, beside the answers */
    uint32_t min_context, context; /* the least that will do, and the most that is wanted */
    uint32_t max_context;          /* the most that could be of use */
    bool shares_pool;              /* the pool may hold less than a context for each slot */
    uint32_t kv_tokens;            /* in a shared pool; 0 is as many as fit and can be used */
    bool caches;
    uint32_t n_checkpoints;  /* in all */
    uint32_t n_draft_rows;   /* in one step */
    uint32_t n_draft_states; /* unless it is 0, the limit instead where each takes a whole state */
    uint64_t ram_bytes;      /* the most for the prefix cache, if the host has it to spare */
    bool is_serving;
    uint32_t vocab_size;
    uint32_t n_banned; /* tokens that sampling always excludes */
    bool all_logits;
    bool whole_texts; /* it is an encoder, so one step must hold a text of the whole context */
    const zn_dim_limit *limits; /* for the dimensions that are not a language model's */
    size_t n_limits;
    /* It serves another model, whose settings for devices and offload are not meant for it. So it
     * takes the first device alone, and offloads only what it must. */
    bool is_auxiliary;
    const char *part;       /* what the log calls a graph that is no whole model, or NULL */
    zn_memory_set *crowded; /* as in zn_engine_options */
} zn_demand;

/* A deployment is a graph on its devices. {0} is empty. It is pointed into, so is never moved. */
typedef struct zn_deployment {
    zn_backend backends[ZN_PLACE_COUNT];
    zn_verdict *verdicts;
    bool *declined; /* for each node: on the CPU whatever the memory */
    zn_placement placement;
    uint8_t *places; /* for each node, in steps that do not stream */
    zn_plan *plan;
    zn_expert_cache_desc expert_cache; /* if the placement has cached layers */
    zn_row_reader row_reader;          /* for streaming from the CPU's copy */
    uint64_t mapped_bytes;             /* of the CPU's matrices that stay in the file */
    zn_runner *runner;
    uint32_t context, n_pages;
    uint32_t step_tokens; /* if it has room for longer steps than the usual; else 0 */
    zn_page_sizes page_sizes;
    zn_program_sizes sizes[ZN_PLACE_COUNT]; /* of size 0 until measured */
    uint64_t free_bytes[ZN_PLACE_COUNT];    /* before any of this was loaded */
    uint64_t others_bytes[ZN_PLACE_COUNT];  /* that the ledger's other tenants held then */
    uint64_t driver_bytes[ZN_PLACE_COUNT];  /* 0 until needed */
    bool limited[ZN_PLACE_COUNT];           /* the user's limit, not the device, set free_bytes */
    bool is_cramped;      /* for want of memory, it offloads or has less context */
    zn_store_shape shape; /* of the state that the runner has */
    zn_tenant tenant;
} zn_deployment;

/* Planning comes first: it opens the devices, sets the graph's limits to suit them, and plans for
 * all that they claim to be on the first. */
zn_status zn_deploy_plan(zn_deployment *d, zn_model_graph *graph, const zn_module *module,
                         const zn_settings *settings, const zn_demand *demand, zn_error *err);
/* Fitting comes second: it chooses the placement, the context and the pool that the free memory
 * holds. It reserves that memory in the ledger, and allocates none. */
zn_status zn_deploy_fit(zn_deployment *d, zn_model_graph *graph, const zn_settings *settings,
                        const zn_demand *demand, zn_error *err);
/* Loading comes third: it creates the runner. */
zn_status zn_deploy_load(zn_deployment *d, const zn_model_graph *graph, zn_error *err);
/* For a loaded one, these give the fewest pages that its pool can have, and the most that are of
 * use and that the free memory would now hold. */
uint32_t zn_deployment_least_pages(const zn_deployment *d, const zn_model_graph *graph,
                                   const zn_demand *demand);
uint32_t zn_deployment_most_pages(zn_deployment *d, const zn_model_graph *graph,
                                  const zn_settings *settings, const zn_demand *demand);
/* Enters a new size of its pool in the ledger. */
void zn_deployment_set_pages(zn_deployment *d, uint32_t n_pages);
/* Leaves it empty, after any of those and whatever its result. */
void zn_deployment_clear(zn_deployment *d);

/* Once it is fitted, these give the memory of all its devices, or the total at one place. */
zn_memory zn_deployment_memory(const zn_deployment *d);
uint64_t zn_deployment_bytes_at(const zn_deployment *d, uint32_t place);
/* Says what went where in a fitted one; the text is empty if nothing was moved from the chosen
 * device. */
void zn_deployment_describe_placement(const zn_deployment *d, const zn_model_graph *graph,
                                      char *out, size_t size);
/* Describes a fitted one, or one that was found not to fit. It fills in all but the
 * backend's name and what was passed over. It may take a second. */
void zn_deployment_describe_fit(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                                zn_fit *fit);

/* Returns the memories of the devices that it has open, in the first so many places. */
zn_memory_set zn_deployment_memories(const zn_deployment *d, uint32_t n_places);
/* Returns the tokens that a step should have: the demand's, or what suits the chosen device. */
uint32_t zn_deployment_step_tokens(const zn_deployment *d, const zn_demand *demand);
/* Says whether the CPU computes any of the model. */
bool zn_deployment_uses_cpu(const zn_deployment *d);
/* Counts the nodes that a device declined, and those that had to follow them. */
uint32_t zn_deployment_count_fallbacks(const zn_deployment *d, const zn_model_graph *graph);
const char *zn_deployment_fallback_reason(const zn_deployment *d, uint32_t node);
/* Logs each kind of node that runs on the CPU instead, with the reason. */
void zn_deployment_log_fallbacks(const zn_deployment *d, const zn_model_graph *graph);

#endif
