/* costs.c: what vulkan.profile logs for whoever tunes the kernels: each pipeline's registers and
 * spills, and where a step's time goes. */
#include <inttypes.h>
#include <stdlib.h>

#include "context.h"

enum { MAX_STATISTICS = 64, LINE_BYTES = 2048 };

void zn_vk_log_statistics(const zn_gpu_context *c, const zn_gpu_spec *spec, VkPipeline pipeline) {
    VkPipelineExecutableStatisticKHR list[MAX_STATISTICS] = {0};
    VkPipelineExecutableInfoKHR info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                        .pipeline = pipeline};
    uint32_t count = MAX_STATISTICS;
    for (uint32_t i = 0; i < count; i++)
        list[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    PFN_vkGetPipelineExecutableStatisticsKHR query =
        ZN_VK_EXTENSION(&c->api, GetPipelineExecutableStatisticsKHR);
    if (!query || query(c->device, &info, &count, list) < 0) return;
    char line[LINE_BYTES], text[ZN_GPU_SPEC_TEXT];
    int at = snprintf(line, sizeof line, "pipeline %s", zn_gpu_spec_text(spec, text));
    for (uint32_t i = 0; i < count && at < LINE_BYTES; i++)
        if (list[i].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR)
            at += snprintf(line + at, sizeof line - at, "; %s: %" PRIu64, list[i].name,
                           list[i].value.u64);
    c->api.host->log(ZN_LOG_INFO, line);
}

typedef struct timed {
    const zn_gpu_kernel *kernel;
    zn_gpu_spec spec;
} timed;

struct zn_vk_timer {
    VkQueryPool stamps; /* one before the launches, and one after each */
    uint32_t n_stamps;
    timed launches[];
};

void zn_vk_timer_mark(const zn_gpu_context *c, zn_vk_timer *timer, VkCommandBuffer buffer) {
    if (timer)
        c->api.CmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timer->stamps,
                                 timer->n_stamps++);
}

zn_vk_timer *zn_vk_timer_start(const zn_gpu_context *c, VkCommandBuffer buffer,
                               const zn_gpu_launch *launches, size_t n) {
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)n + 1};
    zn_vk_timer *timer = calloc(1, sizeof *timer + n * sizeof(timed));
    if (!timer || !c->chip.properties.limits.timestampComputeAndGraphics ||
        c->api.CreateQueryPool(c->device, &info, NULL, &timer->stamps) != VK_SUCCESS) {
        free(timer);
        return NULL;
    }
    for (size_t i = 0; i < n; i++)
        timer->launches[i] = (timed){launches[i].kernel, launches[i].spec};
    c->api.CmdResetQueryPool(buffer, timer->stamps, 0, info.queryCount);
    zn_vk_timer_mark(c, timer, buffer);
    return timer;
}

static void log_times(const zn_gpu_context *c, zn_vk_timer *timer, const uint64_t *stamps) {
    double tick_us = c->chip.properties.limits.timestampPeriod / 1000;
    uint32_t n = timer->n_stamps - 1;
    char line[LINE_BYTES], text[ZN_GPU_SPEC_TEXT];
    snprintf(line, sizeof line, "%u launches took %.0f us", n,
             (double)(stamps[n] - stamps[0]) * tick_us);
    c->api.host->log(ZN_LOG_INFO, line);
    for (uint32_t first = 0; first < n; first++) {
        const zn_gpu_kernel *kernel = timer->launches[first].kernel;
        uint64_t ticks = 0, count = 0;
        for (uint32_t i = first; kernel && i < n; i++) {
            if (timer->launches[i].kernel != kernel) continue;
            timer->launches[i].kernel = NULL;
            ticks += stamps[i + 1] - stamps[i];
            count++;
        }
        if (count == 0) continue;
        snprintf(line, sizeof line, "%4" PRIu64 " x %8.1f us: %s", count,
                 (double)ticks * tick_us / (double)count,
                 zn_gpu_spec_text(&timer->launches[first].spec, text));
        c->api.host->log(ZN_LOG_INFO, line);
    }
}

void zn_vk_timer_report(const zn_gpu_context *c, zn_vk_timer *timer) {
    if (!timer) return;
    uint64_t *stamps = calloc(timer->n_stamps, sizeof *stamps);
    if (stamps && c->api.GetQueryPoolResults(c->device, timer->stamps, 0, timer->n_stamps,
                                             timer->n_stamps * sizeof *stamps, stamps,
                                             sizeof *stamps, VK_QUERY_RESULT_64_BIT) == VK_SUCCESS)
        log_times(c, timer, stamps);
    free(stamps);
    c->api.DestroyQueryPool(c->device, timer->stamps, NULL);
    free(timer);
}
