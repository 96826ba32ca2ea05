/* Deploys a graph on a backend, with CPU fallback for the nodes that the backend declines. */
#include "placement/deploy.h"

#include <stdlib.h>
#include <string.h>

#include "graph/replay.h"
#include "placement/expert_cache.h"
#include "placement/fit.h"
#include "placement/mapped.h"
#include "zinc_buffer.h"
#include "zinc_cpu.h"
#include "zinc_error.h"

/* ---- Placement ---- */

/* A module's devices can differ, and a layer may go to any of them. */
static zn_status claim(zn_deployment *d, const zn_model_graph *graph, zn_error *err) {
    uint32_t n_nodes = graph->abi.n_nodes;
    zn_verdict *own = calloc(n_nodes, sizeof *own);
    if (!own) return zn_out_of_memory(err);
    zn_status st = ZN_OK;
    for (uint32_t p = 0; p < d->placement.n_devices && st == ZN_OK; p++) {
        memset(own, 0, n_nodes * sizeof *own);
        st = d->backends[p].module->graph_claim(d->backends[p].device, &graph->abi, own, err);
        for (uint32_t n = 0; n < n_nodes; n++) {
            own[n].reason[sizeof own->reason - 1] = '\0';
            if (p == ZN_PLACE_CHOSEN || !own[n].claimed) d->verdicts[n] = own[n];
        }
    }
    free(own);
    return st;
}

bool zn_deploy_is_all_claimed(const zn_deployment *d, const zn_model_graph *graph) {
    const zn_backend *chosen = &d->backends[ZN_PLACE_CHOSEN];
    zn_verdict *verdicts = calloc(graph->abi.n_nodes, sizeof *verdicts);
    zn_error ignored;
    bool all = verdicts && chosen->module->graph_claim(chosen->device, &graph->abi, verdicts,
                                                       &ignored) == ZN_OK;
    for (uint32_t n = 0; all && n < graph->abi.n_nodes; n++) all = verdicts[n].claimed;
    free(verdicts);
    return all;
}

zn_status zn_deploy_place(zn_deployment *d, zn_model_graph *graph, zn_error *err) {
    zn_plan_destroy(d->plan);
    d->plan = NULL;
    d->mapped_bytes = 0;
    uint8_t *streaming = calloc(graph->abi.n_nodes, sizeof *streaming);
    if (!streaming) return zn_out_of_memory(err);
    zn_status st = zn_place_nodes(graph, d->verdicts, &d->placement, false, d->places, err);
    if (st == ZN_OK) st = zn_place_nodes(graph, d->verdicts, &d->placement, true, streaming, err);
    if (st == ZN_OK && memcmp(streaming, d->places, graph->abi.n_nodes) == 0)
        d->placement.stream_tokens = 0;
    if (st == ZN_OK)
        st = zn_plan_create(graph, d->places, streaming, d->placement.stream_tokens, &d->plan, err);
    free(streaming);
    d->row_reader = (zn_row_reader){
        .size = ZN_ROW_READER_SIZE, .read = zn_cpu_read_rows, .locate = zn_cpu_locate_rows};
    for (uint32_t p = 0; st == ZN_OK && d->placement.has_one_copy && p < ZN_PLACE_COUNT; p++)
        d->plan->programs[p].row_reader = &d->row_reader;
    if (st == ZN_OK && d->placement.n_cached_layers) {
        zn_flag_cached_experts(graph, d->places, d->placement.n_cached_layers);
        d->plan->programs[ZN_PLACE_CHOSEN].expert_cache = &d->expert_cache;
    }
    return st;
}

zn_status zn_deploy_open_host(zn_deployment *d, const zn_settings *settings, zn_error *err) {
    if (d->backends[ZN_PLACE_FALLBACK].device) return ZN_OK;
    const zn_module *cpu;
    zn_status st = zn_module_load("", &cpu, err);
    return st == ZN_OK ? zn_backend_open(cpu, 0, settings, &d->backends[ZN_PLACE_FALLBACK], err)
                       : st;
}

zn_status zn_deploy_plan(zn_deployment *d, zn_model_graph *graph, const zn_module *module,
                         const zn_settings *settings, const zn_demand *demand, zn_error *err) {
    uint32_t n_nodes = graph->abi.n_nodes;
    d->verdicts = calloc(n_nodes, sizeof *d->verdicts);
    d->places = calloc(n_nodes, sizeof *d->places);
    d->declined = calloc(n_nodes, sizeof *d->declined);
    if (!d->verdicts || !d->places || !d->declined) return zn_out_of_memory(err);
    int64_t devices[ZN_MAX_LIST];
    uint32_t n_devices = zn_settings_list(settings, ZN_SET_DEVICE, devices);
    d->placement.n_devices = demand->is_auxiliary ? 1 : n_devices;
    zn_status st = ZN_OK;
    for (uint32_t p = 0; p < d->placement.n_devices && st == ZN_OK; p++) {
        st = zn_backend_open(module, devices[p], settings, &d->backends[p], err);
        d->placement.first_layer[p] = p == ZN_PLACE_CHOSEN ? 0 : graph->n_layers;
    }
    if (st == ZN_OK)
        st = zn_graph_set_replay(graph, demand->n_draft_rows && zn_module_replays(module), err);
    if (st != ZN_OK) return st;
    d->context = demand->context;
    zn_fit_limits(d, graph, demand, d->context);
    st = claim(d, graph, err);
    if (st == ZN_OK) st = zn_deploy_place(d, graph, err);
    for (uint32_t n = 0; n < n_nodes; n++) d->declined[n] = d->places[n] == ZN_PLACE_FALLBACK;
    return st;
}

zn_memory_set zn_deployment_memories(const zn_deployment *d, uint32_t n_places) {
    zn_memory_set set = 0;
    for (const zn_backend *b = d->backends; b < d->backends + n_places; b++) {
        if (!b->device) continue;
        set |= b->info.device_class == ZN_DEVICE_DISCRETE ? ZN_HOST_MEMORY << 1 << b->index
                                                          : ZN_HOST_MEMORY;
    }
    return set;
}

bool zn_deployment_uses_cpu(const zn_deployment *d) {
    return d->backends[ZN_PLACE_CHOSEN].info.device_class == ZN_DEVICE_CPU ||
           d->plan->programs[ZN_PLACE_FALLBACK].n_segments > 0;
}

uint32_t zn_deployment_count_fallbacks(const zn_deployment *d, const zn_model_graph *graph) {
    uint32_t count = 0;
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) count += d->declined[n];
    return count;
}

const char *zn_deployment_fallback_reason(const zn_deployment *d, uint32_t node) {
    const zn_verdict *verdict = &d->verdicts[node];
    if (!d->declined[node]) return "its part of the model is offloaded";
    return verdict->claimed ? "they share state with a node that was declined" : verdict->reason;
}

static bool fall_back_alike(const zn_deployment *d, const zn_model_graph *graph, uint32_t a,
                            uint32_t b) {
    return d->declined[a] == d->declined[b] && graph->nodes[a]->op == graph->nodes[b]->op &&
           strcmp(zn_deployment_fallback_reason(d, a), zn_deployment_fallback_reason(d, b)) == 0;
}

void zn_deployment_log_fallbacks(const zn_deployment *d, const zn_model_graph *graph) {
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        if (!d->declined[n]) continue;
        uint32_t first = 0, count = 0;
        while (!fall_back_alike(d, graph, n, first)) first++;
        if (first < n) continue;
        for (uint32_t m = n; m < graph->abi.n_nodes; m++) count += fall_back_alike(d, graph, n, m);
        zn_log(ZN_LOG_WARNING, "backend", "%s leaves %u %s node%s to the CPU: %s",
               d->backends[ZN_PLACE_CHOSEN].module->name, count,
               zn_graph_op_name(graph->nodes[n]->op), count == 1 ? "" : "s",
               zn_deployment_fallback_reason(d, n));
    }
}

static double gib(uint64_t bytes) {
    return (double)bytes / (1 << 30);
}

static void describe_host(const zn_deployment *d, const zn_model_graph *graph, zn_buffer *text) {
    const zn_placement *p = &d->placement;
    zn_buffer_printf(text, "; host memory has %.2f GiB:", gib(zn_offloaded_bytes(d)));
    bool embeds = false;
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++)
        embeds |= graph->nodes[n]->op == ZN_OP_EMBED && d->places[n] == ZN_PLACE_FALLBACK;
    if (embeds) zn_buffer_puts(text, " the embedding,");
    if (p->n_host_layers)
        zn_buffer_printf(text, " %u whole layer%s,", p->n_host_layers,
                         p->n_host_layers == 1 ? "" : "s");
    if (p->n_ffn_layers)
        zn_buffer_printf(text, " the feed-forward block%s of %u layer%s,",
                         p->n_ffn_layers == 1 ? "" : "s", p->n_ffn_layers,
                         p->n_ffn_layers == 1 ? "" : "s");
    uint32_t n_layers = p->n_expert_layers + p->n_cached_layers;
    if (n_layers)
        zn_buffer_printf(text, " the experts of %u layer%s,", n_layers, n_layers == 1 ? "" : "s");
    if (p->n_cached_layers)
        zn_buffer_printf(text, "%s of which the device caches %.0f%%",
                         d->expert_cache.may_copy ? "" : " read from the file,",
                         100 * zn_expert_cache_share(d));
    else if (p->stream_tokens)
        zn_buffer_printf(text, " streamed in steps of %u tokens or more", p->stream_tokens);
    else
        zn_buffer_puts(text, " run by the CPU");
    if (d->mapped_bytes)
        zn_buffer_printf(text, "; %.2f GiB of that must come from the disk", gib(d->mapped_bytes));
}

void zn_deployment_describe_placement(const zn_deployment *d, const zn_model_graph *graph,
                                      char *out, size_t size) {
    const zn_placement *p = &d->placement;
    bool offloads = p->n_cached_layers || (p->host_embedding && zn_deployment_uses_cpu(d));
    zn_buffer text = {0};
    for (uint32_t i = 0; i < p->n_devices && (offloads || p->n_devices > 1); i++) {
        uint32_t end = i + 1 < p->n_devices ? p->first_layer[i + 1] : graph->n_layers;
        zn_buffer_printf(&text, "%sdevice %u has %.2f GiB: %u of %u layers%s", i ? "; " : "",
                         d->backends[i].index, gib(zn_deployment_bytes_at(d, i)),
                         end - p->first_layer[i], graph->n_layers, i ? "" : " and the output");
    }
    if (offloads) describe_host(d, graph, &text);
    snprintf(out, size, "%s", zn_buffer_str(&text).data);
    zn_buffer_free(&text);
}

/* ---- Fitting and loading ---- */

/* It needs the ledger's lock. */
static void note_holdings(zn_deployment *d) {
    for (uint32_t p = 0; p < ZN_PLACE_COUNT; p++) {
        const zn_backend *b = &d->backends[p];
        uint64_t bytes = zn_deployment_bytes_at(d, p);
        bool is_lazy = b->info.device_class == ZN_DEVICE_CPU;
        d->tenant.holdings[p] =
            (zn_holding){.module = b->module,
                         .index = b->index,
                         .bytes = bytes,
                         .lazy_bytes = is_lazy ? bytes - d->sizes[p].weight_bytes : 0,
                         .driver_bytes = d->driver_bytes[p]};
    }
}

void zn_deployment_set_pages(zn_deployment *d, uint32_t n_pages) {
    zn_ledger_lock(d->tenant.ledger);
    d->n_pages = d->shape.n_pages = n_pages;
    note_holdings(d);
    zn_ledger_unlock(d->tenant.ledger);
}

zn_status zn_deploy_fit(zn_deployment *d, zn_model_graph *graph, const zn_settings *settings,
                        const zn_demand *demand, zn_error *err) {
    zn_ledger_lock(demand->ledger);
    zn_status st = zn_fit_with_offload(d, graph, settings, demand, err);
    if (st == ZN_OK) st = zn_fit_longer_steps(d, graph, demand, err);
    if (st == ZN_OK) note_holdings(d);
    if (st == ZN_OK) zn_ledger_enter(demand->ledger, &d->tenant);
    zn_ledger_unlock(demand->ledger);
    return st;
}

zn_status zn_deploy_load(zn_deployment *d, const zn_model_graph *graph, zn_error *err) {
    uint32_t counts[ZN_GROUP_COUNT];
    zn_store_counts(&d->shape, counts);
    zn_log_mapped(d);
    zn_status st = zn_start_expert_worker(d, graph, err);
    if (st == ZN_OK)
        st = zn_runner_create(graph, d->plan, d->backends, &d->page_sizes, counts, &d->runner, err);
    if (st == ZN_OK) d->row_reader.reader = zn_runner_program(d->runner, ZN_PLACE_FALLBACK);
    if (st == ZN_OK) zn_tenant_mark_resident(&d->tenant);
    zn_progress_clear();
    return st;
}

void zn_deployment_clear(zn_deployment *d) {
    zn_runner_destroy(d->runner);
    zn_cpu_expert_worker_destroy(d->expert_cache.worker);
    zn_plan_destroy(d->plan);
    free(d->verdicts);
    free(d->places);
    free(d->declined);
    for (uint32_t p = 0; p < ZN_PLACE_COUNT; p++) zn_backend_close(&d->backends[p]);
    zn_tenant_leave(&d->tenant);
    *d = (zn_deployment){0};
}
