#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "graph/builder_state.h"
#include "quant/quant.h"

enum { NAME_SIZE = 96 };

static zn_value keep(zn_builder *b, const zn_value_desc *value, bool copy_data) {
    if (b->status != ZN_OK) return ZN_NONE;
    zn_value id = zn_graph_add_value(b->graph, value, copy_data);
    if (id == ZN_NONE) b->status = zn_out_of_memory(b->err);
    return id;
}

zn_value zn_builder_value(zn_builder *b, zn_value_desc value) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s%s", b->prefix, value.name);
    value.name = name;
    return keep(b, &value, false);
}

void zn_builder_node(zn_builder *b, const zn_node *node) {
    if (b->status == ZN_OK && zn_graph_add_node(b->graph, node) == ZN_NONE)
        b->status = zn_out_of_memory(b->err);
}

bool zn_layer_begin(zn_builder *b, uint32_t layer) {
    snprintf(b->prefix, sizeof b->prefix, "blk.%u.", layer);
    return b->status == ZN_OK;
}

void zn_layer_end(zn_builder *b) {
    b->prefix[0] = '\0';
}

/* ---- Weights ---- */

const zn_gguf_tensor *zn_builder_find(const zn_builder *b, const char *name, const char *suffix) {
    char full[NAME_SIZE];
    snprintf(full, sizeof full, "%s%s.%s", b->prefix, name, suffix);
    return zn_gguf_find_tensor(b->file, full);
}

bool zn_has_weight(const zn_builder *b, const char *name) {
    return zn_builder_find(b, name, "weight") != NULL;
}

static zn_used_tensor *find_used(const zn_builder *b, const zn_gguf_tensor *tensor) {
    for (size_t i = 0; i < b->n_used; i++)
        if (b->used[i].tensor == tensor) return &b->used[i];
    return NULL;
}

static zn_status check_tensor(const zn_gguf_tensor *t, uint32_t rows, uint32_t columns,
                              zn_error *err) {
    if (t->dims[0] != columns || t->dims[1] != rows || t->dims[2] != 1 || t->dims[3] != 1)
        return zn_fail(err, ZN_BAD_FILE,
                       "tensor '%s' is %" PRIu64 " x %" PRIu64 "%s, but the model's keys call for "
                       "%u x %u; download or convert the model again",
                       t->name, t->dims[0], t->dims[1], t->rank > 2 ? " x ..." : "", columns, rows);
    zn_status st = zn_type_check_supported(t->type, err);
    return st == ZN_OK ? st : zn_error_prefix(err, st, "tensor '%s'", t->name);
}

/* Finds and checks a tensor, and counts it as explained. NULL on error. */
static zn_used_tensor *use(zn_builder *b, const char *name, const char *suffix, uint32_t rows,
                           uint32_t columns) {
    if (b->status != ZN_OK) return NULL;
    const zn_gguf_tensor *tensor = zn_builder_find(b, name, suffix);
    if (!tensor) {
        b->status = zn_fail(b->err, ZN_BAD_FILE,
                            "tensor '%s%s.%s' is missing; download or convert the model again",
                            b->prefix, name, suffix);
        return NULL;
    }
    b->status = check_tensor(tensor, rows, columns, b->err);
    if (b->status != ZN_OK) return NULL;
    zn_used_tensor *used = find_used(b, tensor);
    if (used) return used;
    b->used[b->n_used] = (zn_used_tensor){tensor, ZN_NONE};
    return &b->used[b->n_used++];
}

static zn_value_desc weight(const char *name, uint32_t type, uint32_t rows, uint32_t columns,
                            const void *data) {
    return (zn_value_desc){.kind = ZN_VALUE_WEIGHT,
                           .type = type,
                           .dim = ZN_NONE,
                           .rows = rows,
                           .columns = columns,
                           .group = ZN_NONE,
                           .name = name,
                           .data = data,
                           .row_bytes = zn_type_bytes(type, columns)};
}

zn_value zn_builder_matrix(zn_builder *b, const char *name, uint32_t rows, uint32_t columns,
                           uint32_t first, uint32_t count) {
    zn_used_tensor *used = use(b, name, "weight", rows, columns);
    if (!used) return ZN_NONE;
    if (count == rows && used->whole != ZN_NONE) return used->whole;
    const zn_gguf_tensor *t = used->tensor;
    zn_value_desc desc =
        weight(t->name, t->type, count, columns, (const char *)t->data + first * t->row_bytes);
    zn_value value = keep(b, &desc, false);
    if (count == rows) used->whole = value;
    return value;
}

zn_value zn_constant(zn_builder *b, const char *name, const float *data, uint32_t length) {
    zn_value_desc desc = weight(name, ZN_F32, 1, length, data);
    return keep(b, &desc, true);
}

bool zn_read_vector(zn_builder *b, const char *name, uint32_t length, float *out) {
    const zn_used_tensor *used = use(b, name, "weight", 1, length);
    return used && zn_dequantize(used->tensor->type, used->tensor->data, out, length);
}

zn_value zn_builder_vector(zn_builder *b, const char *name, const char *suffix, uint32_t length,
                           uint32_t first, uint32_t count) {
    const zn_used_tensor *used = use(b, name, suffix, 1, length);
    if (!used) return ZN_NONE;
    float *decoded = malloc(length * sizeof *decoded);
    if (!decoded) {
        b->status = zn_out_of_memory(b->err);
        return ZN_NONE;
    }
    zn_dequantize(used->tensor->type, used->tensor->data, decoded, length);
    zn_value value = zn_constant(b, used->tensor->name, decoded + first, count);
    free(decoded);
    return value;
}

/* ---- Whole graphs ---- */

static void add_input_ports(zn_builder *b) {
    static const struct {
        const char *name;
        uint32_t type, dim, columns;
    } ports[ZN_PORT_COUNT] = {
        [ZN_PORT_TOKENS] = {"tokens", ZN_I32, ZN_DIM_TOKENS, 1},
        [ZN_PORT_POSITIONS] = {"positions", ZN_I32, ZN_DIM_TOKENS, 1},
        [ZN_PORT_SLOTS] = {"slots", ZN_I32, ZN_DIM_TOKENS, 1},
        [ZN_PORT_SPANS] = {"spans", ZN_I32, ZN_DIM_SPANS, ZN_SPAN_COLUMNS},
        [ZN_PORT_PAGES] = {"pages", ZN_I32, ZN_DIM_PAGES, 1},
        [ZN_PORT_OUTPUT_ROWS] = {"output_rows", ZN_I32, ZN_DIM_OUTPUTS, 1},
        [ZN_PORT_CONTROLS] = {"controls", ZN_F32, ZN_DIM_OUTPUTS, ZN_SAMPLE_COLUMNS},
        [ZN_PORT_EDIT_ENDS] = {"edit_ends", ZN_I32, ZN_DIM_OUTPUTS, 1},
        [ZN_PORT_EDIT_IDS] = {"edit_ids", ZN_I32, ZN_DIM_EDITS, 1},
        [ZN_PORT_EDITS] = {"edits", ZN_F32, ZN_DIM_EDITS, 2},
        /* The last node writes it, but the first one reads it. */
        [ZN_PORT_SAMPLED] = {"sampled", ZN_I32, ZN_DIM_OUTPUTS, 1},
    };
    for (zn_port port = 0; port < ZN_PORT_COUNT; port++) {
        if (port == ZN_PORT_LOGITS) continue;
        b->graph->ports[port] = zn_builder_value(b, (zn_value_desc){.kind = ZN_VALUE_ACTIVATION,
                                                                    .type = ports[port].type,
                                                                    .dim = ports[port].dim,
                                                                    .rows = 1,
                                                                    .columns = ports[port].columns,
                                                                    .group = ZN_NONE,
                                                                    .name = ports[port].name});
    }
}

void zn_logits(zn_builder *b, zn_value logits) {
    if (b->status != ZN_OK) return;
    zn_model_graph *graph = b->graph;
    assert(graph->values[logits]->dim == ZN_DIM_OUTPUTS);
    uint32_t *ports = graph->ports;
    ports[ZN_PORT_LOGITS] = logits;
    graph->stage_end[ZN_STAGE_FORWARD] = graph->abi.n_nodes;
    const uint32_t inputs[] = {logits, ports[ZN_PORT_CONTROLS], ports[ZN_PORT_EDIT_ENDS],
                               ports[ZN_PORT_EDIT_IDS], ports[ZN_PORT_EDITS]};
    zn_builder_node(b, &(zn_node){.op = ZN_OP_SAMPLE,
                                  .n_inputs = ZN_COUNT(inputs),
                                  .n_outputs = 1,
                                  .inputs = inputs,
                                  .outputs = &ports[ZN_PORT_SAMPLED]});
    graph->stage_end[ZN_STAGE_SAMPLE] = graph->abi.n_nodes;
}

/* Ignoring a tensor would run another model than the file holds, and say nothing. */
static zn_status check_all_used(const zn_builder *b) {
    for (size_t i = 0; i < zn_gguf_tensor_count(b->file); i++) {
        const zn_gguf_tensor *tensor = zn_gguf_tensor_at(b->file, i);
        if (!find_used(b, tensor))
            return zn_fail(b->err, ZN_UNSUPPORTED,
                           "tensor '%s' has no place in this architecture as zinc knows it; the "
                           "model is a variant that needs a newer zinc",
                           tensor->name);
    }
    return ZN_OK;
}

zn_status zn_graph_build(const zn_gguf *file, uint32_t kv_type,
                         void (*describe)(zn_builder *b, const void *context), const void *context,
                         zn_model_graph **out, zn_error *err) {
    zn_builder b = {.file = file, .graph = zn_graph_create(), .kv_type = kv_type, .err = err};
    b.used = calloc(zn_gguf_tensor_count(file) + 1, sizeof *b.used);
    if (b.graph && b.used) {
        add_input_ports(&b);
        describe(&b, context);
        if (b.status == ZN_OK) b.status = check_all_used(&b);
    } else {
        b.status = zn_out_of_memory(err);
    }
    free(b.used);
    if (b.status != ZN_OK) zn_graph_destroy(b.graph);
    *out = b.status == ZN_OK ? b.graph : NULL;
    return b.status;
}
