/* heap.c: a bump allocator over a few large blocks of device memory. */
#include "heap.h"

#include <stdlib.h>

#include "device.h"

typedef struct zn_gpu_block {
    uint64_t bytes;
    zn_gpu_address base;
} block;

static bool add_block(zn_gpu_heap *heap) {
    block *grown = realloc(heap->blocks, (heap->count + 1) * sizeof *grown);
    if (!grown) return false;
    heap->blocks = grown;
    grown[heap->count++] = (block){0};
    return true;
}

zn_status zn_gpu_heap_reserve(zn_gpu_heap *heap, const zn_device *device, uint64_t bytes,
                              zn_gpu_place *place, zn_error *err) {
    bool full = heap->count == 0 ||
                heap->blocks[heap->count - 1].bytes + bytes > zn_gpu_largest_allocation(device);
    if (full && !add_block(heap)) return zn_module_out_of_memory(err);
    place->block = heap->count - 1;
    place->offset = zn_gpu_reserve(&heap->blocks[place->block].bytes, bytes);
    zn_gpu_reserve(&heap->bytes, bytes);
    return ZN_OK;
}

zn_status zn_gpu_heap_cover(zn_gpu_heap *heap, const zn_gpu_heap *other, zn_error *err) {
    for (uint32_t i = 0; i < other->count; i++) {
        if (i == heap->count && !add_block(heap)) return zn_module_out_of_memory(err);
        uint64_t bytes = zn_max(heap->blocks[i].bytes, other->blocks[i].bytes);
        heap->bytes += bytes - heap->blocks[i].bytes;
        heap->blocks[i].bytes = bytes;
    }
    return ZN_OK;
}

zn_status zn_gpu_heap_allocate(zn_gpu_heap *heap, zn_device *device, zn_error *err) {
    zn_status st = ZN_OK;
    for (uint32_t i = 0; st == ZN_OK && i < heap->count; i++)
        st = device->driver->allocate(device->context, heap->blocks[i].bytes, &heap->blocks[i].base,
                                      err);
    return st;
}

zn_gpu_address zn_gpu_heap_address(const zn_gpu_heap *heap, zn_gpu_place place) {
    return place.block < heap->count ? heap->blocks[place.block].base + place.offset : 0;
}

void zn_gpu_heap_release(zn_gpu_heap *heap, zn_device *device) {
    for (uint32_t i = 0; i < heap->count; i++)
        if (heap->blocks[i].base) device->driver->release(device->context, heap->blocks[i].base);
    free(heap->blocks);
    *heap = (zn_gpu_heap){0};
}
