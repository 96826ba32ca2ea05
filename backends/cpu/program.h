/* program.h: a program on the CPU is a list of steps over one arena.
 * Threads: the device's caller only; steps hand their loops to the device's pool. */
#ifndef ZN_CPU_PROGRAM_H
#define ZN_CPU_PROGRAM_H

#include <stdbool.h>

#include "backend_common.h"
#include "device.h"
#include "op.h"
#include "zinc_profile.h"

enum { ZN_CPU_ALIGNMENT = 64, ZN_CPU_STEP_NODES = 4 };

typedef struct zn_cpu_step zn_cpu_step;
typedef void zn_cpu_step_runner(const zn_program *program, const zn_cpu_step *step);

/* One node, or several that run as one. */
struct zn_cpu_step {
    zn_cpu_step_runner *run;
    zn_cpu_kernel *kernel; /* for runners that serve several kernels */
    uint32_t n_nodes;
    const zn_node *nodes[ZN_CPU_STEP_NODES];
    uint32_t temporary; /* a buffer that is no value of the graph, or ZN_NONE */
};

typedef struct zn_cpu_value {
    uint32_t n_reads;
    bool used;
    bool fused;      /* an activation that exists only inside one step */
    bool packed;     /* a weight that the program holds in its own layout */
    uint64_t offset; /* packed: among the packed weights. State: within a page of its group */
} zn_cpu_value;

/* A page holds all the group's values together. */
typedef struct zn_cpu_group {
    uint64_t page_bytes;
    uint32_t n_pages;
    uint8_t *pages;
} zn_cpu_group;

typedef struct zn_cpu_region {
    uint8_t *data;
    uint64_t bytes;
} zn_cpu_region;

struct zn_program {
    zn_device *device;
    const zn_program_desc *desc;
    const zn_graph *graph;
    zn_cpu_value *values;
    bool *carried;
    zn_cpu_group *groups;

    zn_cpu_step *steps;
    uint32_t n_steps;
    uint32_t *first_step; /* of each segment, and then n_steps */

    zn_arena_item *buffers; /* one for each of the graph's values, then the temporaries */
    uint32_t n_buffers;
    uint64_t thread_scratch_bytes;
    zn_cpu_region arena, scratch, weights;

    const uint32_t *dims; /* of the run in progress */
};

/* The module's entries of the same names. */
zn_status zn_cpu_program_measure(zn_device *device, const zn_program_desc *desc,
                                 zn_program_sizes *sizes, zn_error *err);
zn_status zn_cpu_program_create(zn_device *device, const zn_program_desc *desc, zn_program **out,
                                zn_error *err);
void zn_cpu_program_destroy(zn_program *program);
zn_status zn_cpu_submit(zn_program *program, const zn_run *run, zn_ticket *ticket, zn_error *err);
zn_status zn_cpu_state_resize(zn_program *program, const uint32_t *page_counts, zn_error *err);
zn_status zn_cpu_state_copy(zn_program *program, uint32_t group, const uint32_t *pairs,
                            uint32_t n_pairs, zn_ticket *ticket, zn_error *err);
zn_status zn_cpu_state_save(zn_program *program, uint32_t group, uint32_t page, void *dst,
                            zn_ticket *ticket, zn_error *err);
zn_status zn_cpu_state_load(zn_program *program, uint32_t group, uint32_t page, const void *src,
                            zn_ticket *ticket, zn_error *err);

extern const zn_profile_extension zn_cpu_profiler;

/* A program with no memory. The caller destroys *out, even on failure. */
zn_status zn_cpu_program_plan(zn_device *device, const zn_program_desc *desc, zn_program **out,
                              zn_error *err);

typedef void zn_cpu_visitor(const zn_program *program, const zn_cpu_step *step, void *user);

/* Visits the steps that have rows in this run. */
void zn_cpu_visit_steps(zn_program *program, const zn_run *run, zn_cpu_visitor *visit, void *user);
/* The same between the run's inputs and outputs, for a visitor that runs each step. */
zn_ticket zn_cpu_run(zn_program *program, const zn_run *run, zn_cpu_visitor *visit, void *user);

/* Fills in a program that has only its device and description: the steps, and the size and place
 * of everything. Maps no memory. */
zn_status zn_cpu_plan(zn_program *program, zn_error *err);

/* The first part of that: the steps and their temporaries. */
void zn_cpu_lower(zn_program *program);

/* ---- For steps, during a run ---- */

zn_cpu_op zn_cpu_bind(const zn_program *program, const zn_node *node);

/* The fewest items worth handing to another core, if each reads about `item_cost` numbers. */
uint32_t zn_cpu_grain(size_t item_cost);

/* Shares a kernel's items among the threads. */
void zn_cpu_parallel(const zn_program *program, zn_cpu_kernel *kernel, const zn_cpu_op *op,
                     uint32_t n_items, size_t item_cost);

/* Runs step->kernel over the rows of the step's one node. */
zn_cpu_step_runner zn_cpu_run_rows;
/* The same over the items that reference.h gives the node's op. */
zn_cpu_step_runner zn_cpu_run_reference;

/* The N of a MOE_MATMUL. */
static inline uint32_t zn_cpu_expert_rows(const zn_graph *graph, const zn_node *node) {
    return graph->values[node->outputs[0]]->columns / graph->values[node->inputs[2]]->columns;
}

static inline void *zn_cpu_buffer(const zn_program *program, uint32_t buffer) {
    return program->arena.data + program->buffers[buffer].offset;
}

static inline void *zn_cpu_scratch(const zn_program *program, uint32_t thread) {
    return program->scratch.data + thread * program->thread_scratch_bytes;
}

#endif
