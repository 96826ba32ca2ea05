/* pipelines.c: creates compute pipelines from specialization constants, through a pipeline cache.
 * Each pipeline has a cache entry of its own, so threads share nothing and no entry grows. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "context.h"
#include "zinc_glsl.h"

enum { DEVICE_CONSTANTS = 10, MAX_CONSTANTS = ZN_GPU_MAX_CONSTANTS + DEVICE_CONSTANTS };
enum { KEY_BYTES = 2048 };

typedef struct constants {
    uint32_t count, values[MAX_CONSTANTS];
    VkSpecializationMapEntry entries[MAX_CONSTANTS];
} constants;

static void set(constants *k, const char *name, uint32_t value) {
    k->entries[k->count] = (VkSpecializationMapEntry){zn_glsl_constant_id(name),
                                                      k->count * sizeof value, sizeof value};
    k->values[k->count++] = value;
}

static void gather_constants(const zn_vk_target *t, const zn_gpu_spec *spec, constants *k) {
    set(k, "LOCAL_SIZE", spec->threads);
    set(k, "THREADS", spec->threads);
    set(k, "SUBGROUP", t->subgroup);
    if (spec->shared_bytes) set(k, "SHARED_BYTES", spec->shared_bytes);
    set(k, "FEW_REGISTERS", t->gpu.tuning.few_registers);
    if (t->matrix.m) {
        set(k, "LOCKSTEP", t->lockstep);
        set(k, "LANE_PARTS", t->lane_parts);
        set(k, "MMA_M", t->matrix.m);
        set(k, "MMA_N", t->matrix.n);
        set(k, "MMA_K", t->matrix.k);
    }
    for (uint32_t i = 0; i < spec->n_constants; i++)
        set(k, spec->constants[i].name, spec->constants[i].value);
}

/* The key has everything that the compiled code depends on. */
static void write_key(const zn_gpu_context *c, const zn_gpu_spec *spec, const constants *k,
                      char *key) {
    const VkPhysicalDeviceProperties *p = &c->chip.properties;
    int at = snprintf(key, KEY_BYTES, "vulkan %x:%x driver %x, SPIR-V %" PRIx64 ", cache ",
                      p->vendorID, p->deviceID, p->driverVersion, c->shaders[spec->id].digest);
    for (size_t i = 0; i < VK_UUID_SIZE; i++)
        at += snprintf(key + at, KEY_BYTES - at, "%02x", p->pipelineCacheUUID[i]);
    for (uint32_t i = 0; i < k->count; i++)
        at += snprintf(key + at, KEY_BYTES - at, " %u=%u", k->entries[i].constantID, k->values[i]);
}

/* Without a cache the pipeline is still made, so failures here and in saving are ignored. */
static VkPipelineCache load_cache(const zn_gpu_context *c, const char *key, bool *hit) {
    uint64_t bytes = 0;
    void *data = c->logs_statistics ? NULL : zn_cache_read(c->api.host, key, &bytes);
    VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                      .initialDataSize = data ? bytes : 0,
                                      .pInitialData = data};
    VkPipelineCache cache = VK_NULL_HANDLE;
    VkResult result = c->api.CreatePipelineCache(c->device, &info, NULL, &cache);
    *hit = data;
    free(data);
    return result == VK_SUCCESS ? cache : VK_NULL_HANDLE;
}

static void save_cache(const zn_gpu_context *c, const char *key, VkPipelineCache cache) {
    size_t bytes = 0;
    if (!cache || c->api.GetPipelineCacheData(c->device, cache, &bytes, NULL) != VK_SUCCESS) return;
    void *data = malloc(bytes + 1);
    if (data && c->api.GetPipelineCacheData(c->device, cache, &bytes, data) == VK_SUCCESS)
        c->api.host->cache_put(key, data, bytes);
    free(data);
}

static VkResult create_pipeline(const zn_gpu_context *c, const zn_gpu_spec *spec,
                                const constants *k, VkPipelineCache cache, VkPipeline *out) {
    const VkPhysicalDeviceVulkan13Properties *p = &c->chip.properties13;
    VkSpecializationInfo values = {k->count, k->entries, k->count * sizeof(uint32_t), k->values};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = c->target.subgroup};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .pNext = p->minSubgroupSize < p->maxSubgroupSize ? &size : NULL,
                  .flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = c->shaders[spec->id].module,
                  .pName = "main",
                  .pSpecializationInfo = &values},
        .layout = c->layout};
    if (c->logs_statistics) info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    if (c->logs_assembly) info.flags |= VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
    return c->api.CreateComputePipelines(c->device, cache, 1, &info, NULL, out);
}

static zn_status compile(zn_gpu_context *c, const zn_gpu_spec *spec, zn_gpu_kernel **out,
                         zn_error *err) {
    zn_gpu_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) return zn_module_out_of_memory(err);
    constants k = {0};
    char key[KEY_BYTES], text[ZN_GPU_SPEC_TEXT], doing[64];
    bool hit = false;
    gather_constants(&c->target, spec, &k);
    write_key(c, spec, &k, key);
    VkPipelineCache cache = load_cache(c, key, &hit);
    VkResult result = create_pipeline(c, spec, &k, cache, &kernel->pipeline);
    if (result == VK_SUCCESS && !hit) save_cache(c, key, cache);
    c->api.DestroyPipelineCache(c->device, cache, NULL);
    if (result != VK_SUCCESS) {
        free(kernel);
        snprintf(doing, sizeof doing, "compiling the %s kernel", zn_gpu_kernel_name(spec->id));
        return zn_vk_check(result, doing, err);
    }
    if (!hit) {
        snprintf(key, sizeof key, "compiled %s", zn_gpu_spec_text(spec, text));
        c->api.host->log(ZN_LOG_DEBUG, key);
    }
    if (c->logs_statistics) zn_vk_log_statistics(c, spec, kernel->pipeline);
    *out = kernel;
    return ZN_OK;
}

static void release_kernel(zn_gpu_context *c, zn_gpu_kernel *kernel) {
    c->api.DestroyPipeline(c->device, kernel->pipeline, NULL);
    free(kernel);
}

void zn_vk_fill_pipeline_functions(zn_gpu_driver *driver) {
    driver->compile = compile;
    driver->release_kernel = release_kernel;
}
