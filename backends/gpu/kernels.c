/* kernels.c: the in-memory cache of specialised kernels, which compiles those that are missing in
 * parallel. */
#include "kernels.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "zinc_platform.h"

typedef struct zn_gpu_compiled {
    zn_gpu_spec spec;
    zn_gpu_kernel *kernel;
} compiled;

const char *zn_gpu_kernel_name(zn_gpu_kernel_id id) {
#define NAME(id, name, extras) #name,
    static const char *const names[] = {ZN_GPU_KERNELS(NAME)};
#undef NAME
    return names[id];
}

const char *zn_gpu_spec_text(const zn_gpu_spec *spec, char text[ZN_GPU_SPEC_TEXT]) {
    int at = snprintf(text, ZN_GPU_SPEC_TEXT, "%s THREADS=%u", zn_gpu_kernel_name(spec->id),
                      spec->threads);
    if (spec->shared_bytes)
        at += snprintf(text + at, ZN_GPU_SPEC_TEXT - at, " SHARED_BYTES=%u", spec->shared_bytes);
    for (uint32_t i = 0; i < spec->n_constants; i++)
        if (spec->constants[i].value)
            at += snprintf(text + at, ZN_GPU_SPEC_TEXT - at, " %s=%u", spec->constants[i].name,
                           spec->constants[i].value);
    return text;
}

void zn_gpu_spec_add(zn_gpu_spec *spec, const char *name, uint32_t value) {
    assert(spec->n_constants < ZN_GPU_MAX_CONSTANTS);
    spec->constants[spec->n_constants++] = (zn_gpu_constant){name, value};
}

void zn_gpu_constant_add(zn_gpu_launch *launch, const char *name, uint32_t value) {
    zn_gpu_spec_add(&launch->spec, name, value);
}

void zn_gpu_float_constant(zn_gpu_launch *launch, const char *name, float value) {
    zn_gpu_constant_add(launch, name, zn_gpu_float_bits(value));
}

/* A kernel's constants always come in the same order, so their names need no comparing. */
static bool same_spec(const zn_gpu_spec *a, const zn_gpu_spec *b) {
    if (a->id != b->id || a->threads != b->threads || a->shared_bytes != b->shared_bytes ||
        a->n_constants != b->n_constants)
        return false;
    for (uint32_t i = 0; i < a->n_constants; i++)
        if (a->constants[i].value != b->constants[i].value) return false;
    return true;
}

static compiled *find(const zn_gpu_kernel_cache *cache, const zn_gpu_spec *spec) {
    for (size_t i = 0; i < cache->count; i++)
        if (same_spec(&cache->entries[i].spec, spec)) return &cache->entries[i];
    return NULL;
}

typedef struct batch {
    zn_device *device;
    compiled *entries;
    _Atomic zn_status status; /* whoever sets it writes err */
    zn_error *err;
} batch;

static void compile_one(void *context, size_t i) {
    batch *b = context;
    if (b->status != ZN_OK) return;
    zn_error err;
    compiled *entry = &b->entries[i];
    zn_status ok = ZN_OK;
    zn_status st =
        b->device->driver->compile(b->device->context, &entry->spec, &entry->kernel, &err);
    if (st != ZN_OK && atomic_compare_exchange_strong(&b->status, &ok, st) && b->err) *b->err = err;
}

static void truncate_cache(zn_device *device, size_t count) {
    zn_gpu_kernel_cache *cache = &device->kernels;
    while (cache->count > count) {
        zn_gpu_kernel *kernel = cache->entries[--cache->count].kernel;
        if (kernel) device->driver->release_kernel(device->context, kernel);
    }
}

zn_status zn_gpu_kernels_resolve(zn_device *device, zn_gpu_launch *launches, size_t n,
                                 zn_error *err) {
    zn_gpu_kernel_cache *cache = &device->kernels;
    size_t known = cache->count;
    for (size_t i = 0; i < n; i++) {
        if (find(cache, &launches[i].spec)) continue;
        compiled *grown = realloc(cache->entries, (cache->count + 1) * sizeof *grown);
        if (!grown) {
            truncate_cache(device, known);
            return zn_module_out_of_memory(err);
        }
        cache->entries = grown;
        grown[cache->count++] = (compiled){.spec = launches[i].spec};
    }
    if (cache->count > known) {
        batch b = {.device = device, .entries = cache->entries + known, .err = err};
        zn_parallel(cache->count - known, ZN_FEW_THREADS, compile_one, &b);
        if (b.status != ZN_OK) {
            truncate_cache(device, known);
            return b.status;
        }
    }
    for (size_t i = 0; i < n; i++) launches[i].kernel = find(cache, &launches[i].spec)->kernel;
    return ZN_OK;
}

void zn_gpu_kernels_release(zn_device *device) {
    truncate_cache(device, 0);
    free(device->kernels.entries);
}
