/* cuda_module.c: the entry point of libzinc_cuda.so: its devices and its settings. */
#include <string.h>

#include "driver.h"

enum {
    OLDEST_ARCHITECTURE = 80,
    TESTED_ARCHITECTURE = 90,
    FIRST_OVERLAP_ARCHITECTURE = 90,
    FIRST_OVERLAP_DRIVER = 12030,      /* graphs keep programmatic edges from here on */
    RESERVED_SHARED_BYTES = 1024,      /* the driver's part of each block's shared memory */
    PORTABLE_SHARED_BYTES = 99 * 1024, /* an RTX 4090's limit */
};

static const zn_host *host;

typedef struct settings {
    bool portable;
    const char *nvrtc;
    zn_gpu_tuning tuning;
} settings;

static zn_status parse_option(const zn_option *option, settings *s, zn_error *err) {
    if (strcmp(option->key, "tune") == 0)
        return zn_gpu_parse_tuning("cuda", option->value, &s->tuning, err);
    if (strcmp(option->key, "nvrtc") == 0) {
        s->nvrtc = option->value[0] ? option->value : NULL;
        return ZN_OK;
    }
    if (strcmp(option->key, "portable") != 0)
        return zn_fail(err, ZN_BAD_ARGUMENT,
                       "unknown setting cuda.%s; the keys are nvrtc, portable and tune",
                       option->key);
    int64_t value = 0;
    zn_status st = zn_option_integer("cuda", option, 0, 1, &value, err);
    s->portable = value;
    return st;
}

static zn_status find_device(uint32_t index, zn_cuda_api *api, int *device, zn_error *err) {
    int count = 0;
    zn_status st = zn_cuda_api_open(api, err);
    if (st == ZN_OK)
        st = zn_cuda_check(api, api->cuDeviceGetCount(&count), "counting devices", err);
    if (st != ZN_OK) return st;
    if (index >= (uint32_t)count)
        return zn_fail(err, ZN_NOT_FOUND,
                       "there is no CUDA device %u; `zinc backend list` shows the %d found", index,
                       count);
    return zn_cuda_check(api, api->cuDeviceGet(device, (int)index), "finding the device", err);
}

static uint32_t attribute(const zn_cuda_api *api, int device, int which) {
    int value = 0;
    api->cuDeviceGetAttribute(&value, which, device);
    return (uint32_t)value;
}

static int architecture_of(const zn_cuda_api *api, int device) {
    return (int)(10 * attribute(api, device, ZN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                 attribute(api, device, ZN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
}

static zn_status device_info(uint32_t index, zn_device_info *info, zn_error *err) {
    zn_cuda_api api;
    int device = 0;
    zn_status st = find_device(index, &api, &device, err);
    if (st != ZN_OK) return st;
    size_t bytes = 0;
    int status = api.cuDeviceTotalMem_v2(&bytes, device),
        architecture = architecture_of(&api, device);
    if (status == 0) status = api.cuDeviceGetName(info->name, sizeof info->name, device);
    if (status == 0) status = api.cuDeviceGetPCIBusId(info->id, sizeof info->id, device);
    bool integrated = attribute(&api, device, ZN_CU_DEVICE_ATTRIBUTE_INTEGRATED);
    info->device_class = integrated ? ZN_DEVICE_INTEGRATED : ZN_DEVICE_DISCRETE;
    info->page_multiple = ZN_GPU_PAGE_MULTIPLE;
    info->row_percent = 8;
    info->memory_bytes = bytes;
    snprintf(info->driver, sizeof info->driver, "CUDA %d.%d", api.version / 1000,
             api.version % 1000 / 10);
    info->caveat[0] = '\0';
    if (architecture != TESTED_ARCHITECTURE && architecture >= OLDEST_ARCHITECTURE)
        snprintf(info->caveat, sizeof info->caveat,
                 "the kernels have run only on sm_%d, never on sm_%d; `zinc backend test cuda` "
                 "checks them",
                 TESTED_ARCHITECTURE, architecture);
    return zn_cuda_check(&api, status, "describing the device", err);
}

static zn_gpu_target target_of(const zn_cuda_api *api, int device, const settings *s) {
    uint32_t shared =
        attribute(api, device, ZN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    zn_gpu_target target = {
        .max_threads = 1024,
        .max_allocation = UINT64_MAX,
        .tuning = s->tuning,
        .processors = attribute(api, device, ZN_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .block_shared_bytes =
            attribute(api, device, ZN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .half_shared_bytes = shared / 2 - RESERVED_SHARED_BYTES,
        .overlaps = !s->portable && api->version >= FIRST_OVERLAP_DRIVER &&
                    architecture_of(api, device) >= FIRST_OVERLAP_ARCHITECTURE,
    };
    /* The clock is in kHz, and the bus moves its bits twice in each cycle. */
    uint64_t clock = attribute(api, device, ZN_CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
    uint64_t bits = attribute(api, device, ZN_CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
    target.hardware =
        (zn_hardware){.processors = target.processors,
                      .lanes = attribute(api, device, ZN_CU_DEVICE_ATTRIBUTE_WARP_SIZE),
                      .bytes_per_second = 1000 * clock * 2 * bits / 8};
    uint32_t asked = s->portable ? PORTABLE_SHARED_BYTES : s->tuning.shared_kib << 10;
    if (asked) {
        target.block_shared_bytes =
            (uint32_t)zn_min(target.block_shared_bytes, zn_max(asked, PORTABLE_SHARED_BYTES));
        target.half_shared_bytes = (target.block_shared_bytes - RESERVED_SHARED_BYTES) / 2;
    }
    return target;
}

static zn_status device_open(uint32_t index, const zn_option *options, uint32_t n_options,
                             zn_device **out, zn_error *err) {
    *out = NULL;
    settings s = {.tuning = zn_gpu_default_tuning()};
    zn_cuda_api api;
    int device = 0;
    zn_status st = ZN_OK;
    for (uint32_t i = 0; st == ZN_OK && i < n_options; i++) st = parse_option(&options[i], &s, err);
    if (st == ZN_OK) st = find_device(index, &api, &device, err);
    if (st != ZN_OK) return st;

    zn_cuda_compiler compiler = {.host = host,
                                 .architecture = architecture_of(&api, device),
                                 .target = target_of(&api, device, &s)};
    if (compiler.architecture < OLDEST_ARCHITECTURE)
        return zn_fail(
            err, ZN_UNSUPPORTED,
            "this GPU is sm_%d, and the CUDA backend needs sm_%d (RTX 30) or later; choose "
            "another backend with --backend",
            compiler.architecture, OLDEST_ARCHITECTURE);

    st = zn_nvrtc_api_open(&compiler.nvrtc, s.nvrtc, api.version, err);
    return st == ZN_OK ? zn_cuda_device_create(&api, device, &compiler, out, err) : st;
}

const zn_module *zinc_module_entry(const zn_host *offered) {
    static zn_module module = {.size = ZN_MODULE_SIZE,
                               .abi_version = ZN_ABI_VERSION,
                               .name = "cuda",
                               .build_id = ZINC_VERSION,
                               .device_info = device_info,
                               .device_open = device_open};
    if (offered->abi_version != ZN_ABI_VERSION || offered->size < ZN_HOST_SIZE) return NULL;
    host = offered;
    zn_gpu_fill_module(&module);
    return &module;
}
