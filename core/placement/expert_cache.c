/* Sizes the expert cache: how many layers use it, its bytes, and whether the host pins its copy. */
#include "placement/expert_cache.h"

#include <math.h>

#include "graph/traffic.h"
#include "placement/fit.h"
#include "zinc_cpu.h"
#include "zinc_error.h"
#include "zinc_platform.h"
#include "zinc_profile.h"

/* Spreading a cache over more layers than leaves it this share saves hardly a miss, and each of
 * them costs host memory and a handshake. Under the second share, it has no room for a prompt. */
#define AMPLE_SHARE 0.6
#define LEAST_SHARE 0.05
/* Pinned memory cannot be reclaimed, so this much of the host's must stay free. */
#define PINNING_HEADROOM (UINT64_C(2) << 30)

/* These describe a desktop: its RAM, a GPU that does not report its memory's rate, the part of that
 * rate that kernels reach, and the time of a step's launches. */
#define RAM_BYTES_A_SECOND 50e9
#define GPU_BYTES_A_SECOND 500e9
#define GPU_EFFICIENCY 0.85
#define LAUNCH_SECONDS 0.4e-3

/* ---- Planning ---- */

bool zn_can_cache_experts(const zn_deployment *d, const zn_model_graph *graph) {
    return d->placement.n_devices == 1 && zn_module_experts(d->backends[ZN_PLACE_CHOSEN].module) &&
           zn_count_cachable_layers(graph) > 0 && !zn_repeats_experts(graph);
}

static double cached_bytes(const zn_deployment *d) {
    return (double)d->sizes[ZN_PLACE_CHOSEN].cached_bytes;
}

static zn_status measure(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                         uint32_t context, double bytes, bool *fits, zn_error *err) {
    d->expert_cache.bytes = (uint64_t)fmin(fmax(bytes, 0), cached_bytes(d));
    return zn_fit_try(d, graph, demand, context, fits, err);
}

/* The embedding stays on the device, since a step that needs the host first cannot run ahead. */
static zn_status place(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                       uint32_t n_layers, zn_error *err) {
    zn_placement *p = &d->placement;
    p->host_embedding = p->n_host_layers > 0;
    p->n_expert_layers = p->stream_tokens = 0;
    p->streams_matmuls = false;
    p->n_cached_layers = n_layers;
    zn_hardware cpu = {.size = ZN_HARDWARE_SIZE};
    const zn_backend *host = &d->backends[ZN_PLACE_FALLBACK];
    zn_module_profiler(host->module)->hardware(host->device, &cpu);
    d->expert_cache =
        (zn_expert_cache_desc){.size = ZN_EXPERT_CACHE_DESC_SIZE, .threads = cpu.processors};
    bool fits;
    zn_status st = zn_deploy_place(d, graph, err);
    return st == ZN_OK ? measure(d, graph, demand, d->context, 0, &fits, err) : st;
}

/* It must follow a measure in which the cache had no copy. */
static double room_to_pin(const zn_deployment *d) {
    const zn_program_sizes *own = &d->sizes[ZN_PLACE_FALLBACK];
    return fmin((double)d->free_bytes[ZN_PLACE_FALLBACK], (double)zn_room_under_ulimit()) -
           (double)(own->weight_bytes + own->scratch_bytes + PINNING_HEADROOM);
}

zn_status zn_fit_expert_cache(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                              uint32_t context, bool *caches, zn_error *err) {
    *caches = false;
    uint32_t n_layers = zn_count_cachable_layers(graph);
    zn_status st = place(d, graph, demand, n_layers, err);
    if (st != ZN_OK || cached_bytes(d) == 0) return st;
    double room = zn_fit_spare(d, graph, demand, context), layer = cached_bytes(d) / n_layers;
    if (room < LEAST_SHARE * cached_bytes(d)) return ZN_OK;

    /* The layers that are not cached stay whole on the device, and need no host copy. */
    double overflow = fmax((cached_bytes(d) - room) / layer, 1);
    double wanted = fmin(ceil(overflow / (1 - AMPLE_SHARE)), n_layers);
    double pinnable = floor(room_to_pin(d) / layer);
    if (pinnable < wanted && pinnable > overflow + 2) wanted = pinnable;
    if (wanted < n_layers) st = place(d, graph, demand, (uint32_t)wanted, err);
    if (st != ZN_OK || cached_bytes(d) == 0) return st;
    d->expert_cache.may_copy = cached_bytes(d) <= room_to_pin(d) + layer;
    return measure(d, graph, demand, context, zn_fit_spare(d, graph, demand, context), caches, err);
}

zn_status zn_set_expert_cache(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                              uint32_t n_layers, uint32_t percent, bool *caches, zn_error *err) {
    zn_status st = place(d, graph, demand, n_layers, err);
    *caches = st == ZN_OK && cached_bytes(d) > 0;
    if (!*caches) return st;
    d->expert_cache.may_copy = cached_bytes(d) <= room_to_pin(d);
    bool fits;
    return measure(d, graph, demand, d->context, cached_bytes(d) * percent / 100, &fits, err);
}

zn_status zn_start_expert_worker(zn_deployment *d, const zn_model_graph *graph, zn_error *err) {
    if (!d->placement.n_cached_layers) return ZN_OK;
    if (!d->expert_cache.may_copy)
        zn_log(ZN_LOG_WARNING, "memory",
               "the experts take %.1f GiB, and the RAM has %.1f free, so they are read from the "
               "file; each that the system has dropped waits for the disk. Close other programs, "
               "or use a smaller model or quantisation",
               cached_bytes(d) / (1 << 30), (double)d->free_bytes[ZN_PLACE_FALLBACK] / (1 << 30));
    uint32_t columns = 0;
    for (uint32_t v = 0; v < graph->abi.n_values; v++)
        if (zn_value_has(graph->values[v], ZN_VALUE_CACHED) && graph->values[v]->columns > columns)
            columns = graph->values[v]->columns;
    zn_cpu_expert_worker *worker;
    zn_status st =
        zn_cpu_expert_worker_create(d->backends[ZN_PLACE_FALLBACK].device, columns, &worker, err);
    d->expert_cache.worker = worker;
    d->expert_cache.compute = zn_cpu_compute_experts;
    d->expert_cache.layout = zn_cpu_expert_layout;
    d->expert_cache.interleave = zn_cpu_interleave_expert;
    return st;
}

/* ---- Estimates ---- */

uint64_t zn_offloaded_bytes(const zn_deployment *d) {
    return zn_deployment_bytes_at(d, ZN_PLACE_FALLBACK) + d->mapped_bytes +
           (d->expert_cache.may_copy ? 0 : d->sizes[ZN_PLACE_CHOSEN].cached_bytes);
}

double zn_expert_cache_share(const zn_deployment *d) {
    return cached_bytes(d) > 0 ? (double)d->expert_cache.bytes / cached_bytes(d) : 0;
}

/* The points are LRU's hits on routing like Qwen 3.6's, for each eighth of the experts. */
double zn_expected_hits(const zn_deployment *d) {
    static const double hits[] = {0, 0.63, 0.79, 0.88, 0.93, 0.955, 0.975, 0.99, 1, 1};
    double eighths = 8 * zn_expert_cache_share(d);
    size_t below = (size_t)eighths;
    return hits[below] + (eighths - (double)below) * (hits[below + 1] - hits[below]);
}

static double gpu_rate(const zn_deployment *d) {
    const zn_backend *gpu = &d->backends[ZN_PLACE_CHOSEN];
    const zn_profile_extension *profiler = zn_module_profiler(gpu->module);
    zn_hardware hardware = {.size = ZN_HARDWARE_SIZE};
    if (profiler) profiler->hardware(gpu->device, &hardware);
    return GPU_EFFICIENCY *
           (hardware.bytes_per_second ? (double)hardware.bytes_per_second : GPU_BYTES_A_SECOND);
}

/* The two sides work at once, but in each layer one of them waits for the other. */
double zn_expert_slowdown(const zn_deployment *d, const zn_model_graph *graph) {
    if (!d->placement.n_cached_layers) return 1;
    double hits = zn_expected_hits(d);
    double cached =
        fmin(1, cached_bytes(d) / (double)zn_graph_traffic(graph, ZN_MAIN_STAGE).experts);
    return 1 - cached + cached * 1.3 * fmax(hits, (1 - hits) * gpu_rate(d) / RAM_BYTES_A_SECOND);
}

double zn_expected_rate(const zn_deployment *d, const zn_model_graph *graph) {
    if (!d->expert_cache.may_copy) return 0;
    const zn_traffic t = zn_graph_traffic(graph, ZN_MAIN_STAGE);
    double experts = (double)t.experts * t.expert_share;
    double bytes = (double)t.weights + experts * zn_expert_slowdown(d, graph);
    return 1 / (bytes / gpu_rate(d) + LAUNCH_SECONDS);
}
