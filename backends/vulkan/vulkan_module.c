/* vulkan_module.c: the entry point of libzinc_vk.so: its devices and its settings. */
#include <stdlib.h>
#include <string.h>

#include "context.h"
#include "zinc_glsl.h"

/* Larger allocations fail or are slow on some drivers that claim to allow them. */
enum { LARGEST_ALLOCATION = 1 << 30, AUTOMATIC = -1 };

static const zn_host *host;
static zn_gpu_driver driver;

typedef struct settings {
    int64_t portable, cooperative_matrix, integer_dot, matrix_layout, subgroup, validate,
        statistics;
    const char *kernel_dir, *tune;
} settings;

static zn_status parse_option(const zn_option *option, settings *s, zn_error *err) {
    const struct {
        const char *key;
        int64_t *value, least, most;
    } numbers[] = {
        {"cooperative_matrix", &s->cooperative_matrix, 0, 1},
        {"integer_dot", &s->integer_dot, 0, 1},
        {"matrix_layout", &s->matrix_layout, 0, 4},
        {"portable", &s->portable, 0, 1},
        {"statistics", &s->statistics, 0, 2},
        {"subgroup", &s->subgroup, 4, 64},
        {"validate", &s->validate, 0, 1},
    };
    for (size_t i = 0; i < ZN_COUNT(numbers); i++)
        if (strcmp(option->key, numbers[i].key) == 0)
            return zn_option_integer("vulkan", option, numbers[i].least, numbers[i].most,
                                     numbers[i].value, err);
    if (strcmp(option->key, "kernel_dir") == 0) {
        s->kernel_dir = option->value[0] ? option->value : NULL;
        return ZN_OK;
    }
    if (strcmp(option->key, "tune") == 0) {
        s->tune = option->value;
        zn_gpu_tuning checked = {0};
        return zn_gpu_parse_tuning("vulkan", s->tune, &checked, err);
    }
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "unknown setting vulkan.%s; the keys are cooperative_matrix, integer_dot, "
                   "kernel_dir, matrix_layout, portable, statistics, subgroup, tune and validate",
                   option->key);
}

/* ---- Devices ---- */

static zn_status no_such_device(uint32_t index, uint32_t count, zn_error *err) {
    return zn_fail(err, ZN_NOT_FOUND,
                   "there is no Vulkan device %u; `zinc backend list` shows the %u found", index,
                   count);
}

static void describe(const zn_vk_chip *chip, zn_device_info *info) {
    const VkPhysicalDeviceProperties *p = &chip->properties;
    *info = (zn_device_info){.size = ZN_DEVICE_INFO_SIZE,
                             .page_multiple = ZN_GPU_PAGE_MULTIPLE,
                             .row_percent = 15,
                             .device_class = p->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU
                                                 ? ZN_DEVICE_SOFTWARE
                                             : p->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
                                                 ? ZN_DEVICE_DISCRETE
                                                 : ZN_DEVICE_INTEGRATED};
    for (uint32_t i = 0; i < chip->memory.memoryHeapCount; i++)
        if (zn_vk_uses_heap(chip, i)) info->memory_bytes += chip->memory.memoryHeaps[i].size;
    snprintf(info->name, sizeof info->name, "%.127s", p->deviceName);
    for (size_t i = 0; i < VK_UUID_SIZE; i++)
        snprintf(info->id + 2 * i, 3, "%02x", chip->properties11.deviceUUID[i]);
    snprintf(info->driver, sizeof info->driver, "%.20s %.42s", chip->properties12.driverName,
             chip->properties12.driverInfo);
    if (chip->matrix.m)
        snprintf(info->safer_option, sizeof info->safer_option, "cooperative_matrix=0");
    const char *untried = "the kernels have never run on this chip; `zinc backend test vulkan` "
                          "checks them";
    bool has_run = zn_vk_has_run_on(p->vendorID, p->deviceID);
    snprintf(info->caveat, sizeof info->caveat, "%s%s%s", has_run ? "" : untried,
             has_run || ZINC_COOPERATIVE_MATRIX ? "" : "; ",
             ZINC_COOPERATIVE_MATRIX ? "" : "an old glslc left out the fast prompt kernels");
}

static zn_status list_chips(zn_vk_api *api, bool validate, zn_vk_chip **chips, uint32_t *count,
                            zn_error *err) {
    *chips = calloc(ZN_VK_MAX_CHIPS, sizeof **chips);
    zn_status st = *chips ? zn_vk_api_open(api, host, validate, err) : zn_module_out_of_memory(err);
    return st == ZN_OK ? zn_vk_list_chips(api, *chips, count, err) : st;
}

/* Starting the drivers is slow, so the devices are listed once. */
static zn_status device_info(uint32_t index, zn_device_info *info, zn_error *err) {
    static zn_device_info known[ZN_VK_MAX_CHIPS];
    static uint32_t count;
    if (count == 0) {
        zn_vk_api api = {0};
        zn_vk_chip *chips = NULL;
        zn_status st = list_chips(&api, false, &chips, &count, err);
        for (uint32_t i = 0; st == ZN_OK && i < count; i++) describe(&chips[i], &known[i]);
        free(chips);
        zn_vk_api_close(&api);
        if (st != ZN_OK) return st;
    }
    if (index >= count) return no_such_device(index, count, err);
    zn_copy_sized(info, &known[index]);
    return ZN_OK;
}

/* ---- Opening one ---- */

static zn_status choose_subgroup(const zn_vk_chip *chip, const zn_vk_profile *profile,
                                 const settings *s, zn_vk_target *t, zn_error *err) {
    const VkPhysicalDeviceVulkan13Properties *p = &chip->properties13;
    const VkPhysicalDeviceLimits *limits = &chip->properties.limits;
    t->subgroup =
        (uint32_t)zn_max(p->minSubgroupSize, zn_min(profile->subgroup, p->maxSubgroupSize));
    if (s->subgroup != AUTOMATIC) t->subgroup = (uint32_t)s->subgroup;
    uint64_t threads = zn_min(limits->maxComputeWorkGroupInvocations,
                              zn_min(limits->maxComputeWorkGroupSize[0], 1024));
    if (p->minSubgroupSize < p->maxSubgroupSize)
        threads = zn_min(threads, (uint64_t)p->maxComputeWorkgroupSubgroups * t->subgroup);
    t->gpu.max_threads = zn_gpu_bucket((uint32_t)threads + 1) / 2;
    if (t->subgroup == zn_gpu_bucket(t->subgroup) && t->subgroup >= p->minSubgroupSize &&
        t->subgroup <= p->maxSubgroupSize && threads >= 256)
        return ZN_OK;
    return zn_fail(err, ZN_UNSUPPORTED,
                   "%s cannot run 256 threads in subgroups of %u; set vulkan.subgroup to a power "
                   "of two from %u to %u",
                   chip->properties.deviceName, t->subgroup, p->minSubgroupSize,
                   p->maxSubgroupSize);
}

static uint32_t count_processors(const zn_vk_chip *chip, bool portable) {
    const VkPhysicalDeviceProperties *p = &chip->properties;
    uint32_t n = portable ? 0 : chip->processors;
    if (n == 0) n = zn_vk_known_processors(p->vendorID, p->deviceID);
    if (n == 0) n = p->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 8;
    return n;
}

static const zn_vk_profile *profile_of(const zn_vk_chip *chip) {
    return zn_vk_profile_for(chip->properties.vendorID, chip->properties13.minSubgroupSize,
                             chip->properties.deviceName);
}

static zn_status choose_target(const zn_vk_chip *chip, const settings *s, zn_vk_target *t,
                               zn_error *err) {
    const zn_vk_profile *profile = profile_of(chip);
    bool matrices =
        s->cooperative_matrix == AUTOMATIC ? !profile->slow_matrices : s->cooperative_matrix;
    *t = (zn_vk_target){
        .gpu = {.processors = count_processors(chip, s->portable),
                .block_shared_bytes = chip->properties.limits.maxComputeSharedMemorySize,
                .max_allocation =
                    zn_min(LARGEST_ALLOCATION, chip->properties11.maxMemoryAllocationSize),
                .tuning = zn_gpu_default_tuning()},
        .lockstep = chip->properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE,
        .matrix = matrices ? chip->matrix : (zn_vk_matrix_shape){0},
        .integer_dot = s->integer_dot == AUTOMATIC
                           ? chip->properties13.integerDotProduct4x8BitPackedSignedAccelerated
                           : s->integer_dot};
    if (s->cooperative_matrix == 1 && !chip->matrix.m)
        return zn_fail(err, ZN_UNSUPPORTED, "%s; unset vulkan.cooperative_matrix",
                       ZINC_COOPERATIVE_MATRIX ? "this device has no f16 cooperative matrices"
                                               : "this build has no cooperative matrix kernels");
    zn_status st = choose_subgroup(chip, profile, s, t, err);
    t->gpu.hardware = (zn_hardware){.processors = chip->processors, .lanes = t->subgroup};
    t->gpu.tuning.experts_polled =
        chip->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    /* Their drivers may soon reset a GPU whose kernel does not end. */
    if (chip->properties.vendorID == ZN_VK_AMD || chip->properties.vendorID == ZN_VK_INTEL)
        t->gpu.tuning.experts_deadline_ms = 500;
    if (st == ZN_OK) st = zn_gpu_change_tuning(profile->tune, &t->gpu.tuning, err);
    if (st == ZN_OK) st = zn_gpu_parse_tuning("vulkan", s->tune, &t->gpu.tuning, err);

    if (t->gpu.tuning.shared_kib)
        t->gpu.block_shared_bytes =
            (uint32_t)zn_min(t->gpu.block_shared_bytes, zn_max(t->gpu.tuning.shared_kib, 32) << 10);
    return st;
}

static void close_context(zn_gpu_context *c) {
    if (c->device) {
        zn_vk_finish(c);
        zn_vk_arguments_close(c);
        zn_vk_commands_close(c);
        zn_vk_shaders_close(c);
        c->api.DestroyDevice(c->device, NULL);
    }
    zn_vk_api_close(&c->api);
    free(c);
}

static zn_status choose_layout(zn_gpu_context *c, const settings *s, zn_error *err) {
    if (s->matrix_layout == AUTOMATIC) return zn_vk_find_layout(c, &driver, err);
    zn_vk_target *t = &c->target;
    t->lane_parts = (uint32_t)s->matrix_layout;
    if (t->lane_parts <= 1 || (t->lane_parts != 3 && zn_vk_may_share_rows(t))) return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "this device's matrices cannot have layout %u; unset vulkan.matrix_layout",
                   t->lane_parts);
}

static void log_target(const zn_gpu_context *c) {
    const zn_vk_target *t = &c->target;
    char line[200];
    snprintf(line, sizeof line,
             "Vulkan profile %s: %u processors, subgroups of %u, matrices of %ux%ux%u in layout "
             "%u, %s products",
             profile_of(&c->chip)->name, t->gpu.processors, t->subgroup, t->matrix.m, t->matrix.n,
             t->matrix.k, t->lane_parts, t->integer_dot ? "integer" : "float");
    host->log(ZN_LOG_DEBUG, line);
}

static zn_status open_context(zn_gpu_context *c, uint32_t index, const settings *s, zn_error *err) {
    zn_vk_chip *chips = NULL;
    uint32_t count = 0;
    zn_status st = list_chips(&c->api, s->validate, &chips, &count, err);
    if (st == ZN_OK && index >= count) st = no_such_device(index, count, err);
    if (st == ZN_OK) c->chip = chips[index];
    free(chips);
    c->logs_statistics = s->statistics && c->chip.has_statistics;
    c->logs_assembly = s->statistics == 2 && c->logs_statistics;
    if (st == ZN_OK) st = choose_target(&c->chip, s, &c->target, err);
    if (st == ZN_OK)
        st = zn_vk_create_device(&c->api, &c->chip, c->target.matrix.m > 0, c->logs_statistics,
                                 &c->device, err);
    if (st == ZN_OK) st = zn_vk_commands_open(c, err);
    if (st == ZN_OK) st = zn_vk_shaders_open(c, s->kernel_dir, err);
    if (st == ZN_OK && c->target.matrix.m > 0) st = choose_layout(c, s, err);
    if (st == ZN_OK) log_target(c);
    return st;
}

static zn_status device_open(uint32_t index, const zn_option *options, uint32_t n_options,
                             zn_device **out, zn_error *err) {
    *out = NULL;
    settings s = {.cooperative_matrix = AUTOMATIC,
                  .integer_dot = AUTOMATIC,
                  .matrix_layout = AUTOMATIC,
                  .subgroup = AUTOMATIC,
                  .tune = ""};
    zn_status st = ZN_OK;
    for (uint32_t i = 0; st == ZN_OK && i < n_options; i++) st = parse_option(&options[i], &s, err);
    if (st != ZN_OK) return st;
    zn_gpu_context *c = calloc(1, sizeof *c);
    if (!c) return zn_module_out_of_memory(err);
    st = open_context(c, index, &s, err);
    if (st == ZN_OK) return zn_gpu_device_create(host, &driver, c, &c->target.gpu, out, err);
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
                               .name = "vulkan",
                               .build_id = ZINC_VERSION,
                               .device_info = device_info,
                               .device_open = device_open};
    if (offered->abi_version != ZN_ABI_VERSION || offered->size < ZN_HOST_SIZE) return NULL;
    host = offered;
    driver = (zn_gpu_driver){
        .capabilities = &capabilities, .geometry = &zn_vk_geometry, .close = close_context};
    zn_vk_fill_memory_functions(&driver);
    zn_vk_fill_command_functions(&driver);
    zn_vk_fill_recording_functions(&driver);
    zn_vk_fill_pipeline_functions(&driver);
    zn_gpu_fill_module(&module);
    return &module;
}
