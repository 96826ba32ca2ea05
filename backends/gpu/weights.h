/* weights.h: a program's weights on the device. Vectors and precise matrices are plain f32 rows.
 * Other matrices become tiles of 16 rows in units of 128 columns, one layout for every kernel. The
 * order within a tile is the kernels' own. With a driver that borrows, see in_place.h. */
#ifndef ZN_GPU_WEIGHTS_H
#define ZN_GPU_WEIGHTS_H

#include "heap.h"

/* Returns a unit's footprint, the bytes that a kernel loads to decode it: the unit's own, and all
 * the super-block scales that it shares with its neighbour. */
uint32_t zn_gpu_unit_footprint(uint32_t type);

/* A copy is one way in which a weight is stored. */
typedef struct zn_gpu_copy {
    uint32_t value;
    uint32_t partner; /* ZN_NONE, or a matrix whose rows alternate with this one's */
    uint32_t experts; /* 0, or how many matrices it is; each is padded to whole tiles */
    bool tiled;
} zn_gpu_copy;

static inline zn_gpu_copy zn_gpu_simple_copy(uint32_t value, bool tiled) {
    return (zn_gpu_copy){.value = value, .partner = ZN_NONE, .tiled = tiled};
}

/* Returns the rows of one expert, or of the whole copy if it has none, before any padding. */
uint32_t zn_gpu_copy_rows(const zn_graph *graph, zn_gpu_copy copy);

/* A slab is some rows of a copy: all of them, unless they exceed an allocation. No expert is
 * cut. */
typedef struct zn_gpu_slab {
    zn_gpu_copy copy;
    uint32_t first_row, rows, whole_rows;
    bool streamed, in_place;
    bool is_pool; /* its rows are the slots of an expert cache, which other copies may share */
    zn_gpu_place place; /* in the region if it is streamed, else among the pools or in the heap */
} zn_gpu_slab;

/* Starts zeroed. */
typedef struct zn_gpu_weights {
    zn_gpu_slab *slabs;
    size_t count;
    uint32_t most_slabs; /* of one weight */
    zn_gpu_heap heap, pools;
    zn_gpu_heap region;  /* which each segment's streamed slabs have in turn */
    zn_gpu_heap pending; /* the part of it for the segment being laid out; never allocated */
    bool has_grids;
    zn_gpu_place grids; /* in the heap: the table of grids.h */
    struct zn_gpu_loan *loans;
    size_t n_loans;
} zn_gpu_weights;

/* Reserves room for that copy, unless it has some. */
zn_status zn_gpu_weights_add(zn_gpu_weights *weights, const zn_device *device,
                             const zn_graph *graph, zn_gpu_copy copy, zn_error *err);
/* Reserves room for that many experts like the copy's, and makes it the copy's slabs. */
zn_status zn_gpu_weights_add_pool(zn_gpu_weights *weights, const zn_device *device,
                                  const zn_graph *graph, zn_gpu_copy copy, uint32_t n_slots,
                                  zn_error *err);
/* Gives a copy slabs in the same places as those of another's pool. */
zn_status zn_gpu_weights_share(zn_gpu_weights *weights, zn_gpu_copy copy, zn_gpu_copy owner,
                               zn_error *err);
/* Lets the streamed copies that are added from now on reuse the region. */
zn_status zn_gpu_weights_end_segment(zn_gpu_weights *weights, zn_device *device, zn_error *err);
/* Returns the first slab of a copy, or NULL. Plain rows have only one. */
const zn_gpu_slab *zn_gpu_weights_find(const zn_gpu_weights *weights, zn_gpu_copy copy);
/* Returns NULL after a copy's last slab. */
const zn_gpu_slab *zn_gpu_next_slab(const zn_gpu_slab *slab);
zn_gpu_address zn_gpu_slab_address(const zn_gpu_weights *weights, const zn_gpu_slab *slab);
/* Returns 0 if no matrix has a grid. */
zn_gpu_address zn_gpu_grids_address(const zn_gpu_weights *weights);
/* Returns a row's bytes as it is sent. Tiles keep the file's bits a weight. */
uint64_t zn_gpu_row_bytes(const zn_value_desc *v, bool tiled);
/* Returns the bytes that so many rows take on the device. */
uint64_t zn_gpu_device_bytes(const zn_value_desc *v, bool tiled, uint64_t rows);
void zn_gpu_weights_release(zn_gpu_weights *weights, zn_device *device);

#endif
