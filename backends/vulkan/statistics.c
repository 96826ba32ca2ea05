/* statistics.c: logs what the driver's compiler says of each pipeline, for whoever tunes the
 * kernels: its registers and spills, and if asked its assembly and the steps that use it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "context.h"

enum { MAX_STATISTICS = 64, MAX_REPRESENTATIONS = 8, LINE_BYTES = 2048 };

static void log_figures(const zn_gpu_context *c, const VkPipelineExecutableInfoKHR *info,
                        const char *name) {
    VkPipelineExecutableStatisticKHR list[MAX_STATISTICS] = {0};
    uint32_t count = MAX_STATISTICS;
    for (uint32_t i = 0; i < count; i++)
        list[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    PFN_vkGetPipelineExecutableStatisticsKHR query =
        ZN_VK_EXTENSION(&c->api, GetPipelineExecutableStatisticsKHR);
    if (!query || query(c->device, info, &count, list) < 0) return;
    char line[LINE_BYTES];
    int at = snprintf(line, sizeof line, "pipeline %s", name);
    for (uint32_t i = 0; i < count && at < LINE_BYTES; i++)
        if (list[i].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR)
            at += snprintf(line + at, sizeof line - at, "; %s: %" PRIu64, list[i].name,
                           list[i].value.u64);
    c->api.host->log(ZN_LOG_INFO, line);
}

/* Pipelines compile on several threads, so each line carries its listing's number. */
static void log_listing(const zn_host *host, const char *name, char *text) {
    static atomic_uint listings;
    unsigned number = ++listings;
    char line[LINE_BYTES], *rest = NULL;
    snprintf(line, sizeof line, "listing %u is %s", number, name);
    host->log(ZN_LOG_INFO, line);
    for (char *row = strtok_r(text, "\n", &rest); row; row = strtok_r(NULL, "\n", &rest)) {
        snprintf(line, sizeof line, "listing %u: %s", number, row + strspn(row, " \t"));
        host->log(ZN_LOG_INFO, line);
    }
}

static void log_assembly(const zn_gpu_context *c, const VkPipelineExecutableInfoKHR *info,
                         const char *name) {
    VkPipelineExecutableInternalRepresentationKHR list[MAX_REPRESENTATIONS] = {0};
    uint32_t count = MAX_REPRESENTATIONS;
    for (uint32_t i = 0; i < count; i++)
        list[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR;
    PFN_vkGetPipelineExecutableInternalRepresentationsKHR query =
        ZN_VK_EXTENSION(&c->api, GetPipelineExecutableInternalRepresentationsKHR);
    if (!query || query(c->device, info, &count, list) < 0) return;
    for (uint32_t i = 0; i < count; i++) {
        if (!list[i].isText || !strstr(list[i].name, "Assembly")) continue;
        char *text = calloc(list[i].dataSize + 1, 1);
        list[i].pData = text;
        if (text && query(c->device, info, &count, list) >= 0) log_listing(c->api.host, name, text);
        free(text);
        return;
    }
}

void zn_vk_log_statistics(const zn_gpu_context *c, const zn_gpu_spec *spec, VkPipeline pipeline) {
    VkPipelineExecutableInfoKHR info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                        .pipeline = pipeline};
    char name[ZN_GPU_SPEC_TEXT];
    zn_gpu_spec_text(spec, name);
    log_figures(c, &info, name);
    if (c->logs_assembly) log_assembly(c, &info, name);
}

void zn_vk_log_launches(const zn_gpu_context *c, const zn_gpu_launch *launches, size_t n) {
    for (size_t i = 0; i < n; i++) {
        char line[LINE_BYTES], name[ZN_GPU_SPEC_TEXT];
        snprintf(line, sizeof line, "launch %s", zn_gpu_spec_text(&launches[i].spec, name));
        c->api.host->log(ZN_LOG_INFO, line);
    }
}
