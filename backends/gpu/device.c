/* device.c: opens and closes a GPU device, and fills the module's table with the library's
 * functions. */
#include "device.h"

#include <stdlib.h>
#include <string.h>

#include "experts/cache.h"
#include "profile.h"
#include "program.h"
#include "tuner.h"

zn_status zn_gpu_device_create(const zn_host *host, const zn_gpu_driver *driver,
                               zn_gpu_context *context, zn_gpu_target *target, zn_device **out,
                               zn_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out) {
        driver->close(context);
        return zn_module_out_of_memory(err);
    }
    **out = (zn_device){.host = host,
                        .driver = driver,
                        .context = context,
                        .target = target,
                        .untimed = target->tuning};
    return ZN_OK;
}

static void device_close(zn_device *device) {
    if (!device) return;
    zn_gpu_queue_release(device);
    zn_gpu_kernels_release(device);
    device->driver->close(device->context);
    free(device);
}

static zn_status device_memory(zn_device *device, uint64_t *free_bytes, uint64_t *total_bytes,
                               zn_error *err) {
    return device->driver->memory(device->context, free_bytes, total_bytes, err);
}

static uint64_t driver_memory(zn_device *device) {
    return device->driver->own_memory ? device->driver->own_memory(device->context) : 0;
}

static const void *extension(const char *name) {
    if (strcmp(name, ZN_TUNING_EXTENSION) == 0) return &zn_gpu_tuner;
    if (strcmp(name, ZN_EXPERTS_EXTENSION) == 0) return &zn_gpu_experts;
    return strcmp(name, ZN_PROFILE_EXTENSION) == 0 ? &zn_gpu_profiler : NULL;
}

void zn_gpu_fill_module(zn_module *module) {
    module->device_close = device_close;
    module->graph_claim = zn_gpu_graph_claim;
    module->program_measure = zn_gpu_program_measure;
    module->program_create = zn_gpu_program_create;
    module->program_destroy = zn_gpu_program_destroy;
    module->submit = zn_gpu_submit;
    module->wait = zn_gpu_wait;
    module->state_resize = zn_gpu_state_resize;
    module->state_copy = zn_gpu_state_copy;
    module->device_memory = device_memory;
    module->driver_memory = driver_memory;
    module->extension = extension;
    module->features =
        ZN_MODULE_STREAMS | ZN_MODULE_STREAMS_MATMULS | ZN_MODULE_REPLAYS | ZN_MODULE_READS_ROWS;
    module->state_save = zn_gpu_state_save;
    module->state_load = zn_gpu_state_load;
}
