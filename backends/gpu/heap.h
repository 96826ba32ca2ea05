/* heap.h: device memory that is laid out first and allocated afterwards, in as many blocks as the
 * device's largest allocation makes necessary. */
#ifndef ZN_GPU_HEAP_H
#define ZN_GPU_HEAP_H

#include "zinc_gpu.h"

typedef struct zn_gpu_place {
    uint32_t block;
    uint64_t offset;
} zn_gpu_place;

/* Starts zeroed. */
typedef struct zn_gpu_heap {
    struct zn_gpu_block *blocks;
    uint32_t count;
    uint64_t bytes;
} zn_gpu_heap;

zn_status zn_gpu_heap_reserve(zn_gpu_heap *heap, const zn_device *device, uint64_t bytes,
                              zn_gpu_place *place, zn_error *err);
/* Grows the heap until every place in `other` is one in it too. */
zn_status zn_gpu_heap_cover(zn_gpu_heap *heap, const zn_gpu_heap *other, zn_error *err);
zn_status zn_gpu_heap_allocate(zn_gpu_heap *heap, zn_device *device, zn_error *err);
/* The address means nothing until the heap is allocated. */
zn_gpu_address zn_gpu_heap_address(const zn_gpu_heap *heap, zn_gpu_place place);
/* Leaves the heap zeroed. */
void zn_gpu_heap_release(zn_gpu_heap *heap, zn_device *device);

#endif
