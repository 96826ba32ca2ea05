/* module.c: the entry point of libzinc_cuda.so and libzinc_hip.so: their devices and settings. */
#include <dlfcn.h>
#include <string.h>

#include "driver.h"

static const zn_host *host;

typedef struct settings {
    int64_t portable;
    const char *compiler;
    zn_gpu_tuning tuning;
} settings;

static zn_status parse_option(const zn_option *option, settings *s, zn_error *err) {
    if (strcmp(option->key, "tune") == 0)
        return zn_gpu_parse_tuning(zn_vendor.module, option->value, &s->tuning, err);
    if (strcmp(option->key, zn_vendor.compiler_key) == 0) {
        s->compiler = option->value[0] ? option->value : NULL;
        return ZN_OK;
    }
    if (zn_vendor.restrain && strcmp(option->key, "portable") == 0)
        return zn_option_integer(zn_vendor.module, option, 0, 1, &s->portable, err);
    return zn_fail(err, ZN_BAD_ARGUMENT, "unknown setting %s.%s; the keys are %s%s and tune",
                   zn_vendor.module, option->key, zn_vendor.compiler_key,
                   zn_vendor.restrain ? ", portable" : "");
}

static zn_status find_chip(uint32_t index, zn_runtime *r, zn_chip *chip, zn_error *err) {
    *chip = (zn_chip){.target = {.max_threads = 1024,
                                 .max_allocation = UINT64_MAX,
                                 .tuning = zn_gpu_default_tuning()}};
    int count = 0;
    zn_status st = zn_vendor.open_runtime(r, err);
    if (st == ZN_OK) st = zn_runtime_check(r, r->count_devices(&count), "counting devices", err);
    if (st != ZN_OK) return st;
    if (index >= (uint32_t)count)
        return zn_fail(err, ZN_NOT_FOUND,
                       "there is no %s device %u; `zinc backend list` shows the %d found",
                       zn_vendor.title, index, count);
    int status = r->get_device(&chip->device, (int)index);
    if (status == 0) status = zn_vendor.describe(r, chip);
    return zn_runtime_check(r, status, "finding the device", err);
}

static zn_status device_info(uint32_t index, zn_device_info *info, zn_error *err) {
    zn_runtime r;
    zn_chip chip;
    zn_status st = find_chip(index, &r, &chip, err);
    if (st != ZN_OK) return st;
    size_t bytes = 0;
    int status = r.total_memory(&bytes, chip.device);
    if (status == 0) status = r.get_name(info->name, sizeof info->name, chip.device);
    if (status == 0) status = r.get_bus_id(info->id, sizeof info->id, chip.device);
    info->device_class = chip.integrated ? ZN_DEVICE_INTEGRATED : ZN_DEVICE_DISCRETE;
    info->page_multiple = ZN_GPU_PAGE_MULTIPLE;
    info->row_percent = 8;
    info->memory_bytes = bytes;
    snprintf(info->driver, sizeof info->driver, "%s", chip.driver);
    info->caveat[0] = '\0';
    if (chip.supported && !chip.tested)
        snprintf(info->caveat, sizeof info->caveat,
                 "the kernels have run %s, never on %.16s; `zinc backend test %s` checks them",
                 zn_vendor.has_run, chip.name, zn_vendor.module);
    return zn_runtime_check(&r, status, "describing the device", err);
}

static zn_status open_compiler(const char *path, zn_gpu_context *c, zn_error *err) {
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL)
                         : zn_vendor.find_compiler(&c->runtime, &c->chip, err);
    if (!library && !path) return ZN_NOT_FOUND;
    if (!library)
        return zn_fail(err, ZN_NOT_FOUND, "cannot open %s: %s; correct %s.%s", zn_vendor.compiler,
                       dlerror(), zn_vendor.module, zn_vendor.compiler_key);
    const char *missing = zn_vendor.bind_compiler(library, &c->rtc);
    if (!missing && path && zn_vendor.check_compiler)
        return zn_vendor.check_compiler(library, &c->runtime, &c->chip, err);
    if (!missing) return ZN_OK;
    return zn_fail(err, ZN_UNSUPPORTED, "%s lacks %s; install a newer %s", zn_vendor.compiler,
                   missing, zn_vendor.toolkit);
}

static zn_status device_open(uint32_t index, const zn_option *options, uint32_t n_options,
                             zn_device **out, zn_error *err) {
    *out = NULL;
    zn_gpu_context c = {.host = host};
    zn_status st = find_chip(index, &c.runtime, &c.chip, err);
    settings s = {.tuning = c.chip.target.tuning};
    for (uint32_t i = 0; st == ZN_OK && i < n_options; i++) st = parse_option(&options[i], &s, err);
    if (st != ZN_OK) return st;
    if (!c.chip.supported)
        return zn_fail(
            err, ZN_UNSUPPORTED,
            "this GPU is %s, and the %s backend needs %s; choose another backend with --backend",
            c.chip.name, zn_vendor.title, zn_vendor.needs);
    c.chip.target.tuning = s.tuning;
    if (zn_vendor.restrain)
        zn_vendor.restrain(&c.chip.target, s.portable, s.tuning.shared_kib << 10);
    st = open_compiler(s.compiler, &c, err);
    return st == ZN_OK ? zn_driver_device_create(&c, out, err) : st;
}

const zn_module *zinc_module_entry(const zn_host *offered) {
    static zn_module module = {.size = ZN_MODULE_SIZE,
                               .abi_version = ZN_ABI_VERSION,
                               .build_id = ZINC_VERSION,
                               .device_info = device_info,
                               .device_open = device_open};
    if (offered->abi_version != ZN_ABI_VERSION || offered->size < ZN_HOST_SIZE) return NULL;
    host = offered;
    module.name = zn_vendor.module;
    zn_gpu_fill_module(&module);
    return &module;
}
