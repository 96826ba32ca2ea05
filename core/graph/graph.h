/* graph.h: a model's graph, and the values through which the scheduler drives it.
 * Threads: one thread builds it; it is read-only once a program has been made from it. */
#ifndef ZN_GRAPH_GRAPH_H
#define ZN_GRAPH_GRAPH_H

#include <stdbool.h>

#include "zinc_module.h"

/* The state types of every KV cache in a graph. */
typedef struct zn_kv_types {
    uint32_t keys, values;
} zn_kv_types;

/* T, S, P, O, E and M of ops.md. */
enum {
    ZN_DIM_TOKENS,
    ZN_DIM_SPANS,
    ZN_DIM_PAGES,
    ZN_DIM_OUTPUTS,
    ZN_DIM_EDITS,
    ZN_DIM_MASKS,
    ZN_DIM_COUNT,
};

/* The host writes the ports before ZN_PORT_LOGITS and reads the others. */
typedef enum {
    ZN_PORT_TOKENS,
    ZN_PORT_POSITIONS,
    ZN_PORT_SLOTS,
    ZN_PORT_SPANS,
    ZN_PORT_PAGES,
    ZN_PORT_WINDOW_SLOTS,
    ZN_PORT_WINDOW_PAGES,
    ZN_PORT_STATE_IN,
    ZN_PORT_STATE_OUT,
    ZN_PORT_NO_STATE, /* -1 in each row */
    ZN_PORT_OUTPUT_ROWS,
    ZN_PORT_CONTROLS,
    ZN_PORT_EDIT_ENDS,
    ZN_PORT_EDIT_IDS,
    ZN_PORT_EDITS,
    ZN_PORT_MASK_ROWS,
    ZN_PORT_MASKS,
    ZN_PORT_LOGITS,
    ZN_PORT_SAMPLED,
    ZN_PORT_DRAFT_LOGITS,
    ZN_PORT_DRAFTED,
    ZN_PORT_COUNT,
} zn_port;

/* Every graph has these state groups, though no value may be in some of them. */
enum { ZN_GROUP_FULL, ZN_GROUP_WINDOW, ZN_GROUP_RECURRENT, ZN_GROUP_COUNT };

/* A step runs the first two in turn, and the host may work between them. The third is empty unless
 * the model has a layer that drafts, and runs before the step, once for each token. */
typedef enum { ZN_STAGE_FORWARD, ZN_STAGE_SAMPLE, ZN_STAGE_DRAFT, ZN_STAGE_COUNT } zn_stage;

#define ZN_MAX_NODE_INPUTS 8
#define ZN_MAX_NODE_OUTPUTS 2
#define ZN_MAX_NODE_ATTRS 3

/* It points into itself, so it is never copied. */
typedef struct zn_model_graph {
    zn_graph abi;
    uint32_t ports[ZN_PORT_COUNT];
    uint32_t stage_end[ZN_STAGE_COUNT]; /* one past each stage's last node */
    uint32_t window; /* the widest that a windowed layer sees; 0 if there is none */
    bool recurrent;  /* some layer is */
    uint32_t n_layers;
    uint32_t layer; /* of the nodes that are added next */

    uint32_t dim_max[ZN_DIM_COUNT];
    zn_state_group groups[ZN_GROUP_COUNT];
    const zn_state_group *group_list[ZN_GROUP_COUNT];
    zn_value_desc **values;
    zn_node **nodes;
    uint32_t value_capacity, node_capacity;
} zn_model_graph;

static inline bool zn_graph_has_draft_layer(const zn_model_graph *graph) {
    return graph->stage_end[ZN_STAGE_DRAFT] > graph->stage_end[ZN_STAGE_SAMPLE];
}

/* An empty graph whose limits are all 1, or NULL when out of memory. */
zn_model_graph *zn_graph_create(void);
/* Accepts NULL. */
void zn_graph_destroy(zn_model_graph *graph);

/* These copy their argument, with its name or operands, and return its index: ZN_NONE when out of
 * memory. A weight's bytes are borrowed unless copy_data is set. */
uint32_t zn_graph_add_value(zn_model_graph *graph, const zn_value_desc *value, bool copy_data);
uint32_t zn_graph_add_node(zn_model_graph *graph, const zn_node *node);

/* n_layers for all that follows the layers: the output head, sampling and drafting. */
uint32_t zn_graph_layer_of(const zn_model_graph *graph, uint32_t node);

/* The limits depend on the device, which is chosen after the graph is built. */
void zn_graph_set_limits(zn_model_graph *graph, const uint32_t dim_max[ZN_DIM_COUNT],
                         uint32_t page_length);

/* What a stage must read, in bytes. Of an embedding table, that is nothing. */
typedef struct zn_traffic {
    uint64_t weights, experts;
    double expert_share;            /* of the experts, that one token chooses */
    uint64_t state[ZN_GROUP_COUNT]; /* for each position attended to, or each recurrent slot */
    uint32_t window;
} zn_traffic;

zn_traffic zn_graph_traffic(const zn_model_graph *graph, zn_stage stage);
/* For a step of that many rows, if each chooses its experts at random. */
uint64_t zn_traffic_of_weights(const zn_traffic *traffic, uint32_t n_rows);
/* For a sequence that has reached that length. */
uint64_t zn_traffic_of_state(const zn_traffic *traffic, uint32_t length);

/* As ops.md spells it. */
const char *zn_graph_op_name(uint32_t op);

#endif
