/* memory.c: device-local buffers, reached by buffer device address, and host-visible staging
 * buffers. Kernels reach a mapping, which is such a buffer, by address too. Each has memory of its
 * own, unless it imports the caller's. */
#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "context.h"

/* A card that no other program uses has at most this much taken. */
enum { IDLE_CARD_BYTES = 64 << 20 };
/* With what is left free on every GPU, this makes 1 GiB. */
enum { SHARED_CARD_MARGIN = 640 << 20 };
/* Staging buffers and other programs need some of the host's heap too. */
enum { HOST_HEAP_MARGIN = 1 << 30 };

typedef enum purpose { FOR_KERNELS, FOR_STAGING, FOR_BOTH } purpose;

typedef struct zn_vk_allocation {
    struct zn_vk_allocation *next;
    VkBuffer buffer;
    VkDeviceMemory memory;
    uint32_t heap;
    purpose purpose;
    uint64_t start, bytes; /* a device address, or else a pointer */
} allocation;

static allocation *find(const zn_gpu_context *c, bool for_host, uint64_t at) {
    allocation *a = c->allocations;
    while (a && ((a->purpose != FOR_KERNELS) != for_host || at - a->start >= a->bytes)) a = a->next;
    assert(a);
    return a;
}

zn_vk_region zn_vk_device_region(const zn_gpu_context *c, zn_gpu_address address) {
    const allocation *a = find(c, false, address);
    return (zn_vk_region){a->buffer, address - a->start};
}

zn_vk_region zn_vk_host_region(const zn_gpu_context *c, const void *pointer) {
    const allocation *a = find(c, true, (uintptr_t)pointer);
    return (zn_vk_region){a->buffer, (uintptr_t)pointer - a->start};
}

/* The budget is all 0 if the driver does not say. */
static VkPhysicalDeviceMemoryBudgetPropertiesEXT read_budget(const zn_gpu_context *c) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 memory = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
        .pNext = c->chip.has_budget ? &budget : NULL};
    c->api.GetPhysicalDeviceMemoryProperties2(c->chip.handle, &memory);
    return budget;
}

/* Finds what each heap can still give. */
static void free_heap_bytes(const zn_gpu_context *c, uint64_t bytes[VK_MAX_MEMORY_HEAPS]) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = read_budget(c);
    for (uint32_t i = 0; i < VK_MAX_MEMORY_HEAPS; i++) {
        uint64_t most =
            c->chip.has_budget ? budget.heapBudget[i] : c->chip.memory.memoryHeaps[i].size;
        bytes[i] = most - zn_min(most, c->chip.has_budget ? budget.heapUsage[i] : c->heap_bytes[i]);
    }
}

static zn_status memory(zn_gpu_context *c, uint64_t *free_bytes, uint64_t *total, zn_error *err) {
    (void)err;
    uint64_t of_heap[VK_MAX_MEMORY_HEAPS];
    free_heap_bytes(c, of_heap);
    *free_bytes = *total = 0;
    for (uint32_t i = 0; i < c->chip.memory.memoryHeapCount; i++) {
        if (!zn_vk_uses_heap(&c->chip, i)) continue;
        *free_bytes += of_heap[i];
        *total += c->chip.memory.memoryHeaps[i].size;
    }
    return ZN_OK;
}

/* A heap's usage is this process's, except that lavapipe gives the whole machine's. */
static uint64_t own_memory(zn_gpu_context *c) {
    if (c->chip.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU) return 0;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = read_budget(c);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < c->chip.memory.memoryHeapCount; i++)
        if (zn_vk_uses_heap(&c->chip, i))
            bytes += budget.heapUsage[i] - zn_min(budget.heapUsage[i], c->heap_bytes[i]);
    return bytes;
}

/* AMD's drivers move memory to the host when a card is full, and nothing fails: steps only get
 * several times slower. So programs that share the card, as a desktop does, are left room to grow.
 * What they hold is missing from the heap's budget. */
static uint64_t margin(zn_gpu_context *c) {
    const VkPhysicalDeviceProperties *p = &c->chip.properties;
    if (p->vendorID != ZN_VK_AMD || p->deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return 0;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = read_budget(c);
    for (uint32_t i = 0; i < c->chip.memory.memoryHeapCount; i++) {
        uint64_t size = c->chip.memory.memoryHeaps[i].size;
        if (zn_vk_uses_heap(&c->chip, i) && budget.heapBudget[i] + IDLE_CARD_BYTES < size)
            return zn_min(SHARED_CARD_MARGIN, size / 8);
    }
    return 0;
}

/* Returns how well a memory type suits, or 0 if it does not. */
static uint32_t suitability(const zn_vk_chip *chip, uint32_t index, bool for_host, bool has_room) {
    const VkMemoryPropertyFlags mappable =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    const VkMemoryPropertyFlags plain =
        mappable | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    VkMemoryType type = chip->memory.memoryTypes[index];
    bool local = type.propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    bool cached = type.propertyFlags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    if (type.propertyFlags & ~plain) return 0;
    if (for_host) return (type.propertyFlags & mappable) == mappable ? 1 + 2 * cached + !local : 0;
    return zn_vk_uses_heap(chip, type.heapIndex) ? 1 + 2 * has_room + local : 0;
}

/* AMD's drivers let allocations overfill the host's heap (the GTT, by default half of the RAM), and
 * the next submission then loses the device. */
static uint64_t host_room(zn_gpu_context *c) {
    if (c->chip.properties.vendorID != ZN_VK_AMD) return UINT64_MAX;
    uint32_t best = 0;
    for (uint32_t i = 1; i < c->chip.memory.memoryTypeCount; i++)
        if (suitability(&c->chip, i, true, true) > suitability(&c->chip, best, true, true))
            best = i;
    uint64_t room[VK_MAX_MEMORY_HEAPS];
    free_heap_bytes(c, room);
    uint64_t bytes = room[c->chip.memory.memoryTypes[best].heapIndex];
    return bytes - zn_min(bytes, HOST_HEAP_MARGIN);
}

/* Tries the memory types from the best down. */
static VkResult give_memory(zn_gpu_context *c, allocation *a) {
    VkMemoryRequirements needs;
    c->api.GetBufferMemoryRequirements(c->device, a->buffer, &needs);
    VkMemoryPriorityAllocateInfoEXT priority = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_PRIORITY_ALLOCATE_INFO_EXT, .priority = 1};
    VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .pNext = c->chip.sets_priority ? &priority : NULL,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 .pNext = a->purpose == FOR_STAGING ? NULL : &flags,
                                 .allocationSize = needs.size};
    uint64_t room[VK_MAX_MEMORY_HEAPS];
    free_heap_bytes(c, room);
    for (uint32_t wanted = 4; wanted > 0; wanted--) {
        for (uint32_t i = 0; i < c->chip.memory.memoryTypeCount; i++) {
            a->heap = c->chip.memory.memoryTypes[i].heapIndex;
            if (!(needs.memoryTypeBits >> i & 1) ||
                suitability(&c->chip, i, a->purpose != FOR_KERNELS, room[a->heap] >= needs.size) !=
                    wanted)
                continue;
            info.memoryTypeIndex = i;
            if (c->api.AllocateMemory(c->device, &info, NULL, &a->memory) == VK_SUCCESS)
                return c->api.BindBufferMemory(c->device, a->buffer, a->memory, 0);
            a->memory = VK_NULL_HANDLE;
        }
    }
    return a->purpose == FOR_KERNELS ? VK_ERROR_OUT_OF_DEVICE_MEMORY : VK_ERROR_OUT_OF_HOST_MEMORY;
}

static void destroy(zn_gpu_context *c, allocation *a) {
    c->api.DestroyBuffer(c->device, a->buffer, NULL);
    c->api.FreeMemory(c->device, a->memory, NULL);
    free(a);
}

static uint64_t largest_buffer(const zn_gpu_context *c) {
    return zn_min(c->chip.properties11.maxMemoryAllocationSize, c->chip.properties13.maxBufferSize);
}

/* Queues of any family may use the buffer, with no transfer of ownership. */
static VkBufferCreateInfo buffer_info(const zn_gpu_context *c, uint64_t bytes) {
    return (VkBufferCreateInfo){.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = bytes,
                                .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_DST_BIT,
                                .sharingMode = c->chip.n_families > 1 ? VK_SHARING_MODE_CONCURRENT
                                                                      : VK_SHARING_MODE_EXCLUSIVE,
                                .queueFamilyIndexCount = c->chip.n_families,
                                .pQueueFamilyIndices = c->chip.families};
}

/* Gives whichever addresses the purpose has. */
static zn_status create(zn_gpu_context *c, uint64_t bytes, purpose use, zn_gpu_mapping *out,
                        zn_error *err) {
    uint64_t most = largest_buffer(c);
    if (bytes > most)
        return zn_fail(err, ZN_NO_MEMORY,
                       "a buffer needs %" PRIu64 " MiB, and this device allows %" PRIu64
                       "; use a smaller context (-c) or batch",
                       bytes >> 20, most >> 20);
    allocation *a = calloc(1, sizeof *a);
    if (!a) return zn_module_out_of_memory(err);
    *a = (allocation){.next = c->allocations, .purpose = use, .bytes = zn_max(bytes, 4)};
    VkBufferCreateInfo info = buffer_info(c, a->bytes);
    if (use != FOR_STAGING)
        info.usage |=
            VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    VkResult result = c->api.CreateBuffer(c->device, &info, NULL, &a->buffer);
    if (result != VK_SUCCESS) a->buffer = VK_NULL_HANDLE;
    if (result == VK_SUCCESS) result = give_memory(c, a);
    if (result == VK_SUCCESS && use != FOR_KERNELS)
        result = c->api.MapMemory(c->device, a->memory, 0, VK_WHOLE_SIZE, 0, &out->host);
    if (result != VK_SUCCESS) {
        destroy(c, a);
        return zn_vk_check(result, "allocating", err);
    }
    VkBufferDeviceAddressInfo address = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = a->buffer};
    if (use != FOR_STAGING) out->address = c->api.GetBufferDeviceAddress(c->device, &address);
    a->start = use == FOR_KERNELS ? out->address : (uintptr_t)out->host;
    c->heap_bytes[a->heap] += a->bytes;
    c->allocations = a;
    return ZN_OK;
}

static void release_allocation(zn_gpu_context *c, allocation *a) {
    zn_vk_finish(c);
    allocation **link = &c->allocations;
    while (*link != a) link = &(*link)->next;
    *link = a->next;
    c->heap_bytes[a->heap] -= a->bytes;
    destroy(c, a);
}

zn_status zn_vk_allocate(zn_gpu_context *c, uint64_t bytes, zn_gpu_address *out, zn_error *err) {
    zn_gpu_mapping made = {0};
    zn_status st = create(c, bytes, FOR_KERNELS, &made, err);
    if (st == ZN_OK) *out = made.address;
    return st;
}

static zn_status allocate_host(zn_gpu_context *c, uint64_t bytes, void **out, zn_error *err) {
    zn_gpu_mapping made = {0};
    zn_status st = create(c, bytes, FOR_STAGING, &made, err);
    if (st == ZN_OK) *out = made.host;
    return st;
}

static zn_status allocate_mapped(zn_gpu_context *c, uint64_t bytes, zn_gpu_mapping *out,
                                 zn_error *err) {
    return create(c, bytes, FOR_BOTH, out, err);
}

static VkResult import(zn_gpu_context *c, allocation *a, void *data) {
    const VkExternalMemoryHandleTypeFlagBits type =
        VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
    VkExternalMemoryBufferCreateInfo external = {
        .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = type};
    VkBufferCreateInfo buffer = buffer_info(c, a->bytes);
    buffer.pNext = &external;
    buffer.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
    VkMemoryHostPointerPropertiesEXT pointer = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    VkBuffer made = VK_NULL_HANDLE;
    VkResult result = ZN_VK_EXTENSION(&c->api, GetMemoryHostPointerPropertiesEXT)(c->device, type,
                                                                                  data, &pointer);
    if (result == VK_SUCCESS) result = c->api.CreateBuffer(c->device, &buffer, NULL, &made);
    if (result != VK_SUCCESS) return result;
    a->buffer = made;

    VkMemoryRequirements needs;
    c->api.GetBufferMemoryRequirements(c->device, a->buffer, &needs);
    VkImportMemoryHostPointerInfoEXT source = {
        .sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT,
        .handleType = type,
        .pHostPointer = data};
    VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 .pNext = &source,
                                 .allocationSize = a->bytes};
    uint32_t best = 0;
    for (uint32_t i = 0; i < c->chip.memory.memoryTypeCount; i++) {
        uint32_t own = suitability(&c->chip, i, true, true);
        if ((needs.memoryTypeBits & pointer.memoryTypeBits) >> i & 1 && own > best)
            best = own, info.memoryTypeIndex = i;
    }
    if (best == 0 || needs.size > a->bytes) return VK_ERROR_FEATURE_NOT_PRESENT;
    a->heap = c->chip.memory.memoryTypes[info.memoryTypeIndex].heapIndex;
    VkDeviceMemory imported = VK_NULL_HANDLE;
    result = c->api.AllocateMemory(c->device, &info, NULL, &imported);
    if (result != VK_SUCCESS) return result;
    a->memory = imported;
    return c->api.BindBufferMemory(c->device, a->buffer, a->memory, 0);
}

/* Drivers differ in what they import, so every failure leaves the driver's own memory to try. */
static zn_status pin(zn_gpu_context *c, void *data, uint64_t bytes, zn_error *err) {
    uint64_t alignment = c->chip.import_alignment;
    if (alignment == 0 || ((uintptr_t)data | bytes) % alignment != 0 || bytes > largest_buffer(c))
        return zn_fail(err, ZN_UNSUPPORTED, "this Vulkan driver cannot import such host memory");
    allocation *a = calloc(1, sizeof *a);
    if (!a) return zn_module_out_of_memory(err);
    *a = (allocation){
        .next = c->allocations, .purpose = FOR_STAGING, .start = (uintptr_t)data, .bytes = bytes};
    if (zn_vk_check(import(c, a, data), "importing host memory", err) != ZN_OK) {
        destroy(c, a);
        return ZN_UNSUPPORTED;
    }
    c->heap_bytes[a->heap] += a->bytes;
    c->allocations = a;
    return ZN_OK;
}

void zn_vk_release(zn_gpu_context *c, zn_gpu_address address) {
    release_allocation(c, find(c, false, address));
}

static void release_host(zn_gpu_context *c, void *pointer) {
    release_allocation(c, find(c, true, (uintptr_t)pointer));
}

void zn_vk_fill_memory_functions(zn_gpu_driver *driver) {
    driver->memory = memory;
    driver->own_memory = own_memory;
    driver->margin = margin;
    driver->allocate = zn_vk_allocate;
    driver->release = zn_vk_release;
    driver->allocate_host = allocate_host;
    driver->allocate_mapped = allocate_mapped;
    driver->release_host = driver->unpin = release_host;
    driver->pin = pin;
    driver->host_room = host_room;
}
