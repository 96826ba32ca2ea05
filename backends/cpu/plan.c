/* Turns segments into steps, and gives every value its place in memory. */
#include <stdlib.h>

#include "program.h"
#include "reference.h"

static zn_cpu_kernel *const reference_kernels[] = {
    [ZN_OP_EMBED] = zn_reference_embed,       [ZN_OP_GATHER_ROWS] = zn_reference_gather_rows,
    [ZN_OP_FEED] = zn_reference_feed,         [ZN_OP_ADD] = zn_reference_add,
    [ZN_OP_GLU] = zn_reference_glu,           [ZN_OP_NORM] = zn_reference_norm,
    [ZN_OP_ROPE] = zn_reference_rope,         [ZN_OP_MATMUL] = zn_reference_matmul,
    [ZN_OP_KV_WRITE] = zn_reference_kv_write, [ZN_OP_ATTENTION] = zn_reference_attention,
    [ZN_OP_SAMPLE] = zn_reference_sample,
};

static void lower_segment(zn_program *program, const zn_segment *segment) {
    for (uint32_t n = 0; n < segment->n_nodes; n++) {
        const zn_node *node = program->graph->nodes[segment->nodes[n]];
        program->steps[program->n_steps++] = (zn_cpu_step){
            .run = node->op == ZN_OP_MATMUL ? zn_cpu_run_reference_matmul : zn_cpu_run_rows,
            .kernel = reference_kernels[node->op],
            .n_nodes = 1,
            .nodes = {node},
            .temporary = ZN_NONE,
        };
        program->thread_scratch_bytes =
            zn_max(program->thread_scratch_bytes, zn_reference_scratch(program->graph, node));
    }
}

static void keep_alive(zn_program *program, uint32_t buffer, uint32_t step) {
    zn_arena_item *item = &program->buffers[buffer];
    if (step < item->first_step) item->first_step = step;
    if (step > item->last_step) item->last_step = step;
}

static void use_values(zn_program *program, const uint32_t *values, uint32_t n, uint32_t step) {
    for (uint32_t i = 0; i < n; i++) {
        if (values[i] == ZN_NONE) continue;
        program->values[values[i]].used = true;
        keep_alive(program, values[i], step);
    }
}

static void find_lifetimes(zn_program *program, const bool *carried) {
    for (uint32_t b = 0; b < program->n_buffers; b++) program->buffers[b].first_step = UINT32_MAX;
    for (uint32_t s = 0; s < program->desc->n_segments; s++) {
        const zn_segment *segment = program->desc->segments[s];
        use_values(program, segment->inputs, segment->n_inputs, program->first_step[s]);
        use_values(program, segment->outputs, segment->n_outputs, program->first_step[s + 1]);
    }
    for (uint32_t s = 0; s < program->n_steps; s++) {
        const zn_cpu_step *step = &program->steps[s];
        if (step->temporary != ZN_NONE) keep_alive(program, step->temporary, s);
        for (uint32_t n = 0; n < step->n_nodes; n++) {
            use_values(program, step->nodes[n]->inputs, step->nodes[n]->n_inputs, s);
            use_values(program, step->nodes[n]->outputs, step->nodes[n]->n_outputs, s);
        }
    }
    for (uint32_t v = 0; v < program->graph->n_values; v++) {
        if (!carried[v]) continue;
        keep_alive(program, v, 0);
        keep_alive(program, v, program->n_steps);
    }
}

/* Returns the offset of `bytes` more at the end of something that is *total long. */
static uint64_t append(uint64_t *total, uint64_t bytes) {
    uint64_t offset = *total;
    *total += zn_round_up(bytes, ZN_CPU_ALIGNMENT);
    return offset;
}

static uint64_t state_bytes(const zn_program *program, const zn_value_desc *desc) {
    uint64_t element = desc->type == ZN_F16 ? sizeof(uint16_t) : sizeof(float);
    return element * desc->rows * desc->columns * program->graph->groups[desc->group]->page_length;
}

static void size_values(zn_program *program) {
    for (uint32_t v = 0; v < program->graph->n_values; v++) {
        const zn_value_desc *desc = program->graph->values[v];
        zn_cpu_value *value = &program->values[v];
        if (!value->used || value->fused) continue;
        if (desc->kind == ZN_VALUE_ACTIVATION)
            program->buffers[v].bytes = sizeof(float) * desc->rows * desc->columns;
        if (desc->kind == ZN_VALUE_STATE)
            value->offset =
                append(&program->groups[desc->group].page_bytes, state_bytes(program, desc));
    }
}

static zn_status allocate_tables(zn_program *program, zn_error *err) {
    size_t n_nodes = 0, n_values = program->graph->n_values;
    for (uint32_t s = 0; s < program->desc->n_segments; s++)
        n_nodes += program->desc->segments[s]->n_nodes;
    /* A node needs at most one step to prepare for it, and one temporary. */
    program->steps = calloc(2 * n_nodes + 1, sizeof *program->steps);
    program->buffers = calloc(n_values + n_nodes + 1, sizeof *program->buffers);
    program->n_buffers = n_values;
    program->first_step = calloc(program->desc->n_segments + 1, sizeof *program->first_step);
    program->values = calloc(n_values + 1, sizeof *program->values);
    program->groups = calloc(program->graph->n_groups + 1, sizeof *program->groups);
    if (program->steps && program->buffers && program->first_step && program->values &&
        program->groups)
        return ZN_OK;
    return zn_module_out_of_memory(err);
}

zn_status zn_cpu_plan(zn_program *program, zn_error *err) {
    bool *carried = calloc(program->graph->n_values + 1, sizeof *carried);
    if (!carried) return zn_module_out_of_memory(err);
    zn_status status = allocate_tables(program, err);
    if (status == ZN_OK) status = zn_find_carried(program->desc, carried, err);
    if (status == ZN_OK) {
        for (uint32_t s = 0; s < program->desc->n_segments; s++) {
            lower_segment(program, program->desc->segments[s]);
            program->first_step[s + 1] = program->n_steps;
        }
        find_lifetimes(program, carried);
        size_values(program);
        program->thread_scratch_bytes =
            zn_round_up(program->thread_scratch_bytes, ZN_CPU_ALIGNMENT);
        program->scratch.bytes = program->thread_scratch_bytes * program->device->n_threads;
        status = zn_arena_plan(program->buffers, program->n_buffers, ZN_CPU_ALIGNMENT,
                               &program->arena.bytes, err);
    }
    free(carried);
    return status;
}
