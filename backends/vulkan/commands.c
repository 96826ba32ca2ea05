/* commands.c: the queues. Copies gather in a command buffer that runs once, and go to the device
 * with the recordings between them when a fence is signalled. A fence is a value of a queue's
 * timeline semaphore. A side queue's uploads go to a queue of their own, and semaphores keep the
 * two in order. */
#include <stdlib.h>

#include "context.h"

typedef struct zn_vk_transient {
    struct zn_vk_transient *next;
    VkCommandBuffer buffer;
    uint64_t submission; /* that last held it */
} transient;

struct zn_gpu_fence {
    zn_vk_queue *queue;
    uint64_t submission;
};

zn_status zn_vk_commands_open(zn_gpu_context *c, zn_error *err) {
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT};
    VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo semaphore = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                       .pNext = &type};
    c->queue = c->queues;
    VkResult result = VK_SUCCESS;
    for (uint32_t i = 0; result == VK_SUCCESS && i < ZN_VK_QUEUES; i++) {
        zn_vk_queue *q = &c->queues[i];
        if (i > 0 && i <= ZN_GPU_SIDE_QUEUES) q->copier = q + ZN_GPU_SIDE_QUEUES;
        pool.queueFamilyIndex = c->chip.queues[i].family;
        c->api.GetDeviceQueue(c->device, pool.queueFamilyIndex, c->chip.queues[i].index,
                              &q->handle);
        result = c->api.CreateCommandPool(c->device, &pool, NULL, &q->pool);
        if (result == VK_SUCCESS)
            result = c->api.CreateSemaphore(c->device, &semaphore, NULL, &q->timeline);
    }
    return zn_vk_check(result, "opening the queue", err);
}

void zn_vk_commands_close(zn_gpu_context *c) {
    for (zn_vk_queue *q = c->queues; q < c->queues + ZN_COUNT(c->queues); q++) {
        while (q->transients) {
            transient *first = q->transients;
            q->transients = first->next;
            free(first);
        }
        c->api.DestroySemaphore(c->device, q->timeline, NULL);
        c->api.DestroyCommandPool(c->device, q->pool, NULL);
    }
}

/* Allocates *buffer if it is null. */
zn_status zn_vk_begin_buffer(zn_gpu_context *c, VkCommandPool pool, VkCommandBufferUsageFlags usage,
                             VkCommandBuffer *buffer, zn_error *err) {
    VkCommandBufferAllocateInfo wanted = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = pool,
                                          .commandBufferCount = 1};
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = usage};
    VkResult result =
        *buffer ? VK_SUCCESS : c->api.AllocateCommandBuffers(c->device, &wanted, buffer);
    if (result == VK_SUCCESS) result = c->api.BeginCommandBuffer(*buffer, &begin);
    return zn_vk_check(result, "recording commands", err);
}

void zn_vk_barrier(const zn_gpu_context *c, VkCommandBuffer buffer, bool with_transfers) {
    VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                               .dstAccessMask =
                                   VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    if (with_transfers) {
        stages |= VK_PIPELINE_STAGE_TRANSFER_BIT;
        barrier.srcAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;
        barrier.dstAccessMask |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    }
    c->api.CmdPipelineBarrier(buffer, stages, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
}

static transient *find_idle(const zn_vk_queue *q) {
    transient *t = q->transients;
    while (t && t->submission > q->completed) t = t->next;
    return t;
}

static zn_status open_buffer(zn_gpu_context *c, zn_vk_queue *q, zn_error *err) {
    if (q->open) return ZN_OK;
    /* The host may never wait for a queue that only other queues follow. */
    uint64_t reached = 0;
    if (!find_idle(q) &&
        c->api.GetSemaphoreCounterValue(c->device, q->timeline, &reached) == VK_SUCCESS)
        q->completed = zn_max(q->completed, zn_min(reached, q->submitted));
    transient *t = find_idle(q);
    if (!t) {
        t = calloc(1, sizeof *t);
        if (!t) return zn_module_out_of_memory(err);
        t->next = q->transients;
        q->transients = t;
    }
    zn_status st = zn_vk_begin_buffer(c, q->pool, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT,
                                      &t->buffer, err);
    if (st != ZN_OK) return st;
    t->submission = q->submitted + 1;
    q->open = t->buffer;
    return ZN_OK;
}

zn_status zn_vk_next_command(zn_gpu_context *c, VkCommandBuffer *out, zn_error *err) {
    zn_status st = open_buffer(c, c->queue, err);
    if (st != ZN_OK) return st;
    zn_vk_barrier(c, c->queue->open, true);
    *out = c->queue->open;
    return ZN_OK;
}

/* The batch always has room for it. */
static VkResult close_open(const zn_gpu_context *c, zn_vk_queue *q) {
    if (!q->open) return VK_SUCCESS;
    VkCommandBuffer buffer = q->open;
    q->open = VK_NULL_HANDLE;
    VkResult result = c->api.EndCommandBuffer(buffer);
    if (result == VK_SUCCESS) q->batch[q->n_batch++] = buffer;
    return result;
}

static zn_status submit_one(const zn_gpu_context *c, zn_vk_queue *q, zn_error *err) {
    VkResult result = close_open(c, q);
    uint64_t value = q->submitted + 1, awaited_values[ZN_VK_QUEUES];
    VkSemaphore awaited[ZN_VK_QUEUES];
    VkPipelineStageFlags stages[ZN_VK_QUEUES];
    uint32_t n = 0;
    for (size_t i = 0; i < ZN_VK_QUEUES; i++) {
        if (!q->awaited[i]) continue;
        awaited[n] = c->queues[i].timeline;
        awaited_values[n] = q->awaited[i];
        stages[n++] = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
        q->awaited[i] = 0;
    }
    VkTimelineSemaphoreSubmitInfo values = {.sType =
                                                VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                            .waitSemaphoreValueCount = n,
                                            .pWaitSemaphoreValues = awaited_values,
                                            .signalSemaphoreValueCount = 1,
                                            .pSignalSemaphoreValues = &value};
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .pNext = &values,
                         .waitSemaphoreCount = n,
                         .pWaitSemaphores = awaited,
                         .pWaitDstStageMask = stages,
                         .commandBufferCount = q->n_batch,
                         .pCommandBuffers = q->batch,
                         .signalSemaphoreCount = 1,
                         .pSignalSemaphores = &q->timeline};
    if (result == VK_SUCCESS) result = c->api.QueueSubmit(q->handle, 1, &info, VK_NULL_HANDLE);
    if (result == VK_SUCCESS) q->submitted = value;
    q->n_batch = 0;
    return zn_vk_check(result, "queueing a step", err);
}

/* Whatever a queue has gathered came after the uploads that its copier has. */
static zn_status submit(zn_gpu_context *c, zn_error *err) {
    zn_vk_queue *copier = c->queue->copier;
    zn_status st = ZN_OK;
    if (copier && copier->open) {
        copier->awaited[c->queue - c->queues] = c->queue->submitted;
        st = submit_one(c, copier, err);
        c->queue->awaited[copier - c->queues] = copier->submitted;
    }
    return st == ZN_OK ? submit_one(c, c->queue, err) : st;
}

static zn_status wait_for(const zn_gpu_context *c, zn_vk_queue *q, uint64_t submission,
                          uint64_t timeout_ns, zn_error *err) {
    VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                .semaphoreCount = 1,
                                .pSemaphores = &q->timeline,
                                .pValues = &submission};
    VkResult result = c->api.WaitSemaphores(c->device, &info, timeout_ns);
    if (result == VK_TIMEOUT) return ZN_TIMEOUT;
    if (zn_vk_check(result, "running a step", err) != ZN_OK) return ZN_DEVICE_LOST;
    q->completed = zn_max(q->completed, submission);
    return ZN_OK;
}

uint64_t zn_vk_part_budget(const zn_gpu_context *c) {
    const zn_gpu_target *t = &c->target.gpu;
    return (uint64_t)t->tuning.submission_mflop * 1000000 * t->processors;
}

/* Intel's i915 cancels a request 20 seconds after it was queued, however long it has run, and ANV
 * reports success. So only two windows of work are ever in flight there. Many steps of decoding fit
 * in one, and still queue ahead. */
static zn_status throttle(zn_gpu_context *c, uint64_t load, zn_error *err) {
    if (c->chip.properties.vendorID != ZN_VK_INTEL) return ZN_OK;
    zn_status st = ZN_OK;
    if (c->window_load > 0 && c->window_load + load > zn_vk_part_budget(c)) {
        if (c->queue->n_batch > 0) st = submit(c, err);
        if (st == ZN_OK && c->queue->completed < c->window_start)
            st = wait_for(c, c->queue, c->window_start, ZN_WAIT_FOREVER, err);
        c->window_start = c->queue->submitted;
        c->window_load = 0;
    }
    c->window_load += load;
    return st;
}

zn_status zn_vk_enqueue(zn_gpu_context *c, VkCommandBuffer buffer, uint64_t load, bool apart,
                        zn_error *err) {
    zn_status st = apart || c->queue->n_batch + 3 > ZN_VK_MAX_BATCH ? submit(c, err) : ZN_OK;
    if (st == ZN_OK) st = throttle(c, load, err);
    if (st == ZN_OK) st = zn_vk_check(close_open(c, c->queue), "recording commands", err);
    if (st == ZN_OK) c->queue->batch[c->queue->n_batch++] = buffer;
    return st;
}

void zn_vk_finish(zn_gpu_context *c) {
    for (size_t i = 1 + ZN_GPU_SIDE_QUEUES; i-- > 0;) {
        const zn_vk_queue *q = c->queue = &c->queues[i];
        if (q->open || q->n_batch || (q->copier && q->copier->open)) submit(c, NULL);
    }
    bool is_busy = false;
    for (size_t i = 0; i < ZN_VK_QUEUES; i++)
        is_busy |= c->queues[i].completed < c->queues[i].submitted;
    if (!is_busy || c->api.DeviceWaitIdle(c->device) != VK_SUCCESS) return;
    for (size_t i = 0; i < ZN_COUNT(c->queues); i++)
        c->queues[i].completed = c->queues[i].submitted;
}

/* ---- Copies ---- */

static zn_status copy_region(zn_gpu_context *c, zn_vk_region dst, zn_vk_region src, uint64_t bytes,
                             zn_error *err) {
    VkCommandBuffer buffer = VK_NULL_HANDLE;
    zn_status st = zn_vk_next_command(c, &buffer, err);
    if (st == ZN_OK && bytes > 0)
        c->api.CmdCopyBuffer(buffer, src.buffer, dst.buffer, 1,
                             &(VkBufferCopy){src.offset, dst.offset, bytes});
    return st;
}

/* Uploads to rising addresses cannot conflict, and a barrier between them would idle the bus. */
static zn_status upload_aside(zn_gpu_context *c, zn_gpu_address dst, const void *src,
                              uint64_t bytes, zn_error *err) {
    zn_vk_queue *copier = c->queue->copier;
    bool must_wait = c->queue->open || (copier->open && dst < copier->uploaded_end);
    zn_status st = must_wait ? submit(c, err) : ZN_OK;
    if (st == ZN_OK) st = open_buffer(c, copier, err);
    if (st != ZN_OK || bytes == 0) return st;
    zn_vk_region to = zn_vk_device_region(c, dst), from = zn_vk_host_region(c, src);
    c->api.CmdCopyBuffer(copier->open, from.buffer, to.buffer, 1,
                         &(VkBufferCopy){from.offset, to.offset, bytes});
    copier->uploaded_end = dst + bytes;
    return ZN_OK;
}

static zn_status upload(zn_gpu_context *c, zn_gpu_address dst, const void *src, uint64_t bytes,
                        zn_error *err) {
    if (c->queue->copier) return upload_aside(c, dst, src, bytes, err);
    return copy_region(c, zn_vk_device_region(c, dst), zn_vk_host_region(c, src), bytes, err);
}

static zn_status download(zn_gpu_context *c, void *dst, zn_gpu_address src, uint64_t bytes,
                          zn_error *err) {
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                               .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    zn_status st =
        copy_region(c, zn_vk_host_region(c, dst), zn_vk_device_region(c, src), bytes, err);
    if (st == ZN_OK)
        c->api.CmdPipelineBarrier(c->queue->open, VK_PIPELINE_STAGE_TRANSFER_BIT,
                                  VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
    return st;
}

static zn_status copy(zn_gpu_context *c, zn_gpu_address dst, zn_gpu_address src, uint64_t bytes,
                      zn_error *err) {
    return copy_region(c, zn_vk_device_region(c, dst), zn_vk_device_region(c, src), bytes, err);
}

static zn_status zero(zn_gpu_context *c, zn_gpu_address dst, uint64_t bytes, zn_error *err) {
    VkCommandBuffer buffer = VK_NULL_HANDLE;
    zn_vk_region region = zn_vk_device_region(c, dst);
    zn_status st = zn_vk_next_command(c, &buffer, err);
    if (st == ZN_OK) c->api.CmdFillBuffer(buffer, region.buffer, region.offset, bytes, 0);
    return st;
}

/* ---- Fences ---- */

static zn_status create_fence(zn_gpu_context *c, zn_gpu_fence **out, zn_error *err) {
    (void)c;
    *out = calloc(1, sizeof **out);
    return *out ? ZN_OK : zn_module_out_of_memory(err);
}

static zn_status signal_fence(zn_gpu_context *c, zn_gpu_fence *fence, zn_error *err) {
    zn_status st = submit(c, err);
    *fence = (zn_gpu_fence){c->queue, c->queue->submitted};
    return st;
}

/* Waking from the driver's sleep takes as long as a layer does. A software device needs the core.
 */
static void spin(const zn_gpu_context *c, const zn_gpu_fence *fence) {
    if (c->chip.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU) return;
    double end = zn_gpu_seconds() + c->target.gpu.tuning.spin_us * 1e-6;
    for (uint64_t reached = 0; reached < fence->submission && zn_gpu_seconds() < end;)
        if (c->api.GetSemaphoreCounterValue(c->device, fence->queue->timeline, &reached) !=
            VK_SUCCESS)
            return;
}

static zn_status await(zn_gpu_context *c, zn_gpu_fence *fence, uint64_t timeout_ns, zn_error *err) {
    if (timeout_ns == ZN_WAIT_FOREVER) spin(c, fence);
    zn_status st = wait_for(c, fence->queue, fence->submission, timeout_ns, err);
    if (st != ZN_OK || c->api.complaints == 0) return st;
    return zn_fail(err, ZN_DEVICE_LOST,
                   "the Vulkan validation layer found a fault; report its messages above");
}

static void release_fence(zn_gpu_context *c, zn_gpu_fence *fence) {
    (void)c;
    free(fence);
}

/* ---- Side queues ---- */

static zn_status select_queue(zn_gpu_context *c, uint32_t queue, zn_error *err) {
    (void)err;
    c->queue = &c->queues[queue];
    return ZN_OK;
}

static zn_status follow(zn_gpu_context *c, zn_gpu_fence *fence, zn_error *err) {
    (void)err;
    uint64_t *awaited = &c->queues->awaited[fence->queue - c->queues];
    *awaited = zn_max(*awaited, fence->submission);
    return ZN_OK;
}

void zn_vk_fill_command_functions(zn_gpu_driver *driver) {
    driver->upload = upload;
    driver->download = download;
    driver->copy = copy;
    driver->zero = zero;
    driver->create_fence = create_fence;
    driver->signal = signal_fence;
    driver->await = await;
    driver->release_fence = release_fence;
    driver->select_queue = select_queue;
    driver->follow = follow;
}
