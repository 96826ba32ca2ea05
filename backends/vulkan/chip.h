/* chip.h: what a physical device can do. */
#ifndef ZN_VK_CHIP_H
#define ZN_VK_CHIP_H

#include "api.h"

enum { ZN_VK_MAX_CHIPS = 32 };

typedef struct zn_vk_matrix_shape {
    uint32_t m, n, k; /* all 0 for none */
} zn_vk_matrix_shape;

/* A device has a main queue, the library's side queues, and then a queue for each one's uploads. */
enum { ZN_VK_QUEUES = 1 + 2 * ZN_GPU_SIDE_QUEUES };

/* Where the device has too few queues, several have the same place. */
typedef struct zn_vk_queue_place {
    uint32_t family, index;
} zn_vk_queue_place;

/* Its structs' pNext fields mean nothing. */
typedef struct zn_vk_chip {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceVulkan11Properties properties11;
    VkPhysicalDeviceVulkan12Properties properties12;
    VkPhysicalDeviceVulkan13Properties properties13;
    VkPhysicalDeviceMemoryProperties memory;
    zn_vk_queue_place queues[ZN_VK_QUEUES];
    uint32_t families[ZN_VK_QUEUES], n_families; /* that those are in */
    uint32_t timestamp_bits;                     /* of the main queue's clock; 0 if it has none */
    uint32_t processors;                         /* from a vendor's extension, or 0 */
    zn_vk_matrix_shape matrix;                   /* for f16 operands with f32 accumulators */
    bool has_budget, has_statistics;
    uint64_t import_alignment; /* of host memory that it can import; 0 if it can import none */
    bool sets_priority;        /* device memory is to be given a priority */
} zn_vk_chip;

/* Lists the devices that can run the kernels. If there are none, it fails with the reason. */
zn_status zn_vk_list_chips(const zn_vk_api *api, zn_vk_chip chips[ZN_VK_MAX_CHIPS], uint32_t *count,
                           zn_error *err);

/* Returns whether tensors may lie in that heap. An integrated GPU's own heap can be a small part of
 * the memory that it reaches at the same speed. */
bool zn_vk_uses_heap(const zn_vk_chip *chip, uint32_t heap);

/* Creates a device with the features that the kernels need, and its queues. */
zn_status zn_vk_create_device(const zn_vk_api *api, const zn_vk_chip *chip, bool matrices,
                              bool statistics, VkDevice *out, zn_error *err);

#endif
