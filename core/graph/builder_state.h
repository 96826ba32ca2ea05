/* builder_state.h: what builder.c, which finds weights, shares with ops.c, which adds nodes. */
#ifndef ZN_GRAPH_BUILDER_STATE_H
#define ZN_GRAPH_BUILDER_STATE_H

#include "graph/builder.h"

typedef struct {
    const zn_gguf_tensor *tensor;
    zn_value whole; /* ZN_NONE while only parts of it are in the graph */
} zn_used_tensor;

struct zn_builder {
    const zn_gguf *file;
    zn_model_graph *graph;
    zn_kv_types kv_types;
    zn_value ids; /* the step's tokens, once something has embedded them */
    char prefix[24];
    zn_used_tensor *used; /* for each of the file's tensors; {0} until it is used */
    zn_status status;
    zn_error *err;
};

/* Names the value under the current layer. */
zn_value zn_builder_value(zn_builder *b, zn_value_desc value);
void zn_builder_node(zn_builder *b, const zn_node *node);

/* Some rows of a tensor that is `depth` matrices of [rows, columns]: `count` from `first` on or,
 * with a band, every other band of that many from there. */
typedef struct {
    uint32_t columns, rows, depth;
    uint32_t first, count, band;
    uint32_t column_half; /* 0 for whole rows, else 1 or 2 */
} zn_matrix_part;

/* Of NAME.weight. */
zn_value zn_builder_matrix(zn_builder *b, const char *name, zn_matrix_part part);
/* A whole tensor as F32, which the caller frees; NULL on error. */
float *zn_builder_decode(zn_builder *b, const char *name, const char *ending, uint32_t rows,
                         uint32_t columns);
/* The part of NAME.bias that goes with those rows, or ZN_NONE if the file has none. */
zn_value zn_builder_bias(zn_builder *b, const char *name, zn_matrix_part part);

#endif
