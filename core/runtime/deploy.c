#include "runtime/deploy.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "state/page_pool.h"

#define MIN_PAGE_LENGTH 64
#define GPU_STEP_TOKENS 2048
#define CPU_STEP_TOKENS 512
/* Left for what no measure counts: compiled code, recorded graphs, the driver's own needs. */
#define RESERVE_BYTES (UINT64_C(256) << 20)

static uint32_t larger(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

/* Scratch memory follows these, so each is as small as it can be. */
static void set_limits(const zn_deployment *d, zn_model_graph *graph, const zn_demand *demand) {
    const zn_device_info *chosen = &d->backends[ZN_PLACE_CHOSEN].info;
    uint32_t page_length = larger(MIN_PAGE_LENGTH, chosen->page_multiple);
    uint64_t tokens = demand->step_tokens;
    if (tokens == 0)
        tokens = chosen->device_class > ZN_DEVICE_CPU ? GPU_STEP_TOKENS : CPU_STEP_TOKENS;
    uint64_t all_positions = (uint64_t)demand->n_slots * d->context;
    if (tokens > all_positions) tokens = all_positions;
    if (tokens < demand->n_slots) tokens = demand->n_slots;
    uint32_t draws = demand->n_slots + demand->n_draft_rows;
    const uint32_t limits[ZN_DIM_COUNT] = {
        [ZN_DIM_TOKENS] = tokens,
        [ZN_DIM_SPANS] = demand->n_slots,
        [ZN_DIM_PAGES] = demand->n_slots * zn_pages_for(d->context, page_length),
        [ZN_DIM_OUTPUTS] = demand->all_logits ? tokens : draws,
        [ZN_DIM_EDITS] = draws * (ZN_MAX_PENALTY_WINDOW + ZN_MAX_LOGIT_BIASES + demand->n_banned),
        [ZN_DIM_MASKS] = demand->n_slots,
    };
    zn_graph_set_limits(graph, limits, page_length);
}

/* ---- Placement ---- */

static zn_status place(zn_deployment *d, const zn_model_graph *graph, zn_error *err) {
    const zn_backend *chosen = &d->backends[ZN_PLACE_CHOSEN];
    d->verdicts = calloc(graph->abi.n_nodes, sizeof *d->verdicts);
    d->places = calloc(graph->abi.n_nodes, sizeof *d->places);
    if (!d->verdicts || !d->places) return zn_out_of_memory(err);
    zn_status st = chosen->module->graph_claim(chosen->device, &graph->abi, d->verdicts, err);
    if (st == ZN_OK) st = zn_place_nodes(graph, d->verdicts, d->places, err);
    return st == ZN_OK ? zn_plan_create(graph, d->places, &d->plan, err) : st;
}

zn_status zn_deploy_plan(zn_deployment *d, zn_model_graph *graph, const zn_module *module,
                         const zn_settings *settings, const zn_demand *demand, zn_error *err) {
    zn_status st = zn_backend_open(module, zn_settings_integer(settings, ZN_SET_DEVICE), settings,
                                   &d->backends[ZN_PLACE_CHOSEN], err);
    if (st != ZN_OK) return st;
    d->context = demand->context;
    set_limits(d, graph, demand);
    st = place(d, graph, err);
    if (st != ZN_OK || d->plan->programs[ZN_PLACE_FALLBACK].n_segments == 0) return st;

    const zn_module *cpu;
    st = zn_module_load("", &cpu, err);
    return st == ZN_OK ? zn_backend_open(cpu, 0, settings, &d->backends[ZN_PLACE_FALLBACK], err)
                       : st;
}

bool zn_deployment_uses_cpu(const zn_deployment *d) {
    return d->backends[ZN_PLACE_CHOSEN].info.device_class == ZN_DEVICE_CPU ||
           d->plan->programs[ZN_PLACE_FALLBACK].n_segments > 0;
}

static const char *reason_for(const zn_verdict *verdict) {
    return verdict->claimed ? "they share state with a node that was declined" : verdict->reason;
}

static bool fall_back_alike(const zn_deployment *d, const zn_model_graph *graph, uint32_t a,
                            uint32_t b) {
    return d->places[a] == d->places[b] && graph->nodes[a]->op == graph->nodes[b]->op &&
           strcmp(reason_for(&d->verdicts[a]), reason_for(&d->verdicts[b])) == 0;
}

void zn_deployment_log_fallbacks(const zn_deployment *d, const zn_model_graph *graph) {
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        if (d->places[n] != ZN_PLACE_FALLBACK) continue;
        uint32_t first = 0, count = 0;
        while (!fall_back_alike(d, graph, n, first)) first++;
        if (first < n) continue;
        for (uint32_t m = n; m < graph->abi.n_nodes; m++) count += fall_back_alike(d, graph, n, m);
        zn_log(ZN_LOG_WARNING, "backend", "%s leaves %u %s node%s to the CPU: %s",
               d->backends[ZN_PLACE_CHOSEN].module->name, count,
               zn_graph_op_name(graph->nodes[n]->op), count == 1 ? "" : "s",
               reason_for(&d->verdicts[n]));
    }
}

/* ---- Fit ---- */

static double mib(double bytes) {
    return bytes / (1 << 20);
}

static uint32_t page_length_of(const zn_model_graph *graph) {
    return graph->groups[ZN_GROUP_FULL].page_length;
}

/* The pages with which no request ever waits. A checkpoint may need a last page of its own. */
static uint64_t ample_pages(const zn_model_graph *graph, const zn_demand *demand,
                            uint32_t context) {
    return (uint64_t)demand->n_slots * zn_pages_for(context, page_length_of(graph)) +
           demand->n_checkpoints;
}

static uint64_t least_pages(const zn_model_graph *graph, const zn_demand *demand,
                            uint32_t context) {
    if (!demand->shares_pool) return ample_pages(graph, demand, context);
    return zn_pages_for(larger(context, demand->kv_tokens), page_length_of(graph));
}

static zn_store_shape shape_for(const zn_model_graph *graph, const zn_demand *demand,
                                uint32_t context, uint32_t n_pages) {
    return (zn_store_shape){.n_sequences = demand->n_slots,
                            .context = context,
                            .step_tokens = graph->dim_max[ZN_DIM_TOKENS],
                            .page_length = page_length_of(graph),
                            .window = graph->window,
                            .recurrent = graph->recurrent,
                            .n_checkpoints = demand->n_checkpoints,
                            .n_draft_rows = demand->n_draft_rows,
                            .n_pages = n_pages,
                            .caches = demand->caches,
                            .ram_bytes = demand->ram_bytes};
}

/* All that the program takes with a pool of that many pages. */
static double bytes_for(const zn_model_graph *graph, const zn_demand *demand,
                        const zn_program_sizes *sizes, uint64_t n_pages) {
    zn_store_shape shape = shape_for(graph, demand, 0, n_pages < UINT32_MAX ? n_pages : UINT32_MAX);
    uint32_t counts[ZN_GROUP_COUNT];
    zn_store_counts(&shape, counts);
    double bytes = (double)(sizes->weight_bytes + sizes->scratch_bytes + RESERVE_BYTES);
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) bytes += (double)sizes->page_bytes[g] * counts[g];
    return bytes;
}

static uint32_t pages_within(const zn_model_graph *graph, const zn_demand *demand,
                             const zn_program_sizes *sizes, double bytes) {
    /* Bisects: `pages` fit, and `beyond` do not. KV slots are I32. */
    uint32_t pages = 0, beyond = INT32_MAX / page_length_of(graph) + 1;
    while (pages + 1 < beyond) {
        uint32_t middle = pages + (beyond - pages) / 2;
        *(bytes_for(graph, demand, sizes, middle) <= bytes ? &pages : &beyond) = middle;
    }
    return pages;
}

static zn_status fit_context(zn_deployment *d, const zn_model_graph *graph, const zn_demand *demand,
                             const zn_program_sizes *sizes, const char *device, double free_bytes,
                             zn_error *err) {
    uint32_t pages = pages_within(graph, demand, sizes, free_bytes);
    uint32_t page_length = page_length_of(graph);
    double least = bytes_for(graph, demand, sizes, least_pages(graph, demand, 1));
    if (pages < least_pages(graph, demand, 1) && pages > 0 && demand->kv_tokens)
        return zn_fail(err, ZN_NO_MEMORY,
                       "with a KV pool of %u tokens the model needs %.0f MiB, but %s has %.0f MiB "
                       "free; the most that fits is scheduler.kv_tokens = %u",
                       demand->kv_tokens, mib(least), device, mib(free_bytes), pages * page_length);
    if (pages < least_pages(graph, demand, 1))
        return zn_fail(err, ZN_NO_MEMORY,
                       "the model needs %.0f MiB, but %s has %.0f MiB free; close other programs, "
                       "or use a smaller model or quantisation",
                       mib(least), device, mib(free_bytes));
    if (!demand->shares_pool) pages = (pages - demand->n_checkpoints) / demand->n_slots;
    uint32_t most = pages * page_length;
    if (most < demand->min_context)
        return zn_fail(
            err, ZN_NO_MEMORY,
            "with a context of %u the model needs %.0f MiB, but %s has %.0f MiB free; "
            "the most that fits is -c %u",
            demand->min_context,
            mib(bytes_for(graph, demand, sizes, least_pages(graph, demand, demand->min_context))),
            device, mib(free_bytes), most);
    if (most < d->context) d->context = most;
    return ZN_OK;
}

/* Lowers d->context and d->n_pages to what this place's memory holds. */
static zn_status fit(zn_deployment *d, const zn_model_graph *graph, uint32_t place,
                     const zn_demand *demand, zn_error *err) {
    const zn_backend *backend = &d->backends[place];
    const zn_program_desc *desc = &d->plan->programs[place];
    if (desc->n_segments == 0) return ZN_OK;
    uint64_t free_bytes = 0;
    zn_program_sizes sizes = {.size = ZN_PROGRAM_SIZES_SIZE,
                              .page_bytes = d->page_sizes.bytes[place]};
    zn_status st = backend->module->program_measure(backend->device, desc, &sizes, err);
    if (st == ZN_OK) st = zn_backend_free_memory(backend, &free_bytes, err);
    if (st == ZN_OK)
        st = fit_context(d, graph, demand, &sizes, backend->info.name, (double)free_bytes, err);
    if (st != ZN_OK) return st;

    /* The cache fills whatever pool it has, so of the host's own memory it leaves half the rest. */
    double least = bytes_for(graph, demand, &sizes, least_pages(graph, demand, d->context));
    double share = backend->info.device_class == ZN_DEVICE_DISCRETE ? 1 : 0.5;
    uint32_t pages =
        pages_within(graph, demand, &sizes, least + share * ((double)free_bytes - least));
    if (pages < d->n_pages) d->n_pages = pages;
    return ZN_OK;
}

zn_status zn_deploy_load(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                         zn_error *err) {
    zn_status st = ZN_OK;
    d->n_pages = UINT32_MAX;
    for (uint32_t p = 0; p < ZN_PLACE_COUNT && st == ZN_OK; p++) st = fit(d, graph, p, demand, err);
    if (st != ZN_OK) return st;
    uint64_t wanted = demand->kv_tokens ? least_pages(graph, demand, d->context)
                                        : ample_pages(graph, demand, d->context);
    if (wanted < d->n_pages) d->n_pages = wanted;
    set_limits(d, graph, demand); /* they only shrink, so the claims hold */
    d->shape = shape_for(graph, demand, d->context, d->n_pages);
    uint32_t counts[ZN_GROUP_COUNT];
    zn_store_counts(&d->shape, counts);
    st = zn_runner_create(graph, d->plan, d->backends, &d->page_sizes, counts, &d->runner, err);
    zn_progress_clear();
    return st;
}

void zn_deployment_clear(zn_deployment *d) {
    zn_runner_destroy(d->runner);
    zn_plan_destroy(d->plan);
    free(d->verdicts);
    free(d->places);
    for (uint32_t p = 0; p < ZN_PLACE_COUNT; p++) zn_backend_close(&d->backends[p]);
    *d = (zn_deployment){0};
}
