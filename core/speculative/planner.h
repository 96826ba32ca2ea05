/* planner.h: dynamic speculative decoding. The planner decides which sequences get drafts in a
 * step, how many, and from which drafter. It weighs each draft's chance against a model of its
 * cost, never a clock, so the same requests give the same steps. Threads: the scheduler's only. */
#ifndef ZN_SPECULATIVE_PLANNER_H
#define ZN_SPECULATIVE_PLANNER_H

#include "speculative/drafter.h"

typedef struct zn_planner zn_planner;

/* The first two are the costs of arithmetic, as shares of a step of one row. */
typedef struct zn_row_costs {
    double extra[ZN_MAX_STORING_ROWS + 1]; /* what a step of so many rows adds to it */
    double beyond;                         /* what each further row adds */
    double expert_byte; /* what one costs, in bytes of other weights: more where some are missed */
} zn_row_costs;

/* The caller owns *out,
 * which is NULL on failure and has no drafters yet. */
zn_status zn_planner_create(const zn_lm_io *io, const zn_store_shape *shape,
                            const zn_row_costs *costs, zn_planner **out, zn_error *err);
/* Destroys its drafters too. Accepts NULL. */
void zn_planner_destroy(zn_planner *planner);

/* Takes over a drafter of a kind that it lacks. NULL, from a failed allocation, is ZN_NO_MEMORY. */
zn_status zn_planner_add(zn_planner *planner, zn_drafter *drafter, zn_error *err);
/* Returns NULL if it has none of that kind. */
zn_drafter *zn_planner_drafter(const zn_planner *planner, zn_drafter_kind kind);
/* Returns the planner as the scheduler calls it. */
zn_speculator *zn_planner_speculator(zn_planner *planner);
/* See zn_engine_force_drafts. */
void zn_planner_force(zn_planner *planner, uint32_t slot, uint32_t n_drafts);

#endif
