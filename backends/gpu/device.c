#include "device.h"

#include <stdlib.h>
#include <string.h>

#include "profile.h"
#include "program.h"

static const struct {
    const char *name;
    size_t offset;
    uint32_t least, most, fallback;
} tunables[] = {
    {"fuse", offsetof(zn_gpu_tuning, fuse), 0, 1, 1},
    {"matvec_tokens", offsetof(zn_gpu_tuning, matvec_tokens), 0, 8, 8},
    {"matvec_phases", offsetof(zn_gpu_tuning, matvec_phases), 1, 4, 4},
    {"matvec_threads", offsetof(zn_gpu_tuning, matvec_threads), 128, 1024, 512},
    {"matvec_blocks", offsetof(zn_gpu_tuning, matvec_blocks), 1, 16, 1},
    {"matvec_ring_kib", offsetof(zn_gpu_tuning, matvec_ring_kib), 8, 256, 96},
    {"gemm_shape", offsetof(zn_gpu_tuning, gemm_shape), 0, 32, 0},
    {"gemm_stages", offsetof(zn_gpu_tuning, gemm_stages), 1, 8, 4},
    {"gemm_shares", offsetof(zn_gpu_tuning, gemm_shares), 1, 8, 8},
    {"gemm_registers", offsetof(zn_gpu_tuning, gemm_registers), 0, 256, 176},
    {"attention_blocks", offsetof(zn_gpu_tuning, attention_blocks), 1, 4, 2},
    {"prefill_subgroups", offsetof(zn_gpu_tuning, prefill_subgroups), 2, 16, 4},
    {"submission_mflop", offsetof(zn_gpu_tuning, submission_mflop), 1, 1000000, 20000},
    {"shared_kib", offsetof(zn_gpu_tuning, shared_kib), 0, 1024, 0},
    {"allocation_kib", offsetof(zn_gpu_tuning, allocation_kib), 0, UINT32_MAX, 0},
    {"stream_threads", offsetof(zn_gpu_tuning, stream_threads), 1, 64, 12},
    {"stream_chunk_kib", offsetof(zn_gpu_tuning, stream_chunk_kib), 1, 262144, 32768},
    {"stream_chunks", offsetof(zn_gpu_tuning, stream_chunks), 1, ZN_GPU_MAX_IN_FLIGHT, 6},
    {"spin_us", offsetof(zn_gpu_tuning, spin_us), 0, 1000000, 2000},
};

static void set_tunable(zn_gpu_tuning *tuning, size_t i, uint32_t value) {
    memcpy((char *)tuning + tunables[i].offset, &value, sizeof value);
}

zn_gpu_tuning zn_gpu_default_tuning(void) {
    zn_gpu_tuning tuning = {0};
    for (size_t i = 0; i < ZN_COUNT(tunables); i++) set_tunable(&tuning, i, tunables[i].fallback);
    return tuning;
}

static zn_status parse_tunable(const char *module, char *pair, zn_gpu_tuning *tuning,
                               zn_error *err) {
    char *equals = strchr(pair, '=');
    if (equals) *equals = '\0';
    for (size_t i = 0; equals && i < ZN_COUNT(tunables); i++) {
        if (strcmp(pair, tunables[i].name) != 0) continue;
        char key[64];
        snprintf(key, sizeof key, "tune's %s", tunables[i].name);
        int64_t value = 0;
        zn_status st = zn_option_integer(module, &(zn_option){key, equals + 1}, tunables[i].least,
                                         tunables[i].most, &value, err);
        if (st == ZN_OK) set_tunable(tuning, i, (uint32_t)value);
        return st;
    }
    char names[384] = "";
    for (size_t i = 0, at = 0; i < ZN_COUNT(tunables); i++)
        at += snprintf(names + at, sizeof names - at, "%s%s", i ? ", " : "", tunables[i].name);
    return zn_fail(err, ZN_BAD_ARGUMENT, "%s.tune cannot use '%s'; give NAME=NUMBER for any of %s",
                   module, pair, names);
}

zn_status zn_gpu_parse_tuning(const char *module, const char *text, zn_gpu_tuning *tuning,
                              zn_error *err) {
    char *copy = strdup(text), *rest = NULL;
    if (!copy) return zn_module_out_of_memory(err);
    zn_status st = ZN_OK;
    for (char *pair = strtok_r(copy, ", ", &rest); pair && st == ZN_OK;
         pair = strtok_r(NULL, ", ", &rest))
        st = parse_tunable(module, pair, tuning, err);
    free(copy);
    return st;
}

zn_status zn_gpu_device_create(const zn_host *host, const zn_gpu_driver *driver,
                               zn_gpu_context *context, const zn_gpu_target *target,
                               zn_device **out, zn_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out) {
        driver->close(context);
        return zn_module_out_of_memory(err);
    }
    **out = (zn_device){.host = host, .driver = driver, .context = context, .target = target};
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
    return device->driver->own_memory(device->context);
}

static const void *extension(const char *name) {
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
    module->features = ZN_MODULE_STREAMS;
    module->state_save = zn_gpu_state_save;
    module->state_load = zn_gpu_state_load;
}
