/* zinc_report.h: what a model is, what it would need, and what a step of it does.
 * docs/diagnostics.md describes the results. Threads: as zinc.h. */
#ifndef ZINC_REPORT_H
#define ZINC_REPORT_H

#include "zinc.h"

typedef struct zn_model_facts {
    const char *architecture; /* static */
    uint32_t version;         /* of GGUF */
    uint64_t n_keys, n_tensors, tensor_bytes, n_parameters;
    /* This is static: the file's own label, or else the weight type that holds the most parameters.
     */
    const char *quantization;
    const char *path; /* it lasts as long as the model */
    uint32_t n_layers, width;
    uint32_t n_heads, n_kv_heads; /* the most that a layer has */
    uint32_t n_experts, n_used_experts;
} zn_model_facts;

zn_model_facts zn_model_describe(const zn_model *model);

#define ZN_PLACEMENT_TEXT 640

/* A fit says what opening an engine would do. The sizes are totals over its devices, without the
 * host. */
typedef struct zn_fit {
    bool measured; /* else the rest is 0 */
    char backend[64];
    uint32_t device;
    zn_memory memory;
    uint64_t least_kv_bytes; /* with a pool of no more than is needed */
    uint64_t driver_bytes;   /* taken before the budget was read; 0 if that is unknown */
    uint64_t spare_bytes;    /* of the budget, left free for what no measure counts */
    uint32_t context;
    uint32_t max_context; /* that fits, up to the trained or the wanted length; 0 if none does */
    uint64_t kv_tokens;
    uint32_t n_nodes, n_cpu_nodes; /* in the graph, and of those the ones that the device leaves */
    uint32_t n_host_expert_layers, n_host_ffn_layers, n_host_layers;
    uint64_t host_bytes; /* that the CPU's part takes */
    /* These are 0 unless the device caches those experts. The last two are estimates. */
    uint64_t expert_cache_bytes;
    double expected_hits, expected_rate;
    char placement[ZN_PLACEMENT_TEXT]; /* what went where; empty if it is all on one device */
    zn_error passed_over;              /* why not the first backend that was tried; or empty */
} zn_fit;

/* Does all of zn_engine_open but the loading: it allocates nothing on the device, and fails as that
 * would. If the model does not fit, *fit has the last backend's sizes for the least context. */
zn_status zn_engine_fit(const zn_model *model, const zn_settings *settings,
                        const zn_engine_options *options, zn_fit *fit, zn_error *err);

/* Does the same for the vision encoder of a projector that sees, as if it were alone. */
zn_status zn_projector_fit(const zn_projector *projector, const zn_settings *settings, zn_fit *fit,
                           zn_error *err);

/* Reports on the step that decodes the last token of the context. The caller owns *out, which is
 * NULL on failure. */
zn_status zn_engine_graph(const zn_engine *engine, struct json_t **out, zn_error *err);
/* Makes that report for an engine that would be opened so, without loading it. */
zn_status zn_model_graph_report(const zn_model *model, const zn_settings *settings,
                                const zn_engine_options *options, struct json_t **out,
                                zn_error *err);

/* With the setting log.profile an engine times its kernels, and prints them when it closes. This
 * leaves steps out until it is undone. */
void zn_engine_pause_profile(zn_engine *engine, bool paused);

/* This serves benchmarks. From now on the slot's requests get so many drafts in each step, whether
 * they pay or not. Where nothing makes any, they are random. 0 leaves it to the planner again. */
void zn_engine_force_drafts(zn_engine *engine, uint32_t slot, uint32_t n_drafts);

#endif
