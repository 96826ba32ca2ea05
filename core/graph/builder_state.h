/* builder_state.h: what the graph builder's files share: builder.c has stages and ports, weights.c
 * finds tensors, and ops.c adds nodes. */
#ifndef ZN_GRAPH_BUILDER_STATE_H
#define ZN_GRAPH_BUILDER_STATE_H

#include "graph/builder.h"

enum { ZN_NAME_SIZE = 96 };

typedef struct {
    const zn_gguf_tensor *tensor;
    zn_value whole; /* ZN_NONE while only parts of it are in the graph */
    bool is_ignored;
    bool is_matrix_scale; /* and not a NAME.scale that the architecture reads for itself */
    bool has_transform;   /* It is rotated, and a node has its HADAMARD. */
} zn_used_tensor;

typedef struct {
    const zn_gguf *file;
    zn_used_tensor *used; /* one for each tensor; {0} until it is used */
} zn_weight_file;

struct zn_builder {
    zn_model_graph *graph;
    zn_kv_types kv_types;
    uint32_t context;
    zn_weight_file files[ZN_MAX_WEIGHT_FILES];
    const zn_weight_file *source; /* names resolve in this file */
    const char *file_prefix;
    char prefix[40];             /* the file's prefix, and then the layer's */
    zn_value fed_ids;            /* ZN_NONE until they are first needed */
    struct zn_lora *lora;        /* NULL if there are no adapters */
    float model_embed_scale;     /* of the latest EMBED, without its table's own NAME.scale */
    const zn_rotation *rotation; /* or NULL */
    bool is_past_layers;         /* a drafter is being built */
    zn_status status;
    zn_error *err;
};

/* Adds a value under exactly its own name. */
zn_value zn_builder_keep(zn_builder *b, const zn_value_desc *value, bool copy_data);
/* Adds a value, and names it under the current layer. */
zn_value zn_builder_value(zn_builder *b, zn_value_desc value);
/* Returns the dimension of that name, and declares it if it is new. */
uint32_t zn_builder_dim(zn_builder *b, const char *name);
void zn_builder_node(zn_builder *b, const zn_node *node);

/* Returns that many zeros, which the caller frees; NULL on error, or after one. */
float *zn_builder_floats(zn_builder *b, size_t count);

/* A part is some rows of a tensor that is `depth` matrices of [rows, columns]: `count` from `first`
 * on or, with a band, every other band of that many from there. */
typedef struct {
    uint32_t columns, rows, depth;
    uint32_t first, count, band;
    uint32_t column_half; /* 0 for whole rows, else 1 or 2 */
    uint32_t period;      /* the rows from one band's start to the next's, if not twice a band */
} zn_matrix_part;

/* Checks a tensor, and counts it as used. Returns NULL on error. */
const zn_gguf_tensor *zn_builder_tensor(zn_builder *b, const char *name, const char *ending,
                                        zn_matrix_part shape);
/* Counts a tensor of exactly that name as used, unchecked. Returns NULL if there is none. */
const zn_gguf_tensor *zn_builder_take(zn_builder *b, const char *name);
zn_value_desc zn_weight_desc(const char *name, uint32_t type, uint32_t rows, uint32_t columns,
                             const void *data);
/* Returns that part of NAME.weight. */
zn_value zn_builder_matrix(zn_builder *b, const char *name, zn_matrix_part part);
/* Returns NAME.scale, which multiplies that matrix, or ZN_NONE if the file has none. It has an
 * element for each of `n_experts`: the tensor's own, or those that the graph makes of one matrix.
 */
zn_value zn_builder_scales(zn_builder *b, const char *name, uint32_t depth, uint32_t n_experts);
/* Returns NAME.scale of a single matrix, or 1. */
float zn_builder_scale(zn_builder *b, const char *name);
/* Returns a whole tensor as F32, a matrix times any scale, which the caller frees; NULL on error.
 */
float *zn_builder_decode(zn_builder *b, const char *name, const char *ending, uint32_t rows,
                         uint32_t columns);
/* Returns the part of NAME.bias that goes with those rows, or ZN_NONE if the file has none. */
zn_value zn_builder_bias(zn_builder *b, const char *name, zn_matrix_part part);
/* Returns one row of NAME.weight less another, as a constant. */
zn_value zn_builder_row_difference(zn_builder *b, const char *name, zn_matrix_part matrix,
                                   uint32_t plus, uint32_t minus);
/* Returns a convolution's kernel, NAME.weight plus any NAME.weight.1, as a constant matrix. */
zn_value zn_builder_kernel(zn_builder *b, const char *name, zn_matrix_part matrix);
/* Returns the transposes of those rows of each head, as a constant. */
zn_value zn_builder_transposed(zn_builder *b, const char *name, zn_head_rows rows,
                               uint32_t columns);
/* These are FEED from the tokens of a port, and SAMPLE into one. */
zn_value zn_builder_feed(zn_builder *b, zn_value ids, const char *port);
void zn_builder_sample(zn_builder *b, zn_value logits, zn_value tokens, const char *masks_port,
                       const char *port);
/* Fails if a file has a tensor that was neither used nor ignored. */
zn_status zn_builder_check_all_used(const zn_builder *b);

#endif
