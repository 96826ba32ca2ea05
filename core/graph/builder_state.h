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
    uint32_t kv_type;
    char prefix[24];
    zn_used_tensor *used;
    size_t n_used;
    zn_status status;
    zn_error *err;
};

/* Names the value under the current layer. */
zn_value zn_builder_value(zn_builder *b, zn_value_desc value);
void zn_builder_node(zn_builder *b, const zn_node *node);

/* Rows [first, first + count) of the matrix NAME.weight, which must be [rows, columns]. */
zn_value zn_builder_matrix(zn_builder *b, const char *name, uint32_t rows, uint32_t columns,
                           uint32_t first, uint32_t count);
/* The same for the elements of a vector, as F32. */
zn_value zn_builder_vector(zn_builder *b, const char *name, const char *suffix, uint32_t length,
                           uint32_t first, uint32_t count);
const zn_gguf_tensor *zn_builder_find(const zn_builder *b, const char *name, const char *suffix);

#endif
