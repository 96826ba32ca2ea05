/* workload.c: builds the chain of matmuls straight on the module ABI. */
#include "conform/workload.h"

#include <math.h>
#include <stdlib.h>

#include "conform/random.h"
#include "quant/quant.h"
#include "zinc_error.h"

/* Each matrix takes 9 MiB, and repeats a few random rows. */
enum { WIDTH = 4096, RANDOM_ROWS = 64 };

void zn_workload_destroy(zn_workload *w) {
    if (!w) return;
    free(w->weights);
    free(w->input);
    free(w->output);
    free(w);
}

static void link_graph(zn_workload *w, uint64_t row_bytes) {
    w->most_rows = ZN_WORKLOAD_ROWS;
    for (uint32_t v = 0; v < ZN_COUNT(w->values); v++) {
        zn_value_desc *value = &w->values[v];
        *value = (zn_value_desc){.size = ZN_VALUE_DESC_SIZE,
                                 .kind = ZN_VALUE_ACTIVATION,
                                 .type = ZN_F32,
                                 .rows = ZN_WORKLOAD_ROWS,
                                 .columns = WIDTH,
                                 .group = ZN_NONE,
                                 .name = "race"};
        w->value_list[v] = value;
        w->operands[v] = v;
        if (v % 2 == 0) continue;
        value->kind = ZN_VALUE_WEIGHT;
        value->type = ZN_Q4_K;
        value->dim = ZN_NONE;
        value->rows = WIDTH;
        value->data = w->weights + v / 2 * row_bytes * WIDTH;
        value->row_bytes = row_bytes;
    }
    for (size_t n = 0; n < ZN_WORKLOAD_MATRICES; n++) {
        w->nodes[n] = (zn_node){.size = ZN_NODE_SIZE,
                                .op = ZN_OP_MATMUL,
                                .n_inputs = 2,
                                .n_outputs = 1,
                                .inputs = &w->operands[2 * n],
                                .outputs = &w->operands[2 * n + 2]};
        w->node_list[n] = &w->nodes[n];
        w->indices[n] = (uint32_t)n;
    }
    w->graph = (zn_graph){.size = ZN_GRAPH_SIZE,
                          .n_dims = 1,
                          .n_values = ZN_COUNT(w->values),
                          .n_nodes = ZN_WORKLOAD_MATRICES,
                          .dim_max = &w->most_rows,
                          .values = w->value_list,
                          .nodes = w->node_list};
    w->segment = (zn_segment){.size = ZN_SEGMENT_SIZE,
                              .n_nodes = ZN_WORKLOAD_MATRICES,
                              .n_inputs = 1,
                              .n_outputs = 1,
                              .nodes = w->indices,
                              .inputs = &w->operands[0],
                              .outputs = &w->operands[ZN_COUNT(w->operands) - 1]};
    w->segment_list[0] = &w->segment;
    w->desc = (zn_program_desc){ZN_PROGRAM_DESC_SIZE, 1, &w->graph, w->segment_list, NULL, NULL};
}

zn_workload *zn_workload_create(void) {
    const size_t row_bytes = zn_type_bytes(ZN_Q4_K, WIDTH),
                 n_values = (size_t)ZN_WORKLOAD_ROWS * WIDTH;
    const size_t band = RANDOM_ROWS * row_bytes, bytes = row_bytes * WIDTH * ZN_WORKLOAD_MATRICES;
    zn_workload *w = calloc(1, sizeof *w);
    if (!w) return NULL;
    w->weights = malloc(bytes);
    w->input = malloc(n_values * sizeof(float));
    w->output = malloc(n_values * sizeof(float));
    if (!w->weights || !w->input || !w->output) {
        zn_workload_destroy(w);
        return NULL;
    }
    zn_random random = zn_random_from(1, "race");
    zn_random_fill(&random, w->input, n_values, 1);
    zn_random_weights(&random, ZN_Q4_K, w->weights, (size_t)RANDOM_ROWS * WIDTH, 1 / sqrtf(WIDTH));
    for (size_t at = band; at < bytes; at += band) memcpy(w->weights + at, w->weights, band);
    link_graph(w, row_bytes);
    return w;
}
