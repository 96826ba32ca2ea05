/* builder.h: the calls with which an architecture describes its forward pass.
 *
 * The builder checks every tensor's shape and type and keeps its first error; later calls do
 * nothing and return ZN_NONE. Nest at most one call in an argument list: C leaves argument order
 * open, and node order must not vary by compiler. Threads: one. */
#ifndef ZN_GRAPH_BUILDER_H
#define ZN_GRAPH_BUILDER_H

#include "gguf/gguf.h"
#include "graph/graph.h"

typedef struct zn_builder zn_builder;
typedef uint32_t zn_value;

/* Calls describe, adds sampling, and refuses a file with a tensor that was not used. The file must
 * outlive *out, which the caller owns and which is NULL on failure. */
zn_status zn_graph_build(const zn_gguf *file, uint32_t kv_type,
                         void (*describe)(zn_builder *b, const void *context), const void *context,
                         zn_model_graph **out, zn_error *err);

/* Until zn_layer_end, names resolve under "blk.<layer>.". False once there is an error. */
bool zn_layer_begin(zn_builder *b, uint32_t layer);
void zn_layer_end(zn_builder *b);

/* Names leave off ".weight". */
bool zn_has_weight(const zn_builder *b, const char *name);
/* Decodes a vector that the architecture folds into a constant. False on error. */
bool zn_read_vector(zn_builder *b, const char *name, uint32_t length, float *out);
/* A vector that the graph keeps a copy of. */
zn_value zn_constant(zn_builder *b, const char *name, const float *data, uint32_t length);

/* The step's tokens, embedded. */
zn_value zn_embed(zn_builder *b, const char *name, uint32_t vocab_size, uint32_t width);
/* The rows whose logits are wanted. */
zn_value zn_output_rows(zn_builder *b, zn_value x);
/* Ends the forward pass. */
void zn_logits(zn_builder *b, zn_value logits);

zn_value zn_add(zn_builder *b, zn_value x, zn_value y);
zn_value zn_glu(zn_builder *b, uint32_t activation, zn_value gate, zn_value up);
/* Over each run of `width` columns: the whole row, or a head. */
zn_value zn_rms_norm(zn_builder *b, zn_value x, const char *name, uint32_t width, float epsilon);
/* Adds NAME.bias if the file has it. */
zn_value zn_linear(zn_builder *b, zn_value x, const char *name, uint32_t n_outputs);
/* The same for outputs [first, first + count) of a matrix that has n_outputs. */
zn_value zn_linear_part(zn_builder *b, zn_value x, const char *name, uint32_t n_outputs,
                        uint32_t first, uint32_t count);

typedef struct {
    zn_value frequencies;
    uint32_t head_dim, pairing;
    float scale;
} zn_rope_table;

zn_value zn_rope(zn_builder *b, zn_value x, const zn_rope_table *rope);

typedef struct {
    zn_value k, v;
} zn_kv;

/* Stores the step's rows in a new cache, and returns the cache. */
zn_kv zn_kv_write(zn_builder *b, zn_value k, zn_value v, uint32_t head_dim);
zn_value zn_attention(zn_builder *b, zn_value q, zn_kv cache, float scale);

#endif
