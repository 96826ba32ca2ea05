/* module.c: the CPU backend's table of ABI functions, and the calls that concern the device as a
 * whole. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "backend_common.h"
#include "isa.h"
#include "launches.h"
#include "machine.h"
#include "zinc_cpu.h"

enum { MAX_THREADS = 1024 };

static _Atomic(const zn_host *) current_host;

static zn_status check_index(uint32_t index, zn_error *err) {
    if (index == 0) return ZN_OK;
    return zn_fail(err, ZN_NOT_FOUND, "there is no CPU device %u; use device 0", index);
}

static zn_status device_info(uint32_t index, zn_device_info *info, zn_error *err) {
    const zn_cpu_isa *isa = NULL;
    zn_status status = check_index(index, err);
    if (status == ZN_OK) status = zn_cpu_isa_find("auto", &isa, err);
    if (status != ZN_OK) return status;
    zn_device_info found = {
        .size = ZN_DEVICE_INFO_SIZE,
        .device_class = ZN_DEVICE_CPU,
        .page_multiple = ZN_CPU_KV_BLOCK,
        .row_percent = 20,
        .id = "cpu",
    };
    uint64_t available = 0;
    zn_machine_memory("", &available, &found.memory_bytes);
    zn_machine_name("", found.name, sizeof found.name);
    snprintf(found.driver, sizeof found.driver, "%s", isa->name);
    snprintf(found.caveat, sizeof found.caveat, "%s", isa->caveat);
    zn_copy_sized(info, &found);
    return ZN_OK;
}

typedef struct settings {
    int64_t threads, reference;
    const char *isa;
} settings;

static zn_status read_option(const zn_option *option, settings *out, zn_error *err) {
    if (!strcmp(option->key, "threads"))
        return zn_option_integer("cpu", option, 0, MAX_THREADS, &out->threads, err);
    if (!strcmp(option->key, "reference"))
        return zn_option_integer("cpu", option, 0, 1, &out->reference, err);
    if (!strcmp(option->key, "isa")) {
        out->isa = option->value;
        return ZN_OK;
    }
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "cpu.%s is not a setting; the CPU's are threads, reference and isa",
                   option->key);
}

static void device_close(zn_device *device) {
    if (!device) return;
    zn_pool_destroy(device->pool);
    pthread_mutex_destroy(&device->pool_lock);
    free(device);
}

static zn_status device_open(uint32_t index, const zn_option *options, uint32_t n_options,
                             zn_device **out, zn_error *err) {
    *out = NULL;
    settings chosen = {.isa = "auto"};
    zn_status status = check_index(index, err);
    for (uint32_t i = 0; status == ZN_OK && i < n_options; i++)
        status = read_option(&options[i], &chosen, err);
    const zn_cpu_isa *isa = NULL;
    if (status == ZN_OK) status = zn_cpu_isa_find(chosen.isa, &isa, err);
    if (status != ZN_OK) return status;

    zn_device *device = calloc(1, sizeof *device);
    if (!device) return zn_module_out_of_memory(err);
    pthread_mutex_init(&device->pool_lock, NULL);
    device->host = atomic_load(&current_host);
    device->kernels = chosen.reference ? NULL : isa->kernels;
    device->n_threads = chosen.threads ? chosen.threads : zn_machine_cores("");
    status = zn_pool_create(device->n_threads, &device->pool, err);
    if (status != ZN_OK) {
        device_close(device);
        return status;
    }
    *out = device;
    return ZN_OK;
}

static zn_status graph_claim(zn_device *device, const zn_graph *graph, zn_verdict *verdicts,
                             zn_error *err) {
    (void)device, (void)err;
    for (uint32_t i = 0; i < graph->n_nodes; i++)
        zn_claim_node(&zn_cpu_capabilities, graph, graph->nodes[i], &verdicts[i]);
    return ZN_OK;
}

/* Work is finished by the call that queues it. */
static zn_status wait_for(zn_device *device, zn_ticket ticket, uint64_t timeout_ns, zn_error *err) {
    (void)device, (void)ticket, (void)timeout_ns, (void)err;
    return ZN_OK;
}

static zn_status device_memory(zn_device *device, uint64_t *free_bytes, uint64_t *total_bytes,
                               zn_error *err) {
    (void)device, (void)err;
    zn_machine_memory("", free_bytes, total_bytes);
    return ZN_OK;
}

static const void *extension(const char *name) {
    return strcmp(name, ZN_PROFILE_EXTENSION) == 0 ? &zn_cpu_profiler : NULL;
}

const zn_module *zn_cpu_module(const zn_host *host) {
    static const zn_module module = {
        .size = ZN_MODULE_SIZE,
        .abi_version = ZN_ABI_VERSION,
        .name = "cpu",
        .build_id = ZINC_VERSION,
        .device_info = device_info,
        .device_open = device_open,
        .device_close = device_close,
        .graph_claim = graph_claim,
        .program_measure = zn_cpu_program_measure,
        .program_create = zn_cpu_program_create,
        .program_destroy = zn_cpu_program_destroy,
        .submit = zn_cpu_submit,
        .wait = wait_for,
        .state_resize = zn_cpu_state_resize,
        .state_copy = zn_cpu_state_copy,
        .device_memory = device_memory,
        .extension = extension,
        .state_save = zn_cpu_state_save,
        .state_load = zn_cpu_state_load,
        .features = ZN_MODULE_REPLAYS,
    };
    if (host->abi_version != ZN_ABI_VERSION) return NULL;
    atomic_store(&current_host, host);
    return &module;
}
