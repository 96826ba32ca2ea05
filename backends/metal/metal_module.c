/* metal_module.c: the entry point of libzinc_metal.dylib: its devices and its settings. */
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "context.h"
#include "zinc_glsl.h"

/* Any kernel can have this many threads, however many registers it takes. */
enum { MAX_THREADS = 256 };
/* A launch is never cut, and macOS ends one that runs too long. */
enum { STEP_ROWS = 512 };

static const char default_tuning[] =
    "matvec_threads=256,matvec_blocks=8,matvec_ring_kib=8,attention_blocks=4";

static const zn_host *host;
static zn_gpu_driver driver;

/* The caller owns *out. The M1 is the first chip with SIMD-group matrices. */
static zn_status find_device(uint32_t index, id *out, zn_error *err) {
    id all = zn_mtl.copy_all_devices();
    uint32_t usable = 0;
    *out = NULL;
    for (NSUInteger i = 0; i < ZN_SEND(all, count); i++) {
        id device = ZN_SEND(all, object_at, i);
        if (ZN_SEND(device, supports_family, MTLGPUFamilyApple7) && usable++ == index)
            *out = ZN_SEND(device, retain);
    }
    ZN_SEND(all, release);
    if (*out) return ZN_OK;
    if (usable == 0)
        return zn_fail(err, ZN_NOT_FOUND,
                       "Metal finds no GPU of an M1 or a later chip; choose another backend");
    return zn_fail(err, ZN_NOT_FOUND,
                   "there is no Metal device %u; `zinc backend list` shows the %u found", index,
                   usable);
}

static const char *name_of(id device) {
    const char *name = ZN_SEND(ZN_SEND(device, name), utf8);
    return name ? name : "Apple GPU";
}

static zn_status device_info(uint32_t index, zn_device_info *info, zn_error *err) {
    zn_status st = zn_mtl_api_open(err);
    if (st != ZN_OK) return st;
    id pool = zn_mtl_pool_begin(), device = NULL;
    st = find_device(index, &device, err);
    if (st != ZN_OK) return zn_mtl_pool_end(pool, st);
    zn_device_info found = {
        .size = ZN_DEVICE_INFO_SIZE,
        .device_class = ZN_DEVICE_INTEGRATED,
        .page_multiple = ZN_GPU_PAGE_MULTIPLE,
        .memory_bytes = ZN_SEND(device, working_set),
        .step_rows = STEP_ROWS,
        .caveat = "the Metal module has never run on a Mac; `zinc backend test metal` checks it"};
    snprintf(found.name, sizeof found.name, "%s", name_of(device));
    snprintf(found.id, sizeof found.id, "%.50s #%u", found.name, index);
    /* Metal's compiler is part of the system, so the kernel's release tells one from another. */
    struct utsname system = {0};
    uname(&system);
    snprintf(found.driver, sizeof found.driver, "Metal, %.16s %.32s", system.sysname,
             system.release);
    zn_copy_sized(info, &found);
    ZN_SEND(device, release);
    return zn_mtl_pool_end(pool, ZN_OK);
}

/* Metal does not count a GPU's cores. These are about the most of each grade of chip. */
static uint32_t guess_cores(const char *name) {
    return strstr(name, "Ultra") ? 80 : strstr(name, "Max") ? 40 : strstr(name, "Pro") ? 20 : 10;
}

static zn_status parse_options(const zn_option *options, uint32_t n, zn_gpu_tuning *tuning,
                               zn_error *err) {
    *tuning = zn_gpu_default_tuning();
    zn_status st = zn_gpu_change_tuning(default_tuning, tuning, err);
    for (uint32_t i = 0; st == ZN_OK && i < n; i++)
        st = strcmp(options[i].key, "tune") == 0
                 ? zn_gpu_parse_tuning("metal", options[i].value, tuning, err)
                 : zn_fail(err, ZN_BAD_ARGUMENT, "unknown setting metal.%s; the only key is tune",
                           options[i].key);
    tuning->gemm_shares = 1; /* gemm.metal has no split-K */
    return st;
}

static void close_context(zn_gpu_context *c) {
    id pool = zn_mtl_pool_begin();
    zn_mtl_finish(c);
    zn_mtl_residency_close(c);
    ZN_SEND(c->queue, release);
    ZN_SEND(c->device, release);
    ZN_SEND(pool, drain);
    free(c);
}

static zn_status open_context(zn_gpu_context *c, uint32_t index, zn_error *err) {
    zn_status st = find_device(index, &c->device, err);
    if (st != ZN_OK) return st;
    c->target.processors = guess_cores(name_of(c->device));
    c->target.max_threads = MAX_THREADS;
    c->target.block_shared_bytes = (uint32_t)ZN_SEND(c->device, most_shared);
    /* A matrix in bands spans twice its own bytes, and a borrowed range grows to whole pages. */
    c->target.max_allocation = ZN_SEND(c->device, largest_buffer) / 16 * 7;
    c->target.hardware.lanes = ZN_MTL_LANES;
    c->queue = ZN_SEND(c->device, new_queue);
    if (!c->queue)
        return zn_fail(err, ZN_NO_MEMORY, "Metal gives no command queue; close other programs");
    zn_mtl_residency_open(c);
    return ZN_OK;
}

static zn_status device_open(uint32_t index, const zn_option *options, uint32_t n_options,
                             zn_device **out, zn_error *err) {
    *out = NULL;
    zn_gpu_tuning tuning;
    zn_status st = parse_options(options, n_options, &tuning, err);
    if (st == ZN_OK) st = zn_mtl_api_open(err);
    if (st != ZN_OK) return st;
    zn_gpu_context *c = calloc(1, sizeof *c);
    if (!c) return zn_module_out_of_memory(err);
    c->host = host;
    c->target.tuning = tuning;
    id pool = zn_mtl_pool_begin();
    st = zn_mtl_pool_end(pool, open_context(c, index, err));
    if (st == ZN_OK) return zn_gpu_device_create(host, &driver, c, &c->target, out, err);
    close_context(c);
    return st;
}

static const zn_capabilities capabilities = {
    .base = &zn_gpu_capabilities,
    .matrix_types = ZN_SET(ZN_GLSL_TYPES),
};

const zn_module *zinc_module_entry(const zn_host *offered) {
    static zn_module module = {.size = ZN_MODULE_SIZE,
                               .abi_version = ZN_ABI_VERSION,
                               .name = "metal",
                               .build_id = ZINC_VERSION,
                               .device_info = device_info,
                               .device_open = device_open};
    if (offered->abi_version != ZN_ABI_VERSION || offered->size < ZN_HOST_SIZE) return NULL;
    host = offered;
    driver = (zn_gpu_driver){
        .capabilities = &capabilities, .geometry = &zn_mtl_geometry, .close = close_context};
    zn_mtl_fill_memory_functions(&driver);
    zn_mtl_fill_command_functions(&driver);
    zn_mtl_fill_recording_functions(&driver);
    zn_mtl_fill_pipeline_functions(&driver);
    zn_gpu_fill_module(&module);
    /* What the GPU reads must stay in memory, so streaming would make room for nothing. */
    module.features &= ~(uint32_t)ZN_MODULE_STREAMS;
    return &module;
}
