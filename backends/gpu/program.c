/* program.c: measures, creates and destroys programs. */
#include "program.h"

#include <stdlib.h>

#include "experts/cache.h"
#include "in_place.h"
#include "plan.h"
#include "pool.h"
#include "stream.h"
#include "upload.h"

/* What a driver may take for code, recordings and the rounding of allocations. */
enum { DRIVER_ALLOWANCE = 128 << 20 };

void zn_gpu_program_destroy(zn_program *p) {
    if (!p) return;
    if (p->scratch) zn_gpu_queue_drain(p->device, NULL);
    zn_gpu_cache_destroy(p);
    zn_gpu_stream_destroy(p);
    zn_gpu_state_release(p);
    for (zn_gpu_segment *s = p->segments; s < p->segments + p->n_segments; s++) {
        free(s->ops);
        free(s->offsets);
        free(s->inputs_by_offset);
        free(s->produces);
        free(s->keyed_with);
    }
    if (p->scratch) p->device->driver->release(p->device->context, p->scratch);
    zn_gpu_weights_release(&p->weights, p->device);
    zn_pool_destroy(p->copiers);
    free(p->segments);
    free(p->page_counts);
    free(p->states);
    free(p);
}

zn_status zn_gpu_plan_program(zn_device *device, const zn_program_desc *desc, zn_program **out,
                              zn_error *err) {
    zn_program *p = *out = calloc(1, sizeof *p);
    if (!p) return zn_module_out_of_memory(err);
    p->device = device;
    /* NOLINTNEXTLINE(bugprone-sizeof-expression) */
    if (ZN_HAS(zn_program_desc, desc, row_reader)) p->row_reader = desc->row_reader;
    uint64_t workspace_bytes = 0;
    zn_status st = zn_gpu_lay_out(p, desc, err);
    if (st == ZN_OK) st = zn_gpu_plan_loans(p, err);
    if (st == ZN_OK) st = zn_gpu_measure_workspace(p, &workspace_bytes, err);
    p->staging_offset = zn_round_up(p->workspace_offset + workspace_bytes, ZN_GPU_ALIGNMENT);
    p->staging_bytes = zn_gpu_staging_bytes(p, true);
    /* The other weights pass through scratch before any run needs it. */
    uint64_t staging_bytes = zn_max(p->staging_bytes, zn_gpu_direct_staging_bytes(p));
    p->scratch_bytes = zn_max(p->staging_offset + staging_bytes, zn_gpu_staging_bytes(p, false));
    return st;
}

zn_status zn_gpu_program_measure(zn_device *device, const zn_program_desc *desc,
                                 zn_program_sizes *sizes, zn_error *err) {
    zn_program *p = NULL;
    zn_status st = zn_gpu_plan_program(device, desc, &p, err);
    if (st == ZN_OK) {
        sizes->weight_bytes =
            p->weights.heap.bytes + p->weights.pools.bytes + zn_gpu_loan_bytes(&p->weights);
        sizes->scratch_bytes = p->scratch_bytes + p->weights.region.bytes;
        if (sizes->size >= ZN_END_OF(zn_program_sizes, spare_bytes))
            sizes->spare_bytes =
                DRIVER_ALLOWANCE +
                (device->driver->margin ? device->driver->margin(device->context) : 0);
        if (sizes->size >= ZN_END_OF(zn_program_sizes, page_layout)) sizes->page_layout = 1;
        if (ZN_HAS(zn_program_sizes, sizes, cached_bytes))
            sizes->cached_bytes = zn_gpu_cached_bytes(p);
        for (uint32_t i = 0; i < p->graph->n_groups; i++) sizes->page_bytes[i] = 0;
        for (uint32_t v = 0; v < p->graph->n_values; v++)
            if (p->states[v].page_bytes)
                sizes->page_bytes[p->graph->values[v]->group] += p->states[v].page_bytes;
    }
    zn_gpu_program_destroy(p);
    return st;
}

zn_status zn_gpu_program_create(zn_device *device, const zn_program_desc *desc, zn_program **out,
                                zn_error *err) {
    const zn_gpu_driver *driver = device->driver;
    zn_program *p = *out = NULL;
    zn_status st = zn_gpu_plan_program(device, desc, &p, err);
    if (st == ZN_OK && !device->host->progress("compiling kernels", 0, 1))
        st = zn_fail(err, ZN_CANCELLED, "loading was cancelled");
    if (st == ZN_OK) st = zn_gpu_compile_ahead(p, err);
    if (st == ZN_OK) device->host->progress("compiling kernels", 1, 1);
    if (st == ZN_OK) st = driver->allocate(device->context, p->scratch_bytes, &p->scratch, err);
    if (st == ZN_OK) st = zn_gpu_upload_weights(p, err);
    if (st == ZN_OK) st = driver->zero(device->context, p->scratch, p->scratch_bytes, err);
    if (st == ZN_OK) st = zn_gpu_stream_start(p, err);
    if (st == ZN_OK) st = zn_gpu_cache_start(p, err);
    if (st != ZN_OK) {
        zn_gpu_program_destroy(p);
        return st;
    }
    *out = p;
    return ZN_OK;
}
