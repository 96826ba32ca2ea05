/* One call for each op, with the shape rules of ops.md. A tensor's shape is checked as it is found.
 * The rules here relate activations, whose widths come from the file's keys. */
#include "base/error.h"
#include "graph/builder_state.h"

typedef struct {
    zn_attr items[ZN_MAX_NODE_ATTRS];
    uint32_t count;
} attr_list;

/* The ABI omits an attribute that has its default. */
static void set_attr(attr_list *attrs, uint32_t key, double value, double initial) {
    if (value != initial) attrs->items[attrs->count++] = (zn_attr){.key = key, .value = value};
}

/* After an error, a harmless stand-in. */
static const zn_value_desc *desc_of(const zn_builder *b, zn_value x) {
    static const zn_value_desc stand_in = {.rows = 1, .columns = 1};
    return b->status == ZN_OK ? b->graph->values[x] : &stand_in;
}

static zn_value port(const zn_builder *b, zn_port which) {
    return b->graph->ports[which];
}

static void require(zn_builder *b, bool holds, uint32_t op, const char *rule) {
    if (holds || b->status != ZN_OK) return;
    b->status = zn_fail(b->err, ZN_BAD_FILE,
                        "%s%s: %s, and the model's keys say otherwise; download or convert the "
                        "model again",
                        b->prefix, zn_graph_op_name(op), rule);
}

static bool same_shape(const zn_builder *b, zn_value x, zn_value y) {
    return desc_of(b, x)->dim == desc_of(b, y)->dim &&
           desc_of(b, x)->columns == desc_of(b, y)->columns;
}

static zn_value activation(zn_builder *b, const char *name, uint32_t type, uint32_t dim,
                           uint32_t columns) {
    return zn_builder_value(b, (zn_value_desc){.kind = ZN_VALUE_ACTIVATION,
                                               .type = type,
                                               .dim = dim,
                                               .rows = 1,
                                               .columns = columns,
                                               .group = ZN_NONE,
                                               .name = name});
}

static zn_value like(zn_builder *b, const char *name, zn_value x) {
    return activation(b, name, ZN_F32, desc_of(b, x)->dim, desc_of(b, x)->columns);
}

static zn_value emit(zn_builder *b, uint32_t op, const zn_value *inputs, uint32_t n_inputs,
                     const attr_list *attrs, zn_value output) {
    zn_builder_node(b, &(zn_node){.op = op,
                                  .n_inputs = n_inputs,
                                  .n_outputs = 1,
                                  .n_attrs = attrs ? attrs->count : 0,
                                  .inputs = inputs,
                                  .outputs = &output,
                                  .attrs = attrs ? attrs->items : NULL});
    return output;
}

zn_value zn_embed(zn_builder *b, const char *name, uint32_t vocab_size, uint32_t width) {
    const zn_value feed[] = {port(b, ZN_PORT_TOKENS), port(b, ZN_PORT_SAMPLED)};
    zn_value ids =
        emit(b, ZN_OP_FEED, feed, 2, NULL, activation(b, "ids", ZN_I32, ZN_DIM_TOKENS, 1));
    const zn_value inputs[] = {zn_builder_matrix(b, name, vocab_size, width, 0, vocab_size), ids};
    return emit(b, ZN_OP_EMBED, inputs, 2, NULL, activation(b, name, ZN_F32, ZN_DIM_TOKENS, width));
}

zn_value zn_output_rows(zn_builder *b, zn_value x) {
    const zn_value inputs[] = {x, port(b, ZN_PORT_OUTPUT_ROWS)};
    return emit(b, ZN_OP_GATHER_ROWS, inputs, 2, NULL,
                activation(b, "outputs", ZN_F32, ZN_DIM_OUTPUTS, desc_of(b, x)->columns));
}

zn_value zn_add(zn_builder *b, zn_value x, zn_value y) {
    require(b, same_shape(b, x, y), ZN_OP_ADD, "both terms must have one shape");
    return emit(b, ZN_OP_ADD, (const zn_value[]){x, y}, 2, NULL, like(b, "sum", x));
}

zn_value zn_glu(zn_builder *b, uint32_t activation_function, zn_value gate, zn_value up) {
    require(b, same_shape(b, gate, up), ZN_OP_GLU, "gate and up must have one shape");
    attr_list attrs = {0};
    set_attr(&attrs, ZN_ATTR_ACTIVATION, activation_function, ZN_ACT_SILU);
    return emit(b, ZN_OP_GLU, (const zn_value[]){gate, up}, 2, &attrs, like(b, "glu", gate));
}

zn_value zn_rms_norm(zn_builder *b, zn_value x, const char *name, uint32_t width, float epsilon) {
    uint32_t columns = desc_of(b, x)->columns;
    require(b, columns % width == 0, ZN_OP_NORM, "a row must be a whole number of heads");
    attr_list attrs = {0};
    set_attr(&attrs, ZN_ATTR_EPSILON, epsilon, 1e-6f);
    set_attr(&attrs, ZN_ATTR_HEAD_DIM, width, columns);
    const zn_value inputs[] = {x, zn_builder_vector(b, name, "weight", width, 0, width)};
    return emit(b, ZN_OP_NORM, inputs, 2, &attrs, like(b, name, x));
}

zn_value zn_linear_part(zn_builder *b, zn_value x, const char *name, uint32_t n_outputs,
                        uint32_t first, uint32_t count) {
    zn_value inputs[3] = {
        x, zn_builder_matrix(b, name, n_outputs, desc_of(b, x)->columns, first, count)};
    uint32_t n_inputs = 2;
    if (zn_builder_find(b, name, "bias"))
        inputs[n_inputs++] = zn_builder_vector(b, name, "bias", n_outputs, first, count);
    return emit(b, ZN_OP_MATMUL, inputs, n_inputs, NULL,
                activation(b, name, ZN_F32, desc_of(b, x)->dim, count));
}

zn_value zn_linear(zn_builder *b, zn_value x, const char *name, uint32_t n_outputs) {
    return zn_linear_part(b, x, name, n_outputs, 0, n_outputs);
}

zn_value zn_rope(zn_builder *b, zn_value x, const zn_rope_table *rope) {
    uint32_t columns = desc_of(b, x)->columns;
    require(b, columns % rope->head_dim == 0, ZN_OP_ROPE, "a row must be a whole number of heads");
    require(b, 2 * desc_of(b, rope->frequencies)->columns <= rope->head_dim, ZN_OP_ROPE,
            "the rotated part must fit in a head");
    attr_list attrs = {0};
    set_attr(&attrs, ZN_ATTR_HEAD_DIM, rope->head_dim, columns);
    set_attr(&attrs, ZN_ATTR_PAIRING, rope->pairing, ZN_PAIR_HALVES);
    set_attr(&attrs, ZN_ATTR_SCALE, rope->scale, 1);
    const zn_value inputs[] = {x, port(b, ZN_PORT_POSITIONS), rope->frequencies};
    return emit(b, ZN_OP_ROPE, inputs, 3, &attrs, like(b, "rope", x));
}

static zn_value cache_for(zn_builder *b, const char *name, zn_value x, uint32_t head_dim) {
    return zn_builder_value(b, (zn_value_desc){.kind = ZN_VALUE_STATE,
                                               .type = b->kv_type,
                                               .dim = ZN_NONE,
                                               .rows = desc_of(b, x)->columns / head_dim,
                                               .columns = head_dim,
                                               .group = 0,
                                               .name = name});
}

zn_kv zn_kv_write(zn_builder *b, zn_value k, zn_value v, uint32_t head_dim) {
    require(b, same_shape(b, k, v) && desc_of(b, k)->columns % head_dim == 0, ZN_OP_KV_WRITE,
            "keys and values must be the same whole number of heads");
    const zn_value inputs[] = {k, v, port(b, ZN_PORT_SLOTS)};
    zn_value outputs[2];
    outputs[0] = cache_for(b, "k_cache", k, head_dim);
    outputs[1] = cache_for(b, "v_cache", v, head_dim);
    zn_builder_node(b, &(zn_node){.op = ZN_OP_KV_WRITE,
                                  .n_inputs = ZN_COUNT(inputs),
                                  .n_outputs = ZN_COUNT(outputs),
                                  .inputs = inputs,
                                  .outputs = outputs});
    return (zn_kv){outputs[0], outputs[1]};
}

zn_value zn_attention(zn_builder *b, zn_value q, zn_kv cache, float scale) {
    const zn_value_desc *k = desc_of(b, cache.k);
    require(b, desc_of(b, q)->columns % (k->rows * k->columns) == 0, ZN_OP_ATTENTION,
            "the query heads must be a multiple of the KV heads");
    attr_list attrs = {0};
    set_attr(&attrs, ZN_ATTR_SCALE, scale, 1);
    const zn_value inputs[] = {q,
                               cache.k,
                               cache.v,
                               port(b, ZN_PORT_POSITIONS),
                               port(b, ZN_PORT_SPANS),
                               port(b, ZN_PORT_PAGES)};
    return emit(b, ZN_OP_ATTENTION, inputs, ZN_COUNT(inputs), &attrs, like(b, "attention", q));
}
