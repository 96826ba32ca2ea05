/* disguise.c: passes Vulkan on to the real loader, DISGUISE_LOADER, with changes.
 *
 * DISGUISE_DEVICES  the first device appears once for each letter: d(iscrete), i(ntegrated),
 *                   s(oftware), or o(ld), which is discrete but has only Vulkan 1.2
 * DISGUISE_LOSS     the device is lost after this many submissions
 * DISGUISE_REFUSE   the allocation with this number fails, and says so
 * DISGUISE_CARELESS barriers are dropped
 * DISGUISE_COUNT    a file that gets the number of submissions
 * DISGUISE_VENDOR   the PCI vendor's number
 * DISGUISE_MESA     the driver's version, as "Mesa 22.3.6"
 * DISGUISE_DENORMALS  f16 subnormals can be preserved, with this VkShaderFloatControlsIndependence
 * DISGUISE_OTHERS   the heap has 8 GiB, of which other programs hold this many MiB
 * DISGUISE_SHADER   a file that gets the last shader module's SPIR-V
 * DISGUISE_NO_MATRICES  pipelines fail on a device that has cooperative matrices turned on
 * DISGUISE_TRACE    prints each allocation's priority and whether it is imported, and at each
 *                   submission how many have not been waited for */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static PFN_vkGetInstanceProcAddr real_lookup;
static VkInstance current;
static size_t described; /* since the devices were listed; they are described in order */
static long submissions, awaited;

#define REAL(name) ((PFN_vk##name)real_lookup(current, "vk" #name))

static long number(const char *variable, long fallback) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 0) : fallback;
}

/* Returns the struct of that type in a chain, or NULL. */
static void *find(const void *chain, VkStructureType type) {
    VkBaseOutStructure *item = (VkBaseOutStructure *)chain;
    while (item && item->sType != type) item = item->pNext;
    return item;
}

static VkResult list_devices(VkInstance instance, uint32_t *count, VkPhysicalDevice *devices) {
    VkResult result = REAL(EnumeratePhysicalDevices)(instance, count, devices);
    const char *kinds = getenv("DISGUISE_DEVICES");
    described = 0;
    if (!kinds) return result;
    *count = (uint32_t)strlen(kinds);
    for (uint32_t i = 1; devices && i < *count; i++) devices[i] = devices[0];
    return result;
}

static void describe(VkPhysicalDevice device, VkPhysicalDeviceProperties *p) {
    REAL(GetPhysicalDeviceProperties)(device, p);
    p->vendorID = (uint32_t)number("DISGUISE_VENDOR", p->vendorID);
    const char *kinds = getenv("DISGUISE_DEVICES");
    if (!kinds) return;
    char kind = kinds[described];
    snprintf(p->deviceName, sizeof p->deviceName, "Disguised %c%zu", kind, described++);
    if (kind == 'i') p->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    if (kind == 'd' || kind == 'o') p->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    if (kind == 'o') p->apiVersion = VK_API_VERSION_1_2;
    if (kind != 's') p->deviceID = 1;
}

static void describe_more(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *all) {
    REAL(GetPhysicalDeviceProperties2)(device, all);
    VkPhysicalDeviceVulkan12Properties *p =
        find(all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    const char *mesa = getenv("DISGUISE_MESA");
    if (p && mesa) snprintf(p->driverInfo, sizeof p->driverInfo, "%s", mesa);
    if (!p || !getenv("DISGUISE_DENORMALS")) return;
    p->shaderDenormPreserveFloat16 = p->shaderDenormPreserveFloat64 = VK_TRUE;
    p->denormBehaviorIndependence = number("DISGUISE_DENORMALS", 0);
}

static void describe_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2 *all) {
    REAL(GetPhysicalDeviceMemoryProperties2)(device, all);
    if (!getenv("DISGUISE_OTHERS")) return;
    VkDeviceSize size = all->memoryProperties.memoryHeaps[0].size = (VkDeviceSize)8 << 30;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget =
        find(all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
    if (!budget) return;
    budget->heapBudget[0] = size - ((VkDeviceSize)number("DISGUISE_OTHERS", 0) << 20);
    budget->heapUsage[0] = 0;
}

static VkResult load_shader(VkDevice device, const VkShaderModuleCreateInfo *info,
                            const VkAllocationCallbacks *callbacks, VkShaderModule *module) {
    const char *path = getenv("DISGUISE_SHADER");
    FILE *file = path ? fopen(path, "wb") : NULL;
    if (file) {
        fwrite(info->pCode, 1, info->codeSize, file);
        fclose(file);
    }
    return REAL(CreateShaderModule)(device, info, callbacks, module);
}

static int has_matrices;

static VkResult open_device(VkPhysicalDevice chip, const VkDeviceCreateInfo *info,
                            const VkAllocationCallbacks *callbacks, VkDevice *device) {
    has_matrices = 0;
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        has_matrices |= !strcmp(info->ppEnabledExtensionNames[i], "VK_KHR_cooperative_matrix");
    return REAL(CreateDevice)(chip, info, callbacks, device);
}

static VkResult compile(VkDevice device, VkPipelineCache cache, uint32_t count,
                        const VkComputePipelineCreateInfo *infos,
                        const VkAllocationCallbacks *callbacks, VkPipeline *pipelines) {
    if (has_matrices && getenv("DISGUISE_NO_MATRICES")) return VK_ERROR_UNKNOWN;
    return REAL(CreateComputePipelines)(device, cache, count, infos, callbacks, pipelines);
}

static int is_lost(void) {
    const char *loss = getenv("DISGUISE_LOSS");
    return loss && submissions > strtol(loss, NULL, 10);
}

/* The submission that loses the device is accepted and never runs. */
static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *list, VkFence fence) {
    if (is_lost()) return VK_ERROR_DEVICE_LOST;
    submissions++;
    const VkTimelineSemaphoreSubmitInfo *values =
        find(list, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
    if (getenv("DISGUISE_TRACE"))
        fprintf(stderr, "disguise: %ld in flight\n",
                (long)values->pSignalSemaphoreValues[0] - awaited);
    const char *path = getenv("DISGUISE_COUNT");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (file) {
        fprintf(file, "%ld\n", submissions);
        fclose(file);
    }
    return is_lost() ? VK_SUCCESS : REAL(QueueSubmit)(queue, count, list, fence);
}

static VkResult await(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    if (timeout > 0 && awaited < (long)info->pValues[0]) awaited = (long)info->pValues[0];
    return is_lost() ? VK_ERROR_DEVICE_LOST : REAL(WaitSemaphores)(device, info, timeout);
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                         const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
    static long allocations;
    const VkMemoryPriorityAllocateInfoEXT *priority =
        find(info, VK_STRUCTURE_TYPE_MEMORY_PRIORITY_ALLOCATE_INFO_EXT);
    if (priority && getenv("DISGUISE_TRACE"))
        fprintf(stderr, "disguise: priority %g\n", priority->priority);
    if (find(info, VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT) &&
        getenv("DISGUISE_TRACE"))
        fputs("disguise: imported\n", stderr);
    const char *refused = getenv("DISGUISE_REFUSE");
    if (!refused || ++allocations != strtol(refused, NULL, 10))
        return REAL(AllocateMemory)(device, info, callbacks, memory);
    fputs("disguise: refused\n", stderr);
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static void do_nothing(void) {}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    void *loader = dlopen(getenv("DISGUISE_LOADER"), RTLD_NOW);
    real_lookup = (PFN_vkGetInstanceProcAddr)dlsym(loader, "vkGetInstanceProcAddr");
    if (instance) current = instance;
    if (!strcmp(name, "vkEnumeratePhysicalDevices")) return (PFN_vkVoidFunction)list_devices;
    if (!strcmp(name, "vkGetPhysicalDeviceProperties")) return (PFN_vkVoidFunction)describe;
    if (!strcmp(name, "vkGetPhysicalDeviceProperties2")) return (PFN_vkVoidFunction)describe_more;
    if (!strcmp(name, "vkGetPhysicalDeviceMemoryProperties2"))
        return (PFN_vkVoidFunction)describe_memory;
    if (!strcmp(name, "vkCreateShaderModule")) return (PFN_vkVoidFunction)load_shader;
    if (!strcmp(name, "vkCreateDevice")) return (PFN_vkVoidFunction)open_device;
    if (!strcmp(name, "vkCreateComputePipelines")) return (PFN_vkVoidFunction)compile;
    if (!strcmp(name, "vkAllocateMemory")) return (PFN_vkVoidFunction)allocate;
    if (!strcmp(name, "vkQueueSubmit")) return (PFN_vkVoidFunction)submit;
    if (!strcmp(name, "vkWaitSemaphores")) return (PFN_vkVoidFunction)await;
    if (!strcmp(name, "vkCmdPipelineBarrier") && getenv("DISGUISE_CARELESS")) return do_nothing;
    return real_lookup(instance, name);
}
