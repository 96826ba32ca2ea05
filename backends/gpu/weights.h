/* weights.h: a program's weights on the device. Vectors stay as they are. Matrices become tiles of
 * 16 rows in units of 128 columns, one layout for every kernel; formats.cuh describes it. */
#ifndef ZN_GPU_WEIGHTS_H
#define ZN_GPU_WEIGHTS_H

#include "zinc_gpu.h"

enum { ZN_GPU_TILE_ROWS = 16, ZN_GPU_UNIT_COLUMNS = 128 };

typedef struct zn_gpu_format {
    uint32_t type;
    uint32_t body_bytes; /* of a unit */
    uint32_t head_bytes; /* shared by two units */
} zn_gpu_format;

/* NULL for a type with no kernels. */
const zn_gpu_format *zn_gpu_format_of(uint32_t type);

/* One device copy of a weight. A matrix with a partner alternates their rows. */
typedef struct zn_gpu_weight {
    uint32_t value, partner;
    bool tiled;
    uint64_t offset;
} zn_gpu_weight;

/* Starts zeroed. */
typedef struct zn_gpu_weights {
    zn_gpu_weight *items;
    size_t count;
    uint64_t bytes;
    zn_gpu_address base; /* 0 until uploaded */
} zn_gpu_weights;

/* Reserves room for that copy, unless it has some. */
zn_status zn_gpu_weights_add(zn_gpu_weights *weights, const zn_graph *graph, uint32_t value,
                             uint32_t partner, bool tiled, zn_error *err);
/* Of a copy that was added. */
zn_gpu_address zn_gpu_weights_address(const zn_gpu_weights *weights, uint32_t value,
                                      uint32_t partner, bool tiled);
/* Device memory that uploading needs for a while, besides the weights. */
uint64_t zn_gpu_weights_staging_bytes(const zn_gpu_weights *weights, const zn_graph *graph);
/* Allocates, copies and repacks, using `staging` of that size. Returns when all is done. */
zn_status zn_gpu_weights_upload(zn_gpu_weights *weights, zn_device *device, const zn_graph *graph,
                                zn_gpu_address staging, zn_error *err);
void zn_gpu_weights_release(zn_gpu_weights *weights, zn_device *device);

#endif
