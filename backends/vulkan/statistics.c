/* statistics.c: logs each pipeline's registers and spills, for whoever tunes the kernels. */
#include <inttypes.h>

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
