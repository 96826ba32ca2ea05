/* speculation.h: sets up speculative decoding as the settings ask: the drafters, their costs, and a
 * draft model. Threads: the engine's. */
#ifndef ZN_ENGINE_SPECULATION_H
#define ZN_ENGINE_SPECULATION_H

#include "engine/instance.h"
#include "speculative/planner.h"

/* {0} does not speculate. */
typedef struct zn_speculation {
    bool ngram;
    zn_model *draft_model; /* or NULL */
    zn_instance draft;
    zn_planner *planner; /* NULL if no step can have drafts */
} zn_speculation;

/* Says whether the target's graph should have its MTP stage. A draft model replaces that. */
bool zn_speculation_wants_mtp(const zn_settings *settings);
bool zn_has_mtp_stage(const zn_instance *instance);

/* Adds room for drafts to a prepared target's demand, and deploys any draft model. That comes
 * before the target, whose pool takes whatever memory is left. A dry run loads nothing. */
zn_status zn_speculation_prepare(zn_speculation *speculation, zn_instance *target,
                                 const zn_settings *settings, bool is_dry_run, zn_error *err);
/* Creates the planner and the drafters for a loaded target, if it has room for drafts. */
zn_status zn_speculation_start(zn_speculation *speculation, const zn_instance *target,
                               const zn_settings *settings, zn_error *err);
/* The target's scheduler must be gone. Leaves it empty. */
void zn_speculation_clear(zn_speculation *speculation);

#endif
