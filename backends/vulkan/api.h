/* api.h: the Vulkan loader, opened at run time, and an instance.
 * Threads: the function table is read-only once open. */
#ifndef ZN_VK_API_H
#define ZN_VK_API_H

#define VK_NO_PROTOTYPES
#include <stdatomic.h>
#include <vulkan/vulkan_core.h>

#include "zinc_gpu.h"

#define ZN_VK_FUNCTIONS(X)                    \
    X(AllocateCommandBuffers)                 \
    X(AllocateMemory)                         \
    X(BeginCommandBuffer)                     \
    X(BindBufferMemory)                       \
    X(CmdBindPipeline)                        \
    X(CmdCopyBuffer)                          \
    X(CmdDispatchBase)                        \
    X(CmdFillBuffer)                          \
    X(CmdPipelineBarrier)                     \
    X(CmdPushConstants)                       \
    X(CmdUpdateBuffer)                        \
    X(CmdResetQueryPool)                      \
    X(CmdWriteTimestamp)                      \
    X(CreateBuffer)                           \
    X(CreateCommandPool)                      \
    X(CreateComputePipelines)                 \
    X(CreateDevice)                           \
    X(CreatePipelineCache)                    \
    X(CreatePipelineLayout)                   \
    X(CreateQueryPool)                        \
    X(CreateSemaphore)                        \
    X(CreateShaderModule)                     \
    X(DestroyBuffer)                          \
    X(DestroyCommandPool)                     \
    X(DestroyDevice)                          \
    X(DestroyInstance)                        \
    X(DestroyPipeline)                        \
    X(DestroyPipelineCache)                   \
    X(DestroyPipelineLayout)                  \
    X(DestroyQueryPool)                       \
    X(DestroySemaphore)                       \
    X(DestroyShaderModule)                    \
    X(DeviceWaitIdle)                         \
    X(EndCommandBuffer)                       \
    X(EnumerateDeviceExtensionProperties)     \
    X(EnumeratePhysicalDevices)               \
    X(FreeCommandBuffers)                     \
    X(FreeMemory)                             \
    X(GetBufferDeviceAddress)                 \
    X(GetBufferMemoryRequirements)            \
    X(GetDeviceQueue)                         \
    X(GetPhysicalDeviceFeatures2)             \
    X(GetPhysicalDeviceMemoryProperties2)     \
    X(GetPhysicalDeviceProperties)            \
    X(GetPhysicalDeviceProperties2)           \
    X(GetPhysicalDeviceQueueFamilyProperties) \
    X(GetPipelineCacheData)                   \
    X(GetQueryPoolResults)                    \
    X(GetSemaphoreCounterValue)               \
    X(MapMemory)                              \
    X(QueueSubmit)                            \
    X(WaitSemaphores)

typedef struct zn_vk_api {
    const zn_host *host;
    VkInstance instance;
    VkDebugUtilsMessengerEXT messenger;
    atomic_uint complaints; /* from the validation layer */
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
#define ZN_VK_FIELD(name) PFN_vk##name name;
    ZN_VK_FUNCTIONS(ZN_VK_FIELD)
} zn_vk_api;

/* This gives an extension's function, or NULL if the loader does not know it. */
#define ZN_VK_EXTENSION(api, name) \
    ((PFN_vk##name)(api)->GetInstanceProcAddr((api)->instance, "vk" #name))

/* *api starts zeroed and must not move. Close it after a failure too. With `validate`, whatever the
 * Khronos validation layer says is logged and counted. */
zn_status zn_vk_api_open(zn_vk_api *api, const zn_host *host, bool validate, zn_error *err);
void zn_vk_api_close(zn_vk_api *api);

/* Turns a failure into a status and a message. `doing` completes "Vulkan failed while". */
zn_status zn_vk_check(VkResult result, const char *doing, zn_error *err);

#endif
