/* The graph builder's frame. Dimensions, ports and stages are declared by their first use. */
#include <assert.h>
#include <stdlib.h>

#include "graph/builder_state.h"
#include "graph/lora.h"
#include "graph/rotation.h"
#include "zinc_error.h"

zn_value zn_builder_keep(zn_builder *b, const zn_value_desc *value, bool copy_data) {
    if (b->status != ZN_OK) return ZN_NONE;
    zn_value id = zn_graph_add_value(b->graph, value, copy_data);
    if (id == ZN_NONE) b->status = zn_out_of_memory(b->err);
    return id;
}

zn_value zn_builder_value(zn_builder *b, zn_value_desc value) {
    char name[ZN_NAME_SIZE];
    snprintf(name, sizeof name, "%s%s", b->prefix, value.name);
    value.name = name;
    return zn_builder_keep(b, &value, false);
}

void zn_builder_node(zn_builder *b, const zn_node *node) {
    if (b->status == ZN_OK && b->rotation && zn_rotation_add_node(b, node)) return;
    if (b->status == ZN_OK && b->lora && zn_lora_add_node(b, node)) return;
    if (b->status == ZN_OK && zn_graph_add_node(b->graph, node) == ZN_NONE)
        b->status = zn_out_of_memory(b->err);
}

float *zn_builder_floats(zn_builder *b, size_t count) {
    if (b->status != ZN_OK) return NULL;
    float *floats = calloc(count, sizeof *floats);
    if (!floats) b->status = zn_out_of_memory(b->err);
    return floats;
}

/* ---- Stages and ports ---- */

void zn_stage_begin(zn_builder *b, const char *name) {
    zn_model_graph *graph = b->graph;
    assert(graph->n_stages < ZN_MAX_STAGES && zn_graph_stage(graph, name) == ZN_NONE);
    graph->stages[graph->n_stages++] = (zn_stage){name, graph->abi.n_nodes, graph->abi.n_nodes};
}

uint32_t zn_builder_dim(zn_builder *b, const char *name) {
    zn_model_graph *graph = b->graph;
    uint32_t dim = zn_graph_dim(graph, name);
    if (dim != ZN_NONE) return dim;
    assert(graph->abi.n_dims < ZN_MAX_DIMS);
    graph->dim_names[graph->abi.n_dims] = name;
    return graph->abi.n_dims++;
}

void zn_output(zn_builder *b, const char *name, zn_value x) {
    if (b->status != ZN_OK) return;
    zn_model_graph *graph = b->graph;
    assert(graph->n_ports < ZN_MAX_PORTS && zn_graph_port(graph, name) == ZN_NONE &&
           zn_graph_port_of(graph, x) == ZN_NONE);
    graph->ports[graph->n_ports++] = (zn_port){.name = name, .value = x};
}

zn_value zn_input(zn_builder *b, const char *name, uint32_t type, const char *dim,
                  uint32_t columns) {
    if (b->status != ZN_OK) return ZN_NONE;
    const zn_value_desc desc = {.kind = ZN_VALUE_ACTIVATION,
                                .type = type,
                                .dim = zn_builder_dim(b, dim),
                                .rows = 1,
                                .columns = columns,
                                .group = ZN_NONE,
                                .name = name};
    uint32_t port = zn_graph_port(b->graph, name);
    if (port == ZN_NONE) {
        zn_value x = zn_builder_keep(b, &desc, false);
        zn_output(b, name, x); /* it is an input for as long as no node produces it */
        return x;
    }
    const zn_value_desc *known = b->graph->values[b->graph->ports[port].value];
    assert(known->type == type && known->dim == desc.dim && known->columns == columns);
    return b->graph->ports[port].value;
}

/* ---- Whole graphs ---- */

static bool attach_files(zn_builder *b, const zn_gguf *const *files) {
    for (size_t i = 0; i < ZN_MAX_WEIGHT_FILES && files[i]; i++) {
        b->files[i].file = files[i];
        b->files[i].used = calloc(zn_gguf_tensor_count(files[i]) + 1, sizeof(zn_used_tensor));
        if (!b->files[i].used) return false;
    }
    return true;
}

zn_status zn_graph_build(const zn_graph_recipe *recipe, zn_model_graph **out, zn_error *err) {
    zn_builder b = {.graph = zn_graph_create(),
                    .kv_types = recipe->kv_types,
                    .context = recipe->max_context,
                    .fed_ids = ZN_NONE,
                    .rotation = recipe->rotation,
                    .err = err};
    if (recipe->n_adapters) b.lora = zn_lora_create(recipe->adapters, recipe->n_adapters);
    if (b.graph && (b.lora || !recipe->n_adapters) && attach_files(&b, recipe->files)) {
        zn_weights_from(&b, 0, "");
        zn_stage_begin(&b, "forward");
        recipe->describe(&b, recipe->context);
        if (b.status == ZN_OK) b.status = zn_builder_check_all_used(&b);
        if (b.status == ZN_OK && b.rotation) b.status = zn_rotation_check_all_applied(&b);
        if (b.status == ZN_OK && b.lora) b.status = zn_lora_check_all_used(&b);
    } else {
        b.status = zn_out_of_memory(err);
    }
    for (size_t i = 0; i < ZN_MAX_WEIGHT_FILES; i++) free(b.files[i].used);
    zn_lora_destroy(b.lora);
    if (b.status != ZN_OK) zn_graph_destroy(b.graph);
    *out = b.status == ZN_OK ? b.graph : NULL;
    return b.status;
}
