/* plan.c: memory planning: gives every value of a program its place in an arena. */
#include <stdlib.h>

#include "launches.h"
#include "reference.h"

static void keep_alive(zn_program *program, uint32_t buffer, uint32_t launch) {
    zn_arena_item *item = &program->buffers[buffer];
    if (launch < item->first_step) item->first_step = launch;
    if (launch > item->last_step) item->last_step = launch;
}

static void use_values(zn_program *program, const uint32_t *values, uint32_t n, uint32_t launch) {
    for (uint32_t i = 0; i < n; i++) {
        if (values[i] == ZN_NONE) continue;
        program->values[values[i]].used = true;
        keep_alive(program, values[i], launch);
    }
}

static void find_lifetimes(zn_program *program) {
    for (uint32_t b = 0; b < program->n_buffers; b++) program->buffers[b].first_step = UINT32_MAX;
    for (uint32_t s = 0; s < program->desc->n_segments; s++) {
        const zn_segment *segment = program->desc->segments[s];
        use_values(program, segment->inputs, segment->n_inputs, program->first_launch[s]);
        use_values(program, segment->outputs, segment->n_outputs, program->first_launch[s + 1]);
    }
    for (uint32_t s = 0; s < program->n_launches; s++) {
        const zn_cpu_launch *launch = &program->launches[s];
        if (launch->temporary != ZN_NONE) keep_alive(program, launch->temporary, s);
        for (uint32_t n = 0; n < launch->n_nodes; n++) {
            use_values(program, launch->nodes[n]->inputs, launch->nodes[n]->n_inputs, s);
            use_values(program, launch->nodes[n]->outputs, launch->nodes[n]->n_outputs, s);
        }
    }
    for (uint32_t v = 0; v < program->graph->n_values; v++) {
        if (!program->carried[v]) continue;
        keep_alive(program, v, 0);
        keep_alive(program, v, program->n_launches);
    }
}

/* Returns the offset of `bytes` more at the end of something that is *total long. */
static uint64_t append(uint64_t *total, uint64_t bytes) {
    uint64_t offset = *total;
    *total += zn_round_up(bytes, ZN_CPU_ALIGNMENT);
    return offset;
}

static uint64_t state_bytes(const zn_program *program, const zn_value_desc *desc) {
    uint64_t row = program->device->kernels
                       ? zn_state_row_bytes(desc->type, zn_cpu_state_columns(desc->columns))
                       : zn_reference_row_bytes(desc->type, desc->columns);
    return row * desc->rows * program->graph->groups[desc->group]->page_length;
}

static void size_values(zn_program *program) {
    for (uint32_t v = 0; v < program->graph->n_values; v++) {
        const zn_value_desc *desc = program->graph->values[v];
        zn_cpu_value *value = &program->values[v];
        if (!value->used || value->fused) continue;
        if (desc->kind == ZN_VALUE_ACTIVATION)
            program->buffers[v].bytes = sizeof(float) * desc->rows * desc->columns;
        if (value->packed) {
            program->weights.bytes =
                zn_round_up(program->weights.bytes, zn_cpu_packed_alignment(desc));
            value->offset = append(&program->weights.bytes, zn_cpu_packed_bytes(desc));
        }
        if (desc->kind == ZN_VALUE_STATE)
            value->offset =
                append(&program->groups[desc->group].page_bytes, state_bytes(program, desc));
    }
}

static zn_status allocate_tables(zn_program *program, zn_error *err) {
    size_t n_nodes = 0, n_values = program->graph->n_values;
    for (uint32_t s = 0; s < program->desc->n_segments; s++)
        n_nodes += program->desc->segments[s]->n_nodes;
    /* A node needs at most one launch to prepare for it, and one temporary. */
    program->launches = calloc(2 * n_nodes + 1, sizeof *program->launches);
    program->buffers = calloc(n_values + n_nodes + 1, sizeof *program->buffers);
    program->n_buffers = n_values;
    program->first_launch = calloc(program->desc->n_segments + 1, sizeof *program->first_launch);
    program->values = calloc(n_values + 1, sizeof *program->values);
    program->carried = calloc(n_values + 1, sizeof *program->carried);
    program->groups = calloc(program->graph->n_groups + 1, sizeof *program->groups);
    if (program->launches && program->buffers && program->first_launch && program->values &&
        program->carried && program->groups)
        return ZN_OK;
    return zn_module_out_of_memory(err);
}

zn_status zn_cpu_plan(zn_program *program, zn_error *err) {
    zn_status status = allocate_tables(program, err);
    if (status == ZN_OK) status = zn_find_carried(program->desc, program->carried, err);
    if (status != ZN_OK) return status;
    zn_cpu_lower(program);
    find_lifetimes(program);
    size_values(program);
    program->thread_scratch_bytes = zn_round_up(program->thread_scratch_bytes, ZN_CPU_ALIGNMENT);
    program->scratch.bytes = program->thread_scratch_bytes * program->device->n_threads;
    return zn_arena_plan(program->buffers, program->n_buffers, ZN_CPU_ALIGNMENT,
                         &program->arena.bytes, err);
}
