/* program.h: a program on the CPU is a list of launches over one arena.
 * Threads: the device's caller only; launches hand their loops to the device's thread pool. */
#ifndef ZN_CPU_PROGRAM_H
#define ZN_CPU_PROGRAM_H

#include <stdbool.h>

#include "backend_common.h"
#include "device.h"
#include "op.h"
#include "zinc_profile.h"

enum { ZN_CPU_ALIGNMENT = 64, ZN_CPU_LAUNCH_NODES = 4 };

typedef struct zn_cpu_launch zn_cpu_launch;
typedef void zn_cpu_launch_runner(const zn_program *program, const zn_cpu_launch *launch);

/* A launch runs one node, or several that are fused. */
struct zn_cpu_launch {
    zn_cpu_launch_runner *run;
    zn_cpu_kernel *kernel; /* for runners that serve several kernels */
    uint32_t n_nodes;
    const zn_node *nodes[ZN_CPU_LAUNCH_NODES];
    uint32_t temporary; /* a buffer that is no value of the graph, or ZN_NONE */
};

typedef struct zn_cpu_value {
    uint32_t n_reads;
    bool used;
    bool fused;      /* an activation that exists only inside one launch */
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

    zn_cpu_launch *launches;
    uint32_t n_launches;
    uint32_t *first_launch; /* each segment's first, and then n_launches */

    zn_arena_item *buffers; /* one for each of the graph's values, then the temporaries */
    uint32_t n_buffers;
    uint64_t thread_scratch_bytes;
    zn_cpu_region arena, scratch, weights;

    const uint32_t *dims; /* the dimensions of the run in progress */
};

/* These are the module's entries of the same names. */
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

/* Plans a program, and gives it no memory. The caller destroys *out, even on failure. */
zn_status zn_cpu_program_plan(zn_device *device, const zn_program_desc *desc, zn_program **out,
                              zn_error *err);

typedef void zn_cpu_visitor(const zn_program *program, const zn_cpu_launch *launch, void *user);

/* Visits the launches that have rows in this run. */
void zn_cpu_visit_launches(zn_program *program, const zn_run *run, zn_cpu_visitor *visit,
                           void *user);
/* Visits those launches between taking the run's inputs and giving its outputs. The visitor runs
 * each. */
zn_ticket zn_cpu_run(zn_program *program, const zn_run *run, zn_cpu_visitor *visit, void *user);

/* Fills in a program that has only its device and description: the launches, and the size and place
 * of everything. Maps no memory. */
zn_status zn_cpu_plan(zn_program *program, zn_error *err);

/* Makes the launches and their temporaries, which is the first part of zn_cpu_plan. */
void zn_cpu_lower(zn_program *program);

/* ---- For launches, during a run ---- */

zn_cpu_op zn_cpu_bind(const zn_program *program, const zn_node *node);

/* Returns the fewest items worth handing to another core, if each reads about `item_cost`
 * numbers. */
uint32_t zn_cpu_grain(size_t item_cost);

/* Shares a kernel's items among the threads. */
void zn_cpu_parallel(const zn_program *program, zn_cpu_kernel *kernel, const zn_cpu_op *op,
                     uint32_t n_items, size_t item_cost);

/* Runs launch->kernel over the rows of the launch's one node. */
zn_cpu_launch_runner zn_cpu_run_rows;
/* Runs launch->kernel over the items that reference.h gives the node's op. */
zn_cpu_launch_runner zn_cpu_run_reference;

/* Returns the N of a MOE_MATMUL. */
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
