/* chip.c: queries physical devices for their features, subgroup sizes and cooperative matrix
 * shapes, and creates a logical device. */
#include "chip.h"

#include <stdlib.h>
#include <string.h>

#include "profiles.h"

enum { LEAST_SHARED_BYTES = 32 << 10, LEAST_THREADS = 256, MAX_QUEUE_FAMILIES = 32 };

typedef struct features {
    VkPhysicalDeviceFeatures2 v10;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceVulkan13Features v13;
} features;

#define NEEDED_FEATURES(X)           \
    X(v10.features, shaderInt64)     \
    X(v11, storageBuffer16BitAccess) \
    X(v12, storageBuffer8BitAccess)  \
    X(v12, bufferDeviceAddress)      \
    X(v12, timelineSemaphore)        \
    X(v12, vulkanMemoryModel)        \
    X(v13, computeFullSubgroups)     \
    X(v13, maintenance4)             \
    X(v13, shaderIntegerDotProduct)  \
    X(v13, subgroupSizeControl)

/* Puts `item` second in the chain that starts at `chain`. */
static void link_in(void *chain, void *item, VkStructureType type) {
    char *first = chain, *added = item;
    const size_t next = offsetof(VkBaseOutStructure, pNext);
    memcpy(added, &type, sizeof type);
    memcpy(added + next, first + next, sizeof item);
    memcpy(first + next, &item, sizeof item);
}

static void link_features(features *f) {
    *f = (features){.v10.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    link_in(f, &f->v11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES);
    link_in(f, &f->v12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    link_in(f, &f->v13, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES);
}

typedef struct extensions {
    VkExtensionProperties *list;
    uint32_t count;
} extensions;

/* Without memory the list is empty, and every extension is optional. */
static extensions list_extensions(const zn_vk_api *api, VkPhysicalDevice handle) {
    extensions e = {0};
    api->EnumerateDeviceExtensionProperties(handle, NULL, &e.count, NULL);
    e.list = calloc(e.count + 1, sizeof *e.list);
    if (!e.list || api->EnumerateDeviceExtensionProperties(handle, NULL, &e.count, e.list) < 0)
        e.count = 0;
    return e;
}

static bool has(const extensions *e, const char *name) {
    for (uint32_t i = 0; i < e->count; i++)
        if (strcmp(e->list[i].extensionName, name) == 0) return true;
    return false;
}

#if ZINC_COOPERATIVE_MATRIX
static bool is_tile_side(uint32_t n) {
    return n == 8 || n == 16;
}

static bool multiplies_halves(const VkCooperativeMatrixPropertiesKHR *p, VkComponentTypeKHR sums) {
    return p->scope == VK_SCOPE_SUBGROUP_KHR && !p->saturatingAccumulation &&
           p->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && p->BType == p->AType && p->CType == sums &&
           p->ResultType == sums && is_tile_side(p->MSize) && is_tile_side(p->NSize) &&
           is_tile_side(p->KSize);
}

/* The kernels also declare f16 accumulators of the same shape. */
static bool has_f16_twin(const VkCooperativeMatrixPropertiesKHR *list, uint32_t count,
                         const VkCooperativeMatrixPropertiesKHR *of) {
    for (const VkCooperativeMatrixPropertiesKHR *p = list; p < list + count; p++)
        if (multiplies_halves(p, VK_COMPONENT_TYPE_FLOAT16_KHR) && p->MSize == of->MSize &&
            p->NSize == of->NSize && p->KSize == of->KSize)
            return true;
    return false;
}

/* Returns the largest cooperative matrix shape that the kernels can use. */
static zn_vk_matrix_shape find_matrix_shape(const zn_vk_api *api, VkPhysicalDevice handle) {
    VkCooperativeMatrixPropertiesKHR list[128] = {0};
    uint32_t count = ZN_COUNT(list);
    for (uint32_t i = 0; i < count; i++)
        list[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR query =
        ZN_VK_EXTENSION(api, GetPhysicalDeviceCooperativeMatrixPropertiesKHR);
    if (!query || query(handle, &count, list) < 0) count = 0;
    zn_vk_matrix_shape best = {0};
    for (const VkCooperativeMatrixPropertiesKHR *p = list; p < list + count; p++) {
        if (multiplies_halves(p, VK_COMPONENT_TYPE_FLOAT32_KHR) && has_f16_twin(list, count, p) &&
            p->MSize * p->NSize * p->KSize > best.m * best.n * best.k)
            best = (zn_vk_matrix_shape){p->MSize, p->NSize, p->KSize};
    }
    return best;
}
#endif

static void read_properties(const zn_vk_api *api, const extensions *e, zn_vk_chip *chip) {
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {0};
    VkPhysicalDeviceShaderCoreProperties2AMD amd = {0};
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT host = {0};
    link_in(&all, &chip->properties11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    link_in(&all, &chip->properties12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    link_in(&all, &chip->properties13, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES);
    if (has(e, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
        link_in(&all, &nvidia, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
    if (has(e, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
        link_in(&all, &amd, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD);
    /* AMD's kernel driver walks every page of imported memory again at each submission. */
    if (has(e, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME) &&
        chip->properties.vendorID != ZN_VK_AMD)
        link_in(&all, &host, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT);
    api->GetPhysicalDeviceProperties2(chip->handle, &all);
    chip->import_alignment = host.minImportedHostPointerAlignment;
    chip->processors = nvidia.shaderSMCount + amd.activeComputeUnitCount;
    chip->has_budget = has(e, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    chip->has_statistics = has(e, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);

    VkPhysicalDeviceMemoryProperties2 memory = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    api->GetPhysicalDeviceMemoryProperties2(chip->handle, &memory);
    chip->memory = memory.memoryProperties;
}

/* Returns a needed feature that the chip lacks, or NULL. */
static const char *read_features(const zn_vk_api *api, const extensions *e, zn_vk_chip *chip) {
    features f;
    link_features(&f);
#if ZINC_COOPERATIVE_MATRIX
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {0};
    if (has(e, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME))
        link_in(&f, &matrices, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
    api->GetPhysicalDeviceFeatures2(chip->handle, &f.v10);
    /* lavapipe also offers them with subgroups of 16, and then crashes. */
    bool broken = chip->properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE &&
                  chip->properties11.subgroupSize != 8;
    if (matrices.cooperativeMatrix && f.v12.shaderFloat16 && !broken)
        chip->matrix = find_matrix_shape(api, chip->handle);
#else
    (void)e;
    api->GetPhysicalDeviceFeatures2(chip->handle, &f.v10);
#endif
#define CHECK(version, name) \
    if (!f.version.name) return #name;
    NEEDED_FEATURES(CHECK)
#undef CHECK
    return NULL;
}

/* Returns the last family that can do what is wanted and none of the unwanted, or `otherwise`. */
static uint32_t find_family(const VkQueueFamilyProperties *families, uint32_t count,
                            VkQueueFlags wanted, VkQueueFlags unwanted, uint32_t otherwise) {
    while (count-- > 0)
        if ((families[count].queueFlags & (wanted | unwanted)) == wanted) return count;
    return otherwise;
}

static void place_queue(zn_vk_chip *chip, uint32_t queue, uint32_t family, uint32_t n_queues) {
    uint32_t earlier = 0;
    for (uint32_t i = 0; i < queue; i++) earlier += chip->queues[i].family == family;
    if (earlier == 0) chip->families[chip->n_families++] = family;
    chip->queues[queue] = (zn_vk_queue_place){family, (uint32_t)zn_min(earlier, n_queues - 1)};
}

/* It prefers a family without graphics, whose work a desktop's drawing need not queue behind. On
 * NVIDIA's cards an upload in that family holds the kernels up, so those go to the copy engines. */
static bool find_queues(const zn_vk_api *api, zn_vk_chip *chip) {
    const VkQueueFlags compute = VK_QUEUE_COMPUTE_BIT, graphics = VK_QUEUE_GRAPHICS_BIT;
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = MAX_QUEUE_FAMILIES;
    api->GetPhysicalDeviceQueueFamilyProperties(chip->handle, &count, families);
    uint32_t any = find_family(families, count, compute, 0, count);
    if (any == count) return false;
    uint32_t own = find_family(families, count, compute, graphics, any), copying = own;
    /* Its families for video and optical flow copy too. */
    const VkQueueFlags others = ~(
        VkQueueFlags)(VK_QUEUE_TRANSFER_BIT | VK_QUEUE_SPARSE_BINDING_BIT | VK_QUEUE_PROTECTED_BIT);
    if (chip->properties.vendorID == ZN_VK_NVIDIA)
        copying = find_family(families, count, VK_QUEUE_TRANSFER_BIT, others, own);
    chip->timestamp_bits = families[own].timestampValidBits;
    for (uint32_t i = 0; i < ZN_VK_QUEUES; i++) {
        uint32_t family = i <= ZN_GPU_SIDE_QUEUES ? own : copying;
        place_queue(chip, i, family, families[family].queueCount);
    }
    return true;
}

static const char *lacking_limit(const zn_vk_chip *chip) {
    const VkPhysicalDeviceLimits *limits = &chip->properties.limits;
    const VkPhysicalDeviceVulkan13Properties *p = &chip->properties13;
    const VkSubgroupFeatureFlags operations = VK_SUBGROUP_FEATURE_ARITHMETIC_BIT |
                                              VK_SUBGROUP_FEATURE_SHUFFLE_BIT |
                                              VK_SUBGROUP_FEATURE_VOTE_BIT;
    if (limits->maxComputeSharedMemorySize < LEAST_SHARED_BYTES) return "32 KiB of shared memory";
    if (limits->maxComputeWorkGroupInvocations < LEAST_THREADS ||
        limits->maxComputeWorkGroupSize[0] < LEAST_THREADS)
        return "workgroups of 256 threads";
    if ((chip->properties11.subgroupSupportedOperations & operations) != operations)
        return "subgroup arithmetic, shuffles and votes";
    bool fixed = p->minSubgroupSize == p->maxSubgroupSize;
    if (p->minSubgroupSize > 64 || p->maxSubgroupSize < 4 ||
        !(fixed || p->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT))
        return "a subgroup size that can be fixed at 4 to 64";
    /* This lavapipe takes memory barriers for control barriers, and drops some real ones. */
    if (chip->properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE &&
        strncmp(chip->properties12.driverInfo, "Mesa 22.", strlen("Mesa 22.")) == 0)
        return "working barriers in Mesa 22";
    return NULL;
}

/* AMD's drivers never refuse an allocation. They move memory of low priority to the host. */
static bool wants_priority(const zn_vk_api *api, const extensions *e, const zn_vk_chip *chip) {
    if (chip->properties.vendorID != ZN_VK_AMD || !has(e, VK_EXT_MEMORY_PRIORITY_EXTENSION_NAME))
        return false;
    VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    VkPhysicalDeviceMemoryPriorityFeaturesEXT priority = {0};
    link_in(&all, &priority, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PRIORITY_FEATURES_EXT);
    api->GetPhysicalDeviceFeatures2(chip->handle, &all);
    return priority.memoryPriority;
}

/* Returns what the chip lacks, or NULL. */
static const char *describe(const zn_vk_api *api, VkPhysicalDevice handle, zn_vk_chip *chip) {
    *chip = (zn_vk_chip){.handle = handle};
    api->GetPhysicalDeviceProperties(handle, &chip->properties);
    if (chip->properties.apiVersion < VK_API_VERSION_1_3) return "Vulkan 1.3";
    extensions e = list_extensions(api, handle);
    read_properties(api, &e, chip);
    const char *lacking = read_features(api, &e, chip);
    chip->sets_priority = wants_priority(api, &e, chip);
    free(e.list);
    if (!lacking) lacking = lacking_limit(chip);
    return lacking || find_queues(api, chip) ? lacking : "a compute queue";
}

zn_status zn_vk_list_chips(const zn_vk_api *api, zn_vk_chip chips[ZN_VK_MAX_CHIPS], uint32_t *count,
                           zn_error *err) {
    VkPhysicalDevice handles[ZN_VK_MAX_CHIPS];
    uint32_t n = ZN_VK_MAX_CHIPS;
    if (api->EnumeratePhysicalDevices(api->instance, &n, handles) < 0) n = 0;
    zn_error why = {"no Vulkan driver finds a GPU; install your GPU's driver, and check that "
                    "vulkaninfo lists it"};
    *count = 0;
    for (uint32_t i = 0; i < n; i++) {
        const char *lacking = describe(api, handles[i], &chips[*count]);
        if (!lacking) {
            ++*count;
            continue;
        }
        zn_error_set(&why, "%s lacks %s; update its driver, or choose another backend",
                     chips[*count].properties.deviceName, lacking);
        if (n > 1) api->host->log(ZN_LOG_INFO, why.message);
    }
    return *count ? ZN_OK : zn_fail(err, ZN_NOT_FOUND, "%s", why.message);
}

bool zn_vk_uses_heap(const zn_vk_chip *chip, uint32_t heap) {
    if (chip->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) return true;
    /* A discrete card may list the part that the host can map (its BAR) as a second, small heap. */
    const VkMemoryHeap *heaps = chip->memory.memoryHeaps;
    for (uint32_t i = 0; i < chip->memory.memoryHeapCount; i++)
        if (heaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heaps[i].size > heaps[heap].size)
            return false;
    return heaps[heap].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT;
}

zn_status zn_vk_create_device(const zn_vk_api *api, const zn_vk_chip *chip, bool matrices,
                              bool statistics, VkDevice *out, zn_error *err) {
    features f;
    link_features(&f);
#define ENABLE(version, name) f.version.name = VK_TRUE;
    NEEDED_FEATURES(ENABLE)
#undef ENABLE
    f.v12.shaderFloat16 = matrices;
    const char *names[5];
    uint32_t n = 0;
    if (chip->has_budget) names[n++] = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
    if (chip->import_alignment) names[n++] = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
    VkPhysicalDeviceMemoryPriorityFeaturesEXT priority = {.memoryPriority = VK_TRUE};
    if (chip->sets_priority) {
        names[n++] = VK_EXT_MEMORY_PRIORITY_EXTENSION_NAME;
        link_in(&f, &priority, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PRIORITY_FEATURES_EXT);
    }
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR executables = {.pipelineExecutableInfo =
                                                                               VK_TRUE};
    if (statistics) {
        names[n++] = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
        link_in(&f, &executables,
                VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR);
    }
#if ZINC_COOPERATIVE_MATRIX
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR products = {.cooperativeMatrix = VK_TRUE};
    if (matrices) {
        names[n++] = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
        link_in(&f, &products, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
    }
#endif
    float priorities[ZN_VK_QUEUES];
    for (size_t i = 0; i < ZN_COUNT(priorities); i++) priorities[i] = 0.5F;
    VkDeviceQueueCreateInfo queues[ZN_VK_QUEUES];
    for (uint32_t i = 0; i < chip->n_families; i++) {
        queues[i] = (VkDeviceQueueCreateInfo){.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                              .queueFamilyIndex = chip->families[i],
                                              .pQueuePriorities = priorities};
        for (const zn_vk_queue_place *q = chip->queues; q < chip->queues + ZN_VK_QUEUES; q++)
            if (q->family == chip->families[i]) queues[i].queueCount = q->index + 1;
    }
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &f,
                               .queueCreateInfoCount = chip->n_families,
                               .pQueueCreateInfos = queues,
                               .enabledExtensionCount = n,
                               .ppEnabledExtensionNames = names};
    VkDevice device = VK_NULL_HANDLE;
    VkResult result = api->CreateDevice(chip->handle, &info, NULL, &device);
    if (result == VK_SUCCESS) *out = device;
    return zn_vk_check(result, "opening the device", err);
}
