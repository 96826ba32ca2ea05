/* workload.c: the autotuner's microbenchmark: a few synthetic Q4_K layers. */
#include "workload.h"

#include <stdlib.h>
#include <string.h>

#include "profile.h"
#include "program.h"
#include "type_sizes.h"

enum {
    LAYERS = 3,
    WIDENING = 3, /* of the feed-forward part */
    NODES = 1 + 8 * LAYERS,
    VALUES = 1 + NODES + 4 * LAYERS,
    BLOCK_WEIGHTS = ZN_Q4_K_BLOCK_WEIGHTS,
    BLOCK_BYTES = ZN_Q4_K_BLOCK_BYTES,
};

/* The first segment brings the input, so that the timed one moves nothing. */
enum { LOAD, STEP, SEGMENTS };

struct zn_gpu_workload {
    uint32_t rows, columns, input, output;
    uint8_t *weights; /* of every matrix */
    float *activations;
    zn_value_desc values[VALUES];
    zn_node nodes[NODES];
    uint32_t operands[NODES][3], order[NODES];
    const zn_value_desc *value_list[VALUES];
    const zn_node *node_list[NODES];
    zn_segment segments[SEGMENTS];
    const zn_segment *segment_list[SEGMENTS];
    zn_graph graph;
    zn_program_desc desc;
};

/* ---- The graph ---- */

static uint32_t add_value(zn_gpu_workload *w, zn_value_desc value) {
    uint32_t i = w->graph.n_values++;
    value.size = ZN_VALUE_DESC_SIZE, value.group = ZN_NONE, value.name = "timed";
    w->values[i] = value;
    w->value_list[i] = &w->values[i];
    return i;
}

static uint32_t add_activation(zn_gpu_workload *w, uint32_t columns) {
    return add_value(
        w, (zn_value_desc){
               .kind = ZN_VALUE_ACTIVATION, .type = ZN_F32, .rows = w->rows, .columns = columns});
}

static uint32_t add_node(zn_gpu_workload *w, uint32_t op, uint32_t a, uint32_t b,
                         uint32_t columns) {
    uint32_t i = w->graph.n_nodes++, *operands = w->operands[i];
    operands[0] = a, operands[1] = b, operands[2] = add_activation(w, columns);
    w->nodes[i] = (zn_node){.size = ZN_NODE_SIZE,
                            .op = op,
                            .n_inputs = b == ZN_NONE ? 1 : 2,
                            .n_outputs = 1,
                            .inputs = operands,
                            .outputs = operands + 2};
    w->node_list[i] = &w->nodes[i];
    w->order[i] = i;
    return operands[2];
}

static uint32_t add_matmul(zn_gpu_workload *w, uint32_t x, uint32_t rows) {
    uint32_t columns = w->values[x].columns;
    uint32_t weight =
        add_value(w, (zn_value_desc){.kind = ZN_VALUE_WEIGHT,
                                     .type = ZN_Q4_K,
                                     .dim = ZN_NONE,
                                     .rows = rows,
                                     .columns = columns,
                                     .data = w->weights,
                                     .row_bytes = (uint64_t)columns / BLOCK_WEIGHTS * BLOCK_BYTES});
    return add_node(w, ZN_OP_MATMUL, x, weight, rows);
}

static void build(zn_gpu_workload *w) {
    uint32_t width = w->columns, wide = WIDENING * width;
    w->graph = (zn_graph){.size = ZN_GRAPH_SIZE,
                          .n_dims = 1,
                          .dim_max = &w->rows,
                          .values = w->value_list,
                          .nodes = w->node_list};
    w->input = add_activation(w, width);
    uint32_t x = add_node(w, ZN_OP_ADD, w->input, w->input, width);
    for (int layer = 0; layer < LAYERS; layer++) {
        x = add_node(w, ZN_OP_ADD, x, add_matmul(w, x, width), width);
        uint32_t h = add_node(w, ZN_OP_NORM, x, ZN_NONE, width), gate = add_matmul(w, h, wide);
        h = add_node(w, ZN_OP_GLU, gate, add_matmul(w, h, wide), wide);
        x = add_node(w, ZN_OP_ADD, x, add_matmul(w, h, width), width);
    }
    w->output = x;
    w->segments[LOAD] = (zn_segment){ZN_SEGMENT_SIZE, .n_nodes = 1, .n_inputs = 1,
                                     .nodes = w->order, .inputs = &w->input};
    w->segments[STEP] = (zn_segment){ZN_SEGMENT_SIZE, .n_nodes = NODES - 1, .n_outputs = 1,
                                     .nodes = w->order + 1, .outputs = &w->output};
    for (int i = 0; i < SEGMENTS; i++) w->segment_list[i] = &w->segments[i];
    w->desc =
        (zn_program_desc){ZN_PROGRAM_DESC_SIZE, SEGMENTS, &w->graph, w->segment_list, NULL, NULL};
}

/* ---- The numbers ---- */

static uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15U;
    return state ^ state >> 29;
}

/* Every sub-block has one scale and minimum, which makes weights of about 0.01 around zero. */
static void fill(zn_gpu_workload *w, size_t blocks) {
    static const uint8_t scales[16] = {0x00, 0x18, 0x80, 0x23, 1,    1,    1,    1,
                                       1,    1,    1,    1,    0x11, 0x11, 0x11, 0x11};
    uint64_t random = 1;
    for (uint8_t *block = w->weights; block < w->weights + blocks * BLOCK_BYTES;
         block += BLOCK_BYTES) {
        memcpy(block, scales, sizeof scales);
        for (size_t at = sizeof scales; at < BLOCK_BYTES; at += sizeof random) {
            random = mix(random, at);
            memcpy(block + at, &random, sizeof random);
        }
    }
    for (size_t i = 0; i < (size_t)w->rows * w->columns; i++) {
        random = mix(random, i);
        w->activations[i] = (float)(random >> 40) * 0x1p-24F - 0.5F;
    }
}

zn_status zn_gpu_workload_create(uint32_t rows, uint32_t columns, zn_gpu_workload **out,
                                 zn_error *err) {
    *out = NULL;
    zn_gpu_workload *w = calloc(1, sizeof *w);
    if (!w) return zn_module_out_of_memory(err);
    size_t blocks = (size_t)WIDENING * columns * columns / BLOCK_WEIGHTS;
    w->rows = rows, w->columns = columns;
    w->weights = malloc(blocks * BLOCK_BYTES);
    w->activations = malloc(sizeof(float) * rows * columns);
    if (!w->weights || !w->activations) {
        zn_gpu_workload_destroy(w);
        return zn_module_out_of_memory(err);
    }
    fill(w, blocks);
    build(w);
    *out = w;
    return ZN_OK;
}

void zn_gpu_workload_destroy(zn_gpu_workload *w) {
    if (!w) return;
    free(w->weights);
    free(w->activations);
    free(w);
}

/* ---- Running ---- */

static void take_launch(void *user, const zn_launch_report *launch) {
    uint64_t *digest = user;
    for (const char *c = launch->variant; *c; c++) *digest = mix(*digest, (uint8_t)*c);
    for (int i = 0; i < 3; i++) *digest = mix(*digest, launch->grid[i]);
}

zn_status zn_gpu_workload_digest(const zn_gpu_workload *w, zn_device *device, uint64_t *digest,
                                 zn_error *err) {
    *digest = 0;
    zn_run run = {ZN_RUN_SIZE, STEP, .dims = &w->rows};
    return zn_gpu_profiler.list(device, &w->desc, &run, &(zn_launch_sink){take_launch, digest},
                                err);
}

static zn_status run_steps(const zn_gpu_workload *w, zn_program *program, uint32_t steps,
                           void *result, zn_error *err) {
    zn_run run = {ZN_RUN_SIZE, STEP, .dims = &w->rows, .outputs = &result};
    zn_ticket ticket = 0;
    zn_status st = ZN_OK;
    for (uint32_t i = 0; st == ZN_OK && i < steps; i++)
        st = zn_gpu_submit(program, &run, &ticket, err);
    return st == ZN_OK ? zn_gpu_wait(program->device, ticket, ZN_WAIT_FOREVER, err) : st;
}

zn_status zn_gpu_workload_start(const zn_gpu_workload *w, zn_device *device, zn_program **out,
                                float *result, zn_error *err) {
    zn_run load = {ZN_RUN_SIZE, LOAD, .dims = &w->rows, .inputs = (const void *[]){w->activations}};
    zn_ticket ticket = 0;
    zn_status st = zn_gpu_program_create(device, &w->desc, out, err);
    if (st == ZN_OK) st = zn_gpu_submit(*out, &load, &ticket, err);
    return st == ZN_OK ? run_steps(w, *out, 1, result, err) : st;
}

zn_status zn_gpu_workload_repeat(const zn_gpu_workload *w, zn_program *program, uint32_t steps,
                                 zn_error *err) {
    return run_steps(w, program, steps, NULL, err);
}
