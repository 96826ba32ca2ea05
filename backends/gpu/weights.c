/* weights.c: sizes and places weights on the device, cutting a matrix into slabs of rows where it
 * exceeds an allocation. */
#include "weights.h"

#include <stdlib.h>

#include "device.h"
#include "grids.h"
#include "in_place.h"
#include "type_sizes.h"

static uint64_t bytes_of(uint32_t type, uint64_t weights) {
    const zn_type_size *size = zn_type_size_of(type);
    return weights * size->block_bytes / size->block_weights;
}

static uint32_t unit_bytes(uint32_t type) {
    return (uint32_t)bytes_of(type, (uint64_t)ZN_GPU_TILE_ROWS * ZN_GPU_UNIT_COLUMNS);
}

uint32_t zn_gpu_unit_footprint(uint32_t type) {
    return unit_bytes(type) + ZN_GPU_TILE_ROWS * zn_type_size_of(type)->super_block_bytes / 2;
}

static uint64_t tile_bytes(const zn_value_desc *v) {
    return zn_ceil_div(v->columns, ZN_GPU_UNIT_COLUMNS) * unit_bytes(v->type);
}

uint64_t zn_gpu_row_bytes(const zn_value_desc *v, bool tiled) {
    return bytes_of(tiled ? v->type : ZN_F32, v->columns);
}

uint64_t zn_gpu_device_bytes(const zn_value_desc *v, bool tiled, uint64_t rows) {
    return tiled ? zn_ceil_div(rows, ZN_GPU_TILE_ROWS) * tile_bytes(v)
                 : rows * zn_gpu_row_bytes(v, false);
}

uint32_t zn_gpu_copy_rows(const zn_graph *graph, zn_gpu_copy copy) {
    return graph->values[copy.value]->rows / (copy.experts ? copy.experts : 1) *
           (copy.partner == ZN_NONE ? 1 : 2);
}

const zn_gpu_slab *zn_gpu_weights_find(const zn_gpu_weights *weights, zn_gpu_copy copy) {
    for (size_t i = 0; i < weights->count; i++) {
        const zn_gpu_copy *c = &weights->slabs[i].copy;
        if (c->value == copy.value && c->partner == copy.partner && c->experts == copy.experts &&
            c->tiled == copy.tiled)
            return &weights->slabs[i];
    }
    return NULL;
}

const zn_gpu_slab *zn_gpu_next_slab(const zn_gpu_slab *slab) {
    return slab->first_row + slab->rows < slab->whole_rows ? slab + 1 : NULL;
}

zn_gpu_address zn_gpu_slab_address(const zn_gpu_weights *weights, const zn_gpu_slab *slab) {
    if (slab->is_pool) return zn_gpu_heap_address(&weights->pools, slab->place);
    return zn_gpu_heap_address(slab->streamed ? &weights->region : &weights->heap, slab->place);
}

zn_gpu_address zn_gpu_grids_address(const zn_gpu_weights *weights) {
    return weights->has_grids ? zn_gpu_heap_address(&weights->heap, weights->grids) : 0;
}

static zn_status reserve_grids(zn_gpu_weights *weights, const zn_device *device, uint32_t type,
                               zn_error *err) {
    if (weights->has_grids || !zn_gpu_grid_bytes(zn_type_bit(type))) return ZN_OK;
    weights->has_grids = true;
    return zn_gpu_heap_reserve(&weights->heap, device, ZN_GPU_GRIDS_BYTES, &weights->grids, err);
}

/* A copy that is no pool has 0 slots. */
static zn_status add_slabs(zn_gpu_weights *weights, const zn_device *device, const zn_graph *graph,
                           zn_gpu_copy copy, uint32_t n_slots, zn_error *err) {
    const zn_value_desc *v = graph->values[copy.value];
    uint32_t rows = zn_gpu_copy_rows(graph, copy);
    uint32_t grain = !copy.tiled    ? rows
                     : copy.experts ? (uint32_t)zn_round_up(rows, ZN_GPU_TILE_ROWS)
                                    : ZN_GPU_TILE_ROWS;
    uint32_t experts = n_slots ? n_slots : copy.experts;
    zn_gpu_slab p = {
        .copy = copy, .whole_rows = experts ? experts * grain : rows, .is_pool = n_slots > 0};
    p.in_place = copy.tiled && device->driver->borrow;
    p.streamed = !p.in_place && copy.tiled && zn_value_has(v, ZN_VALUE_STREAMED);
    zn_gpu_heap *heap = p.is_pool    ? &weights->pools
                        : p.streamed ? &weights->pending
                                     : &weights->heap;
    uint64_t most_rows = grain * zn_max(1, zn_min(zn_gpu_largest_allocation(device) /
                                                      zn_gpu_device_bytes(v, copy.tiled, grain),
                                                  UINT32_MAX));
    uint64_t n = zn_ceil_div(p.whole_rows, most_rows);
    zn_gpu_slab *grown = realloc(weights->slabs, (weights->count + n) * sizeof *grown);
    if (!grown) return zn_module_out_of_memory(err);
    weights->slabs = grown;
    weights->most_slabs = (uint32_t)zn_max(weights->most_slabs, n);
    zn_status st = copy.tiled ? reserve_grids(weights, device, v->type, err) : ZN_OK;
    for (; st == ZN_OK && p.first_row < p.whole_rows; p.first_row += p.rows) {
        p.rows = (uint32_t)zn_min(p.whole_rows - p.first_row, most_rows);
        uint64_t bytes =
            p.in_place ? sizeof(zn_gpu_rows_in_place) : zn_gpu_device_bytes(v, copy.tiled, p.rows);
        st = zn_gpu_heap_reserve(heap, device, bytes, &p.place, err);
        grown[weights->count++] = p;
    }
    return st;
}

zn_status zn_gpu_weights_add(zn_gpu_weights *weights, const zn_device *device,
                             const zn_graph *graph, zn_gpu_copy copy, zn_error *err) {
    if (zn_gpu_weights_find(weights, copy)) return ZN_OK;
    return add_slabs(weights, device, graph, copy, 0, err);
}

zn_status zn_gpu_weights_add_pool(zn_gpu_weights *weights, const zn_device *device,
                                  const zn_graph *graph, zn_gpu_copy copy, uint32_t n_slots,
                                  zn_error *err) {
    return add_slabs(weights, device, graph, copy, n_slots, err);
}

zn_status zn_gpu_weights_share(zn_gpu_weights *weights, zn_gpu_copy copy, zn_gpu_copy owner,
                               zn_error *err) {
    size_t first = zn_gpu_weights_find(weights, owner) - weights->slabs, n = 1;
    while (zn_gpu_next_slab(&weights->slabs[first + n - 1])) n++;
    zn_gpu_slab *grown = realloc(weights->slabs, (weights->count + n) * sizeof *grown);
    if (!grown) return zn_module_out_of_memory(err);
    weights->slabs = grown;
    for (size_t i = first; i < first + n; i++) {
        grown[weights->count] = grown[i];
        grown[weights->count++].copy = copy;
    }
    return ZN_OK;
}

zn_status zn_gpu_weights_end_segment(zn_gpu_weights *weights, zn_device *device, zn_error *err) {
    zn_status st = zn_gpu_heap_cover(&weights->region, &weights->pending, err);
    zn_gpu_heap_release(&weights->pending, device);
    return st;
}

void zn_gpu_weights_release(zn_gpu_weights *weights, zn_device *device) {
    zn_gpu_heap_release(&weights->heap, device);
    zn_gpu_heap_release(&weights->pools, device);
    zn_gpu_heap_release(&weights->region, device);
    zn_gpu_heap_release(&weights->pending, device);
    zn_gpu_return_loans(weights, device);
    free(weights->slabs);
}
