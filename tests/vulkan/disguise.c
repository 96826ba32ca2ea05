/* disguise.c: passes Vulkan on to the real loader, DISGUISE_LOADER, with changes.
 *
 * DISGUISE_DEVICES  the first device appears once for each letter: d(iscrete), i(ntegrated),
 *                   s(oftware), or o(ld), which is discrete but has only Vulkan 1.2
 * DISGUISE_LOSS     the device is lost after this many submissions
 * DISGUISE_REFUSE   the allocation with this number fails, and says so
 * DISGUISE_CARELESS barriers are dropped
 * DISGUISE_COUNT    a file that gets the number of submissions */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static PFN_vkGetInstanceProcAddr real_lookup;
static VkInstance current;
static size_t described; /* since the devices were listed; they are described in order */
static long submissions;

#define REAL(name) ((PFN_vk##name)real_lookup(current, "vk" #name))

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
    const char *kinds = getenv("DISGUISE_DEVICES");
    if (!kinds) return;
    char kind = kinds[described];
    snprintf(p->deviceName, sizeof p->deviceName, "Disguised %c%zu", kind, described++);
    if (kind == 'i') p->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    if (kind == 'd' || kind == 'o') p->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    if (kind == 'o') p->apiVersion = VK_API_VERSION_1_2;
    if (kind != 's') p->deviceID = 1;
}

static int is_lost(void) {
    const char *loss = getenv("DISGUISE_LOSS");
    return loss && submissions > strtol(loss, NULL, 10);
}

/* The submission that loses the device is accepted and never runs. */
static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *list, VkFence fence) {
    if (is_lost()) return VK_ERROR_DEVICE_LOST;
    submissions++;
    const char *path = getenv("DISGUISE_COUNT");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (file) {
        fprintf(file, "%ld\n", submissions);
        fclose(file);
    }
    return is_lost() ? VK_SUCCESS : REAL(QueueSubmit)(queue, count, list, fence);
}

static VkResult await(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    return is_lost() ? VK_ERROR_DEVICE_LOST : REAL(WaitSemaphores)(device, info, timeout);
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                         const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
    static long allocations;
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
    if (!strcmp(name, "vkAllocateMemory")) return (PFN_vkVoidFunction)allocate;
    if (!strcmp(name, "vkQueueSubmit")) return (PFN_vkVoidFunction)submit;
    if (!strcmp(name, "vkWaitSemaphores")) return (PFN_vkVoidFunction)await;
    if (!strcmp(name, "vkCmdPipelineBarrier") && getenv("DISGUISE_CARELESS")) return do_nothing;
    return real_lookup(instance, name);
}
