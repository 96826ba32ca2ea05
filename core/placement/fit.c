/* Memory planning: sizes the context and the KV pool to the memory of every place, by dry runs. */
#include "placement/fit.h"

#include <math.h>
#include <string.h>

#include "graph/lm.h"
#include "placement/expert_cache.h"
#include "state/page_pool.h"
#include "zinc_error.h"
#include "zinc_platform.h"

#define MIN_PAGE_LENGTH 64
#define GPU_STEP_TOKENS 2048
#define CPU_STEP_TOKENS 512
/* A server has room for so many rows of logits, which is a step of a prompt's logprobs. */
#define SCORED_ROWS 64
/* An encoder's step has room for this many texts. */
#define MAX_STEP_TEXTS 256
/* This is left for what no measure counts: compiled code, CUDA graphs, the driver's own needs. */
#define RESERVE_BYTES (UINT64_C(256) << 20)

static uint32_t larger(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

uint32_t zn_deployment_step_tokens(const zn_deployment *d, const zn_demand *demand) {
    if (demand->step_tokens) return demand->step_tokens;
    if (d->step_tokens) return d->step_tokens;
    const zn_device_info *chosen = &d->backends[ZN_PLACE_CHOSEN].info;
    uint32_t tokens = chosen->device_class > ZN_DEVICE_CPU ? GPU_STEP_TOKENS : CPU_STEP_TOKENS;
    if (chosen->step_rows && chosen->step_rows < tokens) tokens = chosen->step_rows;
    return larger(tokens, demand->image_rows ? demand->image_rows + demand->n_slots - 1 : 0);
}

static uint32_t draft_rows(const zn_model_graph *graph, const zn_demand *demand) {
    return demand->n_draft_states && !graph->replays ? demand->n_draft_states
                                                     : demand->n_draft_rows;
}

void zn_fit_limits(const zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                   uint32_t context) {
    uint32_t page_length = MIN_PAGE_LENGTH;
    for (uint32_t p = 0; p < d->placement.n_devices; p++)
        page_length = larger(page_length, d->backends[p].info.page_multiple);
    uint64_t tokens = zn_deployment_step_tokens(d, demand);
    if (demand->whole_texts) {
        const zn_dim_limit limits[] = {{ZN_DIM_TOKENS, larger(tokens, context)},
                                       {ZN_DIM_SPANS, MAX_STEP_TEXTS}};
        zn_graph_set_limits(graph, limits, ZN_COUNT(limits));
        return;
    }
    uint64_t all_positions = (uint64_t)demand->n_slots * context;
    if (tokens > all_positions) tokens = all_positions;
    if (tokens < demand->n_slots) tokens = demand->n_slots;
    uint32_t n_samples = demand->n_slots + draft_rows(graph, demand);
    /* The presence and frequency penalties have an edit for each different token of an answer. */
    uint32_t n_different = context < demand->vocab_size ? context : demand->vocab_size;
    uint64_t n_edits = (uint64_t)n_samples * (n_different + ZN_MAX_PENALTY_WINDOW +
                                              ZN_MAX_LOGIT_BIASES + demand->n_banned) +
                       n_different; /* DRY's need room as they are merged. */
    uint64_t n_outputs = demand->all_logits ? tokens : n_samples;
    uint64_t n_scored = tokens < SCORED_ROWS ? tokens : SCORED_ROWS;
    if (demand->is_serving && n_outputs < n_scored) n_outputs = n_scored;
    const zn_dim_limit limits[] = {
        {ZN_DIM_TOKENS, tokens},
        {ZN_DIM_SPANS, demand->n_slots},
        {ZN_DIM_PAGES, demand->n_slots * zn_pages_for(context, page_length)},
        {ZN_DIM_OUTPUTS, n_outputs},
        {ZN_DIM_SHORT_OUTPUTS, n_samples},
        {ZN_DIM_EDITS, n_edits < INT32_MAX ? n_edits : INT32_MAX},
        {ZN_DIM_MASKS, demand->n_slots},
        {ZN_DIM_EMBEDDINGS, tokens},
        {ZN_DIM_REPLAYED, zn_record_count(draft_rows(graph, demand))},
    };
    zn_graph_set_limits(graph, limits, ZN_COUNT(limits));
    zn_graph_set_limits(graph, demand->limits, demand->n_limits);
    zn_graph_set_page_length(graph, page_length);
}

uint32_t zn_fit_step_rows(const zn_model_graph *graph) {
    return graph->dim_max[zn_graph_row_dim(graph, 0)];
}

static double mib(double bytes) {
    return bytes / (1 << 20);
}

static uint32_t page_length_of(const zn_model_graph *graph) {
    return graph->groups[ZN_GROUP_FULL].page_length;
}

/* Returns the pages with which no request waits. A checkpoint may need a last page of its own. */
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

static uint64_t wanted_pages(const zn_model_graph *graph, const zn_demand *demand,
                             uint32_t context) {
    return demand->kv_tokens ? least_pages(graph, demand, context)
                             : ample_pages(graph, demand, context);
}

static zn_store_shape shape_for(const zn_model_graph *graph, const zn_demand *demand,
                                uint32_t context, uint32_t n_pages) {
    return (zn_store_shape){.n_sequences = demand->n_slots,
                            .context = context,
                            .step_tokens = zn_fit_step_rows(graph),
                            .page_length = page_length_of(graph),
                            .window = graph->window,
                            .recurrent = graph->recurrent,
                            .n_checkpoints = demand->n_checkpoints,
                            .n_draft_rows = draft_rows(graph, demand),
                            .replays = graph->replays,
                            .n_pages = n_pages,
                            .caches = demand->caches,
                            .ram_bytes = demand->ram_bytes};
}

/* Returns all that the program takes with a pool of that many pages. */
static double bytes_for(const zn_model_graph *graph, const zn_demand *demand,
                        const zn_program_sizes *sizes, uint64_t n_pages) {
    zn_store_shape shape = shape_for(graph, demand, 0, n_pages < UINT32_MAX ? n_pages : UINT32_MAX);
    uint32_t counts[ZN_GROUP_COUNT];
    zn_store_counts(&shape, counts);
    double bytes =
        (double)(sizes->weight_bytes + sizes->scratch_bytes + sizes->spare_bytes + RESERVE_BYTES);
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) bytes += (double)sizes->page_bytes[g] * counts[g];
    return bytes;
}

static uint32_t pages_within(const zn_model_graph *graph, const zn_demand *demand,
                             const zn_program_sizes *sizes, double bytes) {
    /* Bisects: `pages` fit, and `beyond` do not. KV cells are I32. */
    uint32_t pages = 0, beyond = INT32_MAX / page_length_of(graph) + 1;
    while (pages + 1 < beyond) {
        uint32_t middle = pages + (beyond - pages) / 2;
        if (bytes_for(graph, demand, sizes, middle) <= bytes)
            pages = middle;
        else
            beyond = middle;
    }
    return pages;
}

/* Returns the longest context that a pool of that many pages allows. */
static uint32_t context_within(const zn_model_graph *graph, const zn_demand *demand,
                               uint32_t pages) {
    if (pages < least_pages(graph, demand, 1)) return 0;
    if (!demand->shares_pool) pages = (pages - demand->n_checkpoints) / demand->n_slots;
    return pages * page_length_of(graph);
}

static zn_status fit_context(zn_deployment *d, const zn_model_graph *graph, const zn_demand *demand,
                             uint32_t place, zn_error *err) {
    const zn_program_sizes *sizes = &d->sizes[place];
    const char *device = d->backends[place].info.name;
    double free_bytes = (double)d->free_bytes[place];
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
                       "the model needs %.0f MiB, but %s has %.0f MiB free; %s, "
                       "or use a smaller model or quantisation",
                       mib(least), device, mib(free_bytes),
                       d->limited[place]
                           ? "raise the limit, which is in bytes unless it has a unit such as G"
                           : "close other programs");
    uint32_t most = context_within(graph, demand, pages);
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

static bool is_used(const zn_deployment *d, uint32_t place) {
    return d->plan->programs[place].n_segments > 0;
}

/* Sets the graph's limits for that context, and has each module size its program for them. */
static zn_status measure(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                         uint32_t context, zn_error *err) {
    zn_fit_limits(d, graph, demand, context);
    for (uint32_t p = 0; p < ZN_PLACE_COUNT; p++) {
        const zn_backend *backend = &d->backends[p];
        memset(d->page_sizes.bytes[p], 0, sizeof d->page_sizes.bytes[p]);
        zn_program_sizes sizes = {.size = ZN_PROGRAM_SIZES_SIZE,
                                  .page_bytes = d->page_sizes.bytes[p]};
        zn_status st = is_used(d, p) ? backend->module->program_measure(
                                           backend->device, &d->plan->programs[p], &sizes, err)
                                     : ZN_OK;
        if (st != ZN_OK) return st;
        d->sizes[p] = sizes;
    }
    if (d->expert_cache.may_copy)
        d->sizes[ZN_PLACE_FALLBACK].weight_bytes += d->sizes[ZN_PLACE_CHOSEN].cached_bytes;
    return ZN_OK;
}

/* The cache fills whatever pool it has, so of the host's own memory it leaves half the rest. */
static uint32_t pool_within(const zn_deployment *d, const zn_model_graph *graph, uint32_t place,
                            const zn_demand *demand, double free_bytes) {
    const zn_program_sizes *sizes = &d->sizes[place];
    double least = bytes_for(graph, demand, sizes, least_pages(graph, demand, d->context));
    double share = d->backends[place].info.device_class == ZN_DEVICE_DISCRETE ? 1 : 0.5;
    return pages_within(graph, demand, sizes, least + share * fmax(0, free_bytes - least));
}

/* Lowers d->context and d->n_pages to what this place's memory holds. */
static zn_status fit(zn_deployment *d, const zn_model_graph *graph, uint32_t place,
                     const zn_demand *demand, zn_error *err) {
    if (!is_used(d, place)) return ZN_OK;
    const zn_device_info *device = &d->backends[place].info;
    double free_bytes = (double)d->free_bytes[place];
    zn_status st = fit_context(d, graph, demand, place, err);
    if (st != ZN_OK && place == ZN_PLACE_FALLBACK)
        return zn_error_prefix(err, st, "the part in host memory");
    if (st != ZN_OK && d->limited[place]) return zn_error_prefix(err, st, "within --vram-limit");
    if (st != ZN_OK) return st;

    if (device->device_class == ZN_DEVICE_CPU)
        free_bytes = fmin(free_bytes, (double)zn_room_under_ulimit());
    uint32_t pages = pool_within(d, graph, place, demand, free_bytes);
    if (pages < d->n_pages) d->n_pages = pages;
    return ZN_OK;
}

static zn_memory memory_of(const zn_deployment *d, const zn_store_shape *shape, uint32_t first,
                           uint32_t end) {
    zn_memory m = {0};
    uint32_t n[ZN_GROUP_COUNT];
    zn_store_counts(shape, n);
    for (uint32_t p = first; p < end; p++) {
        const uint64_t *page = d->page_sizes.bytes[p];
        m.weight_bytes += d->sizes[p].weight_bytes;
        m.kv_bytes +=
            page[ZN_GROUP_FULL] * n[ZN_GROUP_FULL] + page[ZN_GROUP_WINDOW] * n[ZN_GROUP_WINDOW];
        m.recurrent_bytes += page[ZN_GROUP_RECURRENT] * n[ZN_GROUP_RECURRENT] +
                             page[ZN_GROUP_RECORDS] * n[ZN_GROUP_RECORDS];
        m.scratch_bytes += d->sizes[p].scratch_bytes;
        m.budget_bytes += d->free_bytes[p];
        m.others_bytes += d->others_bytes[p];
    }
    return m;
}

uint64_t zn_deployment_bytes_at(const zn_deployment *d, uint32_t place) {
    zn_memory m = memory_of(d, &d->shape, place, place + 1);
    return m.weight_bytes + m.kv_bytes + m.recurrent_bytes + m.scratch_bytes;
}

static uint64_t less(uint64_t bytes, uint64_t taken) {
    return bytes > taken ? bytes - taken : 0;
}

static uint64_t driver_bytes(zn_deployment *d, uint32_t place) {
    if (!d->driver_bytes[place])
        d->driver_bytes[place] = zn_backend_driver_memory(&d->backends[place]);
    return d->driver_bytes[place];
}

zn_status zn_fit_read_memory(zn_deployment *d, const zn_demand *demand, uint32_t place,
                             uint64_t limit, zn_error *err) {
    const zn_backend *backend = &d->backends[place];
    const zn_account others = zn_ledger_account(demand->ledger, backend);
    d->others_bytes[place] = others.bytes;
    d->driver_bytes[place] = others.driver_bytes;
    uint64_t *bytes = &d->free_bytes[place];
    zn_status st = zn_backend_free_memory(backend, bytes, err);
    if (st != ZN_OK) return st;
    *bytes = less(*bytes, others.reserved_bytes);
    if (!limit || backend->info.device_class == ZN_DEVICE_CPU) return ZN_OK;
    uint64_t allowed = less(limit, others.bytes + driver_bytes(d, place));
    d->limited[place] = allowed < *bytes;
    if (d->limited[place]) *bytes = allowed;
    return ZN_OK;
}

void zn_fit_least_pages(const zn_model_graph *graph, const zn_demand *demand, uint32_t context,
                        uint32_t pages[ZN_GROUP_COUNT]) {
    zn_store_shape shape = shape_for(graph, demand, context, least_pages(graph, demand, context));
    zn_store_counts(&shape, pages);
}

double zn_fit_room(const zn_deployment *d, uint32_t place) {
    const zn_program_sizes *sizes = &d->sizes[ZN_PLACE_CHOSEN];
    return (double)less(d->free_bytes[place],
                        sizes->scratch_bytes + sizes->spare_bytes + RESERVE_BYTES);
}

double zn_fit_need(const zn_deployment *d, const zn_model_graph *graph, const zn_demand *demand,
                   uint32_t place, uint32_t context) {
    return bytes_for(graph, demand, &d->sizes[place], least_pages(graph, demand, context));
}

double zn_fit_spare(const zn_deployment *d, const zn_model_graph *graph, const zn_demand *demand,
                    uint32_t context) {
    return (double)d->free_bytes[ZN_PLACE_CHOSEN] -
           zn_fit_need(d, graph, demand, ZN_PLACE_CHOSEN, context);
}

double zn_fit_spare_with_pool(const zn_deployment *d, const zn_model_graph *graph,
                              const zn_demand *demand) {
    return (double)d->free_bytes[ZN_PLACE_CHOSEN] -
           bytes_for(graph, demand, &d->sizes[ZN_PLACE_CHOSEN],
                     wanted_pages(graph, demand, d->context));
}

zn_status zn_fit_try(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                     uint32_t context, bool *fits, zn_error *err) {
    zn_status st = measure(d, graph, demand, d->context, err);
    *fits = st == ZN_OK;
    for (uint32_t p = 0; *fits && p < d->placement.n_devices; p++)
        *fits =
            !is_used(d, p) || zn_fit_need(d, graph, demand, p, context) <= (double)d->free_bytes[p];
    return st;
}

/* Returns half of the host's memory that the model will leave. Its KV pool counts in full, though
 * the system shows untouched pages as free. */
static uint64_t ram_for_cache(const zn_deployment *d) {
    uint64_t bytes = zn_free_host_memory();
    for (uint32_t p = 0; p < ZN_PLACE_COUNT; p++)
        if (d->backends[p].info.device_class != ZN_DEVICE_DISCRETE)
            bytes = less(bytes, zn_deployment_bytes_at(d, p));
    return bytes / 2;
}

zn_status zn_fit_context(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                         zn_error *err) {
    zn_status st = ZN_OK;
    d->n_pages = UINT32_MAX;
    for (uint32_t p = 0; p < ZN_PLACE_COUNT && st == ZN_OK; p++) st = fit(d, graph, p, demand, err);
    /* The limits only shrink, so the claims hold. */
    if (st == ZN_OK && d->context < demand->context)
        st = measure(d, graph, demand, d->context, err);
    if (st != ZN_OK) return st;
    uint64_t wanted = wanted_pages(graph, demand, d->context);
    if (wanted < d->n_pages) d->n_pages = wanted;
    d->shape = shape_for(graph, demand, d->context, d->n_pages);
    uint64_t spare = demand->ram_bytes ? ram_for_cache(d) : 0;
    if (spare < d->shape.ram_bytes) d->shape.ram_bytes = spare;
    return ZN_OK;
}

uint32_t zn_deployment_least_pages(const zn_deployment *d, const zn_model_graph *graph,
                                   const zn_demand *demand) {
    return least_pages(graph, demand, d->context);
}

/* Its own holdings count as free, since a new pool takes the place of the old. */
uint32_t zn_deployment_most_pages(zn_deployment *d, const zn_model_graph *graph,
                                  const zn_settings *settings, const zn_demand *demand) {
    uint64_t most = wanted_pages(graph, demand, d->context);
    uint64_t limit = zn_settings_integer(settings, ZN_SET_VRAM_LIMIT);
    zn_ledger_lock(demand->ledger);
    for (uint32_t p = 0; p < ZN_PLACE_COUNT; p++) {
        if (!is_used(d, p)) continue;
        zn_error ignored;
        bool knows = zn_fit_read_memory(d, demand, p, limit, &ignored) == ZN_OK;
        if (d->backends[p].info.device_class == ZN_DEVICE_CPU &&
            d->free_bytes[p] > zn_room_under_ulimit())
            d->free_bytes[p] = zn_room_under_ulimit();
        d->free_bytes[p] += zn_deployment_bytes_at(d, p);
        uint32_t pages = knows ? pool_within(d, graph, p, demand, (double)d->free_bytes[p]) : 0;
        if (pages < most) most = pages;
    }
    zn_ledger_unlock(demand->ledger);
    return most;
}

static zn_memory memory_for(const zn_deployment *d, const zn_store_shape *shape) {
    return memory_of(d, shape, ZN_PLACE_CHOSEN, d->placement.n_devices);
}

zn_memory zn_deployment_memory(const zn_deployment *d) {
    return memory_for(d, &d->shape);
}

/* Scratch grows with the context, so this measures for the longest, and then as it was. */
static uint32_t find_max_context(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand) {
    zn_error ignored;
    uint32_t most = demand->max_context, step_tokens = d->step_tokens;
    d->step_tokens = 0; /* Longer steps would give way to that context. */
    if (measure(d, graph, demand, most, &ignored) != ZN_OK) most = 0;
    for (uint32_t p = 0; p < ZN_PLACE_COUNT; p++) {
        if (!is_used(d, p)) continue;
        uint32_t pages = pages_within(graph, demand, &d->sizes[p], (double)d->free_bytes[p]);
        if (most > context_within(graph, demand, pages))
            most = context_within(graph, demand, pages);
    }
    d->step_tokens = step_tokens;
    measure(d, graph, demand, d->context, &ignored);
    return most;
}

void zn_deployment_describe_fit(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                                zn_fit *fit) {
    if (d->sizes[ZN_PLACE_CHOSEN].size == 0) return;
    const zn_backend *chosen = &d->backends[ZN_PLACE_CHOSEN];
    bool fits = d->shape.context > 0;
    fit->measured = true;
    fit->device = chosen->index;
    fit->context = fits ? d->context : demand->min_context;
    zn_store_shape least =
        shape_for(graph, demand, fit->context, least_pages(graph, demand, fit->context));
    const zn_store_shape *shape = fits ? &d->shape : &least;
    fit->memory = memory_for(d, shape);
    fit->kv_tokens = demand->whole_texts ? 0 : (uint64_t)shape->n_pages * shape->page_length;
    fit->least_kv_bytes = memory_for(d, &least).kv_bytes;
    for (uint32_t p = 0; p < d->placement.n_devices; p++) {
        fit->spare_bytes += d->sizes[p].spare_bytes + RESERVE_BYTES;
        fit->driver_bytes += driver_bytes(d, p);
    }
    if (fits) {
        zn_deployment_describe_placement(d, graph, fit->placement, sizeof fit->placement);
        fit->host_bytes = zn_offloaded_bytes(d);
        fit->n_host_expert_layers = d->placement.n_expert_layers + d->placement.n_cached_layers;
        fit->n_host_ffn_layers = d->placement.n_ffn_layers;
        fit->n_host_layers = d->placement.n_host_layers;
    }
    if (fits && d->placement.n_cached_layers) {
        fit->expert_cache_bytes = d->expert_cache.bytes;
        fit->expected_hits = zn_expected_hits(d);
        fit->expected_rate = zn_expected_rate(d, graph);
    }
    fit->max_context = larger(find_max_context(d, graph, demand), fits ? d->context : 0);
    fit->n_nodes = graph->abi.n_nodes;
    fit->n_cpu_nodes = zn_deployment_count_fallbacks(d, graph);
}
