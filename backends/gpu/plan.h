/* plan.h: a segment's launches, compiled and recorded for one size of run (a CUDA graph, or a
 * command buffer). */
#ifndef ZN_GPU_PLAN_H
#define ZN_GPU_PLAN_H

#include "program.h"

/* A plan is one piece, unless the host takes part in the run, as it may for an expert cache or
 * for streamed weights. */
typedef struct zn_gpu_piece {
    zn_gpu_recording *recording; /* NULL when there is nothing to launch */
    size_t first_launch;
} zn_gpu_piece;

static inline zn_status zn_gpu_replay(const zn_device *device, const zn_gpu_piece *piece,
                                      zn_error *err) {
    return piece->recording ? device->driver->replay(device->context, piece->recording, err)
                            : ZN_OK;
}

typedef struct zn_gpu_plan {
    struct zn_gpu_plan *next;
    zn_gpu_piece *pieces;
    uint32_t n_pieces;
    bool timed;
    zn_gpu_launch *launches; /* kept only if it is timed */
    size_t n_launches;
    uint32_t dims[]; /* of the run that it was made for */
} zn_gpu_plan;

/* Finds the largest workspace that any run of the program needs. */
zn_status zn_gpu_measure_workspace(const zn_program *program, uint64_t *bytes, zn_error *err);

/* Compiles for one row and for the largest run, or for every size if sequences can be batched. */
zn_status zn_gpu_compile_ahead(const zn_program *program, zn_error *err);

/* Lists a run's launches, without their kernels. The caller frees *launches. */
zn_status zn_gpu_list_launches(const zn_program *program, const zn_gpu_segment *segment,
                               const uint32_t *dims, zn_gpu_launch **launches, size_t *n,
                               zn_error *err);

/* Finds or makes the plan for these dimensions. The segment owns *out. */
zn_status zn_gpu_find_plan(zn_program *program, zn_gpu_segment *segment, const uint32_t *dims,
                           bool timed, const zn_gpu_plan **out, zn_error *err);

/* The device must be idle. */
void zn_gpu_drop_plans(zn_program *program);

#endif
