/* program.h: a program's fused ops and its memory. Every value has one address for all sizes of
 * run, so a recorded plan stays valid until the state is resized. */
#ifndef ZN_GPU_PROGRAM_H
#define ZN_GPU_PROGRAM_H

#include "device.h"
#include "fuse.h"
#include "weights.h"

/* Split-K and split-KV kernels count arrivals here. Each leaves them at zero. */
enum { ZN_GPU_COUNTERS = 4096 };

typedef struct zn_gpu_segment {
    const zn_segment *desc;
    zn_gpu_op *ops;
    uint32_t n_ops;
    /* For each of the graph's values that the segment uses: an activation's offset in scratch. The
     * run's dimensions are at offset 0, with the inputs after them. */
    uint64_t *offsets;
    uint32_t *inputs_by_offset; /* indices into desc->inputs */
    bool *produces;             /* for each value */
    /* For each dimension: ZN_NONE if launches do not depend on it; else a dimension, perhaps
     * itself, whose equality to it they depend on too. */
    uint32_t *keyed_with;
    size_t first_slab, end_slab;        /* of the weights: those that no earlier segment has */
    bool streams;                       /* some of them, */
    uint32_t first_streaming_op;        /* which no op before this one reads */
    bool has_tried_pinning, is_pinned;  /* see stream.h */
    uint32_t first_mixture, n_mixtures; /* of the expert cache */
    struct zn_gpu_plan *plans;          /* the most recently used first */
} zn_gpu_segment;

/* A state value's pages lie together. */
typedef struct zn_gpu_state {
    uint64_t page_bytes; /* 0 for any other value, and for one that the program does not use */
    zn_gpu_place place;
} zn_gpu_state;

struct zn_program {
    zn_device *device;
    const zn_graph *graph;
    zn_gpu_segment *segments;
    uint32_t n_segments;
    zn_gpu_weights weights;
    struct zn_gpu_cache *cache; /* of experts, or NULL */
    /* Scratch holds the largest segment's inputs and temporaries, the carried values, the counters,
     * and a workspace that each op has to itself while it runs. */
    zn_gpu_address scratch;
    uint64_t scratch_bytes, counters_offset, workspace_offset;
    uint64_t staging_offset, staging_bytes; /* after those, for streamed weights */
    struct zn_pool *copiers;                /* NULL unless weights are loading or streamed */
    const zn_row_reader *row_reader;        /* NULL, or the source of streamed weights */
    struct zn_gpu_stream *stream;           /* NULL unless that source may be pinned */
    zn_gpu_state *states;                   /* for each value */
    uint32_t *page_counts;                  /* for each group */
    bool has_state;
    zn_gpu_heap state_heap;
};

static inline uint64_t zn_gpu_activation_bytes(const zn_value_desc *v) {
    return (uint64_t)v->rows * v->columns * sizeof(float);
}

/* Fuses the segments and places everything but the workspace's end. */
zn_status zn_gpu_lay_out(zn_program *program, const zn_program_desc *desc, zn_error *err);

/* Does all of creating a program that needs no device. The caller destroys *out, after a failure
 * too. */
zn_status zn_gpu_plan_program(zn_device *device, const zn_program_desc *desc, zn_program **out,
                              zn_error *err);
/* Frees the pages, and the plans that hold their addresses. The device must be idle. */
void zn_gpu_state_release(zn_program *program);
/* Submits a run, and gives the plan that it replayed. */
zn_status zn_gpu_queue_run(zn_program *program, const zn_run *run, bool timed,
                           const struct zn_gpu_plan **plan, zn_ticket *ticket, zn_error *err);

/* These are the module ABI's functions. */
zn_status zn_gpu_program_measure(zn_device *device, const zn_program_desc *desc,
                                 zn_program_sizes *sizes, zn_error *err);
zn_status zn_gpu_program_create(zn_device *device, const zn_program_desc *desc, zn_program **out,
                                zn_error *err);
void zn_gpu_program_destroy(zn_program *program);
zn_status zn_gpu_submit(zn_program *program, const zn_run *run, zn_ticket *ticket, zn_error *err);
zn_status zn_gpu_state_resize(zn_program *program, const uint32_t *page_counts, zn_error *err);
zn_status zn_gpu_state_copy(zn_program *program, uint32_t group, const uint32_t *pairs,
                            uint32_t n_pairs, zn_ticket *ticket, zn_error *err);
zn_status zn_gpu_state_save(zn_program *program, uint32_t group, uint32_t page, void *dst,
                            zn_ticket *ticket, zn_error *err);
zn_status zn_gpu_state_load(zn_program *program, uint32_t group, uint32_t page, const void *src,
                            zn_ticket *ticket, zn_error *err);

#endif
