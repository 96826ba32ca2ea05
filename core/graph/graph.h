/* graph.h: a compute graph, with named dimensions, ports and stages through which the host drives
 * it. It knows of no kind of model: lm.h has the names that a causal language model uses.
 * Threads: one thread builds it; it is read-only once a program has been made from it. */
#ifndef ZN_GRAPH_GRAPH_H
#define ZN_GRAPH_GRAPH_H

#include <stdbool.h>

#include "graph/draft_form.h"
#include "graph/ngrams.h"
#include "zinc_module.h"

#define ZN_MAX_DIMS 16
#define ZN_MAX_PORTS 64 /* a zn_port_set has a bit for each */
#define ZN_MAX_STAGES 8
#define ZN_MAX_NODE_INPUTS 12
#define ZN_MAX_NODE_OUTPUTS 4
#define ZN_MAX_NODE_ATTRS 8

/* Every KV cache in a graph has these types. */
typedef struct zn_kv_types {
    uint32_t keys, values;
} zn_kv_types;

/* Every graph has these state groups, though any of them may be empty. A page of the last is
 * the record of one draft; see replay.h. */
enum { ZN_GROUP_FULL, ZN_GROUP_WINDOW, ZN_GROUP_RECURRENT, ZN_GROUP_RECORDS, ZN_GROUP_COUNT };

/* A port is an activation that the host writes or, if a node produces it, may read. */
typedef struct zn_port {
    const char *name;
    uint32_t value;
    bool is_feedback; /* a later run reads it on the device, before it is produced again */
    bool is_twin;     /* it serves a short head, in place of the first port of its name */
} zn_port;

typedef uint64_t zn_port_set;

/* The set is empty for ZN_NONE. */
static inline zn_port_set zn_port_bit(uint32_t port) {
    return port == ZN_NONE ? 0 : UINT64_C(1) << port;
}

/* A stage is the nodes from `first` up to `end`, which the host submits as one. */
typedef struct zn_stage {
    const char *name;
    uint32_t first, end;
} zn_stage;

/* A graph's first stage holds the layers, and is the one whose experts can be streamed. */
#define ZN_MAIN_STAGE 0

/* A graph points into itself, so it is never copied. The names of its dimensions, ports and stages
 * are string literals. */
typedef struct zn_model_graph {
    zn_graph abi;
    const char *dim_names[ZN_MAX_DIMS];
    zn_port ports[ZN_MAX_PORTS];
    zn_stage stages[ZN_MAX_STAGES];
    uint32_t n_ports, n_stages;
    uint32_t window;       /* the widest sliding window; 0 if no layer has one */
    bool recurrent;        /* some layer has recurrent state */
    bool replays;          /* its drafts keep records, and no states */
    uint32_t block_length; /* of sparse attention, or 0 */
    zn_ngram_table ngrams;
    zn_draft_form drafter; /* if it has a ZN_STAGE_DRAFT */
    uint32_t n_layers;
    uint32_t layer; /* the nodes that are added next belong to it */

    uint32_t dim_max[ZN_MAX_DIMS];
    zn_state_group groups[ZN_GROUP_COUNT];
    const zn_state_group *group_list[ZN_GROUP_COUNT];
    zn_value_desc **values;
    zn_node **nodes;
    uint32_t value_capacity, node_capacity;
} zn_model_graph;

/* Returns an empty graph, or NULL when out of memory. */
zn_model_graph *zn_graph_create(void);
/* Accepts NULL. */
void zn_graph_destroy(zn_model_graph *graph);

/* These copy their argument, with its name or operands, and return its index: ZN_NONE when out of
 * memory. A weight's bytes are borrowed unless copy_data is set. A node joins the last stage. */
uint32_t zn_graph_add_value(zn_model_graph *graph, const zn_value_desc *value, bool copy_data);
uint32_t zn_graph_add_node(zn_model_graph *graph, const zn_node *node);

/* Gives a node one more operand. ZN_NONE fills any gap before an input's place. */
void zn_graph_add_input(zn_model_graph *graph, uint32_t node, uint32_t place, uint32_t value);
void zn_graph_add_output(zn_model_graph *graph, uint32_t node, uint32_t value);

/* Each of these returns an index, or ZN_NONE if the graph has no such thing. */
uint32_t zn_graph_dim(const zn_model_graph *graph, const char *name);
uint32_t zn_graph_port(const zn_model_graph *graph, const char *name);
uint32_t zn_graph_stage(const zn_model_graph *graph, const char *name);
uint32_t zn_graph_port_of(const zn_model_graph *graph, uint32_t value);

/* Returns n_layers for all that follows the layers: the LM head, sampling and drafting. */
uint32_t zn_graph_layer_of(const zn_model_graph *graph, uint32_t node);
/* Tells whether the node multiplies by experts that a router chose, rather than by every head's
 * matrix. */
bool zn_graph_is_routed(const zn_model_graph *graph, const zn_node *node);
/* Tells whether a node's input is the values of a latent cache, which need no reading. */
static inline bool zn_graph_lies_in_keys(const zn_node *node, uint32_t input) {
    return input == 2 && (node->op == ZN_OP_TOP_BLOCKS || zn_node_attr(node, ZN_ATTR_LATENT, 0));
}

/* Returns the dimension that counts the rows which a node works on. */
uint32_t zn_graph_row_dim(const zn_model_graph *graph, uint32_t node);

/* The most rows that a dimension may have in one run. */
typedef struct zn_dim_limit {
    const char *name;
    uint32_t max;
} zn_dim_limit;

/* Limits start at 1, and are set once the device is known. A name that the graph lacks is passed
 * over, since a dimension exists only if some node uses it. */
void zn_graph_set_limits(zn_model_graph *graph, const zn_dim_limit *limits, size_t count);
void zn_graph_set_page_length(zn_model_graph *graph, uint32_t page_length);

/* Returns the name as ops.md spells it. */
const char *zn_graph_op_name(uint32_t op);

#endif
