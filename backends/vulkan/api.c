/* api.c: opens the Vulkan loader with dlopen, and creates an instance, with the validation layer if
 * it is asked for. */
#include "api.h"

#include <dlfcn.h>
#include <string.h>

#define LOADER "libvulkan.so.1"
#define DRIVER_REMEDY "install your GPU's Vulkan driver (on Debian or Ubuntu, mesa-vulkan-drivers)"

zn_status zn_vk_check(VkResult result, const char *doing, zn_error *err) {
    switch (result) {
    case VK_SUCCESS: return ZN_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY: return zn_module_out_of_memory(err);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return zn_fail(err, ZN_NO_MEMORY,
                       "the GPU ran out of memory while %s; close other programs, or use a smaller "
                       "context (-c) or model",
                       doing);
    case VK_ERROR_DEVICE_LOST:
        return zn_fail(err, ZN_DEVICE_LOST,
                       "the Vulkan device was lost while %s: the GPU was reset or its driver "
                       "failed; start zinc again, and if this repeats see the kernel's log and "
                       "update the driver",
                       doing);
    default:
        return zn_fail(err, ZN_FAILED, "Vulkan failed while %s (VkResult %d); update the driver",
                       doing, result);
    }
}

static VKAPI_ATTR VkBool32 VKAPI_CALL complain(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                               VkDebugUtilsMessageTypeFlagsEXT types,
                                               const VkDebugUtilsMessengerCallbackDataEXT *data,
                                               void *user) {
    (void)severity, (void)types;
    zn_vk_api *api = user;
    char line[1000];
    snprintf(line, sizeof line, "Vulkan validation: %s: %s",
             data->pMessageIdName ? data->pMessageIdName : "", data->pMessage);
    for (char *c = strchr(line, '\n'); c; c = strchr(c, '\n')) *c = ' ';
    api->host->log(ZN_LOG_WARNING, line);
    api->complaints++;
    return VK_FALSE;
}

static zn_status create_instance(zn_vk_api *api, bool validate, zn_error *err) {
    static const char *const layer = "VK_LAYER_KHRONOS_validation";
    static const char *const extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                             VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
    VkValidationFeatureEnableEXT races =
        VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    VkValidationFeaturesEXT features = {.sType = VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                        .enabledValidationFeatureCount = 1,
                                        .pEnabledValidationFeatures = &races};
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pApplicationName = "zinc",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pNext = validate ? &features : NULL,
                                 .pApplicationInfo = &application,
                                 .enabledLayerCount = validate,
                                 .ppEnabledLayerNames = &layer,
                                 .enabledExtensionCount = validate ? ZN_COUNT(extensions) : 0,
                                 .ppEnabledExtensionNames = extensions};
    VkInstance instance = VK_NULL_HANDLE;
    VkResult result = ZN_VK_EXTENSION(api, CreateInstance)(&info, NULL, &instance);
    if (result == VK_SUCCESS) api->instance = instance;
    if (result == VK_ERROR_LAYER_NOT_PRESENT)
        return zn_fail(err, ZN_NOT_FOUND,
                       "vulkan.validate needs the Khronos validation layer; install "
                       "vulkan-validationlayers");
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return zn_fail(err, ZN_NOT_FOUND, "there is no Vulkan driver; " DRIVER_REMEDY);
    return zn_vk_check(result, "starting", err);
}

static zn_status listen_to_layer(zn_vk_api *api, zn_error *err) {
    VkDebugUtilsMessengerCreateInfoEXT info = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                       VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
        .pfnUserCallback = complain,
        .pUserData = api};
    return zn_vk_check(ZN_VK_EXTENSION(api, CreateDebugUtilsMessengerEXT)(api->instance, &info,
                                                                          NULL, &api->messenger),
                       "starting validation", err);
}

zn_status zn_vk_api_open(zn_vk_api *api, const zn_host *host, bool validate, zn_error *err) {
    api->host = host;
    void *loader = dlopen(LOADER, RTLD_NOW | RTLD_LOCAL); /* never unloaded */
    void *entry = loader ? dlsym(loader, "vkGetInstanceProcAddr") : NULL;
    if (!entry)
        return zn_fail(err, ZN_NOT_FOUND,
                       "the Vulkan loader (" LOADER ") is missing; " DRIVER_REMEDY);
    memcpy(&api->GetInstanceProcAddr, &entry, sizeof entry);
    zn_status st = create_instance(api, validate, err);
    if (st != ZN_OK) return st;

    bool complete = true;
#define LOAD(name) complete &= (api->name = ZN_VK_EXTENSION(api, name)) != NULL;
    ZN_VK_FUNCTIONS(LOAD)
#undef LOAD
    if (!complete)
        return zn_fail(err, ZN_NOT_FOUND, "the Vulkan loader (" LOADER ") is too old; update it");
    return validate ? listen_to_layer(api, err) : ZN_OK;
}

void zn_vk_api_close(zn_vk_api *api) {
    if (api->messenger)
        ZN_VK_EXTENSION(api, DestroyDebugUtilsMessengerEXT)(api->instance, api->messenger, NULL);
    if (api->DestroyInstance) api->DestroyInstance(api->instance, NULL);
}
