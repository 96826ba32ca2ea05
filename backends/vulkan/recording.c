/* recording.c: records a step's dispatches in reusable command buffers, which are Vulkan's
 * counterpart of CUDA graphs. A desktop resets a GPU that spends seconds on one submission, so a
 * recording is cut into parts of bounded work, within a launch if need be. */
#include <stdlib.h>

#include "context.h"

typedef struct part {
    VkCommandBuffer buffer;
    uint64_t load; /* its operations */
} part;

struct zn_gpu_recording {
    part *parts;
    uint32_t n_parts;
    VkQueryPool stamps; /* if it is timed: one before the launches, and one after each */
    uint32_t n_stamps;
};

/* Runs the blocks from `first` up to `end` along the axis that may be cut. */
static void dispatch(const zn_gpu_context *c, VkCommandBuffer buffer, const zn_gpu_launch *launch,
                     const zn_vk_push_constants *arguments, uint32_t first, uint32_t end) {
    c->api.CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, launch->kernel->pipeline);
    c->api.CmdPushConstants(buffer, c->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, arguments->bytes,
                            arguments->words);
    const uint32_t *grid = launch->grid;
    if (launch->cuts_along_z)
        c->api.CmdDispatchBase(buffer, 0, 0, first, grid[0], grid[1], end - first);
    else
        c->api.CmdDispatchBase(buffer, 0, first, 0, grid[0], end - first, grid[2]);
}

static zn_status launch_once(zn_gpu_context *c, const zn_gpu_launch *launch, zn_error *err) {
    VkCommandBuffer buffer = VK_NULL_HANDLE;
    zn_vk_push_constants arguments;
    zn_status st = zn_vk_prepare_arguments(c, launch, &arguments, err);
    if (st == ZN_OK) st = zn_vk_next_command(c, &buffer, err);
    if (st == ZN_OK)
        dispatch(c, buffer, launch, &arguments, 0, launch->grid[1 + launch->cuts_along_z]);
    return st;
}

static void release_recording(zn_gpu_context *c, zn_gpu_recording *r) {
    zn_vk_finish(c);
    c->api.DestroyQueryPool(c->device, r->stamps, NULL);
    for (uint32_t i = 0; i < r->n_parts; i++)
        c->api.FreeCommandBuffers(c->device, c->queues->pool, 1, &r->parts[i].buffer);
    free(r->parts);
    free(r);
}

static part *last_part(const zn_gpu_recording *r) {
    return &r->parts[r->n_parts - 1];
}

static zn_status end_part(const zn_gpu_context *c, const zn_gpu_recording *r, zn_error *err) {
    return zn_vk_check(c->api.EndCommandBuffer(last_part(r)->buffer), "recording a step", err);
}

static zn_status begin_part(zn_gpu_context *c, zn_gpu_recording *r, zn_error *err) {
    part *grown = realloc(r->parts, (r->n_parts + 1) * sizeof *grown);
    if (!grown) return zn_module_out_of_memory(err);
    r->parts = grown;
    grown[r->n_parts] = (part){0};
    /* A step is queued while the one before it, with the same recording, still runs. */
    return zn_vk_begin_buffer(c, c->queues->pool, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT,
                              &grown[r->n_parts++].buffer, err);
}

static zn_status add_launch(zn_gpu_context *c, zn_gpu_recording *r, const zn_gpu_launch *launch,
                            zn_error *err) {
    zn_vk_push_constants arguments;
    zn_status st = zn_vk_prepare_arguments(c, launch, &arguments, err);
    if (st != ZN_OK) return st;
    uint64_t budget = zn_vk_part_budget(c);
    uint32_t rows = launch->grid[1 + launch->cuts_along_z];
    uint64_t slices = zn_max(1, zn_min(zn_ceil_div(launch->operations, budget), rows));
    for (uint64_t i = 0; i < slices; i++) {
        if (last_part(r)->load > 0 && last_part(r)->load + launch->operations / slices > budget) {
            st = end_part(c, r, err);
            if (st == ZN_OK) st = begin_part(c, r, err);
            if (st != ZN_OK) return st;
        }
        last_part(r)->load += launch->operations / slices;
        dispatch(c, last_part(r)->buffer, launch, &arguments, (uint32_t)(rows * i / slices),
                 (uint32_t)(rows * (i + 1) / slices));
    }
    return ZN_OK;
}

static void mark_time(const zn_gpu_context *c, zn_gpu_recording *r) {
    if (r->stamps)
        c->api.CmdWriteTimestamp(last_part(r)->buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                 r->stamps, r->n_stamps++);
}

static zn_status start_timing(const zn_gpu_context *c, zn_gpu_recording *r, size_t n_launches,
                              zn_error *err) {
    if (c->chip.timestamp_bits == 0)
        return zn_fail(err, ZN_UNSUPPORTED, "this device's compute queue has no timestamps");
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)n_launches + 1};
    VkQueryPool stamps = VK_NULL_HANDLE;
    VkResult result = c->api.CreateQueryPool(c->device, &info, NULL, &stamps);
    if (result != VK_SUCCESS) return zn_vk_check(result, "recording a timed step", err);
    r->stamps = stamps;
    c->api.CmdResetQueryPool(r->parts[0].buffer, stamps, 0, info.queryCount);
    mark_time(c, r);
    return ZN_OK;
}

static zn_status read_times(zn_gpu_context *c, zn_gpu_recording *r, uint64_t *times,
                            zn_error *err) {
    uint64_t *stamps = calloc(r->n_stamps, sizeof *stamps);
    if (!stamps) return zn_module_out_of_memory(err);
    VkResult result = c->api.GetQueryPoolResults(
        c->device, r->stamps, 0, r->n_stamps, r->n_stamps * sizeof *stamps, stamps, sizeof *stamps,
        VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    uint64_t valid = UINT64_MAX >> (64 - c->chip.timestamp_bits);
    for (uint32_t i = 0; i + 1 < r->n_stamps; i++)
        times[i] = (uint64_t)((double)((stamps[i + 1] - stamps[i]) & valid) *
                              c->chip.properties.limits.timestampPeriod);
    free(stamps);
    return zn_vk_check(result, "reading a step's times", err);
}

static zn_status record(zn_gpu_context *c, const zn_gpu_launch *launches, size_t n, bool timed,
                        zn_gpu_recording **out, zn_error *err) {
    zn_gpu_recording *r = calloc(1, sizeof *r);
    if (!r) return zn_module_out_of_memory(err);
    if (c->logs_assembly) zn_vk_log_launches(c, launches, n);
    zn_status st = begin_part(c, r, err);
    if (st == ZN_OK) zn_vk_barrier(c, r->parts[0].buffer, true);
    if (st == ZN_OK && timed) st = start_timing(c, r, n, err);
    for (size_t i = 0; st == ZN_OK && i < n; i++) {
        if (i > 0 && !launches[i].independent) zn_vk_barrier(c, last_part(r)->buffer, false);
        st = add_launch(c, r, &launches[i], err);
        if (st == ZN_OK) mark_time(c, r);
    }
    if (st == ZN_OK) st = end_part(c, r, err);
    if (st == ZN_OK)
        *out = r;
    else
        release_recording(c, r);
    return st;
}

static zn_status replay(zn_gpu_context *c, zn_gpu_recording *r, zn_error *err) {
    zn_status st = ZN_OK;
    for (uint32_t i = 0; st == ZN_OK && i < r->n_parts; i++)
        st = zn_vk_enqueue(c, r->parts[i].buffer, r->parts[i].load, i > 0, err);
    return st;
}

void zn_vk_fill_recording_functions(zn_gpu_driver *driver) {
    driver->launch = launch_once;
    driver->record = record;
    driver->replay = replay;
    driver->read_times = read_times;
    driver->release_recording = release_recording;
}
