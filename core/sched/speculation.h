/* speculation.h: what the settings ask of speculation, and whether a draft model suits the model.
 * Threads: any. */
#ifndef ZN_SCHED_SPECULATION_H
#define ZN_SCHED_SPECULATION_H

#include "models/model.h"
#include "placement/deploy.h"
#include "sched/drafter.h"

/* The most drafts in one step, or 0 if nothing would make any. */
uint32_t zn_speculation_rows(const zn_settings *settings, const zn_model_graph *graph);
/* For a graph that has been deployed. `draft` is the draft model's graph, or NULL. */
zn_drafting zn_speculation_costs(const zn_settings *settings, const zn_model_graph *graph,
                                 const zn_deployment *deployment, const zn_model_graph *draft);
/* A draft model must give its tokens the same ids. */
zn_status zn_check_draft_model(const zn_model *model, const zn_model *draft, zn_error *err);

#endif
