/* CPU offload: chooses the least of a model to move to the host that leaves a useful context.
 * Level 0 moves nothing; then come the embedding, each layer's experts or, in a dense model, its
 * feed-forward block, and each whole layer.
 * Where experts must move, a cache of them takes the ladder's place if it can. */
#include <math.h>

#include "graph/traffic.h"
#include "placement/expert_cache.h"
#include "placement/fit.h"
#include "placement/mapped.h"
#include "zinc_error.h"
#include "zinc_profile.h"

/* Experts move for the sake of the first context, as that costs little speed. The rest, which
 * costs much, moves only for the second. */
#define CONTEXT_WORTH_EXPERTS 32768
#define CONTEXT_WORTH_LAYERS 16384

/* These estimate what a PCIe 4.0 x16 link carries, and the multiply-adds of a CPU thread with
 * experts' weights, the activations' journeys included. */
#define STREAMED_BYTES_A_SECOND 20e9
#define THREAD_MACS_A_SECOND 20e9
#define DENSE_MACS_A_SECOND 80e9 /* with other weights, which all the rows share */
/* Up to here the CPU is bound by its memory, as when it verifies drafts. */
#define LEAST_STREAM_TOKENS 17
/* This much host memory must be free beyond both copies of the streamed weights. */
#define STREAMING_HEADROOM (UINT64_C(1) << 30)

typedef struct {
    zn_deployment *d;
    zn_model_graph *graph;
    const zn_settings *settings;
    const zn_demand *demand;
    uint32_t set_experts, set_layers;   /* the counts at level 0 */
    uint32_t experts_end, ffn_end, end; /* the last level of each kind of move */
    bool is_tight;                      /* the device has no room to stream a layer */
    uint32_t tried;                     /* the level that d has */
} ladder;

static uint32_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static void build_ladder(ladder *l) {
    const zn_device_info *device = &l->d->backends[ZN_PLACE_CHOSEN].info;
    if (device->device_class == ZN_DEVICE_CPU) return;
    int64_t experts =
        l->demand->is_auxiliary ? -1 : zn_settings_integer(l->settings, ZN_SET_HOST_EXPERTS);
    int64_t layers =
        l->demand->is_auxiliary ? -1 : zn_settings_integer(l->settings, ZN_SET_HOST_LAYERS);
    uint32_t n_expert_layers = zn_count_expert_layers(l->graph);
    l->set_experts = experts < 0 ? 0 : smaller(experts, n_expert_layers);
    l->set_layers = layers < 0 ? 0 : smaller(layers, l->graph->n_layers);
    /* Any other device's memory is the host's, so moving weights would free none. */
    if (device->device_class != ZN_DEVICE_DISCRETE && !l->d->limited[ZN_PLACE_CHOSEN]) return;
    uint32_t expert_levels = experts < 0 ? n_expert_layers : 0;
    uint32_t layer_levels = layers < 0 ? l->graph->n_layers : 0;
    l->experts_end = expert_levels || layer_levels ? 1 + expert_levels : 0;
    l->ffn_end =
        l->experts_end + (layer_levels && !n_expert_layers ? zn_count_ffn_layers(l->graph) : 0);
    l->end = l->ffn_end + layer_levels;
}

/* Streaming takes as long for any step, and the CPU as long for each token. */
static uint32_t estimate_stream_tokens(const ladder *l) {
    const zn_deployment *d = l->d;
    const zn_backend *cpu = &d->backends[ZN_PLACE_FALLBACK];
    zn_hardware hardware = {.size = ZN_HARDWARE_SIZE};
    zn_module_profiler(cpu->module)->hardware(cpu->device, &hardware);
    const zn_traffic traffic = zn_graph_traffic(l->graph, ZN_MAIN_STAGE);
    double bytes = 0, thread_seconds = 0;
    for (uint32_t n = 0; n < l->graph->stages[ZN_MAIN_STAGE].end; n++) {
        const zn_node *node = l->graph->nodes[n];
        bool is_routed = zn_graph_is_routed(l->graph, node);
        bool streams = is_routed || (d->placement.streams_matmuls && node->op == ZN_OP_MATMUL);
        if (!streams || d->places[n] != ZN_PLACE_FALLBACK) continue;
        const zn_value_desc *weight = l->graph->values[node->inputs[1]];
        bytes += (double)(weight->rows * weight->row_bytes);
        thread_seconds +=
            (double)weight->rows * weight->columns *
            (is_routed ? traffic.expert_share / THREAD_MACS_A_SECOND : 1 / DENSE_MACS_A_SECOND);
    }
    if (bytes == 0) return 0;
    double tokens = ceil(bytes / STREAMED_BYTES_A_SECOND * hardware.processors / thread_seconds);
    return (uint32_t)fmax(tokens, LEAST_STREAM_TOKENS);
}

/* The CPU has its own repacked copy. A module that cannot stream from that reads the file's pages,
 * and where the system could not keep those too, each step would wait for the disk. Only one node
 * may read a streamed matrix. */
static void choose_streaming(const ladder *l) {
    const zn_deployment *d = l->d;
    zn_placement *p = &l->d->placement;
    const zn_module *module = d->backends[ZN_PLACE_CHOSEN].module;
    if (!zn_module_streams(module) || zn_repeats_experts(l->graph)) return;
    p->streams_matmuls = (p->n_ffn_layers || p->n_host_layers) && !l->is_tight &&
                         module->features & ZN_MODULE_STREAMS_MATMULS &&
                         !zn_repeats_matrices(l->graph);
    if (!p->n_expert_layers && !p->streams_matmuls) return;
    int64_t tokens = zn_settings_integer(l->settings, ZN_SET_STREAM_TOKENS);
    uint64_t needed = 2 * zn_host_weight_bytes(l->graph, d->places) + STREAMING_HEADROOM;
    bool holds_two = needed <= d->free_bytes[ZN_PLACE_FALLBACK];
    p->has_one_copy = module->features & ZN_MODULE_READS_ROWS;
    if (tokens < 0) tokens = holds_two || p->has_one_copy ? estimate_stream_tokens(l) : 0;
    p->stream_tokens = tokens <= zn_fit_step_rows(l->graph) ? tokens : 0;
}

static zn_status open_host(const ladder *l, zn_error *err) {
    if (l->d->backends[ZN_PLACE_FALLBACK].device) return ZN_OK;
    zn_status st = zn_deploy_open_host(l->d, l->settings, err);
    return st == ZN_OK ? zn_fit_read_memory(l->d, l->demand, ZN_PLACE_FALLBACK, 0, err) : st;
}

static zn_status share_layers(const ladder *l, uint32_t context, zn_error *err) {
    zn_deployment *d = l->d;
    uint32_t pages[ZN_GROUP_COUNT];
    double room[ZN_PLACE_FALLBACK];
    bool fits;
    zn_status st = zn_fit_try(d, l->graph, l->demand, context, &fits, err);
    zn_fit_least_pages(l->graph, l->demand, context, pages);
    for (uint32_t p = 0; p < d->placement.n_devices; p++) room[p] = zn_fit_room(d, p);
    if (st == ZN_OK) st = zn_share_layers(l->graph, d->places, pages, room, &d->placement, err);
    return st == ZN_OK ? zn_deploy_place(d, l->graph, err) : st;
}

/* Leaves the deployment planned and measured at that level. */
static zn_status try_level(ladder *l, uint32_t level, uint32_t context, bool *fits, zn_error *err) {
    zn_deployment *d = l->d;
    zn_placement *p = &d->placement;
    uint32_t before_ffns = smaller(level, l->experts_end),
             before_layers = smaller(level, l->ffn_end);
    *p = (zn_placement){.host_embedding = level || l->set_experts || l->set_layers,
                        .n_expert_layers = l->set_experts + before_ffns - (before_ffns > 0),
                        .n_ffn_layers = before_layers - before_ffns,
                        .n_host_layers = l->set_layers + level - before_layers,
                        .n_devices = p->n_devices};
    for (uint32_t i = 0; i < p->n_devices; i++)
        p->first_layer[i] = i == ZN_PLACE_CHOSEN ? p->n_host_layers : l->graph->n_layers;
    l->tried = level;
    *fits = false;
    zn_status st = zn_deploy_place(d, l->graph, err);
    if (st == ZN_OK && zn_plan_is_split(d->plan)) st = open_host(l, err);
    if (st == ZN_OK) choose_streaming(l);
    if (st == ZN_OK && p->stream_tokens) st = zn_deploy_place(d, l->graph, err);
    if (st == ZN_OK && p->n_devices > 1) st = share_layers(l, context, err);
    return st == ZN_OK ? zn_fit_try(d, l->graph, l->demand, context, fits, err) : st;
}

/* Goes to the lowest level from `low` to `high` that holds the context, or else to `high`. */
static zn_status search(ladder *l, uint32_t low, uint32_t high, uint32_t context, bool *fits,
                        zn_error *err) {
    zn_status st = try_level(l, low, context, fits, err);
    if (st != ZN_OK || *fits || low == high) return st;
    st = try_level(l, high, context, fits, err);
    while (st == ZN_OK && *fits && low + 1 < high) {
        uint32_t middle = low + (high - low) / 2;
        bool holds;
        st = try_level(l, middle, context, &holds, err);
        if (holds)
            high = middle;
        else
            low = middle;
    }
    return st == ZN_OK && l->tried != high ? try_level(l, high, context, fits, err) : st;
}

static uint32_t floor_of(const zn_demand *demand, uint32_t worth) {
    uint32_t context = smaller(demand->context, worth);
    return context > demand->min_context ? context : demand->min_context;
}

/* An encoder's scratch memory follows its context, which therefore gives way before any weights. */
static zn_status shorten_texts(ladder *l, zn_error *err) {
    zn_deployment *d = l->d;
    for (;; d->context /= 2) {
        bool fits;
        zn_status st = try_level(l, 0, d->context, &fits, err);
        if (st != ZN_OK || fits || d->context / 2 < l->demand->min_context) return st;
    }
}

/* Whoever fixes how experts move, or when they stream, gets that unless they ask for a cache too.
 * Returns offload.expert_cache, as far as it can be had. */
static int64_t wanted_cache(const ladder *l) {
    if (!zn_can_cache_experts(l->d, l->graph)) return 0;
    int64_t percent = zn_settings_integer(l->settings, ZN_SET_EXPERT_CACHE);
    int64_t experts = zn_settings_integer(l->settings, ZN_SET_HOST_EXPERTS);
    if (percent > 0 && !l->demand->is_auxiliary) return experts == 0 ? 0 : percent;
    bool is_free = experts < 0 && zn_settings_integer(l->settings, ZN_SET_STREAM_TOKENS) < 0;
    bool is_discrete = l->d->backends[ZN_PLACE_CHOSEN].info.device_class == ZN_DEVICE_DISCRETE;
    return percent != 0 && is_free && is_discrete ? -1 : 0;
}

static zn_status force_cache(ladder *l, uint32_t percent, bool *caches, zn_error *err) {
    uint32_t n_layers = zn_count_cachable_layers(l->graph);
    if (l->set_experts) n_layers = smaller(n_layers, l->set_experts);
    zn_status st = try_level(l, 0, l->d->context, caches, err);
    if (st == ZN_OK) st = open_host(l, err);
    return st == ZN_OK
               ? zn_set_expert_cache(l->d, l->graph, l->demand, n_layers, percent, caches, err)
               : st;
}

/* Searches the levels that move no whole layer. */
static zn_status fit_experts(ladder *l, bool *fits, zn_error *err) {
    uint32_t context = floor_of(l->demand, CONTEXT_WORTH_EXPERTS);
    int64_t percent = wanted_cache(l);
    zn_status st = percent > 0 ? force_cache(l, (uint32_t)percent, fits, err) : ZN_OK;
    if (st != ZN_OK || *fits) return st;
    st = search(l, 0, l->experts_end, context, fits, err);
    if (st != ZN_OK || !*fits || percent >= 0 || !l->d->placement.n_expert_layers) return st;
    st = zn_fit_expert_cache(l->d, l->graph, l->demand, context, fits, err);
    return st != ZN_OK || *fits ? st : try_level(l, l->tried, context, fits, err);
}

zn_status zn_fit_with_offload(zn_deployment *d, zn_model_graph *graph, const zn_settings *settings,
                              const zn_demand *demand, zn_error *err) {
    zn_status st = ZN_OK;
    for (uint32_t p = 0; p < d->placement.n_devices && st == ZN_OK; p++)
        st =
            zn_fit_read_memory(d, demand, p, zn_settings_integer(settings, ZN_SET_VRAM_LIMIT), err);
    if (st != ZN_OK) return st;
    ladder l = {.d = d, .graph = graph, .settings = settings, .demand = demand};
    build_ladder(&l);
    bool fits = false;
    if (demand->whole_texts) st = shorten_texts(&l, err);
    if (st == ZN_OK) st = fit_experts(&l, &fits, err);
    uint32_t low = l.experts_end > 1 ? l.experts_end : 0,
             context = floor_of(demand, CONTEXT_WORTH_LAYERS);
    if (st == ZN_OK && !fits && l.end > 0) st = search(&l, low, l.end, context, &fits, err);
    l.is_tight = !fits && d->placement.streams_matmuls;
    if (st == ZN_OK && l.is_tight) st = search(&l, low, l.end, context, &fits, err);
    /* If nothing will do, the error is clearer with the whole model's figures. */
    if (st == ZN_OK && !fits) st = try_level(&l, l.end, demand->min_context, &fits, err);
    if (st == ZN_OK && !fits && l.end > l.experts_end)
        st = try_level(&l, 0, demand->min_context, &fits, err);
    if (st == ZN_OK && fits) st = zn_map_overflow(d, graph, demand, context, err);
    if (st == ZN_OK) st = zn_fit_context(d, graph, demand, err);
    d->is_cramped = l.tried > 0 || d->mapped_bytes > 0 || d->context < demand->context;
    return st;
}
