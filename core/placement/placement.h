/* placement.h: device placement. It says which place runs each node, given what is offloaded to the
 * host and how the devices split the other layers. It calls no module. Threads: any one at a time.
 */
#ifndef ZN_PLACEMENT_PLACEMENT_H
#define ZN_PLACEMENT_PLACEMENT_H

#include "runtime/plan.h"

/* The LM head, and all else that is in no layer, stays on the chosen device. */
typedef struct {
    bool host_embedding;      /* any table that is not also the output matrix */
    uint32_t n_expert_layers; /* whose experts are on the host */
    uint32_t n_cached_layers; /* whose experts the chosen device has a cache of instead */
    uint32_t n_ffn_layers;    /* of a dense model, whose feed-forward blocks are on the host */
    uint32_t n_host_layers;   /* the first ones */
    uint32_t stream_tokens;   /* steps of this many or more stream those weights; 0 if none does */
    bool streams_matmuls;     /* else only experts are streamed */
    bool has_one_copy;        /* they stream from the CPU's copy, and not from the file */
    uint32_t first_layer[ZN_PLACE_FALLBACK]; /* of each device; 0 for one that is not in use */
    uint32_t n_devices;
} zn_placement;

/* An MTP layer counts as one more. */
uint32_t zn_count_expert_layers(const zn_model_graph *graph);
/* An MTP layer is not among these: each draft reads it, so it stays whole. */
uint32_t zn_count_cachable_layers(const zn_model_graph *graph);
/* Flags the experts of that many of them, among the nodes on the chosen device. */
void zn_flag_cached_experts(zn_model_graph *graph, const uint8_t *places, uint32_t n_layers);
/* Counts the layers that have a plain feed-forward block. */
uint32_t zn_count_ffn_layers(const zn_model_graph *graph);
/* These tell whether a looped model runs some experts, or some layer's other matrix, more than once
 * in a step. */
bool zn_repeats_experts(const zn_model_graph *graph);
bool zn_repeats_matrices(const zn_model_graph *graph);

/* Fills places[node], for the steps that stream or for the others. A declined node goes to the
 * CPU. Nodes that share something which outlives a step, such as a KV cache, stay together: the
 * host never carries that across. */
zn_status zn_place_nodes(const zn_model_graph *graph, const zn_verdict *verdicts,
                         const zn_placement *placement, bool streaming, uint8_t *places,
                         zn_error *err);

/* Sets first_layer so that the fullest device is as empty as it can be. `places` are those with
 * one device, `pages` has a count for each state group, and `room` the bytes of each device. */
zn_status zn_share_layers(const zn_model_graph *graph, const uint8_t *places, const uint32_t *pages,
                          const double *room, zn_placement *placement, zn_error *err);

/* Returns the bytes of the weights that the host's nodes read. */
uint64_t zn_host_weight_bytes(const zn_model_graph *graph, const uint8_t *places);

#endif
