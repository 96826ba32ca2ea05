/* A graph pass that gives a drafter a second head, with a reduced vocabulary. */
#include "graph/short_head.h"

#include <stdlib.h>
#include <string.h>

#include "graph/lm.h"
#include "graph/nodes.h"

/* Qwen, Llama and gpt-oss keep their special tokens, and their padding, within this many of the
 * end. */
#define MOST_LAST_TOKENS 2048

enum { SAMPLE_MASKS = 6, SAMPLE_IDS = 7, FEED_OTHER = 2 };

typedef struct {
    zn_builder b;
    zn_short_head head;
    uint32_t vocab_size, outputs, short_outputs; /* the last two are dimensions */
    const zn_node *matmul;
    zn_value *twins; /* by value, or ZN_NONE */
} twinning;

static const zn_node *producer(const zn_model_graph *graph, const zn_stage *stage, zn_value value) {
    for (uint32_t n = stage->first; n < stage->end; n++)
        if (graph->nodes[n]->outputs[0] == value) return graph->nodes[n];
    return NULL;
}

/* Returns NULL unless the stage ends with a head that can be shortened. */
static const zn_node *find_head(const zn_model_graph *graph, const zn_stage *stage) {
    zn_value logits = graph->ports[zn_graph_port(graph, ZN_PORT_DRAFT_LOGITS)].value;
    const zn_node *node = producer(graph, stage, logits), *last = graph->nodes[stage->end - 1];
    if (last->op == ZN_OP_SAMPLE && zn_node_input(last, SAMPLE_IDS) != ZN_NONE) return NULL;
    if (node && node->op == ZN_OP_SOFTCAP) node = producer(graph, stage, node->inputs[0]);
    bool is_plain = node && node->op == ZN_OP_MATMUL && zn_node_input(node, 2) == ZN_NONE &&
                    graph->values[node->inputs[1]]->band_rows == 0;
    return is_plain ? node : NULL;
}

static zn_value add_twin(twinning *t, zn_value value, uint32_t dim, uint32_t columns) {
    zn_model_graph *graph = t->b.graph;
    zn_value_desc desc = *graph->values[value];
    desc.dim = dim;
    desc.columns = columns;
    zn_value twin = t->twins[value] = zn_builder_keep(&t->b, &desc, false);
    uint32_t port = zn_graph_port_of(graph, value);
    if (port == ZN_NONE || twin == ZN_NONE) return twin;
    assert(graph->n_ports < ZN_MAX_PORTS);
    graph->ports[graph->n_ports++] =
        (zn_port){graph->ports[port].name, twin, graph->ports[port].is_feedback, .is_twin = true};
    return twin;
}

/* A value that is not in the dimension of outputs serves both heads. */
static zn_value twin_of(twinning *t, zn_value value) {
    if (value == ZN_NONE) return value;
    if (t->twins[value] != ZN_NONE) return t->twins[value];
    const zn_value_desc *desc = t->b.graph->values[value];
    return desc->dim == t->outputs ? add_twin(t, value, t->short_outputs, desc->columns) : value;
}

/* Its two bands are the first rows and the last. */
static zn_value short_matrix(twinning *t) {
    zn_value_desc desc = *t->b.graph->values[t->matmul->inputs[1]];
    desc.rows = t->head.n_first + t->head.n_last;
    desc.band_rows = t->head.n_first;
    desc.band_bytes = (t->vocab_size - t->head.n_last) * desc.row_bytes;
    t->head.saved_bytes = (t->vocab_size - desc.rows) * desc.row_bytes;
    return zn_builder_keep(&t->b, &desc, false);
}

static zn_value token_ids(twinning *t, uint32_t count) {
    float *ids = zn_builder_floats(&t->b, count);
    for (uint32_t i = 0; ids && i < count; i++)
        ids[i] = (float)zn_short_head_token(&t->head, t->vocab_size, i);
    zn_value value = zn_constant(&t->b, "short_head_tokens", ids, count);
    free(ids);
    return value;
}

static void add_twin_node(twinning *t, const zn_node *node) {
    const zn_model_graph *graph = t->b.graph;
    uint32_t width = t->head.n_first + t->head.n_last;
    zn_value inputs[ZN_MAX_NODE_INPUTS], outputs[ZN_MAX_NODE_OUTPUTS];
    zn_node twin = *node;
    if (node == t->matmul || node->op == ZN_OP_SOFTCAP)
        add_twin(t, node->outputs[0], t->short_outputs, width);
    if (node->op == ZN_OP_SAMPLE) {
        zn_value masks = node->inputs[SAMPLE_MASKS];
        add_twin(t, masks, graph->values[masks]->dim, (width + 31) / 32);
        inputs[twin.n_inputs++] = token_ids(t, width);
    }
    for (uint32_t i = 0; i < node->n_inputs; i++) inputs[i] = twin_of(t, node->inputs[i]);
    for (uint32_t i = 0; i < node->n_outputs; i++) outputs[i] = twin_of(t, node->outputs[i]);
    if (node == t->matmul) inputs[1] = short_matrix(t);
    twin.inputs = inputs;
    twin.outputs = outputs;
    zn_builder_node(&t->b, &twin);
}

static void add_twins(twinning *t, zn_stage stage) {
    zn_model_graph *graph = t->b.graph;
    for (uint32_t n = stage.first; n < stage.end && t->b.status == ZN_OK; n++)
        if (zn_graph_row_dim(graph, n) == t->outputs) add_twin_node(t, graph->nodes[n]);
    for (uint32_t n = stage.first; n < stage.end && t->b.status == ZN_OK; n++)
        if (graph->nodes[n]->op == ZN_OP_FEED)
            zn_graph_add_input(graph, n, FEED_OTHER, t->twins[graph->nodes[n]->inputs[1]]);
    graph->drafter.short_head = t->head;
}

zn_status zn_graph_add_short_head(zn_model_graph *graph, uint32_t n_first, zn_error *err) {
    const zn_stage *stage = &graph->stages[graph->n_stages - 1];
    if (n_first == 0 || strcmp(stage->name, ZN_STAGE_DRAFT) != 0) return ZN_OK;
    twinning t = {.b = {.graph = graph, .err = err}, .matmul = find_head(graph, stage)};
    if (t.matmul) t.vocab_size = graph->values[t.matmul->inputs[1]]->rows;
    if (n_first > t.vocab_size / 2) return ZN_OK;
    t.head = (zn_short_head){n_first, .n_last = n_first / 4 < MOST_LAST_TOKENS ? n_first / 4
                                                                               : MOST_LAST_TOKENS};
    t.outputs = zn_graph_dim(graph, ZN_DIM_OUTPUTS);
    t.short_outputs = zn_builder_dim(&t.b, ZN_DIM_SHORT_OUTPUTS);
    t.twins = malloc(graph->abi.n_values * sizeof *t.twins);
    if (!t.twins) return zn_out_of_memory(err);
    for (uint32_t v = 0; v < graph->abi.n_values; v++) t.twins[v] = ZN_NONE;
    add_twins(&t, *stage);
    free(t.twins);
    return t.b.status;
}
